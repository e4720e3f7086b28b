"""What INT8 needs to know of a network's activations, learnt by running its float graph on training windows."""

import bisect

import numpy as np

from export.quantization.ranges import Calibration, best_range
from export.to_onnx.layers import Layers
from export.to_onnx.networks import classifier, embedding
from firmware_bridge.recording import Floats
from runtime.engines.cpu import open_session
from train.data.dataset import Windows
from train.models.fitted import FittedModel
from train.models.networks import shapes
from train.onnx_builder import as_function

WINDOWS = 256
NEGLIGIBLE = 0.01  # a mean change in probability; 8-bit rounding itself brings several times this


def calibrate(fitted: FittedModel, train: Windows, target: str) -> Calibration:
    samples = train.subsample(WINDOWS).samples()
    g = Layers(fitted.card.window, "cpu", "float32")
    embedding(g, fitted.weights)
    activations = open_session(g.finish(g.inputs).SerializeToString()).run(None, {"samples": samples})
    ranges = {name: best_range(values) for name, values in zip(g.inputs, activations, strict=True)}
    return Calibration(ranges, forgotten_steps(fitted, samples) if "lstm" in ranges and target == "cpu" else 0)


def forgotten_steps(fitted: FittedModel, samples: Floats) -> int:
    """How many of its oldest steps an LSTM can skip with a negligible change in its answers."""

    def answers(skipped: int) -> Floats:
        g = Layers(fitted.card.window, "cpu", "float32", Calibration({}, skipped))
        x, columns = embedding(g, fitted.weights)
        return as_function(g.finish({"output": g.classify(x, classifier(fitted.weights, columns))}))(samples)

    steps = shapes.frames(fitted.card.window)[0] // (shapes.HYBRID_POOL if "conv.weight" in fitted.weights else 1)
    whole = answers(0)
    return bisect.bisect(
        range(1, steps // 2 + 1), NEGLIGIBLE, key=lambda n: np.abs(answers(n) - whole).max(axis=1).mean()
    )
