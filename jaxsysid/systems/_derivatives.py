"""Forward and reverse derivatives through a loop whose length is not known.

JAX differentiates such a loop forwards only, and Diffrax's checkpointed loop backwards
only. But a Jacobian found forwards serves both modes, and for a few parameters it is
also the cheaper way to a gradient.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ._problem import Mode, Outcome, Problem, as_real, from_real

Run = Callable[[Problem, Any, Mode], tuple[Array, Outcome]]


def _is_cheap(parameters: int, variables: int) -> bool:
    return parameters <= 8 or parameters * variables <= 512


@eqx.filter_custom_jvp
def differentiable(
    problem: Problem, settings: Any, *, run: Run
) -> tuple[Array, Outcome]:
    """The saved values and the outcome of `run`, differentiable in `problem`."""
    return run(problem, settings, "value")


@differentiable.def_jvp
def _differentiable_jvp(primals: Any, tangents: Any, *, run: Run) -> tuple[Any, Any]:
    (problem, settings), (tangent, _) = primals, tangents
    moving = jax.tree.map(lambda _, change: change is not None, problem, tangent)
    varied, fixed = eqx.partition(problem, moving)
    point, unravel = ravel_pytree(jax.tree.map(as_real, varied))
    direction, _ = ravel_pytree(jax.tree.map(as_real, tangent))

    def run_at(point: Array, mode: Mode) -> tuple[Array, Outcome]:
        values = jax.tree.map(from_real, unravel(point), varied)
        return run(eqx.combine(values, fixed), settings, mode)

    def along(direction: Array, mode: Mode = "forward") -> tuple[Array, Array, Outcome]:
        return jax.jvp(
            lambda point: run_at(point, mode), (point,), (direction,), has_aux=True
        )

    if _is_cheap(len(point), problem.x0.size):
        axes = None, -1, None
        xs, jacobian, outcome = jax.vmap(along, out_axes=axes)(jnp.eye(len(point)))
        # Past a failure the values are NaN whatever the parameters.
        change = jnp.where(jnp.isfinite(xs)[..., None], jacobian, 0) @ direction
    else:
        xs, change, outcome = along(direction, "reverse")
    return (xs, outcome), (change, Outcome(None, None, None))  # pyright: ignore[reportArgumentType]
