"""The levels of measurement noise and of process noise, and how a fit rescores them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import namespace
from ._control import nearest, ratio
from ._kalman import Smoothed
from ._survey import Survey
from ._track import Track

_LEAST_VARIANCE = 1e-16
_OUTLYING = 25.0  # a squared standardised residual


class Noise(NamedTuple):
    """Variances for each scaled state.

    Attributes:
        additive, proportional: A measurement of z has variance additive +
            proportional·z². For noise that is correlated in time this is the variance of
            white noise that is as strong at the frequencies of the signal.
        process: What a typical step adds to the true state beyond the equations.
    """

    additive: Float[Array, " state"]
    proportional: Float[Array, " state"]
    process: Float[Array, " state"]

    def variance(self, guess: Array) -> Float[Array, "sample state"]:
        """The variance of each measurement."""
        return self.additive[None] + self.proportional[None] * guess**2

    def precision(self, track: Track, guess: Array, trusted: Array) -> Array:
        """The weight of each value. Past values count only where a segment starts."""
        starts = ~namespace(track).roll(track.linked, 1)
        return (trusted & (track.measured[None] | starts[:, None])) / self.variance(guess)

    def diffusion(self, survey: Survey) -> Float[Array, "sample state"]:
        """The variance of the process noise on each link."""
        return _durations(survey.track)[:, None] * self.process[None]


def first_noise(survey: Survey) -> Noise:
    """The surveyed noise, with process noise that forgets a state within a few steps."""
    xp, track = namespace(survey), survey.track
    additive = xp.maximum(survey.noise**2, _LEAST_VARIANCE)
    process = additive * xp.minimum(3 * survey.pace, 1) ** 2
    if track.form.discrete:
        additive = process = xp.full(len(additive), 1e-12)
    elif track.form.depth == 2:
        process = survey.pace * xp.ones(len(additive))
    return _bounded(Noise(additive, 0 * additive, process), additive, survey)


def block_length(survey: Survey) -> Int[Array, ""]:
    """The samples over which a flow's state changes appreciably; 1 for a map."""
    xp, track = namespace(survey), survey.track
    length = xp.minimum(1 / survey.pace, survey.links.linked.sum() / 30)
    longest = 1 if track.form.discrete else len(track.ts) // track.lanes // 4
    return xp.clip(length, 1, longest).astype(int)


def block_sums(values: Float[Array, "sample n"], length: Array, track: Track) -> Array:
    """The sum of the `length` values that follow each sample, as far as it is linked."""
    xp = namespace(values, length, track)
    totals = xp.cumsum(values, axis=0)
    ends = xp.minimum(np.arange(len(values)) + length, nearest(~track.linked)[1])
    return totals[ends] - totals


def rescore(
    survey: Survey,
    noise: Noise,
    trusted: Bool[Array, "sample state"],
    guess: Float[Array, "sample state"],
    smoothed: Smoothed,
    excess: Float[Array, ""],
) -> tuple[Noise, Bool[Array, "sample state"], Bool[Array, ""]]:
    """A scoring step on the likelihood of the noise levels, and a new list of outliers.

    Args:
        excess: The factor by which `noise` is known to be too small all round.

    Returns:
        The levels, the values to trust, and whether these have stopped changing.
    """
    xp, track = namespace(survey, noise, guess), survey.track
    variance = noise.variance(guess)
    freedom = xp.clip(smoothed.freedom, 1e-30, 1)
    # Each value against its prediction from all the others.
    surprises = (track.values - guess) ** 2 / excess
    surprises /= freedom * (variance * freedom + xp.maximum(smoothed.variance, 0))
    weights = freedom * trusted
    clipped = xp.minimum(surprises, _OUTLYING)
    usual = ratio((weights * clipped).sum(axis=0), weights.sum(axis=0), 1)
    believed = track.present & (surprises < _OUTLYING * xp.maximum(usual, 1)[None])
    additive, proportional = _fit_variance(clipped * variance, variance, guess**2, weights, noise)
    colour = _colour(smoothed.innovation / xp.sqrt(excess), survey)
    process = noise.process * _process_factor(noise.diffusion(survey), smoothed, excess)
    new = Noise(
        (additive * colour * excess)[track.sources],
        (proportional * colour * excess)[track.sources],
        process * excess,
    )
    typical = new.variance(guess).mean(axis=0)
    new = _bounded(new, typical, survey)
    pace = survey.pace
    strengths = [n.variance(guess).mean(axis=0) * pace**2 * 0.1 + n.process for n in (noise, new)]
    steady = (xp.abs(xp.log(strengths[1] / strengths[0])) < 0.2).all()
    return new, believed, steady


def _durations(track: Track) -> Float[Array, " sample"]:
    """Each link's length over the mean length."""
    if track.form.discrete:
        return track.linked * 1.0
    return track.steps * ratio(track.linked.sum(), track.steps.sum())


def _bounded(noise: Noise, typical: Array, survey: Survey) -> Noise:
    """Keep enough process noise that the linearisation holds and rounding is harmless."""
    xp, track = namespace(noise, survey), survey.track
    pace = 1 if track.form.discrete else survey.pace
    states = len(typical) // (1 + track.is_complex)
    fitted = np.isin(np.arange(len(typical)) % states, track.form.fitted(states))
    least = (1e-12 + 0.01 * typical * fitted) * pace**2
    process = xp.clip(noise.process * fitted, least, 10)
    additive = xp.clip(noise.additive, 1e-3 * typical + _LEAST_VARIANCE, 10)
    return Noise(additive, noise.proportional, process)


def _fit_variance(
    squares: Array, variance: Array, sizes: Array, weights: Array, old: Noise
) -> tuple[Array, Array]:
    """Regress `squares` on `sizes`, keeping a slope only if it is clearly positive."""
    xp = namespace(squares, variance, sizes, weights)
    weights = weights / variance**2
    total = weights.sum(axis=0)
    mean_size = ratio((weights * sizes).sum(axis=0), total)
    mean_square = ratio((weights * squares).sum(axis=0), total, old.additive)
    centred = sizes - mean_size[None]
    leverage = (weights * centred**2).sum(axis=0)
    slope = ratio((weights * centred * squares).sum(axis=0), leverage)
    level = ratio((weights * squares * variance).sum(axis=0), (weights * variance**2).sum(axis=0), 1)
    clear = slope * xp.sqrt(leverage / 2) > 4 * level
    slope = xp.where(clear, xp.minimum(slope, ratio(mean_square, mean_size)), 0)
    return mean_square - slope * mean_size, slope


def _colour(innovations: Array, survey: Survey) -> Float[Array, " state"]:
    """How many times stronger the innovations are at low frequency than overall."""
    xp, length = namespace(innovations, survey), block_length(survey)
    clipped = xp.clip(innovations, -5, 5)
    slow = (block_sums(clipped, length, survey.track) ** 2).sum(axis=0)
    return xp.maximum(ratio(slow, length * (clipped**2).sum(axis=0)), 1)


def _process_factor(diffusion: Array, smoothed: Smoothed, excess: Array) -> Array:
    xp = namespace(diffusion, smoothed)
    shares = xp.clip(diffusion * smoothed.information, 0, 1)
    squares = xp.minimum(ratio(smoothed.score**2 / excess, smoothed.information), _OUTLYING)
    factor = ratio((shares * squares).sum(axis=0), shares.sum(axis=0), 1)
    # Where it is a small part of the noise, the score answers at half strength.
    return factor ** (2 - ratio((shares**2).sum(axis=0), shares.sum(axis=0)))
