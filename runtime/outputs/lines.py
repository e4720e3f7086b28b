"""Writes one line per event, for people or for programs."""

import sys

import msgspec

from firmware_bridge.text import printable
from runtime.events import DeviceEvent, Event, Gap, Notice, Progress, Timing, Verdict
from runtime.outputs.background import BEHIND_BYTES, BackgroundStream

ROUTINE = (Verdict, Timing, Gap, Progress)


class LineWriter:
    """An output that writes text or JSON.

    It leaves out routine events while its reader is far behind, and if it is `quiet`, unless they change a state.
    """

    def __init__(self, stdout: BackgroundStream, json: bool, quiet: bool = False) -> None:
        self._stdout, self._json, self._quiet, self._skipping = stdout, json, quiet, False
        self._states: dict[str, str] = {}

    def __call__(self, event: Event) -> None:
        """Write `event`."""
        if self._quiet and isinstance(event, DeviceEvent):
            is_change, self._states[event.source] = self._states.get(event.source) != event.state, event.state
            if isinstance(event, ROUTINE) and not is_change:
                return
        if isinstance(event, ROUTINE) and self._is_behind(event):
            return
        if self._json and isinstance(event, Notice):  # It is meant for a person, and stdout may be going to a program.
            print(printable(str(event)), file=sys.stderr)
        self._stdout.write((msgspec.json.encode(event).decode() if self._json else printable(str(event))) + "\n")

    def _is_behind(self, event: DeviceEvent) -> bool:
        was_skipping = self._skipping
        self._skipping = self._stdout.backlog > (0 if was_skipping else BEHIND_BYTES)
        if self._skipping and not was_skipping:
            message = "stdout is not being read, so verdicts are left out until it is"
            self(Notice(event.source, message, time=event.time, device=event.device, state=event.state))
        return self._skipping
