"""Populations of phase oscillators."""

from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray

from ..core import (
    Flow,
    as_count,
    as_inexact,
    cos_sin,
    default_names,
    require_memory,
    require_x64,
)
from ._coupling import AllToAll, Coupling, Dense, Edges, random_coupling

Frequencies = Literal["normal", "lorentzian"]

# Phases grow without bound, so a relative tolerance would loosen as time passes.
_PHASE_TOLERANCE = 1e-11


def order_parameter(theta: Float[ArrayLike, "*batch size"]) -> Float[Array, "*batch"]:
    """Kuramoto's r = |mean exp(iθ)|, over the last axis.

    >>> round(float(order_parameter([0, np.pi / 2])), 4)
    0.7071
    """
    require_x64()
    phases = as_inexact(theta, "theta")
    if not phases.shape[-1:] or not phases.shape[-1] or phases.dtype.kind == "c":
        raise ValueError("`theta` must hold real phases along its last axis.")
    return _order_parameter(phases)


@jax.jit
def _order_parameter(theta: Array) -> Array:
    def coherence(phases: Array) -> Array:
        cos, sin = cos_sin(phases)
        return jnp.hypot(cos.mean(), sin.mean())

    if theta.ndim == 1:
        return coherence(theta)
    # In pieces, so that a long record needs no further copies of itself.
    rows = theta.reshape(-1, theta.shape[-1])
    values = jax.lax.map(
        jax.checkpoint(coherence), rows, batch_size=max(1, 2**18 // rows.shape[1])
    )
    return values.reshape(theta.shape[:-1])


def _pull(coupling: Coupling, theta: Array) -> tuple[Array, Array, Array]:
    """cos θ, sin θ, and A times each of them as two columns."""
    if theta.shape != (coupling.size,):
        raise ValueError(
            f"A state is one phase for each of {coupling.size} oscillators, but this "
            f"one has shape {theta.shape}. For several states, use `jax.vmap`."
        )
    cos, sin = cos_sin(theta)
    return cos, sin, coupling @ jnp.stack([cos, sin], axis=1)


def _rate(system: "Daido | Kuramoto", theta: Array) -> Array:
    cos, sin, field = _pull(system.coupling, theta)
    return system.omega + system.strength * (cos * field[:, 1] - sin * field[:, 0])


def require_frequencies(frequencies: str) -> None:
    """Refuse an unknown distribution of natural frequencies."""
    if frequencies not in ("normal", "lorentzian"):
        raise ValueError(
            f'`frequencies` must be "normal" or "lorentzian", not {frequencies!r}.'
        )


def read_strength(strength: Any) -> Any:
    value = as_inexact(strength, "strength")
    if value.ndim or value.dtype.kind == "c":
        raise ValueError("`strength` must be one real number. For several, use `vmap`.")
    return value


def _read_omega(omega: Any) -> Any:
    values = as_inexact(omega, "omega")
    if values.ndim != 1 or not values.size or values.dtype.kind == "c":
        raise ValueError(
            f"`omega` must be one real frequency an oscillator, not {values.dtype} "
            f"values of shape {values.shape}."
        )
    return values


class Daido(Flow):
    """The oscillator glass θ_n' = ω_n + J Σ_m A_nm sin(θ_m − θ_n).

    A_nm = Σ_k (−1)^k u_nk u_mk / N for k = 1..K, where each u is ±1 at random.

    >>> glass = Daido.random(jax.random.key(0), size=100, rank=100, strength=1.75)
    >>> glass.coupling.matrix().shape, glass.ordered_states().shape
    ((100, 100), (3, 100))

    Attributes:
        omega: The natural frequencies ω.
        strength: The coupling constant J.
        coupling: A, as `coupling @ x` for `x` of shape `(size, column)`, and as
            `coupling.matrix()`.
    """

    omega: Float[Array, " size"] = eqx.field(converter=_read_omega)
    strength: Float[Array, ""] = eqx.field(converter=read_strength)
    coupling: Coupling
    atol: ClassVar[float] = _PHASE_TOLERANCE

    def __check_init__(self) -> None:
        if len(self.omega) != self.coupling.size:
            raise ValueError(
                f"`omega` has {len(self.omega)} frequencies, but the coupling joins "
                f"{self.coupling.size} oscillators."
            )

    @classmethod
    def random(
        cls,
        key: PRNGKeyArray,
        *,
        size: int,
        rank: int,
        strength: Float[ArrayLike, ""],
        frequencies: Frequencies = "normal",
    ) -> "Daido":
        """Draw the signs, and frequencies of unit width in increasing order.

        Args:
            key: A JAX random key.
            size: The number of oscillators N.
            rank: The number of sign vectors K, which is even.
            strength: The coupling constant J.
            frequencies: The standard normal or Lorentzian (Cauchy) distribution.
        """
        require_x64()
        require_frequencies(frequencies)
        if not eqx.is_array(key):
            raise TypeError(f"`key` must be like `jax.random.key(0)`, not {key!r}.")
        size, rank = as_count(size, "size", 1), as_count(rank, "rank", 2)
        if rank % 2:
            raise ValueError(
                f"`rank` must be even, to balance attraction and repulsion, not {rank}."
            )
        require_memory(
            8 * (size * (min(rank, 32) + 4) + 16 * rank),
            f"A glass of {size:,} oscillators and rank {rank:,}",
            "Lower `size` or `rank`.",
        )
        omega, coupling = _draw(key, size, rank, frequencies)
        return cls(omega, strength, coupling)

    def __call__(
        self, t: ArrayLike, x: Float[Array, " size"], u: Any = None
    ) -> Float[Array, " size"]:
        return _rate(self, x)

    @property
    def names(self) -> tuple[str, ...]:
        """`theta0, theta1, ...`"""
        return default_names(self.coupling.size, "theta")

    def ordered_states(self) -> Float[Array, "3 size"]:
        """θ_n = 0 and θ_n = ±(2πn/N − π), where n = 1..N ranks the frequencies."""
        return _ordered_states(self.omega)

    def local_field(self, theta: Float[Array, " size"]) -> Complex[Array, " size"]:
        """P = J A exp(iθ). Its density peaks at 0 below the volcano transition."""
        *_, field = _pull(self.coupling, as_inexact(theta, "theta"))
        return self.strength * jax.lax.complex(field[:, 0], field[:, 1])


@eqx.filter_jit
def _draw(
    key: PRNGKeyArray, size: int, rank: int, frequencies: Frequencies
) -> tuple[Array, Coupling]:
    frequency_key, sign_key = jax.random.split(key)
    sample = jax.random.normal if frequencies == "normal" else jax.random.cauchy
    omega = jnp.sort(sample(frequency_key, (size,), np.float64))
    return omega, random_coupling(sign_key, size, rank)


@jax.jit
def _ordered_states(omega: Array) -> Array:
    place = jnp.argsort(jnp.argsort(omega)) + 1
    winding = 2 * np.pi * place / len(omega) - np.pi
    return jnp.stack([jnp.zeros_like(winding), winding, -winding])


class Kuramoto(Flow):
    """θ_i' = ω_i + K Σ_j W_ij sin(θ_j − θ_i), on any weighted, directed network.

    >>> pair = Kuramoto([0, 1], [[0, 1], [0, 0]], strength=2)
    >>> pair(0, np.array([0, np.pi / 2])).tolist()
    [2.0, 1.0]

    Args:
        omega: The natural frequencies ω.
        weights: W, dense or a SciPy sparse matrix; W_ij is the influence of j on i.
            By default every entry is 1/N, at a cost of O(N).
        strength: The coupling constant K.
    """

    omega: Float[Array, " size"]
    strength: Float[Array, ""]
    coupling: Coupling
    atol: ClassVar[float] = _PHASE_TOLERANCE

    def __init__(
        self, omega: Any, weights: Any = None, strength: Float[ArrayLike, ""] = 1.0
    ) -> None:
        self.omega = _read_omega(omega)
        self.strength = read_strength(strength)
        self.coupling = _read_weights(weights, len(self.omega))

    def __call__(
        self, t: ArrayLike, x: Float[Array, " size"], u: Any = None
    ) -> Float[Array, " size"]:
        return _rate(self, x)

    @property
    def names(self) -> tuple[str, ...]:
        """`theta0, theta1, ...`"""
        return default_names(self.coupling.size, "theta")


def _read_weights(weights: Any, size: int) -> Coupling:
    if weights is None:
        return AllToAll(size)
    sparse = hasattr(weights, "tocoo")
    matrix = weights.tocoo() if sparse else as_inexact(weights, "weights")
    if matrix.shape != (size, size) or matrix.dtype.kind == "c":
        raise ValueError(
            f"`weights` must be a real {size} × {size} matrix to match `omega`, not "
            f"{matrix.dtype} values of shape {matrix.shape}."
        )
    if sparse:
        return Edges(size, matrix.row, matrix.col, as_inexact(matrix.data, "weights"))
    return Dense(size, matrix)
