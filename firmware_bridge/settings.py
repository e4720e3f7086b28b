"""The options of a port or a file."""

import math
from dataclasses import dataclass

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from firmware_bridge.units import parse_unit

SUPPLIES = ("ampere", "source")
MAX_HOLD_SECONDS = 1_000_000


@dataclass(frozen=True)
class Settings:
    """Settings hold what the user stated about a source. A field that is None is detected or measured instead.

    `volts` is the device's supply voltage, which turns a current into power. `supply` makes a PPK2 switch the device
    on, in that mode and at `volts`. `scale` is a board's correction factor, or -1 for a sensor that is wired backwards,
    and `offset` is added after it, in W or A. `dtr=False` holds DTR and RTS low, for boards that they would reset.
    Each of `where` is NAME=VALUE, which a row must have. `hold` is the most seconds for which a reading is repeated on
    a grid, or 0 to take each reading as one sample.
    """

    protocol: str | None = None
    baud: int | None = None
    rate_hz: float | None = None
    column: str | None = None
    unit: str | None = None
    volts: float | None = None
    supply: str | None = None
    scale: float | None = None
    dtr: bool | None = None
    offset: float | None = None
    time_column: str | None = None
    label_column: str | None = None
    where: tuple[str, ...] = ()
    hold: float | None = None

    def __post_init__(self) -> None:
        for option, value in ("--baud", self.baud), ("--rate", self.rate_hz), ("--volts", self.volts):
            if value is not None and not 0 < value < math.inf:
                raise UserError(f"{option} is {value:g}; give a number above 0")
        if self.scale is not None and not 0 < abs(self.scale) < math.inf:
            raise UserError(f"--scale is {self.scale:g}; give a factor other than 0")
        if not math.isfinite(self.offset or 0):
            raise UserError(f"--offset is {self.offset:g}; give a finite number")
        if not 0 <= (self.hold or 0) <= MAX_HOLD_SECONDS:
            raise UserError(f"--hold is {self.hold:g}; give up to {MAX_HOLD_SECONDS} seconds, or 0 to hold nothing")
        if len(self.conditions) < len(self.where) or "" in self.conditions:
            raise UserError(f"--where is {' and '.join(map(repr, self.where))}; give NAME=VALUE, once for each name")
        if self.unit is not None:
            parse_unit(self.unit)
        if self.supply not in (None, *SUPPLIES):
            raise UserError(f"no supply mode {self.supply!r}; choose from {', '.join(SUPPLIES)}")
        if self.supply and not 0.8 <= (self.volts or 0) <= 5:
            raise UserError("--supply needs the device's voltage; give --volts between 0.8 and 5")

    @property
    def conditions(self) -> dict[str, str]:
        """The value that --where asks for, by name."""
        return {name.strip(): value.strip() for name, has, value in (each.partition("=") for each in self.where) if has}

    @property
    def row_options(self) -> list[str]:
        """The options that were given, of those that need rows with several fields."""
        options = {"--time-column": self.time_column, "--label-column": self.label_column, "--where": self.where}
        return [name for name, value in (options | {"--hold": self.hold}).items() if value]

    def corrected(self, samples: Floats) -> Floats:
        """Return `samples` times the scale, plus the offset."""
        if self.scale or self.offset:
            return samples * np.float32(self.scale or 1) + np.float32(self.offset or 0)
        return samples
