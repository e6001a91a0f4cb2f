"""Solving a tall problem through a square one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import triangularise
from ._problem import Problem, Terms
from ._solve import Result, solve

_GRAM_ERROR = 1e-8  # the most that a Gram matrix may cost the coefficients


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

    def again(carry: tuple[Result, Array]) -> Array:
        result, count = carry
        sound = result.certified & (shift * result.condition**2 < _GRAM_ERROR)
        return (count == 0) | ((count == 1) & ~sound)

    def step(carry: tuple[Result, Array]) -> tuple[Result, Array]:
        last, count = carry
        small = jax.lax.cond(
            count == 0,
            lambda: _compress_by_gram(problem, shift),
            lambda: compress(problem),
        )
        result = solve(small, jnp.nan_to_num(last.a))
        return result._replace(steps=result.steps + last.steps), count + 1

    start = (Result.guess(a, len(a) + 1), jnp.array(0))
    return jax.lax.while_loop(again, step, start)[0]


def _compress_by_gram(problem: Problem, shift: float) -> Problem:
    """Like `compress`, by Cholesky; `shift` keeps dependent columns from failing."""
    G, y = problem.G, problem.y
    cross = y @ G
    gram = jnp.block([[G.T @ G, cross[:, None]], [cross[None], (y @ y)[None, None]]])
    squares = jnp.diagonal(gram)
    padding = jnp.where(squares > 0, shift * squares, 1.0)
    R = jnp.linalg.cholesky(gram + jnp.diag(padding), upper=True)
    R = jnp.where(squares[None] > 0, R, 0.0)
    return problem._replace(G=R[:, :-1], y=R[:, -1])
