"""Reads one open port, and passes its bytes through the decoder and the rate tracker."""

import logging
import math
import time
from contextlib import suppress
from itertools import cycle

import numpy as np

from firmware_bridge import Settings, UserError
from firmware_bridge.parsing import column_names
from firmware_bridge.ports.plugs.hold_tracker import HoldTracker
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.ports.serial_transport import DISCONNECTS, Transport
from firmware_bridge.protocols import Protocol
from firmware_bridge.protocols.autodetect import AutodetectDecoder
from firmware_bridge.protocols.base import Decoded, Samples
from firmware_bridge.recording import mask_no_reading
from firmware_bridge.stream import Batch, Block, Gap

SETTLE_SECONDS = 0.03  # If the port opened in the middle of a line, the rest arrives within this time.
MIN_PAUSE, MEASURING_PAUSE, MAX_PAUSE = 0.001, 0.02, 0.125  # seconds between reads
READ_BYTES = 3000  # Reads aim for this size, since a terminal throttles its sender at 4096.
UNREADABLE_BYTES = 100  # This is more than the unfinished part of a good line.
QUIET_SECONDS = 2.0  # Unreadable bytes that stopped this long ago say nothing about the baud rate.
BOOT_SECONDS = 15.0  # Fields that hold no power are taken for boot messages for this long.
NOISY_READS = 4  # The next baud rate is tried after this many. A booting ESP8266 causes one or two at any rate.
SPEEDS = [(500_000, "N"), (4800, "E"), (9600, "N"), (921_600, "N"), (230_400, "N"), (57_600, "N"), (115_200, "N")]


class Connection:
    """A connection lasts from one opening of a port until it closes. Times are `time.monotonic()` seconds.

    What the monitor sends raises no error. While it cannot be used, `error` says why, and the port is down but read.
    """

    def __init__(
        self, transport: Transport, name: str, settings: Settings, protocol: Protocol | None, previous_hz: float | None
    ) -> None:
        self.transport, self._settings = transport, settings
        time.sleep(SETTLE_SECONDS if transport.opens_midstream else 0)
        self._pending = transport.read_timed(time.monotonic())
        midstream = transport.opens_midstream and bool(self._pending)
        decoder_class = protocol.decoder if protocol else AutodetectDecoder
        self._decoder = decoder_class(settings, midstream)
        self._silence_hint = self._decoder.silence_hint
        self.due = self._arrived = time.monotonic()
        self.rate_tracker = RateTracker(name, settings.rate_hz, self.due, transport.first_sample_timeout, previous_hz)
        if settings.hold or (settings.hold is None and transport.on_change is not False and not settings.time_column):
            self.rate_tracker = HoldTracker(self.rate_tracker, settings, bool(settings.hold or transport.on_change))
        self._pause = MEASURING_PAUSE
        self._speeds = cycle(SPEEDS)
        self._undecoded = 0  # The bytes received since the last sample.
        self._sign_checked = False
        self._ask_at = math.inf
        self.error: UserError | None = None

    def drain(self, now: float) -> int:
        """Read what has arrived, set `due` to the time of the next read, and return the number of bytes.

        Quiet ports share one grid of times, so that a single wake-up serves them all.
        """
        parts = self.transport.read_timed(now)
        if size := sum(len(data) for _, data in parts):
            self._pending += parts
            self._arrived = now
        longest = MAX_PAUSE if self.rate_tracker.rate_hz or self.rate_tracker.down else MEASURING_PAUSE
        self._pause = max(MIN_PAUSE, min(longest, self._pause * min(1.5, READ_BYTES / (size + 1))))
        self.due = (now // MAX_PAUSE + 1) * MAX_PAUSE if self._pause == MAX_PAUSE else now + self._pause
        return size

    def decode(self, now: float) -> Batch:
        """Decode the bytes read since the last call, and return the blocks and gaps that are ready."""
        parts, self._pending = self._pending, []
        size, decoded = sum(len(data) for _, data in parts), []
        try:
            if isinstance(self.rate_tracker, HoldTracker) and self.rate_tracker.is_holding:
                for arrived, data in parts:
                    decoded += (report := self._feed(data, now))
                    self.rate_tracker.report(report, arrived)
            else:
                decoded = self._feed(b"".join(data for _, data in parts), now)
            return [self._convert(item) for item in self._track(decoded, size, now)]
        except UserError as error:
            return self._fail(error)

    def send_commands(self, now: float) -> Batch:
        """Send what the protocol needs. While it is unknown, send nothing, and try the next baud rate on noise.

        Return a gap if the monitor fails to answer as it should.
        """
        try:
            for command in self._decoder.commands(now):
                self.transport.write(command)
        except UserError as error:
            return self._fail(error)
        detector = self._decoder if isinstance(self._decoder, AutodetectDecoder) else None
        if detector and not self._settings.baud and not detector.protocol and detector.noisy_reads >= NOISY_READS:
            with suppress(ValueError):  # The adapter may not support this speed.
                self.transport.set_speed(*next(self._speeds))
            self._decoder = AutodetectDecoder(self._settings, midstream=True)
        return []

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

    def _feed(self, data: bytes, now: float) -> list[Decoded]:
        """Decode `data`. Raise a UserError if it contradicts --unit, or keeps the decoder's question open too long."""
        decoded = self._decoder.feed(data)
        question = self._decoder.question
        self._ask_at = min(self._ask_at, now + BOOT_SECONDS) if question else math.inf
        if question and data and now >= self._ask_at and (self.rate_tracker.down or not self.rate_tracker.started):
            raise question
        if not self._settings.unit or self._decoder.may_announce:  # A decoder of text applies --unit itself.
            return decoded
        return [self._in_base_unit(chunk) if isinstance(chunk, Samples) else chunk for chunk in decoded]

    def _in_base_unit(self, chunk: Samples) -> Samples:
        name, stated = self.rate_tracker.source, self._settings.unit
        samples, unit = column_names.in_base_unit(name, chunk.samples, chunk.unit, stated)
        return chunk._replace(samples=samples, unit=unit)

    def _track(self, decoded: list[Decoded], size: int, now: float) -> Batch:
        """Pass the tracker what `size` bytes gave, and the reason to report if samples have stopped."""
        self._undecoded = 0 if decoded else self._undecoded + size
        was_down = self.rate_tracker.down
        unreadable = self._undecoded > UNREADABLE_BYTES
        silence = "bytes arrive, but no samples; check --baud and --protocol" if unreadable else "no data"
        # A monitor that is yet to be switched to sending may still have printed its boot messages.
        if self._silence_hint and (not unreadable or now - self._arrived > QUIET_SECONDS):
            silence = f"no data; {self._silence_hint}"
        self.rate_tracker.may_announce = self._decoder.may_announce
        batch = self.rate_tracker.step(decoded, self._arrived, now, str(self._decoder.question or silence))
        if self.rate_tracker.down and not was_down and not unreadable:
            self._decoder.interrupt()
        if decoded:
            self.error, self._silence_hint = None, ""
        return batch

    def _fail(self, error: UserError) -> Batch:
        """Mark the port as down because of `error`, unless it already is."""
        repeated, self.error = self.error is not None, error.with_traceback(None)
        return [] if repeated else [self._convert(item) for item in self.rate_tracker.end(str(error))]

    def _convert(self, item: Block | Gap) -> Block | Gap:
        """Turn a meter's "no reading" into NaN, and apply --volts, --scale and --offset."""
        if isinstance(item, Gap):
            return item
        item = item._replace(samples=mask_no_reading(item.samples))
        if self._settings.volts and item.unit == "A":
            item = item._replace(samples=item.samples * np.float32(self._settings.volts), unit="W")
        item = item._replace(samples=self._settings.corrected(item.samples))
        if not self._sign_checked and item.unit and (item.samples < -1e-3).all():
            logging.warning("%s reads below zero; if its sensor is wired backwards, pass --scale -1", item.source)
        self._sign_checked = self._sign_checked or bool(item.unit)
        return item
