"""The verdict on a population of oscillators that loses its coherence."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from ._curves import BINS
from ._finding import Evidence, Finding, Reason, first_reason
from ._glass import Modes
from ._series import TINY, median

# Fewer oscillators than this fluctuate too much to be called incoherent.
LEAST_POPULATION = 100
_LEAST_MODES = 60
# The statistic times the record's length is near 0.2 with a gap, and 2.5 without.
_BORDER = 1.2


class Order(NamedTuple):
    """Kuramoto's r along the trial in which it is greatest, and its late level."""

    ts: Float[ndarray, " sample"]
    values: Float[ndarray, " sample"]
    floor: float
    incoherent: bool


def order_parameter(ts: ndarray, phases: Float[ndarray, "trial sample size"]) -> Order:
    size = phases.shape[2]
    known = np.isfinite(phases)
    count = known.sum(axis=2)
    cos, sin = (np.where(known, f(phases), 0).sum(axis=2) for f in (np.cos, np.sin))
    usable = 2 * count > size
    values = np.hypot(cos, sin) / np.maximum(count, 1) * usable
    elapsed = ts - ts[:, :1]
    late = usable & (2 * elapsed > (elapsed * usable).max(axis=1, keepdims=True))
    floor = np.sqrt((values**2 * late).sum() / np.maximum(late.sum(), 1))
    trial = values.max(axis=1).argmax()
    values = np.where(usable[trial], values[trial], np.nan)
    return Order(elapsed[trial], values, floor, floor < 3 / np.sqrt(size))


def judge_population(order: Order, modes: Modes) -> Finding:
    """The verdict from the statistic; the gap and the power from the fall of r.

    Landau damping leaves no decaying mode to read a gap from, and r meets its floor
    too soon to fit a law to. Both figures are therefore rough.
    """
    values = np.nan_to_num(order.values)
    duration = (order.ts * (values > 0)).max()
    peak, floor = values.max(), 2 * order.floor + TINY
    levels = 0.8 * peak * (floor / (0.8 * peak + TINY)) ** np.array([0, 0.5, 1])
    after = np.arange(len(values)) > values.argmax()
    below = (after & (values > 0))[None] & (values[None] < levels[:, None])
    times = order.ts[below.argmax(axis=1)] - order.ts[values.argmax()] + 1e-100
    fall = np.log((levels[0] + TINY) / (levels[1] + TINY))
    rates, powers = (
        fall / (np.diff(clock) + 1e-100) for clock in (times, np.log(times))
    )
    size, margin = modes.mean * duration, 2 * modes.error * duration
    # Decaying modes in a band of their own, as in a volcano, leave a gap behind them.
    certified = np.isfinite(modes.rates)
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
    bound = float(modes.mean) if reason == Reason.ALGEBRAIC else np.inf
    lengths = duration * 0.5 ** np.arange(3, -1, -1)
    points = np.linspace(0, 1, BINS) ** 2 * (len(values) - 1)
    ts, curve = (column[points.astype(int)] for column in order[:2])
    errors = order.floor + 0 * curve
    evidence = Evidence(
        lengths, lengths * np.nan, modes.rates, modes.amplitudes, ts, curve, errors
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
