"""Writes live batches to labelled recordings on disk."""

import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from firmware_bridge import UserError
from firmware_bridge.files.pwr import GapRecord, Label, Start, Writer, safe_name
from firmware_bridge.stream import Batch, Gap

SYNC_SECONDS = 0.5


def record(batches: Iterable[Batch], label: str, folder: Path, seconds: float | None, sources: int = 1) -> list[Path]:
    """Write `folder/<label>/<time>.pwr` for each source, and return the paths.

    A change of rate or unit starts another file. Recording stops when `batches` end, or when all `sources` have
    appeared and each one that is not down has `seconds` of samples.
    """
    if not label.strip():
        raise UserError("the label is empty; name what the device is doing, such as --label normal")
    if seconds is not None and not seconds > 0:
        raise UserError(f"--seconds is {seconds:g}; give a time above 0, or leave it out to record until Ctrl-C")
    paths: list[Path] = []
    writers: dict[str, Writer] = {}
    left: dict[str, float] = {}  # The seconds that each source still has to record.
    down: dict[str, bool] = {}
    synced = time.monotonic()
    with ExitStack() as stack:
        for batch in batches:
            for item in batch:
                writer = writers.get(item.source)
                down[item.source] = isinstance(item, Gap) and item.down
                if left.setdefault(item.source, seconds or math.inf) <= 0:
                    continue
                if isinstance(item, Gap):
                    if writer:
                        writer.add(GapRecord())
                    continue
                start = Start(float(item.rate_hz), item.unit, item.simulated)
                if not writer or writer.start != start:
                    stem = time.strftime("%Y%m%d-%H%M%S") + (f"-{Path(item.source).name}" if sources > 1 else "")
                    writer = writers[item.source] = Writer(folder / safe_name(label), stem, start)
                    stack.callback(writer.close)
                    writer.add(Label(label))
                    paths.append(writer.path)
                wanted = max(1, round(min(left[item.source] * item.rate_hz, len(item.samples) + 1)))
                writer.add_samples(item.samples[:wanted])
                spent = math.inf if wanted <= len(item.samples) else len(item.samples) / item.rate_hz
                left[item.source] -= spent
            if time.monotonic() - synced > SYNC_SECONDS:
                synced = time.monotonic()
                for writer in writers.values():
                    writer.sync()
            unfinished = [source for source in left if left[source] > 0]
            if len(left) >= sources and len(unfinished) < len(left) and all(down[source] for source in unfinished):
                break
    return paths
