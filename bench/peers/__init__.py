"""Runs the same fitted model through the stock tools. Each peer gets its best settings, on one thread."""

import numpy as np

from bench.peers.features import numpy_features, torch_features
from bench.peers.graphs import StockModule, quantized, with_head
from bench.peers.runners import on_onnx_runtime, on_openvino, on_our_cuda_engine, on_pytorch, openvino_precisions
from runtime import Predict
from train.data import Windows
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel
from train.models.networks import Network
from train.models.networks.modules import as_numpy_function
from train.models.own.graph import ForeignGraph
from train.models.own.module import stock_onnx
from train.models.svm import Svm

CUDA = "CUDAExecutionProvider"


def cpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Return the CPU's peers by name. Each gives a score per class, of which the highest is the label."""
    card = fitted.card
    if not isinstance(fitted.encoder, Network | ForeignGraph):
        features = numpy_features(card.rate_hz)
        return {
            "NumPy + scikit-learn": chain(features, scikit_learn(fitted, train)),
            "NumPy + skl2onnx": chain(features, stock_head(fitted)),
        }
    if isinstance(fitted.encoder, ForeignGraph):  # A run keeps no user's code, so PyTorch cannot take part.
        pytorch, stock = {}, fitted.encoder.converted
    else:
        pytorch = {"PyTorch": as_numpy_function(StockModule(fitted), "cpu")}
        stock = stock_onnx(StockModule(fitted), card.window)
    graphs, openvino = {"float": stock} | quantized(stock, train), {}
    for precision in openvino_precisions():
        openvino[f"OpenVINO {precision}"] = on_openvino(stock, precision)
        openvino[f"OpenVINO INT8 and {precision}"] = on_openvino(graphs["static INT8"], precision)
    if isinstance(fitted.head, EstimatorHead):
        head = stock_head(fitted)
        peers = {"PyTorch + scikit-learn": chain(pytorch["PyTorch"], scikit_learn(fitted, train))}
        for name, graph in graphs.items():
            peers[f"ONNX Runtime {name} + skl2onnx"] = on_onnx_runtime(with_head(graph, fitted))
        return peers | {f"{name} + skl2onnx": chain(run, head) for name, run in openvino.items()}
    peers = {f"ONNX Runtime {name}": on_onnx_runtime(graph) for name, graph in graphs.items()}
    return pytorch | peers | openvino


def gpu_peers(fitted: FittedModel, train: Windows) -> dict[str, Predict]:
    """Return the GPU's peers by name, from host array to host array. They leave forests and SVMs on the CPU."""
    card = fitted.card
    if not isinstance(fitted.encoder, Network):
        features = {f"{name} features": run for name, run in on_pytorch(torch_features(card.rate_hz)).items()}
        features["NumPy"] = numpy_features(card.rate_hz)
        return {f"{name} + skl2onnx": chain(run, stock_head(fitted)) for name, run in features.items()}
    stock = stock_onnx(StockModule(fitted), card.window)
    peers = on_pytorch(StockModule(fitted).cuda()) | {"ONNX Runtime CUDA graph": on_our_cuda_engine(stock, card)}
    if isinstance(fitted.head, EstimatorHead):
        stock, peers = with_head(stock, fitted), {name: chain(run, stock_head(fitted)) for name, run in peers.items()}
    return peers | {"ONNX Runtime CUDA": on_onnx_runtime(stock, CUDA)}


def scikit_learn(fitted: FittedModel, train: Windows) -> Predict:
    """Fit the head's estimator again, since none is ever stored. The seed makes it the same one."""
    assert isinstance(fitted.head, EstimatorHead)
    estimator = fitted.head.estimator(fitted.card.trained_on.seed).fit(train.map(fitted.embed), train.labels)
    return _one_hot(estimator.predict, fitted) if isinstance(fitted.head, Svm) else estimator.predict_proba


def stock_head(fitted: FittedModel) -> Predict:
    """Run skl2onnx's own graph of the head, on the CPU. An SVM's gives only labels."""
    assert isinstance(fitted.head, EstimatorHead)
    if isinstance(fitted.head, Svm):
        return _one_hot(on_onnx_runtime(fitted.head.converted, output=0), fitted)
    return on_onnx_runtime(fitted.head.converted)


def _one_hot(labels: Predict, fitted: FittedModel) -> Predict:
    rows = np.eye(len(fitted.card.classes), dtype=np.float32)
    return lambda features: rows[labels(features).astype(int)]


def chain(first: Predict, second: Predict) -> Predict:
    """Return the function that applies `first` and then `second`."""
    return lambda windows: second(first(windows))
