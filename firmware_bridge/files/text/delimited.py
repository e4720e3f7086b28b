"""Reads delimited text, as monitors' programs and spreadsheets save it, in blocks."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from firmware_bridge import UserError
from firmware_bridge.files.text.blocks import lines_of, text_blocks
from firmware_bridge.files.text.header import filled, find_header, is_value, names
from firmware_bridge.files.text.table import Columns, Row, Table, is_missing, is_number
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import QUANTITY

SEPARATORS = ("\t", ";", "|", ",", " ", "\n")  # The last one stands for a single column.
ARDUINO_STAMP = re.compile(r"^(\d\d:\d\d:\d\d\.\d{3}) ->[ \t]*", re.MULTILINE)  # The serial monitor's prefix
FOOTER = re.compile(r"```.*|(total|sum|average|mean):?", re.IGNORECASE)
WHOLE, FRACTION = re.compile(r"[-+]?\d+"), re.compile(r"\d+([eE][-+]?\d+)?")
BROKEN_CELL = re.compile(r'"(?<![^,;|\t\n]")[^"\n]*(?:\n[^"\n]*){1,4}"(?=[,;|\t\n])')  # A note with line breaks
UNUSUAL_LINE = re.compile(r"\n(?! *[-+\d]|\Z)")  # A comment, a header or a total never starts with a digit.


def read_table(path: Path, blocks: Iterator[str] | None = None) -> Table:
    """Read a table with any separator, leaving out its title, comments, totals, empty rows and repeated headers."""
    blocks = blocks or text_blocks(path)
    head, rest = _head(map(_unbroken, blocks))
    separator = _separator(path, [ARDUINO_STAMP.sub("", line) for line in head])
    if stamped := bool(ARDUINO_STAMP.match(head[len(head) // 2])):
        separator = "\t" if separator == "\n" else separator
        *head, rest = (ARDUINO_STAMP.sub(rf"\1{separator}", each) for each in (*head, rest))
        blocks = (ARDUINO_STAMP.sub(rf"\1{separator}", block) for block in blocks)
    top = list(_split(path, head, separator))
    aligned = separator == "\t" and all("" in row[1:] for row in top[len(top) // 2 :]) and _tabs_only_align(top)
    top = list(map(filled, top)) if aligned else top
    # The serial monitor stamps the header too, which would make it look like data.
    header, titles, first = find_header([row[1:] or [""] for row in top] if stamped else top, separator)
    if stamped:
        header = ["time", *(header if titles else (str(int(number) + 1) for number in header))]
    layout = _Layout(path, separator, header, [names(row) for row in titles], aligned, stamped)
    start: Columns = [
        [*cells, *more] for cells, more in zip_longest(layout.columns(top[first:]), layout.read(rest), fillvalue=())
    ]
    return Table(path, header, filter(None, chain([start], map(layout.read, blocks))), separator)


@dataclass(frozen=True)
class _Layout:
    path: Path
    separator: str
    header: Row
    titles: list[Row]  # The rows that make up the header, which a logger may print again.
    aligned: bool  # Runs of tabs only align the columns.
    stamped: bool

    def read(self, block: str) -> Columns:
        """Return the columns of a block of lines, or [] if it has no data."""
        return self._split_at_once(block) or self.columns(_split(self.path, lines_of(_unbroken(block)), self.separator))

    def columns(self, rows: Iterable[Row]) -> Columns:
        """Return the columns of those `rows` that are data."""
        rows = map(filled, rows) if self.aligned else rows
        return list(zip(*(self._fitted(row) for row in rows if self._is_data(row)), strict=True))

    def _split_at_once(self, block: str) -> Columns:
        """Split a block with no Python code for each row. Return [] unless every line is a plain row of data."""
        separator, width, count = self.separator, len(self.header), block.count("\n")
        if separator != "\n":
            block = block.replace('"', "") if '"' in block else block.replace(f"{separator}\n", "\n")
        if not count or self.aligned or self.stamped:
            return []
        has_words = UNUSUAL_LINE.search("\n" + block)
        if separator == "\n":
            return [] if has_words else [block[:-1].split("\n")]
        # The end of each line becomes a cell, so that a row of another width shows.
        cells = block.replace("\n", f"{separator}\0{separator}")[:-1].split(None if separator == " " else separator)
        if len(cells) != count * (width + 1) or cells[width :: width + 1].count("\0") != count:
            return []
        columns: Columns = [cells[index :: width + 1] for index in range(width)]
        return [] if has_words and not self._starts_as_data(columns) else columns

    def _starts_as_data(self, columns: Columns) -> bool:
        """Tell whether the rows are data, from one row for each first cell. A device's name repeats in most rows."""
        in_titles = {cell for title in self.titles for cell in title}
        return all(
            start.strip()
            and not _is_comment_or_footer(start)
            and in_titles.isdisjoint(names([start]))
            and any(is_value(column[index]) for column in columns)
            for start, index in dict(zip(columns[0], range(len(columns[0])), strict=True)).items()
        )

    def _is_data(self, row: Row) -> bool:
        start = row[0]
        if start[:1].isdigit() and not self.stamped:
            return True
        if not column_names.is_label(self.header[0]) and _is_comment_or_footer(start):  # A label may look like one.
            return False
        if any(map(is_value, row[self.stamped :])) or not self.titles:
            return True
        if (cells := names(row[self.stamped :])) in self.titles:
            return False
        if len(cells) > 1 and any(cell and cell in self.titles[0] for cell in cells):
            raise UserError(f"{self.path}: another table starts at {', '.join(cells)[:60]!r}; save each as a file")
        return True

    def _fitted(self, row: Row) -> Row:
        """Return `row` with as many cells as the header, or raise a UserError if it has too many values."""
        if len(row) == (width := len(self.header)):
            return row
        if len(row) < width and self.aligned:  # It is unknown which cell is lacking, so only the first is kept.
            row = row[:1]
        if not any(map(str.strip, row[width:])):
            return (row + [""] * width)[:width]
        if self.separator == "," and len(joined := _join_decimals(row)) == width:
            return joined
        advice = "if commas also mark decimals, save it with semicolons" if self.separator == "," else "correct it"
        text = self.separator.join(row)[:60]
        raise UserError(f"{self.path}: the row {text!r} has {len(row)} fields, not {width}; {advice}")


def _unbroken(block: str) -> str:
    return BROKEN_CELL.sub(lambda cell: " ".join(cell[0].split()), block)


def _head(blocks: Iterator[str]) -> tuple[list[str], str]:
    """Take enough lines to get past a title and show the layout of the data. Return them and the rest of the block."""
    head, size = [], 0
    for block in blocks:
        for match in re.finditer(r".*\S.*\n?", block):
            head.append(line := match[0].rstrip("\n"))
            size += 0 if line.startswith("#") else max(len(line), 500)
            if size >= 60_000 and len(head) >= 12:
                return head, block[match.end() :]
    return head, ""


def _separator(path: Path, head: list[str]) -> str:
    def score(separator: str) -> int:
        rows = _split(path, (line for line in head if separator in line or separator in " \n"), separator)
        if separator == " ":  # "4.5 mW" is one cell.
            rows = (row for row in rows if not QUANTITY.fullmatch(" ".join(row)))
        return sum((len(row) > 1 or separator == "\n") and any(map(is_value, row)) for row in rows)

    scores = {separator: score(separator) for separator in SEPARATORS}
    if not any(scores.values()):
        raise UserError(f"{path} holds no samples; give a file with a column of numbers")
    best = next(separator for separator in SEPARATORS if 2 * scores[separator] > max(scores.values()))
    if best == "\t" and all(re.search(r"[,;|]\t", line) for line in head[-3:]):  # The tab is only padding.
        return next(separator for separator in ",;|" if f"{separator}\t" in head[-1])
    return " " if best == "\t" and scores[" "] > scores["\t"] and _is_all_numbers(head) else best


def _is_all_numbers(lines: list[str]) -> bool:
    return all(is_number(cell) for line in lines for cell in line.split())


def _split(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Split each line into one row, so that a stray quote cannot swallow the rest of the file."""
    for line in lines:
        if '"' not in line:
            row = line.split(None if separator == " " else separator)
        else:
            line = line.strip() if separator == " " else line
            try:
                row = next(csv.reader([line], delimiter=separator.replace("\n", "\f"), skipinitialspace=True))
            except csv.Error as error:
                raise UserError(f"{path} is not a table ({error}); save it as CSV") from None
        if any(map(str.strip, row)):
            yield row


def _is_comment_or_footer(cell: str) -> bool:
    return bool(FOOTER.fullmatch(cell) or (cell.startswith("#") and not is_missing(cell)))


def _tabs_only_align(top: list[Row]) -> bool:
    """Tell whether repeated tabs only align the columns, and so do not mark empty cells."""
    return all(len(filled(row)) < len(row) for row in top if not any(map(is_number, row)) and len(filled(row)) > 2)


def _join_decimals(row: Row) -> Row:
    """Rejoin numbers that were split at their decimal commas. Return [] if one has no fraction."""
    joined, cells = [], iter(filled(row))
    for cell in cells:
        if WHOLE.fullmatch(cell.strip()):
            if not FRACTION.fullmatch(fraction := next(cells, "").strip()):
                return []
            cell = f"{cell}.{fraction}"
        joined.append(cell)
    return joined
