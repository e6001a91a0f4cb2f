"""Leading orbits gently to new values of a parameter, and sampling where they go.

Every lane takes the same number of steps, whatever time that covers. So none waits for
another, and the work does not depend on the unit of time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...systems._control import Tolerance
from .._arguments import Course
from .._lanes import Family, Lanes, Stepper, flatten, lane_rule, unflatten

LANES, SAMPLES = 128, 1024
# Samples before the first are the early cloud, and those from the second the late one.
EARLY, LATE = SAMPLES // 2, 3 * SAMPLES // 4
# The samples' worth of steps between the ramp and the record.
_HOLD = 16
_KICK = 1e-4
# Uneven strides and last steps, so that the samples never lock to a periodic orbit.
_JITTER = np.random.default_rng(0).uniform(size=(2, SAMPLES))


class Subject(NamedTuple):
    """The systems that are studied, and what is seen of their states."""

    family: Family
    course: Course
    discrete: bool
    observe: Callable[[Array], Array] | None
    tolerance: Tolerance


class Orbits(NamedTuple):
    """For each lane a value of the parameter, a time and a state."""

    value: Float[Array, "*parameter lane"]
    t: Float[Array, " lane"]
    x: Float[Array, "state lane"]

    def at(self, lanes: Int[ArrayLike, " lane"]) -> "Orbits":
        """The orbits of these lanes."""
        return Orbits(*(part[..., lanes] for part in self))


class Visit(NamedTuple):
    """What orbits did at their new values.

    Attributes:
        samples: The observed states, and NaN after a blow-up.
        times: The time of each sample since the orbits arrived.
    """

    samples: Float[Array, "sample observed lane"]
    times: Float[Array, "sample lane"]
    arrived: Orbits
    final: Orbits


@eqx.filter_jit
def visit(
    subject: Subject, orbits: Orbits, values: Array, ramp: Any, stride: Array
) -> Visit:
    """Move to `values` in `ramp` stages of about `stride` steps, and then sample."""
    x0, start, end, _ = subject.course

    def stepper(stage: Any) -> Stepper:
        share = jnp.clip((stage + _HOLD + ramp + 1) / jnp.maximum(ramp, 1), 0, 1)
        now = values + (orbits.value - values) * (1 - share**2 * (3 - 2 * share))
        rule = lane_rule(subject.family, now, x0, subject.discrete)
        return Stepper(rule, subject.discrete, subject.tolerance)

    def look(x: Array) -> Array:
        if subject.observe is None:
            return x
        return flatten(jnp.asarray(subject.observe(unflatten(x, x0))) * 1.0)

    def run_stage(stage: Array, carry: tuple) -> tuple:
        lanes, held, arrived, samples, times = carry
        held = jnp.where(stage == -_HOLD // 2, lanes.x, held)
        x = jnp.where(stage == 0, _kick(lanes.x, held, flatten(x0)), lanes.x)
        arrived = jax.tree.map(
            lambda new, old: jnp.where(stage == 0, new, old), (lanes.t, x), arrived
        )
        here, jitter = stepper(stage), jnp.asarray(_JITTER)[:, stage % SAMPLES]
        steps = (stride * (0.5 + jitter[0]) + 0.5).astype(int)

        def step(index: Array, lanes: Lanes) -> Lanes:
            share = jnp.where(index == steps - 1, 0.1 + 0.9 * jitter[1], 1)
            return here.advance(lanes, jnp.minimum(lanes.step * share, end - start))

        lanes = lanes._replace(x=x, rate=here.rule(lanes.t, x))
        lanes = jax.lax.fori_loop(0, steps, step, lanes)
        seen = jnp.where(lanes.alive[None], jax.vmap(look, -1, -1)(lanes.x), np.nan)
        row = jnp.maximum(stage, 0)
        samples, times = samples.at[row].set(seen), times.at[row].set(lanes.t)
        return lanes, held, arrived, samples, times

    lanes = stepper(-_HOLD - ramp).launch(orbits.t, orbits.x)
    width = jax.eval_shape(look, orbits.x[:, 0]).size
    blank = (
        jnp.zeros((SAMPLES, width, len(lanes.t))),
        jnp.zeros((SAMPLES, len(lanes.t))),
    )
    first = lanes, lanes.x, (lanes.t, lanes.x), *blank
    lanes, _, (t, x), samples, times = jax.lax.fori_loop(
        jnp.where(ramp > 0, -_HOLD - ramp, 0), SAMPLES, run_stage, first
    )
    final = Orbits(values, lanes.t, jnp.where(lanes.alive[None], lanes.x, np.nan))
    return Visit(samples, times - t[None], Orbits(values, t, x), final)


def _kick(x: Array, before: Array, x0: Array) -> Array:
    """Nudge the lanes that are at rest, which would stay on an unstable point."""
    size = jnp.where(jnp.abs(x) < 1e-3 * jnp.abs(x0)[:, None], x0[:, None], x)
    resting = jnp.abs(x - before).max(axis=0) <= _KICK * jnp.abs(size).max(axis=0)
    pattern = 0.75 + 0.25 * np.cos(1.0 + np.arange(len(x0)) ** 2)
    return x + _KICK * size * pattern[:, None] * resting[None]
