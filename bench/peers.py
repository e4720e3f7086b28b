"""The same fitted model through the stock tools. Each peer gets its best settings, on one thread."""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort
import scipy.fft
import scipy.stats
import torch
from onnxruntime import quantization

from firmware_bridge.recording import Floats
from runtime.engines.cpu import session_options
from runtime.profiling.timing import Predict
from train.data.dataset import Windows
from train.features.paper import BAND_HZ
from train.models import trees
from train.models.fitted import FittedModel
from train.models.networks.modules import from_state_dict
from train.models.networks.training import as_numpy_function

CALIBRATION_WINDOWS = 256


def cpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Each gives a score a class, of which the highest is the label."""
    card = fitted.card
    if not fitted.is_network:
        features = scipy_features(card.rate_hz)
        return {
            "SciPy + scikit-learn": chain(features, scikit_learn(fitted, train)),
            "SciPy + skl2onnx": chain(features, stock_head(fitted, ["CPUExecutionProvider"])),
        }
    module, stock = StockModule(fitted), stock_onnx(StockModule(fitted), card.window)
    graphs = {"float": stock, **dict(_quantized(stock, train))}
    if fitted.head:
        peers = {"PyTorch + scikit-learn": chain(as_numpy_function(module, "cpu"), scikit_learn(fitted, train))}
        head = stock_head(fitted, ["CPUExecutionProvider"])
        peers |= {
            f"ONNX Runtime {name} + skl2onnx": on_onnx_runtime(with_head(graph, fitted))
            for name, graph in graphs.items()
        }
        return peers | {f"{name} + skl2onnx": chain(run, head) for name, run in _on_openvino(stock)}
    peers = {"PyTorch": as_numpy_function(module, "cpu")} | {
        f"ONNX Runtime {name}": on_onnx_runtime(graph) for name, graph in graphs.items()
    }
    return peers | dict(_on_openvino(stock))


def gpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Host array in and out. The stock tools leave features and forests on the CPU."""
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    if not fitted.is_network:
        features, head = torch_features(fitted.card.rate_hz), stock_head(fitted, providers)
        return {
            "PyTorch CUDA features + skl2onnx": chain(as_numpy_function(features, "cuda"), head),
            "SciPy + skl2onnx CUDA": chain(scipy_features(fitted.card.rate_hz), head),
        }
    stock, network = (
        stock_onnx(StockModule(fitted), fitted.card.window),
        as_numpy_function(StockModule(fitted).cuda(), "cuda"),
    )
    if fitted.head:
        stock, network = with_head(stock, fitted), chain(network, stock_head(fitted, providers[1:]))
    return {"PyTorch CUDA": network, "ONNX Runtime CUDA": on_onnx_runtime(stock, providers)}


class StockModule(torch.nn.Module):
    """Gives probabilities, or the embedding where a forest follows."""

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__()
        self.network, self.embeds = from_state_dict(fitted.weights, fitted.card.window), bool(fitted.head)
        self.eval()

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.network.embed(samples) if self.embeds else self.network(samples).softmax(1)


def scipy_features(rate_hz: float) -> Predict:
    def features(x: Floats) -> Floats:
        magnitude = np.abs(scipy.fft.rfft(x))
        band = magnitude[:, : int(BAND_HZ * x.shape[1] / rate_hz) + 1]
        in_time = [
            x.mean(1),
            x.std(1),
            x.min(1),
            x.max(1),
            np.median(x, 1),
            scipy.stats.skew(x, 1),
            scipy.stats.kurtosis(x, 1),
        ]
        return np.nan_to_num(
            np.stack([*in_time, magnitude.mean(1), magnitude.std(1), magnitude.max(1), (band**2).sum(1)], 1)
        )

    return features


def torch_features(rate_hz: float) -> Callable[[torch.Tensor], torch.Tensor]:
    def features(x: torch.Tensor) -> torch.Tensor:
        deviation, mean = torch.std_mean(x, 1, correction=0)
        z, magnitude = (x - mean[:, None]) / deviation[:, None], torch.fft.rfft(x).abs()
        band = magnitude[:, : int(BAND_HZ * x.shape[1] / rate_hz) + 1]
        in_time = [mean, deviation, *torch.aminmax(x, dim=1), x.median(1).values, (z**3).mean(1), (z**4).mean(1) - 3]
        spectral = [magnitude.mean(1), magnitude.std(1, correction=0), magnitude.amax(1), (band**2).sum(1)]
        return torch.stack(in_time + spectral, 1).nan_to_num()

    return features


def scikit_learn(fitted: FittedModel, train: Windows) -> Predict:
    """No estimator is ever stored, so it is fitted again; the seed makes it the same one."""
    if fitted.card.model == "svm":
        svm, one_hot = trees.svm().fit(fitted.embed(train), train.labels), np.eye(len(fitted.card.classes))
        return lambda features: one_hot[svm.predict(features)]
    return trees.forest(fitted.card.trained_on.seed).fit(fitted.embed(train), train.labels).predict_proba


def stock_head(fitted: FittedModel, providers: list[str]) -> Predict:
    assert fitted.head
    if fitted.card.model != "svm":
        return on_onnx_runtime(fitted.head, providers)
    labels, one_hot = (
        on_onnx_runtime(fitted.head, providers, output=0),
        np.eye(len(fitted.card.classes), dtype=np.float32),
    )
    return lambda features: one_hot[labels(features).astype(int)]


def stock_onnx(module: torch.nn.Module, window: int) -> onnx.ModelProto:
    with _quietly():
        shapes = ({0: torch.export.Dim("batch")},)
        program = torch.onnx.export(
            module, (torch.randn(2, window),), dynamic_shapes=shapes, opset_version=18, verbose=False
        )
    assert program
    return program.model_proto


def with_head(network: onnx.ModelProto, fitted: FittedModel) -> onnx.ModelProto:
    """One graph, so that the peer pays for one call."""
    assert fitted.head
    head = onnx.compose.add_prefix(fitted.head, "head/")
    head.ir_version = network.ir_version
    versions = {each.domain: each.version for each in head.opset_import} | {"": 18}
    for opset in (*head.opset_import, *network.opset_import):
        opset.version = versions.get(opset.domain, opset.version)
    return onnx.compose.merge_models(network, head, [(network.graph.output[0].name, "head/X")])


def on_onnx_runtime(model: onnx.ModelProto, providers: list[str] | None = None, output: int = -1) -> Predict:
    providers = providers or ["CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), session_options(), providers, enable_fallback=False)
    assert session.get_providers()[0] == providers[0]
    name, wanted = session.get_inputs()[0].name, [session.get_outputs()[output].name]
    return lambda rows: session.run(wanted, {name: rows})[0]


def chain(first: Predict, second: Predict) -> Predict:
    return lambda windows: second(first(windows))


def _quantized(stock: onnx.ModelProto, train: Windows) -> Iterator[tuple[str, onnx.ModelProto]]:
    class Reader(quantization.CalibrationDataReader):
        batches = iter(train.subsample(CALIBRATION_WINDOWS).chunks())

        def get_next(self) -> dict[str, Floats] | None:
            return next(({stock.graph.input[0].name: batch} for batch in self.batches), None)

    with TemporaryDirectory() as scratch, _quietly():
        plain, prepared, dynamic, static = (Path(scratch, f"{name}.onnx") for name in "abcd")
        onnx.save(stock, plain)
        quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
        # Without reduce_range, processors that lack VNNI give wrong answers; it costs no time.
        quantization.quantize_dynamic(prepared, dynamic, reduce_range=True)
        quantization.quantize_static(
            prepared,
            static,
            Reader(),
            op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        graphs = [("dynamic INT8", onnx.load(dynamic)), ("static INT8", onnx.load(static))]
    yield from graphs


def _on_openvino(stock: onnx.ModelProto) -> Iterator[tuple[str, Predict]]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its own silent stand-in
    import openvino

    core = openvino.Core()
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for precision in ("f32", "bf16") if has_bf16 else ("f32",):
        settings = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
        request = core.compile_model(core.read_model(stock.SerializeToString()), "CPU", settings).create_infer_request()

        def run(windows: Floats, request: openvino.InferRequest = request) -> Floats:
            return request.infer(windows, share_inputs=True)[0]

        yield f"OpenVINO {precision}", run


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(3)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
