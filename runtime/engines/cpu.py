"""ONNX Runtime on the processor."""

from pathlib import Path

import numpy as np
import onnxruntime as ort

from firmware_bridge.recording import Floats
from runtime.card import Card
from runtime.engines import check_finite

SAMPLES_PER_CALL = 1 << 18  # larger batches fall out of the cache and get slower
WINDOWS_PER_CALL = 64  # an SVM's scratch grows with windows times support vectors


def session_options(threads: int = 1) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # Spinning workers would burn power on a device whose power we may be watching.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(model: bytes, options: ort.SessionOptions | None = None) -> ort.InferenceSession:
    return ort.InferenceSession(
        model,
        options or session_options(),
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
        disabled_optimizers=["SkipLayerNormFusion"],  # the fused kernel is several times slower than its parts
    )


class CpuEngine:
    def __init__(self, session: ort.InferenceSession, card: Card) -> None:
        self._session, threads = session, session.get_session_options().intra_op_num_threads
        self.description = f"ONNX Runtime {ort.__version__} on the CPU, {threads} thread{'s' * (threads > 1)}"
        self.max_batch = min(max(SAMPLES_PER_CALL // card.window, 1), WINDOWS_PER_CALL) * threads
        # Binding buffers once saves a third of a small model's time on a single window.
        self._window = np.zeros((1, card.window), np.float32)
        self._answer = np.zeros((1, len(card.classes)), np.float32)
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input("samples", ort.OrtValue.ortvalue_from_numpy(self._window))
        self._binding.bind_ortvalue_output("probabilities", ort.OrtValue.ortvalue_from_numpy(self._answer))
        self._normalised = np.zeros((1, 1, card.window), np.float32)
        if len(session.get_outputs()) > 1:
            self._binding.bind_ortvalue_output("normalised", ort.OrtValue.ortvalue_from_numpy(self._normalised))

    def run(self, windows: Floats) -> Floats:
        if len(windows) > 1:
            check_finite(windows)
            return self._session.run(["probabilities"], {"samples": windows})[0]
        self._window[...] = windows
        self._session.run_with_iobinding(self._binding)
        if not abs(self._normalised.item(0)) > 0:  # NaN or 0 after a bad sample, and always 0 where there is no network
            check_finite(self._window)
        return self._answer.copy()


def check() -> None:
    """There is always a processor."""


def start(path: Path, card: Card, on_cpu: ort.InferenceSession) -> CpuEngine:
    return CpuEngine(on_cpu, card)
