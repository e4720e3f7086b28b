"""Reads a recording from a text file, which is a table or a log of JSON or labelled lines."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.files.delimited import Table, first_lines, read_table, text_lines
from firmware_bridge.files.timestamps import parse_times, period_and_gaps
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import only_fields, parse_fields, quantity
from firmware_bridge.recording import Doubles
from firmware_bridge.units import tidy_rate

JOULESCOPE_UNITS = {"time": "s", "current": "A", "voltage": "V", "power": "W", "charge": "C", "energy": "J"}
CONSOLE_STAMP = re.compile(r"(\d\d:\d\d:\d\d(?:\.\d+)?)?(?: ->)?(.*)", re.DOTALL)
EPOCHS = {1.0: 1e9, 1e-3: 1e12, 1e-6: 1e15, 1e-9: 1e18}  # Unix time in 2001, by unit


def read_text(path: Path, column: str | None, unit: str | None) -> Recording:
    """Read the power column, or `column`. A time column gives the rate and gaps, and a label column the labels."""
    head = [CONSOLE_STAMP.sub(r"\2", line, count=1) for line in first_lines(text_lines(path))]
    is_log = 3 * sum(only_fields(line) and bool(parse_fields(line)) for line in head) > len(head)
    table = _log_table(path, column) if is_log else read_table(path)
    header = table.header
    if {name.casefold() for name in header} >= set(JOULESCOPE_UNITS):
        header = [f"{name} {JOULESCOPE_UNITS.get(name.casefold(), '')}".strip() for name in header]
    power = _choose_column(header, column)
    time_columns = [name for name in header if column_names.is_time(name) and name != power]
    labels = [name for name in header if column_names.is_label(name)][:1]
    wanted = [header.index(name) for name in (power, *time_columns, *labels)]
    columns = list(zip(*([row[index] for index in wanted] for row in table.rows), strict=True))
    if not columns:
        raise UserError(f"{path} holds no samples; record it again")
    values, base = _values(table, power, columns[0], unit)
    rate_hz = None
    gaps: tuple[int, ...] = ()
    for name, cells in zip(time_columns, columns[1:], strict=False):
        times, seconds = _times(table, name, cells)
        period, found_gaps = period_and_gaps(times)
        if period and period < 0:
            raise UserError(f"{name!r} runs backwards; sort the rows with the oldest first")
        if period:
            rate_hz, gaps = tidy_rate(1 / (period * seconds), 5e-4) if seconds else None, found_gaps
            break
    changes = _label_changes(columns[-1]) if labels else ()
    return Recording(str(path), values.astype(np.float32), rate_hz, base, gaps, changes)


def _choose_column(header: Sequence[str], column: str | None) -> str:
    others = [name for name in header if name and not column_names.is_time(name) and not column_names.is_label(name)]
    if column:
        found = column_names.matching(header, column)
    else:
        found = column_names.measuring(others, "W") or column_names.measuring(others, "A") or others
    if len(found) == 1:
        return found[0]
    if list(header) == ["1", "2"] and not column:
        raise UserError("the two columns have no names; give --column 1 or 2, or add a header if commas mark decimals")
    raise column_names.column_error(header, column)


def _values(table: Table, name: str, cells: Sequence[str], unit: str | None) -> tuple[Doubles, str | None]:
    """Return the cells' values in their base unit, and that unit."""
    values = table.numbers(cells)
    base, factor = column_names.conversion(name, column_names.unit_in(name), unit)
    values *= factor
    for index in np.flatnonzero(np.isnan(values)).tolist():
        value, cell_unit = quantity(cells[index])
        if cell_unit:  # A cell can have its own unit, which may change from line to line.
            cell_base, factor = column_names.conversion(name, cell_unit, unit)
            base = base or cell_base
            values[index] = value * factor if cell_base == base else np.nan
    return values, base


def _times(table: Table, name: str, cells: Sequence[str]) -> tuple[Doubles, float | None]:
    """Return the times, and the seconds in their unit if that is known."""
    if ":" in (middle := cells[len(cells) // 2]):
        return parse_times(cells), 1.0
    if seconds := column_names.seconds_in(middle):  # The cells carry their unit, as in "0.2 ms".
        values = [quantity(cell)[0] if column_names.seconds_in(cell) == seconds else np.nan for cell in cells]
        return np.array(values), seconds
    times = table.numbers(cells)
    epoch = next((seconds for seconds, start in EPOCHS.items() if start <= times[len(times) // 2] < 3 * start), None)
    return times, column_names.seconds_in(name) or epoch


def _label_changes(cells: Sequence[str]) -> tuple[tuple[int, str], ...]:
    labels = [cell.strip() for cell in cells]
    return tuple((index, label) for index, label in enumerate(labels) if not index or label != labels[index - 1])


def _log_table(path: Path, column: str | None) -> Table:
    """Turn a log into a table, with one row for each line that has the wanted field."""
    stamped = (CONSOLE_STAMP.findall(line)[0] for line in text_lines(path))
    lines = [(stamp, parse_fields(rest)) for stamp, rest in stamped]
    power = _choose_column(list(dict.fromkeys(name for _, fields in lines for name in fields)), column)
    records = [{**fields, "console time": stamp} for stamp, fields in lines if power in fields]
    times_and_labels = [name for name in records[0] if column_names.is_time(name) or column_names.is_label(name)]
    header = [power, *(name for name in times_and_labels if name != power and "Start" not in name)]
    return Table(path, header, ([record.get(name, "") for name in header] for record in records))
