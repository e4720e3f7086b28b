"""Refuses a table whose rows belong to several series, such as the watts and the volts of one plug."""

import shlex
from collections.abc import Sequence

import numpy as np

from firmware_bridge import UserError
from firmware_bridge.files.text.table import Columns, Table, holds_text
from firmware_bridge.parsing import column_names
from firmware_bridge.recording import Doubles

KEY_NAMES = {
    *("entity", "entity id", "statistic id", "metadata id", "field", "measurement", "metric", "series", "variable"),
    *("sensor", "sensor id", "device", "device id", "channel", "topic", "src", "unit", "unit of measurement"),
    *("outlet", "socket", "plug", "port", "rail", "phase", "meter", "node", "host"),
}
MIN_STALLS = 8
MAX_SERIES = 32  # A column with more values than this in one block is a note or a counter.


def is_key(name: str) -> bool:
    """Tell whether a column of this name usually says which series a row belongs to."""
    return " ".join(column_names.words(name)) in KEY_NAMES


class SeriesCheck:
    """This check follows the columns `among` that can name a series, through all blocks.

    A column with a usual name for that must have one value. Any other, of words or small numbers, names series if it
    changes wherever the time stands still or starts again. One of words also does if it changes on nearly every row.
    """

    def __init__(self, table: Table, block: Columns, among: Sequence[int]) -> None:
        self._header, self._time = table.header, np.nan
        self._words = [index for index in among if table.header[index] == "id" or holds_text(block[index])]
        numbers = [index for index in among if all(len(cell) < 4 and cell.strip().isdigit() for cell in block[index])]
        self._keys = [index for index in (*self._words, *numbers) if is_key(table.header[index])]
        self._latest = {index: block[index][0] for index in (*self._keys, *self._words, *numbers)}

    def check(self, block: Columns, times: Doubles) -> None:
        """Raise a UserError that names --where, if `block` shows a second series."""
        steps, self._time = np.diff(times, prepend=self._time), times[-1]
        for index, latest in self._latest.items():
            if block[index].count(latest) == len(times):
                continue
            values = list(dict.fromkeys(filter(None, map(str.strip, dict.fromkeys([latest, *block[index]])))))
            self._latest[index] = block[index][-1] or latest
            if len(values) > 1 and (index in self._keys or self._separates(index, [latest, *block[index]], steps)):
                example = f"{self._header[index]}={(column_names.measuring(values, 'W') or values)[0]}"
                raise UserError(
                    f"it holds several series, as {self._header[index]!r} is {column_names.listed(values)}; "
                    f"choose one, as with --where {shlex.quote(example)}"
                )

    def _separates(self, index: int, cells: list[str], steps: Doubles) -> bool:
        if len(set(cells)) > min(MAX_SERIES, len(cells) // 3):
            return False
        changes = np.not_equal(np.array(cells[1:], object), np.array(cells[:-1], object))
        stalls = steps <= 0
        if index in self._words and changes.mean() > 0.8:
            return True
        # A noisy number changes at one stall by chance, but not at all of many, and not at stalls only.
        is_proof = stalls.sum() >= MIN_STALLS or changes.sum() == stalls.sum() > 0
        return bool(is_proof and changes[stalls].all())
