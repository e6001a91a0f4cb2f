"""Checks of arguments and resources that every entry point makes."""

import operator
from typing import Any

import jax
import numpy as np
import psutil

from ._tracing import is_traced, namespace


def require_x64() -> None:
    """Refuse to compute in the single precision that JAX would silently fall to."""
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise RuntimeError(
            "jaxsysid needs JAX's 64-bit mode, which was turned off after the import. "
            'Call `jax.config.update("jax_enable_x64", True)`.'
        )


def require_memory(size: float, job: str, advice: str) -> None:
    """Refuse `job` before it starts if its `size` in bytes cannot fit on the device."""
    if size < 1e8:
        return  # asking the system would cost more than the job
    statistics = jax.local_devices()[0].memory_stats() or {}
    limit = statistics.get("bytes_limit") or psutil.virtual_memory().total
    if size > limit:
        raise ValueError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )


def as_count(value: Any, argument: str, minimum: int = 0) -> int:
    """`value` as a Python integer of at least `minimum`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(
            f"`{argument}` sets a size, so must be a concrete integer, not {value!r}."
        ) from None
    if count < minimum:
        raise ValueError(f"`{argument}` must be at least {minimum}, not {count}.")
    return count


def as_numeric(value: Any, argument: str) -> Any:
    """`value` as an array of numbers, without copying one that already is."""
    if np.ma.isMaskedArray(value):
        value = as_inexact(value.data, argument) + np.where(value.mask, np.nan, 0)
    try:
        array = namespace(value).asarray(value)
    except ValueError:
        raise ValueError(f"The rows of `{argument}` differ in length.") from None
    if not is_traced(array) and array.dtype.kind not in "biufc":
        found = type(value).__name__ if array.ndim == 0 else f"{array.dtype} values"
        raise TypeError(f"`{argument}` must hold numbers, not {found}.")
    return array


def as_inexact(value: Any, argument: str) -> Any:
    """`value` as a float64 or complex128 array: NumPy's, unless it is traced."""
    array = as_numeric(value, argument)
    dtype = np.complex128 if array.dtype.kind == "c" else np.float64
    return array.astype(dtype, copy=False)
