"""Whether residuals are noise: a function neither of the state nor of their past."""

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import namespace, ratio

# Below this share of the signal, a residual is the rounding of a solver or of a file.
NEGLIGIBLE = 1e-4
_SIGNIFICANT = 4.0


def spaced(
    valid: Bool[Array, " row"], spacing: Array, count: int
) -> tuple[Array, Array]:
    """Up to `count` valid rows, spread evenly and `spacing` apart, and which exist."""
    xp = namespace(valid, spacing)
    ranks = xp.cumsum(valid)
    wanted = 1 + np.arange(min(count, len(valid))) * xp.maximum(
        spacing, ranks[-1] // count
    )
    rows = xp.minimum(xp.searchsorted(ranks, wanted), len(valid) - 1)
    return rows, wanted <= ranks[-1]


def follows_state(
    residuals: Float[Array, "probe equation"],
    places: Float[Array, "probe variable"],
    exists: Bool[Array, " probe"],
    separation: Int[Array, ""] | int,
) -> Bool[Array, " equation"]:
    """Whether residuals agree with those at the nearest other place.

    Probes up to `separation` apart may share their noise, so they are not compared.
    """
    xp, order = namespace(residuals, places, exists, separation), np.arange(len(places))
    places = places - ratio(exists @ places, exists.sum())[None]
    places = ratio(places, xp.sqrt(exists @ places**2)[None])
    distances = (places**2).sum(axis=1)[None] - 2 * places @ places.T
    eligible = exists[None] & (np.abs(order[:, None] - order[None]) > separation)
    neighbours = xp.argmin(xp.where(eligible, distances, np.inf), axis=1)
    scores = _scores(residuals, exists)
    # Mutual neighbours count twice, which widens the spread by about 1.6.
    agreement = (scores * scores[neighbours]).sum(axis=0)
    return agreement > _SIGNIFICANT * xp.sqrt(1.6 * exists.sum())


def follows_past(
    residuals: Float[Array, "lag probe equation"], exists: Bool[Array, " probe"]
) -> Bool[Array, " equation"]:
    """Whether residuals are correlated, clearly and strongly, with later ones."""
    xp, count = namespace(residuals, exists), exists.sum()
    first, *later = (_scores(each, exists) for each in residuals)
    squares = ((first[None] * xp.stack(later)).sum(axis=1) ** 2).sum(axis=0)
    # Box and Pierce's statistic, which noise takes past 30 once in 25,000 times.
    return ratio(squares, count) > xp.maximum(30, 0.06 * count)


def _scores(residuals: Array, exists: Array) -> Array:
    """Residuals with their tails drawn in, of unit variance."""
    xp = namespace(residuals, exists)
    residuals = residuals * exists[:, None]
    bounded = xp.tanh(
        ratio(residuals * exists.sum(), 2 * xp.abs(residuals).sum(axis=0)[None])
    )
    return ratio(bounded * xp.sqrt(exists.sum()), xp.linalg.norm(bounded, axis=0)[None])
