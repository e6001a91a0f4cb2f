"""Reweighted ℓ1, for the LASSO and for basis pursuit alike."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ._arguments import Failures
from ._problem import Problem, Terms
from ._solution import Solution
from ._solve import Result
from ._transforms import implicit

_KNEE = 0.1  # the share of the largest coefficient at which a weight is halved


def reweighted(
    solve: Callable[[Problem, Terms], Result], problem: Problem, rounds: int
) -> tuple[Solution, Failures]:
    """Solve, and `rounds` more times with less weight on the terms found large."""
    weights = problem.penalty.weights

    def one_round(a: Terms, _: None) -> tuple[Terms, Result]:
        penalty = problem.penalty._replace(weights=weights * _relief(a, weights))
        current = problem._replace(penalty=penalty)
        result = solve(current, a)
        return implicit(current, result.a), result

    a, results = jax.lax.scan(one_round, jnp.zeros_like(weights), length=rounds + 1)
    infeasible = results.infeasible.any()
    failures = {
        "No coefficients within the bounds fit `y` to within `noise`. Raise `noise`, "
        "or use `lasso`.": infeasible,
        "The solver did not reach a certified optimum: `G` may be too ill-conditioned "
        "for double precision. See `.gap`.": ~results.certified.all() & ~infeasible,
    }
    return Solution(a, results.gap[-1], results.steps.sum()), failures


def _relief(a: Terms, weights: Terms) -> Terms:
    knee = _KNEE * jnp.max(jnp.where(weights > 0, jnp.abs(a), 0.0))
    return 1 / (1 + jnp.abs(a) / jnp.where(knee > 0, knee, 1.0))
