"""Scaling the terms, so that the cut on singular values does not depend on units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from ..core import namespace
from ..features import Basis
from ._lifting import Lifting, whole_windows
from ._sweep import sweep, window

# More variables than this are taken for a field in one unit. Scaling its quiet points
# up would only raise their noise.
FIELD = 32
_ORDER = 4


def unit_free_scale(
    lifting: Lifting, paired: Bool[Array, " row"], basis: Basis | None
) -> Float[Array, " term"]:
    """A factor for each term of an unscaled lifting without delays.

    Terms with units get size 1; sines and cosines have none, and stay. The state itself
    is scaled by its noise where that passes 1%, so that quiet sensors count for more.
    """
    if basis is None:
        has_units = np.full(len(lifting.scale), len(lifting.scale) <= FIELD)
    else:
        waves = ("cos", "sin")
        has_units = np.array(
            [any(f.kind not in waves for f in t) for t in basis.factors]
        )
    if not has_units.any():
        return lifting.scale
    size, roughness = measure_terms(lifting, paired)
    return inverse_size(size, roughness if basis is None else None, has_units)


def inverse_size(
    size: Float[Array, " term"],
    noise: Float[Array, " term"] | None,
    has_units: Bool[ArrayLike, " term"] = True,
) -> Float[Array, " term"]:
    """One over the size or, if there is `noise`, over that or 1% of the size."""
    xp = namespace(size)
    size = size if noise is None else xp.hypot(0.01 * size, noise)
    usable = has_units & (size > 0)
    return xp.where(usable, 1 / xp.where(usable, size, 1), 1.0)


def measure_terms(
    lifting: Lifting, paired: Bool[Array, " row"]
) -> tuple[Float[Array, " term"], Float[Array, " term"]]:
    """Each term's root mean square, and its noise by fourth differences."""
    rows, chunks = lifting.block_rows(), lifting.chunks()
    runs = whole_windows(paired, _ORDER - 1)

    def step(total: Array, start: Any) -> tuple[Array, None]:
        tiles = lifting.tiles(start, rows + _ORDER, chunks)
        sums = [_square_sums(tile, window(runs, start, rows)) for tile in tiles]
        return total + namespace(sums).concatenate(sums, axis=1), None

    zero: Any = np.zeros((2, lifting.shape[1]))
    total, _ = sweep(step, zero, range(0, lifting.shape[0], rows), lifting.traced)
    xp = namespace(total, runs)
    counts = xp.maximum(xp.stack([lifting.present.sum(), 70 * runs.sum()]), 1)
    size, roughness = xp.sqrt(total / counts[:, None])
    return size, roughness


@jax.jit
def _square_sums(
    tile: Inexact[Array, "term _"], runs: Bool[Array, " row"]
) -> Float[Array, "2 term"]:
    tile = jax.lax.stop_gradient(tile)
    parts = tile[:, : len(runs)], jnp.diff(tile, _ORDER) * runs[None]
    return jnp.stack([jnp.sum(abs(part) ** 2, axis=1) for part in parts])
