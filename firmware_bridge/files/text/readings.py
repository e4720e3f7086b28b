"""Chooses a table's columns of values, times and labels, and reads them block by block."""

from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats, Settings, UserError
from firmware_bridge.files.text.series import SeriesCheck, is_key
from firmware_bridge.files.text.table import Columns, Table, holds_text, is_missing, is_number
from firmware_bridge.files.text.timing.clock import Clock, find_clock, is_clock
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import QUANTITY, quantity
from firmware_bridge.recording import Doubles
from firmware_bridge.text import warn_once

JOULESCOPE_UNITS = {"time": "s", "current": "A", "voltage": "V", "power": "W", "charge": "C", "energy": "J"}
RELAY_STATES = {"on", "off", "true", "false"}
BARE_NAMES = (("value",), ("state",))
QUANTITY_COLUMNS = (("field",), ("metric",), ("entity", "id"))
UNIT_COLUMNS = (("unit",), ("unit", "of", "measurement"))


class Readings(NamedTuple):
    """Consecutive rows, as arrays of shape [rows]. `times` is NaN without a clock, and `labels` may be empty."""

    values: Floats
    times: Doubles
    labels: NDArray[np.object_]
    unit: str | None


def read_readings(table: Table, settings: Settings, column: str | None) -> tuple[Iterator[Readings], Clock | None]:
    """Return the readings in `column` or the power column, and their clock. The first block decides the columns."""
    if {name.casefold() for name in table.header} >= set(JOULESCOPE_UNITS):
        table.header[:] = [f"{name} {JOULESCOPE_UNITS.get(name.casefold(), '')}".strip() for name in table.header]
    table = table.where(settings.conditions)
    if not (first := next(table.blocks, None)):
        raise UserError(f"{table.path} holds no samples; record it again")
    label = _label_column(table, first, settings.label_column)
    time = table.index(settings.time_column, "--time-column") if settings.time_column else None
    # With several series, no column can be judged by its cells.
    keys = [
        index for index, name in enumerate(table.header) if is_key(name) and index != label and holds_text(first[index])
    ]
    SeriesCheck(table, first, keys).check(first, np.full(len(first[0]), np.nan))
    power = _power_column(table, first, column, {label, time})
    if label == power and settings.label_column:
        raise UserError(f"{table.header[power]!r} cannot be both the power and the label; change --label-column")
    label = None if label == power else label
    others = [index for index in range(len(first)) if index not in (power, label)]
    clock = find_clock(table, first, others, settings.time_column)
    series = SeriesCheck(table, first, others)
    name = _full_name(table, first, power, others)

    def read() -> Iterator[Readings]:
        unit, unreadable = None, None
        for block in chain([first], table.blocks):
            times = clock.read(block) if clock else np.full(len(block[power]), np.nan)
            series.check(block, times)
            values, unit = _values(table, name, block[power], settings.unit, unit)
            lost = map(block[power].__getitem__, np.flatnonzero(np.isnan(values)).tolist())
            unreadable = unreadable or next(filterfalse(is_missing, lost), None)
            labels = np.array([] if label is None else list(map(str.strip, block[label])), object)
            yield Readings(values, times, labels, unit)
        if unreadable:
            warn_once(f"{table.path}: values such as {unreadable.strip()[:40]!r} are no readings, and become NaN")

    return read(), clock


def _full_name(table: Table, block: Columns, power: int, others: list[int]) -> str:
    """Name the values. A long table states their quantity and their unit in columns of its own."""
    name, stated = table.header[power], {column_names.words(table.header[index]): block[index][0] for index in others}
    if column_names.words(name) in BARE_NAMES:
        name = next((f"{name} of {stated[key].strip()}" for key in QUANTITY_COLUMNS if key in stated), name)
    unit = next((stated[key].strip() for key in UNIT_COLUMNS if key in stated), None)
    return f"{name} ({unit})" if unit and not column_names.unit_in(table.header[power]) else name


def _label_column(table: Table, block: Columns, stated: str | None) -> int | None:
    """Return the column of labels. One called state is not that if it holds a value, or a relay's state."""
    if stated:
        return table.index(stated, "--label-column")
    names = [" ".join(column_names.words(name)) for name in table.header]
    if (name := next((name for name in column_names.LABELS if name in names), None)) == "state":
        states = set(map(str.casefold, map(str.strip, block[names.index(name)])))
        if any(map(is_number, states)) or all(state in RELAY_STATES or is_missing(state) for state in states):
            return None
    return names.index(name) if name else None


def _power_column(table: Table, block: Columns, column: str | None, taken: set[int | None]) -> int:
    if table.header == ["1"]:  # In a folder, --column may be meant for other files.
        return 0
    if column:
        return table.index(column, "--column")
    free = [(name, block[index]) for index, name in enumerate(table.header) if name and index not in taken]
    untimed = [(name, cells) for name, cells in free if not is_clock(name, cells) or column_names.unit_in(name)]
    numeric = {name: cells for name, cells in untimed if not holds_text(cells)}
    if list(numeric) == table.header == ["1", "2"]:
        raise UserError("the two columns have no names; give --column 1 or 2, or add a header if commas mark decimals")
    units = {_with_unit(name, cells): name for name, cells in numeric.items()}
    return table.index(column_names.choose_power(units, None, table.header), "--column")


def _with_unit(name: str, cells: Sequence[str]) -> str:
    return f"{name} {quantity(cells[0])[1] or ''}".strip()


def _values(
    table: Table, name: str, cells: Sequence[str], stated: str | None, base: str | None
) -> tuple[Floats, str | None]:
    """Return the cells' values in their base unit, and that unit. `base` is the unit of the rows before them."""
    values = table.numbers(cells)
    own_base, factor = column_names.conversion(name, column_names.unit_in(name), stated)
    values, base = values * factor, base or own_base
    for index in np.flatnonzero(np.isnan(values)).tolist():
        if (match := QUANTITY.fullmatch(cells[index])) and match[2]:  # A cell's own unit may change from row to row.
            value, unit = quantity(cells[index])
            cell_base, factor = column_names.conversion(f"{name} {match[2]}", unit, stated)
            if unit or column_names.LOST_PREFIX.search(match[2]):
                base = base or cell_base
                values[index] = value * factor if cell_base == base else np.nan
    return values.astype(np.float32), base
