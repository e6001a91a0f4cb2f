"""Many orbits stepped side by side, each with its own time and step.

Lanes are the last axis of every array, so the arithmetic of a step vectorises however
small the state. A lane that fails is switched off, and the others never notice.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from ..equations import FlowModel
from ..systems._control import Tolerance, scaled_error
from ..systems._dop853 import bare_step
from ..systems._problem import as_real, from_real, pose

Family = Callable[[Any], Any]
Rule = Callable[[Float[Array, " lane"], Float[Array, "state lane"]], Array]

_EPSILON = float(np.finfo(np.float64).eps)
# Refusals in a row that show an error to be rounding noise, which no step can cure.
_PATIENCE = 4
# Steps of the least length in a row that a jump in the rate can need.
_JUMP_STEPS = 4
_MOST_UNROLLED = 64


class Lanes(NamedTuple):
    """Orbits on their way.

    Attributes:
        rate: The rule at `t` and `x`.
        alive: False once the state has blown up; `t` and `x` are then the last good.
        noisy: Whether errors within the rounding of the largest variable may pass.
    """

    t: Float[Array, " lane"]
    x: Float[Array, "state lane"]
    rate: Float[Array, "state lane"]
    step: Float[Array, " lane"]
    alive: Bool[Array, " lane"]
    noisy: Bool[Array, " lane"]
    refusals: Int[Array, " lane"]
    least_steps: Int[Array, " lane"]


class Stepper(NamedTuple):
    """A map, or DOP853 with each variable judged against its own size."""

    rule: Rule
    discrete: bool
    tolerance: Tolerance

    def launch(self, t: Array, x: Float[Array, "state lane"]) -> Lanes:
        """Lanes at these states, with steps that change them by about a hundredth."""
        t = jnp.broadcast_to(t, x.shape[1:]).astype(float)
        rate, zero = self.rule(t, x), jnp.zeros(t.shape, int)
        time_scale = jnp.abs(x).max(axis=0) / jnp.abs(rate).max(axis=0)
        step = jnp.where((time_scale > 0) & (time_scale < np.inf), time_scale / 100, 1)
        alive = jnp.isfinite(x).all(axis=0)
        return Lanes(t, x, rate, step, alive, zero > 0, zero, zero)

    def advance(self, lanes: Lanes, longest: Any = np.inf) -> Lanes:
        """Try a step of at most `longest` in each lane; where that is 0, stay."""
        going = lanes.alive & (longest > 0)
        if not self.discrete:
            return self._integrate(lanes, going, jnp.minimum(lanes.step, longest))
        moved = going & jnp.isfinite(lanes.rate).all(axis=0)
        t, x = lanes.t + moved, jnp.where(moved[None], lanes.rate, lanes.x)
        alive = lanes.alive & (moved | ~going)
        return lanes._replace(t=t, x=x, rate=self.rule(t, x), alive=alive)

    def field(self, t: Float[Array, "1 lane"], x: Array) -> Array:
        """The rule, for times that broadcast against the states."""
        return self.rule(t[0], x)

    def _integrate(self, lanes: Lanes, going: Array, step: Array) -> Lanes:
        t, x = lanes.t, lanes.x
        x1, rate, errors = bare_step(self.field, t[None], step[None], x, lanes.rate)
        # Derivatives are those of the steps taken, with their times held fixed.
        size, errors = jax.lax.stop_gradient(
            (jnp.maximum(jnp.abs(x), jnp.abs(x1)), errors)
        )
        peak = jnp.where(lanes.noisy, size.max(axis=0), 0)
        error = scaled_error(errors, self.tolerance(size, peak[None]), axis=0)
        finite = jnp.isfinite(x1 + rate).all(axis=0) & ~jnp.isnan(error)
        error = jnp.where(finite, error, np.inf)

        # A jump in the rate is crossed by force, where time cannot be cut finer.
        least = 16 * _EPSILON * jnp.maximum(jnp.abs(t), 1e-200)
        at_least = going & (lanes.step <= least * (1 + 1e-6))
        keep = going & finite & ((error < 1) | at_least)
        eighth_root = jnp.sqrt(jnp.sqrt(jnp.sqrt(error)))  # `pow` does not vectorise
        growth = jnp.where(lanes.refusals > 0, 1, 10)
        factor = jnp.clip(0.9 / eighth_root, 0.2, growth)
        proposed = jnp.clip(step * factor, least, 1e200)
        refusals = jnp.where(keep | ~going, 0, lanes.refusals + 1)
        least_steps = jnp.where(at_least, lanes.least_steps + 1, 0)
        return Lanes(
            jnp.where(keep, t + step, t),
            jnp.where(keep[None], x1, x),
            jnp.where(keep[None], rate, lanes.rate),
            jax.lax.stop_gradient(jnp.where(going, proposed, lanes.step)),
            lanes.alive & (least_steps <= _JUMP_STEPS),
            lanes.noisy | (refusals >= _PATIENCE) | (proposed < 1e3 * least),
            refusals,
            least_steps,
        )

    def run_until(
        self,
        end: Array,
        max_steps: Array,
        lanes: Lanes,
        record: Any,
        visit: Callable[[Lanes, Lanes, Any], tuple[Lanes, Any]],
    ) -> tuple[Lanes, Any, Bool[Array, " lane"]]:
        """Step to the time `end`, with `visit(before, after, record)` at every step.

        The pace is looked at whenever the count of steps has doubled. A state that
        keeps growing as its steps keep shrinking is running away, and is not `alive`.

        Returns:
            The lanes, the record, and which lanes were given up as too slow.
        """

        def remaining(lanes: Lanes) -> Array:
            left = end - lanes.t
            return jnp.where(lanes.alive & (left > _EPSILON * jnp.abs(end)), left, 0)

        def step(state: tuple) -> tuple:
            lanes, record, peak, count = state
            lanes, record = visit(lanes, self.advance(lanes, remaining(lanes)), record)
            return lanes, record, jnp.maximum(peak, jnp.abs(lanes.x)), count + 1

        def stretch(state: tuple) -> tuple:
            before, record, old = state
            limit = jnp.maximum(2 * old.steps, 1024)
            lanes, record, peak, count = jax.lax.while_loop(
                lambda state: (state[3] < limit) & remaining(state[0]).any(),
                step,
                (before, record, old.peak, old.steps),
            )
            gained, left = lanes.t - before.t, remaining(lanes)
            growing = (peak > 1.3 * old.peak).any(axis=0)
            strikes = jnp.where(
                growing & (gained < 1.4 * old.gained), old.strikes + 1, 0
            )
            needed = count + (count - old.steps) * left / gained
            hopeless = (needed > max_steps) & (gained <= 2.2 * old.gained)
            given_up = (left > 0) & ((hopeless & (strikes == 0)) | (count >= max_steps))
            runaway = (left > 0) & (strikes >= 3)
            lanes = lanes._replace(alive=lanes.alive & ~given_up & ~runaway)
            stalled = old.stalled | (given_up & ~runaway)
            return lanes, record, _Pace(count, gained, peak, strikes, stalled)

        zero = lanes.refusals * 0
        pace = _Pace(jnp.zeros((), int), zero * 0.0, jnp.abs(lanes.x), zero, zero > 0)
        lanes, record, pace = jax.lax.while_loop(
            lambda state: remaining(state[0]).any(), stretch, (lanes, record, pace)
        )
        return lanes, record, pace.stalled


class _Pace(NamedTuple):
    steps: Int[Array, ""]
    gained: Float[Array, " lane"]  # the time covered between the last two looks
    peak: Float[Array, "state lane"]
    strikes: Int[Array, " lane"]
    stalled: Bool[Array, " lane"]


def flatten(x: Inexact[Array, "..."]) -> Float[Array, " state"]:
    """A state as a real vector: a complex one is its real parts, then its imaginary."""
    return as_real(x).ravel()


def unflatten(vector: Float[Array, " state"], like: Any) -> Inexact[Array, "..."]:
    """The inverse of `flatten`, for states of the shape and type of `like`."""
    return from_real(vector.reshape(jax.eval_shape(as_real, like).shape), like)


def unrolled(system: Any) -> Any:
    """`system`, or a function that is quicker in lanes if it is a small found flow."""
    if not isinstance(system, FlowModel) or len(system.terms) > _MOST_UNROLLED:
        return system

    def rate(t: Array, x: Array, u: Array | None) -> Array:
        if x.shape != (len(system.names),):
            return system(t, x, u)
        terms = enumerate(system.basis.unroll(x, u, t))
        return jnp.asarray(sum(system.coefficients[:, i] * term for i, term in terms))

    rate.names = system.names  # pyright: ignore[reportFunctionMemberAccess]
    return rate


def apply(system: Any, t: Array, x: Array, like: Any, discrete: bool) -> Array:
    """The rate or the next state of `system`, for a flattened state."""
    t = t.astype(int) if discrete else t
    problem = pose(unrolled(system), like, t[None], None, None)
    if problem.x0.size != x.size:
        raise TypeError("`system` is complex, so `x0` must be complex too.")
    return problem.rule(t, x.reshape(problem.x0.shape)).ravel()


def lane_rule(family: Family, values: Any, like: Any, discrete: bool) -> Rule:
    """The rule that follows `family(value)` in each lane; `values` has lanes last."""

    def one(value: Any, t: Array, x: Array) -> Array:
        return apply(family(value), t, x, like, discrete)

    return lambda t, x: jax.vmap(one, in_axes=-1, out_axes=-1)(values, t, x)
