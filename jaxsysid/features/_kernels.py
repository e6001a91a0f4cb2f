"""Libraries that approximate any smooth function of a state of moderate dimension."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int, PRNGKeyArray

from ..core import as_count, cos_sin, is_traced, read_records
from ._basis import Group, Points, Table
from ._library import Expansion, Library
from ._terms import Factor, Variables


class _Kernel(Table):
    """Functions of the state z = (x − mean) / length, with a vector each."""

    mean: Float[Array, " state"]
    length: Float[Array, " state"]
    vectors: Float[Array, "count state"]
    radial: bool = eqx.field(static=True)
    prefix: str = eqx.field(static=True)

    def evaluate(
        self, rows: Int[Array, "term 2"], points: Points
    ) -> Inexact[Array, "term sample"]:
        z = (points.x - self.mean[:, None]) / self.length[:, None]
        vectors = jnp.take(self.vectors, rows[:, 0], axis=0)
        if self.radial:
            squares = jnp.sum(vectors**2, axis=1)[:, None] + jnp.sum(z**2, axis=0)[None]
            return jnp.exp(vectors @ z - squares / 2)
        cos, sin = cos_sin(vectors @ z)
        return jnp.where(rows[:, 1:], sin, cos)


class RadialBasis(Library):
    """Gaussians exp(−‖z − c‖²/2), centred on `count` states drawn from `data`.

    Each variable is measured in `width` times its spread in `data`, times the root of
    half the dimension, so that neither units nor dimension change a term's reach.
    The terms are `name` and a number.
    """

    kernel: _Kernel

    def __init__(
        self,
        data: Any,
        count: int,
        key: PRNGKeyArray,
        width: float = 1,
        name: str = "rbf",
    ) -> None:
        xs, mean, length = _standardise(data, width)
        complete = ~jnp.isnan(xs).any(axis=1)
        count = as_count(count, "count", minimum=1)
        if count > (len(xs) if is_traced(complete) else complete.sum()):
            raise ValueError(f"`data` has fewer than `count` = {count} whole states.")
        rows = jax.random.choice(
            key, len(xs), (count,), replace=False, p=complete * 1.0
        )
        self.kernel = _Kernel(
            mean, length, (xs[rows] - mean[None]) / length[None], True, name
        )

    def count_terms(self, variables: Variables) -> int:
        return len(self.kernel.vectors)

    def expand(self, variables: Variables) -> Expansion:
        return _expand(self.kernel, variables, ["{}{}"])


class RandomFourier(Library):
    """cos(w·z) and sin(w·z) for `count` standard normal vectors w (Rahimi and Recht).

    The state is standardised as for `RadialBasis`, whose kernel these terms sample.
    """

    kernel: _Kernel

    def __init__(
        self,
        data: Any,
        count: int,
        key: PRNGKeyArray,
        width: float = 1,
        name: str = "w",
    ) -> None:
        _, mean, length = _standardise(data, width)
        shape = as_count(count, "count", minimum=1), len(mean)
        self.kernel = _Kernel(
            mean, length, jax.random.normal(key, shape, float), False, name
        )

    def count_terms(self, variables: Variables) -> int:
        return 2 * len(self.kernel.vectors)

    def expand(self, variables: Variables) -> Expansion:
        return _expand(self.kernel, variables, ["cos({}{})", "sin({}{})"])


def _standardise(data: Any, width: float) -> tuple[Array, Array, Array]:
    xs = jnp.asarray(read_records(data, timed=False).xs)
    if jnp.iscomplexobj(xs):
        raise TypeError("`data` must be real. Split it into real and imaginary parts.")
    if not is_traced(width) and not width > 0:
        raise ValueError(f"`width` must be positive, not {width}.")
    spread = jnp.nanstd(xs, axis=0)
    length = width * jnp.where(spread > 0, spread, 1) * np.sqrt(xs.shape[1] / 2)
    return xs, jnp.nanmean(xs, axis=0), length


def _expand(kernel: _Kernel, variables: Variables, patterns: list[str]) -> Expansion:
    count, size = kernel.vectors.shape
    if size != len(variables.states):
        raise ValueError(
            f"The library was made for {size} variables, but the data have "
            f"{len(variables.states)}."
        )
    rows = np.indices((count, len(patterns)), np.int32).reshape(2, -1).T
    terms = [
        (Factor("custom", label=patterns[j].format(kernel.prefix, i)),) for i, j in rows
    ]
    yield Group((kernel,), (rows,)), terms  # pyright: ignore[reportArgumentType]
