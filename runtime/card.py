"""The model card: the metadata in which a model file describes itself."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from firmware_bridge import Floats, UserError

FORMAT = 1
METADATA_KEY = "powerrt"
NORMAL, ANOMALOUS = "normal", "anomalous"  # The classes of a model that learns from normal windows alone.
MIN_WINDOW, MAX_WINDOW = 16, 65_536

NotNegative = Annotated[float, Meta(ge=0)]
Length = Annotated[int, Meta(ge=MIN_WINDOW, le=MAX_WINDOW)]


class Origin(Struct, frozen=True):
    """The data that a model was trained on."""

    data: str
    digest: str
    simulated: bool
    seed: int
    windows: int
    epochs: int | None = None  # Of a network.
    recordings: bytes = b""  # Short hashes of those that were trained or validated on, by which they are known again.
    adopted: bool = False  # The model was made elsewhere, and this data only set its alarm and its familiar range.


class TrainingRange(Struct, frozen=True):
    """The lowest and highest mean and standard deviation of the training windows, and their longest flat stretch."""

    level: tuple[float, float]
    std: tuple[NotNegative, NotNegative] = field(name="spread")
    longest_flat: Annotated[int, Meta(ge=0)]  # samples


class AlarmSettings(Struct, frozen=True):
    """The CUSUM test's parameters. Each window adds its clipped log-odds of being hostile, less the allowance."""

    threshold: Annotated[float, Meta(gt=0, le=1e8)]
    clip: Annotated[float, Meta(ge=1, le=100)]
    allowance: Annotated[float, Meta(ge=-100)]
    false_alarms_per_day: float = field(name="false_alarms_a_day")  # The threshold was set for this budget.
    normal_seconds: float  # The threshold rests on this much held-out normal data.


class KnownAnswer(Struct, frozen=True):
    """A self-test. Its window is synthetic, so the file stays small and reveals no training data."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    level: float
    std: float = field(name="spread")
    probabilities: tuple[float, ...] = ()

    def window(self, length: int) -> Floats:
        """Generate the window, of shape [length]."""
        noise = np.random.RandomState(self.seed).standard_normal(length)  # NumPy never changes this generator.
        swing = np.sin(np.arange(length) / (1.0 + self.seed))
        return (self.level + self.std * (0.7 * noise + swing)).astype(np.float32)


class NormalState(Struct, frozen=True):
    """One way in which a device behaves normally. A second sensor is calibrated against it."""

    name: str
    level: float
    level_std: NotNegative  # Between windows.
    bands: tuple[float, ...]  # The logarithm of the activity in each frequency band.
    band_stds: tuple[NotNegative, ...]


class Card(Struct, frozen=True, kw_only=True):
    """Everything that the runtime needs besides the graph. docs/export.md describes the stored keys."""

    format: Annotated[int, Meta(ge=1)] = FORMAT
    model: str
    for_slow_plug: bool = False  # The model's variant for slow plugs was fitted.
    classes: tuple[str, ...]
    hostile: tuple[str, ...]
    window: Length
    tail: Length  # A window's label is about this many of its last samples, usually all.
    hop: Annotated[int, Meta(ge=1, le=MAX_WINDOW)] | None = None  # By default the tail.
    rate_hz: Annotated[float, Meta(ge=1e-6, le=1e9)]
    unit: Annotated[str, Meta(pattern="^[WA]$")] | None
    trained_on: Origin
    training_range: TrainingRange = field(name="familiar")
    normal: dict[str, tuple[float, float, float]] = {}  # Each summary statistic's low, median and high value.
    states: Annotated[tuple[NormalState, ...], Meta(max_length=256)] = ()
    alarm: AlarmSettings | None = None
    accuracy: dict[str, float] = {}  # The key is the held-out part.
    target: str = "cpu"
    precision: str = "float32"
    layers: dict[str, str] = {}  # Each layer's precision.
    window_bits: Literal[16, 32] = 32  # A detector in C holds each sample in so many.
    compression: str | None = None
    notes: tuple[str, ...] = ()  # What a user should know about this model, such as the credit for a pretrained part.
    known_answers: Annotated[tuple[KnownAnswer, ...], Meta(max_length=64)] = ()
    tolerance: Annotated[float, Meta(ge=0, le=0.25)] = 0.0
    is_foreign: bool = False  # The graph, or a part of it, comes from an exporter other than powerrt's.

    @property
    def default_hop(self) -> int:
        """The samples from one window's start to the next, unless the user chooses another number."""
        return self.hop or self.tail

    def describe(self) -> str:
        """Return one line that names the model, its precision, its input and its training data."""
        data = "simulated data" if self.trained_on.simulated else self.trained_on.data
        origin = f"made elsewhere and checked on {data}" if self.trained_on.adopted else f"trained on {data}"
        return f"{self.model}, {self.precision}, {self.window} samples at {self.rate_hz:g} Hz, {origin}"

    def layers_by_precision(self) -> list[str]:
        """Return a line for each precision, which names its layers."""
        kinds = {kind: [name for name, own in self.layers.items() if own == kind] for kind in self.layers.values()}
        return [f"{kind}: {', '.join(names)}" for kind, names in kinds.items()]


class _Version(Struct):
    format: int


def read_card(text: str | bytes, name: object, remedy: str = "make it again") -> Card:
    """Parse and check a card's JSON. `name` is what an error calls its file."""
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise UserError(f"{name} has format {version} and this powerrt reads up to {FORMAT}; upgrade powerrt")
        card = msgspec.json.decode(text, type=Card)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"the card of {name} is damaged ({error}); {remedy}") from None
    if fault := _fault(card):
        raise UserError(f"the card of {name} is damaged ({fault}); {remedy}")
    return card


def _fault(card: Card) -> str | None:
    """Return what makes a card unusable although each of its fields is valid alone, or None."""
    classes, seen = set(card.classes), card.training_range
    if len(classes) < max(len(card.classes), 2) or not set(card.hostile) < classes:
        return "it needs two or more different classes, some of which are not hostile"
    if not card.default_hop <= card.tail <= card.window:
        return "its tail is longer than its window, or its hop is longer than its tail"
    if seen.level[0] > seen.level[1] or seen.std[0] > seen.std[1]:
        return "its familiar range is upside down"
    if not card.alarm or card.alarm.allowance >= card.alarm.clip:
        return "it has no alarm settings with which an alarm could be raised"
    if any(len(known.probabilities) != len(classes) for known in card.known_answers):
        return "a known answer does not have one probability per class"
    return None
