"""Records as the estimators want them: real, scaled, and in lanes of a few sizes."""

import functools
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Inexact, Int

from ..core import Array, by_column, frozen, namespace, padded_size, ratio
from ..features import Basis
from ._angles import find_jumps, unwrap
from ._form import Form, gather_shifted

# Segments start at multiples of this, so windows fall alike in any order of trials.
ALIGNMENT = 4


class Samples(NamedTuple):
    """Trials laid end to end, as in `Records`, with any measured derivatives."""

    xs: Inexact[Array, "sample variable"]
    inputs: Inexact[Array, "sample input"]
    ts: Float[Array, " sample"]
    derivatives: Inexact[Array, "sample variable"] | None


class Segment(NamedTuple):
    """Consecutive samples of one trial."""

    start: int
    length: int


class Piece(NamedTuple):
    """As many lanes as are handled at once, each `length` long and holding segments."""

    lanes: tuple[tuple[Segment, ...], ...]
    length: int

    def layout(self) -> tuple[Int[np.ndarray, " slot"], Int[np.ndarray, " slot"]]:
        """The sample in each slot, and the number of its segment; −1 marks padding."""
        rows = np.full(len(self.lanes) * self.length, self.lanes[0][0].start)
        numbers = np.full(len(rows), -1)
        for index, lane in enumerate(self.lanes):
            slot = index * self.length
            for start, length in lane:
                rows[slot : slot + length] = np.arange(start, start + length)
                numbers[slot : slot + length] = slot
                slot += _aligned(length)
        return rows, numbers


class Track(eqx.Module):
    """One piece of the data. A complex state is its real parts, then its imaginary.

    Attributes:
        values: The states divided by `scale`, and 0 where they are not `present`.
        linked: Whether a sample leads to the next, under known inputs.
        segments: A number that is shared by the samples of a segment; −1 is padding.
        rates: Any measured derivatives, unscaled; NaN where there are none to use.
        jumps: What wrapping took off a map's angles on the way to the next sample.
    """

    values: Float[Array, "sample state"]
    present: Bool[Array, "sample state"]
    inputs: Inexact[Array, "sample input"]
    ts: Float[Array, " sample"]
    linked: Bool[Array, " sample"]
    segments: Int[Array, " sample"]
    scale: Float[Array, " state"]
    rates: Float[Array, "sample state"] | None
    jumps: Float[Array, "sample state"] | None
    lanes: int = eqx.field(static=True)
    form: Form = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)

    @property
    def sources(self) -> Int[np.ndarray, " state"]:
        """For each state, the measured one that it is, or that it derives from."""
        parts = 1 + self.is_complex
        blocks = np.arange(len(self.scale)).reshape(parts, self.form.depth, -1)
        return np.broadcast_to(blocks[:, :1], blocks.shape).ravel()

    @property
    def measured(self) -> Bool[np.ndarray, " state"]:
        """Whether each state is a measured variable."""
        return self.sources == np.arange(len(self.scale))

    @property
    def steps(self) -> Float[Array, " sample"]:
        """The time to the next sample, and 0 where none is linked."""
        xp = namespace(self)
        return xp.where(self.linked, xp.roll(self.ts, -1) - self.ts, 0)

    def changes(self, states: Float[Array, "sample state"]) -> Array:
        """What the equations must give on each link: an increment or the next state."""
        following = namespace(self, states).roll(states, -1, axis=0)
        if not self.form.discrete:
            return following - states
        return following if self.jumps is None else following + self.jumps

    def lift(self, basis: Basis, states: Float[Array, "sample state"]) -> Array:
        """The terms at scaled `states`: any real parts, then any imaginary parts."""
        xs = states * self.scale[None]
        if not self.is_complex:
            return basis.lift(xs, self.inputs, self.ts)
        return as_real(basis.lift(as_complex(xs), self.inputs, self.ts))


@functools.lru_cache(maxsize=8)
def plan(
    lengths: tuple[int, ...], skip: int, capacity: int | None
) -> tuple[Piece, ...]:
    """Pack trials, less their first `skip` samples, in pieces of `capacity` or less.

    Each trial is cut without regard to the others, so their order does not matter.
    """
    starts = np.cumsum((0, *lengths[:-1])).tolist()
    trials = [Segment(s + skip, n - skip) for s, n in zip(starts, lengths, strict=True)]
    size = sum(_aligned(max(trial.length, 0)) for trial in trials)
    while True:
        size = padded_size(min(size, capacity or size))
        count = min(16, 1 << (max(size // 2048, 1).bit_length() - 1))
        lanes = _pack(trials, size // count)
        if len(lanes) <= count or size == capacity:
            break
        size += 1
    pieces = -(-len(lanes) // count)
    lanes += [()] * (pieces * count - len(lanes))
    return tuple(Piece(tuple(lanes[i::pieces]), size // count) for i in range(pieces))


def lay_out(samples: Samples, piece: Piece, form: Form, scale: Array = None) -> Track:
    """The track of one piece, by default in units of its own spread.

    The velocities of a second-order flow are not `present`, and have no scale yet.
    """
    xp = namespace(samples)
    rows, segments = piece.layout()
    shifts = range(0, -form.depth, -1) if form.discrete else range(1)
    xs = gather_shifted(samples.xs, rows, shifts)
    present = xp.isfinite(xs) & (segments >= 0)[:, None]
    xs = xp.where(present, xs, 0)
    if not form.discrete:
        xs = unwrap(xs, present, form.angles)
        blank = [(0, 0), (0, xs.shape[1] * (form.depth - 1))]
        xs, present = xp.pad(xs, blank), xp.pad(present, blank)
    inputs = form.spread_inputs(samples.inputs, rows)
    defined = xp.isfinite(inputs).all(axis=1)
    linked = (segments >= 0) & (segments == np.append(segments[1:], -1)) & defined
    if not form.discrete:
        linked = linked & xp.roll(defined, -1) & ~_switches(inputs, linked)
    is_complex, rates, jumps = xs.dtype.kind == "c", None, None
    if samples.derivatives is not None:
        rates = xp.where(defined[:, None], as_real(samples.derivatives[rows]), np.nan)
    if form.discrete and form.angles:
        linked = linked & present.all(axis=1) & xp.roll(present.all(axis=1), -1)
        jumps = find_jumps(frozen(xs), linked, form.angles)
    if scale is None:
        scale = xp.tile(_spread(*frozen((xs, present)), form), 1 + is_complex)
    return Track(
        by_column(as_real(xs) / scale[None]),
        by_column(xp.tile(present, (1, 1 + is_complex))),
        xp.where(defined[:, None], inputs, 0),
        samples.ts[rows],
        linked,
        segments,
        scale,
        rates,
        jumps,
        len(piece.lanes),
        form,
        is_complex,
    )


def as_real(values: Inexact[Array, "... n"]) -> Float[Array, "... _"]:
    """Real values as they are, and complex ones as real parts then imaginary parts."""
    if values.dtype.kind != "c":
        return values
    return namespace(values).concatenate([values.real, values.imag], axis=-1)


def as_complex(values: Float[Array, "... n"]) -> Inexact[Array, "... _"]:
    """The inverse of `as_real` on complex values."""
    real, imaginary = namespace(values).split(values, 2, axis=-1)
    return real + 1j * imaginary


def _aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def _pack(trials: list[Segment], length: int) -> list[tuple[Segment, ...]]:
    segments = [
        Segment(trial.start + offset, min(length, trial.length - offset))
        for trial in trials
        for offset in range(0, trial.length, length)
    ]
    lanes, room = list[list[Segment]](), 0
    for segment in sorted(segments, key=lambda segment: -segment.length):
        if segment.length > room:
            lanes.append([])
            room = length
        lanes[-1].append(segment)
        room -= _aligned(segment.length)
    return [tuple(lane) for lane in lanes]


def _switches(inputs: Array, linked: Array) -> Bool[Array, " sample"]:
    """The links within which an input jumps, at a time that the samples do not tell."""
    xp = namespace(inputs, linked)
    steps = xp.where(linked[:, None], xp.abs(xp.roll(inputs, -1, axis=0) - inputs), 0)
    beside = xp.maximum(xp.roll(steps, 1, axis=0), xp.roll(steps, -1, axis=0))
    inside = xp.roll(linked, 1) & xp.roll(linked, -1)
    return inside & (steps > 10 * beside).any(axis=1)


def _spread(xs: Array, present: Array, form: Form) -> Float[Array, " state"]:
    """Each measured variable's standard deviation, repeated for each block."""
    xp, count = namespace(xs), xs.shape[1] // form.depth
    xs, present = xs[:, :count], present[:, :count]
    mean = ratio(xs.sum(axis=0), present.sum(axis=0))
    squares = (xp.abs(xs - mean[None]) * present) ** 2
    deviation = xp.sqrt(ratio(squares.sum(axis=0), present.sum(axis=0)))
    spread = xp.maximum(deviation, 1e-4 * xp.abs(mean))
    ordinary = (spread > 0) & ~np.isin(np.arange(count), form.angles)
    return xp.tile(xp.where(ordinary, spread, 1), form.depth)
