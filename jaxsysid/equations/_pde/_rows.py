"""Fields integrated against products of test functions, one along each axis."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ...core import Array, frozen, namespace, ratio, require_memory
from ._axes import Axis, integrators
from ._design import Design, Monomial, Probe
from ._survey import Survey, choose_counts, choose_lattice, truncation

# By the number of axes: the samples along each over which noise is followed.
_LATTICE = {2: 56, 3: 18, 4: 11}
# And the fewest rows that are kept, if there are as many.
_FEWEST_ROWS = {2: 2**11, 3: 2**12, 4: 2**13}
_MOST_ROWS = 2**15


class Patch(NamedTuple):
    """A complete box as real channels, of which the measured ones have surveys.

    The others are inputs. They come last, are exact, and may have a single time.
    """

    channels: tuple[Float[Array, "#time *space"], ...]
    surveys: tuple[Survey, ...]

    @property
    def variances(self) -> list[Array]:
        """Of each channel's noise."""
        exact = len(self.channels) - len(self.surveys)
        return [seen.noise**2 for seen in self.surveys] + [0.0] * exact


class Rows(NamedTuple):
    """The weak form on one box, with a row for each test function that sees a signal.

    Attributes:
        columns: For each equation, its candidates and target, and their twins, which
            hold the same amount of noise and no signal.
        power: Of the fields around each row, in units of their noise. It is 0 for rows
            that only pad the arrays under a transform.
        places: Of the rows among all products of one test function from each axis.
        matrices: For each axis, the integrators at the points of a coarse lattice.
        overlaps: For each axis, the inner products of each row's integrators.
        slopes: How much each channel's noise moves each monomial, on the lattice and
            times the root of its weights.
        truncation: The relative error of finite differences on this grid.
    """

    columns: tuple[Float[Array, "block 2 column row"], ...]
    power: Float[Array, " row"]
    places: Int[Array, " row"]
    matrices: list[Float[Array, "rule 1 point function"]]
    overlaps: list[Float[Array, "rule rule row"]]
    slopes: Float[Array, "monomial measured point"]
    samples: int
    truncation: Float[Array, ""]

    def shares(self, level: Array) -> Float[Array, " row"]:
        """How much of each row is signal, if the noise is `level` times as expected."""
        return ratio(self.power - level, self.power).clip(0)


def rows_wanted(axes: Sequence[Axis]) -> int:
    """As many rows as the size of a box repays."""
    samples = math.prod(map(len, axes))
    return int(np.clip(samples // 128, _FEWEST_ROWS[len(axes)], _MOST_ROWS))


def make_rows(patch: Patch, axes: Sequence[Axis], design: Design) -> Rows:
    """The rows of one box, at the scales where its fields are strongest."""
    xp, samples = namespace(patch), patch.channels[0].size
    wanted = rows_wanted(axes)
    counts, bounds = choose_counts(patch.surveys, axes, wanted)
    require_memory(
        32 * samples + 16 * (math.prod(bounds) + 4 * wanted) * design.columns,
        f"Fitting {design.columns:,} terms to fields of {samples:,} samples",
        "Pass a part of the domain or of the record, or lower `degree`.",
    )
    matrices = list(map(integrators, axes, bounds, design.rules))
    power = _signal_power(frozen(patch), matrices, counts)
    places = xp.sort(xp.argsort(-power)[:wanted])
    lattice = [
        choose_lattice(patch.surveys, i, _LATTICE[len(axes)]) for i in range(len(axes))
    ]
    return Rows(
        _integrate_terms(patch, matrices, places, design),
        power[places],
        places,
        [
            xp.asarray(matrix[:, :1].mT)[:, :, points]
            for matrix, (points, _) in zip(matrices, lattice, strict=True)
        ],
        [
            xp.asarray(_overlaps(matrix[:, 0]))[:, :, functions]
            for matrix, functions in zip(
                matrices, xp.unravel_index(places, bounds), strict=True
            )
        ],
        _slopes(frozen(patch), lattice, design.monomials),
        samples,
        truncation(patch.surveys),
    )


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


def _signal_power(
    patch: Patch, matrices: Sequence[Array], counts: Int[Array, " axis"]
) -> Float[Array, " function"]:
    """The mean power of each test function's neighbours, and 0 past the `counts`.

    Its own power is left out, for that would tie its weight to its noise.
    """
    plain, first = [matrix[:1, :1] for matrix in matrices], [(0,) * len(matrices)]
    constant = outer([matrix.sum(axis=-1).ravel() for matrix in plain])
    power: Array = sum(
        ratio(
            next(integrate(field, plain, first))[0] - seen.mean * constant, seen.doubt
        )
        ** 2
        for field, seen in zip(patch.channels, patch.surveys, strict=False)
    ) / len(patch.surveys)
    indices = [np.arange(matrix.shape[2]) for matrix in plain]
    masks = [index < count for index, count in zip(indices, counts, strict=True)]
    near = [
        (np.abs(index[:, None] - index[None]) <= 2) * mask[None] * 1.0
        for index, mask in zip(indices, masks, strict=True)
    ]
    total = next(contract(power[None], [n[None, None] for n in near], first))[0]
    return outer(masks) * ratio(total - power, outer([n.sum(axis=1) for n in near]) - 1)


def _integrate_terms(
    patch: Patch, matrices: Sequence[Array], places: Int[Array, " row"], design: Design
) -> tuple[Float[Array, "block 2 column row"], ...]:
    xp, integrals = namespace(patch), []
    used = np.any([table.any(axis=(0, 3)) for table in design.weights], axis=0).T
    for monomial, wanted in zip(design.monomials, used, strict=True):
        values = _unbiased(monomial, patch.channels, patch.variances)
        found = integrate(values, matrices, itertools.compress(design.probes, wanted))
        integrals += [xp.take(rows, places, axis=1) for rows in found]
    stacked = xp.stack(integrals, axis=1)
    tables = (table.swapaxes(1, 2)[:, used].mT for table in design.weights)
    return tuple(table[:, None] @ stacked[None] for table in tables)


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


def _overlaps(matrix: Float[np.ndarray, "rule function sample"]) -> np.ndarray:
    by_function = matrix.swapaxes(0, 1)
    return np.moveaxis(by_function @ by_function.mT, 0, -1)


def _slopes(
    patch: Patch, lattice: Sequence[tuple[Array, Array]], monomials: Sequence[Monomial]
) -> Float[Array, "monomial measured point"]:
    xp, shape = namespace(patch, lattice), patch.channels[0].shape
    points, weights = zip(*lattice, strict=True)
    sampled = [
        xp.broadcast_to(c, shape)[xp.ix_(*points)].ravel() for c in patch.channels
    ]
    roots = xp.sqrt(outer(weights))

    def slope(monomial: Monomial, channel: int) -> Array:
        if channel not in monomial:
            return 0 * roots
        rest = list(monomial)
        rest.remove(channel)
        size = monomial.count(channel) * patch.surveys[channel].doubt
        return size * roots * _unbiased(tuple(rest), sampled, patch.variances)

    measured = range(len(patch.surveys))
    return xp.asarray([[slope(m, channel) for channel in measured] for m in monomials])
