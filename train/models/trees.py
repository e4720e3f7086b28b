"""Random forests and boosted trees."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from typing_extensions import Self

from train.data import Split, Windows
from train.data.augmentation import dense_windows, with_sensor_drift
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel
from train.tree_ensemble import Trees


class TreeHead(EstimatorHead):
    """An ensemble of decision trees."""

    def trees(self) -> Trees:
        """Return the fitted trees as arrays."""
        return read_trees(self.attributes("TreeEnsembleClassifier"))


@dataclass(frozen=True, eq=False)
class Forest(TreeHead):
    """The paper's random forest."""

    n_trees: int = 100
    depth: int = 20

    def estimator(self, seed: int) -> BaseEstimator:
        return RandomForestClassifier(self.n_trees, max_depth=self.depth, random_state=seed)


@dataclass(frozen=True, eq=False)
class BoostedTrees(TreeHead):
    """Gradient-boosted trees, fitted on augmented windows. Each round adds one tree per class."""

    rounds: int = 60
    leaves: int = 16

    def estimator(self, seed: int) -> BaseEstimator:
        return HistGradientBoostingClassifier(
            learning_rate=min(9 / self.rounds, 0.3),  # Fewer rounds need longer steps.
            max_iter=self.rounds,
            max_leaf_nodes=self.leaves,
            max_features=0.2,
            l2_regularization=1,
            early_stopping=False,  # It would hold out windows that overlap the rest.
            random_state=seed,
        )

    def fit(self, model: FittedModel, split: Split) -> Self:
        return self.fit_windows(model, dense_windows(split.train))

    def fit_windows(self, model: FittedModel, windows: Windows) -> Self:
        """Return this head, fitted on exactly these windows, with sensor drift."""
        seed = model.card.trained_on.seed
        return self.fit_features(windows.map(with_sensor_drift(model.embed, windows, seed)), windows.labels, seed)


def read_trees(node: dict) -> Trees:
    """Return the trees that the attributes of skl2onnx's TreeEnsembleClassifier hold."""
    tree, number = np.array(node["nodes_treeids"]), np.array(node["nodes_nodeids"])
    keys = (tree << 32) + number
    order = np.argsort(keys)

    def find(trees: NDArray, numbers: list[int]) -> NDArray:
        return order[np.searchsorted(keys[order], (trees << 32) + np.array(numbers))]

    is_leaf, itself = np.array(node["nodes_modes"]) == b"LEAF", np.arange(len(tree))
    left, right = (np.where(is_leaf, itself, find(tree, node[f"nodes_{side}nodeids"])) for side in ("true", "false"))
    roots, classes = np.flatnonzero(number == 0), len(node.get("classlabels_int64s") or node["classlabels_strings"])
    scores = np.zeros((len(tree), classes))
    scores[find(np.array(node["class_treeids"]), node["class_nodeids"]), node["class_ids"]] = node["class_weights"]
    boosted = node["post_transform"] != b"NONE"
    base = np.array(node["base_values"]) if boosted else None
    if classes == 2:  # Only the second class is stored, under the first one's number.
        others = 0 if boosted else np.round(1 / len(roots) - scores[:, 0], 9) * is_leaf
        scores = np.stack(np.broadcast_arrays(others, scores[:, 0]), axis=1)
        base = base if base is None else np.array([0, base[0]])
    return Trees(roots, np.array(node["nodes_featureids"]), np.array(node["nodes_values"]), left, right, scores, base)
