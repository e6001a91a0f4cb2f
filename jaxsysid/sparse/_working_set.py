"""A wide LASSO, solved on a few columns at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array

from ._certificate import Point, certify
from ._problem import Problem, Terms, column_scales
from ._proximal import descend
from ._solve import Result, solve

_ROUNDS = 12
_CONTINUATION = 0.07  # the share to which the penalty falls in one round
_INDEPENDENT = 0.01  # the least share of a column that others may leave unexplained


class _Progress(NamedTuple):
    result: Result
    c: Terms
    sound: Array
    rounds: Array


def working_sizes(G: Array) -> list[int]:
    """The sizes of the working sets that pay, in the order in which they are tried."""
    rows, terms = G.shape
    size = max(64, rows // 4)
    return [each for each in (size, 4 * size) if 3 * each <= terms and each <= 2 * rows]


def solve_wide(problem: Problem, a: Terms) -> Result:
    """Try working sets, then all the columns if the support is too hard."""
    G, y, penalty, _ = problem
    a = jnp.clip(a, penalty.lower, penalty.upper)
    u = jax.lax.cond(a.any(), lambda: y - G @ a, lambda: y)
    start = Result.guess(a, len(y))._replace(u=u)
    progress = _Progress(start, u @ G, jnp.array(True), jnp.array(0))
    for size in working_sizes(G):
        progress = _iterate(problem, progress._replace(rounds=jnp.array(0)), size)
    last = progress.result

    def in_full() -> Result:
        result = solve(problem, last.a)
        return result._replace(steps=result.steps + last.steps)

    return jax.lax.cond(last.certified, lambda: last, in_full)


def _iterate(problem: Problem, progress: _Progress, size: int) -> _Progress:
    def promising(progress: _Progress) -> Array:
        result, _, sound, rounds = progress
        roomy = problem.penalty.is_free(result.a).sum() < 0.8 * size
        return ~result.certified & sound & roomy & (rounds < _ROUNDS)

    return jax.lax.while_loop(promising, lambda x: _round(problem, x, size), progress)


def _round(problem: Problem, progress: _Progress, size: int) -> _Progress:
    """Solve for the most wanted terms, and check the answer against all of them."""
    last, penalty = progress.result, problem.penalty
    terms, factor = _most_wanted(problem, last.a, progress.c, size)
    columns = problem.G.at[:, terms].get(mode="promise_in_bounds")
    scale, part = column_scales(columns), penalty.take(terms)
    part = part._replace(weights=factor * part.weights)
    small = Problem(columns, last.u + columns @ last.a[terms], part).rescale(scale)
    a, _, steps = descend(small, last.a[terms] * scale)
    a, sound = jax.lax.cond(
        factor == 1, lambda: _polish(small, a), lambda: (a, jnp.array(True))
    )
    u = small.y - small.G @ a
    point = Point(last.a.at[terms].set(a / scale), u, u, u @ problem.G)
    scales = jnp.zeros_like(last.a).at[terms].set(scale)
    gap, certified = certify(problem, point, scales)
    result = last._replace(
        a=point.a, u=u, gap=gap, certified=certified & sound, steps=last.steps + steps
    )
    return _Progress(result, point.c, sound, progress.rounds + 1)


def _most_wanted(
    problem: Problem, a: Terms, c: Terms, size: int
) -> tuple[Array, Array]:
    """The free terms and the worst violators, and a factor that keeps them sparse."""
    penalty = problem.penalty
    least, most = penalty.correlations(a)
    violation = jnp.maximum(c - most, least - c)
    excess = jnp.where(penalty.weights > 0, violation / penalty.weights, 0.0)
    score = jnp.where(penalty.is_free(a), jnp.inf, violation / jnp.max(jnp.abs(c)))
    _, terms = jax.lax.top_k(score.astype(jnp.float32), size)  # float64 would sort all
    factor = _CONTINUATION * (1 + excess.max())
    return terms, jnp.where(factor > 2, factor, 1.0)  # less is not worth a round


def _polish(problem: Problem, a: Terms) -> tuple[Terms, Array]:
    """The optimum on the support of `a` if it keeps the signs, and whether the normal
    equations are sound there."""
    G, y, penalty, _ = problem
    free, slopes = penalty.is_free(a), jnp.sign(a) * penalty.weights
    gram = jnp.where(free[:, None] & free[None], G.T @ G, jnp.eye(len(a)))
    factor = jnp.linalg.cholesky(gram, symmetrize_input=False)
    gradient = jnp.where(free, (y - G @ a) @ G - slopes, 0.0)
    exact = a + cho_solve((factor, True), gradient)
    sound = (jnp.diagonal(factor) > _INDEPENDENT).all()
    kept = ~free | (exact == jnp.clip(exact, *penalty.coefficients(slopes)))
    return jnp.where(sound & kept.all(), exact, a), sound
