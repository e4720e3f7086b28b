"""Finds and reads the power, or the field that --column names, in lines that have several values."""

import math
import re
from collections import Counter

from firmware_bridge import Settings, UserError
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import COLOUR, QUANTITY, Fields, only_fields, parse_fields, quantity, with_units
from firmware_bridge.protocols.base import Decoded, Samples, floats
from firmware_bridge.protocols.device_clock import DeviceClock

REPEATS_BEFORE_ASKING = 3
MAX_ATTEMPTS = 60  # Up to here, a field that counts in ones is taken for a boot message.
MAX_NAMES = 256
SEPARATOR = re.compile(r" *[,;|] *|\t+")


class FieldReader:
    """This reader keeps to the field `name`, and uses a time field as the clock if its unit is finer than seconds.

    `line` is an example of the lines to read. `header` names their cells, and is empty if they name their own fields.
    """

    def __init__(self, name: str, header: list[str], line: str, settings: Settings) -> None:
        self._name, self._header, self._conditions = name, header, settings.conditions
        self._separated = bool(SEPARATOR.search(line))
        self._unit: str | None = None
        self._clock: tuple[str, DeviceClock] | None = None
        numeric = [other for other in with_units(self._fields(line)).values() if other != name]
        if settings.time_column:
            if len(clocks := column_names.matching(numeric, settings.time_column)) != 1:
                raise column_names.column_error(numeric, settings.time_column, "--time-column")
        else:
            clocks = [
                each for each in numeric if column_names.is_time(each) and (column_names.seconds_in(each) or 1) < 1
            ]
        if clocks and not settings.hold:
            self._clock = clocks[0], DeviceClock(column_names.seconds_in(clocks[0]) or 1)

    def read(self, line: str, template: Samples, stated_unit: str | None) -> list[Decoded] | None:
        """Return the samples in `line`, or None if it lacks the field. `template` has what the stream announced."""
        if self._name not in (fields := self._fields(line)):
            return None
        if not column_names.satisfies(fields, self._conditions):
            return []
        value, value_unit = quantity(fields[self._name])
        base, factor = column_names.conversion(self._name, value_unit or column_names.unit_in(self._name), stated_unit)
        self._unit = self._unit or base
        value = value * factor if base == self._unit else math.nan
        if not self._clock:
            return [template._replace(samples=floats([value]), unit=self._unit)]
        stamp = quantity(fields.get(self._clock[0], ""))[0]
        return self._clock[1].add(stamp, value, self._unit) if math.isfinite(stamp) else []

    def placeholder(self, line: str, template: Samples) -> list[Decoded]:
        """Return a NaN if `line`, which lacks the field, may be a damaged reading. A clock reveals that by itself."""
        broken = _garbled(line) or "{" in line or self._name in line or (self._header and not line.startswith("#"))
        if broken and not self._clock and (self._header or _garbled(line) or not parse_fields(line)):
            return [template._replace(samples=floats([math.nan]), unit=self._unit)]
        return []

    def _fields(self, line: str) -> Fields:
        if _garbled(line):
            return {}
        if (named := parse_fields(line)) or (self._separated and not SEPARATOR.search(line)):
            return named  # "attempt 1" is no row of a table that has commas.
        return _row(self._header, _cells(line))


class FieldSearch:
    """A search looks for the wanted field in lines that gave no reading.

    `lines` are the latest ones that agree on a field. `question` asks for --column once other fields repeat without it.
    That is `certain` if they cannot be boot messages, being rows of numbers or several powers.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._column = settings, settings.column
        self._header: list[str] = []
        self._separated = False  # The header has more than spaces between its cells.
        self._found: tuple[str, list[str]] = ("", [])
        self.restart()

    def restart(self) -> None:
        """Forget all lines but a table's header, which may never be printed again."""
        self.lines: list[str] = []
        self.question: UserError | None = None
        self.certain = False
        self._seen: Counter[str] = Counter()
        self._values: dict[str, float] = {}

    def add(self, line: str) -> None:
        """Look for the field in one more line."""
        if _garbled(line):
            return
        named = parse_fields(line)
        fields = named or self._table_row(line)
        if not column_names.satisfies(fields, self._settings.conditions):
            if with_units(fields) and not self.lines:
                had = column_names.listed([f"{name}={value}" for name, value in fields.items()])
                self.question = UserError(f"no line has {' and '.join(self._settings.where)}; give --where from {had}")
            return
        numeric = list(with_units(fields).values())
        matches = self._matches(fields, numeric, tabular=not named)
        if len(matches) == 1:
            if matches[0] not in self._seen:
                self.question, self.certain = None, False
            if self.lines and matches[0] == self._found[0]:
                self.lines.append(line)
                return
            self._found, self.lines = (matches[0], [] if named else self._header), [line]
        if named and not only_fields(line):
            return
        repeating = [name for name in numeric if self._repeats(name, quantity(fields[name])[0])]
        if len(matches) > 1 and ("." in matches[0] or self._seen[matches[0]] > 1):  # A dotted name is JSON.
            self.question, self.certain = column_names.column_error(matches, self._column), True
        elif repeating:
            self.question = column_names.column_error(list(self._seen), self._column)
            self.certain = not named and len(numeric) > 1

    def reader(self) -> FieldReader:
        """Return a reader for the field that `lines` agree on."""
        return FieldReader(*self._found, self.lines[-1], self._settings)

    def _table_row(self, line: str) -> Fields:
        """Return the fields of a CSV line, and remember a line that looks like its header."""
        cells, separated = _cells(line), bool(SEPARATOR.search(line))
        numbers = sum(bool(QUANTITY.fullmatch(cell)) for cell in cells)
        if len(cells) > 1 and not numbers:
            self._header, self._separated = [cell.lstrip("# ") for cell in cells], separated
        elif self._separated and not separated and numbers < min(len(cells), 2):
            return {}
        elif len(cells) != len(self._header) and numbers >= max(len(cells) - 1, min(len(cells), 2)):
            self._header, self._separated = [str(number + 1) for number in range(len(cells))], separated
        return _row(self._header, cells)

    def _matches(self, fields: Fields, numeric: list[str], tabular: bool) -> list[str]:
        if not self._column:
            names = with_units(fields)
            return [names[name] for name in column_names.measuring(list(names), "W")]
        matches = column_names.matching(numeric, self._column)
        if tabular and self._column.isdecimal():
            return matches or list(fields)[int(self._column) - 1 : int(self._column)]
        return matches

    def _repeats(self, name: str, value: float) -> bool:
        """Count a field, and tell whether it has come often enough to be data."""
        if name not in self._seen and len(self._seen) >= MAX_NAMES:
            return False
        counting = abs(value - self._values.get(name, math.nan)) == 1
        self._seen[name] += 1
        self._values[name] = value
        return self._seen[name] >= (MAX_ATTEMPTS if counting else REPEATS_BEFORE_ASKING)


def _garbled(line: str) -> bool:
    return "\ufffd" in line or not COLOUR.sub("", line).replace("\t", " ").isprintable()


def _cells(line: str) -> list[str]:
    if quantity(line)[1]:  # "4.5 mW" is one cell.
        return [line]
    return SEPARATOR.split(line.rstrip(",;|")) if SEPARATOR.search(line) else line.split()


def _row(header: list[str], cells: list[str]) -> Fields:
    fits = len(cells) == len(header) and any(map(QUANTITY.fullmatch, cells))
    return dict(zip(header, cells, strict=True)) if fits else {}
