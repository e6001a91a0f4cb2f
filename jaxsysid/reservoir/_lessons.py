"""Records as a network learns from them: scaled, and in blocks that make folds."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import Records, namespace, round_up

BLOCK, FOLDS = 1024, 5
# The samples that a network hears before its state counts, and before a forecast.
WASHOUT, MEMORY = 80, 200
_FORECASTS, _HORIZON = 16, 96


class Units(NamedTuple):
    """The mean and the spread of each variable, and then of each input."""

    mean: Float[Array, " column"]
    spread: Float[Array, " column"]

    def signals(self, columns: Float[Array, "sample column"]) -> Array:
        """1, then the columns in these units."""
        xp = namespace(self, columns)
        scaled = (columns - self.mean[None]) / self.spread[None]
        return xp.concatenate([xp.ones((len(columns), 1)), scaled], axis=1)


class Lessons(NamedTuple):
    """Signals in blocks, each with the variables that follow it.

    Attributes:
        fresh: Whether a sample does not follow the one before it.
        usable: Whether it may be fitted.
        folds: The fold that each block is held out of.
    """

    signals: Float[Array, "block sample signal"]
    targets: Float[Array, "block sample state"]
    fresh: Bool[Array, "block sample"]
    usable: Bool[Array, "block sample"]
    folds: Int[Array, " block"]


class Exam(NamedTuple):
    """Stretches to forecast, each by a read-out that has not seen its block.

    Attributes:
        limits: The range of each variable, with a margin.
    """

    past: Float[Array, "time fold forecast signal"]
    fresh: Bool[Array, "time fold forecast"]
    future: Float[Array, "step fold forecast signal"]
    known: Bool[Array, "step fold forecast"]
    limits: Float[Array, "2 state"]


def columns_of(records: Records) -> Float[Array, "sample column"]:
    """The variables and then the inputs."""
    return namespace(records.xs, records.inputs).hstack([records.xs, records.inputs])


def find_units(columns: Array) -> Units:
    """The units in which each column has mean 0 and, unless constant, spread 1."""
    xp = namespace(columns)
    known = xp.isfinite(columns)
    count = xp.maximum(known.sum(axis=0), 1)
    mean = xp.where(known, columns, 0).sum(axis=0) / count
    squares = xp.where(known, columns - mean[None], 0) ** 2
    spread = xp.sqrt(squares.sum(axis=0) / count)
    constant = spread <= 1e-13 * abs(mean)
    return Units(mean, xp.where(constant, xp.where(mean == 0, 1, abs(mean)), spread))


def bridge(signals: Array, age: np.ndarray) -> Array:
    """`signals`, with each gap filled by the last known value in its trial, or by 0."""
    xp, rows = namespace(signals), np.arange(len(signals))[:, None]
    last = _running_maximum(xp.where(xp.isfinite(signals), rows, rows - age[:, None]))
    return xp.nan_to_num(xp.take_along_axis(signals, last, axis=0))


class Blocks(NamedTuple):
    """Runs of samples, up to `length` long, and the fold that each belongs to."""

    starts: np.ndarray
    ends: np.ndarray
    folds: np.ndarray
    length: int


def cut(lengths: np.ndarray, by_trial: bool) -> Blocks:
    """Blocks that are dealt to the folds in turn, or else trial by trial."""
    parts = lengths if by_trial else lengths.sum(keepdims=True)
    size = int(np.median(parts) if by_trial else np.ceil(parts[0] / FOLDS))
    unit = 2 ** max(size.bit_length() - 4, 0)  # few lengths, so few programs
    length, ends = min(-(-size // unit) * unit, BLOCK), np.cumsum(parts)
    starts = [
        np.arange(end - n, end, length) for end, n in zip(ends, parts, strict=True)
    ]
    part = np.repeat(np.arange(len(parts)), [len(each) for each in starts])
    starts, turn = np.concatenate(starts), part if by_trial else np.arange(len(part))
    return Blocks(starts, np.minimum(starts + length, ends[part]), turn % FOLDS, length)


class Course(NamedTuple):
    """All the samples, with their places in their trials."""

    signals: Float[Array, "sample signal"]
    complete: Bool[Array, " sample"]
    usable: Bool[Array, " sample"]
    age: np.ndarray  # the samples before each in its trial
    left: np.ndarray  # and those after it
    blocks: Blocks
    states: int

    def lessons(self, most: int | None = None) -> Lessons:
        """Every block, or about the `most` samples, spread over the records."""
        starts, ends, folds, length = self.blocks
        count = min(len(starts), (most or len(starts) * length) // length)
        chosen = np.linspace(0, len(starts) - 1, count).round().astype(int)
        rows = starts[chosen, None] + np.arange(length)
        real, rows = (rows < ends[chosen, None]).ravel(), rows.ravel()
        rows, slots = rows.clip(max=len(self.age) - 1), np.arange(len(rows))
        jumps = (np.diff(rows, prepend=-1) != 1) & (self.age[rows] > 0)
        heard = slots - np.maximum.accumulate(np.where(jumps, slots, -WASHOUT))
        parts = (
            self.signals[rows],
            self.signals[(rows + 1).clip(max=len(self.age) - 1), 1 : 1 + self.states],
            jumps | (self.age[rows] == 0),
            self.usable[rows] & real & (heard >= np.minimum(self.age[rows], WASHOUT)),
        )
        blocks = (part.reshape(count, length, *part.shape[1:]) for part in parts)
        return Lessons(*blocks, folds[chosen])  # pyright: ignore[reportCallIssue]

    def exam(self) -> Exam:
        """Forecasts that start evenly through each fold, and end within their block."""
        rows, sizes = np.arange(len(self.age)), self.blocks.ends - self.blocks.starts
        ends, folds = (np.repeat(part, sizes) for part in self.blocks[1:3])
        room = np.minimum(self.left, ends - rows)
        ready = self.age >= min(WASHOUT, np.quantile(self.age, 0.3))
        horizon = min(_HORIZON, round_up(max(int(room[ready].max()) // 2, 1)))
        choices = [
            np.flatnonzero(ready & (room >= horizon) & (folds == fold))
            for fold in range(FOLDS)
        ]
        shares = (np.arange(_FORECASTS) + 0.5) / _FORECASTS
        starts = np.stack(
            [np.append(c, 0)[(shares * len(c)).astype(int)] for c in choices]
        )
        before, after = (
            lags[:, None, None]
            for lags in (np.arange(-MEMORY, 0), np.arange(horizon + 1))
        )
        past = starts + np.maximum(before, -self.age[starts])
        future = np.minimum(starts + after, len(rows) - 1)
        exists = np.array([[[len(choice) > 0] for choice in choices]])
        known = self.complete[future] & self.complete[starts][None] & exists
        variables = self.signals[:, 1 : 1 + self.states]
        low, high = variables.min(axis=0), variables.max(axis=0)
        # New inputs may take the variables further than they have been.
        margin = (high - low) * (
            0.5 if self.signals.shape[1] > 1 + self.states else 0.02
        )
        limits = namespace(low).stack([low - margin, high + margin])
        fresh = self.age[past] == 0
        return Exam(self.signals[past], fresh, self.signals[future], known, limits)


def plan(records: Records, units: Units) -> Course:
    """Scale the records, and mark the samples that can be fitted."""
    lengths = np.array(records.lengths)
    total, rows = np.repeat(lengths, lengths), np.arange(lengths.sum())
    age = rows - np.repeat(np.cumsum(lengths) - lengths, lengths)
    signals = units.signals(columns_of(records))
    xp = namespace(signals)
    complete = xp.isfinite(signals).all(axis=1)
    unbroken = rows - _running_maximum(xp.where(complete, rows - age - 1, rows))
    # Short trials and frequent gaps shorten the washout, so that most samples count.
    washout = xp.clip(xp.quantile(unbroken * 1.0, 0.3), 1, WASHOUT)
    usable = (unbroken >= washout) & xp.roll(complete, -1) & (age < total - 1)
    filled, states = bridge(signals, age), len(records.names)
    # Holding out whole trials tests the forecast at inputs that were not seen.
    blocks = cut(lengths, by_trial=len(lengths) > 2 and bool(records.input_names))
    return Course(filled, complete, usable, age, total - age - 1, blocks, states)


def _running_maximum(values: Any) -> Any:
    plain = namespace(values) is np
    return np.maximum.accumulate(values) if plain else jax.lax.cummax(values)
