"""`powerrt record` and `powerrt ports`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import option_group
from firmware_bridge.files.recorder import record
from firmware_bridge.ports import open_ports
from firmware_bridge.ports.discovery import list_ports
from firmware_bridge.text import printable
from runtime.cli.options import Ports, port_settings
from runtime.cli.sources import log_gaps, until_stopped


@option_group("settings", port_settings)
def record_command(
    settings: Settings,
    label: Annotated[str, Option(metavar="NAME", help="What the device is doing, such as normal.")],
    ports: Ports = None,
    seconds: Annotated[float | None, Option(metavar="N", help="By default, until Ctrl-C.")] = None,
    out: Annotated[Path, Option(metavar="FOLDER", help="The folder that --data will read.")] = Path("recordings"),
) -> None:
    """Record a monitor, for training or replay."""
    short: dict[str, float] = {}
    with open_ports(ports or [], settings) as batches:
        print(printable(f"Recording {label!r}; Ctrl-C ends it."), file=sys.stderr)
        paths = record(log_gaps(until_stopped(batches)), label, out, seconds, len(ports or []), short.__setitem__)
    if not paths:
        raise UserError("no samples came, so nothing was recorded; check the monitor or the topic, and its options")
    for path in paths:
        print(printable(str(path)))
    for source, recorded in short.items():
        print(printable(f"{source}: recorded only {recorded:.1f} s of {seconds:g} s"), file=sys.stderr)
    if short:
        raise Exit(1)


def ports_command() -> None:
    """List the serial ports that are attached."""
    for port in (found := list_ports()):
        print(printable(f"{port.device:<16} {port.usb_id:<10} {port.description}".rstrip()))
    if not found:
        print("No serial ports are attached. `python -m firmware_bridge` makes a virtual one.", file=sys.stderr)
