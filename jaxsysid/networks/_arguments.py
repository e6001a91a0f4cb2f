"""Reading the arguments of the simulators."""

import functools
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import as_count, as_inexact, is_traced


def read_number(value: Any, argument: str, most: float = np.inf) -> Any:
    """A finite number from 0 to `most`, or an array of them."""
    number = as_inexact(value, argument)
    if number.dtype.kind == "c" or not (
        is_traced(number)
        or (np.isfinite(number) & (number >= 0) & (number <= most)).all()
    ):
        limits = f"from 0 to {most}" if most < np.inf else "finite and at least 0"
        raise ValueError(f"`{argument}` must be {limits}, not {value}.")
    return number


def parameter(name: str, default: float, most: float = np.inf) -> Any:
    """A module's field for such a number."""
    converter = functools.partial(read_number, argument=name, most=most)
    return eqx.field(default=default, converter=converter)


def read_key(key: Any) -> Any:
    """A JAX key."""
    if not eqx.is_array(key):
        raise TypeError("`key` must be a JAX key, such as `jax.random.key(0)`.")
    return key


def read_start(start: Any, size: int, choices: int) -> Float[Array, " node"] | None:
    """One of 0 to `choices` − 1 for each node, if there is a start."""
    if start is None:
        return None
    start = as_inexact(start, "start")
    valid = is_traced(start) or np.isin(start, range(choices)).all()
    if start.shape != (size,) or not valid:
        raise ValueError(
            f"`start` must hold a whole number from 0 to {choices - 1} for each of the "
            f"{size} nodes."
        )
    return start


def restarts(steps: int, redraw: int | None) -> Bool[np.ndarray, " step"]:
    """The steps after which every node is drawn afresh."""
    period = steps if redraw is None else as_count(redraw, "redraw", minimum=1)
    return np.arange(1, steps + 1) % period == 0
