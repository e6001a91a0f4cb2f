"""Fields integrated against products of test functions, one along each axis."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...core import namespace, require_memory
from .._control import Array, frozen, ratio
from ._axes import Axis, integrators
from ._design import Design, Monomial, Probe
from ._survey import Survey, choose_counts, choose_lattice

# By the number of axes: the samples along each over which noise is followed.
_LATTICE = {2: 80, 3: 28, 4: 14}


class Noise(NamedTuple):
    """Of each channel. Inputs come last, and are exact.

    Attributes:
        variances: Of the white noise that was seen.
        doubts: The standard deviation that is allowed for, in the measured channels.
    """

    variances: Float[Array, " channel"]
    doubts: Float[Array, " measured"]


class Rows(NamedTuple):
    """The weak form on one box, with a row for each product of test functions.

    Attributes:
        columns: For each equation, its candidates and target, and their twins, which
            hold the same amount of noise and no signal.
        power: Of the fields around each row, in units of their noise.
        inside: False for the rows that only pad the arrays under a transform.
        matrices: For each axis, the integrators at the points of a coarse lattice.
        overlaps: For each axis, the inner products of the integrators' rows.
        slopes: How much each channel's noise moves each monomial, on the lattice and
            times the root of its weights.
    """

    columns: tuple[Float[Array, "block 2 column row"], ...]
    power: Float[Array, " row"]
    inside: Bool[Array, " row"]
    matrices: list[Float[Array, "rule 1 point function"]]
    overlaps: list[Float[Array, "rule rule function"]]
    slopes: Float[Array, "monomial measured point"]
    samples: int

    def shares(self, level: Array) -> Float[Array, " row"]:
        """How much of each row is signal, if the noise is `level` times as expected."""
        return ratio(self.power - level, self.power).clip(0) * self.inside


def make_rows(
    channels: Sequence[Array],
    axes: Sequence[Axis],
    surveys: Sequence[Survey],
    noise: Noise,
    design: Design,
) -> Rows:
    """The rows of one box. Inputs may have length 1 along any axis."""
    xp = namespace(channels, noise)
    counts, bounds = choose_counts(surveys, noise.doubts, axes, _budget(design))
    require_memory(
        48 * math.prod(bounds) * design.columns + 32 * channels[0].size,
        f"Fitting {design.columns:,} terms to fields with so much fine structure",
        "Pass a part of the domain or of the record, or lower `degree`.",
    )
    matrices = list(map(integrators, axes, bounds, design.rules))
    masks = [
        np.arange(bound) < count for bound, count in zip(bounds, counts, strict=True)
    ]
    lattice = [
        choose_lattice(surveys, i, _LATTICE[len(axes)]) for i in range(len(axes))
    ]
    columns, fields = _integrate_terms(channels, noise.variances, matrices, design)
    constant = outer([matrix[0, 0].sum(axis=-1) for matrix in matrices])
    power = sum(
        ratio(field - each.mean * constant, doubt) ** 2
        for field, each, doubt in zip(fields, surveys, noise.doubts, strict=False)
    )
    return Rows(
        columns,
        _around(frozen(power) / len(surveys), masks),
        outer(masks),
        [
            xp.asarray(matrix[:, :1].mT)[:, :, points]
            for matrix, (points, _) in zip(matrices, lattice, strict=True)
        ],
        [_overlaps(matrix[:, 0]) for matrix in matrices],
        _slopes(frozen(channels), lattice, noise, design.monomials),
        channels[0].size,
    )


def _budget(design: Design) -> int:
    """The most rows that are worth their time and memory."""
    return min(2**15, 2**23 // design.columns)


def outer(vectors: Sequence[Array]) -> Array:
    """The products of one entry from each vector, flattened."""
    return functools.reduce(lambda a, b: (a[:, None] * b[None]).ravel(), vectors)


def contract(
    values: Float[Array, "#batch ..."],
    matrices: Sequence[Float[Array, "rule #batch out in"]],
    probes: Iterable[Probe],
) -> Iterator[Float[Array, "batch row"]]:
    """For each of the sorted `probes`, its matrices applied along every axis.

    Each product moves the leading axis to the end, so nothing is ever transposed in
    memory, and probes that start alike share their first products.
    """
    first, *rest = matrices
    turned = values.reshape(len(values), first.shape[-1], -1).mT
    for rule, group in itertools.groupby(probes, operator.itemgetter(0)):
        done = turned @ first[rule].mT
        if rest:
            yield from contract(done, rest, [probe[1:] for probe in group])
        else:
            yield done.reshape(len(done), -1)


def integrate(
    values: Float[Array, "*sample"], matrices: Sequence[Array], probes: Iterable[Probe]
) -> Iterator[Float[Array, "2 row"]]:
    """The rows and twins of a field, which is constant along any axis of length 1."""
    fitted = [
        matrix if size > 1 else matrix.sum(axis=-1, keepdims=True)
        for matrix, size in zip(matrices, values.shape, strict=True)
    ]
    return contract(values[None], fitted, probes)


def _integrate_terms(
    channels: Sequence[Array], variances: Array, matrices: list, design: Design
) -> tuple[tuple[Array, ...], list[Array]]:
    """Every equation's columns, and the integrals of the channels themselves."""
    xp, integrals, fields = namespace(channels, variances), [], []
    used = np.any([table.any(axis=(0, 3)) for table in design.weights], axis=0)
    used[0] |= [len(monomial) == 1 for monomial in design.monomials]
    for monomial, wanted in zip(design.monomials, used.T, strict=True):
        values = _unbiased(monomial, channels, variances)
        found = list(
            integrate(values, matrices, itertools.compress(design.probes, wanted))
        )
        fields += [found[0][0]] if len(monomial) == 1 else []
        integrals += found
    stacked = xp.stack(integrals, axis=1)
    tables = (table.swapaxes(1, 2)[:, used.T].mT for table in design.weights)
    return tuple(table[:, None] @ stacked[None] for table in tables), fields


def _unbiased(monomial: Monomial, channels: Sequence[Array], variances: Array) -> Array:
    """A polynomial of noisy channels whose mean is the monomial of the true ones.

    Hermite's polynomials do that for Gaussian noise: u² − σ², u³ − 3σ²u, and so on.
    """
    factors = []
    for channel, power in collections.Counter(monomial).items():
        field, variance = channels[channel], variances[channel]
        lower, value = 1, field
        for n in range(1, power):
            lower, value = value, field * value - n * variance * lower
        factors.append(value)
    if not factors:
        return np.ones([1] * channels[0].ndim)
    return functools.reduce(operator.mul, factors)


def _around(values: Float[Array, " row"], masks: Sequence[Array]) -> Array:
    """The mean of each row's neighbours. Its own value would tie it to its noise."""
    near = [
        np.abs(np.subtract.outer(*[np.arange(len(mask))] * 2)) <= 2 for mask in masks
    ]
    matrices = [
        (n * mask[None] * 1.0)[None, None] for n, mask in zip(near, masks, strict=True)
    ]
    total = next(contract(values[None], matrices, [(0,) * len(masks)]))[0]
    return ratio(total - values, outer([m[0, 0].sum(axis=1) for m in matrices]) - 1)


def _overlaps(matrix: Float[np.ndarray, "rule function sample"]) -> np.ndarray:
    by_function = matrix.swapaxes(0, 1)
    return np.moveaxis(by_function @ by_function.mT, 0, -1)


def _slopes(
    channels: Sequence[Array],
    lattice: list,
    noise: Noise,
    monomials: Sequence[Monomial],
) -> Float[Array, "monomial measured point"]:
    xp = namespace(channels, lattice, noise)
    points, weights = zip(*lattice, strict=True)
    sampled = [
        xp.broadcast_to(channel, channels[0].shape)[xp.ix_(*points)].ravel()
        for channel in channels
    ]
    roots = xp.sqrt(outer(weights))

    def slope(monomial: Monomial, channel: int) -> Array:
        rest = list(monomial)
        if channel in rest:
            rest.remove(channel)
        size = monomial.count(channel) * noise.doubts[channel]
        return size * roots * _unbiased(tuple(rest), sampled, noise.variances)

    measured = range(len(noise.doubts))
    return xp.asarray([[slope(m, channel) for channel in measured] for m in monomials])
