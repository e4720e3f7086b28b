"""powerrt's binary protocol. Every frame states its rate and scale; firmware/powerrt_frame.h has the layout."""

import struct
from binascii import crc_hqx

import numpy as np

from firmware_bridge import Floats, UserError
from firmware_bridge.protocols.base import RESTART, Decoded, Decoder, Dropout, Encoder, Samples

SYNC = b"\xa5\x5a"
VERSION = 1
HEADER = struct.Struct("<2sBBBIff")  # sync, version, flags, samples, counter, rate, scale
CRC_SIZE = 2  # The CRC-16/CCITT-FALSE is sent high byte first, so the CRC of a whole frame is 0.
UNIT_FLAGS = (None, "W", "A", None)
SIMULATED = 4
INVALID = -32768
WRAP = 1 << 32
FRAME_SAMPLES = 125


class FramedDecoder(Decoder):
    """This decoder finds frames from any byte on, checks their CRC, and counts lost samples by their counter."""

    _next_counter: int | None = None

    def recognises(self, data: bytes) -> bool:
        return bool(self.feed(data))

    def feed(self, data: bytes) -> list[Decoded]:
        data = self._buffer + data
        decoded: list[Decoded] = []
        payloads: list[bytes] = []
        frame_format = (0, 0.0, 0.0)
        at, last = 0, len(data) - HEADER.size
        while at <= last:
            sync, version, flags, count, counter, rate_hz, scale = HEADER.unpack_from(data, at)
            end = at + HEADER.size + 2 * count + CRC_SIZE
            if sync == SYNC and end > len(data):
                break
            if sync != SYNC or crc_hqx(data[at:end], 0xFFFF) or not 0 < rate_hz < 1e9:
                at = found if (found := data.find(SYNC, at + 1)) >= 0 else len(data) - 1
                continue
            if version != VERSION:
                raise UserError(f"the monitor sends frames of version {version}, not {VERSION}; upgrade powerrt")
            if counter != self._next_counter or frame_format != (flags, rate_hz, scale):
                decoded += _to_samples(payloads, *frame_format) + self._dropouts(counter)
                payloads, frame_format = [], (flags, rate_hz, scale)
            payloads.append(data[at + HEADER.size : end - CRC_SIZE])
            self._next_counter = (counter + count) % WRAP
            at = end
        self._buffer = data[at:]
        return decoded + _to_samples(payloads, *frame_format)

    def _dropouts(self, counter: int) -> list[Decoded]:
        if self._next_counter is None or counter == self._next_counter:
            return []
        lost = (counter - self._next_counter) % WRAP
        return [Dropout("frames were lost", lost) if counter and lost < WRAP // 2 else RESTART]


def _to_samples(payloads: list[bytes], flags: int, rate_hz: float, scale: float) -> list[Decoded]:
    if not (payload := b"".join(payloads)):
        return []
    codes = np.frombuffer(payload, "<i2")
    samples = codes * np.float32(scale if abs(scale) < 1e30 else np.nan)
    samples[codes == INVALID] = np.nan
    return [Samples(samples, UNIT_FLAGS[flags & 3], float(f"{rate_hz:.7g}"), bool(flags & SIMULATED))]


class FramedEncoder(Encoder):
    """This encoder sends samples as int16 codes. Its scale is a power of ten, which keeps short decimals exact."""

    _scale = 0.0

    def encode(self, samples: Floats) -> bytes:
        finite = np.isfinite(samples)
        peak = float(np.abs(samples[finite]).max(initial=1e-12))
        self._scale = max(self._scale, 10.0 ** np.ceil(np.log10(peak / 32767)))
        codes = np.where(finite, np.rint(samples / self._scale), INVALID).astype("<i2")
        info = self.stream_info
        flags = UNIT_FLAGS.index(info.unit) | (SIMULATED if info.simulated else 0)
        frames = []
        for first in range(0, len(codes), FRAME_SAMPLES):
            part = codes[first : first + FRAME_SAMPLES]
            frame = HEADER.pack(SYNC, VERSION, flags, len(part), self.counter % WRAP, info.rate_hz, self._scale)
            frame += part.tobytes()
            frames.append(frame + crc_hqx(frame, 0xFFFF).to_bytes(CRC_SIZE, "big"))
            self.skip(len(part))
        return b"".join(frames)
