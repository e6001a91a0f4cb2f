"""Equilibria and periodic points, with their stability."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact

from ..core import (
    Trajectory,
    as_count,
    as_inexact,
    is_traced,
    namespace,
    require_memory,
    require_x64,
)
from ._arguments import read_autonomous, read_number, state_names
from ._lanes import apply, flatten, unflatten

_GIVEN, _DRAWN = 64, 192
_MOST_STEPS = 100
# In units of the box: a Newton step that ends the search, and points that are one.
_CONVERGED, _SAME = 1e-10, 1e-6


class FixedPoints(eqx.Module):
    """The states that a system leaves unchanged, in order of their first variable.

    Attributes:
        eigenvalues: Of the Jacobian, from the least stable. For a map they are the
            multipliers over the whole period.
        stable: Whether all lie strictly left of the axis, or within the unit circle.
        found: Under a transform the rows are padded with NaN, and this marks the rest.
    """

    states: Inexact[Array, "*batch point state"]
    eigenvalues: Complex[Array, "*batch point eigenvalue"]
    stable: Bool[Array, "*batch point"]
    found: Bool[Array, "*batch point"]
    names: tuple[str, ...] = eqx.field(static=True)

    def __str__(self) -> str:
        if is_traced(self) or self.found.ndim > 1:
            return repr(self)
        lines = []
        for row in np.flatnonzero(self.found):
            pairs = zip(self.names, self.states[row], strict=True)
            place = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
            values = (
                v if v.imag else v.real for v in self.eigenvalues[row, :6].tolist()
            )
            lines.append(
                f"{place}: {'stable' if self.stable[row] else 'not stable'}, "
                f"eigenvalues {', '.join(f'{value:.4g}' for value in values)}"
            )
        return "\n".join(lines) or "No fixed points were found."


def fixed_points(
    system: Any, near: Any, *, period: int = 1, t: Any = 0, count: int = 16
) -> FixedPoints:
    """The zeros of a flow's rate, or the points that a map returns to after `period`.

    Newton's method starts from 256 states: some of `near`, and others in a box three
    times as wide as they span. Points outside that box may be missed.

    >>> from jaxsysid.systems import Logistic
    >>> print(fixed_points(Logistic(2.5), [0, 1]))
    x = 0: not stable, eigenvalues 2.5
    x = 0.6: stable, eigenvalues -0.5

    Args:
        system: A `Flow`, a `Map`, or a function `(t, x, u)` that gives dx/dt.
        near: A `Trajectory`, or states `(point, state)` such as the corners of a box,
            or one state. For a system of one named variable, a list holds its values.
        period: For a map. The points of periods that divide it are among the result.
        t: The time at which the system is taken.
        count: Under a transform, the number of rows in the result.
    """
    require_x64()
    system, discrete = read_autonomous(system)
    period, count = as_count(period, "period", 1), as_count(count, "count", 1)
    if period > 1 and not discrete:
        raise ValueError("`period` is for maps. A flow's fixed points have none.")
    near = _read_near(near, system)
    size = near[0].size * (1 + np.iscomplexobj(near))
    require_memory(
        48 * (_GIVEN + _DRAWN) * size**2,
        f"Newton's method in {size:,} variables",
        "Use a smaller system.",
    )
    xp = namespace(near)
    box = xp.stack([extreme(near, axis=0) for extreme in (xp.nanmin, xp.nanmax)])
    given = near[np.linspace(0, len(near) - 1, _GIVEN).round().astype(int)]
    parts = _solve(system, given, box, read_number(t, "t"), period, discrete)
    if not is_traced(parts):
        parts = jax.device_get(parts)
        count = parts[-1].sum()
    names = state_names(system, near[0])
    return FixedPoints(*(part[:count] for part in parts), names=names)


def _read_near(near: Any, system: Any) -> Any:
    states = as_inexact(near.xs if isinstance(near, Trajectory) else near, "near")
    if states.ndim < 2:
        single = len(getattr(system, "names", None) or ()) == 1
        states = states.reshape((-1, 1) if single else (1, -1))
    if is_traced(states):
        return states
    states = states[np.isfinite(states).all(axis=tuple(range(1, states.ndim)))]
    if not states.size:
        raise ValueError("`near` must hold at least one finite state.")
    return states


@eqx.filter_jit
def _solve(
    system: Any, given: Array, box: Array, t: Array, period: int, discrete: bool
) -> tuple[Array, Array, Array, Array]:
    like, (low, high) = given[0], jnp.sort(jax.vmap(flatten)(box), axis=0)
    size = jnp.where(high > low, (high - low) / 2, 10 * jnp.abs(high))
    centre, size = jax.lax.stop_gradient(
        ((low + high) / 2, jnp.where(size > 0, size, 1))
    )

    def image(x: Array) -> Array:
        def step(index: Array, x: Array) -> Array:
            return apply(system, t + index, x, like, discrete)

        return jax.lax.fori_loop(0, period, step, x)

    def residual(z: Array) -> Array:
        x = centre + size * z
        return (image(x) - x * discrete) / size

    draws = np.random.default_rng(0).uniform(-1, 1, (_DRAWN, len(size)))
    draws[_DRAWN // 3 :] *= 3
    starts = (jax.vmap(flatten)(given) - centre[None]) / size[None]
    starts = jnp.concatenate([starts, draws])
    typical = jax.lax.stop_gradient(
        jnp.nanmedian(jnp.abs(jax.vmap(residual)(starts)), 0)
    )
    zs, found = _newton(
        lambda z: residual(z) / jnp.where(typical > 0, typical, 1), starts
    )
    same = jnp.abs(zs[:, None] - zs[None]).max(axis=2) < _SAME
    found &= ~jnp.tril(same & found[None], -1).any(axis=1)
    order = jnp.argsort(jnp.where(found, zs[:, 0], np.inf))
    zs, found = jnp.where(found[:, None], zs, 0)[order], found[order]
    # Rounding is cleared from coordinates that are 0, as they so often are.
    xs = centre[None] + size[None] * zs
    xs -= jax.lax.stop_gradient(xs) * (jnp.abs(xs) < 1e-14 * size[None])
    jacobians = jax.vmap(jax.jacfwd(image))(xs)
    eigenvalues = jnp.linalg.eigvals(jnp.nan_to_num(jacobians))
    growth = jnp.abs(eigenvalues) - 1 if discrete else eigenvalues.real
    eigenvalues = jnp.take_along_axis(eigenvalues, jnp.argsort(-growth, axis=1), axis=1)
    # A multiple root is found only so closely, and its zero eigenvalue likewise.
    neutral = 10 * _CONVERGED * (1 if discrete else typical.min())
    stable = found & (
        growth.max(axis=1) < -neutral - 1e-14 * jnp.abs(eigenvalues).max(axis=1)
    )
    states = jax.vmap(lambda x: unflatten(x, like).ravel())(xs)
    padded = (jnp.where(found[:, None], part, np.nan) for part in (states, eigenvalues))
    return *padded, stable, found  # pyright: ignore[reportReturnType]


def _newton(
    residual: Any, starts: Float[Array, "start state"]
) -> tuple[Float[Array, "start state"], Bool[Array, " start"]]:
    """Where damped steps lead from each start, and whether that is a root."""

    @jax.vmap
    def correction(z: Array) -> tuple[Array, Array]:
        values = residual(z)
        jacobian = jax.lax.stop_gradient(jax.jacfwd(residual)(z))
        # The pseudo-inverse also serves where fixed points fill a line.
        return jnp.linalg.pinv(jnp.nan_to_num(jacobian), rtol=1e-14) @ values, values

    def step(state: tuple) -> tuple:
        zs, _, count = state
        changes, _ = jax.lax.stop_gradient(correction(zs))
        lengths, reach = (jnp.abs(a).max(axis=1, keepdims=True) for a in (changes, zs))
        return zs - changes * jnp.minimum(1, (1 + reach) / lengths), lengths, count + 1

    zs, _, _ = jax.lax.while_loop(
        lambda state: (state[1] > _CONVERGED).any() & (state[2] < _MOST_STEPS),
        step,
        (jax.lax.stop_gradient(starts), jnp.ones((len(starts), 1)), 0),
    )
    # One more step changes nothing at a root, but carries its derivative.
    zs = jax.lax.stop_gradient(jnp.where(jnp.abs(zs) < 100, zs, 0))
    changes, values = correction(zs)
    found = (jnp.abs(changes) + jnp.abs(values) < 100 * _CONVERGED).all(axis=1)
    return zs - changes, found
