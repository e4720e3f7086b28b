"""Plugs that report on change, on a simulated clock and from files."""

import json
import math

import numpy as np
import pytest

from firmware_bridge import Settings, UserError
from firmware_bridge.files import read_recording
from firmware_bridge.ports import open_ports
from firmware_bridge.ports.plugs.hold_tracker import HoldTracker
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.protocols.lines import MessageDecoder
from firmware_bridge.stream import Block
from tests.firmware_bridge.helpers import Terminal, blocks, collect, dropouts, enough, samples, went_down

START = np.datetime64("2024-03-05T23:50:00.000")
FORMS = {
    "Home Assistant": (
        "entity_id,state,last_changed\n",
        lambda time, value: f"sensor.tv,{'unavailable' if math.isnan(value) else value},{time}Z",
    ),
    "Zigbee2MQTT": (
        "",
        lambda time, value: (
            f"[{time}] info: z2m:mqtt: MQTT publish: topic 'zigbee2mqtt/tv"
            + ("""/availability', payload '{"state":"offline"}'""" if math.isnan(value) else "")
            + ("" if math.isnan(value) else f"', payload '{json.dumps({'power': value})}'")
        ),
    ),
    "Shelly": (
        "",
        lambda time, value: (
            f"{time} shellies/tv/" + ("online false" if math.isnan(value) else f"relay/0/power {value}")
        ),
    ),
}


def reports(seed):
    """Return (milliseconds, watts) of heartbeats, bursts and outages. NaN marks the plug as unavailable."""
    random = np.random.default_rng(seed)
    times = np.cumsum(random.choice([6, 400, 1000, 7300, 60_000, 400_000], 80, p=[0.2, 0.2, 0.2, 0.15, 0.2, 0.05]))
    values = np.where(random.random(80) < 0.05, np.nan, random.integers(1, 60, 80) / 2)
    values[:2] = 3
    return list(zip((times - times[0]).tolist(), values.tolist(), strict=True))


def by_definition(messages, rate_hz, hold):
    """Return the value at each point of the grid, with one None for each gap."""
    found = []
    period = round(1000 / rate_hz)
    for point in range(0, messages[-1][0] + 1, period):
        time, value = max((each for each in messages if each[0] <= point), key=lambda each: each[0])
        found += [None for at, each in messages if point - period < at <= point and math.isnan(each)]
        found.append(None if math.isnan(value) or point - time > 1000 * hold else value)
    return tidy(found)


def tidy(entries):
    kept = [each for index, each in enumerate(entries) if each is not None or entries[index - 1] is not None]
    return kept[:-1] if kept[-1] is None else kept


def live(messages, settings, certain=True, until=None):
    tracker = HoldTracker(RateTracker("plug", settings.rate_hz, 0, 35), settings, certain)
    decoder, items, pending = MessageDecoder(settings), [], list(messages)
    end = until or messages[-1][0] / 1000 + 1e-4
    for now in [*np.arange(0.13, end, 0.25 if until else 3.1), end]:
        decoded, arrived = [], now
        while pending and pending[0][0] / 1000 <= now:
            time, value = pending.pop(0)
            decoded += (report := decoder.feed(b"unavailable\n" if math.isnan(value) else b"%g\n" % value))
            tracker.report(report, arrived := time / 1000)
        items += tracker.step(decoded, arrived, now)
    return items


@pytest.mark.parametrize("options", [{}, {"rate_hz": 0.5, "hold": 61}, {"rate_hz": 2, "hold": 5}])
@pytest.mark.parametrize("seed", range(4))
def test_live_and_each_kind_of_file_give_the_samples_of_the_definition(tmp_path, seed, options):
    messages = reports(seed)
    expected = by_definition(messages, options.get("rate_hz", 1), options.get("hold", 150))
    items = live(messages, Settings(**options))
    assert tidy([each for item in items for each in (item.samples if isinstance(item, Block) else [None])]) == expected
    assert all(gap.down for gap in dropouts(items))
    for header, line in FORMS.values():
        (tmp_path / "plug.log").write_text(header + "".join(line(START + at, each) + "\n" for at, each in messages))
        recording = read_recording(tmp_path / "plug.log", **options)
        assert recording.rate_hz == options.get("rate_hz", 1)
        assert np.insert(recording.samples.astype(object), list(recording.gaps), None).tolist() == expected


def test_labels_follow_their_rows_onto_the_grid(tmp_path):
    (tmp_path / "a.csv").write_text("t_s,power,label\n0,1,idle\n2.5,2,busy\n2.7,3,bad\n20,4,idle\n21,5,idle\n")
    recording = read_recording(tmp_path / "a.csv", hold=3)
    assert (recording.samples.tolist(), recording.gaps) == ([1, 1, 1, 3, 3, 3, 4, 5], (6,))
    assert recording.labels == ((0, "idle"), (3, "bad"), (6, "idle"))


def test_holding_is_said_and_can_be_turned_off(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("t_s,power\n" + "".join(f"{at / 1000},1\n" for at, _ in reports(0)))
    assert len(read_recording(path, hold=0).samples) == 80 and not caplog.text
    assert read_recording(path).rate_hz == 1 and "come on change" in caplog.text and "outlast --hold" in caplog.text


def test_a_history_that_happens_to_be_steady_takes_any_rate(tmp_path):
    header, line = FORMS["Home Assistant"]
    (path := tmp_path / "a.csv").write_text(header + "".join(line(START + 5000 * row, row) + "\n" for row in range(9)))
    assert read_recording(path).rate_hz == 0.2
    assert read_recording(path, rate_hz=1).samples.tolist() == [second // 5 for second in range(41)]


def test_a_fast_steady_stream_on_an_unknown_topic_keeps_every_sample():
    items = live([(50 * index, index + 0.5) for index in range(200)], Settings(), certain=False, until=10.1)
    assert samples(items).tolist() == [index + 0.5 for index in range(200)] and not dropouts(items)
    assert {block.rate_hz for block in blocks(items)} == {20}


def test_a_burst_on_an_unknown_topic_is_held():
    items = live([(0, 9), (100, 8), (200, 7), (4500, 2)], Settings(), certain=False, until=6.5)
    assert samples(items).tolist() == [9, 7, 7, 7, 7, 2, 2]


def test_a_plug_that_never_reports_is_down_once_the_hold_has_passed(caplog):
    assert not live([], Settings(), until=149) and "waiting for its first report" in caplog.text
    assert [gap.down for gap in live([], Settings(), until=400)] == [True]


def test_a_serial_port_is_held_on_request():
    terminal = Terminal()
    with open_ports([terminal.path], Settings(rate_hz=100, hold=0.5)) as batches:
        terminal.write(b"[D][sensor:094]: 'Power': Sending state 6.5 W with 1 decimals of accuracy\n" * 2)
        items = collect(batches, lambda items: enough(1)(items) and went_down(items))
    terminal.close()
    assert samples(items).tolist() == [6.5] * 51 and "raise --hold" in dropouts(items)[0].reason


def test_a_port_has_no_label_column():
    with pytest.raises(UserError, match="--label-column is for files"), open_ports(["a"], Settings(label_column="y")):
        pass
