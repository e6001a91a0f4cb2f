"""The fit at one horizon: minimise Σ (weight × error)² + Σ (weight × defect)²."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import either
from ._elimination import Reduced, Weights, complete, eliminate
from ._methods import Method, Step
from ._shooting import Point, Problem, run_freely, shoot

# In units of the states' spreads: the solver's own errors, and a fit as good as exact.
LEAST_NOISE, _NEGLIGIBLE = 1e-8, 1e-4


class Fit(NamedTuple):
    """The best point at one horizon.

    Attributes:
        squares: For each state, the weighted squares of its errors, and of its defects.
        variance: That of a weighted residual.
        log_volume: What integrating over the states adds to −2 log(likelihood).
        growth: As for `Shots`.
    """

    point: Point
    squares: Float[Array, "2 state"]
    variance: Float[Array, ""]
    log_volume: Float[Array, ""]
    growth: Float[Array, ""]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


class _Search(NamedTuple):
    point: Point
    reduced: Reduced
    step: Step
    best: Fit
    history: Float[Array, " patience"]
    state: Any


@jax.jit
def descend(
    problem: Problem, method: Method, start: Point, weights: Weights, budget: Array
) -> tuple[Fit, Reduced]:
    """Try up to `budget` points from `start` on. Also gives the last linearisation."""
    family, conditions = problem.family, problem.conditions
    parameters = family.free.sum()
    freedom = jnp.maximum(conditions - parameters, jnp.maximum(conditions / 2, 1))
    strongest = weights.errors.max()

    def advance(search: _Search) -> _Search:
        best, cost_so_far = search.best, search.best.squares.sum()
        trial = jax.tree.map(
            jnp.add, search.point, complete(search.reduced, *search.step)
        )
        trial = either(best.steps == 0, start, trial)
        if problem.record.driven:
            trial = either(problem.rigid, run_freely(problem, trial), trial)
        shots, errors = shoot(problem, trial), problem.errors(trial.states)
        squares = jnp.stack([weights.errors * errors, weights.defects * shots.defects])
        squares = (squares**2).sum(axis=1)
        sound = jnp.isfinite(squares.sum()) & jnp.isfinite(shots.derivatives).all()
        cost = jnp.where(sound, squares.sum(), np.inf)
        accept, state = method.judge(
            search.state, search.reduced, search.step, cost, cost_so_far
        )
        accept &= sound
        reduced = jax.lax.cond(
            accept, lambda: eliminate(shots, errors, weights), lambda: search.reduced
        )
        point = either(accept, trial, search.point)
        share = jnp.minimum(search.step.share * jnp.where(accept, 2, 0.5), 1)
        changes, promise, state = method.propose(
            state, reduced, family, point.changes, share
        )
        found = best._replace(
            point=trial,
            squares=squares,
            variance=cost / freedom + (LEAST_NOISE * strongest) ** 2,
            log_volume=reduced.log_volume,
            growth=shots.growth,
        )
        best = either(accept & (cost < cost_so_far), found, best)
        least = best.squares.sum()
        # In units of χ², so that the parameters settle to a small part of their errors.
        small = best.variance * jnp.maximum(1e-3, 1e-6 * freedom)
        stalled = search.history[0] - least < jnp.maximum(
            100 * small, 0.1 * parameters * best.variance
        )
        converged = stalled | (promise + reduced.slack**2 < small)
        best = best._replace(
            converged=converged & jnp.isfinite(least), steps=best.steps + 1
        )
        history = jnp.append(search.history[1:], least)
        return _Search(point, reduced, Step(share, changes), best, history, state)

    def unfinished(search: _Search) -> Array:
        best = search.best
        usable = (best.steps == 0) | jnp.isfinite(best.squares.sum())
        return usable & ~best.converged & (best.steps < budget)

    first = _Search(
        start,
        _nothing_reduced(start),
        Step(jnp.ones(()), jnp.zeros_like(start.changes)),
        no_fit(start),
        jnp.full(method.patience, np.inf),
        method.init(family),
    )
    search = jax.lax.while_loop(unfinished, advance, first)
    exact = search.best.variance < (_NEGLIGIBLE * strongest) ** 2
    return search.best._replace(converged=search.best.converged | exact), search.reduced


def no_fit(point: Point) -> Fit:
    """A fit that any other beats."""
    worst, squares = np.array(np.inf), np.full((2, point.states.shape[1]), np.inf)
    return Fit(point, squares, worst, worst, worst, np.array(False), np.array(0))  # pyright: ignore[reportArgumentType]


def _nothing_reduced(point: Point) -> Reduced:
    (samples, size), count = point.states.shape, len(point.changes)
    blocks, border = (jnp.zeros((samples, size, n)) for n in (2 * size, count + 1))
    rows = (samples + 1) * size
    return Reduced(blocks, border, jnp.zeros((rows, count)), jnp.zeros(rows))
