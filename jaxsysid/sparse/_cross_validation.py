"""Held-out errors along the LASSO's path, which pivots follow exactly."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core import triangularise
from ._basis import Basis
from ._compression import compress, is_tall
from ._pivoting import OPTIMAL, Active, activate, pivot
from ._problem import Problem, Scalar, column_scales
from ._transforms import search

# Shares of the largest alpha, in stages: three fine decades, then nine coarse ones.
_SHARES = np.r_[np.logspace(0, -3, 100), np.logspace(-3.1, -12, 90)].reshape(-1, 10)
_FINE_STAGES = 10


class _Fold(NamedTuple):
    """A training problem, and held-out rows `[G y]`, both with scaled columns."""

    problem: Problem
    rows: Scalar
    held_out: Float[Array, "row column"]


def best_share(problem: Problem, largest: Scalar, folds: int) -> tuple[Scalar, Array]:
    """The best alpha as a share of `largest`, and whether the paths converged."""
    alphas = jnp.where(largest > 0, largest, 1.0) * _SHARES
    index, followed = search(functools.partial(_best, folds=folds))(problem, alphas)
    return jnp.asarray(_SHARES.ravel())[index], followed


def best_alpha(problem: Problem, alphas: Array, folds: int) -> tuple[Scalar, Array]:
    """The best of `alphas`, and whether the paths converged."""
    alphas = jnp.sort(alphas, descending=True)
    index, followed = search(functools.partial(_best, folds=folds))(
        problem, alphas[None]
    )
    return alphas[index], followed


def _best(
    problem: Problem, alphas: Float[Array, "stage alpha"], folds: int
) -> tuple[Array, Array]:
    parts = _split(problem, folds)

    def goes_on(carry: tuple) -> Array:
        _, _, followed, in_vain, stage = carry
        return followed & (stage < len(alphas)) & ((stage < _FINE_STAGES) | ~in_vain)

    def one_stage(carry: tuple) -> tuple:
        states, errors, _, _, stage = carry
        states, (found, followed, steps) = jax.lax.map(
            lambda pair: _follow(pair[0], pair[1], alphas[stage]), (parts, states)
        )
        found = jnp.where(followed.all(0), found.sum(0), jnp.inf)
        errors = errors.at[stage].set(found)
        # With no pivots the error is level, and smaller columns may be yet to enter.
        in_vain = (steps > 1).any() & (found[-1] > errors.min())
        # In the coarse stages a path that meets rounding has only come to its end.
        followed = followed.all() | (stage >= _FINE_STAGES)
        return states, errors, followed, in_vain, stage + 1

    errors = jnp.full(alphas.shape, jnp.inf)
    start = (jax.vmap(_start)(parts), errors, jnp.array(True), False, 0)
    _, errors, followed, _, _ = jax.lax.while_loop(goes_on, one_stage, start)
    return jnp.argmin(errors), followed


def _split(problem: Problem, folds: int) -> _Fold:
    """All the folds, stacked. Rows of zeros make their shapes equal."""
    rows = len(problem.G)
    sizes = rows // folds + (np.arange(folds) < rows % folds)
    offsets = np.arange(sizes[0])[None]
    index = (np.cumsum(sizes) - sizes)[:, None] + offsets
    index = np.where(offsets < sizes[:, None], index, rows)
    table = jnp.column_stack([problem.G, problem.y])
    blocks = table.at[index].get(mode="fill", fill_value=0)
    if is_tall(blocks[0]):
        blocks = jax.lax.map(triangularise, blocks)

    def one(fold: Array) -> _Fold:
        rest = blocks[(fold + np.arange(1, folds)) % folds].reshape(-1, table.shape[1])
        training = compress(problem._replace(G=rest[:, :-1], y=rest[:, -1]))
        scale, size = column_scales(training.G), jnp.asarray(sizes, float)[fold]
        held_out = blocks[fold] / (jnp.append(scale, 1.0) * jnp.sqrt(size))[None]
        return _Fold(training.rescale(scale), rows - size, held_out)

    return jax.lax.map(one, jnp.arange(folds))


def _start(fold: _Fold) -> Active:
    rows, terms = fold.problem.G.shape
    basis = Basis.empty(rows, terms)
    return activate(fold.problem, basis, jnp.zeros(terms), jnp.zeros(rows))


def _follow(fold: _Fold, state: Active, alphas: Array) -> tuple[Active, tuple]:
    """The last state, and for each alpha its mean squared error, success and steps."""

    def one(state: Active, alpha: Scalar) -> tuple[Active, tuple]:
        state, face, outcome, steps = pivot(fold.problem, state, fold.rows * alpha)
        a = state.basis.scatter(face.a, state.held)
        residual = fold.held_out @ jnp.append(a, -1.0)
        return state, (residual @ residual, outcome == OPTIMAL, steps)

    return jax.lax.scan(one, state, alphas)
