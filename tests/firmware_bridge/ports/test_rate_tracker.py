"""Streams against a simulated clock."""

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.protocols.base import Samples
from firmware_bridge.stream import Block, Gap
from tests.firmware_bridge.helpers import before_first_gap, dropouts, samples


def run(arrivals, seconds, stated=None, previous=None, hidden=1):
    """Return (time, item) for samples that arrive at the given times and are read on a 20 ms grid.

    As with bare numbers, the first `hidden` come out only with the next.
    """
    rate_tracker, timed, taken = RateTracker("plug", stated, 0, 5, previous), [], 0
    for now in np.arange(0.25, seconds, 0.25):
        count = np.searchsorted(arrivals, now)
        decoded = [Samples(np.arange(taken, count, dtype=np.float32), None)] if count > max(taken, hidden) else []
        arrived = np.ceil(arrivals[count - 1] / 0.02) * 0.02 if count else 0
        timed += [(now, item) for item in rate_tracker.step(decoded, arrived, now)]
        taken = count if decoded else taken
    return timed


def items(timed):
    return [item for _, item in timed]


@pytest.mark.parametrize("hertz", [0.5, 1, 10, 500, 5000])
@pytest.mark.parametrize("phase", [0.01, 0.5, 0.99])
def test_a_rate_is_measured_soon_and_stays_and_no_sample_is_lost(hertz, phase):
    count = int(120 * hertz)
    jitter = np.random.default_rng(0).uniform(0, 0.02, count)
    timed = run(np.maximum.accumulate((np.arange(count) + phase) / hertz + jitter), 121)
    assert timed[0][0] <= 6.25 and not dropouts(items(timed))
    assert {block.rate_hz for block in items(timed)} == {hertz}
    assert samples(items(timed)).tolist() == list(range(count))


def test_a_plug_that_reports_once_a_minute_gets_its_rate():
    found = items(run(np.arange(20, 400, 60), 400))
    assert [item.rate_hz for item in found if isinstance(item, Block)][-1] == pytest.approx(1 / 60, rel=0.02)
    assert len(samples(found)) == 7 and all(gap.down for gap in dropouts(found))


def test_a_measured_rate_follows_a_real_change():
    found = items(run(np.concatenate([np.arange(0, 20, 0.01), np.arange(20, 60, 0.005)]), 60))
    assert list(dict.fromkeys(item.rate_hz for item in found if isinstance(item, Block))) == [100, 200]
    assert [gap.reason for gap in dropouts(found)] == ["the rate changed to 200 Hz"]


@pytest.mark.parametrize("share", [0.5, 0.7])
def test_no_whole_window_passes_when_samples_are_missing(share):
    stretch = longest = 0
    for item in items(run(np.arange(0, 60, 1 / (5000 * share)), 60, stated=5000)):
        stretch = stretch + len(item.samples) if isinstance(item, Block) else 0
        longest = max(longest, stretch)
    assert 0 < longest < 7500


def test_one_missed_reading_of_a_slow_plug_is_a_gap():
    found = items(run(np.delete(np.arange(0.1, 30), 15), 30, stated=1))
    assert len(dropouts(found)) == 1
    assert before_first_gap(found)[-1] == 14


def test_a_slightly_slow_clock_and_batches_make_no_gaps():
    assert not dropouts(items(run(np.arange(0, 600, 1 / 97), 600, stated=100)))
    assert not dropouts(items(run(np.repeat(np.arange(0.1, 60), 100), 60, stated=100)))


def test_a_stall_is_one_gap_and_the_stream_comes_back():
    found = items(run(np.concatenate([np.arange(0, 5, 0.01), np.arange(30, 35, 0.01)]), 35.5, stated=100))
    assert dropouts(found) == [Gap("plug", "no data", None, True)]
    assert len(samples(found)) == 1000


@pytest.mark.parametrize(("buffered", "gaps"), [(100, 1), (5000, 0)])
def test_a_suspended_reader_joins_no_samples_across_an_overflow(buffered, gaps):
    rate_tracker = RateTracker("plug", 1000, 0, 5)
    steps = [(0.25, 0, 250), (0.5, 250, 500), (5.5, 500, 500 + buffered), (5.75, 5500, 5750), (6, 5750, 6000)]
    found = [
        item
        for now, first, stop in steps
        for item in rate_tracker.step([Samples(np.arange(first, stop, dtype=np.float32), None)], now, now)
    ]
    assert len(dropouts(found)) == gaps == (np.diff(samples(found)) != 1).sum()
    assert (np.diff(samples(found[-1:])) == 1).all() and (np.diff(before_first_gap(found)) == 1).all()


def test_a_burst_with_no_rate_says_what_to_state():
    [gap] = items(run(np.full(1000, 0.1), 20))
    assert gap.down and "--rate" in gap.reason


def test_samples_just_before_an_announcement_take_its_format():
    rate_tracker, ones = RateTracker("plug", 5000, 0, 5), np.ones(5, np.float32)
    assert rate_tracker.step([Samples(ones, None)], 0.24, 0.25) == []
    blocks = rate_tracker.step([Samples(ones, "W", 5000, True)], 0.5, 0.5)
    assert blocks and all(block.simulated for block in blocks)


def test_a_stated_rate_may_not_contradict_an_announced_one():
    with pytest.raises(UserError, match="sends 5000 Hz, but --rate says 100"):
        RateTracker("plug", 100, 0, 5).step([Samples(np.ones(5, np.float32), "W", 5000)], 0, 0)


def rates(timed):
    return list(dict.fromkeys(item.rate_hz for item in items(timed) if isinstance(item, Block)))


@pytest.mark.parametrize("extra", [[5.2], [6.9], [1], [7.1], [8.8], [5.2, 5.5, 5.6], [1, 1, 1]])
@pytest.mark.parametrize("hidden", [0, 1])
def test_extra_messages_at_the_start_give_no_wrong_rate(extra, hidden):
    timed = run(np.sort([*extra, *np.arange(7, 200, 10)]), 200, hidden=hidden)
    assert rates(timed) == [0.1]


@pytest.mark.parametrize("seed", range(150))
def test_the_rate_comes_right_after_any_odd_start(seed):
    random = np.random.default_rng(seed)
    choices = [1 / 60, 0.1, 0.2, 0.5, 1, 2, 10, 90, 100]
    hertz, steps = random.choice(choices), []
    for _ in range(random.integers(1, 4)):
        burst = random.uniform(0, 0.5, random.integers(2, 30))
        other_rate = np.full(random.integers(2, 30), 1 / random.choice(choices[1:]))
        steps += list([burst, [0], [random.uniform(1, 40)], other_rate][random.integers(4)])
    start = sum(steps)
    settled, end = start + max(7 / hertz, 20), start + max(20 / hertz, 50)
    steady = np.arange(start, end + 1 / hertz, 1 / hertz)
    arrivals = np.sort([*np.cumsum(steps), *(steady[1:] + random.uniform(0, 0.02, len(steady) - 1))])
    timed = run(arrivals, end, previous=random.choice([None, *choices]), hidden=random.integers(2))
    late = [item for now, item in timed if now > settled]
    assert late and not dropouts(late)
    assert [block.rate_hz for block in late] == pytest.approx([hertz] * len(late), rel=0.05)


@pytest.mark.parametrize("change", np.arange(10, 15, 0.5))
@pytest.mark.parametrize("previous", [None, 5000])
def test_a_stream_that_slows_by_a_tenth_gets_its_new_rate(change, previous):
    arrivals = np.concatenate([np.arange(0, change, 1 / 5000), np.arange(change, 40, 1 / 4500)])
    assert rates(run(arrivals, 40, previous=previous)) == [5000, 4500]


def test_gaps_keep_coming_while_a_stream_is_slower_than_stated():
    times = [now for now, item in run(np.arange(0, 90, 1 / 4500), 90, stated=5000) if isinstance(item, Gap)]
    assert times[0] < 12 and np.diff([*times, 90]).max() < 5


def test_a_pause_before_the_rate_is_known_is_a_gap():
    found = items(run(np.concatenate([[1, 1.1], np.arange(30, 40, 0.1)]), 40))
    assert before_first_gap(found[1:]).tolist() == [0, 1]
