"""Simulating evolutionary games."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..core import as_count, as_inexact, is_traced, namespace, ratio, require_memory
from ._arguments import read_key, read_number, read_start, restarts
from ._graphs import as_matrix

_RULES = ("fermi", "best", "difference")


class Play(NamedTuple):
    """Each player's strategy and payoff in each round."""

    strategies: Int[Array, "round node"]
    payoffs: Float[Array, "round node"]


def prisoners_dilemma(b: ArrayLike = 1.2) -> Float[Array, "2 2"]:
    """The payoff matrix [[1, 0], [b, 0]], for a temptation 1 < b < 2."""
    return namespace(b).array([[1.0, 0], [b, 0]])


def snowdrift(r: Any = 0.7) -> Float[Array, "2 2"]:
    """The payoff matrix [[1, 1 − r], [1 + r, 0]], for a temptation 0 < r < 1."""
    return namespace(r).array([[1.0, 1 - r], [1 + r, 0]])


def read_payoff_matrix(payoff_matrix: Any) -> Float[Array, "strategy strategy"]:
    """A real, finite, square matrix."""
    matrix = as_inexact(payoff_matrix, "payoff_matrix")
    square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    if not square or matrix.dtype.kind == "c":
        raise ValueError(
            "`payoff_matrix` must be real and square, with a row and a column for each "
            f"of two or more strategies, but it has shape {matrix.shape}."
        )
    if not is_traced(matrix) and not np.isfinite(matrix).all():
        raise ValueError("`payoff_matrix` must be finite.")
    return matrix


def simulate_game(
    graph: Any,
    payoff_matrix: Any,
    rounds: int,
    *,
    key: PRNGKeyArray,
    rule: Literal["fermi", "best", "difference"] = "fermi",
    temperature: ArrayLike = 0.1,
    start: Any = None,
    redraw: int | None = None,
) -> Play:
    """Rounds in which player i earns P_i = Σ_j w_ij·payoff_matrix[s_i, s_j].

    Args:
        graph: A matrix or graph, as for `as_matrix`.
        rule: How players then change. Under `"fermi"`, i copies a random neighbour j
            with probability 1/(1 + exp((P_i − P_j)/temperature)). Under
            `"difference"`, the probability is (P_j − P_i)/(D·k), where D is the range
            of the payoff matrix and k the greater of their degrees. Under `"best"`, i
            copies its best-paid neighbour, if that one earned more.
        start: The first strategies; by default they are drawn uniformly.
        redraw: Draw every strategy afresh after each run of this many rounds. Without
            that, play soon freezes.

    >>> pair, key = [[0, 1], [1, 0]], jax.random.key(0)
    >>> game = snowdrift(0.5)
    >>> play = simulate_game(pair, game, 2, key=key, rule="best", start=[0, 1])
    >>> play.strategies.tolist(), play.payoffs.tolist()
    ([[0, 1], [1, 1]], [[0.5, 1.5], [0.0, 0.0]])
    """
    weights, matrix = as_matrix(graph), read_payoff_matrix(payoff_matrix)
    rounds = as_count(rounds, "rounds", minimum=1)
    if rule not in _RULES:
        raise ValueError(f"`rule` must be one of {_RULES}, not {rule!r}.")
    require_memory(48 * rounds * len(weights), "The record", "Play fewer `rounds`.")
    return _run(
        weights,
        matrix,
        read_key(key),
        read_start(start, len(weights), len(matrix)),
        restarts(rounds, redraw),
        read_number(temperature, "temperature"),
        rule,
    )


@functools.partial(jax.jit, static_argnames="rule")
def _run(
    weights: Array,
    matrix: Array,
    key: Array,
    start: Array | None,
    afresh: Array,
    temperature: Array,
    rule: str,
) -> Play:
    linked, degree = weights != 0, jnp.abs(weights).sum(axis=1)
    counts = jnp.cumsum(linked, axis=1)

    def imitation(payoffs: Array, draws: Array) -> tuple[Array, Array]:
        """Whom each player looks at, and its probability of copying them."""
        if rule == "best":
            other = jnp.argmax(jnp.where(linked, payoffs[None], -jnp.inf), axis=1)
            return other, payoffs[other] > payoffs
        other = jnp.argmax(counts > (draws * counts[:, -1])[:, None], axis=1)
        gain = payoffs[other] - payoffs
        if rule == "fermi":
            return other, jax.nn.sigmoid(jnp.where(gain == 0, 0, gain / temperature))
        return other, ratio(gain, jnp.ptp(matrix) * jnp.maximum(degree, degree[other]))

    def play(strategies: Array, given: tuple) -> tuple[Array, Play]:
        draws, drawn, redrawn = given
        met = weights @ jax.nn.one_hot(strategies, len(matrix), dtype=float)
        payoffs = (met * matrix[strategies]).sum(axis=1)
        other, chance = imitation(payoffs, draws[0])
        copies = (draws[1] < chance) & (degree > 0)
        following = jnp.where(copies, strategies[other], strategies)
        return jnp.where(redrawn, drawn, following), Play(strategies, payoffs)

    draws = jax.random.uniform(key, (len(afresh), 3, len(weights)), float)
    drawn = (draws[:, 2] * len(matrix)).astype(int)
    first = drawn[-1] if start is None else start.astype(int)
    return jax.lax.scan(play, first, (draws[:, :2], drawn, afresh))[1]
