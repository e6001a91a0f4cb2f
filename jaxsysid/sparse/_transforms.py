"""How the solvers' loops behave under `vmap` and `grad`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from ..core import one_by_one
from ._problem import Problem, Terms


def search(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a loop of data-dependent length, which derivatives do not enter."""
    return functools.wraps(loop)(functools.partial(one_by_one, loop))


@jax.custom_jvp
def implicit(problem: Problem, a: Terms) -> Terms:
    """The solution `a` of `problem`, with the derivatives that optimality implies."""
    return a


@implicit.defjvp
def _implicit_jvp(primals: tuple, tangents: tuple) -> tuple[Terms, Terms]:
    problem, a = primals
    _, tangent = jax.jvp(lambda p: _on_face(p, a), (problem,), (tangents[0],))
    return implicit(problem, a), tangent


def _on_face(problem: Problem, a: Terms) -> Terms:
    """The solution in closed form, given the free terms of `a` and their signs."""
    G, y, penalty, noise = problem
    free = penalty.is_free(a)
    bound = jnp.where(a == penalty.lower, penalty.lower, penalty.upper)
    held = jnp.where(free | (a == 0), 0.0, bound)
    terms = jnp.argsort(~free)[: min(G.shape)]
    used = free[terms]
    # Unit vectors in further rows keep the unused columns independent.
    columns = jnp.where(used[None], G[:, terms], 0.0)
    Q, R = jnp.linalg.qr(jnp.concatenate([columns, jnp.diag(1.0 - used)]))
    Q, target = Q[: len(G)], y - G @ held
    coordinates = target @ Q
    slopes = jnp.where(used, (jnp.sign(a) * penalty.weights)[terms], 0.0)
    pull = solve_triangular(R, slopes, trans="T")
    if noise is not None:
        pull = pull * _multiplier(noise, target - Q @ coordinates, pull)
    values = solve_triangular(R, coordinates - pull)
    return held.at[terms].add(jnp.where(used, values, 0.0))


def _multiplier(noise: Array, remainder: Array, pull: Array) -> Array:
    """The λ at which the residual's norm is the noise bound."""
    room, size = noise**2 - remainder @ remainder, pull @ pull
    binds = (room > 0) & (size > 0)
    ratio = jnp.where(binds, room, 1.0) / jnp.where(binds, size, 1.0)
    return jnp.where(binds, jnp.sqrt(ratio), 0.0)
