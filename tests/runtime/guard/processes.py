"""A real powerrt, and monitors on real pseudo-terminals whose behaviour a test chooses as it goes."""

import json
import queue
import subprocess
import threading

import numpy as np

from tests.firmware_bridge.helpers import Terminal, repeating
from tests.runtime.broker import until
from tests.support import POWERRT


class Monitor:
    """It sends what is queued, and otherwise what `usual` gives next."""

    def __init__(self, stack, rate_hz, usual, chunk):
        self.terminal, self._usual, self._queue, self._chunk = Terminal(), usual, queue.SimpleQueue(), chunk
        self._announcement, self._stack = f"\n# powerrt rate_hz={rate_hz} unit=W\n", stack
        stack.callback(self.terminal.close)

    def start(self):
        self._stack.enter_context(repeating(self._send, 40))

    def play(self, samples):
        for start in range(0, len(samples), self._chunk):
            self._queue.put(samples[start : start + self._chunk])

    def finish(self):
        until(self._queue.empty)

    def _send(self):
        samples = self._usual() if self._queue.empty() else self._queue.get()
        self.terminal.write((self._announcement + "".join(f"{value:.4f}\n" for value in np.ravel(samples))).encode())


class Powerrt:
    def __init__(self, stack, *options, **popen):
        command = [*POWERRT, "--json", *map(str, options)]
        self.process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen))
        stack.callback(self.process.kill)
        self.events = []
        threading.Thread(target=lambda: self.events.extend(map(json.loads, self.process.stdout)), daemon=True).start()

    def found(self, kind, device, since=0):
        return [each for each in self.events[since:] if (each["event"], each.get("device")) == (kind, device)]

    def gives(self, kind, device, since=0, **fields):
        """Wait for such an event after the first `since`, and return it."""

        def matching():
            assert self.process.poll() is None
            found = self.found(kind, device, since)
            return [each for each in found if all(value in str(each[name]) for name, value in fields.items())]

        return until(matching)[0]

    def kill(self):
        self.process.kill()
        self.process.wait()
