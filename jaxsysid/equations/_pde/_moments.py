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

from ...core import is_traced, namespace
from .._control import Array, frozen, masked_median, ratio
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
        unexplained: Its sum of squares, as a share of the rates'.
        trust: The most of the twins that can be noise. On a coarse grid they hold some
            signal too, and then exceed the residual.
        adequate: Whether the misfit is lost in the noise, or negligible.
    """

    level: Float[Array, ""]
    markup: Float[Array, ""]
    unexplained: Float[Array, ""]
    trust: Float[Array, ""]
    adequate: Bool[Array, ""]


class _Block(NamedTuple):
    """A block of one box's rows, and how the noise of the samples reaches them."""

    columns: Float[Array, "2 column row"]
    residuals: Float[Array, "2 row"]
    variances: Float[Array, " row"]
    shares: Float[Array, " row"]
    probes: list[Probe]
    gains: Float[Array, "probe measured point"]


def regress(
    boxes: Sequence[Rows],
    design: Design,
    equation: int,
    values: Float[Array, " candidate"],
    assumed: Float[Array, " candidate"],
    level: Float[Array, ""],
    eager: Bool[Array, ""],
) -> tuple[Float[Array, "moment column"], Verdict]:
    """The whitened moments of the candidates and of the residual at `values`."""
    xp = namespace(boxes, values)
    mix, noisy = xp.append(-values, 1), xp.append(-assumed, 1)
    blocks = [
        [
            _block(box, columns, mix, table @ noisy, level, design)
            for table, columns in zip(
                design.weights[equation], box.columns[equation], strict=True
            )
        ]
        for box in boxes
    ]
    verdict = frozen(_judge(boxes, blocks))
    # Beside a large misfit, it does not matter how the rows share their noise.
    exact = verdict.markup < 4 * verdict.level
    # A residual that is slight, and spread over the rows, is noise that the twins miss.
    coloured = (verdict.level > 1.3) & (verdict.markup < 100 * verdict.level)
    coloured &= (verdict.unexplained < 0.3) & (verdict.adequate | ~eager)
    moments = covariance = 0
    for box, own in zip(boxes, blocks, strict=True):
        tests = []
        for table, block in zip(design.weights[equation], own, strict=True):
            columns, residuals, variances, shares, *_ = block
            weights = ratio(shares, variances)
            weighted = frozen(columns[:, :-1]) * weights[None, None]
            sides = weighted @ columns[:, :-1].mT, weighted @ residuals[..., None]
            plain, twin = xp.concatenate(sides, axis=2)
            moments += plain - verdict.trust * twin
            if is_traced(coloured) or coloured:
                bias = coloured * _coloured_bias(
                    box, frozen(block), table, design, verdict.level
                )
                moments -= xp.concatenate(
                    [bias[:-1, :-1], bias[:-1] @ mix[:, None]], axis=1
                )
            weighted = frozen(columns[:, :-1]) * xp.sqrt(weights * shares)[None, None]
            plain, twin = weighted @ weighted.mT
            # The twins stand for noise times noise, in the rows and in themselves.
            covariance += xp.where(exact, 0.05, 1) * plain + 3 * twin
            tests.append(frozen(columns[0, :-1]) * weights[None])
        if is_traced(exact) or exact:
            covariance += exact * _shared_noise(box, own, tests)
    return _whitener(covariance * verdict.markup) @ moments, verdict


def _block(
    box: Rows,
    columns: Float[Array, "2 column row"],
    mix: Float[Array, " column"],
    weights: Float[Array, "probe monomial"],
    level: Float[Array, ""],
    design: Design,
) -> _Block:
    used = np.arange(len(weights))
    used = used if is_traced(weights) else used[weights.any(axis=1)]
    probes = [design.probes[index] for index in used]
    gains = weights[used] @ box.slopes.reshape(len(box.slopes), -1)
    return _Block(
        columns,
        (mix[None, None] @ columns)[:, 0],
        (gains @ gains.T).ravel() / box.samples @ _overlaps(box, probes),
        box.shares(level),
        probes,
        gains.reshape(len(used), *box.slopes.shape[1:]),
    )


def _overlaps(box: Rows, probes: list[Probe]) -> Float[Array, "pair row"]:
    """The covariance of each pair of probes, if they were fed the same white noise."""
    factors = (
        overlap[np.ix_(rules, rules)].reshape(len(probes) ** 2, -1)
        for overlap, rules in zip(box.overlaps, zip(*probes, strict=True), strict=True)
    )
    return functools.reduce(operator.mul, factors)


def _coloured_bias(
    box: Rows,
    block: _Block,
    table: Float[Array, "probe monomial column"],
    design: Design,
    level: Array,
) -> Float[Array, "column column"]:
    """What noise that is correlated between samples adds to the columns' products.

    The twins miss such noise, but the residual shows how much of it each row has.
    """
    xp = namespace(box, block)
    plain, twin = ratio(block.residuals**2, block.variances[None])
    weights = ratio(block.shares, block.variances) * (
        xp.minimum(plain, 30 * level) - twin
    )
    used = np.flatnonzero(table.any(axis=(1, 2)))
    probes = [design.probes[index] for index in used]
    overlaps = (_overlaps(box, probes) @ weights).reshape(len(used), -1)
    slopes = box.slopes.reshape(len(box.slopes), -1)
    mixed = (slopes @ slopes.T / box.samples)[None] @ table[used]
    return xp.tensordot(table[used], xp.tensordot(overlaps, mixed, 1), 2 * [(0, 1)])


def _shared_noise(
    box: Rows, blocks: Sequence[_Block], tests: Sequence[Float[Array, "moment row"]]
) -> Float[Array, "moment moment"]:
    """The covariance of the moments, from their response to each sample's noise."""
    paths = [
        (spread, gain)
        for block, test in zip(blocks, tests, strict=True)
        for spread, gain in zip(
            contract(_among_all(test, box), box.matrices, block.probes),
            block.gains,
            strict=True,
        )
    ]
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
            ratio(block.residuals**2, block.variances[None]),
            ratio(block.columns[0, -1] ** 2, block.variances),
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
    expected = xp.maximum(level, ratio(shares @ twins, shares.sum()))
    excess = shares @ (squares - expected)
    strong = (power >= xp.sort(power)[-min(_LOOKS, len(power))]) & (power > 0)
    strongest = ratio(squares @ strong, strong.sum())
    is_noise = (strongest < 2.5 * expected) & (excess < expected * (shares.sum() + 30))
    unexplained = ratio(shares @ squares, shares @ targets)
    misfit = xp.where(is_noise, strongest / 1.3, xp.maximum(excess / _LOOKS, strongest))
    adequate = is_noise | (unexplained < (3 * PRECISION) ** 2)
    trust = xp.minimum(ratio(1.3 * (shares @ squares), shares @ twins), 1)
    return Verdict(level, xp.maximum(level, misfit), unexplained, trust, adequate)


def _whitener(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A matrix that takes this covariance to the identity, wherever it is not zero."""
    xp = namespace(covariance)
    scales = xp.sqrt(ratio(1, xp.diag(covariance)))
    scaled = xp.nan_to_num(covariance * scales[None] * scales[:, None])
    variances, directions = xp.linalg.eigh(scaled)
    roots = xp.sqrt(ratio(variances > 1e-13, variances))
    return roots[:, None] * directions.T * scales[None]
