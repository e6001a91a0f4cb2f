"""From the lifted data to small matrices with the same singular values and spectrum.

Every step is an orthogonal transform. Ψ*Ψ is never formed: it cannot resolve singular
values or residuals near 1e-8.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Inexact

from ..core import (
    is_traced,
    namespace,
    progress,
    require_memory,
    round_up,
    triangularise,
)
from ._compression import BLOCK, TimeBlock, compress
from ._lifting import TILE, Chunk, Lifting
from ._sweep import sweep, window
from ._update import update_triangle

# Up to this many columns are kept as they are, however few the rows.
_NARROW = 128
# The numbers in one panel of columns.
_PANEL = 2**26


class Core(NamedTuple):
    """The snapshot pairs, rotated in time and, for wide data, across the columns.

    Attributes:
        table: `[Ψ_X, Ψ_Y, inputs]`, side by side.
        width: The number of columns of Ψ_X here.
        height: Below this row, Ψ_X is zero.
        snapshots: For wide data, Ψ in the rotated columns and the bases of `blocks`.
    """

    table: Inexact[Array, "row _"]
    width: int
    height: int
    snapshots: Inexact[Array, "_ width"] | None = None
    blocks: list[TimeBlock] | None = None

    def snapshots_times(
        self, matrix: Inexact[Array, "width k"], rows: int
    ) -> Inexact[Array, "row k"]:
        """For wide data, the first `rows` rows of the rotated Ψ, times `matrix`."""
        xp = namespace(self.snapshots, matrix)
        product = xp.asarray(self.snapshots) @ xp.asarray(matrix)
        if self.blocks is None:
            return product[:rows]
        whole = np.zeros(
            (len(self.blocks) * BLOCK + 1, product.shape[1]), product.dtype
        )
        for block, piece in zip(self.blocks, _split(product, self.blocks), strict=True):
            whole[block.start : block.start + BLOCK + 1] = block.basis @ piece
        return whole[:rows]  # pyright: ignore[reportReturnType]


def reduce(
    lifting: Lifting,
    pairs: Bool[Array, " row"],
    inputs: Inexact[Array, "row input"],
    cut: float,
) -> Core:
    """Stream the rows marked in `pairs`, each with the row after it, into a `Core`."""
    rows, columns = lifting.shape
    blocks = None
    if not (lifting.traced or is_traced(pairs, inputs, cut)):
        blocks = compress(lifting, cut, functools.partial(_require_room, lifting))
    if blocks is not None:
        rows = sum(block.basis.shape[1] for block in blocks)
    _require_room(lifting, rows)
    if columns > max(rows, _NARROW):
        return _reduce_wide(lifting, pairs, inputs, blocks)
    width = 2 * columns + inputs.shape[1]
    table: Any = np.zeros((width, width), np.result_type(lifting.dtype, inputs.dtype))
    if blocks is None:
        size = lifting.block_rows(least=2 * width)
        if size >= max(rows - 1, width):
            table = table[:0]  # one block makes its own triangle

        def step(table: Array, start: Any) -> tuple[Array, None]:
            paired = window(pairs, start, size), window(inputs, start, size)
            return _absorb_pairs(table, lifting.block(start, size + 1), *paired), None

        table, _ = sweep(step, table, range(0, rows - 1, size), lifting.traced)
    else:
        for panel in _compressed_panels(lifting, pairs, inputs, blocks, 2 * width):
            table = _absorb(table, panel)
    return Core(table, columns, columns)


def _require_room(lifting: Lifting, compressed_rows: float) -> None:
    rows, columns = lifting.shape
    numbers = 24 * min(compressed_rows, columns) ** 2
    if lifting.traced and columns > rows:
        numbers += 3 * rows * columns
    require_memory(
        numbers * lifting.dtype.itemsize,
        f"`edmd` of {rows:,} snapshots and {columns:,} terms",
        "Use fewer of either. Smooth, finely sampled data compress in time, but not "
        "inside a JAX transform, nor if their noise comes near `tol`.",
    )


def _reduce_wide(
    lifting: Lifting,
    pairs: Bool[Array, " row"],
    inputs: Inexact[Array, "row input"],
    blocks: list[TimeBlock] | None,
) -> Core:
    snapshots = _rotate_columns(lifting, blocks)
    width = snapshots.shape[1]
    if blocks is None:
        table = _pair(snapshots.T, pairs[:-1], inputs[:-1])
        return Core(table, width, len(table), snapshots)
    tables = [
        _pair_compressed(block, piece, pairs, inputs)
        for block, piece in zip(blocks, _split(snapshots, blocks), strict=True)
    ]
    # Ψ_X is zero below each block's rank; those rows go last and skip the SVD.
    ranks = [block.basis.shape[1] for block in blocks]
    tops = [table[:rank] for table, rank in zip(tables, ranks, strict=True)]
    rests = [table[rank:] for table, rank in zip(tables, ranks, strict=True)]
    table = jax.device_put(np.concatenate(tops + rests))
    return Core(table, width, sum(map(len, tops)), snapshots, blocks)


def _rotate_columns(lifting: Lifting, blocks: list[TimeBlock] | None) -> Any:
    """The factor L of Ψ = LQ, or of its compressed form, a panel at a time."""
    rows = lifting.shape[0]
    if lifting.traced:
        return _absorb(np.zeros((0, rows)), lifting.block(0, rows)).T
    size = rows if blocks is None else sum(block.basis.shape[1] for block in blocks)
    width = max(min(_PANEL // size, 8 * size), TILE // size)
    panels: list[list[Chunk]] = [[]]
    for chunk in lifting.chunks():
        if panels[-1] and chunk.columns.start - panels[-1][0].columns.start >= width:
            panels.append([])
        panels[-1].append(chunk)
    triangle = np.zeros((size, size), lifting.dtype)
    for chunks in progress(panels, "Factorising"):
        panel = _gather(lifting, blocks, chunks, size)
        if jax.default_backend() == "cpu":
            update_triangle(triangle, panel)
        else:
            triangle = _absorb(triangle, panel.T)
    return np.asarray(triangle).T


def _gather(
    lifting: Lifting, blocks: list[TimeBlock] | None, chunks: list[Chunk], size: int
) -> Inexact[np.ndarray, "size column"]:
    """Some chunks' columns of Ψ, or of its compressed form."""
    if blocks is None:
        starts = range(0, size, BLOCK)
        bands = (
            lifting.tiles(start, min(BLOCK, size - start), chunks) for start in starts
        )
    else:
        bands = (_project(lifting, block, chunks) for block in blocks)
    left, top = chunks[0].columns.start, 0
    panel = np.empty((size, chunks[-1].columns.stop - left), lifting.dtype)
    for band in bands:
        height = 0
        for piece, chunk in zip(band, chunks, strict=True):
            columns = slice(chunk.columns.start - left, chunk.columns.stop - left)
            height = piece.shape[1]
            panel[top : top + height, columns] = np.asarray(piece).T
        top += height
    return panel


def _project(
    lifting: Lifting, block: TimeBlock, chunks: list[Chunk]
) -> Iterator[Inexact[np.ndarray, "column rank"]]:
    """Each chunk's coefficients in the block's basis."""
    rank = block.basis.shape[1]
    padded = np.pad(block.basis.conj(), ((0, 0), (0, -rank % 16)))  # few shapes
    basis = jax.device_put(padded)
    for tile in lifting.tiles(block.start, BLOCK + 1, chunks):
        yield np.asarray(jnp.matmul(tile, basis))[:, :rank]


def _split(stacked: Any, blocks: list[TimeBlock]) -> list[np.ndarray]:
    return np.split(stacked, np.cumsum([b.basis.shape[1] for b in blocks[:-1]]))


def _compressed_panels(
    lifting: Lifting,
    pairs: Bool[Array, " row"],
    inputs: Inexact[Array, "row input"],
    blocks: list[TimeBlock],
    height: int,
) -> Iterator[np.ndarray]:
    """The blocks' tables, gathered until they are high enough to be worth a QR."""
    tables, chunks = [], lifting.chunks()
    for block in progress(blocks, "Factorising"):
        coefficients = np.concatenate(list(_project(lifting, block, chunks))).T
        tables.append(_pair_compressed(block, coefficients, pairs, inputs))
        rows = sum(map(len, tables))
        if rows >= height or block is blocks[-1]:
            yield window(np.concatenate(tables), 0, min(round_up(rows), rows + 256))
            tables = []


def _pair_compressed(
    block: TimeBlock,
    coefficients: Inexact[np.ndarray, "rank width"],
    pairs: Bool[Array, " row"],
    inputs: Inexact[Array, "row input"],
) -> Inexact[np.ndarray, "row _"]:
    """A block's table, in at most twice its rank in rows, plus one for each input."""
    rank = len(coefficients)
    shifts = [block.basis[:-1], block.basis[1:], window(inputs, block.start, BLOCK)]
    kept = np.hstack(shifts) * window(pairs, block.start, BLOCK)[:, None]
    before, after, forcing = np.hsplit(np.linalg.qr(kept, mode="r"), [rank, 2 * rank])
    return np.hstack([before @ coefficients, after @ coefficients, forcing])


@jax.jit
def _pair(
    block: Inexact[Array, "column _"],
    pairs: Bool[Array, " row"],
    inputs: Inexact[Array, "row input"],
) -> Inexact[Array, "row _"]:
    table = jnp.concatenate([block[:, :-1], block[:, 1:], inputs.T])
    return jnp.where(pairs[None], table, 0).T


@jax.jit
def _absorb(triangle: Array, rows: Array) -> Array:
    return triangularise(jnp.concatenate([triangle, rows]))


@jax.jit
def _absorb_pairs(triangle: Array, block: Array, pairs: Array, inputs: Array) -> Array:
    return _absorb(triangle, _pair(block, pairs, inputs))
