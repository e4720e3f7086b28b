"""The ODROID SmartPower3's log lines. It powers the device, so nothing is ever sent to it."""

import math
import re
from functools import reduce
from operator import xor

from firmware_bridge import Floats, Settings
from firmware_bridge.parsing import column_names
from firmware_bridge.protocols.base import NO_SETTINGS, Decoded, Decoder, Encoder
from firmware_bridge.protocols.device_clock import WRAP, DeviceClock
from firmware_bridge.protocols.line_splitter import LineSplitter

CHANNELS = ("input", "output0", "output1")
INPUT = rb"\d{5},\d{4},(\d{5}),\d"  # mV, mA, mW and on/off
OUTPUT = INPUT + rb",[0-9a-fA-F]{2}"  # An output adds its status flags.
LINE = re.compile(rb"(\d{10}),%s,%s,%s(,[0-9a-f]{2},[0-9a-f]{2})?\r?" % (INPUT, OUTPUT, OUTPUT))
CHECKED_BYTES = 74


def checksums(body: bytes) -> bytes:
    """Return the two checksums that end a line, in hex: the two's complement of the sum, and the XOR."""
    return b"%02x,%02x" % (-sum(body) % 256, reduce(xor, body))


def parse_line(line: bytes) -> tuple[int, dict[str, float]] | None:
    """Return the milliseconds since boot and each channel's watts, or None for a damaged line.

    Firmware before 1.7 sends no checksums.
    """
    match = LINE.fullmatch(line)
    if not match or (match[5] and match[5][1:] != checksums(line[:CHECKED_BYTES])):
        return None
    return int(match[1]), {name: int(match[index]) / 1000 for index, name in enumerate(CHANNELS, 2)}


class SmartPower3Decoder(Decoder):
    """This decoder reads one channel. It drops a damaged line, which then shows as a step in the clock."""

    silence_hint = "a SmartPower3 is silent until you set a logging interval and switch logging on, on its screen"

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        if not (found := column_names.matching(CHANNELS, settings.column or "output0")):
            raise column_names.column_error(CHANNELS, settings.column)
        self._channel = found[0]
        self._splitter = LineSplitter()
        self._clock = DeviceClock(1e-3)

    def recognises(self, data: bytes) -> bool:
        return any(map(parse_line, data.split(b"\n")[:-1]))

    def feed(self, data: bytes) -> list[Decoded]:
        readings = filter(None, map(parse_line, self._splitter.feed(data)))
        return [chunk for stamp, watts in readings for chunk in self._clock.add(stamp, watts[self._channel], "W")]


class SmartPower3Encoder(Encoder):
    """This encoder plays the power on the input and on output 0."""

    def encode(self, samples: Floats) -> bytes:
        lines = []
        for watts in samples.tolist():
            if math.isfinite(watts):
                stamp = round(self.counter * 1000 / (self.stream_info.rate_hz or 1)) % WRAP
                mw = min(max(round(watts * 1000), 0), 49_000)
                body = b"%010d,15000,%04d,%05d,0,05000,%04d,%05d,1,00," % (stamp, mw // 15, mw, mw // 5, mw)
                body += b"00000,0000,00000,0,00,"
                lines.append(body + checksums(body) + b"\r\n")
            self.counter += 1
        return b"".join(lines)
