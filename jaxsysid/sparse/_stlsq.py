"""Sequentially thresholded least squares."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike

from ..core import triangularise
from ._arguments import (
    Checked,
    Failures,
    each_target,
    failures_of,
    read_per_term,
    read_regression,
)
from ._solution import Solution
from ._transforms import search


def stlsq(G: ArrayLike, y: ArrayLike, threshold: ArrayLike) -> Solution:
    """Fit by least squares, drop the coefficients below `threshold`, and repeat.

    It stops when a fit drops nothing, and `.steps` counts the fits. This is PySINDy's
    `STLSQ(threshold, alpha=0)` run to its end. Where the data do not determine a fit,
    it is the one of least norm for columns of equal length.

    Args:
        G: A real or complex matrix `(row, term)`.
        y: `(row,)`, or `(row, target)` for a separate problem in each column.
        threshold: The least magnitude that is kept, in the coefficients' own units: a
            number, `(term,)` or `(term, target)`.

    >>> print(stlsq([[1, 0], [0, 1]], [3, 0.05], threshold=0.1).coefficients)
    [3. 0.]
    """
    G, y = read_regression(G, y, real=False)
    return _stlsq(G, y, read_per_term(threshold, "threshold", G, y)).unwrap()


@jax.jit
def _stlsq(G: Array, y: Array, threshold: Array) -> Checked:
    mistakes = failures_of(G, y, None, threshold=threshold)
    table, terms = jnp.column_stack([G, y]), G.shape[1]
    if len(table) > table.shape[1]:
        table = triangularise(table)
    norms = jnp.linalg.norm(jax.lax.stop_gradient(table[:, :terms]), axis=0)
    scale = jnp.where(norms > 0, norms, 1.0)
    columns = table[:, :terms] / scale[None]

    def one(target: Array, threshold: Array) -> tuple[Solution, Failures]:
        a, keep, steps = _threshold(columns, target, threshold * scale, norms > 0)
        a = _least_squares(columns, target, keep, a)
        return Solution(a / scale, jnp.zeros(()), steps), {}

    return each_target(
        one, table[:, terms:].reshape(-1, *y.shape[1:]), threshold, mistakes
    )


@search
def _threshold(G: Array, y: Array, threshold: Array, keep: Array) -> tuple:
    def step(carry: tuple) -> tuple:
        _, keep, _, steps = carry
        a = _fit(G, y, keep)
        large = keep & (jnp.abs(a) >= threshold)
        return a, large, (large != keep).any(), steps + 1

    start = (jnp.zeros(len(keep), G.dtype), keep, True, 0)
    a, keep, _, steps = jax.lax.while_loop(lambda carry: carry[2], step, start)
    return a, keep, steps


def _fit(G: Array, y: Array, keep: Array) -> Array:
    """Least squares on the kept columns: by QR, unless they may be dependent."""
    rows, terms = G.shape
    if rows <= terms:
        return _fit_by_svd(G, y, keep)
    # Unit vectors in further rows keep the dropped columns independent.
    table = jnp.column_stack([jnp.where(keep[None], G, 0), y])
    padding = jnp.where(keep[:, None], 0, jnp.eye(terms, terms + 1))
    R = jnp.linalg.qr(jnp.concatenate([table, padding]), mode="r")[:terms]
    inverse = solve_triangular(R[:, :-1], jnp.column_stack([jnp.eye(terms), R[:, -1]]))
    return jax.lax.cond(
        jnp.linalg.norm(inverse[:, :-1]) < 1e10,
        lambda: jnp.where(keep, inverse[:, -1], 0),
        lambda: _fit_by_svd(G, y, keep),
    )


def _fit_by_svd(G: Array, y: Array, keep: Array) -> Array:
    inverse = jnp.linalg.pinv(jnp.where(keep[None], G, 0), rtol=1e-14)
    return jnp.where(keep, inverse @ y, 0)


@jax.custom_jvp
def _least_squares(G: Array, y: Array, keep: Array, a: Array) -> Array:
    """The fit `a` on the kept columns, with its derivatives."""
    return a


@_least_squares.defjvp
def _least_squares_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    G, y, keep, _ = primals
    _, tangent = jax.jvp(lambda G, y: _fit_by_svd(G, y, keep), (G, y), tangents[:2])
    return _least_squares(*primals), tangent
