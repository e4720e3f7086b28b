"""Loads PowerIDS (Zhou et al., doi:10.1109/JIOT.2026.3702795): smart plugs at about 1 Hz."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.files import read_recording
from firmware_bridge.text import valid_unicode
from train.data import Dataset
from train.data.sources.listing import files_under
from train.progress import track

NAME = re.compile(r"(idle|active)(_\w*attack\w*)?\.csv1?")
CLASSES = {"0": "benign", "1": "attack"}


def find(path: Path) -> list[Path]:
    """Return PowerIDS's files under `path`, if any."""
    files = [file for file in files_under(path) if NAME.fullmatch(file.name)] if path.is_dir() else []
    return files if files and _has_column(files[0], b"under_attack") else []


def load(files: list[Path]) -> Dataset:
    """Load the files, with the window, hop and split of the authors' protocol."""
    recordings = [_read(file) for file in track(files, "Reading PowerIDS")]
    rate_hz = round(float(np.median([each.rate_hz for each in recordings if each.rate_hz])), 3)
    # The authors count rows: their windows pay no heed to a file's own pace, or to holes in its timestamps.
    by_rows = tuple(replace(each, rate_hz=rate_hz, gaps=()) for each in recordings)
    devices = tuple((valid_unicode(file.resolve().parent.name),) for file in files)
    data = Dataset("PowerIDS", by_rows, devices, tuple(CLASSES.values()), ("attack",), window=30, hop=10, tail=30)
    return replace(data, reference_models=("powerids_rf",), split="last fifth")


def _has_column(file: Path, name: bytes) -> bool:
    with file.open("rb") as opened:
        return name in opened.readline(200)


def _read(file: Path) -> Recording:
    recording = read_recording(file, hold=0)
    if unknown := {label for _, label in recording.labels} - set(CLASSES):
        raise UserError(f"{file}: under_attack is {min(unknown)!r}; PowerIDS has only 0 and 1 there")
    mislabelled = _has_column(file, b"power_W")  # These files hold milliwatts like the rest.
    samples = recording.samples / np.float32(1000) if mislabelled else recording.samples
    return replace(recording, samples=samples, labels=tuple((first, CLASSES[flag]) for first, flag in recording.labels))
