"""Relaxation to incoherence in a population of oscillators (Nicolaou et al., 2025)."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import Records, is_traced, namespace
from ...features import Library
from .._edmd import edmd
from .._noise import is_smooth
from ._finding import Evidence, Finding, Reason, first_reason
from ._series import TINY, median

# Fewer oscillators than this fluctuate too much to be called incoherent.
LEAST_POPULATION = 100
# The paper's cuts: a certified mode strays by at most this much over a trajectory.
_DRIFT = 1.5e-4
_LEAST_MODES = 60
# The statistic times the record's length is near 0.2 with a gap, and 2.5 without.
_BORDER = 1.2


class Modes(NamedTuple):
    """The certified modes of plain EDMD; the rest have NaN for `rates`.

    Attributes:
        mean: The glass statistic, the mean of `rates`.
        error: Its standard error. A conjugate pair counts once.
        bias: What sampling adds to the rates of neutral modes, times the duration.
    """

    rates: Float[Array, " mode"]
    amplitudes: Float[Array, " mode"]
    mean: Float[Array, ""]
    error: Float[Array, ""]
    bias: Float[Array, ""]


def no_modes() -> Modes:
    nothing = np.array(np.nan)
    return Modes(nothing[None], nothing[None], nothing, nothing, nothing)


def certified_modes(records: Records, library: Library) -> Modes:
    """Noise leaves no mode certified, so noisy data are spared the decomposition."""
    smooth = is_smooth(records, 1e-5)
    if not is_traced(smooth) and not smooth:
        return no_modes()
    xp = namespace(records.parts, records.ts)
    times = xp.split(records.ts, np.cumsum(records.lengths)[:-1])
    trials = [trial for part in records.parts for trial in part]
    spectrum = edmd(trials, times, library=library, tol=1e-8, names=records.names)
    xp = namespace(spectrum.exponents)
    exponents, residuals, amplitudes, step = map(
        xp.asarray,
        (spectrum.exponents, spectrum.residuals, spectrum.amplitudes, spectrum.step),
    )
    # With as many modes as pairs every residual is zero, but none is trusted.
    kept = (residuals < _DRIFT / (max(records.lengths) - 1)) & smooth
    kept &= xp.asarray(spectrum.trusted) & xp.isfinite(exponents)
    rates, count = xp.where(kept, -exponents.real, 0), xp.maximum(kept.sum(), 1)
    mean = rates.sum() / count
    blank = xp.where(kept.any(), 0, np.nan)
    return Modes(
        xp.where(kept, rates, np.nan),
        xp.where(kept, abs(amplitudes).max(axis=0), np.nan),
        mean + blank,
        xp.sqrt(2 * ((rates - mean) ** 2 * kept).sum()) / count + blank,
        1.5 * step * (abs(exponents.imag) * kept).max(),
    )


def in_turning_frame(records: Records) -> Records:
    """Phases unwrapped, and less their common rotation if they keep turning."""
    parts = tuple(_in_turning_frame(part) for part in records.parts)
    return dataclasses.replace(records, parts=parts)


def _in_turning_frame(phases: Float[Array, "trial time size"]) -> Array:
    xp = namespace(phases)
    # A step across a missing value is taken from the last known one.
    known = xp.isfinite(phases)
    index = np.arange(phases.shape[1])[None, :, None]
    held = xp.take_along_axis(phases, xp.maximum.accumulate(known * index, axis=1), 1)
    steps = xp.nan_to_num(xp.diff(held, axis=1, prepend=held[:, :1]))
    turns = 2 * np.pi * xp.round(steps / (2 * np.pi))
    phases, steps = phases - xp.cumsum(turns, axis=1), steps - turns
    late = abs(steps[:, phases.shape[1] // 2 :].sum(axis=1)).mean()
    common = xp.cumsum(steps.mean(axis=2, keepdims=True), axis=1)
    return phases - common * ((late > np.pi) & (phases.shape[2] > 1))


class Order(NamedTuple):
    """Kuramoto's r along the trial in which it is greatest, and its late level."""

    ts: Float[Array, " sample"]
    values: Float[Array, " sample"]
    floor: Float[Array, ""]
    incoherent: Bool[Array, ""]


def order_parameter(ts: Array, phases: Float[Array, "trial sample size"]) -> Order:
    xp, size = namespace(ts, phases), phases.shape[2]
    known = xp.isfinite(phases)
    count = known.sum(axis=2)
    cos, sin = (xp.where(known, f(phases), 0).sum(axis=2) for f in (xp.cos, xp.sin))
    usable = 2 * count > size
    values = xp.hypot(cos, sin) / xp.maximum(count, 1) * usable
    elapsed = ts - ts[:, :1]
    late = usable & (2 * elapsed > (elapsed * usable).max(axis=1, keepdims=True))
    floor = xp.sqrt((values**2 * late).sum() / xp.maximum(late.sum(), 1))
    trial = values.max(axis=1).argmax()
    values = xp.where(usable[trial], values[trial], np.nan)
    return Order(elapsed[trial], values, floor, floor < 3 / np.sqrt(size))


def judge_population(order: Order, modes: Modes) -> Finding:
    """The verdict from the statistic; the gap and the power from the fall of r.

    Landau damping leaves no decaying mode to read a gap from, and r meets its floor
    too soon to fit a law to. Both figures are therefore rough.
    """
    xp = namespace(order, modes)
    values = xp.nan_to_num(order.values)
    duration = (order.ts * (values > 0)).max()
    peak, floor = values.max(), 2 * order.floor + TINY
    levels = 0.8 * peak * (floor / (0.8 * peak + TINY)) ** np.array([0, 0.5, 1])
    after = np.arange(len(values)) > values.argmax()
    below = (after & (values > 0))[None] & (values[None] < levels[:, None])
    times = order.ts[below.argmax(axis=1)] - order.ts[values.argmax()] + 1e-100
    fall = xp.log((levels[0] + TINY) / (levels[1] + TINY))
    rates, powers = (
        fall / (xp.diff(clock) + 1e-100) for clock in (times, xp.log(times))
    )
    size, margin = modes.mean * duration, 2 * modes.error * duration
    # Decaying modes in a band of their own, as in a volcano, leave a gap behind them.
    certified = xp.isfinite(modes.rates)
    crowded = median(modes.rates, certified) < 0.8 * modes.mean
    crowded &= rates[1] < 1.15 * rates[0]  # r must slow down as it falls
    reason = first_reason(
        {
            Reason.STEADY: peak < 4 * floor,
            Reason.SHORT: 4 * times[2] > duration,
            Reason.UNRESOLVED: certified.sum() < _LEAST_MODES,
            Reason.EXPONENTIAL: abs(size) + margin < _BORDER,
            Reason.ALGEBRAIC: crowded & (size - margin - modes.bias > _BORDER),
        },
        Reason.BORDERLINE,
    )
    # Without a gap, modes slower than the mean one are certified.
    bound = xp.where(reason == Reason.ALGEBRAIC, modes.mean, np.inf)
    lengths = duration * 0.5 ** np.arange(3, -1, -1)
    evidence = Evidence(
        lengths,
        lengths * np.nan,
        modes.rates,
        modes.amplitudes,
        order.ts,
        order.values,
        order.floor + 0 * order.values,
    )
    gap_error, power_error = (abs(pair[1] - pair[0]) for pair in (rates, powers))
    return Finding(
        reason,
        rates[1],
        gap_error,
        bound,
        powers[1],
        power_error,
        order.floor,
        evidence,
    )
