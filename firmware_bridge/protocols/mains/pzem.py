"""The PZEM-004T v3, a mains meter on Modbus RTU. Only its measurements are ever requested."""

import struct

from firmware_bridge.protocols.mains.meter import PolledDecoder, PolledEncoder

READING = b"\x04\x14"  # function 4, 20 bytes
REGISTERS = struct.Struct(">10H")  # A 32-bit value has its low word first.


def crc(data: bytes) -> bytes:
    """Return the Modbus CRC-16 of `data`, low byte first."""
    value = 0xFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = (value >> 1) ^ 0xA001 if value & 1 else value >> 1
    return value.to_bytes(2, "little")


REQUEST = (_body := b"\xf8\x04\x00\x00\x00\x0a") + crc(_body)  # Any meter answers to the address F8.


class PzemDecoder(PolledDecoder):
    """This decoder reads the power, in steps of 0.1 W."""

    size, request, rate_hz = 25, REQUEST, 1.0

    def is_frame(self, frame: bytes) -> bool:
        return frame[1:3] == READING and crc(frame[:-2]) == frame[-2:]

    def watts(self, frame: bytes) -> float:
        low, high = REGISTERS.unpack_from(frame, 3)[3:5]
        return (high << 16 | low) / 10


class PzemEncoder(PolledEncoder):
    """This encoder answers as a PZEM-004T at 230 V."""

    request = REQUEST

    def reply(self, watts: float) -> bytes:
        high, low = divmod(round(min(max(watts, 0), 23_000) * 10), 1 << 16)
        body = REQUEST[:1] + READING + REGISTERS.pack(2300, 0, 0, low, high, 0, 0, 500, 100, 0)
        return body + crc(body)
