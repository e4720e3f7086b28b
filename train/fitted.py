"""A fitted model: features or a network, then perhaps a head."""

from dataclasses import dataclass

import onnx
from numpy.typing import NDArray

from firmware_bridge.recording import Floats
from runtime.card import Card
from train.dataset import Windows
from train.features import paper_features
from train.graph import Graph, Value, run_graph
from train.heads import run_head
from train.mixture import mixture_probabilities
from train.statistics import statistics


@dataclass(frozen=True, eq=False)
class Fitted:
    card: Card
    weights: dict[str, NDArray]
    head: onnx.ModelProto | None = None

    @property
    def is_network(self) -> bool:
        return "classify.weight" in self.weights

    def features(self, g: Graph) -> Value:
        """What a model without a network reads from each window."""
        if self.card.model not in ("rf", "svm"):
            return statistics(g)
        every = paper_features(g, self.card.rate_hz)
        return g.op.Concat(*(every[index] for index in self.weights.get("features", range(len(every)))), axis=1)

    def embed(self, windows: Windows) -> Floats:
        """The head's input."""
        if self.is_network:
            from train.descent import embeddings

            return embeddings(self.weights, windows)
        g = Graph(self.card.window)
        return run_graph(g.finish({"features": self.features(g)}), windows)

    def predict(self, windows: Windows) -> Floats:
        if self.head:
            return run_head(self.head, self.embed(windows))
        if self.is_network:
            from train.descent import probabilities

            return probabilities(self.weights, windows)
        g = Graph(self.card.window)
        return run_graph(g.finish({"probabilities": mixture_probabilities(g, self.features(g), self.weights)}), windows)
