"""The default estimator: terms, true states and noise levels, each refined in turn.

The states obey the equations up to process noise, and are measured with noise. Each
round linearises about the last guess of the states, whitens the regression with a
Kalman filter, chooses terms, smooths the states under them and rescores the noise.
The process noise starts large, which makes the first round a weak form with a short
window, and falls as far as the data allow, which ends at maximum likelihood.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import namespace
from ..features import Basis
from . import _kalman
from ._control import iterate, ratio, settle
from ._noise import Noise, first_noise, rescore
from ._selection import Problem, select
from ._survey import Survey
from ._track import Track
from ._unknowns import Unknowns
from ._weak import share_undefined

_MOST_ROUNDS = 25
_SAFETY = 3.0
import os
DEBUG = os.environ.get("DEBUG")


class Estimate(NamedTuple):
    """Where the rounds stand. `problem` is the regression that gave `values`."""

    guess: Float[Array, "sample state"]
    anchored: Bool[Array, " sample"]
    trusted: Bool[Array, "sample state"]
    innovations: Float[Array, "sample state"]
    noise: Noise
    problem: Problem
    rows: Float[Array, ""]
    undefined: Float[Array, ""]
    chosen: Bool[Array, " unknown"]
    values: Float[Array, " unknown"]
    rounds: Int[Array, ""]
    settled: Bool[Array, ""]


class _Linear(NamedTuple):
    chain: _kalman.Chain
    filtered: _kalman.Filtered
    defects: Float[Array, "step state lane"]
    columns: Float[Array, "step #equation term lane"]
    undefined: Float[Array, ""]


def begin(survey: Survey, chosen: Array, values: Array) -> Estimate:
    """The estimate before any round."""
    size = len(values) + 1
    return Estimate(
        survey.guess,
        survey.anchored,
        survey.trusted,
        np.zeros(survey.guess.shape),
        first_noise(survey),
        Problem(np.zeros((size, size)), values),
        np.zeros(()),
        np.zeros(()),
        chosen,
        values,
        np.zeros((), int),
        np.zeros((), bool),
    )


def converge(
    survey: Survey, basis: Basis, unknowns: Unknowns, estimate: Estimate, markup: Array
) -> Estimate:
    """Make rounds until nothing changes, with prices multiplied by `markup`."""
    return iterate(
        lambda estimate: ~estimate.settled & (estimate.rounds < _MOST_ROUNDS),
        lambda estimate: _round(survey, basis, unknowns, estimate, markup),
        estimate,
    )


def _round(
    survey: Survey, basis: Basis, unknowns: Unknowns, old: Estimate, markup: Array
) -> Estimate:
    xp, track = namespace(survey, basis, unknowns, old), survey.track
    problem, rows, linear = regress(survey, basis, unknowns, old)
    menu = unknowns.menu(rows)
    full = select(problem, menu, menu.prices < np.inf, 0)
    excess = xp.maximum(full.misfit / xp.maximum(rows - full.chosen.sum(), 1), 1)
    problem = problem._replace(gram=problem.gram / excess)
    menu = menu.marked_up(markup)
    # Velocities come from differences, so the first round only smooths them.
    searching = (old.rounds > 0) | track.form.discrete | (track.form.depth == 1)
    subset = select(problem, menu, old.chosen, len(menu.added) * searching)
    new = _denoise(survey, unknowns, old, linear, subset.values, excess)
    weights = ratio(1, xp.diag(subset.covariance))
    moved = xp.sum((subset.values - old.values) ** 2 * weights)
    still = (subset.chosen == old.chosen).all() & (moved <= 0.3 * subset.chosen.sum())
    if DEBUG:
        np.set_printoptions(precision=3, linewidth=200)
        print(old.rounds, subset.chosen.reshape(len(unknowns.equations), -1).sum(1), f"exc {excess:.3g} chi {subset.misfit/rows:.3g} moved {moved:.3g} out {(track.present & ~new.trusted).sum()} pace {survey.pace:.3g}", *[np.sqrt(v) for v in new.noise])
    return new._replace(
        problem=problem,
        rows=rows,
        undefined=xp.maximum(old.undefined, settle(linear.undefined) * (old.rounds == 0)),
        chosen=subset.chosen,
        rounds=old.rounds + 1,
        settled=new.settled & still,
    )


def _denoise(
    survey: Survey,
    unknowns: Unknowns,
    old: Estimate,
    linear: _Linear,
    values: Array,
    excess: Any,
) -> Estimate:
    """Smooth the states under new coefficients, and rescore the noise."""
    smoothed = settle(_smooth(linear, unknowns, values - old.values))
    xp, anchored = namespace(smoothed), old.anchored
    guess = _confine(old.guess + smoothed.correction, old.guess, survey)
    noise, trusted, steady = rescore(survey, old.noise, old.trusted, guess, smoothed, excess)
    if survey.track.form.discrete:
        anchored = anchored | xp.roll(anchored & survey.track.linked, 1)
    return old._replace(
        guess=guess,
        anchored=anchored,
        trusted=trusted,
        innovations=smoothed.innovation / xp.sqrt(excess),
        noise=noise,
        values=values,
        settled=steady,
    )


def follow(
    survey: Survey, basis: Basis, unknowns: Unknowns, leader: Estimate
) -> tuple[Problem, Array]:
    """The regression on further data, denoised under the `leader`'s coefficients."""
    estimate = begin(survey, leader.chosen, leader.values)
    for slack in (100, 10, 1, 1):
        noise = leader.noise._replace(process=leader.noise.process * slack)
        estimate = estimate._replace(noise=noise)
        linear = regress(survey, basis, unknowns, estimate)[2]
        estimate = _denoise(survey, unknowns, estimate, linear, leader.values, 1.0)
    return regress(survey, basis, unknowns, estimate._replace(noise=leader.noise))[:2]


@jax.custom_jvp
def differentiable(
    survey: Survey, basis: Basis, unknowns: Unknowns, estimate: Estimate, covariance: Array
) -> Float[Array, " unknown"]:
    """The estimate's values, with their derivative for fixed terms and noise levels."""
    return estimate.values


@differentiable.defjvp
def _differentiable_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    def polish(
        survey: Survey, basis: Basis, unknowns: Unknowns, start: Estimate, covariance: Array
    ) -> Array:
        def step(_: int, state: tuple) -> tuple:
            guess, values = state
            estimate = start._replace(guess=guess, values=values)
            problem, _, linear = regress(survey, basis, unknowns, estimate)
            change = covariance @ problem.gram[:-1, -1]
            return guess + _smooth(linear, unknowns, change).correction, values + change

        return jax.lax.fori_loop(0, 5, step, (start.guess, start.values))[1]

    return differentiable(*primals), jax.jvp(polish, primals, tangents)[1]


def regress(
    survey: Survey, basis: Basis, unknowns: Unknowns, estimate: Estimate
) -> tuple[Problem, Array, _Linear]:
    """The whitened regression about an estimate, and its degrees of freedom."""
    gram, rows, linear = _whiten(
        survey,
        basis,
        unknowns,
        unknowns.coefficients(estimate.values),
        estimate.guess,
        estimate.anchored,
        estimate.noise.precision(survey.track, estimate.guess, estimate.trusted),
        estimate.noise.diffusion(survey),
    )
    return unknowns.problem(settle(gram), estimate.values), settle(rows), linear


def _confine(new: Array, old: Array, survey: Survey) -> Array:
    """Keep a guess near the data, where the equations mean something."""
    xp = namespace(new, old, survey)
    low, high = survey.guess.min(axis=0)[None] - 3, survey.guess.max(axis=0)[None] + 3
    return xp.where(xp.isfinite(new), xp.clip(new, low, high), old)


@jax.jit
def _whiten(
    survey: Survey,
    basis: Basis,
    unknowns: Unknowns,
    coefficients: Array,
    guess: Array,
    anchored: Array,
    precision: Array,
    process: Array,
) -> tuple[Array, Array, _Linear]:
    track, links = survey.track, survey.links
    lanes = functools.partial(_kalman.to_lanes, lanes=track.lanes)
    terms, slope = jax.linearize(lambda states: track.lift(basis, states), guess)
    scaled = coefficients.T / track.scale[None]
    directions = jnp.eye(len(track.scale))[:, None] * jnp.ones((1, len(guess), 1))
    jacobians = jax.vmap(lambda along: slope(along) @ scaled, out_axes=2)(directions)
    integrals = links.integrate(terms)
    defects = track.changes(guess) - integrals @ scaled
    identity = jnp.eye(len(track.scale))[..., None]
    if track.form.discrete:
        transition = lanes(jacobians)
        intake = jnp.broadcast_to(identity, transition.shape)
    else:
        errors = (_SAFETY * links.error(terms @ scaled)) ** 2
        errors = jnp.where(jnp.isfinite(errors), errors, 0)
        process += jnp.maximum(errors, (jnp.roll(errors, 1, 0) + jnp.roll(errors, -1, 0)) / 2)
        half = track.steps[:, None, None] / 2
        intake = _kalman.inverse(identity[None] - lanes(half * jnp.roll(jacobians, -1, 0)))
        transition = _kalman.product(intake, identity[None] + lanes(half * jacobians))
    linked = lanes(links.linked & anchored & jnp.isfinite(defects).all(axis=1))
    linked &= jnp.abs(transition).max(axis=(1, 2)) < 1e3
    columns = lanes(integrals)[:, None]
    if unknowns.terms.shape[1] < terms.shape[1]:
        columns = columns[:, 0, unknowns.terms]
    transition, intake, columns = (
        jnp.where(linked[:, None, None], part, 0) for part in (transition, intake, columns)
    )
    columns = columns / track.scale[jnp.array(unknowns.equations)][None, :, None, None]
    defects = jnp.where(linked[:, None], lanes(defects), 0)
    gap = jnp.where(precision > 0, track.values - guess, 0)
    chain = _kalman.Chain(
        transition, intake, lanes(process), lanes(precision), lanes(gap), linked * 1.0
    )
    gram, filtered = _kalman.whiten(chain, defects, columns, unknowns.equations)
    rows = ((chain.precision[1:] > 0) & linked[:-1, None]).sum() * 1.0
    return gram, rows, _Linear(chain, filtered, defects, columns, share_undefined(terms, links.linked & anchored))


@jax.jit
def _smooth(linear: _Linear, unknowns: Unknowns, change: Array) -> _kalman.Smoothed:
    change = unknowns.tie(change).reshape(unknowns.terms.shape)
    explained = (linear.columns * change[None, ..., None]).sum(axis=2)
    defects = linear.defects.at[:, jnp.array(unknowns.equations)].add(-explained)
    smoothed = _kalman.smooth(linear.chain, linear.filtered, defects)
    return jax.tree.map(_kalman.from_lanes, smoothed)
