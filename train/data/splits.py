"""Splits a data set into training, validation and test windows that share no sample."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge import UserError
from runtime.card import MAX_WINDOW, MIN_WINDOW
from train.data.dataset import Dataset, Span
from train.data.windows import Windows, make_windows

SHARES = (0.7, 0.15, 0.15)
ENOUGH_RECORDINGS = 5  # A class with fewer is split by time.
WINDOWS_PER_BLOCK, MAX_BLOCKS = 40, 20


Assign = Callable[[Dataset, list[Span], Sequence[float]], list[tuple[int, Span]]]  # It gives each span its part.


class Split(NamedTuple):
    """The three parts. Only the first two may influence a model."""

    train: Windows
    validation: Windows
    test: Windows


def split(data: Dataset, length: int) -> Split:
    """Split `data` alike for every seed and model, so that no run trains on another's test data."""
    if not MIN_WINDOW <= length <= MAX_WINDOW:
        raise UserError(f"a window of {length} samples is out of range; use {MIN_WINDOW} to {MAX_WINDOW}")
    return Split(
        *(make_windows(data, spans, length) for spans in split_spans(data, data.spans(), length, assign_by_name))
    )


def split_spans(data: Dataset, spans: Sequence[Span], length: int, assign: Assign) -> list[list[Span]]:
    """Return the training, validation and test spans, by the data set's own protocol if it has one."""
    if data.split != "last fifth":
        return partition(data, spans, SHARES, length, assign)
    # The authors' cuts apply to the labelled end of a window. Its earlier samples must lie in the same part.
    history = length - min(data.tail or length, length)
    parts: list[list[Span]] = [[], [], []]
    for recording, _, size in spans:
        edges = [0, *(max(int(share * size) - history, 0) for share in (0.7, 0.8)), size]
        for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
            part.append(Span(recording, start, stop))
    return parts


def partition(
    data: Dataset, spans: Sequence[Span], shares: Sequence[float], gap: int, assign: Assign
) -> list[list[Span]]:
    """Share out each class: in whole recordings if it has enough, and otherwise by time, `gap` samples apart."""
    by_labels = defaultdict(list)
    for span in spans:
        by_labels[tuple(sorted({label for label, _ in data.segments(span)}))].append(span)
    parts: list[list[Span]] = [[] for _ in shares]
    for _, group in sorted(by_labels.items()):
        # Without attacks every recording is split by time, since each may be the only one of some normal state.
        whole = data.split == "by recording" and data.hostile and len({span.recording for span in group}) == len(group)
        # No part can do without a recording that holds over a third of its class's time, so that one is shared out.
        total = sum(span.stop - span.start for span in group)
        short = [span for span in group if 3 * (span.stop - span.start) <= total]
        kept_whole = short if whole and len(short) >= max(ENOUGH_RECORDINGS, len(shares)) else []
        blocks = [block for span in group if span not in kept_whole for block in _time_blocks(data, span, gap)]
        assigned = [pair for block in blocks for pair in _assign_time(data, block, shares, gap)]
        assigned += assign(data, kept_whole, shares) if kept_whole else []
        for part, span in assigned:
            parts[part].append(span)
    return [merge_adjacent(part) for part in parts]


def assign_by_name(data: Dataset, spans: list[Span], shares: Sequence[float]) -> list[tuple[int, Span]]:
    """Place each recording by a hash of its file's name, so that adding others never moves it out of training.

    The lowest hashes are the validation part and the highest the test part. Each of those gets at least one recording,
    which moves into training if a later one takes its place.
    """
    _, validation, test = shares

    def position(span: Span) -> float:
        name = Path(data.recordings[span.recording].name).name
        key = ascii((name, data.segments(span)[0][0]))
        draw = int.from_bytes(sha256(key.encode()).digest()[:6], "big") / 2**48
        if not data.held_out:
            return draw
        return 0 if name in data.held_out[0] else 1 if name in data.held_out[1] else 0.4 + draw / 5

    ranked = sorted((position(span), span) for span in spans)
    parts = [1 if at < validation else 2 if at >= 1 - test else 0 for at, _ in ranked]
    parts[0], parts[-1] = 1, 2
    if 0 not in parts:
        parts[len(parts) // 2] = 0
    return [(part, span) for part, (_, span) in zip(parts, ranked, strict=True)]


def assign_evenly(data: Dataset, spans: list[Span], shares: Sequence[float]) -> list[tuple[int, Span]]:
    """Give each part recordings at even steps along a list sorted by device, so that devices are shared out too."""
    shuffled = [spans[index] for index in np.random.RandomState(0).permutation(len(spans))]
    counts = np.ones(len(shares), int)
    for _ in range(len(spans) - len(shares)):
        counts[np.argmax(np.multiply(shares, len(spans)) - counts)] += 1
    turns = sorted(((turn + 0.5) / count, part) for part, count in enumerate(counts) for turn in range(count))
    by_device = sorted(shuffled, key=lambda span: data.devices[span.recording])
    return [(part, span) for (_, part), span in zip(turns, by_device, strict=True)]


def _time_blocks(data: Dataset, span: Span, gap: int) -> list[Span]:
    """Divide a recording with no attack into blocks that are split one by one, so that late behaviour is learnt too."""
    if any(label in data.hostile for label, _ in data.segments(span)) or (data.hostile and data.split == "by time"):
        return [span]
    count = min(max((span.stop - span.start) // (WINDOWS_PER_BLOCK * gap), 1), MAX_BLOCKS)
    edges = np.linspace(span.start, span.stop + gap, count + 1).astype(int).tolist()
    return [Span(span.recording, start, stop - gap) for start, stop in pairwise(edges)]


def _assign_time(data: Dataset, span: Span, shares: Sequence[float], gap: int) -> list[tuple[int, Span]]:
    """Split each label's time separately, so that a label that comes late still reaches every part."""
    segments, assigned = data.segments(span), []
    if min(Counter(label for label, _ in segments).values(), default=0) >= 1 / min(shares):
        segments = [("", span)]  # The labels take turns often, so a plain cut gives each part some of all.
    for label in dict.fromkeys(label for label, _ in segments):
        pieces = [piece for name, piece in segments if name == label]
        usable = max(sum(piece.stop - piece.start for piece in pieces) - gap * (len(shares) - 1), 0)
        sizes = (np.multiply(shares, usable)).astype(int)
        firsts = np.cumsum([0, *(sizes[:-1] + gap)])
        passed = 0
        for piece in pieces:
            for part, (first, size) in enumerate(zip(firsts.tolist(), sizes.tolist(), strict=True)):
                start = piece.start + first - passed
                overlap = Span(piece.recording, max(start, piece.start), min(start + size, piece.stop))
                if overlap.start < overlap.stop:
                    assigned.append((part, overlap))
            passed += piece.stop - piece.start
    return assigned


def merge_adjacent(spans: list[Span]) -> list[Span]:
    """Sort spans, and join those that touch."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and (merged[-1].recording, merged[-1].stop) == (span.recording, span.start):
            span = span._replace(start=merged.pop().start)
        merged.append(span)
    return merged
