"""First exponents from noisy series, by canonical variate analysis (Larimore, 1990).

Noise in the future is independent of the past, so what the past predicts of the future
is free of its bias, whether the noise is in the sensor or drives the system. The number
of significant correlations is the number of modes, with no need of a noise level.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Complex, Float, Inexact, Int

from ._expansion import fit_columns
from ._pencil import eigenpairs
from ._series import Series, run_lengths
from ._subspace import leading_subspace, singular

_MOST_ROWS = 2**17


class Realisation(NamedTuple):
    """Modes with exponents `rates` a step, and their `shapes` in the channels.

    `closed` says that they are all significant, and that the window holds every mode
    that is. With one channel there is nothing better to be had, so it need not.
    """

    rates: Complex[Array, " mode"]
    active: Bool[Array, " mode"]
    shapes: Complex[Array, "mode channel"]
    closed: Bool[Array, ""]


def realise(
    grid: Series,
    stride: Int[Array, ""],
    generous: Bool[Array, ""],
    most: Int[Array, ""],
    bound: int,
) -> Realisation:
    """At most `most` modes, from means over `stride` steps, padded to `bound` modes.

    A short, faint oscillation can fail this test and still pass that of a fit to
    whole trials. So two modes are offered for none and, if `generous`, for one.
    A generous window is also short enough to leave a transient some future.
    """
    trials, length, width = grid.values.shape
    count, controls = grid.in_use, grid.inputs.shape[2]
    spacing = -(-trials * length // _MOST_ROWS)
    rows = jnp.arange(0, trials * length, spacing)
    room = run_lengths(grid.known).ravel()[rows] // stride
    # Overlapping means repeat one another.
    independence = jnp.minimum(1.5 * spacing / stride, 1)
    lags = _choose_lags(room, independence, count, controls, bound)
    brief = jnp.maximum(_duration(grid) // (3 * stride), 4)
    lags = jnp.where(generous, jnp.minimum(lags, brief), lags)
    usable = (room > 2 * lags) & (lags > 0)

    def hankel(
        values: Array, floor: Array, used: Array, first: Array, span: Array, size: int
    ) -> tuple[Array, Array]:
        """Columns of `used` channels at `span` lags from `first`, and their ridge."""
        sums = jnp.pad(jnp.cumsum(values, axis=1), ((0, 0), (1, 0), (0, 0)))
        ahead = jnp.minimum(jnp.arange(length) + stride, length)
        means = ((sums[:, ahead] - sums[:, :-1]) / stride).reshape(trials * length, -1)
        lag, channel = jnp.divmod(jnp.arange(size), used)
        places = rows[None] + ((first + lag) * stride)[:, None]
        columns = means.T.at[channel[:, None], places].get(mode="clip")
        ridge = jnp.where(lag < span, floor[channel] * jnp.sqrt(usable.sum() + 1), 1)
        return jnp.where((lag < span)[:, None] & usable[None], columns, 0), ridge

    zero = jnp.array(0)
    blocks = [
        hankel(grid.values, grid.floor, count, zero, lags, bound),
        hankel(grid.values, grid.floor, count, lags, lags + 1, bound + width),
    ]
    ahead = controls * bound
    if controls:  # Future inputs go first, to be projected out; past ones predict.
        size = jnp.sqrt(jnp.mean(abs(grid.inputs) ** 2, axis=(0, 1)))
        inputs = grid.inputs, 1e-8 * jnp.where(size > 0, size, 1), jnp.array(controls)
        blocks = [
            hankel(*inputs, first, lags, ahead) for first in (lags, zero)
        ] + blocks
    columns, ridge = (jnp.concatenate(part) for part in zip(*blocks, strict=True))
    factor = jnp.linalg.qr(jnp.concatenate([columns, jnp.diag(ridge)], axis=1).T, "r")
    future = bound + width
    predicted, noise = factor[ahead:-future, -future:], factor[-future:, -future:]

    samples = usable.sum() * independence
    threshold = _chance(
        lags * (count + controls), (lags + 1) * count, samples - lags * controls
    )
    svd = singular(whitened := _whiten(predicted, noise).conj().T)
    significant = jnp.sum(svd.values > threshold) * (lags > 0)
    offered = jnp.where(
        generous | (significant == 0), jnp.maximum(significant, 2), significant
    )
    active = jnp.arange(bound) < jnp.minimum(offered, jnp.minimum(most, lags * count))
    states = leading_subspace(whitened, svd, active)
    sizes = jnp.where(active, svd.values[:bound] + 1e-100, 1)
    observed = states.conj().T @ predicted / sizes[:, None]
    # One lag on, each state's future is the dynamics applied to it.
    within = (jnp.arange(future) < lags * count)[None]
    shifted = observed.at[:, jnp.arange(future) + count].get(mode="clip")
    now, later = (
        _whiten(part * within, noise) * within for part in (observed, shifted)
    )
    eigenvalues, vectors = eigenpairs(fit_columns(now.T, later.T, active), active)
    return Realisation(
        _rates(eigenvalues, active, stride, jnp.iscomplexobj(columns)),
        active,
        vectors.T @ (observed[:, :width] * grid.channels[None]),
        (significant == offered)
        & ((significant <= 0.75 * lags * count) | (count == 1)),
    )


def _duration(grid: Series) -> Int[Array, ""]:
    """The steps for which the trials' energy stays above its mean, if it starts so."""
    energy = jnp.cumsum(jnp.sum(abs(grid.values) ** 2, axis=(0, 2)))
    samples = jnp.cumsum(grid.known.sum(axis=0))
    excess = energy / energy[-1] - samples / samples[-1]
    return jnp.where(excess.max() > 0.08, excess.argmax(), len(excess))


def _choose_lags(
    room: Int[Array, " row"],
    independence: Array,
    count: Array,
    controls: int,
    bound: int,
) -> Int[Array, ""]:
    """The longest past that leaves twice as many windows as columns; 0 if none does."""
    lags = jnp.arange(1, bound + 1)
    windows = jnp.sum(room[None] > 2 * lags[:, None], axis=1) * independence
    columns = (2 * lags + 1) * (count + controls)
    needed = jnp.where(lags <= 2, columns + 2, 2 * columns)
    fits = (windows >= needed) & (lags * count <= bound) & (3 * windows >= windows[0])
    return jnp.max(lags * fits)


def _chance(past: Array, future: Array, samples: Array) -> Float[Array, ""]:
    """The most signal-to-noise of independent series, from Wachter's edge (1980)."""
    samples = jnp.maximum(samples, past + future + 1)
    edge = sum(jnp.arcsin(jnp.sqrt(columns / samples)) for columns in (past, future))
    return jnp.tan(jnp.minimum(1.1 * edge + 1 / jnp.sqrt(samples), 1.56))


def _whiten(
    rows: Inexact[Array, "row future"], noise: Inexact[Array, "future future"]
) -> Inexact[Array, "row future"]:
    return solve_triangular(noise, rows.T, trans="T").T


def _rates(eigenvalues: Array, active: Array, stride: Array, is_complex: bool) -> Array:
    rates = jnp.log(jnp.where(active & (abs(eigenvalues) > 1e-8), eigenvalues, 1e-8))
    # A sign that flips from mean to mean has no real counterpart at single steps.
    unpaired = (eigenvalues.imag == 0) & (stride > 1) & (not is_complex)
    return jnp.where(unpaired, rates.real, rates) / stride
