"""Runs a stock graph or module on ONNX Runtime, OpenVINO or PyTorch, with the settings that our own engines have.

Those are one thread, shapes that are fixed beforehand, buffers that are bound once, and on a GPU, CUDA graphs.
"""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import onnx
import onnxruntime as ort
import torch
from msgspec.structs import replace

from firmware_bridge import Floats
from runtime import Card, Model, Predict
from runtime.engines import cuda
from runtime.engines.onnxruntime_cpu import CPU, open_session, session_options
from runtime.model_file import ModelFile
from train.models.networks.modules import as_numpy_function


def on_onnx_runtime(model: onnx.ModelProto, provider: str = CPU, output: int = -1) -> Predict:
    """Return one output of `model` as a function."""
    content, name, wanted = model.SerializeToString(), model.graph.input[0].name, model.graph.output[output].name

    def prepare(example: Floats) -> Predict:
        options = session_options()
        options.add_free_dimension_override_by_name("batch", len(example))
        session = open_session(content, options, provider)
        assert session.get_providers()[0] == provider
        # Copying a batch costs more than binding saves, and a GPU would read a bound host buffer only once.
        if len(example) > 1 or provider != CPU:
            return lambda rows: session.run([wanted], {name: rows})[0]
        row, (answer,), binding = example.copy(), session.run([wanted], {name: example}), session.io_binding()
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(row))
        binding.bind_ortvalue_output(wanted, ort.OrtValue.ortvalue_from_numpy(answer))
        return _bound(row, lambda: session.run_with_iobinding(binding), answer)

    return _per_batch_size(prepare)


def on_our_cuda_engine(model: onnx.ModelProto, card: Card) -> Predict:
    """Return `model` as a function on our own files' engine: ONNX Runtime, with pinned buffers and CUDA graphs."""
    renamed = onnx.compose.add_prefix(model, "stock/")
    (source,), (result,) = renamed.graph.input, renamed.graph.output
    renamed.graph.node.insert(0, onnx.helper.make_node("Identity", ["samples"], [source.name]))
    renamed.graph.node.append(onnx.helper.make_node("Identity", [result.name], ["probabilities"]))
    source.name, result.name = "samples", "probabilities"
    outputs = tuple(map(str, range(result.type.tensor_type.shape.dim[1].dim_value)))
    file = ModelFile(Path("the stock graph"), renamed.SerializeToString(), replace(card, classes=outputs))
    return Model(file.card, cuda.start(file, 1), card.model).predict


def on_pytorch(function: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, Predict]:
    """Return, by name, the ways in which PyTorch runs `function` on a GPU."""
    ways = {"PyTorch CUDA": as_numpy_function(function, "cuda"), "PyTorch CUDA graph": _as_cuda_graph(function)}
    if find_spec("triton"):  # PyTorch's compiler writes its kernels with this.
        torch.compiler.reset()  # It stops compiling a function after a few shapes, and all networks share one.
        ways["PyTorch compiled CUDA graph"] = _as_cuda_graph(torch.compile(function, dynamic=False))
    return ways


def _as_cuda_graph(function: Callable[[torch.Tensor], torch.Tensor]) -> Predict:
    """Return a PyTorch function as one that replays a CUDA graph, between pinned buffers."""

    @torch.inference_mode()
    def prepare(example: Floats) -> Predict:
        pinned, graph = torch.from_numpy(example).pin_memory(), torch.cuda.CUDAGraph()
        static = pinned.cuda()
        with torch.cuda.stream(torch.cuda.Stream()):  # Libraries must allocate their work space before the capture.
            answer = [function(static) for _ in range(3)][-1].cpu().pin_memory()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            answer.copy_(function(static.copy_(pinned, non_blocking=True)), non_blocking=True)

        def infer(_kept_alive: torch.Tensor = static) -> None:
            graph.replay()
            torch.cuda.synchronize()

        return _bound(pinned.numpy(), infer, answer.numpy())

    return _per_batch_size(prepare)


def openvino_precisions() -> tuple[str, ...]:
    """List the float types that OpenVINO can compute in on this processor."""
    has_bf16 = "BF16" in _openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ("f32", "bf16") if has_bf16 else ("f32",)


def on_openvino(model: onnx.ModelProto, precision: str) -> Predict:
    """Return `model` as a function that computes its float layers in `precision`."""
    core = _openvino().Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}

    def prepare(example: Floats) -> Predict:
        network = core.read_model(model.SerializeToString())
        network.reshape(list(example.shape))
        request = core.compile_model(network, "CPU", settings).create_infer_request()
        if len(example) > 1:
            return lambda rows: request.infer(rows, share_inputs=True)[0]
        row, answer = request.get_input_tensor().data, request.get_output_tensor().data
        return _bound(row, lambda: request.infer(share_outputs=True), answer)

    return _per_batch_size(prepare)


def _bound(row: Floats, infer: Callable[[], object], answer: Floats) -> Predict:
    def run(rows: Floats) -> Floats:
        row[...] = rows
        infer()
        return answer.copy()

    return run


def _per_batch_size(prepare: Callable[[Floats], Predict]) -> Predict:
    prepared: dict[int, Predict] = {}

    def run(rows: Floats) -> Floats:
        if len(rows) not in prepared:
            prepared[len(rows)] = prepare(rows)
        return prepared[len(rows)](rows)

    return run


def _openvino() -> ModuleType:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a silent stand-in.
    import openvino

    return openvino
