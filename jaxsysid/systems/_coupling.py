"""Coupling matrices, each held in the form that makes its product cheap."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8, UInt64

from ..core import require_memory
from . import _signs

# Up to this many signs, or this rank, a product of floats beats one of bits.
_DENSE_LIMIT, _LOW_RANK = 2**16, 32
# The most bytes that a stored coupling may take: N = K = 32,768.
_STORED_LIMIT = 2**28
# Groups of eight summed in one loop on a CPU: their tables then stay in its cache.
_CPU_GROUPS = 32
# Bytes of signs handled at once on a GPU.
_GPU_BYTES = 2**27


class Coupling(eqx.Module):
    """A real square matrix A, known by its product."""

    size: int = eqx.field(static=True)

    @abc.abstractmethod
    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        """The product Ax."""

    @abc.abstractmethod
    def matrix(self) -> Float[Array, "size size"]:
        """A as a dense array, for inspection."""


def _require_dense(rows: int, columns: int) -> None:
    require_memory(
        16 * rows * columns,
        f"The dense coupling matrix of {rows:,} oscillators",
        "Multiply by it instead, with `coupling @ x`.",
    )


class Dense(Coupling):
    """Any matrix, entry by entry."""

    weights: Float[Array, "size size"]

    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        return jnp.matmul(self.weights, x)

    def matrix(self) -> Float[Array, "size size"]:
        return jnp.asarray(self.weights)


class Edges(Coupling):
    """A sparse matrix, with A[targets, sources] = weights."""

    targets: Int[Array, " edge"]
    sources: Int[Array, " edge"]
    weights: Float[Array, " edge"]

    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        flows = self.weights[:, None] * jnp.asarray(x)[self.sources]
        return jax.ops.segment_sum(flows, self.targets, self.size)

    def matrix(self) -> Float[Array, "size size"]:
        _require_dense(self.size, self.size)
        empty = jnp.zeros((self.size, self.size))
        return empty.at[self.targets, self.sources].add(self.weights)


class AllToAll(Coupling):
    """Every entry is 1/N."""

    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        return jnp.broadcast_to(x.mean(axis=0, keepdims=True), x.shape)

    def matrix(self) -> Float[Array, "size size"]:
        _require_dense(self.size, self.size)
        return jnp.full((self.size, self.size), 1 / self.size)


def _alternating(size: int, rank: int) -> np.ndarray:
    """The column (−1)^k / N for k = 1..K."""
    return np.resize([-1 / size, 1 / size], (rank, 1))


@jax.jit
def _outer_sum(signs: Float[Array, "rank size"]) -> Float[Array, "size size"]:
    """Σ_k (−1)^k u_k u_kᵀ / N, summed in single precision, where integers are exact."""
    rank, size = signs.shape
    signs = signs.astype(np.float32)
    signed = _alternating(1, rank).astype(np.float32) * signs
    return jnp.matmul(signs.T, signed, precision="highest").astype(np.float64) / size


class LowRank(Coupling):
    """Daido's matrix from its few sign vectors, in O(NK)."""

    signs: Float[Array, "rank size"]

    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        weights = _alternating(self.size, len(self.signs))
        return self.signs.T @ (weights * (self.signs @ x))

    def matrix(self) -> Float[Array, "size size"]:
        _require_dense(self.size, self.size)
        return _outer_sum(self.signs)


class Regenerated(eqx.Module):
    """The N × K signs U, drawn again when wanted from a seed for each eight rows."""

    seeds: UInt64[Array, " tile"]
    rank: int = eqx.field(static=True)

    def rows(self, start: Any, count: int) -> UInt8[Array, "count rank"]:
        """Rows 8 start to 8 (start + count), with eight rows to a byte."""
        rows, columns = start + jnp.arange(count), jnp.arange(_width(self.rank))
        return _signs.as_bytes(
            _signs.transpose_tiles(self._draw(rows[:, None], columns[None]))
        )

    def columns(self, start: Any, count: int) -> UInt8[Array, "count size"]:
        """Columns 8 start to 8 (start + count), with eight columns to a byte."""
        rows, columns = (
            jnp.arange(_width(8 * len(self.seeds))),
            start + jnp.arange(count),
        )
        return _signs.as_bytes(self._draw(rows[None], columns[:, None]))

    def _draw(self, rows: Array, columns: Array) -> Array:
        return _signs.draw_tiles(self.seeds.at[rows].get(mode="clip"), columns)


class Stored(eqx.Module):
    """The signs U as `Regenerated` gives them, kept both ways round: NK/4 bytes."""

    by_row: UInt8[Array, "_ rank"]
    by_column: UInt8[Array, "_ size"]

    def rows(self, start: Any, count: int) -> UInt8[Array, "count rank"]:
        return jax.lax.dynamic_slice_in_dim(self.by_row, start, count)

    def columns(self, start: Any, count: int) -> UInt8[Array, "count size"]:
        return jax.lax.dynamic_slice_in_dim(self.by_column, start, count)


class Packed(Coupling):
    """Daido's matrix from its sign vectors as bits, in two passes over them."""

    rank: int = eqx.field(static=True)
    signs: Stored | Regenerated

    def __matmul__(self, x: Float[Array, "size column"]) -> Float[Array, "size column"]:
        return _packed_product(self, jnp.asarray(x, np.float64))

    def matrix(self) -> Float[Array, "size size"]:
        _require_dense(self.size, max(self.size, self.rank))
        return _outer_sum(_unpacked(self.signs, self.size, self.rank))


def _tiles(length: int) -> int:
    """The tiles along a side that is summed over: a long one fills whole CPU loops."""
    tiles = -(-length // 8)
    return tiles + (-tiles % _CPU_GROUPS if tiles > _CPU_GROUPS else 0)


def _width(length: int) -> int:
    """The tiles along the other side: an odd number of 64-byte cache lines.

    The rows that one loop reads then fall in different sets of the cache.
    """
    tiles = -(-length // 8)
    return tiles + (8 - tiles) % 16


@eqx.filter_jit
def _unpacked(signs: Stored | Regenerated, size: int, rank: int) -> Array:
    return _signs.unpack(signs.columns(0, -(-rank // 8)))[:rank, :size]


def _sweep(read: Callable, x: Array, product: Callable, groups: int) -> Array:
    """The product of `x` with the signs that `read` gives, `groups` bytes at a time."""
    tiles = _tiles(len(x))
    groups = max(n for n in range(1, min(groups, tiles) + 1) if tiles % n == 0)
    blocks = jnp.pad(x, ((0, 8 * tiles - len(x)), (0, 0)))
    blocks = blocks.reshape(-1, 8 * groups, x.shape[1])

    @jax.checkpoint  # or a gradient would keep every block of signs, unpacked
    def term(start: Array, block: Array) -> Array:
        return product(read(start, groups), block)

    starts = np.arange(0, tiles, groups)
    zero = jnp.zeros_like(jax.eval_shape(term, starts[0], blocks[0]))
    total, _ = jax.lax.scan(
        lambda total, item: (total + term(*item), None), zero, (starts, blocks)
    )
    return total


def _two_passes(coupling: Packed, x: Array, product: Callable, groups: int) -> Array:
    size, rank, signs = coupling.size, coupling.rank, coupling.signs
    overlaps = _sweep(signs.rows, x, product, groups)[:rank]
    weighted = overlaps * _alternating(size, rank)
    return _sweep(signs.columns, weighted, product, groups)[:size]


def _on_cpu(coupling: Packed, x: Array) -> Array:
    # XLA makes a look-up one vector load only for a complex number or floats in fours.
    columns = x.shape[1]
    if columns == 2:
        pair = jax.lax.complex(x[:, :1], x[:, 1:])
        pair = _two_passes(coupling, pair, _signs.table_product, _CPU_GROUPS)
        return jnp.concatenate([pair.real, pair.imag], axis=1)
    padded = jnp.pad(x, ((0, 0), (0, -columns % 4)))
    return _two_passes(coupling, padded, _signs.table_product, _CPU_GROUPS)[:, :columns]


def _on_gpu(coupling: Packed, x: Array) -> Array:
    groups = max(1, _GPU_BYTES // max(coupling.size, coupling.rank))
    return _two_passes(coupling, x, _signs.reduced_product, groups)


@_signs.sharing_passes
@jax.jit
def _shared_product(coupling: Packed, x: Array) -> Array:
    return jax.lax.platform_dependent(coupling, x, cpu=_on_cpu, default=_on_gpu)


@jax.custom_jvp
def _packed_product(coupling: Packed, x: Array) -> Array:
    return _shared_product(coupling, x)


@_packed_product.defjvp
def _packed_product_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    tangent = _two_passes(primals[0], tangents[1], _signs.unpacked_product, 8)
    return _packed_product(*primals), tangent


def random_coupling(key: PRNGKeyArray, size: int, rank: int) -> Coupling:
    """A = Σ_k (−1)^k u_k u_kᵀ / N for random signs u, in the form that suits its size.

    The entries depend on the key, N and K alone, whichever form holds them.
    """
    seeds = jax.random.bits(key, (-(-size // 8),), np.uint64)
    signs = Regenerated(seeds, rank)
    if rank <= _LOW_RANK or size * rank <= _DENSE_LIMIT:
        return LowRank(size, _unpacked(signs, size, rank))
    if size * rank / 4 <= _STORED_LIMIT:
        signs = Stored(signs.rows(0, _tiles(size)), signs.columns(0, _tiles(rank)))
    return Packed(size, rank, signs)
