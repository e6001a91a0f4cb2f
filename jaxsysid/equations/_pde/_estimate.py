"""Choosing terms by the method of moments, with the noise that the rows really have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ...core import is_traced, namespace
from .._control import Array, frozen, iterate, masked_median, one_by_one, ratio
from .._selection import Menu, Problem, Subset, select
from .._unknowns import Unknowns
from ._design import Design
from ._rows import Rows, contract
from ._survey import PRECISION

_ROUNDS = 10
# A misfit repeats itself from row to row, so at most this many looks at it count.
_LOOKS = 200
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


class Block(NamedTuple):
    """One block of rows under given coefficients, weighted by its signal and noise."""

    residuals: Float[Array, "2 row"]
    variances: Float[Array, " row"]
    shares: Float[Array, " row"]


class Estimate(NamedTuple):
    """The terms chosen, and the choice that was posed to them.

    Attributes:
        levels: Each equation's noise, as a multiple of the variance that was expected.
    """

    subset: Subset
    problem: Problem
    menu: Menu
    levels: Float[Array, " equation"]
    adequate: Bool[Array, ""]
    rounds: Int[Array, ""]


def find_unknowns(design: Design) -> Unknowns:
    """One unknown for each candidate, dearer the more candidates are as simple."""
    degrees = np.maximum(design.complexities, 1)
    offered = design.complexities >= 0
    rivals = ((degrees[:, None] <= degrees[:, :, None]) & offered[:, None]).sum(axis=2)
    equations, places = degrees.shape
    return Unknowns(
        np.zeros(degrees.shape),
        np.tile(np.arange(places), (equations, 1)),
        None,
        np.where(offered, 2 * np.log(equations * np.maximum(rivals, 1)), np.inf),
        degrees,
        tuple(range(equations)),
        (-1, 1, 2, 3, 4, 5, max(int(degrees.max()), 6)),
    )


def estimate(boxes: Sequence[Rows], design: Design, unknowns: Unknowns) -> Estimate:
    """Choose terms, follow the noise through them, and choose again until they stay."""
    found = one_by_one(lambda boxes: _settle(boxes, design, unknowns), boxes)
    if not is_traced(boxes):
        return found
    # A Newton step carries the derivative; its value is dropped.
    values = found.subset.values
    problem = _pose(boxes, design, unknowns, values, values, found.levels)[0]
    step = found.subset.covariance @ problem.gram[:-1, -1]
    subset = found.subset._replace(values=values + (step - frozen(step)))
    return found._replace(subset=subset)


def _settle(boxes: Sequence[Rows], design: Design, unknowns: Unknowns) -> Estimate:
    def step(old: Estimate) -> Estimate:
        values = old.subset.values
        assumed = values + (old.rounds == 0) * stiff
        problem, menu, levels, adequate = _pose(
            boxes, design, unknowns, values, assumed, old.levels
        )
        subset = select(problem, menu, old.subset.chosen)
        moved = problem.misfit(old.subset.values) - subset.misfit
        settled = (subset.chosen == old.subset.chosen).all() & (moved < 2)
        rounds = old.rounds + 1 + _ROUNDS * (settled & (old.rounds > 0))
        return Estimate(subset, problem, menu, levels, adequate, rounds)

    stiff = _stiff_guess(boxes[0], design, unknowns)
    size, zero = unknowns.terms.size, np.zeros(())
    nothing, zeros = np.zeros(size, bool), np.zeros(size)
    first = Estimate(
        Subset(nothing, zeros, zero, zero, np.zeros((size, size)), zeros),
        Problem(np.zeros((size + 1, size + 1)), zeros),
        unknowns.menu(zero),
        np.ones(len(unknowns.equations)),
        np.zeros((), bool),
        np.zeros((), int),
    )
    return iterate(lambda estimate: estimate.rounds < _ROUNDS, step, first)


def _stiff_guess(
    box: Rows, design: Design, unknowns: Unknowns
) -> Float[Array, " unknown"]:
    """Equations whose highest derivative is as large as their rate of change.

    Noise is followed through these at first, lest short waves count for too much.
    """
    xp, rows = namespace(box), []
    for equation, columns in zip(design.equations, box.columns, strict=True):
        index = equation.stiffest()
        plain, twin = ((columns[:, :, [index, -1]] ** 2) @ box.shares(1)).sum(axis=0)
        term, target = xp.maximum(plain - twin, 0.01 * plain)
        rows.append((unknowns.terms[0] == index) * xp.sqrt(ratio(target, term)))
    return xp.concatenate(rows)


def _pose(
    boxes: Sequence[Rows],
    design: Design,
    unknowns: Unknowns,
    values: Array,
    assumed: Array,
    levels: Array,
) -> tuple[Problem, Menu, Array, Array]:
    """All the equations as one problem, with the noise that they would have at `assumed`."""
    xp, (equations, places) = namespace(boxes, values), unknowns.terms.shape
    roots, signals, verdicts = [], [], []
    for index, centre in enumerate(values.reshape(equations, places)):
        count = design.weights[index].shape[-1] - 1
        root, *verdict = _moments(
            boxes,
            design,
            index,
            centre[:count],
            assumed[index * places :][:count],
            levels[index],
        )
        before = index * places
        terms = xp.pad(root[:, :-1], [(0, 0), (before, len(values) - before - count)])
        roots.append(xp.concatenate([terms, root[:, -1:]], axis=1))
        signals.append(((root @ xp.append(centre[:count], 1)) ** 2).sum())
        verdicts.append(verdict)
    levels, adequate = (xp.stack(part) for part in zip(*verdicts, strict=True))
    menu = unknowns.menu(equations * sum(box.inside.sum() for box in boxes))
    # A term must carry more of its equation than the precision of the data.
    slight = PRECISION**2 * xp.stack(signals) / menu.prices.min()
    menu = menu.marked_up(xp.repeat(xp.maximum(slight, 1), places))
    root = xp.concatenate(roots)
    return Problem(root.T @ root, values), menu, levels, adequate.all()


def _moments(
    boxes: Sequence[Rows],
    design: Design,
    equation: int,
    values: Array,
    assumed: Array,
    level: Array,
) -> tuple[Float[Array, "moment column"], Array, Array]:
    """One equation's candidates and residual, as a regression with unit noise.

    Each candidate gives one moment: its weighted inner product with the residual. Both
    hold the same noise, and the same product of their twins takes that bias off.
    """
    xp = namespace(boxes, values)
    mix, moments, covariance, blocks = xp.append(-values, 1), 0, 0, []
    for box in boxes:
        shares, response = box.shares(level), 0
        for table, columns in zip(
            design.weights[equation], box.columns[equation], strict=True
        ):
            probes, gains = _gains(table @ xp.append(-assumed, 1), box.slopes, design)
            variances = _variances(probes, gains, box)
            residuals = (mix[None, None] @ columns)[:, 0]
            tests = frozen(columns[:, :-1]) * ratio(shares, variances)[None, None]
            products = xp.concatenate(
                [tests @ columns[:, :-1].mT, tests @ residuals[..., None]], axis=2
            )
            moments += products[0] - products[1]
            squares = (tests * variances[None, None]) @ tests.mT
            # The twins' share is the noise times itself, which `response` understates.
            covariance += 0.05 * squares[0] + 3 * squares[1]
            for spread, gain in zip(
                contract(tests[0], box.matrices, probes), gains, strict=True
            ):
                response += spread[:, None] * gain[None]
            blocks.append(
                (
                    frozen(residuals),
                    frozen(columns[0, -1]),
                    variances,
                    shares,
                    box.power,
                    box.inside,
                )
            )
        response = response.reshape(len(values), -1)
        covariance += response @ response.T
    level, markup, adequate = _judge(
        *(xp.concatenate(part, axis=-1) for part in zip(*blocks, strict=True))
    )
    return _whitener(covariance * markup) @ moments, level, adequate


def _gains(
    weights: Float[Array, "probe monomial"], slopes: Array, design: Design
) -> tuple[list, Float[Array, "probe measured point"]]:
    """The probes that the equation uses, and the noise that it feeds to each."""
    used = (
        np.arange(len(weights))
        if is_traced(weights)
        else np.flatnonzero(weights.any(axis=1))
    )
    gains = weights[used] @ slopes.reshape(len(slopes), -1)
    return [design.probes[i] for i in used], gains.reshape(len(used), *slopes.shape[1:])


def _variances(probes: list, gains: Array, box: Rows) -> Float[Array, " row"]:
    """Each row's variance, if the noise that it is fed were the same everywhere."""
    flat = gains.reshape(len(probes), -1)
    products = (flat @ flat.T).reshape(-1, 1) / box.samples
    *leading, last = (
        overlap[np.ix_(rules, rules)].reshape(len(products), -1)
        for overlap, rules in zip(box.overlaps, zip(*probes, strict=True), strict=True)
    )
    for overlap in leading:
        products = (products[:, :, None] * overlap[:, None]).reshape(len(products), -1)
    return (products.T @ last).ravel()


def _judge(
    residuals: Array,
    targets: Array,
    variances: Array,
    shares: Array,
    power: Array,
    inside: Array,
) -> tuple[Array, Array, Array]:
    """The noise's level, the factor on its variance, and whether it is all the misfit."""
    xp = namespace(residuals, shares)
    squares, twins = ratio(residuals**2, variances[None])
    level = xp.maximum(
        masked_median(squares, inside & (variances > 0)) / _MEDIAN_SQUARE, 1
    )
    expected = xp.maximum(level, ratio(shares @ twins, shares.sum()))
    excess = shares @ (squares - expected)
    strong = (power >= xp.sort(power * inside)[-min(_LOOKS, len(power))]) & inside
    strongest = ratio(squares @ strong, strong.sum())
    negligible = shares @ squares < (3 * PRECISION) ** 2 * shares @ ratio(
        targets**2, variances
    )
    noise = (strongest < 2.5 * expected) & (excess < expected * (shares.sum() + 30))
    markup = xp.where(
        noise, level, xp.maximum(xp.maximum(excess / _LOOKS, strongest), level)
    )
    return level, markup, noise | negligible




def _whitener(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A matrix that takes this covariance to the identity, wherever it is not zero."""
    xp = namespace(covariance)
    scales = xp.sqrt(ratio(1, xp.diag(covariance)))
    scaled = xp.nan_to_num(covariance * scales[None] * scales[:, None])
    variances, directions = xp.linalg.eigh(scaled)
    roots = xp.sqrt(ratio(variances > 1e-13, variances))
    return roots[:, None] * directions.T * scales[None]
