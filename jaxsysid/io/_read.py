"""A file as a trajectory, or as one for each trial."""

import csv
import dataclasses
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ..core import Trajectory, default_names
from ._arrays import SUFFIXES, read_arrays
from ._dates import seconds
from ._table import (
    TIME_NAME,
    Table,
    is_even_clock,
    is_text,
    numbers,
    parse,
    position,
    require_rising,
)

Column = str | int

_TRIAL_NAME = re.compile(
    r"(trial|run|trajectory|replicate|experiment|subject)([\s_]*(id|no\.?|number|#))?",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\s+\([^()]*\)$|\s*\[[^\[\]\d-][^\[\]]*\]$")


def read(
    path: str | os.PathLike[str],
    *,
    time: Column | None = None,
    step: float | None = None,
    columns: Sequence[Column] | None = None,
    trial: Column | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8-sig",
    sheet: Column | None = None,
    axis: int | None = None,
) -> Any:
    """Read a text table, or an `.xlsx`, `.npy`, `.npz` or `.mat` file.

    A table has one row a time and one column a variable. Its cells may be separated by
    commas, semicolons, tabs, bars or spaces. Titles, comments, units and blank lines
    are skipped, and an empty cell is a missing value. In an `.npz` or `.mat` file, the
    arrays take the place of columns.

    Args:
        path: The file.
        time: The column of times, by name or by position from 0. By default it is the
            one named `t`, `time`, `date` or `year`, with or without a unit; in a file
            with no header, a first column that rises evenly. Dates become seconds.
        step: The time between rows, for a file with no column of times.
        columns: Those to keep, by name or position; by default all with numbers.
        trial: The column that labels trials; by default one named `trial` or `run`.
        decimal: `"."` or `","`, if the file leaves its decimal mark in doubt.
        date_format: Such as `"%d/%m/%Y"`, if the file leaves it in doubt.
        encoding: That of a text file, if it is not UTF-8.
        sheet: By name or position, if a workbook has several.
        axis: The axis of time in an array, if its shape leaves that in doubt.

    Returns:
        A `Trajectory`, or a list of them if a column labels trials.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", not {decimal!r}.')
    if time is not None and step is not None:
        raise ValueError("Give `time` or `step`, not both.")
    if step is not None and not 0 < step < np.inf:
        raise ValueError(f"`step` must be positive, not {step}.")
    columns = [columns] if isinstance(columns, str | int) else columns
    file = Path(path)
    try:
        if file.suffix.lower() in SUFFIXES:
            if trial is not None:
                raise ValueError("`trial` is only for tables with a header")
            return read_arrays(file, time, step, columns, axis)
        if file.suffix.lower() in (".xlsx", ".xlsm"):
            text = _sheet_as_text(file, sheet)
        else:
            text = file.read_text(encoding=encoding)
        return _Reader(parse(text, decimal), decimal, date_format).read(
            time, step, columns, trial
        )
    except UnicodeError:
        raise ValueError(
            f"Cannot read {path}: save it as UTF-8 text, or give its `encoding`."
        ) from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None


def _sheet_as_text(file: Path, sheet: Column | None) -> str:
    import pandas as pd

    try:
        sheets = pd.read_excel(file, None, header=None, dtype=object, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise ValueError("it is no sound workbook") from None
    names = [name for name in sheets if sheet is not None or not sheets[name].empty]
    if sheet is None and len(names) > 1:
        raise ValueError(f"it has the sheets {names}. Choose one with `sheet`")
    name = names[position(names, range(len(names)), sheet or 0, "sheet")]
    cells = sheets[name].replace(r"[\r\n\t]+", " ", regex=True)
    return cells.to_csv(sep="\t", header=False, index=False)


@dataclasses.dataclass(frozen=True)
class _Reader:
    table: Table
    decimal: str | None
    date_format: str | None

    def read(
        self,
        time: Column | None,
        step: float | None,
        columns: Sequence[Column] | None,
        trial: Column | None,
    ) -> Trajectory | list[Trajectory]:
        table, chosen = self.table, [self._find(column) for column in columns or ()]
        label = self._find_label(trial, chosen)
        trials = self._trials(label)
        clock = self._find_clock(time, step, trials[0])
        kept = self._variables(clock, label) if columns is None else chosen
        if not kept:
            raise ValueError("it has no column of values beside the times")
        ts = None if clock is None else self._dates(clock)
        numeric = [] if clock is None or ts is not None else [clock]
        values = numbers(table, kept + numeric, self.decimal)
        ts = values.pop() if numeric else ts
        xs = np.stack(values, axis=1)
        names = (
            [self._names[i] for i in kept] if table.header else default_names(len(kept))
        )
        runs = [
            Trajectory(self._times(ts, step, rows), xs[rows], names) for rows in trials
        ]
        return runs[0] if label is None else runs

    @property
    def _names(self) -> list[str]:
        """The header without its units, unless they tell columns apart."""
        header = self.table.header or []
        bare = [_UNIT.sub("", name) for name in header]
        return [
            b if b and bare.count(b) == 1 else h
            for b, h in zip(bare, header, strict=True)
        ]

    def _find(self, column: Column) -> int:
        header = self.table.header or []
        names = (
            self._names if column not in header and column in self._names else header
        )
        return position(names, self.table.places, column, "column")

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [
            i
            for i, name in enumerate(self.table.header or [])
            if pattern.fullmatch(name)
        ]

    def _find_label(self, trial: Column | None, chosen: list[int]) -> int | None:
        if trial is not None:
            return self._find(trial)
        named = [index for index in self._matching(_TRIAL_NAME) if index not in chosen]
        if len(named) > 1:
            raise ValueError("several columns may label trials. Name one with `trial`")
        return named[0] if named else None

    def _trials(self, label: int | None) -> list[Int[np.ndarray, " row"]]:
        """The rows of each trial, in the order in which they first appear."""
        if label is None:
            return [np.arange(len(self.table.lines))]
        rows: dict[str, list[int]] = {}
        for row, cell in enumerate(self.table.columns[label]):
            if not cell:
                raise ValueError(
                    f"line {self.table.lines[row]} has no label of a trial"
                )
            rows.setdefault(cell, []).append(row)
        return [np.array(each) for each in rows.values()]

    def _find_clock(
        self, time: Column | None, step: float | None, rows: Any
    ) -> int | None:
        if time is not None:
            return self._find(time)
        named = self._matching(TIME_NAME)
        if step is not None:
            self._require_no_clock(named, rows)
            return None
        if len(named) == 1:
            return named[0]
        first_may_be = (self.table.header or ["T"])[0] == "T" and self.table.columns[1:]
        if not named and first_may_be and self._is_clock(0, rows):
            return 0
        raise ValueError(
            "it is not clear which column holds the times. Name it with `time`, or "
            "give the time between rows with `step`"
        )

    def _require_no_clock(self, named: list[int], rows: Any) -> None:
        """Refuse a step if the file has times, or leaves the count of rows in doubt."""
        for index in named:
            ts = self._dates(index)
            ts = numbers(self.table, [index], self.decimal)[0] if ts is None else ts
            if (np.diff(ts[rows]) > 0).all():
                raise ValueError("it has a column of times, so leave out `step`")
        if self.table.hollow:
            raise ValueError(
                f"line {self.table.hollow[0]} is empty, and with `step` it may stand "
                "for a missing sample or for none. Write NaN in it, or delete it"
            )

    def _is_clock(self, index: int, rows: Any) -> bool:
        if self._dates(index) is not None:
            return True
        return is_even_clock(numbers(self.table, [index], self.decimal)[0][rows])

    def _dates(self, index: int) -> Float[np.ndarray, " row"] | None:
        return seconds(self.table.columns[index], self.table.lines, self.date_format)

    def _variables(self, clock: int | None, label: int | None) -> list[int]:
        table = self.table
        row_numbers = 0 if table.header and not table.header[0] else None  # from pandas
        return [
            index
            for index in range(len(table.columns))
            if index not in (clock, label, row_numbers) and not is_text(table, index)
        ]

    def _times(
        self, ts: Any, step: float | None, rows: Any
    ) -> Float[np.ndarray, " row"]:
        if ts is None:
            return np.arange(len(rows)) * float(step or 0)
        require_rising(ts[rows], lambda row: f"on line {self.table.lines[rows[row]]}")
        return ts[rows]
