"""A table of text cells that is read in blocks, and the numbers in its cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import fastnumbers
import numpy as np

from firmware_bridge import UserError
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import QUANTITY
from firmware_bridge.recording import Doubles, mask_no_reading

MISSING = re.compile(
    r"|--?|\?|-?nan|-?inf|ovf|ol|na|#?n/a|null|none|err|error|unavailable|unknown|#[a-z/0]+[!?]", re.IGNORECASE
)
DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d+,\d+([eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([,.'\u2019 \xa0\u202f]\d{3})+([.,]\d+)?")

Row = list[str]
Columns = list[Sequence[str]]


@dataclass(frozen=True)
class Table:
    """A table has a header ("1", "2", ... if the file has none), and blocks of rows that can be read once.

    A block holds a sequence of cells for each name in the header, and is never empty.
    """

    path: Path
    header: Row
    blocks: Iterator[Columns]
    separator: str = "\n"

    @property
    def rows(self) -> Iterator[tuple[str, ...]]:
        """The rows of all blocks."""
        return (row for block in self.blocks for row in zip(*block, strict=True))

    def index(self, name: str, option: str) -> int:
        """Return the index of the column that the user called `name` in `option`."""
        if len(found := column_names.matching(self.header, name)) != 1:
            raise column_names.column_error(self.header, name, option)
        return self.header.index(found[0])

    def where(self, conditions: dict[str, str]) -> "Table":
        """Keep the rows that have each value in the column of that name. It is an error if there are none."""
        table = self
        for name, value in conditions.items():
            table = replace(table, blocks=_having(table.blocks, self.index(name, "--where"), name, value))
        return table

    def numbers(self, cells: Sequence[str]) -> Doubles:
        """Convert the cells of a row or column to numbers of shape [cells]. An unreadable cell gives NaN.

        1,234 has a decimal comma if another cell proves that, or if nothing suggests otherwise. A number that may have
        a thousands separator is an error. That includes 1.002 beside 973 in a file with semicolons, since such files
        usually have decimal commas.
        """
        is_proven = any(map(_proves_decimal_comma, cells[:20]))
        # Failing to convert a cell is slow, so that is not tried where the commas are certain.
        values = np.full(len(cells), np.nan) if is_proven else _floats(cells)
        if self.separator == ";" and "." in "".join(cells):
            self._refuse_dots_for_thousands(cells)
        if len(failed := np.flatnonzero(np.isnan(values))):
            originals = cells if len(failed) == len(cells) else [cells[index] for index in failed.tolist()]
            repaired = _floats("\n".join(originals).replace("\N{MINUS SIGN}", "-").replace(",", ".").split("\n"))
            is_likely = (self.separator != "," and originals is cells) or any(map(_proves_decimal_comma, originals))
            doubtful = np.flatnonzero(np.isnan(repaired) | (not is_likely)).tolist()
            self._refuse(next((originals[index] for index in doubtful if _is_grouped(originals[index])), None))
            values[failed] = repaired
        return mask_no_reading(values)

    def _refuse_dots_for_thousands(self, cells: Sequence[str]) -> None:
        if all(_is_grouped(cell) for cell in cells if "." in cell) and any(re.fullmatch(r"\d{3}", c) for c in cells):
            self._refuse(next(cell for cell in cells if "." in cell))

    def _refuse(self, cell: str | None) -> None:
        if cell:
            raise UserError(f"{self.path}: {cell.strip()!r} may hold a thousands separator; save numbers without one")


def is_number(cell: str) -> bool:
    """Tell whether `cell` is a number, with or without a unit."""
    if is_missing(cell):
        return False
    return bool(QUANTITY.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))) or _is_grouped(cell)


def is_missing(cell: str) -> bool:
    """Tell whether `cell` is empty, or is a program's way to say that it has no value."""
    return bool(MISSING.fullmatch(cell.strip()))


def holds_text(cells: Sequence[str]) -> bool:
    """Tell whether a column has words and no numbers. A few of its cells, spread evenly, stand for all."""
    some = cells[:: max(1, len(cells) // 50)]
    return not any(map(is_number, some)) and not all(map(is_missing, some))


def _floats(cells: Sequence[str]) -> Doubles:
    return fastnumbers.try_array(cells, dtype=np.float64, on_fail=np.nan)


def _proves_decimal_comma(cell: str) -> bool:
    return bool(DECIMAL_COMMA.fullmatch(cell.strip())) and not _is_grouped(cell)


def _is_grouped(cell: str) -> bool:
    return bool(GROUPED.fullmatch(cell.strip()))


def _having(blocks: Iterator[Columns], index: int, name: str, value: str) -> Iterator[Columns]:
    others: dict[str, None] = {}
    found = False
    for block in blocks:
        if any(kept := [cell.strip() == value for cell in block[index]]):
            found = True
            yield [list(compress(column, kept)) for column in block]
        elif len(others) <= column_names.MAX_LISTED:
            others |= dict.fromkeys(map(str.strip, block[index]))
    if not found:
        raise UserError(f"no row has {value!r} as its {name}; give --where one of {column_names.listed(list(others))}")
