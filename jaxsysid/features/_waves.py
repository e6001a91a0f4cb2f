"""Libraries of cosines and sines."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Inexact, Int, PRNGKeyArray

from ..core import as_count, cos_sin, is_traced, namespace
from ._basis import Group, Points, Table
from ._library import Expansion, Library
from ._terms import Factor, Variables

_KINDS = ("cos", "sin")


class _Waves(Table):
    """A row (i, j, k, s) is the cosine of k(x_i − x_j), or its sine if s is 1."""

    def evaluate(
        self, rows: Int[Array, "term 4"], points: Points
    ) -> Inexact[Array, "term sample"]:
        difference = points.read(rows[:, 0], 0) - points.read(rows[:, 1], 0)
        cos, sin = cos_sin(rows[:, 2:3] * difference)
        return jnp.where(rows[:, 3:], sin, cos)


def _group(first: ArrayLike, second: ArrayLike, harmonic: ArrayLike) -> Group:
    """A cosine and then a sine for each of the angles."""
    xp = namespace(first, second)
    angles = xp.stack(xp.broadcast_arrays(first, second, harmonic), axis=1)
    rows = xp.column_stack([angles.repeat(2, axis=0), np.tile([0, 1], len(angles))])
    return Group((_Waves(),), (rows.astype(np.int32),))


class Fourier(Library):
    """cos(k·x) and sin(k·x) of each state and input, for k = 1 to `harmonics`.

    >>> Fourier(2).terms(["x"])
    ('cos(x)', 'sin(x)', 'cos(2*x)', 'sin(2*x)')
    """

    harmonics: int = eqx.field(static=True)

    def __init__(self, harmonics: int) -> None:
        self.harmonics = as_count(harmonics, "harmonics", minimum=1)

    def count_terms(self, variables: Variables) -> int:
        return 2 * self.harmonics * variables.size

    def expand(self, variables: Variables) -> Expansion:
        below, first = np.indices((self.harmonics, variables.size)).reshape(2, -1)
        angles = zip(first.tolist(), (below + 1).tolist(), strict=True)
        terms = [(Factor(kind, (i,), k),) for i, k in angles for kind in _KINDS]
        yield _group(first, variables.size + 1, below + 1), terms


class PhasePairs(Library):
    """cos(x_i − x_j) and sin(x_i − x_j) for `count` distinct pairs of states.

    The pairs are drawn uniformly from `key`, in memory that grows with `count` alone.
    """

    count: int = eqx.field(static=True)
    key: PRNGKeyArray

    def __init__(self, count: int, key: PRNGKeyArray) -> None:
        if not eqx.is_array(key):
            raise TypeError("`key` must be a JAX key, such as `jax.random.key(0)`.")
        self.count, self.key = as_count(count, "count", minimum=1), key

    def count_terms(self, variables: Variables) -> int:
        return 2 * self.count

    def expand(self, variables: Variables) -> Expansion:
        with jax.ensure_compile_time_eval():
            pairs = _draw_pairs(self.key, len(variables.states), self.count)
        if is_traced(pairs):
            # A traced key hides which pairs were drawn, so they go by number.
            labels = (f"{kind}(pair {n})" for n in range(self.count) for kind in _KINDS)
            terms = [(Factor("custom", label=label),) for label in labels]
        else:
            pairs = np.asarray(pairs)
            terms = [(Factor(k, (i, j)),) for i, j in pairs.tolist() for k in _KINDS]
        yield _group(pairs[:, 0], pairs[:, 1], 1), terms


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw_pairs(key: PRNGKeyArray, size: int, count: int) -> Int[Array, "count 2"]:
    total = size * (size - 1) // 2
    if count > total:
        raise ValueError(
            f"`PhasePairs` asks for {count} pairs, but {size} states form only {total}."
        )
    if total <= 4 * count:
        ranks = jax.random.permutation(key, total)[:count]
    else:
        # Twice as many draws hold too few distinct values with a chance below 1e-30.
        draws = jax.random.randint(key, (2 * count + 100,), 0, total, jnp.int64)
        order = jnp.argsort(draws)
        repeated = jnp.diff(draws[order], prepend=-1) == 0
        ranks = draws[jnp.sort(jnp.where(repeated, len(draws), order))[:count]]
    # Around a ring, rank r joins node r mod N to the one 1 + r div N places on.
    first = ranks % size
    second = (first + 1 + ranks // size) % size
    return jnp.stack([jnp.minimum(first, second), jnp.maximum(first, second)], axis=1)
