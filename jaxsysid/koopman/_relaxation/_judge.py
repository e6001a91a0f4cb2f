"""The verdict on one curve, from a contest of laws on each of its tails."""

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from ._curves import Curve
from ._finding import Evidence, Finding, Reason, first_reason
from ._laws import (
    BURIED,
    COMPRESSED,
    HEADS,
    LOGARITHM,
    MIXED,
    MOST_POWER,
    ONE,
    POWER,
    POWERS,
    RIPPLED,
    SERIES,
    SIZES,
    SPIRAL,
    STEEP,
    STRETCHED,
    TAILS,
    THREE,
    TWO,
    fit_laws,
)

# One law beats another by this much χ², which is five standard deviations.
_DECISIVE = 25.0
_MOST_BEND = 1 / STEEP


class _Contest:
    """The fits to a curve, with errors that allow for what each leaves unexplained."""

    def __init__(self, curve: Curve) -> None:
        fits = self.fits = fit_laws(curve)
        self.order = np.arange(len(fits.points))
        spare = fits.points[None] - SIZES[:, None]
        self.cost = np.where(spare >= 4, fits.cost, 1e100)
        spare = np.maximum(spare, 4)
        # Misfit beyond the noise is smooth, so it is worth few independent points.
        excess = np.maximum(self.cost - spare - 2 * np.sqrt(2 * spare), 0)
        self.inflation = 1 + excess / np.minimum(spare / 4, 3)
        self.error = fits.error * np.sqrt(self.inflation)
        self.bend = abs(fits.bend) + 2.5 * fits.bend_error * np.sqrt(self.inflation)
        # The error of averaging over bins must not pass for a slow exponential.
        slack = (3e-7 * abs(curve.values).max()) ** 2 * (curve.weights**2).sum()
        # A known oscillation has curves of its own: here it counts only if it is plain.
        law = self.simplest(ONE, TWO, SPIRAL, THREE, slack=slack)
        dubious = (curve.period < 1) & (self.bend[SPIRAL] >= _MOST_BEND)
        self.exponential = np.where(
            dubious, self.simplest(ONE, TWO, THREE, slack=slack), law
        )
        law = self.simplest(POWER, POWERS, MIXED, SERIES)
        # A ripple can imitate much, unless it is seen to repeat.
        _, origin, frequency = fits.parameters[:, RIPPLED]
        repeats = frequency * np.log1p(fits.span * np.exp(origin)) > 4 * np.pi
        rippled = repeats & (self.order < 4) & (self.lead(RIPPLED, law) > 2 * _DECISIVE)
        self.algebraic = np.where(rippled, RIPPLED, law)
        explained = fits.flat - self.at(self.cost, self.exponential)
        self.moves = explained > 2 * _DECISIVE * self.at(
            self.inflation, self.exponential
        )
        self.is_tail = self.order < len(TAILS)
        self.later = self.order[None] >= self.order[:, None]

    def at(self, table: ndarray, law: ndarray | int) -> ndarray:
        """A `(law, stretch)` table's entry for one law on each stretch."""
        return table[law, self.order]

    def lead(
        self, law: ndarray | int, rival: ndarray | int
    ) -> Float[ndarray, " stretch"]:
        """By how much χ² `law` beats `rival`."""
        gain = self.at(self.cost, rival) - self.at(self.cost, law)
        return gain / self.at(self.inflation, law)

    def simplest(self, *laws: int, slack: float = 0.0) -> Int[ndarray, " stretch"]:
        """The first law, unless a later one decisively beats the best before it."""
        chosen = np.full(len(self.order), laws[0])
        for law in laws[1:]:
            needed = self.at(self.cost, chosen) > slack
            chosen = np.where(
                needed & (self.lead(law, chosen) > _DECISIVE), law, chosen
            )
        return chosen

    def last(self, tails: Bool[ndarray, " stretch"]) -> int:
        """The latest of these tails, or −1."""
        return np.where(tails & self.is_tail, self.order, -1).max()


def judge(curve: Curve) -> Finding:
    """The verdict, with rates and times in the curve's own units."""
    contest = _Contest(curve)
    fits, law = contest.fits, contest.exponential
    rate, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    bounds = np.where(contest.moves & contest.is_tail, rate + 4 * error, np.inf)
    bounds = np.where(contest.later, bounds[None], np.inf).min(axis=1)
    gapped = _has_gap(contest) & (bounds > 0.8 * rate)
    gapless = _has_power(contest)
    exponential = contest.last(gapped) > contest.last(gapless)
    algebraic = contest.last(gapless) > contest.last(gapped)
    gap, gap_error, limit = _estimate(contest, law, gapped)
    power, power_error, far_limit = _estimate(contest, contest.algebraic, gapless)
    latest = np.maximum(contest.last(contest.moves), 0)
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
    bound = gap + 4 * gap_error if exponential else bounds[latest]
    evidence = _evidence(contest, curve)
    limit = far_limit if algebraic else limit
    return Finding(reason, gap, gap_error, bound, power, power_error, limit, evidence)


def _has_gap(contest: _Contest) -> Bool[ndarray, " stretch"]:
    """Tails whose slowest term is an exponential, and measurably not a power."""
    fits, law = contest.fits, contest.exponential
    rate, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    # A few exponentials imitate a power law with a slowest rate of about 1 / length.
    watched = rate * fits.span > np.where((law == ONE) | (law == SPIRAL), 0.4, 1)
    # Sums imitate exp(−t^β) for β < 1, and a spiral does for β > 1.
    close = (contest.inflation[:, 0] < 2) | (fits.cost[:, 0] < 1e-7 * fits.flat[0])
    quickens = (law[0] != ONE) & close[COMPRESSED]
    quickens &= fits.flat[0] > 1e5  # on a rough curve it fits any slow start
    summed = (law[0] != ONE) & close[STRETCHED]
    other = (
        (contest.lead(STRETCHED, law) > _DECISIVE)
        | (summed & (contest.lead(law, STRETCHED)[0] < 9))
        | (quickens & (contest.lead(law, COMPRESSED)[0] < 9))
    )
    return (
        (contest.at(contest.bend, law) < _MOST_BEND)
        & (rate > 7 * error)
        & watched
        & ~other
        & (not _may_bury_a_power(contest))
        & (contest.lead(POWER, law) < 4)
        & contest.is_tail
    )


def _may_bury_a_power(contest: _Contest) -> bool:
    """Whether the fast start could be a power, whose tail outlasts the exponential."""
    return any(
        contest.lead(law, ONE)[0] > _DECISIVE
        and contest.lead(contest.exponential, law)[0] < 4
        and contest.inflation[law, 0] < 3
        and 0 < contest.fits.slowest[law, 0] < 0.9 * STEEP
        for law in (MIXED, BURIED)
    )


def _has_power(contest: _Contest) -> Bool[ndarray, " stretch"]:
    """Tails on which a power law beats its rivals, and that hold no later cut-off."""
    fits, law = contest.fits, contest.algebraic
    power, error = contest.at(fits.slowest, law), contest.at(contest.error, law)
    # A power law is matched against sums of exponentials with one more parameter.
    rival = np.where(law == POWER, TWO, THREE)
    few = np.minimum(contest.lead(law, rival), contest.lead(law, SPIRAL))
    exact = contest.at(contest.inflation, contest.exponential) < 2
    least = fits.slowest[POWER] - 2.5 * contest.error[POWER]
    least = np.where(contest.moves & contest.is_tail, least, 0)
    cut_off = (least[None] > 1.3 * fits.slowest[POWER][:, None]) & contest.later
    return (
        (few > 12)
        & (contest.at(contest.cost, rival) < 1e100)
        & ~(exact & (contest.lead(contest.exponential, law) > 12))
        & (contest.lead(law, STRETCHED) > 4)
        & (contest.lead(LOGARITHM, law) < 4)
        & (power > np.maximum(5 * error, 0.05))
        & (power + 3 * error < MOST_POWER)
        & (~cut_off.any(axis=1) | (law == RIPPLED))
        & (np.exp(-contest.at(fits.parameters[1], law)) - fits.start < 1.6)
        & ~_has_other_law(contest)
        & contest.moves
        & contest.is_tail
    )


def _has_other_law(contest: _Contest) -> bool:
    """Whether a stretched exponential or a logarithm beats both laws on the record."""
    found = False
    for other in STRETCHED, COMPRESSED, LOGARITHM:
        leads = (
            contest.lead(other, law)[0]
            for law in (contest.exponential, contest.algebraic)
        )
        found |= np.minimum(*leads) > 9
    return found


def _is_unbounded(contest: _Contest) -> bool:
    """Whether the record follows a logarithm, a ramp or a rising power."""
    power = contest.fits.slowest[POWER] + 3 * contest.error[POWER]
    fits = contest.lead(contest.exponential, POWER) < _DECISIVE
    return contest.last((power < 0.05) & fits & contest.moves) >= 0


def _estimate(contest: _Contest, law: ndarray, tails: ndarray) -> tuple[float, ...]:
    """The slowest rate or power, its error, and the limit.

    They come from the longest sharp tail that agrees with the later ones.
    The error covers the move to the next tail.
    """
    fits = contest.fits
    values, errors = contest.at(fits.slowest, law), contest.at(contest.error, law)
    sizes = np.asarray(SIZES)[law]
    # A later tail may get by with a simpler law, and then cannot correct a sharp fit.
    exact = (contest.at(contest.inflation, law) < 3) | (law == RIPPLED)
    sharp = exact & (errors < 0.03 * values)
    excused = sharp[:, None] & (sizes[None] < sizes[:, None])
    apart = abs(values[None] - values[:, None]) * (
        contest.later & tails[None] & ~excused
    )
    agrees = tails & (apart <= 2 * errors[None]).all(axis=1)
    best = np.where(agrees, errors, np.inf).min()
    tail = np.argmax(agrees & (sharp | (errors <= 2 * best)))
    # A lone power drifts from tail to tail if corrections to it are still fading.
    drift = abs(fits.slowest[POWER, np.maximum(tail - 2, 0)] - values[tail])
    drift = np.minimum(drift, 0.15 * values[tail]) * (law[tail] == POWER)
    # Likewise, the rate of an exponential that bends has yet to settle.
    if law[tail] < POWER:
        drift = values[tail] * min(abs(fits.bend[law[tail], tail]), _MOST_BEND)
    moves = np.maximum(apart[tail, tail + 1], drift)
    return (
        values[tail],
        np.maximum(errors[tail], moves),
        contest.at(fits.limit, law)[tail],
    )


def _evidence(contest: _Contest, curve: Curve) -> Evidence:
    fits, law = contest.fits, contest.exponential
    gaps = np.where(contest.moves, contest.at(fits.slowest, law), np.nan)
    used = np.arange(3) < np.where(law[0] == SPIRAL, 1, law[0] + 1)
    rates, amplitudes = (
        np.where(used & contest.moves[0], table[law[0], 0], np.nan)
        for table in (fits.rates, abs(fits.amplitudes))
    )
    blank = np.where(curve.weights > 0, 0, np.nan)
    return Evidence(
        np.asarray(np.append(HEADS, 1)),
        np.roll(gaps, -1)[-4:],
        rates,
        amplitudes,
        (curve.nodes * curve.shares).sum(axis=0) + blank,
        curve.values + blank,
        1 / (curve.weights + blank),
    )
