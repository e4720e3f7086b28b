"""Reads the .ppk2 files that Nordic's Power Profiler saves."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.recording import PIECE_SAMPLES

MAX_UNPACKED_BYTES = 2 << 30  # This holds about an hour at 100 kHz.
FRAME = np.dtype([("microamps", "<f4"), ("pins", "<u2")])


class _Session(msgspec.Struct, rename="camel"):
    samples_per_second: float


class _Metadata(msgspec.Struct):
    metadata: _Session


def read_ppk2(path: Path) -> Iterator[Recording]:
    """Yield the current in amperes, in pieces, with its rate."""
    try:
        with zipfile.ZipFile(path) as archive:
            with _open(archive, "metadata.json", 1 << 20) as member:
                rate_hz = msgspec.json.decode(member.read(1 << 20), type=_Metadata).metadata.samples_per_second
            with _open(archive, "session.raw", MAX_UNPACKED_BYTES) as member:
                while raw := member.read(PIECE_SAMPLES * FRAME.itemsize):
                    amps = np.frombuffer(raw, FRAME, len(raw) // FRAME.itemsize)["microamps"] * np.float32(1e-6)
                    yield Recording(str(path), amps, rate_hz if rate_hz > 0 else None, "A")
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, msgspec.DecodeError):
        raise UserError("this is not a whole .ppk2 file; save it again from Power Profiler 4 or later") from None


def _open(archive: zipfile.ZipFile, name: str, limit: int) -> IO[bytes]:
    if (size := archive.getinfo(name).file_size) > limit:
        raise UserError(f"{name} unpacks to {size:,} bytes, over the limit of {limit:,}; save a shorter stretch")
    return archive.open(name)
