"""Reading `t`: a step, an array of times, or a list of these."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._checks import as_inexact
from ._sources import Source, is_pandas
from ._tracing import is_traced, namespace


def read_times(t: Any, sources: Sequence[Source], ordered: bool) -> list[Any] | None:
    """Times as `(trial, time)` for each source, or None if there are none to be had."""
    if t is None:
        if any(source.times is None for source in sources):
            return None
        given = [source.times for source in sources]
    elif (isinstance(t, list | tuple) and len(t) == len(sources)) or (
        len(sources) > 1 and getattr(t, "shape", ())[:-1] == (len(sources),)
    ):
        given = list(t)
    else:
        given = [t] * len(sources)
    times = [
        _spread(seconds, source.values.shape)
        for seconds, source in zip(_as_numbers(given), sources, strict=True)
    ]
    for values in times:
        if not is_traced(values):
            _require_valid(values, ordered)
    return times


def _as_numbers(given: list[Any]) -> list[Any]:
    """Durations become seconds, and dates seconds since the earliest of them."""
    given = [_without_pandas(times) for times in given]
    kinds = [getattr(getattr(times, "dtype", None), "kind", "") for times in given]
    if "M" in kinds:
        if set(kinds) != {"M"}:
            raise TypeError("`t` mixes dates with numbers. Give one kind of time.")
        given = [times.astype(np.result_type(times.dtype, "M8[s]")) for times in given]
        origin = min(np.nanmin(times) for times in given)
        given = [times - origin for times in given]
    return [
        times / np.timedelta64(1, "s") if kind in ("m", "M") else as_inexact(times, "t")
        for times, kind in zip(given, kinds, strict=True)
    ]


def _without_pandas(times: Any) -> Any:
    if is_pandas(times, "Timedelta"):
        return times.to_timedelta64()
    if is_pandas(times, "PeriodIndex"):
        times = times.to_timestamp()
    if is_pandas(times, "Index", "Series"):
        zoned = getattr(times.dtype, "tz", None) is not None
        return np.asarray(times.array.tz_convert(None) if zoned else times)
    return times


def _spread(times: Any, shape: tuple[int, ...]) -> Any:
    """A step or times, for every sample of a source of this shape."""
    trials, length, variables = shape
    xp = namespace(times)
    if times.dtype.kind == "c":
        raise TypeError("`t` must be real.")
    if times.ndim == 0:
        if xp is np and not 0 < times < np.inf:
            raise ValueError(f"The step `t` must be positive and finite, not {times}.")
        times = times * np.arange(length)
    if times.shape == (length, 1):
        times = times[:, 0]
    if times.shape not in ((length,), (1, length), (trials, length)):
        hint = " Transpose `data`, so that time is its first axis." * (
            times.shape == (variables,)
        )
        raise ValueError(
            f"`t` has shape {times.shape}, but `data` has {length} samples a "
            f"trajectory. Give one time a sample, or the step.{hint}"
        )
    return xp.broadcast_to(times, (trials, length))


def _require_valid(times: np.ndarray, ordered: bool) -> None:
    if not np.isfinite(times).all():
        row = np.argwhere(~np.isfinite(times))[0, 1]
        raise ValueError(f"`t` is not finite at row {row}. Drop that sample.")
    backwards = np.diff(times, axis=1) <= 0
    if ordered and backwards.any():
        trial, row = np.argwhere(backwards)[0]
        before, after = times[trial, row : row + 2]
        raise ValueError(
            f"`t` must increase strictly, but row {row + 1} has {after:g} after "
            f"{before:g}. Sort the samples and drop repeats, or pass separate trials "
            "as a list."
        )
