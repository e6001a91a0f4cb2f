"""The abstract library, and sums and products of libraries."""

import abc
import itertools
from collections.abc import Iterator, Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Inexact, Real

from ..core import default_names, require_x64
from ._basis import Basis, Group
from ._terms import Term, Variables

# Listing this many terms takes about half a minute and 2 GB.
MAX_TERMS = 5_000_000

Expansion = Iterator[tuple[Group, list[Term]]]


class Library(eqx.Module):
    """Named functions of a state of any dimension. `a + b` joins, `a * b` multiplies.

    Terms that are spelled alike are one term, and the first stays.

    >>> from jaxsysid.features import Polynomial, Time
    >>> (Polynomial(1) * Time(1) + Polynomial(2)).terms(["x"])
    ('1', 't', 'x', 'x*t', 'x^2')
    """

    @abc.abstractmethod
    def count_terms(self, variables: Variables) -> int:
        """How many terms `expand` would list, found without listing them."""

    @abc.abstractmethod
    def expand(self, variables: Variables) -> Expansion:
        """The terms in groups, as tables and as symbols. They may repeat."""

    def bind(self, names: Sequence[str], input_names: Sequence[str] = ()) -> Basis:
        """The distinct terms for states and inputs of these names."""
        require_x64()
        variables = Variables(tuple(names), tuple(input_names))
        count = self.count_terms(variables)
        if not 0 < count <= MAX_TERMS:
            raise ValueError(
                f"`library` has {count:,} terms for {variables.size} variables, but "
                f"must have from 1 to {MAX_TERMS:,}. Use a lower degree or fewer "
                "variables."
            )
        _require_distinct_prefixes(self)
        groups, seen = [], dict[str, Term]()
        for group, terms in self.expand(variables):
            new = [i for i, term in enumerate(terms) if _admit(term, variables, seen)]
            if new:
                groups.append(group if len(new) == len(terms) else group[np.array(new)])
        return Basis(tuple(groups), variables, tuple(seen), tuple(seen.values()))

    def terms(
        self, names: Sequence[str], input_names: Sequence[str] = ()
    ) -> tuple[str, ...]:
        """The spelled terms for states and inputs of these names."""
        return self.bind(names, input_names).terms

    def __call__(
        self,
        x: Inexact[ArrayLike, " state"],
        u: Inexact[ArrayLike, " input"] | None = None,
        t: Real[ArrayLike, ""] | None = None,
    ) -> Inexact[Array, " term"]:
        """Every term at one state, with the variables under their default names."""
        states, inputs = (len(v) if np.ndim(v) else int(v is not None) for v in (x, u))  # pyright: ignore[reportArgumentType]
        return self.bind(default_names(states), default_names(inputs, "u"))(x, u, t)

    def __add__(self, other: "Library") -> "Library":
        return Sum(self, other) if isinstance(other, Library) else NotImplemented

    def __mul__(self, other: "Library") -> "Library":
        return Product(self, other) if isinstance(other, Library) else NotImplemented


def _require_distinct_prefixes(library: Library) -> None:
    """Numbered terms of two tables with one prefix would pass for duplicates."""
    nodes = jax.tree.leaves(library, is_leaf=lambda node: hasattr(node, "prefix"))
    tables = {id(node): node.prefix for node in nodes if hasattr(node, "prefix")}
    if len(set(tables.values())) < len(tables):
        raise ValueError("Two parts of `library` share a `name`. Give each its own.")


def _admit(term: Term, variables: Variables, seen: dict[str, Term]) -> bool:
    """Add `term` to `seen` unless it is there."""
    spelling = variables.spell(term)
    if spelling not in seen:
        seen[spelling] = term
        return True
    earlier = seen[spelling]
    if earlier != term and all(factor.kind != "custom" for factor in earlier + term):
        raise ValueError(
            f"Two different terms are both spelled {spelling!r}. Rename the variable "
            "with `names`."
        )
    return False


class Sum(Library):
    """The terms of two libraries."""

    left: Library
    right: Library

    def count_terms(self, variables: Variables) -> int:
        return self.left.count_terms(variables) + self.right.count_terms(variables)

    def expand(self, variables: Variables) -> Expansion:
        yield from self.left.expand(variables)
        yield from self.right.expand(variables)


class Product(Library):
    """Each term of one library times each term of another."""

    left: Library
    right: Library

    def count_terms(self, variables: Variables) -> int:
        return self.left.count_terms(variables) * self.right.count_terms(variables)

    def expand(self, variables: Variables) -> Expansion:
        for (left, left_terms), (right, right_terms) in itertools.product(
            self.left.expand(variables), self.right.expand(variables)
        ):
            first, second = np.indices((len(left), len(right))).reshape(2, -1)
            pairs = itertools.product(left_terms, right_terms)
            yield left[first] * right[second], [variables.multiply(*p) for p in pairs]
