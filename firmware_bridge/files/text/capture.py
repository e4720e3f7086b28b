"""Reads text that was saved from a port and states its own rate or gaps, with the port's decoder."""

import re
from collections.abc import Iterator
from pathlib import Path

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files.text.delimited import ARDUINO_STAMP
from firmware_bridge.protocols.autodetect import AutodetectDecoder
from firmware_bridge.protocols.base import Samples
from firmware_bridge.protocols.smartpower3 import SmartPower3Decoder
from firmware_bridge.units import same_rate

ANNOUNCEMENT = re.compile(r"# powerrt (rate_hz=|unit=|gap)")


def is_capture(head: str) -> bool:
    """Tell whether the text is a SmartPower3's, or has a sketch's announcements."""
    return bool(ANNOUNCEMENT.search(head)) or SmartPower3Decoder().recognises(head[:2000].encode())


def read_capture(path: Path, blocks: Iterator[str], head: str, settings: Settings) -> Iterator[Recording]:
    """Yield the samples in pieces. The first announcements in `head` hold for the lines before them too."""
    decoder = AutodetectDecoder(settings)
    for announcement in reversed(re.findall(r"# powerrt (?:rate_hz|unit)=.*\n", head)):
        decoder.feed(announcement.encode())
    gaps: tuple[int, ...] = ()
    first: Samples | None = None
    for chunk in (chunk for block in blocks for chunk in decoder.feed(ARDUINO_STAMP.sub("", block).encode())):
        if isinstance(chunk, Samples):
            first = first or chunk
            if chunk.unit != first.unit or not same_rate(chunk.rate_hz or 1, first.rate_hz or 1):
                raise UserError("its rate or its unit changes on the way; split it there")
            yield Recording(str(path), chunk.samples, chunk.rate_hz, chunk.unit, gaps, simulated=chunk.simulated)
        gaps = () if isinstance(chunk, Samples) else (0,)
    if decoder.question and not first:
        raise decoder.question
