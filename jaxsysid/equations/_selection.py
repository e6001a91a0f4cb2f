"""Choosing terms: the subset that minimises χ² plus a price for each of its terms.

The search knows only inner products. It keeps them in a tableau on which the chosen
terms are swept (Goodnight, 1979), so that every addition, removal and exchange can be
read off at once, and a move costs one outer product.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from ..core import Array, either, is_traced, namespace, ratio, settle

# A unit column with a smaller squared distance from the chosen ones depends on them.
DEPENDENT = 1e-12
_STAY, _EXCHANGE, _ALL = range(3)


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

    def about(self, centre: Float[Array, " term"]) -> "Problem":
        """The same problem with another centre."""
        offset = jnp.append(self.centre - centre, 1)
        edge = self.gram @ offset
        edge = edge.at[-1].set(edge @ offset)
        return Problem(self.gram.at[-1].set(edge).at[:, -1].set(edge), centre)


class Menu(NamedTuple):
    """The terms on offer: a price of ∞ bars a term, and one of −∞ forces it in.

    Attributes:
        prices: What each term must take off χ² to be worth having.
        restarts: The subsets from which each equation is searched afresh. The terms lie
            equation by equation.
    """

    prices: Float[Array, " term"]
    restarts: Bool[Array, "equation restart place"]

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


def fit_subset(problem: Problem, menu: Menu, wanted: Bool[Array, " term"]) -> Subset:
    """The fit of the `wanted` and forced terms, less barred and dependent ones."""
    if is_traced(
        problem, menu, wanted
    ):  # a smaller program, which plain calls can spare
        blank, scales = _tableau(problem.about(jnp.zeros(len(wanted))).gram)
        tableau = _sweep_to(blank, _on_offer(wanted, menu.prices), menu.prices)
        return _read(tableau, problem, scales, menu.prices)
    return select(problem, menu, wanted, searching=False)


def exchange(problem: Problem, menu: Menu, start: Bool[Array, " term"]) -> Subset:
    """The cheapest subset of the same size that exchanges reach from `start`."""
    afresh = np.zeros(len(menu.restarts), bool)
    return settle(_select(problem, menu, start, afresh, np.int64(_EXCHANGE)))


def select(
    problem: Problem,
    menu: Menu,
    start: Bool[Array, " term"],
    afresh: Any = True,
    searching: Any = True,
) -> Subset:
    """The cheapest subset found by adding, removing and exchanging terms.

    Args:
        afresh: A mask of the equations that are also searched from their restarts.
        searching: If false, `start` is only fitted.
    """
    afresh = (
        namespace(afresh, searching).broadcast_to(afresh, (len(menu.restarts),))
        & searching
    )
    return settle(_select(problem, menu, start, afresh, np.int64(_ALL) * searching))


@jax.jit
def _select(
    problem: Problem, menu: Menu, start: Array, afresh: Array, moves: Array
) -> Subset:
    def attempt(index: Array, best: Subset) -> Subset:
        wanted = jax.lax.cond(
            (index > 0) & afresh[index - 1],
            lambda: _propose(problem, menu, best, index - 1),
            lambda: best.chosen,
        )

        def descend() -> Subset:
            found = _descend(
                problem, menu.prices, wanted, best.chosen & (index > 0), moves
            )
            better = (index == 0) | (found.cost < best.cost - 1e-3)
            return either(better, found, best)

        return jax.lax.cond(
            (index == 0) | (wanted != best.chosen).any(), descend, lambda: best
        )

    zero, size = jnp.zeros(()), len(start)
    first = Subset(
        start, jnp.zeros(size), zero, zero, jnp.zeros((size, size)), jnp.zeros(size)
    )
    return jax.lax.fori_loop(0, len(afresh) + 1, attempt, first)


def _propose(problem: Problem, menu: Menu, best: Subset, equation: Array) -> Array:
    """`best`, with the cheapest other terms for one equation that its restarts reach.

    The other equations' coefficients are projected out, which leaves a small problem.
    """
    places = menu.restarts.shape[2]
    own = equation * places + jnp.arange(places)
    others = best.chosen.at[own].set(False)
    problem = problem.about(best.values)
    blank, scales = _tableau(problem.gram)
    entries = _sweep_to(blank, others, menu.prices).entries
    rows = jnp.append(own, len(others))
    norms = jnp.append(ratio(1, scales[own]), 1)
    alone = Problem(entries[rows][:, rows] * jnp.outer(norms, norms), best.values[own])
    present = best.chosen[own]

    def restart(cheapest: tuple, wanted: Array) -> tuple:
        found = _descend(alone, menu.prices[own], wanted, present, _ALL)
        better = (found.chosen != present).any() & (found.cost < cheapest[1] - 1e-3)
        return jax.tree.map(
            lambda a, b: jnp.where(better, a, b), (found.chosen, found.cost), cheapest
        ), None

    (terms, _), _ = jax.lax.scan(restart, (present, jnp.inf), menu.restarts[equation])
    return others.at[own].set(terms)


def _on_offer(wanted: Array, prices: Array) -> Array:
    return (wanted | (prices == -jnp.inf)) & (prices < jnp.inf)


def _tableau(gram: Array) -> tuple[_Tableau, Array]:
    """A tableau with nothing swept, and the scales that give its terms unit norm."""
    scales = jnp.sqrt(ratio(1, jnp.diag(gram)[:-1]))
    both = jnp.append(scales, 1)
    return _Tableau(gram * jnp.outer(both, both), jnp.zeros(len(scales), bool)), scales


def _read(tableau: _Tableau, problem: Problem, scales: Array, prices: Array) -> Subset:
    entries, chosen = tableau
    weights = scales * chosen
    covariance = -entries[:-1, :-1] * jnp.outer(weights, weights)
    kept = problem.centre * chosen
    values = kept + covariance @ (
        problem.gram[:-1] @ jnp.append(problem.centre - kept, 1)
    )
    misfit = problem.misfit(values)
    cost = misfit + jnp.sum(prices, where=chosen & jnp.isfinite(prices))
    pivots = jnp.abs(jnp.diag(entries)[:-1])
    gains = jnp.where(pivots > DEPENDENT, entries[-1, :-1] ** 2 / pivots, 0)
    return Subset(chosen, values, misfit, cost, covariance, gains)


def _descend(
    problem: Problem, prices: Array, wanted: Array, known: Array, moves: ArrayLike
) -> Subset:
    """Make the best move until there is none.

    Removals leave rounding errors in the tableau, so unless the descent ends at the
    subset that is `known` already, it is checked on a fresh one.
    """
    blank, scales = _tableau(problem.about(jnp.zeros(len(prices))).gram)
    limit = 4 * len(prices) + 50

    def step(state: tuple) -> tuple:
        tableau, wanted, worn, _, count = state
        tableau = _sweep_to(tableau, wanted, prices)
        swept = tableau.swept
        wanted = swept ^ _best_move(tableau, prices, moves * (count < limit))
        moved = (wanted != swept).any()
        renew = ~moved & worn & (swept != known).any()
        tableau = jax.lax.cond(renew, lambda: blank, lambda: tableau)
        worn = ~renew & (worn | (swept & ~wanted).any())
        return tableau, wanted, worn, moved | renew, count + 1

    start = (blank, _on_offer(wanted, prices), False, True, 0)
    tableau = jax.lax.while_loop(lambda state: state[3], step, start)[0]
    return _read(tableau, problem, scales, prices)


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


def _best_move(tableau: _Tableau, prices: Array, moves: Array) -> Bool[Array, " term"]:
    """The terms that the best addition or removal, or else exchange, would toggle."""
    entries, swept = tableau
    terms = jnp.arange(len(prices))
    pivots, target = jnp.diag(entries)[:-1], entries[-1, :-1]
    effects = -(target**2) / pivots
    changes = effects + jnp.where(swept, -prices, prices)
    changes = jnp.where(jnp.isfinite(changes), changes, jnp.inf)
    changes = jnp.where(swept | (pivots > DEPENDENT), changes, jnp.inf)

    def pair() -> Array:
        shares = entries[:-1, :-1] / pivots[:, None]
        new_pivots = pivots[None] - shares * entries[:-1, :-1]
        new_target = target[None] - shares * target[:, None]
        # The margin keeps rounding from trading two equivalent terms for ever.
        leaving = changes + 1e-9 * jnp.abs(effects)
        total = leaving[:, None] + prices[None] - new_target**2 / new_pivots
        valid = swept[:, None] & ~swept[None] & (new_pivots > DEPENDENT)
        total = jnp.where(valid & jnp.isfinite(total), total, jnp.inf)
        out = jnp.argmin(total.min(axis=1))
        both = (terms == out) | (terms == jnp.argmin(total[out]))
        return both & (total[out].min() < -1e-3) & (moves != _STAY)

    single = lambda: terms == jnp.argmin(changes)  # noqa: E731
    return jax.lax.cond((moves == _ALL) & (changes.min() < -1e-3), single, pair)
