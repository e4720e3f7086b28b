"""The card: all that a model file says about itself."""

import msgspec
import numpy as np
from msgspec import Struct

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats

FORMAT = 1
METADATA_KEY = "powerrt"


class Origin(Struct, frozen=True):
    data: str
    digest: str
    simulated: bool
    seed: int
    windows: int


class TrainingRange(Struct, frozen=True):
    """The extremes of the training windows."""

    level: tuple[float, float]
    spread: tuple[float, float]
    longest_flat: int  # samples


class AlarmSettings(Struct, frozen=True):
    """Each window adds its clipped log-odds of being hostile, less the allowance, to the evidence."""

    threshold: float
    clip: float
    allowance: float
    false_alarms_a_day: float  # the budget that the threshold was set for
    normal_seconds: float  # how much held-out normal data it rests on


class KnownAnswer(Struct, frozen=True):
    """A made-up window, so that the file stays small and gives none of its training data away."""

    seed: int
    level: float
    spread: float
    probabilities: tuple[float, ...] = ()

    def window(self, length: int) -> Floats:
        noise = np.random.RandomState(self.seed).standard_normal(length)  # NumPy keeps this generator frozen
        swing = np.sin(np.arange(length) / (1.0 + self.seed))
        return (self.level + self.spread * (0.7 * noise + swing)).astype(np.float32)


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: str
    classes: tuple[str, ...]
    hostile: tuple[str, ...]
    window: int
    tail: int  # the last samples of a window, which its label is about; usually all
    rate_hz: float
    unit: str | None
    trained_on: Origin
    familiar: TrainingRange
    normal: dict[str, tuple[float, float, float]] = {}  # trait: its low, typical and high value in normal windows
    alarm: AlarmSettings | None = None
    accuracy: dict[str, float] = {}  # by held-out part
    target: str = "cpu"
    precision: str = "float32"
    layers: dict[str, str] = {}  # precision by layer
    compression: str | None = None
    known_answers: tuple[KnownAnswer, ...] = ()
    tolerance: float = 0.0

    def describe(self) -> str:
        simulated = "simulated data" if self.trained_on.simulated else self.trained_on.data
        return f"{self.model}, {self.precision}, {self.window} samples at {self.rate_hz:g} Hz, trained on {simulated}"


class _Version(Struct):
    format: int


def read_card(text: str | bytes, name: object) -> Card:
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise UserError(f"{name} has format {version} and this powerrt reads up to {FORMAT}; upgrade powerrt")
        return msgspec.json.decode(text, type=Card)
    except msgspec.DecodeError as error:
        raise UserError(f"the card of {name} is damaged ({error}); make it again") from None
