"""A column of dates or clock times, as seconds."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(\d+[-/.]\d+[-/.]\d+|\d{4}[-/]\d\d?"
    rf"|(\d+[- ])?{_MONTH}[- ]\d[\d, ]*)([\sT].*)?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")


def seconds(cells: Sequence[str], lines: Sequence[int], layout: str | None) -> Any:
    """The time since the first cell, or None if the cells hold no dates.

    A `layout` such as `"%d/%m/%Y"` is needed only if days could be months.
    """
    import pandas as pd

    if layout is None and all(map(_COMPACT.fullmatch, cells)):
        layout = "%Y%m%d"
    if layout is None and all(map(_CLOCK.fullmatch, cells)):
        moments = pd.to_timedelta(list(cells)).to_numpy()
    elif layout is None and not DATE.fullmatch(cells[0]):
        return None
    else:
        moments = _moments(cells, lines, [layout] if layout else _layouts(cells[0]))
    return (moments - moments[0]) / np.timedelta64(1, "s")


def _layouts(cell: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d", cell):
        return ["ISO8601"]
    # pandas guesses nothing for a year of two digits.
    long = re.sub(r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b", r"\g<1>20\2", cell)
    orders = (False,) if re.match(r"\d{4}", cell) else (False, True)
    with warnings.catch_warnings(action="ignore"):  # that only one order can hold
        found = {guess_datetime_format(long, dayfirst=order) for order in orders}
    year = "%Y" if long == cell else "%y"
    return sorted(layout.replace("%Y", year) for layout in found if layout)


def _moments(cells: Sequence[str], lines: Sequence[int], layouts: list[str]) -> Any:
    import pandas as pd

    readings = [
        pd.to_datetime(list(cells), format=layout, utc=True, errors="coerce")
        for layout in layouts
    ]
    whole = [reading for reading in readings if not reading.hasnans]
    if not whole:
        row = max((int(reading.isna().argmax()) for reading in readings), default=0)
        raise ValueError(
            f"line {lines[row]} has the date {cells[row]!r}, which cannot be read. "
            "Write every date as year-month-day, or give their `date_format`"
        )
    if not (whole[0] - whole[0][0]).equals(whole[-1] - whole[-1][0]):
        raise ValueError(
            f"the date {cells[-1]!r} may have its day or its month first. Give "
            f"`date_format` as {' or '.join(map(repr, layouts))}"
        )
    return whole[0].tz_convert(None).to_numpy()
