"""One equation's rows as a small regression with unit noise, by the method of moments.

Each candidate gives one moment: its inner product with the residual, in which a row is
weighted by its share of signal over its variance. The candidate and the residual hold
the same noise, which would bias the moment; the same product of their twins has that
bias alone, and is taken off. Rows also share noise with one another, so the moments'
covariance is found by following it back to the samples.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...core import Array, frozen, is_traced, masked_median, namespace, ratio
from ._design import Design, Probe
from ._rows import Rows, contract
from ._survey import PRECISION

# A misfit repeats itself from row to row, so at most this many looks at it count.
_LOOKS = 200
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


class Verdict(NamedTuple):
    """What the residual is.

    Attributes:
        level: Its noise, as a multiple of the variance that was expected.
        markup: The same with any misfit counted in.
        trust: The most of the twins that can be noise. On a coarse grid they hold some
            signal too, and then exceed the residual.
        coloured: Whether it could be noise that is correlated between samples.
        flat: Whether it is negligible, or no larger where the signal is strong.
        adequate: Whether, besides, it is no larger than the noise that the data show.
    """

    level: Float[Array, ""]
    markup: Float[Array, ""]
    trust: Float[Array, ""]
    coloured: Bool[Array, ""]
    flat: Bool[Array, ""]
    adequate: Bool[Array, ""]


class _Block(NamedTuple):
    """A block of one box's rows, and how the noise of the samples reaches them.

    Attributes:
        columns: The candidates, then the residual.
        table: The weights of those columns.
        gains: The noise that each of the `probes` is fed.
    """

    columns: Float[Array, "2 column row"]
    table: Float[Array, "probe monomial column"]
    rates: Float[Array, " row"]
    variances: Float[Array, " row"]
    shares: Float[Array, " row"]
    probes: list[Probe]
    gains: Float[Array, "used measured point"]

    @property
    def weights(self) -> Float[Array, " row"]:
        return ratio(self.shares, self.variances)

    @property
    def squares(self) -> Float[Array, "2 row"]:
        """The squared residuals and their twins, over their variances."""
        return ratio(frozen(self.columns[:, -1]) ** 2, self.variances[None])


def regress(
    boxes: Sequence[Rows],
    design: Design,
    equation: int,
    values: Float[Array, " candidate"],
    assumed: Float[Array, " candidate"],
    level: Float[Array, ""],
    eager: Bool[Array, ""],
) -> tuple[Float[Array, "moment column"], Verdict]:
    """The whitened moments of the candidates and of the residual at `values`.

    Args:
        assumed: The coefficients through which noise is followed.
        level: The noise, as the last round found it.
        eager: Whether terms are still being sought, so that a misfit is to be expected.
    """
    xp, tables = namespace(boxes, values), design.weights[equation]
    blocks = [
        [
            _block(box, columns, table, values, assumed, level, design)
            for table, columns in zip(tables, box.columns[equation], strict=True)
        ]
        for box in boxes
    ]
    verdict = frozen(_judge(boxes, blocks))
    # Beside a large misfit, it does not matter how the rows share their noise.
    exact = verdict.markup < 4 * verdict.level
    coloured = verdict.coloured & (verdict.flat | ~eager)
    moments = covariance = 0
    for box, own in zip(boxes, blocks, strict=True):
        for block in own:
            tests = frozen(block.columns[:, :-1]) * block.weights[None, None]
            plain, twin = tests @ block.columns.mT
            moments += plain - verdict.trust * twin
            if is_traced(coloured) or coloured:
                moments -= coloured * _coloured_bias(box, block, design, verdict.level)
            plain, twin = (tests * block.variances[None, None]) @ tests.mT
            # The twins stand for noise times noise, in the rows and in themselves.
            covariance += xp.where(exact, 0.05, 1) * plain + 3 * twin
        if is_traced(exact) or exact:
            covariance += exact * _shared_noise(box, own)
    return _whitener(covariance * verdict.markup) @ moments, verdict


def _block(
    box: Rows,
    columns: Float[Array, "2 column row"],
    table: Float[np.ndarray, "probe monomial column"],
    values: Float[Array, " candidate"],
    assumed: Float[Array, " candidate"],
    level: Float[Array, ""],
    design: Design,
) -> _Block:
    xp = namespace(columns, values)
    mix, weights = xp.append(-values, 1), table @ xp.append(-assumed, 1)
    used = np.arange(len(weights))
    used = used if is_traced(weights) else used[weights.any(axis=1)]
    probes = [design.probes[index] for index in used]
    gains = weights[used] @ box.slopes.reshape(len(box.slopes), -1)
    return _Block(
        xp.concatenate([columns[:, :-1], mix[None, None] @ columns], axis=1),
        xp.concatenate([table[..., :-1], table @ mix[:, None]], axis=2),
        columns[0, -1],
        (gains @ gains.T).ravel() / box.samples @ _overlaps(box, probes),
        box.shares(level),
        probes,
        gains.reshape(len(used), *box.slopes.shape[1:]),
    )


def _overlaps(box: Rows, probes: Sequence[Probe]) -> Float[Array, "pair row"]:
    """The covariance of each pair of probes, if they were fed the same white noise."""
    factors = (
        overlap[np.ix_(rules, rules)].reshape(len(probes) ** 2, -1)
        for overlap, rules in zip(box.overlaps, zip(*probes, strict=True), strict=True)
    )
    return functools.reduce(operator.mul, factors)


def _coloured_bias(
    box: Rows, block: _Block, design: Design, level: Array
) -> Float[Array, "moment column"]:
    """What noise that is correlated between samples adds to the moments.

    The twins miss such noise, but the residual shows how much of it each row has.
    """
    xp, (plain, twin), table = namespace(box, block), block.squares, block.table
    weights = block.weights * (xp.minimum(plain, 30 * level) - twin)
    overlaps = (_overlaps(box, design.probes) @ weights).reshape(len(table), -1)
    slopes = box.slopes.reshape(len(box.slopes), -1)
    mixed = xp.tensordot(overlaps, (slopes @ slopes.T / box.samples)[None] @ table, 1)
    return xp.tensordot(table[..., :-1], mixed, 2 * [(0, 1)])


def _shared_noise(box: Rows, blocks: Sequence[_Block]) -> Float[Array, "moment moment"]:
    """The covariance of the moments, from their response to each sample's noise."""
    paths = []
    for block in blocks:
        tests = _among_all(frozen(block.columns[0, :-1]) * block.weights[None], box)
        spreads = contract(tests, box.matrices, block.probes)
        paths += zip(spreads, block.gains, strict=True)
    covariance: Array = 0
    for channel in range(box.slopes.shape[1]):
        response: Array = 0
        for spread, gain in paths:
            if is_traced(gain) or gain[channel].any():
                response += spread * gain[channel][None]
        covariance += 0 if isinstance(response, int) else response @ response.T
    return covariance


def _among_all(
    tests: Float[Array, "moment row"], box: Rows
) -> Float[Array, "moment function"]:
    """The rows' weights at their places, with 0 for the other test functions."""
    shape = len(tests), math.prod(matrix.shape[-1] for matrix in box.matrices)
    if is_traced(tests):
        return namespace(tests).zeros(shape).at[:, box.places].set(tests)
    whole = np.zeros(shape)
    whole[:, box.places] = tests
    return whole


def _judge(boxes: Sequence[Rows], blocks: Sequence[Sequence[_Block]]) -> Verdict:
    """Noise spreads over all the rows, and a misfit gathers where the signal is."""
    xp = namespace(boxes, blocks)
    parts = [
        (
            block.squares,
            ratio(block.rates**2, block.variances),
            block.shares,
            box.power * (block.variances > 0),
        )
        for box, own in zip(boxes, blocks, strict=True)
        for block in own
    ]
    (squares, twins), targets, shares, power = (
        xp.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
    )
    level = xp.maximum(masked_median(squares, power > 0) / _MEDIAN_SQUARE, 1)
    seen = xp.maximum(ratio(shares @ twins, shares.sum()), 1)
    expected = xp.maximum(level, seen)
    excess = shares @ (squares - expected)
    strong = (power >= xp.sort(power)[-min(_LOOKS, len(power))]) & (power > 0)
    strongest = ratio(squares @ strong, strong.sum())
    flat = (strongest < 2.5 * expected) & (excess < expected * (shares.sum() + 30))
    misfit = xp.where(flat, strongest / 1.3, xp.maximum(excess / _LOOKS, strongest))
    unexplained = ratio(shares @ squares, shares @ targets)
    negligible = unexplained < (3 * PRECISION) ** 2
    return Verdict(
        level,
        xp.maximum(level, misfit),
        trust=xp.minimum(ratio(1.3 * (shares @ squares), shares @ twins), 1),
        coloured=(level > 1.3) & (misfit < 100 * level) & (unexplained < 0.3),
        flat=flat | negligible,
        adequate=(flat & (level < 3 * seen)) | negligible,
    )


def _whitener(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A matrix that takes this covariance to the identity, wherever it is not zero."""
    xp = namespace(covariance)
    scales = xp.sqrt(ratio(1, xp.diag(covariance)))
    scaled = xp.nan_to_num(covariance * scales[None] * scales[:, None])
    variances, directions = xp.linalg.eigh(scaled)
    roots = xp.sqrt(ratio(variances > 1e-13, variances))
    return roots[:, None] * directions.T * scales[None]
