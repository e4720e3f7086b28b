"""Refuses a table whose rows belong to several series, such as the watts and the volts of one plug."""

from collections.abc import Sequence

import numpy as np

from firmware_bridge import UserError
from firmware_bridge.files.text.table import Columns, Table, holds_text
from firmware_bridge.parsing import column_names
from firmware_bridge.recording import Doubles

KEY_NAMES = {
    *("entity", "entity id", "statistic id", "metadata id", "field", "measurement", "metric", "series", "variable"),
    *("sensor", "sensor id", "device", "device id", "channel", "topic", "src", "unit", "unit of measurement"),
}
MAX_SERIES = 32  # A column with more values than this in one block is a note or a counter.


class SeriesCheck:
    """This check follows the columns `among` that can name a series, through all blocks.

    A column with a usual name for that must have one value. Any other must not change as interleaved rows do, or just
    where the time starts again.
    """

    def __init__(self, table: Table, block: Columns, among: Sequence[int]) -> None:
        self._header, self._time = table.header, np.nan
        names = {index: " ".join(column_names.words(table.header[index])) for index in among}
        self._keys = {index for index in among if names[index] in KEY_NAMES}
        self._latest = {
            index: block[index][0]
            for index in sorted(among, key=lambda index: index not in self._keys)
            if index in self._keys or names[index] == "id" or holds_text(block[index])
        }

    def check(self, block: Columns, times: Doubles | None) -> None:
        """Raise a UserError that names --where, if `block` shows a second series."""
        steps = np.zeros(0)
        if times is not None and self._latest:
            steps, self._time = np.diff(times, prepend=self._time), times[-1]
        for index, latest in self._latest.items():
            cells = [cell.strip() for cell in (latest, *block[index])]
            values = list(filter(None, dict.fromkeys(cells)))
            self._latest[index] = cells[-1] or latest
            if len(values) > 1 and (index in self._keys or _tells_rows_apart(cells, len(values), steps)):
                raise UserError(
                    f"it holds several series, as {self._header[index]!r} is {column_names.listed(values)}; "
                    f"choose one, as with --where {self._header[index]}={values[0]}"
                )


def _tells_rows_apart(cells: list[str], values: int, steps: Doubles) -> bool:
    if values > min(MAX_SERIES, len(cells) // 3):
        return False
    changes = np.not_equal(np.array(cells[1:], object), np.array(cells[:-1], object))
    return changes.mean() > 0.8 or bool((steps < 0).any() and changes[steps < 0].all())
