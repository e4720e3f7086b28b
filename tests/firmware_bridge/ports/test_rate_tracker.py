"""Streams against a simulated clock."""

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.protocols.base import Samples
from firmware_bridge.stream import Block, Gap
from tests.firmware_bridge.helpers import before_first_gap, dropouts, samples


def run(arrivals, seconds, stated=None):
    """Return (time, item) for samples that arrive at the given times and are read on a 20 ms grid.

    As with bare numbers, the first comes out only with the second.
    """
    rate_tracker, timed, taken = RateTracker("plug", stated, 0, 5), [], 0
    for now in np.arange(0.25, seconds, 0.25):
        count = np.searchsorted(arrivals, now)
        decoded = [Samples(np.arange(taken, count, dtype=np.float32), None)] if count > max(taken, 1) else []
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
