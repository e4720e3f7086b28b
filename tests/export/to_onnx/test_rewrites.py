"""Each rewrite alone, against PyTorch or scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv1d

from export.quantization.ranges import best_range, quantize_weights
from export.targets import TARGETS
from export.to_onnx import folding
from export.to_onnx.heads import tree_probabilities
from export.to_onnx.layers.base import Layers
from tests.support import small_run
from train.models.networks.modules import from_state_dict
from train.models.trees import BoostedTrees, Forest
from train.onnx_builder import as_function


def network(model):
    encoder = small_run(model)[0].encoder
    return encoder.weights, from_state_dict(encoder, 7500).double().requires_grad_(False)


def random(*shape):
    return torch.tensor(np.random.default_rng(0).normal(size=shape))


def test_batch_norm_and_stride_fold_into_the_convolution():
    (weights, cnn), x = network("cnn"), random(2, 1, 7040)
    expected = cnn.norm(cnn.conv(x))
    kernel, bias = folding.fold_batch_norm(weights)
    assert torch.allclose(conv1d(x, torch.tensor(kernel), torch.tensor(bias), 128), expected)
    rows, kernel = x.reshape(2, 55, 128).transpose(1, 2), folding.fold_stride(kernel, 128)
    assert torch.allclose(conv1d(rows, torch.tensor(kernel), torch.tensor(bias)), expected)


def test_the_embedding_folds_into_the_first_attention():
    (weights, transformer), x = network("transformer"), random(75, 100)
    embedded, attention = transformer.project(x) + transformer.position, transformer.encoder.layers[0].self_attn
    query, key, value = (embedded @ attention.in_proj_weight.T + attention.in_proj_bias).chunk(3, dim=1)
    for (matrix, bias), expected in zip(
        folding.fold_embedding(weights), (query / 32**0.5, key, value, embedded), strict=True
    ):
        assert np.allclose(x.numpy() @ matrix + bias, expected)


def test_the_last_attention_folds_around_its_one_query():
    (weights, transformer), x = network("transformer"), random(1, 75, 128)
    probe, mix = folding.fold_last_query(weights)
    probes = (x[0, -1] @ torch.tensor(probe.matrix) + torch.tensor(probe.bias)).reshape(4, 128)
    sums = (probes @ x[0].T).softmax(1) @ x[0]
    assert np.allclose(
        sums.numpy().ravel() @ mix.matrix + mix.bias, transformer.encoder.layers[1].self_attn(x, x, x)[0][0, -1]
    )


def test_pinning_units_bound_the_others_and_change_nothing():
    weights, lstm = network("lstm")
    x = 5 * random(1, 75, 100)
    g = Layers(75 * 102)
    state, _ = g.lstm(g.reshape(g.samples, 75, 102), folding.pin_ranges(folding.lstm_gates(weights)))
    (hidden,) = as_function(g.finish({"output": state}))(
        np.pad(x, ((0, 0), (0, 0), (0, 2)), constant_values=9).reshape(1, -1).astype("f4")
    )
    assert hidden[:128] == pytest.approx(lstm.lstm(x)[1][0].numpy().ravel(), abs=1e-4)
    assert hidden[128:] == pytest.approx([1, -1], abs=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 6), st.booleans(), st.sampled_from(["cpu", "cuda"]))
def test_trees_answer_as_scikit_learn_does_even_on_their_thresholds(seed, classes, depth, boosted, target):
    generator = np.random.default_rng(seed)
    features = (
        generator.integers(0, 6, (120, 3)).astype(np.float32) * 2 * (seed % 9 > 0)
    )  # sometimes nothing to split on
    head, labels = BoostedTrees(4, depth + 1) if boosted else Forest(7, depth), np.arange(120) % classes
    estimator, g = head.estimator(seed).fit(features, labels), TARGETS[target].layers["float32"](3)
    output = tree_probabilities(g, g.samples, head.fit_features(features, labels, seed).trees())
    on_and_between = generator.integers(-1, 12, (200, 3)).astype(np.float32)
    assert as_function(g.finish({"output": output}))(on_and_between) == pytest.approx(
        estimator.predict_proba(on_and_between), abs=1e-5
    )


def test_a_range_clips_a_lone_spike_only_when_that_pays():
    values = np.random.default_rng(0).normal(size=190_000)
    assert best_range(np.append(values, 30)).high < 30
    assert best_range(np.append(values[:100], 30)).high == 30
    assert best_range(np.abs(values) + 1).low == 0


def test_weights_keep_seven_bits_in_each_channel():
    weights = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1e-4, 0]
    integers, scales = quantize_weights(weights, 1)
    assert np.all(np.abs(integers * scales - weights) <= np.abs(weights).max(axis=0) / 128)
