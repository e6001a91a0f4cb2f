"""Reading the arguments of `simulate`."""

from typing import Any

import diffrax
import jax
import numpy as np

from ..core import as_inexact, is_traced, namespace
from ._control import Tolerance
from ._dop853 import Dop853
from ._exponential import FieldTolerance
from ._fields import FieldFlow, PeriodicPde

# A grid seldom resolves a field better than this.
_FIELD_RTOL = 1e-8


def with_array_parameters(tree: Any) -> Any:
    """`tree` with its Python floats as arrays, so that other values compile nothing."""
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, float | complex) else leaf,
        tree,
    )


def read_system(system: Any) -> Any:
    """A callable `(t, x, u)`."""
    if isinstance(system, type):
        raise TypeError(f"`system` is a class. Pass `{system.__name__}()` instead.")
    if not callable(system):
        raise TypeError(
            "`system` must be a Flow, a Map or a function `(t, x, u)`, not "
            f"{type(system).__name__}."
        )
    if isinstance(system, FieldFlow):
        system = system.equations()
    return with_array_parameters(system)


def read_start(x0: Any, system: Any = None) -> Any:
    """One finite state."""
    if isinstance(system, PeriodicPde):
        x0 = system.read_state(x0)
    start = as_inexact(x0, "x0")
    if not start.size or not (is_traced(start) or np.isfinite(start).all()):
        raise ValueError("`x0` must hold one or more values, all of them finite.")
    return start


def read_ts(ts: Any, discrete: bool) -> Any:
    """Increasing times: floats, or integers if they are `discrete`."""
    times = as_inexact(ts, "ts")
    if times.ndim != 1 or not times.size or times.dtype.kind == "c":
        raise ValueError(
            "`ts` must list the times to save, from the time of `x0` on, as in "
            f"`np.arange(100)`; it has shape {times.shape} and type {times.dtype}."
        )
    if is_traced(times):
        return times
    valid = valid_times(times, discrete)
    if not valid.all():
        row = np.argmin(valid)
        raise ValueError(
            f"`ts` must be {'whole numbers for a map,' if discrete else 'finite'} and "
            f"increase strictly, but entry {row} is {times[row]:g}"
            + (f" after {times[row - 1]:g}." if row else ".")
        )
    return times


def valid_times(ts: Any, discrete: bool) -> Any:
    """Whether each time is finite, later than the last, and whole if `discrete`."""
    xp = namespace(ts)
    valid = xp.isfinite(ts) & xp.concatenate([xp.ones(1, bool), ts[1:] > ts[:-1]])
    return valid & (ts == xp.round(ts)) if discrete else valid


def read_inputs(inputs: Any, length: int) -> Any:
    """None, a function of time, or finite `(time, input)` samples."""
    if inputs is None or callable(inputs):
        return with_array_parameters(inputs)
    values = as_inexact(inputs, "inputs")
    if values.ndim not in (1, 2) or len(values) != length:
        raise ValueError(
            f"`inputs` needs one row for each of the {length} times, but has shape "
            f"{values.shape}. For a constant or a formula, pass a function of t."
        )
    if not is_traced(values) and not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"`inputs` is not finite at row {row}. Fill that gap first.")
    return values.reshape(length, -1)


def read_solver(solver: Any, system: Any = None) -> Any:
    """A Diffrax solver that estimates its error, or the equations that suggest one."""
    if solver is None and isinstance(system, PeriodicPde):
        return system
    if solver is not None and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise TypeError(
            "`solver` must be an adaptive Diffrax solver, such as `diffrax.Tsit5()` "
            f"or, for a stiff system, `diffrax.Kvaerno5()`, not {solver!r}."
        )
    return Dop853() if solver is None else solver


def read_tolerance(rtol: Any, atol: Any, system: Any, x0: Any, solver: Any) -> Any:
    """The given tolerances, completed from the system's own `atol` if it has one."""
    own = getattr(system, "atol", None)
    if rtol is None and isinstance(system, PeriodicPde):
        rtol = _FIELD_RTOL
    elif rtol is None:
        rtol = 0 if own is not None else 1e-12 if isinstance(solver, Dop853) else 1e-10
    if atol is None:
        atol = 0 if own is None else own
    rtol, atol = as_inexact(rtol, "rtol"), as_inexact(atol, "atol")
    for name, value, shape in ("rtol", rtol, ()), ("atol", atol, x0.shape):
        if value.shape not in ((), shape) or value.dtype.kind == "c":
            raise ValueError(f"`{name}` must be real, with shape {shape} or none.")
        if not is_traced(value) and not ((value >= 0) & (value < np.inf)).all():
            raise ValueError(f"`{name}` must be finite and at least 0, not {value}.")
    tolerance = Tolerance(rtol, atol)
    if isinstance(system, PeriodicPde):
        return FieldTolerance(tolerance, tuple(range(-len(system.lengths), 0)))
    return tolerance
