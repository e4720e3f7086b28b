"""The defaults that must be right, from blocks of samples to events."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.simulation.devices import simulate
from firmware_bridge.stream import Gap
from runtime import Model, events
from runtime.card import AlarmSettings, TrainingRange
from runtime.watch import Watch
from runtime.watch.cusum import Cusum
from runtime.watch.resampling import Resampler
from runtime.watch.windowing import Windower, default_window
from tests.runtime.watch.helpers import block, demo, labels, story, watched, with_card


def test_the_default_window():
    assert [default_window(rate) for rate in (1, 500, 5000, 100_000)] == [30, 750, 7500, 7500]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(0, 30_000), max_size=12), st.integers(1000, 9000), st.sampled_from([5000.0, 4900.0, 7000.0])
)
def test_verdicts_do_not_depend_on_chunking(cuts, hop, rate_hz):
    samples = simulate("router", "service", 6, 0).samples

    def verdicts(pieces):
        found = watched(*(block(piece, rate_hz=rate_hz) for piece in pieces), hop=hop, kind=events.Verdict)
        return [(each.start, each.probabilities) for each in found]

    whole = verdicts([samples])
    assert verdicts(np.split(samples, sorted(cuts))) == whole
    if rate_hz == 5000:
        assert [start for start, _ in whole] == list(range(0, 30_000 - 7499, hop))
        assert [list(each.values()) for _, each in whole] == [
            demo().predict(samples[None, s : s + 7500])[0].tolist() for s, _ in whole
        ]


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_a_window_with_a_bad_value_is_reported_not_classified(bad):
    samples = story(("service", 4.5))
    samples[9000] = bad
    assert [(type(each), each.start) for each in watched(block(samples))] == [
        (events.Verdict, 0),
        (events.Gap, 7500),
        (events.Verdict, 15000),
    ]


def test_no_window_spans_a_gap():
    samples = story(("service", 4.5))
    found = watched(block(samples[:10_000]), Gap("plug", "a frame was lost", 64), block(samples[10_000:]))
    assert [(type(each), each.start) for each in found] == [
        (events.Verdict, 0),
        (events.Gap, 10_000),
        (events.Verdict, 10_000),
    ]


@pytest.mark.parametrize(("change", "cause"), [({"unit": "A"}, "gives current"), ({"rate_hz": 4700.0}, "4700 Hz")])
def test_the_wrong_quantity_or_a_slow_stream_is_blind_and_only_timed(change, cause):
    notice, alarm, timing = watched(block(story(("flood", 9)), **change))
    assert (
        cause in notice.message
        and "powerrt record --port plug" in notice.message
        and "python -m export" in notice.message
    )
    assert (alarm.reason, alarm.state) == ("blind", "blind") and cause in alarm.explanation
    assert isinstance(timing, events.Timing) and timing.latency_us > 0 and 2 < timing.level < 3


def test_a_faster_stream_is_resampled_and_counted_in_its_own_samples():
    found = watched(block(story(("idle", 4.6), ("flood", 3)).repeat(20), rate_hz=100_000.0), kind=events.Verdict)
    assert [each.start for each in found] == [0, 150_000, 300_000, 450_000, 600_000]
    assert found[-1].label == "botnet" and "botnet" not in labels(found[:3])


@pytest.mark.parametrize("step", [2, 2.5, 20])
def test_resampling_keeps_slow_tones_and_removes_those_that_would_alias(step):
    def resampled(cycles_a_sample):
        return Resampler(step).push(np.sin(2 * np.pi * cycles_a_sample * np.arange(40_000)).astype(np.float32))

    slow = resampled(0.2 / step)
    assert slow[20:] == pytest.approx(np.sin(2 * np.pi * 0.2 * np.arange(len(slow)))[20:], abs=0.01)
    assert np.abs(resampled(0.8 / step)[20:]).max() < 0.01
    assert set(Resampler(step).push(np.full(2000, 0.973, np.float32))) == {np.float32(0.973)}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: 1000 * x, "the level is"),
        (lambda x: 0 * x, "the level is 0"),
        (lambda x: 0 * x + 2, "flatter than anything"),
    ],
)
def test_a_run_of_unfamiliar_windows_raises_an_alarm_of_its_own(spoil, cause):
    found = watched(block(spoil(story(("service", 9)))))
    assert labels(found) == ["unfamiliar"] * 6
    (alarm,) = (each for each in found if isinstance(each, events.Alarm))
    assert (alarm.reason, alarm.start) == ("unfamiliar", 7500) and cause in alarm.explanation


def test_flat_windows_are_familiar_only_for_as_long_as_training_saw_them():
    model = with_card(training_range=TrainingRange((1.5, 3), (0, 0.5), longest_flat=12_000))
    found = labels(watched(block(np.full(6 * 7500, 2)), model=model))
    assert [label == "unfamiliar" for label in found] == [False] * 3 + [True] * 3


def test_a_simulated_model_never_judges_a_real_device():
    found = watched(block(story(("flood", 9)), simulated=False), Gap("plug", "silent", down=True))
    assert labels(found) == ["unvalidated"] * 6
    assert {type(each) for each in found} == {events.Notice, events.Verdict, events.Gap}


def test_silence_is_an_alarm_until_samples_return():
    samples, down = block(story(("service", 1.5))), Gap("plug", "no data for 2 s", down=True)
    found = watched(samples, down, down, samples, kind=events.Alarm | events.Clear)
    assert [(type(each), each.reason) for each in found] == [(events.Alarm, "silent"), (events.Clear, "silent")]


@pytest.mark.parametrize("hop", [7500, 750])
def test_an_incident_gives_one_alarm_that_is_explained_and_one_clear(hop):
    samples = story(("service", 9), ("flood", 9), ("service", 1.5), ("flood", 9), ("service", 18))
    alarm, clear = watched(block(samples), hop=hop, kind=events.Alarm | events.Clear)
    assert alarm.reason == clear.reason == "botnet" and 9 <= alarm.start / 5000 <= 12 and clear.start / 5000 > 28.5
    assert "Hz is higher" in alarm.explanation


@pytest.mark.parametrize(("pattern", "alarms"), [([1, 0, 0, 0], False), ([1, 0], True)])
def test_one_certain_window_is_never_an_alarm_but_every_other_one_is(pattern, alarms):
    evidence, raised = Cusum(AlarmSettings(7.7, 7, 0, 1, 0)), False
    for hostile in pattern * 50:
        evidence.add_verdict(hostile)
        raised |= evidence.raised
    assert raised == alarms


class Scripted:
    """An engine that gives the listed probabilities, one row per window."""

    description, max_batch = "scripted", 1

    def __init__(self, rows):
        self.rows = iter(rows)

    def run(self, windows):
        return np.float32([next(self.rows)])


def test_an_incident_is_named_by_all_its_windows_and_each_verdict_shows_the_evidence():
    card = with_card(
        classes=("ok", "scan", "flood"), hostile=("scan", "flood"), alarm=AlarmSettings(10, 7, 0, 1, 1)
    ).card
    scan, weak_flood, flood, calm = (0, 0.99, 0.01), (0, 0.4, 0.6), (0, 0.01, 0.99), (1, 0, 0)
    model = Model(card, Scripted([scan, weak_flood, flood, flood, *[calm] * 6]), "scripted")
    found = watched(block(story(("service", 15))), model=model)
    alarm, clear = (each for each in found if isinstance(each, events.Alarm | events.Clear))
    assert (found[1].label, alarm.reason, clear.reason, clear.label) == ("flood", "scan", "scan", "flood")
    assert (found[0].evidence, found[0].threshold) == (7, 10) and "evidence  7.0 of 10.0" in str(found[0])


@pytest.mark.parametrize(("down", "first"), [(False, 10_000 - 5000), (True, 10_000)])
def test_only_the_samples_before_a_windows_tail_may_span_a_gap(down, first):
    samples, model = story(("service", 4.5)), with_card(tail=2500, hop=None)
    items = block(samples[:10_000]), Gap("plug", "lost", down=down), block(samples[10_000:])
    found = watched(*items, model=model, kind=events.Verdict)
    assert [each.start for each in found] == [0, 2500, *range(first, 15_001, 2500)]
    for each in found:
        expected = model.predict(samples[None, each.start : each.start + 7500])[0].tolist()
        assert list(each.probabilities.values()) == expected


def test_a_stream_of_gaps_holds_no_more_than_a_window():
    windower = Windower(100, 10)
    for _ in range(50):
        assert not windower.push(np.ones(20, np.float32))[0]
        windower.skip(70)
    assert sum(map(len, windower._held)) == 70


def test_plugs_share_a_batch_and_nothing_else():
    watch, calm = Watch(demo()), story(("idle", 4.5))
    found = list(
        watch.feed(
            [block(calm, "a"), Gap("b", "unplugged"), block(story(("flood", 4.5)), "c"), block(calm * np.nan, "d")]
        )
    )
    assert labels(each for each in found if each.source == "a") == labels(watched(block(calm)))
    assert {each.source: each.reason for each in found if isinstance(each, events.Alarm)} == {
        "c": "botnet",
        "d": "silent",
    }
    assert (watch.summary().windows, watch.summary().gaps, watch.summary().latency.calls) == (6, 4, 1)


@pytest.mark.parametrize("trouble", [[block(np.full(7500, np.nan))], [block(np.full(7000, 2)), Gap("plug", "lost")]])
def test_a_plug_that_gives_nothing_usable_is_silent(trouble):
    good = block(story(("service", 1.5)))
    assert not watched(good, *trouble, good, kind=events.Alarm)
    found = watched(good, *trouble * 6, good, kind=events.Alarm | events.Clear)
    assert [(type(each), each.reason) for each in found] == [(events.Alarm, "silent"), (events.Clear, "silent")]
