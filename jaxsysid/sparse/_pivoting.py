"""A dual active-set method, which makes an approximate support exact.

The dual point stays feasible, and heads for the optimum of the face that the basis
defines. A term whose correlation reaches its weight on the way joins the basis, and one
whose coefficient leaves its slope is dropped. Conditioning does not slow this down.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ._basis import Basis, Slots
from ._problem import ROUNDING, Problem, Rows, Scalar, Terms, norm

RUNNING, OPTIMAL, UNBOUNDED = 0, 1, 2


class Active(NamedTuple):
    """A feasible dual point, with a basis.

    Attributes:
        c: The correlations `u @ G`.
        goal: For a term of the basis, the correlation on its slope. A warm start leaves
            some terms *loose*, with `c` not yet there.
        held: The coefficients outside the basis, and zero in it.
        target: `y - G @ held`.
        watched: The terms that can block a move.
    """

    basis: Basis
    u: Rows
    c: Terms
    goal: Terms
    held: Terms
    target: Rows
    watched: Bool[Array, " term"]


class Face(NamedTuple):
    """The optimum for one basis: coefficients, unexplained target, and 1/λ."""

    a: Slots
    remainder: Rows
    inverse: Scalar
    rounding: Scalar


def activate(problem: Problem, basis: Basis, a: Terms, u: Rows) -> Active:
    """A start from any `u`, with the basis on the slopes where `a` lies."""
    penalty = problem.penalty
    shrink, c = penalty.reconcile(u @ problem.G, a, 4 * ROUNDING * norm(u))
    watched = basis.scatter(jnp.zeros_like(basis.filled), jnp.ones(len(a), bool))
    level = jnp.where(penalty.is_free(a), penalty.rest, a)
    held = jnp.where(watched, jnp.clip(level, *penalty.coefficients(c)), 0.0)
    goal = jnp.sign(a) * penalty.weights
    target = problem.y - problem.G @ held
    return Active(basis, shrink * u, c, goal, held, target, watched)


def pivot(
    problem: Problem, state: Active, strength: Scalar
) -> tuple[Active, Face, Array, Array]:
    """The final state, its face, the outcome and the step count.

    `strength` is the LASSO's λ. The dual constraints do not depend on it, so the final
    state is a warm start for any other. The columns must have norms near 1.
    """
    limit = 100 + 10 * sum(problem.G.shape)

    def step(carry: tuple) -> tuple:
        state, _, _, arrived, steps = carry
        face = _solve_face(problem, state, strength)
        slot, astray, level = _most_astray(problem, state, face)
        loose = state.basis.gather(state.goal != state.c)
        pinned = (face.inverse == jnp.inf) & ~(face.remainder != 0).any() & ~loose.any()

        def drop() -> tuple:
            return _drop(problem, state, slot, level), RUNNING, False

        def advance() -> tuple:
            new, outcome = _advance(problem, state, face)
            arrived = outcome == OPTIMAL
            return new, jnp.where(astray & arrived, RUNNING, outcome), arrived

        # A tight term leaves only at the optimum of a face, so that no face recurs.
        leaves = astray & (arrived | pinned | loose[slot])
        state, outcome, arrived = jax.lax.cond(leaves, drop, advance)
        return state, face, outcome, arrived, steps + 1

    zero = jnp.zeros(())
    face = Face(jnp.zeros(len(state.basis.T)), jnp.zeros_like(state.u), zero, zero)
    state, face, outcome, _, steps = jax.lax.while_loop(
        lambda carry: (carry[2] == RUNNING) & (carry[4] < limit),
        step,
        (state, face, RUNNING, False, 0),
    )
    return state, face, outcome, steps


def _solve_face(problem: Problem, state: Active, strength: Scalar) -> Face:
    basis = state.basis
    coordinates, remainder = basis.split(state.target)
    pull = basis.gather(state.goal) @ basis.T
    if problem.noise is None:
        inverse = 1 / strength
    else:
        room = problem.noise**2 - remainder @ remainder
        inverse = jnp.where(room > 0, jnp.sqrt(pull @ pull / room), jnp.inf)
    a = basis.T @ (coordinates - jnp.where(inverse > 0, pull / inverse, 0.0))
    rounding = ROUNDING * (norm(problem.y) + norm(a) + norm(state.held))
    remainder = jnp.where(norm(remainder) > 2 * rounding, remainder, 0.0)
    return Face(a, remainder, inverse, rounding)


def _most_astray(
    problem: Problem, state: Active, face: Face
) -> tuple[Array, Array, Scalar]:
    """The slot farthest off its slope, whether that beats rounding, and where it left.

    Distance is the change in the fit that dropping the term would make.
    """
    basis = state.basis
    slope = problem.penalty.take(basis.terms).coefficients(basis.gather(state.goal))
    nearest = jnp.clip(face.a, *slope)
    distance = jnp.abs(face.a - nearest) / jnp.linalg.norm(basis.T, axis=1)
    distance = jnp.where(basis.filled, distance, 0.0)
    slot = jnp.argmax(distance)
    return slot, distance[slot] > face.rounding, nearest[slot]


def _drop(problem: Problem, state: Active, slot: Array, level: Scalar) -> Active:
    """Hold a slot's term at `level`, or as near as its correlation allows."""
    term = state.basis.terms[slot]
    level = jnp.clip(level, *problem.penalty.take(term).coefficients(state.c[term]))
    basis = state.basis.drop(slot)
    return state._replace(
        basis=basis,
        held=state.held.at[term].set(level),
        target=state.target - level * problem.G[:, term],
        watched=basis.scatter(
            jnp.zeros_like(basis.filled), jnp.ones_like(state.watched)
        ),
    )


def _advance(problem: Problem, state: Active, face: Face) -> tuple[Active, Array]:
    """Move toward the face's dual optimum, and admit the first term in the way."""
    basis, exact = state.basis, face.inverse == jnp.inf
    slack = basis.gather(state.goal - state.c)
    # While an exact fit is out of reach, the dual objective rises along a ray.
    ray = exact & (face.remainder != 0).any()
    within = slack @ basis.T + jnp.where(exact, 0.0, basis.Q @ state.u)
    across = jnp.where(exact, 0.0, face.inverse * face.remainder - state.u)
    direction = jnp.where(ray, face.remainder, within @ basis.Q + across)
    rate = direction @ problem.G

    least, most = problem.penalty.correlations(state.held)
    wall = jnp.where(rate > 0, most, least)
    blur = ROUNDING * (norm(direction) + jnp.where(ray, 0.0, norm(state.u)))
    reach = jnp.where(
        state.watched & (jnp.abs(rate) > blur), (wall - state.c) / rate, jnp.inf
    )
    # Of terms that tie to within rounding, the steepest is the most independent.
    term = jnp.argmin(reach + ROUNDING * norm(state.u) / jnp.abs(rate + 1e-300))
    blocked = reach[term] < jnp.where(ray, jnp.inf, 1 - blur / jnp.abs(rate[term]))
    length = jnp.where(blocked, jnp.maximum(reach[term], 0.0), jnp.where(ray, 0.0, 1.0))

    tightened = basis.gather(state.goal) - jnp.where(ray, 1.0, 1 - length) * slack
    c = basis.scatter(tightened, jnp.clip(state.c + length * rate, least, most))
    state = state._replace(u=state.u + length * direction, c=c)
    state = jax.lax.cond(
        blocked, lambda: _admit(problem, state, term, wall[term]), lambda: state
    )
    return state, jnp.where(blocked, RUNNING, jnp.where(ray, UNBOUNDED, OPTIMAL))


def _admit(problem: Problem, state: Active, term: Array, goal: Scalar) -> Active:
    """Add a blocking term. If the basis spans it, a loose term must make way first."""
    basis, column = state.basis, problem.G[:, term]
    coordinates, remainder = basis.split(column)
    combination = basis.T @ coordinates
    independent = norm(remainder) > ROUNDING * (1 + norm(combination))
    push = jnp.abs(combination * basis.gather(state.goal - state.c))
    slot = jnp.argmax(push)
    passed = state._replace(watched=state.watched.at[term].set(False))

    def add() -> Active:
        return passed._replace(
            basis=basis.add(term, combination, remainder),
            c=state.c.at[term].set(goal),
            goal=state.goal.at[term].set(goal),
            held=state.held.at[term].set(0.0),
            target=state.target + state.held[term] * column,
        )

    def make_way() -> Active:
        return _drop(problem, state, slot, jnp.zeros(()))

    choice = jnp.where(independent, 0, jnp.where(push[slot] > 0, 1, 2))
    return jax.lax.switch(choice, [add, make_way, lambda: passed])
