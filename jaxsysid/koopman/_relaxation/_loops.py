"""Loops that are Python's on concrete values, which compile nothing, else JAX's."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ...core import is_traced

State = TypeVar("State")


def repeat(step: Callable[[State], State], state: State, count: int) -> State:
    """`step` applied `count` times. `state` must be traced if `step` holds tracers."""
    if is_traced(state):
        return jax.lax.fori_loop(0, count, lambda _, state: step(state), state)
    for _ in range(count):
        state = step(state)
    return state


def each(function: Callable[[Any], State], members: Any) -> State:
    """`function` over the first axis of a pytree."""
    if is_traced(members):
        return jax.lax.map(function, members)
    count = len(jax.tree.leaves(members)[0])
    return stack([function(pick(members, index)) for index in range(count)])


def stack(trees: list[State]) -> State:
    """Pytrees of one structure, along a new first axis."""
    join = jax.numpy.stack if is_traced(trees) else np.stack
    return jax.tree.map(lambda *leaves: join(leaves), *trees)


def pick(tree: State, index: Any) -> State:
    """Each leaf at `index`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def sum_by(
    labels: Int[Array, " sample"], values: Float[Array, " sample"], count: int
) -> Float[Array, " count"]:
    """The sum for each label below `count`."""
    if is_traced(labels, values):
        return jax.ops.segment_sum(values, labels, count)
    return np.bincount(labels, values, count)[:count]  # pyright: ignore[reportReturnType]
