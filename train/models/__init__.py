"""The table of models. Each is an encoder, which turns a window into features, and a head, which classifies them."""

from typing import NamedTuple

from firmware_bridge import UserError
from train.features.multiscale import multiscale_features
from train.features.paper import paper_features
from train.features.plug import multiscale_and_plug_features, plug_features
from train.models.fitted import Encoder, Features, Head
from train.models.gmm import Gmm, gmm_features
from train.models.networks import Linear, Network
from train.models.networks.shapes import Sizes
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
REVISION = 3  # Raise this when the code that splits data or fits a model changes, so that no stored result is reused.


def chosen_models(name: str) -> list[str]:
    """Return the models that `--model name` stands for."""
    if name != "all" and name not in MODELS:
        raise UserError(f"no model {name!r}; choose from {', '.join(MODELS)}, or all for the paper's eight")
    return list(PAPER_MODELS) if name == "all" else [name]
