"""Structured pruning, which removes whole filters, hidden units, attention heads and channels from a network."""

import math

import numpy as np
from numpy.typing import NDArray

from train.models.fitted import Weights
from train.models.networks import Network
from train.models.networks.shapes import HEAD_WIDTH, Sizes

FILTER_KEYS = ("conv.weight", "conv.bias", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var")


def prune(network: Network, share: float) -> Network:
    """Keep about `share` of each kind of unit: those with the largest weights."""
    old, weights = network.sizes, dict(network.weights)
    sizes = Sizes(
        filters=old.filters and min(2 ** math.ceil(math.log2(max(old.filters * share, 1))), old.filters),
        hidden=round(old.hidden * share),
        width=old.width and max(round(old.width * share / HEAD_WIDTH), 1) * HEAD_WIDTH,
        feedforward=round(old.feedforward * share),
    )
    if sizes.filters:  # Their number is a power of two, which fills the vector lanes.
        _prune_filters(weights, sizes)
    if sizes.hidden:
        _prune_hidden(weights, sizes)
    if sizes.width:
        _prune_transformer(weights, sizes)
    return Network(sizes, weights=weights)


def describe_sizes(sizes: Sizes) -> str:
    """Describe the stages that a network has, as in "8 filters, 64 hidden units"."""
    counts = sizes.filters, sizes.hidden, sizes.width // HEAD_WIDTH, sizes.feedforward
    names = "filters", "hidden units", "heads", "feed-forward units"
    return ", ".join(f"{count} {name}" for count, name in zip(counts, names, strict=True) if count)


def _prune_filters(weights: Weights, sizes: Sizes) -> None:
    filters, kept = len(weights["conv.bias"]), _strongest(np.abs(weights["norm.weight"]), sizes.filters)
    _take(weights, kept, 0, *FILTER_KEYS)
    reader = "lstm.weight_ih_l0" if sizes.hidden else "project.weight" if sizes.width else "classify.weight"
    _take(weights, _in_each(kept, filters, weights[reader].shape[1] // filters), 1, reader)


def _prune_hidden(weights: Weights, sizes: Sizes) -> None:
    hidden = weights["lstm.weight_hh_l0"].shape[1]
    strength = _norms(weights["lstm.weight_hh_l0"], 0) * _norms(weights["classify.weight"], 0)
    kept = _strongest(strength, sizes.hidden)
    _take(weights, _in_each(kept, hidden, 4), 0, *(name for name in weights if name.startswith("lstm.")))
    _take(weights, kept, 1, "lstm.weight_hh_l0", "classify.weight")


def _prune_transformer(weights: Weights, sizes: Sizes) -> None:
    """PyTorch ties the width to the heads, so each head that goes takes as many channels with it."""
    width, heads = len(weights["project.bias"]), sizes.width // HEAD_WIDTH
    channels = _strongest(_norms(weights["classify.weight"], 0) * _norms(weights["project.weight"], 1), sizes.width)
    _take(weights, channels, 0, "project.weight", "project.bias")
    _take(weights, channels, 1, "position", "classify.weight")
    for layer in ("encoder.layers.0.", "encoder.layers.1."):
        attend, mix = layer + "self_attn.in_proj_", layer + "self_attn.out_proj."
        widen, narrow = layer + "linear1.", layer + "linear2."
        by_head = _norms(weights[mix + "weight"], 0).reshape(-1, HEAD_WIDTH).sum(axis=1)
        inner = (_strongest(by_head, heads)[:, None] * HEAD_WIDTH + np.arange(HEAD_WIDTH)).ravel()
        strength = _norms(weights[widen + "weight"], 1) * _norms(weights[narrow + "weight"], 0)
        units = _strongest(strength, sizes.feedforward)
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
