"""The master stability function (Pecora and Carroll, 1998)."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Inexact

from ..core import Array, Flow, Map, as_inexact, is_traced, namespace
from ..systems import simulate
from ..systems._arguments import read_start, read_system, read_ts
from ._coupled import Signal, read_signal

_BLOCKS = 10  # parts of the run, of which the first only settles it


@final
class Stability(eqx.Module):
    """How fast departures from synchrony grow.

    Attributes:
        values: The couplings at which this was found.
        exponents: The largest Lyapunov exponent at each.
        errors: Their standard errors, from the scatter between parts of the run.
    """

    values: Inexact[Array, "*value"]
    exponents: Float[Array, "*value"]
    errors: Float[Array, "*value"]

    @property
    def stable(self) -> Bool[Array, "*value"]:
        """Whether the exponent is below 0 by two standard errors."""
        return self.exponents + 2 * self.errors < 0

    def __str__(self) -> str:
        if is_traced(self) or self.exponents.shape != self.values.shape:
            return repr(self)
        rows = zip(
            *map(np.ravel, (self.values, self.exponents, self.errors)), strict=True
        )
        lines = [f"{'coupling':>10}{'exponent':>11}"]
        for value, exponent, error in rows:
            verdict = "unstable" if exponent > 0 else "stable"
            verdict = verdict if abs(exponent) > 2 * error else "marginal"
            lines.append(f"{value:>10.4g}{exponent:>11.3g} ± {error:<8.1g}{verdict}")
        return "\n".join(lines)


def master_stability(
    system: Any, alphas: Any, x0: Any, ts: Any, *, coupling: Any = 1.0
) -> Stability:
    """The largest Lyapunov exponent of δ' = (DF(x) − α Dg(x)) δ along an orbit of F.

    Copies of F that `couple` joins can stay synchronised if this is negative at α =
    strength × λ, for every eigenvalue λ of the graph's Laplacian but the first. For a
    map, the left side is the next δ.

    Args:
        system: The flow or map F.
        alphas: Values of α, real or complex, in an array of any shape.
        x0: A state that leads to the attractor.
        ts: Times from the start of the run to its end. The first tenth is discarded.
        coupling: g, as for `couple`.

    >>> found = master_stability(lambda t, x, u: 0 * x, [2.0], 1, [0, 10])
    >>> print(found.exponents.round(6))
    [-2.]
    """
    system, alphas = read_system(system), as_inexact(alphas, "alphas")
    discrete = isinstance(system, Map)
    x0, ts = read_start(x0).reshape(-1), read_ts(ts, discrete)
    if not alphas.size or not (is_traced(alphas) or np.isfinite(alphas).all()):
        raise ValueError("`alphas` must hold one or more values, all of them finite.")
    xp = namespace(x0, ts, alphas)
    if len(ts) < 2 or (discrete and not is_traced(ts) and ts[-1] - ts[0] < _BLOCKS):
        raise ValueError("`ts` must span a run, of at least 10 steps for a map.")
    ts = xp.linspace(ts[0], ts[-1], _BLOCKS + 1)
    ts = ts.round() if discrete else ts
    # Each variable's own size, so that the norm of δ does not depend on units.
    orbit = simulate(system, x0, ts).xs
    orbit = orbit if is_traced(orbit) else np.asarray(orbit)
    sizes = abs(orbit).max(axis=0)
    sizes = namespace(sizes).where(sizes > 0, sizes, 1)
    tangents = _Tangents(system, read_signal(coupling), alphas.ravel() + 0j, sizes)
    xp = namespace(tangents, x0)
    first = np.cos(1.0 + np.arange(2 * len(x0)) ** 2) * np.repeat([1, 0], len(x0))
    first = np.tile(np.append(first / np.linalg.norm(first), 0), alphas.size)
    start = xp.concatenate([x0 / sizes, first])
    if discrete:
        run = simulate(_TangentMap(tangents), start, ts)
    else:
        run = simulate(_TangentFlow(tangents), start, ts, rtol=1e-7, atol=1e-7)
    xs = run.xs if is_traced(run) else np.asarray(run.xs)
    xp = namespace(xs)
    growth = xs[:, len(x0) :].reshape(len(ts), alphas.size, -1)[1:, :, -1]
    rates = xp.diff(growth, axis=0) / xp.diff(ts[1:])[:, None]
    errors = rates.std(axis=0, ddof=1) / np.sqrt(len(rates)) + 1e-6 / (ts[-1] - ts[0])
    return Stability(
        alphas, *(part.reshape(alphas.shape) for part in (rates.mean(axis=0), errors))
    )


class _Tangents(eqx.Module):
    """An orbit with a unit δ for each α, and the log of the growth taken out of it.

    They are packed as one real state, in units of `sizes`.
    """

    system: Any
    signal: Signal
    alphas: Inexact[Array, " alpha"]
    sizes: Float[Array, " variable"]

    def push(self, t: ArrayLike, state: Array) -> tuple[Array, Array, Array, Array]:
        """F(x), and for each α: δ, (DF − α Dg) δ and the growth so far."""
        width, sizes = len(self.sizes), self.sizes
        x, rest = state[:width], state[width:].reshape(len(self.alphas), -1)
        deltas = rest[:, :width] + 1j * rest[:, width:-1]

        def own(x: Array) -> Array:
            return jnp.asarray(self.system(t, x * sizes, None)).reshape(-1) / sizes

        sent = jax.jacfwd(lambda x: self.signal(t, x * sizes) / sizes)(x)
        pushed = deltas @ jax.jacfwd(own)(x).T - self.alphas[:, None] * (
            deltas @ sent.T
        )
        return own(x), deltas, pushed, rest[:, -1:]


def _pack(x: Array, deltas: Array, growth: Array) -> Array:
    rest = jnp.concatenate([deltas.real, deltas.imag, growth], axis=1)
    return jnp.concatenate([x, rest.ravel()])


def _inner(left: Array, right: Array) -> Array:
    return (left.conj() * right).sum(axis=1, keepdims=True)


@final
class _TangentFlow(Flow):
    tangents: _Tangents

    def __call__(self, t: ArrayLike, x: Array, u: Any = None) -> Array:
        rate, deltas, pushed, _ = self.tangents.push(t, x)
        stretch = _inner(deltas, pushed) / _inner(deltas, deltas).real
        return _pack(rate, pushed - stretch * deltas, stretch.real)


@final
class _TangentMap(Map):
    tangents: _Tangents

    def __call__(self, t: ArrayLike, x: Array, u: Any = None) -> Array:
        following, deltas, pushed, growth = self.tangents.push(t, x)
        stretch = jnp.sqrt(_inner(pushed, pushed).real)
        deltas = jnp.where(stretch > 0, pushed / stretch, deltas)
        return _pack(following, deltas, growth + jnp.log(jnp.maximum(stretch, 1e-16)))
