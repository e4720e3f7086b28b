"""Runs a model with ONNX Runtime's CUDA provider. Every node runs on the GPU, or the file is refused."""

import contextlib
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from firmware_bridge import UserError
from runtime.engines.cuda_driver import Buffers, GpuEngine, find_gpu
from runtime.engines.onnxruntime_cpu import open_session, ort, session_options
from runtime.model_file import ModelFile

PROVIDER = "CUDAExecutionProvider"
SWAP = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'


def check() -> None:
    """Raise `UserError` unless there is a GPU and ONNX Runtime can use it."""
    find_gpu()
    check_packages()


def check_packages() -> None:
    """Raise `UserError` unless the installed ONNX Runtime has its CUDA provider."""
    if PROVIDER in ort.get_available_providers():
        return
    if any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        raise UserError(f"onnxruntime and onnxruntime-gpu are both installed, and the first hides CUDA; run: {SWAP}")
    raise UserError(f"this ONNX Runtime package is for the CPU only; run: {SWAP}")


def start(file: ModelFile, _threads: int) -> GpuEngine:
    """Return an engine that opens one session for each batch size."""
    (path, model, card), gpu = file, find_gpu()
    with contextlib.redirect_stdout(sys.stderr):
        ort.preload_dlls()  # This finds CUDA and cuDNN where pip put them.

    def prepare(batch: int, buffers: Buffers) -> Callable[[], None]:
        options = session_options()
        options.add_free_dimension_override_by_name("batch", batch)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # The integer fusions exist only for CPUs.
        settings = {"user_compute_stream": str(buffers.stream), "use_tf32": "0"}
        with _refusing(path):
            session = open_session(model, options, (PROVIDER, settings))
            if session.get_providers()[0] != PROVIDER:
                raise RuntimeError("its CUDA provider did not load")
        binding, unsynchronised = session.io_binding(), ort.RunOptions()
        binding.bind_input("samples", "cuda", 0, np.float32, (batch, card.window), buffers.samples)
        binding.bind_output("probabilities", "cuda", 0, np.float32, (batch, len(card.classes)), buffers.probabilities)
        unsynchronised.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def infer() -> None:
            with _refusing(path):
                session.run_with_iobinding(binding, unsynchronised)

        return infer

    description = f"ONNX Runtime {ort.__version__} with CUDA on {gpu.name}"
    emulated = ", which computes INT8 layers in float32" if card.precision == "int8" else ""
    return GpuEngine(description + emulated, card.window, len(card.classes), prepare)


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        gpu = find_gpu()
        raise UserError(
            f"ONNX Runtime cannot run {path} on {gpu.name}, capability {gpu.capability}: {str(error)[-300:]}; "
            "check that its CUDA and cuDNN are installed and support this GPU, or use --target cpu"
        ) from None
