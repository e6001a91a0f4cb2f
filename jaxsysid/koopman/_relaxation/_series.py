"""From a trajectory of many variables to the one series that settles last."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

TINY = 1e-300
# Interpolation runs through this many samples.
STENCIL = 6


class Series(NamedTuple):
    """Known samples first, then padding. Times span [0, 1] and values at most ±1.

    Attributes:
        others: The second principal component, which completes a cycle's plane.
        size: The number of known samples.
        variance: An estimate of the noise's variance from each sample's neighbours.
        quantum: The step of values that were rounded, else 0.
        duration: The time that 1 stands for.
    """

    ts: Float[ndarray, " sample"]
    ys: Float[ndarray, " sample"]
    others: Float[ndarray, " sample"]
    size: int
    variance: Float[ndarray, " sample"]
    quantum: float
    duration: float

    @property
    def known(self) -> Bool[ndarray, " sample"]:
        return np.arange(len(self.ts)) < self.size

    @property
    def noise(self) -> float:
        """The typical variance of the noise; 0.455 is the median of χ² of one value."""
        return float(median(self.variance, self.known)) / 0.455


def slowest_series(
    ts: Float[ndarray, " sample"], xs: Float[ndarray, "sample variable"]
) -> Series:
    """The leading principal component of the latest stretch that is above the noise."""
    known = np.isfinite(xs)
    late = np.argmax(known * np.arange(len(ts))[:, None], axis=0)
    size = np.where(known, abs(xs), 0).max(axis=0)
    xs = xs - np.take_along_axis(xs, late[None], axis=0)
    # Units must not matter, so each variable is measured against its own noise.
    rough = abs(np.diff(xs, 4, axis=0)) / 5.6
    xs = np.where(known, xs, 0)
    floor = 1e-3 * abs(xs).max(axis=0) + 1e-14 * size + TINY
    units = np.maximum(median(rough, np.isfinite(rough)), floor)
    directions = _late_directions(ts, xs / units[None], known)
    kept, rows = _most_complete(np.linalg.norm(directions, axis=0), known)
    weights = directions * (kept / units)[None]
    return _gather(ts, xs @ weights.T, rows, abs(weights[0]) @ _quanta(xs, known))


def median(values: Float[ndarray, "n ..."], mask: Bool[ndarray, "n ..."]) -> ndarray:
    """The median along the first axis, of the masked values; 0 if there are none."""
    ordered, count = np.sort(np.where(mask, values, np.inf), axis=0), mask.sum(axis=0)
    middle = np.take_along_axis(ordered, np.asarray(count // 2)[None], axis=0)[0]
    return np.where(count > 0, middle, 0)


def _late_directions(
    ts: ndarray, xs: ndarray, known: ndarray
) -> Float[ndarray, "2 variable"]:
    if xs.shape[1] == 1:
        return np.eye(2, 1)
    starts = ts[0] + (ts[-1] - ts[0]) * np.append(0.5 ** np.arange(1, 12), 0)
    tails = (ts[None] >= starts[:, None]) * 1.0
    counts = np.maximum(tails @ known, 1)
    means = tails @ xs / counts
    variances = tails @ xs**2 / counts - means**2
    tail = np.argmax((variances.max(axis=1) > 4) | (starts == starts[-1]))
    moving = (xs - means[tail][None]) * known * tails[tail][:, None]
    first, size = _principal(moving)
    second, lesser = _principal(moving - np.outer(moving @ first, first))
    # An ellipse becomes a circle, unless it is so thin that its width may be noise.
    return np.stack([first, second * (5 * lesser > size) * size / (lesser + 1e-100)])


def _principal(xs: ndarray) -> tuple[Float[ndarray, " variable"], float]:
    direction = np.eye(1, xs.shape[1], (xs**2).sum(axis=0).argmax())[0]
    for _ in range(6):
        direction = xs @ direction @ xs
        direction /= np.linalg.norm(direction) + TINY
    return direction, float(np.linalg.norm(xs @ direction))


def _most_complete(strengths: ndarray, known: ndarray) -> tuple[ndarray, ndarray]:
    """Drop the weakest variables until half of the strongest one's rows are whole."""
    order = np.argsort(-strengths)
    whole = np.cumsum(~known[:, order], axis=1) == 0
    kept = (2 * whole.sum(axis=0) >= whole[:, 0].sum()).sum()
    return np.argsort(order) < kept, whole[:, kept - 1]


def _quanta(xs: ndarray, known: ndarray) -> Float[ndarray, " variable"]:
    """The least step of each variable that often stands still."""
    steps, paired = abs(np.diff(xs, axis=0)), known[1:] & known[:-1]
    least = np.where(paired & (steps > 0), steps, abs(xs).max(axis=0)[None]).min(axis=0)
    return least * (10 * (paired & (steps == 0)).sum(axis=0) > paired.sum(axis=0))


def _gather(ts: ndarray, ys: ndarray, rows: ndarray, quantum: ndarray) -> Series:
    order, count = np.argsort(~rows, stable=True), rows.sum()
    ts, ys, index = ts[order] - ts[order[0]], ys[order], np.arange(len(ts))
    duration = float(ts[count - 1]) if count > 1 else 1.0
    ts = np.where(index < count, ts / duration, 1 + index)
    ys = np.where((index < count)[:, None], ys, 0)
    scale = abs(ys[:, 0]).max() + 1e-100
    ys, others = ys.T / scale
    # Divided differences cancel any polynomial, on uneven times too, and leave noise.
    stencil = _stencil(index - STENCIL // 2, STENCIL + 1, count)
    weights = _barycentric(ts[stencil])
    variance = (weights * ys[stencil]).sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    return Series(ts, ys, others, count, variance, quantum / scale, duration)


def interpolate(
    series: Series, times: Float[ndarray, " n"], reach: float
) -> tuple[Float[ndarray, " n"], Float[ndarray, " n"], Bool[ndarray, " n"]]:
    """Values at `times`, their noise's gain in variance, and which can be believed.

    A value cannot if it is past the end, or its stencil spans more than `reach`.
    """
    first = np.searchsorted(series.ts, times) - STENCIL // 2
    stencil = _stencil(first, STENCIL, series.size)
    nodes = series.ts[stencil]
    offsets = np.minimum(times, 1)[:, None] - nodes
    weights = _barycentric(nodes) / np.where(offsets == 0, 1e-100, offsets)
    weights /= weights.sum(axis=1, keepdims=True)
    gain = (weights**2).sum(axis=1)
    sound = (times <= 1) & (nodes[:, -1] - nodes[:, 0] < reach) & (gain < 4)
    return (weights * series.ys[stencil]).sum(axis=1), gain, sound


def _stencil(first: ndarray, size: int, count: int) -> Int[ndarray, "n size"]:
    return (
        np.clip(first, 0, np.maximum(count - size, 0))[:, None] + np.arange(size)[None]
    )


def _barycentric(nodes: Float[ndarray, "n size"]) -> Float[ndarray, "n size"]:
    nodes = (nodes - nodes[:, :1]) / (nodes[:, -1:] - nodes[:, :1])
    gaps = nodes[:, :, None] - nodes[:, None] + np.eye(nodes.shape[1])[None]
    return 1 / np.prod(gaps, axis=2)
