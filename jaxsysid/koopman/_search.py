"""Which modes a record holds: those that pay for their parameters."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact

from ..core import either
from ._projection import Optimum, conjugates, descend
from ._series import Series

# No refit could make up for a mode that is worth this many times its price.
_BEYOND_DOUBT = 100


@functools.partial(jax.jit, static_argnums=1)
def grow(
    series: Series, size: int
) -> tuple[Complex[Array, " mode"], Bool[Array, " mode"]]:
    """Add the strongest exponential that is left and refit, until only noise is.

    This is the quick way to a few distinct modes, in a series at whole steps. No mode
    is active if `size` of them are too few, or if any is in doubt.
    """
    price, modes = _price(series), jnp.arange(size)

    def add(state: tuple[Optimum, Array, Array]) -> tuple[Optimum, Array, Array]:
        found = state[0]
        rate, strength = _strongest(series, found.residual)
        paired = (abs(jnp.sin(rate.imag)) > 1e-9) & jnp.isrealobj(series.values)
        count, sound = found.active.sum(), found.evidence.min() > 2 * price
        active = modes <= count + paired
        start = jnp.where(modes == count, rate, rate.conj()) * active
        start = jnp.where(found.active, found.rates, start)
        complete = strength <= 0.75 * price
        more = sound & ~complete & (count + paired < size)
        found = jax.lax.cond(
            more, lambda: descend(series, start, active, 1e-5), lambda: found
        )
        return found, more, sound & complete

    # The channels have unit norm, and all of that counts as noise at first.
    everything = series.values * jnp.sqrt(series.known.sum())
    none = _nothing(series, size)._replace(residual=everything)
    found, _, accepted = jax.lax.while_loop(
        lambda state: state[1], add, (none, jnp.array(True), jnp.array(False))
    )
    return found.rates, found.active & accepted


def _strongest(
    series: Series, residual: Inexact[Array, "trial time channel"]
) -> tuple[Complex[Array, ""], Float[Array, ""]]:
    """The rate that would explain most of a residual of unit noise, and its χ².

    The filters are periodograms of whole trials and of ever briefer, fading starts.
    """
    is_real, spectra, rates = jnp.isrealobj(residual), [], []
    for level in range(4):
        length = residual.shape[1] // 4**level
        if length < 4:
            break
        decay = 2 / length if level else 0
        envelope = np.exp(-decay * np.arange(length))[None] * series.known[:, :length]
        envelope /= jnp.maximum(jnp.linalg.norm(envelope, axis=1, keepdims=True), 1)
        weighted = residual[:, :length].mT * envelope[:, None]
        spectra.append((jnp.fft.rfft if is_real else jnp.fft.fft)(weighted))
        turns = (np.fft.rfftfreq if is_real else np.fft.fftfreq)(length)
        rates.append(2j * np.pi * turns - decay)
    lines = jnp.concatenate(spectra, axis=2).reshape(-1, sum(map(len, rates)))
    power = jnp.sum(lines.real**2 + lines.imag**2, axis=0)
    return _between_lines(lines, np.concatenate(rates), power.argmax()), power.max()


def _between_lines(
    lines: Complex[Array, "signal line"],
    rates: Complex[np.ndarray, " line"],
    peak: Array,
) -> Complex[Array, ""]:
    """A peak's rate from its neighbours: for e^(μt), line · (1 − e^(μ + s̄)) is flat.

    Here s is the line's own rate, which stands if the neighbours do not bear this out.
    """
    near = peak + jnp.arange(-1, 2)
    lines, (below, own, above) = lines[:, near], jnp.asarray(rates)[near]
    shifted = jnp.diff(lines * jnp.exp(jnp.stack([below, own, above]).conj())[None])
    rate = jnp.log(jnp.vdot(shifted, jnp.diff(lines)) / jnp.vdot(shifted, shifted))
    inside = (below.imag < own.imag) & (own.imag < above.imag)
    close = abs(rate - own) < 0.75 * abs(above - below)
    return jnp.where(inside & close, rate, own)


@jax.jit
def prune(
    series: Series,
    rates: Complex[Array, "candidate mode"],
    active: Bool[Array, "candidate mode"],
) -> tuple[Complex[Array, " mode"], Bool[Array, " mode"]]:
    """Refine each candidate, then drop the best one's weakest modes while that pays."""
    series, rates = jax.lax.stop_gradient((series, rates))
    price = _price(series)

    def attempt(state: tuple[Optimum, Array, Array]) -> tuple[Optimum, Array, Array]:
        best, turn, _ = state
        fresh, index = turn < len(rates), jnp.minimum(turn, len(rates) - 1)
        weakest = best.evidence.argmin()
        partner = conjugates(series, best.rates, best.active)[weakest]
        fewer = best.active.at[jnp.stack([weakest, partner])].set(False)
        new = descend(
            series,
            jnp.where(fresh, rates[index], best.rates),
            jnp.where(fresh, active[index], fewer),
            1e-9,  # gradients assume the exact optimum
        )
        better = new.cost < best.cost + price * (best.active.sum() - new.active.sum())
        best = either(better, new, best)
        in_doubt = best.evidence.min() < _BEYOND_DOUBT * price
        return best, turn + 1, (turn + 1 < len(rates)) | ((fresh | better) & in_doubt)

    start = _nothing(series, rates.shape[1]), jnp.array(0), jnp.array(True)
    return jax.lax.while_loop(lambda state: state[2], attempt, start)[0][:2]


def _nothing(series: Series, size: int) -> Optimum:
    return Optimum(
        jnp.zeros(size, complex),
        jnp.zeros(size, bool),
        jnp.array(jnp.inf),
        jnp.full(size, jnp.inf),
        series.values,
    )


def _price(series: Series) -> Float[Array, ""]:
    """What a mode gains from pure noise, with its rate chosen freely, is below this."""
    free = series.in_use * series.known.any(axis=1).sum() * (1 + series.inputs.shape[2])
    return free + 3 * jnp.sqrt(2 * free) + 2 * jnp.log(series.known.sum())
