"""The coefficients that are to be found, once prior knowledge has had its say."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from ..core import Array, namespace, require_memory
from ..features import Basis
from ._form import Form
from ._selection import Menu, Problem

# A restart from more terms than this costs much and finds little.
_LARGEST_RESTART = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prior:
    """What is known of the equations beforehand. States and terms go by their names.

    Attributes:
        include: `{state: terms}` that are in the equation, whatever the evidence.
        exclude: `{state: terms}` that are not.
        known: `{state: {term: coefficient}}`, as from `Model.as_dict`.
        constraints: Pairs `({(state, term): weight}, total)`. Each demands that a sum
            of coefficients times real weights is `total`.

    >>> prior = Prior(known={"y": {"y": -1}}, exclude={"x": ["1"]})
    >>> opposite = Prior(constraints=[({("x", "x"): 1, ("x", "y"): 1}, 0)])
    """

    include: Mapping[str, Iterable[str]] = dataclasses.field(default_factory=dict)
    exclude: Mapping[str, Iterable[str]] = dataclasses.field(default_factory=dict)
    known: Mapping[str, Mapping[str, complex]] = dataclasses.field(default_factory=dict)
    constraints: Sequence[tuple[Mapping[tuple[str, str], float], complex]] = ()


class Unknowns(eqx.Module):
    """Real parameters θ, one for each of some terms in each of some equations.

    The real matrix of coefficients is `offset`, plus `ties @ θ` at those places.

    Attributes:
        prices: Twice the log of the prior odds against each term, as `Menu` reads them.
        levels: The degrees up to which a restart fills an equation.
        shift: What multiplies the coefficients, if the fit counted time from elsewhere.
    """

    offset: Float[Array, "state term"]
    terms: Int[Array, "equation place"]
    ties: Float[Array, "unknown unknown"] | None
    prices: Float[Array, "equation place"]
    degrees: Int[Array, "equation place"]
    equations: tuple[int, ...] = eqx.field(static=True)
    levels: tuple[int, ...] = eqx.field(static=True)
    shift: Float[Array, "term term"] | None = None

    def place(self, values: Float[Array, " unknown"]) -> Float[Array, "state term"]:
        """One value for each unknown, in a matrix like `offset` that is otherwise 0."""
        xp = namespace(self, values)
        where = (np.array(self.equations)[:, None], self.terms)
        values = values.reshape(self.terms.shape)
        if xp is not np:
            return xp.zeros(self.offset.shape).at[where].set(values)
        matrix = np.zeros(self.offset.shape)
        matrix[where] = values
        return matrix

    def tie(self, values: Float[Array, "unknown ..."]) -> Float[Array, "unknown ..."]:
        """The effect of parameters on the coefficients at their places."""
        return values if self.ties is None else self.ties @ values

    def coefficients(
        self, values: Float[Array, " unknown"]
    ) -> Float[Array, "state term"]:
        """The coefficients for these parameters."""
        matrix = self.offset + self.place(self.tie(values))
        return matrix if self.shift is None else matrix @ self.shift

    def errors(self, covariance: Float[Array, "_ _"]) -> Float[Array, "state term"]:
        """The coefficients' standard errors, from the covariance of the parameters."""
        xp, tied = namespace(self, covariance), self.tie(self.tie(covariance).T)
        if self.shift is None:
            return self.place(xp.sqrt(xp.maximum(xp.diag(tied), 0)))
        effects = xp.asarray(self.shift)[self.terms]
        blocks = xp.einsum("epeq->epq", tied.reshape(self.terms.shape * 2))
        variances = (effects * (blocks @ effects)).sum(axis=1)
        rows = np.eye(len(self.offset))[:, np.array(self.equations)]
        return rows @ xp.sqrt(xp.maximum(variances, 0))

    def problem(self, gram: Float[Array, "_ _"], centre: Array) -> Problem:
        """The problem in θ, from the inner products of the terms at their places."""
        if self.ties is not None:
            xp = namespace(self, gram)
            for _ in range(2):
                gram = xp.concatenate([self.ties.T @ gram[:-1], gram[-1:]]).T
        return Problem(gram, centre)

    def menu(self, rows: Array) -> Menu:
        """Prices by the extended BIC, and restarts from each equation's low degrees."""
        xp = namespace(self, rows)
        restarts = self.degrees[:, None] <= np.array(self.levels)[None, :, None]
        each = xp.maximum(rows / len(self.equations), 1)
        # Few rows give an uncertain variance, as in the corrected AIC.
        correction = 1 / xp.maximum(1 - (self.terms.shape[1] + 1) / each, 0.5)
        return Menu(
            (self.prices.ravel() + xp.log(xp.maximum(rows, 2))) * correction, restarts
        )

    def narrow(self, merit: Float[Array, "equation place"], count: int) -> Self:
        """Each equation's `count` terms of most merit, which must not be tied."""
        xp = namespace(self, merit)
        merit = xp.where(xp.isfinite(self.prices), merit, -self.prices)
        kept = xp.sort(xp.argsort(-merit, axis=1)[:, :count], axis=1)
        terms, prices, degrees = (
            xp.take_along_axis(part, kept, axis=1)
            for part in (self.terms, self.prices, self.degrees)
        )
        return dataclasses.replace(self, terms=terms, prices=prices, degrees=degrees)


def find_unknowns(
    basis: Basis, form: Form, prior: Prior, barred: Iterable[int], is_complex: bool
) -> Unknowns:
    """The unknowns of a model of this form; the terms `barred` are in no equation."""
    names, fitted = basis.variables.states, form.fitted(len(basis.variables.states))
    degrees = np.array(basis.degrees)
    rivals = np.searchsorted(np.sort(degrees), np.maximum(degrees, 1), side="right")
    prices = np.tile(2 * np.log(len(fitted) * rivals), (len(fitted), 1))
    prices[:, list(barred)] = np.inf
    known: Array = np.zeros(prices.shape, complex)
    places = _Places(tuple(names[i] for i in fitted), basis.terms)
    _mark(prior, places, prices, known)
    ties = _eliminate(prior, places, prices, known) if prior.constraints else None
    if known.imag.any() and not is_complex:
        raise ValueError("`prior` holds a complex coefficient, but the data are real.")
    offset: Array = np.zeros((len(names), len(degrees)), complex)
    offset[list(fitted)] = known
    for state, source in form.passed_on(len(names)).items():
        offset[state, basis.terms.index(names[source])] = 1
    counts = {d: int((degrees <= d).sum()) for d in np.unique(np.maximum(degrees, 1))}
    levels = (-1, *(int(d) for d, count in counts.items() if count <= _LARGEST_RESTART))
    equations = tuple(fitted)
    if is_complex:
        offset = np.block([[offset.real, -offset.imag], [offset.imag, offset.real]])
        ties = _complex_ties(
            np.eye(prices.size) if ties is None else ties, prices.shape
        )
        prices = np.pad(
            np.tile(prices, (2, 1)), [(0, 0), (0, len(degrees))], constant_values=np.inf
        )
        degrees = np.tile(degrees, 2)
        equations += tuple(i + len(names) for i in fitted)
    terms, degrees = (
        np.tile(row, (len(equations), 1)) for row in (np.arange(len(degrees)), degrees)
    )
    return Unknowns(offset.real, terms, ties, prices, degrees, equations, levels)


@dataclasses.dataclass(frozen=True)
class _Places:
    states: tuple[str, ...]
    terms: tuple[str, ...]

    def __call__(self, state: str, term: str) -> tuple[int, int]:
        for name, known, kind in (
            (state, self.states, "equation"),
            (term, self.terms, "term"),
        ):
            if name not in known:
                raise ValueError(
                    f"`prior` names the {kind} {name!r}, but there are only "
                    f"{', '.join(known[:40])}{', ...' * (len(known) > 40)}."
                )
        return self.states.index(state), self.terms.index(term)


def _mark(prior: Prior, places: _Places, prices: np.ndarray, known: np.ndarray) -> None:
    """Write the terms that are in, out or known into `prices` and `known`."""
    seen = set()
    groups = ((prior.include, -np.inf), (prior.exclude, np.inf), (prior.known, np.inf))
    for group, price in groups:
        for state, terms in group.items():
            for term in {terms} if isinstance(terms, str) else set(terms):
                if (state, term) in seen:
                    raise ValueError(
                        f"`prior` lists {term!r} for {state!r} under more than one of "
                        "`include`, `exclude` and `known`."
                    )
                seen.add((state, term))
                prices[places(state, term)] = price
    for state, terms in prior.known.items():
        for term, value in terms.items():
            known[places(state, term)] = value
    if not np.isfinite(known).all():
        raise ValueError("`prior` holds a known coefficient that is not finite.")


def _eliminate(
    prior: Prior, places: _Places, prices: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Spend one unknown on each constraint, and return how it follows from the rest."""
    require_memory(32 * prices.size**2, "Constraining so many terms", "Use fewer.")
    ties = np.diag((prices < np.inf).ravel() * 1.0)
    for number, (entries, total) in enumerate(prior.constraints):
        weights = np.zeros(prices.shape)
        for (state, term), weight in entries.items():
            weights[places(state, term)] = weight
        row, rest = weights.ravel() @ ties, total - (weights * known).sum()
        if not (np.isfinite(row).all() and np.isfinite(rest)):
            raise ValueError(f"Constraint {number} of `prior` is not finite.")
        free = np.abs(row) > 1e-12 * (np.abs(weights).ravel() @ np.abs(ties))
        if not free.any():
            if abs(rest) > 1e-10 * (abs(total) + np.abs(weights * known).sum()):
                raise ValueError(
                    f"Constraint {number} of `prior` contradicts the rest."
                )
            continue
        spent = np.argmax(np.where(free, np.maximum(prices.ravel(), -1), -2))
        known += (ties[:, spent] * rest / row[spent]).reshape(known.shape)
        ties -= np.outer(ties[:, spent], row * free / row[spent])
        prices.flat[spent] = np.inf
    return ties


def _complex_ties(ties: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Ties that make the real matrix [[A, −B], [B, A]] of A + iB from its left half."""
    require_memory(512 * ties.size, "A complex model of so many terms", "Use fewer.")
    pattern = np.zeros((2, 2, 2, 2))
    pattern[:, :, 0, 0], pattern[:, :, 1, 0] = np.eye(2), [[0, -1], [1, 0]]
    tied = np.einsum("abcd,ikjl->aibkcjdl", pattern, ties.reshape(shape * 2))
    return tied.reshape(4 * len(ties), -1)
