"""Following an attractor along a line of parameters until it is lost.

A place is a share of the way along the line. A sweep proposes a loss, closer sweeps
bracket it, lifetimes extrapolate it, and a return journey shows that it cannot be
undone. Plain calls steer in NumPy between the compiled stages; under a transform the
same lines are traced.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from ...core import Array, iterate, namespace, settle
from .._lanes import flatten
from ._clouds import Extent, Fates, Gauge, coexist, first_extent, judge, screen
from ._lifetimes import extrapolate
from ._visit import LANES, SAMPLES, Orbits, Subject, Visit, visit

Tree = TypeVar("Tree")

NONE, INFINITY, EXTINCTION, ATTRACTOR = range(4)
MOST_SWEEPS = 24
_LANE = np.arange(LANES)
_EVEN = np.linspace(0, 1, LANES)
# Steps between samples; `ts` can ask for more.
_STRIDES = 8, 1024
_MOST_ZOOMS = 6


class Line(NamedTuple):
    """The values from `start` to `stop`, and the steps between a visit's samples."""

    subject: Subject
    start: Array
    stop: Array
    stride: Array

    def values(self, places: Array) -> Array:
        """The parameter at each lane's place."""
        start, stop = self.start[..., None], self.stop[..., None]
        return start + (stop - start) * places.reshape(*[1] * self.start.ndim, -1)

    def visit(self, orbits: Orbits, values: Array, ramp: int, longer: int = 1) -> Visit:
        """Lead `orbits` to `values` over `ramp` samples' worth of steps."""
        xp = namespace(self)
        stride = xp.asarray(self.stride * longer)
        return settle(visit(self.subject, orbits, values, np.asarray(ramp), stride))


class Foothold(NamedTuple):
    """A place that the attractor reaches, with one orbit on it in every lane."""

    place: Array
    orbits: Orbits
    extent: Extent


class Sweep(NamedTuple):
    """Orbits at `places`, of which those before the lane `first` kept the attractor."""

    places: Array
    orbits: Orbits
    first: Array
    gauge: Gauge

    def before(self, place: Array) -> Orbits:
        """In every lane, the last sound orbit up to `place`."""
        sound = (self.places <= place) & (self.first > _LANE)
        return self.orbits.at((sound.sum() - 1).clip(0) + 0 * _LANE)


class Zoom(NamedTuple):
    """Runs about a loss.

    Attributes:
        edge: The nearest place at which a run has been lost.
        width: How far past that the transients stay long.
    """

    places: Array
    fates: Fates
    final: Orbits
    edge: Array
    width: Array
    settled: Array
    rounds: Array


class Loss(NamedTuple):
    """Where the attractor is lost: at `place`, and surely between `safe` and `edge`."""

    kind: Array
    place: Array
    safe: Array
    edge: Array
    power: Array
    places: Array
    lifetimes: Array
    lost: Array


class Finding(NamedTuple):
    """The end of a search. `foothold` is as far as it has come."""

    loss: Loss
    sweep: Sweep
    foothold: Foothold
    done: Array
    sweeps: Array


def begin(subject: Subject, start: Array) -> tuple[Foothold, Array, Array]:
    """The attractor that `x0` leads to, the stride, and whether there is an attractor.

    The stride makes a visit last at least as long as the course.
    """
    x0, t, end, _ = subject.course
    xp, stride = namespace(subject, start), np.asarray(_STRIDES[0])
    first = Orbits(start, t, settle(_flatten(x0)))
    orbits = Orbits(*(xp.repeat(part[..., None], LANES, axis=-1) for part in first))
    line = Line(subject, start, start, stride)
    seen = line.visit(orbits, orbits.value, 0)
    repeats = xp.ceil((end - t) / xp.maximum(seen.times[-1, 0], 1e-300))
    repeats = xp.where(xp.isfinite(seen.samples[-1, :, 0]).all(), repeats, 1)
    stride = xp.clip(stride * xp.nan_to_num(repeats), *_STRIDES).astype(int)
    seen = _when(
        stride > _STRIDES[0],
        lambda: line._replace(stride=stride).visit(orbits, orbits.value, 0),
        seen,
    )
    samples = seen.samples[..., 0]
    early, late = (abs(part).max() for part in (samples[: SAMPLES // 2], samples[-1]))
    extent = settle(first_extent(samples))
    foothold = Foothold(np.zeros(()), seen.final, extent)
    return foothold, stride, late <= 1.5 * early


def lead(subject: Subject, start: Array, stop: Array) -> tuple[Orbits, Array]:
    """Orbits that were led from the attractor at `start`, and whether there was one."""
    foothold, stride, sound = begin(subject, start)
    line = Line(subject, start, stop, stride)
    return line.visit(foothold.orbits, line.values(1 + 0 * _EVEN), SAMPLES).final, sound


def follow(line: Line, foothold: Foothold, sound: Array, thorough: bool) -> Finding:
    """The first loss on the line. If `thorough`, rare losses are sought for longer."""
    xp = namespace(line, foothold)

    def advance(finding: Finding) -> Finding:
        origin = finding.foothold
        places = origin.place + (1 - origin.place) * _EVEN**2
        seen = line.visit(origin.orbits, line.values(places), SAMPLES // 2)
        sweep = Sweep(
            places, seen.arrived, *settle(screen(seen.samples, origin.extent))
        )
        # Transients just before the end of the line may be long, and have few lanes.
        near_end = LANES - 4
        onward = Foothold(
            places[near_end], seen.final.at(near_end + 0 * _LANE), sweep.gauge.extent
        )
        clear = finding.loss, onward
        suspect = sweep.first < LANES
        loss, onward = _when(suspect, lambda: _examine(line, sweep, thorough), clear)
        finished = ~suspect & ((origin.place > 0.9) | (not thorough))
        done = finished | (loss.kind != NONE)
        return Finding(loss, sweep, onward, done, finding.sweeps + 1)

    gauge = Gauge(foothold.extent, foothold.extent.low, foothold.place)
    sweep = Sweep(_EVEN, foothold.orbits, np.asarray(LANES), gauge)
    first = Finding(_no_loss(), sweep, foothold, ~xp.asarray(sound), np.zeros((), int))
    return iterate(lambda f: ~f.done & (f.sweeps < MOST_SWEEPS), advance, first)


def probe(
    line: Line, sweep: Sweep, near: Array, far: Array, longer: int = 1, aside: Any = 0
) -> tuple[Array, Fates, Orbits]:
    """Run lanes evenly from `near` to `far`, from a sound orbit before them all.

    Args:
        aside: What is added to each lane's value, to move it off the line.
    """
    near, far = (namespace(end).clip(end, 0, 1) for end in (near, far))
    places = near + (far - near) * _EVEN
    values = line.values(places) + aside
    seen = line.visit(sweep.before(near), values, SAMPLES // 16, longer)
    return places, settle(judge(seen, sweep.gauge)), seen.final


def _examine(line: Line, sweep: Sweep, thorough: bool) -> tuple[Loss, Foothold]:
    """The loss that a sweep suspects, or else the foothold from which to go on."""
    xp = namespace(line, sweep)
    near, far = (sweep.places[xp.maximum(sweep.first + i, 0)] for i in (-3, 0))
    far = xp.maximum(far, sweep.places[1])
    start = _zoom(line, sweep, near, far, np.asarray(np.inf), np.zeros((), int))
    lost = start.fates.lost
    lane = xp.where(lost.any(), xp.maximum(lost.argmax(), 1), LANES - 1) + 0 * _LANE
    onward = Foothold(start.places[lane[0]], start.final.at(lane), sweep.gauge.extent)

    def closer(old: Zoom) -> Zoom:
        near, far = old.edge - old.width, old.edge + 2 * old.width
        return _zoom(line, sweep, near, far, old.edge, old.rounds)

    def locate() -> Loss:
        zoom = iterate(lambda z: ~z.settled & (z.rounds < _MOST_ZOOMS), closer, start)
        return _conclude(line, sweep, zoom, thorough)

    return _when(lost.any(), locate, _no_loss()), onward


def _zoom(
    line: Line, sweep: Sweep, near: Array, far: Array, edge: Array, rounds: Array
) -> Zoom:
    places, fates, final = probe(line, sweep, near, far)
    xp, spacing = namespace(places, fates), places[1] - places[0]
    edge = xp.minimum(edge, xp.where(fates.lost, places, np.inf).min())
    past = places >= edge
    lingering = (past & fates.lingered).sum()
    open_ended = (lingering > 0.7 * past.sum()) & (places[-1] < 1)
    width = spacing * (lingering + 1) * xp.where(open_ended, 3, 1)
    enclosed = ((~past).sum() > LANES // 10) | (places[0] <= 0)
    settled = ~open_ended & enclosed & (lingering > LANES // 10)
    return Zoom(places, fates, final, edge, width, settled, rounds + 1)


def _conclude(line: Line, sweep: Sweep, zoom: Zoom, thorough: bool) -> Loss:
    xp, fates, longer = namespace(line, zoom), zoom.fates, 1 + 3 * thorough

    def watch(old: Loss, reach: Array, longer: int) -> Loss:
        """Add longer runs about the edge to the latest, and extrapolate from both."""
        new, fate, _ = probe(line, sweep, old.edge - reach, old.edge + reach, longer)
        places, lifetimes, lost = (
            xp.concatenate([earlier[LANES:], later])
            for earlier, later in zip(
                old[-3:], (new, fate.lifetimes, fate.lost), strict=True
            )
        )
        edge = xp.minimum(old.edge, xp.where(lost, places, np.inf).min())
        # A run that was lost on arrival lived through part of the ramp.
        padded = lifetimes + fates.lifetimes.max() / 128 + 1e-300
        distances, used = (places - edge) / zoom.width, places <= old.edge + 3 * reach
        *offsets, power = settle(extrapolate(distances, padded, lost, used))
        place, safe = (xp.maximum(edge - zoom.width * offset, 0) for offset in offsets)
        return Loss(old.kind, place, safe, edge, power, places, lifetimes, lost)

    runs = (xp.tile(part, 2) for part in (zoom.places, fates.lifetimes, fates.lost))
    first = Loss(np.asarray(NONE), zoom.edge, zoom.edge, zoom.edge, np.ones(()), *runs)
    rough = watch(first, zoom.width / 3, longer)
    vague = rough.edge - rough.safe > 0.02 * rough.edge
    loss = _when(vague, lambda: watch(rough, zoom.width / 8, 4 * longer), rough)

    def mostly(flags: Array) -> Array:
        return 2 * (flags & fates.lost).sum() > fates.lost.sum()

    kind = xp.where(mostly(fates.extinct), EXTINCTION, ATTRACTOR)
    kind = xp.where(mostly(fates.escaped), INFINITY, kind)
    lasting = _when(
        kind == ATTRACTOR,
        lambda: _irreversible(line, sweep, zoom, loss.place),
        np.True_,
    )
    return loss._replace(kind=xp.where(lasting & loss.lost.any(), kind, NONE))


def _irreversible(line: Line, sweep: Sweep, zoom: Zoom, place: Array) -> Array:
    """Whether lost orbits that are led back to `place` stay away from the attractor.

    After a continuous change that only looked sudden, they come back.
    """
    xp, lost, half = namespace(line, zoom), zoom.fates.lost, LANES // 2
    order = xp.argsort(~lost, stable=True)
    returning = order[(_LANE * lost.sum() // half) % xp.maximum(lost.sum(), 1)]
    orbits = jax.tree.map(
        lambda home, away: xp.concatenate([home[..., :half], away[..., :half]], -1),
        sweep.before(place - zoom.width),
        zoom.final.at(returning),
    )
    seen = line.visit(orbits, line.values(place + 0 * _EVEN), SAMPLES // 4)
    gap = xp.median(zoom.fates.gaps[returning])
    return settle(coexist(seen.samples, sweep.gauge, 0.4 * gap))


def _no_loss() -> Loss:
    nan, runs = np.full((), np.nan), np.full(2 * LANES, np.nan)
    return Loss(np.asarray(NONE), nan, nan, nan, nan, runs, runs, runs > 0)


def _when(condition: Any, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if `condition` holds."""
    state = condition, otherwise
    return iterate(lambda s: s[0], lambda s: (s[0] & False, compute()), state)[1]


_flatten = jax.jit(flatten)
