"""Sparse equations as a system that can be simulated, printed and varied."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Inexact, Real

from ..core import Flow, Map, is_traced, namespace
from ..features import Basis
from ._printing import as_latex, as_sympy, as_text, latex_name


class Model(eqx.Module):
    """Equations that are linear in their coefficients: f(x) = coefficients @ terms(x)."""

    coefficients: Inexact[Array, "*batch state term"]
    basis: Basis

    @abc.abstractmethod
    def _left_side(self, name: str) -> str:
        """What the equation of the state `name` gives."""

    @property
    def names(self) -> tuple[str, ...]:
        """The states, one for each equation."""
        return self.basis.variables.states

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs."""
        return self.basis.variables.inputs

    @property
    def terms(self) -> tuple[str, ...]:
        """The library's terms, one for each column of `coefficients`."""
        return self.basis.terms

    def as_dict(self) -> dict[str, dict[str, Any]]:
        """`{state: {term: coefficient}}`, with the non-zero terms only."""
        return {
            name: {term: c for term, c in zip(self.terms, row, strict=True) if c != 0}
            for name, row in self._rows().items()
        }

    def to_sympy(self) -> dict[Any, Any]:
        """`{state's symbol: right-hand side}`. A custom term is a symbol of its name."""
        import sympy

        rows = self._rows().items()
        return {sympy.Symbol(name): as_sympy(row, self.basis) for name, row in rows}

    def vary(self, state: str, term: str) -> Callable[[ArrayLike], Self]:
        """The function from a value of one coefficient to the model that has it."""
        for name, known in ((state, self.names), (term, self.terms)):
            if name not in known:
                raise ValueError(f"The model has no {name!r}; choose from {known}.")
        chosen = np.outer(np.array(self.names) == state, np.array(self.terms) == term)

        def family(value: ArrayLike) -> Self:
            xp = namespace(value, self.coefficients)
            coefficients = xp.where(chosen, value, self.coefficients)
            return dataclasses.replace(self, coefficients=coefficients)

        return family

    def __str__(self) -> str:
        if is_traced(self.coefficients) or self.coefficients.ndim > 2:
            return repr(self)
        return "\n".join(
            f"{self._left_side(name)} = {as_text(row, self.basis, 4)}"
            for name, row in self._rows().items()
        )

    def _repr_latex_(self) -> str | None:
        if self.coefficients.ndim > 2:
            return None
        lines = r" \\ ".join(
            f"{self._left_side(latex_name(name))} &= {as_latex(row, self.basis, 4)}"
            for name, row in self._rows().items()
        )
        return rf"$$\begin{{aligned}} {lines} \end{{aligned}}$$"

    def _rows(self) -> dict[str, list[Any]]:
        if self.coefficients.ndim > 2:
            raise ValueError(
                "This is a batch of models. Take one with "
                "`jax.tree.map(lambda leaf: leaf[index], model)`."
            )
        return dict(zip(self.names, self.coefficients.tolist(), strict=True))


@final
class FlowModel(Model, Flow):
    """A `Model` of the rates of change."""

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, " state"]:
        return jnp.reshape(self.coefficients @ self.basis(x, u, t), jnp.shape(x))

    def _left_side(self, name: str) -> str:
        return f"{name}'"


@final
class MapModel(Model, Map):
    """A `Model` of the next state."""

    def __call__(
        self,
        t: Real[ArrayLike, ""],
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"] | None = None,
    ) -> Inexact[Array, " state"]:
        return jnp.reshape(self.coefficients @ self.basis(x, u, t), jnp.shape(x))

    def _left_side(self, name: str) -> str:
        return f"{name}[+1]"
