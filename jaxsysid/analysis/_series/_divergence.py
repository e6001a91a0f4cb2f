"""The largest Lyapunov exponent, after Rosenstein, Collins and De Luca."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ...core import Array, each, masked_median, namespace, ratio
from ._embedding import (
    QUERIES,
    ROUNDING,
    Embedding,
    Series,
    choose,
    read_series,
    scatter,
)
from ._neighbours import nearest
from ._scaling import BLOCKS, Scaling, conclude

_MOST_POINTS = 2**18
_LAGS = 192
# Over the first share of the rise, and at least this much of it, the pairs are turning
# to the most unstable direction. After the next share they feel the attractor's size.
_FROM, _TURNING, _STRAIGHT = 0.2, 0.85, 0.45
# Records of this many delays have enough pairs to keep only the closer half.
_AMPLE = 1000
_NOISY = (
    "Neighbours in `data` are hardly nearer than other points, once their own samples "
    "have passed, so it is too short or too noisy to show an exponent."
)
_DRIFTING = (
    "`data` stays correlated for much of its length, as under drift, so the parting of "
    "neighbours shows no exponent. Remove the trend, or record for longer."
)


def largest_lyapunov(
    data: Any, t: Any = None, *, delay: int | None = None, dimension: int | None = None
) -> Float[Array, ""]:
    """The largest Lyapunov exponent behind one measured variable, for a unit of `t`.

    This is `divergence(...).value`. Where that finds no exponent, a plain call raises a
    ValueError with the reason, and a transformed one gives NaN.

    >>> xs = [0.3]
    >>> for _ in range(2000):
    ...     xs.append(4 * xs[-1] * (1 - xs[-1]))
    >>> round(float(largest_lyapunov(xs, t=1)), 1)  # log 2
    0.7
    """
    scaling = divergence(data, t, delay=delay, dimension=dimension)
    scaling.status.throw()
    return scaling.value[()]


def divergence(
    data: Any, t: Any = None, *, delay: int | None = None, dimension: int | None = None
) -> Scaling:
    """The mean log distance between nearest delay vectors, against the time since then.

    The slope is taken from about 20% to 65% of the way up the curve. If it does not
    stay up, as for a periodic record, the slope is that of the whole.

    Args:
        data: One evenly sampled variable, in any form that `identify` takes.
        t: The step or the times, unless the data carry them; 1 for a map.
        delay, dimension: By default from `choose_embedding`.
    """
    series = read_series(data, t, timed=True)
    return _diverge(series, choose(series, delay, dimension))


def _diverge(series: Series, choice: Embedding) -> Scaling:
    xp, delay, dimension = namespace(series.values), choice.delay, choice.dimension
    lags = np.arange(_LAGS) * xp.maximum(delay // 2, 1)
    horizon = xp.minimum(96 * delay, max(series.records.lengths) // 8)
    ones, others, paired = _pair(series, delay, dimension, horizon)

    def log_distances(ones: Array, others: Array, lags: Array) -> Array:
        """Their sum over the pairs at each lag, and the number of pairs."""
        first, second = (
            series.vectors(rows[:, None], delay, dimension, lags[None])
            for rows in (ones, others)
        )
        squares = ((first - second) ** 2).sum(axis=0)
        known = (squares > ROUNDING**2) & (lags <= horizon)[None]
        logs = xp.log(xp.where(known, squares, 1)) / 2
        return xp.stack([logs.sum(axis=0), known.sum(axis=0)])

    # A pair with itself is at no distance, and so does not count.
    pairs = [
        rows.reshape(BLOCKS, -1) for rows in (ones, xp.where(paired, others, ones))
    ]
    sums, counts = each(
        lambda pair: log_distances(pair[0], pair[1], lags), pairs
    ).swapaxes(0, 1)
    curve = ratio(sums.sum(axis=0), counts.sum(axis=0), np.nan)
    repeating = counts.sum(axis=0).max() < paired.sum() / 10
    curve = xp.where(repeating & (lags <= horizon), np.log(ROUNDING), curve)
    strangers = np.random.default_rng(0).permutation(ones)
    ceiling = ratio(*log_distances(ones, strangers, lags[:1])[:, 0])

    # Noise makes neighbours nearer than their states, until it has left the vectors.
    later = (lags > (dimension - 1) * delay) & xp.isfinite(curve)
    fitted, parting = _straight_part(curve, later, ceiling)
    apart = (curve[later.argmax()] < ceiling - 1) | repeating
    failures = {
        _NOISY: ~apart | (later.sum() < 3) | (paired.sum() < QUERIES // 8),
        _DRIFTING: parting & (choice.lags[-1] >= series.longest_lag),
    }
    x, unit = lags * series.records.steps.mean(), xp.log(series.spread)
    blocks, labels = ratio(sums, counts, np.nan), ("time", "mean log distance")
    return conclude(x, curve + unit, blocks, fitted, choice, failures, labels)


def _straight_part(curve: Array, later: Array, ceiling: Array) -> tuple[Array, Array]:
    """The lags to fit, and whether the pairs part for good."""
    xp, places = namespace(curve, later), np.arange(_LAGS)
    rise = xp.minimum(xp.where(later, curve, -np.inf).max(), ceiling) - curve[0]
    start = xp.maximum(_FROM * rise, xp.minimum(_TURNING, rise / 3))
    first = (curve >= curve[0] + start).argmax()
    last = xp.maximum(
        (curve >= curve[0] + start + _STRAIGHT * rise).argmax(), first + 1
    )
    # On a periodic or quasiperiodic orbit, the pairs keep coming back together.
    second_half = later & (places > xp.where(later, places, 0).max() // 2)
    parting = xp.where(second_half, curve, np.inf).min() > curve[later.argmax()] + 0.5
    fitted = xp.where(parting, (places >= first) & (places <= last), later)
    return fitted, parting


def _pair(
    series: Series, delay: Array, dimension: Array, horizon: Array
) -> tuple[Array, Array, Array]:
    """Rows, those of their nearest neighbours, and which of the pairs to follow."""
    xp, rows = namespace(series.values), series.spaced(_MOST_POINTS)
    lasting = series.left[rows] >= horizon + (dimension - 1) * delay
    points = xp.where(
        lasting[:, None], series.vectors(rows, delay, dimension).T, np.nan
    )
    queries = scatter(len(rows), QUERIES)
    others, distances = nearest(points, rows, queries, series.window(delay, dimension))
    paired = distances < np.inf
    closer = distances <= masked_median(distances, paired)
    paired = paired & (closer | (len(series.left) < _AMPLE * delay))
    return rows[queries], xp.asarray(rows)[xp.minimum(others, len(rows) - 1)], paired
