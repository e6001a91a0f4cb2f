"""Lengthening the horizon, rung by rung, for as long as the system follows the data.

A joint weighs `horizon` times as much as a measurement, so the measurements correct the
fitted path over about that many samples, and in between the system runs unaided.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import either, is_traced, namespace, one_by_one, progress, settle, staged
from ._descent import Fit, descend, no_fit
from ._elimination import Weights
from ._methods import Method
from ._parameters import Family
from ._record import Record
from ._shooting import Point, Problem, pose
from ._statistics import covariance, deviance, is_noise, mean_squares, weigh

_GROWTH = 4.0
_MOST_RUNGS = 16
# The joints are closed when they hold less than this share of the cost.
_CLOSED = 1e-3
# The share of a variable's variance, beyond its noise, that a path may miss. The use of
# an input-output map is its free run, so that may miss much more.
_ASTRAY, _ASTRAY_IF_DRIVEN = 0.05, 0.5
_CHAOTIC = np.log(1e5)
_LONG = 100  # time scales
# The given system must be likelier by odds of 20 to 1 to be kept.
_DECISIVE = 6.0


class Options(NamedTuple):
    """The steps at one horizon, and the last horizon as a time; NaN to choose it."""

    budget: Int[Array, ""]
    horizon: Float[Array, ""]


class Outcome(NamedTuple):
    """The fit that was kept, in the data's units. The horizon of a free run is ∞."""

    changes: Float[Array, " parameter"]
    covariance: Float[Array, "parameter parameter"] | None
    states: Float[Array, "sample state"]
    horizon: Float[Array, ""]
    steps: Int[Array, ""]
    conditions: Int[Array, ""]
    finite: Bool[Array, ""]
    converged: Bool[Array, ""]
    worse: Bool[Array, ""]
    adequate: Bool[Array, ""]


class _Rung(NamedTuple):
    """A fit, with the weights that it had."""

    fit: Fit
    weights: Weights
    horizon: Float[Array, ""]
    deviance: Float[Array, ""]
    covariance: Float[Array, "parameter parameter"] | None
    closed: Bool[Array, ""]


class _Ladder(NamedTuple):
    """The climb. When it is over, one more step tries the original parameters."""

    coming: _Rung
    kept: _Rung
    steps: Int[Array, ""]
    over: Bool[Array, ""]
    checked: Bool[Array, ""]
    worse: Bool[Array, ""]


@staged("assess")
def climb(
    family: Family, record: Record, method: Method, options: Options, *, assess: bool
) -> Outcome:
    """Fit `family` to `record`; `assess` asks for the covariance."""
    arguments = family, record, method, options
    arguments = (
        _refuse_derivatives(arguments) if is_traced(arguments) else settle(arguments)
    )
    # A fit that could not start is infinite throughout, and is reported as such.
    with np.errstate(invalid="ignore", divide="ignore"):
        return one_by_one(functools.partial(_climb, assess), *arguments)


@jax.custom_jvp
def _refuse_derivatives(arguments: tuple) -> tuple:
    return arguments


@_refuse_derivatives.defjvp
def _(primals: tuple, tangents: tuple) -> tuple:
    raise TypeError(
        "`refine` has no derivative: it chooses its horizon and its outliers from the "
        "data. Apply `jax.lax.stop_gradient` to its arguments, or differentiate "
        "`simulate`."
    )


def _climb(
    assess: bool, family: Family, record: Record, method: Method, options: Options
) -> Outcome:
    problem, point = pose(family, record)
    # An imposed horizon needs elastic joints, unless it spans the record.
    short = options.horizon < record.longest * problem.usual_step
    problem = dataclasses.replace(problem, rigid=problem.rigid & ~short)
    ladder = _first_ladder(problem, point, options, assess)
    step = functools.partial(_step, problem, method, options)
    if is_traced(ladder):
        return _outcome(
            problem, jax.lax.while_loop(lambda now: ~now.checked, step, ladder)
        )
    for _ in progress(range(_MOST_RUNGS + 1), "Lengthening the horizon"):
        ladder = step(ladder)
        if ladder.checked:
            break
    return _outcome(problem, ladder)


def _first_ladder(
    problem: Problem, point: Point, options: Options, assess: bool
) -> _Ladder:
    xp = namespace(problem)
    least = xp.where(problem.rigid, problem.record.longest, 1.0)
    horizon = xp.fmin(
        xp.maximum(problem.pace / _GROWTH, least), options.horizon / problem.usual_step
    )
    weights = weigh(problem, xp.ones(len(problem.scale)), point, horizon)
    fit = no_fit(point)
    no, unknown = fit.converged, xp.zeros(2 * point.changes.shape) if assess else None
    rung = _Rung(fit, weights, horizon, fit.variance, unknown, no)
    return _Ladder(rung, rung, fit.steps, no, no, no)


def _step(
    problem: Problem, method: Method, options: Options, ladder: _Ladder
) -> _Ladder:
    xp, kept = namespace(problem, ladder), ladder.kept
    rung = either(ladder.over, kept, ladder.coming)
    start = rung.fit.point._replace(
        changes=xp.where(ladder.over, 0, rung.fit.point.changes)
    )
    # Past the likeliest horizon, slow progress means that the system has lost the data.
    past = (_GROWTH * kept.horizon < rung.horizon) & xp.isnan(options.horizon)
    budget = xp.where(
        ladder.over, 0, xp.where(past, 1 + options.budget // 8, options.budget)
    )
    fit, reduced = settle(descend(problem, method, start, rung.weights, 1 + budget))
    rung = rung._replace(fit=fit, deviance=deviance(problem, fit, rung.weights))
    if rung.covariance is not None:
        rung = rung._replace(
            covariance=covariance(problem.family, reduced, fit.variance)
        )
    # To first order, the least cost that any states give the original parameters.
    given = (reduced.residuals**2).sum()
    loss = (kept.fit.squares.sum() - given) / kept.fit.variance
    loss += xp.where(kept.closed, 0, kept.fit.log_volume - fit.log_volume)
    checked = ladder._replace(
        checked=ladder.over, worse=(loss > _DECISIVE) & xp.isfinite(fit.variance)
    )
    return either(ladder.over, checked, _advance(problem, options, ladder, rung))


def _advance(
    problem: Problem, options: Options, ladder: _Ladder, rung: _Rung
) -> _Ladder:
    """Keep the likeliest rung, unless the last one has followed the data throughout."""
    xp, fit, record = namespace(problem, rung), rung.fit, problem.record
    kept = either(rung.deviance < ladder.kept.deviance, rung, ladder.kept)
    following = xp.isfinite(rung.deviance) & (
        ~xp.isnan(options.horizon) | _follows(problem, rung, kept)
    )
    closed = fit.squares[1].sum() < _CLOSED * fit.variance * problem.conditions
    closed &= (rung.deviance > ladder.kept.deviance - 1) | (
        rung.horizon > record.longest
    )
    closed |= rung.horizon > _GROWTH ** (_MOST_RUNGS - 2)
    limit = options.horizon / problem.usual_step
    arrived = closed | (rung.horizon >= limit)
    horizon = xp.fmin(_GROWTH * rung.horizon, limit)
    weights = weigh(
        problem, mean_squares(fit.squares[0], rung.weights), fit.point, horizon
    )
    return ladder._replace(
        coming=rung._replace(weights=weights, horizon=horizon),
        kept=either(arrived & following, rung._replace(closed=closed), kept),
        steps=ladder.steps + fit.steps,
        over=arrived | ~following,
    )


def _follows(problem: Problem, rung: _Rung, likeliest: _Rung) -> Bool[Array, ""]:
    """Whether the fit at this rung is still a fit to the data."""
    record = problem.record
    noise = mean_squares(likeliest.fit.squares.sum(axis=0), likeliest.weights)
    missed = mean_squares(rung.fit.squares[0], rung.weights)
    near = (
        missed < 2 * noise + (_ASTRAY_IF_DRIVEN if record.driven else _ASTRAY)
    ).all()
    # Only a model that is right can follow chaos, or keep its phase for many cycles
    # with no input to hold it. Any other is bent by trying to.
    long = (record.longest > _LONG * problem.pace) & (record.inputs.size == 0)
    unlikely = rung.deviance > likeliest.deviance + problem.conditions
    bent = unlikely & (long | (rung.fit.growth > _CHAOTIC))
    return near & ~bent & (rung.fit.converged | ~likeliest.fit.converged)


def _outcome(problem: Problem, ladder: _Ladder) -> Outcome:
    xp, kept, fit = namespace(problem, ladder), ladder.kept, ladder.kept.fit
    return Outcome(
        xp.where(ladder.worse, 0, fit.point.changes),
        kept.covariance,
        fit.point.states * problem.scale[None],
        xp.where(kept.closed, np.inf, kept.horizon * problem.usual_step),
        ladder.steps,
        problem.conditions,
        xp.isfinite(kept.deviance),
        fit.converged,
        ladder.worse,
        kept.closed & is_noise(problem, fit, kept.weights),
    )
