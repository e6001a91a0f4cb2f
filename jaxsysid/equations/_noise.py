"""The levels of measurement noise and of process noise, and how a fit rescores them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import namespace, nearest, ratio
from ._kalman import Smoothed
from ._survey import Survey
from ._track import Track

_LEAST_VARIANCE = 1e-16
_OUTLYING = 25.0  # a squared standardised residual


class Noise(NamedTuple):
    """Variances for each scaled state.

    Attributes:
        additive, proportional: A measurement of z has variance additive +
            proportional·z². For noise correlated in time, this is the variance of
            white noise that is as strong at the frequencies of the signal.
        process: What a typical step adds to the true state beyond the equations.
        presence: From 0, if the process noise is only an allowance, to 1, if the data
            show all of it.
    """

    additive: Float[Array, " state"]
    proportional: Float[Array, " state"]
    process: Float[Array, " state"]
    presence: Float[Array, " state"]

    def variance(self, guess: Array) -> Float[Array, "sample state"]:
        """The variance of each measurement."""
        return self.additive[None] + self.proportional[None] * guess**2

    def precision(self, track: Track, guess: Array, trusted: Array) -> Array:
        """The weight of each value. Past values count only where a segment starts."""
        starts = ~namespace(track).roll(track.linked, 1)
        return (trusted & (track.measured[None] | starts[:, None])) / self.variance(
            guess
        )

    def diffusion(self, survey: Survey) -> Float[Array, "sample state"]:
        """The variance of the process noise on each link."""
        return _durations(survey.track)[:, None] * self.process[None]


def first_noise(survey: Survey) -> Noise:
    """The surveyed noise, with process noise that forgets a state as it changes."""
    xp, track = namespace(survey), survey.track
    additive = xp.maximum(survey.noise**2, _LEAST_VARIANCE)
    process = additive * survey.pace**2
    if track.form.discrete:
        additive = process = xp.full(len(additive), 1e-12)
    elif track.form.depth == 2:
        process = survey.pace * xp.ones(len(additive))
    return _bounded(
        Noise(additive, 0 * additive, process, 0 * additive), additive, survey
    )


def block_length(survey: Survey) -> Int[Array, ""]:
    """The samples over which a flow's state changes appreciably; 1 for a map."""
    xp, track = namespace(survey), survey.track
    length = xp.minimum(1 / survey.pace, survey.links.linked.sum() / 30)
    longest = 1 if track.form.discrete else len(track.ts) // track.lanes // 4
    return xp.clip(length, 1, longest).astype(int)


def block_sums(values: Float[Array, "sample n"], length: Array, track: Track) -> Array:
    """The sum of the `length` values after each sample, as far as it is linked."""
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
    spent: Float[Array, ""],
) -> tuple[Noise, Bool[Array, "sample state"], Bool[Array, ""]]:
    """A scoring step on the likelihood of the noise levels, and a new list of outliers.

    Args:
        excess: The factor by which `noise` is known to be too small all round.
        spent: The share of the degrees of freedom that the coefficients took.

    Returns:
        The levels, the values to trust, and whether these have stopped changing.
    """
    xp, track = namespace(survey, noise, guess), survey.track
    variance, scale = noise.variance(guess), excess * (1 - spent)
    freedom = xp.clip(smoothed.freedom, 1e-30, 1)
    # Each value against its prediction from all the others.
    errors = (track.values - guess) / freedom
    surprises = errors**2 / (
        scale * (variance + xp.maximum(smoothed.variance, 0) / freedom)
    )
    clipped, weights = xp.minimum(surprises, _OUTLYING), freedom * trusted
    usual = ratio((weights * clipped).sum(axis=0), weights.sum(axis=0), 1)
    believed = track.present & (surprises < _OUTLYING * xp.maximum(usual, 1)[None])
    colour = _colour(smoothed.innovation / xp.sqrt(scale), survey)[track.sources]

    sizes = xp.where(trusted, track.values - errors, 0) ** 2
    additive, proportional = _fit_variance(
        clipped * variance, variance, sizes, weights, noise
    )
    # A score is only as strong as its share of the noise, so steps are lengthened.
    factor = (
        excess
        * colour
        * xp.clip(usual, 0.5, 2) ** xp.clip(1 / _share(weights) - 1, 0, 3)
    )

    shares = xp.clip(noise.diffusion(survey) * smoothed.information, 0, 1)
    shown, share = (
        _process_shown(shares, smoothed, scale),
        xp.maximum(_share(shares), 0.5),
    )
    new = Noise(
        (additive * factor)[track.sources],
        (proportional * factor)[track.sources],
        noise.process * excess * (shown * colour ** (2 * share - 1)) ** (2 - share),
        xp.clip(3 * shown - 1.7, 0, 1),
    )
    typical = new.variance(guess).mean(axis=0)
    new = _bounded(new, typical, survey)
    drift = xp.abs(typical - variance.mean(axis=0)) / (typical + new.process)
    # The last of the process noise's fall matters only to very noisy records.
    slight = xp.clip(2e-5, 3e-3 * typical, 0.2 * typical)
    change = xp.abs(new.process - noise.process) / (
        new.process + slight * survey.pace**2
    )
    return new, believed, ((drift < 0.04) & (change < 0.25)).all()


def _share(parts: Float[Array, "sample state"]) -> Float[Array, " state"]:
    """The mean of fractions, weighted by themselves."""
    return ratio((parts**2).sum(axis=0), parts.sum(axis=0), 1).clip(1e-9)


def _durations(track: Track) -> Float[Array, " sample"]:
    """Each link's length over the mean length."""
    if track.form.discrete:
        return track.linked * 1.0
    return track.steps * ratio(track.linked.sum(), track.steps.sum())


def _bounded(noise: Noise, typical: Array, survey: Survey) -> Noise:
    """Keep enough process noise to damp the linearisation and to cover rounding."""
    xp, track = namespace(noise, survey), survey.track
    pace = 1 if track.form.discrete else survey.pace
    states = len(typical) // (1 + track.is_complex)
    fitted = np.isin(np.arange(len(typical)) % states, track.form.fitted(states))
    least = (1e-12 + 1e-4 * typical * fitted) * pace**2
    process = xp.clip(noise.process * fitted, least, 10)
    additive = xp.clip(noise.additive, 1e-3 * typical + _LEAST_VARIANCE, 10)
    return noise._replace(
        additive=additive, process=process, presence=noise.presence * (process > least)
    )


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
    level = ratio(
        (weights * squares * variance).sum(axis=0),
        (weights * variance**2).sum(axis=0),
        1,
    )
    clear = slope * xp.sqrt(leverage / 2) > 4 * level
    slope = xp.where(clear, xp.minimum(slope, ratio(mean_square, mean_size)), 0)
    return mean_square - slope * mean_size, slope


def _colour(innovations: Array, survey: Survey) -> Float[Array, " state"]:
    """How many times stronger the innovations are at low frequency than overall."""
    xp, length = namespace(innovations, survey), block_length(survey)
    clipped = xp.clip(innovations, -5, 5)
    slow = (block_sums(clipped, length, survey.track) ** 2).sum(axis=0)
    return xp.maximum(ratio(slow, length * (clipped**2).sum(axis=0)), 1)


def _process_shown(
    shares: Array, smoothed: Smoothed, scale: Array
) -> Float[Array, " state"]:
    """The process noise that the data show, over that which was allowed for.

    Leaning towards none hastens the fall where there is none.
    """
    xp = namespace(shares, smoothed)
    squares = xp.minimum(
        ratio(smoothed.score**2 / scale, smoothed.information), _OUTLYING
    )
    shown = ratio((shares * squares).sum(axis=0), shares.sum(axis=0), 1)
    return shown / (1 + 3 * xp.sqrt(ratio(1, shares.sum(axis=0))))
