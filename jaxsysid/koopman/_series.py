"""A record's leading channels, a padded row a trial, as sampled and on a grid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from ..core import Records, is_traced, namespace, round_up

# Gaps of up to this many steps are bridged when a first estimate needs even samples.
_BRIDGE = 8
# Times this near a whole step are that step.
_ROUNDING = 0.02


class Series(NamedTuple):
    """Channels against time. Values are zero wherever they are not `known`.

    Attributes:
        times: In steps since the trial's first known sample.
        floor: For each channel, the noise below which it counts as clean.
        in_use: How many channels count; the rest are padding.
    """

    values: Inexact[Array, "trial time channel"]
    known: Bool[Array, "trial time"]
    times: Float[Array, "trial time"]
    inputs: Inexact[Array, "trial time input"]
    floor: Float[Array, " channel"]
    in_use: Int[Array, ""]

    @property
    def channels(self) -> Bool[Array, " channel"]:
        return jnp.arange(len(self.floor)) < self.in_use


def slots(records: Records) -> Int[np.ndarray, "trial time"]:
    """The row of the record at each place in a trial, or −1 past its end."""
    lengths = np.array(records.lengths)
    places = np.arange(round_up(int(lengths.max())))[None]
    rows = (np.cumsum(lengths) - lengths)[:, None] + places
    return np.where(places < lengths[:, None], rows, -1)


def arrange(
    records: Records,
    channels: Inexact[Array, "row channel"],
    present: Bool[Array, " row"],
    step: Float[Array, ""],
    floor: Float[Array, " channel"],
    count: Int[Array, ""],
) -> Series:
    """Lay out the channels at a record's rows by trial."""
    xp = namespace(channels, present, step, records.ts, records.inputs, count)
    rows = slots(records)
    known = xp.asarray(present)[rows] & (rows >= 0)
    times = xp.asarray(records.ts)[rows]
    origins = xp.take_along_axis(times, known.argmax(axis=1, keepdims=True), axis=1)
    times = (times - origins) / step
    in_use = known[..., None] & (np.arange(channels.shape[1]) < count)[None, None]
    values = xp.where(in_use, xp.asarray(channels)[rows], 0)
    forcing = ((times >= 0) & (rows >= 0))[..., None]
    inputs = xp.where(forcing, xp.asarray(records.inputs)[rows], 0)
    return Series(values, known, xp.where(known, times, 0), inputs, floor, count)


def grid_length(series: Series) -> int:
    """Enough steps for the longest trial, if its gaps do not more than triple it."""
    length = series.times.shape[1]
    if is_traced(series.times):
        return length
    return max(min(round_up(int(series.times.max() + 1.5)), 4 * length), length)


def regrid(series: Series, length: int) -> Series:
    """The series at whole steps, by linear interpolation across short gaps."""
    grid = jnp.arange(length, dtype=float)

    def one(values: Array, known: Array, times: Array, inputs: Array) -> tuple:
        places = jnp.arange(len(known))
        last_known = jax.lax.cummax(jnp.where(known, places, 0))
        next_known = jax.lax.cummin(jnp.where(known, places, len(known)), reverse=True)
        whole = jnp.round(times)
        times = jnp.where(abs(times - whole) < _ROUNDING, whole, times)
        ordered = jnp.append(times, jnp.inf)[next_known]
        found = jnp.searchsorted(ordered, grid, side="right")
        before = last_known[jnp.maximum(found - 1, 0)]
        after = jnp.append(next_known, len(known))[found]
        gap = jnp.append(times, jnp.inf)[after] - times[before]
        past = grid - times[before]
        bridged = known[before] & ((past == 0) | (gap <= _BRIDGE))
        share = jnp.where(bridged & (past > 0), past / jnp.minimum(gap, _BRIDGE), 0)[
            :, None
        ]
        between = (1 - share) * values[before] + share * values[
            jnp.minimum(after, len(known) - 1)
        ]
        held = inputs[jnp.minimum(known.argmax() + jnp.arange(length), len(known) - 1)]
        return between * bridged[:, None], bridged, grid * bridged, held

    values, known, times, inputs = jax.vmap(one)(*series[:4])
    return series._replace(values=values, known=known, times=times, inputs=inputs)


def run_lengths(known: Bool[Array, "trial time"]) -> Int[Array, "trial time"]:
    """How many known samples follow in a row from each one, itself included."""
    places = jnp.arange(known.shape[1])[None]
    stops = jax.lax.cummin(jnp.where(known, known.shape[1], places), 1, reverse=True)
    return stops - places


def correlation(
    residual: Inexact[Array, "trial time channel"], known: Bool[Array, "trial time"]
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The channels' mean correlation between neighbours, and if they are white."""
    residual = jax.lax.stop_gradient(residual)
    energy = jnp.sum(abs(residual) ** 2, axis=(0, 1))
    residual /= jnp.sqrt(jnp.where(energy > 0, energy, 1))[None, None]
    lagged = jnp.stack(
        [
            jnp.sum(residual[:, lag:] * residual[:, :-lag].conj(), axis=(0, 1))
            for lag in (1, 2, 3)
        ]
    )
    count = jnp.maximum(jnp.sum(energy > 0), 1)
    typical = jnp.sqrt(jnp.max(jnp.sum(abs(lagged) ** 2, axis=1)) / count)
    chance = (1 + 3 / jnp.sqrt(count)) / jnp.sqrt(known.sum())
    return lagged[0].real.sum() / count, typical < chance + 0.03
