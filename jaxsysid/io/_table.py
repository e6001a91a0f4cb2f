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
_COMPLEX = re.compile(r"\(?[-+\d.e]*\dj\)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%°].?|(([kmµunc]?([smgVAKNJWL]|Hz|Pa|mol)|rad|deg|min|h)\^?\d?[/*]?)+"
)
# A capital T is as often a temperature.
TIME_NAME = re.compile(
    r"((?-i:t)|ts|tt|times?|timestamp|datetime|date|year|day|seconds?)"
    r"([\s_]*[(\[/].*|[\s_]+[mµun]?s)?|t\s*[(\[][mµun]?s[)\]]",
    re.IGNORECASE,
)
Row = tuple[int, list[str]]


class Table(NamedTuple):
    """The columns that hold anything, and their header if there is one.

    Attributes:
        lines: The line of each row.
        places: The position of each column in the file.
        hollow: Lines between the rows that have cells, all of them empty.
    """

    header: list[str] | None
    columns: list[tuple[str, ...]]
    lines: list[int]
    places: list[int]
    hollow: list[int]


def parse(text: str, decimal: str | None) -> Table:
    """Skip blank lines, comments and titles, and split the rest into columns."""
    lines = {
        n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(" \xa0")
    }
    hollow = {n for n, line in lines.items() if not line.strip(' \t;,|"\xa0')}
    comments = {n for n in lines.keys() - hollow if _is_comment(lines[n])}
    plain = {
        n: line for n, line in lines.items() if n not in hollow and n not in comments
    }
    separator = _choose_separator(list(plain.values())[-60:], decimal)
    rows = list(zip(plain, _split(list(plain.values()), separator), strict=False))
    first = _first_of_body(rows)
    numbers, body = zip(*rows[first:], strict=True)
    for number, cells in rows[first:]:
        if len(cells) != len(body[0]):
            raise ValueError(
                f"line {number} has {len(cells)} cells, but line {numbers[0]} has "
                f"{len(body[0])}"
            )
    columns = list(zip(*body, strict=True))
    filled = [index for index, column in enumerate(columns) if any(column)]
    remarks = [
        lines[n].lstrip(_COMMENT + " ") for n in sorted(comments) if n < numbers[0]
    ]
    if first and _numbers_columns(rows[first - 1][1]):
        header, filled = None, filled[1:]
    else:
        header = _choose_header(
            [cells for _, cells in rows[:first]], filled, len(columns)
        )
        header = header or _choose_header(
            _split(remarks, separator), filled, len(columns)
        )
        if header is None and first and separator != " ":
            _refuse_misfit_header(rows[first - 1], len(columns))
    hollow = sorted(n for n in hollow if numbers[0] < n < numbers[-1])
    return Table(header, [columns[i] for i in filled], list(numbers), filled, hollow)


def _first_of_body(rows: list[Row]) -> int:
    """The first row, after any header, with numbers where the last rows have them."""
    numeric = {
        index
        for _, cells in rows[-20:]
        for index, cell in enumerate(cells)
        if len(cells) == len(rows[-1][1]) and _is_value(cell)
    }

    def is_data(cells: list[str]) -> bool:
        filled = [c for i, c in enumerate(cells) if i in numeric and not _is_missing(c)]
        found = sum(map(_is_value, filled))
        return 2 * found >= max(len(filled), 1) and not _numbers_columns(cells)

    timed = (
        index + 1
        for index, (_, cells) in enumerate(rows[:60])
        if any(map(TIME_NAME.fullmatch, cells)) and len(cells) >= len(rows[-1][1])
        if not any(_is_value(c) and not c.isdecimal() for c in cells)
        if any(TIME_NAME.fullmatch(cells[i]) for i in numeric if i < len(cells))
    )
    for index in range(next(timed, 0), len(rows)):
        if is_data(rows[index][1]):
            return index
    raise ValueError("no row of numbers was found")


def _numbers_columns(cells: list[str]) -> bool:
    """Whether this is pandas' header over an index and unnamed columns."""
    return len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]


def _refuse_misfit_header(row: Row, width: int) -> None:
    number, cells = row
    if len(cells) > 1 and all(cells) and not any(map(_is_value, cells)):
        raise ValueError(
            f"the header on line {number} has {len(cells)} names, but rows have "
            f"{width} cells"
        )


def _is_comment(line: str) -> bool:
    spreadsheet_error = re.match(r"#(N/A|[A-Z/0]+[!?])", line)
    return line.lstrip()[0] in _COMMENT and not spreadsheet_error


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def _is_value(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in (_VALUE, DATE, _COMPLEX))


def _choose_separator(lines: list[str], decimal: str | None) -> str:
    """The first that splits most rows of numbers; a comma may be a decimal mark."""
    bare_commas = decimal == "," and not any('"' in line for line in lines)
    for separator in _SEPARATORS:
        rows = [
            cells for cells in _split(lines, separator) if any(map(_is_value, cells))
        ]
        splits = 2 * sum(len(cells) > 1 for cells in rows) > len(rows)
        if splits and not (bare_commas and separator == ","):
            return separator
    return "\t"


def _choose_header(
    above: list[list[str]], filled: list[int], width: int
) -> list[str] | None:
    """The first full row that names a time; else the last that is not of units."""
    full = [
        [cells[index] for index in filled]
        for cells in above
        if filled[-1] < len(cells) <= width and all(cells[i] for i in filled[1:])
    ]
    timed = [names for names in full if any(map(TIME_NAME.fullmatch, names))]
    named = [names for names in full if not all(map(_UNIT.fullmatch, names))]
    return (timed[:1] or named or full[:1] or [None])[-1]


def is_text(table: Table, index: int) -> bool:
    """Whether a column holds notes, with no number among them."""
    cells = table.columns[index]
    return not any(_VALUE.fullmatch(cell) or _COMPLEX.fullmatch(cell) for cell in cells)


def numbers(table: Table, indices: list[int], decimal: str | None) -> list[np.ndarray]:
    """Some columns as floats, with NaN for missing values."""
    decimal = decimal or _decimal_mark(table, indices)
    grouping = "," if decimal == "." else "."

    def convert(cell: str, line: int) -> complex:
        if _is_missing(cell):
            return np.nan
        cell = _SPACED.sub("", cell)
        if grouping not in cell or re.fullmatch(
            rf"[-+]?\d{{1,3}}([{grouping}]\d{{3}})+([{decimal}]\d*)?", cell
        ):
            try:
                kind = complex if "j" in cell else float
                return kind(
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


def position(
    names: Sequence[str], places: Sequence[int], wanted: str | int, noun: str
) -> int:
    """The index of a thing that is given by its name, or by its place in the file."""
    if wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and int(wanted) in places:
        return places.index(int(wanted))
    raise ValueError(f"it has no {noun} {wanted!r}, only {list(names or places)}")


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
