"""The exponents that fit whole trials best, by variable projection (Golub and Pereyra).

Under white measurement noise of unknown covariance, this is the maximum of the
likelihood.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Complex, Float, Inexact, Int

from ..core import either, triangularise
from ._evolution import accumulate, evolve
from ._series import Series

_MOST_STEPS = 40


class Fit(NamedTuple):
    """The linear fit at given rates, and Gauss-Newton's view of changing them.

    Attributes:
        cost: −2 log likelihood, up to a constant.
        weights: Of each mode's free course, and then of its response to each input.
        information: The inverse variance of those weights, in units of the noise.
        worth: By how much χ² would rise without each mode.
    """

    cost: Float[Array, ""]
    slope: Complex[Array, " mode"]
    curvature: Complex[Array, "mode mode"]
    worth: Float[Array, " mode"]
    weights: Complex[Array, "trial source mode channel"]
    information: Float[Array, "trial source mode"]
    variance: Float[Array, " channel"]


class Optimum(NamedTuple):
    """Where a descent ended.

    Attributes:
        evidence: For each mode, in units of χ²; infinite for the padding.
        residual: In units of each channel's noise.
    """

    rates: Complex[Array, " mode"]
    active: Bool[Array, " mode"]
    cost: Float[Array, ""]
    evidence: Float[Array, " mode"]
    residual: Inexact[Array, "trial time channel"]


def courses(
    series: Series, rates: Complex[Array, " mode"]
) -> Complex[Array, "trial source mode time"]:
    """Each mode's free course, which peaks at 1, and its response to each input."""

    def trial(times: Array, inputs: Array) -> Array:
        peak = jnp.maximum(jax.lax.stop_gradient(rates.real), 0) * times.max()
        free = evolve(jnp.exp(-peak).astype(complex), rates, times).T[None]
        if not inputs.shape[1]:
            return free
        respond = jax.vmap(lambda u: accumulate(jnp.exp(rates), u[:, None]).T, 1)
        return jnp.concatenate([free, respond(inputs)])

    return jax.vmap(trial)(series.times, series.inputs)


def misfit(
    series: Series,
    rates: Complex[Array, " mode"],
    weights: Complex[Array, "trial source mode channel"],
) -> Inexact[Array, "trial time channel"]:
    """What the weighted courses leave of the series."""
    model = jnp.einsum("tsmn,tsmc->tnc", courses(series, rates), weights)
    model = model if jnp.iscomplexobj(series.values) else model.real
    return (series.values - model) * series.known[..., None]


@jax.jit
def fit(
    series: Series, rates: Complex[Array, " mode"], active: Bool[Array, " mode"]
) -> Fit:
    """Solve for the weights, which are free in every trial and channel."""
    basis, change = jax.jvp(
        lambda r: courses(series, r), (rates,), (jnp.ones_like(rates),)
    )
    trials, sources, modes, length = basis.shape
    count, kept = (
        sources * modes,
        series.known[:, None, None] & active[None, None, :, None],
    )
    columns = [
        jnp.where(kept, b, 0).reshape(trials, -1, length) for b in (basis, change)
    ]

    def trial(table: Array) -> tuple[Array, ...]:
        basis, both = jnp.split(triangularise(table.T), [count], axis=1)
        size = jax.lax.stop_gradient(jnp.linalg.norm(basis, axis=0))
        ridge = jnp.diag(jnp.where(size > 0, 1e-10 * size, 1e-10))
        q, r = jnp.linalg.qr(jnp.concatenate([basis, ridge]))
        q = q[: len(basis)]
        inner = q.conj().T @ both
        change, residual = jnp.split(both - q @ inner, [count], axis=1)
        inverse = solve_triangular(r, jnp.eye(len(r), dtype=r.dtype))
        weights = inverse @ inner[:, count:]
        spread = jnp.sum(abs(inverse) ** 2, axis=1)
        pull = change.conj().T @ residual
        return weights, residual, spread, pull, change.conj().T @ change

    weights, residual, spread, pull, overlap = jax.vmap(trial)(
        jnp.hstack([*columns, series.values.mT])
    )
    samples = series.known.sum()
    spare = jnp.maximum(
        samples - (trials * sources + 1 / series.in_use) * active.sum(), 1
    )
    # The whole covariance is fitted, so no mixing of channels changes the result.
    squares = jnp.einsum("tnc,tnd->cd", residual.conj(), residual)
    sizes = jnp.diag(squares).real + samples * series.floor**2
    factor = jnp.linalg.cholesky(
        squares + jnp.diag(samples * series.floor**2 + 1e-12 * sizes)
    )
    precision = spare * cho_solve((factor, True), jnp.eye(len(sizes), dtype=complex))
    scaled = weights.conj() @ precision.T
    curvature = jnp.sum(overlap * (scaled @ weights.transpose(0, 2, 1)), axis=0)
    curvature = curvature.reshape(sources, modes, sources, modes).sum(axis=(0, 2))
    by_mode = (trials * sources, modes)
    return Fit(
        2 * samples * jnp.sum(jnp.log(jnp.diag(factor).real), where=series.channels),
        jnp.sum(scaled * pull, axis=2).reshape(by_mode).sum(axis=0),
        curvature + jnp.diag(~active),
        (jnp.sum(scaled * weights, axis=2).real / spread).reshape(by_mode).sum(axis=0),
        weights.reshape(trials, sources, modes, -1),
        1 / spread.reshape(trials, sources, modes),
        sizes / spare,
    )


def covariance(
    curvature: Complex[Array, "mode mode"], damping: Array | float = 1e-14
) -> Array:
    """The inverse of the curvature, with Marquardt's damping."""
    diagonal = jnp.diag(curvature).real + 1e-200
    scale = jnp.outer(diagonal**-0.5, diagonal**-0.5)
    return scale * jnp.linalg.inv(curvature * scale + damping * jnp.eye(len(diagonal)))


def conjugates(
    series: Series, rates: Complex[Array, " mode"], active: Array
) -> Int[Array, " mode"]:
    """Each mode's conjugate if the data are real, else the mode itself."""
    own = jnp.arange(len(rates))
    if jnp.iscomplexobj(series.values):
        return own
    roots = jnp.exp(rates)
    distance = jnp.where(
        active[None], abs(roots[None] - roots.conj()[:, None]), jnp.inf
    )
    return jnp.where(active, distance.argmin(axis=1), own)


class _Descent(NamedTuple):
    rates: Complex[Array, " mode"]
    best: Fit
    trial: Complex[Array, " mode"]
    damping: Float[Array, ""]
    gain: Float[Array, ""]
    turn: Int[Array, ""]


def descend(
    series: Series,
    rates: Complex[Array, " mode"],
    active: Bool[Array, " mode"],
    tolerance: float,
) -> Optimum:
    """Levenberg-Marquardt from the `active` rates, until χ² falls by `tolerance`."""
    partner, span = conjugates(series, rates, active), series.times.max()

    def step(state: _Descent) -> _Descent:
        new = fit(series, state.trial, active)
        better = new.cost <= state.best.cost + tolerance
        rates, best = either(better, (state.trial, new), (state.rates, state.best))
        damping = jnp.where(
            better, state.damping / 10, jnp.maximum(state.damping * 10, 1e-6)
        )
        move = covariance(best.curvature, damping + 1e-14) @ best.slope
        if not jnp.iscomplexobj(series.values):
            move = (move + move[partner].conj()) / 2
        gain = jnp.vdot(move, best.slope).real
        trial = _bounded(rates + move, span)
        return _Descent(rates, best, trial, damping, gain, state.turn + 1)

    none = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit, series, rates, active))
    endless = jnp.array(jnp.inf)
    rates, best, moved, _, gain, _ = jax.lax.while_loop(
        lambda state: (state.gain > tolerance) & (state.turn < _MOST_STEPS),
        step,
        _Descent(
            rates,
            none._replace(cost=endless),
            _bounded(rates, span),
            jnp.array(1e-5),
            endless,
            jnp.array(0),
        ),
    )
    # Two modes that share one job are each worth much, but have undetermined rates.
    doubt = jnp.diag(covariance(best.curvature)).real * lifetimes(rates, span) ** 2
    return Optimum(
        jnp.where(gain <= tolerance, moved, rates),  # too small a move to need a check
        active,
        best.cost,
        jnp.where(active, jnp.minimum(best.worth, 1 / doubt), jnp.inf),
        misfit(series, rates, best.weights) * best.variance[None, None] ** -0.5,
    )


def _bounded(rates: Array, span: Array) -> Array:
    """Rates whose courses neither overflow nor vanish within a step."""
    return jax.lax.complex(jnp.clip(rates.real, -20, 300 / span), rates.imag)


def lifetimes(
    rates: Complex[Array, " mode"], span: Float[Array, ""]
) -> Float[Array, " mode"]:
    """Over how many steps each mode is seen."""
    return 1 / jnp.maximum(abs(rates.real), 1 / span)


def differentiable(
    series: Series, found: Complex[Array, " mode"], active: Bool[Array, " mode"]
) -> Complex[Array, " mode"]:
    """The rates that were `found`, as an implicit function of the series."""

    def stationarity(parts: Float[Array, " 2*mode"]) -> Array:
        rates = jax.lax.complex(*jnp.split(parts, 2))
        slope = jnp.where(active, fit(series, rates, active).slope, rates)
        return jnp.concatenate([slope.real, slope.imag])

    parts = jax.lax.custom_root(
        stationarity,
        jnp.concatenate([found.real, found.imag]),
        lambda _, parts: parts,
        lambda linear, b: jnp.linalg.solve(jax.jacfwd(linear)(b), b),
    )
    return jax.lax.complex(*jnp.split(parts, 2))
