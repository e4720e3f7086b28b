"""`baseline`: a Gaussian mixture over the statistics of normal windows. What it finds unlikely is anomalous."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture

from firmware_bridge.recording import Floats
from train.graph import Graph, Value


def mixture_probabilities(g: Graph, features: Value, weights: Mapping[str, NDArray]) -> Value: ...
