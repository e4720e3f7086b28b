"""The text protocol, as an Arduino or a Tasmota plug prints it: bare numbers, CSV, JSON or `name: value unit`."""

import math
import re

import fastnumbers
import numpy as np

from firmware_bridge import Floats, Settings, UserError
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.topics import OFFLINE
from firmware_bridge.protocols.base import (
    NEW_FORM,
    NO_SETTINGS,
    RESTART,
    Decoded,
    Decoder,
    Dropout,
    Encoder,
    Samples,
    floats,
)
from firmware_bridge.protocols.line_fields import FieldReader, FieldSearch
from firmware_bridge.protocols.line_splitter import LineSplitter
from firmware_bridge.recording import Doubles
from firmware_bridge.units import UNITS

ANNOUNCEMENT = re.compile(rb"# powerrt(?: rate_hz=(\d+(?:\.\d+)?))?(?: unit=([kmun]?[WA]))?( simulated)?\s*")
GAP = b"# powerrt gap"
MAX_COUNT = 30  # A larger number is not taken for part of a countdown.
LINES_TO_START, LINES_TO_SWITCH = 2, 3  # A boot message can look like one line of data.


class LinesDecoder(Decoder):
    """This decoder reads bare numbers or a named field, whichever repeats first.

    Lines that give no reading are searched for another form, since the first may have been that of boot messages.
    """

    _lines_to_start = LINES_TO_START

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        self._settings = settings
        self._splitter = LineSplitter(midstream)
        self._bare = False
        self._reader: FieldReader | None = None
        self._search = FieldSearch(settings)
        self._numbers: list[bytes] = []  # The latest bare numbers in a row, while they are not the stream's form.
        self._countdown: list[bytes] = []  # These are held until it is clear whether they count down to 1.
        self._small_readings = False  # Readings are small whole numbers, so a countdown cannot be told from them.
        self._announcement = b""
        self._announced = Samples(floats([]), None)  # Its unit keeps any prefix.

    @property
    def question(self) -> UserError | None:
        return self._search.question

    @property
    def may_announce(self) -> bool:
        return True

    def interrupt(self) -> None:
        self._splitter.interrupt()

    def feed(self, data: bytes) -> list[Decoded]:
        lines = self._splitter.feed(data)
        decoded: list[Decoded] = []
        done = 0
        while done < len(lines):
            if self._bare:
                done += self._read_bulk(lines[done:] if done else lines, decoded)
            else:
                decoded += self._skip_countdown(lines[done].strip())
                done += 1
        if self.question and self._search.certain and not self._started:
            raise self.question
        return decoded

    @property
    def _started(self) -> bool:
        return self._bare or self._reader is not None

    def _read_bulk(self, lines: list[bytes], decoded: list[Decoded]) -> int:
        """Add bare numbers to `decoded` in long runs. Return how many lines were read before the form changed."""
        values = fastnumbers.try_array(lines, dtype=np.float64, on_fail=np.nan)
        odd = np.isnan(values) if self._small_readings else np.isnan(values) | (values == values.round())
        parts, first = [], 0
        for index in np.flatnonzero(odd & ~(values > MAX_COUNT)).tolist():
            if (line := lines[index].strip()) == b"nan" or not (line.isdigit() or math.isnan(values[index])):
                continue  # "nan" and "3.00" are plain readings.
            parts.append(values[first:index])
            first = index + 1
            if line and line != self._announcement:
                decoded += self._read_run(parts)
                decoded += self._skip_countdown(line)
                parts = []
                if not self._bare:
                    return first
        decoded += self._read_run([*parts, values[first:]])
        return len(lines)

    def _read_run(self, parts: list[Doubles]) -> list[Decoded]:
        values = np.concatenate(parts)
        return self._end_countdown() + self._to_samples(values) if len(values) else []

    def _skip_countdown(self, line: bytes) -> list[Decoded]:
        """Read a line, unless it may start or continue a countdown."""
        if not line or line == self._announcement:
            return []
        count = _count(line)
        if self._countdown and count == int(self._countdown[-1]) - 1:
            self._countdown.append(line)
            return []
        decoded = self._end_countdown()
        among_small = self._small_readings or (self._numbers and _count(self._numbers[-1]) is not None)
        if count is not None and count > 1 and not among_small:
            self._countdown = [line]
            return decoded
        return decoded + self._read_line(line)

    def _end_countdown(self) -> list[Decoded]:
        lines, self._countdown = self._countdown, []
        if len(lines) > 1 and int(lines[-1]) <= 1:
            self._numbers = []
            return [RESTART] if self._started else []
        return [chunk for line in lines for chunk in self._read_line(line)]

    def _read_line(self, line: bytes) -> list[Decoded]:
        if match := ANNOUNCEMENT.fullmatch(line):
            self._announce(match)
            return []
        if line == GAP:
            return [Dropout("the monitor reported a gap")] if self._started else []
        text, number = line.decode(errors="replace"), fastnumbers.try_float(line, on_fail=None)
        if self._bare and number is not None:
            self._small_readings = self._small_readings or _count(line) is not None
            return self._to_samples(np.array([number]))
        if self._reader and (decoded := self._reader.read(text, self._announced, self._unit())) is not None:
            self._numbers = []
            self._search.restart()
            return decoded
        if number is None:
            self._numbers = []
            self._search.add(text)
        else:
            self._numbers.append(line)
        found = self._find_form(line)
        return self._placeholder(text) if found is None else found

    def _find_form(self, line: bytes) -> list[Decoded] | None:
        """Take up the form of the latest lines if enough of them agree, and return their samples."""
        if self._started:  # A monitor that reboots may count in any direction before its readings return.
            numbers_needed = LINES_TO_SWITCH if _count(line) is None else MAX_COUNT + 2
            fields_needed = LINES_TO_SWITCH
        else:
            numbers_needed = 1 if self._announcement else self._lines_to_start
            fields_needed = 1 if any("{" in each for each in self._search.lines) else self._lines_to_start
        change: list[Decoded] = [NEW_FORM] if self._started else []
        if len(self._numbers) >= numbers_needed and not self._settings.where:
            lines, self._bare, self._reader = self._numbers, True, None
        elif len(self._search.lines) >= fields_needed:
            lines, self._bare, self._reader = list(map(str.encode, self._search.lines)), False, self._search.reader()
        else:
            return None
        self._numbers, self._small_readings = [], False
        self._search.restart()
        return change + [chunk for each in lines for chunk in self._read_line(each)]

    def _placeholder(self, line: str) -> list[Decoded]:
        """Keep an unreadable line's place with NaN. With a question open, silence lets the port report it."""
        if self.question or not self._started:
            return []
        if self._reader:
            return self._reader.placeholder(line, self._announced)
        unit = column_names.conversion("", self._unit(), None)[0]
        return [] if line.startswith("#") else [self._announced._replace(samples=floats([math.nan]), unit=unit)]

    def _to_samples(self, values: Doubles) -> list[Decoded]:
        self._search.restart()
        base, factor = column_names.conversion("", self._unit(), None)
        with np.errstate(over="ignore"):
            return [self._announced._replace(samples=(values * factor).astype(np.float32), unit=base)]

    def _announce(self, match: re.Match[bytes]) -> None:
        """Take in an announcement. What it leaves out stays, since the rate and the unit may have a line each."""
        before, self._announcement = self._announced, match[0]
        unit, rate_hz = match[2].decode() if match[2] else before.unit, float(match[1] or 0) or before.rate_hz
        self._announced = Samples(before.samples, unit, rate_hz, before.simulated or bool(match[3]))

    def _unit(self) -> str | None:
        """Return the announced or stated unit. Raise a UserError for as long as the two disagree."""
        if self._announced.unit and self._settings.unit:
            column_names.conversion("", self._announced.unit, self._settings.unit)
        return self._announced.unit or self._settings.unit


class MessageDecoder(LinesDecoder):
    """This decoder reads MQTT messages. None is a boot message, and the next may be minutes away, so none waits."""

    _lines_to_start = 1

    def _skip_countdown(self, line: bytes) -> list[Decoded]:
        if OFFLINE.fullmatch(line.decode(errors="replace")):
            return [Dropout("the plug is unavailable")]
        return self._read_line(line) if line else []


def _count(line: bytes) -> int | None:
    """Return the small whole number that `line` is, or None."""
    return int(line) if len(line) <= 2 and line.isdigit() and int(line) <= MAX_COUNT else None


class LinesEncoder(Encoder):
    """This encoder announces the rate and the unit, then prints one number per line.

    Every write starts with an empty line, because a reader that joins late drops its first line.
    """

    def encode(self, samples: Floats) -> bytes:
        rate = np.format_float_positional(self.stream_info.rate_hz or 0, trim="-")
        unit = f" unit={self.stream_info.unit}" if self.stream_info.unit in UNITS else ""
        announcement = f"# powerrt rate_hz={rate}{unit}{' simulated' if self.stream_info.simulated else ''}"
        return "\n".join(["", announcement, *samples.astype(str).tolist(), ""]).encode()

    def skip(self, count: int) -> bytes:
        return GAP + b"\n"
