"""Simulating nodes that switch between two states."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from ..core import Array, as_count, is_traced, ratio, require_memory
from ._arguments import parameter, read_key, read_number, read_start, restarts
from ._graphs import as_matrix

Nodes = Float[Array, " node"]


@final
class Voter(eqx.Module):
    """Copy a random neighbour, or with probability `noise` toss a coin."""

    noise: Float[ArrayLike, "*node"] = parameter("noise", 0.1, most=1)

    def __call__(self, state: Nodes, active: Nodes, degree: Nodes) -> Nodes:
        return self.noise / 2 + (1 - self.noise) * ratio(active, degree, state)


@final
class SIS(eqx.Module):
    """An epidemic. Each infected neighbour infects with probability `infection`.

    The infected recover with probability `recovery`, and infection comes from outside
    with probability `spontaneous`, which keeps the epidemic from dying out.
    """

    infection: Float[ArrayLike, "*node"] = parameter("infection", 0.2, most=1)
    recovery: Float[ArrayLike, "*node"] = parameter("recovery", 0.5, most=1)
    spontaneous: Float[ArrayLike, "*node"] = parameter("spontaneous", 0.01, most=1)

    def __call__(self, state: Nodes, active: Nodes, degree: Nodes) -> Nodes:
        spared = (1 - self.spontaneous) * (1 - self.infection) ** active
        return jnp.where(state == 1, 1 - self.recovery, 1 - spared)


@final
class Glauber(eqx.Module):
    """The kinetic Ising model: 1/(1 + exp(−2βh)), for h = Σ_j w_ij (2 s_j − 1)."""

    beta: Float[ArrayLike, "*node"] = parameter("beta", 0.15)

    def __call__(self, state: Nodes, active: Nodes, degree: Nodes) -> Nodes:
        return jax.nn.sigmoid(2 * self.beta * (2 * active - degree))


@final
class Majority(eqx.Module):
    """Follow most neighbours, or with probability `noise` go against them."""

    noise: Float[ArrayLike, "*node"] = parameter("noise", 0.25, most=1)

    def __call__(self, state: Nodes, active: Nodes, degree: Nodes) -> Nodes:
        return 0.5 + (0.5 - self.noise) * jnp.sign(2 * active - degree)


@final
class Threshold(eqx.Module):
    """Be active if more than a `share` of the neighbours are; `noise` reverses that."""

    share: Float[ArrayLike, "*node"] = parameter("share", 0.5, most=1)
    noise: Float[ArrayLike, "*node"] = parameter("noise", 0.25, most=1)

    def __call__(self, state: Nodes, active: Nodes, degree: Nodes) -> Nodes:
        return jnp.where(active > self.share * degree, 1 - self.noise, self.noise)


def simulate_binary_states(
    graph: Any,
    rule: Callable[[Nodes, Nodes, Nodes], Nodes],
    steps: int,
    *,
    key: PRNGKeyArray,
    start: Any = None,
    redraw: int | None = None,
    updating: ArrayLike = 1.0,
) -> Int[Array, "time node"]:
    """States of 0 and 1 at `steps` times, the first of which is the start.

    Args:
        graph: A matrix or graph, as for `as_matrix`.
        rule: `Voter()`, `SIS()`, `Glauber()`, `Majority()`, `Threshold()`, or any
            function `(state, active, degree)` that gives each node's probability of
            being 1 next. `active` is Σ_j w_ij s_j, and `degree` is Σ_j w_ij.
        start: The first states; by default each is a coin's toss.
        redraw: Toss every state afresh after each run of this many steps.
        updating: The probability that a node follows the rule in a step.

    >>> ring, key = np.roll(np.eye(3), 1, axis=0), jax.random.key(0)
    >>> simulate_binary_states(ring, Voter(0), 3, key=key, start=[1, 0, 0])
    Array([[1, 0, 0],
           [0, 1, 0],
           [0, 0, 1]], dtype=int64)
    """
    weights, steps = as_matrix(graph), as_count(steps, "steps", minimum=1)
    if isinstance(rule, type) or not callable(rule):
        raise TypeError(f"`rule` must be a rule such as `Voter()`, not {rule!r}.")
    require_memory(24 * steps * len(weights), "The record", "Take fewer `steps`.")
    states = _run(
        weights,
        rule,
        read_key(key),
        read_start(start, len(weights), 2),
        restarts(steps, redraw),
        read_number(updating, "updating", most=1),
    )
    if not is_traced(states) and np.asarray(states)[-1].min() < 0:
        raise ValueError(
            "`rule` gave a probability outside [0, 1]. Check the weights of `graph`."
        )
    return states


@eqx.filter_jit
def _run(
    weights: Array,
    rule: Callable,
    key: Array,
    start: Array | None,
    afresh: Array,
    updating: Array,
) -> Array:
    """The states. A node whose probability was not one is marked −1 from then on."""
    degree = weights.sum(axis=1)

    def step(state: Array, given: tuple) -> tuple[Array, Array]:
        draws, tossed = given
        chance = rule(state, weights @ state, degree)
        valid = (jnp.abs(chance - 0.5) <= 0.5 + 1e-9) & (state >= 0)
        chance = jnp.where(tossed, 0.5, updating * chance + (1 - updating) * state)
        return jnp.where(valid, draws < chance, -1.0), state.astype(int)

    draws = jax.random.uniform(key, (len(afresh), len(weights)), float)
    first = (draws[-1] < 0.5) * 1.0 if start is None else start
    return jax.lax.scan(step, first, (draws, afresh))[1]
