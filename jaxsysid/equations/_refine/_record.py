"""The samples, as nodes that are linked to their successors."""

from typing import final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from ...core import each, masked_median, namespace, nearest, ratio
from .._angles import TURN
from .._form import Form

# A stretch with no measurement is not crossed if it exceeds both of these.
_WIDEST_GAP, _LONGEST_GAP = 8, 4  # usual spacings, and time scales


@final
class Record(eqx.Module):
    """Trials end to end. A complex state is held as its real, then imaginary, parts.

    Attributes:
        values: The measurements, and NaN for a state that has none at a sample.
        clock: The times that the system is given, where `ts` are those of the samples.
        first, last: The ends of each sample's trial.
        guess: Values to start unmeasured states from.
        angles: The positions of states that wrap at 2π.
        stencil: The samples through which a flow's inputs are interpolated.
    """

    values: Float[Array, "sample state"]
    ts: Float[Array, " sample"]
    clock: Float[Array, " sample"]
    inputs: Inexact[Array, "sample input"]
    first: Int[Array, " sample"]
    last: Int[Array, " sample"]
    guess: Float[Array, " state"] | None
    form: Form = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)
    stencil: int = eqx.field(static=True)

    @property
    def driven(self) -> bool:
        """Whether this is the record of an input-output map."""
        return self.form.discrete and self.inputs.size > 0

    @property
    def longest(self) -> Int[Array, ""]:
        """The steps in the longest trial."""
        return (self.last - self.first).max()


@final
class Links(eqx.Module):
    """What leads from each sample to the next.

    Attributes:
        joined: Whether the system can be run across.
        start, step: The time at the sample, and to the next, or 0 if not joined.
        times, inputs: The input samples that the link needs.
    """

    joined: Bool[Array, "*sample"]
    start: Float[Array, "*sample"]
    step: Float[Array, "*sample"]
    times: Float[Array, "*sample near"]
    inputs: Inexact[Array, "*sample near input"]


def mean_of(values: Float[Array, "sample state"]) -> Float[Array, " state"]:
    """Each column's mean where it is not NaN, and 0 if it always is."""
    xp = namespace(values)
    return ratio(
        xp.where(xp.isnan(values), 0, values).sum(axis=0),
        (values == values).sum(axis=0),
    )


def spread_of(values: Float[Array, "sample state"]) -> Float[Array, " state"]:
    """Each state's standard deviation; if it is constant, its size; else 1."""
    xp, mean = namespace(values), mean_of(values)
    spread, size = xp.sqrt(mean_of((values - mean[None]) ** 2)), xp.abs(mean)
    return xp.where(spread > 1e-12 * size, spread, xp.where(size > 0, size, 1))


def wrapped(differences: Float[Array, "sample state"], record: Record) -> Array:
    """Differences of states, with whole turns taken from those of angles."""
    if not record.form.angles:
        return differences
    wraps = np.isin(np.arange(differences.shape[1]), record.form.angles)[None]
    return differences - TURN * wraps * namespace(differences).round(differences / TURN)


def time_scale(record: Record) -> Float[Array, ""]:
    """The samples, a power of 2, in which the fastest variable moves a radian."""
    xp, rows = namespace(record), np.arange(len(record.ts))
    latest = xp.maximum(nearest(~xp.isnan(record.values))[0], 0)
    held, spread = (
        xp.take_along_axis(record.values, latest, 0),
        spread_of(record.values),
    )

    def variogram(lag: Array) -> Array:
        moves = wrapped(held[xp.minimum(rows + lag, rows[-1])] - held, record)
        moves = xp.where((rows + lag <= record.last)[:, None], moves, np.nan)
        return mean_of(moves**2) / (2 * spread**2)

    lags = 2 ** np.arange(int(rows[-1]).bit_length())
    levels = each(variogram, xp.asarray(lags))
    noise = levels[:1]
    moved = (levels - noise > 0.25 * (1 - noise)) | (noise > 0.6)
    return xp.where(moved.any(axis=1), lags, record.longest).min() * 1.0


def find_links(
    record: Record, pace: Float[Array, ""]
) -> tuple[Links, Float[Array, ""]]:
    """The links, and the usual time between samples. `pace` is the `time_scale`."""
    xp, rows, ts = namespace(record), np.arange(len(record.ts)), record.ts
    inside, steps = rows < record.last, xp.roll(ts, -1) - ts
    usual = masked_median(steps, inside)
    before, after = nearest(~xp.isnan(record.values).all(axis=1))
    after = xp.roll(after, -1)
    inside &= (before >= record.first) & (after <= record.last)
    spans = ts[xp.minimum(after, rows[-1])] - ts[before]
    spacing = masked_median(spans, inside & (before == rows))
    joined = inside & (
        spans <= xp.maximum(_WIDEST_GAP * spacing, _LONGEST_GAP * pace * usual)
    )
    if record.form.discrete:
        near = rows[:, None] + np.array(record.form.input_shifts)[None]
        joined &= ratio(steps, usual) < 1.5
        if record.inputs.size:
            joined &= near.min(axis=1) >= record.first
    else:
        start = xp.clip(
            rows + 1 - record.stencil // 2,
            record.first,
            record.last + 1 - record.stencil,
        )
        near = start[:, None] + np.arange(record.stencil)[None]
    near = xp.clip(near, 0, rows[-1])
    joined &= ~xp.isnan(record.inputs[near]).any(axis=(1, 2))
    inputs = xp.nan_to_num(record.inputs[near])
    return Links(
        joined, record.clock, xp.where(joined, steps, 0), ts[near], inputs
    ), usual
