"""Random matrices of ±1 as bits, and their products with real vectors.

A matrix is cut into tiles of 8 × 8, each one 64-bit word. Bit 8r + c of a word is
entry (r, c) of its tile, and a set bit stands for −1.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Integer, UInt8, UInt64

# Row b holds the four signs that the half-byte b stands for.
_NIBBLE_SIGNS = 1.0 - 2.0 * ((np.arange(16)[:, None] >> np.arange(4)) & 1)


def draw_tiles(
    seeds: UInt64[Array, "*shape"], columns: Integer[Array, "*shape"]
) -> UInt64[Array, "*shape"]:
    """Word number `columns` of the SplitMix64 stream that each seed starts."""
    word = seeds + (columns.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> 27)) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> 31)


def transpose_tiles(tiles: UInt64[Array, "*shape"]) -> UInt64[Array, "*shape"]:
    """Each tile transposed, by swapping its off-diagonal squares of side 1, 2 and 4."""
    for shift, mask in (7, 0x00AA00AA00AA00AA), (14, 0xCCCC0000CCCC), (28, 0xF0F0F0F0):
        swap = (tiles ^ (tiles >> shift)) & np.uint64(mask)
        tiles = tiles ^ swap ^ (swap << shift)
    return tiles


def as_bytes(tiles: UInt64[Array, "group tile"]) -> UInt8[Array, "group 8*tile"]:
    """One byte for each row of each tile."""
    return jax.lax.bitcast_convert_type(tiles, np.uint8).reshape(len(tiles), -1)


def unpack(packed: UInt8[Array, "group row"]) -> Float[Array, "8*group row"]:
    """The eight signs in each byte, down the first axis."""
    bits = (packed[:, None] >> np.arange(8, dtype=np.uint8)[None, :, None]) & 1
    return 1 - 2 * bits.reshape(-1, packed.shape[1]).astype(np.float64)


def unpacked_product(
    packed: UInt8[Array, "group row"], x: Float[Array, "8*group column"]
) -> Float[Array, "row column"]:
    """`unpack(packed).T @ x` as written: linear in `x` for JAX to transpose."""
    return unpack(packed).T @ x


def table_product(
    packed: UInt8[Array, "group row"], x: Inexact[Array, "8*group column"]
) -> Inexact[Array, "row column"]:
    """The same product, looking each byte up among the 256 signed sums of its group.

    That is one addition in place of eight multiplications, which suits a CPU.
    """
    fours = x.reshape(-1, 1, 4, x.shape[1])
    halves = (_NIBBLE_SIGNS[None, :, :, None] * fours).sum(axis=2)
    low, high = jnp.unstack(halves.reshape(len(packed), 2, 16, -1), axis=1)
    table = (high[:, :, None] + low[:, None]).reshape(-1, x.shape[1])
    entries = [
        table.at[row.astype(np.uint32) + 256 * group].get(mode="promise_in_bounds")
        for group, row in enumerate(packed)
    ]
    return functools.reduce(jnp.add, entries)


def reduced_product(
    packed: UInt8[Array, "group row"], x: Float[Array, "8*group column"]
) -> Float[Array, "row column"]:
    """The same product as one fused reduction, which suits a GPU."""
    groups = x.reshape(len(packed), 8, -1)
    columns = []
    for column in range(x.shape[1]):
        terms = [
            jnp.where(packed & (1 << bit) == 0, value, -value)
            for bit in range(8)
            for value in [groups[:, bit, column, None]]
        ]
        columns.append(functools.reduce(jnp.add, terms).sum(axis=0))
    return jnp.stack(columns, axis=1)


def sharing_passes(product: Callable[[Any, Array], Array]) -> Callable[..., Array]:
    """`product(matrix, x)`, with a `vmap` over `x` alone turned into more columns."""
    shared = jax.custom_batching.custom_vmap(product)

    @shared.def_vmap
    def _(size: int, batched: list[Any], matrix: Any, x: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
            return jax.vmap(product, axes)(matrix, x), True
        wide = shared(matrix, jnp.moveaxis(x, 0, 1).reshape(x.shape[1], -1))
        return jnp.moveaxis(wide.reshape(len(wide), size, -1), 1, 0), True

    return shared
