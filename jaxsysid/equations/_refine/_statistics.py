"""The weights of a fit, its likelihood, and the covariance of its parameters."""

import functools

import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import namespace, ratio
from ._descent import LEAST_NOISE, Fit
from ._elimination import Reduced, Weights
from ._methods import LEAST_DAMPING, normal_matrix
from ._parameters import Family
from ._record import spread_of
from ._shooting import Point, Problem

_OUTLYING = 7.5  # mean absolute errors, or 6 standard deviations
_NEIGHBOURS = 8
_BLOCKS = 32
# A variance that collinearity inflates by more than this is infinite.
_UNDETERMINED = 1e10


def weigh(
    problem: Problem, variances: Float[Array, " state"], point: Point, horizon: Array
) -> Weights:
    """Weights for noise of these variances. An unmeasured state gets the largest."""
    xp = namespace(problem, point)
    present, errors = (
        ~xp.isnan(problem.record.values),
        xp.abs(problem.errors(point.states)),
    )
    noise = xp.sqrt(variances) + LEAST_NOISE
    # The bound keeps a variable that is fitted exactly from silencing the others.
    noise = xp.maximum(noise, 1e-3 * noise.max())
    typical = 1 / xp.where(
        present.any(axis=0), noise, noise.max() * spread_of(point.states)
    )
    # A lone outlier is given its own error as its noise.
    lone = errors > xp.maximum(_OUTLYING * _usual_errors(errors, present), noise[None])
    precision = xp.where(
        lone, ratio(1, errors), (present | _held(problem)) * typical[None]
    )
    stiffness = horizon * xp.sqrt(ratio(problem.usual_step, problem.links.step))
    return Weights(precision, xp.outer(stiffness, typical), typical)


def _held(problem: Problem) -> Bool[Array, "sample state"]:
    """A map's past values where a run starts, which may hardly affect that run.

    They have no error, so a weight only damps their steps, which would else be wild.
    """
    xp, form, joined = namespace(problem), problem.record.form, problem.links.joined
    starts = joined & ~xp.roll(joined, 1) & (form.discrete and form.depth > 1)
    return starts[:, None] & xp.isnan(problem.record.values).all(axis=0)[None]


def mean_squares(
    squares: Float[Array, " state"], weights: Weights
) -> Float[Array, " state"]:
    """Weighted sums of squares as shares of each state's variance; 0 if unmeasured."""
    return ratio(squares, (weights.errors > 0).sum(axis=0)) / weights.typical**2


def deviance(problem: Problem, fit: Fit, weights: Weights) -> Float[Array, ""]:
    """−2 log(likelihood) with the states integrated out, by Laplace's method."""
    xp = namespace(problem, fit, weights)
    rows = xp.stack([weights.errors, weights.defects])
    normalisation = 2 * xp.log(xp.where(rows > 0, rows, 1)).sum()
    return (
        xp.maximum(problem.conditions, 1) * xp.log(fit.variance)
        + fit.log_volume
        - normalisation
    )


def is_noise(problem: Problem, fit: Fit, weights: Weights) -> Bool[Array, ""]:
    """Whether the errors are negligible, or are many and not correlated in time."""
    errors = problem.errors(fit.point.states) * weights.errors
    counts = (weights.errors > 0).sum(axis=0)
    correlation = ratio((errors[1:] * errors[:-1]).sum(axis=0), (errors**2).sum(axis=0))
    white = (correlation * counts**0.5 < 4).all() & (counts.max() >= 100)
    return white | (fit.variance < (100 * LEAST_NOISE * weights.errors.max()) ** 2)


def covariance(
    family: Family, reduced: Reduced, variance: Array
) -> Float[Array, "parameter parameter"]:
    """The inverse Hessian, widened where the slopes of whole blocks scatter more.

    The second is the sandwich estimate, which allows for residuals that are not white.
    """
    xp, rows = namespace(family, reduced), len(reduced.residuals)
    gram, units = normal_matrix(reduced.jacobian, family)
    inverse = xp.linalg.inv(gram + LEAST_DAMPING * np.eye(len(gram)))
    blocks = xp.arange(rows)[None] * _BLOCKS // rows == np.arange(_BLOCKS)[:, None]
    slopes = (blocks * reduced.residuals[None]) @ reduced.jacobian / units[None]
    excess = ratio(((slopes @ inverse) ** 2).sum(axis=0), variance * inverse.diagonal())
    # The sandwich scatters by a quarter itself, so only a clear excess counts.
    widths = xp.sqrt(variance * xp.where(excess > 1.5, excess, 1)) / units
    determined = (inverse.diagonal() > 0) & (inverse.diagonal() < _UNDETERMINED)
    return xp.where(xp.diag(~determined), np.inf, inverse * xp.outer(widths, widths))


def _usual_errors(errors: Array, present: Array) -> Float[Array, "sample state"]:
    """The mean error around each sample, or overall if that is larger."""
    xp = namespace(errors, present)
    both = xp.stack([errors, present])
    padded = xp.pad(both, ((0, 0), (_NEIGHBOURS, _NEIGHBOURS), (0, 0)))
    windows = [padded[:, i : i + len(errors)] for i in range(2 * _NEIGHBOURS + 1)]
    around = functools.reduce(xp.add, windows, -both)
    return xp.maximum(ratio(*around), ratio(*both.sum(axis=1))[None])
