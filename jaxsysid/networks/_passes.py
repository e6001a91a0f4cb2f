"""Fitting every node, and fitting some again with what the others have taught."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..core import Array, is_traced, iterate, namespace, ratio, settle
from ._designs import Regression, Terms, regressions
from ._graphs import off_diagonal
from ._prices import first_prices, rarity, reprice
from ._samples import Samples, Whitener
from ._search import RESOLUTION, Equation, Fit, Prices, search

_PILOTS = 12  # nodes that are fitted first, to learn the memory of the noise
_TRIALS, _PASSES = 3, 8  # over those nodes, and then over all that need one
MEMORIES = 1 - 0.5 ** (np.arange(21) / 2)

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
        made: The passes made over all nodes. It is negative during the pilots' trials.
    """

    fits: Fit
    prices: Prices
    likely: Bool[Array, "node variable term"]
    levels: Int[Array, "node variable"]
    stale: Bool[Array, "node variable"]
    separation: Float[Array, "node node"]
    made: Int[Array, ""]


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

    def one_pass(old: Progress) -> Progress:
        return _review(
            old, *settle(_refit(old, samples, terms, flow)), samples, terms, exact
        )

    return iterate(lambda old: old.stale.any() & (old.made < _PASSES), one_pass, start)


def _review(
    old: Progress,
    fits: Fit,
    levels: Array,
    noise: Equations,
    samples: Samples,
    terms: Terms,
    exact: bool,
) -> Progress:
    """Learn from the fits, and find the equations that this would change."""
    xp, rows, trying = namespace(old, fits), samples.links.linked.sum(), old.made < 0
    after_trial = old._replace(
        fits=fits,
        levels=levels,
        stale=old.stale | (old.made == -1),
        made=old.made + 1,
    )
    if not is_traced(trying) and trying:
        return after_trial
    separation = _separation(samples, noise * (not exact), terms.phases)
    prices, likely = reprice(fits, terms, rows)
    turned = (fits.profits(prices) > 0) != (fits.profits(old.prices) > 0)
    plausible = (fits.estimates - prices.usual) ** 2 < 16 * (
        fits.errors**2 + prices.spread
    )
    turned |= likely & ~old.likely & ~fits.chosen & plausible
    floor = RESOLUTION * (samples.changes**2).sum(axis=0)
    stale = turned.any(axis=2) | ((levels != old.levels) & (noise > floor))
    stale |= ((separation < 1) != (old.separation < 1)).any(axis=1, keepdims=True)
    # Short of samples, a node that was not solved may be once its neighbours are.
    least = xp.sort(noise, axis=0)[len(noise) // 20][None]
    stale |= (noise > 4 * least + floor) & (rows < 2 * likely.shape[2])
    stale &= (fits.chosen != old.fits.chosen).any() | (old.made == 0)
    new = Progress(fits, prices, likely, levels, stale, separation, old.made + 1)
    return jax.tree.map(functools.partial(xp.where, trying), after_trial, new)


@eqx.filter_jit
def _refit(
    old: Progress, samples: Samples, terms: Terms, flow: bool
) -> tuple[Fit, Array, Equations]:
    """Search the stale equations. Also gives all equations' next levels, and noise."""
    linked = samples.links.linked

    def fit_level(carry: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fits, waiting = carry
        level = jnp.where(waiting, old.levels, 0).max()
        due = waiting & (old.levels == level)
        whitener = Whitener.of(jnp.asarray(MEMORIES)[level], linked) if flow else None
        regression_of = regressions(samples, terms, whitener)

        def fit_node(node: Array, fits: Fit) -> Fit:
            regression = regression_of(node)

            def fit_equation(variable: Array, fits: Fit) -> Fit:
                fit = _search(old, terms, regression, node, variable, linked.sum())
                if whitener is not None:
                    fit = fit._replace(residual=whitener.undo(fit.residual))
                return jax.tree.map(lambda a, b: a.at[node, variable].set(b), fits, fit)

            return _for_each(due[node], fit_equation, fits)

        return _for_each(due.any(axis=1), fit_node, fits), waiting & ~due

    fits = jax.lax.while_loop(lambda c: c[1].any(), fit_level, (old.fits, old.stale))[0]
    if flow:
        return fits, *_whitest(old, fits, linked)
    return fits, old.levels, (fits.residual**2).sum(axis=2) / linked.sum()


def _search(
    old: Progress,
    terms: Terms,
    regression: Regression,
    node: Array,
    variable: Array,
    rows: Array,
) -> Fit:
    """Search one equation, from a start that keeps like terms apart.

    At first that is the node's own terms, as far as the rows can spare. Later it is
    those that the other nodes suggest, with the last choice if rows are plenty.
    """
    (size, _, columns), count = old.likely.shape, len(terms.own.terms)
    design, targets, cross, slack = regression
    apart = (old.separation[node] >= 1) & (jnp.arange(size) != node)
    offered = jnp.append(np.ones(count), apart.repeat(len(terms.coupling.terms)))
    simple = jnp.pad(rarity(terms) <= rows // 3, (0, columns - count))
    prices, likely, chosen = jax.tree.map(
        lambda part: part[node, variable], (old.prices, old.likely, old.fits.chosen)
    )
    start = jnp.where(old.made > 0, likely | (chosen & (rows > 2 * columns)), simple)
    equation = Equation(
        targets[variable], cross[variable], slack[variable], prices, start
    )
    slots = count_slots(terms, size, targets.shape[1])
    return search(
        design._replace(squares=design.squares * offered), equation, rows, slots
    )


def count_slots(terms: Terms, size: int, length: int) -> int:
    """The most terms in an equation: enough for the hubs of a scale-free network."""
    links = min(size * len(terms.coupling.terms), max(128, 6 * math.isqrt(size)))
    return min(length, len(terms.own.terms) + links + 2)


def _for_each(flags: Array, update: Callable[[Array, Fit], Fit], fits: Fit) -> Fit:
    """Apply `update` at the index of each flag that is set."""
    queue = jnp.nonzero(flags, size=len(flags))[0]
    return jax.lax.fori_loop(0, flags.sum(), lambda i, x: update(queue[i], x), fits)


def _whitest(old: Progress, fits: Fit, linked: Array) -> tuple[Array, Equations]:
    """The next level of memory for each equation, and the variance that it leaves.

    Too long a memory makes the noise look like links, and false links in turn favour
    a long one. So a variable has the pilots' median, and after that it can only fall.
    It does for an equation of many terms, since each link brings its source's noise.
    """
    size, width, length = fits.residual.shape
    residuals = fits.residual.reshape(-1, length).T

    def measure(memory: Array) -> tuple[Array, Array]:
        whitener = Whitener.of(memory, linked)
        volume = jnp.log(jnp.where(linked, whitener.scale, 1)).sum() / linked.sum()
        variance = (whitener(residuals) ** 2).sum(axis=0) / linked.sum()
        return variance.reshape(size, width), jnp.exp(-2 * volume)

    variances, factors = jax.lax.map(measure, MEMORIES)
    best = jnp.argmin(variances * factors[:, None, None], axis=0)
    below = (best[None] < np.arange(1, len(MEMORIES))[:, None, None]) & old.stale[None]
    median = (2 * below.sum(axis=1) < old.stale.sum(axis=0)[None]).sum(axis=0)[None]
    lowered = jnp.where(best <= old.levels - 2, best, old.levels)
    counts = fits.chosen.sum(axis=2) + 1
    crowding = jnp.log2(counts / counts.mean(axis=0)[None]).clip(0).astype(int)
    ceiling = jnp.maximum(old.levels.max(axis=0)[None] - crowding // 2 * 3, 0)
    lowered = jnp.minimum(lowered, ceiling)
    return jnp.where(old.made < 0, median, lowered), variances.min(axis=0)


def _separation(
    samples: Samples, noise: Float[Array, "node variable"], phases: bool
) -> Array:
    """How far apart states are, or phases but for a constant, over the noise."""
    xp, some = namespace(samples, noise), slice(None, None, 1 + len(samples.ts) // 2048)
    used, states = samples.links.linked[some], samples.states[some].transpose(2, 1, 0)
    weights = ratio(used, used.sum())[None, None]
    if phases:
        waves = xp.exp(1j * states)
        distances = 1 - abs((waves * weights) @ waves.conj().mT) ** 2
        spread = xp.ones((len(states), 1))
    else:
        means = (states * weights).sum(axis=2, keepdims=True)
        states = states - means.mean(axis=1, keepdims=True)
        gram = (states * weights) @ states.mT
        squares = xp.diagonal(gram, axis1=1, axis2=2)
        distances = squares[:, None] + squares[:, :, None] - 2 * gram
        spread = squares.mean(axis=1, keepdims=True)
    # A poor fit overstates the noise, which must not make all the nodes look alike.
    blur = xp.minimum(2 * noise.T, 0.02 * spread) + 1e-10 * spread
    separation = ratio(distances, blur[:, None] + blur[:, :, None]).max(axis=0)
    return xp.where(off_diagonal(len(separation)), separation, np.inf)
