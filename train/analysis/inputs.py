"""Loads data for a model file, and tells whether the model has seen it."""

from dataclasses import replace

from msgspec import structs

from firmware_bridge import UserError
from firmware_bridge.units import same_rate
from runtime import Card
from runtime.card import ANOMALOUS, NORMAL
from runtime.watch.preprocessor import mismatch
from train.data import Dataset, Span
from train.data.leakage import are_in_sketch
from train.data.sources import NONE_HOSTILE, READING_FIELDS, Source, load_source
from train.data.splits import split
from train.models.fit import as_normal_or_not
from train.progress import log
from train.runs import last_source, resolved


def load_for(card: Card, asked: Source, device: str | None = None) -> Dataset:
    """Load labelled data that the model can read. What the options leave open comes from the last run on that data."""
    if not asked.path:
        raise UserError("name the data, with --data SOURCE")
    path = resolved(asked.path)
    before = last_source(path) or Source()
    remembered = {name: getattr(before, name) for name in READING_FIELDS if getattr(asked, name) in (None, ())}

    def hostile(data: Dataset) -> tuple[str, ...]:
        if set(data.classes) <= set(card.classes):
            return tuple(name for name in data.classes if name in card.hostile) or (NONE_HOSTILE,)
        if set(data.classes) <= set(before.classes):
            return tuple(name for name in data.classes if name in before.hostile) or (NONE_HOSTILE,)
        raise UserError(
            f"the model's classes are {', '.join(card.classes)}, and {data.name} has {', '.join(data.classes)}; "
            "name them alike, or repeat --hostile for each attack (or say --hostile none) to score hostile or not"
        )

    data = load_source(structs.replace(asked, path=path, device=device, **remembered), hostile)
    if asked.hostile and data.hostile:  # A class that the model knows as an attack need not be named again.
        data = replace(data, hostile=tuple(name for name in data.classes if name in data.hostile + card.hostile))
    log(data.describe())
    check_readable(card, data)
    return data


def check_readable(card: Card, data: Dataset) -> None:
    """Refuse data to which the runtime would give no verdict."""
    if cause := mismatch(card, data.rate_hz, data.unit):
        raise UserError(f"the model cannot read {data.name}: {cause}; check --rate and --unit, or use other data")


def samples_per_step(card: Card, data: Dataset) -> float:
    """Return the data's samples per sample of a window."""
    return 1.0 if same_rate(data.rate_hz, card.rate_hz) else data.rate_hz / card.rate_hz


def whole_spans(data: Dataset) -> list[Span]:
    """Return a span for every recording. `Dataset.spans` leaves out those of no device, which are scored too."""
    return [Span(index, 0, len(each.samples)) for index, each in enumerate(data.recordings)]


def training_overlap(card: Card, data: Dataset) -> tuple[str | None, list[Span]]:
    """Say how much of `data` the model was trained on, or None if nothing shows that. Also return the unseen spans."""
    origin, whole = card.trained_on, whole_spans(data)
    verb = "was checked and had its alarm set" if origin.adopted else "was trained"
    for laid_out in (data, replace(data, tail=card.tail, hop=card.hop)):
        if origin.digest in (laid_out.digest, as_normal_or_not(laid_out).digest):
            return f"the model {verb} on this very data", list(split(laid_out, card.window).test.spans)
    seen = are_in_sketch(data.recordings, origin.recordings)
    unseen = [span for span in whole if seen[span.recording] is False]
    if count := seen.count(True):
        return f"the model {verb} on at least {count} of these {len(whole)} recordings", unseen
    if count := seen.count(None):
        return f"the model {verb} on more recordings than its file lists, perhaps on {count} of these", unseen
    if not origin.recordings and (origin.data, origin.simulated) == (data.name, data.simulated):
        return f"the model {verb} on data of this name, which has changed since", []
    return None, whole


def knows_classes(card: Card, data: Dataset) -> bool:
    """Tell whether the model can be scored class by class, and not only on hostile or not."""
    agree = all((name in card.hostile) == (name in data.hostile) for name in data.classes)
    return agree and set(data.classes) <= set(card.classes) and card.classes != (NORMAL, ANOMALOUS)
