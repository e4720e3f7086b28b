"""Sends events on. An output is a function of one event, and it reads a device's state from the `Watch`."""

from collections.abc import Callable
from urllib.parse import urlsplit

from runtime.events import Event

Send = Callable[[Event], None]


def listening_address(address: str) -> tuple[str, int]:
    """Split host:port, or take a port alone to be on loopback. Raises `ValueError` for anything else."""
    parts = urlsplit(f"//{address}" if ":" in address else f"//:{address}")
    return parts.hostname or "127.0.0.1", parts.port or 0
