"""Reading the arguments that the analyses of a system share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..core import Map, as_count, as_inexact, default_names, is_traced, require_x64
from ..systems._arguments import (
    read_start,
    read_system,
    read_ts,
    valid_times,
    with_array_parameters,
)
from ..systems._control import Tolerance
from ._lanes import Family

BAD_START = "`x0` must be finite, and `ts` must be finite and increase strictly."


class Course(NamedTuple):
    """Where and when orbits start, and when they end. `valid` checks traced values."""

    x0: Any
    start: Any
    end: Any
    valid: Any


def read_course(x0: Any, ts: Any, discrete: bool) -> Course:
    """The start, and the span of `ts`."""
    require_x64()
    x0, ts = read_start(x0), read_ts(ts, discrete)
    if len(ts) < 2:
        raise ValueError("`ts` must hold a first and a last time, as in `[0, 500]`.")
    valid = valid_times(ts, discrete).all() & (abs(x0) < np.inf).all()
    return Course(x0, np_or_traced(ts[0]), np_or_traced(ts[-1]), np_or_traced(valid))


def np_or_traced(value: Any) -> Any:
    """`value` as an array, which `filter_jit` does not compile into its program."""
    return value if is_traced(value) else np.asarray(value)


def read_family(family: Any, value: Any) -> tuple[Family, Any]:
    """A function from a value to a system, and the system that it gives for `value`."""
    usage = "such as `lambda rho: Lorenz(rho=rho)` or `model.vary(state, term)`"
    try:
        system = read_system(family(value))
        jax.eval_shape(lambda value: family(value) and None, value)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "`family` is compiled by JAX, so it must use `jax.numpy` in place of NumPy "
            "and `math`, and `jnp.where` in place of `if`."
        ) from error
    except TypeError as error:
        raise TypeError(
            f"`family` must be a function from one number to a system, {usage}: {error}"
        ) from error
    require_no_inputs(system)
    return with_array_parameters(family), system


def read_autonomous(system: Any) -> tuple[Any, bool]:
    """A system that needs no inputs, and whether it is a map."""
    require_no_inputs(system)
    return read_system(system), isinstance(system, Map)


def require_no_inputs(system: Any) -> None:
    """Refuse a system that cannot run unless its inputs are given."""
    if getattr(system, "input_names", ()):
        raise ValueError(
            f"The system needs the inputs {', '.join(system.input_names)}. Hold them "
            "at some values with `jsi.analysis.freeze(system, u=...)`."
        )


def read_number(value: Any, argument: str) -> Any:
    """One finite real number."""
    number = as_inexact(value, argument)
    if number.ndim or number.dtype.kind == "c":
        raise TypeError(f"`{argument}` must be one real number, not {value!r}.")
    if not is_traced(number) and not np.isfinite(number):
        raise ValueError(f"`{argument}` must be finite, not {value}.")
    return number


def read_tolerance(rtol: Any, atol: Any = 0) -> Tolerance:
    """The error that a step may make."""
    rtol, atol = read_number(rtol, "rtol"), read_number(atol, "atol")
    if not is_traced(rtol, atol) and not (0 <= rtol < 1 and atol >= 0 and rtol + atol):
        raise ValueError(
            "`rtol` must lie from 0 to 1 and `atol` from 0 up, and one must be "
            f"positive, but they are {rtol} and {atol}."
        )
    return Tolerance(rtol, atol)


def read_budget(max_steps: Any, discrete: bool) -> Any:
    """The steps that an orbit may take. A map's are known, so it needs no limit."""
    return np.asarray(
        np.inf if discrete else float(as_count(max_steps, "max_steps", 1))
    )


def state_names(system: Any, x0: Any) -> tuple[str, ...]:
    """The system's names, if it has one for each variable."""
    names = tuple(getattr(system, "names", None) or ())
    return names if len(names) == x0.size else default_names(x0.size)


def position(variable: Any, names: Sequence[str], argument: str) -> int:
    """The position of a variable that is given by its name or its position."""
    if isinstance(variable, str) and variable in names:
        return list(names).index(variable)
    if not isinstance(variable, str) and variable in range(-len(names), len(names)):
        return int(variable) % len(names)
    raise ValueError(
        f"`{argument}` is {variable!r}, but the variables are {', '.join(names[:12])}."
    )
