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
LOGITS, PROBABILITIES, SIGMOIDS = "logits", "probabilities", "sigmoids"
NEAREST = 1e-7  # In float32, a sigmoid is known no closer to 1 than this.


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
    """Turns a graph's scores into probabilities, and into the data's order of classes if `weights` has an "order".

    The weight "kind" says what the scores are. One score alone is about the second of two classes.
    """

    layer_name = "probabilities"

    def fit(self, model: FittedModel, split: Split) -> "Scores":
        scores = split.train.subsample(PROBED_WINDOWS).map(model.embed)
        kind = LOGITS if model.encoder.has_epochs else kind_of(scores)  # Training made them logits.
        return replace(self, weights=self.weights | {"kind": np.array(kind), "count": np.array(scores.shape[1])})

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        op, kind = g.op, str(self.weights["kind"])
        if kind == SIGMOIDS:
            clipped = op.Clip(features, NEAREST, 1 - NEAREST)
            features = op.Log(op.Div(clipped, op.Sub(1.0, clipped)))
        if self.weights["count"] == 1:
            features = op.Mul(features, g.constant([0, 1]))
        if "order" in self.weights:
            features = op.Gather(features, g.constant(self.weights["order"], np.int64), axis=1)
        return features if kind == PROBABILITIES else op.Softmax(features)


def kind_of(scores: Floats) -> str:
    """Tell what `scores` [n, classes] are. Logarithms of probabilities count as logits: a softmax restores them."""
    if scores.min() < 0 or scores.max() > 1.001:
        return LOGITS
    return PROBABILITIES if scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.02) else SIGMOIDS
