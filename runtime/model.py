"""Loads a model file into an engine, and runs it on windows."""

import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge import Floats, UserError
from firmware_bridge.text import valid_unicode
from runtime.card import Card
from runtime.engines import ENGINES, Engine, default_engine, start_default_engine, start_engine
from runtime.model_file import ModelFile, read_model_file

Predict = Callable[[Floats], Floats]

MODELS = Path("models")
FLOAT32 = np.dtype(np.float32)
DEMO = Path(__file__).with_name("demo.onnx")


class Model:
    """A detector that is ready to run: its card, and the engine that computes its answers."""

    def __init__(self, card: Card, engine: Engine, name: str, digest: str = "") -> None:
        self.card, self.engine, self.digest = card, engine, digest
        self.name, self.path = valid_unicode(name), Path(name)
        self.classes, self.window, self.rate_hz, self.unit = list(card.classes), card.window, card.rate_hz, card.unit
        self._single = (1, card.window)
        self._lock = threading.Lock()  # Engines reuse their buffers.

    def predict(self, windows: ArrayLike) -> Floats:
        """Return float32 probabilities [n, classes] for raw samples [n, window], in the card's unit."""
        if type(windows) is np.ndarray and windows.shape == self._single and windows.dtype is FLOAT32:
            with self._lock:  # This is the usual call. The checks below would add 5% to its time.
                return self.engine.run(windows)
        batch = np.ascontiguousarray(windows, np.float32)
        if batch.ndim != 2 or batch.shape[1] != self.window:
            raise UserError(f"{self.name} takes windows of shape [n, {self.window}], not {list(batch.shape)}")
        step = self.engine.max_batch
        if len(batch) > step:
            return np.concatenate([self.predict(batch[start : start + step]) for start in range(0, len(batch), step)])
        if not len(batch):
            return np.empty((0, len(self.classes)), np.float32)
        with self._lock:
            return self.engine.run(batch)


def load(path: str | Path, target: str | None = None, threads: int = 1, engine: str | None = None) -> Model:
    """Open a model file and replay its known answers.

    It runs on `engine`, or else on the default engine of `target`, or else on that of the file's own target.
    """
    return open_model(read_model_file(Path(path)), target, threads, engine)


def open_model(file: ModelFile, target: str | None = None, threads: int = 1, engine: str | None = None) -> Model:
    """Do as `load`, with a file that has been read."""
    if threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}")
    if target and engine in ENGINES and ENGINES[engine or ""].target != target:
        raise UserError(f"the engine {engine} is not for the target {target}; give only one of the two")
    target = target or file.card.target
    started = start_engine(engine, file, threads) if engine else start_default_engine(target, file, threads)
    model = Model(file.card, started, str(file.path), file.digest)
    _replay_known_answers(model)
    return model


def _replay_known_answers(model: Model) -> None:
    """Run them singly and as one batch, since an engine has a path for each."""
    card = model.card
    windows = np.array([known.window(card.window) for known in card.known_answers])
    expected = np.array([known.probabilities for known in card.known_answers])
    try:
        answers = np.array([np.concatenate([model.predict(each[None]) for each in windows]), model.predict(windows)])
        error = np.abs(answers.reshape(2, *expected.shape) - expected).max()
    except UserError:
        raise
    except Exception:  # Each engine has errors of its own for a wrong name, type or shape.
        shapes = f"samples [n, {card.window}] to probabilities [n, {len(card.classes)}]"
        raise UserError(f"the graph of {model.name} does not map {shapes} as its card says; export it again") from None
    if not error <= card.tolerance:
        raise UserError(
            f"{model.name} misses a known answer by {error:.3g} (allowed: {card.tolerance:g}) with "
            f"{model.engine.description}; export it again, or use another target or version"
        )


def load_newest(target: str | None = None, engine: str | None = None) -> Model:
    """Load the newest file in `models/` that can run here.

    Only files for a missing GPU are passed over. A damaged file is an error, not a reason to take an older one.
    """
    refusals = []
    for path in sorted(MODELS.glob("*.onnx"), key=lambda path: -path.stat().st_mtime_ns):
        try:
            return load(path, target, engine=engine)
        except UserError as error:
            if not ENGINES[default_engine(target or read_model_file(path).card.target)].on_gpu:
                raise
            refusals.append(error)
    if refusals:
        raise refusals[0]
    raise UserError(f"no model in {MODELS}/; make one with: python -m export --int8 (or try: powerrt --demo)")
