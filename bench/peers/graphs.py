"""Turns a fitted network into ONNX graphs with the stock exporter and quantizer."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from onnxruntime import quantization

from export.quantization.stock import prepared, quantize_static
from export.to_onnx.build import CALIBRATION_WINDOWS
from train.data import Windows
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel
from train.models.networks import Network
from train.models.networks.modules import from_state_dict
from train.progress import quietly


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
    with TemporaryDirectory() as scratch, quietly():
        source, folded, dynamic = (Path(scratch, f"{name}.onnx") for name in ("source", "folded", "dynamic"))
        onnx.save(prepared(stock), source)
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        quantization.quantize_dynamic(folded, dynamic, reduce_range=True)
        static = quantize_static(
            onnx.load(folded),
            train.subsample(CALIBRATION_WINDOWS).samples(),
            op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
        )
        return {"dynamic INT8": onnx.load(dynamic), "static INT8": static}
