"""A time series with its times and names."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, Num, Real

from ._tracing import namespace


def default_names(count: int, prefix: str = "x") -> tuple[str, ...]:
    """`x0, x1, ...`, for variables that nobody named."""
    return tuple(f"{prefix}{index}" for index in range(count))


class Trajectory(eqx.Module):
    """States `xs` at times `ts`. Under `vmap` every array gains the batch's axes.

    Attributes:
        ts: The times.
        xs: One state a time. NaN marks a missing value.
        names: One name for each value in a state.
        ok: False if the simulation that made it stopped early.
        t_end: The last time reached; `xs` is NaN after it.
    """

    ts: Real[Array, "*batch time"]
    xs: Num[Array, "..."]
    names: tuple[str, ...] = eqx.field(static=True)
    ok: Bool[Array, "*batch"]
    t_end: Real[Array, "*batch"]

    def __init__(
        self,
        ts: ArrayLike,
        xs: ArrayLike,
        names: Sequence[str] | None = None,
        ok: ArrayLike = True,
        t_end: ArrayLike | None = None,
    ) -> None:
        self.ts, self.xs, self.ok = _as_array(ts), _as_array(xs), _as_array(ok)
        axes = self.ts.ndim
        if not self.ts.size or not axes or self.xs.shape[:axes] != self.ts.shape:
            raise ValueError(
                f"A trajectory needs one state a time, but `ts` has shape "
                f"{self.ts.shape} and `xs` has shape {self.xs.shape}. Put time on the "
                "first axis of `xs`."
            )
        size = math.prod(self.xs.shape[axes:])
        self.names = default_names(size) if names is None else tuple(names)
        if len(self.names) != size:
            raise ValueError(
                f"`names` has {len(self.names)} entries but a state has {size} values."
            )
        self.t_end = self.ts[..., -1] if t_end is None else _as_array(t_end)


def _as_array(value: Any) -> Any:
    return value if eqx.is_array(value) else namespace(value).asarray(value)
