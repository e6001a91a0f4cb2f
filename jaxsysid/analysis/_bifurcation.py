"""Bifurcation diagrams."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from ..core import (
    Map,
    Status,
    as_count,
    as_inexact,
    is_traced,
    namespace,
    progress,
    require_memory,
    round_up,
    settle,
    under_jit,
)
from ..systems._control import Tolerance
from ..systems._dop853 import dense_step
from ._arguments import (
    BAD_START,
    Course,
    position,
    read_budget,
    read_course,
    read_family,
    read_number,
    read_tolerance,
    state_names,
)
from ._lanes import Family, Lanes, Stepper, flatten, lane_rule, unflatten

Section = Callable[[Array, Array], Array]

# An orbit that grows by this factor in each half of the kept span is escaping.
_GROWTH = 30
_BISECTIONS = 36


class Diagram(eqx.Module):
    """The long-run behaviour of a system at each value of a parameter.

    Attributes:
        values: The parameter's values.
        states: The last states of a map, or of a flow at its maxima or on its section,
            in order of time. NaN fills the rest of a row, and the row of a failed run.
        escaped: Whether the orbit went to infinity.
        stalled: Whether its steps became too short to finish within `max_steps`.
        variable: The position in `names` of the variable that `points` holds.
    """

    values: Float[Array, " value"]
    states: Inexact[Array, "value point state"]
    escaped: Bool[Array, " value"]
    stalled: Bool[Array, " value"]
    status: Status
    names: tuple[str, ...] = eqx.field(static=True)
    variable: int = eqx.field(static=True)

    @property
    def points(self) -> Inexact[Array, "value point"]:
        """What the diagram shows: one variable of `states`."""
        return self.states[..., self.variable]

    def __str__(self) -> str:
        if is_traced(self) or self.values.ndim > 1:
            return repr(self)
        return (
            f"Bifurcation diagram of {self.names[self.variable]} at {len(self.values)} "
            f"values from {self.values[0]:.6g} to {self.values[-1]:.6g}: "
            f"{np.isfinite(self.points).sum():,} points; {self.escaped.sum()} runs "
            f"escaped and {self.stalled.sum()} stalled"
        )


class _Sweep(NamedTuple):
    family: Family
    course: Course
    discrete: bool
    section: Section | None
    variable: int
    points: int
    transient: ArrayLike
    tolerance: Tolerance
    max_steps: Array


def bifurcation(
    family: Family,
    values: Any,
    x0: Any,
    ts: Any,
    *,
    variable: str | int = 0,
    section: Section | None = None,
    points: int = 200,
    transient: float = 0.5,
    rtol: float = 1e-8,
    atol: float = 0,
    max_steps: int = 10**6,
) -> Diagram:
    """Where the orbit from `x0` ends up, for each of a parameter's `values`.

    A map gives its last states. A flow gives its states at the last maxima of
    `variable`, or its final state if it has come to rest. They are found on the
    solver's own interpolant, so their accuracy does not depend on `ts`.

    >>> from jaxsysid.systems import Logistic
    >>> diagram = bifurcation(Logistic, [2.5, 3.2, 4.1], 0.3, [0, 500], points=2)
    >>> np.sort(diagram.points).round(4).tolist(), diagram.escaped.tolist()
    ([[0.6, 0.6], [0.513, 0.7995], [nan, nan]], [False, False, True])

    Args:
        family: A function from a value to a system.
        values: The values. Memory beyond the result does not grow with their number.
        x0: The first state of every run.
        ts: Times, of which the first and the last set the span.
        variable: The name or position of the variable to show.
        section: For a flow, a function `(t, x)`. The states at which it rises through 0
            are kept in place of maxima: a Poincaré section.
        points: The most states to keep from each run.
        transient: The share of the span in which nothing is kept.
        rtol, atol: The error of a flow's steps, as for `simulate`.
        max_steps: A run is given up once its pace shows that it needs more steps.
    """
    values = _read_values(values)
    family, system = read_family(family, values[0])
    discrete = isinstance(system, Map)
    course = read_course(x0, ts, discrete)
    names = state_names(system, course.x0)
    if section is not None and (discrete or not callable(section)):
        raise TypeError("`section` is for a flow, and must be a function `(t, x)`.")
    transient = read_number(transient, "transient")
    if not is_traced(transient) and not 0 <= transient < 1:
        raise ValueError(f"`transient` is a share from 0 to below 1, not {transient}.")
    sweep = _Sweep(
        family,
        course,
        discrete,
        section,
        position(variable, names, "variable"),
        as_count(points, "points", 1),
        transient,
        read_tolerance(rtol, atol),
        read_budget(max_steps, discrete),
    )
    require_memory(
        2 * len(values) * points * course.x0.nbytes,
        f"Keeping {points:,} states at each of {len(values):,} values",
        "Pass fewer `values` or `points`.",
    )
    states, escaped, stalled = _in_batches(sweep, values)
    status = Status.of({BAD_START: ~course.valid})
    return Diagram(values, states, escaped, stalled, status, names, sweep.variable)


def _read_values(values: Any) -> Any:
    values = as_inexact(values, "values")
    if values.ndim != 1 or not values.size or values.dtype.kind == "c":
        raise ValueError(
            "`values` must list real values of the parameter, as in "
            f"`np.linspace(3, 4, 500)`; it has shape {values.shape}."
        )
    if not is_traced(values) and not np.isfinite(values).all():
        raise ValueError("`values` must be finite.")
    return values


def _in_batches(sweep: _Sweep, values: Any) -> list[Any]:
    """Run as many values at once as stay in a CPU's cache, or as fill a GPU."""
    on_cpu = jax.default_backend() == "cpu"
    most = max((2**9 if on_cpu else 2**17) // max(sweep.course.x0.size, 4), 8)
    lanes = min(round_up(most), round_up(max(len(values), 8)))
    rows = np.arange(-(-len(values) // lanes) * lanes).clip(max=len(values) - 1)
    batches = values[rows.reshape(-1, lanes)]
    if is_traced(sweep, values) or under_jit():
        parts = jax.lax.map(lambda batch: _run(sweep, batch), batches)
    else:
        runs = [settle(_run(sweep, b)) for b in progress(batches, "bifurcation")]
        parts = map(namespace(runs).stack, zip(*runs, strict=True))
    return [
        namespace(part).reshape(part, (-1, *part.shape[2:]))[: len(values)]
        for part in parts
    ]


class _Record(NamedTuple):
    """The last steps with an event, each as its time, its length and its state."""

    steps: Float[Array, "lane point state+2"]
    events: Array
    level: Float[Array, " lane"]
    peaks: Float[Array, "3 lane"]  # up to the start, middle and end of the kept span


@eqx.filter_jit
def _run(sweep: _Sweep, values: Array) -> tuple[Array, Array, Array]:
    (x0, start, end, valid), lane = sweep.course, jnp.arange(len(values))
    rule = lane_rule(sweep.family, values, x0, sweep.discrete)
    stepper = Stepper(rule, sweep.discrete, sweep.tolerance)
    kept_from = start + sweep.transient * (end - start)
    marks = jnp.stack([kept_from, (kept_from + end) / 2, np.inf])[:, None]

    def level(t: Array, x: Array, rate: Array) -> Array:
        if sweep.section is None:
            return -rate[sweep.variable]
        return jax.vmap(lambda t, x: _height(sweep, t, x), in_axes=-1)(t, x)

    def note(before: Lanes, after: Lanes, record: _Record) -> tuple[Lanes, _Record]:
        height = level(after.t, after.x, after.rate)
        event = sweep.discrete | ((record.level < 0) & (height >= 0))
        event &= (after.t > before.t) & (after.t > kept_from)
        state = after.x if sweep.discrete else before.x
        row = jnp.concatenate([before.t[None], (after.t - before.t)[None], state])
        slot = jnp.where(event, record.events % sweep.points, sweep.points)
        steps = record.steps.at[lane, slot].set(row.T, mode="drop", unique_indices=True)
        size = jnp.where(before.t[None] <= marks, jnp.abs(after.x).max(axis=0)[None], 0)
        peaks = jnp.maximum(record.peaks, size)
        return after, _Record(steps, record.events + event, height, peaks)

    first = jnp.where(valid, flatten(x0), np.nan)
    lanes = stepper.launch(start, jnp.tile(first[:, None], (1, len(values))))
    blank = jnp.full((len(values), sweep.points, len(first) + 2), np.nan)
    peaks = jnp.full((3, len(values)), jnp.abs(first).max())
    record = _Record(blank, 0 * lane, level(lanes.t, lanes.x, lanes.rate), peaks)
    lanes, record, stalled = stepper.run_until(
        end, sweep.max_steps, lanes, record, note
    )

    oldest = jnp.where(record.events > sweep.points, record.events, 0)[:, None]
    order = (oldest + jnp.arange(sweep.points)[None]) % sweep.points
    steps = record.steps[lane[:, None], order]
    states = steps[..., 2:]
    if not sweep.discrete:
        count = jnp.minimum(record.events.max(), sweep.points)
        states = _locate(stepper, level, steps.transpose(1, 2, 0), count)
        resting = (record.events == 0)[:, None] & (sweep.section is None)
        states = states.at[:, 0].set(jnp.where(resting, lanes.x.T, states[:, 0]))
    growing = (record.peaks[1:] > _GROWTH * record.peaks[:-1]).all(axis=0)
    escaped = (~lanes.alive & ~stalled) | growing
    states = jnp.where((escaped | stalled)[:, None, None], np.nan, states)
    restore = jax.vmap(jax.vmap(lambda x: unflatten(x, x0).ravel()))
    return restore(states), escaped, stalled & ~escaped


def _height(sweep: _Sweep, t: Array, x: Array) -> Array:
    assert sweep.section is not None
    height = jnp.asarray(sweep.section(t, unflatten(x, sweep.course.x0)), float)
    if height.size != 1:
        raise ValueError(f"`section` must return one number, not shape {height.shape}.")
    return height.reshape(())


def _locate(
    stepper: Stepper,
    level: Callable[[Array, Array, Array], Array],
    steps: Float[Array, "point state+2 lane"],
    count: Array,
) -> Float[Array, "lane point state"]:
    """The states at which `level` rises through 0 within the first `count` steps."""

    def locate(index: Array, states: Array) -> Array:
        t, length, x = jnp.split(steps[index], [1, 2])
        state_at = dense_step(stepper.field, t, length, x)

        def halve(_: Array, search: tuple) -> tuple:
            t, reach, _ = search
            x = state_at(t)
            below = level(t[0], x, stepper.field(t, x))[None] < 0
            return t + jnp.where(below, reach, -reach), reach / 2, x

        search = t + length / 2, length / 4, x
        return states.at[index].set(jax.lax.fori_loop(0, _BISECTIONS, halve, search)[2])

    return jax.lax.fori_loop(0, count, locate, steps[:, 2:]).transpose(2, 0, 1)
