"""Reads delimited text, as monitors' programs and spreadsheets save it."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path

import fastnumbers
import numpy as np

from firmware_bridge import UserError
from firmware_bridge.files.timestamps import CLOCK_TIME
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import QUANTITY
from firmware_bridge.recording import Doubles, mask_no_reading

MAX_LINE = 1 << 20  # A row of 7500 doubles takes a fifth of this many characters.
SEPARATORS = ("\t", ";", "|", ",", " ", "\n")  # The last one stands for a single column.

ARDUINO_STAMP = re.compile(r"^(\d\d:\d\d:\d\d\.\d{3}) ->\s*")  # The serial monitor starts every line with this.
MISSING = re.compile(r"|-|-?nan|-?inf|ovf|na|#?n/a|null|none|err|error|#[a-z/0]+[!?]", re.IGNORECASE)
UNIT_CELL = re.compile(r"|-|[kmuµμn]?[WAVs]|[CJ]|sec", re.IGNORECASE)
FOOTER = re.compile(r"```.*|(total|sum|average|mean):?", re.IGNORECASE)
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\u2019 \xa0\u202f]\d{3})+([.,]\d+)?")
WHOLE, FRACTION = re.compile(r"[-+]?\d+"), re.compile(r"\d+([eE][-+]?\d+)?")

Row = list[str]


@dataclass(frozen=True)
class Table:
    """A table has a header ("1", "2", ... if the file has none), and rows of that length that can be read once."""

    path: Path
    header: Row
    rows: Iterator[Row]
    separator: str = "\n"

    def numbers(self, cells: Sequence[str]) -> Doubles:
        """Convert the cells of a row or column to numbers of shape [cells]. An unreadable cell gives NaN.

        1,234 has a decimal comma if another cell proves that, or if nothing suggests otherwise. A number that may have
        a thousands separator is an error. That includes 1.002 beside 973 in a file with semicolons, since such files
        usually have decimal commas.
        """
        values = fastnumbers.try_array(cells, dtype=np.float64, on_fail=np.nan)
        failed = {index: cells[index].strip().replace("\N{MINUS SIGN}", "-") for index in np.where(np.isnan(values))[0]}
        grouped = [cell for cell in failed.values() if GROUPED.fullmatch(cell)]
        commas = [cell for cell in failed.values() if DECIMAL_COMMA.fullmatch(cell)]
        ambiguous = len(grouped) == len(commas) and (self.separator == "," or len(failed) < len(cells))
        unclear = sorted(set(grouped) if ambiguous else set(grouped) - set(commas))
        dotted = [cell for cell in cells if "." in cell] if self.separator == ";" else []
        if dotted and all(map(GROUPED.fullmatch, dotted)) and any(re.fullmatch(r"\d{3}", cell) for cell in cells):
            unclear += dotted
        if unclear:
            raise UserError(f"{self.path}: {unclear[0]!r} may hold a thousands separator; save numbers without one")
        repaired = [cell.replace(",", ".") for cell in failed.values()]
        values[list(failed)] = fastnumbers.try_array(repaired, dtype=np.float64, on_fail=np.nan)
        return mask_no_reading(values)


def read_table(path: Path) -> Table:
    """Read a table with any separator, leaving out its title, comments, totals and empty rows."""
    lines = text_lines(path)
    head = first_lines(lines)
    separator = _separator(path, [ARDUINO_STAMP.sub("", line) for line in head])
    lines = chain(head, lines)
    if stamped := bool(ARDUINO_STAMP.match(head[len(head) // 2])):
        separator = "\t" if separator == "\n" else separator
        lines = (ARDUINO_STAMP.sub(rf"\1{separator}", line) for line in lines)
    rows = _split(path, lines, separator)
    top = list(islice(rows, len(head)))
    if separator == "\t" and all("" in row[1:] for row in top[len(top) // 2 :]) and _tabs_only_align(top):
        top = [_filled(row) for row in top]
        header, first = _find_header(top, separator)
        # It is unknown which cell a short row lacks, so only its first is kept.
        aligned = (row if len(row) >= len(header) else row[:1] for row in chain(top[first:], map(_filled, rows)))
        top, rows = [], aligned
    else:
        header, first = _find_header(top, separator)
    if stamped:
        header = ["time", *header[1:]]
    labelled = column_names.is_label(header[0])  # A label may look like a comment or a total.
    body = (row for row in chain(top[first:], rows) if labelled or not _is_comment_or_footer(row[0]))
    return Table(path, header, (_fit_to_header(path, row, len(header), separator) for row in body), separator)


def text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file that are not blank."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise UserError(f"{path} has a line of over {MAX_LINE:,} characters; put one sample on each line")
                if not line.isspace():
                    yield line
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None


def first_lines(lines: Iterator[str]) -> list[str]:
    """Take enough lines to get past a title and show the layout of the data."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += 0 if line.startswith("#") else max(len(line), 500)
        if size >= 60_000 and len(head) >= 12:
            break
    return head


def _separator(path: Path, head: list[str]) -> str:
    def score(separator: str) -> int:
        rows = _split(path, head, separator)
        if separator == " ":  # "4.5 mW" is one cell.
            rows = (row for row in rows if not QUANTITY.fullmatch(" ".join(row)))
        return sum((len(row) > 1 or separator == "\n") and any(map(_is_number, row)) for row in rows)

    scores = {separator: score(separator) for separator in SEPARATORS}
    if not any(scores.values()):
        raise UserError(f"{path} holds no samples; give a file with a column of numbers")
    return next(separator for separator in SEPARATORS if 2 * scores[separator] > max(scores.values()))


def _split(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Split each line into one row, so that a stray quote cannot swallow the rest of the file."""
    for line in lines:
        line = line.strip() if separator == " " else line.rstrip("\n")
        if '"' not in line:
            row = line.split(None if separator == " " else separator)
        else:
            try:
                row = next(csv.reader([line], delimiter=separator.replace("\n", "\f"), skipinitialspace=True))
            except csv.Error as error:
                raise UserError(f"{path} is not a table ({error}); save it as CSV") from None
        if any(map(str.strip, row)):
            yield row


def _is_comment_or_footer(cell: str) -> bool:
    return bool(FOOTER.fullmatch(cell) or (cell.startswith("#") and not MISSING.fullmatch(cell)))


def _is_number(cell: str) -> bool:
    if MISSING.fullmatch(cell.strip()):
        return False
    return bool(QUANTITY.fullmatch(cell.replace("\N{MINUS SIGN}", "-")) or GROUPED.fullmatch(cell))


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell.strip()]


def _tabs_only_align(top: list[Row]) -> bool:
    """Tell whether repeated tabs only align the columns, and so do not mark empty cells."""
    return all(len(_filled(row)) < len(row) for row in top if not any(map(_is_number, row)) and len(_filled(row)) > 2)


def _find_header(top: list[Row], separator: str) -> tuple[Row, int]:
    """Return the column names and the index of the first row of data.

    A row's pattern is the positions of its numbers, and data rows have the most common pattern. With no header, a row
    such as 31,05 is one number with a decimal comma, because no program pads a whole number with a zero.
    """
    patterns = [tuple(index for index, cell in enumerate(row) if _is_number(cell)) for row in top]
    usual = Counter(filter(None, reversed(patterns))).most_common(1)[0][0]
    first = patterns.index(usual)
    if first and len(top[first - 1]) == len(top[first]) > 8 and any(map(column_names.is_label, top[first - 1])):
        return _names(top[first - 1]), first  # This header numbers its columns, in another pattern than the data's.
    width = max(index for index, cell in enumerate(top[first]) if cell.strip()) + 1
    numbered = width > 8 and [top[first][index].strip() for index in usual] == [str(n) for n in range(len(usual))]
    labelled = [any(map(column_names.is_label, row)) for row in top[: first + 1]]
    if numbered or (labelled[-1] and not any(labelled[:-1])):  # The header looks like data, as in 0,1,2,...,label.
        return _names(top[first]), first + 1
    texts = [index for index in range(first) if not patterns[index] and not _is_missing_data(top[index])]
    needed = math.ceil(width / 2) if separator == "," else width  # Decimal commas double a row's fields.
    titles = [index for index in texts if len(_names(top[index])) >= needed and not _is_units(top[index])]
    if not titles:
        if separator == "," and width == 2 and any(re.fullmatch(r"0\d+", row[-1]) for row in top if len(row) == 2):
            width = 1
        start = next(index for index, row in enumerate(top) if index not in texts and len(row) >= width)
        return [str(number + 1) for number in range(width)], start
    fitness = [(len(_names(row)) == width, not row[0].startswith("#"), len(_filled(row))) for row in top[:first]]
    last = max(reversed(titles), key=fitness.__getitem__)
    header = _names(top[last])
    if last + 1 < first and _is_units(top[last + 1]):
        units = chain((cell.strip("- ") for cell in top[last + 1]), repeat(""))
        header = [f"{name} {unit}".strip() for name, unit in zip(header, units, strict=False)]
        last += 1
    return header, next(index for index in range(last + 1, first + 1) if index not in texts)


def _is_missing_data(row: Row) -> bool:
    """Tell whether a row without numbers is a data row whose values are all missing."""
    return all(MISSING.fullmatch(cell.strip()) or CLOCK_TIME.fullmatch(cell.strip()) for cell in row)


def _is_units(row: Row) -> bool:
    return len(row) > 1 and all(UNIT_CELL.fullmatch(cell.strip("()[] ")) for cell in row)


def _names(row: Row) -> Row:
    header = [cell.strip().lstrip("# ") for cell in row]
    while header and not header[-1]:
        header.pop()
    return header


def _fit_to_header(path: Path, row: Row, width: int, separator: str) -> Row:
    """Return `row` with exactly `width` cells, or raise a UserError if it has too many values."""
    if len(row) <= width or not any(map(str.strip, row[width:])):
        return row if len(row) == width else (row + [""] * width)[:width]
    if separator == "," and len(joined := _join_decimals(row)) == width:
        return joined
    advice = "if commas also mark decimals, save it with semicolons" if separator == "," else "correct that row"
    raise UserError(f"{path}: the row {separator.join(row)[:60]!r} has {len(row)} fields, not {width}; {advice}")


def _join_decimals(row: Row) -> Row:
    """Rejoin numbers that were split at their decimal commas. Return [] if one has no fraction."""
    joined, cells = [], iter(_filled(row))
    for cell in cells:
        if WHOLE.fullmatch(cell.strip()):
            if not FRACTION.fullmatch(fraction := next(cells, "").strip()):
                return []
            cell = f"{cell}.{fraction}"
        joined.append(cell)
    return joined
