"""Labelled recordings, and windows cut from them on demand."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats, Recording
from runtime.profiling.timing import Predict
from runtime.watch.windowing import default_window, starts

Integers = NDArray[np.int64]

CHUNK_SAMPLES = 1 << 20  # bounds the memory of a pass over windows


class Span(NamedTuple):
    recording: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Dataset:
    """Recordings of one rate and unit, with every sample labelled."""

    name: str
    recordings: tuple[Recording, ...]
    devices: tuple[tuple[str, ...], ...]  # for each recording, the devices whose set it belongs to
    classes: tuple[str, ...]
    hostile: tuple[str, ...]
    window: int | None = None  # where the set has a length of its own
    hop: int | None = None  # likewise; otherwise windows do not overlap
    tail: int | None = None  # a window's label covers only this many of its last samples
    converter_step: float | None = None  # where it is known, the benchmark tries drift of this size
    split: Literal["by recording", "by time", "last fifth"] = "by recording"

    @property
    def rate_hz(self) -> float:
        return float(np.median([recording.rate_hz or np.nan for recording in self.recordings]))

    @property
    def unit(self) -> str | None:
        return self.recordings[0].unit

    @property
    def simulated(self) -> bool:
        return any(recording.simulated for recording in self.recordings)

    @property
    def default_window(self) -> int:
        return self.window or default_window(self.rate_hz)

    @property
    def device_names(self) -> list[str]:
        return sorted({name for names in self.devices for name in names})

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(
            repr((self.devices, self.classes, self.hostile, self.hop, self.tail, self.split)).encode()
        )
        for each in self.recordings:
            digest.update(repr((each.rate_hz, each.unit, each.gaps, each.labels, each.simulated)).encode())
            digest.update(np.ascontiguousarray(each.samples).data)
        return digest.hexdigest()[:16]

    def spans(self) -> list[Span]:
        """Every recording that belongs to a device, whole."""
        return [Span(index, 0, len(each.samples)) for index, each in enumerate(self.recordings) if self.devices[index]]

    def runs(self, span: Span) -> list[tuple[str, Span]]:
        """The stretches of one label in `span`."""
        recording = self.recordings[span.recording]
        edges = pairwise([*(first for first, _ in recording.labels), len(recording.samples)])
        return [
            (label, Span(span.recording, max(first, span.start), min(stop, span.stop)))
            for (_, label), (first, stop) in zip(recording.labels, edges, strict=True)
            if first < span.stop and stop > span.start
        ]

    def only(self, device: str) -> "Dataset":
        kept = [recording for recording, names in zip(self.recordings, self.devices, strict=True) if device in names]
        if not kept:
            raise UserError(f"{self.name} has no device {device!r}; choose from {', '.join(self.device_names)}")
        present = {label for recording in kept for _, label in recording.labels}
        classes, hostile = (tuple(name for name in names if name in present) for names in (self.classes, self.hostile))
        alone = replace(
            self, recordings=tuple(kept), devices=((device,),) * len(kept), classes=classes, hostile=hostile
        )
        return replace(alone, name=f"{self.name} ({device})")

    def describe(self) -> str:
        classes = ", ".join(name + " (hostile)" * (name in self.hostile) for name in self.classes)
        devices = f" from {len(self.device_names)} devices" * (len(self.device_names) > 1)
        return f"{self.name}: {len(self.recordings)} recordings{devices} at {self.rate_hz:g} Hz; classes: {classes}"


@dataclass(frozen=True, eq=False)
class Windows:
    data: Dataset
    spans: tuple[Span, ...]  # what they were cut from
    length: int
    recordings: Integers
    starts: Integers
    labels: Integers  # indexes into the classes

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray) -> "Windows":
        return replace(self, recordings=self.recordings[rows], starts=self.starts[rows], labels=self.labels[rows])

    @property
    def tail(self) -> int:
        return min(self.data.tail or self.length, self.length)

    @property
    def hostile(self) -> NDArray[np.bool_]:
        return np.isin(self.data.classes, self.data.hostile)[self.labels]

    def samples(self) -> Floats:
        block = np.empty((len(self), self.length), np.float32)
        for row, (recording, start) in enumerate(zip(self.recordings.tolist(), self.starts.tolist(), strict=True)):
            block[row] = self.data.recordings[recording].samples[start : start + self.length]
        return block

    def chunks(self) -> Iterator[Floats]:
        rows = max(1, CHUNK_SAMPLES // self.length)
        return (self[first : first + rows].samples() for first in range(0, len(self), rows))

    def map(self, function: Predict) -> Floats:
        return np.concatenate([function(chunk) for chunk in self.chunks()])

    def subsample(self, count: int) -> "Windows":
        """An even spread of these windows."""
        return self if len(self) <= count else self[np.linspace(0, len(self) - 1, count).astype(int)]

    def overlapping(self, count: int) -> "Windows":
        """The same spans cut closer together, into `count` windows if they hold that many."""
        room = sum(max(span.stop - span.start - self.length, 0) for span in self.spans)
        hop = min(max(room // count, 1), self.length)
        return make_windows(self.data, self.spans, self.length, hop).subsample(count)


def make_windows(data: Dataset, spans: Iterable[Span], length: int, hop: int | None = None) -> Windows:
    """Every window of `spans` that holds no gap and only finite values."""
    spans = tuple(spans)
    rows = [np.empty((3, 0), np.int64)]
    for span in spans:
        recording = data.recordings[span.recording]
        edges = [span.start, *(gap for gap in recording.gaps if span.start < gap < span.stop), span.stop]
        stretches = (starts(first, stop, length, hop or data.hop or length) for first, stop in pairwise(edges))
        found = np.concatenate([np.arange(each.start, each.stop, each.step) for each in stretches])
        bad = span.start + np.flatnonzero(~np.isfinite(recording.samples[span.start : span.stop]))
        found = found[np.searchsorted(bad, found) == np.searchsorted(bad, found + length)]
        labels = _majority(data, recording, found + length, min(data.tail or length, length))
        rows.append(np.stack([np.full(len(found), span.recording), found, labels]))
    return Windows(data, spans, length, *np.concatenate(rows, axis=1))


def _majority(data: Dataset, recording: Recording, stops: Integers, tail: int) -> Integers:
    """The commonest label in the `tail` samples before each stop. A hostile one wins a tie."""
    edges = np.array([*(first for first, _ in recording.labels), len(recording.samples)])
    labels = np.array([label for _, label in recording.labels])
    votes = []
    for name in data.classes:
        so_far = np.concatenate([[0], np.cumsum(np.diff(edges) * (labels == name))])
        votes.append(
            np.interp(stops, edges, so_far) - np.interp(stops - tail, edges, so_far) + 0.5 * (name in data.hostile)
        )
    return np.argmax(votes, axis=0)
