"""ONNX Runtime's CUDA provider. Every node runs on the card, or the file is refused."""

import contextlib
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort

from firmware_bridge.errors import UserError
from runtime.card import Card
from runtime.engines.cpu import session_options
from runtime.engines.cuda_driver import Buffers, GpuEngine, find_gpu

PROVIDER = "CUDAExecutionProvider"
SWAP = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'


def check() -> None:
    find_gpu()
    check_packages()


def check_packages() -> None:
    if PROVIDER in ort.get_available_providers():
        return
    if any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        raise UserError(f"onnxruntime and onnxruntime-gpu are both installed, and the first hides CUDA; run: {SWAP}")
    raise UserError(f"this ONNX Runtime package is for the CPU only; run: {SWAP}")


def start(path: Path, card: Card, _on_cpu: object) -> GpuEngine:
    model, gpu = path.read_bytes(), find_gpu()
    with contextlib.redirect_stdout(sys.stderr):
        ort.preload_dlls()  # finds CUDA and cuDNN where pip put them

    def prepare(batch: int, buffers: Buffers) -> Callable[[], None]:
        options = session_options()
        options.add_free_dimension_override_by_name("batch", batch)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # its integer fusions exist only for CPUs
        settings = {"user_compute_stream": str(buffers.stream), "use_tf32": "0"}
        with _refusing(path):
            session = ort.InferenceSession(
                model,
                options,
                [(PROVIDER, settings)],
                enable_fallback=False,
                disabled_optimizers=["SkipLayerNormFusion"],
            )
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
    emulated = ", which computes INT8 layers in float32" * (card.precision == "int8")
    return GpuEngine(description + emulated, card.window, len(card.classes), prepare)


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        gpu = find_gpu()
        raise UserError(
            f"ONNX Runtime cannot run {path} on {gpu.name}, capability {gpu.capability}: {str(error)[-300:]}; "
            "check that its CUDA and cuDNN are installed and support this card, or use --target cpu"
        ) from None
