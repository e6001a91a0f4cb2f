"""Smoothed spectral measures, for systems whose spectrum is continuous."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from ..core import Status, as_inexact, cos_sin, is_traced, namespace, read_records
from ._expansion import Observable
from ._pairs import typical_step
from ._series import slots


class SpectralMeasure(eqx.Module):
    """How each observable's variance is spread over frequency.

    Attributes:
        frequencies: In radians per unit of time.
        density: Its integral over all frequencies, of both signs, is the variance. The
            kernel has negative lobes, so it can dip below zero beside a sharp peak.
        resolution: The width over which each density is smoothed.
        mean: Its square is the measure's atom at zero, which `density` leaves out.
    """

    frequencies: Float[Array, " frequency"]
    density: Float[Array, "frequency observable"]
    resolution: Float[Array, " observable"]
    mean: Inexact[Array, " observable"]
    status: Status


def spectral_measure(
    data: Any,
    t: Any = None,
    *,
    observable: Observable | None = None,
    frequencies: Float[ArrayLike, " frequency"] | None = None,
    resolution: float | None = None,
) -> SpectralMeasure:
    """The spectral measure of the Koopman operator of a steady record, smoothed.

    This is the filtered Fourier series of the autocorrelations (Colbrook and Townsend,
    2024), with a filter of fourth order: where the density is smooth, the error from
    smoothing falls as `resolution` to the fourth power.

    Args:
        data: As for `edmd`, evenly sampled from the system's invariant measure.
        t: The step or the times, unless the data carry them.
        observable: A function of the state; by default each variable.
        frequencies: Where to find the density; by default up to the sampling's limit.
        resolution: By default it follows how long the correlations stand above chance.
    """
    records = read_records(data, t)
    step, regular = typical_step(records)
    if resolution is not None and not is_traced(resolution) and not resolution > 0:
        raise ValueError(f"`resolution` must be positive, not {resolution}.")
    values = records.xs if observable is None else jax.vmap(observable)(records.xs)
    xp, rows = namespace(values, records.xs), slots(records)
    values = xp.asarray(values).reshape(len(records.xs), -1)
    known = ~xp.isnan(values)
    if observable is not None:
        known &= ~xp.isnan(records.xs).any(axis=1, keepdims=True)
    uneven = "`t` must be even. Mark the samples in a gap as NaN."
    status = Status.of(
        records.failures()
        | {
            uneven: ~regular.all(),
            "`data` has too few values.": (known.sum(axis=0) < 8).any(),
        }
    )
    status.throw()
    # Several trials make the longest lags as reliable as a quarter of a single one.
    longest = max(records.lengths)
    lags = max(min(longest - 1, sum(records.lengths) // 4), 1)
    if frequencies is None:
        frequencies = np.linspace(-np.pi, np.pi, 2 * min(lags, 1024) + 1) / step
    points = as_inexact(frequencies, "frequencies").ravel()
    reach = 0 if resolution is None else 2 * np.pi / (resolution * step)
    density, reach, mean = _smooth(
        values[rows],
        known[rows] & (rows >= 0)[..., None],
        points * step,
        reach,
        lags,
    )
    density = jnp.where(status.ok, density * step, jnp.nan)
    return SpectralMeasure(points, density, 2 * np.pi / (reach * step), mean, status)


@functools.partial(jax.jit, static_argnums=4)
def _smooth(
    values: Inexact[Array, "trial time observable"],
    known: Bool[Array, "trial time observable"],
    angles: Float[Array, " frequency"],
    reach: Float[Array, ""],
    lags: int,
) -> tuple[Array, Array, Array]:
    """The density in the angle a step, from lags below `reach`; 0 chooses it."""
    mean = jnp.mean(jnp.where(known, values, 0), axis=(0, 1), where=known)

    def lagged_sums(series: Array) -> Array:
        power = abs(jnp.fft.fft(series, 2 * series.shape[1], axis=1)) ** 2
        return jnp.fft.ifft(power.sum(axis=0), axis=0)[: lags + 1]

    counts = jnp.round(lagged_sums(known * 1.0).real)
    centred = jnp.where(known, values - mean[None, None], 0)
    correlations = lagged_sums(centred) * (counts > 0) / jnp.maximum(counts, 1)
    reach = jnp.where(reach > 0, reach, _reach(correlations, counts)).clip(1, lags + 1)
    lag = jnp.arange(lags + 1)
    x = jnp.minimum(lag[:, None] / reach[None], 1)
    taper = 1 - x**4 * jnp.polyval(jnp.array([-20.0, 70, -84, 35]), x)  # Vandeven's
    terms = taper * correlations * jnp.where(lag > 0, 2, 1)[:, None] / (2 * jnp.pi)

    def at(angle: Array) -> Array:
        cos, sin = cos_sin(angle * lag)
        return cos @ terms.real + sin @ terms.imag

    return jax.lax.map(at, angles, batch_size=max(2**20 // lags, 1)), reach, mean


def _reach(correlations: Array, counts: Array) -> Float[Array, " observable"]:
    """Four times the last lag whose correlation stands well above Bartlett's error."""
    size = abs(jax.lax.stop_gradient(correlations))
    size /= jnp.where(size[:1] > 0, size[:1], 1)
    error = jnp.sqrt((2 * jnp.cumsum(size**2, axis=0) - 1) / jnp.maximum(counts, 1))
    significant = size > jnp.minimum(5 * error, 0.5)
    return 4.0 * jnp.max(significant * jnp.arange(len(size))[:, None], axis=0) + 4
