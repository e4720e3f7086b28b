"""Reads NumPy's .npy files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from firmware_bridge import Recording, UserError


def read_npy(path: Path) -> Recording:
    """Read one row or column of numbers. The file states neither a rate nor a unit."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, TokenError):
        raise UserError("this is not a whole .npy file of numbers; save it again with numpy.save") from None
    if array.dtype.kind not in "fiu" or sum(length > 1 for length in array.shape) > 1:
        raise UserError(f"it holds {array.dtype} of shape {array.shape}; save one row of numbers")
    return Recording(str(path), np.array(array, np.float32).ravel(), None, None)
