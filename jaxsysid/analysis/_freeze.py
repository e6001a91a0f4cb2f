"""Holding a system's time or inputs fixed, so that they become parameters."""

from typing import Any, final

import equinox as eqx
from jaxtyping import Array, ArrayLike, Inexact, Real

from ..core import Flow, Map, as_inexact, is_traced, namespace
from ..systems._arguments import read_system
from ._arguments import read_number
from ._lanes import unrolled


class Frozen(eqx.Module):
    """`system` at the time `t` and under the inputs `u`; None leaves either free."""

    system: Any
    t: Real[Array, ""] | None
    u: Inexact[Array, " input"] | None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The system's names, if it has any."""
        return getattr(self.system, "names", None)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that are still needed."""
        return getattr(self.system, "input_names", ()) if self.u is None else ()

    @property
    def observe(self) -> Any:
        """The system's own view of its state, if it has one."""
        return getattr(self.system, "observe", None)

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, "*state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, "*state"]:
        t, u = t if self.t is None else self.t, u if self.u is None else self.u
        return unrolled(self.system)(t, x, u)


@final
class FrozenFlow(Frozen, Flow):
    """A flow that is held at a time, or under constant inputs."""


@final
class FrozenMap(Frozen, Map):
    """A map that is held at a time, or under constant inputs."""


def freeze(system: Any, *, t: Any = None, u: Any = None) -> Frozen:
    """`system` as it is at the time `t`, or under the constant inputs `u`, or both.

    So `lambda rho: freeze(model, u=rho)` is the family of a model that was fitted to
    records at several values of a known parameter.

    >>> float(freeze(lambda t, x, u: t * x + u[0], t=3, u=1)(0, 2.0))
    7.0
    """
    system, t = read_system(system), None if t is None else read_number(t, "t")
    if u is not None:
        u = as_inexact(u, "u").reshape(-1)
        if not is_traced(u) and not (abs(u) < float("inf")).all():
            raise ValueError(f"`u` must be finite, not {u}.")
        # A map with lags sees each input at several steps.
        lags = len(system.form.input_shifts) if hasattr(system, "form") else 1
        names = getattr(system, "input_names", None)
        if names is not None and len(names) not in (len(u), lags * len(u)):
            raise ValueError(
                f"`u` has {len(u)} values, but the system has {len(names) // lags} "
                "inputs."
            )
        u = namespace(u).tile(u, len(names) // len(u)) if names else u
    return (FrozenMap if isinstance(system, Map) else FrozenFlow)(system, t, u)
