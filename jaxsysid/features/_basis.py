"""A library bound to its variables, as tables that can be evaluated in any slice."""

import abc
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Inexact, Int, Real

from ._terms import Term, Variables


class Points(NamedTuple):
    """Where terms are evaluated.

    Samples are the last axis: a term then gathers whole rows and its arithmetic
    vectorises, which is ten times as fast as a `vmap` over states.
    """

    x: Inexact[Array, "state sample"]
    u: Inexact[Array, "input sample"]
    t: Real[Array, " sample"]

    def read(
        self, positions: Int[Array, " term"], padding: float
    ) -> Inexact[Array, "term sample"]:
        """Variables by position: states, inputs, time, and then `padding`."""
        values = jnp.concatenate([self.x, self.u]) if len(self.u) else self.x
        past = positions[:, None] - len(values)
        values = jnp.take(values, positions, axis=0, mode="clip")
        return jnp.where(past < 0, values, jnp.where(past == 0, self.t[None], padding))


class Table(eqx.Module):
    """Functions of one kind, described by one row of integers each."""

    @abc.abstractmethod
    def evaluate(
        self, rows: Int[Array, "term column"], points: Points
    ) -> Inexact[Array, "term sample"]:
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

    def __call__(self, points: Points) -> Inexact[Array, "term sample"]:
        factors = zip(self.tables, self.rows, strict=True)
        values = (table.evaluate(rows, points) for table, rows in factors)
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
        x, u = (
            None if v is None else jnp.atleast_1d(jnp.asarray(v))[None] for v in (x, u)
        )  # pyright: ignore[reportAssignmentType]
        return self.lift(x, u, None if t is None else jnp.reshape(t, 1))[0]

    def select(self, positions: Sequence[int]) -> Self:
        """The terms at these positions, in their present order."""
        wanted = np.isin(np.arange(len(self.terms)), positions)
        masks = np.split(wanted, np.cumsum([len(group) for group in self.groups]))
        groups = zip(self.groups, map(np.flatnonzero, masks), strict=False)
        return type(self)(
            tuple(group[rows] for group, rows in groups if len(rows)),
            self.variables,
            tuple(itertools.compress(self.terms, wanted)),
            tuple(itertools.compress(self.factors, wanted)),
        )

    def unroll(
        self,
        x: Inexact[Array, " state"],
        u: Inexact[Array, " input"] | None,
        t: Real[ArrayLike, ""],
    ) -> Iterator[Inexact[Array, ""]]:
        """Every term at one state, with monomials written out as products.

        For a few terms under `vmap`, that is several times as fast as the tables.
        """
        u = jnp.zeros(0) if u is None else u
        values, factors = [*x, *u, jnp.asarray(t, float)], iter(self.factors)
        for group in self.groups:
            terms = list(itertools.islice(factors, len(group)))
            if any(factor.kind != "variable" for term in terms for factor in term):
                yield from group(Points(x[:, None], u[:, None], values[-1][None]))[:, 0]
                continue
            for term in terms:
                powers = (values[f.variables[0]] ** f.power for f in term)
                yield functools.reduce(operator.mul, powers, jnp.ones(()))

    def lift(
        self,
        xs: Inexact[ArrayLike, "sample state"],
        us: Inexact[ArrayLike, "sample input"] | None = None,
        ts: Real[ArrayLike, " sample"] | None = None,
    ) -> Inexact[Array, "sample term"]:
        """Every term at every sample."""
        if ts is None and self.uses_time:
            raise ValueError("The library has terms in time, so it needs `t`.")
        x = _by_variable(xs, self.variables.states, "state")
        count = x.shape[1]
        us = jnp.zeros((count, 0)) if us is None else us
        u = _by_variable(us, self.variables.inputs, "inputs")
        t = jnp.zeros(count) if ts is None else jnp.asarray(ts, dtype=float)
        return jnp.concatenate([group(Points(x, u, t)) for group in self.groups]).T


def _by_variable(samples: ArrayLike, names: tuple[str, ...], role: str) -> Array:
    samples = jnp.asarray(samples)
    if samples.shape[1:] != (len(names),):
        raise ValueError(
            f"The library expects {len(names)} values for the {role}, but got an array "
            f"of shape {samples.shape[1:]}."
        )
    return samples.astype(jnp.result_type(samples, jnp.float64)).T
