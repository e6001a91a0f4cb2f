"""What one direction of a pair says about the other, as far as the data show it."""

import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, namespace

Pairs = Float[Array, "node node"]
# The probabilities that a pair has no link, a given one alone, and both.
Shares = Float[Array, " 3"]


def probability(odds: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The probability that has these log odds."""
    return (1 + namespace(odds).tanh(odds / 2)) / 2


def even_shares(density: Float[Array, ""]) -> Shares:
    """A start at which about half of the links are returned."""
    xp = namespace(density)
    share = xp.minimum(density / 2, 0.3)
    return xp.stack([1 - 3 * share, share, share])


def reciprocate(
    shares: Shares, support: Pairs, pairs: Bool[Array, "node node"]
) -> tuple[Pairs, Shares]:
    """Each link's log odds before its own data, and the shares after a step of EM.

    Args:
        support: The log Bayes factor of each link.
        pairs: Those that count.
    """
    xp = namespace(shares, support, pairs)
    none, one, both = xp.log(shares)
    returned = both + support.T
    prior = xp.logaddexp(one, returned) - xp.logaddexp(none, one + support.T)
    chance = probability(support + prior) * pairs
    mutual, total = (chance * probability(returned - one)).sum(), chance.sum()
    counts = xp.stack([pairs.sum() - 2 * total + mutual, total - mutual, mutual])
    counts = xp.maximum(counts, 0) + np.array([1, 0.5, 0.5])
    return prior, counts / (counts.sum() + counts[1])


def any_links(
    shares: Shares, support: Pairs, pairs: Bool[Array, "node node"]
) -> Float[Array, ""]:
    """The log Bayes factor of a network with these shares, against an empty one."""
    xp = namespace(shares, support, pairs)
    none, one, both = xp.log(shares)
    without = xp.logaddexp(none, one + support.T)
    within = support + xp.logaddexp(one, both + support.T)
    return (xp.logaddexp(without, within) * pairs).sum() / 2
