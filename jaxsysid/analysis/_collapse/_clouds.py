"""Telling from samples whether orbits have left an attractor.

Through an ordinary change the attractor moves little, or comes to lie within the old
one (a periodic window), or to hold it (an interior crisis). Either way the two clouds
of samples touch. A collapse leaves a gap between them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ._visit import EARLY, LATE, SAMPLES, Visit

Cloud = Float[Array, "sample observed lane"]

# The least gap that counts, as a share of the range that the variables have covered.
_LEAST_GAP = 0.03
# A state this many times larger than any before it has escaped.
_ESCAPE = 1e4
# A variable that falls to this share of its least value at the start is extinct.
_EXTINCTION = 1e-6
_THINNING = 4


class Extent(NamedTuple):
    """The box that the attractor has kept to, and the levels that mean extinction."""

    low: Float[Array, " observed"]
    high: Float[Array, " observed"]
    floor: Float[Array, " observed"]


class Gauge(NamedTuple):
    """How a loss is judged: beyond `radius`, in units of `scale`, is away."""

    extent: Extent
    scale: Float[Array, " observed"]
    radius: Float[Array, ""]


class Fates(NamedTuple):
    """What became of each lane.

    Attributes:
        lifetimes: When it was last on the attractor, or else how long it was watched.
        lingered: Whether it stayed for an eighth of the record.
        gaps: How far from the attractor it ended.
    """

    lost: Bool[Array, " lane"]
    lifetimes: Float[Array, " lane"]
    lingered: Bool[Array, " lane"]
    escaped: Bool[Array, " lane"]
    extinct: Bool[Array, " lane"]
    gaps: Float[Array, " lane"]


@jax.jit
def first_extent(samples: Float[Array, "sample observed"]) -> Extent:
    """The extent of the attractor on which one orbit settled."""
    late, peak = samples[LATE:], jnp.abs(samples).max(axis=0)
    low, high, size = late.min(axis=0), late.max(axis=0), jnp.abs(late).max(axis=0)
    # A variable at rest at 0 has no size but that of its transient.
    vanished = size < 1e-3 * peak
    living = (low * high > 0) & ~vanished
    floor = jnp.where(living, _EXTINCTION * jnp.abs(late).min(axis=0), 0)
    return Extent(low, jnp.where(vanished, low + peak, high), floor)


@jax.jit
def screen(samples: Cloud, extent: Extent) -> tuple[Int[Array, ""], Gauge]:
    """The first lane of a sweep that may have lost the attractor, and how to check it.

    If there is none, that is the number of lanes.
    """
    lane = jnp.arange(samples.shape[2])
    low = jax.lax.cummin(jnp.fmin(samples[:EARLY].min(0), extent.low[:, None]), axis=1)
    high = jax.lax.cummax(
        jnp.fmax(samples[:EARLY].max(0), extent.high[:, None]), axis=1
    )
    before = jnp.maximum(lane - 1, 0)
    size = jnp.maximum(jnp.abs(low), jnp.abs(high)).max(axis=0)[before]
    size = size.at[0].set(_size(extent))
    samples = _without_escapes(samples, size)
    # The first lanes are so close together that their own range is no measure.
    ahead = jnp.maximum(before, len(lane) // 8)
    scale = _scale(
        jnp.fmin(low[:, ahead], samples[LATE:].min(axis=0)),
        jnp.fmax(high[:, ahead], samples[LATE:].max(axis=0)),
    )
    previous = samples[:EARLY, :, before]
    gaps, least = _gaps(previous, samples[LATE:], scale)
    motion = _gaps(previous[::2], previous[::2, :, before], scale)[0]
    jumped = gaps > jnp.maximum(jnp.maximum(least, _LEAST_GAP), 4 * motion)
    first = _first(jumped | _failed(samples, extent))
    index = jnp.minimum(first, len(lane) - 1)
    last = before[index]
    covered = extent._replace(low=low[:, last], high=high[:, last])
    radius = jnp.where(jumped[index], gaps[index] / 3, np.inf)
    return first, Gauge(covered, scale[:, index], radius)


@jax.jit
def judge(visit: Visit, gauge: Gauge) -> Fates:
    """The fates of lanes that are close together, and in order, about a loss."""
    samples = _without_escapes(visit.samples, _size(gauge.extent))
    lane, scale = jnp.arange(samples.shape[2]), gauge.scale[:, None]
    before = jnp.maximum(lane - 1, 0)
    gaps, least = _gaps(samples[:EARLY, :, before], samples[LATE:], scale)
    failed = _failed(samples, gauge.extent)
    first = _first(failed | (gaps > jnp.maximum(least, gauge.radius)))

    home = samples[:EARLY, :, before[jnp.minimum(first, len(lane) - 1)], None]
    thinned, times = samples[::_THINNING], visit.times[::_THINNING]
    distances = _distances(thinned, home, scale)
    # A point attractor moves with the parameter. Where a lane went on to leave its
    # own first samples, they show where the attractor was.
    own = samples[:8]
    left = _distances(own, samples[LATE:], scale) > gauge.radius
    from_own = _distances(thinned, jnp.where(left[:, None], own, np.nan), scale)
    near = (jnp.fmin(distances, from_own) <= gauge.radius) | jnp.isinf(gauge.radius)
    present = near & _healthy(thinned, gauge.extent)
    rows = jnp.arange(len(thinned))[:, None]
    last = jnp.where(present, rows, 0).max(axis=0)
    lost = (lane >= first) & (last < LATE // _THINNING)
    last = jnp.where(lost, last, LATE // _THINNING)
    escaped = ~(jnp.abs(samples[-1]).max(axis=0) < _ESCAPE / 100 * _size(gauge.extent))
    return Fates(
        lost,
        times[last, lane],
        last > SAMPLES // _THINNING // 8,
        escaped,
        failed & ~escaped,
        distances[LATE // _THINNING :].min(axis=0),
    )


@jax.jit
def coexist(samples: Cloud, gauge: Gauge, least_gap: Array) -> Bool[Array, ""]:
    """Whether the two halves of the lanes, paired off, mostly stay apart."""
    home, away = jnp.split(samples[LATE:], 2, axis=2)
    gaps, least = _gaps(home, away, gauge.scale[:, None])
    together = gaps <= jnp.maximum(jnp.maximum(least, _LEAST_GAP), least_gap)
    return together.mean() < 0.5


def _first(flags: Bool[Array, " lane"]) -> Int[Array, ""]:
    return jnp.append(flags, True).argmax()


def _size(extent: Extent) -> Array:
    return jnp.maximum(jnp.abs(extent.low), jnp.abs(extent.high)).max()


def _scale(low: Array, high: Array) -> Array:
    """The range, which for a point at rest must be well above its kick."""
    return jnp.maximum(high - low, 0.05 * jnp.maximum(-low, high)) + 1e-300


def _without_escapes(samples: Cloud, size: Array) -> Cloud:
    bound = jnp.where(size > 0, _ESCAPE * size, np.inf).reshape(1, 1, -1)
    return jnp.where(jnp.abs(samples) < bound, samples, np.nan)


def _healthy(samples: Cloud, extent: Extent) -> Bool[Array, "sample lane"]:
    return (jnp.abs(samples) >= extent.floor[None, :, None]).all(axis=1)


def _failed(samples: Cloud, extent: Extent) -> Bool[Array, " lane"]:
    return ~_healthy(samples[LATE:], extent).any(axis=0)


def _distances(points: Cloud, cloud: Cloud, scale: Array) -> Float[Array, "point lane"]:
    """From each of `points` to the nearest finite member of `cloud`, lane by lane."""
    origin = jnp.nan_to_num(cloud[:1])
    points, cloud = (((c - origin) / scale[None]).astype("f4") for c in (points, cloud))

    def nearer(least: Array, member: Array) -> tuple[Array, None]:
        squares = (points - member[None]) ** 2
        few = len(member) <= 8  # XLA fuses a sum that is written out
        square = sum(squares.swapaxes(0, 1)) if few else squares.sum(axis=1)
        return jnp.where(square < least, square, least), None

    far = jnp.full((len(points), points.shape[2]), np.inf, "f4")
    return jnp.sqrt(jax.lax.scan(nearer, far, cloud)[0]).astype(float)


def _gaps(first: Cloud, second: Cloud, scale: Array) -> tuple[Array, Array]:
    """The least distance between two clouds, and the least that their spacing shows."""
    spacings = [_distances(c[:32], c[32:], scale) for c in (first, second)]
    least = jnp.maximum(*(1.5 * spacing.mean(axis=0) for spacing in spacings))
    return _distances(second, first, scale).min(axis=0), least
