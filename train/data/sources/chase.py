"""Loads CHASE'19, the paper's data set: one MATLAB matrix per condition, with a window in each column."""

from pathlib import Path

import numpy as np

from firmware_bridge import Recording, UserError
from train.data import Dataset
from train.data.sources.window_table import rows_as_recording
from train.progress import track

NAME = "CHASE'19"
CLASSES = ("service", "reboot", "idle", "botnet")
RATE_HZ, WINDOW = 5000.0, 7500
EVERY_DEVICE = ("camera", "router", "voice_assistant")
UNSEEN_FAMILY = ("masuta_when_idle", "masuta_with_camera")

# Each variable's class, the number of columns taken, and its devices.
# The router's recipe is the authors' own, and the others follow by analogy.
RECIPE = {
    "router": ("service", 1980, ("router",)),
    "router_ftp": ("service", 220, ("router",)),
    "camera_motion": ("service", 1100, ("camera",)),
    "camera_streaming": ("service", 1100, ("camera",)),
    "voice_assistant": ("service", 2200, ("voice_assistant",)),
    "reboot": ("reboot", 2200, EVERY_DEVICE),
    "idle": ("idle", 2200, EVERY_DEVICE),
    "mirai_with_router": ("botnet", 700, ("router",)),
    "mirai_with_camera": ("botnet", 700, ("camera",)),
    "mirai_with_voice": ("botnet", 700, ("voice_assistant",)),
    "mirai_idle": ("botnet", 800, EVERY_DEVICE),
    "mirai_loader": ("botnet", 700, EVERY_DEVICE),
}


def find(path: Path) -> Path | None:
    """Return the MATLAB file at or in `path`, if there is one."""
    return path if path.suffix.lower() == ".mat" else next(path.glob("Botnet_Detection.mat"), None)


def load(path: Path) -> Dataset:
    """Load the set. The Masuta variables belong to no device, so only the unseen-family test meets them."""
    recipe = {**RECIPE, **dict.fromkeys(UNSEEN_FAMILY, ("botnet", None, ()))}
    found = {name: _read(path, name, *recipe[name][:2]) for name in track(recipe, f"Reading {NAME}")}
    if missing := [name for name in RECIPE if not found[name]]:
        raise UserError(f"{path} lacks the variables {', '.join(missing)}; give {NAME}'s Botnet_Detection.mat")
    recordings = {name: recording for name, recording in found.items() if recording}
    devices = tuple(recipe[name][2] for name in recordings)
    return Dataset(NAME, tuple(recordings.values()), devices, CLASSES, ("botnet",), WINDOW, split="by time")


def _read(path: Path, variable: str, label: str, count: int | None) -> Recording | None:
    """Read one variable. Doing so one at a time keeps memory near the size of the float32 result."""
    from pymatreader import read_mat

    try:
        matrix = read_mat(path, variable_names=[variable]).get(variable)
    except Exception as error:  # SciPy and h5py raise half a dozen kinds.
        raise UserError(f"{path} is not a whole MATLAB file ({error}); download it again") from None
    if matrix is None:
        return None
    if np.shape(matrix)[:1] != (WINDOW,):
        raise UserError(f"{path}: {variable} has shape {np.shape(matrix)}; {NAME} has columns of {WINDOW} samples")
    watts = np.reshape(matrix, (WINDOW, -1)).T[:count] / 1000  # The values seem to be milliwatts.
    return rows_as_recording(f"{path}:{variable}", watts, label, RATE_HZ, "W")
