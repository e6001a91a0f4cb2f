"""Gaps and spikes: small ones are bridged, and boxes are fitted around the rest."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from ...core import is_traced
from ._axes import FEWEST_SAMPLES, Axis
from ._reading import Box
from ._survey import sample_lines

_MOST_BOXES, _SEEDS = 12, 256


def unbroken(box: Box) -> list[Box]:
    """The stretches of `box` between pauses, which are far longer than nearby steps."""
    steps = box.axes[0].steps
    near = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3, "reflect"), 7)
    pauses = 1 + np.flatnonzero(steps > 6 * np.median(near, axis=1))
    ends = itertools.pairwise([0, *pauses, len(steps) + 1])
    return [box.part(slice(a, b)) for a, b in ends if b - a >= FEWEST_SAMPLES]


def complete_boxes(box: Box, fields: int) -> list[Box]:
    """Boxes within `box` that do not overlap and have no value missing.

    The first `fields` variables were measured, so their spikes count as missing.
    """
    if is_traced(box.variables):
        return [box]
    variables = [*map(_without_spikes, box.variables[:fields]), *box.variables[fields:]]
    if not any(np.isnan(variable).any() for variable in variables):
        return [box]
    variables = [_bridge(variable, box.axes) for variable in variables]
    missing = np.zeros(variables[0].shape, bool)
    for variable in variables:
        missing |= np.isnan(variable)
    return [Box(tuple(variables), box.axes).part(*parts) for parts in _cover(missing)]


def _without_spikes(values: np.ndarray) -> np.ndarray:
    """NaN in place of values that stand out from their neighbours along every axis."""
    lines = sample_lines(values, values.ndim - 1, max(4096 // values.shape[-1], 8))
    usual = _middle(np.abs(np.diff(lines, 2)))
    spread = _middle(np.abs(lines - _middle(lines.real)), 0.9)
    bends = np.abs(
        np.diff(values, 2, prepend=values[..., 1:2], append=values[..., -2:-1])
    )
    suspects = np.nonzero(bends > max(7 * usual, 0.3 * spread))
    sharp = len(suspects[0])
    for axis, size in enumerate(values.shape):
        rows = suspects[axis][None] + np.array([-2, -1, 1, 2])[:, None]
        rows = size - 1 - np.abs(size - 1 - np.abs(rows))  # mirrored at the ends
        near = values[*suspects[:axis], rows, *suspects[axis + 1 :]]
        # Three of the four must agree, for one may be a spike too.
        away = np.sort(np.abs(near - values[suspects][None]), axis=0)
        apart = np.fmin(away[2] - away[0], away[3] - away[1])
        suspects = tuple(where[away[1] > 2 * (apart + usual)] for where in suspects)
    if sharp > 10 * len(suspects[0]):  # the field is sharp itself, so may mimic one
        suspects = tuple(where[bends[suspects] > 6 * spread] for where in suspects)
    if len(suspects[0]):
        values = values.copy()
        values[suspects] = np.nan
    return values


def _middle(values: np.ndarray, share: float = 0.5) -> float:
    """A quantile of the values that are present, or ∞."""
    known = np.sort(values[~np.isnan(values)])
    return known[int(share * len(known))] if len(known) else np.inf


def _bridge(values: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Fill small gaps by cubics: near values first, and the smoothest axis."""
    values, gaps = values.copy(), np.nonzero(np.isnan(values))
    order = sorted(
        (axis for axis, size in enumerate(values.shape) if size > 1),
        key=lambda axis: _middle(np.abs(np.diff(sample_lines(values, axis, 64))), 0.9),
    )
    for reach, axis in itertools.product((2, 3, 4, 4), order):
        values[gaps] = found = _interpolate(values, gaps, axis, axes[axis], reach)
        gaps = tuple(where[np.isnan(found)] for where in gaps)
    return values


def _interpolate(
    values: np.ndarray, gaps: tuple, index: int, axis: Axis, reach: int
) -> np.ndarray:
    """The cubics through two of the `reach` neighbours on each side of `gaps`, or NaN.

    Only every other sample is a neighbour, so that the noise that a filled value gets
    is as large under the twin test functions as under the plain ones.
    """
    here, points = gaps[index], np.array(axis.points)
    shifts = 2 * np.outer([-1, 1], np.arange(1, reach + 1))[..., None]
    rows = here[None, None] + shifts
    near = values[*gaps[:index], rows % len(axis), *gaps[index + 1 :]]
    offsets = np.broadcast_to(shifts, rows.shape)
    if not axis.periodic:
        near[(rows < 0) | (rows >= len(axis))] = np.nan
        offsets = np.where(
            np.isnan(near), 1e9 * shifts, points[rows % len(axis)] - points[here]
        )
    nearest = np.argsort(np.isnan(near), axis=1, kind="stable")[:, :2]
    near, offsets = (
        np.take_along_axis(part, nearest, axis=1).reshape(4, -1)
        for part in (near, offsets)
    )
    near[:, nearest[:, 0].sum(axis=0) > 1] = np.nan  # a gap this wide is a region
    others = (np.delete(offsets, node, axis=0) for node in range(4))
    return sum(
        value * (rest / (rest - offset[None])).prod(axis=0)
        for value, offset, rest in zip(near, offsets, others, strict=True)
    )  # pyright: ignore[reportReturnType]


def _cover(missing: Bool[np.ndarray, "time *space"]) -> Iterator[tuple[slice, ...]]:
    """The largest clear box, then the largest in what is left, while they matter."""
    shape = np.array(missing.shape)
    for axis in range(missing.ndim):  # a mask that never changes along an axis
        first = missing.take([0], axis)
        missing = first if (missing == first).all() else missing
    taken, scale, largest = missing.copy(), shape // missing.shape, 0
    for _ in range(_MOST_BOXES):
        if taken.all():
            return
        low, high = _grow(taken)
        sizes = (high - low) * scale[None]
        # Test functions fade out over a few samples at each end.
        worth = np.maximum(sizes - FEWEST_SAMPLES + 1, 0).prod(axis=1)
        best, largest = worth.argmax(), max(worth.max(), largest)
        if worth[best] <= 0.02 * largest:
            return
        taken[*map(slice, low[best], high[best])] = True
        yield tuple(map(slice, low[best] * scale, high[best] * scale))


def _grow(taken: np.ndarray) -> tuple[Int[np.ndarray, "seed axis"], ...]:
    """Boxes grown from clear points on every side, until each side is blocked."""
    table = np.pad(taken, [(1, 0)] * taken.ndim).astype(np.int32)
    for axis in range(taken.ndim):
        np.cumsum(table, axis=axis, out=table)
    clear, shape = np.flatnonzero(~taken), np.array(taken.shape)
    generator = np.random.default_rng(0)
    seeds = np.stack(np.unravel_index(generator.choice(clear, _SEEDS), taken.shape), 1)
    # Each grows at its own pace along each axis, so that their shapes differ.
    paces = generator.integers(1 + shape // 32, 2 + shape // 4, seeds.shape)
    bounds, strides = np.stack([seeds, seeds + 1]), np.stack([paces, paces])
    while strides.any():
        for side, axis in itertools.product(range(2), range(taken.ndim)):
            trial, stride = bounds.copy(), strides[side, :, axis]
            trial[side, :, axis] += (2 * side - 1) * stride
            fits = ((trial >= 0) & (trial <= shape)).all(axis=(0, 2))
            fits &= _count(table, np.clip(trial, 0, shape)) == 0
            bounds[:, fits] = trial[:, fits]
            stride[~fits] //= 2
    return tuple(bounds)


def _count(table: np.ndarray, bounds: Int[np.ndarray, "2 box axis"]) -> np.ndarray:
    """The taken points in each box, from their running sums."""
    corners = itertools.product(range(2), repeat=table.ndim)
    return sum(
        (-1) ** sum(sides) * table[*(bounds[s, :, i] for i, s in enumerate(sides))]
        for sides in corners
    )  # pyright: ignore[reportReturnType]
