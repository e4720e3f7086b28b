"""Reads a recording from a text file: blocks of text become a table, then readings, then evenly spaced samples."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files.text.blocks import text_blocks
from firmware_bridge.files.text.capture import is_capture, read_capture
from firmware_bridge.files.text.delimited import read_table
from firmware_bridge.files.text.logs import is_log, read_log
from firmware_bridge.files.text.readings import read_readings
from firmware_bridge.files.text.timing import timed_pieces
from firmware_bridge.parsing import column_names
from firmware_bridge.units import tidy_rate

JSON_DOCUMENT = re.compile(r"\s*(\[[\s\[]*\{|\{\s*\n)")
INCREMENT = re.compile(r"Increment \(([1-9](?:\.\d+)?e[-+]\d\d)\)")  # A Rigol has its period in the row of units.


def read_text(path: Path, settings: Settings) -> Iterator[Recording]:
    """Yield a text file's samples in pieces. A clock gives the rate and the gaps, and a label column the labels."""
    blocks = text_blocks(path)
    head = next(blocks, "")
    blocks = chain([head], blocks)
    if JSON_DOCUMENT.match(head):
        raise UserError("it is one JSON document; put each reading on a line of its own, as `jq -c '.[]'` does")
    if is_capture(head) and not _needs_table(head, settings):
        return read_capture(path, blocks, head, settings)
    table, column = read_log(path, blocks, settings) if is_log(head) else (read_table(path, blocks), settings.column)
    pieces = timed_pieces(path, *read_readings(table, settings, column), settings)
    if increment := INCREMENT.fullmatch(table.header[-1]):
        return (replace(piece, rate_hz=tidy_rate(1 / float(increment[1]), 1e-6)) for piece in pieces)
    return pieces


def _needs_table(head: str, settings: Settings) -> bool:
    """Tell whether there are labels or times to read, of which a port's decoder knows nothing."""
    has_labels = any(map(column_names.is_label, set(re.split(r'[,;|\t\n":=]', head[:2000]))))
    return has_labels or bool(settings.label_column or settings.time_column or settings.hold)
