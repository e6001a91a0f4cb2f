"""From a trajectory of many variables to the one series that settles last."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import namespace
from ._loops import repeat

TINY = 1e-300
# Interpolation runs through this many samples.
STENCIL = 6


class Series(NamedTuple):
    """Known samples first, then padding. Times span [0, 1] and values at most ±1.

    Attributes:
        others: The second principal component, which completes a cycle's plane.
        count: The number of known samples.
        variance: An estimate of the noise's variance from each sample's neighbours.
        quantum: The step of values that were rounded, else 0.
        duration: The time that 1 stands for.
    """

    ts: Float[Array, " sample"]
    ys: Float[Array, " sample"]
    others: Float[Array, " sample"]
    count: Int[Array, ""]
    variance: Float[Array, " sample"]
    quantum: Float[Array, ""]
    duration: Float[Array, ""]

    @property
    def known(self) -> Bool[Array, " sample"]:
        return np.arange(len(self.ts)) < self.count

    @property
    def noise(self) -> Float[Array, ""]:
        """The typical variance of the noise; 0.455 is the median of χ² of one value."""
        return median(self.variance, self.known) / 0.455


def slowest_series(
    ts: Float[Array, " sample"], xs: Float[Array, "sample variable"]
) -> Series:
    """The leading principal component of the latest stretch that is above the noise."""
    xp = namespace(ts, xs)
    known = xp.isfinite(xs)
    late = xp.argmax(known * np.arange(len(ts))[:, None], axis=0)
    size = xp.where(known, abs(xs), 0).max(axis=0)
    xs = xs - xp.take_along_axis(xs, late[None], axis=0)
    # Units must not matter, so each variable is measured against its own noise.
    rough = abs(xp.diff(xs, 4, axis=0)) / 5.6
    xs = xp.where(known, xs, 0)
    floor = 1e-3 * abs(xs).max(axis=0) + 1e-14 * size + TINY
    units = xp.maximum(median(rough, xp.isfinite(rough)), floor)
    directions = _late_directions(ts, xs / units[None], known)
    kept, rows = _most_complete(xp.linalg.norm(directions, axis=0), known)
    weights = directions * (kept / units)[None]
    return _gather(ts, xs @ weights.T, rows, abs(weights[0]) @ _quanta(xs, known))


def median(values: Float[Array, "n ..."], mask: Bool[Array, "n ..."]) -> Array:
    """The median along the first axis, of the masked values; 0 if there are none."""
    xp = namespace(values, mask)
    ordered, count = xp.sort(xp.where(mask, values, np.inf), axis=0), mask.sum(axis=0)
    middle = xp.take_along_axis(ordered, xp.asarray(count // 2)[None], axis=0)[0]
    return xp.where(count > 0, middle, 0)


def _late_directions(ts: Array, xs: Array, known: Array) -> Float[Array, "2 variable"]:
    xp = namespace(ts, xs)
    if xs.shape[1] == 1:
        return xp.eye(2, 1)
    starts = ts[0] + (ts[-1] - ts[0]) * np.append(0.5 ** np.arange(1, 12), 0)
    tails = (ts[None] >= starts[:, None]) * 1.0
    counts = xp.maximum(tails @ known, 1)
    means = tails @ xs / counts
    variances = tails @ xs**2 / counts - means**2
    tail = xp.argmax((variances.max(axis=1) > 4) | (starts == starts[-1]))
    moving = (xs - means[tail][None]) * known * tails[tail][:, None]
    first, size = _principal(moving)
    second, lesser = _principal(moving - xp.outer(moving @ first, first))
    # An ellipse becomes a circle, unless it is so thin that its width may be noise.
    return xp.stack([first, second * (5 * lesser > size) * size / (lesser + 1e-100)])


def _principal(xs: Array) -> tuple[Float[Array, " variable"], Float[Array, ""]]:
    xp = namespace(xs)

    def refine(direction: Array) -> Array:
        direction = xs @ direction @ xs
        return direction / (xp.linalg.norm(direction) + TINY)

    strongest = np.arange(xs.shape[1]) == (xs**2).sum(axis=0).argmax()
    direction = repeat(refine, strongest * 1.0, 6)
    return direction, xp.linalg.norm(xs @ direction)


def _most_complete(strengths: Array, known: Array) -> tuple[Array, Array]:
    """Drop the weakest variables until half of the strongest one's rows are whole."""
    xp = namespace(strengths, known)
    order = xp.argsort(-strengths)
    whole = xp.cumsum(~known[:, order], axis=1) == 0
    kept = (2 * whole.sum(axis=0) >= whole[:, 0].sum()).sum()
    return xp.argsort(order) < kept, whole[:, kept - 1]


def _quanta(xs: Array, known: Array) -> Float[Array, " variable"]:
    """The least step of each variable that often stands still."""
    xp = namespace(xs)
    steps, paired = abs(xp.diff(xs, axis=0)), known[1:] & known[:-1]
    least = xp.where(paired & (steps > 0), steps, abs(xs).max(axis=0)[None]).min(axis=0)
    return least * (10 * (paired & (steps == 0)).sum(axis=0) > paired.sum(axis=0))


def _gather(ts: Array, ys: Array, rows: Array, quantum: Array) -> Series:
    xp = namespace(ts, ys, rows)
    order, count = xp.argsort(~rows, stable=True), rows.sum()
    ts, ys, index = ts[order] - ts[order[0]], ys[order], np.arange(len(ts))
    duration = xp.where(count > 1, ts[count - 1], 1)
    ts = xp.where(index < count, ts / duration, 1 + index)
    ys = xp.where((index < count)[:, None], ys, 0)
    scale = abs(ys[:, 0]).max() + 1e-100
    ys, others = ys.T / scale
    # Divided differences cancel any polynomial, on uneven times too, and leave noise.
    stencil = _stencil(index - STENCIL // 2, STENCIL + 1, count)
    weights = _barycentric(ts[stencil])
    variance = (weights * ys[stencil]).sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    return Series(ts, ys, others, count, variance, quantum / scale, duration)


def interpolate(
    series: Series, times: Float[Array, " n"], reach: Float[Array, ""]
) -> tuple[Float[Array, " n"], Float[Array, " n"], Bool[Array, " n"]]:
    """Values at `times`, their noise's gain in variance, and which can be believed.

    A value cannot if it is past the end, or its stencil spans more than `reach`.
    """
    xp = namespace(series, times)
    first = xp.searchsorted(series.ts, times) - STENCIL // 2
    stencil = _stencil(first, STENCIL, series.count)
    nodes = series.ts[stencil]
    offsets = xp.minimum(times, 1)[:, None] - nodes
    weights = _barycentric(nodes) / xp.where(offsets == 0, 1e-100, offsets)
    weights /= weights.sum(axis=1, keepdims=True)
    gain = (weights**2).sum(axis=1)
    sound = (times <= 1) & (nodes[:, -1] - nodes[:, 0] < reach) & (gain < 4)
    return (weights * series.ys[stencil]).sum(axis=1), gain, sound


def _stencil(first: Array, size: int, count: Array) -> Int[Array, "n size"]:
    xp = namespace(first, count)
    return (
        xp.clip(first, 0, xp.maximum(count - size, 0))[:, None] + np.arange(size)[None]
    )


def _barycentric(nodes: Float[Array, "n size"]) -> Float[Array, "n size"]:
    xp = namespace(nodes)
    nodes = (nodes - nodes[:, :1]) / (nodes[:, -1:] - nodes[:, :1])
    gaps = nodes[:, :, None] - nodes[:, None] + np.eye(nodes.shape[1])[None]
    return 1 / xp.prod(gaps, axis=2)
