"""Reads a text file, in any usual encoding and perhaps compressed, as blocks of whole lines."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from firmware_bridge import UserError

GZIP = ".gz"
BLOCK_CHARACTERS = 1 << 18
MAX_LINE = 1 << 20  # A row of 7500 doubles takes a fifth of this many characters.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "latin_1"]  # Among all others, a lone µ could be anything.
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods start with the first, and .xls with the second.
NOT_ASCII = bytes(range(128, 256))


def text_blocks(path: Path) -> Iterator[str]:
    """Yield the text in blocks, each of which ends with a line feed."""
    from charset_normalizer import from_bytes  # Only text files pay for its import.

    opener = gzip.open if path.suffix.lower() == GZIP else open
    try:
        with opener(path, "rb") as file:
            head = file.read(1 << 16).rstrip(NOT_ASCII)  # The cut must not split a character.
        if head.startswith(WORKBOOKS):
            raise UserError(f"{path} is a workbook or a ZIP archive; save its sheet as CSV, or unpack it")
        if not (match := from_bytes(head, cp_isolation=ENCODINGS, threshold=10, preemptive_behaviour=False).best()):
            raise UserError(f"{path} is not text; save it as CSV in UTF-8")
        with opener(path, "rt", encoding=match.encoding, errors="replace") as text:
            while block := text.read(BLOCK_CHARACTERS):
                if len(rest := text.readline(MAX_LINE)) + len(block.rpartition("\n")[2]) >= MAX_LINE:
                    raise UserError(f"{path} has a line of over {MAX_LINE:,} characters; put one sample on each line")
                yield (block + rest).replace("\ufeff", "").removesuffix("\n") + "\n"
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is not a whole gzip file; compress or download it again") from None


def lines_of(block: str) -> list[str]:
    """Return the lines of `block` that are not blank, without their line feeds."""
    return [line for line in block.split("\n") if line and not line.isspace()]
