"""The equations as rows of an ordinary regression, with no derivative of the data.

A flow's row is the weak form ∫φ dx = ∫φ f(x) dt, for a test function φ that is constant
on each link and follows a bump. A map or measured derivatives give one row a sample.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import namespace
from ..features import Basis
from ._control import frozen, nearest, padded_size, settle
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
    return weak_rows(*link(track, track.values, complete, pace), pace, piece, basis)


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
    return Rows(
        *map(xp.concatenate, fields[:4]), *(sum(f) / len(f) for f in fields[4:])
    )


def _gather(rows: Rows, wanted: np.ndarray) -> Rows:
    """Drop the padding, but keep enough that many rows come in few sizes."""
    rows, count = settle(rows), int(wanted.sum())
    size = padded_size(count) if count > 2 * rows.terms.shape[1] else count
    order = np.argsort(~wanted, kind="stable")[:size]
    return Rows(*(part[order] for part in rows[:4]), *rows[4:])


def share_undefined(terms: Array, usable: Array) -> Array:
    """The share of the `usable` samples at which a term is not finite."""
    return (usable & ~jnp.isfinite(terms).all(axis=1)).sum() / jnp.maximum(
        usable.sum(), 1
    )


@jax.jit
def _sample_rows(track: Track, basis: Basis, complete: Array) -> Rows:
    assert track.rates is not None
    terms = track.lift(basis, track.values)
    usable = complete & jnp.isfinite(track.rates).all(axis=1)
    valid = usable & jnp.isfinite(terms).all(axis=1)
    parts = (jnp.where(valid[:, None], part, 0) for part in (terms, track.rates))
    return Rows(
        *parts, track.values, valid, jnp.ones(()), share_undefined(terms, usable)
    )


@functools.partial(jax.jit, static_argnames="stride")
def _link_rows(
    track: Track, links: Links, states: Array, pace: Array, basis: Basis, stride: int
) -> Rows:
    terms = track.lift(basis, states)
    integrals = links.integrate(terms)
    valid = links.linked & jnp.isfinite(integrals).all(axis=1)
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
    parts = jnp.split(sides, [terms.shape[1]], axis=1)
    return Rows(
        *parts, states[::stride], valid, overlap, share_undefined(terms, links.linked)
    )


def _average(
    sides: Array, valid: Array, segments: Array, reach: Array, stride: int
) -> Array:
    """Sums under bumps of half-width `reach`, which also fall to 0 at every break."""
    here = jnp.arange(len(valid))
    before, after = nearest(~valid)
    room = jnp.minimum(here - before, after - here)
    taper = bump(jnp.maximum(1 - room / reach, 0))
    offsets = jnp.arange(-4 * stride, 4 * stride)
    window = here[::stride, None] + offsets[None]
    inside = segments.at[window].get(
        mode="fill", fill_value=-1, wrap_negative_indices=False
    )
    weights = bump(offsets / reach)[None] * (inside == segments[::stride, None])
    padded = jnp.pad(sides * taper[:, None], [(4 * stride, 4 * stride), (0, 0)])
    slices = (padded[j : j + len(valid) : stride] for j in range(len(offsets)))
    return sum(weights[:, j, None] * part for j, part in enumerate(slices))  # pyright: ignore[reportReturnType]
