"""The table of models. Each is an encoder, which turns a window into features, and a head, which classifies them."""

import sys
from typing import NamedTuple

import sklearn
from sklearn.base import BaseEstimator

from firmware_bridge import UserError
from train.data import Dataset
from train.features.multiscale import multiscale_features
from train.features.paper import paper_features
from train.features.plug import multiscale_and_plug_features, plug_features
from train.models.fitted import Encoder, Features, Head
from train.models.gmm import Gmm, gmm_features
from train.models.networks import Linear, Network
from train.models.networks.shapes import Sizes
from train.models.own.code import Factory
from train.models.own.estimator import OwnEstimator
from train.models.own.graph import Scores
from train.models.plug import SlowPlug
from train.models.svm import Svm
from train.models.trees import BoostedTrees, Forest


class ModelSpec(NamedTuple):
    """A model's parts before they are fitted."""

    encoder: Encoder
    head: Head
    normal_only: bool = False  # It learns from normal windows alone, and answers "normal" or "anomalous".
    on_slow_plugs: tuple[Encoder, Head] | None = None  # These parts read the minutes before a window's tail too.

    def parts(self, for_slow_plug: bool) -> tuple[Encoder, Head]:
        """Return the encoder and the head, in the variant for slow plugs or in the usual one."""
        return self.on_slow_plugs if for_slow_plug and self.on_slow_plugs else (self.encoder, self.head)


PAPER_MODELS = {
    "rf": ModelSpec(Features(paper_features), Forest()),
    "svm": ModelSpec(Features(paper_features), Svm()),
    "cnn": ModelSpec(Network(Sizes(filters=10)), Linear()),
    "lstm": ModelSpec(Network(Sizes(hidden=128)), Linear()),
    "transformer": ModelSpec(Network(Sizes(width=128, feedforward=256)), Linear()),
    "cnn_lstm": ModelSpec(Network(Sizes(filters=16, hidden=128)), Linear()),
    "cnn_transformer": ModelSpec(Network(Sizes(filters=16, width=128, feedforward=256)), Linear()),
    "cnn_rf": ModelSpec(Network(Sizes(filters=10)), Forest()),
}
MODELS = {
    **PAPER_MODELS,
    "edge": ModelSpec(
        Features(multiscale_features),
        BoostedTrees(),
        on_slow_plugs=(Features(multiscale_and_plug_features), BoostedTrees()),
    ),
    "baseline": ModelSpec(
        Features(gmm_features), Gmm(), normal_only=True, on_slow_plugs=(Features(plug_features), SlowPlug())
    ),
}
REVISION = 4  # Raise this when the code that splits data or fits a model changes, so that no stored result is reused.


def chosen_models(name: str) -> list[str]:
    """Return the models that `--model name` stands for."""
    if name.lower().endswith(".onnx"):
        raise UserError(f"{name} is already trained; adopt it with: python -m export --model FILE.onnx --data SOURCE")
    if name != "all" and name not in MODELS and not Factory.parse(name):
        choices = f"{', '.join(MODELS)}, all for the paper's eight, or FILE.py:NAME for your own"
        raise UserError(f"no model {name!r}; choose from {choices}")
    return list(PAPER_MODELS) if name == "all" else [name]


def card_name(name: str) -> str:
    """Return what a card calls the model that `--model name` chooses."""
    return str(Factory.parse(name) or name)


def spec_of(name: str, data: Dataset, window: int | None) -> ModelSpec:
    """Return a model from the table, or run the user's function to see which kind of model it gives."""
    factory = Factory.parse(name)
    return _own_spec(factory, window or data.default_window, len(data.classes)) if factory else MODELS[name]


def _own_spec(factory: Factory, window: int, classes: int) -> ModelSpec:
    made = factory(window, classes)
    # Its description shows settings that come from outside its source, such as the environment.
    with sklearn.config_context(print_changed_only=False):
        fingerprint = f"{factory.source_digest()} {made.__repr__(10**6) if isinstance(made, BaseEstimator) else made}"
    if isinstance(made, BaseEstimator) and hasattr(made, "predict_proba"):
        head = OwnEstimator(factory, made, fingerprint)
        return ModelSpec(Features(multiscale_features), head, False, (Features(multiscale_and_plug_features), head))
    if isinstance(made, BaseEstimator):
        raise UserError(f"{factory} gives an estimator with no predict_proba; wrap it in CalibratedClassifierCV")
    if "torch" not in sys.modules or not isinstance(made, sys.modules["torch"].nn.Module):
        raise UserError(f"{factory} gives {type(made).__name__}; return a torch.nn.Module or a scikit-learn estimator")
    from train.models.own.module import OwnModule

    return ModelSpec(OwnModule(factory, fingerprint), Scores())
