"""The .pwr recording format: a signature, a version, then checksummed records that are only ever appended."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from firmware_bridge import Floats, Recording, UserError
from firmware_bridge.recording import PIECE_SAMPLES

SUFFIX = ".pwr"
SIGNATURE = b"powerrt\n"
VERSION = 1
RECORD_HEADER = struct.Struct("<III")  # length, the length inverted, CRC-32 of the payload
MAX_RECORD_SAMPLES = 1 << 20


class Start(msgspec.Struct, tag="start", frozen=True):
    """The first record gives the format of the samples."""

    rate_hz: float | None
    unit: str | None
    simulated: bool


class SamplesRecord(msgspec.Struct, tag="samples"):
    """This record holds samples as little-endian float32."""

    data: bytes


class GapRecord(msgspec.Struct, tag="gap"):
    """This record marks a place where samples were lost."""


class Label(msgspec.Struct, tag="label"):
    """This record labels the samples that follow it."""

    text: str

    def __post_init__(self) -> None:
        self.text = re.sub("[\ud800-\udfff]", "\ufffd", self.text)  # These stand for bytes that were not UTF-8.


Record = Start | SamplesRecord | GapRecord | Label


class Writer:
    """A writer appends records to a new file. It has no buffer, so what was added survives a killed process."""

    def __init__(self, folder: Path, stem: str, start: Start) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.start = start
        for copy in count(1):
            self.path = folder / f"{safe_name(stem)}{f'-{copy}' if copy > 1 else ''}{SUFFIX}"
            with suppress(FileExistsError):
                self._file = FileIO(self.path, "x")
                break
        self._write(SIGNATURE + bytes([VERSION]))
        self.add(start)

    def add(self, record: Record) -> None:
        """Append one record."""
        payload = msgspec.msgpack.encode(record)
        self._write(RECORD_HEADER.pack(len(payload), len(payload) ^ 0xFFFFFFFF, zlib.crc32(payload)) + payload)

    def add_samples(self, samples: Floats) -> None:
        """Append samples of shape [n], in as many records as they need."""
        for first in range(0, len(samples), MAX_RECORD_SAMPLES):
            self.add(SamplesRecord(samples[first : first + MAX_RECORD_SAMPLES].astype("<f4").tobytes()))

    @property
    def size(self) -> int:
        """The bytes that have been written."""
        return self._file.tell()

    def sync(self) -> None:
        """Flush the file to the disk."""
        os.fsync(self._file)

    def close(self) -> None:
        """Flush the file to the disk, and close it."""
        if not self._file.closed:
            with self._file:
                self.sync()

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise UserError(f"{self.path}: {error.strerror}; what was written so far is readable") from None


def safe_name(text: str) -> str:
    """Turn `text` into a file name that is valid on any system and cannot leave its folder."""
    name = re.sub(r"[^\w.+-]+", "_", text).strip("._-").encode()[:100].decode(errors="ignore")
    return f"_{name}" if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.I) else name or "unnamed"


def read_pwr(path: Path) -> Iterator[Recording]:
    """Yield a .pwr file in pieces. A half-written last record is ignored, and earlier damage is an error."""
    start, data = Start(None, None, False), bytearray()
    gaps: list[int] = []
    labels: list[tuple[int, str]] = []

    def piece() -> Recording:
        samples = np.frombuffer(data, "<f4", len(data) // 4)
        return Recording(str(path), samples, start.rate_hz, start.unit, tuple(gaps), tuple(labels), start.simulated)

    with path.open("rb") as file:
        for record in _records(file):
            if isinstance(record, SamplesRecord):
                data += record.data
            elif isinstance(record, GapRecord):
                gaps.append(len(data) // 4)
            elif isinstance(record, Label):
                labels.append((len(data) // 4, record.text))
            else:
                start = record
            if len(data) >= 4 * PIECE_SAMPLES:
                yield piece()
                data, gaps, labels = bytearray(), [], []
    yield piece()


def _records(file: BinaryIO) -> Iterator[Record]:
    if not SIGNATURE.startswith(file.read(len(SIGNATURE))):
        raise UserError("this is not a powerrt recording; give it the extension of its real format")
    if (version := int.from_bytes(file.read(1), "little")) > VERSION:
        raise UserError(f"it is in format {version}, and this powerrt reads up to {VERSION}; upgrade powerrt")
    decoder, offset = msgspec.msgpack.Decoder(Record), file.tell()
    while len(header := file.read(RECORD_HEADER.size)) == RECORD_HEADER.size:
        length, inverted, crc = RECORD_HEADER.unpack(header)
        length_ok = length ^ inverted == 0xFFFFFFFF
        payload = file.read(length if length_ok else 0)
        if not length_ok or zlib.crc32(payload) != crc:
            # A power cut can leave zeros after a half-written record.
            if any(rest.strip(b"\0") for rest in iter(lambda: file.read(1 << 20), b"")):
                raise UserError(f"it is damaged at byte {offset}; restore it, or keep its start: head -c {offset}")
            return
        yield decoder.decode(payload)
        offset += len(header) + length
