"""The scikit-learn classifiers that follow features or a network, and their conversion by skl2onnx."""

import warnings

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from firmware_bridge.recording import Floats
from runtime.profiling.timing import Predict
from train.onnx_builder import as_function

TREES, DEPTH = 100, 20
ROUNDS, LEAVES = 60, 16


def forest(seed: int, trees: int = TREES, depth: int = DEPTH) -> BaseEstimator:
    return RandomForestClassifier(trees, max_depth=depth, random_state=seed)


def boosted_trees(seed: int, rounds: int, leaves: int) -> BaseEstimator:
    """Each round adds a tree a class. Fewer rounds take longer steps."""
    return HistGradientBoostingClassifier(
        learning_rate=min(9 / rounds, 0.3),
        max_iter=rounds,
        max_leaf_nodes=leaves,
        max_features=0.2,
        l2_regularization=1,
        early_stopping=False,  # it would hold out windows that overlap the rest
        random_state=seed,
    )


def svm(standardise: bool = True) -> BaseEstimator:
    """Its output is a margin for each pair of classes; `coupling` makes probabilities of those."""
    scaler = StandardScaler(with_mean=standardise, with_std=standardise)
    return make_pipeline(scaler, SVC(C=10, gamma="auto", decision_function_shape="ovo"))


def fit_head(estimator: BaseEstimator, features: Floats, labels: NDArray) -> onnx.ModelProto:
    return convert(estimator.fit(features, labels), features.shape[1])


def convert(estimator: BaseEstimator, features: int) -> onnx.ModelProto:
    from skl2onnx import to_onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # it reads attributes of SVC that we leave unused
        example = np.zeros((1, features), np.float32)
        return to_onnx(estimator, example, "head", options={"zipmap": False}, target_opset={"": 18, "ai.onnx.ml": 3})


def head_function(head: onnx.ModelProto) -> Predict:
    return as_function(head, "probabilities")
