"""Writes one line per event, for people or for programs."""

import sys

import msgspec

from firmware_bridge.text import printable
from runtime.events import Event, Gap, Notice, Timing, Verdict
from runtime.outputs.background import BEHIND_BYTES, BackgroundStream


class LineWriter:
    """An output that writes text or JSON. While its reader is far behind, it skips all but alarms and the like."""

    def __init__(self, stdout: BackgroundStream, json: bool) -> None:
        self._stdout, self._json, self._skipping = stdout, json, False

    def __call__(self, event: Event) -> None:
        """Write `event`."""
        if isinstance(event, Verdict | Timing | Gap):
            was_skipping, self._skipping = (
                self._skipping,
                self._stdout.backlog > (0 if self._skipping else BEHIND_BYTES),
            )
            if self._skipping and not was_skipping:
                self(
                    Notice(
                        event.source,
                        "stdout is not being read, so verdicts are left out until it is",
                        state=event.state,
                    )
                )
            if self._skipping:
                return
        if self._json and isinstance(event, Notice):  # It is meant for a person, and stdout may be going to a program.
            print(printable(str(event)), file=sys.stderr)
        self._stdout.write((msgspec.json.encode(event).decode() if self._json else printable(str(event))) + "\n")
