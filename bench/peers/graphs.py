"""Turns a fitted network into ONNX graphs with the stock exporter and quantizer."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort
import torch
from onnxruntime import quantization

from firmware_bridge import Floats
from runtime.engines.onnxruntime_cpu import open_session, session_options
from train.data import Windows
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel
from train.models.networks import Network
from train.models.networks.modules import from_state_dict

CALIBRATION_WINDOWS = 256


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


def quantized(stock: onnx.ModelProto, train: Windows) -> dict[str, onnx.ModelProto]:
    """Quantize `stock` with ONNX Runtime's own tools, dynamically and statically."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter(train.subsample(CALIBRATION_WINDOWS).chunks())

        def get_next(self) -> dict[str, Floats] | None:
            return next(({stock.graph.input[0].name: batch} for batch in self.batches), None)

    with TemporaryDirectory() as scratch, _quietly():
        folded, prepared, dynamic, static = (Path(scratch, f"{name}.onnx") for name in "abcd")
        # The quantizer skips a weight that is still sliced or transposed by a node, so those are folded first.
        options = session_options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
        open_session(stock.SerializeToString(), options)
        quantization.quant_pre_process(folded, prepared, skip_symbolic_shape=True)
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
        return {"dynamic INT8": onnx.load(dynamic), "static INT8": onnx.load(static)}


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
