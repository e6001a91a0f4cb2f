"""Turning each thing that users pass as data into trials of one length."""

import dataclasses
import sys
from typing import Any

import numpy as np

from ._checks import as_numeric
from ._tracing import is_traced
from ._trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Source:
    """`values` as `(trial, time, variable)`, with the times and names they carry."""

    values: Any
    times: Any = None
    names: tuple[str, ...] | None = None


def is_pandas(value: Any, *kinds: str) -> bool:
    """Whether `value` is one of these pandas classes, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        value, tuple(getattr(pandas, kind) for kind in kinds)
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
    """One array, `Trajectory`, Series or DataFrame."""
    if isinstance(member, Trajectory):
        length = member.ts.shape[-1]
        values = as_numeric(member.xs, argument).reshape(-1, length, len(member.names))
        return Source(values, member.ts.reshape(-1, length), member.names)
    if is_pandas(member, "Series"):
        member = member.to_frame()
    if is_pandas(member, "DataFrame"):
        return _read_frame(member, argument)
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
