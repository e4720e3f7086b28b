"""The table of the monitors' protocols, by the name that --protocol takes."""

from typing import NamedTuple

from firmware_bridge import UserError
from firmware_bridge.protocols import framed, lines, ppk2, smartpower3
from firmware_bridge.protocols.base import Decoder, Encoder
from firmware_bridge.protocols.mains import bl0942, cse7766, pzem


class Protocol(NamedTuple):
    """A protocol record says how to recognise, read and imitate one kind of monitor.

    A monitor is recognised by its `usb_id`, and is then shown as `usb_name`, or by `decoder.recognises`. `baud` and
    `parity` are its usual serial settings. `rate_hz` is its own sample rate, if it has one, to which the virtual plug
    resamples.
    """

    decoder: type[Decoder]
    encoder: type[Encoder]
    baud: int = 115_200
    parity: str = "N"
    rate_hz: float | None = None
    usb_id: str = ""
    usb_name: str = ""


PROTOCOLS = {
    "lines": Protocol(lines.LinesDecoder, lines.LinesEncoder),
    "framed": Protocol(framed.FramedDecoder, framed.FramedEncoder, 500_000),
    "ppk2": Protocol(
        ppk2.Ppk2Decoder, ppk2.Ppk2Encoder, rate_hz=ppk2.samples.RATE_HZ, usb_id="1915:c00a", usb_name="Nordic PPK2"
    ),
    "smartpower3": Protocol(smartpower3.SmartPower3Decoder, smartpower3.SmartPower3Encoder, rate_hz=100),
    "cse7766": Protocol(cse7766.Cse7766Decoder, cse7766.Cse7766Encoder, 4800, "E", cse7766.FRAME_HZ),
    "bl0942": Protocol(bl0942.Bl0942Decoder, bl0942.Bl0942Encoder, 4800, rate_hz=bl0942.Bl0942Decoder.rate_hz),
    "pzem": Protocol(pzem.PzemDecoder, pzem.PzemEncoder, 9600, rate_hz=pzem.PzemDecoder.rate_hz),
}
DEFAULT_PROTOCOL = "lines"
BY_USB_ID = {protocol.usb_id: protocol for protocol in PROTOCOLS.values() if protocol.usb_id}
ALIASES = {"hlw8032": "cse7766", "cse7759b": "cse7766", "pzem004t": "pzem", "tasmota": "lines"}


def protocol_named(name: str) -> Protocol:
    """Return the protocol with this name or alias, ignoring case and hyphens."""
    key = name.casefold().replace("-", "")
    if (key := ALIASES.get(key, key)) not in PROTOCOLS:
        raise UserError(f"no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[key]


def choose_protocol(stated: Protocol | None, usb_id: str, supply: str | None, port: str) -> Protocol | None:
    """Return the protocol that a port's USB id implies, else the `stated` one, else None for autodetection.

    Raise a UserError if the stated protocol or the `supply` mode is wrong for the monitor on `port`.
    """
    protocol = BY_USB_ID.get(usb_id, stated)
    if protocol and stated and protocol is not stated:
        raise UserError(f"{port} is a {protocol.usb_name}, which other protocols can damage; leave --protocol out")
    if supply and protocol is not PROTOCOLS["ppk2"]:
        raise UserError(f"--supply is for a PPK2, and {port} is not known to be one; add --protocol ppk2 if it is")
    return protocol
