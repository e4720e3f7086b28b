from pathlib import Path

import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_recording
from tests.support import noise
from train.data.sources import Source
from train.models import MODELS
from train.models.trees import Forest
from train.runs import load_or_train, resolve_source, source_of


def record(label, **fields):
    return write_recording(noise(label, label, **fields), Path("data", label), "1")


def test_a_new_class_is_never_assumed_to_be_normal(folder):
    record("normal"), record("mirai", level=2)
    load_or_train("baseline", *resolve_source(Source("data", hostile=("mirai",)))[:2], 30, None)
    assert resolve_source(Source(""), model="baseline")[1].hostile == ("mirai",)
    record("miner", level=3)
    with pytest.raises(UserError, match="say again which are --hostile"):
        resolve_source(Source("data"), model="baseline")


def test_settings_are_remembered_only_while_they_fit_the_data(folder):
    old = record("normal", unit=None)
    load_or_train("baseline", *resolve_source(Source("data", unit="mA"))[:2], 40, None)
    _, data, card = resolve_source(Source("data"), model="baseline")
    assert (data.unit, card.window) == ("A", 40)
    old.unlink()
    record("normal", rate_hz=1.0)
    _, data, card = resolve_source(Source("data"), model="baseline")
    assert (data.unit, card) == ("W", None)


def run_of(place="data"):
    return load_or_train("baseline", *resolve_source(Source(place))[:2], 30, None)[0]


def test_a_run_is_trained_again_when_its_recipe_changes(folder, monkeypatch, capsys):
    record("normal"), record("bad", level=2)
    source = resolve_source(Source("data", hostile=("bad",)))[:2]
    trees = [len(load_or_train("rf", *source, 30, None)[0].head.trees().roots)]
    monkeypatch.setitem(MODELS, "rf", MODELS["rf"]._replace(head=Forest(7)))
    trees.append(len(load_or_train("rf", *source, 30, None)[0].head.trees().roots))
    monkeypatch.setattr("train.models.fit.REVISION", -1)
    load_or_train("rf", *source, 30, None)
    assert (
        trees == [100, 7] and capsys.readouterr().err.count("Training rf") == len(list(folder.glob("runs/rf-*"))) == 3
    )


@pytest.mark.parametrize("damaged", ["card.json", "source.json", "weights.npz"])
@pytest.mark.parametrize("content", [b"{", None])
def test_a_damaged_run_blocks_no_other_data(folder, damaged, content):
    record("normal")
    run_of()
    (file,) = folder.glob(f"runs/*/{damaged}")
    file.write_bytes(content) if content else file.unlink()
    write_recording(noise("other", "normal", level=5), Path("other/normal"), "1")
    assert run_of(place="other").card.trained_on.data == "other"
    if damaged != "source.json" and content:
        with pytest.raises(UserError, match="delete it"):
            run_of()


@pytest.mark.parametrize("name", ["data", "simulated"])
def test_runs_find_their_data_after_both_have_moved(folder, monkeypatch, name):
    write_recording(noise("normal", "normal"), folder / "old" / name / "normal", "1")
    monkeypatch.chdir(folder / "old")
    card = run_of(f"./{name}").card
    monkeypatch.chdir((folder / "old").rename(folder / "new"))
    assert source_of(card).path == resolve_source(Source(""))[0].path == str((folder / "new" / name).resolve())
