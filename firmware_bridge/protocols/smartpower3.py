"""The ODROID SmartPower3's log lines. It is the device's supply, so nothing is ever sent to it."""

import math
import re
from functools import reduce
from operator import xor

from firmware_bridge.parsing import column_names
from firmware_bridge.protocols.base import NO_SETTINGS, Decoded, Decoder, Encoder
from firmware_bridge.protocols.device_clock import WRAP, DeviceClock
from firmware_bridge.protocols.lines import LineSplitter
from firmware_bridge.recording import Floats
from firmware_bridge.settings import Settings

CHANNELS = ("input", "output0", "output1")
INPUT = rb"\d{5},\d{4},(\d{5}),\d"  # mV, mA, mW and on/off
OUTPUT = INPUT + rb",[0-9a-fA-F]{2}"  # An output adds its status flags.
LINE = re.compile(rb"(\d{10}),%s,%s,%s(,[0-9a-f]{2},[0-9a-f]{2})?\r?" % (INPUT, OUTPUT, OUTPUT))
CHECKED_BYTES = 74


def checks(body: bytes) -> bytes:
    return b"%02x,%02x" % (-sum(body) % 256, reduce(xor, body))


def parse_line(line: bytes) -> tuple[int, dict[str, float]] | None:
    """Milliseconds since boot, and the watts of each channel. Firmware before 1.7 sends no checksums."""
    match = LINE.fullmatch(line)
    if not match or (match[5] and match[5][1:] != checks(line[:CHECKED_BYTES])):
        return None
    return int(match[1]), {name: int(match[index]) / 1000 for index, name in enumerate(CHANNELS, 2)}


class SmartPower3Decoder(Decoder):
    """A damaged line is dropped, and shows as a step in the clock."""

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        found = column_names.called(CHANNELS, settings.column or "output0")
        if not found:
            raise column_names.which_field(CHANNELS, settings.column)
        self._channel = found[0]
        self._splitter = LineSplitter()
        self._clock = DeviceClock(1e-3)

    def recognises(self, data: bytes) -> bool:
        return any(map(parse_line, data.split(b"\n")[:-1]))

    def feed(self, data: bytes) -> list[Decoded]:
        readings = filter(None, map(parse_line, self._splitter.feed(data)))
        return [piece for stamp, watts in readings for piece in self._clock.add(stamp, watts[self._channel], "W")]


class SmartPower3Encoder(Encoder):
    def encode(self, samples: Floats) -> bytes:
        lines = []
        for watts in samples.tolist():
            if math.isfinite(watts):
                stamp = round(self.counter * 1000 / (self.stream_info.rate_hz or 1)) % WRAP
                mw = min(max(round(watts * 1000), 0), 49_000)
                body = b"%010d,15000,%04d,%05d,0,05000,%04d,%05d,1,00," % (stamp, mw // 15, mw, mw // 5, mw)
                body += b"00000,0000,00000,0,00,"
                lines.append(body + checks(body) + b"\r\n")
            self.counter += 1
        return b"".join(lines)
