"""σ_min of `[K − zI; R]` in O(r²) a point, after one Schur form.

R is nearly of low rank, so the pencil is a square triangular system and a few more
rows, and Woodbury's identity applies its pseudo-inverse. All points share the triangle,
so their solves are matrix products. Lanczos iteration finds the pseudo-inverse's norm.

K − zI alone can be singular where the pencil is not, and Woodbury's identity then
cancels. Adding R's leading rows to K in random directions L cures that: with
T = K + LR, the pencil is `[I, −L; 0, I] [T − zI; R]`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact

_INJECTED = 8
_PARTS, _LEAF = 4, 16
_ACCURACY = 0.003


class SchurForm(NamedTuple):
    """T, L and R in T's Schur basis, with the largest rows of R first."""

    triangle: Complex[Array, "rank rank"]
    injection: Complex[Array, "rank injected"]
    leak: Complex[Array, "rank rank"]
    start: Complex[Array, " rank"]


def schur_form(
    matrix: Inexact[np.ndarray, "rank rank"], leak: Inexact[np.ndarray, "rank rank"]
) -> SchurForm:
    """Factor the pencil. The draws are fixed; the answers do not depend on them."""
    generator = np.random.default_rng(0)
    leak = np.linalg.svd(leak)[0].conj().T @ leak
    injection = np.linalg.qr(generator.standard_normal((len(matrix), _INJECTED)))[0]
    triangle, basis = _complex_schur(matrix + injection @ leak[:_INJECTED])
    start = generator.standard_normal((len(matrix), 2)) @ [1, 1j]
    # Equal blocks let the solves loop. The padding is uncoupled, and starts at zero.
    extra = -len(matrix) % (_PARTS * _LEAF)
    form = (
        np.pad(triangle, (0, extra))
        + np.diag(np.arange(len(matrix) + extra) >= len(matrix)) * np.pi * 1e3j,
        np.pad(basis.conj().T @ injection, ((0, extra), (0, 0))),
        np.pad(leak @ basis, (0, extra)),
        np.pad(start, (0, extra)),
    )
    return SchurForm(*jax.device_put(form))


def _complex_schur(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T and Q in QTQ*. The real form is cheaper; its blocks are then rotated."""
    with jax.default_device(jax.devices("cpu")[0]):  # only LAPACK has a Schur form
        triangle, basis = (np.array(x, complex) for x in jax.lax.linalg.schur(matrix))
    pairs = np.flatnonzero(np.diag(triangle, -1))[:, None] + np.arange(2)[None]
    blocks = triangle[pairs[:, :, None], pairs[:, None, :]]
    rotations = np.linalg.qr(np.linalg.eig(blocks)[1])[0]
    for array, turn in (
        (triangle, rotations),
        (triangle.T, rotations.conj()),
        (basis, rotations),
    ):
        array[:, pairs] = np.einsum("rbi,bij->rbj", array[:, pairs], turn)
    return np.triu(triangle), basis


def least_singular_values(
    form: SchurForm, points: Complex[Array, " point"], rows: int, steps: int
) -> tuple[Float[Array, " point"], Bool[Array, " point"]]:
    """The values from `rows` rows of R and `steps` steps, and which are accurate."""
    return _least(form, points, min(rows, len(form.leak)), steps)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _least(
    form: SchurForm, points: Array, rows: int, steps: int
) -> tuple[Array, Array]:
    triangle, leak = form.triangle, form.leak[:rows]
    rank, count = len(triangle), len(points)
    injection = jnp.pad(form.injection, ((0, 0), (0, rows - _INJECTED)))
    # Reversing both axes of the adjoint makes it upper triangular again.
    adjoint = triangle.conj().T[::-1, ::-1]

    def solve(b: Array) -> Array:
        return _back_substitute(triangle, points, b)

    def solve_adjoint(b: Array, shifts: Array = points) -> Array:
        return _back_substitute(adjoint, shifts.conj(), b[::-1])[::-1]

    # An orthonormal basis of what the pencil's range leaves out, at each point.
    pulled = solve_adjoint(jnp.tile(leak.conj().T, (1, count)), points.repeat(rows))
    pulled = pulled.reshape(rank, count, rows).transpose(1, 0, 2)
    foot = jnp.eye(rows)[None] - injection.conj().T[None] @ pulled
    outside = jnp.linalg.qr(jnp.concatenate([-pulled, foot], axis=1))[0]
    outside = outside.transpose(2, 1, 0)

    def pull(x: Array) -> Array:
        """The adjoint of the pseudo-inverse."""
        head = solve_adjoint(x)
        y = jnp.concatenate([head, injection.conj().T @ head])
        for _ in range(2):  # twice, as the first pass may cancel
            weights = jnp.sum(outside.conj() * y[None], axis=1)
            y -= jnp.sum(outside * weights[:, None], axis=0)
        return y

    def inverse_gram(x: Array) -> Array:
        y = pull(x)
        return solve(y[:rank] + injection @ y[rank:])

    start = jnp.tile(form.start[:, None], (1, count))
    largest, vector, converged = _lanczos(inverse_gram, start, steps)
    # Dropping rows of R bounds the value from below, and any vector does from above.
    leaked = form.leak @ vector
    moved = triangle @ vector - vector * points[None] - injection @ leaked[:rows]
    upper = jnp.linalg.norm(jnp.concatenate([moved, leaked]), axis=0)
    return upper, converged & (upper <= (1 + _ACCURACY) * largest**-0.5 + 3e-14)


def _lanczos(
    operator: Callable[[Array], Array], start: Complex[Array, "rank point"], steps: int
) -> tuple[Float[Array, " point"], Complex[Array, "rank point"], Bool[Array, " point"]]:
    """The largest eigenpair of each of many Hermitian operators, and if it settled."""

    def step(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple]:
        previous, current, beta = carry
        image = operator(current)
        alpha = jnp.sum(current.conj() * image, axis=0).real
        rest = image - alpha[None] * current - beta[None] * previous
        beta = jnp.linalg.norm(rest, axis=0)
        following = rest / jnp.where(beta > 0, beta, 1)[None]
        return (current, following, beta), (alpha, beta, image)

    first = start / jnp.linalg.norm(start, axis=0, keepdims=True)
    carry = jnp.zeros_like(first), first, jnp.zeros(start.shape[1])
    _, (alphas, betas, images) = jax.lax.scan(step, carry, length=steps)
    lower = jax.vmap(lambda a, b: jnp.diag(a) + jnp.diag(b[:-1], -1), 1)(alphas, betas)
    values, vectors = jnp.linalg.eigh(lower, symmetrize_input=False)
    largest, weights = values[:, -1], vectors[:, :, -1].T
    # The image of the Ritz vector is one step better than the vector itself.
    vector = jnp.sum(images * weights[:, None], axis=0)
    vector /= jnp.linalg.norm(vector, axis=0, keepdims=True)
    residual = abs(betas[-1] * weights[-1])
    return largest, vector, residual <= _ACCURACY * (steps / 6) * largest


def _back_substitute(
    triangle: Complex[Array, "rank rank"],
    shifts: Complex[Array, " column"],
    b: Complex[Array, "rank column"],
) -> Complex[Array, "rank column"]:
    """Solve (triangle − shift) x = b, each column with its own shift."""
    # Static parts skip most of the zero triangle; loops in them keep the code small.
    size, x = len(triangle) // _PARTS, b[:0]
    for first in reversed(range(0, len(triangle), size)):
        part = slice(first, first + size)
        rest = b[part] - triangle[part, first + size :] @ x
        x = jnp.concatenate([_substitute_blocks(triangle[part, part], shifts, rest), x])
    return x


@jax.jit
def _substitute_blocks(triangle: Array, shifts: Array, b: Array) -> Array:
    def block(done: Array, x: Array) -> Array:
        first = len(triangle) - _LEAF * (done + 1)
        rows, rest = (
            jax.lax.dynamic_slice_in_dim(a, first, _LEAF) for a in (triangle, b)
        )
        diagonal = jax.lax.dynamic_slice_in_dim(rows, first, _LEAF, axis=1)
        solved = _substitute_rows(diagonal, shifts, rest - rows @ x)
        return jax.lax.dynamic_update_slice_in_dim(x, solved, first, axis=0)

    return jax.lax.fori_loop(0, len(triangle) // _LEAF, block, jnp.zeros_like(b))


def _substitute_rows(triangle: Array, shifts: Array, b: Array) -> Array:
    pivots = 1 / (jnp.diag(triangle)[:, None] - shifts[None])

    def row(done: Array, x: Array) -> Array:
        index = len(triangle) - 1 - done
        return x.at[index].set((b[index] - triangle[index] @ x) * pivots[index])

    return jax.lax.fori_loop(0, len(triangle), row, jnp.zeros_like(b))
