"""Saves the samples that led to an alarm, as a recording."""

from pathlib import Path

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.files import write_recording
from runtime.events import Alarm, Event
from runtime.watch import Watch


def save_capture(watch: Watch, folder: Path, event: Event) -> None:
    """Save an alarm's windows in `folder`. This output must come first, since it adds the file's name to the alarm."""
    if isinstance(event, Alarm) and event is (device := watch.devices[event.source]).alarm and device.input.block:
        card, block = device.card, device.input.block
        samples = np.concatenate([window.samples for window in device.alarm_windows])
        gaps, labels = tuple(range(card.window, len(samples), card.window)), ((0, event.reason),)
        capture = Recording(device.name, samples, card.rate_hz, card.unit or block.unit, gaps, labels, block.simulated)
        try:
            event.recording = str(write_recording(capture, folder, f"{device.name}-{event.start}"))
        except (OSError, UserError) as error:  # A full disk must not swallow the alarm.
            event.explanation += f" (its windows could not be saved: {error})"
