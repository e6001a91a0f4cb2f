"""Least-squares fits of rival laws of decay to many stretches of a curve at once.

Each law is a free limit plus up to three terms, with up to three nonlinear parameters.
Variable projection removes the amplitudes, and Levenberg-Marquardt steps find the rest.
Time u starts from 0 in each stretch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from ...core import namespace
from ._curves import BINS, Curve
from ._loops import repeat
from ._series import TINY

# The first bin of each tail, and the share of the record that each head spans.
TAILS = np.array([0, 10, 19, 27, 34, 40, 45, 49, 52, 55])
HEADS = np.array([1 / 8, 1 / 4, 1 / 2])
MOST_POWER = 8.0
_ROUNDS, _STEPS = 3, 9


def _decay(xp: Any, rate: Array, u: Array) -> Array:
    """(1 − e^(−rate u)) / rate, which passes smoothly through a ramp to growth."""
    rate = xp.where(abs(rate) < 1e-9, 1e-9, rate)
    return -xp.expm1(xp.minimum(-rate * u, 50)) / rate


def _exponentials(count: int) -> Callable[..., list[Array]]:
    def terms(xp: Any, u: Array, p: Array, bend: Array, _: Array) -> list[Array]:
        rate = xp.sinh(p[0])
        found = [_decay(xp, rate, _bent(xp, rate, u, bend))]
        for step in p[1:count]:
            rate = rate + xp.exp(step)
            found.append(_decay(xp, rate, u))
        return found

    return terms


def _bent(xp: Any, rate: Array, u: Array, bend: Array) -> Array:
    """To first order in `bend`, the clock that turns e^(−rate u) into a power 1/bend."""
    return u * (1 - bend * xp.minimum(rate * u, 50) / 2)


def _spiral(xp: Any, u: Array, p: Array, bend: Array, width: Array) -> list[Array]:
    rate, frequency = xp.sinh(p[0]), xp.exp(p[1])
    blur = (frequency * width / 4.5) ** 4
    size = xp.exp(xp.minimum(-rate * _bent(xp, rate, u, bend), 50)) / (1 + blur**3)
    return [size * xp.cos(frequency * u), size * xp.sin(frequency * u)]


def _power(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    return [_decay(xp, xp.sinh(p[0]), xp.log1p(u * xp.exp(p[1])))]


def _two_powers(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    clock, power = xp.log1p(u * xp.exp(p[1])), xp.sinh(p[0])
    return [_decay(xp, power, clock), _decay(xp, power + xp.exp(p[2]), clock)]


def _power_and_exponential(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    return [*_power(xp, u, p), _decay(xp, xp.exp(p[2]), u)]


def _rippled_power(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    """Rates in a geometric ladder give a power with a ripple, periodic in log t."""
    clock = xp.log1p(u * xp.exp(p[1]))
    size = xp.exp(xp.minimum(-xp.sinh(p[0]) * clock, 50))
    return [*_power(xp, u, p), size * xp.cos(p[2] * clock), size * xp.sin(p[2] * clock)]


def _stretched(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    origin = xp.exp(-p[1])
    return [_decay(xp, xp.sinh(p[0]), (u + origin) ** p[2] - origin ** p[2])]


def _inverse_logarithm(xp: Any, u: Array, p: Array, *_: Array) -> list[Array]:
    return [1 / (xp.exp(p[0]) + xp.log1p(u * xp.exp(p[1])))]


class _Law(NamedTuple):
    """Its terms, its parameters' bounds, and two starts for each log of a rate."""

    terms: Callable[..., list[Array]]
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
        _power_and_exponential,
        6,
        [_POWER, _ORIGIN, (1.6, 18.0)],
        lambda s: [[0.7, s, s], [0.7, s, s + 2]],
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
POWER, POWERS, MIXED, RIPPLED = range(4, 8)
STRETCHED, COMPRESSED, LOGARITHM = range(8, 11)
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
        rates: Those of the terms, for sums of exponentials; `amplitudes` are at `start`.
    """

    cost: Float[Array, "law stretch"]
    flat: Float[Array, " stretch"]
    points: Int[Array, " stretch"]
    start: Float[Array, " stretch"]
    span: Float[Array, " stretch"]
    slowest: Float[Array, "law stretch"]
    error: Float[Array, "law stretch"]
    bend: Float[Array, "law stretch"]
    bend_error: Float[Array, "law stretch"]
    parameters: Float[Array, "3 law stretch"]
    limit: Float[Array, "law stretch"]
    rates: Float[Array, "law stretch 3"]
    amplitudes: Float[Array, "law stretch 3"]


def fit_laws(curve: Curve) -> Fits:
    """Fit every law to every stretch."""
    xp = namespace(curve)
    stretches = _Stretches(curve)
    starts = _STARTS + 0 * stretches.span[None, None, None]
    # Frequencies have many local minima, so half of the spiral's starts use the peak.
    chosen = np.zeros(_STARTS.shape, bool)
    chosen[1, SPIRAL, 1::2] = True
    frequency = xp.log(2 * np.pi / xp.minimum(curve.period, 1))
    starts = xp.where(chosen & (curve.period < 1), frequency, starts)

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, best, least = state
        p, cost = _descend(stretches, start)
        best = xp.where(cost < least, p, best)
        return (
            _best(stretches, _borrowed(stretches, best)),
            best,
            xp.minimum(cost, least),
        )

    start = _best(stretches, starts)
    state = start, start, 0 * start[:1] + np.inf
    return _summarise(stretches, repeat(improve, state, _ROUNDS)[1])


def _best(stretches: "_Stretches", starts: Array) -> Array:
    starts = stretches.xp.clip(starts, _LOWER, _UPPER)
    residuals = stretches.solve(starts)[0]
    best = _dot(residuals, residuals).argmin(axis=1)
    return stretches.xp.take_along_axis(starts, best[None, :, None], axis=2)


def _borrowed(stretches: "_Stretches", p: Array) -> Array:
    """The parameters of nearby stretches, as starts that escape a local minimum."""
    xp, start = stretches.xp, stretches.start
    nearby = (np.arange(len(start))[None] + np.array([[-3], [-2], [2]])) % len(start)
    p, delay = p[:, :, 0, nearby], (start[None] - start[nearby])[None]
    origin = -xp.log(xp.maximum(xp.exp(-p[1]) + delay, 1e-9))
    return xp.stack([p[0], xp.where(_HAS_ORIGIN[..., None], origin, p[1]), p[2]])


class _Stretches:
    def __init__(self, curve: Curve) -> None:
        xp = self.xp = namespace(curve)
        first, last = curve.nodes
        inside = xp.concatenate(
            [np.arange(BINS)[None] >= TAILS[:, None], last[None] <= HEADS[:, None]]
        ) & (curve.weights[None] > 0)
        self.points = inside.sum(axis=1)
        self.start = xp.where(inside, first[None], 1).min(axis=1)
        end = xp.where(inside, last[None], 0).max(axis=1)
        self.span = xp.maximum(end - self.start, 1e-9)
        elapsed = curve.nodes[:, None] - self.start[None, :, None]
        self.u = xp.clip(elapsed, 0, self.span[None, :, None])[:, None]
        self.shares = curve.shares[:, None, None]
        self.weights = inside * curve.weights[None]
        self.values = self.weights * curve.values[None]

    def terms(self, u: Array, p: Array, bend: Any) -> Array:
        """Their means over bins, as `(term, law, trial value, stretch, bin)`."""
        xp, width = self.xp, (u[1:] - u[:1]) * np.sqrt(3)
        columns = []
        for index, law in enumerate(_LAWS):
            terms = law.terms(xp, u, p[:, index, None, ..., None], bend, width)
            means = [(term * self.shares).sum(axis=0) for term in terms]
            columns.append(xp.stack(_padded(means, 0 * means[0])))
        return xp.stack(columns, axis=1)

    def solve(self, p: Array, bend: Any = 0.0) -> tuple[Array, list[Array]]:
        """Weighted residuals `(law, trial value, stretch, bin)`, and amplitudes."""
        weights, values = self.weights[None, None], self.values[None, None]
        columns = self.terms(self.u, p, bend) * weights[None]
        return _eliminate([weights, *columns], values)


def _dot(a: Array, b: Array) -> Array:
    return namespace(a, b).einsum("...i,...i->...", a, b)


def _eliminate(columns: list[Array], target: Array) -> tuple[Array, list[Array]]:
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


def _descend(stretches: _Stretches, p: Array) -> tuple[Array, Array]:
    xp = stretches.xp
    probes = 1e-6 * np.eye(3, 4, 1)[:, None, :, None]

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        trial, *kept, damping = state
        found = stretches.solve(trial + probes)[0]
        slopes = (found[:, 1:] - found[:, :1]) / 1e-6
        cost = _dot(found[:, :1], found[:, :1])[None]
        gradient = xp.moveaxis(_dot(slopes, found[:, :1]), 1, 0)[:, :, None]
        normal = xp.einsum("lisb,ljsb->ijls", slopes, slopes)[:, :, :, None]
        better = cost < kept[1]
        p, cost, gradient = (
            xp.where(better, new, old)
            for new, old in zip((trial, cost, gradient), kept, strict=False)
        )
        normal = xp.where(better[None], normal, kept[3])
        damping = xp.clip(damping * xp.where(better, 0.1, 30), 1e-13, 1e6)
        free = xp.where(gradient > 0, p > _LOWER, p < _UPPER)
        eye = np.eye(3)[:, :, None, None, None]
        matrix = normal * free[None] * free[:, None] * (1 + eye * damping[None])
        move = xp.linalg.solve(
            xp.moveaxis(matrix + 1e-9 * eye, (0, 1), (-2, -1)),
            xp.moveaxis(gradient * free, 0, -1)[..., None],
        )
        move = xp.moveaxis(move[..., 0], -1, 0)
        move /= xp.maximum(abs(move).max(axis=0, keepdims=True), 1)
        return xp.clip(p - move, _LOWER, _UPPER), p, cost, gradient, normal, damping

    zero = 0 * p
    state = p, p, zero[:1] + np.inf, zero, xp.stack([zero] * 3), zero[:1] + 1e-5
    return repeat(step, state, _STEPS)[1:3]


def _summarise(stretches: _Stretches, p: Array) -> Fits:
    xp, size = stretches.xp, 1e-4
    probes = size * np.concatenate([np.zeros((4, 1)), np.eye(4), -np.eye(4)], axis=1)
    found, amplitudes = stretches.solve(
        p + probes[:3, None, :, None], probes[3, None, :, None, None]
    )
    ends = stretches.terms(xp.full((2, 1, 1, 1), 1e50), p, 0.0)[:, :, 0, :, 0]
    offset, *amplitudes = (amplitude[:, 0] for amplitude in amplitudes)
    residual, p, amplitudes = found[:, 0], p[:, :, 0], xp.stack(amplitudes)
    first, *others, bend = xp.moveaxis(found[:, 1:5] - found[:, 5:], 1, 0) / (2 * size)
    first_alone = _eliminate(others, first)[0]
    bend_alone = _eliminate([first, *others], bend)[0]
    certainty = _dot(bend_alone, bend_alone) + 1e-12
    rates = xp.cumsum(xp.stack([xp.sinh(p[0]), *xp.exp(p[1:])], axis=-1), axis=-1)
    spread = _eliminate([stretches.weights], stretches.values)[0]
    return Fits(
        cost=_dot(residual, residual),
        flat=_dot(spread, spread),
        points=stretches.points,
        start=stretches.start,
        span=stretches.span,
        slowest=xp.sinh(p[0]),
        error=xp.cosh(p[0]) / xp.sqrt(_dot(first_alone, first_alone) + 1e-12),
        bend=-_dot(bend_alone, residual) / certainty,
        bend_error=certainty**-0.5,
        parameters=p,
        limit=offset + (amplitudes * ends).sum(axis=0),
        rates=rates,
        amplitudes=xp.moveaxis(amplitudes, 0, -1) / (abs(rates) + 1e-9),
    )
