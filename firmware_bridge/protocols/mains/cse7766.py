"""The CSE7766, CSE7759B and HLW8032, mains meters that send a 24-byte frame about every 105 ms."""

import math

from firmware_bridge import Floats
from firmware_bridge.protocols.base import Encoder
from firmware_bridge.protocols.mains.meter import MeterDecoder

FRAME_HZ = 9.5
NORMAL, UNCALIBRATED, OVERFLOW = 0x55, 0xAA, 0xF0
NO_LOAD, UNUSABLE = 0b0010, 0b1001  # bits of an overflow state
POWER_COMPLETE = 0x10
MAINS_VOLTS = (40, 300)  # This is before a board's correction factor, which can be 1.88.
HOLD_FRAMES = 128


class Cse7766Decoder(MeterDecoder):
    """This decoder repeats the last value until the chip has a new one, which takes about 5.3 / watts seconds."""

    size = 24
    _last: float | None = None
    _held = 0

    def recognises(self, data: bytes) -> bool:
        self.feed(data[:2048])
        return self.frames > 1

    def is_frame(self, frame: bytes) -> bool:
        known_state = frame[0] in (NORMAL, UNCALIBRATED) or frame[0] >= OVERFLOW
        return frame[1] == 0x5A and known_state and sum(frame[2:23]) % 256 == frame[23]

    def watts(self, frame: bytes) -> float | None:
        volt_gain, volt_period, gain, period = (int.from_bytes(frame[at : at + 3], "big") for at in (2, 5, 14, 17))
        overflow = frame[0] & 0x0F if frame[0] >= OVERFLOW else 0
        mains = MAINS_VOLTS[0] * volt_period < volt_gain < MAINS_VOLTS[1] * volt_period
        if frame[0] == UNCALIBRATED or overflow & UNUSABLE or not mains or not period:
            return math.nan
        if overflow & NO_LOAD or frame[20] & POWER_COMPLETE:
            self._last, self._held = 0.0 if overflow & NO_LOAD else gain / period, 0
            return self._last
        self._held += 1
        return self._last if self._held <= HOLD_FRAMES else 0.0


class Cse7766Encoder(Encoder):
    """This encoder sends one frame per sample, as a CSE7766 at 230 V."""

    def encode(self, samples: Floats) -> bytes:
        return b"".join(map(self._frame, samples.tolist()))

    def _frame(self, watts: float) -> bytes:
        gain, longest = 5_300_000, (1 << 24) - 1
        loaded = gain / longest < watts < gain
        state = NORMAL if loaded else OVERFLOW | (NO_LOAD if math.isfinite(watts) else UNUSABLE)
        numbers = (193_200, 840, 16_000, 160_000, gain, round(gain / watts) if loaded else longest)
        body = b"".join(number.to_bytes(3, "big") for number in numbers) + b"\x71\0\0"
        return bytes([state, 0x5A, *body, sum(body) % 256])
