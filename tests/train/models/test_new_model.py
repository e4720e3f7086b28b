"""A new model is one file and one line in the table."""

import pytest

from export.options import ExportOptions
from export.pipeline import export_model
from runtime import load
from tests.support import small_data
from tests.train.models.nearest_centroid import NearestCentroid
from train.benchmark.grid import plan, run_grid
from train.data.sources import Source
from train.features.paper import paper_features
from train.models import MODELS, ModelSpec
from train.models.fitted import Features
from train.runs import load_or_train


@pytest.mark.parametrize("encoder", [Features(paper_features), MODELS["cnn"].encoder], ids=["features", "network"])
def test_a_new_head_is_trained_stored_benchmarked_and_exported(folder, monkeypatch, encoder):
    monkeypatch.setitem(MODELS, "centroid", ModelSpec(encoder, NearestCentroid()))
    trained, split = load_or_train("centroid", Source(), small_data(), 7500, None)
    stored, _ = load_or_train("centroid", Source(), small_data(), 7500, None)
    expected = split.test.map(trained.predict)
    assert stored is not trained and split.test.map(stored.predict) == pytest.approx(expected)
    assert stored.head.weights.keys() == trained.head.weights.keys()
    for target in ("cpu", "cuda", "c"):
        model = load(export_model(stored, split, ExportOptions(target)), "cpu")
        assert split.test.map(model.predict) == pytest.approx(expected, abs=1e-2) and "centroids" in model.card.layers
    int8 = load(export_model(stored, split, ExportOptions(precision="int8", max_loss=10)))
    assert (split.test.map(int8.predict).argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.8
    (result,) = run_grid(small_data(), plan(small_data(), ["centroid"], ["cross"], seeds=[42], folds=0), jobs=1)
    assert result.metrics["accuracy"] == pytest.approx(trained.card.accuracy["test"])
