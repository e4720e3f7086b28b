"""Saves the samples that led to an alarm, as a recording."""

import threading
from pathlib import Path

import numpy as np

from firmware_bridge import Floats, Recording, UserError
from firmware_bridge.files import write_recording
from firmware_bridge.text import valid_unicode
from runtime.events import Alarm, Event
from runtime.watch import Watch
from runtime.watch.device_state import DeviceState

MAX_WAIT_SECONDS = 2  # A disk that hangs delays an alarm by no more than this.


def save_capture(watch: Watch, folder: Path, event: Event) -> None:
    """Save an alarm's windows in `folder`. This output must come first, since it adds the file's name to the alarm."""
    if not isinstance(event, Alarm) or event is not (device := watch.devices[event.source]).alarm:
        return
    capture = _as_recording(device, event.reason)
    outcome: list[Path | Exception] = []

    def write() -> None:
        try:
            outcome.append(write_recording(capture, folder, f"{device.name}-{event.start}"))
        except (OSError, UserError) as error:  # A full disk must not swallow the alarm.
            outcome.append(error)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(MAX_WAIT_SECONDS)
    result = outcome[0] if outcome else "the disk is not answering"
    if isinstance(result, Path):
        event.recording = valid_unicode(result)
    else:
        event.explanation += f" (its windows could not be saved: {valid_unicode(result)})"


def _as_recording(device: DeviceState, label: str) -> Recording:
    """Join the windows, taking from each only the samples that the one before did not hold."""
    card, block = device.card, device.input.block
    assert block and device.incident
    pieces: list[Floats] = []
    gaps, length = [], 0
    for window in device.incident.windows:
        continues = bool(pieces) and not window.after_gap and device.hop <= card.window
        if pieces and not continues:
            gaps.append(length)
        pieces.append(window.samples[-device.hop :] if continues else window.samples)
        length += len(pieces[-1])
    samples, unit = np.concatenate(pieces), card.unit or block.unit
    return Recording(device.name, samples, card.rate_hz, unit, tuple(gaps), ((0, label),), block.simulated)
