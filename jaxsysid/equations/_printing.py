"""Equations as text, as LaTeX and as SymPy expressions. No text is ever parsed."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from ..features import Basis, Factor

_GREEK = re.compile(
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|pi|rho"
    "|sigma|tau|phi|chi|psi|omega"
)
_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}


def as_text(row: Iterable[complex], basis: Basis, digits: int) -> str:
    """The right-hand side with coefficients `row`, such as `-10 x + 10 y`."""
    return sum_as_text(row, basis.terms, digits)


def sum_as_text(row: Iterable[complex], terms: Iterable[str], digits: int) -> str:
    """The sum of `terms` with coefficients `row`."""

    def number(value: complex) -> str:
        return f"{value:.{digits}g}" if value.real else f"{value.imag:.{digits}g}j"

    return _join(row, terms, number, " ")


def as_latex(row: Iterable[complex], basis: Basis, digits: int) -> str:
    """The right-hand side with coefficients `row`, for a mathematics environment."""
    terms = [
        r"\,".join(_latex_factor(factor, basis) for factor in term) or "1"
        for term in basis.factors
    ]
    return sum_as_latex(row, terms, digits)


def sum_as_latex(row: Iterable[complex], terms: Iterable[str], digits: int) -> str:
    """The sum of `terms`, which are LaTeX already, with coefficients `row`."""

    def number(value: complex) -> str:
        if isinstance(value, complex) and not value.real:
            return f"{number(value.imag)}i"
        if isinstance(value, complex):
            sign = "-" if value.imag < 0 else "+"
            return f"{number(value.real)} {sign} {number(abs(value.imag))}i"
        mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
        return mantissa + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")

    return _join(row, terms, number, r"\,")


def latex_name(name: str) -> str:
    """A variable's name: a letter in italics, and anything else as upright text."""
    stem = name.rstrip("'")
    letters = stem.rstrip("0123456789")
    greek = bool(_GREEK.fullmatch(letters))
    if greek or (len(letters) == 1 and letters.isalpha()):
        index = stem[len(letters) :]
        symbol = "\\" * greek + letters + f"_{{{index}}}" * bool(index)
    else:
        symbol = as_latex_text(stem)
    return symbol + name[len(stem) :]


def as_sympy(row: Iterable[complex], basis: Basis) -> Any:
    """The right-hand side as an expression. A custom term is a symbol of its name."""
    import sympy

    def expression(factor: Factor) -> Any:
        if factor.kind == "custom":
            return sympy.Symbol(factor.label) ** factor.power
        first, *rest = (sympy.Symbol(basis.variables.name(i)) for i in factor.variables)
        if factor.kind == "variable":
            return first**factor.power
        wave = sympy.sin if factor.kind == "sin" else sympy.cos
        return wave(factor.harmonic * (first - sum(rest))) ** factor.power

    return sum_as_sympy(row, [math.prod(map(expression, t)) for t in basis.factors])


def sum_as_sympy(row: Iterable[complex], terms: Iterable[Any]) -> Any:
    """The sum of the expressions `terms` with coefficients `row`."""
    import sympy

    def number(value: complex) -> Any:
        return sympy.Float(value.real) + sympy.I * sympy.Float(value.imag)

    pairs = zip(row, terms, strict=True)
    return sympy.Add(*(number(c) * term for c, term in pairs if c != 0))


def _join(
    row: Iterable[complex],
    terms: Iterable[str],
    number: Callable[[complex], str],
    space: str,
) -> str:
    text = ""
    for value, term in zip(row, terms, strict=True):
        if value == 0:
            continue
        if value.real and value.imag:
            negative, size = False, f"({number(value)})"
        else:
            part = value.real + value.imag
            negative = part < 0
            size = number(complex(0, abs(part)) if value.imag else abs(part))
        product = size if term == "1" else term if size == "1" else size + space + term
        text += (" - " if negative else " + ") if text else "-" * negative
        text += product
    return text or "0"


def as_latex_text(text: str) -> str:
    """Any text, set upright within mathematics."""
    return rf"\text{{{''.join(_ESCAPES.get(c, c) for c in text)}}}"


def _latex_factor(factor: Factor, basis: Basis) -> str:
    power = f"^{{{factor.power}}}" * (factor.power > 1)
    if factor.kind == "custom":
        return rf"\left({as_latex_text(factor.label)}\right){power}"
    names = " - ".join(latex_name(basis.variables.name(i)) for i in factor.variables)
    if factor.kind == "variable":
        return f"{{{names}}}{power}" if power else names
    multiple = f"{factor.harmonic}" * (factor.harmonic > 1)
    return rf"\{factor.kind}{power}({multiple}{names})"
