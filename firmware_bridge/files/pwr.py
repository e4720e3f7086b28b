"""Our own recording format: a signature, a version, then checked records that are only ever appended."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats, Recording

SUFFIX = ".pwr"
SIGNATURE = b"powerrt\n"
VERSION = 1
PREFIX = struct.Struct("<III")  # length, the length inverted, CRC-32 of the payload
RECORD_SAMPLES = 1 << 20


class Start(msgspec.Struct, tag="start", frozen=True):
    rate_hz: float | None
    unit: str | None
    simulated: bool


class SamplesRecord(msgspec.Struct, tag="samples"):
    data: bytes  # float32, little-endian


class GapRecord(msgspec.Struct, tag="gap"):
    pass


class Label(msgspec.Struct, tag="label"):
    text: str


Record = Start | SamplesRecord | GapRecord | Label


class Writer:
    """A new file. What `add` returns from is with the operating system, and so outlives a kill."""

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
        payload = msgspec.msgpack.encode(record)
        self._write(PREFIX.pack(len(payload), len(payload) ^ 0xFFFFFFFF, zlib.crc32(payload)) + payload)

    def add_samples(self, samples: Floats) -> None:
        for first in range(0, len(samples), RECORD_SAMPLES):
            self.add(SamplesRecord(samples[first : first + RECORD_SAMPLES].astype("<f4").tobytes()))

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self) -> None:
        with self._file:
            self.sync()

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise UserError(f"{self.path}: {error.strerror}; what was written so far is readable") from None


def safe_name(text: str) -> str:
    """`text` as a file name that stays inside its folder, on any system."""
    name = re.sub(r"[^\w.+-]+", "_", text).strip("._-").encode()[:100].decode(errors="ignore")
    return f"_{name}" if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.I) else name or "unnamed"


def read_pwr(path: Path) -> Recording:
    start, length = Start(None, None, False), 0
    chunks, gaps, labels = [], set(), {}
    for record in _records(path.read_bytes()):
        if isinstance(record, SamplesRecord):
            chunks.append(record.data)
            length += len(record.data) // 4
        elif isinstance(record, GapRecord):
            gaps.add(length)
        elif isinstance(record, Label):
            labels[length] = record.text
        else:
            start = record
    samples = np.frombuffer(bytearray().join(chunks), "<f4")
    inner_gaps = tuple(sorted(gaps - {0, length}))
    runs = tuple(run for run in labels.items() if run[0] < length)
    return Recording(str(path), samples, start.rate_hz, start.unit, inner_gaps, runs, start.simulated)


def _records(data: bytes) -> Iterator[Record]:
    if not SIGNATURE.startswith(data[: len(SIGNATURE)]):
        raise UserError("this is not a powerrt recording; give it the ending of its real format")
    at = len(SIGNATURE) + 1
    if len(data) >= at and data[at - 1] > VERSION:
        raise UserError(f"it is in format {data[at - 1]}, and this powerrt reads up to {VERSION}; upgrade powerrt")
    decoder = msgspec.msgpack.Decoder(Record)
    while at + PREFIX.size <= len(data):
        length, inverted, crc = PREFIX.unpack_from(data, at)
        sound = length ^ inverted == 0xFFFFFFFF
        end = at + PREFIX.size + (length if sound else 0)
        payload = data[at + PREFIX.size : end]
        if not sound or zlib.crc32(payload) != crc:
            if data[end:].strip(b"\0"):  # a power cut can leave zeros after a torn record
                raise UserError(f"it is damaged at byte {at}; restore it, or keep its start with: head -c {at}")
            return
        yield decoder.decode(payload)
        at = end
