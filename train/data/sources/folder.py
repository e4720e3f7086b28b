"""Loads the user's own recordings: `[device/]label/file`, or `[device/]file` where the file has a label column."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files import SUFFIXES, is_recording, pwr, read_whole, safe_name
from firmware_bridge.text import valid_unicode
from firmware_bridge.units import same_rate
from train.data import Dataset
from train.data.sources.listing import files_under, is_note
from train.progress import log_names, track


class _File(NamedTuple):
    recording: Recording
    folders: tuple[str, ...]  # From the data folder down.

    @property
    def own_labels(self) -> dict[str, str]:
        """The labels that the file holds, by the name of the folder that `powerrt record` would put each in."""
        return {_key(label): label for _, label in self.recording.labels if label}


def load(path: Path, settings: Settings) -> Dataset:
    """Load a folder of recordings, or one recording with a label column."""
    root = path if path.is_dir() else path.parent
    paths = [file for file in files_under(root) if _is_recording(file)] if path.is_dir() else [path]
    if not paths:
        kinds = ", ".join(SUFFIXES)
        raise UserError(f"{path} holds no recordings ({kinds}); save a workbook as CSV, or run: powerrt record")
    files = []
    for each in track(paths, f"Reading {path}"):
        recording = read_whole(each, settings)
        files.append(_File(recording, tuple(map(valid_unicode, each.relative_to(root).parts[:-1]))))
        _check_alike(recording, files[0].recording)
    labelled, name = _with_labels(files), valid_unicode(root.resolve().name)
    recordings = tuple(_without_unlabelled(file.recording) for file in labelled)
    devices = tuple((file.folders[0] if file.folders else name,) for file in labelled)
    classes = tuple(sorted({label for recording in recordings for _, label in recording.labels}))
    return Dataset(valid_unicode(path.resolve().name), recordings, devices, classes, ())


def _is_recording(file: Path) -> bool:
    return is_recording(file) and file.is_file() and not is_note(file)


def _key(name: str) -> str:
    return safe_name(name).casefold()


def _with_labels(files: list[_File]) -> list[_File]:
    """Give each file its labels, and take the folder that is a label off its folders, which leaves its device.

    The folders at some depth are labels if a file there has no labels of its own, or lies in a folder named for one.
    """
    labels = {key: label for file in files for key, label in file.own_labels.items()}
    in_folders = [file for file in files if file.folders]
    label_depths = {len(file.folders) for file in in_folders if not file.own_labels or _key(file.folders[-1]) in labels}
    found, moved = [], []
    for file in files:
        (recording, folders), own = file, file.own_labels
        if not folders and not recording.labels:
            raise UserError(
                f"{recording.name} has no label; give --data a folder of class folders, or name a --label-column"
            )
        if folders and _key(folders[-1]) in own:
            folders = folders[:-1]
        elif len(folders) in label_depths and (len(own) == 1 or not recording.labels):
            label, folders = labels.get(_key(folders[-1]), folders[-1]), folders[:-1]
            moved += [f"{recording.name} is taken as {label!r}, not {old!r}" for old in own.values()]
            recording = replace(recording, labels=((0, label),))
        elif own and (len(folders) in label_depths or _could_be_moved(file, files)):
            raise UserError(
                f"{recording.name} is labelled {', '.join(map(repr, own.values()))}, and its folder could be a label "
                "or a device; put it in a folder named for its label, or record it again with the right one"
            )
        found.append(_File(recording, folders))
    log_names("Where a file's label and its folder disagree, the folder decides", moved)
    _check_nesting(found)
    return found


def _check_nesting(files: list[_File]) -> None:
    """Refuse attack/day2/file beside attack/file, where "attack" would be a device and "day2" a harmless class."""
    labels = {key for file in files for key in file.own_labels}
    for file in files:
        if outer := [name for name in file.folders if _key(name) in labels - file.own_labels.keys()]:
            raise UserError(
                f"{file.recording.name} lies inside {outer[0]!r}, which is a label, but would be taken as "
                f"{', '.join(map(repr, file.own_labels.values()))}; put it directly in the folder of its label"
            )


def _could_be_moved(file: _File, files: list[_File]) -> bool:
    """Tell whether `file` was recorded by powerrt, and lies in a folder of files with one label, by another name."""
    if not file.recording.name.lower().endswith(pwr.SUFFIX) or file.own_labels.keys() & map(_key, file.folders):
        return False
    beside = {label for other in files if other.folders == file.folders for label in other.own_labels}
    return bool(file.folders) and len(beside) == 1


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
            "keep one rate in a data folder, or give --hold if a plug reports on change"
        )
    if recording.unit != first.unit:
        raise UserError(
            f"{recording.name} is in {recording.unit or 'no stated unit'} but {first.name} is in "
            f"{first.unit or 'no stated unit'}; keep one quantity in a data folder, and state it with --unit"
        )
    if recording.simulated != first.simulated:
        simulated, real = (recording, first) if recording.simulated else (first, recording)
        raise UserError(f"{simulated.name} is from the simulator but {real.name} is not; move the simulated ones away")
