"""Live monitors as ticks. One thread reads every port, so that a slow consumer cannot make a port overflow."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_bridge.errors import UserError
from firmware_bridge.ports.backlog import Backlog
from firmware_bridge.ports.reconnect import ReconnectingPort
from firmware_bridge.settings import Settings
from firmware_bridge.stream import Batch, Gap

BATCH_SECONDS = 0.25
IDLE_SECONDS = 0.4  # the longest wait for a tick
BATCH_BYTES = 1 << 19  # a flood is passed on sooner
MAX_PORTS = 180  # pyserial takes five descriptors for each, and waits with select(), which ends at 1024


@contextmanager
def open_ports(ports: list[str], settings: Settings) -> Iterator[Iterator[Batch]]:
    """Ticks from serial ports, pyserial URLs and mqtt:// topics, for as long as the context lasts."""
    if not ports:
        raise UserError("no port is given; name one with --port, and see `powerrt ports` for those attached")
    if len(ports) > MAX_PORTS:
        raise UserError(f"{len(ports)} ports are given, and one process reads {MAX_PORTS}; share them among several")
    channels = [ReconnectingPort(port, settings) for port in dict.fromkeys(ports)]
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
            backlog.batches.put([Gap(channel.name, str(error), down=True)])
            channel.reopen_later()
        yield _batches(backlog)
    finally:
        stop.set()
        if reader.is_alive():
            reader.join()
        for channel in channels:
            channel.close()


def _batches(backlog: Backlog) -> Iterator[Batch]:
    while True:
        try:
            batch = backlog.batches.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            batch = []
        if isinstance(batch, Exception):
            raise batch
        yield batch


def _read(channels: list[ReconnectingPort], backlog: Backlog, stop: threading.Event) -> None:
    try:
        next_batch, unread = time.monotonic() + 0.05, 0
        batch: Batch = []
        while not stop.is_set():
            now = time.monotonic()
            decode = now >= next_batch or unread > BATCH_BYTES
            if decode:
                next_batch, unread = (now // BATCH_SECONDS + 1) * BATCH_SECONDS, 0
            wake, full = next_batch, backlog.full
            for channel in channels:
                if full and channel.connection and channel.faster_than_real_time:
                    channel.connection.rate_tracker.resume(now)
                    continue
                items, size = channel.step(time.monotonic(), decode)
                batch += items
                unread += size
                if channel.connection:
                    wake = min(wake, channel.connection.due)
            if (fatal_error := channels[0].fatal_error) and all(channel.fatal_error for channel in channels):
                backlog.put(batch[:-1])  # less the gap that says the same
                raise fatal_error
            if decode:
                backlog.put(batch, {channel.name for channel in channels if channel.faster_than_real_time})
                batch = []
            time.sleep(max(0, wake - time.monotonic()))
    except Exception as error:  # the consumer must hear of it, or a dead reader would look like a quiet port
        backlog.batches.put(error)
