"""Choosing terms: pose the equations at the present coefficients, select, repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ...core import Array, frozen, is_traced, iterate, namespace, one_by_one, ratio
from .._selection import Menu, Problem, Subset, fit_subset, select
from .._unknowns import Unknowns
from ._design import Design
from ._moments import Verdict, regress
from ._rows import Rows
from ._survey import PRECISION

_ROUNDS = 12
# A misfit raises the prices, which could bar the very terms that would remove it. So
# the first rounds take most of that rise off.
_EAGER_ROUNDS, _DISCOUNT = 5, 0.03


class Posed(NamedTuple):
    """All the equations as one choice of terms.

    Attributes:
        signals: For each unknown, the χ² that its equation has with no terms.
        verdicts: On each equation's residual at the problem's centre.
    """

    problem: Problem
    menu: Menu
    signals: Float[Array, " unknown"]
    verdicts: Verdict


class Estimate(NamedTuple):
    """A choice of terms, and the subset that won it."""

    posed: Posed
    subset: Subset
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
        levels=(),
    )


def estimate(boxes: Sequence[Rows], design: Design, unknowns: Unknowns) -> Estimate:
    """Choose terms, follow the noise through them, and choose again until they stay."""
    found = one_by_one(lambda boxes: _settle(boxes, design, unknowns), boxes)
    if not is_traced(boxes):
        return found
    # A Newton step carries the derivative; its value is dropped.
    values, levels = found.subset.values, found.posed.verdicts.level
    problem = _pose(boxes, design, unknowns, values, values, levels, np.False_).problem
    fitted = one_by_one(fit_subset, problem, found.posed.menu, found.subset.chosen)
    step = fitted.covariance @ problem.gram[:-1, -1]
    subset = found.subset._replace(values=values + (step - frozen(step)))
    return found._replace(subset=subset)


def _settle(boxes: Sequence[Rows], design: Design, unknowns: Unknowns) -> Estimate:
    def step(old: Estimate) -> Estimate:
        values, chosen = old.subset.values, old.subset.chosen
        assumed = values + (old.rounds == 0) * stiff
        eager, levels = old.rounds < _EAGER_ROUNDS, old.posed.verdicts.level
        posed = _pose(boxes, design, unknowns, values, assumed, levels, eager)
        subset = select(posed.problem, posed.menu, chosen)
        still = posed.problem.misfit(values) - subset.misfit < 2
        done = posed.verdicts.flat.all() | (still & ~eager)
        settled = done & (subset.chosen == chosen).all() & (old.rounds > 0)
        rounds = old.rounds + 1 + _ROUNDS * settled
        return Estimate(posed, subset, rounds)

    stiff = _stiff_guess(boxes[0], design, unknowns)
    size, zero = unknowns.terms.size, np.zeros(())
    nothing, zeros = np.zeros(size, bool), np.zeros(size)
    ones = np.ones(len(unknowns.equations))
    posed = Posed(
        Problem(np.zeros((size + 1, size + 1)), zeros),
        Menu(zeros, design.restarts),
        zeros,
        Verdict(ones, ones, ones, ones < 0, ones < 0, ones < 0),
    )
    subset = Subset(nothing, zeros, zero, zero, np.zeros((size, size)), zeros)
    first = Estimate(posed, subset, np.zeros((), int))
    last = iterate(lambda estimate: estimate.rounds < _ROUNDS, step, first)
    return _without_truncation(last, boxes[0].truncation, design.corrections.ravel())


def _without_truncation(
    found: Estimate, error: Float[Array, ""], corrections: Bool[Array, " unknown"]
) -> Estimate:
    """Bar the terms within the `error` of finite differences, if one has its form.

    The data of such a solver do obey these terms. They are taken out last, so that the
    search does not imitate them with others.
    """
    xp, (problem, menu, signals, *_) = namespace(found), found.posed
    sizes = found.subset.values**2 * xp.diag(problem.gram)[:-1]
    slight = found.subset.chosen & (sizes < (2 * error) ** 2 * signals)
    slight &= (slight & corrections).any()
    menu = menu._replace(prices=xp.where(slight, np.inf, menu.prices))
    subset = fit_subset(problem, menu, found.subset.chosen)
    return found._replace(posed=found.posed._replace(menu=menu), subset=subset)


def _stiff_guess(
    box: Rows, design: Design, unknowns: Unknowns
) -> Float[Array, " unknown"]:
    """Equations whose highest derivative is as large as their rate of change.

    Noise is followed through these at first, lest short waves count for too much.
    """
    xp, rows = namespace(box), []
    for equation, columns in zip(design.equations, box.columns, strict=True):
        index = equation.stiffest()
        plain, twin = (columns[:, :, [index, -1]] ** 2 @ box.shares(1)).sum(axis=0)
        term, target = xp.maximum(plain - twin, 0.01 * plain)
        rows.append((unknowns.terms[0] == index) * xp.sqrt(ratio(target, term)))
    return xp.concatenate(rows)


def _pose(
    boxes: Sequence[Rows],
    design: Design,
    unknowns: Unknowns,
    values: Float[Array, " unknown"],
    assumed: Float[Array, " unknown"],
    levels: Float[Array, " equation"],
    eager: Array,
) -> Posed:
    """The problem about `values`, with the noise that `assumed` would give it."""
    xp, places = namespace(boxes, values), unknowns.terms.shape[1]
    roots, signals, each = [], [], []
    for index, equation in enumerate(design.equations):
        own = slice(index * places, index * places + len(equation.candidates))
        root, verdict = regress(
            boxes, design, index, values[own], assumed[own], levels[index], eager
        )
        terms = xp.pad(root[:, :-1], [(0, 0), (own.start, len(values) - own.stop)])
        roots.append(xp.concatenate([terms, root[:, -1:]], axis=1))
        signals.append(((root @ xp.append(values[own], 1)) ** 2).sum())
        each.append(verdict)
    root, signal = xp.concatenate(roots), xp.stack(signals)
    verdicts = Verdict(*map(xp.stack, zip(*each, strict=True)))
    prices = unknowns.menu(sum(box.samples for box in boxes)).prices
    discounts = xp.maximum(verdicts.level / verdicts.markup, _DISCOUNT)
    discounts = xp.where(eager & ~verdicts.flat, discounts, 1)
    # However many the samples, a term must carry more than the data's precision.
    factors = xp.maximum(discounts, PRECISION**2 * signal / prices.min())
    return Posed(
        Problem(root.T @ root, values),
        Menu(prices * xp.repeat(factors, places), design.restarts),
        xp.repeat(signal, places),
        verdicts,
    )
