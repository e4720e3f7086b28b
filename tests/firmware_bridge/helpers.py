"""Decoding in chunks, and pseudo-terminals that a test writes to."""

import os
import pty
import threading
import time
import tty
from contextlib import contextmanager
from itertools import pairwise, takewhile

import numpy as np

from firmware_bridge.protocols.base import Samples
from firmware_bridge.stream import Block, Gap


def decode(decoder, data, cuts=()):
    edges = [0, *sorted(cuts), len(data)]
    return [chunk for first, stop in pairwise(edges) for chunk in decoder.feed(data[first:stop])]


def samples(items):
    return np.concatenate(
        [np.empty(0, np.float32)] + [item.samples for item in items if isinstance(item, Samples | Block)]
    )


def dropouts(items):
    return [item for item in items if not isinstance(item, Samples | Block)]


def before_first_gap(items):
    return samples(takewhile(lambda item: isinstance(item, Block), items))


def flatten(decoded):
    """Return every sample and dropout in order, however they are grouped."""
    return [
        entry
        for chunk in decoded
        for entry in (
            [(repr(value), chunk.unit, chunk.rate_hz, chunk.simulated) for value in chunk.samples]
            if isinstance(chunk, Samples)
            else [chunk]
        )
    ]


def collect(batches, done, seconds=30):
    items, deadline = [], time.monotonic() + seconds
    while not done(items):
        assert time.monotonic() < deadline, f"still waiting, with {items[-5:]}"
        items += next(batches)
    return items


def enough(count):
    return lambda items: len(samples(items)) >= count


def went_down(items):
    return any(isinstance(item, Gap) and item.down for item in items)


class Terminal:
    """The monitor's end of a pseudo-terminal."""

    def __init__(self):
        self.master, self._slave = pty.openpty()
        tty.setraw(self._slave)
        self.path = os.ttyname(self._slave)

    def write(self, data):
        while data:
            data = data[os.write(self.master, data) :]

    def write_later(self, data):
        threading.Thread(target=self.write, args=(data,), daemon=True).start()

    def received(self):
        os.set_blocking(self.master, False)
        try:
            return os.read(self.master, 4096)
        except BlockingIOError:
            return b""
        finally:
            os.set_blocking(self.master, True)

    def close(self):
        if self.master is not None:
            os.close(self.master)
            os.close(self._slave)
            self.master = None


@contextmanager
def repeating(send, hertz):
    """Call `send` at a steady rate, and catch up after any delay."""
    stop = threading.Event()

    def run():
        due = time.monotonic()
        while not stop.wait(max(0, due - time.monotonic())):
            send()
            due += 1 / hertz

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)


def blocks(items):
    return [item for item in items if isinstance(item, Block)]
