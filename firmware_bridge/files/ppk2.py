"""Reads the .ppk2 files that Nordic's Power Profiler saves."""

import zipfile
import zlib
from pathlib import Path

import msgspec
import numpy as np

from firmware_bridge import Recording, UserError

MAX_UNPACKED_BYTES = 2 << 30  # This holds about an hour at 100 kHz.
FRAME = np.dtype([("microamps", "<f4"), ("pins", "<u2")])


class _Session(msgspec.Struct, rename="camel"):
    samples_per_second: float


class _Metadata(msgspec.Struct):
    metadata: _Session


def read_ppk2(path: Path) -> Recording:
    """Read the current in amperes, and its rate."""
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = msgspec.json.decode(_unpack(archive, "metadata.json", 1 << 20), type=_Metadata).metadata
            raw = _unpack(archive, "session.raw", MAX_UNPACKED_BYTES)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, msgspec.DecodeError):
        raise UserError("this is not a whole .ppk2 file; save it again from Power Profiler 4 or later") from None
    amps = np.frombuffer(raw, FRAME, len(raw) // FRAME.itemsize)["microamps"] * np.float32(1e-6)
    return Recording(str(path), amps, metadata.samples_per_second if metadata.samples_per_second > 0 else None, "A")


def _unpack(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if (size := archive.getinfo(name).file_size) > limit:
        raise UserError(f"{name} unpacks to {size:,} bytes, over the limit of {limit:,}; save a shorter stretch")
    with archive.open(name) as member:
        return member.read(size)
