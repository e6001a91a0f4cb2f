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
from jaxtyping import Array, Bool, Float, Int

from ..core import namespace
from ..equations._control import ratio

Terms = Float[Array, " term"]
Scalar = Float[Array, ""]

# A term that explains a smaller share of the target cannot be told from rounding.
RESOLUTION = 1e-12
_DEPENDENT = 1e-11  # the squared distance of a unit column that the chosen ones span
_BLOCK = 8  # rows of the factor that are read at once
_BATCHES = 64


class Design(NamedTuple):
    """A matrix that need not be formed.

    Attributes:
        column: One column, by its number.
        products: That column's inner products with all of them.
        squares: Their squared norms, with 0 for one that is barred.
    """

    column: Callable[[Array], Float[Array, " row"]]
    products: Callable[[Array], Terms]
    squares: Terms


class Equation(NamedTuple):
    """A target, its products with the columns, and the terms on offer.

    Attributes:
        prices: What each term must take off −2 log(likelihood), if it is positive and
            if it is negative.
        start: The terms to begin with.
    """

    target: Float[Array, " row"]
    cross: Terms
    prices: Float[Array, "2 term"]
    start: Bool[Array, " term"]


class Fit(NamedTuple):
    """The chosen terms' values, with 0 for the rest.

    Attributes:
        gains: What each term takes off −2 log(likelihood), or would if it were added,
            with the sign of its coefficient.
        errors: The standard error that each coefficient has, or would have.
        crowded: Whether there was no room for all the terms that were wanted.
    """

    values: Terms
    gains: Terms
    errors: Terms
    residual: Float[Array, " row"]
    crowded: Bool[Array, ""]


class _Factor(NamedTuple):
    """The chosen unit columns, orthogonalised in order, and what they leave.

    Attributes:
        rows: Each one's products with every column, and last with the unit target.
        pivots: The squared norm that is left of each column, and of the target.
        cross: What is left of each column's product with the target.
    """

    terms: Int[Array, " slot"]
    count: Int[Array, ""]
    rows: Float[Array, "slot term+1"]
    pivots: Float[Array, " term+1"]
    cross: Float[Array, " term+1"]


def search(design: Design, equation: Equation, rows: Scalar, slots: int) -> Fit:
    """The terms, at most `slots`, that minimise rows·log(misfit) plus their prices."""
    slots += -slots % _BLOCK
    scales = jnp.sqrt(ratio(1, design.squares))
    size = jnp.linalg.norm(equation.target)
    cross = jnp.append(ratio(equation.cross * scales, size), 1)
    room = jnp.minimum(slots, rows - jnp.maximum(2, rows // 8))

    def products(term: Array) -> Array:
        return jnp.append(design.products(term) * scales * scales[term], cross[term])

    def one_round(carry: tuple) -> tuple:
        _, wanted, _, count = carry
        blank = _Factor(
            jnp.full(slots, len(scales)),
            jnp.array(0),
            jnp.zeros((slots, len(cross))),
            jnp.append(scales > 0, 1.0),
            cross,
        )
        patience = jnp.select(
            [count == 0, count == 1], [3 + 4000 // rows, 1000 // rows], -1
        )
        factor = _grow(blank, products, equation.prices, wanted, rows, room, patience)
        terms, units = factor.terms, _take(scales, factor.terms)
        values, inverse = _solve(factor)
        residual, scores = _leave(
            design, equation.target, factor, values * units * size
        )
        variance = _misfit(factor.pivots[-1], rows) / (rows - factor.count)
        inflation = _inflation(ratio(scores * units[None], size), inverse, variance)
        inflation = jnp.where(count > 0, inflation, 1)
        prices = jax.vmap(_take, (0, None))(equation.prices, terms)
        kept = _prune(factor, values, inverse, inflation, prices, rows)

        spreads = ratio(
            1, factor.pivots[:-1] * (factor.pivots[:-1] > _DEPENDENT), np.inf
        )
        spreads = _put(spreads, terms, jnp.diag(inverse) * inflation)
        gains = _put(
            _gains(factor, rows),
            terms,
            _worth(
                values, _take(spreads, terms), factor.pivots[-1], factor.count, rows
            ),
        )
        fit = Fit(
            _put(0 * scales, terms, values) * scales * size,
            gains,
            jnp.where(scales > 0, jnp.sqrt(spreads * variance) * scales * size, np.inf),
            residual,
            factor.count >= room - 1,
        )
        again = (count == 0) | (kept.sum() < factor.count)
        return fit, _put(jnp.zeros_like(wanted), terms, kept), again, count + 1

    blank = Fit(scales, scales, scales, equation.target, jnp.array(False))
    start = (blank, equation.start, jnp.array(True), 0)
    return jax.lax.while_loop(lambda carry: carry[2], one_round, start)[0]


def _take(values: Array, terms: Array) -> Array:
    """The slots' values, and 0 for an empty slot."""
    return values.at[terms].get(mode="fill", fill_value=0)


def _put(values: Array, terms: Array, new: Array) -> Array:
    return values.at[terms].set(new, mode="drop")


def _misfit(left: Array, rows: Scalar) -> Array:
    return jnp.maximum(left, 0) + RESOLUTION * rows


def _gains(factor: _Factor, rows: Scalar) -> Terms:
    """What adding each term would take off −2 log(likelihood), with its sign."""
    pivots, cross, left = factor.pivots[:-1], factor.cross[:-1], factor.pivots[-1]
    taken = jnp.where(pivots > _DEPENDENT, cross**2 / pivots, 0)
    fall = jnp.log(_misfit(left, rows) / _misfit(left - taken, rows))
    return jnp.sign(cross) * (rows - factor.count - 1) * fall


def _worth(
    values: Array, spreads: Array, left: Scalar, count: Array, rows: Scalar
) -> Array:
    """What dropping each term would add to −2 log(likelihood), with its sign."""
    rise = jnp.log1p(ratio(values**2, spreads) / _misfit(left, rows))
    return jnp.sign(values) * (rows - count) * rise


def profit(gains: Array, prices: Array) -> Array:
    """Signed gains, less the prices of their signs."""
    return abs(gains) - namespace(gains, prices).where(gains >= 0, *prices)


def _grow(
    factor: _Factor,
    products: Callable[[Array], Array],
    prices: Array,
    wanted: Array,
    rows: Scalar,
    room: Scalar,
    patience: Scalar,
) -> _Factor:
    """Add the `wanted` terms, then the best, until `patience` in a row have not paid."""

    def choose(factor: _Factor, failures: Array) -> tuple:
        free = (factor.pivots[:-1] > _DEPENDENT) & (prices[0] < np.inf)
        merit = profit(_gains(factor, rows), prices)
        merit = jnp.where(free, jnp.where(wanted, 1e12 - prices[0], merit), -np.inf)
        term = jnp.argmax(merit)
        failures = jnp.where(merit[term] > 0, 0, failures + 1)
        hopeful = (failures <= patience) & (factor.pivots[-1] > RESOLUTION)
        going = free[term] & (factor.count < room) & (wanted[term] | hopeful)
        return factor, term, failures, going

    def add(carry: tuple) -> tuple:
        factor, term, failures, _ = carry

        def project(block: Array, row: Array) -> Array:
            part = jax.lax.dynamic_slice_in_dim(factor.rows, block * _BLOCK, _BLOCK)
            return row - part[:, term] @ part

        row = jax.lax.fori_loop(0, -(-factor.count // _BLOCK), project, products(term))
        row = row / jnp.sqrt(factor.pivots[term])
        grown = _Factor(
            factor.terms.at[factor.count].set(term),
            factor.count + 1,
            factor.rows.at[factor.count].set(row),
            (factor.pivots - row**2).at[term].set(0),
            factor.cross - row * row[-1],
        )
        return choose(grown, failures)

    return jax.lax.while_loop(lambda c: c[3], add, choose(factor, jnp.array(0)))[0]


def _solve(factor: _Factor) -> tuple[Array, Array]:
    """The slots' least-squares values, and the inverse of their Gram matrix."""
    identity = jnp.eye(len(factor.terms))
    filled = jnp.arange(len(identity)) < factor.count
    upper = jnp.where(filled[None], factor.rows[:, factor.terms], identity)
    root = solve_triangular(upper, identity * filled[None])
    return root @ factor.rows[:, -1], root @ root.T


def _leave(
    design: Design, target: Array, factor: _Factor, values: Array
) -> tuple[Array, Float[Array, "batch slot"]]:
    """The residual, and its products with each chosen column in batches of rows."""

    def subtract(slot: Array, residual: Array) -> Array:
        return residual - values[slot] * design.column(factor.terms[slot])

    residual = jax.lax.fori_loop(0, factor.count, subtract, target)

    def multiply(slot: Array, scores: Array) -> Array:
        parts = residual * design.column(factor.terms[slot])
        parts = jnp.pad(parts, (0, -len(parts) % _BATCHES)).reshape(_BATCHES, -1)
        return scores.at[:, slot].set(parts.sum(axis=1))

    scores = jnp.zeros((_BATCHES, len(values)))
    return residual, jax.lax.fori_loop(0, factor.count, multiply, scores)


def _inflation(scores: Array, inverse: Array, variance: Scalar) -> Array:
    """How far the batches show each value's variance to be understated.

    That happens where the noise comes in bursts, or the residual is smooth.
    """
    shifts = scores @ inverse
    longer = shifts.reshape(-1, 4, len(inverse)).sum(axis=1)
    # Fewer batches scatter more, so they must be well above the rest to count.
    seen = jnp.maximum((shifts**2).sum(axis=0), 0.6 * (longer**2).sum(axis=0))
    return jnp.maximum(ratio(seen, variance * jnp.diag(inverse)), 1)


def _prune(
    factor: _Factor,
    values: Array,
    inverse: Array,
    inflation: Array,
    prices: Array,
    rows: Scalar,
) -> Bool[Array, " slot"]:
    """The slots that remain when the least worthy is dropped until all pay."""

    def choose(kept: Array, values: Array, inverse: Array, left: Scalar) -> tuple:
        worth = _worth(values, jnp.diag(inverse) * inflation, left, kept.sum(), rows)
        merit = jnp.where(kept, profit(worth, prices), np.inf)
        return kept, values, inverse, left, jnp.argmin(merit), merit.min() < 0

    def drop(carry: tuple) -> tuple:
        kept, values, inverse, left, slot, _ = carry
        shares = ratio(inverse[slot], inverse[slot, slot])
        return choose(
            kept.at[slot].set(False),
            values - shares * values[slot],
            inverse - jnp.outer(shares, inverse[slot]),
            left + ratio(values[slot] ** 2, inverse[slot, slot]),
        )

    start = choose(
        jnp.arange(len(values)) < factor.count, values, inverse, factor.pivots[-1]
    )
    return jax.lax.while_loop(lambda carry: carry[-1], drop, start)[0]
