"""The samples, as nodes that are linked to their successors."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from .._control import masked_median, nearest, ratio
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
    has_holes: bool = eqx.field(static=True)


@final
class Links(eqx.Module):
    """What leads from each sample to the next.

    Attributes:
        joined: Whether the system can be run across.
        start, step: The time at the sample, and to the next; the step is 0 if not joined.
        times, inputs: The input samples that the link needs.
    """

    joined: Bool[Array, "*sample"]
    start: Float[Array, "*sample"]
    step: Float[Array, "*sample"]
    times: Float[Array, "*sample near"]
    inputs: Inexact[Array, "*sample near input"]


def spread_of(values: Float[Array, "sample state"]) -> Float[Array, " state"]:
    """Each state's standard deviation; if it is constant, its size; else 1."""
    spread, size = jnp.nanstd(values, axis=0), jnp.abs(jnp.nanmean(values, axis=0))
    return jnp.where(spread > 1e-12 * size, spread, jnp.where(size > 0, size, 1))


def wrapped(differences: Float[Array, "*sample state"], record: Record) -> Array:
    """Differences of states, with whole turns taken from those of angles."""
    if not record.form.angles:
        return differences
    angles = np.array(record.form.angles)
    turns = jnp.round(differences[..., angles] / (2 * np.pi))
    return differences.at[..., angles].add(-2 * np.pi * turns)


def time_scale(record: Record) -> Float[Array, ""]:
    """The samples, a power of 2, in which the fastest variable moves by about a radian."""
    rows = np.arange(len(record.ts))
    latest = jnp.maximum(nearest(~jnp.isnan(record.values))[0], 0)
    held, spread = (
        jnp.take_along_axis(record.values, latest, 0),
        spread_of(record.values),
    )

    def variogram(lag: Array) -> Array:
        moves = wrapped(held[jnp.minimum(rows + lag, rows[-1])] - held, record)
        moves = jnp.where((rows + lag <= record.last)[:, None], moves, np.nan)
        return jnp.nanmean(moves**2, axis=0) / (2 * spread**2)

    lags = 2 ** np.arange(int(rows[-1]).bit_length())
    levels = jax.lax.map(variogram, lags)
    noise = levels[:1]
    moved = (levels - noise > 0.25 * (1 - noise)) | (noise > 0.6)
    longest = (record.last - record.first).max()
    return jnp.where(moved.any(axis=1), lags, longest).min() * 1.0


def find_links(
    record: Record, pace: Float[Array, ""]
) -> tuple[Links, Float[Array, ""]]:
    """The links, and the usual time between samples. `pace` is the `time_scale`."""
    rows, ts = np.arange(len(record.ts)), record.ts
    inside, steps = rows < record.last, jnp.roll(ts, -1) - ts
    usual = masked_median(steps, inside)
    before, after = nearest(~jnp.isnan(record.values).all(axis=1))
    after = jnp.roll(after, -1)
    inside &= (before >= record.first) & (after <= record.last)
    spans = ts[jnp.minimum(after, rows[-1])] - ts[before]
    spacing = masked_median(spans, inside & (before == rows))
    joined = inside & (
        spans <= jnp.maximum(_WIDEST_GAP * spacing, _LONGEST_GAP * pace * usual)
    )
    if record.form.discrete:
        near = rows[:, None] + np.array(record.form.input_shifts)[None]
        joined &= ratio(steps, usual) < 1.5
        if record.inputs.size:
            joined &= near.min(axis=1) >= record.first
    else:
        start = jnp.clip(
            rows + 1 - record.stencil // 2,
            record.first,
            record.last + 1 - record.stencil,
        )
        near = start[:, None] + np.arange(record.stencil)[None]
    near = jnp.clip(near, 0, rows[-1])
    joined &= ~jnp.isnan(record.inputs[near]).any(axis=(1, 2))
    inputs = jnp.nan_to_num(record.inputs[near])
    return Links(
        joined, record.clock, jnp.where(joined, steps, 0), ts[near], inputs
    ), usual
