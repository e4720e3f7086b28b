"""Reads recordings in every supported format, for replay and training, and writes them as .pwr."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import fastnumbers
import numpy as np

from firmware_bridge import Floats, Recording, UserError
from firmware_bridge.files import npy, ppk2, pwr
from firmware_bridge.files.pwr import safe_name as safe_name
from firmware_bridge.files.text import read_text
from firmware_bridge.parsing import column_names
from firmware_bridge.recording import mask_no_reading
from firmware_bridge.text import printable
from firmware_bridge.units import parse_unit, same_rate

BINARY_READERS = {pwr.SUFFIX: pwr.read_pwr, ".npy": npy.read_npy, ".ppk2": ppk2.read_ppk2}
SUFFIXES = (*BINARY_READERS, ".csv", ".tsv", ".txt", ".log", ".jsonl")


def read_recording(
    path: Path, *, rate_hz: float | None = None, column: str | None = None, unit: str | None = None
) -> Recording:
    """Read a recording, and convert its samples to W or A if their unit is known.

    `rate_hz` and `unit` supply what the file does not state, and must not contradict it. `column` names the field to
    read in a text file.
    """
    if rate_hz is not None and not 0 < rate_hz < math.inf:
        raise UserError(f"--rate is {rate_hz:g}; give the samples per second, above 0")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            recording = _read(path, column, unit)
        recording = replace(recording, samples=mask_no_reading(recording.samples))
        if not np.isfinite(recording.samples).any():
            raise UserError(f"{path} holds no samples; give a recording with numbers in it")
        if rate_hz and recording.rate_hz and not same_rate(rate_hz, recording.rate_hz):
            raise UserError(f"its rate is {recording.rate_hz:g} Hz, but --rate says {rate_hz:g}; leave --rate out")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}; check the path and its permissions") from None
    except UserError as error:
        raise UserError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    return replace(recording, rate_hz=rate_hz or recording.rate_hz)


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


def _read(path: Path, column: str | None, unit: str | None) -> Recording:
    if reader := BINARY_READERS.get(path.suffix.lower()):
        recording = reader(path)
    elif (samples := _bare_numbers(path)) is not None:
        recording = Recording(str(path), samples, None, None)
    else:
        return read_text(path, column, unit)
    if unit and parse_unit(unit)[0] == recording.unit:  # In a folder, --unit may be meant for other files.
        if parse_unit(unit)[1] != 1:
            logging.warning(printable(f"{path} is stored in {recording.unit}, so --unit {unit} does not apply to it"))
        unit = None
    base, factor = column_names.conversion("", recording.unit, unit)
    samples = recording.samples if factor == 1 else (recording.samples.astype(float) * factor).astype(np.float32)
    return replace(recording, samples=samples, unit=base)


def _bare_numbers(path: Path) -> Floats | None:
    """Read a file with one number per line quickly. Return None if it holds anything else."""
    chunks = [np.empty(0, np.float32)]
    with path.open("rb") as file:
        while text := file.read(1 << 16):
            rest = file.readline(100)
            try:
                chunks.append(fastnumbers.try_array((text + rest).splitlines(), dtype=np.float32))
            except ValueError:
                return None
            if len(rest) == 100:
                return None
    return np.concatenate(chunks)
