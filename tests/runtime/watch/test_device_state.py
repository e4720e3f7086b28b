"""A guard that cannot judge never looks healthy, and a worse attack never scores better."""

import numpy as np
import pytest

from export.to_onnx.build import build
from firmware_bridge import Recording
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.protocols.base import Samples
from firmware_bridge.stream import Gap
from runtime import Model, events
from runtime.events import Alarm, Clear, Verdict
from runtime.watch import Watch
from tests.runtime.watch.helpers import block, guard, labels, story, watched
from tests.support import dataset
from train.models.fit import fit, prepare

CALM, FLOOD = story(("service", 90)).reshape(-1, 7500), story(("flood", 90)).reshape(-1, 7500)


def guarded(*items, **options):
    return watched(*items, model=guard().model, **options)


def changes(found):
    return [(type(each).__name__, each.reason, each.state) for each in found if isinstance(each, Alarm | Clear)]


def spoilt(window, count=1000):
    return np.where(np.arange(len(window)) < count, np.nan, window)


def test_a_device_is_guarded_only_after_calm_windows():
    assert [each.state for each in guarded(*map(block, CALM[:5]))] == ["learning"] * 3 + ["guarded"] * 2
    restarted_in_an_attack = guarded(*map(block, [CALM[0], *FLOOD[:4], *CALM[:8]]))
    states = [each.state for each in restarted_in_an_attack]
    assert list(dict.fromkeys(states)) == ["learning", "alarm", "guarded"]


@pytest.mark.parametrize("change", [{"rate_hz": 4500.0}, {"unit": "A"}])
def test_a_stream_that_becomes_unreadable_is_blind_until_it_is_judged_again(change):
    found = guarded(*map(block, CALM[:5]), *(block(each, **change) for each in FLOOD[:5]), *map(block, CALM[:4]))
    assert changes(found) == [("Alarm", "blind", "blind"), ("Clear", "blind", "learning")]
    assert found[-1].state == "guarded"


@pytest.mark.parametrize("hop", [7500, 750])
@pytest.mark.parametrize("how", ["measured", "stated", "announced"])
@pytest.mark.parametrize("slowed_hz", [4650, 4500, 2500])
def test_a_stream_that_slows_without_saying_so_is_blind_until_it_recovers(how, slowed_hz, hop):
    """The samples pass through the ports' rate tracker, on a simulated clock."""
    tracker, watch = RateTracker("plug", 5000 if how == "stated" else None, 0, 5), Watch(guard().model, hop)
    samples, sent, states = np.tile(CALM.ravel(), 3), 0, []
    for now in np.arange(0.25, 160, 0.25):
        count = round((slowed_hz if 20 < now <= 100 else 5000) / 4)
        chunk, sent = Samples(samples[sent : sent + count], "W", 5000 if how == "announced" else None), sent + count
        list(watch.feed(tracker.step([chunk], now, now)))
        states.append(watch.devices["plug"].state if watch.devices else "learning")
    assert states[79] == states[-1] == "guarded" and set(states[4 * 65 : 400]) == {"blind"}


def test_a_simulated_model_that_loses_the_simulator_is_blind():
    found = watched(*map(block, CALM[:5]), block(CALM[5], simulated=False))
    assert changes(found) == [("Alarm", "blind", "blind")] and labels(found)[-1] == "unvalidated"


@pytest.mark.parametrize("hop", [7500, 1500])
@pytest.mark.parametrize("pattern", ["an", "aan", "ann", "aaan"])
def test_a_stronger_attack_alarms_no_later(pattern, hop):
    def first_alarm(watts):
        windows = [FLOOD[row] + watts if pattern[row % len(pattern)] == "a" else CALM[row] for row in range(30)]
        return next((each.start for each in guarded(*map(block, windows), hop=hop, kind=Alarm)), np.inf)

    starts = [first_alarm(watts) for watts in (0, 1, 100)]
    assert starts == sorted(starts, reverse=True) and (pattern == "ann" or starts[0] < np.inf)


@pytest.mark.parametrize("pattern", ["xxn", "xn", "xnn", "xnnnn"])
def test_an_attack_cannot_hide_in_windows_that_cannot_be_judged(pattern):
    windows = [spoilt(FLOOD[row]) if pattern[row % len(pattern)] == "x" else CALM[row] for row in range(45)]
    found = guarded(*map(block, [*CALM[:5], *windows, *CALM[:12]]))
    assert changes(found) == [("Alarm", "blind", "blind"), ("Clear", "blind", "learning")]
    assert found[-1].state == "guarded"


@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_few_bad_samples_do_not_hide_short_attacks(count):
    burst = [*CALM[:17], *(spoilt(window, count) for window in FLOOD[:2])]
    found = guarded(*map(block, 4 * burst))
    assert [each.reason for each in found if isinstance(each, Alarm)] == ["anomalous"] * 4
    assert ("anomalous" in labels(found)) == (count == 0)


def test_rare_glitches_and_gaps_raise_no_alarm():
    items = [block(spoilt(window) if row % 20 in (9, 10) else window) for row, window in enumerate(CALM)]
    assert not changes(guarded(*items[:20], block(CALM[0, :7000]), Gap("plug", "lost", 50), *items[20:]))


def test_a_source_that_gives_no_window_and_no_gap_is_silent(monkeypatch):
    flapping = [block(CALM[0, :5000], unit=unit) for unit in ("W", None) * 3]
    assert changes(guarded(*flapping)) == [("Alarm", "silent", "blind")]
    watch = Watch(guard().model)
    started = watch.add("plug")._usable_time
    assert not list(watch.feed([]))
    monkeypatch.setattr("time.monotonic", lambda: started + 17)
    assert changes(watch.feed([])) == [("Alarm", "silent", "blind")]


def test_a_model_that_answers_nan_raises_an_alarm():
    class Broken:
        description, max_batch = "broken", 1

        def run(self, windows):
            return np.full((1, 2), np.nan, np.float32)

    found = watched(*map(block, CALM[:3]), model=Model(guard().model.card, Broken(), "broken"))
    assert changes(found) == [("Alarm", "unfamiliar", "alarm")]


def test_samples_whose_unit_may_yet_be_announced_are_no_evidence_but_an_attack_is():
    def bare(windows, provisional=True):
        return [block(each, unit=None)._replace(provisional=provisional) for each in windows]

    assert not changes(guarded(*bare(1000 * CALM[:7]), *map(block, CALM[:5])))
    assert changes(guarded(*bare(1000 * CALM[:7]), *bare(1000 * CALM[:3], False)))
    assert changes(guarded(*bare(FLOOD[:3] + 1)))
    assert [each.state for each in guarded(*bare(CALM[:5]), *bare(CALM[:1] / 1000))][-2:] == ["guarded", "learning"]


@pytest.mark.parametrize("ratio", [0.96, 0.997, 1.003, 1.04, 1.2, 1.9])
def test_a_steady_device_stays_normal_at_a_rate_that_is_a_little_off(ratio):
    random = np.random.default_rng(0)
    train, later = random.normal(2, 0.03, (2, 300_000)).astype(np.float32)
    split = prepare(dataset(Recording("steady", train, 1000.0, "W", labels=((0, "ok"),)), hostile=()), 1500, True)
    model = build(fit("baseline", split, 0), split).model
    exact, off = (labels(watched(block(later, rate_hz=1000 * each), model=model)) for each in (1, ratio))
    assert off == exact if ratio < 1.05 else off.count("normal") >= 0.97 * len(off)


FAULTS = {
    "calm": lambda row: [block(CALM[row])],
    "flood": lambda row: [block(FLOOD[row])],
    "huge": lambda row: [block(FLOOD[row] * 1000)],
    "nan": lambda row: [block(spoilt(FLOOD[row]))],
    "slow": lambda row: [block(FLOOD[row], rate_hz=4500.0)],
    "current": lambda row: [block(FLOOD[row], unit="A")],
    "cut": lambda row: [block(FLOOD[row, :7400]), Gap("plug", "lost", 100)],
    "lost": lambda row: [Gap("plug", "lost", 7500)],
    "down": lambda row: [Gap("plug", "unplugged", down=True)],
}


@pytest.mark.parametrize("seed", range(100))
def test_no_sequence_of_faults_looks_healthy_and_each_ends_in_recovery(seed):
    random, watch = np.random.default_rng(seed), Watch(guard().model)
    kinds = random.choice(list(FAULTS), 14, p=[0.36] + [0.08] * 8)
    steps = [kind for kind in kinds for _ in range(random.choice([1, 1, 2, 6]))][:40] + ["calm"] * 20
    open_alarms, device = set(), watch.add("plug")
    for row, kind in enumerate(steps):
        for event in watch.feed(FAULTS[kind](row)):
            if isinstance(event, Alarm | Clear):
                assert (event.reason in open_alarms) == isinstance(event, Clear)
                open_alarms ^= {event.reason}
            assert not (isinstance(event, Verdict) and kind not in ("calm", "flood", "huge"))
        assert bool(open_alarms) == (device.state in (events.ALARM, events.BLIND))
        assert open_alarms == {alarm.reason for alarm in device.open_alarms}
        if kind in ("slow", "current", "down") or (row >= 5 and "calm" not in steps[row - 5 : row + 1]):
            assert open_alarms, steps[: row + 1]
    assert device.state == events.GUARDED
