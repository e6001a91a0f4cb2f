"""Each node's regression: its own terms, then the coupling terms of every source."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..features import Basis
from ._samples import Samples, Whitener
from ._search import RESOLUTION, Design


class Terms(eqx.Module):
    """The candidates for a node's own equations, and for what a link carries."""

    own: Basis
    coupling: Basis
    phases: bool = eqx.field(static=True)

    def own_part(self, values: Array) -> Float[Array, "node variable term"]:
        """Those of all the equations' values that belong to nodes' own terms."""
        return values[..., : len(self.own.terms)]

    def links(self, values: Array) -> Float[Array, "node node variable term"]:
        """The rest, as a matrix for each pair."""
        size, width, _ = values.shape
        links = values[..., len(self.own.terms) :].reshape(size, width, size, -1)
        return links.transpose(0, 2, 1, 3)


class Regression(NamedTuple):
    """A node's design, its targets, and their products with the design's columns."""

    design: Design
    targets: Float[Array, "variable row"]
    cross: Float[Array, "variable term"]


def regressions(
    samples: Samples, terms: Terms, whiten: Callable[[Array], Array]
) -> Callable[[Array], Regression]:
    """The function from a node's number to its regression."""
    length, size, width = samples.states.shape
    count = len(terms.own.terms)

    def own_rows(node: Array) -> Float[Array, "own+variable row"]:
        lifted = terms.own.lift(samples.states[:, node], None, samples.ts)
        sides = [samples.links.integrate(lifted), samples.changes[:, node]]
        return whiten(jnp.concatenate(sides, axis=1)).T

    def link_rows(states: Array) -> Float[Array, "row link"]:
        lifted = terms.coupling.lift(states.reshape(-1, width)).reshape(length, -1)
        return whiten(samples.links.integrate(lifted))

    if terms.phases:

        def of_phases(node: Array) -> Regression:
            sources = link_rows(samples.states - samples.states[:, node, None])
            return _explicit(own_rows(node), sources, count)

        return of_phases

    sources = link_rows(samples.states).T.reshape(size, -1, length)
    least = RESOLUTION * (sources**2).sum(axis=2).mean(axis=0)
    # Only differences between nodes enter, and these would cancel what they share.
    sources = (sources - sources.mean(axis=0, keepdims=True)).reshape(-1, length)
    gram = sources @ sources.T
    return lambda node: _diffusive(own_rows(node), count, node, sources, gram, least)


def _explicit(own: Array, sources: Float[Array, "row link"], count: int) -> Regression:
    """The regression on columns that are this node's alone."""
    columns, targets = jnp.concatenate([own[:count], sources.T]), own[count:]
    squares = (columns**2).sum(axis=1)
    squares *= squares > RESOLUTION * squares[count:].max()
    design = Design(lambda k: columns[k], lambda k: columns @ columns[k], squares)
    return Regression(design, targets, targets @ columns.T)


def _diffusive(
    own: Array,
    count: int,
    node: Array,
    sources: Float[Array, "link row"],
    gram: Float[Array, "link link"],
    least: Float[Array, " coupling"],
) -> Regression:
    """The regression on g(x_j) − g(x_i), from products that all the nodes share."""
    width = len(least)

    def differences(products: Array) -> Array:
        """Products with g(x_j) along the last axis, less those with g(x_i)."""
        parts = products.reshape(*products.shape[:-1], -1, width)
        return (parts - parts[..., node, None, :]).reshape(products.shape)

    def pair(term: Array) -> tuple[Array, Array]:
        link = jnp.maximum(term - count, 0)
        return link, node * width + link % width

    known = jnp.concatenate([own @ own[:count].T, differences(own @ sources.T)], axis=1)

    def column(term: Array) -> Array:
        sent, kept = pair(term)
        return jnp.where(
            term < count, own[jnp.minimum(term, count)], sources[sent] - sources[kept]
        )

    def products(term: Array) -> Array:
        sent, kept = pair(term)
        linked = jnp.concatenate(
            [known[:count, term], differences(gram[sent] - gram[kept])]
        )
        return jnp.where(term < count, known[jnp.minimum(term, count)], linked)

    sent, kept = pair(count + jnp.arange(len(gram)))
    squares = gram[sent, sent] + gram[kept, kept] - 2 * gram[kept, sent]
    squares *= squares > least[sent % width]
    squares = jnp.concatenate([jnp.diag(known[:count, :count]), squares])
    return Regression(Design(column, products, squares), own[count:], known[count:])
