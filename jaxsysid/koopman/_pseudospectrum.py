"""The least residual at many points: σ_min of the pencil `[K − zI; R]`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ..core import is_traced, progress, round_up
from ._lanczos import least_singular_values, schur_form
from ._lifting import TILE
from ._pencil import Pencil
from ._sweep import window

# Below this rank, an SVD a point takes less time than compiling anything cleverer.
_SMALL = 64
# Rows of R to use and Lanczos steps to take, in turn, on the points still in doubt.
_ROUNDS = ((8, 6), (32, 30), (128, 60))


def least_residuals(
    pencil: Pencil, points: Complex[Array, " point"]
) -> Float[Array, " point"]:
    """From one Schur form where the pencil is large and concrete, else by SVDs."""
    if is_traced(pencil, points) or len(pencil.matrix) <= _SMALL:
        return _by_svd(pencil, points)
    if pencil.matrix.dtype.kind != "c":
        points = points.real + 1j * abs(points.imag)
    points, inverse = np.unique(points, return_inverse=True)  # pyright: ignore[reportAssignmentType]
    rank = int(np.sum(pencil.active))
    form = schur_form(*(np.asarray(part)[:rank, :rank] for part in pencil[:2]))
    values = np.full(len(points), np.nan)
    doubtful = np.flatnonzero(np.isfinite(points))
    for rows, steps in _ROUNDS:
        size = min(round_up(max(len(doubtful), 1)), round_up(TILE // 4 // rank // 4))
        settled = np.zeros(len(points), bool)
        for start in progress(range(0, len(doubtful), size), "Pseudospectrum"):
            batch = doubtful[start : start + size]
            found = least_singular_values(
                form, window(points[batch], 0, size), rows, steps
            )
            values[batch], settled[batch] = (np.asarray(x)[: len(batch)] for x in found)
        doubtful = doubtful[~settled[doubtful]]
    for index in progress(doubtful, "Pseudospectrum"):
        values[index] = _by_svd(pencil, points[index, None])[0]
    return jax.device_put(values[inverse])


@jax.jit
def _by_svd(pencil: Pencil, points: Complex[Array, " point"]) -> Float[Array, " point"]:
    matrix, leak, active = pencil
    bound = jnp.linalg.norm(matrix) + jnp.linalg.norm(leak)

    def least(point: Array) -> Array:
        # The padding's singular values are put above all the others.
        shift = jnp.where(active, point, 1 + bound + abs(point))
        stacked = jnp.concatenate([matrix - jnp.diag(shift), leak])
        finite = jnp.isfinite(stacked).all()
        values = jnp.linalg.svd(jnp.where(finite, stacked, 0), compute_uv=False)
        return jnp.where(finite, values[-1], jnp.nan)

    return jax.lax.map(least, points, batch_size=max(TILE // 4 // matrix.size, 1))
