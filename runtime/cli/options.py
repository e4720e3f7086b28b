"""The options that several `powerrt` commands share."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from firmware_bridge import Settings
from firmware_bridge.cli import READING_OPTIONS, option_group, reading_settings

Ports = Annotated[list[str] | None, Option("--port", metavar="PORT", help="A port, URL or mqtt:// topic. Repeatable.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="Named devices; by default ./powerrt.toml.")]
EngineName = Annotated[str | None, Option(metavar="NAME", help="What runs the file; by default its target's engine.")]
FILE_OPTIONS = (*READING_OPTIONS, "scale", "offset")  # These apply to ports too.
PORT_OPTIONS = ("protocol", "baud", "volts", "supply", "dtr")


@option_group("reading", reading_settings)
def port_settings(
    reading: Settings,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="The monitor's protocol; by default, detected.")
    ] = None,
    baud: Annotated[int | None, Option(metavar="N", help="By default the protocol's own; 115200 for lines.")] = None,
    volts: Annotated[float | None, Option(metavar="V", help="The supply voltage, to turn current into power.")] = None,
    supply: Annotated[str | None, Option(metavar="MODE", help="PPK2: power the device, as source or ampere.")] = None,
    scale: Annotated[float | None, Option(metavar="X", help="A factor that corrects the monitor's readings.")] = None,
    offset: Annotated[float | None, Option(metavar="X", help="Added to the readings after --scale, in W or A.")] = None,
    dtr: Annotated[bool | None, Option(help="--no-dtr holds DTR and RTS low, for boards that reset on them.")] = None,
) -> Settings:
    """Gather the options that describe a port."""
    return replace(
        reading, protocol=protocol, baud=baud, volts=volts, supply=supply, scale=scale, dtr=dtr, offset=offset
    )
