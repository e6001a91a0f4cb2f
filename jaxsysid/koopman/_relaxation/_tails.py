"""The verdict on trajectories of a few slow variables, from their tails."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from ._curves import Curve, energy, find_period, recurrence, refine_period, trend
from ._finding import Finding, Reason, pool
from ._judge import judge
from ._series import TINY, Series, slowest_series

# A variance of the noise, in units of the squared range, that hides nothing.
_CLEAN = 1e-11


def judge_trials(
    ts: Float[ndarray, "trial sample"], xs: Float[ndarray, "trial sample variable"]
) -> Finding:
    """The pooled finding. NaN pads the shorter trials."""
    return pool([_judge_trial(*trial) for trial in zip(ts, xs, strict=True)])


def _judge_trial(ts: ndarray, xs: ndarray) -> Finding:
    series = slowest_series(ts, xs)
    period, oscillates = find_period(series)
    if oscillates:
        found = _judge_oscillation(series, refine_period(series, period))
    else:
        found = judge(trend(series, period, oscillates=False))
    return _in_units(found, series.duration)


def _judge_oscillation(series: Series, period: float) -> Finding:
    """Its centre, its amplitude and its shape may each be the last to settle."""
    centre = judge(trend(series, period, oscillates=True))
    squared = energy(series, period)
    amplitude = judge(squared)
    if amplitude.reason > Reason.ALGEBRAIC:
        # Whole periods may be too few to show a power. Running means would blur a rate.
        sliding = judge(energy(series, period, sliding=True))
        amplitude = sliding if sliding.reason == Reason.ALGEBRAIC else amplitude
    if not _persists(squared, amplitude.limit, series.noise):
        # Squaring doubles the rate and the power of an amplitude that falls to zero.
        amplitude = _with_rates(amplitude, 0.5)._replace(
            power=amplitude.power / 2, power_error=amplitude.power_error / 2
        )
    # The oscillation disturbs its centre, so the amplitude best explains a non-verdict.
    if centre.reason in (Reason.OTHER_LAW, Reason.SHORT, Reason.NOISY):
        few_periods = amplitude.reason == Reason.SPARSE
        centre = centre._replace(reason=Reason.SHORT if few_periods else Reason.SPARSE)
    # The distance is too rough a measure to do more than show a fast approach.
    shapes = map(judge, recurrence(series, period))
    shape = next((one for one in shapes if one.reason == Reason.EXPONENTIAL), None)
    if shape is None:
        found = pool([centre, amplitude])
        # An unsettled oscillation leaks into its centre, and may pass for a slow drift.
        undecided = found.reason > Reason.ALGEBRAIC
        return found._replace(bound=amplitude.bound) if undecided else found
    if series.noise < _CLEAN:  # it then sees any drift that the others might hint at
        return pool(
            [shape] + [f for f in (centre, amplitude) if f.reason <= Reason.ALGEBRAIC]
        )
    return pool([centre, amplitude, shape])


def _persists(squared: Curve, limit: float, noise: float) -> bool:
    """Whether an oscillation's amplitude tends to more than zero."""
    ts = squared.nodes[0]
    end = np.where(squared.weights > 0, ts, 0).max()
    late = squared.weights**2 * (ts > 0.75 * end)
    level = late @ squared.values / (late.sum() + TINY)
    # Noise with a memory is underestimated, and leaves a low plateau of its own.
    above_noise = level > min(200 * noise, 0.05 * squared.values.max())
    return above_noise & (level * np.sqrt(late.sum()) > 5) & (limit > 0.4 * level)


def _with_rates(finding: Finding, factor: float) -> Finding:
    evidence = finding.evidence
    return finding._replace(
        gap=finding.gap * factor,
        gap_error=finding.gap_error * factor,
        bound=finding.bound * factor,
        evidence=evidence._replace(
            gaps=evidence.gaps * factor, rates=evidence.rates * factor
        ),
    )


def _in_units(finding: Finding, duration: float) -> Finding:
    finding = _with_rates(finding, 1 / duration)
    evidence = finding.evidence
    return finding._replace(
        evidence=evidence._replace(
            lengths=evidence.lengths * duration, times=evidence.times * duration
        )
    )
