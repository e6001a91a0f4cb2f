"""Running a flow or a map."""

import functools
import math
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..core import Map, Trajectory, as_count, is_traced, require_x64
from . import _arguments as read
from ._derivatives import differentiable
from ._fields import PeriodicPde
from ._flows import FlowSettings, integrate
from ._maps import bound_steps, iterate
from ._meter import metered
from ._problem import Outcome, hold, interpolate, pose

# Smaller states step so fast that watching them would slow the run.
_METERED_SIZE = 1000


def simulate(
    system: Any,
    x0: Any,
    ts: Any,
    *,
    inputs: Any = None,
    observe: Callable[[Array], Any] | None = None,
    rtol: ArrayLike | None = None,
    atol: ArrayLike | None = None,
    solver: diffrax.AbstractSolver | None = None,
    max_steps: int | None = None,
    throw: bool = True,
) -> Trajectory:
    """The trajectory of `system` from `x0` at time `ts[0]`, saved at the times `ts`.

    >>> run = simulate(lambda t, x, u: -x, 1, [0, 1])
    >>> round(float(run.xs[-1]), 10)
    0.3678794412

    Args:
        system: A `Flow`, a `Map`, or a function `(t, x, u)` that gives dx/dt.
        x0: The first state, real or complex, of any shape. The fields of a PDE may
            also come as a dict, and so may its `inputs`.
        ts: Increasing times; for a map, any increasing integers.
        inputs: What the system gets as the vector `u`: a function of t, or one row for
            each of `ts`. Between rows a flow sees a cubic, and a map the last row.
        observe: A function of the state, whose value is saved in its place.
        rtol: Each step keeps the root mean square of error / (atol + rtol |x|) under
            1. The default is 1e-12, or 1e-10 with another solver. For a PDE it is
            1e-8, and |x| is the largest value in each field.
        atol: One value, or one for each variable. The default is 0, so that units do
            not matter. A system with an `atol` attribute, as the oscillators have,
            gets that and `rtol=0` as its defaults.
        solver: An adaptive Diffrax solver, such as `diffrax.Kvaerno5()` for a stiff
            system. The default is the explicit eighth-order method DOP853, and for a
            PDE an exponential method, which stiffness does not slow.
        max_steps: A flow stops as soon as its pace shows that it would need more
            steps than this. The default is 10⁷, and 100 more for each of `ts`.
        throw: Whether a failure is raised. Otherwise, and under any transform, `.ok`
            is false and `.xs` is NaN after `.t_end`.

    Raises:
        RuntimeError: The state blew up, or the steps became too short to finish.
    """
    require_x64()
    discrete = isinstance(system, Map)
    system = read.read_system(system)
    x0, ts = read.read_start(x0, system), read.read_ts(ts, discrete)
    if isinstance(system, PeriodicPde):
        inputs = system.read_inputs(inputs, len(ts), x0)
    inputs = read.read_inputs(inputs, len(ts))
    if observe is not None and not callable(observe):
        raise TypeError("`observe` must be a function of the state.")
    job = system, x0, ts, inputs, read.with_array_parameters(observe)
    if discrete:
        if any(option is not None for option in (rtol, atol, solver, max_steps)):
            raise TypeError("A map takes no `rtol`, `atol`, `solver` or `max_steps`.")
        xs, ok, outcome = _run(*job, bound_steps(ts), discrete)
        ts = ts.astype(np.int64)
    else:
        solver = read.read_solver(solver, system)
        tolerance = read.read_tolerance(rtol, atol, system, x0, solver)
        max_steps = 10**7 + 100 * len(ts) if max_steps is None else max_steps
        budget = np.asarray(as_count(max_steps, "max_steps", 1))
        sampled = inputs is not None and not callable(inputs)
        with metered(x0.size >= _METERED_SIZE and not is_traced(job)) as meter:
            settings = FlowSettings(
                solver, tolerance, budget, sampled, callable(inputs), meter
            )
            xs, ok, outcome = _run(*job, settings, discrete)
            ok = ok if is_traced(ok) else ok.block_until_ready()
    if throw and not is_traced(ok, outcome) and not ok:
        raise RuntimeError(_explain(outcome, max_steps))
    names = getattr(system, "names", None) if observe is None else None
    fitting = names is not None and len(names) == math.prod(xs.shape[1:])
    return Trajectory(ts, xs, names if fitting else None, ok, outcome.t_end)


@eqx.filter_jit
def _run(
    system: Any,
    x0: Array,
    ts: Array,
    inputs: Any,
    observe: Callable | None,
    settings: Any,
    discrete: bool,
) -> tuple[Array, Array, Outcome]:
    # Traced times could not be checked. Bad ones are replaced by a run that fails at
    # once, since Diffrax would raise for the whole batch.
    valid = read.valid_times(ts, discrete).all() & jnp.isfinite(x0).all()
    ts = jnp.where(valid, ts, jnp.nan_to_num(ts[0]) + jnp.arange(len(ts)))
    x0 = jnp.where(valid, x0, np.nan)
    ts = ts.astype(np.int64) if discrete else ts
    if inputs is not None and not callable(inputs):
        inputs = functools.partial(hold if discrete else interpolate, ts, inputs)
    problem = pose(system, x0, ts, inputs, observe)
    xs, outcome = differentiable(
        problem, settings, run=iterate if discrete else integrate
    )
    return xs, valid & ~outcome.blew_up & ~outcome.stalled, outcome


def _explain(outcome: Outcome, max_steps: int | None) -> str:
    if outcome.stalled:
        return (
            f"The simulation stopped at t = {outcome.t_end:.12g}: its steps are so "
            f"short that it would need more than {max_steps:,} of them. If the system "
            "is stiff, pass `solver=diffrax.Kvaerno5()`; if the run is just that long, "
            "raise `max_steps`. A state that grows without bound can also do this."
        )
    return (
        f"The simulation blew up at t = {outcome.t_end:.12g}: there the state or its "
        "rate of change becomes infinite or NaN, or the rate keeps jumping. Check `x0` "
        "and the parameters, or pass `throw=False` to get the trajectory up to then."
    )
