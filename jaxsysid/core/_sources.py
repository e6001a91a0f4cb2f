"""Turning each thing that users pass as data into trials of one length."""

import dataclasses
import math
import sys
from typing import Any

import numpy as np

from ._checks import as_numeric
from ._tracing import is_traced
from ._trajectory import Trajectory, default_names

_TRIAL_DIMENSIONS = ("trial", "trajectory", "run", "member")


@dataclasses.dataclass(frozen=True)
class Source:
    """`values` as `(trial, time, variable)`, with the times and names they carry."""

    values: Any
    times: Any = None
    names: tuple[str, ...] | None = None


def is_pandas(value: Any, *kinds: str) -> bool:
    """Whether `value` is one of these pandas classes, without importing pandas."""
    return _is_from("pandas", value, kinds)


def _is_from(package: str, value: Any, kinds: tuple[str, ...]) -> bool:
    module = sys.modules.get(package)
    return module is not None and isinstance(
        value, tuple(getattr(module, kind) for kind in kinds)
    )


def split(data: Any) -> list[Any]:
    """The members of a list of trials; anything else is a single member.

    Python numbers, alone or in nested lists of one length, spell one array.
    """
    if not isinstance(data, list | tuple) or not data:
        return [data]
    if all(isinstance(row, list | tuple) for row in data):
        return [data] if len({len(row) for row in data}) == 1 else list(data)
    is_number = np.isscalar(data[0]) or getattr(data[0], "ndim", None) == 0
    return [data] if is_number else list(data)


def read_source(member: Any, argument: str) -> Source:
    """One array, `Trajectory`, Series, DataFrame, DataArray or Dataset."""
    if isinstance(member, Trajectory):
        length = member.ts.shape[-1]
        values = as_numeric(member.xs, argument).reshape(-1, length, len(member.names))
        return Source(values, member.ts.reshape(-1, length), member.names)
    if is_pandas(member, "Series"):
        member = member.to_frame()
    if is_pandas(member, "DataFrame"):
        return _read_frame(member, argument)
    if _is_from("xarray", member, ("DataArray", "Dataset")):
        return _read_labelled(member, argument)
    values = as_numeric(member, argument)
    if not 1 <= values.ndim <= 3:
        raise ValueError(
            f"`{argument}` has shape {values.shape}, but must be (time,), "
            "(time, variable) or (trajectory, time, variable)."
        )
    if values.ndim == 1:
        values = values[:, None]
    return Source(values if values.ndim == 3 else values[None])


def _read_frame(frame: Any, argument: str) -> Source:
    if frame.index.nlevels > 1:
        raise ValueError(
            f"`{argument}` has an index of several levels. Pass its trials as a list: "
            "`[part.droplevel(0) for _, part in frame.groupby(level=0)]`."
        )
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biufc":
            raise TypeError(
                f"Column {name!r} of `{argument}` holds {dtype} values, not numbers. "
                "Drop it, or make it the index if it holds the times."
            )
    dtype = np.result_type(*(getattr(d, "numpy_dtype", d) for d in frame.dtypes), "f4")
    values = frame.to_numpy(dtype=dtype, na_value=np.nan)
    # An integer index usually numbers the rows, so it is not taken for times.
    timed = frame.index.dtype.kind in "fmM" or is_pandas(frame.index, "PeriodIndex")
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = None if unnamed else tuple(map(str, frame.columns))
    return Source(values[None], frame.index if timed else None, names)


def _read_labelled(data: Any, argument: str) -> Source:
    """An xarray object, whose state spans every dimension but time and trials."""
    times = [dim for dim in data.dims if str(dim).lower() in ("t", "time")]
    trials = [dim for dim in data.dims if str(dim).lower() in _TRIAL_DIMENSIONS]
    if len(times) != 1:
        raise ValueError(
            f'`{argument}` needs one dimension named "time" or "t", but has '
            f"{tuple(data.dims)}. Use its `rename`."
        )
    time, leading = times[0], [*trials, *times]
    arrays = data.data_vars.values() if hasattr(data, "data_vars") else [data]
    blocks, names = [], []
    for array in (array for array in arrays if time in array.dims):
        lacking = {dim: data.sizes[dim] for dim in trials if dim not in array.dims}
        array = array.expand_dims(lacking).transpose(*leading, ...)
        values, others = as_numeric(array.values, argument), array.dims[len(leading) :]
        size = math.prod(values.shape[len(leading) :])
        blocks.append(values.reshape(-1, data.sizes[time], max(size, 1)))
        name = "x" if array.name is None else str(array.name)
        if (
            len(others) == 1
            and len(arrays) == 1
            and array[others[0]].dtype.kind in "OU"
        ):
            names.extend(map(str, array[others[0]].values))
        else:
            plain = others or array.name is None
            names.extend(default_names(size, name) if plain else [name])
    if not blocks:
        raise ValueError(f"No variable of `{argument}` depends on {time!r}.")
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)
    clock = data[time].values if time in data.coords else None
    return Source(values, clock, tuple(names))


def require_no_infinity(values: Any, argument: str) -> None:
    """Scan concrete `(trial, time, variable)` values in pieces: they may be on disk."""
    if is_traced(values) or values.dtype.kind not in "fc":
        return
    rows = max(1, 2**22 // values.shape[2])
    for trial, series in enumerate(values):
        for start in range(0, len(series), rows):
            infinite = np.isinf(series[start : start + rows])
            if infinite.any():
                row, column = np.argwhere(infinite)[0]
                where = f" of trajectory {trial}" if len(values) > 1 else ""
                raise ValueError(
                    f"`{argument}` is infinite at row {start + row}, column {column}"
                    f"{where}. Replace it by NaN to mark it as missing."
                )
