"""The candidates as sums of real monomials under test functions."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ...core import round_up
from ._candidates import Candidate, Equation, Factors, Part, Setting, find_equations

# The order of a derivative along one axis, and the power of that axis's coordinate.
Rule = tuple[int, int]
# For each axis, time first, the position of a rule among that axis's rules.
Probe = tuple[int, ...]
# The real channels that are multiplied together, in order and with repeats.
Monomial = tuple[int, ...]


class _Reading(NamedTuple):
    """A sign times a derivative of the real or imaginary part of a field's equation."""

    field: int
    orders: tuple[int, ...]
    imaginary: bool = False
    sign: int = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """Every real equation that the test functions pose, as a table of weights.

    Attributes:
        rules: Those that are used along each axis. The first is always (0, 0).
        weights: For each equation, its blocks of rows: a complex field has two, and a
            velocity one for each component of its curl. The last column is the target.
        complexities: Of the candidates, which are padded with −1 to a common number.
        corrections: Which of them look like the error of a finite difference.
        restarts: The sets of them from which the search starts afresh.
    """

    equations: tuple[Equation, ...]
    rules: tuple[tuple[Rule, ...], ...]
    probes: tuple[Probe, ...]
    monomials: tuple[Monomial, ...]
    weights: tuple[Float[np.ndarray, "block probe monomial column"], ...]
    complexities: Int[np.ndarray, "equation place"]
    corrections: Bool[np.ndarray, "equation place"]
    restarts: Bool[np.ndarray, "equation restart place"]

    @property
    def columns(self) -> int:
        """How many numbers each test function gives."""
        return sum(table.shape[0] * table.shape[3] for table in self.weights)


def channels_of(setting: Setting) -> list[range]:
    """The real channels of each field and input: two for a complex one."""
    edges = np.cumsum([0, *(1 + flag for flag in setting.is_complex)]).tolist()
    return list(itertools.starmap(range, itertools.pairwise(edges)))


@functools.lru_cache(maxsize=32)
def find_design(setting: Setting) -> Design:
    """The design for the candidates of this setting."""
    equations = find_equations(setting)
    entries = [_entries(setting, equation) for equation in equations]
    keys = [key for table in entries for key in table]
    plain = ((0, 0),) * (1 + setting.dimensions)
    used = sorted({plain, *(rules for _, rules, _, _ in keys)})
    rules = tuple(tuple(sorted(set(column))) for column in zip(*used, strict=True))
    monomials = sorted({monomial for _, _, monomial, _ in keys})
    weights = []
    for equation, table in zip(equations, entries, strict=True):
        blocks, columns = 1 + max(key[0] for key in table), len(equation.candidates) + 1
        weights.append(np.zeros((blocks, len(used), len(monomials), columns)))
        for (block, probe, monomial, column), weight in table.items():
            place = block, used.index(probe), monomials.index(monomial), column
            weights[-1][place] = weight
    return Design(
        equations,
        rules,
        tuple(tuple(map(tuple.index, rules, probe)) for probe in used),
        tuple(monomials),
        tuple(weights),
        _tabulate(equations, lambda candidate: candidate.complexity + 1) - 1,
        _tabulate(equations, Candidate.is_correction),
        _tabulate(equations, Candidate.families).swapaxes(1, 2),
    )


def _tabulate(
    equations: Sequence[Equation], value: Callable[[Candidate], Any]
) -> np.ndarray:
    """A value for each candidate, padded with zeros so that few shapes are compiled."""
    rows = [np.array([value(c) for c in equation.candidates]) for equation in equations]
    places = round_up(max(map(len, rows)))
    table = np.zeros((len(rows), places, *rows[0].shape[1:]), rows[0].dtype)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _entries(setting: Setting, equation: Equation) -> dict[tuple, float]:
    """The weights by block, rules, monomial and column."""
    none = setting.along()
    rates = (
        Part(field, ((field, False),), none, none, rate=setting.order)
        for field in equation.fields
    )
    columns = (*equation.candidates, Candidate(tuple(rates), 0))
    entries = collections.defaultdict(float)
    for block, reading in _readings(setting, equation):
        for column, candidate in enumerate(columns):
            for part in candidate.parts:
                if part.field != reading.field:
                    continue
                orders = np.add(part.orders, reading.orders).tolist()
                rules = ((part.rate, 0), *zip(orders, part.powers, strict=True))
                for monomial, share in _expand(setting, part.factors):
                    weight = complex(reading.sign * part.weight * share)
                    key = block, rules, monomial, column
                    entries[key] += weight.imag if reading.imaginary else weight.real
    return entries


def _readings(setting: Setting, equation: Equation) -> Iterator[tuple[int, _Reading]]:
    """What each block of rows sums.

    A velocity is tested with (∂ⱼφ, −∂ᵢφ), which is divergence-free and so blind to the
    gradient of the pressure.
    """
    fields = equation.fields
    if len(fields) == 1:
        for part in range(1 + setting.is_complex[fields[0]]):
            yield part, _Reading(fields[0], setting.along(), imaginary=bool(part))
    for block, (i, j) in enumerate(itertools.combinations(range(len(fields)), 2)):
        yield block, _Reading(fields[j], setting.along(i))
        yield block, _Reading(fields[i], setting.along(j), sign=-1)


def _expand(setting: Setting, factors: Factors) -> Iterator[tuple[Monomial, complex]]:
    """The product as a sum of monomials in real and imaginary parts."""
    channels = channels_of(setting)
    choices = (
        zip(channels[variable], (1, -1j if conjugate else 1j), strict=False)
        for variable, conjugate in factors
    )
    for chosen in itertools.product(*choices):
        share = complex(np.prod([unit for _, unit in chosen]))
        yield tuple(sorted(channel for channel, _ in chosen)), share
