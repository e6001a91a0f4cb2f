"""Finding the cells, the header and the numbers in a text table."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ._dates import DATE

_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENT = "#%"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_VALUE = re.compile(r"[-+−]?[.,]?\d[-+\d.,:/eETZ\s]*|[-+]?inf", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SPACED = re.compile(r"(?<=\d)[\xa0\u202f](?=\d{3})")  # thousands, as in France
TIME_NAME = re.compile(
    r"(t|ts|tt|times?|timestamp|datetime|date|year|day|seconds?)([\s_]*[(\[/].*|[\s_]+[mµun]?s)?",
    re.IGNORECASE,
)


class Table(NamedTuple):
    """The header, if there is one, the cells, and the line that each row is on."""

    header: list[str] | None
    columns: list[tuple[str, ...]]
    lines: list[int]
    separator: str


def parse(text: str) -> Table:
    """Skip blank lines, comments and titles, and split the rest into columns."""
    lines = [
        (number, line)
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(' \t;,|"\xa0')
    ]
    plain = [(number, line) for number, line in lines if not _is_comment(line)]
    separator = _choose_separator([line for _, line in plain[:60]])
    rows = list(
        zip(
            (n for n, _ in plain),
            _split([s for _, s in plain], separator),
            strict=False,
        )
    )
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
    if first is None:
        raise ValueError("no row of numbers was found")
    numbers, body = zip(*rows[first:], strict=True)
    above = [line.lstrip(_COMMENT + " ") for n, line in lines if n < numbers[0]]
    for number, cells in rows[first:]:
        if len(cells) != len(body[0]):
            raise ValueError(
                f"line {number} has {len(cells)} cells, but line {numbers[0]} has "
                f"{len(body[0])}"
            )
    columns = list(zip(*body, strict=True))
    filled = [index for index, column in enumerate(columns) if any(column)]
    header = _choose_header(_split(above, separator), filled, len(columns))
    if header is None and first and len(rows[first - 1][1]) > 1 and separator != " ":
        number, cells = rows[first - 1]
        if all(cells):
            raise ValueError(
                f"the header on line {number} has {len(cells)} names, but rows have "
                f"{len(columns)} cells"
            )
    return Table(header, [columns[index] for index in filled], list(numbers), separator)


def _is_comment(line: str) -> bool:
    spreadsheet_error = re.match(r"#(N/A|[A-Z/0]+[!?])", line)
    return line.lstrip()[0] in _COMMENT and not spreadsheet_error


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _is_data(cells: list[str]) -> bool:
    """Whether a row holds a number and, unless it is mostly numbers, nothing else."""
    filled = [cell for cell in cells if cell.lower() not in _MISSING]
    numbers = sum(
        bool(_VALUE.fullmatch(cell) or DATE.fullmatch(cell)) for cell in filled
    )
    return 2 * numbers >= max(len(filled), 1) and not TIME_NAME.fullmatch(cells[0])


def _choose_separator(lines: list[str]) -> str:
    """The first that splits most rows of numbers; a comma may be a decimal mark."""
    for separator in _SEPARATORS:
        rows = [cells for cells in _split(lines, separator) if _is_data(cells)]
        if 2 * sum(len(cells) > 1 for cells in rows) > len(rows):
            return separator
    return "\t"


def _choose_header(
    above: list[list[str]], filled: list[int], width: int
) -> list[str] | None:
    """The full row that names a time, as units may follow it; else the last one."""
    candidates = [
        [cells[index] for index in filled]
        for cells in above
        if filled[-1] < len(cells) <= width and all(cells[i] for i in filled[1:])
    ]
    timed = [names for names in candidates if any(map(TIME_NAME.fullmatch, names))]
    return (timed or candidates or [None])[-1]


def is_text(table: Table, index: int) -> bool:
    """Whether a column holds notes, with no number among them."""
    return not any(map(_VALUE.fullmatch, table.columns[index]))


def numbers(table: Table, indices: list[int], decimal: str | None) -> list[np.ndarray]:
    """Some columns as floats, with NaN for missing values."""
    decimal = decimal or _decimal_mark(table, indices)
    grouping = "," if decimal == "." else "."

    def convert(cell: str, line: int) -> float:
        if cell.lower() in _MISSING:
            return np.nan
        cell = _SPACED.sub("", cell)
        if grouping not in cell or re.fullmatch(
            rf"[-+]?\d{{1,3}}([{grouping}]\d{{3}})+([{decimal}]\d*)?", cell
        ):
            try:
                return float(
                    cell.replace(grouping, "").replace(",", ".").replace("−", "-")
                )
            except ValueError:
                pass
        raise ValueError(f"line {line} has {cell!r}, which is not a number")

    return [
        np.array(list(map(convert, table.columns[i], table.lines))) for i in indices
    ]


def _decimal_mark(table: Table, indices: list[int]) -> str:
    cells = [cell for index in indices for cell in table.columns[index]]
    commas = [cell for cell in cells if "," in cell]
    both = next((cell for cell in commas if "." in cell), None)
    if both is not None:
        return max(".,", key=both.rfind)
    if commas and all(map(_GROUPED.fullmatch, commas)):
        raise ValueError(
            f"the comma in {commas[0]!r} may mark decimals or thousands. Name the "
            "decimal mark with `decimal`"
        )
    return "," if commas else "."


def position(names: Sequence[str], count: int, wanted: str | int, noun: str) -> int:
    """The position of one of `count` things, given by name or by position."""
    if wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and int(wanted) < count:
        return int(wanted)
    raise ValueError(f"it has no {noun} {wanted!r}, only {list(names or range(count))}")


def is_even_clock(ts: Float[np.ndarray, " row"]) -> bool:
    """Whether some values rise evenly."""
    steps = np.diff(ts)
    return len(steps) > 1 and bool(
        abs(steps - steps.mean()).max() < 0.05 * steps.mean()
    )


def require_rising(ts: Float[np.ndarray, " row"], place: Callable[[int], str]) -> None:
    """Refuse times out of order; `place` says where a row is in the file."""
    wrong = ~np.isfinite(ts) | (np.diff(ts, prepend=-np.inf) <= 0)
    if wrong.any():
        raise ValueError(
            f"the time {place(int(wrong.argmax()))} is missing, or not after the one "
            "before. Sort the rows or, if a column labels trials, name it with `trial`"
        )
