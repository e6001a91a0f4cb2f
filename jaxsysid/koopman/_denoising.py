"""Modes of records that one step of DMD does not explain: noisy, or short of variables.

Canonical variates of delay windows give first exponents. If the record is a sum of
exponentials and measurement noise, variable projection then finds the likeliest ones.
If noise drives the system instead, the first exponents stand.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..core import Records, frozen, is_traced, namespace, settle
from ._chart import Chart
from ._decomposition import Decomposition
from ._estimate import Estimate, Verdict, estimate
from ._expansion import Solved
from ._observer import ObservedExpansion
from ._realisation import Realisation, realise
from ._search import prune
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
    width = min(len(subspace.lifted), padded_count(channels, bound))
    lifted = namespace(subspace.lifted).asarray(subspace.lifted)[:width]
    values = namespace(lifted).linalg.norm(frozen(lifted), axis=1)
    floor = clean_floor(values, base.cut, pairs.paired.sum())
    coordinates = subspace.chart.leading(width)
    series = arrange(records, coordinates, pairs.present, pairs.step, floor, channels)
    widest, length = widest_stride(records), grid_length(series)

    def run(series: Series, in_units: Array) -> Estimate:
        grid, first = _first_estimates(series, _strides(widest), most, length, bound)
        rates, active, shapes, closed = settle(first)
        size = min(padded_count(active.sum(axis=1).max(), bound), max_rank or bound)
        best = prune(series, rates[:, :size], active[:, :size])
        driven = Realisation(
            rates[0, :size], active[0, :size], shapes[0, :size], closed[0]
        )
        return estimate(series, grid, *best, driven, widest, in_units)

    arguments = series, lifted * subspace.units[None]
    if is_traced(wanted):
        shapes = jax.eval_shape(run, *arguments)
        found = jax.lax.cond(
            wanted, run, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments
        )
    else:
        found = run(*arguments)
    return as_solved(found, subspace.chart, records), found.verdict


def as_solved(found: Estimate, chart: Chart, records: Records) -> Solved:
    """The estimate, with the chart whose leading coordinates were its channels."""
    basis = found.basis
    if len(records.lengths) > 1:  # close up the padding between trials
        basis = namespace(basis).asarray(basis)[np.flatnonzero(slots(records) >= 0)]
    expansion = ObservedExpansion(
        chart, found.observer, found.filter, basis, found.vectors
    )
    return Solved(found.modes, found.pencil, found.filter.delays, expansion)


def padded_count(count: Int[Array, ""] | int, bound: int) -> int:
    """A static size for `count`, from few, as each takes seconds to compile."""
    if is_traced(count):
        return bound
    return min(size for size in (2, 4, 8, 32, bound) if size >= count)


def clean_floor(
    values: Float[Array, " channel"], cut: float, pairs: Int[ArrayLike, ""]
) -> Float[Array, " channel"]:
    """The cut on these singular values, as noise in each coordinate."""
    xp = namespace(values, pairs)
    values = xp.maximum(values, cut * values[0] + 1e-300)
    return cut * values[0] / values / xp.sqrt(xp.maximum(pairs, 1))


def widest_stride(records: Records) -> int:
    """Means over several steps widen the window, which slow modes in noise need."""
    widest = min(sum(records.lengths) // 200, max(records.lengths) // 20)
    return 1 if records.inputs.shape[1] else max(widest, 1)


def _strides(widest: int) -> Int[np.ndarray, " candidate"]:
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
