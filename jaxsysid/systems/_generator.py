"""The Koopman generator of coupled phases, from their equations and not from data."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Int

from ..core import as_count, require_memory, require_x64
from ._oscillators import Daido, Kuramoto


class LieGenerator(eqx.Module):
    """The operator g ↦ dg/dt on functions g(θ) = Σ_ν g_ν exp(i ν·θ).

    Attributes:
        matrix: Takes the coefficients g_ν of a function to those of its rate of
            change. Its eigenvalues approximate Koopman exponents.
        wavevectors: The ν of each row and column.
    """

    matrix: Complex[Array, "mode mode"]
    wavevectors: Int[Array, "mode size"]


def lie_generator(system: Daido | Kuramoto, harmonics: int) -> LieGenerator:
    """The generator on the (2 harmonics + 1)^N modes with every |ν_n| ≤ `harmonics`.

        L[μ, ν] = i ν·ω δ(μ, ν)
            + (J/2) Σ_nm A_nm ν_n (δ(μ, ν + e_m − e_n) − δ(μ, ν − e_m + e_n))

    Terms that leave the basis are dropped, so only the columns with every
    |ν_n| < `harmonics` are exact.

    >>> lie_generator(Kuramoto([2.0]), 1).matrix.diagonal().imag.tolist()
    [-2.0, 0.0, 2.0]
    """
    require_x64()
    if not isinstance(system, Daido | Kuramoto):
        raise TypeError(
            f"`system` must be a Daido or a Kuramoto, not {type(system).__name__}."
        )
    harmonics, size = as_count(harmonics, "harmonics", 1), system.coupling.size
    require_memory(
        16 * min((2 * harmonics + 1) ** (2 * min(size, 64)), 10**30),
        f"A generator on {2 * harmonics + 1}^{size} Fourier modes",
        "Use fewer oscillators or `harmonics`.",
    )
    return _assemble(system, harmonics)


@eqx.filter_jit
def _assemble(system: Daido | Kuramoto, harmonics: int) -> LieGenerator:
    size, side = system.coupling.size, 2 * harmonics + 1
    nu = np.indices((side,) * size).reshape(size, -1).T - harmonics
    strides = side ** np.arange(size)[::-1]
    weights = system.strength * system.coupling.matrix()
    # Mode ν feeds ν + e_up − e_down through the pairs (down, up) and (up, down).
    movable = (nu < harmonics)[:, :, None] & (nu > -harmonics)[:, None, :]
    mode, up, down = np.nonzero(movable & ~np.eye(size, dtype=bool))
    values = (weights[down, up] * nu[mode, down] - weights[up, down] * nu[mode, up]) / 2
    matrix = jnp.diag(1j * jnp.matmul(nu, system.omega))
    matrix = matrix.at[mode + strides[up] - strides[down], mode].add(values)
    return LieGenerator(matrix, jnp.asarray(nu))
