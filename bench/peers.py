"""Runs the same fitted model through the stock tools. Each peer gets its best settings, on one thread."""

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

from firmware_bridge import Floats
from runtime import Predict
from runtime.engines.onnxruntime_cpu import session_options
from train.data import Windows
from train.features.paper import BAND_HZ
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel
from train.models.networks import Network
from train.models.networks.modules import as_numpy_function, from_state_dict
from train.models.svm import Svm

CALIBRATION_WINDOWS = 256


def cpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Return the CPU's peers by name. Each gives a score per class, of which the highest is the label."""
    card = fitted.card
    if not isinstance(fitted.encoder, Network):
        features = scipy_features(card.rate_hz)
        return {
            "SciPy + scikit-learn": chain(features, scikit_learn(fitted, train)),
            "SciPy + skl2onnx": chain(features, stock_head(fitted, ["CPUExecutionProvider"])),
        }
    module, stock = StockModule(fitted), stock_onnx(StockModule(fitted), card.window)
    graphs = {"float": stock, **dict(_quantized(stock, train))}
    if isinstance(fitted.head, EstimatorHead):
        peers = {"PyTorch + scikit-learn": chain(as_numpy_function(module, "cpu"), scikit_learn(fitted, train))}
        head = stock_head(fitted, ["CPUExecutionProvider"])
        for name, graph in graphs.items():
            peers[f"ONNX Runtime {name} + skl2onnx"] = on_onnx_runtime(with_head(graph, fitted))
        return peers | {f"{name} + skl2onnx": chain(run, head) for name, run in _on_openvino(stock)}
    peers = {f"ONNX Runtime {name}": on_onnx_runtime(graph) for name, graph in graphs.items()}
    return {"PyTorch": as_numpy_function(module, "cpu")} | peers | dict(_on_openvino(stock))


def gpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Return the GPU's peers by name, from host array to host array. They leave forests and SVMs on the CPU."""
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    if not isinstance(fitted.encoder, Network):
        features, head = torch_features(fitted.card.rate_hz), stock_head(fitted, providers)
        return {
            "PyTorch CUDA features + skl2onnx": chain(as_numpy_function(features, "cuda"), head),
            "SciPy + skl2onnx CUDA": chain(scipy_features(fitted.card.rate_hz), head),
        }
    stock = stock_onnx(StockModule(fitted), fitted.card.window)
    network = as_numpy_function(StockModule(fitted).cuda(), "cuda")
    if isinstance(fitted.head, EstimatorHead):
        stock, network = with_head(stock, fitted), chain(network, stock_head(fitted, providers[1:]))
    return {"PyTorch CUDA": network, "ONNX Runtime CUDA": on_onnx_runtime(stock, providers)}


class StockModule(torch.nn.Module):
    """The network as PyTorch runs it. It gives probabilities, or the embedding where a forest follows."""

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__()
        assert isinstance(fitted.encoder, Network)
        self.network = from_state_dict(fitted.encoder, fitted.card.window)
        self.embeds = isinstance(fitted.head, EstimatorHead)
        self.eval()

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        """Run on raw windows [n, window]."""
        return self.network.embed(samples) if self.embeds else self.network(samples).softmax(1)


def scipy_features(rate_hz: float) -> Predict:
    """Return the paper's 11 features as a function in NumPy and SciPy."""

    def features(x: Floats) -> Floats:
        magnitude = np.abs(scipy.fft.rfft(x))
        band = magnitude[:, : int(BAND_HZ * x.shape[1] / rate_hz) + 1]
        in_time = [x.mean(1), x.std(1), x.min(1), x.max(1), np.median(x, 1)]
        moments = [scipy.stats.skew(x, 1), scipy.stats.kurtosis(x, 1)]
        spectral = [magnitude.mean(1), magnitude.std(1), magnitude.max(1), (band**2).sum(1)]
        return np.nan_to_num(np.stack(in_time + moments + spectral, 1))

    return features


def torch_features(rate_hz: float) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return the paper's 11 features as a function in PyTorch."""

    def features(x: torch.Tensor) -> torch.Tensor:
        deviation, mean = torch.std_mean(x, 1, correction=0)
        z, magnitude = (x - mean[:, None]) / deviation[:, None], torch.fft.rfft(x).abs()
        band = magnitude[:, : int(BAND_HZ * x.shape[1] / rate_hz) + 1]
        in_time = [mean, deviation, *torch.aminmax(x, dim=1), x.median(1).values, (z**3).mean(1), (z**4).mean(1) - 3]
        spectral = [magnitude.mean(1), magnitude.std(1, correction=0), magnitude.amax(1), (band**2).sum(1)]
        return torch.stack(in_time + spectral, 1).nan_to_num()

    return features


def scikit_learn(fitted: FittedModel, train: Windows) -> Predict:
    """Fit the head's estimator again, since none is ever stored. The seed makes it the same one."""
    assert isinstance(fitted.head, EstimatorHead)
    estimator = fitted.head.estimator(fitted.card.trained_on.seed).fit(train.map(fitted.embed), train.labels)
    return _one_hot(estimator.predict, fitted) if isinstance(fitted.head, Svm) else estimator.predict_proba


def stock_head(fitted: FittedModel, providers: list[str]) -> Predict:
    """Run skl2onnx's own graph of the head. An SVM's gives only labels."""
    assert isinstance(fitted.head, EstimatorHead)
    if isinstance(fitted.head, Svm):
        return _one_hot(on_onnx_runtime(fitted.head.converted, providers, output=0), fitted)
    return on_onnx_runtime(fitted.head.converted, providers)


def _one_hot(labels: Predict, fitted: FittedModel) -> Predict:
    rows = np.eye(len(fitted.card.classes), dtype=np.float32)
    return lambda features: rows[labels(features).astype(int)]


def stock_onnx(module: torch.nn.Module, window: int) -> onnx.ModelProto:
    """Export `module` with PyTorch's own exporter."""
    with _quietly():
        shapes = ({0: torch.export.Dim("batch")},)
        program = torch.onnx.export(
            module, (torch.randn(2, window),), dynamic_shapes=shapes, opset_version=18, verbose=False
        )
    assert program
    return program.model_proto


def with_head(network: onnx.ModelProto, fitted: FittedModel) -> onnx.ModelProto:
    """Merge a network and its head into one graph, so that the peer pays for one call."""
    assert isinstance(fitted.head, EstimatorHead)
    head = onnx.compose.add_prefix(fitted.head.converted, "head/")
    head.ir_version = network.ir_version
    versions = {each.domain: each.version for each in head.opset_import} | {"": 18}
    for opset in (*head.opset_import, *network.opset_import):
        opset.version = versions.get(opset.domain, opset.version)
    return onnx.compose.merge_models(network, head, [(network.graph.output[0].name, "head/X")])


def on_onnx_runtime(model: onnx.ModelProto, providers: list[str] | None = None, output: int = -1) -> Predict:
    """Return one output of `model` as a function, by default on the CPU."""
    providers = providers or ["CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), session_options(), providers, enable_fallback=False)
    assert session.get_providers()[0] == providers[0]
    name, wanted = session.get_inputs()[0].name, [session.get_outputs()[output].name]
    return lambda rows: session.run(wanted, {name: rows})[0]


def chain(first: Predict, second: Predict) -> Predict:
    """Return the function that applies `first` and then `second`."""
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
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a silent stand-in.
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
