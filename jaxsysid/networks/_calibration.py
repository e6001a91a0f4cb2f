"""Turning noisy regressions into the odds of each link, with no threshold.

The estimates of all the links are fitted by a mixture, in units of the typical weight
of the node that receives them. Most pairs have no effect. Some have a slight one that
is indirect, as when a mismeasured neighbour is stood in for by its own neighbours. The
rest are links, near ±1. A pair's two directions are linked together as often as the
data show.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from ..core import ratio
from ._graphs import off_diagonal
from ._reciprocity import Shares, any_links, even_shares, probability, reciprocate

Pairs = Float[Array, "node node"]
Scalar = Float[Array, ""]

_REFITS, _STEPS = 5, 20
_INDIRECT = 0.12  # the size of an indirect effect


class Regressions(NamedTuple):
    """A regression for each node, on a shortlist of the others.

    Attributes:
        grams: The inner products of the candidates and then the target, whose variance
            is 1 before any is fitted.
        inflation: The factor by which each estimate's variance is understated.
        live: The nodes that can have links.
    """

    grams: Float[Array, "node candidate+1 candidate+1"]
    shortlist: Int[Array, "node candidate"]
    rows: Float[Array, " node"]
    inflation: Pairs
    live: Bool[Array, " node"]


class _Mixture(NamedTuple):
    """The fitted prior, and the log odds of each link that follow from it.

    Attributes:
        typical: The size of each node's links.
        spread: The variance of their relative sizes.
        negative: The share of the links that are negative.
        indirect: The share of the non-links that have an indirect effect.
        dispersion: How much more than expected the estimates of no effect scatter.
        support: Each link's log Bayes factor.
    """

    typical: Float[Array, " node"]
    spread: Scalar
    negative: Scalar
    indirect: Scalar
    dispersion: Scalar
    shares: Shares
    support: Pairs
    evidence: Pairs


def calibrate(regressions: Regressions) -> tuple[Pairs, Pairs, Float[Array, ""]]:
    """Each pair's estimate and log odds, and the share of links that are returned."""
    live = regressions.live
    pairs = live[:, None] & live[None] & off_diagonal(len(live))

    def refit(index: Array, carry: tuple) -> tuple:
        old = carry[1]
        # Unlikely sources are held near 0, so that they cost the others no precision.
        allowed = probability(old.evidence) * (2 * old.typical[:, None]) ** 2
        estimates, variances = _estimate(
            regressions, jnp.where(index == 0, 0.1, allowed)
        )
        start = jax.lax.cond(
            index < 2, lambda: _guess(estimates, variances, pairs), lambda: old
        )
        step = lambda _, mixture: _improve(mixture, estimates, variances, pairs)  # noqa: E731
        return estimates, jax.lax.fori_loop(0, _STEPS, step, start)

    ones = jnp.ones(pairs.shape)
    estimates, found = jax.lax.fori_loop(
        0, _REFITS, refit, (ones, _guess(ones, ones, pairs))
    )
    return estimates, _sceptical(found, pairs), found.shares[2] / found.shares[1:].sum()


def _sceptical(found: _Mixture, pairs: Array) -> Pairs:
    """The log odds, all made negative unless the network as a whole beats an empty one.

    Fitting the mixture gains something even on pure noise, and more on heavy tails.
    """
    faint = jnp.minimum((probability(found.evidence) * pairs).sum(), pairs.sum() / 300)
    ceiling = any_links(found.shares, found.support, pairs) - 6 - faint
    excess = jnp.maximum(found.evidence.max() - ceiling, 0)
    return found.evidence - jnp.where(ceiling < 0, excess, 0)


def _estimate(regressions: Regressions, allowed: Pairs) -> tuple[Pairs, Pairs]:
    """Each effect and its variance, when the others' prior variances are `allowed`."""

    def one(given: tuple) -> tuple[Array, Array]:
        gram, shortlist, rows, allowed = given
        size = len(allowed)
        prior, products, target = allowed[shortlist], gram[:-1, :-1], gram[-1, :-1]
        root = jnp.sqrt(prior)
        inner = jnp.eye(len(prior)) + products * jnp.outer(root, root)
        taken = solve_triangular(
            jnp.linalg.cholesky(inner), root[:, None] * gram[:-1], lower=True
        )
        information = jnp.maximum(
            jnp.diag(products) - (taken[:, :-1] ** 2).sum(axis=0), 1e-9
        )
        score = target - taken[:, -1] @ taken[:, :-1]
        noise = jnp.clip(
            ratio(gram[-1, -1] - taken[:, -1] @ taken[:, -1], rows), 0.02, 1
        )
        variances = noise * jnp.maximum(1 / information - prior, 1e-12)
        return (
            jnp.zeros(size).at[shortlist].set(score / information),
            jnp.full(size, 1 / jnp.mean(1 / variances)).at[shortlist].set(variances),
        )

    estimates, variances = jax.lax.map(one, (*regressions[:3], allowed))
    return estimates, variances * regressions.inflation


def _guess(estimates: Pairs, variances: Pairs, pairs: Array) -> _Mixture:
    """A start, from the estimates that are plainly not 0."""
    clear = pairs & (estimates**2 > 16 * variances)
    sizes = jnp.abs(estimates) * clear
    overall = ratio((sizes**2).sum(), sizes.sum(), 0.1)
    typical = ratio((sizes**2).sum(axis=1), sizes.sum(axis=1), overall)
    shares, one = even_shares((clear.sum() + 1) / (pairs.sum() + 2)), jnp.ones(())
    tenth, odds = 0.1 * one, 10 * (clear - 0.5 * one)
    return _Mixture(typical, tenth, tenth, tenth, one, shares, odds, odds)


def _improve(
    old: _Mixture, estimates: Pairs, variances: Pairs, pairs: Array
) -> _Mixture:
    """A step of expectation and maximisation."""
    relative = estimates / old.typical[:, None]
    blur = old.dispersion * variances / old.typical[:, None] ** 2

    def density(share: Scalar, mean: float, spread: Scalar | float) -> Pairs:
        total = blur + spread
        return jnp.log(share) - ((relative - mean) ** 2 / total + jnp.log(total)) / 2

    nothing = density(1 - old.indirect, 0, 0)
    absent = jnp.logaddexp(nothing, density(old.indirect, _INDIRECT / 2, _INDIRECT**2))
    negative = density(old.negative, -1, old.spread)
    linked = jnp.logaddexp(negative, density(1 - old.negative, 1, old.spread))
    support = jnp.where(pairs, linked - absent + _popularity(old.evidence, pairs), 0)
    prior, shares = reciprocate(old.shares, support, pairs)

    chance = probability(support + prior) * pairs
    down, null = (
        jnp.exp(negative - linked),
        (pairs - chance) * jnp.exp(nothing - absent),
    )
    sizes = relative * (1 - 2 * down)
    # A link's true size lies between its estimate and 1, by this share of the way.
    trust = old.spread / (old.spread + blur)
    squares = trust**2 * (sizes - 1) ** 2 + (1 - trust) * old.spread
    error = jnp.sqrt(old.dispersion * ratio(pairs.sum(), (pairs / variances).sum(), 1))
    mixed = jnp.minimum(old.negative, 1 - old.negative)  # as the tails of noise are
    # Slow series that agree by chance do so both ways, which must not count twice.
    scores = estimates / jnp.sqrt(variances)
    scatter = (null * scores**2).sum() + (null * scores * (null * scores).T).sum().clip(
        0
    )
    return _Mixture(
        _typical(
            old.typical, sizes, chance * trust / old.spread, (3 + 4 * mixed) * error
        ),
        jnp.clip(((chance * squares).sum() + 0.1) / (chance.sum() + 1), 0.01, 1),
        ((chance * down).sum() + 0.5) / (chance.sum() + 1),
        1 - (null.sum() + 0.9) / ((pairs - chance).sum() + 1),
        jnp.maximum((scatter + 10) / (null.sum() + 10), 1),
        shares,
        support,
        support + prior,
    )


def _popularity(evidence: Pairs, pairs: Array) -> Pairs:
    """Log odds for the links of hubs, which are faint. Each direction gets half."""
    chance = probability(evidence) * pairs
    degrees = chance.sum(axis=0) + chance.sum(axis=1) + 4
    logs = jnp.log(degrees / degrees.mean())
    return (logs[:, None] + logs[None]) / 2


def _typical(old: Array, sizes: Pairs, weights: Pairs, least: Scalar) -> Array:
    """Each node's mean link, drawn toward that of all nodes, which is at least `least`.

    Without that floor, the tail of the noise would pass for many faint links.
    """
    totals, masses = old * (weights * sizes).sum(axis=1), weights.sum(axis=1)
    overall = jnp.maximum(ratio(totals.sum(), masses.sum(), old.mean()), least)
    pull = 4 * old / jnp.maximum(overall, old)
    return jnp.maximum((totals + pull * overall) / (masses + pull), 0.05 * overall)
