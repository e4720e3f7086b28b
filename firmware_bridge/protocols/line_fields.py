"""Picks the power, or the field that --column names, out of lines that have several values."""

import math
import re
from collections import Counter

from firmware_bridge import Settings
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import QUANTITY, only_fields, parse_fields, quantity
from firmware_bridge.protocols.base import Decoded, Samples, floats
from firmware_bridge.protocols.device_clock import DeviceClock

REPEATS_BEFORE_ASKING = 3
MAX_NAMES = 256
SEPARATOR = re.compile(r" *[,;|] *|\t+")

Fields = dict[str, str]


class FieldReader:
    """This reader chooses a field only when it appears twice, since a boot message can look like a line of data."""

    def __init__(self, settings: Settings) -> None:
        self._column = settings.column
        self.stated_unit = settings.unit
        self.chosen: str | None = None
        self._first: tuple[str, Fields] | None = None
        self._tabular = False
        self._unit: str | None = None
        self._header: list[str] = []
        self._seen: Counter[str] = Counter()
        self._clock: tuple[str, DeviceClock] | None = None

    def read(self, line: str, template: Samples) -> list[Decoded]:
        """Return the samples in `line`. `template` carries the rate and unit that the stream has announced."""
        garbled = "\ufffd" in line or not line.replace("\t", " ").isprintable()
        named = {} if garbled else parse_fields(line)
        fields = named or ({} if garbled else self._cells(line))
        if self.chosen is None:
            if not (name := self._search(fields, tabular=not named, is_data=not named or only_fields(line))):
                return []
            first, self._first = self._first, (name, fields)
            earlier = [first[1]] if first and first[0] == name else []
            if not earlier and "{" not in line:
                return []
            self._choose(name, fields, tabular=not named)
            return [chunk for each in (*earlier, fields) for chunk in self._sample(name, each, template)]
        if self.chosen in fields:
            return self._sample(self.chosen, fields, template)
        broken = garbled or "{" in line or self.chosen in line or (self._tabular and not line.startswith("#"))
        if broken and (self._tabular or not named) and not self._clock:  # A clock reveals a lost line by itself.
            return [template._replace(samples=floats([math.nan]), unit=self._unit)]
        return []

    def _cells(self, line: str) -> Fields:
        """Split a CSV line into fields, and remember a line that looks like its header."""
        if quantity(line)[1]:  # "4.5 mW" is one cell.
            cells = [line]
        else:
            cells = SEPARATOR.split(line.rstrip(",;|")) if SEPARATOR.search(line) else line.split()
        numbers = sum(bool(QUANTITY.fullmatch(cell)) for cell in cells)
        if self.chosen is None and len(cells) > 1 and not numbers:
            self._header = [cell.lstrip("# ") for cell in cells]
        if numbers and len(cells) == len(self._header):
            return dict(zip(self._header, cells, strict=True))
        if self.chosen is None and cells and numbers >= max(len(cells) - 1, min(len(cells), 2)):
            self._header = [str(number + 1) for number in range(len(cells))]
            return self._cells(line)
        return {}

    def _search(self, fields: Fields, tabular: bool, is_data: bool) -> str | None:
        """Return the name of the wanted field, if it is here. Ask for --column once it is clear that none fits."""
        numeric = [name for name, value in fields.items() if QUANTITY.fullmatch(value)]
        if self._column:
            matches = column_names.matching(numeric, self._column)
            if tabular and self._column.isdecimal():
                matches = matches or list(fields)[int(self._column) - 1 : int(self._column)]
        else:
            with_units = {f"{name} {quantity(fields[name])[1] or ''}": name for name in numeric}
            matches = [with_units[name] for name in column_names.measuring(list(with_units), "W")]
        confirmed = len(matches) == 1 and self._first and self._first[0] == matches[0]
        if is_data and not confirmed:
            self._seen.update(name for name in numeric if name in self._seen or len(self._seen) < MAX_NAMES)
            if len(matches) > 1 and ("." in matches[0] or self._seen[matches[0]] > 1):
                raise column_names.column_error(matches, self._column)  # A dotted name is JSON, not a boot message.
            if any(self._seen[name] >= REPEATS_BEFORE_ASKING for name in numeric):
                raise column_names.column_error(list(self._seen), self._column)
        return matches[0] if len(matches) == 1 else None

    def _choose(self, name: str, fields: Fields, tabular: bool) -> None:
        """Keep to the field `name`, and use a time field as the clock if its unit is finer than seconds."""
        self.chosen, self._tabular = name, tabular
        for other in fields:
            if other != name and column_names.is_time(other) and (seconds := column_names.seconds_in(other) or 1) < 1:
                self._clock = self._clock or (other, DeviceClock(seconds))

    def _sample(self, name: str, fields: Fields, template: Samples) -> list[Decoded]:
        value, value_unit = quantity(fields[name])
        base, factor = column_names.conversion(name, value_unit or column_names.unit_in(name), self.stated_unit)
        self._unit = self._unit or base
        value = value * factor if base == self._unit else math.nan
        if self._clock:
            stamp = quantity(fields.get(self._clock[0], ""))[0]
            return self._clock[1].add(stamp, value, self._unit) if math.isfinite(stamp) else []
        return [template._replace(samples=floats([value]), unit=self._unit)]
