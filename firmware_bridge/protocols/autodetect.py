"""Recognises a monitor from what it sends. Nothing is written: one monitor's probe is another's command."""

from firmware_bridge.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from firmware_bridge.protocols.base import Decoded, Decoder
from firmware_bridge.settings import Settings

MEMORY = 2048  # bytes; a few of the longest frame


class AutodetectDecoder(Decoder):
    def __init__(self, settings: Settings, midstream: bool = False) -> None:
        self.protocol: str | None = None
        self._settings = settings
        self._decoder = PROTOCOLS[DEFAULT_PROTOCOL].decoder(settings, midstream)
        self.noisy_reads = 0  # in a row, neither a known protocol nor text, as at a wrong baud rate

    def feed(self, data: bytes) -> list[Decoded]:
        if self.protocol:
            return self._decoder.feed(data)
        if latest := data[-256:]:
            noisy = 4 * sum(not 9 <= byte < 127 for byte in latest) > len(latest)
            self.noisy_reads = self.noisy_reads + 1 if noisy else 0
        heard = self._buffer + data
        self._buffer = heard[-MEMORY:]
        matches = (name for name in PROTOCOLS if PROTOCOLS[name].decoder().recognises(heard[: 8 * MEMORY]))
        if data and (name := next(matches, None)):
            self.protocol, self._decoder = name, PROTOCOLS[name].decoder(self._settings)
            return self._decoder.feed(heard)
        if pieces := self._decoder.feed(data):
            self.protocol = DEFAULT_PROTOCOL
        return pieces

    def interrupt(self) -> None:
        self._decoder.interrupt()
