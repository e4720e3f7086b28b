"""What the user can state about a port. Whatever is None is recognised, announced or measured."""

import math
from dataclasses import dataclass

from firmware_bridge.errors import UserError
from firmware_bridge.units import parse_unit

SUPPLIES = ("ampere", "source")


@dataclass(frozen=True)
class Settings:
    protocol: str | None = None
    baud: int | None = None
    rate_hz: float | None = None
    column: str | None = None
    unit: str | None = None
    volts: float | None = None  # the device's supply voltage, which turns a current into power
    supply: str | None = None  # PPK2 only: switch the device on, in this mode and at `volts`
    scale: float | None = None  # a board's correction factor; -1 for a sensor that is wired backwards
    dtr: bool | None = None  # False holds DTR and RTS low, for boards that reset on them

    def __post_init__(self) -> None:
        for option, value in ("--baud", self.baud), ("--rate", self.rate_hz), ("--volts", self.volts):
            if value is not None and not 0 < value < math.inf:
                raise UserError(f"{option} is {value:g}; give a number above 0")
        if self.scale is not None and not 0 < abs(self.scale) < math.inf:
            raise UserError(f"--scale is {self.scale:g}; give a factor other than 0")
        if self.unit is not None:
            parse_unit(self.unit)
        if self.supply not in (None, *SUPPLIES):
            raise UserError(f"no supply mode {self.supply!r}; choose from {', '.join(SUPPLIES)}")
        if self.supply and not 0.8 <= (self.volts or 0) <= 5:
            raise UserError("--supply needs the device's voltage; give --volts between 0.8 and 5")
