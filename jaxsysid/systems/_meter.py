"""A progress bar that a compiled run can move."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..core import progress

_PARTS = 100


@dataclasses.dataclass
class _Bar:
    ticks: Iterator[int]
    shown: int = -1


# Compiled code can carry a number but not an object, so bars are found by their id.
_OPEN: dict[int, _Bar] = {}


def _move(handle: Any, parts: Any) -> None:
    bar = _OPEN.get(int(handle))
    while bar is not None and bar.shown < parts:
        bar.shown = next(bar.ticks, _PARTS)


class _Meter(diffrax.AbstractProgressMeter):
    handle: Int[Array, ""]

    def init(self) -> Array:
        return jnp.zeros(())

    def step(self, state: Array, progress: Any) -> Array:
        parts = jnp.floor(progress * _PARTS)
        move = lambda: jax.debug.callback(_move, self.handle, parts)  # noqa: E731
        jax.lax.cond(parts > state, move, lambda: None)
        return parts

    def close(self, state: Array) -> None:
        pass


@contextlib.contextmanager
def metered(wanted: bool) -> Iterator[diffrax.AbstractProgressMeter]:
    """A Diffrax progress meter, which shows the usual bar if one is `wanted`."""
    if not wanted:
        yield diffrax.NoProgressMeter()
        return
    bar = _Bar(iter(progress(range(_PARTS), "simulate")))
    _OPEN[id(bar)] = bar
    try:
        yield _Meter(np.asarray(id(bar)))  # pyright: ignore[reportArgumentType]
    finally:
        del _OPEN[id(bar)]
