"""Missing values: small gaps are bridged, and boxes are fitted around larger ones."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from ...core import is_traced
from ._axes import FEWEST_SAMPLES, Axis
from ._reading import Box

# Even offsets keep a bridged value's noise in step with the twin test functions.
_STENCIL = np.array([-4, -2, 2, 4])
_PASSES, _MOST_BOXES, _SEEDS = 8, 12, 512


def complete_boxes(box: Box) -> list[Box]:
    """Boxes within `box` that do not overlap and have no value missing."""
    if is_traced(box.variables) or not any(np.isnan(v).any() for v in box.variables):
        return [box]
    variables = [_bridge(variable, box.axes) for variable in box.variables]
    missing = np.zeros(variables[0].shape, bool)
    for variable in variables:
        missing |= np.isnan(variable)
    boxes = []
    for parts in _cover(missing):
        axes = tuple(axis[part] for axis, part in zip(box.axes, parts, strict=True))
        if all(axis.resolution >= FEWEST_SAMPLES for axis in axes):
            inside = (v[parts] if len(v) > 1 else v[:, *parts[1:]] for v in variables)
            boxes.append(Box(tuple(inside), axes))
    return boxes


def _bridge(values: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Fill each gap by a cubic through known values, along the smoothest axis first."""
    values, gaps = values.copy(), np.nonzero(np.isnan(values))
    order = sorted(
        (i for i, size in enumerate(values.shape) if size > 1),
        key=lambda i: np.nan_to_num(_roughness(values, i), nan=np.inf),
    )
    for _ in range(_PASSES):
        count = len(gaps[0])
        for index in order:
            values[gaps] = found = _interpolate(values, gaps, index, axes[index])
            gaps = tuple(where[np.isnan(found)] for where in gaps)
        if len(gaps[0]) in (0, count):
            break
    return values


def _roughness(values: np.ndarray, axis: int) -> float:
    steps = np.abs(np.diff(values, axis=axis))
    known = ~np.isnan(steps)
    return steps.sum(where=known) / known.sum() if known.any() else np.nan


def _interpolate(values: np.ndarray, gaps: tuple, index: int, axis: Axis) -> np.ndarray:
    """The values at `gaps` from their neighbours along one axis; NaN if one is missing."""
    here = np.arange(len(axis))
    nodes = here[None] + _STENCIL[:, None]
    if axis.periodic:
        nodes, offsets = nodes % len(axis), nodes - here[None]
    else:  # near an end, a node that falls outside moves past the far ones
        nodes = nodes + 10 * (nodes < 0) - 10 * (nodes >= len(axis))
        offsets = np.array(axis.points)[nodes] - np.array(axis.points)[None]
    found = np.zeros(len(gaps[0]), values.dtype)
    for j, row in enumerate(nodes):
        others = np.delete(offsets, j, axis=0)
        weights = (others / (others - offsets[j][None])).prod(axis=0)
        near = (*gaps[:index], row[gaps[index]], *gaps[index + 1 :])
        found += weights[gaps[index]] * values[near]
    # Far outside its nodes a cubic would magnify the noise.
    enclosed = (offsets.min(axis=0) < 0) & (offsets.max(axis=0) > 0)
    return np.where(enclosed[gaps[index]], found, np.nan)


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
    bounds, strides = np.stack([seeds, seeds + 1]), np.ones((2, *seeds.shape), int)
    paces = generator.integers(1, 5, seeds.shape)  # so that shapes differ
    strides *= paces[None]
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
