"""Cosine and sine in plain arithmetic, which XLA vectorises.

On a CPU, XLA's float64 `cos` and `sin` call the C library once an element, and would
take most of the time of lifting phases or stepping a population of oscillators.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Inexact

# π/2 in parts of 24 bits, so that their multiples below 2^29 are exact.
_QUARTER_TURN = (
    float.fromhex("0x1.921fb4p+0"),
    float.fromhex("0x1.4442d0p-24"),
    float.fromhex("0x1.8469898cc5170p-48"),
)
_TAYLOR = [(-1) ** (power // 2) / math.factorial(power) for power in range(18)]


def _horner(coefficients: list[float], x: Array) -> Array:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@jax.custom_jvp
def cos_sin(
    angle: Inexact[Array, "*shape"],
) -> tuple[Inexact[Array, "*shape"], Inexact[Array, "*shape"]]:
    """Cosine and sine, within 3e-16 up to |angle| = 8e8, then within its rounding."""
    if angle.dtype != jnp.float64:
        return jnp.cos(angle), jnp.sin(angle)
    quarters = jnp.floor(angle * (2 / math.pi) + 0.5)
    rest = angle
    for part in _QUARTER_TURN:
        rest = rest - quarters * part
    rest = jnp.clip(rest, -1, 1)  # past 2^53 the reduction means nothing
    cos = _horner(_TAYLOR[0::2], rest * rest)
    sin = _horner(_TAYLOR[1::2], rest * rest) * rest
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    odd = (quadrant == 1) | (quadrant == 3)
    cos, sin = jnp.where(odd, -sin, cos), jnp.where(odd, cos, sin)
    return jnp.where(quadrant >= 2, -cos, cos), jnp.where(quadrant >= 2, -sin, sin)


@cos_sin.defjvp
def _cos_sin_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    cos, sin = cos_sin(primals[0])
    return (cos, sin), (-sin * tangents[0], cos * tangents[0])
