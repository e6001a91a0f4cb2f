"""Modes of records that one step of DMD does not explain: noisy, or short of variables.

Canonical variates of delay windows give first exponents. If the record is a sum of
exponentials and measurement noise, variable projection then finds the likeliest ones.
If noise drives the system instead, the first exponents stand.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Inexact, Int

from ..core import Records, is_traced, namespace
from ._decomposition import Decomposition
from ._estimate import Estimate, Verdict, estimate
from ._expansion import Solved
from ._observer import ObservedExpansion
from ._pairs import Pairs
from ._realisation import Realisation, realise
from ._series import Series, arrange, grid_length, regrid, slots


def mode_bound(max_rank: int | None) -> int:
    """The most modes, and the most channels, that are fitted to whole trajectories."""
    return min(max(max_rank or 0, 32), 128)


def denoise(
    records: Records,
    base: Decomposition,
    rank: Int[Array, ""],
    delays: int | None,
    max_rank: int | None,
    wanted: Bool[Array, ""],
) -> tuple[Solved, Verdict]:
    """The modes of a record's leading `rank` directions, or of as many as fit.

    Under a transform the work is skipped, and the verdict is false, unless `wanted`.
    """
    pairs, bound = base.pairs, mode_bound(max_rank)
    subspace = base.leading(rank, bound)
    xp = namespace(rank)
    channels, most = xp.minimum(rank, bound), xp.asarray(max_rank or bound)
    if delays is not None:
        most = xp.minimum(most, channels * (delays + 1))
    width = min(len(subspace.lifted), _padded(channels, bound))
    lifted = namespace(subspace.lifted).asarray(subspace.lifted)[:width]
    coordinates, floor = subspace.chart.leading(width), _floor(lifted, base.cut, pairs)
    series = arrange(records, coordinates, pairs.present, pairs.step, floor, channels)
    strides, length = _strides(records), grid_length(series)

    def run(series: Series, in_units: Array) -> Estimate:
        grid, first = _first_estimates(series, strides, most, length, bound)
        count = namespace(first.active).asarray(first.active).sum(axis=1).max()
        size = min(_padded(count, bound), max_rank or bound)
        return estimate(series, grid, first, strides, in_units, size)

    arguments = series, lifted * subspace.units[None]
    if is_traced(wanted):
        shapes = jax.eval_shape(run, *arguments)
        found = jax.lax.cond(
            wanted, run, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments
        )
    else:
        found = run(*arguments)
    rows = np.flatnonzero(slots(records) >= 0)
    basis = namespace(found.basis).asarray(found.basis)[rows]
    expansion = ObservedExpansion(
        subspace.chart, found.observer, found.filter, basis, found.vectors
    )
    return Solved(
        found.modes, found.pencil, found.filter.delays, expansion
    ), found.verdict


def _padded(count: Int[Array, ""], bound: int) -> int:
    """A static size for `count`, from few, as each takes seconds to compile."""
    if is_traced(count):
        return bound
    return min(size for size in (2, 8, 32, bound) if size >= count)


def _floor(lifted: Inexact[Array, "channel width"], cut: float, pairs: Pairs) -> Array:
    """The cut on singular values, as noise in each coordinate."""
    xp = namespace(lifted, pairs.paired)
    values = xp.linalg.norm(
        jax.lax.stop_gradient(lifted) if xp is jnp else lifted, axis=1
    )
    values = xp.maximum(values, cut * values[0] + 1e-300)
    return cut * values[0] / values / xp.sqrt(xp.maximum(pairs.paired.sum(), 1))


def _strides(records: Records) -> Int[np.ndarray, " candidate"]:
    """Means over several steps widen the window, which slow modes in noise need."""
    widest = min(sum(records.lengths) // 200, max(records.lengths) // 20)
    if widest < 2 or records.inputs.shape[1]:
        return np.array([1, 1])
    return np.geomspace(1, widest, 2 if widest < 9 else 3).round().astype(int)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _first_estimates(
    series: Series, strides: Array, most: Array, length: int, bound: int
) -> tuple[Series, Realisation]:
    grid = regrid(series, length)
    # The first candidate stands as it is if noise drives the system.
    candidates = strides, jnp.arange(len(strides)) > 0
    return grid, jax.lax.map(
        lambda c: realise(grid, c[0], c[1], most, bound), candidates
    )
