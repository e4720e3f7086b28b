"""A model file, opened and checked."""

import threading
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from runtime.card import METADATA_KEY, Card, read_card
from runtime.engines import GPU_TARGETS, Engine, open_engine
from runtime.engines.cpu import open_session, session_options

MODELS = Path("models")
FLOAT32 = np.dtype(np.float32)
DEMO = Path(__file__).with_name("demo.onnx")


class Model:
    def __init__(self, card: Card, engine: Engine, name: str) -> None:
        self.card, self.engine, self.name = card, engine, name
        self.classes, self.window, self.rate_hz, self.unit = list(card.classes), card.window, card.rate_hz, card.unit
        self._single = (1, card.window)
        self._lock = threading.Lock()  # engines reuse their buffers

    def predict(self, windows: ArrayLike) -> Floats:
        """Probabilities [n, classes] for raw samples [n, window]."""
        if type(windows) is np.ndarray and windows.shape == self._single and windows.dtype is FLOAT32:
            with self._lock:  # the usual call, on which the checks below would be a twentieth of the time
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


def load(path: str | Path, target: str | None = None, threads: int = 1) -> Model:
    """Open a model file on `target`, by default the one that it was made for, and replay its known answers."""
    path = Path(path)
    session, card = open_file(path, threads)
    target = target or ("cpu" if card.target == "c" else card.target)
    model = Model(card, open_engine(target, path, card, session), str(path))
    for known in card.known_answers:
        error = np.abs(model.predict(known.window(card.window)[None])[0] - known.probabilities).max()
        if not error <= card.tolerance:
            raise UserError(
                f"{path} misses a known answer by {error:.3g} (allowed: {card.tolerance:g}) with "
                f"{model.engine.description}; export it again, or use another target or version"
            )
    return model


def open_file(path: Path, threads: int = 1) -> tuple[ort.InferenceSession, Card]:
    """Every file opens on the CPU, which is how its card is read without the `onnx` package."""
    if not path.is_file():
        raise UserError(f"no model file {path}; make one with: python -m export --int8")
    content = path.read_bytes()
    try:
        session = open_session(content, session_options(threads))
        metadata = session.get_modelmeta().custom_metadata_map
    except Exception:  # ONNX Runtime's errors share no narrower base
        raise UserError(
            f"{path} is truncated, damaged or not an ONNX file that ONNX Runtime {ort.__version__} reads; "
            "copy or export it again"
        ) from None
    if METADATA_KEY not in metadata:
        raise UserError(f"{path} is not a powerrt model: it has no card; make one with: python -m export --int8")
    return session, read_card(metadata[METADATA_KEY], path)


def load_newest(target: str | None = None) -> Model:
    """The newest file in `models/` that can run here. A damaged file is an error, not a reason to take an older one."""
    refusals = []
    for path in sorted(MODELS.glob("*.onnx"), key=lambda path: -path.stat().st_mtime_ns):
        try:
            return load(path, target)
        except UserError as error:
            if (target or open_file(path)[1].target) not in GPU_TARGETS:
                raise
            refusals.append(error)
    if refusals:
        raise refusals[0]
    raise UserError(f"no model in {MODELS}/; make one with: python -m export --int8 (or try: powerrt --demo)")
