"""The parts of a model, and the one place where they are composed.

A part is immutable. Its fields are its settings, and `fit` returns a copy whose `weights` are filled in.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime import Card, Predict
from train.data import Split
from train.onnx_builder import Graph, Value, graph_function

Weights = dict[str, NDArray]

FEATURES_PREFIX = "features: "  # A graph's features are named by this and their groups, so a file can be explained.


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """A stage of a model. A run stores the `weights` of both its parts in one file, so their keys must differ."""

    weights: Weights = field(default_factory=dict, kw_only=True)
    is_foreign = False  # Another exporter writes its graph.
    has_epochs = False

    @abstractmethod
    def function(self, card: Card) -> Predict:
        """Return the fitted part as a function of arrays with one row per window."""


class Encoder(Part):
    """The first stage: raw windows [n, window] to features [n, k]."""

    @abstractmethod
    def fit(self, card: Card, split: Split, epochs: int) -> "Encoder":
        """Return this encoder, fitted on the training and validation parts."""


class Head(Part):
    """The last stage: features [n, k] to probabilities [n, classes]."""

    notes: tuple[str, ...] = ()  # What fitting found that the user should know. The card keeps it.

    @abstractmethod
    def fit(self, model: "FittedModel", split: Split) -> "Head":
        """Return this head, fitted on what `model.embed` gives for the training and validation parts."""


class GraphHead(Head):
    """A head that writes its own ONNX nodes, the same for every target, so export needs no code for it."""

    layer_name = "head"  # What the card calls it.

    @abstractmethod
    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        """Add the nodes that turn `features` into probabilities."""

    def function(self, card: Card) -> Predict:
        return graph_function(-1, lambda g: self.graph(g, g.samples, card))


@dataclass(frozen=True, eq=False)
class Features(Encoder):
    """Hand-made features. `compute` takes a graph and the rate, and gives named groups of columns."""

    compute: Callable[[Graph, float], dict[str, Value]]

    def fit(self, card: Card, split: Split, epochs: int) -> "Features":
        return self.select(list(self.compute(Graph(card.window), card.rate_hz)))

    def select(self, names: list[str]) -> "Features":
        """Return the encoder that computes only these groups."""
        return replace(self, weights={"features": np.array(names)})

    def graph(self, g: Graph, card: Card) -> Value:
        """Add the nodes that compute the features from `g.samples`."""
        groups = self.compute(g, card.rate_hz)
        names = [str(name) for name in self.weights.get("features", groups)]
        features = g.op.Concat(*(groups[name] for name in names), axis=1)
        features.name = FEATURES_PREFIX + ", ".join(names)
        return features

    def function(self, card: Card) -> Predict:
        return graph_function(card.window, lambda g: self.graph(g, card))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """An encoder followed by a head, with the card that describes them."""

    card: Card
    encoder: Encoder
    head: Head

    @cached_property
    def embed(self) -> Predict:
        """The function from raw windows [n, window] to the head's input [n, k]."""
        return self.encoder.function(self.card)

    @cached_property
    def _classify(self) -> Predict:
        return self.head.function(self.card)

    def predict(self, windows: Floats) -> Floats:
        """Return probabilities [n, classes] for raw windows [n, window]."""
        return self._classify(self.embed(windows))

    def with_head(self, head: Head, split: Split) -> "FittedModel":
        """Fit `head` on this model's encoder, and return the two as a model."""
        fitted = head.fit(self, split)
        return replace(self, card=msgspec.structs.replace(self.card, notes=fitted.notes), head=fitted)
