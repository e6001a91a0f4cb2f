"""The two kinds of dynamical system."""

import abc

import equinox as eqx
from jaxtyping import Array, ArrayLike, Inexact, Real


class Flow(eqx.Module):
    """A system in continuous time, and a Diffrax vector field as it stands.

    Keep parameters as array fields, so that `vmap` and `grad` reach them. A `names`
    attribute, if there is one, names the state's variables.
    """

    @abc.abstractmethod
    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, "*state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, "*state"]:
        """The rate dx/dt at time `t`, state `x` and inputs `u`."""


class Map(eqx.Module):
    """A system in discrete time. Parameters and `names` are as for `Flow`."""

    @abc.abstractmethod
    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, "*state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, "*state"]:
        """The state that follows `x` at step `t` under inputs `u`."""
