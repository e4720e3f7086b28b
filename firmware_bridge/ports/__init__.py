"""Live monitors as ticks. One thread reads every port, so that a slow consumer cannot make a port overflow."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from serial.tools.list_ports import comports

from firmware_bridge.errors import UserError
from firmware_bridge.ports.backlog import Backlog
from firmware_bridge.ports.reconnect import Channel
from firmware_bridge.protocols import ppk2, protocol_named
from firmware_bridge.settings import Settings
from firmware_bridge.stream import Gap, Tick

__all__ = ["Port", "Settings", "list_ports", "open_ports"]

TICK_SECONDS = 0.25
IDLE_SECONDS = 0.4  # the longest wait for a tick
TICK_BYTES = 1 << 19  # a flood is passed on sooner
MAX_PORTS = 180  # pyserial takes five descriptors for each, and waits with select(), which ends at 1024
PPK2_NOTES = {True: "Nordic PPK2", False: "Nordic PPK2's shell, which gives no samples"}


class Port(NamedTuple):
    device: str
    usb_id: str  # empty for a port that is not on USB
    description: str
    protocol: str | None  # where the USB id tells; an adapter's id says nothing about what is behind it


def list_ports() -> list[Port]:
    """The serial ports that are attached. None is opened."""
    attached = sorted(comports(), key=lambda info: (info.location or "", info.device))
    rows, seen = [], set()
    for info in attached:
        usb_id = f"{info.vid:04x}:{info.pid:04x}" if info.vid else ""
        if (info.vid, info.pid) == ppk2.USB_ID:
            first = info.serial_number not in seen
            seen.add(info.serial_number)
            rows.append(Port(info.device, usb_id, PPK2_NOTES[first], "ppk2" if first else None))
        else:
            rows.append(Port(info.device, usb_id, "" if info.description == "n/a" else info.description, None))
    return rows


@contextmanager
def open_ports(ports: list[str], settings: Settings) -> Iterator[Iterator[Tick]]:
    """Ticks from serial ports, pyserial URLs and mqtt:// topics, for as long as the context lasts."""
    if not ports:
        raise UserError("no port is given; name one with --port, and see `powerrt ports` for those attached")
    if len(ports) > MAX_PORTS:
        raise UserError(f"{len(ports)} ports are given, and one process reads {MAX_PORTS}; share them among several")
    if settings.protocol:
        protocol_named(settings.protocol)
    channels = [Channel(port, settings) for port in dict.fromkeys(ports)]
    backlog, stop = Backlog(), threading.Event()
    reader = threading.Thread(target=_read, args=(channels, backlog, stop), name="powerrt reader", daemon=True)
    try:
        openers = [threading.Thread(target=channel.open, daemon=True) for channel in channels]
        for opener in openers:
            opener.start()
        reader.start()  # ports that are open do not wait for a slow one
        for opener in openers:
            opener.join()
        failed = [(channel, channel.error) for channel in channels if channel.error]
        if len(failed) == len(channels):
            raise failed[0][1]
        for channel, error in failed:
            backlog.ticks.put([Gap(channel.name, str(error), down=True)])
            channel.reopen_later()
        yield _ticks(backlog)
    finally:
        stop.set()
        if reader.is_alive():
            reader.join()
        for channel in channels:
            channel.close()


def _ticks(backlog: Backlog) -> Iterator[Tick]:
    while True:
        try:
            tick = backlog.ticks.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            tick = []
        if isinstance(tick, Exception):
            raise tick
        yield tick


def _read(channels: list[Channel], backlog: Backlog, stop: threading.Event) -> None:
    try:
        next_tick, unread = time.monotonic() + 0.05, 0
        tick: Tick = []
        while not stop.is_set():
            now = time.monotonic()
            decode = now >= next_tick or unread > TICK_BYTES
            if decode:
                next_tick, unread = (now // TICK_SECONDS + 1) * TICK_SECONDS, 0
            wake, full = next_tick, backlog.full
            for channel in channels:
                if full and channel.connection and channel.hurried:
                    channel.connection.pacer.resume(now)
                    continue
                items, size = channel.step(time.monotonic(), decode)
                tick += items
                unread, wake = unread + size, min(wake, channel.due)
            if (question := channels[0].question) and all(channel.question for channel in channels):
                backlog.put(tick[:-1])  # less the gap that says the same
                raise question
            if decode:
                backlog.put(tick, {channel.name for channel in channels if channel.hurried})
                tick = []
            time.sleep(max(0, wake - time.monotonic()))
    except Exception as error:  # the consumer must hear of it, or a dead reader would look like a quiet port
        backlog.ticks.put(error)
