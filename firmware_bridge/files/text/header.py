"""Finds a table's header, and its first row of data, below any title."""

import math
import re
from collections import Counter
from itertools import zip_longest

from firmware_bridge.files.text.table import Row, is_missing, is_number
from firmware_bridge.files.text.timestamps import is_stamp
from firmware_bridge.parsing import column_names

UNIT_CELL = re.compile(
    r"[^\W\d_]{0,2}[WAV]|\?[WAVs]|[muµμn]?s|[CJ%]|k?Wh|Hz|sec|(milli|micro)?(second|volt|watt|amp|ampere)s?|sequence",
    re.IGNORECASE,
)
WIDE = 8  # A table with more columns than this may number them in its header.


def find_header(top: list[Row], separator: str) -> tuple[Row, list[Row], int]:
    """Return the column names, the rows that they come from, and the index of the first row of data.

    A row's pattern is the positions of its numbers, and data rows have the most common pattern.
    """
    patterns = [tuple(index for index, cell in enumerate(row) if is_number(cell)) for row in top]
    usual = Counter(filter(None, reversed(patterns))).most_common(1)[0][0]
    first = _first_data_row(top, patterns, usual)
    width = len(names(top[first]))
    if _is_header_of_numbers(top, first, usual):
        return names(top[first]), [top[first]], first + 1
    while first and _is_data(top[first - 1], usual):
        first -= 1
    if first > 1 and _is_units(top[first - 1], usual) and len(names(top[first - 2])) >= len(usual):
        pairs = zip_longest(names(top[first - 2]), (cell.strip("-()[] ") for cell in top[first - 1]), fillvalue="")
        return names([f"{name} ({unit})" if unit else name for name, unit in pairs]), top[first - 2 : first], first
    needed = math.ceil(width / 2) if separator == "," else width  # Decimal commas double a row's fields.
    titles = [at for at in range(first) if len(names(top[at])) >= needed and _may_be_header(top[at], width)]
    if titles:
        fitness = [(len(names(row)) == width, not row[0].startswith("#"), len(filled(row))) for row in top[:first]]
        last = max(reversed(titles), key=fitness.__getitem__)
        return (
            names(top[last]),
            [top[last]],
            next(at for at in range(last + 1, first + 1) if at == first or patterns[at]),
        )
    # A row such as 31,05 is one number with a decimal comma, because no program pads a whole number with a zero.
    if separator == "," and width == 2 and any(re.fullmatch(r"0\d+", row[-1]) for row in top if len(row) == 2):
        width = 1
    return [str(number + 1) for number in range(width)], [], first


def names(row: Row) -> Row:
    """Return the cells of a header, without padding, a comment's mark, or empty cells at the end."""
    header = [cell.strip().lstrip("# ") for cell in row]
    while header and not header[-1]:
        header.pop()
    return header


def filled(row: Row) -> Row:
    """Return the cells that are not empty."""
    return [cell for cell in row if cell.strip()]


def _first_data_row(top: list[Row], patterns: list[tuple[int, ...]], usual: tuple[int, ...]) -> int:
    """Return the first row of the usual pattern. One with two rows of text behind it is part of a boot message."""
    found = [index for index, pattern in enumerate(patterns) if pattern == usual]
    is_text = [not pattern and not _is_data(row, usual) for row, pattern in zip(top, patterns, strict=True)]
    return next((index for index in found[:-1] if is_text[index + 1 : index + 3] != [True, True]), found[0])


def _is_header_of_numbers(top: list[Row], first: int, usual: tuple[int, ...]) -> bool:
    """Tell whether the first row that looks like data is a header, as 0,1,2,...,label is."""
    if any(map(column_names.is_label, (cell for row in top[:first] for cell in row))):
        return False
    numbered = len(usual) > WIDE and [top[first][index].strip() for index in usual] == list(map(str, range(len(usual))))
    return numbered or any(map(column_names.is_label, top[first]))


def _is_data(row: Row, usual: tuple[int, ...]) -> bool:
    """Tell whether `row` is data, although some of its values may be missing."""
    if len(row) <= usual[-1] or any(map(column_names.is_label, row)):
        return False
    if any(is_number(row[index]) for index in usual) and is_number(row[0]) and 0 in usual:
        return True
    return is_stamp(row[0]) or all(is_number(row[index]) or is_missing(row[index]) for index in usual)


def _is_units(row: Row, usual: tuple[int, ...]) -> bool:
    cells = [row[index].strip("-()[] ") for index in usual if index < len(row)]
    units = sum(bool(UNIT_CELL.fullmatch(cell)) for cell in cells)
    return units > 0 and 2 * units >= len(filled(cells)) and not any(map(column_names.is_time, set(row) - {*cells}))


def _may_be_header(row: Row, width: int) -> bool:
    """A title such as `Rate,500` is no header, but one that numbers its columns, such as `time,1,2`, is."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    counts = len(numbers) > 1 or numbers in (["0"], ["1"])
    return not numbers or (counts and len(names(row)) == width and not is_stamp(row[0]))
