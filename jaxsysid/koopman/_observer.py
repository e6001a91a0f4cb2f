"""Eigenfunctions of known modes, read from a few snapshots of their channels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int

from ..core import namespace
from ._chart import Chart
from ._evolution import evolve
from ._expansion import Expansion, Observable, fit_columns, project
from ._sweep import window

_LAGS = 32
# Snapshots determine a mode if they leave less than this share of its variance open.
_OPEN = 0.25


class Observer(NamedTuple):
    """Modes as the channels see them.

    Attributes:
        sizes: Each eigenfunction's largest value over the record.
        noise: In each channel.
    """

    rates: Complex[Array, " mode"]
    shapes: Complex[Array, "mode channel"]
    sizes: Float[Array, " mode"]
    noise: Float[Array, " channel"]

    def seen(
        self, offsets: Float[Array, " lag"], used: Bool[Array, " lag"]
    ) -> Complex[Array, "_ mode"]:
        """Each mode at its size, in units of the noise, `offsets` steps on."""
        values = (
            evolve(self.sizes.astype(complex), self.rates, offsets * used)
            * used[:, None]
        )
        shapes = (self.shapes / self.noise[None]).T
        return (values[:, None] * shapes[None]).reshape(-1, len(self.rates))

    def doubt(self, seen: Complex[Array, "_ mode"]) -> Complex[Array, "mode mode"]:
        """A root of the modes' covariance given those snapshots, relative to sizes."""
        identity = jnp.eye(len(self.rates), dtype=complex)
        factor = jnp.linalg.qr(
            jax.lax.stop_gradient(jnp.concatenate([seen, identity])), "r"
        )
        return jax.scipy.linalg.solve_triangular(factor, identity)

    def weights(
        self, offsets: Float[Array, " lag"], used: Bool[Array, " lag"]
    ) -> Complex[Array, "lag channel mode"]:
        """Least squares, with a ridge that decides only what snapshots leave open."""
        seen, count = self.seen(offsets, used), len(self.rates)
        q, r = jnp.linalg.qr(jnp.concatenate([seen, 0.1 * jnp.eye(count)]))
        solver = jax.scipy.linalg.solve_triangular(r, q[:-count].conj().T).T
        scale = self.sizes[None] / self.noise[:, None]
        return solver.reshape(len(offsets), -1, count) * scale[None]


class Filter(NamedTuple):
    """φ[t] = Σ channels[t + lag · stride] @ weights[lag], over `delays` steps."""

    weights: Complex[Array, "lag channel mode"]
    stride: Int[Array, ""]
    delays: Int[Array, ""]

    def __call__(
        self, channels: Inexact[Array, "time channel"]
    ) -> Complex[Array, "time mode"]:
        def add(total: Array, lag: Array) -> tuple[Array, None]:
            def with_lag() -> Array:
                later = window(channels, lag * self.stride, len(channels))
                return total + later @ self.weights[lag]

            used = lag * self.stride <= self.delays
            return jax.lax.cond(used, with_lag, lambda: total), None

        zero = jnp.zeros((len(channels), self.weights.shape[2]), complex)
        return jax.lax.scan(add, zero, jnp.arange(_LAGS))[0]


def shortest_filter(
    observer: Observer, active: Bool[Array, " mode"], widest: ArrayLike, span: Array
) -> Filter:
    """Over the shortest window that determines every mode, within half of `span`.

    The window doubles by taking more snapshots, and then by spreading them out to at
    most `widest` steps apart, as long as no mode is aliased.
    """
    lags = jnp.arange(_LAGS)
    fastest = jax.lax.stop_gradient(abs(observer.rates.imag).max())
    widest = jnp.minimum(widest, 1 / fastest)

    def layout(length: Array) -> tuple[Array, Array]:
        return jnp.maximum(length // _LAGS, 1), jnp.minimum(length, _LAGS)

    def longer(length: Array) -> Array:
        stride, count = layout(length)
        doubt = observer.doubt(observer.seen(lags * stride, lags < count))
        open_modes = active & (jnp.sum(abs(doubt) ** 2, axis=1) > _OPEN)
        allowed = (count < _LAGS) | (2 * stride <= widest)
        return open_modes.any() & allowed & (4 * length <= span)

    stride, count = layout(jax.lax.while_loop(longer, lambda n: 2 * n, jnp.array(1)))
    return Filter(
        observer.weights(lags * stride, lags < count), stride, (count - 1) * stride
    )


class ObservedExpansion(Expansion):
    """Eigenfunctions of modes that were fitted to a chart's leading coordinates.

    Attributes:
        basis: Orthonormal columns that span the eigenfunctions over the record.
        vectors: The eigenfunctions in that basis.
    """

    chart: Chart
    observer: Observer
    filter: Filter
    basis: Complex[Array, "row mode"]
    vectors: Complex[Array, "mode mode"]

    def eigenfunctions(
        self, xs: Inexact[Array, "snapshot state"]
    ) -> Complex[Array, "snapshot mode"]:
        return _filtered(self.filter, *self._channels(xs))

    def initial(
        self,
        history: Inexact[Array, "snapshot state"],
        forced: Complex[Array, "snapshot mode"],
    ) -> Complex[Array, " mode"]:
        return _initial(self.observer, *self._channels(history), forced)

    def expand(
        self, observable: Observable, keep: Bool[Array, " mode"]
    ) -> Complex[Array, "mode value"]:
        def basis(start: Any, rows: int) -> Array:
            return window(self.basis, start, rows)

        return fit_columns(
            self.vectors,
            project(observable, self.chart.lifting, basis, len(self.vectors)),
            keep,
        )

    def _channels(self, xs: Array) -> tuple[Array, Array]:
        coordinates = self.chart(xs)
        channels = namespace(coordinates).asarray(coordinates)[
            :, : len(self.observer.noise)
        ]
        return channels, self.chart.lifting.of(xs).present


@jax.jit
def _filtered(filter: Filter, channels: Array, present: Array) -> Array:
    count, rows = jnp.cumsum(jnp.pad(present, (1, 0))), jnp.arange(len(present))
    ends = jnp.minimum(rows + filter.delays + 1, len(present))
    whole = count[ends] - count[rows] > filter.delays
    return jnp.where(whole[:, None], filter(channels), jnp.nan)


@jax.jit
def _initial(
    observer: Observer, channels: Array, present: Array, forced: Array
) -> Array:
    offsets, count = jnp.arange(len(channels)), len(observer.rates)
    forced = jnp.pad(forced, ((0, 0), (0, count)))[:, :count]
    free = channels - forced @ observer.shapes
    initial = jnp.einsum("lc,lcm->m", free, observer.weights(offsets, present))
    # What stays open must be a small share of the signal; weak modes may be in it.
    energy = (
        observer.sizes * jnp.linalg.norm(observer.shapes / observer.noise[None], axis=1)
    ) ** 2
    shares = jnp.sum(abs(observer.doubt(observer.seen(offsets, present))) ** 2, axis=1)
    return jnp.where(shares @ energy < _OPEN * energy.sum(), initial, jnp.nan)
