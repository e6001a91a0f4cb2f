"""The verdict on one curve, from a contest of laws on each of its tails."""

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import namespace
from ._curves import Curve
from ._finding import Evidence, Finding, Reason, first_reason
from ._laws import (
    COMPRESSED,
    HEADS,
    LOGARITHM,
    MIXED,
    MOST_POWER,
    ONE,
    POWER,
    POWERS,
    RIPPLED,
    SIZES,
    SPIRAL,
    STRETCHED,
    TAILS,
    THREE,
    TWO,
    fit_laws,
)

# One law beats another by this much χ², which is five standard deviations.
_DECISIVE = 25.0
# An exponential must be told from every power law up to about t^(−1/_MOST_BEND).
_MOST_BEND = 0.22


class _Contest:
    """The fits to a curve, with errors that allow for what each leaves unexplained."""

    def __init__(self, curve: Curve) -> None:
        fits = self.fits = fit_laws(curve)
        xp = self.xp = namespace(fits)
        self.order = np.arange(len(fits.points))
        spare = fits.points[None] - SIZES[:, None]
        self.cost = xp.where(spare >= 4, fits.cost, 1e100)
        spare = xp.maximum(spare, 4)
        # Misfit beyond the noise is smooth, so it is worth few independent points.
        excess = xp.maximum(self.cost - spare - 2 * xp.sqrt(2 * spare), 0)
        self.inflation = 1 + excess / xp.minimum(spare / 4, 3)
        self.error = fits.error * xp.sqrt(self.inflation)
        self.bend = abs(fits.bend) + 2.5 * fits.bend_error * xp.sqrt(self.inflation)
        # A known oscillation has curves of its own: here it counts only if it is plain.
        law = self.simplest(ONE, TWO, SPIRAL, THREE)
        dubious = (curve.period < 1) & (self.bend[SPIRAL] >= _MOST_BEND)
        self.exponential = xp.where(dubious, self.simplest(ONE, TWO, THREE), law)
        law = self.simplest(POWER, POWERS, MIXED)
        # A ripple can imitate much, unless it is seen to repeat.
        _, origin, frequency = fits.parameters[:, RIPPLED]
        repeats = frequency * xp.log1p(fits.span * xp.exp(origin)) > 4 * np.pi
        rippled = repeats & (self.order < 4) & (self.lead(RIPPLED, law) > 2 * _DECISIVE)
        self.algebraic = xp.where(rippled, RIPPLED, law)
        explained = fits.flat - self.at(self.cost, self.exponential)
        self.moves = explained > 2 * _DECISIVE * self.at(
            self.inflation, self.exponential
        )
        self.is_tail = self.order < len(TAILS)
        self.later = self.order[None] >= self.order[:, None]

    def at(self, table: Array, law: Array | int) -> Array:
        """A `(law, stretch)` table's entry for one law on each stretch."""
        return table[law, self.order]

    def lead(self, law: Array | int, rival: Array | int) -> Float[Array, " stretch"]:
        """By how much χ² `law` beats `rival`."""
        gain = self.at(self.cost, rival) - self.at(self.cost, law)
        return gain / self.at(self.inflation, law)

    def simplest(self, *laws: int) -> Int[Array, " stretch"]:
        """The first law, unless a later one decisively beats the best before it."""
        chosen = self.xp.full(len(self.order), laws[0])
        for law in laws[1:]:
            chosen = self.xp.where(self.lead(law, chosen) > _DECISIVE, law, chosen)
        return chosen

    def last(self, tails: Bool[Array, " stretch"]) -> Int[Array, ""]:
        """The latest of these tails, or −1."""
        return self.xp.where(tails & self.is_tail, self.order, -1).max()


def judge(curve: Curve) -> Finding:
    """The verdict, with rates and times in the curve's own units."""
    contest = _Contest(curve)
    xp, fits, law = contest.xp, contest.fits, contest.exponential
    rate, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    bounds = xp.where(contest.moves & contest.is_tail, rate + 4 * error, np.inf)
    bounds = xp.where(contest.later, bounds[None], np.inf).min(axis=1)
    gapped = _has_gap(contest) & (bounds > 0.8 * rate)
    gapless = _has_power(contest)
    exponential = contest.last(gapped) > contest.last(gapless)
    algebraic = contest.last(gapless) > contest.last(gapped)
    gap, gap_error, limit = _estimate(contest, law, gapped)
    power, power_error, far_limit = _estimate(contest, contest.algebraic, gapless)
    latest = xp.maximum(contest.last(contest.moves), 0)
    reason = first_reason(
        {
            Reason.EXPONENTIAL: exponential,
            Reason.ALGEBRAIC: algebraic,
            Reason.SPARSE: fits.points[0] < 8,
            Reason.STEADY: contest.last(contest.moves) < 0,
            Reason.NO_LIMIT: ((rate + 3 * error)[latest] < 0) | _is_unbounded(contest),
            Reason.OTHER_LAW: _has_other_law(contest),
            Reason.SHORT: rate[latest] < 3,
        },
        Reason.NOISY,
    )
    bound = xp.where(exponential, gap + 4 * gap_error, bounds[latest])
    evidence = _evidence(contest, curve)
    limit = xp.where(algebraic, far_limit, limit)
    return Finding(reason, gap, gap_error, bound, power, power_error, limit, evidence)


def _has_gap(contest: _Contest) -> Bool[Array, " stretch"]:
    """Tails whose slowest term is an exponential, and measurably not a power."""
    xp, fits, law = contest.xp, contest.fits, contest.exponential
    rate, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    # A few exponentials imitate a power law with a slowest rate of about 1 / length.
    watched = rate * fits.span > xp.where((law == ONE) | (law == SPIRAL), 0.4, 1)
    # Sums imitate exp(−t^β) for β < 1, and a spiral does for β > 1.
    summed = (law[0] != ONE) & (contest.inflation[STRETCHED, 0] < 2)
    other = (
        (contest.lead(STRETCHED, law) > _DECISIVE)
        | (summed & (contest.lead(law, STRETCHED)[0] < 9))
        | ((law == SPIRAL) & (contest.lead(COMPRESSED, law)[0] > 0))
    )
    return (
        (contest.at(contest.bend, law) < _MOST_BEND)
        & (rate > 7 * error)
        & watched
        & ~other
        & (contest.lead(POWER, law) < 4)
        & contest.is_tail
    )


def _has_power(contest: _Contest) -> Bool[Array, " stretch"]:
    """Tails on which a power law beats its rivals, and that hold no later cut-off."""
    xp, fits, law = contest.xp, contest.fits, contest.algebraic
    power, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    # A power law is matched against sums of exponentials with one more parameter.
    rival = xp.where(law == POWER, TWO, THREE)
    few = xp.minimum(contest.lead(law, rival), contest.lead(law, SPIRAL))
    exact = contest.at(contest.inflation, contest.exponential) < 2
    least = fits.slowest[POWER] - 2.5 * contest.error[POWER]
    least = xp.where(contest.moves & contest.is_tail, least, 0)
    cut_off = (least[None] > 1.3 * fits.slowest[POWER][:, None]) & contest.later
    return (
        (few > 12)
        & (contest.at(contest.cost, rival) < 1e100)
        & ~(exact & (contest.lead(contest.exponential, law) > 12))
        & (contest.lead(law, STRETCHED) > 4)
        & (contest.lead(LOGARITHM, law) < 4)
        & (power > xp.maximum(5 * error, 0.05))
        & (power + 3 * error < MOST_POWER)
        & (~cut_off.any(axis=1) | (law == RIPPLED))
        & (xp.exp(-contest.at(fits.parameters[1], law)) - fits.start < 1.6)
        & ~_has_other_law(contest)
        & contest.moves
        & contest.is_tail
    )


def _has_other_law(contest: _Contest) -> Bool[Array, ""]:
    """Whether a stretched exponential or a logarithm beats both laws on the record."""
    found = False
    for other in STRETCHED, COMPRESSED, LOGARITHM:
        leads = (
            contest.lead(other, law)[0]
            for law in (contest.exponential, contest.algebraic)
        )
        found |= contest.xp.minimum(*leads) > 9
    return found


def _is_unbounded(contest: _Contest) -> Bool[Array, ""]:
    """Whether the record follows a logarithm, a ramp or a rising power."""
    power = contest.fits.slowest[POWER] + 3 * contest.error[POWER]
    fits = contest.lead(contest.exponential, POWER) < _DECISIVE
    return contest.last((power < 0.05) & fits & contest.moves) >= 0


def _estimate(contest: _Contest, law: Array, tails: Array) -> tuple[Array, ...]:
    """The slowest rate or power, its error, and the limit.

    They come from the longest sharp tail that agrees with the later ones.
    The error covers the move to the next tail.
    """
    xp, fits = contest.xp, contest.fits
    values, errors = contest.at(fits.slowest, law), contest.at(contest.error, law)
    sizes = xp.asarray(SIZES)[law]
    # A later tail may get by with a simpler law, and then cannot correct a sharp fit.
    exact = (contest.at(contest.inflation, law) < 3) | (law == RIPPLED)
    sharp = exact & (errors < 0.03 * values)
    excused = sharp[:, None] & (sizes[None] < sizes[:, None])
    apart = abs(values[None] - values[:, None]) * (
        contest.later & tails[None] & ~excused
    )
    agrees = tails & (apart <= 2 * errors[None]).all(axis=1)
    best = xp.where(agrees, errors, np.inf).min()
    tail = xp.argmax(agrees & (sharp | (errors <= 2 * best)))
    # A lone power drifts from tail to tail if corrections to it are still fading.
    drift = abs(fits.slowest[POWER, xp.maximum(tail - 2, 0)] - values[tail])
    drift = xp.minimum(drift, 0.15 * values[tail]) * (law[tail] == POWER)
    moves = xp.maximum(apart[tail, tail + 1], drift)
    return (
        values[tail],
        xp.maximum(errors[tail], moves),
        contest.at(fits.limit, law)[tail],
    )


def _evidence(contest: _Contest, curve: Curve) -> Evidence:
    xp, fits, law = contest.xp, contest.fits, contest.exponential
    gaps = xp.where(contest.moves, contest.at(fits.slowest, law), np.nan)
    used = np.arange(3) < xp.where(law[0] == SPIRAL, 1, law[0] + 1)
    rates, amplitudes = (
        xp.where(used & contest.moves[0], table[law[0], 0], np.nan)
        for table in (fits.rates, abs(fits.amplitudes))
    )
    blank = xp.where(curve.weights > 0, 0, np.nan)
    return Evidence(
        xp.asarray(np.append(HEADS, 1)),
        xp.roll(gaps, -1)[-4:],
        rates,
        amplitudes,
        (curve.nodes * curve.shares).sum(axis=0) + blank,
        curve.values + blank,
        1 / (curve.weights + blank),
    )
