"""The linearised problem, with its states eliminated one sample at a time.

The Jacobian is block bidiagonal with a border for the parameters, so one small QR
factorisation a sample reduces it (Paige and Saunders, 1977). Unlike the normal
equations, that loses nothing when the joints weigh far more than the measurements.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._shooting import Point, Shots

# Holds in place a state that the data say nothing of; relative to the noise's weight.
_ANCHOR = 1e-6


class Weights(NamedTuple):
    """Reciprocal standard deviations; 0 where there is no measurement or no link."""

    errors: Float[Array, "sample state"]
    defects: Float[Array, "sample state"]
    typical: Float[Array, " state"]


class Reduced(NamedTuple):
    """The weighted residuals after a rotation, as functions of a step.

    Attributes:
        blocks, border: Rows that a step in the states can make zero. Their columns are
            a sample's state and the next; then the parameters and the residual.
        jacobian, residuals: The other rows, which only the parameters reach.
    """

    blocks: Float[Array, "sample state 2*state"]
    border: Float[Array, "sample state parameter+1"]
    jacobian: Float[Array, "row parameter"]
    residuals: Float[Array, " row"]

    @property
    def slack(self) -> Float[Array, ""]:
        """The norm of the residuals that the states alone can remove."""
        return jnp.linalg.norm(self.border[..., -1])

    @property
    def log_volume(self) -> Float[Array, ""]:
        """The log determinant of the Hessian in the states."""
        return 2 * jnp.log(jnp.abs(jnp.diagonal(self.blocks, axis1=1, axis2=2))).sum()


def eliminate(
    shots: Shots, errors: Float[Array, "sample state"], weights: Weights
) -> Reduced:
    """Reduce the least-squares problem for a Gauss-Newton step."""
    size, width = shots.derivatives.shape[1:]
    identity, gap = np.eye(size), np.zeros((size, size))

    def step(known: tuple, given: tuple) -> tuple:
        (defect, derivatives), stiffness, precision, error = given
        joint = stiffness[:, None] * jnp.column_stack([identity, -derivatives, defect])
        following, by_state, rest = jnp.split(joint, [size, 2 * size], axis=1)
        held = jnp.hypot(precision, _ANCHOR * weights.typical)
        measured = jnp.pad(
            (precision**2 / held * error)[:, None], ((0, 0), (width - size, 0))
        )
        # The heaviest rows go first, which keeps the factorisation accurate.
        states = jnp.block(
            [[by_state, following], [known[0], gap], [held[None] * identity, gap]]
        )
        q, r = jnp.linalg.qr(states, mode="complete")
        own, carried, rest = jnp.split(
            q.T @ jnp.concatenate([rest, known[1], measured]), 3
        )
        return (r[size : 2 * size, size:], carried), (r[:size], own, rest)

    given = shots, weights.defects, weights.errors, errors
    (_, left), (blocks, border, rest) = jax.lax.scan(
        step, (gap, np.zeros((size, width - size + 1))), given
    )
    rest = jnp.concatenate([rest.reshape(-1, rest.shape[-1]), left])
    return Reduced(blocks, border, rest[:, :-1], rest[:, -1])


def complete(
    reduced: Reduced, share: Float[Array, ""], changes: Float[Array, " parameter"]
) -> Point:
    """The step whose states follow `changes` and remove a `share` of the slack."""
    size = reduced.blocks.shape[1]
    targets = reduced.border @ jnp.append(changes, share)

    def step(following: Array, given: tuple) -> tuple[Array, Array]:
        rows, target = given
        target = -target - (rows[:, size:] * following[None]).sum(axis=1)
        state = jax.lax.linalg.triangular_solve(rows[:, :size], target, left_side=True)
        return state, state

    given = reduced.blocks, targets
    return Point(changes, jax.lax.scan(step, jnp.zeros(size), given, reverse=True)[1])
