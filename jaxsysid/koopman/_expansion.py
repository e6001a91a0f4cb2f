"""Between states and modes: eigenfunctions one way, and expansions the other."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int

from ..core import round_up
from ._chart import Chart
from ._lifting import TILE, Lifting
from ._pairs import Pairs
from ._pencil import Pencil
from ._sweep import sweep, window

Observable = Callable[[Inexact[Array, " state"]], Inexact[Array, "..."]]


class Modes(NamedTuple):
    """What is known of each mode. Its eigenfunction obeys φ' = λφ + u @ gains."""

    eigenvalues: Complex[Array, " mode"]
    residuals: Float[Array, " mode"]
    errors: Float[Array, " mode"]
    trusted: Bool[Array, " mode"]
    active: Bool[Array, " mode"]
    amplitudes: Complex[Array, "trial mode"]
    gains: Complex[Array, "input mode"]


class Expansion(eqx.Module):
    """How a fit's modes relate to states."""

    @abc.abstractmethod
    def eigenfunctions(
        self, xs: Inexact[Array, "snapshot state"]
    ) -> Complex[Array, "snapshot mode"]:
        """At each of consecutive snapshots; NaN where those after it are too few."""

    @abc.abstractmethod
    def initial(
        self,
        history: Inexact[Array, "snapshot state"],
        forced: Complex[Array, "snapshot mode"],
    ) -> Complex[Array, " mode"]:
        """The eigenfunctions at the start of `history`, or NaN if it is too short.

        `forced` is how the inputs alone would have moved them since that start.
        """

    @abc.abstractmethod
    def expand(
        self, observable: Observable, keep: Bool[Array, " mode"]
    ) -> Complex[Array, "mode value"]:
        """The least-squares weights of the kept eigenfunctions in `observable`."""


class GalerkinExpansion(Expansion):
    """Eigenfunctions that are combinations of the library's terms.

    Attributes:
        vectors: Each eigenfunction in the chart's coordinates.
        driven: The part of those coordinates that the inputs explain.
    """

    chart: Chart
    pairs: Pairs
    vectors: Complex[Array, "rank mode"]
    driven: Inexact[Array, "input rank"]

    def eigenfunctions(
        self, xs: Inexact[Array, "snapshot state"]
    ) -> Complex[Array, "snapshot mode"]:
        present = self.chart.lifting.of(xs).present
        return _evaluate(self.chart(xs), self.vectors, present)

    def initial(
        self,
        history: Inexact[Array, "snapshot state"],
        forced: Complex[Array, "snapshot mode"],
    ) -> Complex[Array, " mode"]:
        return self.eigenfunctions(history[: self.chart.lifting.delays + 1])[0]

    def expand(
        self, observable: Observable, keep: Bool[Array, " mode"]
    ) -> Complex[Array, "mode value"]:
        def basis(start: Any, rows: int) -> Array:
            driven = window(self.pairs.inputs, start, rows) @ self.driven
            paired = window(self.pairs.paired, start, rows)[:, None]
            return (self.chart.training(start, rows) - driven) * paired

        projection = project(observable, self.chart.lifting, basis, len(self.vectors))
        return fit_columns(self.vectors, projection, keep)


def project(
    observable: Observable,
    lifting: Lifting,
    basis: Callable[[Any, int], Array],
    rank: int,
) -> Inexact[Array, "rank value"]:
    """basis* @ observable(states), where `basis(start, rows)` gives a block of rows."""
    state = jax.ShapeDtypeStruct(
        lifting.parts[0].shape[1:],
        np.result_type(*(p.dtype for p in lifting.parts), float),
    )
    value = jax.eval_shape(observable, state)
    rows = min(lifting.block_rows(), round_up(max(4 * TILE // state.size, 1)))

    def step(total: Array, start: Any) -> tuple[Array, None]:
        states = lifting.states(start, rows)
        present = window(lifting.present, start, rows)
        return total + _project(observable, states, present, basis(start, rows)), None

    zero: Any = np.zeros((rank, value.size), complex)
    return sweep(step, zero, range(0, lifting.shape[0], rows), lifting.traced)[0]


@eqx.filter_jit
def _project(
    observable: Observable, states: Array, present: Array, basis: Array
) -> Array:
    states = jnp.where(present[:, None], states, 1)
    values = jax.vmap(observable)(states.astype(jnp.result_type(states, jnp.float64)))
    values = jnp.where(present[:, None], values.reshape(len(states), -1), 0)
    return basis.conj().T @ values


@jax.jit
def fit_columns(
    columns: Complex[Array, "row mode"],
    targets: Inexact[Array, "row value"],
    keep: Bool[Array, " mode"],
) -> Complex[Array, "mode value"]:
    """Least squares on the kept columns, with weight zero for the others."""
    keep = jnp.pad(keep, (0, columns.shape[1]))[: columns.shape[1]]
    q, r = jnp.linalg.qr(jnp.concatenate([columns * keep[None], jnp.diag(~keep)]))
    solver = jax.scipy.linalg.solve_triangular(r, q[: len(columns)].conj().T)
    return solver @ targets


@jax.jit
def _evaluate(coordinates: Array, vectors: Array, present: Array) -> Array:
    return jnp.where(present[:, None], coordinates @ vectors, jnp.nan)


class Solved(NamedTuple):
    """One estimator's answer."""

    modes: Modes
    pencil: Pencil
    delays: Int[ArrayLike, ""]
    expansion: Expansion
