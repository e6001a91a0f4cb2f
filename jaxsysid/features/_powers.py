"""Libraries of monomials."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact, Int

from ..core import as_count
from ._basis import Group, Points, Table
from ._library import Expansion, Library
from ._terms import Factor, Variables


class _Monomials(Table):
    """A row lists the variables to multiply; unlike `pow`, that is smooth at 0."""

    def evaluate(
        self, rows: Int[Array, "term column"], points: Points
    ) -> Inexact[Array, "term sample"]:
        product = jnp.ones((len(rows), len(points.t)), points.x.dtype)
        for positions in rows.T:
            product *= points.read(positions, padding=1)
        return product


def _expand(monomials: Iterable[tuple[int, ...]], variables: Variables) -> Expansion:
    """Monomials, each given as the sorted positions of its variables."""
    monomials = sorted(monomials, key=lambda monomial: (len(monomial), monomial))
    degree, one = len(monomials[-1]), variables.size + 1
    rows = np.array([m + (one,) * (degree - len(m)) for m in monomials], np.int32)
    terms = [
        tuple(Factor("variable", (i,), power=power) for i, power in Counter(m).items())
        for m in monomials
    ]
    yield Group((_Monomials(),), (rows,)), terms  # pyright: ignore[reportArgumentType]


class Polynomial(Library):
    """Every monomial of the states and inputs up to a total `degree`.

    >>> Polynomial(2).terms(["x", "y"])
    ('1', 'x', 'y', 'x^2', 'x*y', 'y^2')
    """

    degree: int = eqx.field(static=True)

    def __init__(self, degree: int) -> None:
        self.degree = as_count(degree, "degree")

    def count_terms(self, variables: Variables) -> int:
        return math.comb(variables.size + self.degree, self.degree)

    def expand(self, variables: Variables) -> Expansion:
        by_degree = (
            itertools.combinations_with_replacement(range(variables.size), degree)
            for degree in range(self.degree + 1)
        )
        return _expand(itertools.chain.from_iterable(by_degree), variables)


class PowerSeries(Library):
    """Every monomial of the states and inputs with each exponent up to `order`.

    >>> PowerSeries(1).terms(["x", "y"])
    ('1', 'x', 'y', 'x*y')
    """

    order: int = eqx.field(static=True)

    def __init__(self, order: int) -> None:
        self.order = as_count(order, "order")

    def count_terms(self, variables: Variables) -> int:
        return (self.order + 1) ** variables.size

    def expand(self, variables: Variables) -> Expansion:
        exponents = itertools.product(range(self.order + 1), repeat=variables.size)
        monomials = (tuple(Counter(dict(enumerate(e))).elements()) for e in exponents)
        return _expand(monomials, variables)


class Constant(Library):
    """The single term `1`."""

    def count_terms(self, variables: Variables) -> int:
        return 1

    def expand(self, variables: Variables) -> Expansion:
        return _expand([()], variables)


class Time(Library):
    """The terms `1, t, ..., t^degree`. Multiply a library by it to let it drift."""

    degree: int = eqx.field(static=True)

    def __init__(self, degree: int) -> None:
        self.degree = as_count(degree, "degree")

    def count_terms(self, variables: Variables) -> int:
        return self.degree + 1

    def expand(self, variables: Variables) -> Expansion:
        powers = ((variables.size,) * power for power in range(self.degree + 1))
        return _expand(powers, variables)
