"""Whole connections, from bytes to recordings, against a simulated clock."""

from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from firmware_bridge.files import read_recording
from firmware_bridge.files.recorder import record
from firmware_bridge.ports import connection
from firmware_bridge.ports.serial_transport import Transport
from firmware_bridge.protocols import PROTOCOLS
from firmware_bridge.protocols.ppk2 import Ppk2Encoder
from firmware_bridge.protocols.smartpower3 import SmartPower3Encoder
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import blocks, dropouts, samples


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=lambda _: None))

    def make(protocol=None, **settings):
        inbox = deque()
        transport = SimpleNamespace(
            read=lambda: b"".join(inbox.popleft() for _ in range(len(inbox))),
            write=lambda _: None,
            inbox=inbox,
            opens_midstream=False,
            first_sample_timeout=5,
        )
        transport.on_change, transport.read_timed = False, partial(Transport.read_timed, transport)
        return connection.Connection(transport, "plug", Settings(**settings), protocol, None)

    return make


def play(port, texts, start=0):
    """Send one text every quarter of a second, and return the batches."""
    batches = []
    for now, text in zip(np.arange(1, len(texts) + 1) / 4 + start, texts, strict=True):
        port.transport.inbox.append(text.encode())
        port.drain(now)
        batches.append(port.decode(now) + port.send_commands(now))
    return batches


def flat(batches):
    return [item for batch in batches for item in batch]


@pytest.mark.parametrize("boot", [["3\n", "2\n", "1\n"], ["1\n", "2\n", "3\n"], ["Power mode: 1\n"] * 3])
def test_boot_messages_reach_neither_the_samples_nor_the_rate(connect, boot):
    items = flat(play(connect(), boot + ["Power: 2.5 W\n" * 25] * 20))
    assert set(samples(items)) == {2.5} and {block.format for block in items} == {(100, "W", False)}


def test_fields_with_no_power_are_asked_about_and_the_port_recovers(connect):
    port = connect()
    [gap] = flat(play(port, ["Bus: 5 V\n"] * 56))
    assert gap.down and "--column from 'Bus'" in gap.reason and not port.error
    play(port, ["Bus: 5 V\n"] * 12, start=14)
    assert "--column from 'Bus'" in str(port.error)
    assert set(samples(flat(play(port, ["Power: 2.5 W\n"] * 20, start=17)))) == {2.5} and not port.error


@pytest.mark.parametrize(
    ("settings", "wrong", "words"),
    [({"unit": "W"}, "rate_hz=4 unit=mW", "--unit says W"), ({"rate_hz": 4}, "rate_hz=9 unit=W", "--rate says 4")],
)
def test_a_contradiction_is_one_gap_that_lasts_until_it_is_put_right(connect, settings, wrong, words):
    good = ["# powerrt rate_hz=4 unit=W\n2.5\n", *["2.5\n"] * 9]
    items = flat(play(connect(**settings), [*good, f"# powerrt {wrong}\n99\n", *["99\n"] * 20, *good]))
    [gap] = dropouts(items)
    assert gap.down and words in gap.reason and samples(items).tolist() == [2.5] * 20


@pytest.mark.parametrize("protocol", [None, PROTOCOLS["smartpower3"]])
@pytest.mark.parametrize("boot", ["", "the firmware is starting\n" * 10])
def test_a_smartpower3_as_it_ships_is_told_to_log(connect, protocol, boot):
    port = connect(protocol)
    [gap] = flat(play(port, [boot] + [""] * 24))
    assert gap.down and "switch logging on" in gap.reason and ("needs --protocol" in gap.reason) == (protocol is None)
    logger = SmartPower3Encoder(Recording("", np.ones(1, np.float32), 100, "W"))
    lines = [logger.encode(np.full(25, 2.5, np.float32)).decode() for _ in range(20)]
    items = flat(play(port, lines + [""] * 12, start=6.25))
    assert set(samples(items)) == {2.5} and items[-1].reason == "no data"


def test_a_ppk2_that_answers_late_is_still_started(connect):
    port, ppk2 = connect(PROTOCOLS["ppk2"]), Ppk2Encoder(Recording("", np.ones(1, np.float32), 100_000, "A"))
    assert "no PPK2 answers" in flat(play(port, [""] * 30))[-1].reason
    port.transport.write = lambda data: port.transport.inbox.append(ppk2.answer(data))
    play(port, [""] * 20, start=7.5)
    assert ppk2.streaming


@pytest.mark.parametrize("delay", [1, 5, 10])
@pytest.mark.parametrize("line", ["2000\n", "power: 2000\n"])
@pytest.mark.parametrize(
    ("announced", "settings", "rate_hz", "unit", "value"),
    [
        ("rate_hz=101 unit=mW", {}, 101, "W", 2),
        ("rate_hz=101 unit=mW", {"rate_hz": 100}, 101, "W", 2),
        ("rate_hz=101 unit=mW", {"unit": "mW"}, pytest.approx(101, abs=1), "W", 2),
        ("unit=mW", {}, 100, "W", 2),
        ("rate_hz=101", {}, 101, None, 2000),
        ("unit=mA", {"volts": 5}, 100, "W", 10),
    ],
)
def test_a_late_announcement_gives_one_file(connect, tmp_path, delay, line, announced, settings, rate_hz, unit, value):
    texts = [line * 25] * 80
    texts[4 * delay] += f"# powerrt {announced}\n"
    batches = play(connect(**settings), texts)
    assert all(block.provisional or set(block.samples) == {value} for block in blocks(flat(batches)))
    [recording] = map(read_recording, record(batches, "normal", tmp_path, None))
    assert (recording.rate_hz, recording.unit, set(recording.samples)) == (rate_hz, unit, {value})


@pytest.mark.parametrize(("seconds", "count"), [(None, 2000), (3, 300), (15, 1500)])
def test_a_stream_that_never_announces_starts_soon_and_loses_nothing(connect, tmp_path, seconds, count):
    batches = play(connect(), ["2000\n" * 25] * 80)
    assert [block.provisional for block in flat(batches[:12])] == [True, True]
    assert not any(block.provisional for block in flat(batches[48:]))
    [path] = record(batches, "normal", tmp_path, seconds)
    assert read_recording(path).samples.tolist() == [2000] * count


@pytest.mark.parametrize("unit", [None, "uW", "kW"])
def test_no_reading_is_nan(connect, unit):
    items = flat(play(connect(rate_hz=20, unit=unit), ["1.5\n9.91E+37\n9.9e37\n-9.9e37\n1.5\n", ""]))
    assert np.isnan(samples(items)).tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(("sent", "value", "is_warned"), [(None, 0.002, False), ("W", 2, True)])
def test_unit_applies_to_frames_that_state_none(connect, caplog, sent, value, is_warned):
    port, twos = connect(PROTOCOLS["framed"], unit="mW"), np.full(20, 2, np.float32)
    port.transport.inbox.append(PROTOCOLS["framed"].encoder(Recording("", twos, 100, sent)).encode(twos))
    port.drain(0)
    (block,) = port.decode(0) + port.decode(0.2)
    assert (block.unit, block.level) == ("W", pytest.approx(value))
    assert ("--unit mW does not apply" in caplog.text) == is_warned
