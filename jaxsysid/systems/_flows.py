"""Integrating a flow with Diffrax."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from ._control import Controller, first_step, linearised_step
from ._dop853 import Dop853
from ._exponential import Exponential
from ._fields import PeriodicPde
from ._implicit import Implicit
from ._problem import Mode, Outcome, Problem

# States kept by a gradient; a run of up to 2,080 steps is then repeated only once.
_CHECKPOINTS = 64


class FlowSettings(NamedTuple):
    """How a flow is integrated. `landing` and `watchful` are as for `Controller`.

    Attributes:
        solver: A Diffrax solver, or the equations to build an exponential one for.
    """

    solver: Any
    tolerance: Any
    max_steps: Int[ArrayLike, ""]
    landing: bool
    watchful: bool
    meter: diffrax.AbstractProgressMeter


def integrate(
    problem: Problem, settings: FlowSettings, mode: Mode
) -> tuple[Array, Outcome]:
    """The observed states at the problem's times, NaN after a failure."""
    if len(problem.ts) == 1:
        no = jnp.asarray(False)
        return problem.observe(problem.x0)[None], Outcome(problem.ts[0], no, no)
    # Time runs from 0 to 1. A late start then costs no precision, and XLA drops
    # Diffrax's branch for an empty interval, which holds two more copies of the record.
    origin, span = problem.ts[0], problem.ts[-1] - problem.ts[0]
    ts = jnp.minimum((problem.ts - origin) / span, 1).at[-1].set(1)

    def field(t: Any, x: Array, _: None) -> Array:
        return span * problem.rule(origin + span * t, x)

    solver, landing, resting_step = settings.solver, settings.landing, 1.0
    # The rate of a stiff field says little about its steps, and is slow to compile.
    is_field = isinstance(solver, PeriodicPde)
    rate = problem.x0 / ts[1] if is_field else field(0.0, problem.x0, None)
    if is_field:
        solver, landing = Exponential(solver, problem.x0, span), True
    elif isinstance(solver, diffrax.AbstractImplicitSolver):
        # Their dense output is of third order, and worse for stiff variables.
        solver, landing = Implicit(solver, settings.tolerance, mode == "reverse"), True
    elif mode != "value":
        resting_step = linearised_step(lambda x: field(0.0, x, None), problem.x0)
    controller = Controller(
        settings.tolerance,
        ts,
        jnp.diff(ts).max(),
        problem.x0,
        jax.lax.stop_gradient(resting_step),
        settings.max_steps,
        landing,
        settings.watchful,
    )
    samples = diffrax.SubSaveAt(ts=ts, fn=lambda t, x, _: problem.observe(x))
    end = diffrax.SubSaveAt(t1=True, fn=lambda t, x, _: None)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        solver,
        t0=0.0,
        t1=1.0,
        dt0=first_step(
            *jax.lax.stop_gradient((ts, problem.x0, rate, settings.tolerance))
        ),
        y0=problem.x0,
        saveat=diffrax.SaveAt(subs=(samples, end), controller_state=True),
        stepsize_controller=controller,
        adjoint=diffrax.RecursiveCheckpointAdjoint(_CHECKPOINTS)
        if mode == "reverse"
        else diffrax.ForwardMode(),
        max_steps=None,
        throw=False,
        progress_meter=settings.meter,
        solver_state=rate if isinstance(solver, Dop853) else None,
    )
    (_, (elapsed,)), (xs, _) = solution.ts, solution.ys  # pyright: ignore
    stalled = solution.controller_state.stalled  # pyright: ignore[reportOptionalMemberAccess]
    finished = elapsed >= 1
    # Diffrax marks what it did not reach as infinite, and that may be the start too.
    times = jnp.expand_dims(ts, range(1, xs.ndim))
    xs = jnp.where(times <= elapsed, xs, np.nan)
    xs = jnp.where((times == 0) & (elapsed == 0), problem.observe(problem.x0)[None], xs)
    t_end = jnp.where(finished, problem.ts[-1], origin + span * elapsed)
    return xs, Outcome(t_end, ~finished & ~stalled, stalled)
