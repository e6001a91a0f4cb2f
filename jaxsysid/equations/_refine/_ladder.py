"""Lengthening the horizon, rung by rung, for as long as the system follows the data.

A joint weighs `horizon` times as much as a measurement, so the measurements correct the
fitted path over about that many samples, and in between the system runs unaided.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import is_traced, progress
from .._control import one_by_one, ratio
from ._descent import LEAST_NOISE, Fit, choose, count_conditions, descend, no_fit
from ._elimination import Weights
from ._methods import Method
from ._parameters import Family
from ._record import Record, find_links, spread_of, time_scale
from ._shooting import Point, Problem, guess_states

_GROWTH = 4.0
_MOST_RUNGS = 16
# The joints are closed when they hold less than this share of the cost.
_CLOSED = 1e-3
# The share of a variable's variance, beyond its noise, that a path may miss. The use of
# an input-output map is its free run, so that may miss much more.
_ASTRAY, _ASTRAY_IF_DRIVEN = 0.05, 0.5
_CHAOTIC = np.log(1e5)
_OUTLYING, _NEIGHBOURS = 7.5, 8  # mean absolute errors: 6 standard deviations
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
    white: Bool[Array, ""]


class _Rung(NamedTuple):
    """A fit, the weights that it had, and its −2 log(likelihood)."""

    fit: Fit
    weights: Weights
    horizon: Float[Array, ""]
    deviance: Float[Array, ""]
    closed: Bool[Array, ""]


class _Ladder(NamedTuple):
    """The climb. When it is over, one more rung tries the parameters that were given."""

    coming: _Rung
    kept: _Rung
    usual_step: Float[Array, ""]
    steps: Int[Array, ""]
    over: Bool[Array, ""]
    checked: Bool[Array, ""]
    worse: Bool[Array, ""]


def climb(
    family: Family, record: Record, method: Method, options: Options, assess: bool
) -> Outcome:
    """Fit `family` to `record`; `assess` asks for the covariance."""
    problem, ladder = _start(family, record, options, assess)
    if is_traced(ladder):
        run = functools.partial(_climb_traced, method, assess)
        return _finish(problem, one_by_one(run, problem, options, ladder))
    for _ in progress(range(_MOST_RUNGS + 1), "Lengthening the horizon"):
        ladder = _step(problem, method, options, ladder, assess)
        if ladder.checked:
            break
    return jax.tree.map(np.asarray, _finish(problem, ladder))


def _climb_traced(
    method: Method, assess: bool, problem: Problem, options: Options, ladder: _Ladder
) -> _Ladder:
    return jax.lax.while_loop(
        lambda ladder: ~ladder.checked,
        lambda ladder: _step(problem, method, options, ladder, assess),
        ladder,
    )


@jax.custom_jvp
def _refuse_derivatives(arguments: tuple) -> tuple:
    return arguments


@_refuse_derivatives.defjvp
def _(primals: tuple, tangents: tuple) -> tuple:
    raise TypeError(
        "`refine` has no derivative: it chooses its horizon and its outliers from the "
        "data. Apply `jax.lax.stop_gradient` to its arguments, or differentiate `simulate`."
    )


@functools.partial(jax.jit, static_argnames="assess")
def _start(
    family: Family, record: Record, options: Options, assess: bool
) -> tuple[Problem, _Ladder]:
    family, record, options = _refuse_derivatives((family, record, options))
    pace = time_scale(record)
    links, usual_step = find_links(record, pace)
    states = guess_states(family, record, links, pace)
    hidden = jnp.isnan(record.values).all(axis=0)
    scale = spread_of(jnp.where(hidden[None], states, record.values))
    problem = Problem(family, record, links, scale)
    point = Point(jnp.zeros(len(family.slots)), states / scale[None])
    horizon = jnp.fmin(jnp.maximum(pace / _GROWTH, 1), options.horizon / usual_step)
    weights = _weigh(problem, jnp.ones(len(scale)), point, horizon, usual_step)
    fit, no = no_fit(point, assess), jnp.array(False)
    rung = _Rung(fit, weights, horizon, fit.variance, no)
    return problem, _Ladder(rung, rung, usual_step, fit.steps, no, no, no)


@functools.partial(jax.jit, static_argnames="assess")
def _step(
    problem: Problem, method: Method, options: Options, ladder: _Ladder, assess: bool
) -> _Ladder:
    given = ladder.kept.fit.point._replace(changes=jnp.zeros(len(problem.family.slots)))
    rung = choose(ladder.over, ladder.kept, ladder.coming)
    start = choose(ladder.over, given, rung.fit.point)
    # Past the likeliest horizon, slow progress means that the system has lost the data.
    past = (_GROWTH * ladder.kept.horizon < rung.horizon) & jnp.isnan(options.horizon)
    budget = jnp.where(past, options.budget // 8 + 2, options.budget + 1)
    budget = jnp.where(ladder.over, 1, budget)
    fit, least = descend(problem, method, start, rung.weights, budget, assess)
    rung = rung._replace(fit=fit, deviance=_deviance(problem, fit, rung.weights))
    kept = ladder.kept.fit
    loss = (kept.squares.sum() - least) / kept.variance
    loss += jnp.where(ladder.kept.closed, 0, kept.log_volume - fit.log_volume)
    checked = ladder._replace(checked=ladder.over, worse=loss > _DECISIVE)
    return choose(ladder.over, checked, _judge(problem, options, ladder, rung))


def _judge(problem: Problem, options: Options, ladder: _Ladder, rung: _Rung) -> _Ladder:
    """Keep the likeliest rung, unless the last one has followed the data throughout."""
    fit, record, imposed = rung.fit, problem.record, ~jnp.isnan(options.horizon)
    kept = choose(rung.deviance < ladder.kept.deviance, rung, ladder.kept)
    driven = record.form.discrete and record.inputs.size > 0
    surprise = _mean_squares(problem, kept.fit.squares.sum(axis=0), kept.weights)
    missed = _mean_squares(problem, fit.squares[0], rung.weights)
    near = (missed < 2 * surprise + (_ASTRAY_IF_DRIVEN if driven else _ASTRAY)).all()
    settled = fit.converged | ~kept.fit.converged
    # Only a model that is right can follow chaos; any other is bent by trying to.
    unlikely = rung.deviance > kept.deviance + count_conditions(problem)
    bent = unlikely & (fit.growth > _CHAOTIC)
    following = jnp.isfinite(rung.deviance) & (imposed | (near & settled & ~bent))
    length = (record.last - record.first).max()
    closed = fit.squares[1].sum() < _CLOSED * fit.variance * count_conditions(problem)
    closed &= (rung.deviance > ladder.kept.deviance - 1) | (rung.horizon > length)
    closed |= rung.horizon > _GROWTH ** (_MOST_RUNGS - 2)
    limit = options.horizon / ladder.usual_step
    arrived = closed | (rung.horizon >= limit)
    kept = choose(arrived & following, rung._replace(closed=closed), kept)
    horizon = jnp.fmin(_GROWTH * rung.horizon, limit)
    weights = _weigh(problem, missed, fit.point, horizon, ladder.usual_step)
    return ladder._replace(
        coming=rung._replace(weights=weights, horizon=horizon),
        kept=kept,
        steps=ladder.steps + fit.steps,
        over=arrived | ~following,
    )


def _deviance(problem: Problem, fit: Fit, weights: Weights) -> Float[Array, ""]:
    """−2 log(likelihood) with the states integrated out, by Laplace's method."""
    rows = jnp.stack([weights.errors, weights.defects])
    normalisation = 2 * jnp.log(jnp.where(rows > 0, rows, 1)).sum()
    return (
        count_conditions(problem) * jnp.log(fit.variance)
        + fit.log_volume
        - normalisation
    )


def _mean_squares(
    problem: Problem, squares: Array, weights: Weights
) -> Float[Array, " state"]:
    """Weighted sums of squares as shares of each state's variance; 0 if not measured."""
    counts = (~jnp.isnan(problem.record.values)).sum(axis=0)
    return ratio(squares, counts) / weights.typical**2


def _weigh(
    problem: Problem, missed: Array, point: Point, horizon: Array, usual_step: Array
) -> Weights:
    """Weights for noise of variance `missed`; an unmeasured state counts as the noisiest."""
    present, errors = (
        ~jnp.isnan(problem.record.values),
        jnp.abs(problem.errors(point.states)),
    )
    noise = jnp.sqrt(missed) + LEAST_NOISE
    # The bound keeps a variable that is fitted exactly from silencing the others.
    noise = jnp.maximum(noise, 1e-3 * noise.max())
    typical = 1 / jnp.where(
        present.any(axis=0), noise, noise.max() * spread_of(point.states)
    )
    # A lone outlier is given its own error as its noise.
    lone = errors > jnp.maximum(_OUTLYING * _usual_errors(errors, present), noise[None])
    precision = jnp.where(lone, ratio(1, errors), present * typical[None])
    stiffness = horizon * jnp.sqrt(ratio(usual_step, problem.links.step))
    return Weights(precision, jnp.outer(stiffness, typical), typical)


def _usual_errors(errors: Array, present: Array) -> Float[Array, "sample state"]:
    """The mean error around each sample, or overall if that is larger."""

    def around(values: Array) -> Array:
        window = (2 * _NEIGHBOURS + 1, 1)
        return (
            jax.lax.reduce_window(values, 0.0, jax.lax.add, window, (1, 1), "SAME")
            - values
        )

    overall = ratio(errors.sum(axis=0), present.sum(axis=0))
    return jnp.maximum(ratio(around(errors), around(present * 1.0)), overall[None])


@jax.jit
def _finish(problem: Problem, ladder: _Ladder) -> Outcome:
    kept, fit = ladder.kept, ladder.kept.fit
    errors = problem.errors(fit.point.states) * kept.weights.errors
    count = (kept.weights.errors > 0).sum(axis=0)
    correlation = ratio((errors[1:] * errors[:-1]).sum(axis=0), (errors**2).sum(axis=0))
    white = (correlation * jnp.sqrt(count) < 4).all() & (count.max() >= 100)
    exact = fit.variance < (100 * LEAST_NOISE * kept.weights.errors.max()) ** 2
    return Outcome(
        jnp.where(ladder.worse, 0, fit.point.changes),
        fit.covariance,
        fit.point.states * problem.scale[None],
        jnp.where(kept.closed, np.inf, kept.horizon * ladder.usual_step),
        ladder.steps,
        count_conditions(problem),
        jnp.isfinite(kept.deviance),
        fit.converged,
        ladder.worse,
        kept.closed & (white | exact),
    )
