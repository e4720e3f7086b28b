"""Users' own modules, estimators and ONNX files."""

import json
import shutil
import warnings
from contextlib import ExitStack
from functools import cache
from itertools import cycle

import numpy as np
import onnx
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

from export.options import ExportOptions
from export.pipeline import export_model
from export.to_onnx.build import build
from firmware_bridge import UserError
from runtime import load
from tests.export.own_models import Small
from tests.runtime.guard.processes import Monitor, Powerrt
from tests.support import OWN, TCN, dataset, learnt_run, refusal, run, saved, tones, write_folder
from train.benchmark.grid import plan, run_grid
from train.data.sources import Source
from train.models.fit import fit, prepare
from train.models.networks.training import train_module
from train.models.own.adoption import adopt
from train.runs import load_or_train

DATA = "--data", "tones", "--hostile", "bad", "--window", 300


@cache
def trained_elsewhere():
    fitted, split = learnt_run("rf")
    torch.manual_seed(0)
    train_module(module := Small(3), fitted.card, split, split.train.labels, 8)
    return module


def foreign_file(path, wrap=lambda module, x: module(x), shape=(1, 300), **settings):
    """A file from PyTorch's older exporter, which by default fixes the batch at its example's."""

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = trained_elsewhere()

        def forward(self, x):
            return wrap(self.inner, x)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Wrapped().eval(), (torch.randn(shape),), path, **{"dynamo": False} | settings)
    return path


@pytest.mark.parametrize("model", [TCN, f"{OWN}:logistic", "theirs.onnx"], ids=["module", "estimator", "adopted"])
def test_each_kind_goes_from_a_file_to_an_alarm_on_a_port(folder, model):
    write_folder(tones(), folder / "tones"), foreign_file(folder / "theirs.onnx")
    report = run("export", "--model", model, *DATA, "--int8", "--max-loss", 3, *["--epochs", 4] * (model == TCN)).stdout
    assert "engine     native" in report and ("cannot know what" in report) == model.endswith(".onnx")
    (file,) = folder.glob("models/*.onnx")
    assert str(folder).encode() not in file.read_bytes() and b"/tests/" not in file.read_bytes()
    normal, attack = (tones().recordings[index].samples for index in (0, -1))
    with ExitStack() as stack:
        monitor = Monitor(stack, 100, cycle(normal.reshape(-1, 300)).__next__, 300)
        powerrt, port = Powerrt(stack, "--port", monitor.terminal.path), monitor.terminal.path
        monitor.start(), powerrt.gives("window", port, state="guarded", label="low"), monitor.play(attack)
        assert powerrt.gives("alarm", port)["reason"] == "bad"


@pytest.mark.parametrize(
    "name",
    [
        "small",
        "with_softmax",
        "with_sigmoid",
        "with_len",
        "Recurrent",
        "logistic",
        "perceptron",
        "scaled_trees",
        "boosted",
        "kernel_machine",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_files_give_the_fitted_models_answers_on_every_target(folder, name):
    fitted, split = learnt_run(f"{OWN}:{name}")
    windows = split.test.samples()
    expected = fitted.predict(windows)
    assert np.mean(expected.argmax(axis=1) == split.test.labels) > 0.6 and expected.max() > 0.6
    for target, precision in ("cpu", "float32"), ("cpu", "int8"), ("cuda", "int8"), ("cuda", "float16"):
        model = load(saved(build(fitted, split, target, precision), folder / "model.onnx"), "cpu")
        assert model.predict(windows) == pytest.approx(expected, abs=1e-3 if precision == "float32" else 0.06)
        assert ("native " in model.engine.description[:7]) == (target == "cpu" and name != "kernel_machine")
        if name in ("small", "perceptron", "scaled_trees") and precision == "int8":
            assert model.card.precision == "int8"


def test_a_run_is_reused_only_for_the_same_code_and_epochs_and_runs_no_code_unasked(folder):
    (folder / "sizes.py").write_text("TREES = 3")
    (folder / "mine.py").write_text(
        "from sklearn.ensemble import RandomForestClassifier\nfrom sizes import TREES\nopen('ran', 'w')\n"
        "def forest(window, classes):\n    return RandomForestClassifier(TREES)"
    )
    write_folder(tones(), folder / "tones")
    assert "Training" in run("train", "--model", "mine.py:forest", *DATA).stderr
    assert "Taking the run" in run("export", "--model", "mine.py:forest").stderr
    (folder / "sizes.py").write_text("TREES = 3 + 1")
    assert "Training" in run("train", "--model", "mine.py:forest", *DATA).stderr
    assert "no effect on mine.py:forest" in refusal("train", "--model", "mine.py:forest", "--epochs", 3)
    (folder / "ran").unlink()
    run("train", "evaluate", "models/mine-forest.float.onnx", "--data", "tones")
    assert not (folder / "ran").exists()
    curves = [load_or_train("cnn", Source(), tones(), 300, None, n)[0].encoder.weights["curve"] for n in (1, 2, 1)]
    assert list(map(len, curves)) == [1, 2, 1] and len(list(folder.glob("runs/cnn-*"))) == 2


def test_the_benchmark_takes_both_kinds_on_the_same_split():
    grid = plan(tones(), [f"{OWN}:small", f"{OWN}:logistic", "rf"], seeds=[1], folds=0, epochs=8, window=300)
    results = run_grid(tones(), grid, jobs=1)
    assert len({each.metrics["test_windows"] for each in results}) == 1
    assert all(each.metrics["accuracy"] > 0.9 and each.metrics["incidents_caught"] for each in results)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("raises", r"own_models.py:raises failed when called .*ZeroDivisionError on line \d+"),
        ("no_arguments", "takes 0 positional arguments"),
        ("nothing", "gives NoneType; return a torch.nn.Module"),
        ("missing", "no function 'missing'; it defines Small, small"),
        ("wrong_input", r"must take raw windows \[n, 300\]"),
        ("wrong_classes", r"gives \[3, 4\] .* the 3 classes bad, low, middle"),
        ("mixes_windows", "the same alone and in a batch"),
        ("no_probabilities", "no predict_proba"),
        ("no_converter", "to become ONNX through skl2onnx"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_mistake_in_the_code_gets_one_line(name, message):
    with pytest.raises(UserError, match=message) as caught:
        fit(f"{OWN}:{name}", prepare(tones(), 300), 1, 1)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "target", "operator"), [("kernel_machine", "cuda", "SVMClassifier"), ("with_arctangent", "c", "Atan")]
)
@pytest.mark.filterwarnings("ignore")
def test_an_operator_that_a_target_lacks_is_named_and_nothing_is_written(folder, name, target, operator):
    with pytest.raises(UserError, match=operator):
        export_model(*learnt_run(f"{OWN}:{name}"), ExportOptions(target))
    assert not (folder / "models").exists()


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({}, "logits"),
        ({"shape": (4, 1, 300), "opset_version": 11}, "logits"),
        ({"wrap": lambda module, x: module(x).softmax(1), "dynamo": True, "verbose": False}, "probabilities"),
        ({"wrap": lambda module, x: module(x).sigmoid()}, "sigmoids"),
        ({"wrap": lambda module, x: module(x).log_softmax(1), "shape": (1, 300, 1)}, "logits"),
    ],
)
def test_an_adopted_file_gives_its_own_answers_in_any_batch(folder, settings, kind):
    fitted, split = adopt(foreign_file(folder / "theirs.onnx", **settings), tones(), None, None)
    model, windows = load(saved(build(fitted, split), folder / "model.onnx")), split.test.samples()
    expected = trained_elsewhere()(torch.from_numpy(windows)).softmax(1).detach().numpy()
    assert model.predict(windows) == pytest.approx(expected, abs=1e-4) and "native" in model.engine.description[:6]
    assert f"outputs are {kind}" in model.card.notes[1] and "made elsewhere" in model.card.describe()


def test_the_order_of_classes_is_checked_against_the_data(folder):
    path = foreign_file(folder / "theirs.onnx", lambda module, x: module(x)[:, [1, 2, 0]])
    with pytest.raises(UserError, match=r"another order.* --class low --class middle --class bad"):
        adopt(path, tones(), None, None)
    onnx.helper.set_model_props(model := onnx.load(path), {"classes": json.dumps(["low", "middle", "bad"])})
    onnx.save(model, stated := folder / "stated.onnx")
    for fitted, split in adopt(path, tones(), None, ["low", "middle", "bad"]), adopt(stated, tones(), None, None):
        assert np.mean(split.test.map(fitted.predict).argmax(axis=1) == split.test.labels) > 0.9
    with pytest.raises(UserError, match="--class gives the classes low, middle, worse"):
        adopt(path, tones(), None, ["low", "middle", "worse"])


@pytest.mark.parametrize("last", [lambda logit: logit, lambda logit: logit.sigmoid()[:, None]])
def test_one_score_is_taken_as_that_of_the_hostile_class(folder, last):
    path = foreign_file(folder / "theirs.onnx", lambda module, x: last(module(x)[:, 0] - module(x)[:, 1]))
    fitted, split = adopt(path, dataset(*tones().recordings[:6], *tones().recordings[12:]), None, None)
    assert np.median(split.test.map(fitted.predict)[np.arange(len(split.test)), split.test.labels]) > 0.8


def test_skl2onnxs_default_file_is_adopted_with_its_own_names(folder):
    train = prepare(tones(), 300).train
    forest = RandomForestClassifier(5, random_state=0).fit(train.samples(), np.array(tones().classes)[train.labels])
    onnx.save(to_onnx(forest, train.samples()[:1]), path := folder / "forest.onnx")
    fitted, split = adopt(path, tones(), None, None)
    model, windows = load(saved(build(fitted, split), folder / "model.onnx")), split.test.samples()
    assert model.predict(windows) == pytest.approx(forest.predict_proba(windows), abs=1e-4)
    assert "as the file says" in model.card.notes[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": (1, 20, 15)}, r"takes float \[1, 20, 15\]; it must take raw windows"),
        ({"wrap": lambda module, x: module(x)[:, :2]}, "gives 2 scores per window, and made up has 3 classes"),
        ({"wrap": lambda module, x: module(x)[:, None]}, r"gives \[1, 1, 3\] for one window"),
        ({"wrap": lambda module, x: module(x).argmax(1)}, "to one float32 output"),
        ({"wrap": lambda module, x: module(x - x.mean(0, keepdim=True) * 0.9), "shape": (2, 300)}, "every batch"),
    ],
)
def test_a_file_of_the_wrong_shape_gets_one_line(folder, settings, message):
    with pytest.raises(UserError, match=message):
        adopt(foreign_file(folder / "theirs.onnx", **settings), tones(), None, None)


def test_adoption_never_replaces_the_users_file_and_takes_no_model_of_ours(folder):
    foreign_file(folder / "theirs.onnx"), (folder / "text.onnx").write_text("not a model")
    assert "give --data" in refusal("export", "--model", "theirs.onnx")
    assert "would replace" in refusal("export", "--model", "theirs.onnx", "--data", "x", "--out", "theirs.onnx")
    shutil.copy(saved(build(*learnt_run("rf")), folder / "ours.onnx"), "copy.onnx")
    for name, message in {"copy.onnx": "already a powerrt model", "text.onnx": "cannot be read as ONNX"}.items():
        with pytest.raises(UserError, match=message):
            adopt(folder / name, tones(), None, None)


def test_bench_times_a_file_with_no_card_by_layer_and_beside_another_machine(folder):
    foreign_file(folder / "theirs.onnx", shape=(1, 1, 300))
    options = "powerrt", "bench", "theirs.onnx", "--seconds", 0.01, "--profile"
    text = run(*options, "--engine", "onnxruntime", "--json").stdout
    (folder / "other.json").write_text(text, "utf-16")
    there, here = json.loads(text), json.loads(run(*options, "--json", "--compare", "other.json").stdout)
    assert here["engine"].startswith("native") and here["other"] == there and here["cpu_percent"] is None
    for side in (here, there):
        assert any("Conv" in each["operators"] and each["share"] > 0 for each in side["layers"])
        assert sum(each["us"] for each in side["layers"]) == pytest.approx(side["latency"]["p50_us"], rel=0.1)
    assert "holds no results" in refusal("powerrt", "bench", "--compare", "theirs.onnx")
    assert "[batch, window]" in refusal("powerrt", "bench", foreign_file(folder / "square.onnx", shape=(1, 20, 15)))
    assert "a fixed batch of 4" in refusal("powerrt", "bench", foreign_file(folder / "four.onnx", shape=(4, 300)))
