"""Telling concrete values from those inside a JAX transform, and sharing programs."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np


def is_traced(*trees: Any) -> bool:
    """Whether any leaf belongs to `jit`, `vmap` or `grad`, and so cannot be read.

    Ask this of a stage's output: under `jit`, concrete inputs give traced outputs.
    """
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` for traced values, else NumPy, whose small steps compile nothing."""
    return jnp if is_traced(*trees) else np


def round_up(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, ..., so that similar sizes share a program."""
    unit = 2 ** max(size.bit_length() - 2, 0)
    return -(-size // unit) * unit


def under_jit() -> bool:
    """Whether even a stage with concrete arguments would give a traced result."""
    return is_traced(_nothing())


_nothing = jax.jit(lambda: 0)
