"""Recognises a monitor from what it sends. Nothing is written, since a probe for one is a command to another."""

import numpy as np

from firmware_bridge import Settings, UserError
from firmware_bridge.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from firmware_bridge.protocols.base import NEW_FORM, Decoded, Decoder, Samples

KEPT_BYTES = 2048  # This holds a few of the longest frames.


class AutodetectDecoder(Decoder):
    """This decoder tries every protocol until one fits, then sets `protocol` to its name and keeps to it.

    Boot messages can pass for text readings, so the search goes on whenever text gives none.
    """

    silence_hint = f"a BL0942 or PZEM needs --protocol, and {PROTOCOLS['smartpower3'].decoder.silence_hint}"

    def __init__(self, settings: Settings, midstream: bool = False) -> None:
        self.protocol: str | None = None
        self._settings = settings
        self._decoder = PROTOCOLS[DEFAULT_PROTOCOL].decoder(settings, midstream)
        self._searching = True
        self.noisy_reads = 0  # Consecutive reads that were not text, as happens at a wrong baud rate.

    @property
    def question(self) -> UserError | None:
        return self._decoder.question

    @property
    def may_announce(self) -> bool:
        return self._decoder.may_announce

    def feed(self, data: bytes) -> list[Decoded]:
        if not data or self.protocol not in (None, DEFAULT_PROTOCOL):
            return self._decoder.feed(data)
        if self._searching and (decoded := self._search(data)) is not None:
            return decoded
        decoded = self._decoder.feed(data)
        self._searching = not any(isinstance(chunk, Samples) and np.isfinite(chunk.samples).any() for chunk in decoded)
        if decoded:
            self.protocol = DEFAULT_PROTOCOL
        return decoded

    def interrupt(self) -> None:
        self._decoder.interrupt()

    def _search(self, data: bytes) -> list[Decoded] | None:
        """Switch to a protocol that recognises the latest bytes, and return their samples."""
        latest = data[-256:]
        noisy = 4 * sum(not 9 <= byte < 127 for byte in latest) > len(latest)
        self.noisy_reads = self.noisy_reads + 1 if noisy else 0
        received = self._buffer + data
        self._buffer = received[-KEPT_BYTES:]
        for name, protocol in PROTOCOLS.items():
            if protocol.decoder().recognises(received[: 8 * KEPT_BYTES]):
                change: list[Decoded] = [NEW_FORM] if self.protocol else []
                self.protocol, self._decoder = name, protocol.decoder(self._settings)
                return change + self._decoder.feed(received)
        return None
