"""Delay coordinates, with the delay and the dimension chosen from the data."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ...core import (
    Array,
    Records,
    Status,
    as_count,
    is_traced,
    iterate,
    namespace,
    read_records,
    require_memory,
    under_jit,
)
from ._neighbours import nearest

MOST_DIMENSIONS = 10
QUERIES = 2048
# Points that are closer than this share of the spread are repeats of one state.
ROUNDING = 1e-9
_FEWEST_SAMPLES = 100
_MOST_POINTS = 2**14
_LAGS, _BINS = 32, 24
# Kennel's tests: a neighbour is false if the next coordinate parts it by this many
# times its distance, or by this many standard deviations.
_STRETCH, _FAR = 10, 2
_FEW_FALSE, _MANY_FALSE = 0.01, 0.12


class Embedding(eqx.Module):
    """A choice of delay coordinates, and the evidence for it.

    Attributes:
        delay: In samples.
        lags, information: The mutual information, in nats, at some lags.
        false_neighbours: Their share in 1, 2, ... dimensions; NaN where not tried.
    """

    delay: Int[Array, "*batch"]
    dimension: Int[Array, "*batch"]
    lags: Int[Array, "*batch lag"]
    information: Float[Array, "*batch lag"]
    false_neighbours: Float[Array, "*batch dimension"]
    status: Status

    def __str__(self) -> str:
        if is_traced(self) or self.delay.ndim:
            return repr(self)
        shares = ", ".join(f"{s:.1%}" for s in self.false_neighbours if not np.isnan(s))
        lines = [
            f"Delay {self.delay}, dimension {self.dimension}",
            shares and f"False neighbours by dimension: {shares}",
            self.status.message,
        ]
        return "\n".join(filter(None, lines))


class Series(NamedTuple):
    """One variable with mean 0 and spread 1, in trials that are laid end to end."""

    records: Records
    values: Float[Array, " sample"]
    spread: Float[Array, ""]
    left: Int[np.ndarray, " sample"]  # the samples after each in its trial
    failures: dict[str, Any]

    def ahead(self, rows: Array, lags: Array) -> Array:
        """The values at `rows + lags`, and NaN past the end of a trial."""
        xp = namespace(self.values, rows, lags)
        later = xp.asarray(self.values)[xp.minimum(rows + lags, len(self.left) - 1)]
        return xp.where(lags <= xp.asarray(self.left)[rows], later, np.nan)

    def vectors(
        self, rows: Array, delay: Array, dimension: Array, later: Array = None
    ) -> Float[Array, "coordinate *row"]:
        """The delay vectors from `rows`. A traced `dimension` is padded with zeros."""
        width = MOST_DIMENSIONS + 3 if is_traced(dimension) else int(dimension)
        places = np.arange(width).reshape(-1, *[1] * rows.ndim)
        lags = delay * places + (0 if later is None else later[None])
        vectors = self.ahead(rows[None], lags)
        return namespace(vectors, dimension).where(places < dimension, vectors, 0)

    @property
    def longest_lag(self) -> int:
        """The longest at which the record can show a correlation."""
        return max(min(len(self.left) // 30, max(self.records.lengths) // 4), 1)

    def spaced(self, most: int) -> Int[np.ndarray, " row"]:
        """Every row, or `most` of them, unevenly so as not to follow a period."""
        return scatter(len(self.left), min(most, len(self.left)))

    def window(self, delay: Array, dimension: Array) -> Array:
        """Theiler's: points that are closer in time are close for that reason alone."""
        xp = namespace(delay, dimension)
        return xp.minimum((dimension + 4) * delay, len(self.left) // 10)


def scatter(size: int, count: int) -> Int[np.ndarray, " count"]:
    """One of `range(size)` from each of `count` equal parts."""
    if count == size:
        return np.arange(size)
    offsets = np.random.default_rng(0).uniform(size=count)
    return ((np.arange(count) + offsets) * (size / count)).astype(int)


def read_series(data: Any, t: Any = None, timed: bool = False) -> Series:
    """The one evenly sampled, real variable in `data`."""
    records = read_records(data, t, timed=timed)
    if records.xs.shape[1] != 1 or records.xs.dtype.kind == "c":
        raise ValueError(
            f"`data` must be one real variable, but has {records.xs.shape[1]} of type "
            f"{records.xs.dtype}. Pass a column, as in `xs[:, 0]`."
        )
    # Under `jit` every stage gives traced values, so concrete data must join them.
    values = _traced(records.xs[:, 0]) if under_jit() else records.xs[:, 0]
    xp = namespace(values)
    known = xp.isfinite(values)
    count = xp.maximum(known.sum(), 1)
    mean = xp.where(known, values, 0).sum() / count
    spread = xp.sqrt(xp.where(known, (values - mean) ** 2, 0).sum() / count)
    steps = records.steps if records.ts is not None and len(values) > 1 else np.ones(1)
    varies = spread > 1e-14 * abs(mean)
    failures = records.failures() | {
        "`data` must be evenly sampled. Resample it, with NaN for what is missing.": (
            steps.max(initial=0) > 1.05 * steps.min(initial=np.inf)
        ),
        "`data` is constant, so it has no dynamics.": ~varies & (count > 1),
    }
    Status.of(failures).throw()
    left = np.concatenate([np.arange(length)[::-1] for length in records.lengths])
    spread = xp.where(varies, spread, 1)
    return Series(records, (values - mean) / spread, spread, left, failures)


_traced = jax.jit(lambda values: values)


def embed(
    data: Any, *, delay: int | None = None, dimension: int | None = None
) -> Float[Array, "point dimension"]:
    """The delay vectors [x(i), x(i + delay), ...] of one measured variable.

    What is not given is chosen by `choose_embedding`. No vector spans two trials, and
    missing values stay NaN. Under a transform both numbers must be given, since they
    set the result's shape.

    >>> embed([0, 1, 2, 3, 4], delay=2, dimension=2).tolist()
    [[0.0, 2.0], [1.0, 3.0], [2.0, 4.0]]
    """
    series = read_series(data)
    if delay is None or dimension is None:
        choice = choose(series, delay, dimension)
        choice.status.throw()
        delay, dimension = choice.delay, choice.dimension
    delay, dimension = as_count(delay, "delay", 1), as_count(dimension, "dimension", 1)
    rows = np.flatnonzero(series.left >= delay * (dimension - 1))
    if not rows.size:
        raise ValueError(
            "`data` is shorter than one vector of this `delay` and `dimension`."
        )
    require_memory(24 * len(rows) * dimension, "The embedding", "Lower `dimension`.")
    return series.records.xs[rows[:, None] + delay * np.arange(dimension), 0]


def choose_embedding(
    data: Any, *, delay: int | None = None, dimension: int | None = None
) -> Embedding:
    """The delay and the dimension that unfold one measured variable.

    The delay is at the first minimum of the mutual information, unless the
    autocorrelation falls to 1/e sooner. The dimension is the least with under 1% of
    false nearest neighbours, or else the one with the fewest. If many stay false in
    every dimension, as for noise, `.status` says so.

    >>> t = np.arange(2000) * 0.1
    >>> int(choose_embedding(np.sin(t)).dimension)
    2
    """
    return choose(read_series(data), delay, dimension)


def choose(series: Series, delay: Any, dimension: Any) -> Embedding:
    """Complete the `delay` and the `dimension` that were given."""
    xp = namespace(series.values)
    too_few = xp.isfinite(series.values).sum() < _FEWEST_SAMPLES
    short = {f"`data` needs at least {_FEWEST_SAMPLES} samples.": too_few}
    Status.of(short).throw()
    lags = xp.maximum(_decorrelation(series) * np.arange(1, _LAGS + 1) // _LAGS, 1)
    information = _information(series, lags)
    if delay is None:
        # The least of what comes before it and of as much again is no mere ripple.
        reach = lags[None] <= 1.5 * lags[:, None] + 1
        lowest = xp.where(reach, information[None], np.inf).min(axis=1)
        delay = lags[(information <= lowest).argmax()]
    else:
        delay = as_count(delay, "delay", 1)
    shares, unfolds = np.full(MOST_DIMENSIONS, np.nan), np.True_
    if dimension is None:
        shares = _false_neighbours(series, xp.asarray(delay))
        known = xp.nan_to_num(shares, nan=np.inf)
        dimension = 1 + (known <= xp.maximum(1.1 * known.min(), _FEW_FALSE)).argmax()
        unfolds = known.min() < _MANY_FALSE
    else:
        dimension = as_count(dimension, "dimension", 1)
    noise = (
        f"`data` does not unfold in up to {MOST_DIMENSIONS} dimensions, as if it were "
        "noise, or too short. To go on regardless, give `dimension`."
    )
    status = Status.of(series.failures | short | {noise: ~unfolds})
    delay, dimension = (namespace(n).asarray(n) for n in (delay, dimension))
    return Embedding(delay, dimension, lags, information, shares, status)


def _decorrelation(series: Series) -> Int[Array, ""]:
    """The first lag at which the autocorrelation is under 1/e, within each trial."""
    xp, most = namespace(series.values), series.longest_lag
    # Zeros between the trials keep them apart.
    places = np.arange(len(series.left)) + most * series.records.trial
    size = 1 << int(places[-1] + most).bit_length()
    source = np.full(size, -1)
    source[places] = np.arange(len(places))
    known = xp.isfinite(series.values)[source] & (source >= 0)
    both = xp.stack([xp.where(known, series.values[source], 0), known])
    sums, counts = xp.fft.irfft(abs(xp.fft.rfft(both)) ** 2)[:, 1 : most + 1]
    low = (sums < counts / np.e) & (counts > 0.5)
    return xp.minimum(xp.append(low, True).argmax() + 1, most)


def _information(series: Series, lags: Array) -> Float[Array, " lag"]:
    """The mutual information at each lag, from bins of equal weight."""
    xp, rows = namespace(series.values), series.spaced(_MOST_POINTS)
    values = series.ahead(rows[None], xp.append(0, lags)[:, None])
    edges = xp.nanquantile(values[0], np.arange(1, _BINS) / _BINS)
    bins = xp.searchsorted(edges, values)
    cells = (np.arange(_LAGS)[:, None] * _BINS + bins[:1]) * _BINS + bins[1:]
    size = _LAGS * _BINS**2
    cells = xp.where(xp.isnan(values[:1] + values[1:]), size, cells).ravel()
    counts = (
        jnp.bincount(cells, length=size)
        if is_traced(cells)
        else np.bincount(cells, minlength=size)[:size]
    ).reshape(_LAGS, _BINS, _BINS) + 1e-9
    joint = counts / counts.sum(axis=(1, 2), keepdims=True)
    apart = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
    return (joint * xp.log(joint / apart)).sum(axis=(1, 2))


def _false_neighbours(series: Series, delay: Array) -> Float[Array, " dimension"]:
    """Their share in each dimension, until there are few."""
    xp, rows = namespace(series.values), series.spaced(_MOST_POINTS)
    queries = scatter(len(rows), QUERIES)

    def test(state: tuple) -> tuple:
        dimension, shares = state[0] + 1, state[1]
        following = series.ahead(rows, delay * dimension)
        points = series.vectors(rows, delay, dimension).T + 0 * following[:, None]
        window = series.window(delay, dimension)
        others, distances = nearest(points, rows, queries, window)
        paired = distances < np.inf
        parted = abs(following[queries] - following[others])
        false = (parted > _STRETCH * distances + ROUNDING) | (
            xp.hypot(parted, distances) > _FAR
        )
        share = (false & paired).sum() / xp.maximum(paired.sum(), 1)
        share = xp.where(paired.sum() > QUERIES // 8, share, np.nan)
        return dimension, xp.where(
            np.arange(MOST_DIMENSIONS) == dimension - 1, share, shares
        )

    loop = jax.lax.while_loop if is_traced(series.values) else iterate
    return loop(
        lambda state: (state[0] < MOST_DIMENSIONS) & ~(state[1] < _FEW_FALSE).any(),
        test,
        (np.zeros((), int), np.full(MOST_DIMENSIONS, np.nan)),
    )[1]
