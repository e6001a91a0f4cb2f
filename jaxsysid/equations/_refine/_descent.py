"""The fit at one horizon: minimise Σ (weight × error)² + Σ (weight × defect)²."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ._elimination import Reduced, Weights, complete, eliminate
from ._methods import LEAST_DAMPING, Method, Step, normal_matrix
from ._shooting import Point, Problem, shoot

# In units of the states' spreads: the solver's own errors, and a fit as good as exact.
LEAST_NOISE, _NEGLIGIBLE = 1e-8, 1e-4
_BLOCKS = 32
# A variance that collinearity inflates by more than this is infinite.
_UNDETERMINED = 1e10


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
    covariance: Float[Array, "parameter parameter"] | None
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


class _Search(NamedTuple):
    point: Point
    reduced: Reduced
    step: Step
    best: Fit
    history: Float[Array, " patience"]
    state: Any


def count_conditions(problem: Problem) -> Int[Array, ""]:
    """The measurements, less those that only set the state where a run starts."""
    joined, present = problem.links.joined, ~jnp.isnan(problem.record.values)
    reached = jnp.roll(joined, 1)
    starts = (joined & ~reached).sum()
    return (present & (joined | reached)[:, None]).sum() - starts * present.shape[1]


def descend(
    problem: Problem,
    method: Method,
    start: Point,
    weights: Weights,
    budget: Array,
    assess: bool,
) -> tuple[Fit, Float[Array, ""]]:
    """Evaluate up to `budget` points from `start` on; `assess` asks for the covariance.

    Returns:
        The fit, and to first order the least cost that other states would give it.
    """
    family, conditions = problem.family, count_conditions(problem)
    parameters = family.free.sum()
    freedom = jnp.maximum(conditions - parameters, jnp.maximum(conditions / 2, 1))
    strongest = weights.errors.max()

    def advance(search: _Search) -> _Search:
        best, cost_so_far = search.best, search.best.squares.sum()
        trial = jax.tree.map(
            jnp.add, search.point, complete(search.reduced, *search.step)
        )
        trial = choose(best.steps == 0, start, trial)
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
        point = choose(accept, trial, search.point)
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
        best = choose(accept & (cost < cost_so_far), found, best)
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
        no_fit(start, assess=False),
        jnp.full(method.patience, np.inf),
        method.init(family),
    )
    search = jax.lax.while_loop(unfinished, advance, first)
    fit = search.best
    fit = fit._replace(
        converged=fit.converged | (fit.variance < (_NEGLIGIBLE * strongest) ** 2),
        covariance=_covariance(problem, search.reduced, fit.variance)
        if assess
        else None,
    )
    return fit, fit.squares.sum() - search.reduced.slack**2


def no_fit(point: Point, assess: bool) -> Fit:
    """A fit that any other beats."""
    count, size = len(point.changes), point.states.shape[1]
    worst = jnp.full((), np.inf, float)
    covariance = jnp.zeros((count, count)) if assess else None
    no, zero = jnp.array(False), jnp.zeros((), int)
    return Fit(
        point, jnp.full((2, size), worst), worst, worst, worst, covariance, no, zero
    )


def choose(flag: Array, yes: Any, no: Any) -> Any:
    """One of two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), yes, no)


def _nothing_reduced(point: Point) -> Reduced:
    (samples, size), count = point.states.shape, len(point.changes)
    rows = (samples + 1) * size
    return Reduced(
        jnp.zeros((samples, size, 2 * size + count + 1)),
        jnp.zeros((rows, count)),
        jnp.zeros(rows),
    )


def _covariance(problem: Problem, reduced: Reduced, variance: Array) -> Array:
    """The inverse Hessian, widened where the slopes of whole blocks scatter more.

    The second is the sandwich estimate, which allows for residuals that are not white.
    """
    gram, units = normal_matrix(reduced, problem.family)
    inverse = jnp.linalg.inv(gram + LEAST_DAMPING * jnp.eye(len(gram)))
    rows = len(reduced.residuals)
    slopes = reduced.residuals[:, None] * reduced.jacobian
    slopes = jax.ops.segment_sum(slopes, np.arange(rows) * _BLOCKS // rows, _BLOCKS)
    robust = (((slopes / units[None]) @ inverse) ** 2).sum(axis=0)
    # The sandwich scatters by a quarter itself, so only a clear excess counts.
    excess = robust / (variance * inverse.diagonal())
    widths = jnp.sqrt(variance * jnp.where(excess > 1.5, excess, 1)) / units
    determined = (inverse.diagonal() > 0) & (inverse.diagonal() < _UNDETERMINED)
    return jnp.where(jnp.diag(~determined), np.inf, inverse * jnp.outer(widths, widths))
