"""The linearised problem, with its states eliminated one sample at a time.

The Jacobian is block bidiagonal with a border for the parameters, so one small QR
factorisation a sample reduces it (Paige and Saunders, 1977). Unlike the normal
equations, that loses nothing when the joints weigh far more than the measurements.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._shooting import Point, Shots

# Holds a state that the data say nothing of where it is, relative to the noise's weight.
_ANCHOR = 1e-6


class Weights(NamedTuple):
    """Reciprocal standard deviations; 0 where there is no measurement or no link."""

    errors: Float[Array, "sample state"]
    defects: Float[Array, "sample state"]
    typical: Float[Array, " state"]


class Reduced(NamedTuple):
    """The weighted residuals after a rotation, as functions of a step.

    Attributes:
        states: Rows that a step in the states can make zero. Their columns are a
            sample's state, the next one, the parameters, and the residual.
        jacobian, residuals: The other rows, which only the parameters reach.
    """

    states: Float[Array, "sample state _"]
    jacobian: Float[Array, "row parameter"]
    residuals: Float[Array, " row"]

    @property
    def slack(self) -> Float[Array, ""]:
        """The norm of the residuals that the states alone can remove."""
        return jnp.linalg.norm(self.states[..., -1])

    @property
    def log_volume(self) -> Float[Array, ""]:
        """The log determinant of the Hessian in the states."""
        return 2 * jnp.log(jnp.abs(jnp.diagonal(self.states, axis1=1, axis2=2))).sum()


def eliminate(
    shots: Shots, errors: Float[Array, "sample state"], weights: Weights
) -> Reduced:
    """Reduce the least-squares problem for a Gauss-Newton step."""
    size, width = shots.derivatives.shape[1:]
    identity, gap = jnp.eye(size), jnp.zeros((size, size))

    def step(known: Array, given: tuple) -> tuple[Array, tuple[Array, Array]]:
        (defect, derivatives), error, precision, stiffness = given
        by_state, by_parameters = jnp.split(derivatives, [size], axis=1)
        joint = jnp.column_stack([-by_state, identity, -by_parameters, defect])
        held = jnp.hypot(precision, _ANCHOR * weights.typical)
        measured = jnp.column_stack(
            [jnp.diag(held), jnp.zeros((size, width)), precision**2 / held * error]
        )
        earlier = jnp.column_stack([known[:, :size], gap, known[:, size:]])
        rows = jnp.concatenate([stiffness[:, None] * joint, earlier, measured])
        rows = jnp.linalg.qr(rows, mode="r")
        rows = jnp.pad(rows, ((0, 3 * size - len(rows)), (0, 0)))
        own, known, rest = jnp.split(rows, 3)
        return known[:, size:], (own, rest[:, 2 * size :])

    given = shots, errors, weights.errors, weights.defects
    left, (own, rest) = jax.lax.scan(step, jnp.zeros((size, width + 1)), given)
    rest = jnp.concatenate([rest.reshape(-1, rest.shape[-1]), left[:, size:]])
    return Reduced(own, rest[:, :-1], rest[:, -1])


def complete(
    reduced: Reduced, share: Float[Array, ""], changes: Float[Array, " parameter"]
) -> Point:
    """The step whose states follow these `changes` and remove a `share` of the slack."""
    size = reduced.states.shape[1]
    targets = reduced.states[..., 2 * size :] @ jnp.append(changes, share)

    def step(following: Array, given: tuple) -> tuple[Array, Array]:
        rows, target = given
        target = -target - (rows[:, size:] * following[None]).sum(axis=1)
        state = jax.lax.linalg.triangular_solve(rows[:, :size], target, left_side=True)
        return state, state

    given = reduced.states[..., : 2 * size], targets
    return Point(changes, jax.lax.scan(step, jnp.zeros(size), given, reverse=True)[1])
