"""Finds held-out windows that training has seen, by their content and by their place in time."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Recording, UserError
from train.data import Windows

# A slow plug gives equal windows by chance, flat ones above all. Only this much detail proves a copy.
DISTINCT_VALUES, CHANGES = 20, 200
BASE = 0x9E3779B97F4A7C15  # Of the rolling polynomial hash, modulo 2 ** 64. It is odd, so it has an inverse.
CHUNK = 1 << 16
HASH_BYTES, MAX_SKETCHED = 4, 4096  # A card's sketch of its recordings stays within 22 kB.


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
    sources = _copied_from(trained, held_out)
    for row in np.flatnonzero(sources >= 0):
        window = held_out[row : row + 1].samples()[0]
        if np.count_nonzero(np.diff(window)) < CHANGES and len(np.unique(window)) < DISTINCT_VALUES:
            sources[row] = -1
    trained_places, places = np.sort(_places(trained)), _places(held_out)
    before = np.searchsorted(trained_places, places - trained.length, side="right")
    overlaps = before < np.searchsorted(trained_places, places + held_out.length)
    return np.where(overlaps, held_out.recordings, sources)


def _copied_from(trained: Windows, held_out: Windows) -> NDArray[np.int64]:
    """Search the trained spans for each held-out window, at every offset, since a copy may have been trimmed."""
    length, sources = held_out.length, np.full(len(held_out), -1)
    if not held_out:
        return sources
    powers, inverses = (np.cumprod(np.full(CHUNK + length, base, np.uint64)) for base in (BASE, pow(BASE, -1, 2**64)))
    wanted = np.concatenate([chunk.view(np.uint32) @ powers[:length] for chunk in held_out.chunks()])
    is_wanted = np.zeros(1 << 20, bool)  # A table of the hashes' top bits rules out nearly all offsets at once.
    is_wanted[wanted >> 44] = True
    for recording, start, stop in trained.spans:
        samples = trained.data.recordings[recording].samples[:stop]
        for first in range(start, stop - length + 1, CHUNK):
            bits = samples[first : first + CHUNK + length - 1].view(np.uint32)
            sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(bits * powers[: len(bits)])])
            hashes = (sums[length:] - sums[:-length]) * inverses[: len(sums) - length] * np.uint64(BASE)
            if len(candidates := hashes[is_wanted[hashes >> 44]]):
                sources[np.isin(wanted, candidates)] = recording
    return sources


def _places(windows: Windows) -> NDArray[np.int64]:
    """Put all starts on one axis, with the recordings far apart."""
    return (windows.recordings << 40) + windows.starts


def sketch(recordings: Iterable[Recording]) -> bytes:
    """Join the short hashes of `recordings`, or the lowest of many, which are a fair sample of them."""
    return b"".join(sorted(set(map(_short_hash, recordings)))[:MAX_SKETCHED])


def are_in_sketch(recordings: Iterable[Recording], hashes: bytes) -> list[bool | None]:
    """Tell for each recording whether `sketch` was given these very samples, or None if it may have left them out."""
    known = {hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES)}
    last = max(known) if len(known) >= MAX_SKETCHED else b"\xff" * HASH_BYTES
    return [each in known if each <= last else None for each in map(_short_hash, recordings)]


def _short_hash(recording: Recording) -> bytes:
    return sha256(np.ascontiguousarray(recording.samples).data).digest()[:HASH_BYTES]
