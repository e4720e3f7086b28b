"""Reads recordings in every supported format, for replay and training, and writes them as .pwr.

Each reader yields a file in pieces, which are short Recordings. The rate and unit of a later piece are better known.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

import fastnumbers
import numpy as np

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files import npy, ppk2, pwr
from firmware_bridge.files.pwr import safe_name as safe_name
from firmware_bridge.files.spool import Spool
from firmware_bridge.parsing import column_names
from firmware_bridge.recording import mask_no_reading
from firmware_bridge.text import warn_once
from firmware_bridge.units import same_rate

BINARY_READERS = {pwr.SUFFIX: pwr.read_pwr, ".npy": npy.read_npy, ".ppk2": ppk2.read_ppk2}
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".jsonl", ".dat")
SUFFIXES = (*BINARY_READERS, *TEXT_SUFFIXES)
MAX_BARE_BYTES = 1 << 24


def read_recording(
    path: Path,
    *,
    rate_hz: float | None = None,
    column: str | None = None,
    unit: str | None = None,
    time_column: str | None = None,
    label_column: str | None = None,
    where: Sequence[str] = (),
    hold: float | None = None,
) -> Recording:
    """Read a whole recording, and convert its samples to W or A if their unit is known.

    `rate_hz` and `unit` supply what the file does not state, and must not contradict it. The others are for text files,
    and mean what the options of those names do. Each of `where` is NAME=VALUE.
    """
    conditions = (where,) if isinstance(where, str) else tuple(where)
    settings = Settings(rate_hz=rate_hz, column=column, unit=unit, time_column=time_column, label_column=label_column)
    return read_whole(path, replace(settings, where=conditions, hold=hold))


def read_whole(path: Path, settings: Settings) -> Recording:
    """Do as `read_recording` does, with the options in `settings`."""
    data = bytearray()
    gaps: set[int] = set()
    labels: dict[int, str] = {}
    for piece in _pieces(path, settings):
        start = len(data) // 4
        gaps.update(start + index for index in piece.gaps)
        labels.update((start + index, label) for index, label in piece.labels)
        data += piece.samples.data  # This grows in place, where joining arrays would need the memory twice.
    samples = np.frombuffer(data, np.float32)
    starts = [(first, label) for first, label in labels.items() if first < len(samples)]
    changes = tuple(next(run) for _, run in groupby(starts, key=lambda start: start[1]))
    return replace(piece, samples=samples, gaps=tuple(sorted(gaps - {0, len(samples)})), labels=changes)


def stream_recording(path: Path, settings: Settings) -> tuple[Recording, int, Iterator[Recording]]:
    """Check a whole recording, in bounded memory. Return its format, its number of samples, and its pieces.

    So a mistake at its end is known before anything is done with its start.
    """
    # Parsing text is slow, so its pieces wait on the disk. Other files are as quick to read again.
    spool = None if path.suffix.lower() in BINARY_READERS else Spool()
    length = 0
    for last in _pieces(path, settings):
        length += len(last.samples)
        if spool:
            spool.add(last)
    again = (replace(piece, rate_hz=last.rate_hz, unit=last.unit) for piece in spool or _pieces(path, settings))
    return replace(last, samples=last.samples[:0], gaps=(), labels=()), length, again


def is_recording(path: Path) -> bool:
    """Tell from its name whether `path` is of a kind that is read."""
    name = path.name.lower()
    return name.endswith(SUFFIXES) or name.removesuffix(".gz").endswith(TEXT_SUFFIXES)


def write_recording(recording: Recording, folder: Path, stem: str) -> Path:
    """Write a new .pwr file in `folder` and return its path. If `stem` is taken, a number is added to it."""
    labels, gaps = dict(recording.labels), set(recording.gaps)
    rate_hz = float(recording.rate_hz) if recording.rate_hz else None
    with closing(pwr.Writer(folder, stem, pwr.Start(rate_hz, recording.unit, recording.simulated))) as writer:
        for first, stop in pairwise(sorted({0, *labels, *gaps, len(recording.samples)})):
            if first in gaps:
                writer.add(pwr.GapRecord())
            if first in labels:
                writer.add(pwr.Label(labels[first]))
            writer.add_samples(recording.samples[first:stop])
    return writer.path


def _pieces(path: Path, settings: Settings) -> Iterator[Recording]:
    """Yield at least one piece, at the stated rate if there is one. Every error names the file."""
    has_samples, rate_hz = False, None
    try:
        pieces = _read(path, settings)
        while True:
            with np.errstate(over="ignore", invalid="ignore"):
                if not (piece := next(pieces, None)):
                    break
            samples, rate_hz = mask_no_reading(piece.samples), piece.rate_hz
            has_samples = has_samples or bool(np.isfinite(samples).any())
            yield replace(piece, samples=samples, rate_hz=settings.rate_hz or rate_hz)
        if not has_samples:
            raise UserError(f"{path} holds no samples; give a recording with numbers in it")
        if settings.rate_hz and rate_hz and not same_rate(settings.rate_hz, rate_hz):
            hint = "" if path.suffix.lower() in BINARY_READERS else ", or add --hold to put its rows on that grid"
            raise UserError(f"its rate is {rate_hz:g} Hz, but --rate says {settings.rate_hz:g}; leave --rate out{hint}")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}; check the path and its permissions") from None
    except UserError as error:
        raise UserError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None


def _read(path: Path, settings: Settings) -> Iterator[Recording]:
    if path.exists() and not (path.is_file() or path.is_dir()):  # Finding a file's layout would use up its start.
        raise UserError("it is a pipe or a device; save its text to a file, or read a monitor with --port")
    if reader := BINARY_READERS.get(path.suffix.lower()):
        if unused := ", ".join(settings.row_options):  # In a folder, they may be meant for other files.
            warn_once(f"{path} has no rows of text, so it is read without {unused}")
        yield from (_in_base_unit(piece, settings.unit) for piece in reader(path))
    elif not settings.row_options and (recording := _bare_numbers(path)):
        yield _in_base_unit(recording, settings.unit)
    else:
        from firmware_bridge.files.text import read_text  # Its many patterns would slow the start of every command.

        yield from read_text(path, settings)


def _in_base_unit(piece: Recording, stated: str | None) -> Recording:
    samples, unit = column_names.in_base_unit(piece.name, piece.samples, piece.unit, stated)
    return replace(piece, samples=samples, unit=unit)


def _bare_numbers(path: Path) -> Recording | None:
    """Read a small file with one number per line, sparing the search for its layout. Return None for any other."""
    if path.stat().st_size > MAX_BARE_BYTES:
        return None
    chunks = [np.empty(0, np.float32)]
    with path.open("rb") as file:
        while text := file.read(1 << 16):
            rest = file.readline(100)
            try:
                chunks.append(fastnumbers.try_array((text + rest).rstrip().split(b"\n"), dtype=np.float32))
            except ValueError:
                return None
            if len(rest) == 100:
                return None
    return Recording(str(path), np.concatenate(chunks), None, None)
