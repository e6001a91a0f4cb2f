"""Terms as symbols: their factors, products and spelling."""

import re
from collections import Counter
from typing import Literal, NamedTuple


class Factor(NamedTuple):
    """One factor of a term, raised to `power`.

    Attributes:
        kind: `"variable"` itself; `"cos"` or `"sin"` of `harmonic` times a variable,
            or of the difference of two; or a `"custom"` function, known by its `label`.
        variables: Positions in the sequence of states, inputs and time.
    """

    kind: Literal["variable", "cos", "sin", "custom"]
    variables: tuple[int, ...] = ()
    harmonic: int = 1
    label: str = ""
    power: int = 1


Term = tuple[Factor, ...]


class Variables(NamedTuple):
    """The names of what a library is a function of."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]

    @property
    def size(self) -> int:
        """The number of states and inputs, which is also the position of time."""
        return len(self.states) + len(self.inputs)

    def name(self, position: int) -> str:
        """The name at a position in the sequence of states, inputs and time."""
        if position < len(self.states):
            return self.states[position]
        return (*self.inputs, "t")[position - len(self.states)]

    def multiply(self, left: Term, right: Term) -> Term:
        """The product: states, inputs, then time, and variables before functions."""
        powers = Counter[Factor]()
        for factor in left + right:
            powers[factor._replace(power=1)] += factor.power

        def rank(factor: Factor) -> tuple:
            first = factor.variables[0] if factor.variables else 0
            role = (first >= len(self.states)) + (first == self.size)
            return role, factor.kind != "variable", factor.variables, factor

        return tuple(f._replace(power=powers[f]) for f in sorted(powers, key=rank))

    def spell(self, term: Term) -> str:
        """The term as users read it, such as `x^2*sin(y)`."""
        return "*".join([self._spell(f, len(term) == 1) for f in term]) or "1"

    def _spell(self, factor: Factor, alone: bool) -> str:
        text = " - ".join(map(self.name, factor.variables))
        if factor.kind == "custom":
            text = factor.label
            outside_brackets = re.sub(r"\(.*\)", "", text)
            looser = "+-/*^ " if factor.power > 1 else "" if alone else "+-/ "
            if any(operator in outside_brackets for operator in looser):
                text = f"({text})"
        elif factor.kind != "variable":
            multiple = f"{factor.harmonic}*" if factor.harmonic > 1 else ""
            text = f"{factor.kind}({multiple}{text})"
        return f"{text}^{factor.power}" if factor.power > 1 else text
