"""Runs a model with ONNX Runtime on the CPU."""

import json
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from firmware_bridge import Floats, UserError
from runtime.card import Card
from runtime.engines import Layer, check_finite, choose_output
from runtime.engines.onnxruntime_import import check_importable
from runtime.model_file import ModelFile

check_importable()  # Training, export and the CUDA engine also reach ONNX Runtime through this module.

import onnxruntime as ort  # noqa: E402

CPU = "CPUExecutionProvider"
SAMPLES_PER_CALL = 1 << 18  # Larger batches fall out of the cache and get slower.
WINDOWS_PER_CALL = 64  # An SVM's scratch memory grows with windows times support vectors.


def session_options(threads: int = 1) -> ort.SessionOptions:
    """Return the settings that every session of ours uses."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions anyway.
    # Spinning workers would burn power on a device whose power we may be watching.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(model: bytes, options: ort.SessionOptions | None = None, provider: Any = CPU) -> ort.InferenceSession:
    """Open a serialised ONNX model on one execution provider, with no fallback to another."""
    options, slow = options or session_options(), ["SkipLayerNormFusion"]  # Its kernel is slower than its parts.
    return ort.InferenceSession(model, options, [provider], enable_fallback=False, disabled_optimizers=slow)


def answers_output(session: ort.InferenceSession) -> str:
    """Name the output with the answers. An estimator's graph has its labels before that."""
    return choose_output(each.name for each in session.get_outputs() if each.type == "tensor(float)")


class OrtEngine:
    """An `Engine` around one ONNX Runtime session."""

    def __init__(self, session: ort.InferenceSession, card: Card) -> None:
        self._session, threads = session, session.get_session_options().intra_op_num_threads
        self.description = f"ONNX Runtime {ort.__version__} on the CPU, {threads} thread{'s' if threads > 1 else ''}"
        self.max_batch = min(max(SAMPLES_PER_CALL // card.window, 1), WINDOWS_PER_CALL) * threads
        # A file from elsewhere has names of its own, and may have a fixed batch or an axis for channels.
        (samples,), self._output = session.get_inputs(), answers_output(session)
        self._input, self._shape = samples.name, [-1, *samples.shape[1:]]
        self.max_batch = 1 if samples.shape[0] == 1 else self.max_batch
        # Binding buffers once saves a third of a small model's time on a single window.
        self._window = np.zeros((1, card.window), np.float32)
        self._answer = np.zeros((1, len(card.classes)), np.float32)
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input(
            self._input, ort.OrtValue.ortvalue_from_numpy(self._window.reshape(self._shape))
        )
        self._binding.bind_ortvalue_output(self._output, ort.OrtValue.ortvalue_from_numpy(self._answer))
        self._normalised = np.zeros((1, 1, card.window), np.float32)
        if any(output.name == "normalised" for output in session.get_outputs()):
            self._binding.bind_ortvalue_output("normalised", ort.OrtValue.ortvalue_from_numpy(self._normalised))

    def run(self, windows: Floats) -> Floats:
        if len(windows) > 1:
            check_finite(windows)
            return self._session.run([self._output], {self._input: windows.reshape(self._shape)})[0]
        self._window[...] = windows
        self._session.run_with_iobinding(self._binding)
        # A bad sample turns this into NaN or 0, so a network's good windows need no pass of their own.
        if not abs(self._normalised.item(0)) > 0:
            check_finite(self._window)
        return self._answer.copy()

    @staticmethod
    def time_layers(file: ModelFile, windows: Floats) -> list[Layer]:
        """Time each node that is left after optimisation, with ONNX Runtime's own profiler, in whole microseconds."""
        with TemporaryDirectory() as scratch:
            options = session_options()
            options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
            engine = OrtEngine(session := open_session(file.content, options), file.card)
            for window in windows:
                engine.run(window[None])
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        times = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and (node := event["args"]).get("output_type_shape"):
                (shape,) = node["output_type_shape"][0].values()
                times[node["node_index"], node["op_name"], tuple(shape[1:])].append(event["dur"])
        means = [np.sort(each)[: len(each) * 3 // 4].mean() for each in times.values()]
        overhead = 0.9 * min(means)  # The quickest node takes little but the profiler's own time, which all nodes pay.
        return [Layer(*key[1:], float(mean - overhead)) for key, mean in zip(times, means, strict=True)]


def check() -> None:
    """Do nothing, since there is always a CPU."""


def start(file: ModelFile, threads: int) -> OrtEngine:
    """Open `file` in a session with this many threads."""
    try:
        return OrtEngine(open_session(file.content, session_options(threads)), file.card)
    except Exception:  # ONNX Runtime's errors share no narrower base.
        raise UserError(f"ONNX Runtime {ort.__version__} cannot read {file.path}; copy or export it again") from None
