"""Terms as people write them: the candidates multiplied out by the product rule."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Inexact

from ...features import Variables
from ...systems import Jet
from .._printing import latex_name
from ._candidates import AXES, Part, Setting, find_equations

Product = tuple[Jet, ...]


class _Notation(NamedTuple):
    """How to write each piece of a term."""

    variable: Callable[[str, str], Any]
    conjugate: Callable[[Any], Any]
    modulus: Callable[[Any], Any]
    power: Callable[[Any, int], Any]
    product: Callable[[list], Any]


_TEXT = _Notation(
    lambda name, axes: f"{name}_{axes}" if axes else name,
    "conj({})".format,
    "|{}|".format,
    "{}^{}".format,
    lambda factors: "*".join(factors) or "1",
)
_LATEX = _Notation(
    lambda name, axes: (
        f"{{{latex_name(name)}}}_{{{axes}}}" if axes else latex_name(name)
    ),
    r"\overline{{{}}}".format,
    r"\left|{}\right|".format,
    "{{{}}}^{{{}}}".format,
    lambda factors: r"\,".join(factors) or "1",
)


class FieldBasis(eqx.Module):
    """The terms of a PDE, which `setting` determines."""

    setting: Setting = eqx.field(static=True)

    @property
    def variables(self) -> Variables:
        """The states, which under `order=2` include the rates, and the inputs."""
        fields = self.setting.fields
        rates = tuple(f"{name}_t" for name in fields) * (self.setting.order - 1)
        return Variables(fields + rates, self.setting.inputs)

    @property
    def products(self) -> tuple[Product, ...]:
        """The terms as symbols."""
        return _multiply_out(self.setting)[0]

    @property
    def expansion(self) -> Inexact[np.ndarray, "state term candidate"]:
        """The coefficients that one unit of each candidate stands for."""
        return _multiply_out(self.setting)[1]

    @property
    def offset(self) -> Inexact[np.ndarray, "state term"]:
        """The coefficients that say that each rate is its field's derivative."""
        offset, size = np.zeros(self.expansion.shape[:2]), len(self.setting.fields)
        for field in range(size * (self.setting.order - 1)):
            rate = Jet(size + field, self.setting.along())
            offset[field, self.products.index((rate,))] = 1
        return offset

    @property
    def terms(self) -> tuple[str, ...]:
        """The terms as text, such as `u*u_x` and `|u|^2*u`."""
        return self._write(_TEXT)

    def as_latex(self) -> tuple[str, ...]:
        """The terms, for a mathematics environment."""
        return self._write(_LATEX)

    def as_sympy(self) -> tuple[Any, ...]:
        """The terms as expressions, with a plain symbol for each derivative."""
        import sympy

        def symbol(name: str, axes: str) -> Any:
            return sympy.Symbol(_TEXT.variable(name, axes))

        return self._write(
            _Notation(symbol, sympy.conjugate, sympy.Abs, pow, math.prod)
        )

    def _write(self, notation: _Notation) -> tuple[Any, ...]:
        fields, order = self.setting.fields, self.setting.order
        names = [(name, "t" * rate) for rate in range(order) for name in fields]
        names += [(name, "") for name in (*self.setting.inputs, *AXES)]

        def factors(product: Product) -> Iterator[tuple[Any, int]]:
            powers = collections.Counter(product)
            for jet in dict.fromkeys(jet._replace(conjugate=False) for jet in product):
                name, rate = names[jet.variable]
                axes = "".join(map(str.__mul__, AXES, jet.orders))
                plain, starred = powers[jet], powers[jet._replace(conjugate=True)]
                base, pairs = notation.variable(name, axes + rate), min(plain, starred)
                if pairs:
                    yield notation.modulus(base), 2 * pairs
                if plain != starred:
                    single = base if plain > starred else notation.conjugate(base)
                    yield single, abs(plain - starred)

        return tuple(
            notation.product(
                [
                    notation.power(base, n) if n > 1 else base
                    for base, n in factors(term)
                ]
            )
            for term in self.products
        )


@functools.lru_cache(maxsize=32)
def _multiply_out(setting: Setting) -> tuple[tuple[Product, ...], np.ndarray]:
    candidates = [c for each in find_equations(setting) for c in each.candidates]
    size = len(setting.fields)
    entries = [
        (part.field + size * (setting.order - 1), product, index, part.weight)
        for index, candidate in enumerate(candidates)
        for part in candidate.parts
        for product in _product_rule(setting, part)
    ]
    products = sorted({product for _, product, _, _ in entries}, key=_simplicity)
    places = {product: place for place, product in enumerate(products)}
    shape = size * setting.order, len(products), len(candidates)
    expansion = np.zeros(shape, complex if any(setting.is_complex) else float)
    for state, product, index, weight in entries:
        expansion[state, places[product], index] += weight
    return tuple(products), expansion


def _product_rule(setting: Setting, part: Part) -> Iterator[Product]:
    """One product for each way to share the derivatives among the factors."""
    size = len(setting.fields)
    rates = size * (setting.order - 1)
    variables = [
        variable + (rates if variable >= size else size * part.rate)
        for variable, _ in part.factors
    ]
    coordinates = [
        Jet(rates + len(setting.is_complex) + axis, setting.along())
        for axis in _spread(part.powers)
    ]
    axes, takers = _spread(part.orders), range(part.carried, len(variables))
    for shares in itertools.product(takers, repeat=len(axes)):
        jets = [
            Jet(
                variable,
                setting.along(*itertools.compress(axes, np.equal(shares, index))),
                part.factors[index][1],
            )
            for index, variable in enumerate(variables)
        ]
        yield tuple(sorted(jets + coordinates, key=_rank))


def _spread(counts: tuple[int, ...]) -> list[int]:
    return [axis for axis, count in enumerate(counts) for _ in range(count)]


def _rank(jet: Jet) -> tuple:
    return sum(jet.orders), jet.variable, _spread(jet.orders), jet.conjugate


def _simplicity(product: Product) -> tuple:
    return sum(sum(jet.orders) for jet in product), len(product), [*map(_rank, product)]
