"""Reconstructing a network from the strategies and payoffs of a game."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..core import (
    Array,
    Status,
    frozen,
    namespace,
    one_by_one,
    ratio,
    read_records,
    require_memory,
    settle,
)
from ._graphs import off_diagonal
from ._network import Network, links, require_nodes
from ._playing import read_payoff_matrix
from ._propagation import Prior, Regression, propagate

Pairs = Float[Array, "node node"]

_WORK = 1e11  # the most multiplications in one pass over the players
_SURE = 3.0  # log odds: 95%


@final
class GameNetwork(Network):
    """The result of `from_game`.

    Attributes:
        noise: The standard deviation of what the links leave of the payoffs.
    """

    noise: Float[Array, "*batch"]
    symmetric: bool = eqx.field(static=True)

    @property
    def directed(self) -> bool:
        return not self.symmetric

    def _facts(self) -> dict[str, str]:
        return {"noise": f"{self.noise:.3g}"}

    def _doubts(self) -> Iterator[str]:
        if self.undetermined.any():
            yield (
                f"The rounds do not determine the links of "
                f"{self._list(self.undetermined.any(axis=1))}. Add rounds in which "
                "the strategies differ."
            )


class _Game(NamedTuple):
    """The rounds, with 0 for the payoffs that are not `known`."""

    strategies: Int[Array, "round node"]
    payoffs: Float[Array, "round node"]
    known: Bool[Array, "round node"]
    matrix: Float[Array, "strategy strategy"]

    def earnings(self, weights: Pairs, power: int = 1) -> Float[Array, "round node"]:
        """The payoffs that these links give, with the matrix's entries to a power."""
        rewards = (self.matrix.T**power)[:, self.strategies] * self.known[None]
        # Whoever plays none of the other strategies plays the first.
        others = self.strategies[None] == np.arange(1, len(self.matrix))[:, None, None]
        gained = ((others * 1.0) @ weights.T) * (rewards[1:] - rewards[:1])
        return rewards[0] * weights.sum(axis=1)[None] + gained.sum(axis=0)

    def credit(self, payoffs: Array, directed: bool, power: int = 1) -> Pairs:
        """The transpose of `earnings`, summed over both ends unless `directed`."""
        zeros = jnp.zeros((payoffs.shape[1],) * 2)
        earnings = functools.partial(self.earnings, power=power)
        shares = jax.linear_transpose(earnings, zeros)(payoffs)[0]
        return shares if directed else shares + shares.T

    def fits(self, weights: Pairs) -> Float[Array, ""]:
        """The share of the players whose payoffs are met to a sliver of a unit link."""
        misses = jnp.abs(self.payoffs - self.earnings(weights)).max(axis=0)
        return (misses < 0.004).mean(dtype=float)

    def normal(self, weights: Pairs, directed: bool) -> Pairs:
        """The left side of the normal equations."""
        return self.credit(self.earnings(weights), directed)

    def regression(self, node: Array) -> Regression:
        """A player's rounds, in no more rows than are needed or can be afforded."""
        (rounds, size), known = self.known.shape, self.known[:, node]
        rewards = self.matrix[self.strategies[:, node]] * known[:, None]
        design = sum(
            (self.strategies == strategy) * rewards[:, strategy, None]
            for strategy in range(len(self.matrix))
        )
        payoffs, most = (
            self.payoffs[:, node],
            int(max(_WORK / size**3, math.sqrt(_WORK) / size)),
        )
        if rounds > most:
            # Sums of rounds keep the rank, and the noise stays white.
            fold = functools.partial(
                jax.ops.segment_sum,
                segment_ids=np.arange(rounds) % most,
                num_segments=most,
            )
            counts = fold(known * 1.0)
            shares, known = jnp.sqrt(ratio(1, counts)), counts > 0
            design, payoffs = fold(design) * shares[:, None], fold(payoffs) * shares
        if len(payoffs) > size + 1:
            sides = jnp.column_stack([design, payoffs])
            gram = sides.T @ sides
            shift = jnp.diag(1e-13 * jnp.diag(gram) + 1e-13)
            sides = jnp.linalg.cholesky(gram + shift, upper=True)
            design, payoffs = sides[:, :-1], sides[:, -1]
        return jnp.asarray(design), payoffs, known.sum()


def from_game(
    strategies: Any,
    payoffs: Any,
    payoff_matrix: Any,
    *,
    directed: bool = False,
    names: Sequence[str] | None = None,
) -> GameNetwork:
    """Find who plays whom, from payoffs P_i = Σ_j w_ij·payoff_matrix[s_i, s_j] + noise.

    All players' equations are solved as one problem, for a sparse w that is symmetric
    and not negative. The level of the noise and the distribution of the weights are
    learnt. Pairs that the rounds leave open are marked `undetermined`.

    Args:
        strategies: `(round, node)` indices of the matrix; 0 cooperates and 1 defects.
            Several records may be given as a list. A round with a NaN is skipped.
        payoffs: Laid out like `strategies`. NaN marks a missing payoff.
        payoff_matrix: Entry `[a, b]` is what strategy a earns against b.
        directed: Whether w_ij and w_ji may differ. That needs about twice the rounds.
        names: The nodes' names; by default the data's own.

    >>> strategies = [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> payoffs = [[0, 1.5, 0], [1.5, 0, 3], [0, 3, 0]]
    >>> from_game(strategies, payoffs, [[1, 0], [1.5, 0]]).weights.round(6).tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 2.0], [0.0, 2.0, 0.0]]
    """
    records = read_records(strategies, names=names, timed=False)
    require_nodes(len(records.names), "strategies", 400)
    matrix, strategies = read_payoff_matrix(payoff_matrix), records.xs
    require_memory(40 * len(matrix) * strategies.size, "The game", "Use fewer rounds.")
    payoffs = records.aligned(payoffs, "payoffs")
    if payoffs.shape != strategies.shape or "c" in (
        payoffs.dtype.kind,
        strategies.dtype.kind,
    ):
        raise ValueError(
            "`strategies` and `payoffs` must both be real and (round, node), but their "
            f"shapes are {strategies.shape} and {payoffs.shape}."
        )
    xp = namespace(strategies, payoffs, matrix)
    played = ~xp.isnan(strategies)
    known = played.all(axis=1, keepdims=True) & ~xp.isnan(payoffs)
    status = Status.of(
        {
            f"`strategies` must hold whole numbers from 0 to {len(matrix) - 1}, which "
            "index `payoff_matrix`.": (
                played & ~xp.isin(strategies, np.arange(len(matrix)))
            ).any(),
            "`payoffs` and `payoff_matrix` must be finite.": xp.isinf(payoffs).any()
            | ~xp.isfinite(matrix).all(),
            "No round has all its `strategies` and any of its `payoffs`.": ~known.any(),
            "`payoff_matrix` pays the same whatever the opponent does, so the payoffs "
            "cannot show who the opponents are.": (matrix == matrix[:, :1]).all(),
        }
    )
    status.throw()
    game = _Game(
        xp.where(played, strategies, 0).astype(int),
        xp.where(known, payoffs, 0),
        known,
        matrix,
    )
    weights, evidence, undetermined, noise = settle(_fit(game, bool(directed)))
    found = links(weights, evidence, undetermined, status)
    return GameNetwork(*found, records.names, noise, not directed)


@functools.partial(jax.jit, static_argnames="directed")
def _fit(game: _Game, directed: bool) -> tuple[Pairs, Pairs, Array, Array]:
    means, evidence, loose = one_by_one(
        functools.partial(_infer, directed=directed), game
    )
    undetermined = loose | (jnp.abs(evidence) < _SURE)
    means = jnp.where((evidence > 0) | undetermined, means, 0)
    weights = _polish(game, means, (evidence > 0) | undetermined, directed)
    residual = game.payoffs - game.earnings(weights)
    freedom = game.known.sum() - (evidence > 0).sum() / (1 if directed else 2)
    noise = jnp.sqrt(ratio(frozen(residual**2).sum(), freedom))
    misfit = _misfits(game, frozen(residual), frozen(weights))
    undetermined |= misfit[:, None] | (misfit[None] & (not directed))
    return weights, evidence, undetermined, noise


def _misfits(game: _Game, residual: Array, weights: Pairs) -> Bool[Array, " node"]:
    """The players whose residual is far above most players', and not negligible."""
    squares = ratio((residual**2).sum(axis=0), game.known.sum(axis=0))
    link = ratio(weights.sum(), (weights != 0).sum()) * jnp.ptp(frozen(game.matrix))
    return squares > 100 * jnp.median(squares) + (0.02 * link) ** 2


def _infer(game: _Game, directed: bool) -> tuple[Pairs, Pairs, Array]:
    """The posterior, in units that a first guess of the weights makes near 1."""
    size, unit = game.known.shape[1], jnp.ptp(game.matrix, axis=1).max()
    game = game._replace(matrix=game.matrix / unit, payoffs=game.payoffs / unit)
    # A payoff's mean shows the weights' sum, and its scatter their sum of squares.
    everyone = jnp.asarray(off_diagonal(size) / (size - 1))
    mean, square = game.earnings(everyone), game.earnings(everyone, 2)
    sums = ratio((mean * game.payoffs).sum(axis=0), (mean**2).sum(axis=0)).clip(0)
    scatter = ((game.payoffs - mean * sums[None]) ** 2).sum()
    usual = ratio(scatter, ((square - mean**2) * sums[None]).sum(), 0)
    typical = jnp.where(sums.mean() > 0, sums.mean(), 1)
    usual = jnp.clip(jnp.where(usual > 0, usual, typical / 4), typical / size, typical)
    degrees = (0.7 * sums + 0.3 * typical) / usual
    one = jnp.ones(())
    prior = Prior(degrees, one, 0.1 * one, 0.2 * one)
    game = game._replace(payoffs=game.payoffs / usual)
    means, evidence, loose = propagate(game.regression, game.fits, prior, directed)
    loose = _movable(game, means * (evidence > 0), loose, directed)
    return usual * means, evidence, loose


def _movable(game: _Game, weights: Pairs, loose: Array, directed: bool) -> Array:
    """The `loose` pairs that stay so once the bounds on the weights are counted.

    No weight is negative, and if equal weights fit exactly, none is greater. Projected
    gradients then seek another exact fit, from as far off as the bounds allow.
    """
    usual = ratio(weights.sum(), (weights > 0).sum(), 1)
    weights, residual = weights / usual, game.payoffs - game.earnings(weights)
    exact = jnp.abs(residual).max() < 0.05 * usual
    equal = (jnp.abs(weights - (weights > 0)) < 0.02).all()
    most = jnp.where(equal, jnp.maximum(1 - weights, 0), np.inf)
    positive = game._replace(matrix=jnp.abs(game.matrix))
    steps = ratio(1, positive.normal(loose * 1.0, directed)) * loose

    def step(carry: tuple) -> tuple:
        move, ahead, _, count = carry
        new = jnp.clip(ahead - steps * game.normal(ahead, directed), -weights, most)
        speed = jnp.abs(new - move).max()
        return new, new + count / (count + 3) * (new - move), speed, count + 1

    def unsettled(carry: tuple) -> Array:
        return exact & loose.any() & (carry[2] > 1e-6) & (carry[3] < 2000)

    # Uneven, or a start could be at right angles to every other fit.
    nodes = jnp.arange(1, len(loose) + 1)
    uneven = 0.6 + 0.4 * jnp.cos(jnp.outer(nodes, nodes) * 2.0)
    away = loose * uneven * jnp.where(weights > 0, -weights, 1)
    move = jax.lax.while_loop(unsettled, step, (away, away, 1.0, 0))[0]
    doubted = (jnp.abs(move) > 0.02).any(axis=1)
    return loose & (doubted[:, None] | (doubted[None] & (not directed)))


def _polish(game: _Game, means: Pairs, free: Array, directed: bool) -> Pairs:
    """Least squares for the `free` links, from the posterior means."""
    sizes = frozen(free * game.credit(game.known * 1.0, directed, 2))
    # A slight ridge holds the links that only the prior can divide between them.
    step = jax.scipy.sparse.linalg.cg(
        lambda change: (
            free * game.normal(free * change, directed) + 1e-9 * sizes * change
        ),
        free * game.credit(game.payoffs - game.earnings(means), directed),
        M=lambda change: ratio(change, sizes),
        tol=1e-6,
        maxiter=200,
    )[0]
    return means + step
