"""Running the system across each link, with its derivatives."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import is_traced, namespace, settle
from ...systems._problem import interpolate
from ._parameters import Family
from ._record import Links, Record, find_links, spread_of, time_scale, wrapped

_TOLERANCE = 1e-9  # of a step, in units of each state's spread
_SHORTEST_STEP = 1e-4  # of a link
_MOST_STEPS = 4096
_RUNAWAY = 1e8
# Links are run in batches, each of which waits for its slowest member.
_BATCH_ENTRIES = 2**16
# Time scales after which a guess of the unmeasured states starts afresh.
_MEMORY = 20


class Point(NamedTuple):
    """The unknowns: the parameters' changes, and every state in units of its spread."""

    changes: Float[Array, " parameter"]
    states: Float[Array, "sample state"]


class Shots(NamedTuple):
    """How far each run lands from the next state, and how its landing point moves.

    The derivatives are in the state that it left, and then in the parameters.
    """

    defects: Float[Array, "sample state"]
    derivatives: Float[Array, "sample state _"]

    @property
    def growth(self) -> Float[Array, ""]:
        """The log of the most by which a free run magnifies an error in its start."""
        size = self.defects.shape[1]
        start = np.sqrt(np.arange(1, size + 1) / size)  # in no special direction

        def step(carry: tuple, slopes: Array) -> tuple:
            error = (slopes * carry[0][None]).sum(axis=1)
            factor = _largest(error)
            total = jnp.maximum(carry[1] + jnp.log(factor), 0)
            return (jnp.where(factor > 0, error / factor, start), total), total

        return jax.lax.scan(step, (start, 0.0), self.derivatives[..., :size])[1].max()


@final
class Problem(eqx.Module):
    """A family of systems and a record, with the spread of each state as its unit.

    Attributes:
        conditions: The measurements, less those that only set where a run starts.
        usual_step: The median time between samples.
        pace: The record's `time_scale`.
        rigid: Whether every path is a free run. So it is for an input-output map whose
            free run is already near the data: elastic joints would reward it for an
            unstable pole, through which a path can anticipate the measurements.
    """

    family: Family
    record: Record
    links: Links
    scale: Float[Array, " state"]
    conditions: Int[Array, ""]
    usual_step: Float[Array, ""]
    pace: Float[Array, ""]
    rigid: Bool[Array, ""]

    def errors(
        self, states: Float[Array, "sample state"]
    ) -> Float[Array, "sample state"]:
        """The states less their measurements, and 0 where there are none."""
        values = self.record.values / self.scale[None]
        return namespace(values, states).where(values == values, states - values, 0)


def pose(family: Family, record: Record) -> tuple[Problem, Point]:
    """The problem, and the point to start from."""
    xp, pace = namespace(family, record), time_scale(record)
    links, usual_step = find_links(record, pace)
    states, missing = record.values, xp.isnan(record.values)
    if is_traced(missing) or missing.any():
        states = settle(_guess_states(family, record, links, pace))
    scale = spread_of(xp.where(missing.all(axis=0)[None], states, record.values))
    reached = xp.roll(links.joined, 1)
    conditions = (~missing & (links.joined | reached)[:, None]).sum()
    conditions -= len(scale) * (links.joined & ~reached).sum()
    problem = Problem(
        family, record, links, scale, conditions, usual_step, pace, xp.asarray(False)
    )
    point = Point(xp.zeros(len(family.slots)), states / scale[None])
    if record.driven:
        errors = problem.errors(settle(run_freely(problem, point)).states)
        near = (xp.minimum(xp.abs(errors), 1e3) ** 2).sum() < (~missing).sum()
        problem = dataclasses.replace(problem, rigid=near)
    return problem, point


@jax.jit
def run_freely(problem: Problem, point: Point) -> Point:
    """`point` with a map's states replaced by a free run of each stretch."""
    system, scale = problem.family(point.changes), problem.scale

    def step(carry: tuple, given: tuple) -> tuple:
        link, state = given
        state = jnp.where(carry[0], carry[1], state)
        following = _evaluate(system, problem.record, link, 0, state * scale) / scale
        return (link.joined, following), state

    first = False, point.states[0]
    return point._replace(
        states=jax.lax.scan(step, first, (problem.links, point.states))[1]
    )


def _evaluate(system: Any, record: Record, link: Links, share: Any, x: Array) -> Array:
    """The system's answer at the real state `x`, a `share` of the way along a link."""
    t, u = link.start + share * link.step, None
    if record.form.discrete:
        t, u = link.start.astype(int), link.inputs.ravel() if link.inputs.size else None
    elif link.inputs.size:
        u = interpolate(link.times, link.inputs, t)
    state = jax.lax.complex(*jnp.split(x, 2)) if record.is_complex else x
    answer = jnp.asarray(system(t, state, u))
    if answer.size != state.size or (
        jnp.iscomplexobj(answer) and not record.is_complex
    ):
        raise ValueError(
            f"`model` returns {answer.size} {answer.dtype} values for a state of "
            f"{state.size} {state.dtype} values. Give `data` a column of NaN for each "
            "state that was not measured, and make it complex if the states are."
        )
    answer = answer.ravel()
    return jnp.concatenate([answer.real, answer.imag]) if record.is_complex else answer


def shoot(problem: Problem, point: Point) -> Shots:
    """Run from every state to the time of the next."""
    record, scale, size = problem.record, problem.scale, len(problem.scale)

    def across(link: Links, state: Array) -> Array:
        """The change of state, beside its derivatives."""

        def answer(share: Any, state: Array, changes: Array) -> tuple[Array, Array]:
            value = _evaluate(
                problem.family(changes), record, link, share, state * scale
            )
            return value / scale, value / scale

        # Reverse mode takes one pass a state, however many parameters there are.
        linearised = jax.jacrev(answer, argnums=(1, 2), has_aux=True)
        if record.form.discrete:
            slopes, value = linearised(0, state, point.changes)
            return jnp.column_stack([value - state, *slopes])

        def rates(share: Any, run: Array) -> Array:
            (slope, push), value = linearised(share, state + run[:, 0], point.changes)
            carried = (slope[:, :, None] * run[None, :, 1:]).sum(axis=1)
            pushes = jnp.pad(push, ((0, 0), (size, 0)))
            return jnp.column_stack([value, carried + pushes])

        def norm(errors: Array) -> Array:
            return jnp.maximum(
                _largest(errors[:, 0]), 1e-4 * _largest(errors[:, 1 : 1 + size])
            )

        start = np.eye(size, 1 + size + len(point.changes), 1)
        return _integrate(rates, link, start, norm)

    width = size * (1 + size + len(point.changes))
    ends = _in_batches(across, (problem.links, point.states), _BATCH_ENTRIES // width)
    ends = jnp.where(problem.links.joined[:, None, None], ends, 0)
    defects = (jnp.roll(point.states, -1, axis=0) - point.states) - ends[..., 0]
    defects = wrapped(defects * scale[None], record) / scale[None]
    return Shots(jnp.where(problem.links.joined[:, None], defects, 0), ends[..., 1:])


@jax.jit
def _guess_states(family: Family, record: Record, links: Links, pace: Array) -> Array:
    """Fill the holes from a run of the given system that every measurement corrects."""
    values = record.values
    hidden, spread = jnp.isnan(values).all(axis=0), spread_of(values)
    low, high = (
        jnp.nanmin(values, axis=0) - spread,
        jnp.nanmax(values, axis=0) + spread,
    )
    system = family(jnp.zeros(len(family.slots)))
    rows = np.arange(len(values)) - record.first
    fresh = (rows % (_MEMORY * jnp.maximum(pace, 5)) == 0)[:, None] & hidden[None]

    def run(start: Array) -> Array:
        start = jnp.where(hidden, start, jnp.nanmean(values, axis=0))

        def step(state: Array, given: tuple) -> tuple[Array, Array]:
            link, value, fresh = given
            state = jnp.where(hidden, state, jnp.clip(state, low, high))
            state = jnp.where(fresh | ~jnp.isfinite(state), start, state)
            state = jnp.where(jnp.isnan(value), state, value)
            units = jnp.where(hidden, np.inf, spread)
            following = _advance(system, record, link, state, units)
            return jnp.where(link.joined, following, np.nan), state

        return jax.lax.scan(step, start, (links, values, fresh))[1]

    def fill() -> Array:
        if record.guess is not None:
            return run(record.guess)
        # Zero has no units, so is tried first; but a population, say, would stay there.
        typical = jnp.sqrt(jnp.nanmean(values**2))
        first, second = jax.lax.map(
            run, jnp.outer(np.arange(2), jnp.full_like(spread, typical))
        )
        return jnp.where((hidden & (first == 0).all(axis=0)).any(), second, first)

    return jax.lax.cond(jnp.isnan(values).any(), fill, lambda: values)


def _advance(
    system: Any, record: Record, link: Links, state: Array, units: Array
) -> Array:
    """The next state, to the accuracy that a guess needs."""
    if record.form.discrete:
        return _evaluate(system, record, link, 0, state)

    def rates(share: Any, change: Array) -> Array:
        return _evaluate(system, record, link, share, state + change)

    def norm(errors: Array) -> Array:
        return 1e-5 * _largest(errors / units)

    return state + _integrate(rates, link, np.zeros(len(state)), norm)


def _largest(values: Array) -> Array:
    return jnp.abs(values).max()


def _integrate(rates: Callable, link: Links, start: Any, norm: Callable) -> Array:
    """The solution at the end of the link, or NaN if it is not reached."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(
            lambda share, y, _: jnp.where(link.joined, link.step * rates(share, y), 0)
        ),
        diffrax.Tsit5(),
        t0=0.0,
        t1=1.0,
        dt0=1.0,
        y0=start,
        stepsize_controller=diffrax.PIDController(
            rtol=0, atol=_TOLERANCE, norm=norm, dtmin=_SHORTEST_STEP, force_dtmin=True
        ),
        event=diffrax.Event(lambda t, y, args, **_: ~(norm(y) < _RUNAWAY)),
        adjoint=diffrax.ForwardMode(),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    reached = solution.result == diffrax.RESULTS.successful
    return jnp.where(reached, solution.ys[0], np.nan)  # pyright: ignore[reportOptionalSubscript]


def _in_batches(function: Callable, arguments: tuple, most: int) -> Array:
    """`vmap` in equal batches. A batch of another size would be compiled again."""
    count = len(arguments[-1])
    batches = -(-count // max(most, 16))
    rows = np.minimum(np.arange(-(-count // batches) * batches), count - 1)
    batched = jax.tree.map(lambda part: part[rows.reshape(batches, -1)], arguments)
    results = jax.lax.map(lambda batch: jax.vmap(function)(*batch), batched)
    return results.reshape(-1, *results.shape[2:])[:count]
