"""Iterating a map."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import is_traced
from ._problem import Mode, Outcome, Problem


def bound_steps(ts: Any) -> int | None:
    """At least the steps that `ts` spans, rounded so that few loops are compiled."""
    if is_traced(ts):
        return None
    gaps = len(ts) - 1
    return gaps and gaps << math.ceil(math.log2(int(ts[-1] - ts[0]) / gaps))


def iterate(problem: Problem, bound: int | None, mode: Mode) -> tuple[Array, Outcome]:
    """The observed states at the problem's steps, NaN after a failure.

    With a `bound` on its length, JAX can reverse the loop as it stands.
    """
    ts = problem.ts

    def advance(_: Any, carry: tuple) -> tuple:
        t, x, row, xs = carry
        following = problem.rule(t, x)
        going = (t < ts[-1]) & jnp.isfinite(following).all()
        # Every step writes to the next row, which is final once its time is reached.
        row = row + (going & (t == ts[row]))
        t, x = t + going, jnp.where(going, following, x)
        xs = jax.lax.dynamic_update_index_in_dim(xs, problem.observe(x), row, 0)
        return t, x, row, xs

    first = problem.observe(problem.x0)
    start = ts[0], problem.x0, 0, jnp.broadcast_to(first, (len(ts), *first.shape))
    steps = ts[-1] - ts[0] if bound is None else bound
    t_end, _, _, xs = jax.lax.fori_loop(0, steps, advance, start)
    reached = jnp.expand_dims(ts <= t_end, range(1, xs.ndim))
    outcome = Outcome(t_end, t_end < ts[-1], jnp.asarray(False))
    return jnp.where(reached, xs, np.nan), outcome
