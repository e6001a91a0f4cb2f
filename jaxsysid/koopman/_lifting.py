"""The lifted data Ψ, one row a snapshot, as tiles that are made on demand."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from ..core import is_traced, namespace, round_up, under_jit
from ..features import Group, Points
from ._sweep import sweep, window

# A tile of 16 MB stays near the cache, and the allocator reuses its pages.
TILE = 2**21
_CHUNK = 2048


class Chunk(NamedTuple):
    """Some terms of the library, or some variables if there is no library."""

    groups: tuple[Group, ...] | None
    terms: slice
    columns: slice


# Not an Equinox module, whose method calls would be most of a small fit's time.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lifting:
    """Ψ: row i holds the scaled terms at snapshots i, i + 1, ..., i + `delays`.

    Attributes:
        parts: The snapshots, end to end, in the type and the place they came in.
        groups: The library's terms, or None for the state itself.
        scale: The factor that multiplies each term.
        present: Which rows have all their snapshots. The others are zero.
    """

    parts: tuple[Any, ...]
    groups: tuple[Group, ...] | None
    scale: Float[Array, " term"]
    present: Bool[Array, " row"]
    delays: int = dataclasses.field(metadata={"static": True})
    is_complex: bool = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.present), len(self.scale) * (self.delays + 1)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(complex if self.is_complex else float)

    @property
    def traced(self) -> bool:
        return is_traced(self) or under_jit()

    def chunks(self) -> list[Chunk]:
        """The columns in runs that are narrow enough for a tile."""
        lags, count = self.delays + 1, len(self.scale)
        width = max(_CHUNK, TILE // min(self.shape[0], 1024)) // lags + 1
        if self.traced or count <= width:
            return [Chunk(self.groups, slice(0, count), slice(0, count * lags))]
        chunks, first = [], 0
        for group in self.groups or [range(count)]:
            size = -(-len(group) // -(-len(group) // width))
            for start in range(0, len(group), size):
                piece = group[start : start + size]
                last = first + len(piece)
                groups = (piece,) if isinstance(piece, Group) else None
                columns = slice(first * lags, last * lags)
                chunks.append(Chunk(groups, slice(first, last), columns))
                first = last
        return chunks

    def block_rows(self, least: int = 1) -> int:
        """A height for tiles that is at least `least`, if there are so many rows."""
        rows, columns = self.shape
        height = round_up(max(least, TILE // min(columns, _CHUNK)))
        return min(height, rows if self.traced else round_up(rows))

    def states(self, start: Any, rows: int, variables: slice = slice(None)) -> Any:
        """`rows` snapshots from `start`, with zeros past the end."""
        if len(self.parts) == 1 or is_traced(start, self.parts):
            whole = (
                namespace(self.parts).concatenate(self.parts)
                if self.parts[1:]
                else self.parts[0]
            )
            return window(whole[:, variables], start, rows)
        pieces, offset = [], 0
        for part in self.parts:
            if start < offset + len(part) and offset < start + rows:
                pieces.append(part[max(start - offset, 0) : start + rows - offset])
            offset += len(part)
        return window(np.concatenate([p[:, variables] for p in pieces]), 0, rows)

    def tiles(
        self, start: Any, rows: int, chunks: Sequence[Chunk]
    ) -> Iterator[Inexact[Array, "column row"]]:
        """For each chunk, its columns of the `rows` rows from `start`, transposed."""
        present, span = window(self.present, start, rows), rows + self.delays
        states = None if self.groups is None else _transpose(self.states(start, span))
        for chunk in chunks:
            xs = self.states(start, span, chunk.terms) if states is None else states
            yield _tile(xs, chunk.groups, self.scale[chunk.terms], present)

    def block(self, start: Any, rows: int) -> Inexact[Array, "column row"]:
        """Every column of the `rows` rows from `start`, transposed."""
        tiles = list(self.tiles(start, rows, self.chunks()))
        return tiles[0] if len(tiles) == 1 else namespace(tiles).concatenate(tiles)

    def of(self, xs: Inexact[Array, "snapshot state"]) -> "Lifting":
        """The same lifting of other, consecutive snapshots."""
        present = whole_windows(~namespace(xs).isnan(xs).any(axis=1), self.delays)
        is_complex = self.is_complex or xs.dtype.kind == "c"
        return dataclasses.replace(
            self, parts=(xs,), present=present, is_complex=is_complex
        )

    def at(self, rows: Int[Array, " index"]) -> Inexact[Array, "index column"]:
        """Some rows of Ψ."""
        lags = self.delays + 1
        if len(self.parts) == 1:
            xp = namespace(self.parts, rows)
            snapshots = (rows[:, None] + np.arange(lags)[None]).ravel()
            xs: Any = xp.take(xp.asarray(self.parts[0]), snapshots, axis=0, mode="clip")
        else:
            xs = np.concatenate([self.states(row, lags) for row in np.asarray(rows)])
        block = self.of(xs).block(0, len(xs))
        return namespace(block).asarray(block).T[::lags]

    def times(self, matrix: Inexact[Array, "column k"]) -> Inexact[Array, "row k"]:
        """Ψ @ matrix."""
        rows, chunks = self.block_rows(), self.chunks()

        def step(_: None, start: Any) -> tuple[None, Array]:
            tiles = zip(self.tiles(start, rows, chunks), chunks, strict=True)
            products = (_times(tile, matrix[chunk.columns]) for tile, chunk in tiles)
            return None, functools.reduce(jnp.add, products)

        _, product = sweep(step, None, range(0, self.shape[0], rows), self.traced)
        return product[: self.shape[0]]  # pyright: ignore[reportOptionalSubscript]

    def adjoint_times(
        self, matrix: Inexact[Array, "row k"]
    ) -> Inexact[Array, "column k"]:
        """Ψ* @ matrix."""
        rows, chunks = self.block_rows(), self.chunks()

        def step(total: Array, start: Any) -> tuple[Array, None]:
            values = window(matrix, start, rows)
            parts = [_adjoint(tile, values) for tile in self.tiles(start, rows, chunks)]
            return total + namespace(parts).concatenate(parts), None

        dtype = np.result_type(self.dtype, matrix.dtype)
        zero: Any = np.zeros((self.shape[1], matrix.shape[1]), dtype)
        return sweep(step, zero, range(0, self.shape[0], rows), self.traced)[0]


def whole_windows(usable: Bool[ArrayLike, " row"], delays: int) -> Bool[Array, " row"]:
    """Where an entry and the `delays` entries after it are all true."""
    xp = namespace(usable)
    count = xp.cumsum(xp.pad(usable, (1, delays)))
    return count[delays + 1 :] - count[: -delays - 1] == delays + 1


_transpose = jax.jit(jnp.transpose)
_times = jax.jit(lambda tile, matrix: tile.T @ matrix)
_adjoint = jax.jit(lambda tile, values: tile.conj() @ values)


@jax.jit
def _tile(
    xs: Array,
    groups: tuple[Group, ...] | None,
    scale: Float[Array, " term"],
    present: Bool[Array, " row"],
) -> Inexact[Array, "column row"]:
    """`xs` is `(snapshot, state)` with no library, and `(state, snapshot)` with one."""
    xs = xs.astype(jnp.result_type(xs, jnp.float64))
    xs = jnp.where(jnp.isnan(xs), 1, xs)
    if groups is None:
        terms = xs.T
    else:
        points = Points(xs, xs[:0], jnp.zeros(xs.shape[1]))
        terms = jnp.concatenate([group(points) for group in groups])
    terms *= scale[:, None]
    rows = len(present)
    if terms.shape[1] > rows:
        lags = jnp.arange(terms.shape[1] - rows + 1)
        terms = terms[:, lags[:, None] + jnp.arange(rows)[None]].reshape(-1, rows)
    return jnp.where(present[None], terms, 0)
