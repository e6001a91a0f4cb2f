"""Choosing terms for rows whose noise is independent but of unknown size."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..core import (
    Array,
    each,
    is_traced,
    iterate,
    namespace,
    ratio,
    settle,
    triangularise,
)
from ..sparse import basis_pursuit
from ._selection import Problem, fit_subset, select
from ._unknowns import Unknowns
from ._weak import Rows

_SEARCHES = 4


class Regression(NamedTuple):
    """`terms @ coefficients.T ≈ targets`, for the unknowns' equations alone.

    Known coefficients are already taken off the targets. `rows` counts the true rows.
    """

    terms: Float[Array, "row term"]
    targets: Float[Array, "row equation"]
    rows: Float[Array, ""]

    def residuals(
        self, unknowns: Unknowns, values: Array
    ) -> Float[Array, "row equation"]:
        """What the parameters `values` leave of the targets."""
        found = unknowns.place(unknowns.tie(values))[np.array(unknowns.equations)]
        return self.targets - self.terms @ found.T

    def variances(self, unknowns: Unknowns, chosen: Array, values: Array) -> tuple:
        """Each equation's variance by its residual, and the degrees of freedom."""
        xp = namespace(self, unknowns, values)
        freedom = self.rows - chosen.reshape(unknowns.terms.shape).sum(axis=1)
        misfits = (self.residuals(unknowns, values) ** 2).sum(axis=0)
        least = 1e-12 * ratio((self.targets**2).sum(axis=0), self.rows)
        variances = xp.maximum(misfits / xp.maximum(freedom, 1), least)
        return xp.where(variances > 0, variances, 1), freedom

    def problem(self, unknowns: Unknowns, centre: Array, variances: Array) -> Problem:
        """The problem for all equations at once, whitened by their `variances`."""
        xp, terms = namespace(self, unknowns, centre), unknowns.terms
        residuals = self.residuals(unknowns, centre)
        products = xp.asarray(self.terms.T @ self.terms)
        blocks = products[terms[:, :, None], terms[:, None]] / variances[:, None, None]
        columns = np.eye(len(terms))[:, None, :, None] * blocks[:, :, None]
        weighted = residuals / variances[None]
        cross = xp.take_along_axis(weighted.T @ self.terms, terms, 1).reshape(-1, 1)
        corner = (weighted * residuals).sum().reshape(1, 1)
        gram = xp.block([[columns.reshape(terms.size, -1), cross], [cross.T, corner]])
        return unknowns.problem(gram, centre)


class Choice(NamedTuple):
    """The terms that a regression chose, and the noise that they leave."""

    chosen: Bool[Array, " unknown"]
    values: Float[Array, " unknown"]
    variances: Float[Array, " equation"]
    rounds: Int[Array, ""]


def regression_of(rows: Rows, unknowns: Unknowns) -> Regression:
    """The regression that `rows` pose for the unknowns."""
    targets = rows.targets - rows.terms @ unknowns.offset.T
    return Regression(
        rows.terms, targets[:, np.array(unknowns.equations)], rows.valid.sum()
    )


def shorten(regression: Regression) -> Regression:
    """The same regression in no more rows than it has columns."""
    xp, size = namespace(regression), regression.terms.shape[1]
    sides = xp.concatenate(regression[:2], axis=1)
    factor: Array = (
        triangularise(sides) if is_traced(sides) else np.linalg.qr(sides, mode="r")
    )
    return Regression(factor[:, :size], factor[:, size:], regression.rows)


def sense(regression: Regression, unknowns: Unknowns) -> Bool[Array, "equation place"]:
    """The terms that compressive sensing finds, where rows are fewer than terms.

    This is reweighted basis pursuit, with each term weighted by one plus its degree.
    """
    xp, (terms, targets, _) = namespace(regression, unknowns), regression
    if len(terms) > terms.shape[1] or unknowns.ties is not None:
        return np.zeros(unknowns.terms.shape, bool)
    terms, targets = (
        ratio(side, xp.linalg.norm(side, axis=0, keepdims=True))
        for side in (terms, targets)
    )

    def pursue(given: tuple) -> Array:
        terms, target, allowed, degrees = given
        weights = 1.0 + degrees
        found = basis_pursuit(
            terms * allowed[None], target, weights=weights, reweight=3
        )
        return settle(found.coefficients) != 0

    repeated = xp.broadcast_to(terms[None], (targets.shape[1], *terms.shape))
    return each(
        pursue, (repeated, targets.T, unknowns.prices < np.inf, unknowns.degrees)
    )


def choose(
    regression: Regression, unknowns: Unknowns, start: Array, markup: Array
) -> Choice:
    """Estimate the noise and search for terms, in turn.

    The first estimate is the least left by the terms `start` or by all the terms
    up to some degree, among those that spare enough rows to tell.
    """
    xp = namespace(regression, unknowns, start, markup)
    menu = unknowns.menu(regression.rows).marked_up(markup)
    nested = unknowns.degrees.ravel()[None] <= np.array(unknowns.levels)[:, None]
    trials = xp.concatenate([nested, start[None]])

    def step(old: Choice) -> Choice:
        trying = old.rounds < len(trials)
        wanted = xp.where(
            trying, trials[xp.minimum(old.rounds, len(trials) - 1)], old.chosen
        )
        problem = regression.problem(unknowns, old.values, old.variances)
        subset = select(problem, menu, wanted, searching=~trying)
        variances, freedom = regression.variances(
            unknowns, subset.chosen, subset.values
        )
        # A variance from few spare rows may be small by luck.
        cautious = xp.minimum(old.variances, variances * (1 + ratio(4, freedom) ** 2))
        variances = xp.where(
            freedom > 0, xp.where(trying, cautious, variances), old.variances
        )
        repeated = (old.rounds > len(trials)) & (subset.chosen == old.chosen).all()
        return Choice(
            subset.chosen,
            subset.values,
            variances,
            old.rounds + 1 + _SEARCHES * repeated,
        )

    nothing, zeros = np.zeros(start.shape, bool), np.zeros(start.shape)
    variances = regression.variances(unknowns, nothing, zeros)[0]
    first = Choice(nothing, zeros, variances, np.zeros((), int))
    return iterate(lambda choice: choice.rounds < len(trials) + _SEARCHES, step, first)


def screen(
    regression: Regression, unknowns: Unknowns, start: Array, count: int
) -> tuple[Unknowns, Bool[Array, " unknown"]]:
    """The `count` most promising terms of each equation alone, and those chosen."""

    def search(given: tuple) -> tuple[Array, Array]:
        shared, target, start, *parts = given
        alone = dataclasses.replace(
            unknowns,
            offset=np.zeros(parts[0].shape)[None],
            equations=(0,),
            **{
                k: v[None]
                for k, v in zip(("terms", "prices", "degrees"), parts, strict=True)
            },
        )
        single = shared._replace(targets=target[:, None])
        choice = choose(single, alone, start, 1.0)
        menu = alone.menu(single.rows)
        problem = single.problem(alone, choice.values, choice.variances)
        return fit_subset(problem, menu, choice.chosen).gains - parts[1], choice.chosen

    xp, size = namespace(regression, unknowns), len(start)
    shared = jax.tree.map(lambda a: xp.broadcast_to(a, (size, *a.shape)), regression)
    parts = (unknowns.terms, unknowns.prices, unknowns.degrees)
    merit, chosen = each(search, (shared, regression.targets.T, start, *parts))
    narrow = unknowns.narrow(merit, count)
    return narrow, xp.take_along_axis(chosen, narrow.terms, axis=1).ravel()
