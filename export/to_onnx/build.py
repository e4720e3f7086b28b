"""Turns a fitted model into one self-contained graph with its card."""

from typing import NamedTuple

import msgspec
import onnx

from export.quantization.calibration import calibrate
from export.targets import DEFAULT_TARGET, TARGETS
from export.to_onnx.foreign import add_foreign
from export.to_onnx.heads import head_probabilities
from export.to_onnx.known_answers import TOLERANCES, known_answers
from export.to_onnx.layers.base import Layers
from export.to_onnx.networks import embedding
from runtime import Card, Model
from runtime.card import METADATA_KEY
from runtime.engines.onnxruntime_cpu import OrtEngine, open_session
from train.data import Split, Windows
from train.evaluation.describe import with_held_out_results
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY
from train.models.fitted import Features, FittedModel
from train.models.networks import Network
from train.models.own.estimator import OwnEstimator
from train.models.own.graph import ForeignGraph

CALIBRATION_WINDOWS = 256


class ExportedModel(NamedTuple):
    """The bytes of a model file, and the same graph open on the CPU."""

    content: bytes
    model: Model


def build(
    fitted: FittedModel,
    split: Split,
    target: str = DEFAULT_TARGET,
    precision: str = "float32",
    false_alarms: float = FALSE_ALARMS_PER_DAY,
) -> ExportedModel:
    """Write the graph, and complete its card with the alarm settings, accuracy and known answers of that very graph."""
    graph, layers = emit(fitted, split.train, TARGETS[target].layers[precision])
    if set(layers.values()) == {"float32"}:  # The asked precision applies to none of its layers.
        precision = "float32"
    elif "int8" in layers.values():  # An adopted graph may have come quantized.
        precision = "int8"
    card = msgspec.structs.replace(fitted.card, target=target, precision=precision, layers=layers)
    model = Model(card, OrtEngine(open_session(graph.SerializeToString()), card), card.model)
    tolerance = TOLERANCES[precision]
    card, known = with_held_out_results(model, split, false_alarms), known_answers(model, split.train, tolerance)
    model.card = msgspec.structs.replace(card, known_answers=known, tolerance=tolerance)
    return ExportedModel(with_card(graph, model.card), model)


def emit(fitted: FittedModel, train: Windows, arithmetic: type[Layers]) -> tuple[onnx.ModelProto, dict[str, str]]:
    """Return the graph in this kind of arithmetic, and the precision of each of its layers."""
    card, encoder = fitted.card, fitted.encoder
    examples, is_real = train.subsample(CALIBRATION_WINDOWS), None
    ranges = calibrate(encoder, examples) if isinstance(encoder, Network) and arithmetic.precision == "int8" else None
    g = arithmetic(card.window, ranges)
    if isinstance(encoder, Network):
        x, is_real = embedding(g, encoder)
    elif isinstance(encoder, ForeignGraph):
        x = add_foreign(g, g.samples, encoder.converted, examples.samples(), fitted.head.function(card))
    else:
        assert isinstance(encoder, Features)
        x, g.precisions["features"] = encoder.graph(g, card), "float32"
    if isinstance(fitted.head, OwnEstimator):
        probabilities = add_foreign(g, x, fitted.head.converted, examples.map(fitted.embed), lambda scores: scores)
    else:
        probabilities = head_probabilities(g, x, fitted, is_real)
    graph = g.finish(g.outputs(probabilities, len(card.classes)))
    shape: list[str | int] = ["batch", len(card.classes)]
    graph.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, shape))
    return graph, g.precisions


def with_settings(exported: ExportedModel, **fields: object) -> ExportedModel:
    """Return the same graph with these fields of its card changed."""
    card = msgspec.structs.replace(exported.model.card, **fields)
    content = with_card(onnx.load_from_string(exported.content), card)
    return ExportedModel(content, Model(card, exported.model.engine, card.model))


def with_card(graph: onnx.ModelProto, card: Card) -> bytes:
    """Return the bytes of `graph` with `card` in its metadata."""
    onnx.helper.set_model_props(graph, {METADATA_KEY: msgspec.json.encode(card).decode()})
    graph.doc_string = card.describe()
    return graph.SerializeToString()
