"""The scikit-learn classifiers that follow features or a network, and their conversion by skl2onnx."""

import warnings

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from firmware_bridge.recording import Floats
from runtime.engines.cpu import open_session

TREES, DEPTH = 100, 20
SVM_FOLDS = 3


def forest(seed: int, trees: int = TREES, depth: int = DEPTH) -> BaseEstimator:
    return RandomForestClassifier(trees, max_depth=depth, random_state=seed)


def svm(standardise: bool = True) -> BaseEstimator:
    """An SVM has no probabilities of its own, so a logistic regression reads its out-of-fold pairwise margins."""
    margins = SVC(C=10, gamma="auto", decision_function_shape="ovo")
    calibrated = StackingClassifier([("svm", margins)], LogisticRegression(max_iter=1000), cv=SVM_FOLDS)
    return make_pipeline(StandardScaler(with_mean=standardise, with_std=standardise), calibrated)


def fit_head(estimator: BaseEstimator, features: Floats, labels: NDArray) -> onnx.ModelProto:
    return convert(estimator.fit(features, labels), features.shape[1])


def convert(estimator: BaseEstimator, features: int) -> onnx.ModelProto:
    from skl2onnx import to_onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # it reads attributes of SVC that we leave unused
        example = np.zeros((1, features), np.float32)
        return to_onnx(estimator, example, "head", options={"zipmap": False}, target_opset={"": 18, "ai.onnx.ml": 3})


def run_head(head: onnx.ModelProto, features: Floats) -> Floats:
    (probabilities,) = open_session(head.SerializeToString()).run(["probabilities"], {"X": features})
    return probabilities.clip(0, 1)
