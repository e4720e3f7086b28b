"""The BL0942, a mains meter that answers a two-byte request. Nothing else is ever sent to it."""

from firmware_bridge.protocols.mains.meter import PolledDecoder, PolledEncoder

REQUEST = b"\x58\xaa"
CODES_PER_WATT, CODES_PER_VOLT = 596, 15187  # These fit common boards, and --scale corrects others.


def checksum(body: bytes) -> int:
    """Return the checksum of a reply, which also covers the request's first byte."""
    return ~(REQUEST[0] + sum(body)) % 256


class Bl0942Decoder(PolledDecoder):
    """This decoder reads the power, and gives NaN if the voltage is implausible for the mains."""

    size, request, rate_hz = 23, REQUEST, 2.5

    def is_frame(self, frame: bytes) -> bool:
        return frame[0] == 0x55 and frame[18] == 0 and checksum(frame[:-1]) == frame[-1]

    def watts(self, frame: bytes) -> float:
        plausible = 40 < int.from_bytes(frame[4:7], "little") / CODES_PER_VOLT < 300
        return int.from_bytes(frame[10:13], "little", signed=True) / CODES_PER_WATT if plausible else float("nan")


class Bl0942Encoder(PolledEncoder):
    """This encoder answers as a BL0942 at 230 V."""

    request = REQUEST

    def reply(self, watts: float) -> bytes:
        codes = (0, 230 * CODES_PER_VOLT, 0, round(min(max(watts, -14_000), 14_000) * CODES_PER_WATT), 0)
        body = b"\x55" + b"".join(code.to_bytes(3, "little", signed=True) for code in codes) + b"\x20\x4e\0\0\1\0"
        return body + bytes([checksum(body)])
