"""The Koopman matrix on a subspace, what it leaves over, and its eigenvectors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float, Inexact

from ..core import safe_norm


class Pencil(NamedTuple):
    """With Ψ_X orthonormal, ‖(Ψ_Y − zΨ_X)g‖² = ‖(matrix − z)g‖² + ‖leak g‖².

    Coordinates that only pad a static shape are not `active`.
    """

    matrix: Inexact[Array, "rank rank"]
    leak: Inexact[Array, "_ rank"]
    active: Bool[Array, " rank"]


def form_pencil(
    before: Inexact[Array, "row rank"],
    after: Inexact[Array, "row rank"],
    active: Bool[Array, " rank"],
) -> Pencil:
    """From the pairs, in coordinates in which `before` is orthonormal."""
    matrix = before.conj().T @ after
    return Pencil(matrix, after - before @ matrix, active)


def eigenpairs(
    matrix: Inexact[Array, "rank rank"], active: Bool[Array, " rank"]
) -> tuple[Complex[Array, " rank"], Complex[Array, "rank rank"]]:
    """Eigenvalues and unit right eigenvectors, the slowest to decay first.

    The `active` coordinates must lead; as many modes do. The rest have eigenvalue 0.
    """
    # Repeated eigenvalues have no derivative, so the padding gets distinct ones.
    padding = jnp.where(active, 0, -jnp.pi - jnp.arange(len(active)))
    matrix = jnp.where(jnp.isfinite(matrix), matrix, 0) + jnp.diag(padding)
    values, vectors = jax.lax.linalg.eig(
        matrix, compute_left_eigenvectors=False, enable_eigvec_derivs=True
    )
    padded = jnp.sum(abs(vectors) ** 2, axis=0, where=active[:, None]) < 0.5
    order = slowest_first(values, ~padded)
    return jnp.where(active, values[order], 0), vectors[:, order]


def slowest_first(
    values: Complex[Array, " rank"], active: Bool[Array, " rank"]
) -> Array:
    """The order of modes: by decay, then by frequency, and the padding last."""
    values = jax.lax.stop_gradient(values)
    # Rounding keeps conjugates together, and neutral modes in order of frequency.
    modulus, angle = jnp.round(abs(values), 12), jnp.angle(values)
    return jnp.lexsort((-angle, jnp.round(abs(angle), 12), -modulus, ~active))


def residual_norms(
    before: Inexact[Array, "row mode"],
    after: Inexact[Array, "row mode"],
    eigenvalues: Complex[Array, " mode"],
) -> Float[Array, " mode"]:
    """‖φ(y) − λφ(x)‖ / ‖φ(x)‖, from each eigenfunction's values on the pairs."""
    size = safe_norm(before, axis=0)
    misfit = safe_norm(after - before * eigenvalues[None], axis=0)
    return jnp.where(size > 0, misfit / jnp.where(size > 0, size, 1), jnp.inf)
