"""Structured pruning of a network's weights: whole filters, hidden units, heads and channels go."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from train.models.networks.shapes import HEAD_WIDTH

Weights = dict[str, NDArray]


def prune(weights: Mapping[str, NDArray], share: float) -> Weights:
    """About `share` of each kind of unit stays: those with the largest weights."""
    pruned = dict(weights)
    if "conv.weight" in pruned:
        _prune_filters(pruned, share)
    if "lstm.weight_hh_l0" in pruned:
        _prune_hidden(pruned, share)
    if "position" in pruned:
        _prune_encoder(pruned, share)
    return pruned


def describe_sizes(weights: Mapping[str, NDArray]) -> str:
    names = {"filters": ("conv.bias", 1), "hidden units": ("lstm.bias_hh_l0", 4), "heads": ("project.bias", HEAD_WIDTH)}
    names["feed-forward units"] = ("encoder.layers.0.linear1.bias", 1)
    return ", ".join(f"{len(weights[key]) // each} {unit}" for unit, (key, each) in names.items() if key in weights)


def _prune_filters(weights: Weights, share: float) -> None:
    filters = len(weights["conv.bias"])
    kept = _strongest(np.abs(weights["norm.weight"]), 2 ** math.ceil(math.log2(max(filters * share, 1))))  # fills lanes
    _take(
        weights,
        kept,
        0,
        "conv.weight",
        "conv.bias",
        "norm.weight",
        "norm.bias",
        "norm.running_mean",
        "norm.running_var",
    )
    reader = next(name for name in ("lstm.weight_ih_l0", "project.weight", "classify.weight") if name in weights)
    _take(weights, _in_each(kept, filters, weights[reader].shape[1] // filters), 1, reader)


def _prune_hidden(weights: Weights, share: float) -> None:
    hidden = weights["lstm.weight_hh_l0"].shape[1]
    strength = _norms(weights["lstm.weight_hh_l0"], 0) * _norms(weights["classify.weight"], 0)
    kept = _strongest(strength, round(hidden * share))
    _take(weights, _in_each(kept, hidden, 4), 0, *(name for name in weights if name.startswith("lstm.")))
    _take(weights, kept, 1, "lstm.weight_hh_l0", "classify.weight")


def _prune_encoder(weights: Weights, share: float) -> None:
    """PyTorch ties the width to the heads, so each head that goes takes as many channels with it."""
    width = len(weights["project.bias"])
    heads = max(round(width * share / HEAD_WIDTH), 1)
    channels = _strongest(
        _norms(weights["classify.weight"], 0) * _norms(weights["project.weight"], 1), heads * HEAD_WIDTH
    )
    _take(weights, channels, 0, "project.weight", "project.bias")
    _take(weights, channels, 1, "position", "classify.weight")
    for layer in ("encoder.layers.0.", "encoder.layers.1."):
        attend, mix, widen, narrow = (
            layer + name for name in ("self_attn.in_proj_", "self_attn.out_proj.", "linear1.", "linear2.")
        )
        by_head = _norms(weights[mix + "weight"], 0).reshape(-1, HEAD_WIDTH).sum(axis=1)
        inner = (_strongest(by_head, heads)[:, None] * HEAD_WIDTH + np.arange(HEAD_WIDTH)).ravel()
        strength = _norms(weights[widen + "weight"], 1) * _norms(weights[narrow + "weight"], 0)
        units = _strongest(strength, round(len(strength) * share))
        for name, rows, columns in (
            (attend, _in_each(inner, width, 3), channels),
            (mix, channels, inner),
            (widen, units, channels),
            (narrow, channels, units),
        ):
            _take(weights, rows, 0, name + "weight", name + "bias")
            _take(weights, columns, 1, name + "weight")
        _take(weights, channels, 0, *(name for name in weights if name.startswith(layer + "norm")))


def _strongest(strength: NDArray, count: int) -> NDArray:
    return np.sort(np.argsort(-strength)[:count])


def _norms(matrix: NDArray, axis: int) -> NDArray:
    return np.linalg.norm(matrix, axis=axis)


def _in_each(kept: NDArray, size: int, blocks: int) -> NDArray:
    return (np.arange(blocks)[:, None] * size + kept).ravel()


def _take(weights: Weights, kept: NDArray, axis: int, *names: str) -> None:
    weights.update({name: weights[name].take(kept, axis) for name in names})
