"""Lowers a stream's rate. SciPy can do that, but is too heavy for the light install."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firmware_bridge import Floats, Recording

LOBES = 6  # The windowed sinc has this many on each side.
PHASES = 128
MIN_FILTERED_STEP = 2  # Below this, samples are only picked. A filter would remove noise that the model expects.


class Resampler:
    """A polyphase filter whose output sample j lies at input position j * step, however the input is chunked."""

    def __init__(self, step: float) -> None:
        self._step = step
        self._reach = math.ceil(LOBES * step)
        phases = math.ceil(PHASES / step)
        offsets = (np.arange(-self._reach, self._reach + 1) - np.arange(phases + 1)[:, None] / phases) / step
        taps = np.sinc(offsets) * np.cos(np.pi / 2 * np.clip(offsets / LOBES, -1, 1)) ** 2
        if step < MIN_FILTERED_STEP:
            taps = np.eye(offsets.shape[1])[np.abs(offsets).argmin(axis=1)]
        self._taps = (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)
        self._held = np.empty(0, np.float32)
        self._dropped = self._made = 0

    def push(self, samples: Floats) -> Floats:
        """Return the output samples that `samples` complete."""
        lead_in = self._held if len(self._held) else np.repeat(samples[:1], self._reach)
        self._held = np.concatenate([lead_in, samples])
        complete = self._dropped + len(self._held) - 2 * self._reach  # Positions before this have all their neighbours.
        positions = np.arange(self._made, math.ceil(complete / self._step) + 1) * self._step
        whole, fraction = np.divmod(positions[positions < complete], 1)
        if not len(whole):
            return samples[:0]
        neighbours = sliding_window_view(self._held, 2 * self._reach + 1)[whole.astype(int) - self._dropped]
        taps = self._taps[np.rint(fraction * (len(self._taps) - 1)).astype(int)]
        self._made += len(whole)
        self._held, self._dropped = self._held[complete - self._dropped :], complete
        # Filtering around the centre sample keeps a flat signal exactly flat.
        centre = neighbours[:, self._reach].copy()
        neighbours -= centre[:, None]
        return centre + np.einsum("ij,ij->i", neighbours, taps)


def resampled(recording: Recording, step: float) -> Recording:
    """Return a whole recording with one sample for every `step` of its own."""
    return replace(
        recording,
        samples=Resampler(step).push(recording.samples),
        rate_hz=recording.require_rate() / step,
        gaps=tuple(round(gap / step) for gap in recording.gaps),
        labels=tuple((round(first / step), label) for first, label in recording.labels),
    )
