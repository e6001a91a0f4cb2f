"""The exponents that fit whole trials best, by variable projection (Golub and Pereyra).

Under white measurement noise of unknown covariance, this is the maximum of the
likelihood. Modes that do not pay for their parameters are dropped.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Complex, Float, Int

from ._evolution import accumulate, evolve
from ._series import Series

_MOST_STEPS = 40
# In units of χ²: far inside the statistical error.
_CONVERGED = 1e-9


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
    residual: Complex[Array, "trial time channel"]
    variance: Float[Array, " channel"]


class Search(NamedTuple):
    """The best modes so far, and the candidate that they came from."""

    rates: Complex[Array, " mode"]
    active: Bool[Array, " mode"]
    score: Float[Array, ""]
    weakest: Int[Array, ""]
    candidate: Int[Array, ""]


def courses(
    series: Series, rates: Complex[Array, " mode"]
) -> Complex[Array, "trial time source mode"]:
    """Each mode's free course, which peaks at 1, and its response to each input."""

    def trial(times: Array, inputs: Array) -> Array:
        peak = jnp.maximum(jax.lax.stop_gradient(rates.real), 0) * times.max()
        free = evolve(jnp.exp(-peak).astype(complex), rates, times)
        if not inputs.shape[1]:
            return free[:, None]
        respond = jax.vmap(lambda u: accumulate(jnp.exp(rates), u[:, None]), 1, 1)
        return jnp.concatenate([free[:, None], respond(inputs)], axis=1)

    return jax.vmap(trial)(series.times, series.inputs)


def fit(
    series: Series, rates: Complex[Array, " mode"], active: Bool[Array, " mode"]
) -> Fit:
    """Solve for the weights, which are free in every trial and channel."""
    basis, change = jax.jvp(
        lambda r: courses(series, r), (rates,), (jnp.ones_like(rates),)
    )
    trials, length, sources, modes = basis.shape
    kept = series.known[:, :, None, None] & active[None, None, None]
    basis, change = (
        jnp.where(kept, b, 0).reshape(trials, length, -1) for b in (basis, change)
    )

    def trial(basis: Array, change: Array, values: Array) -> tuple[Array, ...]:
        size = jax.lax.stop_gradient(jnp.linalg.norm(basis, axis=0))
        ridge = jnp.diag(jnp.where(size > 0, 1e-10 * size, 1e-10))
        q, r = jnp.linalg.qr(jnp.concatenate([basis, ridge]))
        q, both = q[:length], jnp.concatenate([change, values], axis=1)
        inner = q.conj().T @ both
        change, residual = jnp.split(both - q @ inner, [basis.shape[1]], axis=1)
        inverse = solve_triangular(r, jnp.eye(len(r), dtype=r.dtype))
        weights = inverse @ inner[:, basis.shape[1] :]
        spread = jnp.sum(abs(inverse) ** 2, axis=1)
        pull = change.conj().T @ residual
        return weights, residual, spread, pull, change.conj().T @ change

    weights, residual, spread, pull, overlap = jax.vmap(trial)(
        basis, change, series.values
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
        residual,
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


def search(
    series: Series,
    rates: Complex[Array, "candidate mode"],
    active: Bool[Array, "candidate mode"],
) -> Search:
    """Refine each candidate, then drop the best one's weakest modes while that pays."""
    series, rates = jax.lax.stop_gradient((series, rates))
    trials = series.known.any(axis=1).sum()
    free = series.in_use * trials * (1 + series.inputs.shape[2])
    # What a mode gains from pure noise, with its rate chosen freely, stays below this.
    price = free + 3 * jnp.sqrt(2 * free) + 2 * jnp.log(series.known.sum())

    def attempt(state: tuple[Search, Array, Array]) -> tuple[Search, Array, Array]:
        best, turn, _ = state
        fresh, index = turn < len(rates), jnp.minimum(turn, len(rates) - 1)
        partner = conjugates(series, best.rates, best.active)[best.weakest]
        fewer = best.active.at[jnp.stack([best.weakest, partner])].set(False)
        kept = jnp.where(fresh, active[index], fewer)
        found, cost, evidence = _descend(
            series, jnp.where(fresh, rates[index], best.rates), kept
        )
        new = Search(
            found,
            kept,
            cost + price * kept.sum(),
            jnp.argmin(jnp.where(kept, evidence, jnp.inf)),
            jnp.where(fresh, index, best.candidate),
        )
        better = new.score < best.score
        best = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, best)
        return best, turn + 1, fresh | (better & best.active.any())

    zero = jnp.array(0)
    start = Search(rates[0], jnp.zeros_like(active[0]), jnp.array(jnp.inf), zero, zero)
    return jax.lax.while_loop(lambda s: s[2], attempt, (start, zero, jnp.array(True)))[
        0
    ]


def _descend(series: Series, rates: Array, active: Array) -> tuple[Array, Array, Array]:
    """Levenberg-Marquardt. Gives the rates, their cost, and each mode's evidence."""
    partner, span = conjugates(series, rates, active), series.times.max()

    def step(state: tuple) -> tuple:
        best, tried, damping, _, turn = state
        new = (tried, *fit(series, tried, active)[:4])
        better = new[1] <= best[1] + _CONVERGED
        best = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, best)
        rates, _, slope, curvature, _ = best
        damping = jnp.where(better, damping / 10, jnp.maximum(damping * 10, 1e-6))
        move = covariance(curvature, damping + 1e-14) @ slope
        if not jnp.iscomplexobj(series.values):
            move = (move + move[partner].conj()) / 2
        return (
            best,
            _bounded(rates + move, span),
            damping,
            jnp.vdot(move, slope).real,
            turn + 1,
        )

    size = len(rates)
    none = (
        rates,
        jnp.array(jnp.inf),
        jnp.zeros_like(rates),
        jnp.eye(size, dtype=complex),
        jnp.zeros(size),
    )
    (rates, cost, _, curvature, worth), *_ = jax.lax.while_loop(
        lambda state: (state[3] > _CONVERGED) & (state[4] < _MOST_STEPS),
        step,
        (none, _bounded(rates, span), 1e-5, jnp.inf, 0),
    )
    # Two modes that share one job are each worth much, but have undetermined rates.
    sharpness = 1 / (jnp.diag(covariance(curvature)).real * lifetimes(rates, span) ** 2)
    return rates, cost, jnp.minimum(worth, sharpness)


def _bounded(rates: Array, span: Array) -> Array:
    """Rates whose courses neither overflow nor vanish within a step."""
    return jax.lax.complex(jnp.clip(rates.real, -20, 300 / span), rates.imag)


def lifetimes(
    rates: Complex[Array, " mode"], span: Float[Array, ""]
) -> Float[Array, " mode"]:
    """Over how many steps each mode is seen."""
    return 1 / jnp.maximum(abs(rates.real), 1 / span)


def differentiable(series: Series, found: Search) -> Complex[Array, " mode"]:
    """The rates that were found, as an implicit function of the series."""

    def stationarity(parts: Float[Array, " 2*mode"]) -> Array:
        rates = jax.lax.complex(*jnp.split(parts, 2))
        slope = jnp.where(found.active, fit(series, rates, found.active).slope, rates)
        return jnp.concatenate([slope.real, slope.imag])

    parts = jax.lax.custom_root(
        stationarity,
        jnp.concatenate([found.rates.real, found.rates.imag]),
        lambda _, parts: parts,
        lambda linear, b: jnp.linalg.solve(jax.jacfwd(linear)(b), b),
    )
    return jax.lax.complex(*jnp.split(parts, 2))
