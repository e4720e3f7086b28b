"""Reads live monitors into batches. One thread reads every port, so a slow consumer cannot make a port overflow."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from firmware_bridge import Settings, UserError
from firmware_bridge.ports.backlog import Backlog
from firmware_bridge.ports.reconnect import ReconnectingPort
from firmware_bridge.ports.reconnect import public_name as public_name
from firmware_bridge.ports.serial_transport import PortInUse
from firmware_bridge.stream import Batch, Gap

BATCH_SECONDS = 0.25
IDLE_SECONDS = 0.4  # After this long with no data, an empty batch is yielded.
BATCH_BYTES = 1 << 19  # A batch is passed on early once this much has arrived.
MAX_PORTS = 180  # pyserial uses five descriptors per port, and select() handles only 1024.


@contextmanager
def open_ports(
    names: list[str],
    settings: Settings | list[Settings],
    patient: bool = False,
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[Iterator[Batch]]:
    """Open serial ports, pyserial URLs and mqtt:// topics, and give an endless iterator of their batches.

    `settings` are for all the ports, or one for each. If no port opens, the first error is raised.
    Otherwise a port that failed is reported as down and tried again.
    The iterator raises a UserError only if no port has ever given a sample, and each sends what cannot be used.
    If `patient`, both of those errors are gaps too, unless another program has a port and none opens.
    `meanwhile` is called while the ports open, since that is mostly waiting.
    """
    if not names:
        raise UserError("no port is given; name one with --port, and see `powerrt ports` for those attached")
    if len(names) > MAX_PORTS:
        raise UserError(f"{len(names)} ports are given, and one process reads {MAX_PORTS}; share them among several")
    each_settings = settings if isinstance(settings, list) else [settings] * len(names)
    if any(each.label_column for each in each_settings):
        raise UserError("--label-column is for files; label what a port gives with: powerrt record --label NAME")
    if any(each.time_column and each.hold for each in each_settings):
        raise UserError("on a port, --hold goes by the time of arrival; leave --time-column or --hold out")
    refuse_repeats(names)
    ports = [ReconnectingPort(*each) for each in zip(names, each_settings, strict=True)]
    backlog, stop = Backlog(), threading.Event()
    reader = threading.Thread(target=_read, args=(ports, backlog, stop, patient), name="powerrt reader", daemon=True)
    try:
        openers = [threading.Thread(target=port.open, daemon=True) for port in ports]
        for opener in openers:
            opener.start()
        reader.start()  # Ports that are already open are read while a slow one opens.
        if meanwhile:
            meanwhile()
        for opener in openers:
            opener.join()
        failed = [(port, port.error) for port in ports if port.error]
        if len(failed) == len(ports) and (fatal := [e for _, e in failed if not patient or isinstance(e, PortInUse)]):
            raise fatal[0]
        for port, error in failed:
            backlog.batches.put([Gap(port.name, str(error), down=True)])
            port.reopen_later()
        yield _batches(backlog)
    finally:
        stop.set()
        if reader.is_alive():
            reader.join()
        for port in ports:
            port.close()


def refuse_repeats(ports: list[str]) -> None:
    """Raise a UserError if two ports are the same, even through different logins or symbolic links."""
    seen: dict[str, str] = {}
    for name in map(public_name, ports):
        scheme, is_url, rest = name.partition("://")
        if (key := f"{scheme.lower()}://{rest}" if is_url else os.path.realpath(name)) in seen:
            also = "" if seen[key] == name else f", once as {seen[key]}"
            raise UserError(f"the port {name} is given twice{also}; give each port once")
        seen[key] = name


def _batches(backlog: Backlog) -> Iterator[Batch]:
    while True:
        try:
            batch = backlog.batches.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            batch = []
        if isinstance(batch, Exception):
            raise batch
        yield batch


def _read(ports: list[ReconnectingPort], backlog: Backlog, stop: threading.Event, patient: bool) -> None:
    """Poll each port when it is due, and put a batch in `backlog` every BATCH_SECONDS, until `stop` is set."""
    try:
        next_batch, undecoded = time.monotonic() + 0.05, 0
        batch: Batch = []
        while not stop.is_set():
            now = time.monotonic()
            decode = now >= next_batch or undecoded > BATCH_BYTES
            if decode:
                next_batch, undecoded = (now // BATCH_SECONDS + 1) * BATCH_SECONDS, 0
            wake, full = next_batch, backlog.full
            for port in ports:
                if full and port.connection and port.faster_than_real_time:
                    port.connection.rate_tracker.resume(now)
                    continue
                items, size = port.step(time.monotonic(), decode)
                batch += items
                undecoded += size
                if port.connection:
                    wake = min(wake, port.connection.due)
            if not patient and all(port.mistake for port in ports):
                backlog.put([item for item in batch if item.source != ports[0].name])  # Its gap repeats the error.
                raise UserError(f"{ports[0].name}: {ports[0].mistake}")
            if decode:
                backlog.put(batch, {port.name for port in ports if port.faster_than_real_time})
                batch = []
            time.sleep(max(0, wake - time.monotonic()))
    except Exception as error:  # The consumer must see it, or a dead reader would look like a quiet port.
        backlog.batches.put(error)
