"""Fitting every node, and fitting some again with what the others have taught.

Nodes tend to share their terms, links tend to act through the same variables, and a
link may tend to be returned. None of that is assumed. A first pass prices all terms
alike, and later ones by how often their like was found.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import cos_sin
from ..equations._control import iterate, ratio, settle
from ._designs import Terms, regressions
from ._graphs import off_diagonal
from ._reciprocity import even_shares, reciprocate
from ._samples import Samples, Whitener
from ._search import RESOLUTION, Equation, Fit, profit, search

_PILOTS, _PASSES = 12, 8
_MEMORIES = 1 - 0.5 ** np.arange(11)
_LEAST_PRICE = 4.0


class Progress(NamedTuple):
    """The fits so far.

    Attributes:
        fits: Each array has the axes `(node, variable)` in front.
        misses: What they leave of the samples' `changes`.
        prices: Those of the next pass, for a positive and for a negative coefficient.
        stale: The nodes that the next pass fits.
        synchronised: The pairs of nodes that the data cannot tell apart.
        memory: That of the `Whitener`.
    """

    fits: Fit
    misses: Float[Array, "sample node variable"]
    prices: Float[Array, "2 node variable term"]
    stale: Bool[Array, " node"]
    synchronised: Bool[Array, "node node"]
    memory: Float[Array, ""]
    count: Array


def fit_nodes(samples: Samples, terms: Terms, flow: bool, exact: bool) -> Progress:
    """The last pass. For a `flow`, a few pilot nodes first show the noise's memory.

    Args:
        exact: Whether the states are free of noise, as with measured derivatives.
    """
    length, size, width = samples.states.shape
    count, links = len(terms.own.terms), size * len(terms.coupling.terms)
    blank, nothing = (
        np.zeros((size, width, count + links)),
        np.zeros((size, width), bool),
    )
    start = Progress(
        Fit(blank, blank, blank, np.zeros((size, width, length)), nothing),
        np.zeros(samples.changes.shape),
        np.broadcast_to(_first_prices(terms, length, size, width), (2, *blank.shape)),
        np.arange(size) % (-(-size // _PILOTS) if flow else 1) == 0,
        np.zeros((size, size), bool),
        np.array(0.9 * flow),
        np.array(0 if flow else 1),
    )
    return iterate(
        lambda state: state.stale.any() & (state.count <= _PASSES),
        lambda state: settle(_pass(state, samples, terms, flow, exact)),
        start,
    )


def _own_rarity(terms: Terms) -> np.ndarray:
    """For each of a node's own terms, how many have no higher degree."""
    degrees = np.array(terms.own.degrees)
    return (degrees[None] <= degrees[:, None]).sum(axis=1)


def _first_prices(terms: Terms, length: int, size: int, width: int) -> np.ndarray:
    """An extended BIC: log(samples) + 2 log(the candidates for each one that is true)."""
    channels = len(terms.coupling.terms)
    links = np.full(size * channels, max(size / 4, 2) * channels * width)
    return math.log(length) + 2 * np.log(np.append(_own_rarity(terms), links))


@eqx.filter_jit
def _pass(
    old: Progress, samples: Samples, terms: Terms, flow: bool, exact: bool
) -> Progress:
    linked = samples.links.linked
    rows, size, count = linked.sum(), len(old.stale), len(terms.own.terms)
    whitener = Whitener.of(old.memory, linked)
    regression_of = regressions(samples, terms, whitener if flow else lambda rows: rows)
    slots = min(
        len(linked), old.prices.shape[-1] + 2, count + max(128, 6 * math.isqrt(size))
    )
    queue = jnp.argsort(~old.stale)

    def refit(index: Array, fits: Fit) -> Fit:
        node = queue[index]
        design, targets, cross = regression_of(node)
        prices = jnp.moveaxis(old.prices[:, node], 0, 1)
        sources = jnp.arange(size).repeat(len(terms.coupling.terms))
        barred = (sources == node) | old.synchronised[node, sources]
        design = design._replace(
            squares=design.squares * jnp.append(jnp.ones(count), ~barred)
        )
        start = _start(terms, fits.values[node], prices, rows, old.count > 1)
        found = jax.lax.map(
            lambda equation: search(design, equation, rows, slots),
            Equation(targets, cross, prices, start),
        )
        return jax.tree.map(lambda all, new: all.at[node].set(new), fits, found)

    fits = jax.lax.fori_loop(0, old.stale.sum(), refit, old.fits)
    misses = whitener.undo(fits.residual.reshape(-1, len(linked)).T)
    misses, memory = misses.reshape(old.misses.shape), old.memory
    if flow:
        pilots = queue[: min(size, _PILOTS)]
        likeliest = _likeliest_memory(misses[:, pilots], old.stale[pilots], linked)
        memory = jnp.where(old.count == 0, likeliest, memory)
    return _review(old, fits, samples, terms, exact)._replace(
        misses=misses, memory=memory
    )


def _start(
    terms: Terms, values: Array, prices: Array, rows: Array, taught: Array
) -> Array:
    """The terms to begin with. A greedy search would mistake powers for one another."""
    count = len(terms.own.terms)
    own = jnp.arange(values.shape[1]) < count
    rarity = jnp.pad(_own_rarity(terms), (0, len(own) - count))
    simple = own & (rarity <= rows // 3)
    cheap = prices.min(axis=1) <= jnp.where(own, jnp.log(len(own) + rows), 0)[None]
    return jnp.where(taught & (rows < 8 * count), cheap, simple[None])


def _likeliest_memory(misses: Array, valid: Array, linked: Array) -> Array:
    """The median over equations of the memory that whitens each residual best."""
    valid, misses = valid.repeat(misses.shape[2]), misses.reshape(len(linked), -1)

    def deviance(memory: Array) -> Array:
        whitener = Whitener.of(memory, linked)
        volume = jnp.log(jnp.where(linked, whitener.scale, 1)).sum()
        return linked.sum() * jnp.log((whitener(misses) ** 2).sum(axis=0)) - 2 * volume

    best = jnp.argmin(jax.lax.map(deviance, _MEMORIES), axis=0)
    best = jnp.where(valid, best, len(_MEMORIES))
    return jnp.asarray(_MEMORIES)[jnp.sort(best)[valid.sum() // 2]]


def _review(
    old: Progress, fits: Fit, samples: Samples, terms: Terms, exact: bool
) -> Progress:
    """New prices, and the nodes whose choice they would change."""
    rows, piloting = samples.links.linked.sum(), old.count == 0
    noise = (fits.residual**2).sum(axis=2) / rows
    synchronised = _synchronised(samples, noise * (not exact), terms.phases) & ~piloting
    prices = jnp.where(piloting, old.prices, _reprice(fits, terms, rows))
    turned = (profit(fits.gains, prices) > 0) != (profit(fits.gains, old.prices) > 0)
    # Short of samples, a node that was not solved may be once its neighbours are.
    least = jnp.quantile(noise, 0.05, axis=0, method="lower")
    floor = RESOLUTION * (samples.changes**2).sum(axis=0)
    unsolved = (noise > 4 * least[None] + floor) & (rows < 2 * prices.shape[-1])
    moved = ((fits.values != 0) != (old.fits.values != 0)).any()
    stale = (turned.any(axis=2) | unsolved).any(axis=1)
    stale |= (synchronised & ~old.synchronised).any(axis=1)
    stale = piloting | (stale & (moved | (old.count == 1)))
    synchronised |= old.synchronised
    return Progress(
        fits, old.misses, prices, stale, synchronised, old.memory, old.count + 1
    )


def _synchronised(
    samples: Samples, noise: Float[Array, "node variable"], phases: bool
) -> Array:
    """The pairs whose states, or phases but for a constant, agree to within the noise."""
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
    close = (distances <= blur[:, None] + blur[:, :, None]).all(axis=0)
    return close & off_diagonal(len(close))


def _reprice(
    fits: Fit, terms: Terms, rows: Array
) -> Float[Array, "2 node variable term"]:
    """Prices of −2 log(prior odds), plus the cost of fitting a coefficient."""
    size, width, _ = fits.values.shape
    count = len(terms.own.terms)
    used = fits.values[..., :count] != 0
    others = (
        used.sum(axis=0, keepdims=True) - used + 1 / _own_rarity(terms)[None, None]
    ) / size
    own = jnp.broadcast_to(jnp.log(rows) - 2 * jnp.log(others), (2, *used.shape))
    links = (part[..., count:].reshape(size, width, size, -1) for part in fits[:3])
    return jnp.concatenate(
        [own, _link_prices(*links).reshape(2, size, width, -1)], axis=3
    )


def _link_prices(values: Array, gains: Array, errors: Array) -> Array:
    """A link uses each channel, from a source's term to a variable, at its own rate.

    The arrays are `(node, variable, source, coupling term)`.
    """
    chosen, pairs = values != 0, off_diagonal(len(values))
    links = chosen.any(axis=(1, 3)).sum()

    def total(flags: Array) -> Array:
        return flags.sum(axis=(0, 2), keepdims=True)

    channels = values.shape[1] * values.shape[3]
    usage = (total(chosen) + 1 / (channels + 1)) / (links + 1)
    positive = (total(values > 0) + 0.5) / (total(chosen) + 1)
    signs = jnp.log(2 * jnp.stack([positive, 1 - positive]))
    # The clearer the usual link, the less a marginal one looks like it.
    clarity = jnp.where(chosen, 2 * jnp.log(jnp.abs(values) / errors), 0)
    occam = jnp.clip(ratio(clarity.sum(), chosen.sum(), 10), 5, 20)
    factors = (profit(gains, -2 * signs) - occam) / 2 * (errors < np.inf)
    parts = jnp.logaddexp(jnp.log1p(-usage), jnp.log(usage) + factors)
    support = parts.sum(axis=(1, 3))

    def learn(_: Array, carry: tuple) -> tuple:
        return reciprocate(carry[1], support, pairs)

    start = (support, even_shares((links + 1) / pairs.sum()))
    prior = jax.lax.fori_loop(0, 10, learn, start)[0]
    elsewhere = (prior + support)[:, None, :, None] - parts
    odds = jnp.log(usage) - jnp.logaddexp(jnp.log1p(-usage), -elsewhere)
    return jnp.maximum(occam - 2 * (odds[None] + signs), _LEAST_PRICE)
