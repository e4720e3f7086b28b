"""Reads one open port, and passes its bytes through the decoder and the rate tracker."""

import logging
import time
from contextlib import suppress
from itertools import cycle

import numpy as np

from firmware_bridge import Settings
from firmware_bridge.parsing import column_names
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.ports.serial_transport import DISCONNECTS, Transport
from firmware_bridge.protocols import Protocol
from firmware_bridge.protocols.autodetect import AutodetectDecoder
from firmware_bridge.stream import Batch, Block, Gap
from firmware_bridge.units import parse_unit

SETTLE_SECONDS = 0.03  # If the port opened in the middle of a line, the rest arrives within this time.
MIN_PAUSE, MEASURING_PAUSE, MAX_PAUSE = 0.001, 0.02, 0.125  # seconds between reads
READ_BYTES = 3000  # Reads aim for this size, since a terminal throttles its sender at 4096.
UNREADABLE_BYTES = 100  # This is more than the unfinished part of a good line.
NOISY_READS = 4  # The next baud rate is tried after this many. A booting ESP8266 causes one or two at any rate.
SPEEDS = [(500_000, "N"), (4800, "E"), (9600, "N"), (921_600, "N"), (230_400, "N"), (57_600, "N"), (115_200, "N")]


class Connection:
    """A connection lasts from one opening of a port until it closes. Times are `time.monotonic()` seconds."""

    def __init__(
        self, transport: Transport, name: str, settings: Settings, protocol: Protocol | None, previous_hz: float | None
    ) -> None:
        self.transport, self._settings = transport, settings
        time.sleep(SETTLE_SECONDS if transport.opens_midstream else 0)
        self._pending = [transport.read()]
        midstream = transport.opens_midstream and bool(self._pending[0])
        decoder_class = protocol.decoder if protocol else AutodetectDecoder
        self._decoder = decoder_class(settings, midstream)
        self.due = self._arrived = time.monotonic()
        self.rate_tracker = RateTracker(name, settings.rate_hz, self.due, transport.first_sample_timeout, previous_hz)
        self._pause = MEASURING_PAUSE
        self._speeds = cycle(SPEEDS)
        self._undecoded = 0  # The bytes received since the last sample.
        self._sign_checked = False

    def drain(self, now: float) -> int:
        """Read what has arrived, set `due` to the time of the next read, and return the number of bytes.

        Quiet ports share one grid of times, so that a single wake-up serves them all.
        """
        data = self.transport.read()
        if data:
            self._pending.append(data)
            self._arrived = now
        longest = MAX_PAUSE if self.rate_tracker.rate_hz or self.rate_tracker.down else MEASURING_PAUSE
        self._pause = max(MIN_PAUSE, min(longest, self._pause * min(1.5, READ_BYTES / (len(data) + 1))))
        self.due = (now // MAX_PAUSE + 1) * MAX_PAUSE if self._pause == MAX_PAUSE else now + self._pause
        return len(data)

    def decode(self, now: float) -> Batch:
        """Decode the bytes read since the last call, and return the blocks and gaps that are ready."""
        data, self._pending = b"".join(self._pending), []
        decoded = self._decoder.feed(data)
        self._undecoded = 0 if decoded else self._undecoded + len(data)
        was_down = self.rate_tracker.down
        unreadable = self._undecoded > UNREADABLE_BYTES
        silence = "bytes arrive, but no samples; check --baud and --protocol" if unreadable else "no data"
        batch = self.rate_tracker.step(decoded, self._arrived, now, silence)
        if self.rate_tracker.down and not was_down and not unreadable:
            self._decoder.interrupt()
        return [self._convert(item) for item in batch]

    def send_commands(self, now: float) -> None:
        """Send what the protocol needs. While it is unknown, send nothing, and try the next baud rate on noise."""
        for command in self._decoder.commands(now):
            self.transport.write(command)
        if self._settings.baud or not isinstance(self._decoder, AutodetectDecoder) or self._decoder.protocol:
            return
        if self._decoder.noisy_reads >= NOISY_READS:
            with suppress(ValueError):  # The adapter may not support this speed.
                self.transport.set_speed(*next(self._speeds))
            self._decoder = AutodetectDecoder(self._settings, midstream=True)

    def end(self, now: float, reason: str) -> Batch:
        """Close a connection that was lost. Return its last samples, then a gap that gives `reason`."""
        batch = self.decode(now) + [self._convert(item) for item in self.rate_tracker.end(reason)]
        self.transport.close()
        return batch

    def close(self) -> None:
        """Tell the monitor to stop, if its protocol has such a command, and close the transport."""
        if self._decoder.stop_command:
            with suppress(*DISCONNECTS):
                self.transport.write(self._decoder.stop_command)
        self.transport.close()

    def _convert(self, item: Block | Gap) -> Block | Gap:
        """Apply --volts and --scale to a block, after checking that it agrees with --unit."""
        if isinstance(item, Gap):
            return item
        if self._settings.unit and item.unit:
            column_names.conversion("", item.unit, parse_unit(self._settings.unit)[0])
        if self._settings.volts and item.unit == "A":
            item = item._replace(samples=item.samples * np.float32(self._settings.volts), unit="W")
        if self._settings.scale:
            item = item._replace(samples=item.samples * np.float32(self._settings.scale))
        if not self._sign_checked and item.unit and (item.samples < -1e-3).all():
            logging.warning("%s reads below zero; if its sensor is wired backwards, pass --scale -1", item.source)
        self._sign_checked = self._sign_checked or bool(item.unit)
        return item
