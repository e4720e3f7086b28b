"""A user's scikit-learn estimator, as the head on `edge`'s features."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, clone
from typing_extensions import Self

from firmware_bridge import UserError
from train.data import Split
from train.models.estimator import EstimatorHead, convert
from train.models.fitted import FittedModel
from train.models.own.code import Factory
from train.onnx_builder import as_function

# With these ruled out, skl2onnx writes standard operators, which every target has.
AVOIDED = {"LinearClassifier", "Normalizer", "Scaler"}
MAX_DIFFERENCE = 0.02  # In a probability. Rounding to float32 may change the votes of a few trees.


@dataclass(frozen=True, eq=False)
class OwnEstimator(EstimatorHead):
    """The estimator that a user's function gave. Any `random_state` that it leaves open follows the run's seed."""

    factory: Factory
    unfitted: BaseEstimator
    fingerprint: str  # It changes with the user's code, and so keeps a stale run from being taken.
    is_foreign = True

    def estimator(self, seed: int) -> BaseEstimator:
        settings = self.unfitted.get_params()
        unseeded = [name for name in settings if name.endswith("random_state") and settings[name] is None]
        return clone(self.unfitted).set_params(**dict.fromkeys(unseeded, seed))

    def fit(self, model: FittedModel, split: Split) -> Self:
        features, held_out = (part.map(model.embed) for part in (split.train, split.validation.subsample(500)))
        with self.factory.blamed_for("in fitting"):
            estimator = self.estimator(model.card.trained_on.seed).fit(features, split.train.labels)
            expected = estimator.predict_proba(held_out)
        with self.factory.blamed_for("to become ONNX through skl2onnx", "choose an estimator that skl2onnx supports"):
            try:
                converted = convert(estimator, features, AVOIDED)
            except RuntimeError:  # This estimator has no form without them.
                converted = convert(estimator, features)
            difference = np.abs(as_function(converted, "probabilities")(held_out) - expected).max(axis=1)
        if not np.mean(difference <= MAX_DIFFERENCE) >= 0.95:
            raise UserError(
                f"skl2onnx's float32 graph of {self.factory} is up to {difference.max():.2g} from its probabilities; "
                "put a StandardScaler before it, or choose another estimator"
            )
        return replace(self, converted=converted)
