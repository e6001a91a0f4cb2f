"""What a term must take off −2 log(likelihood) to be kept, and how that is learnt.

Nodes tend to share their terms. Links tend to act through the same variables and with
like weights, and may tend to be returned. None of that is assumed: at first all terms
are priced as by an extended BIC, and later by how often their like was found.
"""

import math

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, namespace, ratio
from ._designs import Terms
from ._graphs import off_diagonal
from ._reciprocity import even_shares, reciprocate
from ._search import Fit, Prices

Links = Float[Array, "node node variable term"]

_UNUSUAL_PRICE = 8.0  # the least, for a coefficient that is not near the usual one


def rarity(terms: Terms) -> np.ndarray:
    """For each of a node's own terms, how many have no higher degree."""
    degrees = np.array(terms.own.degrees)
    return (degrees[None] <= degrees[:, None]).sum(axis=1)


def first_prices(terms: Terms, length: int, size: int, width: int) -> Prices:
    """log(samples) + 2 log(the number of candidates for each one that is true)."""
    channels = len(terms.coupling.terms)
    links = np.full(size * channels, max(size / 4, 2) * channels * width)
    odds = 1 / np.append(rarity(terms), links)
    plain = np.tile(odds / math.sqrt(length), (size, width, 1))
    return Prices(plain, 0 * plain, 0 * plain, 0 * plain)


def reprice(
    fits: Fit, terms: Terms, rows: Array
) -> tuple[Prices, Bool[Array, "node variable term"]]:
    """The prices that all the equations' `fits` suggest, and the likely terms."""
    xp, (size, width, _) = namespace(fits), fits.chosen.shape
    used = terms.own_part(fits.chosen)
    shares = (used.sum(axis=0)[None] - used + 1 / rarity(terms)[None, None]) / size
    own = Prices(shares / xp.sqrt(rows), *[0 * shares] * 3)
    links, odds = _link_prices(
        Fit._make([*map(terms.links, fits[:4]), *fits[4:]]), rows
    )

    def join(own: Array, links: Links) -> Array:
        links = xp.broadcast_to(links, odds.shape).swapaxes(1, 2)
        return xp.concatenate([own, links.reshape(size, width, -1)], axis=2)

    return jax.tree.map(join, own, links), join(shares > 0.25, odds > 1 / 3)


def _link_prices(fits: Fit, rows: Array) -> tuple[Prices, Links]:
    """The prices and the prior odds of the links' terms.

    A link uses each channel, from a source's term to a variable, at that one's rate.
    """
    xp, chosen, pairs = namespace(fits), fits.chosen, off_diagonal(len(fits.chosen))
    links = chosen.any(axis=(2, 3)).sum()

    def total(parts: Links | float) -> Links:
        return xp.where(chosen, parts, 0).sum(axis=(0, 1), keepdims=True)

    count = total(1.0)
    usage = (count + 1 / (count.size + 1)) / (links + 1)
    # Each node has one vote, so that a few poor fits of many terms do not prevail.
    votes = ratio(1, chosen.sum(axis=1, keepdims=True))
    usual = ratio(total(votes * fits.estimates), total(votes))
    excess = xp.where(chosen, (fits.estimates - usual) ** 2 - fits.errors**2, 0)
    spread = ratio(total(votes * excess), total(votes))
    share = 0.9 * count / (count + 10)
    given = Prices(
        (1 - share) / xp.sqrt(rows), share, usual, xp.maximum(spread, usual**2 / 100)
    )
    factors = (fits.gains - given.of(fits.estimates, fits.errors, -np.inf)) / 2
    factors = xp.where(fits.errors < np.inf, factors, 0)
    parts = xp.logaddexp(xp.log1p(-usage), xp.log(usage) + factors)
    support = parts.sum(axis=(2, 3))

    prior, shares = support, even_shares((links + 1) / pairs.sum())
    for _ in range(4):
        prior, shares = reciprocate(shares, support, pairs)
    elsewhere = (prior + support)[..., None, None] - parts
    odds = usage / (1 - usage + xp.exp(xp.minimum(-elsewhere, 100)))
    unusual = xp.minimum(odds * given.plain, math.exp(-_UNUSUAL_PRICE / 2))
    return given._replace(plain=unusual, usual_odds=odds * share), odds
