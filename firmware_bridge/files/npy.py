"""Reads NumPy's .npy files."""

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.recording import PIECE_SAMPLES


def read_npy(path: Path) -> Iterator[Recording]:
    """Yield one row or column of numbers in pieces. The file states neither a rate nor a unit."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, TokenError):
        raise UserError("this is not a whole .npy file of numbers; save it again with numpy.save") from None
    if array.dtype.kind not in "fiu" or sum(length > 1 for length in array.shape) > 1:
        raise UserError(f"it holds {array.dtype} of shape {array.shape}; save one row of numbers")
    for start in range(0, array.size, PIECE_SAMPLES):  # Reading through the map would keep every page in memory.
        count, offset = min(PIECE_SAMPLES, array.size - start), array.offset + start * array.itemsize
        yield Recording(str(path), np.fromfile(path, array.dtype, count, offset=offset).astype(np.float32), None, None)
