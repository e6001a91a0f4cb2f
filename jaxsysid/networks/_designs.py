"""Each node's regression: its own terms, then the coupling terms of every source."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..features import Basis
from ._coupled import waves_between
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
    """A node's design, and for each variable the parts of an `Equation`."""

    design: Design
    targets: Float[Array, "variable row"]
    cross: Float[Array, "variable term"]
    slack: Float[Array, " variable"]


class _Sources(NamedTuple):
    """A node's coupling columns.

    Attributes:
        design: Those columns alone.
        multiply: The products of some rows with them.
    """

    design: Design
    multiply: Callable[[Float[Array, "n row"]], Float[Array, "n link"]]


def regressions(
    samples: Samples, terms: Terms, whitener: Whitener | None
) -> Callable[[Array], Regression]:
    """The function from a node's number to its regression."""
    length, size, width = samples.states.shape
    whiten = whitener or (lambda values: values)

    def link_rows(lifted: Array) -> Float[Array, "link row"]:
        return whiten(samples.links.integrate(lifted.reshape(length, -1))).T

    lifted = terms.coupling.lift(samples.states.reshape(-1, width))
    kind = _of_phases if terms.phases else _diffusive
    sources = kind(lifted.reshape(length, size, -1), link_rows)

    def regression(node: Array) -> Regression:
        lifted = terms.own.lift(samples.states[:, node], None, samples.ts)
        sides = [
            samples.links.integrate(lifted),
            samples.changes[:, node],
            samples.slack[:, node],
        ]
        rows = whiten(jnp.concatenate(sides, axis=1)).T
        design, cross = _join(rows[:-width], len(terms.own.terms), sources(node))
        slack = (rows[-width:] ** 2).sum(axis=1)
        return Regression(design, rows[-2 * width : -width], cross, slack)

    return regression


def _join(rows: Array, count: int, sources: _Sources) -> tuple[Design, Array]:
    """The design with the first `count` rows as its own terms; the others' products."""
    known = jnp.concatenate([rows @ rows[:count].T, sources.multiply(rows)], axis=1)
    links = sources.design

    def either(own: Array, link: Callable[[Array], Array], term: Array) -> Array:
        return jax.lax.cond(term < count, lambda: own[term], lambda: link(term - count))

    def products(link: Array) -> Array:
        return jnp.concatenate([known[:count, count + link], links.products(link)])

    design = Design(
        functools.partial(either, rows, links.column),
        functools.partial(either, known, products),
        jnp.concatenate([jnp.diag(known[:count, :count]), links.squares]),
    )
    return design, known[count:]


def _of_phases(lifted: Array, link_rows: Callable) -> Callable[[Array], _Sources]:
    """Columns g(x_j − x_i), which are made anew for each node."""

    def sources(node: Array) -> _Sources:
        columns = link_rows(waves_between(lifted, lifted[:, node, None]))
        squares = jnp.einsum("lr,lr->l", columns, columns)
        squares *= squares > RESOLUTION * squares.max()
        design = Design(lambda k: columns[k], lambda k: columns @ columns[k], squares)
        return _Sources(design, lambda rows: rows @ columns.T)

    return sources


def _diffusive(lifted: Array, link_rows: Callable) -> Callable[[Array], _Sources]:
    """Columns g(x_j) − g(x_i), from products that all the nodes share."""
    length, size, _ = lifted.shape
    sent = link_rows(lifted).reshape(size, -1, length)
    least, width = RESOLUTION * (sent**2).sum(axis=2).mean(axis=0), sent.shape[1]
    # What the nodes have in common would only cancel, at a loss of digits.
    sent = (sent - sent.mean(axis=0, keepdims=True)).reshape(-1, length)
    gram = sent @ sent.T
    links, alone = np.arange(len(gram)), jnp.diag(gram)

    def sources(node: Array) -> _Sources:
        def own(link: Array | np.ndarray) -> Array:
            return node * width + link % width

        def differences(products: Array) -> Array:
            return products - products[..., own(links)]

        squares = alone + alone[own(links)] - 2 * gram[own(links), links]
        design = Design(
            lambda link: sent[link] - sent[own(link)],
            lambda link: differences(gram[link] - gram[own(link)]),
            squares * (squares > least[links % width]),
        )
        return _Sources(design, lambda rows: differences((sent @ rows.T).T))

    return sources
