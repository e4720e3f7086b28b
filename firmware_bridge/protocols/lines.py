"""The text protocol, as an Arduino or a Tasmota plug prints it: bare numbers, CSV, JSON or `name: value unit`."""

import re

import fastnumbers
import numpy as np

from firmware_bridge import Floats, Settings
from firmware_bridge.parsing import column_names
from firmware_bridge.protocols.base import NO_SETTINGS, Decoded, Decoder, Dropout, Encoder, Samples, floats
from firmware_bridge.protocols.line_fields import FieldReader
from firmware_bridge.units import UNITS

MAX_LINE = 4096  # bytes
ANNOUNCEMENT = re.compile(rb"# powerrt(?: rate_hz=(\d+(?:\.\d+)?))?(?: unit=([kmun]?[WA]))?( simulated)?\s*")
GAP = b"# powerrt gap"


class LineSplitter:
    """A splitter turns chunks of bytes into whole lines, in bounded memory. An overlong line becomes "?"."""

    def __init__(self, midstream: bool = False) -> None:
        self._tail = b""
        self._drop_first = midstream  # A line that is cut from "12.34" to ".34" would still parse.

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes, without their line feeds."""
        data = self._tail + data
        lines = data.split(b"\n")
        self._tail = lines.pop()[: MAX_LINE + 1]
        half = MAX_LINE // 2
        if any(data.find(b"\n", at, at + half) < 0 for at in range(0, len(data) - half + 1, half)):
            lines = [line if len(line) <= MAX_LINE else b"?" for line in lines]
        if self._drop_first and lines:
            self._drop_first = False
            del lines[0]
        return lines

    def interrupt(self) -> None:
        """Drop the half-received line, if there is one, when it ends."""
        self._drop_first = self._drop_first or bool(self._tail)


class LinesDecoder(Decoder):
    """This decoder reads bare numbers once it sees two in a row, or named fields once it sees the wanted one."""

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        self._settings = settings
        self._splitter = LineSplitter(midstream)
        self._fields = FieldReader(settings)
        self._bare = False
        self._first_numbers: list[bytes] = []
        self._announcement = b""
        self._set_format(None, None, False)

    def interrupt(self) -> None:
        self._splitter.interrupt()

    def feed(self, data: bytes) -> list[Decoded]:
        lines = self._splitter.feed(data)
        decoded: list[Decoded] = []
        for index, line in enumerate(lines):
            if self._bare:
                return decoded + self._numbers(lines[index:])
            decoded += self._one_line(line.strip())
        return decoded

    def _one_line(self, line: bytes) -> list[Decoded]:
        if not line or self._read_announcement(line):
            return []
        if self._fields.chosen or fastnumbers.try_float(line, on_fail=None) is None:
            self._first_numbers = []
            return self._fields.read(line.decode(errors="replace"), self._template)
        self._first_numbers.append(line)
        self._bare = len(self._first_numbers) > 1 or bool(self._announcement)
        return self._numbers(self._first_numbers) if self._bare else []

    def _numbers(self, lines: list[bytes]) -> list[Decoded]:
        values = fastnumbers.try_array(lines, dtype=np.float64, on_fail=np.nan)
        decoded: list[Decoded] = []
        parts, first = [], 0
        for index in np.flatnonzero(np.isnan(values)).tolist():
            line = lines[index].strip()
            if line and not line.startswith(b"#"):
                continue  # An unreadable line keeps its place as NaN.
            parts.append(values[first:index])
            first = index + 1
            if line and line != self._announcement:
                decoded += self._to_samples(parts)
                if line == GAP:
                    decoded.append(Dropout("the monitor reported a gap"))
                parts = []
                self._read_announcement(line)
        return decoded + self._to_samples([*parts, values[first:]])

    def _to_samples(self, parts: list[np.ndarray]) -> list[Decoded]:
        with np.errstate(over="ignore"):
            samples = (np.concatenate(parts) * self._factor).astype(np.float32)
        return [self._template._replace(samples=samples)] if len(samples) else []

    def _read_announcement(self, line: bytes) -> bool:
        if match := ANNOUNCEMENT.fullmatch(line):
            self._announcement = line
            self._set_format(float(match[1] or 0) or None, match[2].decode() if match[2] else None, bool(match[3]))
        return bool(match)

    def _set_format(self, rate_hz: float | None, unit: str | None, simulated: bool) -> None:
        base, self._factor = column_names.conversion("", unit, self._settings.unit)
        self._template = Samples(floats([]), base, rate_hz, simulated)
        self._fields.stated_unit = unit or self._settings.unit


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
