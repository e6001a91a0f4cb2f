"""A series as curves of a few dozen points, which settle as the system does."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from ._series import TINY, Series, interpolate

BINS = 64
# No point counts as more exact than this share of the curve's range.
_FLOOR = 1e-8


class Curve(NamedTuple):
    """Means over bins of time that widen geometrically.

    Attributes:
        nodes: Two times in each bin. With `shares`, a Gauss rule for its samples.
        weights: One over the standard error of `values`; 0 for an empty bin.
        period: That of the series' oscillation, or 1 if it has none.
    """

    nodes: Float[ndarray, "2 bin"]
    shares: Float[ndarray, "2 bin"]
    values: Float[ndarray, " bin"]
    weights: Float[ndarray, " bin"]
    period: float


def find_period(series: Series) -> tuple[float, bool]:
    """The period of the strongest spectral peak, and whether it is a true peak."""
    size = len(series.ts)
    even = np.interp(np.linspace(0, 1, size), series.ts, series.ys)
    height = abs(np.fft.rfft(even - even[-1], 4 * size))
    order = np.arange(len(height))
    lower = height[(order / np.sqrt(2)).astype(int)]
    upper = height[np.minimum(order * np.sqrt(2), order[-1]).astype(int)]
    # A monotone decay has a spectrum like a power, which this mean reproduces.
    excess = height - np.maximum(1.5 * np.sqrt(lower * upper), lower)
    excess = np.where(order >= 12, excess, -1)
    peak = np.argmax(excess)
    floor = 5 * size * np.sqrt(series.noise / np.maximum(series.size, 1))
    period = 4 * size / (size - 1) / np.maximum(peak, 12)
    return period, excess[peak] > floor + 1e-3 * height.max()


def refine_period(series: Series, period: float) -> float:
    """The lag at which the end of the record best repeats, if that is near `period`."""
    late = series.known & (series.ts > np.minimum(0.6, 1 - 2 * period))
    lag = period
    for _ in range(6):
        step = period / 50
        times = series.ts[None] + lag + step * np.array([0, -1, 1])[:, None]
        values, _, sound = interpolate(series, times.ravel(), period)
        here, before, after = values.reshape(3, -1)
        slope = (after - before) * (late & sound.reshape(3, -1).all(axis=0))
        shift = 2 * step * (slope @ (here - series.ys)) / (slope @ slope + TINY)
        lag = np.clip(lag - shift, 0.85 * period, 1.15 * period)
    return lag


def trend(series: Series, period: float, oscillates: bool) -> Curve:
    """The series itself. Bins that would blur an oscillation span whole periods."""
    edges = _edges(series)
    wide = oscillates & (np.diff(edges, prepend=0) > period / 2)
    bins = _Bins(series.ts, series.known, np.where(wide, _snap(edges, period), edges))
    spread = bins.spread(series.ys) * oscillates
    leak = np.minimum(0.4 * (bins.spread(series.ts) * 3.5 / period) ** 4, 0.05)
    leak += (leak == 0.05) / bins.count
    variance = _local_noise(series, bins) / bins.count + series.quantum**2 / 12
    return bins.curve(
        series.ys, variance + (leak * spread) ** 2, period if oscillates else 1.0
    )


def energy(series: Series, period: float, sliding: bool = False) -> Curve:
    """The oscillation's squared amplitude, by the Teager-Kaiser operator.

    With a, b, c the changes over successive quarter periods, b² − ac is exactly
    proportional to e^(−2λt) for a damped sine, whatever its offset and frequency.
    Its harmonics cancel in bins of whole periods or, if `sliding`, in running means.
    """
    times = series.ts[None] + period / 4 * np.arange(4)[:, None]
    values, gains, sound = (
        part.reshape(4, -1) for part in interpolate(series, times.ravel(), period)
    )
    sound = series.known & sound.all(axis=0)
    a, b, c = np.diff(values, axis=0) * sound[None]
    squared = (b**2 - a * c - series.noise * (gains[1] + gains[2])) * sound
    # A cycle's harmonics cancel only over whole periods, which a brief decay lacks.
    lasts = squared @ series.ts > period * squared.sum()
    edges = _edges(series)
    if sliding:
        for span in period, period / 2:  # the second takes out what fading lets through
            squared, sound = _running_mean(series.ts, squared, sound, span)
        lasts = False
    whole = _snap(np.minimum(edges, 1 - 1.25 * period), period)
    bins = _Bins(series.ts, sound, np.where(lasts, whole, edges))
    sensitivity = bins.mean(a**2 + (2 * b + a) ** 2 + (2 * b + c) ** 2 + c**2)
    noise = _local_noise(series, bins) / bins.count + series.quantum**2 / 12
    leak = lasts * bins.spread(squared) * (0.002 + 0.4 / bins.count)
    return bins.curve(squared, 3 * sensitivity * noise + leak**2, period)


def recurrence(series: Series, period: float) -> list[Curve]:
    """The distance from the series a period later, averaged in two ways.

    On the way to a cycle it is an exponential times a periodic factor. A geometric mean
    over a period removes the factor, but needs the distance to stay above the noise for
    that long. The root mean square over half a period counts the factor as noise.
    """
    ts, squares, sound = series.ts, np.zeros(len(series.ts)), series.known
    for ys in (series.ys, series.others):
        later, _, sound = interpolate(series._replace(ys=ys), ts + period, period)
        squares += (later - ys) ** 2 * sound
    late = sound & (ts >= 0.75 * (1 - period))
    floor = squares @ late / np.maximum(late.sum(), 1) + 1e-100

    def curve(distance: ndarray, used: ndarray, share: float, doubt: ndarray) -> Curve:
        bins = _Bins(ts, used, _edges(series))
        square = bins.mean(distance) ** 2
        variance = share**2 * square + 0.2 * floor**2 / (floor + square)
        return bins.curve(distance, variance + bins.mean(doubt) ** 2, 1.0)

    mean, used = _running_mean(ts, squares, sound, period / 2)
    curves = [curve(np.sqrt(np.maximum(mean - floor, 0)), used, 0.04, 0 * ts)]
    brief, sound = _running_mean(ts, squares, sound, period / 8)
    logarithm = np.log(np.maximum(brief - floor, floor)) / 2
    for span in period, period / 2:  # half a period does for a symmetric cycle
        mean, used = _running_mean(ts, logarithm, sound, span)
        lost = _running_mean(ts, (brief < 4 * floor) * 1.0, sound, span)[0]
        distance = np.exp(mean) - np.sqrt(floor)
        curves.append(curve(distance, used, 0.01, 2 * lost * np.exp(mean)))
    return curves[1:] + curves[:1]


def _running_mean(
    ts: ndarray, values: ndarray, used: ndarray, span: float
) -> tuple[Float[ndarray, " sample"], Bool[ndarray, " sample"]]:
    """The mean over the `span` after each time, and where the record covers that."""
    if not used.any():
        return values, used
    times, values = ts[used], values[used]
    # Summed from the end, where a decay is least, so that rounding stays beneath it.
    areas = np.cumsum((np.diff(times) * (values[1:] + values[:-1]) / 2)[::-1])[::-1]
    start, end = (np.interp(at, times, np.append(areas, 0)) for at in (ts, ts + span))
    return (start - end) / span, used & (ts + span <= times[-1])


def _edges(series: Series) -> Float[ndarray, " bin"]:
    """The bins' upper edges: evenly spaced over the first samples, then geometric."""
    knee = np.clip(series.ts[8], 1e-7, 1)
    return knee * np.expm1(np.log1p(1 / knee) * np.arange(1, BINS + 1) / BINS) + 1e-9


def _snap(edges: ndarray, period: float) -> ndarray:
    return np.minimum(np.round(edges / period), np.floor(1 / period)) * period + 1e-9


class _Bins:
    def __init__(self, ts: ndarray, used: ndarray, edges: ndarray) -> None:
        self.ts = ts
        self.labels = np.where(used, np.searchsorted(np.sort(edges), ts), BINS)
        count = np.bincount(self.labels, used * 1.0, BINS)[:BINS]
        self.filled, self.count = count > 0, np.maximum(count, 1)

    def mean(self, values: ndarray) -> Float[ndarray, " bin"]:
        return np.bincount(self.labels, values, BINS)[:BINS] / self.count

    def moment(self, values: ndarray, order: int) -> Float[ndarray, " bin"]:
        return self.mean((values - self.mean(values)[self.labels % BINS]) ** order)

    def spread(self, values: ndarray) -> Float[ndarray, " bin"]:
        return self.moment(values, 2) ** 0.5

    def curve(self, values: ndarray, variance: ndarray, period: float) -> Curve:
        second = self.moment(self.ts, 2)
        skew = self.moment(self.ts, 3) / (2 * second + TINY)
        half = np.sqrt(second + skew**2)
        sides = np.array([[-1.0], [1.0]])
        means = self.mean(values)
        floor = _FLOOR * abs(means).max() + 1e-100
        return Curve(
            (self.mean(self.ts) + skew)[None] + sides * half[None],
            (1 - sides * (skew / (half + TINY))[None]) / 2,
            means,
            self.filled / np.sqrt(variance + floor**2),
            period,
        )


def _local_noise(series: Series, bins: _Bins) -> Float[ndarray, " bin"]:
    """The variance of a sample in each bin: noise may grow with the signal."""
    total, count = (
        np.convolve(part * bins.count, np.ones(5), "same")
        for part in (bins.mean(series.variance), bins.filled)
    )
    return np.maximum(total / np.maximum(count, 1), series.noise)
