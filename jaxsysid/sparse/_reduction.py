"""Solving a tall or a wide problem through a small one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import triangularise
from ._problem import Problem, Terms, column_scales
from ._solve import Result, certify, solve

_GRAM_ERROR = 1e-8  # the most that a Gram matrix may cost the coefficients
_WORKING_ROUNDS = 12


def is_tall(G: Array) -> bool:
    """Whether compressing the rows pays."""
    return len(G) > 2 * (G.shape[1] + 1)


def compress(problem: Problem) -> Problem:
    """The same problem with one more row than terms, if it is tall."""
    if not is_tall(problem.G):
        return problem
    R = triangularise(jnp.column_stack([problem.G, problem.y]))
    return problem._replace(G=R[:, :-1], y=R[:, -1])


def solve_tall(problem: Problem, a: Terms) -> Result:
    """Solve a LASSO through its Gram matrix, or by QR if the support forbids that.

    The Gram matrix is several times faster to form, but squares the condition number.
    Only that of the support matters, which is known after the first solve.
    """
    shift = 8 * np.sqrt(len(a)) * np.finfo(np.float64).eps

    def attempt(first: Array, a: Terms) -> Result:
        small = jax.lax.cond(
            first, lambda: _compress_by_gram(problem, shift), lambda: compress(problem)
        )
        return solve(small, a)

    def again(carry: tuple[Result, Array]) -> Array:
        result, count = carry
        sound = result.certified & (shift * result.condition**2 < _GRAM_ERROR)
        return (count == 0) | ((count == 1) & ~sound)

    def step(carry: tuple[Result, Array]) -> tuple[Result, Array]:
        last, count = carry
        result = attempt(count == 0, jnp.nan_to_num(last.a))
        return result._replace(steps=result.steps + last.steps), count + 1

    return jax.lax.while_loop(again, step, (Result.guess(a, len(a) + 1), 0))[0]


def _compress_by_gram(problem: Problem, shift: float) -> Problem:
    G, y = problem.G, problem.y
    cross = y @ G
    gram = jnp.block([[G.T @ G, cross[:, None]], [cross[None], (y @ y)[None, None]]])
    squares = jnp.diagonal(gram)
    padding = jnp.where(squares > 0, shift * squares, 1.0)
    R = jnp.linalg.cholesky(gram + jnp.diag(padding), upper=True)
    R = jnp.where(squares[None] > 0, R, 0.0)
    return problem._replace(G=R[:, :-1], y=R[:, -1])


def working_size(G: Array) -> int | None:
    """The number of terms in a working set, if one pays."""
    size = max(64, len(G) // 4)
    return size if G.shape[1] >= 4 * size else None


def solve_wide(problem: Problem, a: Terms, size: int) -> Result:
    """Solve a LASSO on working sets of `size` terms, until its support outgrows them."""
    G, y, penalty, _ = problem
    scale = column_scales(G)

    def promising(carry: tuple[Result, Array]) -> Array:
        result, count = carry
        roomy = jnp.sum(penalty.is_free(result.a)) < 0.8 * min(size, len(G))
        return ~result.certified & roomy & (count < _WORKING_ROUNDS)

    def step(carry: tuple[Result, Array]) -> tuple[Result, Array]:
        last, count = carry
        terms = _most_wanted(problem, last, scale, size)
        target = y - G @ last.a.at[terms].set(0.0)
        result = solve(Problem(G[:, terms], target, penalty.take(terms)), last.a[terms])
        a = last.a.at[terms].set(result.a)
        gap, certified = certify(problem, a, result.u, scale)
        steps = last.steps + result.steps
        return result._replace(
            a=a, gap=gap, certified=certified, steps=steps
        ), count + 1

    a = jnp.clip(a, penalty.lower, penalty.upper)
    start = Result.guess(a, len(y))._replace(u=y - G @ a)
    last, _ = jax.lax.while_loop(promising, step, (start, 0))

    def in_full() -> Result:
        result = solve(problem, last.a)
        return result._replace(steps=result.steps + last.steps)

    return jax.lax.cond(last.certified, lambda: last, in_full)


def _most_wanted(problem: Problem, last: Result, scale: Terms, size: int) -> Array:
    """The free terms, then those whose dual constraints are the most violated."""
    c = last.u @ problem.G
    least, most = problem.penalty.correlations(last.a)
    violation = jnp.maximum(c - most, least - c) / (scale * jnp.linalg.norm(last.u))
    score = jnp.where(problem.penalty.is_free(last.a), jnp.inf, violation)
    return jax.lax.top_k(score.astype(jnp.float32), size)[1]  # float64 is a full sort
