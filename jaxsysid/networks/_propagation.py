"""Expectation propagation for the links behind players' payoffs.

Each player's payoffs are linear in its links, and a link belongs to two players. In
turn, each player solves its own regression with a Gaussian in place of all else that
is known of each link. What that adds about a link is its message, which the player at
the other end uses next. The prior on a link is 0 or a positive weight, and is learnt.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logit, ndtr
from jaxtyping import Array, Bool, Float, Int

from ..core import materialised, ratio
from ._graphs import off_diagonal
from ._reciprocity import probability

Pairs = Float[Array, "node node"]
Scalar = Float[Array, ""]
# A player's regression: its design, its payoffs, and how many rounds they stand for.
Regression = tuple[Float[Array, "row node"], Float[Array, " row"], Scalar]

_SWEEPS, _PATIENCE, _LISTENS = 60, 8, 6
_FIRST_NOISE, _LEAST_NOISE = 1e-2, 1e-8  # variances
_LEAST_WEIGHT = 1e-3
_FLAT = 100.0  # the variance of a weight that is free
_PINNED = 4.0  # the precision that tells a link from none


class Prior(NamedTuple):
    """A link is absent, or near the usual weight, or exponentially distributed.

    Attributes:
        degrees: How many links each node has. A pair's odds go with their product.
        unusual: The share of the links that are exponential, with mean `usual`.
        spread: The variance of the others.
    """

    degrees: Float[Array, " node"]
    usual: Scalar
    spread: Scalar
    unusual: Scalar


class Belief(NamedTuple):
    """The posterior of some links.

    Attributes:
        near: The probability of a link that is near the usual weight.
        near_mean, near_variance: The moments of its weight in that case.
    """

    evidence: Array
    mean: Array
    variance: Array
    near: Array
    near_mean: Array
    near_variance: Array


class _Messages(NamedTuple):
    """What row i's payoffs say of link j, and the Gaussian that stood for the rest."""

    precision: Pairs
    pull: Pairs
    site_mean: Pairs
    site_variance: Pairs


class _State(NamedTuple):
    """Between sweeps.

    Attributes:
        average: Each link's mean probability over the later sweeps.
        peak: Its greatest probability since the first two.
    """

    messages: _Messages
    prior: Prior
    noise: Scalar
    belief: Belief
    average: Pairs
    peak: Pairs
    steady: Bool[Array, ""]
    sweeps: Int[Array, ""]


def propagate(
    regression: Callable[[Array], Regression],
    fits: Callable[[Pairs], Scalar],
    prior: Prior,
    directed: bool,
) -> tuple[Pairs, Pairs, Bool[Array, "node node"]]:
    """Each link's posterior mean and log odds, and whether it is loose.

    The design's entries and the weights must be of order 1. `fits` gives the share of
    the players whose payoffs some weights give exactly.
    """
    zeros, noise = jnp.zeros((len(prior.degrees),) * 2), jnp.array(_FIRST_NOISE, float)
    blank = (_Messages(*[zeros] * 4), prior, noise, Belief(*[zeros] * 6), zeros, zeros)

    def step(carry: tuple[_State, _State, Scalar]) -> tuple[_State, _State, Scalar]:
        state = _sweep(carry[0], regression, directed)
        share = fits(state.belief.mean * (state.belief.evidence > 5))
        # A few players with no one answer can in time unsettle all the others.
        better = (share > carry[2]) | (carry[2] < 0.8)
        return state, *jax.lax.cond(better, lambda: (state, share), lambda: carry[1:])

    def unsettled(carry: tuple[_State, _State, Scalar]) -> Array:
        state, best, share = carry
        hopeful = (state.sweeps < _SWEEPS) & (state.sweeps < best.sweeps + _PATIENCE)
        return (share < 1) & ~state.steady & hopeful

    first = _State(*blank, jnp.array(False), jnp.array(0))
    last = jax.lax.while_loop(unsettled, step, (first, first, jnp.zeros(())))[1]
    mean, evidence = last.belief.mean, last.belief.evidence
    # A link that never settles is only as likely as it was on average.
    restless = jnp.abs(last.average - probability(evidence)) > 0.01
    evidence = jnp.where(restless, logit(last.average.clip(1e-9, 1 - 1e-9)), evidence)
    evidence = jnp.where(mean < _LEAST_WEIGHT, -jnp.abs(evidence), evidence)
    chance = probability(evidence)
    free = jnp.where(jnp.maximum(last.peak, chance) > 0.3, _FLAT, chance)
    loose = _loose(regression, free, last.noise, directed)
    return mean, evidence, loose


def _sweep(
    old: _State, regression: Callable[[Array], Regression], directed: bool
) -> _State:
    """Let every player speak once, then learn the prior and the noise."""
    size = len(old.average)
    odds = _odds(old.prior.degrees, directed)
    damping = jnp.minimum(0.1 * old.sweeps, 0.7)

    def visit(carry: tuple[Array, Array], given: tuple[Array, _Messages]) -> tuple:
        (said, told), (node, own) = carry, given
        heard = jnp.stack(own[:2]) + (0 if directed else told)
        belief = materialised(_believe(old.prior, odds[node], *heard))
        own, misfit = _speak(regression(node), *_site(belief, own, damping), old.noise)
        # The next player's news is read after the write, so that XLA copies nothing.
        said = said.at[:, node].set(jnp.stack(own[:2]))
        return (said, said[:, :, node + 1]), (own, misfit)

    said, everyone = jnp.stack(old.messages[:2]), (jnp.arange(size), old.messages)
    _, spoken = jax.lax.scan(visit, (said, said[..., 0]), everyone)
    messages, (squares, freedom) = spoken
    heard = (part if directed else part + part.T for part in messages[:2])
    belief = materialised(_believe(old.prior, odds, *heard))
    chance, noise = probability(belief.evidence), ratio(squares.sum(), freedom.sum())
    steady = jnp.abs(chance - probability(old.belief.evidence)).max() < 0.005
    return _State(
        messages,
        _learn(old.prior, belief),
        jnp.maximum(noise, 0.1 * old.noise + _LEAST_NOISE),
        belief,
        old.average
        + (chance - old.average) / jnp.maximum(old.sweeps - _SWEEPS // 2, 1),
        jnp.maximum(old.peak, chance) * (old.sweeps >= 2),
        steady & (noise < 1.1 * old.noise),
        old.sweeps + 1,
    )


def _loose(
    regression: Callable[[Array], Regression],
    free: Pairs,
    noise: Scalar,
    directed: bool,
) -> Bool[Array, "node node"]:
    """The pairs that the equations do not pin down, if the likely links are all free.

    Propagation can settle on one of several answers, as when two players always play
    alike. So the pairs that could stand in for a link are freed too, and then all pairs
    of the players that remain in doubt. Only the messages' precisions matter here.
    """
    size = len(free)
    pairs = jnp.arange(size)[:, None] != jnp.arange(size)[None]

    def sweep(carry: tuple) -> tuple:
        precision, free, loose, count = carry
        # Rivals are sought first: an end that knew of none would pin a link.
        afresh, doubted = count % _LISTENS == 0, loose.any(axis=1)
        queue = jnp.nonzero(doubted, size=size)[0]

        def visit(index: Array, precision: Pairs) -> Pairs:
            node = queue[index]
            heard = jnp.where(afresh | directed, 0, precision[:, node])
            variance = free[node] / (1 + free[node] * heard)
            own = _speak(regression(node), 0 * variance, variance, noise)[0]
            return precision.at[node].set(own.precision)

        precision = jax.lax.fori_loop(0, doubted.sum(), visit, precision)
        loose = pairs & ~(
            (precision if directed else precision + precision.T) > _PINNED
        )
        doubted = loose.any(axis=1)
        among = pairs & doubted[:, None] & (doubted[None] | directed)
        freed = jnp.where(afresh, loose, among & (count % _LISTENS == _LISTENS - 1))
        return precision, jnp.where(freed, _FLAT, free), loose, count + 1

    start = (jnp.zeros_like(free), free, pairs, 0)
    return jax.lax.while_loop(
        lambda c: c[2].any() & (c[3] < 2 * _LISTENS), sweep, start
    )[2]


def _odds(degrees: Float[Array, " node"], directed: bool) -> Pairs:
    """Each pair's log odds in a random network with these degrees."""
    sources = jnp.ones_like(degrees) if directed else degrees
    chance = jnp.minimum(jnp.outer(degrees, sources) / sources.sum(), 0.7)
    return jnp.where(off_diagonal(len(degrees)), logit(chance), -jnp.inf)


def _believe(prior: Prior, odds: Array, precision: Array, pull: Array) -> Belief:
    """The prior times exp(pull·w − precision·w²/2)."""
    usual, spread = prior.usual, prior.spread
    near_variance = 1 / (precision + 1 / spread)
    near_mean = near_variance * (pull + usual / spread)
    fit = (
        (2 * pull * usual - precision * usual**2 + spread * pull**2)
        * near_variance
        / spread
    )
    near = jnp.log1p(-prior.unusual) + (fit + jnp.log(near_variance / spread)) / 2
    far, far_mean, far_variance = _exponential(usual, precision, pull)
    far += jnp.log(prior.unusual)
    evidence = odds + jnp.logaddexp(near, far)
    chance, share = jax.nn.sigmoid(evidence), jax.nn.sigmoid(near - far)
    mean = share * near_mean + (1 - share) * far_mean
    variance = share * near_variance + (1 - share) * (
        far_variance + share * (near_mean - far_mean) ** 2
    )
    variance = chance * (variance + jax.nn.sigmoid(-evidence) * mean**2)
    return Belief(
        evidence, chance * mean, variance, chance * share, near_mean, near_variance
    )


def _exponential(scale: Scalar, precision: Array, pull: Array) -> tuple[Array, ...]:
    """The log mass, mean and variance of an exponential density times the Gaussian."""
    width = jax.lax.rsqrt(precision + 0.01 / scale**2)
    z = (pull - 1 / scale) * width
    # Far below 0, the tail of a normal density is an exponential one.
    tail = z < -25
    mass = jnp.where(
        tail, -jnp.log(jnp.abs(z)), jnp.log(ndtr(z)) + (z**2 + math.log(math.tau)) / 2
    )
    hazard = jnp.exp(-mass)
    mean = jnp.where(tail, 1 / hazard, z + hazard)
    variance = jnp.where(tail, mean**2, 1 - hazard * mean)
    return mass + jnp.log(width / scale), width * mean, width**2 * variance


def _site(belief: Belief, own: _Messages, damping: Scalar) -> tuple[Array, Array]:
    """The Gaussian that, times a player's own message, has the belief's moments."""
    room = 1 - belief.variance * own.precision
    variance = belief.variance / jnp.maximum(room, 0.3)  # exact matching is unstable
    mean = belief.mean + variance * (own.precision * belief.mean - own.pull)
    return (
        mean + damping * (own.site_mean - mean),
        variance + damping * (own.site_variance - variance),
    )


def _speak(
    regression: Regression, mean: Array, variance: Array, noise: Scalar
) -> tuple[_Messages, tuple[Scalar, Scalar]]:
    """A player's messages; and its squared residual, with the degrees of freedom."""
    design, payoffs, rounds = regression
    identity = jnp.eye(len(design))
    covariance = (design * variance[None]) @ design.T + noise * identity
    whitener = solve_triangular(
        jnp.linalg.cholesky(covariance, symmetrize_input=False), identity, lower=True
    )
    whitened, surprise = whitener @ design, whitener @ (payoffs - design @ mean)
    information = (whitened**2).sum(axis=0)
    left = jnp.maximum(1 - information * variance, 1e-10)
    pull = (information * mean + surprise @ whitened) / left
    residual = noise * surprise @ whitener
    freedom = noise * (whitener**2).sum() + rounds - len(design)
    return _Messages(information / left, pull, mean, variance), (
        residual @ residual,
        freedom,
    )


def _learn(old: Prior, belief: Belief) -> Prior:
    """The prior that the beliefs suggest, held back a little by vague defaults."""
    chance, near = jax.nn.sigmoid(belief.evidence), belief.near
    usual = ((near * belief.near_mean).sum() + old.usual) / (near.sum() + 1)
    squares = (near * ((belief.near_mean - usual) ** 2 + belief.near_variance)).sum()
    spread = (squares + 0.01 * usual**2) / (near.sum() + 1)
    degrees = chance.sum(axis=1)
    return Prior(
        0.7 * degrees + 0.3 * degrees.mean() + 0.01,
        usual,
        jnp.minimum(spread, usual**2 / 4),
        jnp.clip(1 - ratio(near.sum(), chance.sum()), 0.02, 0.9),
    )
