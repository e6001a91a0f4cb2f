"""The default estimator: terms, true states and noise levels, each refined in turn.

The states obey the equations up to process noise, and are measured with noise. Each
round linearises about the last guess of the states, whitens the regression with a
Kalman filter, chooses terms, smooths the states under them and rescores the noise.
The process noise starts large, which makes the first round a weak form with a short
window, and falls as far as the data allow, which ends at maximum likelihood.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..core import Array, iterate, materialised, namespace, ratio, settle
from ..features import Basis
from . import _kalman
from ._noise import Noise, first_noise, rescore
from ._selection import Problem, fit_subset, select
from ._survey import Survey
from ._track import Track
from ._unknowns import Unknowns
from ._weak import integrate_terms

_MOST_ROUNDS = 20
# The factor on estimates of the quadrature's error, which is systematic.
_SAFETY = 3.0
# A link that multiplies errors by more is too long to linearise.
_WILDEST = 1e3


class Estimate(NamedTuple):
    """Where the rounds stand. The first fields update those of `Survey`.

    Attributes:
        problem, rows: The regression that gave `values`, and its degrees of freedom.
        undefined: The share of samples at which a term is not finite.
        caution: The factor on the next round's prices.
    """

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
    caution: Float[Array, ""]
    rounds: Int[Array, ""]
    settled: Bool[Array, ""]


class _Linear(NamedTuple):
    chain: _kalman.Chain
    defects: Float[Array, "lane step state"]
    columns: Float[Array, "lane step equation term"]
    filtered: _kalman.Filtered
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
        np.zeros(()),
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
    xp, form = namespace(survey, basis, unknowns, old), survey.track.form
    problem, rows, linear = regress(survey, basis, unknowns, old)
    menu, first = unknowns.menu(rows), old.rounds == 0
    # What even the whole library leaves unexplained is noise that was not allowed for.
    full = fit_subset(problem, menu, menu.prices < np.inf)
    excess = xp.maximum(full.misfit / xp.maximum(rows - full.chosen.sum(), 1), 1)
    problem = problem._replace(gram=problem.gram / excess)
    # States that were smoothed under a false term confirm it, so prices start high.
    highest = rows / 300
    caution = xp.where(first, highest, old.caution)
    # Velocities come from differences, so the first round only smooths them.
    searching = ~first | form.discrete | (form.depth == 1)
    strict = menu.marked_up(xp.maximum(markup, caution))
    subset = select(problem, strict, old.chosen, searching=searching)
    waiting = ratio(subset.gains * ~subset.chosen, menu.prices).max()
    easing = caution * xp.minimum(0.7, (highest + 1) ** -0.1)
    new = _denoise(survey, unknowns, old, linear, subset.values, excess)
    moves = ratio((subset.values - old.values) ** 2, xp.diag(subset.covariance))
    still = (subset.chosen == old.chosen).all() & (
        moves.sum() <= 0.3 * subset.chosen.sum()
    )
    return new._replace(
        problem=problem,
        rows=rows,
        undefined=xp.where(first, settle(linear.undefined), old.undefined),
        chosen=subset.chosen,
        caution=xp.where(searching, xp.minimum(easing, 3 * waiting), caution),
        rounds=old.rounds + 1,
        settled=new.settled & still & (caution <= markup.min()),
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
    smoothed = _kalman.Smoothed(*(part.T for part in smoothed))
    xp, anchored = namespace(smoothed), old.anchored
    guess = _confine(old.guess + smoothed.correction, old.guess, survey)
    spent = xp.minimum(
        ratio((values != 0).sum(), old.trusted.sum() / survey.track.form.depth), 0.8
    )
    noise, trusted, steady = rescore(
        survey, old.noise, old.trusted, guess, smoothed, excess, spent
    )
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
    survey: Survey,
    basis: Basis,
    unknowns: Unknowns,
    estimate: Estimate,
    free: Bool[Array, " unknown"],
) -> Float[Array, " unknown"]:
    """The estimate's values, with their derivative for fixed terms and noise levels."""
    return estimate.values


@differentiable.defjvp
def _differentiable_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    def polish(
        survey: Survey,
        basis: Basis,
        unknowns: Unknowns,
        start: Estimate,
        free: Array,
    ) -> Array:
        def step(_index: int, state: tuple) -> tuple:
            guess, values = state
            estimate = start._replace(guess=guess, values=values)
            problem, _, linear = regress(survey, basis, unknowns, estimate)
            # The fit's covariance predates the last noise levels, and would overshoot.
            gram = problem.gram[:-1, :-1]
            gram = jnp.where(free[:, None] & free[None], gram, jnp.diag(~free))
            change = jnp.linalg.solve(gram, problem.gram[:-1, -1] * free)
            return guess + _smooth(
                linear, unknowns, change
            ).correction.T, values + change

        return jax.lax.fori_loop(0, 3, step, (start.guess, start.values))[1]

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
        estimate.noise.presence,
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
    diffusion: Array,
    presence: Array,
) -> tuple[Array, Array, _Linear]:
    track, links, equations = survey.track, survey.links, unknowns.equations
    scaled = coefficients.T / track.scale[None]
    terms = track.lift(basis, guess)
    integrals, linked, undefined = integrate_terms(
        links._replace(linked=links.linked & anchored), terms
    )
    rates = materialised(jnp.nan_to_num(terms @ scaled, posinf=0, neginf=0))

    def along(direction: Array) -> Float[Array, "sample term"]:
        tangent = jnp.broadcast_to(direction, guess.shape)
        return jax.jvp(lambda x: track.lift(basis, x), (guess,), (tangent,))[1]

    # One state at a time, so that the terms' whole Jacobian is never held.
    slopes = jax.lax.map(lambda unit: along(unit) @ scaled, jnp.eye(guess.shape[1]))
    defects = track.changes(guess) - integrals @ scaled
    transition, intake = _propagators(track, jnp.moveaxis(slopes, 0, 2))
    process = diffusion + (0 if track.form.discrete else _truncation(survey, rates))
    linked &= jnp.abs(transition).max(axis=(1, 2)) < _WILDEST
    transition, intake = (
        jnp.where(linked[:, None, None], m, 0) for m in (transition, intake)
    )
    gap = jnp.where(precision > 0, track.values - guess, 0)
    chain = _kalman.Chain(transition, intake, process, precision, gap, linked)

    integrals, defects = (
        jnp.where(linked[:, None], v, 0) for v in (integrals, defects)
    )
    narrowed = unknowns.terms.shape[1] < terms.shape[1]
    scales = track.scale[np.array(equations), None]
    columns = (
        integrals[:, unknowns.terms] if narrowed else integrals[:, None]
    ) / scales[None]
    lanes = jax.tree.map(
        lambda part: part.reshape(track.lanes, -1, *part.shape[1:]),
        (chain, defects, columns),
    )
    measured = tuple(np.flatnonzero(track.measured).tolist())

    def whiten(chain: _kalman.Chain, defects: Array, columns: Array) -> tuple:
        filtered = _kalman.filter_covariance(chain)
        return filtered, _kalman.whiten(
            chain, filtered, defects, columns, equations, measured
        )

    filtered, grams = _in_lanes(whiten, *lanes)

    def pull() -> Array:
        shares = presence[None] * ratio(diffusion, process)
        directions = _determinant_directions(survey, chain, filtered, shares)
        slope = jax.lax.map(
            lambda direction: jnp.where(linked[:, None], along(direction), 0).sum(0),
            directions[np.array(equations)],
        )
        return jnp.take_along_axis(slope / scales, unknowns.terms, 1)

    edge = jax.lax.cond(presence.any(), pull, lambda: jnp.zeros(unknowns.terms.shape))
    gram = grams.sum(axis=0).at[-1, :-1].add(edge.ravel()).at[:-1, -1].add(edge.ravel())
    rows = ((precision[1:] > 0) & linked[:-1, None]).sum() * 1.0
    return gram, rows, _Linear(lanes[0], lanes[1], lanes[2], filtered, undefined)


def _in_lanes(function: Callable[..., Any], *arguments: Any) -> Any:
    """Map over lanes: in turn on a CPU, where small loops are quick, else at once."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda lane: function(*lane), arguments)
    return jax.vmap(function)(*arguments)


def _determinant_directions(
    survey: Survey, chain: _kalman.Chain, filtered: _kalman.Filtered, shares: Array
) -> Float[Array, "equation sample state"]:
    """Along these, the terms' slopes sum to that of the likelihood's determinant.

    True process noise, a part `shares` of what was allowed for, moves the states at
    which the terms are evaluated. Least squares alone would take that for dynamics.
    In a flow, this is Itô's correction.
    """
    filtered = jax.tree.map(lambda part: part.reshape(chain.intake.shape), filtered)
    tangles = _kalman.entanglement(
        chain, filtered, 0 if survey.track.form.discrete else 0.5
    )
    weights = shares * survey.links.weights.sum(axis=0)[:, None]
    return -jnp.moveaxis(tangles * weights[..., None], 1, 0)


def _propagators(track: Track, jacobians: Array) -> tuple[Array, Array]:
    """How an error in the state, and one in the equations, reach the next sample.

    A flow's come from the trapezoid rule. That sets how fast the rounds converge, and
    the defects, which are of high order, set what they converge to.
    """
    identity = jnp.broadcast_to(jnp.eye(len(track.scale)), jacobians.shape)
    if track.form.discrete:
        return jacobians, identity
    half = track.steps[:, None, None] / 2
    intake = jax.vmap(_kalman.inverse)(
        identity - half * jnp.roll(jacobians, -1, axis=0)
    )
    return _kalman.product(intake, identity + half * jacobians), intake


def _truncation(survey: Survey, rates: Array) -> Float[Array, "sample state"]:
    """A variance for each link that covers the error of its quadrature."""
    squares = survey.links.error(rates) ** 2
    beside = (jnp.roll(squares, 1, axis=0) + jnp.roll(squares, -1, axis=0)) / 2
    return _SAFETY**2 * (jnp.maximum(squares, beside) + survey.aliasing[:, None] ** 2)


@jax.jit
def _smooth(linear: _Linear, unknowns: Unknowns, change: Array) -> _kalman.Smoothed:
    change = unknowns.tie(change).reshape(unknowns.terms.shape)
    explained = (linear.columns * change[None, None]).sum(axis=3)
    defects = linear.defects.at[..., jnp.array(unknowns.equations)].add(-explained)
    smoothed = _in_lanes(_kalman.smooth, linear.chain, linear.filtered, defects)
    # Transposed, so that NumPy finds the samples adjacent and sums them quickly.
    return jax.tree.map(lambda part: part.reshape(-1, part.shape[2]).T, smoothed)
