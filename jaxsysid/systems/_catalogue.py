"""Classic flows and maps, with their classic parameters as defaults."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact

from ..core import Flow, Map, as_inexact


def parameter(default: float) -> Any:
    """A field that holds a number as an array, so that transforms reach it."""
    return eqx.field(default=default, converter=lambda x: as_inexact(x, "parameter"))


class Lorenz(Flow):
    """x' = σ(y − x), y' = x(ρ − z) − y, z' = xy − βz."""

    sigma: Float[ArrayLike, ""] = parameter(10)
    rho: Float[ArrayLike, ""] = parameter(28)
    beta: Float[ArrayLike, ""] = parameter(8 / 3)
    names: ClassVar = ("x", "y", "z")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "3"], u: Any = None
    ) -> Inexact[Array, "3"]:
        x, y, z = x
        return jnp.stack(
            [self.sigma * (y - x), x * (self.rho - z) - y, x * y - self.beta * z]
        )


class Rossler(Flow):
    """x' = −y − z, y' = x + ay, z' = b + z(x − c)."""

    a: Float[ArrayLike, ""] = parameter(0.2)
    b: Float[ArrayLike, ""] = parameter(0.2)
    c: Float[ArrayLike, ""] = parameter(5.7)
    names: ClassVar = ("x", "y", "z")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "3"], u: Any = None
    ) -> Inexact[Array, "3"]:
        x, y, z = x
        return jnp.stack([-y - z, x + self.a * y, self.b + z * (x - self.c)])


class SinePower(Flow):
    """θ' = −sin^η θ: θ decays as e^−t for η = 1, and as t^(−1/(η−1)) for η > 1.

    A fractional η needs sin θ ≥ 0. An array of angles evolves element by element.
    """

    eta: Float[ArrayLike, ""] = parameter(1)
    names: ClassVar = ("theta",)

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "*state"], u: Any = None
    ) -> Inexact[Array, "*state"]:
        return -(jnp.sin(x) ** self.eta)


class VanDerPol(Flow):
    """x' = y, y' = μ(1 − x²)y − x. It is stiff for large μ."""

    mu: Float[ArrayLike, ""] = parameter(1)
    names: ClassVar = ("x", "y")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        x, y = x
        return jnp.stack([y, self.mu * (1 - x**2) * y - x])


class Duffing(Flow):
    """x' = y, y' = −δy − αx − βx³ + γ cos ωt.

    The default is the damped double well with no drive; γ = 0.5 makes it chaotic.
    """

    delta: Float[ArrayLike, ""] = parameter(0.3)
    alpha: Float[ArrayLike, ""] = parameter(-1)
    beta: Float[ArrayLike, ""] = parameter(1)
    gamma: Float[ArrayLike, ""] = parameter(0)
    omega: Float[ArrayLike, ""] = parameter(1.2)
    names: ClassVar = ("x", "y")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        x, y = x
        drive = self.gamma * jnp.cos(self.omega * t)
        return jnp.stack(
            [y, drive - y * self.delta - x * self.alpha - x**3 * self.beta]
        )


class LotkaVolterra(Flow):
    """x' = αx − βxy, y' = δxy − γy, for prey x and predators y."""

    alpha: Float[ArrayLike, ""] = parameter(1.5)
    beta: Float[ArrayLike, ""] = parameter(1)
    gamma: Float[ArrayLike, ""] = parameter(3)
    delta: Float[ArrayLike, ""] = parameter(1)
    names: ClassVar = ("x", "y")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        x, y = x
        return jnp.stack(
            [x * (self.alpha - self.beta * y), y * (self.delta * x - self.gamma)]
        )


class FoodChain(Flow):
    """McCann and Yodzis's resource R, consumer C and predator P:

        R' = R(1 − R/k) − x_c y_c CR/(R + R₀)
        C' = x_c C(y_c R/(R + R₀) − 1) − x_p y_p PC/(C + C₀)
        P' = x_p P(y_p C/(C + C₀) − 1)

    The default is chaotic. The predator dies out once the capacity k nears 1.
    """

    k: Float[ArrayLike, ""] = parameter(0.99)
    xc: Float[ArrayLike, ""] = parameter(0.4)
    yc: Float[ArrayLike, ""] = parameter(2.009)
    xp: Float[ArrayLike, ""] = parameter(0.08)
    yp: Float[ArrayLike, ""] = parameter(2.876)
    r0: Float[ArrayLike, ""] = parameter(0.16129)
    c0: Float[ArrayLike, ""] = parameter(0.5)
    names: ClassVar = ("R", "C", "P")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "3"], u: Any = None
    ) -> Inexact[Array, "3"]:
        r, c, p = x
        grazing = c * r / (r + self.r0) * self.xc * self.yc
        hunting = p * c / (c + self.c0) * self.xp * self.yp
        return jnp.stack(
            [
                r * (1 - r / self.k) - grazing,
                grazing - c * self.xc - hunting,
                hunting - p * self.xp,
            ]
        )


class Logistic(Map):
    """x ↦ rx(1 − x). It is chaotic at the default, and escapes for r > 4."""

    r: Float[ArrayLike, ""] = parameter(3.8)
    names: ClassVar = ("x",)

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "*state"], u: Any = None
    ) -> Inexact[Array, "*state"]:
        return x * (1 - x) * self.r


class Henon(Map):
    """x ↦ 1 − ax² + y, y ↦ bx."""

    a: Float[ArrayLike, ""] = parameter(1.4)
    b: Float[ArrayLike, ""] = parameter(0.3)
    names: ClassVar = ("x", "y")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        x, y = x
        return jnp.stack([1 - self.a * x**2 + y, self.b * x])


class StandardMap(Map):
    """θ ↦ θ + p + k sin θ, p ↦ p + k sin θ. Neither is wrapped at 2π.

    The default is the kick at which the last invariant circle breaks.
    """

    k: Float[ArrayLike, ""] = parameter(0.971635)
    names: ClassVar = ("theta", "p")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        theta, p = x
        p = p + self.k * jnp.sin(theta)
        return jnp.stack([theta + p, p])


class Ikeda(Map):
    """x + iy ↦ a + b(x + iy)e^(iφ), with φ = p − k/(1 + x² + y²)."""

    a: Float[ArrayLike, ""] = parameter(1)
    b: Float[ArrayLike, ""] = parameter(0.9)
    k: Float[ArrayLike, ""] = parameter(6)
    p: Float[ArrayLike, ""] = parameter(0.4)
    names: ClassVar = ("x", "y")

    def __call__(
        self, t: ArrayLike, x: Inexact[Array, "2"], u: Any = None
    ) -> Inexact[Array, "2"]:
        x, y = x
        phase = self.p - self.k / (1 + x**2 + y**2)
        cos, sin = self.b * jnp.cos(phase), self.b * jnp.sin(phase)
        return jnp.stack([self.a + x * cos - y * sin, x * sin + y * cos])
