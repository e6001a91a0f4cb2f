"""What one direction of a pair says about the other, as far as the data show it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Pairs = Float[Array, "node node"]
# The probabilities that a pair has no link, a given one alone, and both.
Shares = Float[Array, " 3"]


def even_shares(density: Float[Array, ""]) -> Shares:
    """A start at which about half of the links are returned."""
    share = jnp.minimum(density / 2, 0.3)
    return jnp.stack([1 - 3 * share, share, share])


def reciprocate(
    shares: Shares, support: Pairs, pairs: Bool[Array, "node node"]
) -> tuple[Pairs, Shares]:
    """Each link's log odds before its own data, and the shares after a step of EM.

    Args:
        support: The log Bayes factor of each link.
        pairs: Those that count.
    """
    none, one, both = jnp.log(shares)
    returned = both + support.T
    prior = jnp.logaddexp(one, returned) - jnp.logaddexp(none, one + support.T)
    chance = jax.nn.sigmoid(support + prior) * pairs
    mutual, total = (chance * jax.nn.sigmoid(returned - one)).sum(), chance.sum()
    counts = jnp.stack([pairs.sum() - 2 * total + mutual, total - mutual, mutual])
    counts = jnp.maximum(counts, 0) + jnp.array([1, 0.5, 0.5])
    return prior, counts / (counts.sum() + counts[1])
