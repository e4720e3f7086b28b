"""Finds held-out windows that training has seen, by their content and by their place in time."""

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import UserError
from train.data import Windows

# A slow plug gives equal windows by chance, flat ones above all. Only this much detail proves a copy.
DISTINCT_VALUES, CHANGES = 20, 200


def check_leakage(*parts: Windows) -> None:
    """Raise `UserError` if any two of `parts` share a window."""
    for index, later in enumerate(parts):
        for earlier in parts[:index]:
            sources = seen_in(earlier, later)
            if (sources >= 0).any():
                row = int(np.argmax(sources >= 0))
                name, original = (later.data.recordings[i].name for i in (later.recordings[row], sources[row]))
                raise UserError(
                    f"leakage: {np.sum(sources >= 0)} held-out windows are also in another part of the split; "
                    f"the first, at sample {later.starts[row]} of {name}, repeats {original}; remove the copy"
                )


def seen_in(trained: Windows, held_out: Windows) -> NDArray[np.int64]:
    """Return, for each held-out window, the recording in which `trained` has its samples, or -1."""
    known = dict(zip(_hashes(trained), trained.recordings.tolist(), strict=True))
    sources = np.array([known.get(digest, -1) for digest in _hashes(held_out)], np.int64)
    for row in np.flatnonzero(sources >= 0):
        window = held_out[row : row + 1].samples()[0]
        if np.count_nonzero(np.diff(window)) < CHANGES and len(np.unique(window)) < DISTINCT_VALUES:
            sources[row] = -1
    trained_places, places = np.sort(_places(trained)), _places(held_out)
    before = np.searchsorted(trained_places, places - trained.length, side="right")
    overlaps = before < np.searchsorted(trained_places, places + held_out.length)
    return np.where(overlaps, held_out.recordings, sources)


def _hashes(windows: Windows) -> list[int]:
    return [hash(window.tobytes()) for chunk in windows.chunks() for window in chunk]


def _places(windows: Windows) -> NDArray[np.int64]:
    """Put all starts on one axis, with the recordings far apart."""
    return (windows.recordings << 40) + windows.starts
