"""Finds a table's header, and its first row of data, below any title."""

import math
import re
from collections import Counter
from itertools import zip_longest

from firmware_bridge.files.text.table import Row, is_missing, is_number
from firmware_bridge.files.text.timing.timestamps import is_stamp
from firmware_bridge.parsing import column_names

UNIT_CELL = re.compile(
    r"[kmuµμn?\ufffd]?[WAVs]|[CJ%]|k?Wh|Hz|sec|(milli|micro)?(second|volt|watt|amp|ampere)s?|sequence",
    re.IGNORECASE,
)
WIDE = 8  # A table with more columns than this may number them in its header.


def find_header(top: list[Row], separator: str) -> tuple[Row, list[Row], int]:
    """Return the column names, the rows that they come from, and the index of the first row of data.

    A row's pattern is the positions of its numbers and times, and data rows have the most common pattern.
    """
    patterns = [tuple(index for index, cell in enumerate(row) if is_value(cell)) for row in top]
    usual = Counter(filter(None, reversed(patterns))).most_common(1)[0][0]
    first = _first_data_row(top, patterns, usual)
    width = len(names(top[first]))
    if _is_header_of_numbers(top, first, usual):
        return names(top[first]), [top[first]], first + 1
    while first and _is_data(top[first - 1], usual):
        first -= 1
    if (
        first > 1
        and _is_units(top[first - 1], top[first - 2], usual)
        and _may_be_header(top[first - 2], len(usual), width)
    ):
        pairs = zip_longest(names(top[first - 2]), (cell.strip("-()[] ") for cell in top[first - 1]), fillvalue="")
        return names([f"{name} ({unit})" if unit else name for name, unit in pairs]), top[first - 2 : first], first
    needed = math.ceil(width / 2) if separator == "," else width  # Decimal commas double a row's fields.
    titles = [at for at in range(first) if _may_be_header(top[at], needed, width)]
    if titles:
        fitness = [(len(names(row)) == width, not row[0].startswith("#"), len(filled(row))) for row in top[:first]]
        last = max(reversed(titles), key=fitness.__getitem__)
        below = (at for at in range(last + 1, first) if patterns[at] not in ((), usual))  # These rows lack a value.
        return names(top[last]), [top[last]], next(below, first)
    # A row such as 31,05 is one number with a decimal comma, because no program pads a whole number with a zero.
    if separator == "," and width == 2 and any(re.fullmatch(r"0\d+", row[-1]) for row in top if len(row) == 2):
        width = 1
    return [str(number + 1) for number in range(width)], [], first


def is_value(cell: str) -> bool:
    """Tell whether `cell` is a number or a time, which a header's cells are not."""
    return is_number(cell) or (":" in cell and is_stamp(cell))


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
    """Tell whether `row` is data, although some of its values may be missing or unreadable."""
    if len(row) <= usual[-1] or any(map(column_names.is_label, row)):
        return False
    cells = [row[index] for index in usual]
    has_time = (usual[0] == 0 and is_number(row[0])) or any(map(is_stamp, cells))
    return has_time or all(is_number(cell) or is_missing(cell) for cell in cells)


def _is_units(row: Row, above: Row, usual: tuple[int, ...]) -> bool:
    cells = filled([row[index].strip("-()[] ") for index in usual if index < len(row)])
    others = [cell for cell in cells if not UNIT_CELL.fullmatch(cell)]
    has_names = any(map(column_names.is_time, others)) or column_names.measuring(others, "W")
    needed = 1 if column_names.measuring(above, "W") or column_names.measuring(above, "A") else len(cells) / 2
    return len(cells) - len(others) >= needed > 0 and not has_names


def _may_be_header(row: Row, needed: int, width: int) -> bool:
    """A title such as `Rate,500` is no header, but one that numbers its channels, such as `time,1,2`, is."""
    if width == 1 and (": " in row[0] or (len(row[0].split()) > 4 and not column_names.unit_in(row[0]))):
        return False  # This is a sentence, such as a boot message.
    values = [cell.strip() for cell in row if is_value(cell)]
    is_numbered = len(names(row)) == width and (width > WIDE or all(len(cell) == 1 for cell in values))
    return len(names(row)) >= needed and (not values or is_numbered)
