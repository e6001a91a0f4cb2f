"""Coordinates on the kept subspace, in which the rows of Ψ_X are orthonormal."""

import abc
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, Inexact

from ..core import is_traced, namespace
from ._lifting import Lifting
from ._sweep import sweep, window


class Chart(eqx.Module):
    """Maps snapshots to coordinates."""

    lifting: Lifting

    @abc.abstractmethod
    def training(self, start: Any, rows: int) -> Inexact[Array, "row rank"]:
        """The coordinates of the fitted record's `rows` rows from `start`."""

    @abc.abstractmethod
    def leading(self, count: int) -> Inexact[Array, "row count"]:
        """The first `count` coordinates of every row of the fitted record."""

    @abc.abstractmethod
    def training_at(self, rows: Array) -> Inexact[Array, "index rank"]:
        """The coordinates of some rows of the fitted record."""

    @abc.abstractmethod
    def __call__(self, xs: Inexact[Array, "row state"]) -> Inexact[Array, "row rank"]:
        """The coordinates of other, consecutive snapshots; zero if they are absent."""


class NarrowChart(Chart):
    """For few columns: the weights of the terms in each coordinate are kept."""

    weights: Inexact[Array, "column rank"]

    def training(self, start: Any, rows: int) -> Inexact[Array, "row rank"]:
        return _weigh(self.lifting.block(start, rows), self.weights)

    def leading(self, count: int) -> Inexact[Array, "row count"]:
        return self.lifting.times(
            namespace(self.weights).asarray(self.weights)[:, :count]
        )

    def training_at(self, rows: Array) -> Inexact[Array, "index rank"]:
        lifted = self.lifting.at(rows)
        return lifted @ namespace(lifted, self.weights).asarray(self.weights)

    def __call__(self, xs: Inexact[Array, "row state"]) -> Inexact[Array, "row rank"]:
        return self.lifting.of(xs).times(self.weights)


class WideChart(Chart):
    """For many columns, whose weights would not fit: they are found from the record.

    Attributes:
        coordinates: Of every row of the record.
        left: The left singular vectors U of Ψ_X, with a zero for each unpaired row.
        values: Its singular values S.
    """

    coordinates: Inexact[Array, "row rank"]
    left: Inexact[Array, "row rank"]
    values: Float[Array, " rank"]

    def training(self, start: Any, rows: int) -> Inexact[Array, "row rank"]:
        return window(self.coordinates, start, rows)

    def leading(self, count: int) -> Inexact[Array, "row count"]:
        return self.coordinates[:, :count]

    def training_at(self, rows: Array) -> Inexact[Array, "index rank"]:
        return namespace(self.coordinates, rows).asarray(self.coordinates)[rows]

    def __call__(self, xs: Inexact[Array, "row state"]) -> Inexact[Array, "row rank"]:
        # Solves ψ ≈ a U*Ψ by the seminormal equations. One round loses the condition
        # number squared, and each correction (Björck, 1987) wins three digits back.
        target = self.lifting.of(xs).block(0, len(xs)).conj()
        left, weights = self.left, self.values[:, None] ** -2

        def solve(residual: Array) -> Array:
            return weights * (left.conj().T @ self.lifting.times(residual))

        def correct(solution: Array, _: Any) -> tuple[Array, None]:
            residual = target - self.lifting.adjoint_times(left @ solution)
            return solution + solve(residual), None

        solution, traced = solve(target), is_traced(target, self)
        if traced or self.values.max() > 1e3 * self.values.min():
            solution, _ = sweep(correct, solution, range(3), traced)
        return solution.conj().T


_weigh = jax.jit(lambda block, weights: block.T @ weights)
