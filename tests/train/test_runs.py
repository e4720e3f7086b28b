from pathlib import Path

import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_recording
from tests.support import noise
from train.data.sources import Source
from train.runs import load_or_train, resolve_source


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
