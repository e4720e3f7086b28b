import numpy as np
import pytest
import torch

from tests.support import small_data, small_run
from train.compression.pruning import prune
from train.models import MODELS
from train.models.fit import fit, prepare
from train.models.networks import shapes
from train.models.networks.modules import from_state_dict

NETWORKS = ("cnn", "lstm", "transformer", "cnn_lstm", "cnn_transformer")


def test_the_networks_are_the_papers_at_7500_samples():
    assert (shapes.stride(7500), shapes.frames(7500)) == (128, (75, 100))
    sizes = {name: {key: each.shape for key, each in small_run(name)[0].encoder.weights.items()} for name in NETWORKS}
    assert (sizes["cnn"]["conv.weight"], sizes["cnn"]["classify.weight"]) == ((10, 1, 512), (4, 130))
    assert sizes["lstm"]["lstm.weight_ih_l0"] == (512, 100)
    assert sizes["transformer"]["encoder.layers.1.linear1.weight"] == (256, 128)
    assert (sizes["cnn_lstm"]["conv.weight"], sizes["cnn_lstm"]["lstm.weight_ih_l0"]) == ((16, 100, 3), (512, 16))
    assert sizes["cnn_transformer"]["position"] == (37, 128)


def test_every_allowed_length_leaves_something_to_classify():
    assert all(shapes.cnn_steps(n) >= 1 and shapes.frames(n)[0] >= 2 for n in range(16, 65_537))


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_gives_one_model(model):
    fitted, split = small_run(model, 300)
    again = fit(model, split, seed=1, epochs=2)
    assert np.array_equal(split.test.map(fitted.predict), split.test.map(again.predict))


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("model", ["rf", "svm"])
def test_a_converted_head_answers_as_scikit_learn_does(model, classes):
    fitted, split = small_run(model, 300, classes)
    estimator = fitted.head.estimator(1).fit(split.train.map(fitted.embed), split.train.labels)
    agreement = np.mean(
        estimator.predict(split.test.map(fitted.embed)) == split.test.map(fitted.predict).argmax(axis=1)
    )
    assert agreement >= (0.95 if model == "svm" else 0.99)  # an SVM's votes can tie; its probabilities settle that


def test_models_learn_the_simulator_but_not_perfectly():
    split = prepare(small_data(), 7500)
    fitted = fit("rf", split, seed=1)
    assert 0.5 < np.mean(split.test.map(fitted.predict).argmax(axis=1) == split.test.labels) < 1


@pytest.mark.parametrize("model", NETWORKS)
def test_pruning_keeps_whole_working_units(model):
    fitted, split = small_run(model)
    windows = torch.from_numpy(split.test[:3].samples())
    same = prune(fitted.encoder, 1)
    assert torch.equal(from_state_dict(same, 7500)(windows), from_state_dict(fitted.encoder, 7500)(windows))
    quarter = prune(fitted.encoder, 1 / 4)
    assert from_state_dict(quarter, 7500)(windows).shape == (3, 4)
    assert sum(each.size for each in quarter.weights.values()) < sum(each.size for each in same.weights.values()) / 2
