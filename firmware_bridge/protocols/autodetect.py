"""Recognises a monitor from what it sends. Nothing is written, since a probe for one is a command to another."""

from firmware_bridge import Settings
from firmware_bridge.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from firmware_bridge.protocols.base import Decoded, Decoder

KEPT_BYTES = 2048  # This holds a few of the longest frames.


class AutodetectDecoder(Decoder):
    """This decoder tries every protocol until one fits, then sets `protocol` to its name and keeps to it."""

    def __init__(self, settings: Settings, midstream: bool = False) -> None:
        self.protocol: str | None = None
        self._settings = settings
        self._decoder = PROTOCOLS[DEFAULT_PROTOCOL].decoder(settings, midstream)
        self.noisy_reads = 0  # Consecutive reads that were not text, as happens at a wrong baud rate.

    def feed(self, data: bytes) -> list[Decoded]:
        if self.protocol:
            return self._decoder.feed(data)
        if latest := data[-256:]:
            noisy = 4 * sum(not 9 <= byte < 127 for byte in latest) > len(latest)
            self.noisy_reads = self.noisy_reads + 1 if noisy else 0
        received = self._buffer + data
        self._buffer = received[-KEPT_BYTES:]
        matches = (name for name in PROTOCOLS if PROTOCOLS[name].decoder().recognises(received[: 8 * KEPT_BYTES]))
        if data and (name := next(matches, None)):
            self.protocol, self._decoder = name, PROTOCOLS[name].decoder(self._settings)
            return self._decoder.feed(received)
        if decoded := self._decoder.feed(data):
            self.protocol = DEFAULT_PROTOCOL
        return decoded

    def interrupt(self) -> None:
        self._decoder.interrupt()
