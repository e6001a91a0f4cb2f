"""The result of `edmd`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int, Real

from ..core import Status, as_inexact, is_traced, namespace
from ._evolution import evolve, forced_response
from ._expansion import Expansion, Observable
from ._pencil import Pencil
from ._pseudospectrum import least_residuals
from ._table import tabulate


class Spectrum(eqx.Module):
    """Koopman modes, the slowest to decay first: x(t) ≈ modes @ (amplitudes e^(μt)).

    Under a transform the mode axis is a static bound. Entries past `rank` have
    eigenvalue 0, exponent −∞ and amplitude 0, and are not trusted.

    Attributes:
        eigenvalues: λ, over one `step`.
        exponents: μ = log λ / step.
        standard_errors: Of the real part, and equally the imaginary part, of each μ.
        residuals: ‖(Ψ_Y − λΨ_X)g‖ / ‖Ψ_X g‖.
        trusted: The modes that the data certify.
        amplitudes: Each eigenfunction at the start of each trajectory.
        gains: How far a unit input moves each eigenfunction in one step.
        rank: The number of modes.
        delays: How many further snapshots an eigenfunction needs beyond the first.
        origins: The time at which each trajectory starts.
        status: Under a transform, why the fit failed. The exponents are then NaN.
    """

    eigenvalues: Complex[Array, " mode"]
    exponents: Complex[Array, " mode"]
    standard_errors: Float[Array, " mode"]
    residuals: Float[Array, " mode"]
    trusted: Bool[Array, " mode"]
    amplitudes: Complex[Array, "trajectory mode"]
    gains: Complex[Array, "input mode"]
    rank: Int[Array, ""]
    delays: Int[Array, ""]
    step: Float[Array, ""]
    origins: Float[Array, " trajectory"]
    status: Status
    names: tuple[str, ...] = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)
    _pencil: Pencil
    _expansion: Expansion

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether the fit succeeded."""
        return self.status.ok

    @property
    def modes(self) -> Complex[Array, "state mode"]:
        """Each mode's shape in the state, by least squares over the fitted record."""
        return self._expand(jnp.ravel, self._active).T

    def eigenfunctions(self, x: ArrayLike) -> Complex[Array, "*sample mode"]:
        """Every eigenfunction at a state, or at each of an array of states.

        With `delays`, the states must be consecutive snapshots, and the last `delays`
        rows are NaN.
        """
        xs, shape = self._states(x, "x")
        values = self._expansion.eigenfunctions(xs)[:, : len(self.exponents)]
        self._require_known(values, "x")
        return values.reshape(*shape, len(self.exponents))

    def predict(
        self,
        x0: ArrayLike,
        ts: Real[ArrayLike, " time"],
        inputs: ArrayLike | None = None,
    ) -> Inexact[Array, "time state"]:
        """The states at times `ts`, from `x0` at `ts[0]`, using every mode.

        Args:
            x0: A state. With `delays`, the first `delays + 1` snapshots or more.
            ts: Any times; with inputs, times one `step` apart.
            inputs: If the fit had inputs, their values `(time, input)` at `ts`.
        """
        history, _ = self._states(x0, "x0")
        times = _times(ts, 1)
        forced = forced_response(self.eigenvalues, self.gains, inputs, times, self.step)
        since_start = jnp.pad(forced, ((0, len(history)), (0, 0)))[: len(history)]
        initial = self._expansion.initial(history, since_start)[: len(self.exponents)]
        self._require_known(initial, "x0")
        values = evolve(initial, self.exponents, times - times[0]) + forced
        states = values @ self.modes.T
        return states if self.is_complex or history.dtype.kind == "c" else states.real

    def reconstruct(
        self, observable: Observable, ts: Real[ArrayLike, "*trajectory time"]
    ) -> Inexact[Array, "trajectory time ..."]:
        """`observable(state)` along each fitted trajectory, from the trusted modes.

        `ts` is on the data's own clock. An observable that is linear in the library's
        terms is reconstructed best: for an order parameter, pass the mean of e^(iθ)
        and take the modulus afterwards.
        """
        if len(self.gains):
            raise ValueError("This fit had inputs. Use `predict`, which takes them.")
        if not is_traced(self.trusted) and not self.trusted.any():
            raise ValueError("No mode is trusted. `predict` uses every mode.")
        times = _times(ts, 2)
        weights = self._expand(observable, self.trusted)
        elapsed = times.reshape(-1, times.shape[-1]) - self.origins[:, None]
        values = _superpose(
            self.amplitudes * self.trusted[None], self.exponents, elapsed, weights
        )
        state = jax.ShapeDtypeStruct(
            (len(self.names),), complex if self.is_complex else float
        )
        like = jax.eval_shape(observable, state)
        values = values.reshape(*elapsed.shape, *like.shape)
        return values if like.dtype.kind == "c" else values.real

    def pseudospectrum(
        self, mu: Complex[ArrayLike, "*shape"]
    ) -> Float[Array, "*shape"]:
        """At each μ, the least residual of any function in the kept subspace.

        A small value ε certifies an approximate eigenfunction with λ = e^(μ step).
        """
        grid = as_inexact(mu, "mu").astype(complex)
        xp = namespace(grid, self.step)
        points = xp.exp(grid.ravel() * xp.asarray(self.step))
        return least_residuals(self._pencil, points).reshape(grid.shape)

    def __repr__(self) -> str:
        if is_traced(self) or self.exponents.ndim > 1:
            return f"Spectrum(exponents of shape {self.exponents.shape})"
        return tabulate(self)

    @property
    def _active(self) -> Bool[Array, " mode"]:
        return self.rank > np.arange(len(self.exponents))

    def _expand(
        self, observable: Observable, keep: Bool[Array, " mode"]
    ) -> Complex[Array, "mode value"]:
        return self._expansion.expand(observable, keep)[: len(keep)]

    def _states(self, x: Any, argument: str) -> tuple[Any, tuple[int, ...]]:
        """`x` as rows of states, and the shape of its leading axes."""
        if self.exponents.ndim > 1:
            raise ValueError(
                "This is a batch of spectra. Call its methods under `vmap`."
            )
        x, size = as_inexact(x, argument), len(self.names)
        if size == 1 and x.shape[-1:] != (1,):
            x = x[..., None]
        if x.shape[-1:] != (size,) or not x.size:
            raise ValueError(
                f"`{argument}` has shape {x.shape}, but a state has {size} variables."
            )
        return x.reshape(-1, size), x.shape[:-1]

    def _require_known(self, values: Array, argument: str) -> None:
        if not is_traced(values) and np.isnan(values).all():
            self.status.throw()
            raise ValueError(
                f"`{argument}` does not determine the modes: this fit needs "
                f"{self.delays + 1} consecutive snapshots with no missing value."
            )


def _times(ts: Any, most_axes: int) -> Any:
    ts = as_inexact(ts, "ts")
    if not 1 <= ts.ndim <= most_axes or not ts.size or ts.dtype.kind == "c":
        raise ValueError(f"`ts` must be an array of times, but has shape {ts.shape}.")
    return ts


@jax.jit
def _superpose(
    amplitudes: Array, exponents: Array, elapsed: Array, weights: Array
) -> Array:
    def along(trajectory: tuple[Array, Array]) -> Array:
        return evolve(trajectory[0], exponents, trajectory[1]) @ weights

    return jax.lax.map(along, (amplitudes, elapsed))
