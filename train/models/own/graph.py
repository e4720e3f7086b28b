"""A whole classifier as an ONNX graph from another exporter: its shapes, and what its scores mean."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from firmware_bridge import Floats
from runtime import Card, Predict
from train.data import Split
from train.models.fitted import Encoder, FittedModel, GraphHead
from train.onnx_builder import Graph, Value, as_function

PROBED_WINDOWS = 256


@dataclass(frozen=True, eq=False)
class ForeignGraph(Encoder):
    """A graph from raw windows [n, window] to a score per class [n, classes]. A run stores it as encoder.onnx."""

    converted: onnx.ModelProto = field(default_factory=onnx.ModelProto, kw_only=True, repr=False)
    is_foreign = True

    def fit(self, card: Card, split: Split, epochs: int) -> "ForeignGraph":
        return self

    def function(self, card: Card) -> Predict:
        return as_function(self.converted, self.converted.graph.output[0].name)


class Scores(GraphHead):
    """Turns a graph's scores into probabilities, and into the data's order of classes if `weights` has an "order"."""

    layer_name = "probabilities"

    def fit(self, model: FittedModel, split: Split) -> "Scores":
        scores = split.train.subsample(PROBED_WINDOWS).map(model.embed)
        return replace(self, weights=self.weights | {"are logits": np.array(not are_probabilities(scores))})

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        if "order" in self.weights:
            features = g.op.Gather(features, g.constant(self.weights["order"], np.int64), axis=1)
        return g.op.Softmax(features) if self.weights["are logits"] else features


def are_probabilities(scores: Floats) -> bool:
    """Tell probabilities [n, classes] from logits. Their logarithms count as logits, which a softmax restores."""
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.02))
