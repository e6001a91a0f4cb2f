"""Classic partial differential equations on periodic boxes."""

import abc
import functools
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..core import as_count, is_traced, namespace
from ._catalogue import parameter
from ._fields import FieldFlow, Jet, PeriodicPde, Waves, solenoidal


class _Classic(FieldFlow):
    """Equations on a box of side `length`, at the resolution of the state given."""

    length: eqx.AbstractVar[Any]
    names: ClassVar[tuple[str, ...]]
    axes: ClassVar[str]
    velocity: ClassVar[tuple[int, ...]]

    def __check_init__(self) -> None:
        if not is_traced(self.length) and not np.all(
            np.isfinite(self.length) & (self.length > 0)
        ):
            raise ValueError(
                f"`length` must be positive and finite, not {self.length}."
            )

    @abc.abstractmethod
    def _terms(self) -> list[dict[str, Any]]:
        """`{term: coefficient}` for each field."""

    def grid(self, points: int) -> tuple[Float[Array, " point"], ...]:
        """The coordinates along each axis, from 0 to a step short of `length`."""
        shares = np.arange(as_count(points, "points", 1)) / points
        return (self.length * shares,) * len(self.axes)

    def random_state(
        self, key: PRNGKeyArray, points: int, waves: int = 4
    ) -> Float[Array, "*state"]:
        """A smooth state of unit variance, with up to `waves` periods along a side."""
        waves = as_count(waves, "waves", 1)
        shape = (as_count(points, "points", 2 * waves + 1),) * len(self.axes)
        return _random_state(key, len(self.names), shape, waves, self.velocity)

    def equations(self) -> PeriodicPde:
        xp, rows = namespace(self), self._terms()
        terms = list(dict.fromkeys(term for row in rows for term in row))
        return PeriodicPde(
            xp.asarray([[row.get(term, 0.0) for term in terms] for row in rows]),
            self.length * xp.ones(len(self.axes)),
            xp.zeros(len(self.axes)),
            tuple(tuple(map(self._jet, term.split("*"))) for term in terms),
            self.names,
            velocity=self.velocity,
        )

    def _jet(self, factor: str) -> Jet:
        name, _, axes = factor.partition("_")
        return Jet(self.names.index(name), tuple(map(axes.count, self.axes)))


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _random_state(
    key: PRNGKeyArray,
    fields: int,
    shape: tuple[int, ...],
    waves: int,
    velocity: tuple[int, ...],
) -> Array:
    modes = Waves(shape, jnp.ones(len(shape)), real=True)
    square = sum(number**2 for number in modes.numbers)
    noise = jax.random.normal(key, (fields, *shape), np.float64)
    spectra = modes.forward(noise) * ((square > 0) & (square <= waves**2))[None]  # pyright: ignore[reportIndexIssue]
    state = modes.backward(solenoidal(spectra, modes, velocity))
    return (state if fields > 1 else state[0]) / state.std()


class Burgers(_Classic):
    """u_t = −u u_x + ν u_xx."""

    viscosity: Float[ArrayLike, ""] = parameter(0.1)
    length: Float[ArrayLike, ""] = parameter(16)
    names: ClassVar = ("u",)
    axes: ClassVar = "x"
    velocity: ClassVar = ()

    def _terms(self) -> list[dict[str, Any]]:
        return [{"u*u_x": -1, "u_xx": self.viscosity}]


class KdV(_Classic):
    """u_t = −6 u u_x − u_xxx, whose soliton of speed c is ½c sech²(½√c (x − ct))."""

    length: Float[ArrayLike, ""] = parameter(60)
    names: ClassVar = ("u",)
    axes: ClassVar = "x"
    velocity: ClassVar = ()

    def _terms(self) -> list[dict[str, Any]]:
        return [{"u*u_x": -6, "u_xxx": -1}]


class KuramotoSivashinsky(_Classic):
    """u_t = −u u_x − u_xx − u_xxxx. It is chaotic from a `length` of about 22."""

    length: Float[ArrayLike, ""] = parameter(32 * np.pi)
    names: ClassVar = ("u",)
    axes: ClassVar = "x"
    velocity: ClassVar = ()

    def _terms(self) -> list[dict[str, Any]]:
        return [{"u*u_x": -1, "u_xx": -1, "u_xxxx": -1}]


class NavierStokes(_Classic):
    """U_t = −(U·∇)U + ν∇²U − γU − ∇p with ∇·U = 0, for U = (u, v) and drag γ."""

    viscosity: Float[ArrayLike, ""] = parameter(0.01)
    drag: Float[ArrayLike, ""] = parameter(0)
    length: Float[ArrayLike, ""] = parameter(2 * np.pi)
    names: ClassVar = ("u", "v")
    axes: ClassVar = "xy"
    velocity: ClassVar = (0, 1)

    def _terms(self) -> list[dict[str, Any]]:
        return [
            {f"u*{name}_x": -1, f"v*{name}_y": -1, name: -self.drag}  # pyright: ignore[reportOperatorIssue]
            | _diffusion(name, self.viscosity)
            for name in self.names
        ]


class ReactionDiffusion(_Classic):
    """The λ-ω system, with λ = 1 − u² − v² and ω = −β(u² + v²):

    u_t = D∇²u + λu − ωv, v_t = D∇²v + ωu + λv.
    """

    diffusion: Float[ArrayLike, ""] = parameter(0.1)
    beta: Any = parameter(1)
    length: Float[ArrayLike, ""] = parameter(20)
    names: ClassVar = ("u", "v")
    axes: ClassVar = "xy"
    velocity: ClassVar = ()

    def _terms(self) -> list[dict[str, Any]]:
        of_u, of_v = ("u*u*u", "u*v*v"), ("u*u*v", "v*v*v")
        return [
            {name: 1}
            | dict.fromkeys(own, -1)
            | dict.fromkeys(other, turn)
            | _diffusion(name, self.diffusion)
            for name, own, other, turn in (
                ("u", of_u, of_v, self.beta),
                ("v", of_v, of_u, -self.beta),
            )
        ]


def _diffusion(name: str, rate: Any) -> dict[str, Any]:
    return {f"{name}_xx": rate, f"{name}_yy": rate}
