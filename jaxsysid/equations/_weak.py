"""The equations as rows of an ordinary regression, with no derivative of the data.

A flow's row is the weak form ∫φ dx = ∫φ f(x) dt, for a test function φ that is constant
on each link and follows a bump. A map or measured derivatives give one row a sample.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..core import (
    Array,
    frozen,
    materialised,
    namespace,
    nearest,
    padded_size,
    ratio,
    settle,
)
from ..features import Basis
from ._quadrature import Links
from ._survey import find_pace, link
from ._track import ALIGNMENT, Piece, Track


class Rows(NamedTuple):
    """`terms @ coefficients.T ≈ targets`. Rows that are not `valid` are zero.

    Attributes:
        places: The scaled state about which each row lies.
        overlap: How many rows share the same noise.
        undefined: The share of samples at which a term is not finite.
    """

    terms: Float[Array, "row term"]
    targets: Float[Array, "row state"]
    places: Float[Array, "row state"]
    valid: Bool[Array, " row"]
    overlap: Float[Array, ""]
    undefined: Float[Array, ""]


def bump(position: Float[Array, "..."]) -> Float[Array, "..."]:
    """A test function: 1 at 0, and flat where it meets 0 at ±1."""
    return namespace(position).maximum(1 - position**2, 0) ** 3


def plain_rows(track: Track, piece: Piece, basis: Basis) -> Rows:
    """The rows of the samples that have no value missing."""
    needed = track.measured | track.form.discrete
    complete = (track.present | ~needed[None]).all(axis=1)
    if track.rates is not None:
        return _gather(_sample_rows(track, basis, complete), piece.layout()[1] >= 0)
    pace = find_pace(frozen(track), track.present)
    # The rules ignore the gaps, so that a batch with the same times shares them.
    track, links, states = link(track, track.values, np.ones(len(complete), bool), pace)
    if (
        track.form.depth > 1 and not track.form.discrete
    ):  # velocities need neighbours too
        complete = complete & ~links.touch(~complete)
    intact = ~links.touch(~complete) & namespace(complete).roll(complete, -1)
    links = links._replace(linked=links.linked & intact)
    return weak_rows(track, links, states, pace, piece, basis)


def weak_rows(
    track: Track, links: Links, states: Array, pace: Array, piece: Piece, basis: Basis
) -> Rows:
    """The rows at `states`, under windows that span the time in which they change."""
    segments = piece.layout()[1]
    linkable = (segments >= 0) & (segments == np.append(segments[1:], -1))
    # Windows thin the rows, which a short record cannot afford.
    plenty = linkable.sum() >= 4 * ALIGNMENT * len(basis.terms)
    stride = ALIGNMENT if plenty and not track.form.discrete else 1
    rows = _link_rows(track, links, states, pace, basis, stride)
    return _gather(rows, linkable[::stride])


def join(parts: list[Rows]) -> Rows:
    """The rows of several pieces."""
    if len(parts) == 1:
        return parts[0]
    xp, fields = namespace(parts), list(zip(*parts, strict=True))
    shares = (sum(field) / len(field) for field in fields[4:])
    return Rows._make([*map(xp.concatenate, fields[:4]), *shares])


def _gather(rows: Rows, wanted: np.ndarray) -> Rows:
    """Drop the padding, but keep enough that many rows come in few sizes."""
    rows, count = settle(rows), int(wanted.sum())
    size = padded_size(count) if count > 2 * rows.terms.shape[1] else count
    order = np.argsort(~wanted, kind="stable")[:size]
    return Rows._make([*(part[order] for part in rows[:4]), *rows[4:]])


def integrate_terms(links: Links, terms: Array) -> tuple[Array, Array, Array]:
    """Their integrals, the links on which they are finite, and the share of others."""
    finite = jnp.isfinite(terms).all(axis=1)
    integrals = links.integrate(jnp.where(finite[:, None], terms, 0))
    undefined = ratio((links.linked & ~finite).sum(), links.linked.sum())
    return materialised((integrals, links.linked & ~links.touch(~finite), undefined))


@jax.jit
def _sample_rows(track: Track, basis: Basis, complete: Array) -> Rows:
    assert track.rates is not None
    terms = track.lift(basis, track.values)
    usable = complete & jnp.isfinite(track.rates).all(axis=1)
    valid = usable & jnp.isfinite(terms).all(axis=1)
    terms, rates = (jnp.where(valid[:, None], part, 0) for part in (terms, track.rates))
    undefined = ratio((usable & ~valid).sum(), usable.sum())
    return Rows(terms, rates, track.values, valid, jnp.ones(()), undefined)


@functools.partial(jax.jit, static_argnames="stride")
def _link_rows(
    track: Track, links: Links, states: Array, pace: Array, basis: Basis, stride: int
) -> Rows:
    terms = materialised(track.lift(basis, states))
    integrals, valid, undefined = integrate_terms(links, terms)
    sides = jnp.concatenate(
        [integrals, track.changes(states) * track.scale[None]], axis=1
    )
    sides, overlap = jnp.where(valid[:, None], sides, 0), jnp.ones(())
    if stride > 1:
        reach = jnp.clip(1 / pace, 1.5 * stride, 4 * stride)
        sides, overlap = (
            _average(sides, valid, track.segments, reach, stride),
            reach / stride,
        )
        valid = (sides != 0).any(axis=1)
    terms, targets = jnp.split(sides, [terms.shape[1]], axis=1)
    return Rows(terms, targets, states[::stride], valid, overlap, undefined)


def _average(
    sides: Array, valid: Array, segments: Array, reach: Array, stride: int
) -> Array:
    """Sums under bumps of half-width `reach`, which also fall to 0 at every break."""
    here = jnp.arange(len(valid))
    before, after = nearest(~valid)
    room = jnp.minimum(here - before, after - here)
    taper = materialised(bump(jnp.maximum(1 - room / reach, 0)))
    shape, margin = (-1, stride), [(4, 4), (0, 0)]
    owners = jnp.pad(segments.reshape(shape)[:, 0], 4, constant_values=-1)
    tapered = (sides * taper[:, None]).reshape(*shape, sides.shape[1])
    blocks = materialised(jnp.pad(tapered, [*margin, (0, 0)]))
    weights = materialised(
        bump(jnp.arange(-4 * stride, 4 * stride) / reach).reshape(shape)
    )
    count, total = len(tapered), jnp.zeros(())
    for shift in range(8):
        block = blocks[shift : shift + count]
        part = sum(weights[shift, j] * block[:, j] for j in range(stride))
        total += jnp.where(
            (owners[shift : shift + count] == owners[4:-4])[:, None], part, 0
        )
    return total
