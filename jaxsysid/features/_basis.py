"""A library bound to its variables, as tables that can be evaluated in any slice."""

import abc
import functools
import operator
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Inexact, Int, Real

from ._terms import Term, Variables


class Point(NamedTuple):
    """Where terms are evaluated."""

    x: Inexact[Array, " state"]
    u: Inexact[Array, " input"]
    t: Real[Array, ""]

    def variables(self, padding: float) -> Inexact[Array, " variable"]:
        """States, inputs and time, then `padding` for a table's unused entries."""
        return jnp.concatenate([self.x, self.u, self.t[None], jnp.full(1, padding)])


class Table(eqx.Module):
    """Functions of one kind, described by one row of integers each."""

    @abc.abstractmethod
    def evaluate(
        self, rows: Int[Array, "term column"], point: Point
    ) -> Inexact[Array, " term"]:
        """The functions that `rows` describe."""


class Group(eqx.Module):
    """Terms of one form: each is a product of one function from every table."""

    tables: tuple[Table, ...]
    rows: tuple[Int[Array, "term _"], ...]

    def __len__(self) -> int:
        return self.rows[0].shape[0]

    def __getitem__(self, index: slice | Int[ArrayLike, " term"]) -> Self:
        return type(self)(self.tables, tuple(rows[index] for rows in self.rows))

    def __mul__(self, other: Self) -> Self:
        """The products of corresponding terms."""
        return type(self)(self.tables + other.tables, self.rows + other.rows)

    def __call__(
        self,
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"],
        t: Real[ArrayLike, ""],
    ) -> Inexact[Array, " term"]:
        point = Point(x, u, jnp.asarray(t, dtype=float))
        factors = zip(self.tables, self.rows, strict=True)
        values = (table.evaluate(rows, point) for table, rows in factors)
        return functools.reduce(operator.mul, values)


class Basis(eqx.Module):
    """A library's terms for given variables. Make one with `Library.bind`.

    Attributes:
        terms: The spelled terms.
        factors: The same terms as symbols.
        groups: The terms, in order, in runs that can be sliced and evaluated apart.
    """

    groups: tuple[Group, ...]
    variables: Variables = eqx.field(static=True)
    terms: tuple[str, ...] = eqx.field(static=True)
    factors: tuple[Term, ...] = eqx.field(static=True)

    @property
    def degrees(self) -> tuple[int, ...]:
        """Each term's total power; a sine or a custom function counts as 1."""
        return tuple(sum(factor.power for factor in term) for term in self.factors)

    @property
    def uses_time(self) -> bool:
        """Whether any term depends on time."""
        time = self.variables.size
        return any(time in f.variables for term in self.factors for f in term)

    def __call__(
        self,
        x: Inexact[ArrayLike, " state"],
        u: Inexact[ArrayLike, " input"] | None = None,
        t: Real[ArrayLike, ""] | None = None,
    ) -> Inexact[Array, " term"]:
        """Every term at one state."""
        if t is None and self.uses_time:
            raise ValueError("The library has terms in time, so it needs `t`.")
        x = _vector(x, self.variables.states, "state")
        u = _vector(jnp.zeros(0) if u is None else u, self.variables.inputs, "inputs")
        return jnp.concatenate([g(x, u, 0 if t is None else t) for g in self.groups])

    def lift(
        self,
        xs: Inexact[ArrayLike, "sample state"],
        us: Inexact[ArrayLike, "sample input"] | None = None,
        ts: Real[ArrayLike, " sample"] | None = None,
    ) -> Inexact[Array, "sample term"]:
        """Every term at every sample."""
        return jax.vmap(self.__call__)(xs, us, ts)


def _vector(value: ArrayLike, names: tuple[str, ...], role: str) -> Array:
    vector = jnp.atleast_1d(jnp.asarray(value))
    if vector.shape != (len(names),):
        raise ValueError(
            f"The library expects {len(names)} values for the {role}, but got an array "
            f"of shape {vector.shape}."
        )
    return vector.astype(jnp.result_type(vector, jnp.float64))
