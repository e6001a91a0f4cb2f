"""The time series among the arrays of a NumPy or MATLAB file."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core import Trajectory, default_names
from ._table import TIME_NAME, is_even_clock, position, require_rising

SUFFIXES = (".npy", ".npz", ".mat")


def read_arrays(
    path: Path,
    time: str | int | None,
    step: float | None,
    columns: Sequence[str | int] | None,
    axis: int | None,
) -> Trajectory:
    """Named arrays are variables. A lone matrix is a table with no header."""
    arrays = _load(path)
    if len(arrays) == 1:
        (values,) = arrays.values()
        return _from_matrix(_time_first("the array", values, axis), time, step, columns)
    clock = _find_clock(arrays, time, step)
    ts = None if clock is None else arrays.pop(clock)
    if columns is not None:
        arrays = {str(name): _named(arrays, name) for name in columns}
    length = None if ts is None else len(ts)
    series = {
        name: _time_first(repr(name), values, axis, length)
        for name, values in arrays.items()
        if columns is not None or length is None or length in values.shape
    }
    if len({len(values) for values in series.values()}) != 1:
        shapes = {name: values.shape for name, values in arrays.items()}
        raise ValueError(
            f"its arrays {shapes} do not share one axis of time. Choose some with "
            "`columns`"
        )
    names = [each for item in series.items() for each in _names(*item)]
    first, *others = series.values()
    xs = np.column_stack([v.reshape(len(v), -1) for v in series.values()])
    if first.ndim > 2 and not others:
        xs = first
    return _trajectory(ts, step, xs, names)


def _load(path: Path) -> dict[str, np.ndarray]:
    """The arrays of numbers that hold more than one, without their axes of length 1."""
    from scipy.io import matlab

    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".mat":
                found = matlab.loadmat(file)
            else:
                found = np.load(file, allow_pickle=False)
                found = {"x": found} if isinstance(found, np.ndarray) else dict(found)
        except NotImplementedError:
            raise ValueError("it is a MATLAB 7.3 file. Save it with `-v7`") from None
        except (
            EOFError,
            IndexError,
            OSError,
            TypeError,
            ValueError,
            matlab.MatReadError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(f"it is no sound {suffix} file of numbers") from error
    arrays = {
        name: values.squeeze()
        for name, values in found.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "biufc"
        if values.size > 1
    }
    if not arrays:
        raise ValueError("it holds no array of numbers")
    return arrays


def _named(arrays: dict[str, np.ndarray], name: str | int) -> np.ndarray:
    if name not in arrays:
        raise ValueError(f"it has no array {name!r}, only {list(arrays)}")
    return arrays[str(name)]


def _find_clock(
    arrays: dict[str, np.ndarray], time: str | int | None, step: float | None
) -> str | None:
    named = [n for n in arrays if TIME_NAME.fullmatch(n) and arrays[n].ndim == 1]
    if time is not None:
        if _named(arrays, time).ndim > 1:
            raise ValueError(f"the times {time!r} are not a vector")
        return str(time)
    if step is not None and named:
        raise ValueError(f"it has the times {named[0]!r}, so leave out `step`")
    if step is None and len(named) != 1:
        raise ValueError(
            f"it is not clear which of {list(arrays)} holds the times. Name it with "
            "`time`, or give the time between samples with `step`"
        )
    return named[0] if named else None


def _time_first(
    label: str, values: np.ndarray, axis: int | None, length: int | None = None
) -> np.ndarray:
    """With no times to match, time is the first axis, unless another is longer."""
    if values.ndim == 1:
        axes = [0]
    elif axis is not None:
        axes = [axis] if -values.ndim <= axis < values.ndim else []
    elif length is None:
        axes = [0] if values.shape[0] > max(values.shape[1:]) else []
    else:
        axes = [index for index, size in enumerate(values.shape) if size == length]
    if len(axes) != 1:
        raise ValueError(
            f"it is not clear which axis of {label}, of shape {values.shape}, is time. "
            "Name it with `axis`"
        )
    if length not in (None, values.shape[axes[0]]):
        raise ValueError(
            f"{label} has shape {values.shape}, but there are {length} times"
        )
    return np.moveaxis(values, axes[0], 0)


def _from_matrix(
    values: np.ndarray,
    time: str | int | None,
    step: float | None,
    columns: Sequence[str | int] | None,
) -> Trajectory:
    if values.ndim > 2 and step is not None and columns is None:
        return _trajectory(None, step, values, None)
    values = values.reshape(len(values), -1)
    positions = range(values.shape[1])
    if time is None and step is None:
        if len(positions) < 2 or not is_even_clock(np.real(values[:, 0])):
            raise ValueError(
                "it is not clear which column holds the times. Name it with `time`, or "
                "give the time between rows with `step`"
            )
        time = 0
    clock = None if time is None else position((), positions, time, "column")
    kept = [position((), positions, c, "column") for c in columns or ()]
    kept = kept or [index for index in positions if index != clock]
    ts = None if clock is None else values[:, clock]
    return _trajectory(ts, step, values[:, np.array(kept, int)], None)


def _names(name: str, values: np.ndarray) -> tuple[str, ...]:
    return (name,) if values.ndim == 1 else default_names(values[0].size, name)


def _trajectory(
    ts: np.ndarray | None, step: float | None, xs: np.ndarray, names: list[str] | None
) -> Trajectory:
    ts = (
        np.arange(len(xs)) * float(step or 0)
        if ts is None
        else np.real(ts).astype(float)
    )
    require_rising(ts, lambda row: f"at index {row}")
    return Trajectory(ts, xs, names)
