"""A table file as a trajectory."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..core import Trajectory, default_names
from ._table import TIME_NAME, Table, dates, is_text, numbers, parse


def read(
    path: str | os.PathLike[str],
    *,
    time: str | int | None = None,
    step: float | None = None,
    columns: Sequence[str | int] | None = None,
    decimal: str | None = None,
) -> Trajectory:
    """Read a UTF-8 text table with one row a time and one column a variable.

    Cells may be separated by commas, semicolons, tabs, bars or spaces. Titles, comments
    and blank lines are skipped, and an empty cell is a missing value.

    Args:
        path: The file.
        time: The column of times, by name or by position from 0. By default it is the
            one named `t`, `time`, `date` or `year`, with or without a unit; in a file
            with no header, a first column that rises evenly. Dates become seconds.
        step: The time between rows, for a file with no column of times.
        columns: Those to keep, by name or position; by default all with numbers.
        decimal: `"."` or `","`, if the file leaves its decimal mark in doubt.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", not {decimal!r}.')
    try:
        table = parse(Path(path).read_text(encoding="utf-8-sig"))
        clock = _find_time(table, time, step)
        indices = range(len(table.columns))
        others = [i for i in indices if i != clock and not is_text(table, i)]
        if columns is None and table.header and not table.header[0]:
            others = [
                index for index in others if index
            ]  # the row numbers pandas writes
        kept = others if columns is None else [_position(table, c) for c in columns]
        if not kept:
            raise ValueError("it has no column of values beside the times")
        stamps = None if clock is None else dates(table, clock)
        wanted = kept if clock is None or stamps is not None else [*kept, clock]
        values = numbers(table, wanted, decimal)
        if clock is None:
            ts = np.arange(len(table.lines)) * float(step or 0)
        else:
            ts = values[-1] if stamps is None else stamps
            _require_rising(table, ts)
    except UnicodeDecodeError:
        raise ValueError(f"Cannot read {path}: save it as UTF-8 text.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None
    names = (
        [table.header[i] for i in kept] if table.header else default_names(len(kept))
    )
    return Trajectory(ts, np.stack(values[: len(kept)], axis=1), names)


def _position(table: Table, column: str | int) -> int:
    if table.header and column in table.header:
        return table.header.index(column)
    if str(column).isdecimal() and int(column) < len(table.columns):
        return int(column)
    known = table.header or list(range(len(table.columns)))
    raise ValueError(f"it has no column {column!r}, only {known}")


def _find_time(table: Table, time: str | int | None, step: float | None) -> int | None:
    if time is not None and step is not None:
        raise ValueError("give `time` or `step`, not both")
    if time is not None:
        return _position(table, time)
    named = [
        i for i, name in enumerate(table.header or []) if TIME_NAME.fullmatch(name)
    ]
    if step is not None:
        if not 0 < step < np.inf:
            raise ValueError(f"`step` must be positive, not {step}")
        if named and _is_even_clock(table, named[0]):
            raise ValueError("it has a column of times, so leave out `step`")
        return None
    if len(named) == 1:
        return named[0]
    if not table.header and len(table.columns) > 1 and _is_even_clock(table, 0):
        return 0
    raise ValueError(
        "it is not clear which column holds the times. Name it with `time`, or give "
        "the time between rows with `step`"
    )


def _is_even_clock(table: Table, index: int) -> bool:
    if dates(table, index) is not None:
        return True
    steps = np.diff(numbers(table, [index], None)[0])
    return len(steps) > 1 and bool(
        abs(steps - steps.mean()).max() < 0.05 * steps.mean()
    )


def _require_rising(table: Table, ts: Float[np.ndarray, " row"]) -> None:
    wrong = ~np.isfinite(ts) | (np.diff(ts, prepend=-np.inf) <= 0)
    if wrong.any():
        raise ValueError(
            f"the time on line {table.lines[wrong.argmax()]} is missing, or not after "
            "the one before. Sort the rows, and keep one trial in a file"
        )
