"""Lists the attached serial ports, and finds a USB port again after it was unplugged. No port is opened."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from serial.tools.list_ports import comports
from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge.ports.serial_transport import is_pseudo_terminal
from firmware_bridge.protocols import BY_USB_ID


class Port(NamedTuple):
    """A port is described by its device path, its USB id (empty if it is not on USB) and a name for people."""

    device: str
    usb_id: str
    description: str


def list_ports() -> list[Port]:
    """Return the attached serial ports. A monitor with a known USB id gives samples only on its first port."""
    ports, seen = [], set()
    for info in sorted(comports(), key=lambda info: (info.location or "", info.device)):
        description = "" if info.description == "n/a" else info.description
        if protocol := BY_USB_ID.get(usb_id(info)):
            description = protocol.usb_name + ("'s shell, which gives no samples" if info.serial_number in seen else "")
            seen.add(info.serial_number)
        ports.append(Port(info.device, usb_id(info), description))
    return ports


def usb_id(info: ListPortInfo | None) -> str:
    """Return the vendor and product id, such as "1915:c00a", or "" for a port that is not on USB."""
    return f"{info.vid:04x}:{info.pid:04x}" if info and info.vid else ""


def usb_device(port: str) -> ListPortInfo | None:
    """Return the USB details of the port with this name, or None if it is not on USB."""
    if "://" in port or is_pseudo_terminal(port):
        return None
    return next((info for info in comports() if info.vid and info.device in (port, os.path.realpath(port))), None)


def find_again(known: ListPortInfo, attached: Sequence[ListPortInfo]) -> str | None:
    """Return the current name of the USB port `known`, or None if it is not among `attached`.

    A port in another socket counts only if its serial number is long enough to be unique. Cheap adapters have none, or
    all share one such as 0001.
    """
    alike = [info for info in attached if _identity(info) == _identity(known)]
    same_socket = [info for info in alike if info.location == known.location]
    found = same_socket or (alike if len(known.serial_number or "") > 4 else [])
    return found[0].device if found else None


def _identity(info: ListPortInfo) -> tuple[str, str | None, str]:
    """Return a port's USB id, serial number and interface number."""
    return usb_id(info), info.serial_number, (info.location or "").partition(":")[2]
