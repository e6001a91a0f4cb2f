"""Fitting every node, and fitting some again with what the others have taught."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import cos_sin
from ..equations._control import iterate, ratio, settle
from ._designs import Terms, regressions
from ._graphs import off_diagonal
from ._prices import first_prices, rarity, reprice
from ._samples import Samples, Whitener
from ._search import RESOLUTION, Equation, Fit, Prices, search

_PILOTS = 12  # nodes that are fitted first, to learn the memory of the noise
_TRIALS, _PASSES = 3, 8  # over those nodes, and then over all that need one
_MEMORIES = 1 - 0.5 ** (np.arange(21) / 2)

Equations = Float[Array, "node variable"]


class Progress(NamedTuple):
    """The fits so far, and what the next pass will do.

    Attributes:
        fits: Each array has the axes `(node, variable)` in front. The residuals are
            those of the samples' `changes`, with the whitening undone.
        likely: The terms that the other equations suggest.
        levels: Each equation's place among the memories of the `Whitener`.
        stale: The equations to fit.
        separation: The squared distance between nodes' states over what noise would
            make it. Pairs below 1 are synchronised.
        count: The passes made over all nodes. It is negative during the pilots' trials.
    """

    fits: Fit
    prices: Prices
    likely: Bool[Array, "node variable term"]
    levels: Int[Array, "node variable"]
    stale: Bool[Array, "node variable"]
    separation: Float[Array, "node node"]
    count: Int[Array, ""]


def fit_nodes(samples: Samples, terms: Terms, flow: bool, exact: bool) -> Progress:
    """Make passes until no equation would change.

    Args:
        flow: Whether the samples' noise needs whitening.
        exact: Whether the states are free of noise, as with measured derivatives.
    """
    length, size, width = samples.states.shape
    blank = np.zeros(
        (size, width, len(terms.own.terms) + size * len(terms.coupling.terms))
    )
    nothing = np.zeros((size, width), bool)
    first = np.arange(size) % (-(-size // _PILOTS) if flow else 1) == 0
    start = Progress(
        Fit(blank != 0, blank, blank, blank, np.zeros((size, width, length)), nothing),
        first_prices(terms, length, size, width),
        blank != 0,
        nothing + 2 * flow,  # too short a memory only misses links, for now
        nothing | first[:, None],
        np.full((size, size), np.inf),
        np.array(-_TRIALS * flow),
    )
    return iterate(
        lambda state: state.stale.any() & (state.count < _PASSES),
        lambda state: settle(_pass(state, samples, terms, flow, exact)),
        start,
    )


@eqx.filter_jit
def _pass(
    old: Progress, samples: Samples, terms: Terms, flow: bool, exact: bool
) -> Progress:
    """Fit the stale equations, and find those that what was learnt would change."""
    fits, linked = _refit(old, samples, terms, flow), samples.links.linked
    rows, trying = linked.sum(), old.count < 0
    levels, noise = old.levels, (fits.residual**2).sum(axis=2) / rows
    if flow:
        levels, noise = _whitest(old, fits.residual, linked)
    separation = _separation(samples, noise * (not exact), terms.phases)
    separation = jnp.where(trying, old.separation, separation)
    prices, likely = reprice(fits, terms, rows)
    prices = jax.tree.map(functools.partial(jnp.where, trying), old.prices, prices)
    likely &= ~trying

    turned = (fits.profits(prices) > 0) != (fits.profits(old.prices) > 0)
    turned |= likely & ~old.likely & ~fits.chosen
    # Short of samples, a node that was not solved may be once its neighbours are.
    least = jnp.quantile(noise, 0.05, axis=0, method="lower")[None]
    floor = RESOLUTION * (samples.changes**2).sum(axis=0)
    unsolved = (noise > 4 * least + floor) & (rows < 2 * likely.shape[2])
    stale = turned.any(axis=2) | unsolved | ((levels != old.levels) & (noise > floor))
    stale |= ((separation < 1) != (old.separation < 1)).any(axis=1, keepdims=True)
    stale &= (fits.chosen != old.fits.chosen).any() | (old.count == 0)
    stale = jnp.where(trying, old.stale | (old.count == -1), stale)
    return Progress(fits, prices, likely, levels, stale, separation, old.count + 1)


def _refit(old: Progress, samples: Samples, terms: Terms, flow: bool) -> Fit:
    """Search the stale equations, taking together those that share a whitening."""
    linked, (size, width, columns) = samples.links.linked, old.likely.shape
    rows, count = linked.sum(), len(terms.own.terms)
    slots = min(len(linked), columns + 2, count + max(128, 6 * math.isqrt(size)))
    sources = np.arange(size).repeat(len(terms.coupling.terms))

    def fit_level(carry: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fits, waiting = carry
        level = jnp.where(waiting, old.levels, 0).max()
        due = waiting & (old.levels == level)
        whitener = Whitener.of(jnp.asarray(_MEMORIES)[level], linked)
        regression_of = regressions(samples, terms, whitener if flow else lambda x: x)

        def fit_node(node: Array, fits: Fit) -> Fit:
            design, targets, cross = regression_of(node)
            barred = (sources == node) | (old.separation[node, sources] < 1)
            squares = design.squares * jnp.append(jnp.ones(count), ~barred)
            design, start = (
                design._replace(squares=squares),
                _start(terms, old, node, rows),
            )

            slack = (
                (whitener(samples.slack[:, node]) ** 2).sum(axis=0)
                if flow
                else np.zeros(width)
            )

            def fit_equation(k: Array, fits: Fit) -> Fit:
                equation = Equation(
                    targets[k],
                    cross[k],
                    jnp.asarray(slack)[k],
                    jax.tree.map(lambda a: a[node, k], old.prices),
                    start[k],
                )
                fit = search(design, equation, rows, slots)
                fit = fit._replace(residual=whitener.undo(fit.residual))
                return jax.tree.map(
                    lambda all, new: all.at[node, k].set(new), fits, fit
                )

            return _for_each(due[node], fit_equation, fits)

        return _for_each(due.any(axis=1), fit_node, fits), waiting & ~due

    return jax.lax.while_loop(lambda c: c[1].any(), fit_level, (old.fits, old.stale))[0]


def _for_each(flags: Array, update: Callable[[Array, Fit], Fit], fits: Fit) -> Fit:
    """Apply `update` at the index of each flag that is set."""
    queue = jnp.nonzero(flags, size=len(flags))[0]
    return jax.lax.fori_loop(0, flags.sum(), lambda i, x: update(queue[i], x), fits)


def _start(terms: Terms, old: Progress, node: Array, rows: Array) -> Array:
    """The terms to begin with, since a greedy search mistakes like terms for each other.

    At first these are the node's own terms, as far as the rows can spare. Later they
    are those that the other nodes suggest, with the last choice if rows are plenty.
    """
    simple = rarity(terms) <= rows // 3
    simple = jnp.pad(simple, (0, old.likely.shape[2] - len(simple)))
    earlier = old.fits.chosen[node] & (rows > 2 * len(simple))
    return jnp.where(old.count > 0, old.likely[node] | earlier, simple[None])


def _whitest(old: Progress, residuals: Array, linked: Array) -> tuple[Array, Equations]:
    """The next level of memory for each equation, and the variance that it leaves.

    Too long a memory makes the noise look like links, and false links in turn favour
    a long one. So a variable has the pilots' median, and after that it can only fall.
    """
    size, width, length = residuals.shape
    residuals = residuals.reshape(-1, length).T

    def measure(memory: Array) -> tuple[Array, Array]:
        whitener = Whitener.of(memory, linked)
        volume = jnp.log(jnp.where(linked, whitener.scale, 1)).sum() / linked.sum()
        variance = (whitener(residuals) ** 2).sum(axis=0) / linked.sum()
        return variance.reshape(size, width), jnp.exp(-2 * volume)

    variances, factors = jax.lax.map(measure, _MEMORIES)
    best = jnp.argmin(variances * factors[:, None, None], axis=0)
    ranked = jnp.sort(jnp.where(old.stale, best, len(_MEMORIES)), axis=0)
    median = ranked[jnp.maximum(old.stale[:, 0].sum() - 1, 0) // 2][None]
    lowered = jnp.where(best <= old.levels - 2, best, old.levels)
    return jnp.where(old.count < 0, median, lowered), variances.min(axis=0)


def _separation(
    samples: Samples, noise: Float[Array, "node variable"], phases: bool
) -> Array:
    """How far apart the states are, or the phases but for a constant, over the noise."""
    some = slice(None, None, 1 + len(samples.ts) // 2048)
    used = samples.links.linked[some]
    states = samples.states[some].transpose(2, 1, 0)
    weights = ratio(used, used.sum())[None, None]

    def products(left: Array, right: Array) -> Array:
        return (left * weights) @ right.mT

    if phases:
        cos, sin = cos_sin(states)
        real, mixed = products(cos, cos) + products(sin, sin), products(sin, cos)
        distances = 1 - real**2 - (mixed - mixed.mT) ** 2
        spread = jnp.ones((len(states), 1))
    else:
        states = states - (states * weights).sum(axis=2, keepdims=True).mean(
            axis=1, keepdims=True
        )
        gram = products(states, states)
        squares = jnp.diagonal(gram, axis1=1, axis2=2)
        distances = squares[:, None] + squares[:, :, None] - 2 * gram
        spread = squares.mean(axis=1, keepdims=True)
    # A poor fit overstates the noise, which must not make all the nodes look alike.
    blur = jnp.minimum(2 * noise.T, 0.02 * spread) + 1e-10 * spread
    separation = ratio(distances, blur[:, None] + blur[:, :, None]).max(axis=0)
    return jnp.where(off_diagonal(len(separation)), separation, np.inf)
