"""The monitors' wire formats, by the name that --protocol takes."""

from collections.abc import Callable
from typing import NamedTuple

from firmware_bridge.errors import UserError
from firmware_bridge.protocols import framed, lines, ppk2, smartpower3
from firmware_bridge.protocols.base import Decoder, Encoder
from firmware_bridge.protocols.mains import bl0942, cse7766, pzem
from firmware_bridge.protocols.ppk2 import samples
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings


class Protocol(NamedTuple):
    decoder: Callable[[Settings, bool], Decoder]  # the flag: bytes were already flowing when the port opened
    encoder: Callable[[Recording], Encoder]
    baud: int = 115_200
    parity: str = "N"
    rate_hz: float | None = None  # what the virtual plug resamples to, where the monitor has a rate of its own


PROTOCOLS = {
    "lines": Protocol(lines.LinesDecoder, lines.LinesEncoder),
    "framed": Protocol(lambda *_: framed.FramedDecoder(), framed.FramedEncoder, 500_000),
    "ppk2": Protocol(lambda settings, _: ppk2.Ppk2Decoder(settings), ppk2.Ppk2Encoder, rate_hz=samples.RATE_HZ),
    "smartpower3": Protocol(
        lambda settings, _: smartpower3.SmartPower3Decoder(settings), smartpower3.SmartPower3Encoder, rate_hz=100
    ),
    "cse7766": Protocol(lambda *_: cse7766.Cse7766Decoder(), cse7766.Cse7766Encoder, 4800, "E", cse7766.FRAME_HZ),
    "bl0942": Protocol(lambda *_: bl0942.Bl0942Decoder(), bl0942.Bl0942Encoder, 4800, rate_hz=bl0942.RATE_HZ),
    "pzem": Protocol(lambda *_: pzem.PzemDecoder(), pzem.PzemEncoder, 9600, rate_hz=pzem.RATE_HZ),
}
ALIASES = {"hlw8032": "cse7766", "cse7759b": "cse7766", "pzem004t": "pzem", "tasmota": "lines"}


def protocol_named(name: str) -> Protocol:
    key = name.casefold().replace("-", "")
    if (key := ALIASES.get(key, key)) not in PROTOCOLS:
        raise UserError(f"no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[key]
