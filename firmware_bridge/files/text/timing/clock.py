"""Finds the column that is a table's clock, and reads its times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge import UserError
from firmware_bridge.files.text.table import Columns, Table, is_missing
from firmware_bridge.files.text.timing.timestamps import DATE, DAY_SECONDS, StampParser, is_stamp
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import quantity
from firmware_bridge.parsing.topics import reports_on_change
from firmware_bridge.recording import Doubles

EPOCHS = {1.0: 1e9, 1e-3: 1e12, 1e-6: 1e15, 1e-9: 1e18}  # Unix time in 2001, by unit
SPREADSHEET_DAYS = (36_526, 55_153)  # A spreadsheet holds the dates from 2000 to 2050 as these numbers.


@dataclass(frozen=True)
class Clock:
    """A clock reads the times of a block. They count in units of `seconds`, which may be unknown or only `assumed`."""

    name: str
    read: Callable[[Columns], Doubles]
    seconds: float | None
    assumed: bool = False
    marks_changes: bool = False  # The rows are known to come from a source that reports on change.


def find_clock(table: Table, block: Columns, among: Sequence[int], stated: str | None) -> Clock | None:
    """Return the clock that --time-column has `stated`, or else the finest in the columns `among`."""
    if stated:
        among = [table.index(stated, "--time-column")]
    candidates = [index for index in among if stated or is_clock(table.header[index], block[index])]

    def merit(index: int) -> tuple[bool, bool, int]:
        times = (clock := _clock(table, block, index)).read(block)
        ticks = len(np.unique(times[np.isfinite(times)]))
        return ticks > 1, bool(clock.seconds) and not clock.assumed, ticks

    if not candidates:
        return None
    best = max(candidates, key=merit) if len(candidates) > 1 else candidates[0]
    if stated and not merit(best)[2]:
        raise UserError(f"{_example(block[best])!r} in {stated!r} is no time; write times as numbers or in ISO 8601")
    topic = block[table.header.index("topic")][0] if "topic" in table.header else ""
    marks_changes = column_names.words(table.header[best]) in column_names.CHANGE_TIMES or reports_on_change(topic)
    return replace(_clock(table, block, best), marks_changes=bool(marks_changes))


def is_clock(name: str, cells: Sequence[str]) -> bool:
    """Tell whether a column holds times, by its name, or because they are written out or are Unix time."""
    if "minute" in column_names.words(name):  # A Shelly's minute_ts belongs to its energy counter.
        return False
    example = _example(cells)
    return column_names.is_time(name) or is_stamp(example) or bool(_epoch(quantity(example)[0]))


def _clock(table: Table, block: Columns, index: int) -> Clock:
    name, example = table.header[index], _example(block[index])
    if is_stamp(example):
        parser = StampParser()
        dates = [at for at, cells in enumerate(block) if DATE.fullmatch(_example(cells)) and not DATE.match(example)]

        def stamps(block: Columns) -> Doubles:
            with_date = zip(*(map(str.strip, block[at]) for at in (*dates[:1], index)), strict=True)
            return parser.seconds(list(map(" ".join, with_date)) if dates else block[index])

        # A stopwatch's 01:30 is minutes and seconds, where a time of day's is hours and minutes.
        is_stopwatch = example.count(":") == 1 and {"elapsed", "duration"} & set(column_names.words(name))
        return Clock(name, stamps, 1 / 60 if is_stopwatch else 1.0)
    if seconds := column_names.seconds_in(example):  # The cells carry their unit, as in "0.2 ms".
        return Clock(name, lambda block: np.array([_in_seconds(cell) for cell in block[index]]) / seconds, seconds)

    def numbers(block: Columns) -> Doubles:
        return table.numbers(block[index])

    if seconds := column_names.seconds_in(name) or _epoch(quantity(example)[0]):
        return Clock(name, numbers, seconds)
    times = numbers(block)
    if SPREADSHEET_DAYS[0] < times[0] < SPREADSHEET_DAYS[1] and len(times) > 1:
        # These are days if that makes the step a whole number of seconds. Otherwise they could be either.
        step = np.median(np.diff(times)) * DAY_SECONDS
        return Clock(name, numbers, DAY_SECONDS if 0.9 < step < 61 and abs(step - round(step)) < 0.01 else None, True)
    return Clock(name, numbers, 1.0 if (times % 1 > 0).any() else None, assumed=True)


def _example(cells: Sequence[str]) -> str:
    return next((cell.strip() for cell in (cells[len(cells) // 2], *cells[:100]) if not is_missing(cell)), "")


def _epoch(time: float) -> float | None:
    return next((seconds for seconds, start in EPOCHS.items() if start <= time < 3 * start), None)


def _in_seconds(cell: str) -> float:
    return quantity(cell)[0] * (column_names.seconds_in(cell) or np.nan)
