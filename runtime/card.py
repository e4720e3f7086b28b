"""The model card: the metadata in which a model file describes itself."""

import msgspec
import numpy as np
from msgspec import Struct, field

from firmware_bridge import Floats, UserError

FORMAT = 1
METADATA_KEY = "powerrt"
NORMAL, ANOMALOUS = "normal", "anomalous"  # The classes of a model that learns from normal windows alone.


class Origin(Struct, frozen=True):
    """The data that a model was trained on."""

    data: str
    digest: str
    simulated: bool
    seed: int
    windows: int


class TrainingRange(Struct, frozen=True):
    """The lowest and highest mean and standard deviation of the training windows, and their longest flat stretch."""

    level: tuple[float, float]
    std: tuple[float, float] = field(name="spread")
    longest_flat: int  # samples


class AlarmSettings(Struct, frozen=True):
    """The CUSUM test's parameters. Each window adds its clipped log-odds of being hostile, less the allowance."""

    threshold: float
    clip: float
    allowance: float
    false_alarms_per_day: float = field(name="false_alarms_a_day")  # The threshold was set for this budget.
    normal_seconds: float  # The threshold rests on this much held-out normal data.


class KnownAnswer(Struct, frozen=True):
    """A self-test. Its window is synthetic, so the file stays small and reveals no training data."""

    seed: int
    level: float
    std: float = field(name="spread")
    probabilities: tuple[float, ...] = ()

    def window(self, length: int) -> Floats:
        """Generate the window, of shape [length]."""
        noise = np.random.RandomState(self.seed).standard_normal(length)  # NumPy never changes this generator.
        swing = np.sin(np.arange(length) / (1.0 + self.seed))
        return (self.level + self.std * (0.7 * noise + swing)).astype(np.float32)


class Card(Struct, frozen=True, kw_only=True):
    """Everything that the runtime needs besides the graph. docs/export.md describes the stored keys."""

    format: int = FORMAT
    model: str
    classes: tuple[str, ...]
    hostile: tuple[str, ...]
    window: int
    tail: int  # A window's label is about this many of its last samples, usually all.
    rate_hz: float
    unit: str | None
    trained_on: Origin
    training_range: TrainingRange = field(name="familiar")
    normal: dict[str, tuple[float, float, float]] = {}  # Each summary statistic's low, median and high value.
    alarm: AlarmSettings | None = None
    accuracy: dict[str, float] = {}  # The key is the held-out part.
    target: str = "cpu"
    precision: str = "float32"
    layers: dict[str, str] = {}  # Each layer's precision.
    compression: str | None = None
    known_answers: tuple[KnownAnswer, ...] = ()
    tolerance: float = 0.0

    def describe(self) -> str:
        """Return one line that names the model, its precision, its input and its training data."""
        data = "simulated data" if self.trained_on.simulated else self.trained_on.data
        return f"{self.model}, {self.precision}, {self.window} samples at {self.rate_hz:g} Hz, trained on {data}"


class _Version(Struct):
    format: int


def read_card(text: str | bytes, name: object) -> Card:
    """Parse a card's JSON. `name` is what an error calls its file."""
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise UserError(f"{name} has format {version} and this powerrt reads up to {FORMAT}; upgrade powerrt")
        return msgspec.json.decode(text, type=Card)
    except msgspec.DecodeError as error:
        raise UserError(f"the card of {name} is damaged ({error}); make it again") from None
