"""How eigenfunctions move in time, freely and under inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

from ..core import as_inexact, cos_sin, is_traced


@jax.jit
def evolve(
    initial: Complex[Array, " mode"],
    exponents: Complex[Array, " mode"],
    elapsed: Float[Array, " time"],
) -> Complex[Array, "time mode"]:
    """initial · e^(μt). A mode that starts at zero stays there, whatever μ is."""
    exponents = jnp.where(jnp.isneginf(exponents.real), -1e300, exponents)
    exponents = jnp.where(initial == 0, 0, exponents)
    cos, sin = cos_sin(elapsed[:, None] * exponents.imag[None])
    size = jnp.exp(elapsed[:, None] * exponents.real[None])
    return initial[None] * jax.lax.complex(size * cos, size * sin)


@jax.jit
def accumulate(
    eigenvalues: Complex[Array, " mode"], pushes: Inexact[Array, "time mode"]
) -> Complex[Array, "time mode"]:
    """φ from rest, where φ[k + 1] = λ φ[k] + pushes[k]."""

    def step(value: Array, push: Array) -> tuple[Array, Array]:
        return eigenvalues * value + push, value

    return jax.lax.scan(step, jnp.zeros_like(eigenvalues), pushes)[1]


def forced_response(
    eigenvalues: Complex[Array, " mode"],
    gains: Complex[Array, "input mode"],
    inputs: ArrayLike | None,
    ts: Float[Array, " time"],
    step: Float[Array, ""],
) -> Complex[Array, "time mode"]:
    """How users' `inputs` at times `ts` move the eigenfunctions from rest."""
    if inputs is None and not len(gains):
        return jnp.zeros((len(ts), len(eigenvalues)), complex)
    values = np.zeros((len(ts), 0)) if inputs is None else as_inexact(inputs, "inputs")
    values = values[:, None] if values.ndim == 1 else values
    if values.shape != (len(ts), len(gains)):
        raise ValueError(
            f"`inputs` must have shape {(len(ts), len(gains))}, a row a time and "
            f"a column for each input of the fit, not {values.shape}."
        )
    even = (abs(ts[1:] - ts[:-1] - step) <= 0.02 * step).all()
    if not is_traced(even) and not even:
        raise ValueError(f"With inputs, `ts` must advance by the fit's step, {step:g}.")
    return jnp.where(even, accumulate(eigenvalues, values @ gains), jnp.nan)
