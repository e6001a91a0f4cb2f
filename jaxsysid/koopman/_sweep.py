"""Passes over blocks of rows, for concrete and for traced data alike."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from ..core import is_traced, namespace, progress

Carry = TypeVar("Carry")


def window(array: Any, start: Int[ArrayLike, ""], size: int) -> Any:
    """`size` rows from `start`, with zeros past the end."""
    if is_traced(array, start):
        rows = start + jnp.arange(size)
        return jnp.take(array, rows, axis=0, mode="fill", fill_value=0)
    rows = np.asarray(array)[start : start + size]  # pyright: ignore[reportOperatorIssue]
    if len(rows) == size:
        return rows
    return np.concatenate(
        [rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)]
    )


def sweep(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    starts: Sequence[int],
    traced: bool,
) -> tuple[Carry, Array | None]:
    """`jax.lax.scan` of `step` over `starts`, with its outputs joined along rows.

    Concrete data get a Python loop, so that one block at a time leaves the disk.
    """
    if traced and len(starts) > 1:
        carry, rows = jax.lax.scan(step, carry, jnp.asarray(starts))
        return carry, None if rows is None else rows.reshape(-1, *rows.shape[2:])
    outputs = []
    for start in progress(starts, "Lifting") if len(starts) > 1 else starts:
        carry, rows = step(carry, start)
        outputs.append(rows)
    return carry, None if outputs[0] is None else namespace(outputs).concatenate(
        outputs
    )
