"""From first exponents to modes with shapes, amplitudes, errors and residuals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int

from ..core import either, safe_norm, triangularise
from ._expansion import Modes
from ._observer import Filter, Observer, shortest_filter
from ._pencil import Pencil, form_pencil, residual_norms, slowest_first
from ._projection import (
    Fit,
    conjugates,
    courses,
    covariance,
    differentiable,
    fit,
    lifetimes,
    misfit,
)
from ._realisation import Realisation
from ._series import Series, correlation, run_lengths


class Verdict(NamedTuple):
    """Whether the modes describe the record better than one step of DMD would.

    Attributes:
        free: The modes move by themselves, and noise does not drive them.
        better: They are better on balance.
        certain: They leave white noise, and more of it than rounding.
    """

    free: Bool[Array, ""]
    better: Bool[Array, ""]
    certain: Bool[Array, ""]


class Estimate(NamedTuple):
    """The modes; their values over the record are `basis @ vectors`."""

    modes: Modes
    pencil: Pencil
    observer: Observer
    filter: Filter
    basis: Complex[Array, "row mode"]
    vectors: Complex[Array, "mode mode"]
    verdict: Verdict


@jax.jit
def estimate(
    series: Series,
    grid: Series,
    rates: Complex[Array, " mode"],
    fitted: Bool[Array, " mode"],
    first: Realisation | None,
    widest: Int[ArrayLike, ""],
    in_units: Inexact[Array, "channel width"],
) -> Estimate:
    """The `fitted` rates if they explain the record, else the `first` driven ones.

    `in_units` turns a shape in the channels into one in the data's units. Free modes
    are read from snapshots that are at most `widest` steps apart.
    """
    order = slowest_first(jnp.exp(rates), fitted)
    fitted, size = fitted[order], len(rates)
    rates = differentiable(series, rates[order], fitted)
    best = fit(series, rates, fitted)
    smoothness, white = correlation(misfit(series, rates, best.weights), series.known)
    clean = jnp.all(best.variance < 100 * series.floor**2)
    observer, amplitudes, gains, paths = _separate(
        series, rates, fitted, best, in_units
    )
    active, free = fitted, fitted.any() & (white | clean)
    verdict = Verdict(free, free, free & ~clean)
    if first is not None:
        innovation, memoryless = _one_step(grid)
        free |= fitted.any() & (_explained(series, best) > 0.8) & ~memoryless
        driven = first.closed & ~memoryless & (not series.inputs.shape[2])
        verdict = verdict._replace(free=free, better=free | driven)
        observer, active, widest = either(
            free,
            (observer, active, widest),
            (_driven_modes(first, series, innovation, in_units), first.active, 1),
        )
    filter = shortest_filter(observer, active, widest, grid.times.max())
    read, readable = _read(grid, observer, filter, gains)
    eigenvalues = jnp.where(active, jnp.exp(observer.rates), 0)
    before, after = _consecutive(read, readable, grid.inputs @ gains)
    residuals = residual_norms(before, after, eigenvalues)

    errors, resolved = _errors(series, rates, fitted, best, smoothness)
    wander = jnp.maximum(residuals, jnp.sqrt(abs(1 - abs(eigenvalues) ** 2)))
    errors = jnp.where(
        free, errors * abs(eigenvalues), wander / jnp.sqrt(readable.sum())
    )
    # A misfit that is not noise could pass for any mode that is not well above it.
    strong = white | clean | (best.worth > 10 * series.known.sum() * series.in_use)
    trusted = free & active & resolved & strong
    amplitudes = jnp.where(free, amplitudes, read[:, 0])
    modes = Modes(eigenvalues, residuals, errors, trusted, active, amplitudes, gains)
    paths = jnp.where(free, paths, _at_samples(series, read, readable))
    paths = (paths * series.known[..., None]).reshape(-1, size)
    basis, vectors = _orthonormalise(paths, active)
    pencil = _pencil(before, after, active)
    return Estimate(modes, pencil, observer, filter, basis, vectors, verdict)


def _at_samples(
    series: Series, values: Array, known: Array
) -> Complex[Array, "trial time mode"]:
    """Values on the grid, at the step nearest to each sample."""
    nearest = jnp.round(series.times).astype(int)[..., None]
    return jnp.take_along_axis(
        values * known[..., None], nearest, 1, mode="fill", fill_value=0
    )


def _pencil(before: Array, after: Array, active: Array) -> Pencil:
    before, factor = _orthonormalise(before, active)
    after = solve_triangular(factor, after.T, trans="T").T
    matrix, leak, _ = form_pencil(before, after, active)
    return Pencil(matrix, triangularise(leak), active)


def _one_step(grid: Series) -> tuple[Float[Array, " channel"], Bool[Array, ""]]:
    """What the last snapshot leaves unpredicted, and if the one before adds nothing."""
    values, known, _, inputs = jax.lax.stop_gradient(grid[:4])
    usable = known[:, :-2] & known[:, 1:-1] & known[:, 2:]
    columns = [inputs[:, 1:-1], values[:, 1:-1], values[:, :-2], values[:, 2:]]
    table = (jnp.concatenate(columns, axis=2) * usable[..., None]).reshape(
        usable.size, -1
    )
    size, width = jnp.linalg.norm(table, axis=0), values.shape[2]
    ridge = jnp.diag(jnp.where(size > 0, 1e-14 * size, 1))
    factor = jnp.linalg.qr(jnp.concatenate([table, ridge]), "r")[-2 * width :, -width:]
    added, left = jnp.sum(abs(factor.reshape(2, width, width)) ** 2, axis=1)
    statistic = usable.sum() * jnp.sum(jnp.log1p(added / left))  # χ² of count² if so
    variance = (added + left) / jnp.maximum(usable.sum(), 1) + grid.floor**2
    return jnp.sqrt(variance), statistic < grid.in_use**2 + 5 * grid.in_use + 4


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
    """Split the weights into shapes, amplitudes and gains; also give the courses."""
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
    paths = courses(series, rates)
    values = paths[:, 0] * sizes[:, 0, :, None]
    values = (values + jnp.einsum("timn,im->tmn", paths[:, 1:], gains)).mT
    peaks = jax.lax.stop_gradient(
        jnp.max(abs(values) * series.known[..., None], axis=(0, 1))
    )
    observer = Observer(jnp.where(active, rates, 0), shapes, peaks, metric**-0.5)
    start = jnp.take_along_axis(
        values, series.known.argmax(axis=1)[:, None, None], axis=1
    )
    return observer, start[:, 0], gains, values


def _driven_modes(
    first: Realisation, series: Series, innovation: Array, in_units: Array
) -> Observer:
    active = first.active
    shapes = _unit_shapes(first.shapes, in_units, active)
    # A channel has unit norm over the record, which bounds each mode in it.
    reach = jnp.where(active, safe_norm(shapes, axis=1), jnp.inf) * jnp.sqrt(
        series.known.sum()
    )
    sizes = jax.lax.stop_gradient(3 / reach)
    return Observer(jnp.where(active, first.rates, 0), shapes, sizes, innovation)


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
    forced = jnp.einsum("timn,im->tnm", courses(grid, observer.rates)[:, 1:], gains)
    return jax.vmap(filter)(grid.values - forced @ observer.shapes) + forced, readable


def _consecutive(values: Array, known: Array, pushes: Array) -> tuple[Array, Array]:
    """Short stand-ins for the values before and after each step."""
    pairs = jnp.concatenate([values[:, :-1], values[:, 1:] - pushes[:, :-1]], axis=2)
    pairs = jnp.where((known[:, :-1] & known[:, 1:])[..., None], pairs, 0)
    before, after = jnp.split(triangularise(pairs.reshape(-1, pairs.shape[2])), 2, 1)
    return before, after


def _errors(
    series: Series, rates: Array, active: Array, best: Fit, smoothness: Array
) -> tuple[Float[Array, " mode"], Bool[Array, " mode"]]:
    """The standard error of each part of each rate, and if it pins the mode down."""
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
    """A QR factorisation that padding and vanishing columns cannot make singular."""
    size = jax.lax.stop_gradient(safe_norm(columns, axis=0))
    ridge = jnp.diag(jnp.where(active & (size > 0), 1e-14 * size, 1))
    q, r = jnp.linalg.qr(jnp.concatenate([columns, ridge]))
    return q[: len(columns)], r
