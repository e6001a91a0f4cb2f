"""An orthogonal factorisation of some columns, updated as they come and go."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from ._problem import Rows, Terms, norm

Slots = Float[Array, " slot"]
EMPTY = 2**30  # beyond every term, so that a scatter drops it


class Basis(NamedTuple):
    """Orthonormal rows `Q` that span `G[:, terms]`, with `G[:, terms] @ T = Q.T`.

    The shapes are static. An empty slot has a row of zeros in `Q`, and a row and a
    column of zeros in `T`.
    """

    terms: Int[Array, " slot"]
    Q: Float[Array, "slot row"]
    T: Float[Array, "slot slot"]

    @classmethod
    def empty(cls, rows: int, terms: int) -> Self:
        """The basis of no columns."""
        slots = min(rows, terms)
        return cls(
            jnp.full(slots, EMPTY, jnp.int32),
            jnp.zeros((slots, rows)),
            jnp.zeros((slots, slots)),
        )

    @classmethod
    def of(cls, G: Array, priority: Terms, condition: Array) -> Self:
        """The columns of positive priority, in order, until `condition` is passed."""
        slots = min(G.shape)
        terms = jnp.argsort(-priority)[:slots].astype(jnp.int32)
        wanted = priority[terms] > 0
        Q, R = jnp.linalg.qr(jnp.where(wanted[None], G[:, terms], 0.0))
        identity = jnp.eye(slots)
        singular = jnp.abs(jnp.diagonal(R)) * condition < 1
        T = solve_triangular(jnp.where(singular[None], identity, R), identity)
        sound = ~singular & (jnp.sum(T * T, axis=0) < condition**2)
        kept = jnp.arange(slots) < jnp.min(jnp.where(sound, slots, jnp.arange(slots)))
        return cls(
            jnp.where(kept, terms, EMPTY),
            jnp.where(kept[:, None], Q.T, 0.0),
            jnp.where(kept[None], T, 0.0),
        )

    @property
    def filled(self) -> Bool[Array, " slot"]:
        """Which slots hold a term."""
        return self.terms != EMPTY

    def sensitivities(self) -> Slots:
        """The most that each coefficient moves for a unit change in the target."""
        return jnp.sqrt((self.T * self.T) @ jnp.ones(len(self.T)))

    def gather(self, values: Terms) -> Slots:
        """Each slot's value, or zero."""
        return values.at[self.terms].get(mode="fill", fill_value=0)

    def scatter(self, values: Array | int, into: Array) -> Array:
        """`into`, with the slots' values at their terms."""
        return into.at[self.terms].set(values, mode="drop")

    def split(self, x: Rows) -> tuple[Slots, Rows]:
        """The coordinates of `x`, and its remainder, orthogonal however small it is."""
        first = self.Q @ x
        remainder = x - first @ self.Q
        second = self.Q @ remainder
        return first + second, remainder - second @ self.Q

    def add(
        self, term: Array, combination: Slots, remainder: Rows, flag: Array
    ) -> Self:
        """With the column `G[:, terms] @ combination + remainder`, if `flag` is set."""
        slot = jnp.argmax(self.terms)
        here, length = jnp.arange(len(self.T)) == slot, norm(remainder)
        column = jnp.where(here, 1.0, -combination)
        slot = jnp.where(flag, slot, EMPTY)
        return type(self)(
            jnp.where(here & flag, term.astype(jnp.int32), self.terms),
            self.Q.at[slot].set(remainder / length, mode="drop"),
            self.T.at[:, slot].set(column / length, mode="drop"),
        )

    def drop(self, slot: Array) -> Self:
        """Without a slot's term: a reflection gathers its direction in that slot."""
        here = jnp.arange(len(self.T)) == slot
        own = self.T[slot] / norm(self.T[slot])
        mirror = own + jnp.where(here, jnp.where(own < 0, -1.0, 1.0), 0.0)
        scaled = mirror / (1 + jnp.abs(own[slot]))
        Q = self.Q - jnp.outer(scaled, mirror @ self.Q)
        T = self.T - jnp.outer(self.T @ mirror, scaled)
        return type(self)(
            jnp.where(here, EMPTY, self.terms),
            jnp.where(here[:, None], 0.0, Q),
            jnp.where(here[:, None] | here[None], 0.0, T),
        )
