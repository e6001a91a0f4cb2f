"""A system, its inputs and its start, reduced to functions of time and state."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Real

from ..core import require_memory

# Whether a run is being differentiated, and in which direction its loop must allow it.
Mode = Literal["value", "forward", "reverse"]


class Problem(NamedTuple):
    """What is run. A complex state is held as real and imaginary parts.

    Whatever the functions close over is among the leaves, so derivatives reach it.
    """

    rule: Callable[[Array, Array], Array]
    observe: Callable[[Array], Array]
    x0: Float[Array, "*state"]
    ts: Real[Array, " time"]


class Outcome(NamedTuple):
    """How a run ended."""

    t_end: Real[Array, ""]
    blew_up: Bool[Array, ""]
    stalled: Bool[Array, ""]


def as_real(x: Inexact[Array, "..."]) -> Float[Array, "..."]:
    """A complex array as its two parts, along a new first axis; a real one as it is."""
    return jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def from_real(parts: Float[Array, "..."], like: Any) -> Inexact[Array, "..."]:
    """The inverse of `as_real(like)`."""
    return jax.lax.complex(parts[0], parts[1]) if jnp.iscomplexobj(like) else parts


def interpolate(ts: Array, values: Inexact[Array, "time input"], t: Array) -> Array:
    """The cubic through the two samples on either side of `t`."""
    count = min(4, len(ts))
    following = jnp.searchsorted(ts, t, side="right", method="scan_unrolled")
    start = jnp.clip(following - count // 2, 0, len(ts) - count)
    nodes, near = (jax.lax.dynamic_slice_in_dim(a, start, count) for a in (ts, values))
    # Neville's scheme, which keeps a constant input exactly constant.
    for width in range(1, count):
        share = (t - nodes[:-width]) / (nodes[width:] - nodes[:-width])
        near = near[:-1] + share[:, None] * (near[1:] - near[:-1])
    return near[0]


def hold(ts: Array, values: Inexact[Array, "time input"], t: Array) -> Array:
    """The last sample at or before `t`."""
    return values[jnp.searchsorted(ts, t, side="right", method="scan_unrolled") - 1]


def _inexact(value: Any) -> Array:
    array = jnp.asarray(value)
    return array.astype(np.complex128 if jnp.iscomplexobj(array) else np.float64)


def _evaluate(system: Any, t: Array, x: Array, u: Array | None) -> Array:
    """The system's answer at `x`, in the shape of `x`."""
    names = getattr(system, "names", None) or ()
    try:
        value = _inexact(system(t, x[None] if len(names) == 1 and not x.ndim else x, u))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "`system` is compiled by JAX, so it must use `jax.numpy` in place of NumPy "
            "and `math`, and `jnp.where` in place of `if`."
        ) from error
    except (TypeError, ValueError, IndexError) as error:
        if len(names) < 2 or x.shape == (len(names),):
            raise
        raise ValueError(
            f"`x0` has shape {x.shape}, but the system has {len(names)} variables. "
            "For several starts, use `jax.vmap`."
        ) from error
    if value.shape != x.shape and not value.size == x.size == 1:
        raise ValueError(
            f"`x0` has shape {x.shape}, but `system` returns shape {value.shape} for "
            "it. Give one state; for several starts, use `jax.vmap`."
        )
    return value.reshape(x.shape)


def pose(
    system: Any, x0: Array, ts: Array, inputs: Callable | None, observe: Callable | None
) -> Problem:
    """Trace the system and `observe`, and refuse a record that cannot fit."""

    def answer(t: Array, x: Array) -> Array:
        u = None if inputs is None else jnp.atleast_1d(_inexact(inputs(t)))
        return _evaluate(system, t, x, u)

    like = x0.astype(jnp.result_type(x0, jax.eval_shape(answer, ts[0], x0)))

    def rule(t: Array, parts: Array) -> Array:
        return as_real(answer(t, from_real(parts, like)).astype(like.dtype))

    def save(parts: Array) -> Array:
        x = from_real(parts, like)
        return x if observe is None else _inexact(observe(x))

    start = as_real(like)
    saved = jax.eval_shape(save, start)
    require_memory(
        len(ts) * saved.size * saved.dtype.itemsize,
        f"Saving {saved.size:,} values at each of {len(ts):,} times",
        "Pass fewer `ts`, or save less of each state with `observe`.",
    )
    convert = eqx.filter_closure_convert
    return Problem(convert(rule, ts[0], start), convert(save, start), start, ts)
