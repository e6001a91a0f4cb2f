"""Sequentially thresholded least squares."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..core import Status, as_inexact, triangularise
from ._solution import Solution


def stlsq(G: ArrayLike, y: ArrayLike, threshold: ArrayLike) -> Solution:
    """Fit by least squares, drop coefficients below `threshold`, and repeat."""
    return _stlsq(as_inexact(G, "G"), as_inexact(y, "y"), threshold)


@jax.jit
def _stlsq(G: Array, y: Array, threshold: Array) -> Solution:
    terms = G.shape[1]
    joined = triangularise(jnp.column_stack([G, y]))[:terms]
    scale = jnp.linalg.norm(jax.lax.stop_gradient(joined[:, :terms]), axis=0)
    scale = jnp.where(scale > 0, scale, 1)

    def fit(matrix: Array, target: Array, keep: Array) -> Array:
        factor = keep / scale
        return factor * (jnp.linalg.pinv(matrix * factor[None], rtol=1e-13) @ target)

    def solve(target: Array) -> tuple[Array, Array]:
        def step(state: tuple) -> tuple:
            keep, _, steps = state
            fixed = jax.lax.stop_gradient((joined[:, :terms], target))
            large = keep & (jnp.abs(fit(*fixed, keep)) >= threshold)
            return large, (large != keep).any(), steps + 1

        start = (jnp.ones(terms, bool), True, 0)
        keep, _, steps = jax.lax.while_loop(lambda state: state[1], step, start)
        return fit(joined[:, :terms], target, keep), steps

    coefficients, steps = jax.vmap(solve, 1, (1, 0))(joined[:, terms:])
    status = Status.of({"`G` or `y` is not finite.": ~jnp.isfinite(joined).all()})
    return Solution(
        coefficients.reshape(terms, *y.shape[1:]),
        jnp.zeros(y.shape[1:]),
        steps.reshape(y.shape[1:]),
        status,
    )
