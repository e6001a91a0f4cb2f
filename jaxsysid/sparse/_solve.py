"""The shared solver: proximal gradient, then pivots, until a certificate holds."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ._basis import Basis, Slots
from ._certificate import Point, certify
from ._pivoting import UNBOUNDED, Active, activate, pivot
from ._problem import ROUNDING, Problem, Rows, Scalar, Terms, column_scales, norm
from ._proximal import descend

_CONSISTENT = 1e-9  # equations that agree to this share of `y` count as consistent
_ATTEMPTS = 6
# Where its columns are more alike than this, a first-order support is mostly wrong.
_FIRST_CONDITION = 30.0


class Result(NamedTuple):
    """Coefficients and a dual point, with what they certify."""

    a: Terms
    u: Rows
    gap: Scalar
    certified: Array
    infeasible: Array
    steps: Array
    condition: Scalar

    @classmethod
    def guess(cls, a: Terms, rows: int) -> Self:
        """Coefficients that nothing certifies yet."""
        zero, no = jnp.zeros(()), jnp.array(False)
        return cls(a, jnp.zeros(rows), zero, no, no, jnp.array(0), zero)


def solve(problem: Problem, a: Terms) -> Result:
    """Solve from the guess `a`."""
    scale = column_scales(problem.G)
    problem = problem.rescale(scale)
    a, u, steps = descend(problem, a * scale)

    def unfinished(carry: tuple) -> Array:
        result, _, count = carry
        # Only a fresh factorisation is trusted to prove that there is no solution.
        settled = result.certified | (result.infeasible & (count > 1))
        return ~settled & (count < _ATTEMPTS)

    def attempt(carry: tuple) -> tuple:
        # Later attempts clear the rounding that updates have left in the basis.
        last, noise, count = carry
        condition = jnp.where(count == 0, _FIRST_CONDITION, 1e13)
        return *_finish(problem._replace(noise=noise), last, condition), count + 1

    start = Result.guess(a, len(u))._replace(u=u, steps=steps)
    result, _, _ = jax.lax.while_loop(unfinished, attempt, (start, problem.noise, 0))
    return result._replace(a=result.a / scale)


def _finish(
    problem: Problem, last: Result, condition: Scalar
) -> tuple[Result, Scalar | None]:
    """Pivot from `last` to the optimum. Also gives the noise bound for another try."""
    priority = jnp.where(problem.penalty.is_free(last.a), jnp.abs(last.a), 0.0)
    basis = Basis.of(problem.G, priority, condition)
    state = activate(problem, basis, last.a, last.u)
    state, face, outcome, steps = pivot(problem, state, jnp.ones(()))
    a, u = _polish(problem, state, face.a)
    point = Point(a, problem.y - problem.G @ a, u, u @ problem.G)
    gap, certified = certify(problem, point, 1.0)
    infeasible, noise = (outcome == UNBOUNDED) & ~certified, problem.noise
    if noise is not None:
        needed = 2 * norm(face.remainder)
        forgiven = infeasible & (needed <= _CONSISTENT * norm(problem.y))
        infeasible, noise = infeasible & ~forgiven, jnp.where(forgiven, needed, noise)
    condition = jnp.linalg.norm(state.basis.T)
    return Result(
        a, u, gap, certified, infeasible, last.steps + steps, condition
    ), noise


def _polish(problem: Problem, state: Active, a: Slots) -> tuple[Terms, Rows]:
    """A step of iterative refinement, then exact levels for terms that round to one."""
    (G, y, penalty, noise), basis = problem, state.basis
    u = state.u + (basis.gather(state.goal - state.u @ G) @ basis.T) @ basis.Q
    residual = y - G @ basis.scatter(a, state.held)
    strength = 1.0 if noise is None else jnp.where(norm(u) > 0, noise / norm(u), 0.0)
    a = a + basis.T @ (basis.Q @ (residual - strength * u))
    error = ROUNDING * (norm(y) + norm(a)) * basis.sensitivities()
    least, most = penalty.take(basis.terms).coefficients(basis.gather(state.goal))
    a = jnp.where(jnp.abs(a) < error, 0.0, a)
    a = jnp.where(a < least + error, least, jnp.where(a > most - error, most, a))
    return basis.scatter(a, state.held), u
