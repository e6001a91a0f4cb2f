"""The duality gap, which proves a solution right however it was found."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ._problem import ROUNDING, Problem, Rows, Scalar, Terms, norm

TOLERANCE = 1e-10  # on the duality gap and on the constraint, both relative


class Point(NamedTuple):
    """Coefficients with their residual, and a dual point with its correlations."""

    a: Terms
    residual: Rows
    u: Rows
    c: Terms


def certify(
    problem: Problem, point: Point, scale: Terms | float
) -> tuple[Scalar, Array]:
    """The duality gap, and whether it is within the tolerance, or within rounding.

    The gap is summed from parts that are each positive, so nothing cancels. `scale`
    holds the columns' norms, which set the rounding of each correlation.
    """
    (_, y, penalty, noise), (a, residual, u, c) = problem, point
    rounding = 4 * ROUNDING * (norm(y) + norm(scale * a))
    shrink, c = penalty.reconcile(c, a, 4 * ROUNDING * norm(u) * scale)
    u = shrink * u
    best = jnp.clip(a, *penalty.coefficients(c))
    gap = jnp.sum(penalty.weights * (jnp.abs(a) - jnp.abs(best)) - c * (a - best))
    objective = penalty.weights @ jnp.abs(a)
    # Coefficients so large that they blur the whole fit earn no allowance.
    rounding = jnp.minimum(
        rounding, 1e-8 * norm(y) + 4 * ROUNDING * norm(scale * penalty.rest)
    )
    if noise is None:
        gap += norm(residual - u) ** 2 / 2
        objective += residual @ residual / 2
        feasible, floor = True, rounding * (norm(u) + rounding)
    else:
        gap += jnp.abs(noise * norm(u) - u @ residual)
        feasible = norm(residual) <= noise * (1 + TOLERANCE) + rounding
        floor = rounding * norm(u)
    return gap, feasible & (gap <= TOLERANCE * objective + floor) & (gap < jnp.inf)
