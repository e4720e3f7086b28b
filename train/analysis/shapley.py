"""SHAP values over named features, for a file whose graph computes features and then classifies them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime import Predict
from runtime.engines.onnxruntime_cpu import open_session
from runtime.model_file import ModelFile
from train.features.names import column_names
from train.models.fitted import FEATURES_PREFIX
from train.onnx_builder import Graph, as_function

ORDERS = 2  # Each window's features are switched in this many random orders, forwards and backwards.


class FeatureModel(NamedTuple):
    """A file's graph, cut where its features are."""

    names: list[str]
    features: Predict  # From windows [n, window] to features [n, names].
    classify: Predict  # From those to probabilities [n, classes].


def cut_at_features(file: ModelFile) -> FeatureModel | None:
    """Return the two halves of the graph, or None if it names no features."""
    model = onnx.load_from_string(file.content)
    if not (joint := next((node for node in model.graph.node if node.output[0].startswith(FEATURES_PREFIX)), None)):
        return None
    name, groups, window = joint.output[0], list(joint.input), np.ones((1, file.card.window), np.float32)
    model.graph.output.extend(_floats(each) for each in dict.fromkeys([name, *groups]))
    widths = [each.shape[1] for each in open_session(model.SerializeToString()).run(groups, {"samples": window})]
    named = zip(name.removeprefix(FEATURES_PREFIX).split(", "), widths, strict=True)
    names, features = [each for group in named for each in column_names(*group, file.card)], as_function(model, name)

    # The head is what remains when the features are an input. A GPU's file also reads the samples, to pass on a NaN.
    model.graph.node.remove(joint)
    model.graph.node.append(onnx.helper.make_node("Mul", [name, "zero"], ["no samples"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.float32), "zero"))
    for node in model.graph.node:
        node.input[:] = ["no samples" if each == "samples" else each for each in node.input]
    model.graph.node.insert(0, model.graph.node.pop())
    model.graph.input[0].CopyFrom(_floats(name))
    g = Graph(len(names))
    return FeatureModel(names, features, as_function(g.finish({"output": g.inline(model, g.samples)})))


def shap_values(model: FeatureModel, score: Callable[[Floats], Floats], windows: Floats, normal: Floats) -> NDArray:
    """Share out [n, names] how much higher each window's `score` of its probabilities is than that of `normal` ones."""
    from shap import PermutationExplainer

    def output(features: NDArray) -> Floats:
        return score(model.classify(features.astype(np.float32)))

    evaluations = ORDERS * (2 * len(model.names) + 1)
    explainer = PermutationExplainer(output, model.features(normal), seed=0)
    return explainer(model.features(windows), max_evals=evaluations, batch_size=evaluations, silent=True).values


def _floats(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
