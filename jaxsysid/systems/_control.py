"""Choosing steps in any units, and noticing when a run cannot go on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ._dop853 import ErrorPair

_EPSILON = float(np.finfo(np.float64).eps)
_TINY = 1e-290
# Refusals in a row that show an error to be rounding noise, which no step can cure.
_PATIENCE = 4
# Steps of the least length in a row that a jump in the rate can need.
_JUMP_STEPS = 4
# Steps between looks at the pace of the run.
_WINDOW = 2**14


class Tolerance(eqx.Module):
    """The error allowed in one step, for each variable."""

    rtol: Float[Array, ""]
    atol: Float[Array, "*#state"]

    def __call__(
        self, size: Float[Array, "*state"], peak: Any
    ) -> Float[Array, "*state"]:
        """At this `size`, allowing for the rounding of a variable as big as `peak`."""
        atol = jnp.broadcast_to(self.atol, size.shape)
        return atol + (self.rtol + _EPSILON) * size + 16 * _EPSILON * peak + _TINY


class Progress(NamedTuple):
    """What the controller remembers."""

    step: Float[Array, ""]  # as proposed, before it is cut short at a sample
    peak: Float[Array, ""]  # the largest value of any variable so far
    noisy: Bool[Array, ""]
    refusals: Int[Array, ""]
    least_steps: Int[Array, ""]
    steps: Int[Array, ""]
    marks: Float[Array, "2"]  # the times at the last two looks
    stalled: Bool[Array, ""]


def _rms(x: Array, axis: int | None = None) -> Array:
    return jnp.sqrt(jnp.mean(x**2, axis=axis))


def scaled_error(
    error: Array | ErrorPair, allowed: Array, axis: int | None = None
) -> Array:
    """The root mean square of a step's error, in units of what is `allowed`."""
    if not isinstance(error, ErrorPair):
        return _rms(error / allowed, axis)
    fifth, third = (_rms(part / allowed, axis) for part in error)
    return jnp.where(fifth == 0, 0, fifth * (fifth / jnp.hypot(fifth, third / 10)))


def first_step(ts: Array, x0: Array, rate: Array, tolerance: Tolerance) -> Array:
    """A step over which the state changes by a hundredth, measured in tolerances."""
    allowed = tolerance(jnp.abs(x0), 0)
    pace = _rms(jnp.where(x0 == 0, 0, rate / allowed)) / _rms(x0 / allowed)
    return jnp.minimum(ts[1], jnp.maximum(0.01 / jnp.fmax(pace, 1), _EPSILON))


def linearised_step(field: Callable[[Array], Array], x0: Array) -> Float[Array, ""]:
    """A step that resolves small departures from `x0`, by power iteration.

    A state at rest shows no error with any step, but its derivatives do move.
    """

    def stretch(vector: Array, _: None) -> tuple[Array, Array]:
        _, image = jax.jvp(field, (x0,), (vector,))
        length = jnp.abs(image).max()
        return image / length, length

    probe = jnp.cos(1.0 + jnp.arange(x0.size) ** 2).reshape(x0.shape)
    _, lengths = jax.lax.scan(stretch, probe, length=8)
    return 0.3 / jnp.exp(jnp.log(lengths[4:]).mean())


class Controller(diffrax.AbstractStepSizeController):
    """Keeps the root mean square of error / tolerance under 1.

    Each variable is judged against its own size, so units do not matter. A variable
    that is only rounding noise, or that vanishes in a finite time, cannot meet that
    test; once one shows itself, errors within the rounding of the largest pass too.

    Attributes:
        ts: The sample times, from 0 to 1.
        landing: Whether steps end on every sample.
        watchful: Whether no step may be longer than the longest gap between samples.
            That always holds at rest, where a longer one could miss a kick.
        x0: The first state.
        resting_step: The longest step while the state is still close to `x0`.
    """

    tolerance: Tolerance
    ts: Float[Array, " time"]
    longest_gap: Float[Array, ""]
    x0: Float[Array, "*state"]
    resting_step: Float[ArrayLike, ""]
    max_steps: Int[ArrayLike, ""]
    landing: bool = eqx.field(static=True)
    watchful: bool = eqx.field(static=True)

    def wrap(self, direction: Any) -> "Controller":
        return self

    def init(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Array,
        dt0: Any,
        args: Any,
        func: Any,
        error_order: Any,
    ) -> tuple[Array, Progress]:
        zero, no = jnp.zeros((), int), jnp.asarray(False)
        state = Progress(dt0, jnp.zeros(()), no, zero, zero, zero, jnp.zeros(2), no)
        return t0 + jnp.fmin(dt0, self.resting_step), state

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: Array,
        y1_candidate: Array,
        args: Any,
        y_error: Any,
        error_order: Any,
        controller_state: Progress,
    ) -> tuple[Array, Array, Array, bool, Progress, diffrax.RESULTS]:
        # Derivatives are those of the steps taken, with their times held fixed.
        self, t0, t1, y0, y1, y_error, state = jax.lax.stop_gradient(
            (self, t0, t1, y0, y1_candidate, y_error, controller_state)
        )
        finite = jnp.isfinite(y1).all()
        peak = jnp.maximum(state.peak, jnp.abs(y0).max())
        size = jnp.maximum(jnp.abs(y0), jnp.abs(y1))
        allowed = self.tolerance(size, jnp.where(state.noisy, peak, 0))
        error = scaled_error(y_error, allowed)
        error = jnp.where(finite & ~jnp.isnan(error), error, np.inf)

        # A jump in the rate is crossed by force, where time cannot be cut finer.
        least = 16 * _EPSILON * jnp.maximum(t0, _EPSILON**2)
        at_least = state.step <= least * (1 + 1e-6)
        keep = finite & ((error < 1) | at_least)
        t = jnp.where(keep, t1, t0)
        step = self._resize(t1 - t0, error, error_order, state)
        step = jnp.minimum(step, self._longest_step(y0, y1, allowed))
        step = jnp.maximum(step, least)

        refusals = jnp.where(keep, 0, state.refusals + 1)
        state = self._watch_pace(t, state)._replace(
            step=step,
            peak=peak,
            noisy=state.noisy | (refusals >= _PATIENCE) | (step < 1e3 * least),
            refusals=refusals,
            least_steps=jnp.where(at_least, state.least_steps + 1, 0),
        )
        failed = state.stalled | (state.least_steps > _JUMP_STEPS)
        results = diffrax.RESULTS
        result = results.where(failed, results.dt_min_reached, results.successful)
        return keep, t, self._end_of_step(t, step), False, state, result

    def _resize(self, taken: Array, error: Array, order: Any, state: Progress) -> Array:
        growth = jnp.where(state.refusals > 0, 1, 10)
        step = taken * jnp.clip(0.9 * error ** (-1 / order), 0.2, growth)
        # A step that was cut short at a sample says nothing against the longer one.
        return jnp.where(step >= taken, jnp.maximum(step, state.step), step)

    def _longest_step(self, y0: Array, y1: Array, allowed: Array) -> Array:
        """The limit where the error says too little, because nothing moves."""
        still = self.watchful | (jnp.abs(y1 - y0) <= allowed).all()
        at_start = (jnp.abs(y1 - self.x0) <= 1e-3 * jnp.abs(self.x0) + allowed).all()
        return jnp.fmin(
            jnp.where(still, self.longest_gap, 1),
            jnp.where(at_start, self.resting_step, 1),
        )

    def _end_of_step(self, t: Array, step: Array) -> Array:
        if not self.landing:
            return t + step
        following = jnp.searchsorted(self.ts, t, side="right", method="scan_unrolled")
        return jnp.minimum(t + step, self.ts[following])

    def _watch_pace(self, t: Array, state: Progress) -> Progress:
        """Give up as soon as a pace that is not improving would pass `max_steps`."""
        steps = state.steps + 1
        looking = steps % _WINDOW == 0
        earlier, later = state.marks
        needed = steps + _WINDOW * (1 - t) / (t - later)
        hopeless = (needed > self.max_steps) & (t - later <= 1.1 * (later - earlier))
        exhausted = (steps >= self.max_steps) & (t < 1)
        return state._replace(
            steps=steps,
            marks=jnp.where(looking, jnp.stack([later, t]), state.marks),
            stalled=exhausted | (looking & hopeless),
        )
