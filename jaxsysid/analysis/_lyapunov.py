"""The Lyapunov spectrum of a known system."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core import as_count, is_traced, require_memory
from ..systems._control import Tolerance
from ..systems._derivatives import differentiable
from ..systems._problem import Mode, Outcome, Problem, pose
from ._arguments import (
    Course,
    read_autonomous,
    read_budget,
    read_course,
    read_tolerance,
)
from ._lanes import Lanes, Stepper, unrolled

# The shares of the span over which the weight of the average is 0, rises and falls.
_SKIPPED, _EDGE = 0.05, 0.15


class _Settings(NamedTuple):
    vectors: int
    discrete: bool
    tolerance: Tolerance
    max_steps: Array


def lyapunov(
    system: Any,
    x0: Any,
    ts: Any,
    *,
    count: int | None = None,
    rtol: float = 1e-8,
    max_steps: int = 10**7,
) -> Float[Array, " exponent"]:
    """The Lyapunov exponents of the orbit from `x0`, largest first.

    Tangent vectors follow the linearised system, and are made orthonormal after every
    step. An exponent is the mean rate of growth of log |R_ii| in those QR factors,
    under a weight that rises smoothly over the first fifth of the span and falls at its
    end. That removes a transient, and the error of order 1/T of a plain mean.

    >>> from jaxsysid.systems import Logistic
    >>> round(float(lyapunov(Logistic(4), 0.3, [0, 2000])[0]), 3)  # log 2
    0.693

    Args:
        system: A `Flow`, a `Map`, or a function `(t, x, u)` that gives dx/dt.
        x0: The first state. A complex variable counts as two real ones.
        ts: Times, of which the first and the last set the span. A chaotic orbit's
            exponents have a scatter that falls as the root of it.
        count: How many of the largest exponents to find; by default all.
        rtol: The relative error of a flow's steps.
        max_steps: A flow is given up once its pace shows that it needs more steps.

    Returns:
        Rates for a unit of time, or for a step of a map. Under a transform, they are
        NaN where a plain call would raise.

    Raises:
        RuntimeError: The orbit escaped, or its steps became too short to finish.
    """
    system, discrete = read_autonomous(system)
    course = read_course(x0, ts, discrete)
    size = course.x0.size * (1 + np.iscomplexobj(course.x0))
    count = as_count(size if count is None else count, "count", 1)
    if count > size:
        raise ValueError(f"`count` is {count}, but there are only {size} exponents.")
    require_memory(
        8 * 24 * size * count, f"Finding {count:,} exponents", "Pass a lower `count`."
    )
    budget = read_budget(max_steps, discrete)
    settings = _Settings(count, discrete, read_tolerance(rtol), budget)
    exponents, outcome = _spectrum(system, course, settings)
    if not is_traced(exponents) and np.isnan(exponents).any():
        raise RuntimeError(_explain(outcome))
    return exponents


@eqx.filter_jit
def _spectrum(
    system: Any, course: Course, settings: _Settings
) -> tuple[Array, Outcome]:
    span = jnp.stack([course.start, jnp.where(course.valid, course.end, course.start)])
    span = span.astype(int) if settings.discrete else span
    problem = pose(unrolled(system), course.x0, span, None, None)
    return differentiable(problem, settings, run=_follow_tangents)


def _follow_tangents(
    problem: Problem, settings: _Settings, mode: Mode
) -> tuple[Array, Outcome]:
    if mode == "reverse":
        raise ValueError("`lyapunov` can be differentiated in a few parameters only.")
    (start, end), size, count = problem.ts, problem.x0.size, settings.vectors
    # A step of a small flow costs no more for several lanes than for one. Their
    # tolerances differ, so chaos soon makes them independent samples.
    copies = 1 if settings.discrete else int(np.clip(128 // (size * count), 1, 8))
    tolerance = eqx.tree_at(
        lambda tolerance: tolerance.rtol,
        settings.tolerance,
        settings.tolerance.rtol * np.geomspace(1, 2, copies)[None],
    )

    def linearised(t: Array, joined: Array) -> Array:
        def rule(x: Array) -> Array:
            return problem.rule(t.astype(start.dtype), x.reshape(problem.x0.shape))

        x, tangents = joined[:size], joined[size:].reshape(count, size)
        rate, jacobian = jax.linearize(rule, x)
        return jnp.append(rate, jax.vmap(jacobian)(tangents))

    rule = jax.vmap(linearised, in_axes=-1, out_axes=-1)
    stepper = Stepper(rule, settings.discrete, tolerance)

    def renormalise(before: Lanes, after: Lanes, sums: tuple) -> tuple[Lanes, tuple]:
        q, r = jnp.linalg.qr(after.x[size:].reshape(count, size, copies).T)
        x = jnp.concatenate([after.x[:size], q.T.reshape(-1, copies)])
        weight = _weight(((before.t + after.t) / 2 - start) / (end - start))
        weight = jnp.where(after.t > before.t, weight, 0)[:, None]
        growth = jnp.log(jnp.abs(jnp.diagonal(r, axis1=1, axis2=2)))
        logs = sums[0] + jnp.where(weight > 0, growth, 0) * weight
        times = sums[1] + weight * (after.t - before.t)[:, None]
        return after._replace(x=x, rate=rule(after.t, x)), (logs, times)

    generic = np.linalg.qr(np.random.default_rng(0).normal(size=(size, count)))[0]
    first = jnp.tile(jnp.append(problem.x0, generic.T)[:, None], (1, copies))
    sums = jnp.zeros((copies, count)), jnp.zeros((copies, 1))
    lanes, (logs, times), stalled = stepper.run_until(
        end.astype(float),
        settings.max_steps,
        stepper.launch(start, first),
        sums,
        renormalise,
    )
    exponents = -jnp.sort(-logs / times, axis=1).mean(axis=0)
    outcome = Outcome(lanes.t.min(), ~lanes.alive.all(), stalled.any())
    return jnp.where(outcome.blew_up, np.nan, exponents), outcome


def _weight(share: Array) -> Array:
    edge = jnp.clip(jnp.minimum(share - _SKIPPED, 1 - share) / _EDGE, 0, 1)
    return edge**3 * (10 - 15 * edge + 6 * edge**2)


def _explain(outcome: Outcome) -> str:
    if outcome.stalled:
        return (
            f"The orbit was given up at t = {outcome.t_end:.6g}: its steps are so "
            "short that it would need more than `max_steps`. Raise that, or shorten "
            "`ts`."
        )
    return (
        f"The orbit escaped at t = {outcome.t_end:.6g}: the state or its Jacobian "
        "becomes infinite or NaN, so there are no exponents. Check `x0` and the "
        "parameters."
    )
