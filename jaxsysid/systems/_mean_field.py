"""Infinitely many Kuramoto oscillators, as a density."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from ..core import Flow, as_count, as_inexact, namespace
from ._oscillators import Frequencies, read_strength, require_frequencies


def _quadrature(frequencies: Frequencies) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that average a function analytic in the upper half-plane."""
    if frequencies == "lorentzian":
        return np.array([1j]), np.array([1.0])  # the residue at its pole
    spacing = 0.2
    nodes = spacing * np.arange(-40, 41) + 1j
    return nodes, spacing * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)


class MeanField(Flow):
    """The Fokker-Planck equation ∂ρ/∂t = −∂/∂θ [ρ (ω + K Im(Z exp(−iθ)))].

    The state holds the moments z_l(ω) = ⟨exp(ilθ)⟩ of the oscillators of frequency ω,
    for l = 1..`harmonics`, and Z is the average of z_1 over ω:

        z_l' = l (iω z_l + K (Z z_(l−1) − Z* z_(l+1)) / 2),  z_0 = 1.

    Any grid of real frequencies would return to coherence after a finite time. The
    moments are analytic in ω, so they are followed along Im ω = 1 instead, which gives
    the same Z and never returns.

    >>> crowd = MeanField(strength=1)
    >>> round(float(crowd.order_parameter(crowd.state([0, np.pi / 2]))), 4)
    0.7071

    Attributes:
        strength: The coupling constant K.
        frequencies: The standard normal or Lorentzian distribution of ω.
        harmonics: The moments kept. Stronger coupling needs more.
    """

    strength: Float[Array, ""] = eqx.field(converter=read_strength)
    frequencies: Frequencies = eqx.field(default="normal", static=True)
    harmonics: int = eqx.field(default=64, static=True)
    atol: ClassVar[float] = 1e-12

    def __check_init__(self) -> None:
        require_frequencies(self.frequencies)
        as_count(self.harmonics, "harmonics", 1)

    def __call__(
        self, t: ArrayLike, x: Complex[Array, "harmonic node"], u: Any = None
    ) -> Complex[Array, "harmonic node"]:
        nodes, _ = _quadrature(self.frequencies)
        field = self.strength / 2 * self._mean(x)
        below = jnp.concatenate([jnp.ones_like(x[:1]), x[:-1]])
        above = jnp.concatenate([x[1:], jnp.zeros_like(x[:1])])
        orders = np.arange(1, self.harmonics + 1)[:, None]
        return (x * (1j * nodes[None]) + field * below - field.conj() * above) * orders

    def state(
        self, phases: Float[ArrayLike, " sample"]
    ) -> Complex[Array, "harmonic node"]:
        """The density whose phases, at every frequency, are spread as `phases` are."""
        sample = as_inexact(phases, "phases").reshape(1, -1)
        if not sample.size or sample.dtype.kind == "c":
            raise ValueError("`phases` must hold one or more real angles.")
        xp, (nodes, _) = namespace(sample), _quadrature(self.frequencies)
        orders = np.arange(1, self.harmonics + 1)[:, None]
        moments = xp.exp(1j * orders * sample).mean(axis=1, keepdims=True)
        return xp.repeat(moments, len(nodes), axis=1)

    def order_parameter(
        self, x: Complex[Array, "*batch harmonic node"]
    ) -> Float[Array, "*batch"]:
        """Kuramoto's r = |Z|."""
        return abs(self._mean(x))

    def _mean(self, x: Array) -> Array:
        _, weights = _quadrature(self.frequencies)
        if x.shape[-2:] != (self.harmonics, len(weights)):
            raise ValueError(
                f"A state has shape {(self.harmonics, len(weights))}, not {x.shape}. "
                "Make one with `.state(phases)`."
            )
        return x[..., 0, :] @ weights
