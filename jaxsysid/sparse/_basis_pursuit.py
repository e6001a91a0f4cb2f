"""Basis pursuit, exact or within a noise bound."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..core import as_count
from ._arguments import (
    Checked,
    Failures,
    each_target,
    failures_of,
    read_penalty,
    read_per_target,
    read_regression,
)
from ._compression import compress
from ._problem import Penalty, Problem, Scalar, Terms, column_scales
from ._reweighting import reweighted
from ._solution import Solution
from ._solve import Result, solve
from ._transforms import search


def basis_pursuit(
    G: ArrayLike,
    y: ArrayLike,
    *,
    noise: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    reweight: int = 0,
) -> Solution:
    """Minimise Σ weights·|a| subject to ‖Ga − y‖ ≤ noise and lower ≤ a ≤ upper.

    There is no hidden scaling. `G` may have any shape and rank; if no coefficients meet
    the constraints, `.ok` is false. The other arguments are those of `lasso`.

    Args:
        noise: A bound on the Euclidean norm of the whole residual, about σ√M for M rows
            with errors of size σ. It is a number, or one for each target.

    >>> print(basis_pursuit([[1, 0, 1], [0, 1, 1]], [2, 2]).coefficients.round(12))
    [0. 0. 2.]
    """
    G, y = read_regression(G, y, real=True)
    noise = read_per_target(noise, "noise", y)
    penalty = read_penalty(weights, lower, upper, G, y)
    return _basis_pursuit(G, y, noise, penalty, as_count(reweight, "reweight")).unwrap()


@functools.partial(jax.jit, static_argnames="rounds")
def _basis_pursuit(
    G: Array, y: Array, noise: Array, penalty: Penalty, rounds: int
) -> Checked:
    def one(
        target: Array, options: tuple[Penalty, Scalar]
    ) -> tuple[Solution, Failures]:
        return reweighted(_minimise, Problem(G, target, *options), rounds)

    mistakes = failures_of(G, y, penalty, noise=noise)
    return each_target(one, y, (penalty, noise), mistakes)


@search
def _minimise(problem: Problem, a: Terms) -> Result:
    return solve(compress(_balance_rows(problem)), a)


def _balance_rows(problem: Problem) -> Problem:
    """Give exact equations like sizes, so that the small ones count as much.

    A row at the rounding of the others is taken to be zero, and stays small.
    """
    sizes = column_scales((problem.G / column_scales(problem.G)[None]).T)
    sizes = jnp.where((problem.noise == 0) & (sizes > 1e-14), sizes, 1.0)
    return problem._replace(G=problem.G / sizes[:, None], y=problem.y / sizes)
