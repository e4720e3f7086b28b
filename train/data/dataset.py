"""A data set: labelled recordings, and the devices that they come from."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from firmware_bridge import Recording, UserError
from runtime.watch.windowing import default_window

MAX_SLOW_HZ = 10.5


class Span(NamedTuple):
    """A range of samples in one recording of a data set."""

    recording: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Dataset:
    """Recordings of one rate and unit, with every sample labelled."""

    name: str
    recordings: tuple[Recording, ...]
    devices: tuple[tuple[str, ...], ...]  # The devices that each recording belongs to.
    classes: tuple[str, ...]
    hostile: tuple[str, ...]
    window: int | None = None  # The window length that the set or a layout has chosen, if any.
    hop: int | None = None  # Without a hop, windows do not overlap.
    tail: int | None = None  # A window's label covers only this many of its last samples.
    converter_step: float | None = None  # The benchmark tries sensor drift of this size.
    reference_models: tuple[str, ...] = ()  # Its authors' own detectors, which the benchmark adds by default.
    held_out: tuple[set[str], ...] = ()  # The names of its validation files and its test files, if it fixes them.
    balance: int | None = None  # A supervised model gets equally many windows of each class, and at most this many.
    split: Literal["by recording", "by time", "last fifth"] = "by recording"

    @property
    def rate_hz(self) -> float:
        """The median of the recordings' rates, which are within 5% of each other."""
        return float(np.median([recording.rate_hz or np.nan for recording in self.recordings]))

    @property
    def unit(self) -> str | None:
        """The unit of all samples: "W", "A", or None where the files state none."""
        return self.recordings[0].unit

    @property
    def simulated(self) -> bool:
        """Whether the samples come from the simulator."""
        return any(recording.simulated for recording in self.recordings)

    @property
    def is_slow(self) -> bool:
        """Whether the samples come as slowly as a mains plug's, which shows its level and no waveform."""
        return self.rate_hz <= MAX_SLOW_HZ

    @property
    def default_window(self) -> int:
        """The window length in samples, unless the user chooses another."""
        return self.window or default_window(self.rate_hz)

    @property
    def device_names(self) -> list[str]:
        """The devices' names, sorted."""
        return sorted({name for names in self.devices for name in names})

    @cached_property
    def digest(self) -> str:
        """A hash of the samples, labels and settings, under which runs are stored."""
        settings = self.devices, self.classes, self.hostile, self.hop, self.tail, self.split
        digest = hashlib.sha256(repr(settings).encode())
        for each in self.recordings:
            digest.update(repr((each.rate_hz, each.unit, each.gaps, each.labels, each.simulated)).encode())
            digest.update(np.ascontiguousarray(each.samples).data)
        return digest.hexdigest()[:16]

    def spans(self) -> list[Span]:
        """Return a span for the whole of each recording that belongs to a device."""
        return [Span(index, 0, len(each.samples)) for index, each in enumerate(self.recordings) if self.devices[index]]

    def segments(self, span: Span) -> list[tuple[str, Span]]:
        """Return each stretch of one label in `span`, with that label."""
        recording = self.recordings[span.recording]
        edges = pairwise([*(first for first, _ in recording.labels), len(recording.samples)])
        return [
            (label, Span(span.recording, max(first, span.start), min(stop, span.stop)))
            for (_, label), (first, stop) in zip(recording.labels, edges, strict=True)
            if first < span.stop and stop > span.start
        ]

    def only(self, device: str) -> "Dataset":
        """Return the data set of one device."""
        kept = [recording for recording, names in zip(self.recordings, self.devices, strict=True) if device in names]
        if not kept:
            raise UserError(f"{self.name} has no device {device!r}; choose from {', '.join(self.device_names)}")
        present = {label for recording in kept for _, label in recording.labels}
        classes, hostile = (tuple(name for name in names if name in present) for names in (self.classes, self.hostile))
        name, devices = f"{self.name} ({device})", ((device,),) * len(kept)
        return replace(self, name=name, recordings=tuple(kept), devices=devices, classes=classes, hostile=hostile)

    def describe(self) -> str:
        """Return one line that counts the recordings and lists the classes."""
        classes = ", ".join(f"{name} (hostile)" if name in self.hostile else name for name in self.classes)
        devices = f" from {len(self.device_names)} devices" if len(self.device_names) > 1 else ""
        return f"{self.name}: {len(self.recordings)} recordings{devices} at {self.rate_hz:g} Hz; classes: {classes}"
