"""Loads the user's own recordings: `[device/]label/file`, or `[device/]file` where the file has a label column."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.files import SUFFIXES, read_recording, safe_name
from firmware_bridge.units import same_rate
from train.data import Dataset
from train.progress import track

NOTES = {"readme", "license", "licence", "notes"}


def load(path: Path, rate_hz: float | None, column: str | None, unit: str | None) -> Dataset:
    """Load a folder of recordings, or one recording with a label column."""
    root = path.resolve() if path.is_dir() else path.resolve().parent
    files = sorted(file for file in root.rglob("*") if _is_recording(file, root)) if path.is_dir() else [path.resolve()]
    if not files:
        raise UserError(f"{path} holds no recordings ({', '.join(SUFFIXES)}); make some with: powerrt record")
    recordings, devices = [], []
    for file in track(files, f"Reading {path}"):
        recording = read_recording(file, rate_hz=rate_hz, column=column, unit=unit)
        folders = list(file.relative_to(root).parts[:-1])
        if not recording.labels:
            if not folders:
                raise UserError(f"{file} has no label; give --data a folder of class folders, or add a label column")
            recording = replace(recording, labels=((0, folders.pop()),))
        elif folders and folders[-1] == safe_name(recording.labels[0][1]):
            folders.pop()
        recordings.append(_without_unlabelled(recording))
        devices.append((folders[0] if folders else root.name,))
        _check_alike(recording, recordings[0])
    classes = sorted({label for recording in recordings for _, label in recording.labels})
    return Dataset(path.resolve().name, tuple(recordings), tuple(devices), tuple(classes), ())


def _is_recording(file: Path, root: Path) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(root).parts)
    return file.suffix.lower() in SUFFIXES and file.is_file() and not hidden and file.stem.lower() not in NOTES


def _without_unlabelled(recording: Recording) -> Recording:
    """Turn the rows whose label is blank into NaN, which no window takes."""
    named = [(first, label) for first, label in recording.labels if label]
    if not named:
        raise UserError(f"{recording.name}: its label column is empty; fill it in, or remove it")
    if len(named) == len(recording.labels) and not named[0][0]:
        return recording
    firsts, labels = zip((0, ""), *recording.labels, strict=True)
    blank = np.repeat(np.array(labels) == "", np.diff([*firsts, len(recording.samples)]))
    samples = np.where(blank, np.float32(np.nan), recording.samples)
    return replace(recording, samples=samples, labels=((0, named[0][1]), *named[1:]))


def _check_alike(recording: Recording, first: Recording) -> None:
    if not same_rate(recording.require_rate(), first.require_rate()):
        raise UserError(
            f"{recording.name} is at {recording.rate_hz:g} Hz but {first.name} is at {first.rate_hz:g} Hz; "
            "keep one rate in a data folder"
        )
    if recording.unit != first.unit:
        raise UserError(
            f"{recording.name} is in {recording.unit or 'no stated unit'} but {first.name} is in "
            f"{first.unit or 'no stated unit'}; keep one quantity in a data folder, and state it with --unit"
        )
    if recording.simulated != first.simulated:
        simulated, real = (recording, first) if recording.simulated else (first, recording)
        raise UserError(f"{simulated.name} is from the simulator but {real.name} is not; move the simulated ones away")
