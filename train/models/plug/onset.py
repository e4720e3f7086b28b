"""The pretrained detector of attack onsets that comes in the package, and the data that it suits."""

from importlib.resources import files

import numpy as np

from train.data import Dataset, Windows
from train.features.plug import WINDOW_SECONDS
from train.tree_ensemble import Trees

STORED = files("train.models.plug") / "onset.npz"
CREDIT = (
    "its detector of attack onsets was pretrained on PowerIDS (Apache-2.0), which Zhou, Zia, Qin, Siby and Mandalari "
    "recorded and labelled, doi:10.1109/JIOT.2026.3702795"
)
MIN_RATE_HZ, MAX_RESOLUTION_WATTS, MAX_HOLD_SECONDS = 0.5, 0.1, 6


def onset_detector(data: Dataset) -> Trees | None:
    """Return trees whose one score is the log-odds of an attack, unless they were trained on a device of `data`."""
    with STORED.open("rb") as file, np.load(file) as stored:
        if data.name.startswith("PowerIDS") and set(data.device_names) & set(stored["devices"]):
            return None
        return Trees(*(stored[name] for name in Trees._fields))


def why_unusable(normal: Windows, resolution: float, has_features: bool, trees: Trees | None) -> str | None:
    """Return why the detector would mislead on a device with these `normal` windows, or None."""
    data = normal.data
    if data.unit != "W":
        return "the readings are not known to be in watts; see --unit and --volts"
    if data.rate_hz < MIN_RATE_HZ:
        return f"readings {1 / data.rate_hz:.0f} s apart are too coarse for it"
    if resolution > MAX_RESOLUTION_WATTS:
        return f"readings in steps of {resolution:g} W are too coarse for it"
    if (seconds := hold_seconds(normal)) > MAX_HOLD_SECONDS:
        return f"readings that change only every {seconds:.0f} s are too coarse for it"
    if not has_features:
        return f"it needs windows of {WINDOW_SECONDS} s; record 20 minutes or more, and leave --window out"
    return None if trees else "it was trained on this very device; `python -m bench.plugs` scores it fairly"


def hold_seconds(windows: Windows) -> float:
    """Return the usual time between changes of the reading, in the windows where it changes at all."""
    changes = np.count_nonzero(np.diff(windows.subsample(500).samples()), axis=1)
    return windows.length / windows.data.rate_hz / np.median(changes[changes > 0]) if changes.any() else 0
