"""Stores fitted models as runs, keyed by data, window, seed and recipe."""

import dataclasses
import io
import json
import re
import time
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np
import onnx
from filelock import FileLock
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from firmware_bridge import UserError
from firmware_bridge.files import safe_name
from firmware_bridge.text import valid_unicode
from firmware_bridge.units import same_rate
from runtime import Card
from runtime.atomic import write_atomic
from runtime.card import read_card
from train.data import Dataset, Split
from train.data.sources import READING_FIELDS, SIMULATED, Source, load_source
from train.evaluation.describe import with_held_out_results
from train.models import MODELS, ModelSpec, card_name, spec_of
from train.models.estimator import EstimatorHead
from train.models.fit import EPOCHS, fit, prepare, recipe_key
from train.models.fitted import FittedModel
from train.models.layout import lay_out
from train.models.own.graph import ForeignGraph
from train.progress import log

RUNS = Path("runs")
SEED = 42
HEAD_KEYS = "head keys"  # This entry of the weights lists those of the head. Without it, both parts get them all.


def load_or_train(
    name: str, source: Source, data: Dataset, window: int | None, seed: int | None, epochs: int | None = None
) -> tuple[FittedModel, Split]:
    """Return the run with these settings on this very data, and its split. It is trained now if there is none."""
    laid_out, seed = lay_out(data, spec_of(name, data, window), window), SEED if seed is None else seed
    spec = spec_of(name, data, window := laid_out.default_window)
    split, epochs = prepare(laid_out, window, spec.normal_only), (spec.encoder.has_epochs and epochs) or EPOCHS
    origin = f"simulated-{data.digest[:10]}" if data.simulated else data.digest[:10]
    folder = RUNS / f"{short_name(card_name(name))}-{origin}-w{window}-s{seed}-r{recipe_key(spec, epochs)}"
    with locked(folder.name):  # Another command that wants this run waits here, and then takes it.
        if folder.exists():
            log(f"Taking the run {folder}")
            model = read_run(folder, spec)
            # This makes it the newest run, and follows the data if that has moved.
            write_atomic(folder / "source.json", _encode_source(source))
            return model, split
        log(f"Training {name} on {data.name}: {len(split.train):,} windows of {window} samples")
        began = time.perf_counter()
        model = fit(name, split, seed, epochs, spec)
        model = dataclasses.replace(model, card=with_held_out_results(model, split))
        write_run(folder, model, source)
    log(f"Wrote the run {folder} in {time.perf_counter() - began:.1f} s")
    return model, split


def check_epochs(names: list[str], data: Dataset, window: int | None, epochs: int | None) -> None:
    """Refuse `--epochs` if none of the named models is a network."""
    if epochs and not any(spec_of(name, data, window).encoder.has_epochs for name in names):
        raise UserError(f"--epochs has no effect on {card_name(names[0])}, which is no network; leave it out")


def short_name(model: str) -> str:
    """Return a card's name for its model as the start of a file's name: "tcn" for tcn.py:tcn or for tcn.onnx."""
    return safe_name("-".join(dict.fromkeys(re.sub(r"(?i)\.onnx$", "", model).split(".py:"))))


def locked(name: str) -> FileLock:
    """Return a lock that commands in the same working folder share."""
    (RUNS / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(RUNS / ".locks" / name)


def data_paths(card: Card) -> set[str]:
    """Return where the runs say that the data of `card` is. A card itself never names a path."""
    return {source.path for source, run in _earlier_runs() if run and run.trained_on.digest == card.trained_on.digest}


def source_of(card: Card) -> Source:
    """Return the data that the model of `card` was trained on, as the newest of its runs remembers that."""
    for source, run in _earlier_runs():
        if run and run.trained_on.digest == card.trained_on.digest:
            return source
    if card.trained_on.data == SIMULATED:
        return Source()
    raise UserError(f"no run in {RUNS.absolute()} has the model's training data; export it there again")


def resolved(path: str) -> str:
    """Return the one spelling of a source's path by which runs are matched."""
    return path if path in ("", SIMULATED) else str(Path(path).resolve())


def last_source(path: str) -> Source | None:
    """Return how the newest run on the data at `path` read it."""
    return next((source for source, _ in _earlier_runs() if source.path == path), None)


def resolve_source(
    asked: Source, device: str | None = None, model: str | None = None
) -> tuple[Source, Dataset, Card | None]:
    """Load the data that a command means. Options that it omits come from the newest run on that data, if they fit.

    The card is that run's, if its window and seed can serve for `model`.
    """
    path = resolved(asked.path)
    earlier = [(source, card) for source, card in _earlier_runs() if path in ("", source.path)]
    of_model = [(source, card) for source, card in earlier if card and card.model == model]
    before, card = (*of_model, *earlier, (Source(), None))[0]
    device = valid_unicode(device) if device else None if path else before.device
    source = replace(asked, path=path or before.path, device=device, hostile=asked.hostile or before.hostile)
    remembered = {name: getattr(before, name) for name in READING_FIELDS if getattr(asked, name) in (None, ())}
    as_asked, source = replace(source, hostile=asked.hostile), replace(source, **remembered)
    try:
        data = load_source(source)
    except UserError:
        if source == as_asked:
            raise
        data = load_source(source := as_asked)
    if source.hostile and not asked.hostile and not set(data.classes) <= set(before.classes):
        raise UserError(f"the classes of {data.name} are now {', '.join(data.classes)}; say again which are --hostile")
    log(data.describe())
    is_reusable = card and card.model == model and device == before.device and same_rate(card.rate_hz, data.rate_hz)
    return replace(source, classes=data.classes), data, card if is_reusable else None


def write_run(folder: Path, model: FittedModel, source: Source) -> None:
    """Write a run as a new folder."""
    weights = io.BytesIO()
    owners = {HEAD_KEYS: np.array(list(model.head.weights), str)}
    np.savez(weights, allow_pickle=False, **(model.encoder.weights | model.head.weights | owners))
    files = {
        "card.json": msgspec.json.format(msgspec.json.encode(model.card)),
        "weights.npz": weights.getvalue(),
        "source.json": _encode_source(source),  # It is kept out of the card, so that no model file names a path.
    }
    read_card(files["card.json"], "the new model")  # A run that could not be read again is not written.
    for name, part in ("encoder.onnx", model.encoder), ("head.onnx", model.head):
        if isinstance(part, ForeignGraph | EstimatorHead):
            files[name] = part.converted.SerializeToString()
    write_atomic(folder, files)


def read_run(folder: Path, spec: ModelSpec | None = None) -> FittedModel:
    """Read a run's arrays back into the parts of `spec`, by default those that the table of models gives for it."""
    remedy = "delete it, and it will be trained again"
    card = read_card((folder / "card.json").read_bytes(), f"the run {folder}", remedy)
    try:
        encoder, head = (spec or MODELS[card.model]).parts(card.for_slow_plug)
        weights = dict(np.load(folder / "weights.npz"))
        own = {key: weights[key] for key in weights.pop(HEAD_KEYS)} if HEAD_KEYS in weights else weights
        head = dataclasses.replace(head, weights=own)
        if isinstance(encoder, ForeignGraph):
            encoder = dataclasses.replace(
                encoder, converted=onnx.load_from_string((folder / "encoder.onnx").read_bytes())
            )
        if isinstance(head, EstimatorHead):
            head = dataclasses.replace(head, converted=onnx.load_from_string((folder / "head.onnx").read_bytes()))
    except (OSError, KeyError, ValueError, EOFError, BadZipFile, DecodeError):
        raise UserError(f"the run {folder} is damaged; {remedy}") from None
    return FittedModel(card, dataclasses.replace(encoder, weights=weights), head)


def _encode_source(source: Source) -> bytes:
    """Data in the working folder is named from there, so that it can move together with the runs."""
    if source.path != SIMULATED and (path := Path(source.path)).is_relative_to(here := Path.cwd().resolve()):
        source = replace(source, path=f"./{path.relative_to(here)}")
    # Unlike msgspec's JSON, the standard library's can hold a path that is not valid UTF-8.
    return json.dumps(msgspec.to_builtins(source)).encode()


def _earlier_runs() -> list[tuple[Source, Card | None]]:
    """Return the runs, newest first. A damaged run is an error only for the command that needs its weights."""
    runs = []
    for file in sorted(RUNS.glob("*/source.json"), key=lambda file: -file.stat().st_mtime_ns):
        try:
            source, card = msgspec.convert(json.loads(file.read_bytes()), Source), None
        except (OSError, ValueError, msgspec.ValidationError):
            log(f"The run {file.parent} is damaged, so the data that it was trained on is not remembered")
            continue
        with suppress(OSError, UserError):
            card = read_card(file.with_name("card.json").read_bytes(), file.parent)
        runs.append((replace(source, path=resolved(source.path)), card))
    return runs
