"""Recognises a monitor from what it sends. Nothing is written: one monitor's probe is another's command."""

from firmware_bridge.protocols import PROTOCOLS, framed, smartpower3
from firmware_bridge.protocols.base import Decoded, Decoder
from firmware_bridge.protocols.mains import cse7766
from firmware_bridge.settings import Settings

MEMORY = 2048  # bytes; a few of the longest frame


class AutodetectDecoder(Decoder):
    def __init__(self, settings: Settings, midstream: bool = False) -> None:
        self.protocol: str | None = None
        self._settings = settings
        self._decoder = PROTOCOLS["lines"].decoder(settings, midstream)
        self._heard = b""
        self.noisy_reads = 0  # in a row, neither a known protocol nor text, as at a wrong baud rate

    def feed(self, data: bytes) -> list[Decoded]:
        if self.protocol:
            return self._decoder.feed(data)
        if latest := data[-256:]:
            noisy = 4 * sum(not 9 <= byte < 127 for byte in latest) > len(latest)
            self.noisy_reads = self.noisy_reads + 1 if noisy else 0
        heard = self._heard + data
        self._heard = heard[-MEMORY:]
        if data and (name := _recognise(heard[: 8 * MEMORY])):
            self.protocol, self._decoder = name, PROTOCOLS[name].decoder(self._settings, False)
            return self._decoder.feed(heard)
        if pieces := self._decoder.feed(data):
            self.protocol = "lines"
        return pieces

    def interrupt(self) -> None:
        self._decoder.interrupt()


def _recognise(heard: bytes) -> str | None:
    if framed.FramedDecoder().feed(heard):
        return "framed"
    if any(map(smartpower3.parse_line, heard.split(b"\n")[:-1])):
        return "smartpower3"
    meter = cse7766.Cse7766Decoder()
    meter.feed(heard[:MEMORY])
    return "cse7766" if meter.frames > 1 else None
