"""Accelerated proximal gradient: it finds the support, or most of it, cheaply."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from ._problem import Problem, Rows, Scalar, Terms, norm

_ROUND = 10  # steps between looks at the support
_SETTLED = 0.03  # the share of the support that may still change in a round
_BREGMAN = 0.1  # the inner penalty, as a share of that which keeps every term out


class _Iterate(NamedTuple):
    a: Terms
    fit: Rows
    ahead: Terms
    ahead_fit: Rows
    age: Scalar
    lipschitz: Scalar


def descend(problem: Problem, a: Terms) -> tuple[Terms, Rows, Array]:
    """Coefficients, a dual point and the step count, once the support has settled.

    A constraint is met by Bregman iteration: a LASSO whose target gains the residual
    after each round. The columns must have norms near 1.
    """
    if problem.noise is None:
        return _rounds(problem, a, jnp.ones(()))
    whitener = _whitener(problem)
    G, y = whitener @ problem.G, whitener @ problem.y
    mean_weight = jnp.mean(problem.penalty.weights)
    strength = _BREGMAN * jnp.max(jnp.abs(y @ G)) / mean_weight
    strength = jnp.where((strength > 0) & (strength < jnp.inf), strength, 1.0)
    a, u, steps = _rounds(problem._replace(G=G, y=y), a, strength)
    return a, u @ whitener, steps


def _whitener(problem: Problem) -> Array:
    """A matrix that makes the rows orthonormal, if the constraint allows it."""
    identity = jnp.eye(len(problem.G))
    gram = problem.G @ problem.G.T
    gram = gram + (1e-13 * jnp.trace(gram) + 1e-300) * identity
    factor = jnp.linalg.cholesky(jnp.where(problem.noise == 0, gram, identity))
    return solve_triangular(factor, identity, lower=True)


def _rounds(problem: Problem, a: Terms, strength: Scalar) -> tuple[Terms, Rows, Array]:
    # Past this many steps, pivoting from where we are is the cheaper way to finish.
    budget = max(2 * _ROUND, min(problem.G.shape))

    def unsettled(carry: tuple) -> Array:
        _, _, changes, steps = carry
        return (changes > 0) & (steps < budget)

    def one_round(carry: tuple) -> tuple:
        old, residual, _, steps = carry
        target = problem.y if problem.noise is None else problem.y + residual
        inner = problem._replace(y=target)
        new = jax.lax.fori_loop(0, _ROUND, lambda _, x: _step(inner, strength, x), old)
        changes = jnp.sum(
            (jnp.sign(new.a) != jnp.sign(old.a)) - _SETTLED * (new.a != 0)
        )
        return new, _excess(inner, new.fit), changes, steps + _ROUND

    fit = problem.G @ a
    start = _Iterate(a, fit, a, fit, jnp.zeros(()), jnp.ones(()))
    carry = (start, jnp.zeros_like(fit), 1.0, jnp.array(0))
    last, residual, _, steps = jax.lax.while_loop(unsettled, one_round, carry)
    return last.a, residual / strength, steps


def _excess(problem: Problem, fit: Rows) -> Rows:
    """The part of the residual beyond the noise bound."""
    residual = problem.y - fit
    if problem.noise is None:
        return residual
    size = norm(residual)
    return residual * jnp.where(size > problem.noise, 1 - problem.noise / size, 0.0)


def _step(problem: Problem, strength: Scalar, x: _Iterate) -> _Iterate:
    """One FISTA step, with backtracking and adaptive restart.

    The step length follows the curvature met so far, which along sparse directions is
    far below ‖G‖².
    """
    gradient = _excess(problem, x.ahead_fit) @ problem.G
    a = problem.penalty.prox(x.ahead + gradient / x.lipschitz, strength / x.lipschitz)
    fit = problem.G @ a
    move, fit_move = a - x.ahead, fit - x.ahead_fit
    curvature = jnp.minimum((fit_move @ fit_move) / (move @ move), 4.0 * len(a))
    overshot = curvature > x.lipschitz
    a, fit = jnp.where(overshot, x.a, a), jnp.where(overshot, x.fit, fit)
    age = jnp.where(overshot | (move @ (a - x.a) < 0), 0.0, x.age + 1)
    momentum = age / (age + 3)
    return _Iterate(
        a,
        fit,
        a + momentum * (a - x.a),
        fit + momentum * (fit - x.fit),
        age,
        jnp.where(overshot, 1.25 * curvature, x.lipschitz),
    )
