"""What a record shows before there is a model: its noise, pace, spikes and gaps."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..core import Array, by_column, frozen, masked_median, namespace, nearest, ratio
from ._quadrature import Links, differentiate, flow_links, map_links
from ._track import Track

_MEDIAN_SIZE = 0.6745  # of a standard normal variable
_UNTOLD = (
    0.03  # a first guess at the noise of a variable that has no consecutive values
)


class Survey(NamedTuple):
    """A track with a first guess of its true states.

    Attributes:
        anchored: Whether the guess at a sample is near enough to linearise about.
        trusted: Whether a value is present and is no spike.
        noise: Each state's noise level, as a standard deviation.
        aliasing: How wrong each link may be because the samples are too far apart.
    """

    track: Track
    links: Links
    guess: Float[Array, "sample state"]
    anchored: Bool[Array, " sample"]
    trusted: Bool[Array, "sample state"]
    noise: Float[Array, " state"]
    aliasing: Float[Array, " sample"]
    pace: Float[Array, ""]


def survey(track: Track, pace: Array = None) -> Survey:
    """Screen `track` for spikes, bridge its short gaps and link its samples."""
    xp, fixed = namespace(track), frozen(track)
    noise, aliasing = np.zeros(len(track.scale)), np.zeros(len(track.ts))
    if not track.form.discrete:
        noise = noise_level(
            differences(fixed.values, fixed.present, fixed.linked, fixed.ts)
        )
    trusted = track.present & ~_spikes(_bridge(fixed, track.present)[0], fixed, noise)
    if not track.form.discrete:
        aliasing = _aliasing(
            differences(fixed.values, trusted, fixed.linked, fixed.ts)[-1], noise
        )
    pace = find_pace(fixed, trusted) if pace is None else pace
    guess, spans = _bridge(track, trusted)
    widest = 0 if track.form.discrete else xp.maximum(4, 1 / pace)
    needed = track.measured | track.form.discrete
    anchored = ((spans <= widest) | ~needed[None]).all(axis=1)
    track, links, guess = link(track, guess, anchored | track.form.discrete, pace)
    guess, trusted = by_column(guess), by_column(trusted)
    return Survey(
        track, links, guess, anchored, trusted, noise[track.sources], aliasing, pace
    )


def link(
    track: Track, guess: Array, usable: Bool[Array, " sample"], pace: Array
) -> tuple[Track, Links, Array]:
    """The links between `usable` samples, and any velocities with their scale."""
    xp = namespace(track, usable)
    linked = track.linked & usable & xp.roll(usable, -1)
    if track.form.discrete:
        return track, map_links(linked), guess
    if track.form.depth == 2:
        rate = frozen(pace * ratio(track.linked.sum(), track.steps.sum(), 1))
        slopes = differentiate(guess[:, track.sources], track.ts, linked) / rate
        guess = xp.where(track.measured[None], guess, slopes)
        scale = track.scale * xp.where(track.measured, 1, rate)
        track = dataclasses.replace(track, scale=scale)
    return track, flow_links(track.ts, linked), guess


def differences(
    values: Float[Array, "sample column"],
    present: Bool[Array, "sample column"],
    linked: Bool[Array, " sample"],
    ts: Float[Array, " sample"],
) -> list[Float[Array, "sample column"]]:
    """The sizes of the divided differences of orders 1, 2, 4 and 8 from each sample on.

    They cancel what is smooth, and are scaled to leave white noise as it is. Where one
    would need a missing value or cross a break, it is −1.
    """
    xp = namespace(values, present, linked, ts)
    offsets = np.arange(9)[:, None]
    rows = np.arange(len(ts))[None] + offsets
    unbroken = nearest(~linked)[1][None] >= rows
    rows = np.minimum(rows, len(ts) - 1)
    times = (ts[rows] - ts[None]) * ratio(1, ts[rows[1]] - ts, 1)[None]
    times, near = xp.where(unbroken, times, -offsets), values[rows]
    products, complete, sizes = xp.ones(rows.shape), True, []
    for order in range(len(offsets)):
        products = products * xp.where(offsets == order, 1, times - times[order][None])
        complete = complete & present[rows[order]] & unbroken[order][:, None]
        if order in (1, 2, 4, 8):
            weights = 1 / products[: order + 1]
            weights = weights / xp.linalg.norm(weights, axis=0, keepdims=True)
            size = xp.abs((weights[..., None] * near[: order + 1]).sum(axis=0))
            sizes.append(xp.where(complete, size, -1))
    return sizes


def noise_level(sizes: list[Float[Array, "sample column"]]) -> Float[Array, " column"]:
    """The standard deviation of the white noise on smooth columns, from `differences`.

    The median ignores spikes. Every order overestimates, so the least is best. Values
    that often repeat are quantised, which is noise of their least step over √12.
    """
    xp, steps = namespace(sizes), sizes[0] * math.sqrt(2)
    levels = xp.stack([masked_median(size, size >= 0) for size in sizes]) / _MEDIAN_SIZE
    least = xp.where(steps > 0, steps, np.inf).min(axis=0)
    quantised = (steps == 0).sum(axis=0) > 0.1 * (steps >= 0).sum(axis=0)
    rounding = xp.where(quantised & (least < np.inf), least / math.sqrt(12), 0)
    return xp.maximum(
        xp.where(levels[0] < np.inf, levels.min(axis=0), _UNTOLD), rounding
    )


def _aliasing(size: Array, noise: Array) -> Float[Array, " sample"]:
    """What the states hold near each link, beyond noise, too fast to integrate."""
    xp = namespace(size, noise)
    beyond = xp.maximum(size - 5 * noise[None], 0).max(axis=1)
    return xp.pad(beyond, 8)[np.arange(len(size))[None] + np.arange(1, 9)[:, None]].max(
        axis=0
    )


def find_pace(track: Track, trusted: Bool[Array, "sample state"]) -> Float[Array, ""]:
    """How far the states move in a sample, in standard deviations, up to 1.

    Noise adds as much to the mean square change over one lag as over twice that lag, so
    the difference of the two, where it is clear, is the signal's.
    """
    xp = namespace(track, trusted)
    lags = [
        4**k * j
        for k in range(6)
        for j in (1, 2)
        if 4**k * j < len(trusted) / track.lanes
    ]
    squares = []
    for lag in lags:
        changes, pairs = _changes(track.values, trusted, track.linked, lag)
        squares.append(ratio((changes**2 * pairs).sum(), pairs.sum()))
    growth = xp.diff(xp.stack(squares))
    speed = xp.where(growth > 0.1, growth / (3 * np.square(lags[:-1])), 0).max()
    return xp.clip(xp.sqrt(xp.where(speed > 0, speed, squares[0])), 1e-4, 1)


def _changes(values: Array, present: Array, linked: Array, lag: int) -> tuple:
    """The sizes of up to 4,096 changes over `lag` samples, and which exist."""
    xp = namespace(values, present, linked)
    rows = np.arange(0, len(values) - lag, -(-len(values) // 4096))
    unbroken = nearest(~linked)[1][rows] >= rows + lag
    pairs = present[rows] & present[rows + lag] & unbroken[:, None]
    return xp.abs(values[rows + lag] - values[rows]), pairs


def _bounds(track: Track) -> tuple[Array, Array]:
    """The first and last samples that each is linked to."""
    xp = namespace(track)
    return nearest(~xp.roll(track.linked, 1))[0], nearest(~track.linked)[1]


def _bridge(track: Track, known: Bool[Array, "sample state"]) -> tuple[Array, Array]:
    """The values with lines across their gaps, and the samples that each line spans."""
    xp = namespace(track, known)
    (before, after), (first, last) = nearest(known), _bounds(track)
    enclosed = (before >= first[:, None]) & (after <= last[:, None])
    spans = xp.where(enclosed, after - before, xp.inf)
    nearer = xp.where((before >= first[:, None]) | (after == len(known)), before, after)
    before, after = (
        xp.where(enclosed, end, xp.maximum(nearer, 0)) for end in (before, after)
    )
    share = ratio(
        track.ts[:, None] - track.ts[before], track.ts[after] - track.ts[before]
    )
    left, right = (xp.take_along_axis(track.values, end, 0) for end in (before, after))
    return left + share * (right - left), spans


def _spikes(values: Array, track: Track, noise: Array) -> Bool[Array, "sample state"]:
    """Values far from the median of their neighbours, for the local rate of change."""
    xp = namespace(values, track)
    first, last = _bounds(track)
    rows = np.arange(len(values))[None] + np.arange(-3, 4)[:, None]
    near = values[xp.clip(rows, first[None], last[None])]
    middle = xp.sort(near[1:-1], axis=0)[2]
    step = xp.sort(xp.abs(xp.diff(near, axis=0)), axis=0)[3]
    return xp.abs(values - middle) > 4 * (step + noise[None]) + 1e-3
