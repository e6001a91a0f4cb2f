"""Nearest neighbours from a k-d tree, in time that grows as n log n."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ...core import Array, is_traced, namespace, settle

# The leaves that a query opens. In a few dimensions they hold its nearest neighbour
# almost always, and otherwise one that is nearly as near.
_OPENED = 12
_BATCH = 128


def nearest(
    points: Float[Array, "point coordinate"],
    times: Int[Array, " point"],
    queries: Int[Array, " query"],
    window: Int[Array, ""],
) -> tuple[Int[Array, " query"], Float[Array, " query"]]:
    """For each of the points `queries`, its nearest neighbour and their distance.

    A neighbour is more than `window` away in `times`. A point with NaN is nobody's
    neighbour, and its own is at the distance ∞.
    """
    xp, (count, width) = namespace(points, queries), points.shape
    levels = max(int(np.ceil(np.log2(count))), 9)
    leaves = 2 ** max(levels // 2, min(levels - 5, 10))
    extra = [(0, 2**levels - count)]
    padded = xp.pad(points, [*extra, (0, 0)], constant_values=np.nan)
    order = _partition(padded, leaves)
    # Few shapes, so few programs.
    blank = [(0, 0), (0, -width % 4)]
    padded, times = xp.pad(padded, blank), xp.pad(times, extra)
    return settle(_search(padded, times, order, queries, xp.asarray(window)))


def _partition(points: Array, leaves: int) -> Int[Array, "leaf member"]:
    """Halve each cell along its longest side, until there are this many."""
    xp, order = namespace(points), np.arange(len(points))[None]
    columns = xp.where(xp.isnan(points).any(axis=1)[None], np.inf, points.T)
    while len(order) < leaves:
        some = columns[:, order[:, :: max(order.shape[1] // 32, 1)]]
        sides = xp.where(some < np.inf, some, -np.inf).max(axis=2) - some.min(axis=2)
        keys = columns[sides.argmax(axis=0)[:, None], order]
        half = order.shape[1] // 2
        split = keys.argsort(axis=1) if is_traced(keys) else keys.argpartition(half, 1)
        order = xp.take_along_axis(order, split, axis=1).reshape(-1, half)
    return order


@jax.jit
def _search(
    points: Array, times: Array, order: Array, queries: Array, window: Array
) -> tuple[Array, Array]:
    members = points[order].transpose(0, 2, 1)
    low, high = jnp.nanmin(members, axis=2).T, jnp.nanmax(members, axis=2).T

    def one(query: Array) -> tuple[Array, Array]:
        point = points[query]
        sides = zip(point, low, high, strict=True)
        bounds = sum((x - jnp.clip(x, a, b)) ** 2 for x, a, b in sides)
        # `top_k` is quick in single precision alone.
        _, near = jax.lax.top_k(
            -jnp.nan_to_num(bounds, nan=np.inf).astype("f4"), _OPENED
        )
        squares = sum((members[near, i] - x) ** 2 for i, x in enumerate(point))
        others = order[near]
        allowed = (jnp.abs(times[others] - times[query]) > window) & ~jnp.isnan(squares)
        squares = jnp.where(allowed, squares, np.inf)
        return others.ravel()[squares.argmin()], jnp.sqrt(squares.min())

    return jax.lax.map(one, queries, batch_size=_BATCH)
