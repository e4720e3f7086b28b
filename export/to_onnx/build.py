"""A fitted model as one self-contained graph with its card."""

from dataclasses import dataclass, replace

import msgspec
import onnx

from export.known_answers import TOLERANCES, known_answers
from export.quantization.calibration import calibrate
from export.to_onnx.layers import Layers
from export.to_onnx.networks import classifier, embedding
from export.to_onnx.svm import head_probabilities
from firmware_bridge.recording import Floats
from runtime import Model, engines
from runtime.card import METADATA_KEY, Card
from runtime.engines.cpu import CpuEngine, open_session
from train.data.dataset import Windows
from train.data.splits import Split
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY, appraise
from train.models.fitted import FittedModel
from train.models.gmm import mixture_probabilities
from train.models.trees import fit_head, forest
from train.onnx_builder import as_function

TARGETS = (*engines.TARGETS, "c")


@dataclass(frozen=True)
class ExportedModel:
    content: bytes
    model: Model  # the same graph, open on the CPU

    def predict(self, windows: Windows) -> Floats:
        return windows.map(self.model.predict)


def build(
    fitted: FittedModel,
    split: Split,
    target: str = "cpu",
    precision: str = "float32",
    budget: float = FALSE_ALARMS_PER_DAY,
) -> ExportedModel:
    graph, layers = emit(fitted, split.train, target, precision)
    precision = precision if set(layers.values()) != {"float32"} else "float32"  # there was nothing to narrow
    card = msgspec.structs.replace(fitted.card, target=target, precision=precision, layers=layers)
    model = Model(card, CpuEngine(open_session(graph.SerializeToString()), card), card.model)
    card = appraise(card, model.predict, split, budget)
    tolerance = TOLERANCES[precision]
    model.card = msgspec.structs.replace(
        card, known_answers=known_answers(model, split.train, tolerance), tolerance=tolerance
    )
    return ExportedModel(with_card(graph, model.card), model)


def emit(fitted: FittedModel, train: Windows, target: str, precision: str) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The graph, and the precision of each of its layers."""
    calibration = calibrate(fitted, train, target) if fitted.is_network and precision == "int8" else None
    if fitted.is_network and fitted.head and precision != "float32":
        fitted = _refit_forest(fitted, Layers(fitted.card.window, target, precision, calibration), train)
    g, columns = Layers(fitted.card.window, target, precision, calibration), None
    if fitted.is_network:
        x, columns = embedding(g, fitted.weights)
    else:
        x, g.precisions["features"] = fitted.features(g), "float32"
    if fitted.head:
        probabilities = head_probabilities(g, x, fitted, columns)
    elif columns is not None:
        probabilities = g.classify(x, classifier(fitted.weights, columns))
    else:
        probabilities, g.precisions["mixture"] = mixture_probabilities(g, x, fitted.weights), "float32"
    graph = g.finish(g.outputs(probabilities, len(fitted.card.classes)))
    shape: list[str | int] = ["batch", len(fitted.card.classes)]
    graph.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, shape))
    return graph, g.precisions


def with_card(graph: onnx.ModelProto, card: Card) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY: msgspec.json.encode(card).decode()})
    graph.doc_string = card.describe()
    return graph.SerializeToString()


def _refit_forest(fitted: FittedModel, g: Layers, train: Windows) -> FittedModel:
    """Fewer bits move the embeddings, so the forest learns the ones that it will be given."""
    x, columns = embedding(g, fitted.weights)
    embeddings = train.map(as_function(g.finish({"output": x})))[:, columns >= 0]
    estimator = forest(fitted.card.trained_on.seed, *fitted.weights["forest"].tolist())
    return replace(fitted, head=fit_head(estimator, embeddings, train.labels))
