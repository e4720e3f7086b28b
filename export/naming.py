"""Chooses a model file's default name, which never replaces a model of other data."""

from collections.abc import Iterator
from pathlib import Path

from export.options import ExportOptions
from export.targets import DEFAULT_TARGET
from firmware_bridge import UserError
from firmware_bridge.files import safe_name
from runtime import Card
from runtime.atomic import numbered
from runtime.model import MODELS
from runtime.model_file import read_model_file
from train.runs import data_paths, short_name

SHORT_NAMES = {"float32": "float", "float16": "fp16", "int8": "int8"}


def default_path(card: Card, options: ExportOptions) -> Path:
    """Return models/MODEL[.small].PRECISION[.TARGET].onnx, with the data's name after MODEL if other data has that."""
    return next(path for path in _candidates(card, options) if not path.exists() or _is_same_origin(path, card))


def _candidates(card: Card, options: ExportOptions) -> Iterator[Path]:
    size = ".small" if options.compress else ""
    target = "" if options.target == DEFAULT_TARGET else f".{options.target}"
    ending = f"{size}.{SHORT_NAMES[options.precision]}{target}.onnx"
    yield MODELS / f"{short_name(card.model)}{ending}"
    for origin in numbered(Path(safe_name(card.trained_on.data))):
        yield MODELS / f"{short_name(card.model)}.{origin}{ending}"


def _is_same_origin(path: Path, card: Card) -> bool:
    """Tell whether the file is of the same model, data and device, which may have gained recordings since."""
    try:
        other = read_model_file(path).card
    except UserError:
        return False
    if other.model != card.model and not other.compression:  # A distilled file names its student.
        return False
    if (other.trained_on.data, other.trained_on.simulated) != (card.trained_on.data, card.trained_on.simulated):
        return False
    # Two folders can have the same name, and only the runs know which one a file is from. In doubt, both are kept.
    return other.trained_on.digest == card.trained_on.digest or bool(data_paths(card) & data_paths(other))
