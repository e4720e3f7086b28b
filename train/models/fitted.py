"""A fitted model: features or a network, then perhaps a head."""

from dataclasses import dataclass

import onnx
from numpy.typing import NDArray

from firmware_bridge.recording import Floats
from runtime.card import Card
from runtime.profiling.timing import Predict
from train.data.dataset import Windows
from train.features.multiscale import statistics
from train.features.paper import paper_features
from train.models.gmm import mixture_probabilities
from train.models.svm import coupling_function
from train.models.trees import head_function
from train.onnx_builder import Graph, Value, graph_function


@dataclass(frozen=True, eq=False)
class FittedModel:
    card: Card
    weights: dict[str, NDArray]
    head: onnx.ModelProto | None = None

    @property
    def is_network(self) -> bool:
        return "classify.weight" in self.weights

    def features(self, g: Graph) -> Value:
        """What a model without a network reads from each window. The weights may name a subset."""
        groups = paper_features(g, self.card.rate_hz) if self.card.model in ("rf", "svm") else statistics(g)
        return g.op.Concat(*(groups[name] for name in self.weights.get("features", groups)), axis=1)

    def embed(self, windows: Windows) -> Floats:
        """The head's input."""
        return windows.map(self.embedder())

    def predict(self, windows: Windows) -> Floats:
        return windows.map(self.predictor())

    def embedder(self) -> Predict:
        if self.is_network:
            from train.models.networks.training import network_function

            return network_function(self.weights, self.card.window, probabilities=False)
        return graph_function(self.card.window, self.features)

    def predictor(self) -> Predict:
        """From raw windows to probabilities, with PyTorch for a network and skl2onnx's own graph for a head."""
        if self.head:
            embed, score = self.embedder(), head_function(self.head)
            if "slope" in self.weights:
                couple = coupling_function(len(self.card.classes), float(self.weights["slope"]))
                return lambda windows: couple(score(embed(windows)))
            return lambda windows: score(embed(windows)).clip(0, 1)
        if self.is_network:
            from train.models.networks.training import network_function

            return network_function(self.weights, self.card.window, probabilities=True)
        return graph_function(self.card.window, lambda g: mixture_probabilities(g, self.features(g), self.weights))
