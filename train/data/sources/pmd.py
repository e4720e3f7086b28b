"""Loads PMD (Cathis et al., doi:10.1145/3696843.3696849): one board at 2 kHz. Its workloads stand in for devices."""

import re
from dataclasses import replace
from pathlib import Path

from firmware_bridge.files import read_recording
from train.data import Dataset
from train.progress import track

NAME = re.compile(r"(s\d+)_(b|m|s|cc)_\d{4}_\d+\.csv")
CLASSES = {"b": "benign", "m": "meltdown", "s": "spectre", "cc": "covert_channel"}
RATE_HZ = 2000.0
WINDOW = 7500


def find(path: Path) -> list[Path]:
    """Return PMD's files in `path`, if any."""
    return sorted(file for file in (*path.glob("s*.csv"), *path.glob("data/s*.csv")) if NAME.fullmatch(file.name))


def load(files: list[Path]) -> Dataset:
    """Load the files, whose names give their workload and class."""
    recordings, workloads = [], []
    for file in track(files, "Reading PMD"):
        workload, kind = NAME.findall(file.name)[0]
        recordings.append(replace(read_recording(file, rate_hz=RATE_HZ), labels=((0, CLASSES[kind]),)))
        workloads.append((workload,))
    classes = tuple(name for name in CLASSES.values() if any(each.labels[0][1] == name for each in recordings))
    hostile = tuple(name for name in classes if name != "benign")
    return Dataset("PMD", tuple(recordings), tuple(workloads), classes, hostile, WINDOW, converter_step=1.88)
