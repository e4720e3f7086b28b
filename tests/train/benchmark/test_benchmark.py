import csv
import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from distributed import LocalCluster

from firmware_bridge.errors import UserError
from tests.support import dataset, noise, own_recordings, run, small_data, tones
from train.benchmark.grid import RESULTS, plan, run_grid
from train.benchmark.report import publish
from train.benchmark.report.summary import LARGEST_CLASS, MEAN_OF_DEVICES, summarise
from train.data.sources import Source, load_source
from train.data.windows import make_windows
from train.evaluation import Evaluation, metrics

TIMES = ("training_s", "seconds_a_batch", "windows_per_s", "latency_us")


def untimed(results):
    return [
        (each.experiment, each.confusion, each.curve, {k: v for k, v in each.metrics.items() if k not in TIMES})
        for each in results
    ]


def small_grid():
    return plan(small_data(), ["rf", "cnn"], ["cross"], seeds=[1, 2], folds=2, epochs=2, window=3000)


def test_the_default_grid_is_the_papers():
    experiments = plan(small_data())
    assert len(experiments) == (3 + 1 + 3) * 8 * (3 + 5)
    assert ({experiment.seed for experiment in experiments}, {experiment.epochs for experiment in experiments}) == (
        {42, 43, 44},
        {20},
    )
    with pytest.raises(UserError, match="'family' needs"):
        plan(small_data(), regimes=["family"])


def test_one_job_two_jobs_and_a_dask_cluster_give_the_same_table(tmp_path, monkeypatch):
    def fresh(name, **options):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        return untimed(run_grid(small_data(), small_grid(), **options))

    alone = fresh("alone", jobs=1)
    assert fresh("two", jobs=2) == alone
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        assert fresh("dask", scheduler=cluster.scheduler_address) == alone


def test_a_killed_grid_resumes_and_changed_data_is_never_reused(folder):
    own_recordings(folder / "mine", count=6)
    options = ["benchmark", "--data", "mine", "--hostile", "flood", "--model", "rf", "--jobs", "1"]
    process = subprocess.Popen([sys.executable, "-m", "train", *options], stderr=subprocess.DEVNULL)
    while len(list(RESULTS.glob("*.json"))) < 2 and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    finished = {path: path.stat().st_mtime_ns for path in RESULTS.glob("*.json")}
    assert f"8 experiments, {len(finished)} done before" in run("train", *options).stderr
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())
    (folder / "mine" / "idle" / "0.pwr").unlink()
    assert "8 experiments, 0 done before" in run("train", *options).stderr


def test_shuffled_labels_score_at_chance(folder):
    data = small_data()
    pieces = [
        replace(each, name=f"{each.name}-{start}", samples=each.samples[start : start + 3000])
        for each in data.recordings
        for start in range(0, 30000, 3000)
    ]
    labels = np.random.default_rng(0).permutation([each.labels[0][1] for each in pieces]).tolist()
    shuffled = dataset(
        *(replace(each, labels=((0, label),)) for each, label in zip(pieces, labels, strict=True)), hostile=("botnet",)
    )
    (result,) = run_grid(shuffled, plan(shuffled, ["rf"], seeds=[42], folds=0, window=1000), jobs=1)
    assert result.metrics["accuracy"] == pytest.approx(0.25, abs=0.12)


def test_scores_on_answers_worked_by_hand():
    data = dataset(noise("a", "bad", 80), noise("b", "good", 120))
    windows = make_windows(data, data.spans(), 20)
    bad = np.array([0.9, 0.8, 0.6, 0.2, 0.7, 0.4, 0.3, 0.1, 0.1, 0.1])
    figures = metrics.overall(Evaluation(windows, np.stack([bad, 1 - bad], axis=1), np.zeros(10, bool)))
    assert (figures["accuracy"], figures["detection_at_1pct"]) == (0.8, 0.5)
    assert (figures["macro_f1"], figures["roc_auc"]) == pytest.approx(((3 / 4 + 5 / 6) / 2, 20 / 24))


def test_the_report_sets_models_beside_the_largest_class_and_keeps_two_class_accuracy_apart(folder, capsys):
    data = replace(tones(), devices=tuple((f"plug {index % 2}",) for index in range(18)))
    results = run_grid(data, plan(data, ["rf", "baseline"], ["cross", "lodo"], seeds=[1], folds=0, window=300), 1)
    publish(data, results, folder / "report")
    rows = {row.model: row.seeds for row in summarise(results) if row.regime == "cross"}
    supports = [each.support for each in results[0].classes.values()]
    assert rows[LARGEST_CLASS]["accuracy"].mean == max(supports) / sum(supports) < rows["rf"]["accuracy"].mean
    assert "accuracy" not in rows["baseline"] and rows["baseline"]["hostile_accuracy"].mean > 0.8
    html = (folder / "report/report.html").read_text()
    assert LARGEST_CLASS in capsys.readouterr().out and html.count("which was left out</h3>") == 2


def test_the_report_keeps_names_as_text_and_picks_the_seed_on_validation(folder):
    label, device = "<script>$x^{$", "=cmd|' /C calc'!A0"
    names = [(place, kind, n) for place in (device, "tv") for kind in (label, "good") for n in range(3)]
    recordings = (noise(str(each), each[1], level=1 + 0.01 * (each[1] == label)) for each in names)
    data = dataset(*recordings, hostile=(label,), devices=tuple((each[0],) for each in names))
    results = run_grid(data, plan(data, ["rf"], seeds=[1, 2, 3], folds=2), jobs=1)
    publish(data, results, folder)
    report = (folder / "report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;" in report and "://" not in report
    with (folder / "results.csv").open(encoding="utf-8-sig") as file:
        assert {row["device"] for row in csv.DictReader(file)} == {f"'{device}", "tv", "", MEAN_OF_DEVICES}
    assert len(json.loads((folder / "results.json").read_text())["cells"]) == 5 * 5
    cross, _ = (row for row in summarise(results) if row.regime == "cross")
    seeds = [each for each in results if each.experiment.regime == "cross" and each.experiment.fold is None]
    assert cross.best["validation_accuracy"] == max(each.metrics["validation_accuracy"] for each in seeds)
    assert cross.seeds["accuracy"].mean == pytest.approx(np.mean([each.metrics["accuracy"] for each in seeds]))


def test_a_second_report_leaves_the_first_and_baseline_is_not_scored_without_attacks(folder):
    data = dataset(noise("a", "good"), noise("b", "bad", level=2))
    for model in ("rf", "svm", "rf"):
        publish(data, run_grid(data, plan(data, [model], seeds=[1], folds=0, window=30), jobs=1))
    models = {
        path.parent.name: json.loads(path.read_text())["rows"][0]["model"] for path in folder.glob("reports/*/*.json")
    }
    assert models == {"made_up": "rf", "made_up-2": "svm"}
    normal = dataset(noise("a", "good"), hostile=())
    (result,) = run_grid(normal, plan(normal, ["baseline"], seeds=[1], folds=0, window=30), jobs=1)
    assert "no attack to test" in result.skipped and not result.metrics


def test_adapting_to_a_new_workload_and_to_a_second_sensor_on_pmd(real_data, folder):
    pmd = load_source(Source(str(real_data("pmd"))))
    adapted = run_grid(pmd, plan(pmd, None, ["adapt"], ["s1", "s4"], [42]), jobs=1)
    assert all(each.metrics["hostile_accuracy"] > 0.95 and each.metrics["test_windows"] == 280 for each in adapted)
    (sensor,) = run_grid(pmd, plan(pmd, ["edge"], ["calibrate"], seeds=[42]), jobs=1)
    assert sensor.metrics["uncalibrated_hostile_accuracy"] < 0.9 < 0.95 < sensor.metrics["hostile_accuracy"]


def test_the_report_shows_why_a_device_at_another_level_scores_nothing(folder, capsys):
    names = [(device, label, n) for device in (1, 9) for label in ("good", "bad", "worse") for n in range(2)]
    recordings = (noise(str(each), each[1], level=each[0]) for each in names)
    data = dataset(*recordings, hostile=("bad", "worse"), devices=tuple((str(each[0]),) for each in names))
    publish(data, results := run_grid(data, plan(data, ["svm"], ["lodo"], ["9"], seeds=[1], folds=0), 1))
    svm, floor = (row.seeds for row in summarise(results))
    assert (svm["accuracy"].mean, svm["unfamiliar"].mean) == (0, 1) and "Unfamiliar %" in capsys.readouterr().out
    assert (floor["accuracy"].mean, floor["hostile_accuracy"].mean) == pytest.approx((1 / 3, 2 / 3))
