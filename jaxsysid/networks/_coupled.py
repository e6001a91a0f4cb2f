"""Networks of coupled flows or maps, as systems that `simulate` runs."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Real

from ..core import Array, Flow, Map, as_inexact, is_traced, namespace
from ..features import Basis
from ..systems._arguments import read_system, with_array_parameters
from ._graphs import as_matrix

States = Float[Array, "node variable"]


@final
class Signal(eqx.Module):
    """What a node sends to those it drives: g(x), by a matrix, system or function."""

    source: Any

    def __call__(
        self, t: ArrayLike, x: Float[Array, " variable"]
    ) -> Float[Array, " variable"]:
        if isinstance(self.source, Flow | Map):
            return self.source(t, x, None)
        if callable(self.source):
            return jnp.asarray(self.source(x)).reshape(x.shape)
        if self.source.ndim and self.source.shape[0] != len(x):
            raise ValueError(
                f"`coupling` has shape {self.source.shape}, but a node has {len(x)} "
                "variables."
            )
        return self.source @ x if self.source.ndim == 2 else self.source * x


def read_signal(coupling: Any) -> Signal:
    """The `coupling` of `couple`."""
    if callable(coupling):
        return Signal(with_array_parameters(coupling))
    matrix = as_inexact(coupling, "coupling")
    finite = is_traced(matrix) or np.isfinite(matrix).all()
    if matrix.ndim > 2 or len(set(matrix.shape)) > 1 or not finite:
        raise ValueError(
            "`coupling` must be a function of the state, a finite square matrix or its "
            f"diagonal, but it has shape {matrix.shape}."
        )
    return Signal(matrix)


@final
class Diffusion(eqx.Module):
    """Σ_j w_ij (g(x_j) − g(x_i)), with one signal g for all links."""

    weights: Float[Array, "node node"]
    signal: Signal

    @property
    def size(self) -> int:
        return self.weights.shape[-1]

    def __call__(self, t: ArrayLike, xs: States) -> States:
        sent = jax.vmap(self.signal, (None, 0))(t, xs)
        return self.weights @ sent - self.weights.sum(axis=1, keepdims=True) * sent


def waves_between(sources: Array, origin: Array) -> Array:
    """`Fourier`'s terms of x_j − x_i, from those of x_j and x_i along the last axes."""
    cos, sin = sources[..., 0::2], sources[..., 1::2]
    along, across = origin[..., 0::2], origin[..., 1::2]
    pairs = jnp.stack([cos * along + sin * across, sin * along - cos * across], axis=-1)
    return pairs.reshape(*pairs.shape[:-2], -1)


@final
class Expansion(eqx.Module):
    """Σ_j C_ij (g(x_j) − g(x_i)) for a library g; for phases, Σ_j C_ij g(x_j − x_i)."""

    matrices: Float[Array, "node node variable term"]
    basis: Basis
    phases: bool = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.matrices.shape[-3]

    def __call__(self, t: ArrayLike, xs: States) -> States:
        sent = self.basis.lift(xs)
        terms = (waves_between if self.phases else jnp.subtract)(
            sent[None], sent[:, None]
        )
        return (self.matrices * terms[:, :, None]).sum(axis=(1, 3))


class Coupled(eqx.Module):
    """x_i' = F_i(x_i) + the coupling, or the same for the next state of a map.

    The state is `(node, variable)`, or `(node,)` if each has one variable.

    Attributes:
        nodes: The system F of every node.
        stacked: Which of its leaves have a first axis for the node.
    """

    nodes: Any
    coupling: Diffusion | Expansion
    stacked: tuple[bool, ...] = eqx.field(static=True)

    @property
    def names(self) -> tuple[str, ...]:
        """`x[0], y[0], x[1], ...`: each variable with the number of its node."""
        own = getattr(self.nodes, "names", ())
        return tuple(f"{name}[{i}]" for i in range(self.coupling.size) for name in own)

    def node(self, index: int) -> Any:
        """One node's own system, with no coupling."""
        index = range(self.coupling.size)[index]
        varying, shared = self._split()
        return eqx.combine(jax.tree.map(lambda leaf: leaf[index], varying), shared)

    def _split(self) -> tuple[Any, Any]:
        flags = jax.tree.unflatten(jax.tree.structure(self.nodes), self.stacked)
        return eqx.partition(self.nodes, flags)

    def _evaluate(self, t: ArrayLike, x: Array, u: Array | None) -> Array:
        size, width = self.coupling.size, len(getattr(self.nodes, "names", ()))
        x = jnp.asarray(x)
        if x.shape[:1] != (size,) or x.ndim > 2 or width not in (0, x.size // size):
            raise ValueError(
                f"The state of this network is (node, variable), with {size} nodes, "
                f"but got shape {x.shape}."
            )
        xs, (varying, shared) = x.reshape(size, -1), self._split()

        def own(part: Any, x: Array) -> Array:
            return jnp.asarray(eqx.combine(part, shared)(t, x, u)).reshape(x.shape)

        return (jax.vmap(own)(varying, xs) + self.coupling(t, xs)).reshape(x.shape)


@final
class CoupledFlow(Coupled, Flow):
    """A network of flows."""

    def __call__(
        self, t: Real[ArrayLike, ""], x: States, u: Array | None = None
    ) -> States:
        return self._evaluate(t, x, u)


@final
class CoupledMap(Coupled, Map):
    """A network of maps."""

    def __call__(
        self, t: Real[ArrayLike, ""], x: States, u: Array | None = None
    ) -> States:
        return self._evaluate(t, x, u)


def couple(
    system: Any | Sequence[Any],
    graph: Any,
    *,
    coupling: Any | Callable[[Array], Array] = 1.0,
    strength: Any = 1.0,
) -> CoupledFlow | CoupledMap:
    """The network x_i' = F_i(x_i) + strength Σ_j w_ij (g(x_j) − g(x_i)).

    For maps, the left side is the next state. `jsi.simulate` runs it from a state
    `(node, variable)`. For phases, use `jsi.systems.Kuramoto(omega, as_matrix(graph))`.

    Args:
        system: The flow or map F; or one for each node, differing only in parameters.
        graph: A matrix or graph, as for `as_matrix`.
        coupling: g, as a matrix, its diagonal, a function of the state or a system. By
            default each variable is coupled to its like, and `[1, 0, 0]` couples the
            first alone. The map itself gives a coupled map lattice.

    >>> network = couple(lambda t, x, u: -x, [[0, 1], [0, 0]], strength=2)
    >>> network(0, np.array([1.0, 4.0])).tolist()
    [5.0, -4.0]
    """
    weights, strength = as_matrix(graph), as_inexact(strength, "strength")
    if strength.ndim or not (is_traced(strength) or np.isfinite(strength)):
        raise ValueError(f"`strength` must be one finite number, not {strength}.")
    listed = isinstance(system, list | tuple)
    nodes = _stack(system, len(weights)) if listed else read_system(system)
    stacked = tuple(listed and eqx.is_array(leaf) for leaf in jax.tree.leaves(nodes))
    kind = CoupledMap if isinstance(nodes, Map) else CoupledFlow
    return kind(nodes, Diffusion(strength * weights, read_signal(coupling)), stacked)


def _stack(systems: Sequence[Any], size: int) -> Any:
    if len(systems) != size:
        raise ValueError(
            f"`system` lists {len(systems)} nodes, but `graph` has {size}."
        )
    arrays, rest = zip(
        *(eqx.partition(read_system(each), eqx.is_array) for each in systems),
        strict=True,
    )
    if not eqx.tree_equal(*rest):
        raise ValueError(
            "The members of `system` must be of one class, and differ only in their "
            "floats and arrays. Write a `Flow` or `Map` that covers them all."
        )
    stack = namespace(arrays).stack
    return eqx.combine(jax.tree.map(lambda *parts: stack(parts), *arrays), rest[0])
