"""Choosing a few of very many terms for one equation, at a price for each.

Terms join one at a time on a growing Cholesky factor, which reads one row of the Gram
matrix for each. The search overshoots, since many equal links hide one another, and
then drops what does not earn its price. The noise level is that of the residual.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from ..core import Array, namespace, ratio

Columns = Float[Array, " term"]
Slots = Float[Array, " slot"]
Scalar = Float[Array, ""]

# A term that explains a smaller share of the target cannot be told from rounding.
RESOLUTION = 1e-12
_DEPENDENT = 1e-11  # the squared distance of a unit column that the chosen ones span
_SPANNED = 1e-6  # the same, of one that they could stand in for
_BLOCK = 8  # rows of the factor that are read at once
_BATCHES, _FEWEST_LOOKS = 64, 30


class Design(NamedTuple):
    """A matrix that need not be formed.

    Attributes:
        column: One column, by its number.
        products: That column's inner products with all of them.
        squares: Their squared norms, with 0 for one that is barred.
    """

    column: Callable[[Array], Float[Array, " row"]]
    products: Callable[[Array], Columns]
    squares: Columns


class Prices(NamedTuple):
    """A prior on each coefficient: it is 0, or near a usual value, or anything else.

    Attributes:
        plain: The odds of anything else, less the cost of fitting it.
        usual_odds: The odds of a value about `usual`, with the variance `spread`.
    """

    plain: Columns
    usual_odds: Columns
    usual: Columns
    spread: Columns

    def of(self, estimates: Columns, errors: Columns, least: float = 1.0) -> Columns:
        """What a term with this estimate must take off −2 log(likelihood)."""
        xp = namespace(self, estimates, errors)
        variances = xp.where(errors < np.inf, errors, 0) ** 2
        total = self.spread + variances
        density = xp.exp(-ratio((estimates - self.usual) ** 2, 2 * total))
        odds = self.plain + self.usual_odds * density * xp.sqrt(ratio(variances, total))
        return xp.maximum(-2 * xp.log(odds + 1e-300), least)


class Equation(NamedTuple):
    """A target, its products with the columns, their prices, and those to start with.

    `slack` is a squared error of the target that false terms could absorb.
    """

    target: Float[Array, " row"]
    cross: Columns
    slack: Scalar
    prices: Prices
    start: Bool[Array, " term"]


class Fit(NamedTuple):
    """The chosen terms, and what each of the others would be if it were added.

    Attributes:
        errors: The standard errors of the `estimates`; ∞ if the data give none.
        gains: What each term takes off −2 log(likelihood).
        blind: Whether others might have done as well: there was no room for more, or
            the chosen ones span most of the rest.
    """

    chosen: Bool[Array, " term"]
    estimates: Columns
    errors: Columns
    gains: Columns
    residual: Float[Array, " row"]
    blind: Bool[Array, ""]

    def profits(self, prices: Prices) -> Columns:
        """The gains less the prices: twice the log odds of each term."""
        return self.gains - prices.of(self.estimates, self.errors)


class _Worth(NamedTuple):
    estimates: Array
    errors: Array
    gains: Array

    def profits(self, prices: Prices) -> Array:
        return self.gains - prices.of(self.estimates, self.errors)


class _Factor(NamedTuple):
    """The chosen unit columns, orthogonalised in order, and what they leave.

    Attributes:
        products: Each one's, with every column and last with the unit target.
        rows: The same, once it is orthogonal to those before it.
        pivots: The squared norm that is left of each column, and of the target.
        cross: What is left of each column's product with the target.
    """

    terms: Int[Array, " slot"]
    size: Int[Array, ""]
    products: Float[Array, "slot term+1"]
    rows: Float[Array, "slot term+1"]
    pivots: Float[Array, " term+1"]
    cross: Float[Array, " term+1"]


class _Scaled(NamedTuple):
    """An equation whose columns and target have unit norm.

    Attributes:
        scales: What the design's columns are multiplied by.
        size: What its target is divided by.
        blank: The factor with no term chosen.
        room: The most terms that can be.
    """

    design: Design
    target: Float[Array, " row"]
    scales: Columns
    size: Scalar
    prices: Prices
    blank: _Factor
    rows: Scalar
    room: Scalar


def search(design: Design, equation: Equation, rows: Scalar, slots: int) -> Fit:
    """The terms, at most `slots`, that minimise rows·log(misfit) plus their prices.

    Two rounds add and drop terms. From the second, errors allow for a residual that is
    not white, and rounds go on dropping until a fresh factor confirms the choice.
    """
    problem = _scale(design, equation, rows, slots + -slots % _BLOCK)

    def one_round(carry: tuple[Fit, _Factor, Array, Array]) -> tuple:
        last, factor, _, count = carry
        patience = jnp.where(count < 2, (3 + 4000 // rows) >> 2 * count, -1)
        factor = _grow(problem, factor, last.chosen, patience)
        fit = _assess(problem, factor, cautious=count > 0)
        return fit, factor, (count == 0) | (fit.chosen.sum() < factor.size), count + 1

    blank = problem.scales
    first = Fit(equation.start, blank, blank, blank, equation.target, jnp.array(False))
    start = (first, problem.blank, jnp.array(True), jnp.array(0))
    return jax.lax.while_loop(lambda carry: carry[2], one_round, start)[0]


def _scale(design: Design, equation: Equation, rows: Scalar, slots: int) -> _Scaled:
    target, cross, slack, prices, _ = equation
    scales, size = jnp.sqrt(ratio(1, design.squares)), jnp.linalg.norm(target)
    units, table = scales * size, jnp.zeros((slots, len(scales) + 1))
    prices = prices._replace(
        usual=ratio(prices.usual, units), spread=ratio(prices.spread, units**2)
    )
    # However many the rows, a term must explain a fair part of the slack.
    pivots = jnp.append(scales > 0, 1 + ratio(slack, size**2) * rows / 500)
    cross = jnp.append(ratio(cross * scales, size), 1)
    empty = jnp.full(slots, len(scales))
    blank = _Factor(empty, jnp.array(0), table, table, pivots, cross)
    room = jnp.minimum(slots, rows - jnp.maximum(2, rows // 8))
    return _Scaled(design, target, scales, size, prices, blank, rows, room)


def _assess(problem: _Scaled, factor: _Factor, cautious: Array) -> Fit:
    """The fit of the factor's terms, with those that do not pay no longer chosen."""
    terms, left, rows = factor.terms, factor.pivots[-1], problem.rows
    values, inverse = _solve(factor)
    residual, scores = _leave(problem, factor, values)
    colour = _colour(residual, rows)
    white = jnp.diag(inverse) * _misfit(left, rows) / (rows - factor.size)
    inflation = jnp.maximum(_scatter(scores @ inverse, white), colour)
    inflation = jnp.where(cautious, inflation, 1)
    prices = Prices(
        *jnp.stack(problem.prices).at[:, terms].get(mode="fill", fill_value=0)
    )
    kept = _prune(factor, values, inverse, inflation, prices, rows)

    inside = _of_chosen(values, jnp.diag(inverse) * inflation, left, factor.size, rows)
    outside = _of_others(factor, rows, colour)
    table = jnp.stack([*outside, 0 * problem.scales])
    table = table.at[:, terms].set(jnp.stack([*inside, kept]), mode="drop")
    units = problem.scales * problem.size
    errors = jnp.where(table[1] < np.inf, table[1] * units, np.inf)
    blind = _is_blind(factor, problem.scales > 0, problem.room)
    return Fit(
        table[3] > 0, table[0] * units, errors, table[2], residual * problem.size, blind
    )


def _misfit(left: Array, rows: Scalar) -> Array:
    return jnp.maximum(left, 0) + RESOLUTION * rows


def _of_others(
    factor: _Factor, rows: Scalar, inflation: Scalar | float = 1.0
) -> _Worth:
    """What each term would be worth if it were added."""
    pivots, cross, left = factor.pivots[:-1], factor.cross[:-1], factor.pivots[-1]
    spreads, freedom = (
        jnp.where(pivots > _DEPENDENT, 1 / pivots, 0),
        rows - factor.size - 1,
    )
    after = _misfit(left - cross**2 * spreads, rows)
    errors = jnp.where(
        spreads > 0, jnp.sqrt(inflation * spreads * after / freedom), np.inf
    )
    gains = freedom * jnp.log(_misfit(left, rows) / after) / inflation
    return _Worth(cross * spreads, errors, gains)


def _of_chosen(
    values: Slots, spreads: Slots, left: Scalar, count: Array, rows: Scalar
) -> _Worth:
    """What each chosen term is worth, given its variance for unit noise."""
    misfit, freedom = _misfit(left, rows), rows - count
    gains = freedom * jnp.log1p(ratio(values**2, spreads) / misfit)
    return _Worth(values, jnp.sqrt(jnp.abs(spreads) * misfit / freedom), gains)


def _grow(problem: _Scaled, last: _Factor, wanted: Array, patience: Scalar) -> _Factor:
    """Add the `wanted` terms, then the best, until `patience` in a row do not pay."""
    prices, scales = problem.prices, problem.scales
    urgency = jnp.where(wanted, prices.plain + prices.usual_odds, -1)

    def products(term: Array) -> Array:
        def afresh() -> Array:
            row = problem.design.products(term) * scales * scales[term]
            return jnp.append(row, problem.blank.cross[term])

        held = last.terms == term
        return jax.lax.cond(held.any(), lambda: last.products[jnp.argmax(held)], afresh)

    def add(factor: _Factor, term: Array) -> _Factor:
        def project(block: Array, row: Array) -> Array:
            part = jax.lax.dynamic_slice_in_dim(factor.rows, block * _BLOCK, _BLOCK)
            return row - part[:, term] @ part

        whole, blocks = products(term), (factor.size + _BLOCK - 1) // _BLOCK
        row = jax.lax.fori_loop(0, blocks, project, whole) / jnp.sqrt(
            factor.pivots[term]
        )
        return _Factor(
            factor.terms.at[factor.size].set(term),
            factor.size + 1,
            factor.products.at[factor.size].set(whole),
            factor.rows.at[factor.size].set(row),
            jnp.where(jnp.arange(len(row)) == term, 0, factor.pivots - row**2),
            factor.cross - row * row[-1],
        )

    def step(carry: tuple) -> tuple:
        factor, failures, _ = carry
        free = factor.pivots[:-1] > _DEPENDENT
        pending = (free & wanted).any()
        merit = jax.lax.cond(
            pending,
            lambda: urgency,
            lambda: _of_others(factor, problem.rows).profits(prices),
        )
        term = jnp.argmax(jnp.where(free, merit, -np.inf))
        failures = jnp.where(merit[term] > 0, 0, failures + 1)
        hopeful = (failures <= patience) & (factor.pivots[-1] > RESOLUTION)
        going = free[term] & (factor.size < problem.room) & (pending | hopeful)
        # A loop of one trip or none: unlike a branch, it does not copy the factor.
        factor = jax.lax.fori_loop(0, going * 1, lambda _, old: add(old, term), factor)
        return factor, failures, going

    start = (problem.blank, jnp.array(0), jnp.array(True))
    return jax.lax.while_loop(lambda carry: carry[2], step, start)[0]


def _solve(factor: _Factor) -> tuple[Slots, Float[Array, "slot slot"]]:
    """The slots' least-squares values, and the inverse of their Gram matrix."""
    identity = jnp.eye(len(factor.terms))
    filled = jnp.arange(len(identity)) < factor.size
    upper = jnp.where(filled[None], factor.rows[:, factor.terms], identity)
    root = solve_triangular(upper, identity * filled[None])
    return root @ factor.rows[:, -1], root @ root.T


def _leave(
    problem: _Scaled, factor: _Factor, values: Slots
) -> tuple[Array, Float[Array, "batch slot"]]:
    """The residual, and its products with each chosen column in batches of rows."""

    def column(slot: Array) -> Array:
        term = factor.terms[slot]
        return problem.design.column(term) * problem.scales[term]

    def subtract(slot: Array, residual: Array) -> Array:
        return residual - values[slot] * column(slot)

    target = ratio(problem.target, problem.size)
    residual = jax.lax.fori_loop(0, factor.size, subtract, target)

    def multiply(slot: Array, scores: Array) -> Array:
        parts = jnp.pad(residual * column(slot), (0, -len(residual) % _BATCHES))
        return scores.at[:, slot].set(parts.reshape(_BATCHES, -1).sum(axis=1))

    scores = jnp.zeros((_BATCHES, len(values)))
    return residual, jax.lax.fori_loop(0, factor.size, multiply, scores)


def _is_blind(factor: _Factor, offered: Array, room: Scalar) -> Array:
    others = offered.sum() - factor.size
    spanned = (offered & (factor.pivots[:-1] < _SPANNED)).sum() - factor.size
    return ((factor.size >= room - 1) & (others > 0)) | (spanned > 0.75 * others)


def _colour(residual: Array, rows: Scalar) -> Scalar:
    """How many rows hold one independent look at the residual, from its smoothness.

    False terms can absorb what the batches would show, but not this. It is that of an
    autoregression, or most of a period if the residual is smoother than one.
    """
    tie = (residual[1:] @ residual[:-1]) / _misfit(residual @ residual, rows)
    length = jnp.minimum((1 + tie) / (1 - tie), 4 * jax.lax.rsqrt(2 - 2 * tie))
    return jnp.clip(length, 1, jnp.maximum(rows / _FEWEST_LOOKS, 1))


def _scatter(shifts: Float[Array, "batch slot"], variances: Slots) -> Slots:
    """How much more the batches move each value than white noise would.

    They do where the noise comes in bursts, or is slow.
    """
    longer = shifts.reshape(-1, 4, len(variances)).sum(axis=1)
    # Fewer batches scatter more, so they must be well above the rest to count.
    seen = jnp.maximum((shifts**2).sum(axis=0), 0.6 * (longer**2).sum(axis=0))
    return ratio(seen, variances)


def _prune(
    factor: _Factor,
    values: Slots,
    inverse: Array,
    inflation: Slots,
    prices: Prices,
    rows: Scalar,
) -> Bool[Array, " slot"]:
    """The slots that remain when the least worthy is dropped until all pay."""

    def step(carry: tuple) -> tuple:
        kept, values, inverse, left, _ = carry
        spreads = jnp.diag(inverse)
        worth = _of_chosen(values, spreads * inflation, left, kept.sum(), rows)
        merit = jnp.where(kept, worth.profits(prices), np.inf)
        slot = jnp.argmin(merit)
        shares = ratio(inverse[slot], spreads[slot])
        return (
            kept & ((jnp.arange(len(kept)) != slot) | ~(merit[slot] < 0)),
            values - shares * values[slot],
            inverse - jnp.outer(shares, inverse[slot]),
            left + ratio(values[slot] ** 2, spreads[slot]),
            merit[slot] < 0,
        )

    filled = jnp.arange(len(values)) < factor.size
    start = (filled, values, inverse, factor.pivots[-1], jnp.array(True))
    return jax.lax.while_loop(lambda carry: carry[-1], step, start)[0]
