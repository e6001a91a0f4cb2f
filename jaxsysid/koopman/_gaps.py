"""Records with uneven times, or with values missing from most snapshots."""

import dataclasses

import numpy as np
from jaxtyping import Float, Inexact, Int

from ..core import Records, namespace

# Beyond this many steps between samples, nothing is made up.
_LONGEST_GAP = 8


def resample(records: Records, step: float) -> Records:
    """The states at whole steps from each trial's start, by cubic interpolation."""
    if records.inputs.shape[1]:
        raise ValueError("With `inputs`, which are held over a step, `t` must be even.")
    xs, parts, grids = records.xs, [], []
    starts = np.cumsum(records.lengths) - records.lengths
    for start, length in zip(starts, records.lengths, strict=True):
        times = np.asarray(records.ts)[start : start + length]
        grid = _grid(times, step)
        rows, weights = _stencils(times, grid, step)
        neighbours = (
            xs[start + r] * w[:, None] for r, w in zip(rows.T, weights.T, strict=True)
        )
        parts.append(sum(neighbours)[None])  # pyright: ignore[reportIndexIssue]
        grids.append(grid)
    ts = np.concatenate(grids)
    return dataclasses.replace(
        records, parts=tuple(parts), ts=ts, inputs=np.zeros((len(ts), 0))
    )


def _grid(
    times: Float[np.ndarray, " sample"], step: float
) -> Float[np.ndarray, " point"]:
    """Whole steps from the first time, leaving out the inside of long gaps."""
    ticks = np.floor((times - times[0]) / step + 1e-6).astype(int)
    near = np.unique(ticks[:, None] + np.arange(_LONGEST_GAP + 1)[None])
    return times[0] + step * near[near <= ticks[-1]]


def _stencils(
    times: Float[np.ndarray, " sample"], grid: Float[np.ndarray, " point"], step: float
) -> tuple[Int[np.ndarray, "point 4"], Float[np.ndarray, "point 4"]]:
    """Lagrange weights on four neighbours; linear where they would amplify noise."""
    count = min(len(times), 4)
    after = np.clip(np.searchsorted(times, grid), min(1, count - 1), len(times) - 1)
    rows = np.clip(after - 2, 0, len(times) - count)[:, None] + np.arange(count)[None]
    nodes = times[rows]
    apart = nodes[:, :, None] - nodes[:, None, :]

    def lagrange(used: np.ndarray) -> np.ndarray:
        others = (apart != 0) & used[:, None, :]
        ratios = (grid[:, None] - nodes)[:, None, :] / np.where(others, apart, 1)
        return np.prod(ratios, axis=2, where=others) * used

    cubic = lagrange(np.ones(rows.shape, bool))
    linear = lagrange((rows == after[:, None]) | (rows == after[:, None] - 1))
    weights = np.where(abs(cubic).sum(axis=1, keepdims=True) < 3, cubic, linear)
    gaps = times[after] - times[np.maximum(after - 1, 0)]
    return rows, np.where((gaps > _LONGEST_GAP * step)[:, None], np.nan, weights)


def interpolate_missing(records: Records) -> Inexact[np.ndarray, "sample state"]:
    """The states with each missing value on the line between its known neighbours."""
    xs, ts = np.array(records.xs), np.asarray(records.ts)
    edges = np.cumsum(records.lengths)[:-1]
    for trial, times in zip(np.split(xs, edges), np.split(ts, edges), strict=True):
        for column in np.flatnonzero(np.isnan(trial).any(axis=0)):
            known = ~np.isnan(trial[:, column])
            found = (
                np.interp(times, times[known], trial[known, column])
                if known.any()
                else 0
            )
            trial[:, column] = found
    return xs


def with_states(records: Records, xs: Inexact[np.ndarray, "sample state"]) -> Records:
    """The same trials and times with other states."""
    trials = namespace(xs).split(xs, np.cumsum(records.lengths)[:-1])
    return dataclasses.replace(records, parts=tuple(trial[None] for trial in trials))
