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

from ..equations._control import ratio
from ._graphs import off_diagonal
from ._reciprocity import Shares, even_shares, reciprocate

Pairs = Float[Array, "node node"]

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
    """Attributes:
    typical: The size of each node's links.
    spread: The variance of their relative sizes.
    indirect: The share of the non-links that have an indirect effect.
    negative: The share of the links that are negative.
    states: The probabilities that a pair has no link, a given one alone, and both.
    evidence: The log odds of each link.
    """

    typical: Float[Array, " node"]
    spread: Float[Array, ""]
    indirect: Float[Array, ""]
    negative: Float[Array, ""]
    states: Shares
    evidence: Pairs


def calibrate(regressions: Regressions) -> tuple[Pairs, Pairs, Float[Array, ""]]:
    """Each pair's estimate and log odds, and the share of links that are returned."""
    live = regressions.live
    pairs = live[:, None] & live[None] & off_diagonal(len(live))

    def refit(index: Array, carry: tuple) -> tuple:
        old = carry[1]
        # Unlikely sources are held near 0, so that they cost the others no precision.
        allowed = jax.nn.sigmoid(old.evidence) * (2 * old.typical[:, None]) ** 2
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
    return estimates, found.evidence, found.states[2] / found.states[1:].sum()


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
    states = even_shares((clear.sum() + 1) / (pairs.sum() + 2))
    tenth = jnp.array(0.1, float)
    return _Mixture(typical, tenth, tenth, tenth, states, jnp.where(clear, 5.0, -5.0))


def _improve(
    old: _Mixture, estimates: Pairs, variances: Pairs, pairs: Array
) -> _Mixture:
    """A step of expectation and maximisation."""
    typical = old.typical[:, None]

    def density(mean: Array | float, spread: Array | float) -> Pairs:
        total = variances + spread * typical**2
        return -((estimates - mean * typical) ** 2 / total + jnp.log(total)) / 2

    nothing = jnp.log1p(-old.indirect) + density(0, 0)
    indirect = jnp.log(old.indirect) + density(_INDIRECT / 2, _INDIRECT**2)
    negative = jnp.log(old.negative) + density(-1, old.spread)
    positive = jnp.log1p(-old.negative) + density(1, old.spread)
    absent, linked = jnp.logaddexp(nothing, indirect), jnp.logaddexp(negative, positive)
    support = jnp.where(pairs, linked - absent, 0)
    prior, states = reciprocate(old.states, support, pairs)
    chance = jax.nn.sigmoid(support + prior) * pairs
    total = chance.sum()
    down = chance * jnp.exp(negative - linked)
    # The moments of each link's true size, which lies between its estimate and 1.
    signed = estimates * ratio(chance - 2 * down, chance) / typical
    trust = ratio(old.spread * typical**2, old.spread * typical**2 + variances)
    squares = trust**2 * (signed - 1) ** 2 + (1 - trust) * old.spread
    weights = chance * trust / old.spread
    overall = ratio(
        (weights * signed * typical).sum(), weights.sum(), old.typical.mean()
    )
    overall = jnp.maximum(
        overall, 3 * jnp.sqrt(ratio(pairs.sum(), (pairs / variances).sum(), 1))
    )
    pull = 4 * old.typical / jnp.maximum(overall, old.typical)
    sizes = (old.typical * (weights * signed).sum(axis=1) + pull * overall) / (
        weights.sum(axis=1) + pull
    )
    unlinked = pairs - chance
    return _Mixture(
        jnp.maximum(sizes, 0.05 * overall),
        jnp.clip(((chance * squares).sum() + 0.1) / (total + 1), 0.01, 1),
        ((unlinked * jnp.exp(indirect - absent)).sum() + 0.1) / (unlinked.sum() + 1),
        (down.sum() + 0.5) / (total + 1),
        states,
        support + prior,
    )
