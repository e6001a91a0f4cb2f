"""A truncated SVD whose derivative needs a gap only at the cut."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact


class Singular(NamedTuple):
    """A thin SVD, `left * values @ right*`, that carries no derivative."""

    left: Inexact[Array, "row k"]
    values: Float[Array, " k"]
    right: Inexact[Array, "column k"]


def singular(matrix: Inexact[Array, "row column"]) -> Singular:
    """The thin SVD; zeros if the matrix is not finite, which can stall LAPACK."""
    matrix = jax.lax.stop_gradient(matrix)
    matrix = jnp.where(jnp.isfinite(matrix).all(), matrix, 0)
    left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
    return Singular(left, values, right.conj().T)


@jax.custom_jvp
def leading_subspace(
    matrix: Inexact[Array, "row column"], svd: Singular, keep: Bool[Array, " size"]
) -> Inexact[Array, "column size"]:
    """The right singular vectors marked in `keep`, and zero columns for the others.

    The derivative moves their span and leaves out rotations within it, which are
    infinite where singular values meet. `svd` may omit zero rows at the matrix's foot.
    """
    return svd.right[:, : len(keep)] * keep[None]


@leading_subspace.defjvp
def _leading_subspace_jvp(
    primals: tuple[Array, Singular, Array], tangents: tuple[Array, Singular, Array]
) -> tuple[Array, Array]:
    matrix, svd, keep = primals
    left, values, right = svd
    size, change = len(keep), tangents[0][: len(left)]
    kept = jnp.where(keep, values[:size], 1)[None]
    pulled = change.conj().T @ left[:, :size]
    inside = right.conj().T @ pulled
    pushed = left.conj().T @ (change @ right[:, :size])
    gaps = kept**2 - values[:, None] ** 2
    across = ~jnp.pad(keep, (0, len(values) - size))[:, None] & (gaps > 0)
    mixing = (kept * inside + values[:, None] * pushed) / jnp.where(across, gaps, 1)
    tangent = right @ (mixing * across) + (pulled - right @ inside) / kept
    return leading_subspace(matrix, svd, keep), tangent * keep[None]
