"""Compression in time: a finely sampled record has low rank over a short block."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from ..core import progress
from ._lifting import Lifting

BLOCK = 1024
# Three coprime folds: no two terms meet in all of them.
_FOLDS = (341, 343, 347)
_OVERSAMPLING = 16
# What is dropped must be too small to move the singular values at the cut.
_MARGIN = 1e-3


class TimeBlock(NamedTuple):
    """`BLOCK + 1` rows of Ψ from `start`, and an orthonormal basis of their columns."""

    start: int
    basis: Inexact[np.ndarray, "row rank"]


def compress(
    lifting: Lifting, cut: float, require_room: Callable[[float], None]
) -> list[TimeBlock] | None:
    """Blocks that each share a row with the next; None if little would be saved.

    `require_room` gets the rows to expect, as soon as three blocks give an estimate.
    """
    rows, columns = lifting.shape
    if rows < BLOCK or columns < 256:
        return None
    starts = range(0, rows - 1, BLOCK)
    finder = _RangeFinder(lifting, _MARGIN * cut)
    probes = sorted({starts[0], starts[len(starts) // 2], starts[-2:][0]})
    bases = {start: finder.basis(start) for start in probes}
    if all(basis is None for basis in bases.values()):
        return None
    ranks = [BLOCK if basis is None else basis.shape[1] for basis in bases.values()]
    require_room(min(ranks) * len(starts))
    blocks = []
    for start in progress(starts, "Compressing"):
        basis = bases[start] if start in bases else finder.basis(start)
        blocks.append(TimeBlock(start, finder.identity if basis is None else basis))
    return blocks


class _RangeFinder:
    """Randomised bases (Halko, Martinsson and Tropp, 2011), from a sparse sketch.

    The draws are fixed, and the result depends on them only below the tolerance.
    """

    def __init__(self, lifting: Lifting, tolerance: float) -> None:
        generator = np.random.default_rng(0)
        self.lifting, self.tolerance = lifting, tolerance
        self.widest = min(BLOCK, lifting.shape[1]) // 2
        self.weights = generator.standard_normal((len(_FOLDS), lifting.shape[1]))
        self.mixing = generator.standard_normal((self.widest, sum(_FOLDS)))
        self.identity = np.eye(BLOCK + 1)
        self.width, self.largest = 4 * _OVERSAMPLING, 0.0

    def basis(self, start: int) -> Inexact[np.ndarray, "row rank"] | None:
        sketch = self._sketch(start)
        while np.isfinite(sketch).all():
            width = min(self.width, self.widest)
            mixed = (self.mixing[:width] @ sketch).T / np.sqrt(width)
            vectors, values, _ = np.linalg.svd(mixed, full_matrices=False)
            self.largest = max(self.largest, values[0])
            rank = max(int(np.sum(values > self.tolerance * self.largest)), 1)
            if rank + _OVERSAMPLING <= width:
                self.width = rank + 2 * _OVERSAMPLING
                return vectors[:, :rank].copy()
            if width == self.widest:
                break
            self.width *= 2
        return None

    def _sketch(self, start: int) -> Inexact[np.ndarray, "fold row"]:
        chunks = self.lifting.chunks()
        sketch = np.zeros((sum(_FOLDS), BLOCK + 1), self.lifting.dtype)
        tiles = self.lifting.tiles(start, BLOCK + 1, chunks)
        for tile, chunk in zip(tiles, chunks, strict=True):
            # Waiting keeps one tile alive, where a queue of calls would hold them all.
            sketch = _fold(sketch, tile, self.weights[:, chunk.columns])
            sketch.block_until_ready()
        return np.asarray(sketch)


@jax.jit
def _fold(
    sketch: Inexact[Array, "fold row"],
    tile: Inexact[Array, "column row"],
    weights: Float[Array, "3 column"],
) -> Inexact[Array, "fold row"]:
    """Add each column, at a random weight, to one line of each fold."""
    folds = []
    for size, weight in zip(_FOLDS, weights, strict=True):
        # Sums of slices fuse into one loop, where a reduction would not.
        lines = [
            tile[first : first + size] * weight[first : first + size, None]
            for first in range(0, len(tile), size)
        ]
        lines[-1] = jnp.pad(lines[-1], ((0, size - len(lines[-1])), (0, 0)))
        folds.append(sum(lines))
    return sketch + jnp.concatenate(folds)
