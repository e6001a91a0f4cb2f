"""The verdict on trajectories of a few slow variables, from their tails."""

import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import is_traced, namespace
from ._curves import Curve, energy, find_period, recurrence, refine_period, trend
from ._finding import Finding, Reason, pool
from ._judge import judge
from ._loops import each, pick, stack
from ._series import TINY, slowest_series


def judge_trials(
    ts: Float[Array, "trial sample"], xs: Float[Array, "trial sample variable"]
) -> Finding:
    """The pooled finding. NaN pads the shorter trials."""
    return pool(each(_judge_trial, (ts, xs)))


def _judge_trial(trial: tuple[Array, Array]) -> Finding:
    series = slowest_series(*trial)
    period, oscillates = find_period(series)
    if not is_traced(oscillates) and not oscillates:
        found = judge(trend(series, period, oscillates))
        return _in_units(found, series.duration)
    xp, period = namespace(series), refine_period(series, period)
    curves = [
        trend(series, period, oscillates),
        energy(series, period),
        recurrence(series, period),
    ]
    findings = each(judge, stack(curves))
    own, squared, distance = (pick(findings, index) for index in range(3))
    # Squaring doubles the rate and the power of an amplitude that falls to zero.
    factor = xp.where(_persists(curves[1], squared.limit), 1, 0.5)
    squared = _with_rates(squared, factor)._replace(
        power=factor * squared.power, power_error=factor * squared.power_error
    )
    # The distance is too rough a measure to do more than show a fast approach.
    fast = oscillates & (distance.reason == Reason.EXPONENTIAL)
    unclear = (
        oscillates & (own.reason > Reason.ALGEBRAIC) & (own.reason != Reason.NO_LIMIT)
    )
    unclear &= squared.reason != Reason.SPARSE
    own = own._replace(reason=xp.where(unclear, Reason.SPARSE, own.reason))
    findings = [own, _only_if(oscillates, squared), _only_if(fast, distance)]
    return _in_units(pool(stack(findings)), series.duration)


def _persists(squared: Curve, limit: Array) -> Bool[Array, ""]:
    """Whether an oscillation's amplitude tends to more than zero."""
    xp, ts = namespace(squared), squared.nodes[0]
    end = xp.where(squared.weights > 0, ts, 0).max()
    late = squared.weights**2 * (ts > 0.75 * end)
    level = late @ squared.values / (late.sum() + TINY)
    return (level * xp.sqrt(late.sum()) > 5) & (limit > 0.4 * level)


def _only_if(flag: Array, finding: Finding) -> Finding:
    xp = namespace(flag, finding)
    return finding._replace(
        reason=xp.where(flag, finding.reason, Reason.SPARSE),
        bound=xp.where(flag, finding.bound, np.inf),
    )


def _with_rates(finding: Finding, factor: Array) -> Finding:
    evidence = finding.evidence
    return finding._replace(
        gap=finding.gap * factor,
        gap_error=finding.gap_error * factor,
        bound=finding.bound * factor,
        evidence=evidence._replace(
            gaps=evidence.gaps * factor, rates=evidence.rates * factor
        ),
    )


def _in_units(finding: Finding, duration: Array) -> Finding:
    finding = _with_rates(finding, 1 / duration)
    evidence = finding.evidence
    return finding._replace(
        evidence=evidence._replace(
            lengths=evidence.lengths * duration, times=evidence.times * duration
        )
    )
