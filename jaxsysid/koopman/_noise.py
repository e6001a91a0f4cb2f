"""Which singular directions of a record are noise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from ..core import Records, namespace
from ._pencil import Pencil

# So few directions show no floor of noise, and are all kept.
FEW = 4


class Diagnosis(NamedTuple):
    """How a record's directions follow from the snapshot before.

    Attributes:
        rank: The number of leading directions that hold signal.
        noise: The norm of the noise in a column of Ψ, if the rest are noise; else 0.
        misfit: The worst residual of any function of the signal's directions.
        exact: Whether the fit holds to the cut, so that the data are clean and linear.
    """

    rank: Int[Array, ""]
    noise: Float[Array, ""]
    misfit: Float[Array, ""]
    exact: Bool[Array, ""]


@jax.jit
def diagnose(
    pencil: Pencil,
    values: Float[Array, " _"],
    pairs: Int[Array, ""],
    columns: Int[ArrayLike, ""],
    cut: float,
) -> Diagnosis:
    """From the pencil at the numerical rank, and the singular values."""
    matrix, leak, active = jax.lax.stop_gradient(pencil)
    order, rank = jnp.arange(len(active)), active.sum()
    values = values[: len(active)] * active
    leaked = jnp.linalg.norm(leak, axis=0)
    exact = (jnp.linalg.norm(leaked * values) <= 10 * cut * values[0]) & (rank < pairs)
    columns = jnp.where(rank < pairs - 1, rank, columns)
    kept = jnp.where(exact, rank, signal_rank(matrix, values, rank, pairs, columns))
    dropped = jnp.sum(values**2, where=order >= kept)
    noise = jnp.sqrt(
        pairs * dropped / jnp.maximum((pairs - kept) * (columns - kept), 1)
    )
    beyond = jnp.linalg.norm(matrix * (order >= kept)[:, None], axis=0)
    misfit = jnp.max(jnp.hypot(leaked, beyond), where=order < kept, initial=0)
    return Diagnosis(kept, noise, jnp.where(kept < pairs, misfit, 1), exact)


def signal_rank(
    matrix: Inexact[Array, "rank rank"],
    values: Float[Array, " rank"],
    rank: Any,
    pairs: Any,
    columns: Any,
) -> Int[Array, ""]:
    """How many of the `rank` leading directions are signal; all, if that is unclear."""
    xp, order = namespace(matrix, rank), np.arange(len(values))
    active = order < rank
    # Of a direction that is white noise, the last snapshot explains χ²(rank) / pairs.
    explained = pairs * xp.sum(abs(matrix) ** 2, axis=0)
    tail = xp.log(rank) + 8
    predictable = explained > rank + 2 * xp.sqrt(rank * tail) + 2 * tail
    informative = 2 * rank + 4 * tail < pairs
    lower = active & (order >= rank // 2)
    middle = values[rank // 2]
    flat = middle < 3.5 * values[3 * rank // 4]
    # The optimal hard threshold of Gavish and Donoho (2014), from the median.
    aspect = xp.minimum(pairs, columns) / xp.maximum(pairs, columns)
    above = values > middle * (1.43 + aspect * (1.82 + aspect * (0.56 * aspect - 0.95)))
    white = (rank > FEW) & xp.where(informative, ~(predictable & lower).any(), flat)
    # Noise with a memory is predictable in part, but as flat.
    loose = (explained * lower).sum() < 0.9 * pairs * lower.sum()
    coloured = (rank > 32) & ~white & flat & loose & above[0]
    signal = (informative & predictable & ~coloured) | ((white | coloured) & above)
    kept = xp.maximum(xp.max((order + 1) * (signal & active)), 1)
    return xp.where(white | coloured | (informative & (rank > 32)), kept, rank)


def is_smooth(records: Records, cut: float) -> Bool[Array, ""]:
    """Whether the states' eighth differences show no noise near the cut."""
    xs = records.parts[0][0, :2048, :32]
    if len(xs) < 16:
        return np.False_  # pyright: ignore[reportReturnType]
    xp = namespace(xs)
    xs = xp.nan_to_num(xs * 1.0)
    noise = xp.median(abs(xp.diff(xs, 8, axis=0)), axis=0) / 76
    return (noise <= 10 * cut * abs(xs).max(axis=0)).all()
