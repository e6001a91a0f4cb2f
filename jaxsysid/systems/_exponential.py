"""An exponential Runge-Kutta method for fields, as an adaptive Diffrax solver."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ._control import Tolerance
from ._fields import PeriodicPde, Waves

# Eigenvectors that amplify rounding more than this are as good as parallel.
_DEFECTIVE = 1e5


class FieldTolerance(eqx.Module):
    """`tolerance`, with each value judged against the largest of its field."""

    tolerance: Tolerance
    axes: tuple[int, ...] = eqx.field(static=True)

    @property
    def rtol(self) -> Float[Array, ""]:
        """The relative tolerance."""
        return self.tolerance.rtol

    def __call__(self, size: Float[Array, "*state"], peak: Any) -> Array:
        largest = size.max(axis=self.axes, keepdims=True)
        return self.tolerance(jnp.broadcast_to(largest, size.shape), peak)


class Exponential(diffrax.AbstractAdaptiveSolver):
    """Krogstad's fourth-order method, with the error found by halving the step.

    The state is taken to the eigenvectors of the linear terms, wave by wave. There it
    obeys z' = rates·z + rest, whose first part is integrated exactly. The rest is
    whatever that leaves of the vector field, so the solver is right for any `rates`.

    Attributes:
        vectors: The eigenvectors and their inverse, or None for a single field.
        limit: The size past which waves at the scale of the grid are a blow-up.
    """

    rates: Complex[Array, "field *modes"]
    vectors: Complex[Array, "2 field field *modes"] | None
    limit: Float[Array, ""]
    shape: tuple[int, ...] = eqx.field(static=True)
    real: bool = eqx.field(static=True)

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def __init__(self, equations: PeriodicPde, parts: Array, span: Array) -> None:
        """For states like `parts`, and times in units of `span`."""
        axes, several = len(equations.lengths), len(equations.names) > 1
        self.shape, self.real = parts.shape[-axes:], parts.ndim == axes + several
        self.limit = 100 * jax.lax.stop_gradient(jnp.abs(parts).max())
        matrix = span * equations.linear_part(
            Waves(self.shape, equations.lengths, self.real)
        )
        matrix = jax.lax.stop_gradient(matrix)
        self.rates, self.vectors = (
            _diagonalise(matrix) if several else (matrix[0], None)
        )

    def order(self, terms: Any) -> int:
        return 4

    def error_order(self, terms: Any) -> int:
        return 5

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> None:
        return None

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Array,
        args: Any,
        solver_state: None,
        made_jump: Any,
    ) -> tuple[Array, Array, dict[str, Array], None, diffrax.RESULTS]:
        def rest(t: Array, z: Array) -> Array:
            rate = terms.vf(t, self._to_state(z).reshape(y0.shape), args)
            return self._to_modes(rate) - self.rates * z

        start = self._to_modes(y0)
        weights = [_phi(self.rates * (t1 - t0) / 4)]
        weights += [_doubled(weights[0])]
        weights = jnp.stack([*weights, _doubled(weights[1])])

        def advance(ends: tuple, index: Array) -> tuple[tuple, None]:
            """The whole step, then its first half, then its second."""
            whole, second = 1 * (index == 0), index == 2
            step = (t1 - t0) * (1 + whole) / 2
            z = jnp.where(second, ends[1], start)
            z = _krogstad(
                rest, t0 + second * step, step, z, weights[whole], weights[whole + 1]
            )
            return (jnp.where(whole, z, ends[0]), z), None

        (coarse, fine), _ = jax.lax.scan(advance, (start, start), jnp.arange(3))
        y1, error = (
            self._to_state(z).reshape(y0.shape) for z in (fine, (coarse - fine) / 15)
        )
        y1 = jnp.where(self._is_unresolved(y1, fine), np.nan, y1)
        return y1, error, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful

    def _is_unresolved(self, y: Array, z: Array) -> Array:
        """Whether the shortest waves have exploded, as in an ill-posed equation.

        Steps would only shrink from then on, long before anything overflowed.
        """
        power = (z.real**2 + z.imag**2).sum(axis=0)
        resolved = power.sum(where=self._waves.unaliased)
        return (jnp.abs(y).max() > self.limit) & (resolved < 0.01 * power.sum())

    @property
    def _waves(self) -> Waves:
        return Waves(self.shape, jnp.ones(len(self.shape)), self.real)

    def _to_modes(self, y: Array) -> Array:
        fields = y if self.real else jax.lax.complex(y[0], y[1])
        return self._mix(self._waves.forward(fields.reshape(-1, *self.shape)), 1)

    def _to_state(self, z: Array) -> Array:
        fields = self._waves.backward(self._mix(z, 0))
        return fields if self.real else jnp.stack([fields.real, fields.imag])

    def _mix(self, z: Array, direction: int) -> Array:
        if self.vectors is None:
            return z
        return sum(self.vectors[direction, :, i] * z[i][None] for i in range(len(z)))  # pyright: ignore[reportReturnType]


def _diagonalise(matrix: Complex[Array, "field field *modes"]) -> tuple[Array, Array]:
    """Eigenvalues and vectors; the diagonal and the identity where there are none."""
    matrix = jnp.moveaxis(matrix, (0, 1), (-2, -1))
    values, right = jnp.linalg.eig(matrix)
    left = jnp.linalg.inv(right)
    sound = jnp.abs(right * left.mT).sum(axis=(-2, -1)) < _DEFECTIVE
    values = jnp.where(sound[..., None], values, jnp.linalg.diagonal(matrix))
    identity = jnp.broadcast_to(np.eye(matrix.shape[-1]), matrix.shape)
    vectors = [jnp.where(sound[..., None, None], v, identity) for v in (right, left)]
    return jnp.moveaxis(values, -1, 0), jnp.moveaxis(
        jnp.stack(vectors), (-2, -1), (1, 2)
    )


def _phi(z: Array) -> Complex[Array, "4 ..."]:
    """φ₀ to φ₃, where φₙ(z) = Σ zᵏ/(k + n)!."""
    small = jnp.abs(z) < 0.5
    near, far = jnp.where(small, z, 0), jnp.where(small, 1, z)
    series, closed = [jnp.zeros_like(z)], [jnp.exp(far)]
    for n in range(15, -1, -1):
        series.append(1 / math.factorial(n) + near * series[-1])
    for n in range(3):
        closed.append((closed[-1] - 1 / math.factorial(n)) / far)
    return jnp.where(small[None], jnp.stack(series[:-5:-1]), jnp.stack(closed))


def _doubled(phi: Array) -> Complex[Array, "4 ..."]:
    """φ₀ to φ₃ at twice the argument."""
    zero, one, two, three = phi
    return jnp.stack(
        [
            zero * zero,
            (zero + 1) * one / 2,
            ((zero + 1) * two + one) / 4,
            ((zero + 1) * three + two + one / 2) / 8,
        ]
    )


def _krogstad(
    rest: Callable, t: Array, step: Array, z: Array, half: Array, full: Array
) -> Array:
    """One step, given the φ functions of half of it and of the whole."""

    def middle(rates: Array) -> Array:
        return half[0] * z + step / 2 * half[1] * rates[0]

    def end(rates: Array) -> Array:
        return full[0] * z + step * full[1] * rates[0]

    def last(rates: Array) -> Array:
        inner, outer = rates[1] + rates[2] - 2 * rates[0], rates[3] - rates[0]
        weights = 2 * full[2] - 4 * full[3], 4 * full[3] - full[2]
        return end(rates) + step * (weights[0] * inner + weights[1] * outer)

    stages = (
        middle,
        lambda rates: middle(rates) + step * half[2] * (rates[1] - rates[0]),
        lambda rates: end(rates) + 2 * step * full[2] * (rates[2] - rates[0]),
        last,
    )

    def add_stage(carry: tuple, stage: tuple) -> tuple[tuple, None]:
        (point, rates), (index, node) = carry, stage
        rates = rates.at[index].set(rest(t + node * step, point))
        return (jax.lax.switch(index, stages, rates), rates), None

    # A loop, so that the system is compiled once and not four times.
    start = z, jnp.zeros((4, *z.shape), z.dtype)
    nodes = np.arange(4), np.array([0, 0.5, 0.5, 1])
    return jax.lax.scan(add_stage, start, nodes)[0][0]
