"""Linear algebra whose derivatives stay finite at the edge of rank."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact


@jax.custom_jvp
def triangularise(matrix: Inexact[Array, "row column"]) -> Inexact[Array, "_ column"]:
    """The factor R of a QR factorisation: a short stand-in for a tall matrix.

    The derivative holds Q fixed. That is exact for any result that depends on the
    matrix through its columns' inner products, as least squares does, and is finite at
    any rank. The tangent is not triangular, so do not differentiate a triangular solve
    with R.
    """
    return jnp.linalg.qr(matrix, mode="r")


@triangularise.defjvp
def _triangularise_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(primals[0])
    return r, q.conj().T @ tangents[0]


def safe_norm(x: Inexact[Array, "..."], axis: int | None = None) -> Float[Array, "..."]:
    """The Euclidean norm, with derivative 0 where it is 0."""
    square = jnp.sum(jnp.real(x * jnp.conj(x)), axis=axis)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
