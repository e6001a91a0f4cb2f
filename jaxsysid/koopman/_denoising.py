"""Modes of records that one step of DMD does not explain: noisy, or short of variables.

Canonical variates of delay windows give first exponents. If the record is a sum of
exponentials and measurement noise, variable projection then finds the likeliest ones.
If noise drives the system instead, the first exponents stand.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact, Int

from ..core import Records, is_traced, namespace, safe_norm, triangularise
from ._expansion import Modes, Solved, fit_columns
from ._galerkin import Subspace
from ._observer import Filter, ObservedExpansion, Observer, shortest_filter
from ._pairs import Pairs
from ._pencil import Pencil, form_pencil, residual_norms, slowest_first
from ._projection import (
    Fit,
    conjugates,
    courses,
    covariance,
    differentiable,
    fit,
    lifetimes,
    search,
)
from ._realisation import Realisation, realise
from ._series import (
    Series,
    arrange,
    correlation,
    grid_length,
    regrid,
    run_lengths,
    slots,
)
from ._sweep import round_up


class Verdict(NamedTuple):
    """Whether the modes describe the record better than one step of DMD would.

    Attributes:
        better: On balance.
        certain: Because they leave white noise, and more of it than rounding.
    """

    better: Bool[Array, ""]
    certain: Bool[Array, ""]


def denoise(
    records: Records,
    pairs: Pairs,
    subspace: Subspace,
    channels: Int[Array, ""],
    most: Int[Array, ""],
    bound: int,
    cut: float,
    wanted: Bool[Array, ""],
) -> tuple[Solved, Verdict]:
    """At most `most` modes of the leading `channels`, in at most `bound` columns.

    Under a transform the work is skipped, and the verdict is false, unless `wanted`.
    """
    width = min(
        len(subspace.lifted), bound if is_traced(channels) else round_up(int(channels))
    )
    xp = namespace(subspace.lifted, subspace.units)
    lifted = xp.asarray(subspace.lifted)[:width]
    coordinates = subspace.chart.leading(width)
    series = arrange(
        records,
        coordinates,
        pairs.present,
        pairs.step,
        _floor(lifted, cut, pairs),
        channels,
    )
    strides, length = _strides(records), grid_length(series)

    def run(series: Series, shapes: Array) -> tuple:
        grid, first = _first_estimates(series, strides, most, length, bound)
        size = (
            bound
            if is_traced(first)
            else round_up(max(int(np.sum(first.active, axis=1).max()), 2))
        )
        return _estimate(series, grid, first, strides, shapes, min(size, bound))

    arguments = series, lifted * subspace.units[None]
    if is_traced(wanted):
        shapes = jax.eval_shape(run, *arguments)
        result = jax.lax.cond(
            wanted, run, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments
        )
    else:
        result = run(*arguments)
    modes, pencil, observer, filter, basis, vectors, verdict = result
    rows = np.flatnonzero(slots(records) >= 0)
    basis = namespace(basis).asarray(basis)[rows]
    expansion = ObservedExpansion(subspace.chart, observer, filter, basis, vectors)
    return Solved(modes, pencil, filter.delays, expansion), verdict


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
        return np.array([1])
    return np.geomspace(1, widest, 2 if widest < 9 else 3).round().astype(int)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _first_estimates(
    series: Series, strides: Array, most: Array, length: int, bound: int
) -> tuple[Series, Realisation]:
    grid = regrid(series, length)
    return grid, jax.lax.map(lambda stride: realise(grid, stride, most, bound), strides)


class _Candidate(NamedTuple):
    """Modes that move by themselves, or modes that noise drives."""

    observer: Observer
    active: Bool[Array, " mode"]
    stride: Int[Array, ""]


@functools.partial(jax.jit, static_argnums=5)
def _estimate(
    series: Series,
    grid: Series,
    first: Realisation,
    strides: Int[Array, " candidate"],
    shapes: Inexact[Array, "channel width"],
    size: int,
) -> tuple[Modes, Pencil, Observer, Filter, Array, Array, Verdict]:
    found = search(series, first.rates[:, :size], first.active[:, :size])
    rates = differentiable(series, found)
    best = fit(series, rates, found.active)
    smoothness, white = correlation(best.residual, series.known)
    clean = best.variance < 100 * series.floor**2
    white |= jnp.all(clean)
    innovation, memoryless = _one_step(grid)
    free = found.active.any() & (
        white | ((_explained(series, best) > 0.8) & ~memoryless)
    )
    driven = (
        first.active[0].any()
        & ~memoryless
        & (~first.saturated[0] | (series.count == 1))
    )
    verdict = Verdict(
        free | (driven & (not series.inputs.shape[2])), free & white & ~jnp.all(clean)
    )

    own, amplitudes, gains, values = _separate(
        series, rates, found.active, best, shapes
    )
    other = _driven_modes(first, size, series, innovation, shapes)
    observer, active, stride = jax.tree.map(
        lambda a, b: jnp.where(free, a, b),
        _Candidate(own, found.active, strides[found.candidate]),
        _Candidate(other, first.active[0, :size], strides[0]),
    )
    filter = shortest_filter(observer, active, stride, grid.times.max())
    read, readable = _read(grid, observer, filter, gains)
    eigenvalues = jnp.where(active, jnp.exp(observer.rates), 0)
    before, after = _consecutive(read, readable, grid.inputs @ gains)
    residuals = residual_norms(before, after, eigenvalues)
    errors, resolved = _errors(series, rates, found.active, best, smoothness)
    # A misfit that is not noise could pass for any mode that is not well above it.
    strong = white | (best.worth > 10 * series.known.sum() * series.count)
    wander = jnp.maximum(residuals, jnp.sqrt(abs(1 - abs(eigenvalues) ** 2)))
    modes = Modes(
        eigenvalues,
        residuals,
        jnp.where(
            active,
            jnp.where(
                free, errors * abs(eigenvalues), wander / jnp.sqrt(readable.sum())
            ),
            jnp.inf,
        ),
        free & active & resolved & strong,
        active,
        jnp.where(free, amplitudes, read[:, 0]),
        gains,
    )
    nearest = jnp.round(series.times).astype(int)[..., None]
    read = jnp.take_along_axis(
        read * readable[..., None], nearest, 1, mode="fill", fill_value=0
    )
    values = (jnp.where(free, values, read) * series.known[..., None]).reshape(-1, size)
    order = slowest_first(eigenvalues, active)
    modes, active = jax.tree.map(lambda x: x[..., order], modes), active[order]
    observer = Observer(*(x[order] for x in observer[:3]), observer.noise)
    filter = filter._replace(weights=filter.weights[..., order])
    before, factor = _orthonormalise(before[:, order], active)
    after = jax.scipy.linalg.solve_triangular(factor, after[:, order].T, trans="T").T
    matrix, leak, _ = form_pencil(before, after, active)
    pencil = Pencil(matrix, triangularise(leak), active)
    return (
        modes,
        pencil,
        observer,
        filter,
        *_orthonormalise(values[:, order], active),
        verdict,
    )


def _one_step(grid: Series) -> tuple[Float[Array, " channel"], Bool[Array, ""]]:
    """What regression on the snapshot before leaves in each channel, and if that is white."""
    grid = jax.lax.stop_gradient(grid)
    paired = grid.known[:, :-1] & grid.known[:, 1:]
    before = (
        jnp.concatenate([grid.values, grid.inputs], axis=2)[:, :-1] * paired[..., None]
    )
    after = grid.values[:, 1:] * paired[..., None]
    columns = before.reshape(paired.size, -1)
    weights = fit_columns(columns, after.reshape(paired.size, -1), columns.any(axis=0))
    residual = after - before @ weights
    variance = jnp.sum(abs(residual) ** 2, axis=(0, 1)) / jnp.maximum(paired.sum(), 1)
    return jnp.sqrt(variance + grid.floor**2), correlation(residual, paired)[1]


def _explained(series: Series, best: Fit) -> Float[Array, ""]:
    """The share of the record's variance that the modes explain."""
    variance = jnp.var(series.values, axis=(0, 1), where=series.known[..., None])
    weights = series.channels / series.floor**2
    return 1 - (best.variance @ weights) / (variance @ weights)


def _unit_shapes(
    shapes: Array, in_units: Array, active: Array
) -> Complex[Array, "mode channel"]:
    lengths = safe_norm(shapes @ in_units, axis=1)
    return jnp.where(
        active[:, None], shapes / jnp.where(lengths > 0, lengths, 1)[:, None], 0
    )


def _separate(
    series: Series, rates: Array, active: Array, best: Fit, in_units: Array
) -> tuple[
    Observer,
    Complex[Array, "trial mode"],
    Complex[Array, "input mode"],
    Complex[Array, "trial time mode"],
]:
    """Split the weights into one shape a mode, amplitudes and gains; and the courses."""
    weights, information = best.weights, jax.lax.stop_gradient(best.information)
    metric = jax.lax.stop_gradient(1 / best.variance)
    rows = (weights * jnp.sqrt(information)[..., None]).reshape(-1, *weights.shape[2:])
    strongest = jnp.argmax(abs(rows) ** 2 @ metric, axis=0)
    guess = rows[strongest, jnp.arange(len(rates))]
    agreement = jnp.einsum("rmc,mc,c->rm", rows.conj(), guess, metric)
    shapes = _unit_shapes(jnp.einsum("rm,rmc->mc", agreement, rows), in_units, active)
    power = jnp.where(active, (shapes * shapes.conj()).real @ metric, 1)
    sizes = (
        jnp.einsum("tsmc,mc,c->tsm", weights, shapes.conj(), metric) / power[None, None]
    )
    gains = (
        jnp.average(sizes[:, 1:], axis=0, weights=information[:, 1:])
        if sizes.shape[1] > 1
        else sizes[0, 1:]
    )
    paths = courses(series, jnp.where(active, rates, 0))
    values = paths[:, :, 0] * sizes[:, None, 0] + jnp.einsum(
        "tnim,im->tnm", paths[:, :, 1:], gains
    )
    peaks = jax.lax.stop_gradient(
        jnp.max(abs(values) * series.known[..., None], axis=(0, 1))
    )
    observer = Observer(jnp.where(active, rates, 0), shapes, peaks, metric**-0.5)
    start = jnp.take_along_axis(
        values, series.known.argmax(axis=1)[:, None, None], axis=1
    )
    return observer, start[:, 0], gains, values


def _driven_modes(
    first: Realisation, size: int, series: Series, innovation: Array, in_units: Array
) -> Observer:
    active = first.active[0, :size]
    shapes = _unit_shapes(first.shapes[0, :size], in_units, active)
    # A channel has unit norm over the record, which bounds each mode in it.
    reach = jnp.where(active, safe_norm(shapes, axis=1), jnp.inf) * jnp.sqrt(
        series.known.sum()
    )
    sizes = jax.lax.stop_gradient(3 / reach)
    return Observer(
        jnp.where(active, first.rates[0, :size], 0), shapes, sizes, innovation
    )


def _read(
    grid: Series,
    observer: Observer,
    filter: Filter,
    gains: Complex[Array, "input mode"],
) -> tuple[Complex[Array, "trial time mode"], Bool[Array, "trial time"]]:
    """The eigenfunctions as the filter reads them from the record, and where it can."""
    readable = run_lengths(grid.known) > filter.delays
    if not len(gains):
        return jax.vmap(filter)(grid.values), readable
    forced = jnp.einsum("tnim,im->tnm", courses(grid, observer.rates)[:, :, 1:], gains)
    return jax.vmap(filter)(grid.values - forced @ observer.shapes) + forced, readable


def _consecutive(values: Array, known: Array, pushes: Array) -> tuple[Array, Array]:
    paired = (known[:, :-1] & known[:, 1:])[..., None]
    pairs = values[:, :-1], values[:, 1:] - pushes[:, :-1]
    return tuple((part * paired).reshape(-1, values.shape[2]) for part in pairs)  # pyright: ignore[reportReturnType]


def _errors(
    series: Series, rates: Array, active: Array, best: Fit, smoothness: Array
) -> tuple[Float[Array, " mode"], Bool[Array, " mode"]]:
    """The standard error of each part of each rate, and whether that pins the mode down."""
    variance = jax.lax.stop_gradient(jnp.diag(covariance(best.curvature)).real)
    is_real = (conjugates(series, rates, active) == jnp.arange(len(rates))) & (
        not jnp.iscomplexobj(series.values)
    )
    # Correlated misfit holds fewer independent samples than it seems to.
    smoothness = jnp.clip(smoothness, 0, 1 - 1 / series.known.sum())
    errors = jnp.sqrt(
        variance / jnp.where(is_real, 1, 2) * (1 + smoothness) / (1 - smoothness)
    )
    return errors, errors * lifetimes(rates, series.times.max()) < 0.5


def _orthonormalise(columns: Array, active: Array) -> tuple[Array, Array]:
    """A QR factorisation that the padding, and columns that vanish, cannot make singular."""
    size = jax.lax.stop_gradient(safe_norm(columns, axis=0))
    ridge = jnp.diag(jnp.where(active & (size > 0), 1e-14 * size, 1))
    q, r = jnp.linalg.qr(jnp.concatenate([columns, ridge]))
    return q[: len(columns)], r
