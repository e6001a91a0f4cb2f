"""The LASSO, at a given penalty or a cross-validated one."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..core import as_count, as_inexact
from ._arguments import (
    Checked,
    Failures,
    each_target,
    failures_of,
    read_penalty,
    read_per_target,
    read_regression,
)
from ._compression import is_tall, solve_tall
from ._cross_validation import best_alpha, best_share
from ._problem import Penalty, Problem, Scalar, Terms
from ._reweighting import reweighted
from ._solution import Solution
from ._solve import Result, solve
from ._transforms import search
from ._working_set import solve_wide, working_sizes


def lasso(
    G: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    reweight: int = 0,
) -> Solution:
    """Minimise ‖Ga − y‖²/(2M) + alpha Σ weights·|a| over lower ≤ a ≤ upper.

    M is the number of rows. There is no intercept and no hidden scaling, as in
    scikit-learn's `Lasso(alpha, fit_intercept=False)`.

    Args:
        G: A real matrix `(row, term)`.
        y: `(row,)`, or `(row, target)` for a separate problem in each column.
        alpha: The penalty: a number, or one for each target.
        weights: Each term's share of the penalty, 1 by default; 0 leaves it free. Like
            the bounds, it is a number, `(term,)` or `(term, target)`.
        lower: The least value of each coefficient.
        upper: The greatest value of each coefficient.
        reweight: The number of further solves, each with `weights / (1 + |a| / ε)`,
            where `a` is the last solution and ε a tenth of its largest penalised
            entry. Large coefficients then shrink less, and small ones drop out.

    >>> print(lasso([[1, 0], [0, 1]], [3, 0.5], alpha=0.5).coefficients)
    [2. 0.]
    """
    G, y = read_regression(G, y, real=True)
    alpha = read_per_target(alpha, "alpha", y)
    penalty = read_penalty(weights, lower, upper, G, y)
    return _lasso(G, y, alpha, penalty, as_count(reweight, "reweight")).unwrap()


def lasso_cv(
    G: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    reweight: int = 0,
    folds: int = 5,
    alphas: ArrayLike | None = None,
) -> Solution:
    """`lasso`, at the `.alpha` whose mean squared error on held-out rows is least.

    Each target has its own alpha. It is chosen before any reweighting, and the other
    arguments are those of `lasso`.

    Args:
        folds: The number of held-out blocks. Each is a run of neighbouring rows, so
            that a time series is not tested on its neighbours. Shuffle sorted rows.
        alphas: The candidates. By default, 100 fall through three decades from the
            least alpha that keeps every penalised term out, as in scikit-learn. Up to
            nine more decades follow, until the support changes and the error rises.

    >>> G = jax.random.normal(jax.random.key(0), (40, 4))
    >>> print(lasso_cv(G, 2 * G[:, 1]).coefficients.round(6))
    [0. 2. 0. 0.]
    """
    G, y = read_regression(G, y, real=True)
    penalty = read_penalty(weights, lower, upper, G, y)
    rounds, folds = as_count(reweight, "reweight"), as_count(folds, "folds", 2)
    if folds > len(G):
        raise ValueError(
            f"`folds` is {folds}, but `G` has only {len(G)} rows to hold out. Use "
            "fewer folds, or `lasso`."
        )
    if alphas is not None:
        alphas = candidates = as_inexact(alphas, "alphas")
        if candidates.ndim != 1 or not candidates.size or candidates.dtype.kind == "c":
            raise ValueError("`alphas` must be a list of one or more real numbers.")
    weighted = weights is not None
    return _lasso_cv(G, y, penalty, alphas, rounds, folds, weighted).unwrap()


@functools.partial(jax.jit, static_argnames="rounds")
def _lasso(G: Array, y: Array, alpha: Array, penalty: Penalty, rounds: int) -> Checked:
    def one(
        target: Array, options: tuple[Scalar, Penalty]
    ) -> tuple[Solution, Failures]:
        return _fit(Problem(G, target, options[1]), options[0], rounds)

    mistakes = failures_of(G, y, penalty, alpha=alpha)
    return each_target(one, y, (alpha, penalty), mistakes)


@functools.partial(jax.jit, static_argnames=("rounds", "folds", "weighted"))
def _lasso_cv(
    G: Array,
    y: Array,
    penalty: Penalty,
    alphas: Array | None,
    rounds: int,
    folds: int,
    weighted: bool,
) -> Checked:
    def one(target: Array, penalty: Penalty) -> tuple[Solution, Failures]:
        problem = Problem(G, target, penalty)
        if alphas is None:
            largest = _largest_alpha(problem, weighted)
            share, followed = best_share(problem, largest, folds)
            alpha = share * largest
        else:
            alpha, followed = best_alpha(problem, alphas, folds)
        solution, failures = _fit(problem, alpha, rounds)
        return solution, failures | {"A fold's path did not converge.": ~followed}

    mistakes = failures_of(G, y, penalty)
    if alphas is not None:
        valid = (alphas > 0) & (alphas < jnp.inf)
        mistakes["`alphas` must be positive and finite."] = ~valid.all()
    return each_target(one, y, penalty, mistakes)


def _largest_alpha(problem: Problem, weighted: bool) -> Scalar:
    """An alpha at which only the unpenalised terms leave their rest."""
    G, y, penalty, _ = problem
    penalised, a = penalty.weights > 0, penalty.rest
    if weighted:
        lower, upper = (jnp.where(penalised, a, bound) for bound in penalty[1:])
        pinned = problem._replace(penalty=Penalty(penalty.weights, lower, upper))
        a = reweighted(_minimise, pinned, 0)[0].coefficients
    c = (y - G @ a) @ G
    movable = penalised & jnp.where(c > 0, a < penalty.upper, a > penalty.lower)
    ratios = jnp.abs(c) / jnp.where(movable, penalty.weights, jnp.inf)
    return jnp.max(ratios) / len(G)


def _fit(problem: Problem, alpha: Scalar, rounds: int) -> tuple[Solution, Failures]:
    rows, penalty = len(problem.G), problem.penalty
    penalty = penalty._replace(weights=rows * alpha * penalty.weights)
    solution, failures = reweighted(
        _minimise, problem._replace(penalty=penalty), rounds
    )
    gap = jnp.asarray(solution.gap) / rows
    return dataclasses.replace(solution, gap=gap, alpha=alpha), failures


@search
def _minimise(problem: Problem, a: Terms) -> Result:
    if is_tall(problem.G):
        return solve_tall(problem, a)
    return solve_wide(problem, a) if working_sizes(problem.G) else solve(problem, a)
