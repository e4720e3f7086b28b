"""Decodes the Nordic PPK2's sample stream, which is 32-bit words with no sync byte, to amperes."""

import logging
import math
import re
from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from firmware_bridge import Floats, UserError
from firmware_bridge.protocols.base import Decoded, Decoder, Dropout, Samples

RATE_HZ = 100_000
RANGES, CODES = 5, 1 << 14
NOMINAL_OHMS = (1031.64, 101.65, 10.15, 0.94, 0.043)
# What stands in for an entry that is NaN or zero. These are the values of Nordic's app, except for the square term
# GS: the app's 1 would add half to a reading of 0.5 A, where a real unit's term is 0.07.
DEFAULTS = [{"R": ohms, "GS": 0, "GI": 1, "O": 0, "S": 0, "I": 0, "UG": 1} for ohms in NOMINAL_OHMS]
MAX_AMPS = 1.5  # The PPK2 measures up to 1 A, so a word far beyond that is corrupt.
LOCK_WORDS = 8  # This many consecutive counter values show where words start.
SLICE_BYTES = 1 << 16  # Decoding this much at a time stays in the processor's cache.

FAST_WEIGHTS = (0.18 * 0.82 ** np.arange(96))[::-1].astype(np.float32)
SLOW_WEIGHTS = (0.06 * 0.94 ** np.arange(288))[::-1].astype(np.float32)


def parse_metadata(text: bytes) -> dict[str, float]:
    """Return the numeric `key: value` lines of the PPK2's metadata."""
    pairs = re.findall(rb"^(\w+): *(-?(?:nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?))\r?$", text, re.MULTILINE)
    return {key.decode(): float(value) for key, value in pairs}


def amps_table(metadata: Mapping[str, float], volts: float) -> Floats:
    """Return amperes, of shape [2**17], for each value of a word's low 17 bits: the range, then the ADC code."""
    table = np.full((8, CODES), np.nan, np.float32)
    metadata = _with_defaults(metadata)
    for index, nominal in enumerate(NOMINAL_OHMS):
        calibration = (metadata.get(f"{key}{index}", np.nan) for key in DEFAULTS[index])
        ohms, square, linear, offset, per_volt, bias, gain = calibration
        plausible = 0.5 < ohms / nominal < 2 and abs(offset) < 4096 and 0.5 < linear < 2 and 0.5 < gain < 2
        if not (plausible and abs(square) < 1e6 and abs(per_volt) + abs(bias) < 1):
            raise UserError(f"the PPK2's calibration of range {index} is missing or corrupt; check it in Nordic's app")
        x = (4 * np.arange(CODES) - offset) * (1.8 / 163840) / ohms
        amps = gain * (square * x**2 + linear * x + per_volt * volts + bias)
        table[index] = np.where(np.abs(amps) < MAX_AMPS, amps, np.nan)
    return table.ravel()


def _with_defaults(metadata: Mapping[str, float]) -> dict[str, float]:
    """Fill the entries that were never set. One that is absent was lost on the way, and stays so."""
    defaults = {f"{key}{index}": value for index, row in enumerate(DEFAULTS) for key, value in row.items()}
    unset = [name for name, value in metadata.items() if name in defaults and (math.isnan(value) or value == 0)]
    # UG is the user's own gain, which need not be set.
    if guessed := [name for name in unset if metadata[name] != defaults[name] and not name.startswith("UG")]:
        logging.warning(
            "the PPK2 has no calibration for %s; with defaults, its readings may be off", ", ".join(guessed)
        )
    return {**metadata, **{name: defaults[name] for name in unset}}


class RangeFilter:
    """This filter replaces the first three samples after a range switch with a running average.

    It follows Nordic's app, which keeps a fast and a slow exponential average. Their weights are cut off here where
    they fall below float32's precision.
    """

    def __init__(self) -> None:
        self._history = np.empty(0, np.float32)  # These samples went into the averages.
        self._ranges = np.empty(0, np.uint8)

    def apply(self, amps: Floats, ranges: NDArray[np.uint8]) -> Floats:
        """Filter `amps` in place and return it. `ranges` has each sample's range, and both have shape [n]."""
        if not len(self._history):
            self._history, self._ranges = np.full(len(SLOW_WEIGHTS), amps[0]), np.full(3, ranges[0])
        padded = np.concatenate([self._ranges, ranges])
        self._ranges = padded[-3:]
        switched = padded[1:] != padded[:-1]
        early = switched[2:] | switched[1:-1]
        replaced = np.flatnonzero(early | switched[:-2])
        top = ranges[replaced] == RANGES - 1
        left_out = top & early[replaced]
        averaged = np.concatenate([self._history, np.delete(amps, replaced[left_out]) if left_out.any() else amps])
        self._history = averaged[-len(SLOW_WEIGHTS) :].copy()
        ends = replaced - np.cumsum(left_out) + len(SLOW_WEIGHTS) + 1
        for weights, chosen in (FAST_WEIGHTS, ~top), (SLOW_WEIGHTS, top):
            if chosen.any():
                windows = sliding_window_view(averaged, len(weights))[ends[chosen] - len(weights)]
                amps[replaced[chosen]] = np.einsum("ij,j->i", windows, weights)
        return amps


class WordDecoder(Decoder):
    """This decoder converts words with an `amps_table`, and uses their 6-bit counter to stay aligned."""

    def __init__(self, table: Floats, simulated: bool = False, filtered: bool = True) -> None:
        self._table, self._simulated = table, simulated
        self._filter = RangeFilter() if filtered else None
        self._counter: int | None = None
        self._skipped: int | None = None  # The bytes skipped while realigning, or None while aligned.

    def feed(self, data: bytes) -> list[Decoded]:
        decoded: list[Decoded] = []
        for first in range(0, len(data), SLICE_BYTES):
            self._buffer += data[first : first + SLICE_BYTES]
            while self._skipped is None or self._realign(decoded):
                if self._decode(decoded):
                    break
        return decoded

    def _decode(self, decoded: list[Decoded]) -> bool:
        """Decode words while their counter counts up. Return False if it stops doing so."""
        words = np.frombuffer(self._buffer, "<u4", len(self._buffer) // 4)
        if not len(words):
            return True
        counters, ranges = (words >> 18).astype(np.uint8), (words >> 14).astype(np.uint8) & 7
        before = (int(counters[0]) - 1 if self._counter is None else self._counter) % 64
        bad = (np.diff(counters, prepend=np.uint8(before)) & 63 != 1) | (ranges >= RANGES)
        good = int(bad.argmax()) if bad.any() else len(words)
        if good:
            amps = self._table.take(words[:good] & 0x1FFFF)
            amps = self._filter.apply(amps, ranges[:good]) if self._filter else amps
            decoded.append(Samples(amps, "A", RATE_HZ, self._simulated))
            self._counter = int(counters[good - 1])
        self._buffer = self._buffer[4 * good :]
        self._skipped = None if good == len(words) else 0
        return self._skipped is None

    def _realign(self, decoded: list[Decoded]) -> bool:
        """Drop bytes until the words' counter counts up again. Return False if more bytes are needed."""
        assert self._skipped is not None
        span = 4 * LOCK_WORDS
        while len(self._buffer) >= span:
            raw = np.frombuffer(self._buffer[:1024], np.uint8)
            counters, ranges = raw[2:-1] >> 2, (raw[1:-2] >> 6) | (raw[2:-1] & 1) << 2
            follows = ((counters[4:] - counters[:-4]) & 63 == 1) & (ranges[:-4] < RANGES) & (ranges[4:] < RANGES)
            locks = np.logical_and.reduce(sliding_window_view(follows, span - 7)[:, ::4], axis=1)
            start = int(locks.argmax()) if locks.any() else len(locks)
            self._buffer, self._skipped = self._buffer[start:], self._skipped + start
            if locks.any():
                if self._skipped or self._counter is None:
                    decoded.append(Dropout("bytes were lost or damaged"))
                else:
                    lost = (int(counters[start]) - self._counter - 1) % 64
                    decoded.append(Dropout("the PPK2's counter skipped", lost))
                self._counter, self._skipped, self._filter = None, None, self._filter and RangeFilter()
                return True
        return False
