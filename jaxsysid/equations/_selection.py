"""Choosing terms: the subset that minimises χ² plus a price for each of its terms.

The search knows only inner products. It keeps them in a tableau on which the chosen
terms are swept (Goodnight, 1979), so that every addition, removal and exchange can be
read off at once, and a move costs one outer product.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..core import namespace
from ._control import settle

# A unit column with a smaller squared distance from the chosen ones depends on them.
DEPENDENT = 1e-12


class Problem(NamedTuple):
    """A least-squares problem ‖y − Aθ‖² whose noise has unit variance.

    Attributes:
        gram: The inner products of the columns of [A, y − A·centre]. A centre near the
            solution keeps χ² exact, however far the signal is above the noise.
    """

    gram: Float[Array, "term+1 term+1"]
    centre: Float[Array, " term"]

    def misfit(self, values: Float[Array, " term"]) -> Float[Array, ""]:
        """χ² at these coefficients."""
        xp = namespace(self, values)
        offset = xp.append(self.centre - values, 1)
        return xp.maximum(offset @ self.gram @ offset, 0)


class Menu(NamedTuple):
    """The terms on offer: a price of ∞ bars a term, and one of −∞ forces it in.

    Attributes:
        prices: What each term must take off χ² to be worth having.
        cleared, added: Each row is a restart, which clears some terms from the best
            subset so far and adds others.
    """

    prices: Float[Array, " term"]
    cleared: Bool[Array, "restart term"]
    added: Bool[Array, "restart term"]

    def marked_up(self, factor: Any) -> "Menu":
        """The menu with its prices multiplied."""
        return self._replace(prices=self.prices * factor)


class Subset(NamedTuple):
    """A subset of the terms and its least-squares fit.

    Attributes:
        cost: χ² plus the prices.
        covariance: Of the coefficients.
        gains: What each term takes off χ², or would if it were added.
    """

    chosen: Bool[Array, " term"]
    values: Float[Array, " term"]
    misfit: Float[Array, ""]
    cost: Float[Array, ""]
    covariance: Float[Array, "term term"]
    gains: Float[Array, " term"]


class _Tableau(NamedTuple):
    entries: Float[Array, "term+1 term+1"]
    swept: Bool[Array, " term"]


def select(
    problem: Problem,
    menu: Menu,
    start: Bool[ArrayLike, " term"],
    attempts: Int[ArrayLike, ""],
    resize: Bool[ArrayLike, ""] = True,
) -> Subset:
    """The cheapest subset found by descents from `start` and from the menu's restarts.

    Args:
        attempts: How many of the menu's restarts to descend from; the first is `start`
            itself. With 0, `start` is only fitted, less any dependent terms.
        resize: Whether terms may be added and removed, as well as exchanged.
    """
    return settle(_select(problem, menu, start, np.int64(0) + attempts, resize))


@jax.jit
def _select(
    problem: Problem, menu: Menu, start: Array, attempts: Array, resize: Array
) -> Subset:
    gram, centre = problem
    norms = jnp.sqrt(jnp.diag(gram)[:-1])
    scales = jnp.where(norms > 0, 1 / norms, 0)
    columns = gram[:-1, :-1] * jnp.outer(scales, scales)
    target = (gram[:-1, -1] + gram[:-1, :-1] @ centre) * scales
    entries = jnp.block([[columns, target[:, None]], [target[None], jnp.zeros((1, 1))]])
    blank = _Tableau(entries, jnp.zeros(len(centre), bool))

    def attempt(index: Array, best: Subset) -> Subset:
        wanted = (best.chosen & ~menu.cleared[index]) | menu.added[index]
        known = best.chosen & (index > 0)
        tableau = _descend(blank, wanted, known, menu.prices, attempts > 0, resize)
        found = _read(tableau, problem, scales, menu.prices)
        better = (index == 0) | (found.cost < best.cost - 1e-3)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), found, best)

    zero = jnp.zeros(())
    first = Subset(start, centre, zero, zero, columns, centre)
    return jax.lax.fori_loop(0, jnp.maximum(attempts, 1), attempt, first)


def _read(tableau: _Tableau, problem: Problem, scales: Array, prices: Array) -> Subset:
    entries, chosen = tableau
    weights = scales * chosen
    covariance = -entries[:-1, :-1] * jnp.outer(weights, weights)
    kept = problem.centre * chosen
    values = kept + covariance @ (problem.gram[:-1] @ jnp.append(problem.centre - kept, 1))
    misfit = problem.misfit(values)
    cost = misfit + jnp.sum(prices, where=chosen & jnp.isfinite(prices))
    pivots = jnp.abs(jnp.diag(entries)[:-1])
    gains = jnp.where(pivots > DEPENDENT, entries[-1, :-1] ** 2 / pivots, 0)
    return Subset(chosen, values, misfit, cost, covariance, gains)


def _descend(
    blank: _Tableau, wanted: Array, known: Array, prices: Array, moving: Array, resize: Array
) -> _Tableau:
    """Make the best move until there is none.

    Removals leave rounding errors in the tableau, so unless the descent ends at the
    subset that is `known` already, it is checked on a fresh one.
    """
    limit = 4 * len(prices) + 50

    def step(state: tuple) -> tuple:
        tableau, wanted, worn, _, count = state
        tableau = _sweep_to(tableau, wanted, prices)
        swept = tableau.swept
        wanted = jnp.where(moving & (count < limit), _best_move(tableau, prices, resize), swept)
        moved = (wanted != swept).any()
        renew = ~moved & worn & (swept != known).any()
        tableau = jax.lax.cond(renew, lambda: blank, lambda: tableau)
        worn = ~renew & (worn | (swept & ~wanted).any())
        return tableau, wanted, worn, moved | renew, count + 1

    wanted = (wanted | (prices == -jnp.inf)) & (prices < jnp.inf)
    start = (blank, wanted, False, True, 0)
    return jax.lax.while_loop(lambda state: state[3], step, start)[0]


def _sweep_to(tableau: _Tableau, wanted: Array, prices: Array) -> _Tableau:
    """Remove terms, then add them from the cheapest up, skipping dependent ones."""
    terms = jnp.arange(len(prices) + 1)

    def step(state: tuple) -> tuple:
        (entries, swept), pending = state
        queue = jnp.where(swept, -jnp.inf, jnp.maximum(prices, -1))
        term = jnp.argmin(jnp.where(pending, queue, jnp.inf))
        here, row, leaving = terms == term, entries[term], swept[term]
        possible = leaving | (row[term] > DEPENDENT)
        inverse = jnp.where(possible, 1 / row[term], 0)
        edge = jnp.where(here, -1, jnp.where(leaving, -row, row)) * inverse
        cross = here & possible
        entries = entries - jnp.outer(row, row * inverse)
        entries = jnp.where(cross[None], edge[:, None], entries)
        entries = jnp.where(cross[:, None], edge[None], entries)
        return _Tableau(entries, swept ^ cross[:-1]), pending & ~here[:-1]

    start = (tableau, wanted ^ tableau.swept)
    return jax.lax.while_loop(lambda state: state[1].any(), step, start)[0]


def _best_move(tableau: _Tableau, prices: Array, resize: Array) -> Bool[Array, " term"]:
    """The subset after the best addition or removal, or else the best exchange."""
    entries, swept = tableau
    terms = jnp.arange(len(prices))
    pivots, target = jnp.diag(entries)[:-1], entries[-1, :-1]
    effects = -(target**2) / pivots
    changes = effects + jnp.where(swept, -prices, prices)
    changes = jnp.where(jnp.isfinite(changes), changes, jnp.inf)
    changes = jnp.where(swept | (pivots > DEPENDENT), changes, jnp.inf)

    def exchange() -> Array:
        shares = entries[:-1, :-1] / pivots[:, None]
        new_pivots = pivots[None] - shares * entries[:-1, :-1]
        new_target = target[None] - shares * target[:, None]
        # The margin keeps rounding from trading two equivalent terms for ever.
        leaving = changes + 1e-9 * jnp.abs(effects)
        total = leaving[:, None] + prices[None] - new_target**2 / new_pivots
        valid = swept[:, None] & ~swept[None] & (new_pivots > DEPENDENT)
        total = jnp.where(valid & jnp.isfinite(total), total, jnp.inf)
        out = jnp.argmin(total.min(axis=1))
        pair = (terms == out) | (terms == jnp.argmin(total[out]))
        return pair & (total[out].min() < -1e-3)

    single = lambda: terms == jnp.argmin(changes)  # noqa: E731
    return swept ^ jax.lax.cond(resize & (changes.min() < -1e-3), single, exchange)
