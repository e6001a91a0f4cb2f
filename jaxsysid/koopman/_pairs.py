"""Which snapshots are one step apart, and so form the pairs that DMD fits."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from ..core import Records, is_traced, namespace, under_jit
from ._lifting import TILE, whole_windows

# Times that were rounded on saving still count as even.
_JITTER = 0.02


class Pairs(NamedTuple):
    """The sampling of a record whose trials lie end to end.

    Attributes:
        step: The time within a pair.
        present: Rows whose snapshot, and the delayed ones, are known and a step apart.
        paired: Present rows that are a step before another.
        inputs: The inputs, held over each step.
        ends: The first and the last present row of each trial.
        times: The times of those rows.
        horizon: The most pairs in one trial.
    """

    step: Float[Array, ""]
    present: Bool[Array, " row"]
    paired: Bool[Array, " row"]
    inputs: Inexact[Array, "row input"]
    ends: Int[Array, "2 trial"]
    times: Float[Array, "2 trial"]
    horizon: Int[Array, ""]


def typical_step(records: Records) -> tuple[Float[Array, ""], Bool[Array, " pair"]]:
    """The usual step, and which of `records.steps` are that long."""
    steps = records.steps
    if not len(steps):
        raise ValueError(
            "`data` needs at least 2 snapshots in a trajectory. To join single states "
            "into one trajectory, stack them into an array `(time, state)`."
        )
    xp = namespace(steps)
    middle = xp.sort(steps)[(len(steps) - 1) // 2]
    regular = abs(steps - middle) <= _JITTER * middle
    return xp.sum(steps * regular) / xp.maximum(xp.sum(regular), 1), regular


def is_even(records: Records) -> Bool[Array, ""]:
    """Whether the samples lie on one grid, and every trial has many a step apart."""
    step, regular = typical_step(records)
    xp, multiples = namespace(step), records.steps / step
    on_grid = abs(multiples - xp.round(multiples)) <= _JITTER * xp.round(multiples)
    counts = np.array(records.lengths) - 1
    found = xp.diff(xp.cumsum(xp.pad(regular, (1, 0)))[np.append(0, np.cumsum(counts))])
    return (found >= xp.where(on_grid.all(), 0.4, 0.9) * (counts - 2)).all()


def find_pairs(records: Records, delays: int = 0, any_step: bool = False) -> Pairs:
    """Pairs never span two trials or a missing value, nor a gap unless `any_step`."""
    step, regular = typical_step(records)
    regular |= any_step
    known = complete_rows(records)
    xp = namespace(known, regular, records.inputs)
    within = np.append(np.diff(records.trial) == 0, False)
    linked = regular[np.cumsum(within) - 1] & within
    linked = linked & known & xp.roll(known, -1)
    present = whole_windows(linked, delays - 1) if delays else known
    missing = xp.isnan(records.inputs)
    paired = whole_windows(linked, delays) & ~missing.any(axis=1)
    ends = np.cumsum(records.lengths)
    starts = ends - np.array(records.lengths)
    rows_before, pairs_before = (
        xp.cumsum(xp.pad(mask, (1, 0))) for mask in (present, paired)
    )
    counts = xp.stack([rows_before[starts] + 1, rows_before[ends]])
    rows = xp.clip(
        xp.searchsorted(rows_before, counts) - 1, starts[None], ends[None] - 1
    )
    return Pairs(
        step,
        present,
        paired,
        xp.where(missing, 0, records.inputs),
        rows,
        namespace(records.ts, rows).asarray(records.ts)[rows],
        xp.max(pairs_before[ends] - pairs_before[starts]),
    )


def flat_parts(records: Records) -> tuple[Any, ...]:
    """The states as runs of `(snapshot, state)`; large ones are not copied."""
    size = sum(part.size for part in records.parts)
    if (
        size <= 4 * TILE
        or is_traced(records.parts, records.ts, records.inputs)
        or under_jit()
    ):
        return (namespace(records.xs).array(records.xs),)
    return tuple(part.reshape(-1, part.shape[2]) for part in records.parts)


def complete_rows(records: Records) -> Bool[Array, " row"]:
    if is_traced(records.parts):
        return ~namespace(records.xs).isnan(records.xs).any(axis=1)
    rows = max(1, TILE // len(records.names))
    pieces = (
        trial[start : start + rows]
        for part in records.parts
        for trial in (
            part if part[0].size > TILE else [part.reshape(-1, part.shape[2])]
        )
        for start in range(0, len(trial), rows)
    )
    missing: Any = np.concatenate([np.isnan(piece).any(axis=1) for piece in pieces])
    return ~missing
