"""Least-squares fits of rival laws of decay to many stretches of a curve at once.

Each law is a free limit plus up to three terms, with up to three nonlinear parameters.
Variable projection removes the amplitudes, and Levenberg-Marquardt steps find the rest.
Time u starts from 0 in each stretch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from ._curves import BINS, Curve
from ._series import TINY

# The first bin of each tail, and the share of the record that each head spans.
TAILS = np.array([0, 10, 19, 27, 34, 40, 45, 49, 52, 55])
HEADS = np.array([1 / 8, 1 / 4, 1 / 2])
MOST_POWER = 8.0
# An exponential must be told from every power law up to this steep.
STEEP = 4.5
_RESTARTS, _STEPS = 2, 9


def _decay(rate: ndarray, u: ndarray) -> ndarray:
    """(1 − e^(−rate u)) / rate, which passes smoothly through a ramp to growth."""
    rate = np.where(abs(rate) < 1e-9, 1e-9, rate)
    return -np.expm1(np.minimum(-rate * u, 50)) / rate


def _exponentials(count: int) -> Callable[..., list[ndarray]]:
    def terms(u: ndarray, p: ndarray, bend: ndarray, _: ndarray) -> list[ndarray]:
        rate = np.sinh(p[0])
        found = [_decay(rate, _bent(rate, u, bend))]
        for step in p[1:count]:
            rate = rate + np.exp(step)
            found.append(_decay(rate, u))
        return found

    return terms


def _bent(rate: ndarray, u: ndarray, bend: ndarray) -> ndarray:
    """To first order in `bend`, the clock that makes e^(−rate u) a power 1/bend."""
    return u * (1 - bend * np.minimum(rate * u, 50) / 2)


def _spiral(u: ndarray, p: ndarray, bend: ndarray, width: ndarray) -> list[ndarray]:
    rate, frequency = np.sinh(p[0]), np.exp(p[1])
    blur = (frequency * width / 4.5) ** 4
    size = np.exp(np.minimum(-rate * _bent(rate, u, bend), 50)) / (1 + blur**3)
    return [size * np.cos(frequency * u), size * np.sin(frequency * u)]


def _power(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    return [_decay(np.sinh(p[0]), np.log1p(u * np.exp(p[1])))]


def _two_powers(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    clock, power = np.log1p(u * np.exp(p[1])), np.sinh(p[0])
    return [_decay(power, clock), _decay(power + np.exp(p[2]), clock)]


def _power_series(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    """A power and two corrections, as near the critical point of a smooth flow."""
    clock, power = np.log1p(u * np.exp(p[1])), np.sinh(p[0])
    return [_decay(power + order * np.exp(p[2]), clock) for order in range(3)]


def _power_and_exponential(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    return [*_power(u, p), _decay(np.exp(p[2]), u)]


def _rippled_power(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    """Rates in a geometric ladder give a power with a ripple, periodic in log t."""
    clock = np.log1p(u * np.exp(p[1]))
    size = np.exp(np.minimum(-np.sinh(p[0]) * clock, 50))
    return [*_power(u, p), size * np.cos(p[2] * clock), size * np.sin(p[2] * clock)]


def _stretched(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    origin = np.exp(-p[1])
    return [_decay(np.sinh(p[0]), (u + origin) ** p[2] - origin ** p[2])]


def _inverse_logarithm(u: ndarray, p: ndarray, *_: ndarray) -> list[ndarray]:
    return [1 / (np.exp(p[0]) + np.log1p(u * np.exp(p[1])))]


class _Law(NamedTuple):
    """Its terms, its parameters' bounds, and two starts for each log of a rate."""

    terms: Callable[..., list[ndarray]]
    size: int
    bounds: list[tuple[float, float]]
    starts: Callable[[float], list[list[float]]]


_RATE, _STEP, _ORIGIN = (-2.5, 18.0), (-2.0, 18.0), (-2.0, 20.0)
_POWER = (-0.9, float(np.arcsinh(MOST_POWER)))
_LAWS = (
    _Law(_exponentials(1), 3, [_RATE], lambda s: [[s], [s + 0.4]]),
    _Law(_exponentials(2), 5, [_RATE, _STEP], lambda s: [[s, s], [s, s + 2.5]]),
    _Law(
        _exponentials(3),
        7,
        [_RATE, _STEP, _STEP],
        lambda s: [[s, s, s + 1.2], [s, s + 1.6, s + 4]],
    ),
    _Law(_spiral, 5, [_RATE, (0.0, 18.0)], lambda s: [[s, s], [s, s + 0.7]]),
    _Law(_power, 4, [_POWER, _ORIGIN], lambda s: [[0.5, s], [1.5, s]]),
    _Law(
        _two_powers,
        6,
        [_POWER, _ORIGIN, (-1.5, 2.0)],
        lambda s: [[0.4, s, -0.7], [1.0, s, 0.5]],
    ),
    _Law(
        _power_series,
        7,
        [_POWER, _ORIGIN, (-1.5, 2.0)],
        lambda s: [[0.3, s, -0.8], [0.8, s, 0.3]],
    ),
    _Law(
        _power_and_exponential,
        6,
        [_POWER, _ORIGIN, (1.6, 18.0)],
        lambda s: [[0.7, s, s], [0.7, s, s + 2]],
    ),
    _Law(
        _power_and_exponential,
        6,
        [(0.0, float(np.arcsinh(STEEP))), _ORIGIN, (0.0, 18.0)],
        lambda s: [[0.7, s, s - 1.5], [1.2, s, s - 3]],
    ),
    _Law(
        _rippled_power,
        7,
        [_POWER, _ORIGIN, (2.0, 8.0)],
        lambda s: [[0.45, s, 3.3], [0.6, s, 5]],
    ),
    _Law(
        _stretched,
        5,
        [_RATE, _ORIGIN, (0.3, 0.9)],
        lambda s: [[s / 2, s + 4, 0.4], [s * 0.7, s + 1, 0.7]],
    ),
    _Law(
        _stretched,
        5,
        [(-2.5, 30.0), _ORIGIN, (1.3, 4.0)],
        lambda s: [[s * 1.5, s + 4, 1.5], [s * 2, s + 2, 2]],
    ),
    _Law(
        _inverse_logarithm, 4, [(-1.0, 3.0), _ORIGIN], lambda s: [[0, s], [1.5, s + 1]]
    ),
)
ONE, TWO, THREE, SPIRAL = range(4)
POWER, POWERS, SERIES, MIXED, BURIED, RIPPLED = range(4, 10)
STRETCHED, COMPRESSED, LOGARITHM = range(10, 13)
SIZES = np.array([law.size for law in _LAWS])
_HAS_ORIGIN = (np.arange(len(_LAWS)) >= POWER)[:, None]


def _padded(rows: list[Any], filler: Any) -> list[Any]:
    return [*rows, *[filler] * (3 - len(rows))]


# Parameters are laid out as (parameter, law, trial value, stretch).
_LOWER, _UPPER = np.array([_padded(law.bounds, (0, 0)) for law in _LAWS]).T[
    ..., None, None
]
_STARTS = np.array(
    [
        [_padded(p, 0) for s in np.arange(0, 11, 0.8) for p in law.starts(s)]
        for law in _LAWS
    ]
).transpose(2, 0, 1)[..., None]


class Fits(NamedTuple):
    """Each law on each stretch: the tails, longest first, and then the heads.

    Attributes:
        cost: χ².
        flat: χ² of a constant.
        points: The number of bins in the stretch.
        start: Its first time. `span` is its length.
        slowest: The slowest term's rate, in the curve's time, or its power.
        error: The standard error of `slowest`, if the law is true.
        bend: How far the slowest exponential bends towards a power: 1/α, linearised.
        parameters: As the laws take them.
        limit: The value at infinite time.
        rates: Those of a sum of exponentials, whose `amplitudes` are at `start`.
    """

    cost: Float[ndarray, "law stretch"]
    flat: Float[ndarray, " stretch"]
    points: Int[ndarray, " stretch"]
    start: Float[ndarray, " stretch"]
    span: Float[ndarray, " stretch"]
    slowest: Float[ndarray, "law stretch"]
    error: Float[ndarray, "law stretch"]
    bend: Float[ndarray, "law stretch"]
    bend_error: Float[ndarray, "law stretch"]
    parameters: Float[ndarray, "3 law stretch"]
    limit: Float[ndarray, "law stretch"]
    rates: Float[ndarray, "law stretch 3"]
    amplitudes: Float[ndarray, "law stretch 3"]


def fit_laws(curve: Curve) -> Fits:
    """Fit every law to every stretch."""
    stretches = _Stretches(curve)
    starts = _STARTS.repeat(len(stretches.start), axis=-1)
    if curve.period < 1:
        # Frequencies have many local minima, so half of the starts use the peak.
        starts[1, SPIRAL, 1::2] = np.log(2 * np.pi / curve.period)
    best, least = _descend(stretches, _best(stretches, starts))
    for restart in range(_RESTARTS):
        starts = _best(stretches, _borrowed(stretches, best))
        if not restart:
            starts[:, BURIED] = _under_slowest(best[:, TWO])
        p, cost = _descend(stretches, np.clip(starts, _LOWER, _UPPER))
        best, least = np.where(cost < least, p, best), np.fmin(cost, least)
    return _summarise(stretches, best)


def _best(stretches: "_Stretches", starts: ndarray) -> ndarray:
    starts = np.clip(starts, _LOWER, _UPPER)
    residuals = stretches.solve(starts)[0]
    best = _dot(residuals, residuals).argmin(axis=1)
    return np.take_along_axis(starts, best[None, :, None], axis=2)


def _borrowed(stretches: "_Stretches", p: ndarray) -> ndarray:
    """The parameters of nearby stretches, as starts that escape a local minimum."""
    start = stretches.start
    nearby = (np.arange(len(start))[None] + np.array([[-3], [-2], [2]])) % len(start)
    p, delay = p[:, :, 0, nearby], (start[None] - start[nearby])[None]
    origin = -np.log(np.maximum(np.exp(-p[1]) + delay, 1e-9))
    return np.stack([p[0], np.where(_HAS_ORIGIN[..., None], origin, p[1]), p[2]])


def _under_slowest(two: ndarray) -> ndarray:
    """From two exponentials: the slower one, and a power in place of the faster."""
    slower = np.log(np.maximum(np.sinh(two[0]), 1))
    return np.stack([np.ones_like(slower), np.maximum(two[1], slower), slower])


class _Stretches:
    def __init__(self, curve: Curve) -> None:
        first, last = curve.nodes
        inside = np.concatenate(
            [np.arange(BINS)[None] >= TAILS[:, None], last[None] <= HEADS[:, None]]
        ) & (curve.weights[None] > 0)
        self.points = inside.sum(axis=1)
        self.start = np.where(inside, first[None], 1).min(axis=1)
        end = np.where(inside, last[None], 0).max(axis=1)
        self.span = np.maximum(end - self.start, 1e-9)
        elapsed = curve.nodes[:, None] - self.start[None, :, None]
        self.u = np.clip(elapsed, 0, self.span[None, :, None])[:, None]
        self.shares = curve.shares[:, None, None]
        self.weights = inside * curve.weights[None]
        self.values = self.weights * curve.values[None]

    def terms(self, u: ndarray, p: ndarray, bend: Any) -> ndarray:
        """Their means over bins, as `(term, law, trial value, stretch, bin)`."""
        width = (u[1:] - u[:1]) * np.sqrt(3)
        columns = []
        for index, law in enumerate(_LAWS):
            terms = law.terms(u, p[:, index, None, ..., None], bend, width)
            means = [(term * self.shares).sum(axis=0) for term in terms]
            columns.append(np.stack(_padded(means, 0 * means[0])))
        return np.stack(columns, axis=1)

    def solve(self, p: ndarray, bend: Any = 0.0) -> tuple[ndarray, list[ndarray]]:
        """Weighted residuals `(law, trial value, stretch, bin)`, and amplitudes."""
        weights, values = self.weights[None, None], self.values[None, None]
        columns = self.terms(self.u, p, bend) * weights[None]
        return _eliminate([weights, *columns], values)


def _dot(a: ndarray, b: ndarray) -> ndarray:
    return np.einsum("...i,...i->...", a, b)


def _eliminate(
    columns: list[ndarray], target: ndarray
) -> tuple[ndarray, list[ndarray]]:
    """Least squares by modified Gram-Schmidt: the residual and the coefficients."""
    rest, shares = [*columns, target], []
    for column in columns:
        head, *rest = rest
        size = _dot(head, head) + 1e-24 * _dot(column, column) + TINY
        shares.append([_dot(head, other) / size for other in rest])
        rest = [v - s[..., None] * head for v, s in zip(rest, shares[-1], strict=True)]
    solution = []
    for *inner, own in reversed(shares):
        later = sum(s * x for s, x in zip(inner, solution, strict=True))
        solution.insert(0, own - later)
    return rest[0], solution


def _descend(stretches: _Stretches, p: ndarray) -> tuple[ndarray, ndarray]:
    """The parameters after some steps within their bounds, and χ² there."""
    probes = 1e-6 * np.eye(3, 4, 1)[:, None, :, None]
    trial, cost, found, damping = p, np.inf, 0.0, 1e-5
    for _ in range(_STEPS):
        tried = stretches.solve(trial + probes)[0]
        new = _dot(tried[:, :1], tried[:, :1])
        better = new < cost
        p, cost = np.where(better, trial, p), np.fmin(new, cost)
        found = np.where(better[..., None], tried, found)
        damping = np.clip(damping * np.where(better, 0.1, 30), 1e-13, 1e6)
        slopes = (found[:, 1:] - found[:, :1]) / 1e-6
        gradient = np.einsum("lisb,ljsb->iljs", slopes, found[:, :1])
        free = np.where(gradient > 0, p > _LOWER, p < _UPPER)
        slopes *= free.swapaxes(0, 2)[0, ..., None]
        normal = np.einsum("lisb,ljsb->lsij", slopes, slopes)
        normal += np.eye(3) * (normal * damping[:, 0, :, None, None] + 1e-9)
        move = np.linalg.solve(normal, (gradient * free).transpose(1, 3, 0, 2))
        move = move.transpose(2, 0, 3, 1)
        trial = np.clip(p - move / np.maximum(abs(move).max(axis=0), 1), _LOWER, _UPPER)
    return p, np.asarray(cost)


def _summarise(stretches: _Stretches, p: ndarray) -> Fits:
    size = 1e-4
    probes = size * np.concatenate([np.zeros((4, 1)), np.eye(4), -np.eye(4)], axis=1)
    found, amplitudes = stretches.solve(
        p + probes[:3, None, :, None], probes[3, None, :, None, None]
    )
    ends = stretches.terms(np.full((2, 1, 1, 1), 1e50), p, 0.0)[:, :, 0, :, 0]
    offset, *amplitudes = (amplitude[:, 0] for amplitude in amplitudes)
    residual, p, amplitudes = found[:, 0], p[:, :, 0], np.stack(amplitudes)
    first, *others, bend = np.moveaxis(found[:, 1:5] - found[:, 5:], 1, 0) / (2 * size)
    first_alone = _eliminate(others, first)[0]
    bend_alone = _eliminate([first, *others], bend)[0]
    certainty = _dot(bend_alone, bend_alone) + 1e-12
    rates = np.cumsum(np.stack([np.sinh(p[0]), *np.exp(p[1:])], axis=-1), axis=-1)
    spread = _eliminate([stretches.weights], stretches.values)[0]
    return Fits(
        cost=_dot(residual, residual),
        flat=_dot(spread, spread),
        points=stretches.points,
        start=stretches.start,
        span=stretches.span,
        slowest=np.sinh(p[0]),
        error=np.cosh(p[0]) / np.sqrt(_dot(first_alone, first_alone) + 1e-12),
        bend=-_dot(bend_alone, residual) / certainty,
        bend_error=certainty**-0.5,
        parameters=p,
        limit=offset + (amplitudes * ends).sum(axis=0),
        rates=rates,
        amplitudes=np.moveaxis(amplitudes, 0, -1) / (abs(rates) + 1e-9),
    )
