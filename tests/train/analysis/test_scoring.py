import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample_poly

from export.to_onnx.build import build
from runtime import load
from tests.support import dataset, events, learnt_run, noise, refusal, run, saved, tones, write_folder
from train.analysis.inputs import training_overlap
from train.analysis.scoring import score_file
from train.evaluation import evaluate
from train.evaluation.describe import make_card
from train.models.fit import fit, prepare


@pytest.fixture
def model(folder):
    return load(saved(build(*learnt_run("rf")), folder / "rf.onnx"))


def changed(change, names=None):
    """The tones, with other samples and perhaps other names for their classes."""
    names = names or {}
    recordings = (
        replace(change(each), labels=((0, names.get(each.labels[0][1], each.labels[0][1])),))
        for each in tones().recordings
    )
    return dataset(*recordings, hostile=(names.get("bad", "bad"),))


def backwards(recording):
    return replace(recording, samples=recording.samples[::-1].copy())


def test_the_counts_are_those_of_a_replay_and_all_three_reports_agree(folder, model):
    data = dataset(*changed(backwards).recordings[::6], noise("loud", "low", level=50), noise("hum", "bad", level=2))
    write_folder(data, folder / "new")
    scores = json.loads(run("train", "evaluate", "rf.onnx", "--data", "new", "--json", "--out", "report").stdout)
    replays = [part for path in sorted(folder.glob("new/*/*")) for part in ("--replay", path)]
    found = events(run("powerrt", *replays, "--model", "rf.onnx", "--json").stdout)
    pairs = [(each["source"].split("/")[-2], each["label"]) for each in found if each["event"] == "window"]
    confusion = scores["confusion"]
    assert confusion["counts"] == [[pairs.count((a, b)) for b in confusion["predicted"]] for a in confusion["true"]]
    assert scores["accuracy"] == pytest.approx(np.mean([a == b for a, b in pairs])) and scores["accuracy"] < 1
    alarmed = [each["source"].split("/")[-2] for each in found if each["event"] == "alarm"]
    alarms = scores["alarms"]
    assert (
        (alarms["incidents_caught"], alarms["false_alarms"]) == (alarmed.count("bad"), alarmed.count("low")) != (0, 0)
    )
    assert not scores["trained_on_this_data"] and json.loads((folder / "report/results.json").read_text()) == scores
    assert f"{scores['accuracy']:.1%}" in (folder / "report/report.html").read_text()


def test_no_operating_point_flags_more_than_its_rate(model):
    random = np.random.default_rng(0)
    mixed = [noise(str(n), random.choice(["low", "bad"]), level=2) for n in range(20)]
    scores = score_file(model, dataset(*changed(backwards).recordings, *mixed), False)
    normal = sum(scores.classes[name].support for name in ("low", "middle"))
    recalls = [point.recall for point in scores.operating_points]
    assert recalls == sorted(recalls) and recalls[-1] > 0.5
    for point in scores.operating_points:
        caught = point.recall * scores.classes["bad"].support
        assert point.false_windows <= point.false_alarm_rate * normal
        assert not caught or point.precision == pytest.approx(caught / (caught + point.false_windows))


def test_training_data_is_known_whole_in_part_and_under_other_names(model):
    split = learnt_run("rf")[1]
    assert "this very data" in score_file(model, tones(), False).notes[0]
    held_out = score_file(model, tones(), True)
    assert (held_out.windows, held_out.accuracy) == (len(split.test), evaluate(model, split.test).accuracy)
    seen = replace(tones().recordings[split.train.recordings[0]], name="renamed")
    some = dataset(seen, *changed(backwards).recordings)
    assert "at least 1 of these 19" in score_file(model, some, False).notes[0]
    assert score_file(model, some, True).windows == 18 * 40 and not held_out.trained_on_this_data


def test_another_data_set_is_resampled_and_scored_on_hostile_or_not(folder, model):
    def faster(each):
        return replace(each, samples=resample_poly(each.samples - 2, 3, 1).astype(np.float32) + 2, rate_hz=300.0)

    data = changed(faster, {"bad": "<b>worm", "low": "idle", "middle": "busy"})
    scores = score_file(model, data, False)
    assert scores.scored_on == "hostile or not" and scores.accuracy > 0.95 and scores.alarms["incidents_caught"] >= 5
    assert scores.confusion.true == ["<b>worm", "busy", "idle"] and np.argmax(scores.confusion.counts[1]) == 2
    write_folder(data, folder / "other")
    assert "repeat --hostile" in refusal("train", "evaluate", "rf.onnx", "--data", "other")
    assert "Each class" in run("train", "evaluate", "rf.onnx", "--data", "other", "--hostile", "<b>worm").stdout
    (folder / "taken").mkdir(), (folder / "taken/results.json").write_text('{"rows": []}')
    assert "another kind" in refusal(
        "train", "evaluate", "rf.onnx", "--data", "other", "--hostile", "none", "--out", "taken"
    )
    assert "<b>worm" not in next(folder.glob("reports/*/report.html")).read_text()


def test_baseline_is_scored_on_attacks_that_it_has_no_name_for():
    split = prepare(tones(), 300, normal_only=True)
    scores = score_file(build(fit("baseline", split, 1), split).model, tones(), False)
    assert scores.trained_on_this_data and scores.classes["anomalous"].recall > 0.9


def test_data_in_another_quantity_is_refused(folder, model):
    write_folder(changed(lambda each: replace(each, unit="A")), folder / "current")
    assert "the model reads power" in refusal("train", "evaluate", "rf.onnx", "--data", "current")


@pytest.mark.parametrize(("limit", "is_complete"), [(4096, True), (100, False)])
def test_held_out_scores_no_training_recording_however_many_there_were(monkeypatch, limit, is_complete):
    monkeypatch.setattr("train.data.leakage.MAX_SKETCHED", limit)
    recordings = [noise(str(number), ("good", "bad")[number % 2], size=64) for number in range(400)]
    split = prepare(dataset(*recordings), 32)
    card = make_card("rf", split, 0)
    overlap, unseen = training_overlap(card, dataset(*recordings, noise("new", "good", size=64)))
    scored, expected = {span.recording for span in unseen}, {*split.test.recordings.tolist(), 400}
    assert overlap and scored and scored <= expected and (scored == expected) == is_complete
