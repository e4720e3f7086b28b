"""Units of power and current, and comparisons of sample rates."""

from firmware_bridge.errors import UserError

PREFIXES = {"k": 1e3, "": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}
UNITS = {prefix + base: (base, scale) for base in "WA" for prefix, scale in PREFIXES.items()}
RATE_TOLERANCE = 0.05
GAP_PERIODS = 0.75  # A delay of this many sample periods means that a sample is missing.


def parse_unit(text: str) -> tuple[str, float]:
    """Return the base unit of `text` and the factor that converts to it: "mW" gives ("W", 0.001)."""
    wanted = text.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    for name, conversion in UNITS.items():
        if name.casefold() == wanted:
            return conversion
    raise UserError(f"unknown unit {text!r}; use one of {', '.join(UNITS)}")


def tidy_rate(rate_hz: float, precision: float) -> float:
    """Return the roundest rate within the fraction `precision` of `rate_hz`, so that two measurements agree."""
    roundings = (float(f"{rate_hz:.{digits}g}") for digits in range(1, 18))
    return next(rounded for rounded in roundings if abs(rounded / rate_hz - 1) <= precision)


def same_rate(first: float, second: float) -> bool:
    """Tell whether two rates are within 5% of each other."""
    return abs(first / second - 1) <= RATE_TOLERANCE
