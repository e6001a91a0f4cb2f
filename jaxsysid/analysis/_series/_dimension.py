"""The correlation dimension, after Grassberger and Procaccia."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ...core import Array, namespace, ratio, round_up, settle
from ._embedding import QUERIES, Series, choose, read_series, scatter
from ._scaling import BLOCKS, Scaling, conclude, slope

_MOST_PARTNERS = 2**13
# Radii in units of the spread, three to a doubling, and how many a fit spans.
_LEAST, _RADII, _SPAN = -18, 66, 7
_LOG_RADII = np.log(2) * (_LEAST + np.arange(1, _RADII + 1) / 3)
_FEWEST_PAIRS, _LARGEST_SHARE = 100, 0.05
# The slope may vary by these shares along the fit, and with two more coordinates.
_CROOKED, _UNSETTLED = 0.15, 0.2


def correlation_dimension(
    data: Any, *, delay: int | None = None, dimension: int | None = None
) -> Float[Array, ""]:
    """The dimension D₂ of the attractor behind one measured variable.

    This is `correlation_sum(...).value`. Where that finds no dimension, a plain call
    raises a ValueError with the reason, and a transformed one gives NaN.
    """
    scaling = correlation_sum(data, delay=delay, dimension=dimension)
    scaling.status.throw()
    return scaling.value[()]


def correlation_sum(
    data: Any, *, delay: int | None = None, dimension: int | None = None
) -> Scaling:
    """log C(r) against log r, for the share C of pairs of delay vectors within r.

    The slope is taken over the straightest factor of 4 in r that has C under 5%. Up to
    17 million pairs are counted, from all over the record, so the cost is bounded.

    Args:
        data: One evenly sampled variable, in any form that `identify` takes.
        delay: In samples; by default from `choose_embedding`.
        dimension: By default one more than `choose_embedding` finds. The slope must
            then be the same in two more dimensions, which that of noise is not.
    """
    series = read_series(data)
    choice = choose(series, delay, dimension)
    xp, chosen = namespace(choice), dimension is None
    if chosen:
        choice = dataclasses.replace(choice, dimension=xp.asarray(choice.dimension + 1))
    counts = _count(series, choice.delay, choice.dimension)
    total = counts.sum(axis=0)
    curve, (fitted, crookedness) = _log_shares(total), _straightest(total)
    failures = {
        "The correlation sum has no straight part, so `data` is too short or too noisy "
        "to show a dimension.": ~(crookedness < _CROOKED)
    }
    if chosen:
        higher = _log_shares(_count(series, choice.delay, choice.dimension + 2).sum(0))
        least = xp.where(fitted, curve, np.inf).min()
        most = xp.where(fitted, curve, -np.inf).max()
        alike = (higher >= least - 0.5) & (higher <= most + 0.5)
        value = slope(_LOG_RADII, curve, fitted)
        grows = slope(_LOG_RADII, higher, alike) > (1 + _UNSETTLED) * value
        failures[
            "The slope grows with the number of coordinates, as that of noise does, so "
            "`data` shows no finite dimension."
        ] = grows | (value > (1 - _UNSETTLED) * choice.dimension)
    x = _LOG_RADII + xp.log(series.spread)
    labels = "log r", "log C(r)"
    return conclude(x, curve, _log_shares(counts), fitted, choice, failures, labels)


def _count(
    series: Series, delay: Array, dimension: Array
) -> Int[Array, "block radius+1"]:
    """The pairs within each radius, and then all of them."""
    rows = series.spaced(_MOST_PARTNERS)
    points = series.vectors(rows, delay, dimension).T
    xp, extra = namespace(points), round_up(max(len(rows), QUERIES)) - len(rows)
    points = xp.pad(points, [(0, 0), (0, -points.shape[1] % 4)])
    points = xp.pad(points, [(0, extra), (0, 0)], constant_values=np.nan)
    queries = scatter(len(rows), min(len(rows), QUERIES))
    queries = np.append(queries, np.arange(len(rows), QUERIES))
    window = xp.asarray(series.window(delay, dimension))
    return settle(_histogram(points, np.pad(rows, (0, extra)), queries, window))


@jax.jit
def _histogram(points: Array, times: Array, queries: Array, window: Array) -> Array:
    columns, times = points.T.astype("f4"), times.astype("i4")

    def count(queries: Array) -> Array:
        squares = sum((column[queries, None] - column[None]) ** 2 for column in columns)
        apart = jnp.abs(times[queries, None] - times[None]) > window
        bins = jnp.clip(1.5 * jnp.log2(squares) - 3 * _LEAST, 0, _RADII).astype("i4")
        bins = jnp.where(apart & (squares > 0), bins, _RADII + 1)
        return jnp.bincount(bins.ravel(), length=_RADII + 2)[:-1]

    counts = jax.lax.map(count, queries.reshape(-1, 16))
    return counts.reshape(BLOCKS, -1, _RADII + 1).sum(axis=1).cumsum(axis=1)


def _log_shares(counts: Array) -> Float[Array, "*block radius"]:
    xp, within = namespace(counts), counts[..., :-1]
    return xp.log(xp.where(within > 0, ratio(within, counts[..., -1:]), np.nan))


def _straightest(counts: Array) -> tuple[Array, Array]:
    """The radii to fit, and how much the local slope varies among them."""
    xp, curve = namespace(counts), _log_shares(counts)
    windows = np.arange(_RADII - _SPAN + 1)[:, None] + np.arange(_SPAN)
    steps = xp.diff(xp.nan_to_num(curve)[windows], axis=1)
    crookedness = ratio(steps.std(axis=1), steps.mean(axis=1), np.inf)
    first, last = windows[:, 0], windows[:, -1]
    allowed = (counts[first] >= _FEWEST_PAIRS) & (curve[last] <= np.log(_LARGEST_SHARE))
    # A dimension is a limit at small radii, so those are preferred a little.
    best = xp.where(allowed, crookedness + 0.005 * curve[last], np.inf).argmin()
    places = np.arange(_RADII) - best
    return (places >= 0) & (places < _SPAN), xp.where(allowed, crookedness, np.inf)[
        best
    ]
