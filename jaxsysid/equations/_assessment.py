"""How sure a fit is, and which other models the data would bear."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, Status, namespace, settle
from ._selection import Menu, Problem, Subset, exchange, fit_subset, select
from ._unknowns import Unknowns

# A rival must cost this much more, odds of 20 to 1, to be dismissed.
_DECISIVE = 6.0


class Assessment(eqx.Module):
    """What a fit knows beyond its coefficients. `Model` documents the first fields.

    Attributes:
        decided: False if the samples were too few or too far apart to check the fit.
        problem, menu, chosen: The choice of terms, from which others can be made.
        searched: Whether the terms came from that choice, and not from a given solver.
    """

    standard_errors: Float[Array, "state term"]
    evidence: Float[Array, "state term"]
    misfit: Float[Array, ""]
    adequate: Bool[Array, ""]
    decided: Bool[Array, ""]
    status: Status
    unknowns: Unknowns
    problem: Problem
    menu: Menu
    chosen: Bool[Array, " unknown"]
    is_complex: bool = eqx.field(static=True)
    searched: bool = eqx.field(static=True)

    def coefficients(self, values: Float[Array, " unknown"]) -> Array:
        """The model's coefficients for these parameters."""
        return fold(self.unknowns.coefficients(values), self.is_complex)

    def of(self, subset: Subset) -> Self:
        """The same assessment, of another subset."""
        errors, evidence = weigh(self.unknowns, self.menu, subset, self.is_complex)
        fits = subset.misfit < self.misfit + _DECISIVE
        return dataclasses.replace(
            self,
            standard_errors=errors,
            evidence=evidence,
            misfit=subset.misfit,
            adequate=self.adequate & fits,
            chosen=subset.chosen,
            searched=False,
        )

    def by_size(self, largest: int) -> dict[int, Subset]:
        """The best subset found of each size, by growing, shrinking and exchanging."""
        problem, menu, chosen = settle((self.problem, self.menu, self.chosen))
        free = np.isfinite(menu.prices)
        menu = menu.marked_up(1e-3)  # only to break ties
        best = dict[int, Subset]()
        for wanted, growing in (
            (chosen, True),
            (chosen, False),
            (chosen & False, True),
        ):
            for _ in range(max(largest, chosen.sum()) + 1):
                subset = exchange(problem, menu, wanted)
                size = int(subset.chosen.sum())
                if size not in best or subset.misfit < best[size].misfit - 1e-3:
                    best[size] = subset
                movable = free & (subset.chosen != growing) & (subset.gains > 0)
                if not movable.any() or (growing and size >= largest):
                    break
                merit = np.where(
                    movable, subset.gains * (1 if growing else -1), -np.inf
                )
                wanted = subset.chosen ^ (np.arange(len(free)) == merit.argmax())
        return {size: best[size] for size in sorted(best) if size <= largest}

    def rivals(self) -> Iterator[tuple[Bool[np.ndarray, "state term"], ...]]:
        """Terms that the model could lose at no clear cost, and those it would gain."""
        problem, menu, chosen = settle((self.problem, self.menu, self.chosen))
        best, seen = fit_subset(problem, menu, chosen), np.zeros_like(chosen)
        for term in np.flatnonzero(chosen & np.isfinite(menu.prices) & self.searched):
            if seen[term]:
                continue
            prices = np.where(np.arange(len(chosen)) == term, np.inf, menu.prices)
            without = menu._replace(prices=prices)
            rival = select(problem, without, chosen, _equation_of(term, menu))
            fits = rival.misfit < best.misfit + _DECISIVE
            small = rival.chosen.sum() <= chosen.sum() + 3
            if rival.cost < best.cost + _DECISIVE or (fits and small):
                seen |= chosen & ~rival.chosen
                yield (
                    self._mask(chosen & ~rival.chosen),
                    self._mask(rival.chosen & ~chosen),
                )

    def relation(self) -> Bool[Array, " term"]:
        """The simplest terms of which a combination vanishes on the data, if any."""
        problem, menu = settle((self.problem, self.menu))
        allowed = menu.prices < np.inf
        full = fit_subset(problem, menu, allowed)
        dependent = allowed & ~full.chosen
        if not dependent.any():
            return self._mask(dependent).any(axis=0)
        term = np.argmin(np.where(dependent, menu.prices, np.inf))
        simpler = full.chosen & (menu.prices <= menu.prices[term])
        simpler &= np.repeat(_equation_of(term, menu), menu.restarts.shape[2])
        shares = fit_subset(problem, menu, simpler).covariance @ problem.gram[:-1, term]
        norms = np.sqrt(np.diag(problem.gram)[:-1])
        involved = np.abs(shares) * norms > 1e-4 * norms[term]
        return self._mask(involved | (np.arange(len(norms)) == term)).any(axis=0)

    def _mask(self, flags: Bool[Array, " unknown"]) -> np.ndarray:
        return fold(settle(self.unknowns).place(flags * 1.0), self.is_complex) != 0


def _equation_of(term: Any, menu: Menu) -> Bool[np.ndarray, " equation"]:
    equations, _, places = menu.restarts.shape
    return np.arange(equations) == term // places


def fold(matrix: Float[Array, "_ _"], is_complex: bool) -> Array:
    """The complex matrix that a real one of twice the size stands for, if it does."""
    if not is_complex:
        return matrix
    rows, columns = (size // 2 for size in matrix.shape)
    return matrix[:rows, :columns] + 1j * matrix[rows:, :columns]


def weigh(
    unknowns: Unknowns, menu: Menu, subset: Subset, is_complex: bool
) -> tuple[Float[Array, "state term"], Float[Array, "state term"]]:
    """The coefficients' standard errors, and the log odds for each term."""
    xp = namespace(unknowns, menu, subset)
    errors = xp.abs(fold(unknowns.errors(subset.covariance), is_complex))
    odds = xp.where(xp.isfinite(menu.prices), (subset.gains - menu.prices) / 2, 0)
    odds = fold(unknowns.place(odds), is_complex)
    return errors, xp.maximum(odds.real, odds.imag) if is_complex else odds
