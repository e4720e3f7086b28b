"""The Nordic PPK2's commands and handshake."""

import math

import numpy as np

from firmware_bridge import Floats, UserError
from firmware_bridge.protocols.base import Decoded, Decoder, Encoder
from firmware_bridge.protocols.ppk2.samples import (
    CODES,
    DEFAULTS,
    NOMINAL_OHMS,
    RANGES,
    WordDecoder,
    amps_table,
    parse_metadata,
)
from firmware_bridge.settings import SUPPLIES

START, STOP, METADATA, OUTPUT, VOLTAGE, MODE = (bytes([code]) for code in (0x06, 0x07, 0x19, 0x0C, 0x0D, 0x11))
ARGUMENT_BYTES = {OUTPUT: 1, VOLTAGE: 2, MODE: 1}
QUIET_SECONDS, REPLY_SECONDS, ATTEMPTS = 0.1, 1.5, 3
RANGE_TOPS = (50e-6, 500e-6, 5e-3, 50e-3)  # amperes
VIRTUAL_VOLTS = 5.0


class Ppk2Decoder(Decoder):
    """This decoder stops the PPK2, reads its calibration, powers the device if asked to, then starts sampling."""

    stop_command = STOP
    _words: WordDecoder | None = None
    _attempts = 0
    _stopped = _quiet_since = -math.inf
    _asked = False

    def feed(self, data: bytes) -> list[Decoded]:
        if self._words:
            return self._words.feed(data)
        self._buffer = (self._buffer + data)[-8192:]
        return []

    def commands(self, now: float) -> list[bytes]:
        if self._words:
            return []
        _, opening, reply = self._buffer.partition(b"Calibrated")
        if self._asked and b"\nEND" in reply:
            self._asked = False  # If the calibration is refused, it is asked for again.
            return self._start(parse_metadata(opening + reply))
        if now - self._stopped > REPLY_SECONDS:
            if self._attempts == ATTEMPTS:
                self._attempts = 0
                raise UserError("no PPK2 answers here; if it shows two ports, use the first, or plug it in again")
            self._attempts, self._stopped, self._quiet_since, self._asked = self._attempts + 1, now, now, False
            return [STOP]  # A program that was killed leaves the stream running.
        if not self._asked and self._buffer:
            self._buffer, self._quiet_since = b"", now
        elif not self._asked and now - self._quiet_since >= QUIET_SECONDS:
            self._asked = True
            return [METADATA]
        return []

    def _start(self, metadata: dict[str, float]) -> list[bytes]:
        volts, supply = self._settings.volts or np.nan_to_num(metadata.get("VDD", 0)) / 1000, self._settings.supply
        self._words = WordDecoder(amps_table(metadata, volts), simulated=metadata.get("Simulated") == 1)
        if not supply:
            return [START]
        off = [OUTPUT + b"\0"] if supply == "source" else []
        mode, millivolts = bytes([SUPPLIES.index(supply) + 1]), round(volts * 1000).to_bytes(2, "big")
        return [*off, MODE + mode, VOLTAGE + millivolts, OUTPUT + b"\1", START]


class Ppk2Encoder(Encoder):
    """This encoder acts as a PPK2 with ideal shunts. It plays power as the current that it takes at 5 V."""

    streaming = False
    _pending = b""

    def answer(self, data: bytes) -> bytes:
        self._pending += data
        reply = b""
        while len(self._pending) > (size := ARGUMENT_BYTES.get(command := self._pending[:1], 0)):
            self._pending = self._pending[1 + size :]
            self.streaming = command == START or (self.streaming and command != STOP)
            reply += self._metadata() if command == METADATA else b""
        return reply

    def encode(self, samples: Floats) -> bytes:
        if not self.streaming:
            return b""
        amps = samples if self.stream_info.unit == "A" else samples / VIRTUAL_VOLTS
        ranges = np.minimum(np.searchsorted(RANGE_TOPS, amps), RANGES - 1)
        codes = np.nan_to_num(np.rint(amps * np.take(NOMINAL_OHMS, ranges) * (163840 / 1.8 / 4)), nan=CODES)
        counters = (self.counter + np.arange(len(amps))) % 64
        self.skip(len(amps))
        return (codes.clip(0, CODES - 1).astype(int) | ranges << 14 | counters << 18).astype("<u4").tobytes()

    def _metadata(self) -> bytes:
        lines = ["Calibrated: 0"]
        for index, ideal in enumerate(DEFAULTS):
            lines += [f"{key}{index}: {value}" for key, value in ideal.items()]
        lines += [f"VDD: {VIRTUAL_VOLTS * 1000:.0f}", "mode: 1", f"Simulated: {self.stream_info.simulated:d}", "END\n"]
        return "\n".join(lines).encode()
