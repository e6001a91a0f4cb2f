"""A dual active-set method, which makes an approximate support exact.

The dual point stays feasible, and heads for the optimum of the face that the basis
defines. A term whose correlation reaches its weight on the way joins the basis, and one
whose coefficient leaves its slope is dropped. Conditioning does not slow this down.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ._basis import Basis, Slots
from ._problem import ROUNDING, Problem, Rows, Scalar, Terms, norm

RUNNING, OPTIMAL, UNBOUNDED = 0, 1, 2
_HELD, _BASIC, _PASSED = 0, 1, 2


class Active(NamedTuple):
    """A feasible dual point, with a basis.

    Attributes:
        c: The correlations `u @ G`.
        goal: For a term of the basis, the correlation on its slope. A warm start leaves
            some terms *loose*, with `c` not yet there.
        held: The coefficients outside the basis, and zero in it.
        target: `y - G @ held`.
        role: Whether a term is in the basis, held, or passed over until the next drop.
    """

    basis: Basis
    u: Rows
    c: Terms
    goal: Terms
    held: Terms
    target: Rows
    role: Int[Array, " term"]


class Face(NamedTuple):
    """The optimum for one basis.

    Attributes:
        remainder: The part of the target that the basis does not span.
        unexplained: Whether that is more than `rounding`.
        inverse: 1/λ, which is infinite while the fit must be as close as it can.
    """

    a: Slots
    remainder: Rows
    unexplained: Array
    inverse: Scalar
    rounding: Scalar


class _Move(NamedTuple):
    """A new dual point, and the term that blocked it, with its column's split."""

    u: Rows
    c: Terms
    outcome: Array
    blocked: Array
    term: Array
    goal: Scalar
    combination: Slots
    remainder: Rows

    @classmethod
    def none(cls, state: Active) -> Self:
        """Staying in place."""
        u, zero, slots = state.u, jnp.zeros(()), jnp.zeros(len(state.basis.T))
        no, term = jnp.array(False), jnp.zeros((), int)
        return cls(u, state.c, jnp.array(RUNNING), no, term, zero, slots, 0 * u)


def activate(problem: Problem, basis: Basis, a: Terms, u: Rows) -> Active:
    """A start from any `u`, with the basis on the slopes where `a` lies."""
    penalty = problem.penalty
    shrink, c = penalty.reconcile(u @ problem.G, a, 4 * ROUNDING * norm(u))
    role = basis.scatter(_BASIC, jnp.full(len(a), _HELD, int))
    level = jnp.where(penalty.is_free(a), penalty.rest, a)
    held = jnp.where(role == _HELD, jnp.clip(level, *penalty.coefficients(c)), 0.0)
    goal = jnp.sign(a) * penalty.weights
    target = problem.y - problem.G @ held
    return Active(basis, shrink * u, c, goal, held, target, role)


def pivot(
    problem: Problem, state: Active, strength: Scalar
) -> tuple[Active, Face, Array, Array]:
    """The final state, its face, the outcome and the step count.

    `strength` is the LASSO's λ. The dual constraints do not depend on it, so the final
    state is a warm start for any other. The columns must have norms near 1.
    """
    limit = 100 + 10 * sum(problem.G.shape)

    def step(carry: tuple) -> tuple:
        state, _, _, steps = carry
        return *_exchange(problem, state, strength), steps + 1

    zero, slots = jnp.zeros(()), jnp.zeros(len(state.basis.T))
    face = Face(slots, jnp.zeros_like(state.u), jnp.array(False), zero, zero)
    return jax.lax.while_loop(
        lambda carry: (carry[2] == RUNNING) & (carry[3] < limit),
        step,
        (state, face, jnp.array(RUNNING), jnp.array(0)),
    )


def _exchange(
    problem: Problem, state: Active, strength: Scalar
) -> tuple[Active, Face, Array]:
    """One pivot: a move of the dual point, then a term joins or leaves.

    A tight term leaves only at the optimum of its face, so that no face recurs.
    """
    face = _solve_face(problem, state, strength)
    slot, astray, level = _most_astray(problem, state, face)
    loose = state.basis.gather(state.goal != state.c)
    pinned = (face.inverse == jnp.inf) & ~face.unexplained & ~loose.any()
    at_once = astray & (pinned | loose[slot])
    move = jax.lax.cond(
        at_once, lambda: _Move.none(state), lambda: _advance(problem, state, face)
    )
    state, spare, crowded = _admit(problem, state, move)
    leaves = at_once | (astray & (move.outcome == OPTIMAL))
    slot, level = jnp.where(leaves, slot, spare), jnp.where(leaves, level, 0.0)
    state = _when(leaves | crowded, lambda s: _drop(problem, s, slot, level), state)
    return state, face, jnp.where(leaves, RUNNING, move.outcome)


def _when(flag: Array, update: Callable[[Active], Active], state: Active) -> Active:
    """A loop of one trip or none: unlike a branch, it does not copy the state."""
    _, state = jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (~carry[0], update(carry[1])),
        (flag, state),
    )
    return state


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
    return Face(a, remainder, norm(remainder) > 2 * rounding, inverse, rounding)


def _most_astray(
    problem: Problem, state: Active, face: Face
) -> tuple[Array, Array, Scalar]:
    """The slot farthest off its slope, whether that beats rounding, and where it left.

    Distance is the change in the fit that dropping the term would make.
    """
    basis = state.basis
    slope = problem.penalty.take(basis.terms).coefficients(basis.gather(state.goal))
    nearest = jnp.clip(face.a, *slope)
    excess = jnp.where(basis.filled, jnp.abs(face.a - nearest), 0.0)
    distance = jax.lax.cond(
        excess.any(),
        lambda: jnp.where(excess > 0, excess / basis.sensitivities(), 0.0),
        lambda: excess,
    )
    slot = jnp.argmax(distance)
    return slot, distance[slot] > face.rounding, nearest[slot]


def _drop(problem: Problem, state: Active, slot: Array, level: Scalar) -> Active:
    """Hold a slot's term at `level`, or as near as its correlation allows."""
    term = state.basis.terms[slot]
    level = jnp.clip(level, *problem.penalty.take(term).coefficients(state.c[term]))
    here = jnp.arange(len(state.c)) == term
    return state._replace(
        basis=state.basis.drop(slot),
        held=jnp.where(here, level, state.held),
        target=state.target - level * problem.G[:, term],
        role=jnp.where(here | (state.role == _PASSED), _HELD, state.role),
    )


def _advance(problem: Problem, state: Active, face: Face) -> _Move:
    """Move toward the face's dual optimum, as far as the first term in the way."""
    basis, exact = state.basis, face.inverse == jnp.inf
    slack = basis.gather(state.goal - state.c)
    # While an exact fit is out of reach, the dual objective rises along a ray.
    ray = exact & face.unexplained
    within = slack @ basis.T + jnp.where(exact, 0.0, basis.Q @ state.u)
    across = jnp.where(face.unexplained, face.inverse * face.remainder, 0.0) - state.u
    direction = within @ basis.Q + jnp.where(exact, 0.0, across)
    direction = jnp.where(ray, face.remainder, direction)
    rate = direction @ problem.G

    least, most = problem.penalty.correlations(state.held)
    term, wall, reach = _first_wall(state, direction, rate, (least, most), ray)
    blocked = reach < jnp.inf
    length = jnp.where(blocked, jnp.maximum(reach, 0.0), jnp.where(ray, 0.0, 1.0))
    tightened = state.goal - jnp.where(ray, 1.0, 1 - length) * (state.goal - state.c)
    c = jnp.clip(state.c + length * rate, least, most)
    c = jnp.where(state.role == _BASIC, tightened, c)
    outcome = jnp.where(blocked, RUNNING, jnp.where(ray, UNBOUNDED, OPTIMAL))
    coordinates, remainder = basis.split(problem.G[:, term])
    u, combination = state.u + length * direction, basis.T @ coordinates
    return _Move(u, c, outcome, blocked, term, wall, combination, remainder)


def _first_wall(
    state: Active, direction: Rows, rate: Terms, walls: tuple[Terms, Terms], ray: Array
) -> tuple[Array, Scalar, Scalar]:
    """The first term to block a move, its correlation then, and the length or inf."""
    wall = jnp.where(rate > 0, walls[1], walls[0])
    size, speed = norm(state.u), jnp.abs(rate)
    blur = ROUNDING * (norm(direction) + jnp.where(ray, 0.0, size))
    reach = (wall - state.c) / rate
    meets = (state.role == _HELD) & (speed > blur) & (ray | (reach < 1 - blur / speed))
    # Of terms that tie to within rounding, the fastest is the most independent.
    term = jnp.argmin(jnp.where(meets, reach + ROUNDING * size / speed, jnp.inf))
    return term, wall[term], jnp.where(meets[term], reach[term], jnp.inf)


def _admit(problem: Problem, state: Active, move: _Move) -> tuple[Active, Array, Array]:
    """Make the move, and add the term that blocked it.

    If the basis spans that term, a loose one must make way: this also gives its slot,
    and whether there is one. With none, the block was rounding, and the term is passed.
    """
    term, state = move.term, state._replace(u=move.u, c=move.c)
    independent = norm(move.remainder) > ROUNDING * (1 + norm(move.combination))
    joins = move.blocked & independent
    push = jnp.abs(move.combination * state.basis.gather(state.goal - state.c))
    spare = jnp.argmax(push)
    crowded = move.blocked & ~independent & (push[spare] > 0)
    here = (jnp.arange(len(state.c)) == term) & move.blocked
    entering = here & joins
    released = jnp.where(joins, state.held[term], 0.0)
    state = state._replace(
        basis=state.basis.add(term, move.combination, move.remainder, joins),
        c=jnp.where(entering, move.goal, state.c),
        goal=jnp.where(entering, move.goal, state.goal),
        held=jnp.where(entering, 0.0, state.held),
        target=state.target + released * problem.G[:, term],
        role=jnp.where(here, jnp.where(joins, _BASIC, _PASSED), state.role),
    )
    return state, spare, crowded
