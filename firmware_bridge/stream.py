"""The blocks of samples and the gaps that a live port or a replay delivers, in batches."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, Recording

REPLAY_BLOCK_SAMPLES = 1 << 18


class Block(NamedTuple):
    """A block holds consecutive samples of one source, as float32 of shape [n]. An unreadable value is NaN.

    A `provisional` block comes early in a text stream whose unit may yet be announced, so its scale may be wrong.
    """

    source: str
    samples: Floats
    rate_hz: float
    unit: str | None
    simulated: bool
    provisional: bool = False

    @property
    def format(self) -> tuple[float, str | None, bool]:
        """Return (rate in Hz, unit, simulated). Only blocks of the same format can be joined."""
        return self.rate_hz, self.unit, self.simulated

    @property
    def level(self) -> float | None:
        """The mean of the finite samples, or None if there are none."""
        finite = self.samples[np.isfinite(self.samples)]
        return float(finite.mean(dtype=float)) if len(finite) else None


class Gap(NamedTuple):
    """A gap says that the source's next block does not continue its last one."""

    source: str
    reason: str
    lost: int | None = None  # The number of samples lost, if it is known.
    down: bool = False  # The source is silent or unplugged until its next block.
    slow_seconds: float = 0  # The source keeps falling behind its rate, and another such gap may come within this time.


Batch = list[Block | Gap]


def replay(recording: Recording, rate_hz: float, block: int = REPLAY_BLOCK_SAMPLES) -> Iterator[Batch]:
    """Yield `recording` as a port would, with its gaps, in blocks of at most `block` samples."""
    return replay_pieces([recording], rate_hz, block)


def replay_pieces(pieces: Iterable[Recording], rate_hz: float, block: int = REPLAY_BLOCK_SAMPLES) -> Iterator[Batch]:
    """Replay the consecutive pieces of one recording. A piece may have a gap at either end."""
    started = after_gap = False
    for piece in pieces:
        for number, (first, stop) in enumerate(pairwise([0, *piece.gaps, len(piece.samples)])):
            after_gap = after_gap or number > 0
            for start in range(first, stop, block):
                if started and after_gap:
                    yield [Gap(piece.name, "samples are missing from the recording")]
                started, after_gap = True, False
                samples = piece.samples[start : min(start + block, stop)]
                yield [Block(piece.name, samples, rate_hz, piece.unit, piece.simulated)]
