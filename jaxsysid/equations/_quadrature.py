"""Integrals between samples and slopes at them, for any spacing and up to any end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Inexact

from ..core import Array, materialised, namespace, nearest

_NODES = 8
# Nodes that crowd together amplify noise; past this gain a lower order is better.
_GAIN = 8.0


class Links(NamedTuple):
    """For each sample, the rule that gives the change to the next from the rates.

    Attributes:
        linked: Whether the sample leads to the next.
        weights: Of the samples in a band that is centred on it.
        errors: The weights less those of the rule two orders below.
    """

    linked: Bool[Array, " sample"]
    weights: Float[Array, "band sample"]
    errors: Float[Array, "band sample"]

    def integrate(self, rates: Float[Array, "sample n"]) -> Float[Array, "sample n"]:
        """The integral of `rates` over each link."""
        return _combine(self.weights, rates)

    def error(self, rates: Float[Array, "sample n"]) -> Float[Array, "sample n"]:
        """A generous estimate of that integral's error."""
        return _combine(self.errors, rates)

    def touch(self, flags: Bool[Array, " sample"]) -> Bool[Array, " sample"]:
        """Whether each link's rule reads a flagged sample."""
        return _combine(abs(self.weights), flags[:, None] * 1.0)[:, 0] > 0


def map_links(linked: Bool[Array, " sample"]) -> Links:
    """The links of a map, whose next state is the value at one sample."""
    weights = linked[None] * 1.0
    return Links(linked, weights, 0 * weights)


def flow_links(ts: Float[Array, " sample"], linked: Bool[Array, " sample"]) -> Links:
    """Integrate the polynomial through the nearest samples that are linked."""
    xp = namespace(ts, linked)
    points, shares = np.polynomial.legendre.leggauss(_NODES // 2)
    nodes, offsets, exists, steps = _stencils(ts, linked)
    rules = list(_rules(offsets, (points + 1) / 2, shares / 2))
    weights, errors = rules[1], rules[1] - rules[0]
    for index in range(2, _NODES):
        sound = exists[index] & (xp.abs(rules[index]).sum(axis=0) <= _GAIN)
        weights = xp.where(sound[None], rules[index], weights)
        errors = xp.where(sound[None], rules[index] - rules[index - 2], errors)
    lengths = (steps * linked)[None]
    return materialised(
        Links(linked, *(_as_band(rule * lengths, nodes) for rule in (weights, errors)))
    )


def differentiate(
    values: Float[Array, "sample n"],
    ts: Float[Array, " sample"],
    linked: Bool[Array, " sample"],
) -> Float[Array, "sample n"]:
    """The slope of the polynomial through the nearest samples that are linked."""
    xp = namespace(ts, linked)
    nodes, offsets, exists, steps = _stencils(ts, linked)
    tiny = 1e-30  # f'(0) = Im f(iε)/ε, with no cancellation
    rules = _rules(offsets, np.array([1j * tiny]), np.array([-1j / tiny]))
    weights = xp.zeros(nodes.shape)
    for present, rule in zip(exists, rules, strict=True):
        sound = present & (xp.abs(rule).sum(axis=0) <= 12 * _GAIN)
        weights = xp.where(sound[None], rule, weights)
    return _combine(_as_band(weights / steps[None], nodes), values)


def _as_band(weights: Array, nodes: Array) -> Float[Array, "band sample"]:
    """Weights by their nodes' offsets, since slices are much quicker than gathers."""
    offsets = nodes - np.arange(nodes.shape[1])[None]
    band = np.arange(1 - _NODES, _NODES)[None, :, None]
    return (weights[:, None] * (offsets[:, None] == band)).sum(axis=0)


def _combine(band: Array, values: Array) -> Array:
    xp, reach = namespace(band, values), len(band) // 2
    padded = materialised(xp.pad(values, [(reach, reach), (0, 0)]))
    first, *rest = (
        weights[:, None] * padded[shift : shift + len(values)]
        for shift, weights in enumerate(band)
    )
    return sum(rest, first)


def _stencils(ts: Array, linked: Array) -> tuple[Array, Array, Array, Array]:
    """Each sample's neighbours in order of nearness, and their times in its steps."""
    xp = namespace(ts, linked)
    here, count = np.arange(len(ts))[None], np.arange(_NODES)[:, None]
    first = nearest(~xp.roll(linked, 1))[0][None]
    last = nearest(~linked)[1][None]
    exists = count <= last - first
    left = xp.maximum(xp.minimum(here - count // 2, last - count), first)
    grew_left = left < xp.concatenate([left[:1], left[:-1]])
    nodes = xp.where(exists, xp.where(grew_left, left, left + count), here)
    offsets = ts[nodes] - ts[None]
    steps = xp.where(exists[1], xp.abs(offsets[1]), 1)
    # Nodes that do not exist get distinct, far times, which keep the rules finite.
    return nodes, xp.where(exists, offsets / steps[None], -1e3 * count), exists, steps


def _rules(
    offsets: Float[Array, "node sample"],
    points: Inexact[np.ndarray, " point"],
    shares: Inexact[np.ndarray, " point"],
) -> Iterator[Float[Array, "node sample"]]:
    """Weights for Σ shares·p(points), where p interpolates at 1, 2, ... nodes.

    In Newton's form each node adds a divided difference times one polynomial.
    """
    xp = namespace(offsets)
    order = np.arange(_NODES)[:, None]
    polynomial = shares[:, None] * xp.ones_like(offsets[:1])
    products, rule = xp.ones_like(offsets), xp.zeros_like(offsets)
    for index in range(_NODES):
        node = offsets[index][None]
        products = products * xp.where(order == index, 1, offsets - node)
        moment = polynomial.sum(axis=0, keepdims=True).real
        rule = rule + (order <= index) * moment / products
        yield rule
        polynomial = polynomial * (points[:, None] - node)
