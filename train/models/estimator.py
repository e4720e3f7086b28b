"""Heads that scikit-learn fits. They are kept as skl2onnx's graph, so that nothing is ever pickled."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from typing_extensions import Self

from firmware_bridge import Floats
from runtime import Card, Predict
from train.data import Split
from train.models.fitted import FittedModel, Head
from train.onnx_builder import as_function


@dataclass(frozen=True, eq=False)
class EstimatorHead(Head):
    """A scikit-learn classifier. A run stores `converted` as head.onnx."""

    converted: onnx.ModelProto = field(default_factory=onnx.ModelProto, kw_only=True, repr=False)

    @abstractmethod
    def estimator(self, seed: int) -> BaseEstimator:
        """Return the classifier, not yet fitted."""

    def fit(self, model: FittedModel, split: Split) -> Self:
        return self.fit_features(split.train.map(model.embed), split.train.labels, model.card.trained_on.seed)

    def fit_features(self, features: Floats, labels: NDArray, seed: int) -> Self:
        """Return this head, fitted on features [n, k] and their labels [n]."""
        return replace(self, converted=convert(self.estimator(seed).fit(features, labels), features))

    def function(self, card: Card) -> Predict:
        return as_function(self.converted, "probabilities")

    def attributes(self, op_type: str) -> dict:
        """Return the attributes of one node of the converted graph, which hold the estimator's arrays."""
        (node,) = (node for node in self.converted.graph.node if node.op_type == op_type)
        return attributes_of(node)


def convert(estimator: BaseEstimator, features: Floats, avoided: set[str] | None = None) -> onnx.ModelProto:
    """Return skl2onnx's graph of a classifier that was fitted on `features`, without the `avoided` operators."""
    from skl2onnx import to_onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # It reads attributes of SVC that we leave unused.
        example, opsets = np.zeros_like(features[:1]), {"": 18, "ai.onnx.ml": 3}
        return to_onnx(estimator, example, "head", options={"zipmap": False}, target_opset=opsets, black_op=avoided)


def attributes_of(node: onnx.NodeProto) -> dict:
    """Return a node's attributes by name."""
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
