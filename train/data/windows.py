"""Windows of a data set. They hold only positions and labels, and their samples are copied out on demand."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats, Recording
from runtime import Predict
from runtime.watch.windowing import starts
from train.data.dataset import Dataset, Span

Integers = NDArray[np.int64]

CHUNK_SAMPLES = 1 << 20  # This bounds the memory of a pass over windows.
MAX_MAGNITUDE = 1e12  # No reading is this large, and its spectrum's energy would overflow float32.


@dataclass(frozen=True, eq=False)
class Windows:
    """Labelled windows of one length. Indexing with a slice, a mask or row numbers gives a subset."""

    data: Dataset
    spans: tuple[Span, ...]  # The windows were cut from these.
    length: int
    recordings: Integers
    starts: Integers
    labels: Integers  # Indexes into the data set's classes.
    limit: int = sys.maxsize  # The most windows that may be cut from the spans.

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray) -> "Windows":
        return replace(self, recordings=self.recordings[rows], starts=self.starts[rows], labels=self.labels[rows])

    @property
    def tail(self) -> int:
        """The number of a window's last samples that its label is about."""
        return min(self.data.tail or self.length, self.length)

    @property
    def hop(self) -> int:
        """The samples from one window's start to the next, in the runtime."""
        return min(self.data.hop or self.tail, self.tail)

    @property
    def is_clean(self) -> NDArray[np.bool_]:
        """Whether each window holds no hostile sample at all."""
        found = np.ones(len(self), bool)
        for index in np.unique(self.recordings):
            rows, recording = self.recordings == index, self.data.recordings[index]
            counts = _counts(self.data, recording, self.starts[rows] + self.length, self.length)
            found[rows] = ~counts[np.isin(self.data.classes, self.data.hostile)].any(axis=0)
        return found

    @property
    def hostile(self) -> NDArray[np.bool_]:
        """Whether each window's label is a hostile class."""
        return np.isin(self.data.classes, self.data.hostile)[self.labels]

    @property
    def normal(self) -> "Windows":
        """The windows whose label is not hostile."""
        return self[~self.hostile]

    def samples(self) -> Floats:
        """Copy the samples into an array [n, length]."""
        block = np.empty((len(self), self.length), np.float32)
        for row, (recording, start) in enumerate(zip(self.recordings.tolist(), self.starts.tolist(), strict=True)):
            block[row] = self.data.recordings[recording].samples[start : start + self.length]
        return block

    def chunks(self) -> Iterator[Floats]:
        """Yield the samples as arrays [rows, length] of bounded size."""
        rows = max(1, CHUNK_SAMPLES // self.length)
        return (self[first : first + rows].samples() for first in range(0, len(self), rows))

    def map(self, function: Predict) -> Floats:
        """Apply `function` to the samples, chunk by chunk, and join its results."""
        return np.concatenate([function(chunk) for chunk in self.chunks()])

    def with_samples(self, change: Callable[[Floats], Floats]) -> "Windows":
        """Return the same windows after `change` has been applied to each of their recordings."""
        recordings = list(self.data.recordings)
        for index in np.unique(self.recordings):
            recordings[index] = replace(recordings[index], samples=change(recordings[index].samples))
        return replace(self, data=replace(self.data, recordings=tuple(recordings)))

    def subsample(self, count: int) -> "Windows":
        """Return at most `count` of these windows, evenly spread. The limit holds for any that are cut from them later.

        A rare class keeps a fiftieth of `count`, or all that it has, since it may be the only attack.
        """
        rows = np.arange(len(self))
        if len(self) > count:
            kept = np.bincount(self.labels[_spread(rows, count)], minlength=len(self.data.classes))
            rare = [_spread(rows[self.labels == label], count // 50) for label in np.flatnonzero(kept < count // 50)]
            rows = np.unique(np.concatenate([_spread(rows, max(count - sum(map(len, rare)), 0)), *rare]))
        return replace(self[rows], limit=min(count, self.limit))

    def overlapping(self, count: int) -> "Windows":
        """Cut the same spans closer together, into `count` windows if they hold that many and the limit allows."""
        room, count = sum(max(span.stop - span.start - self.length, 0) for span in self.spans), min(count, self.limit)
        hop = min(max(room // count, 1), self.length)
        return make_windows(self.data, self.spans, self.length, hop).subsample(count)

    def one_span_each(self) -> "Windows":
        """Give each window a span of its own, so that cutting the spans again cannot reach any other window."""
        places = zip(self.recordings.tolist(), self.starts.tolist(), strict=True)
        return replace(self, spans=tuple(Span(index, start, start + self.length) for index, start in places))


def is_usable(samples: Floats) -> NDArray[np.bool_]:
    """Tell which samples can be trained on: those that are finite, and small enough for features in float32."""
    return np.abs(samples) <= MAX_MAGNITUDE


def _spread(rows: NDArray, count: int) -> NDArray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def make_windows(data: Dataset, spans: Iterable[Span], length: int, hop: int | None = None) -> Windows:
    """Return every window of `spans` that holds only usable samples, and has no gap in its tail."""
    spans, tail = tuple(spans), min(data.tail or length, length)
    rows = [np.empty((3, 0), np.int64)]
    for span in spans:
        recording = data.recordings[span.recording]
        edges = [span.start, *(gap for gap in recording.gaps if span.start < gap < span.stop), span.stop]
        reaches = ((max(first - length + tail, span.start), stop) for first, stop in pairwise(edges))
        stretches = (starts(first, stop, length, hop or data.hop or length) for first, stop in reaches)
        found = np.concatenate([np.arange(each.start, each.stop, each.step) for each in stretches])
        bad = span.start + np.flatnonzero(~is_usable(recording.samples[span.start : span.stop]))
        found = found[np.searchsorted(bad, found) == np.searchsorted(bad, found + length)]
        labels = majority_labels(data, recording, found + length, tail)
        rows.append(np.stack([np.full(len(found), span.recording), found, labels]))
    recordings, found, labels = np.concatenate(rows, axis=1)
    return Windows(data, spans, length, recordings, found, labels)


def majority_labels(data: Dataset, recording: Recording, stops: Integers, length: int) -> Integers:
    """Return the class of most of the `length` samples before each stop. A hostile one wins a tie."""
    tie_breaks = np.isin(data.classes, data.hostile)[:, None] / 2
    return np.argmax(_counts(data, recording, stops, length) + tie_breaks, axis=0)


def _counts(data: Dataset, recording: Recording, stops: Integers, length: int) -> NDArray:
    """Count the samples [classes, n] of each class among the `length` before each stop."""
    edges = np.array([*(first for first, _ in recording.labels), len(recording.samples)])
    labels = np.array([label for _, label in recording.labels])
    so_far = [np.concatenate([[0], np.cumsum(np.diff(edges) * (labels == name))]) for name in data.classes]
    return np.array([np.interp(stops, edges, each) - np.interp(stops - length, edges, each) for each in so_far])
