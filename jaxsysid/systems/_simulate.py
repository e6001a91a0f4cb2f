"""Running a flow or a map."""

import math
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core import Map, Trajectory, as_inexact, is_traced, require_x64


@eqx.filter_jit
def _flow(system, x0, ts, inputs, observe, rtol, atol, solver):
    def field(t, x, _):
        u = None
        if inputs is not None:
            u = (
                inputs(t)
                if callable(inputs)
                else diffrax.LinearInterpolation(ts, inputs).evaluate(t)
            )
        return jnp.asarray(system(t, x, u))

    atol = rtol * 1e-3 * jnp.max(jnp.abs(x0)) + 1e-200 if atol is None else atol
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        solver,
        ts[0],
        ts[-1],
        None,
        x0,
        saveat=diffrax.SaveAt(ts=ts, fn=lambda t, x, _: observe(x)),
        stepsize_controller=diffrax.PIDController(
            rtol, atol, dtmin=1e-14 * (ts[-1] - ts[0]), force_dtmin=False
        ),
        max_steps=2**20,
        adjoint=diffrax.RecursiveCheckpointAdjoint(64),
        throw=False,
    )
    reached = jnp.isfinite(solution.ts)
    xs = jax.vmap(lambda good, x: jnp.where(good, x, jnp.nan))(reached, solution.ys)
    return xs, reached.all(), jnp.max(jnp.where(reached, ts, ts[0]))


@eqx.filter_jit
def _map(system, x0, ts, inputs, observe):
    def advance(x, span):
        start, stop, u = span
        x = jax.lax.fori_loop(start, stop, lambda t, x: system(t, x, u), x)
        return x, (observe(x), jnp.isfinite(x).all())

    held = None if inputs is None else jnp.concatenate([inputs[:1], inputs[:-1]])
    _, (xs, reached) = jax.lax.scan(
        advance, x0, (jnp.concatenate([ts[:1], ts[:-1]]), ts, held)
    )
    xs = jax.vmap(lambda good, x: jnp.where(good, x, jnp.nan))(reached, xs)
    return xs, reached.all(), jnp.max(jnp.where(reached, ts, ts[0]))


def _whole(x):
    return x


def simulate(
    system: Any,
    x0: Any,
    ts: Any,
    *,
    inputs=None,
    observe=None,
    rtol=None,
    atol=None,
    solver=None,
    throw=True,
) -> Trajectory:
    """The trajectory of `system` from `x0`, at the times `ts`."""
    require_x64()
    x0 = as_inexact(x0, "x0")
    if inputs is not None and not callable(inputs):
        inputs = as_inexact(inputs, "inputs").reshape(len(ts), -1)
    if isinstance(system, Map):
        ts = ts if is_traced(ts) else np.asarray(ts)
        xs, ok, t_end = _map(system, x0, ts, inputs, observe or _whole)
    else:
        ts = as_inexact(ts, "ts")
        xs, ok, t_end = _flow(
            system,
            x0,
            ts,
            inputs,
            observe or _whole,
            1e-13 if rtol is None else rtol,
            atol,
            solver or diffrax.Dopri8(),
        )
    if throw and not is_traced(ok) and not ok:
        raise RuntimeError(f"The simulation blew up at t = {t_end:g}.")
    names = getattr(system, "names", ())
    named = observe is None and len(names) == math.prod(xs.shape[1:])
    return Trajectory(ts, xs, names if named else None, ok, t_end)
