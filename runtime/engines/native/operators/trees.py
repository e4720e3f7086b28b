"""Forests and boosted trees."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from runtime.engines.native.codegen.tensor import Tensor
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.trees import Forest, sum_of_leaves


def tree_ensemble(
    kernel: Callable[[Tensor, Forest], Tensor],
    x: Tensor,
    *,
    n_targets: int,
    tree_roots: list[int],
    nodes_featureids: list[int],
    nodes_splits: NDArray,
    nodes_modes: NDArray,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    leaf_targetids: list[int],
    leaf_weights: NDArray,
) -> Tensor:
    """Sum the trees with `kernel`."""
    support(not nodes_modes.any(), "trees with splits other than 'at most'")
    support(x.dtype == nodes_splits.dtype == np.float32, "trees in a type other than float32")
    splits = len(nodes_featureids)
    numbers = np.column_stack([nodes_truenodeids, nodes_falsenodeids])
    is_leaf = np.column_stack([nodes_trueleafs, nodes_falseleafs]) != 0
    require(np.all((numbers >= 0) & (is_leaf | (numbers < splits))), "a tree's index is out of bounds")
    forest = Forest(
        roots=np.array(tree_roots),
        features=np.array(nodes_featureids),
        thresholds=nodes_splits.ravel(),
        children=np.where(is_leaf, splits + numbers, numbers),
        leaf_targets=np.array(leaf_targetids),
        leaf_weights=leaf_weights.ravel(),
        targets=n_targets,
    )
    return kernel(x, forest)


OPERATORS: dict[str, Callable[..., Tensor]] = {"ai.onnx.ml.TreeEnsemble": partial(tree_ensemble, sum_of_leaves)}
