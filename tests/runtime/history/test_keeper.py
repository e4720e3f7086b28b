"""The history of alarms, their samples and the timeline."""

import json
import shutil
import sqlite3
import threading

import numpy as np
import pytest

from firmware_bridge import UserError
from firmware_bridge.files import read_recording
from firmware_bridge.stream import Gap
from runtime.events import Alarm, Clear, Notice
from runtime.history.database import DAY, HOUR, open_history
from runtime.history.timeline import BY_SEVERITY
from runtime.model_file import read_model_file
from tests.runtime.history.helpers import CALM, FLOOD, START, Rig
from tests.support import ROOT, events, refusal, run


def changes(found):
    return [each for each in found if isinstance(each, Alarm | Clear)]


def test_a_long_incident_is_kept_whole_with_its_lead_in_and_its_gaps(folder):
    rig, flood = Rig(folder, ["../a b"]), np.resize(FLOOD, (107, 7500))
    alarm, clear = changes(rig.play(*CALM[:20], *flood[:50], Gap(rig.source, "lost"), *flood[50:], *CALM[20:30]))
    (row,), saved = rig.rows(), read_recording(folder / alarm.recording)
    whole, end = np.concatenate([CALM[:20], flood, CALM[20:30]]).ravel(), clear.start + 7500
    assert np.array_equal(saved.samples, whole[end - len(saved.samples) : end]) and len(saved.samples) / 5000 > 175
    assert (
        saved.gaps == (70 * 7500 - (end - len(saved.samples)),) and (folder / alarm.recording).parent.name == "alarms"
    )
    assert (row.id, row.device, row.time, row.cleared) == (alarm.id, "../a b", alarm.time, clear.time)
    assert row.model == read_model_file(folder / "guard.onnx").digest and row.explanation == alarm.explanation
    assert end - len(saved.samples) + round(row.lead_in_s * 5000) == alarm.start + 7500
    assert events(run("powerrt", "--replay", alarm.recording, "--model", "guard.onnx", "--json").stdout, "alarm")


def test_alarms_are_listed_and_a_review_can_be_changed(folder):
    assert "there is no history.sqlite" in refusal("powerrt", "alarms")
    rig = Rig(folder, ["lamp\x1b[2J"])
    rig.incident(), rig.play(Gap(rig.source, "unplugged", down=True))
    for review in ("normal", "attack", "none", "attack"):
        run("powerrt", "review", 1, review)
        assert [row.review for row in rig.rows()] == [review, "none"]
    first, second = run("powerrt", "alarms").stdout.splitlines()
    assert (
        first.startswith("1  lamp\\x1b[2J  2027-01-1")
        and "anomalous  attack" in first
        and "silent  none  open" in second
    )
    assert [each["id"] for each in map(json.loads, run("powerrt", "alarms", "--json").stdout.splitlines())] == [1, 2]
    assert "no alarm 3" in refusal("powerrt", "review", 3, "normal") and "choose" in refusal(
        "powerrt", "review", 1, "ok"
    )


def test_past_the_limit_the_oldest_unreviewed_samples_go_first_and_their_rows_stay(folder):
    rig = Rig(folder, max_mb=1.8)  # Each incident takes half a megabyte.
    for number in range(1, 8):
        rig.incident()
        if number == 2:
            with open_history(folder) as database:
                database.review(2, "normal")
    assert [row.id for row in rig.rows() if row.recording] == [2, 6, 7] and len(rig.rows()) == 7
    assert sum(path.stat().st_size for path in folder.glob("alarms/*")) <= 1.8e6


def test_reviewed_samples_outlast_any_limit_and_no_update_goes_in_without_a_confirmed_attacks(folder):
    rig = Rig(folder)
    rig.incident(), rig.incident(), rig.rows()
    run("powerrt", "review", 1, "attack"), run("powerrt", "review", 2, "normal")
    found = (smaller := Rig(folder, max_mb=0.1, now=START + 100)).incident()
    assert [bool(row.recording) for row in smaller.rows()] == [True, True, False]
    assert any("fill --max-mb" in each.message for each in found if isinstance(each, Notice))
    assert run("powerrt", "alarms").stdout.endswith("(its samples are gone)\n")
    (folder / smaller.rows()[0].recording).unlink()
    assert "the samples of alarm 1 are gone" in refusal("powerrt", "update", "plug")


def test_the_alarms_of_a_removed_device_can_be_closed(folder):
    (rig := Rig(folder)).play(*CALM[:10], *FLOOD[:4])
    assert rig.rows()[0].cleared is None
    run("powerrt", "forget", "plug")
    assert rig.rows()[0].cleared and "no guarded device" in refusal("powerrt", "update", "plug")


def test_an_endless_incident_stays_within_the_limit(folder):
    rig = Rig(folder, max_mb=1)
    rig.play(*CALM[:10], *FLOOD)
    assert 0.9e6 < rig.rows()[0].bytes == next(folder.glob("alarms/*")).stat().st_size < 1.05e6


def test_an_open_alarm_and_its_recording_go_on_after_a_restart(folder):
    (alarm,) = changes((first := Rig(folder)).play(*CALM[:10], *FLOOD[:4]))
    length = first.rows() and len(read_recording(folder / alarm.recording).samples)
    second = Rig(folder, now=START + 100)
    assert second.guard.watch.devices[second.source].state == "alarm"
    (clear,) = changes(second.play(*FLOOD[4:6], *CALM[:8]))
    ((row,), saved) = second.rows(), read_recording(folder / alarm.recording)
    assert (clear.id, row.cleared, saved.gaps) == (alarm.id, clear.time, (length,)) and len(saved.samples) > length


@pytest.mark.parametrize("fault", ["alarms", "history.sqlite"])
def test_what_cannot_be_written_is_said_and_swallows_no_alarm(folder, fault):
    (folder / fault).write_text("in the way" * 100)
    rig = Rig(folder)
    found = rig.incident()
    alarm, _ = changes(found)
    assert "could not be saved" in alarm.explanation and any(isinstance(each, Notice) for each in found)
    (folder / fault).unlink()
    rig.incident()
    assert [row.cleared > row.time for row in rig.rows()] == [True, True]


def test_a_disk_that_hangs_holds_no_alarm_back(folder, monkeypatch):
    rig, released = Rig(folder), threading.Event()
    monkeypatch.setattr("runtime.history.worker.PATIENCE_SECONDS", 0.05)
    rig.guard.keeper.worker.submit(released.wait)
    alarm, _ = changes(rig.incident())
    released.set()
    monkeypatch.undo()
    assert "the disk is not answering" in alarm.explanation


def test_the_timeline_has_the_level_the_evidence_and_the_worst_state(folder):
    rig = Rig(folder)
    rig.play(*CALM[:50], *FLOOD[:5], *np.resize(CALM, (70, 7500)))
    rig.guard.close()
    with open_history(folder) as database:
        minutes, (hour,) = (database.timeline("plug", START - DAY, width) for width in (60, HOUR))
    assert [BY_SEVERITY[each.state] for each in minutes] == ["learning", "alarm", "guarded", "guarded"]
    assert (hour.evidence, BY_SEVERITY[hour.state]) == (1, "alarm") and 2 < hour.low < hour.high < 3
    recent = Rig(folder, now=rig.now + 60).guard.keeper.timelines[rig.source].recent
    assert "alarm" in {BY_SEVERITY[each.state] for each in recent}


def test_a_stored_history_opens_and_a_newer_one_is_refused_by_name(folder):
    shutil.copy(ROOT / "tests/samples/format-1/history.sqlite", folder)
    with open_history(folder) as database:
        assert [(row.reason, row.review) for row in database.alarms()] == [("anomalous", "attack"), ("silent", "none")]
        assert database.timeline("plug", 0, 60) and database.unsent() and database.models()
    with sqlite3.connect("history.sqlite") as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match=r"format 2 .* upgrade powerrt"), open_history(folder):
        pass
