"""What a monitor prints before its readings, at first start and on a reboot."""

import numpy as np
import pytest

from firmware_bridge.protocols import PROTOCOLS
from firmware_bridge.protocols.autodetect import AutodetectDecoder
from firmware_bridge.protocols.base import NEW_FORM, RESTART
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import decode, flatten, samples

BOOTS = [
    "".join(f"WiFi attempt: {count}\n" for count in range(1, 25)),
    "WiFi status: 6\n" * 9,
    "attempt 1\nattempt 2\nattempt 3\nattempt 4\n",
    '{"wifi":"connecting","rssi":-70}\n' * 4,
    "3\r\n2\r\n1\r\n",
    "ready\n5\n4\n3\n2\n1\n0\nGo!\n",
    "Starting in\n10\n9\n8\n7\n6\n5\n4\n3\n2\n1\n",
]
LOOKALIKES = ["1\n2\n3\n4\n", "Power mode: 1\nPower mode: 1\n", "74880\n4096\n", '{"power_save":0}\n']
FORMS = [
    ("", "2.5\n"),
    ("", "Power: 2.5 W\n"),
    ("", "Bus: 5 V\nPower: 2500 mW\n"),
    ("volts,power\n", "5,2.5\n"),
    ("", '{"ENERGY":{"Power":2.5}}\n'),
]


def read(text):
    data = text.encode()
    decoded = decode(AutodetectDecoder(Settings()), data, range(len(data)))
    assert flatten(decoded) == flatten(AutodetectDecoder(Settings()).feed(data))
    return decoded


def finite(decoded):
    return [value for value in samples(decoded).tolist() if np.isfinite(value)]


@pytest.mark.parametrize("boot", BOOTS)
@pytest.mark.parametrize(("header", "line"), FORMS)
def test_boot_messages_give_no_samples(boot, header, line):
    run = boot + header + line * 5
    assert samples(read(run)).tolist() == [2.5] * 5
    assert finite(read(run + run)) == [2.5] * 10


@pytest.mark.parametrize("boot", LOOKALIKES)
@pytest.mark.parametrize(("header", "line"), FORMS[1:])
def test_a_wrong_form_is_left(boot, header, line):
    decoded = read(boot + header + line * 5)
    assert samples(decoded[[chunk is NEW_FORM for chunk in decoded].index(True) :]).tolist() == [2.5] * 5


def test_a_wrong_field_is_left_for_bare_numbers():
    assert samples(read("Power mode: 1\n" * 2 + "2.5\n" * 5)).tolist() == [1, 1, *[2.5] * 5]


def test_a_countdown_after_a_header_or_among_readings():
    assert samples(read("volts,power\n3\n2\n1\n" + "5,2.5\n" * 2)).tolist() == [2.5] * 2
    assert samples(read("115200\n3\n2\n1\n2.5\n2.5\n")).tolist() == [2.5] * 2
    decoded = read("2103\n2104\n3\n2\n1\n2105\n")
    assert samples(decoded).tolist() == [2103, 2104, 2105] and decoded[-2] is RESTART
    assert finite(read("Power: 2.5 W\n" * 2 + "1\n2\n3\n4\n" + "Power: 2.5 W\n")) == [2.5] * 3


@pytest.mark.parametrize("text", ["5 4 3 3 2 1 2", "2.5 3 2.5 4 3 2 1 2.5", "3.0 2.0 1.0", "2 2 1 0", "40 39 38"])
def test_readings_that_fall_are_no_countdown(text):
    assert samples(read(text.replace(" ", "\n") + "\n")).tolist() == list(map(float, text.split()))


@pytest.mark.parametrize("name", ["framed", "smartpower3", "cse7766"])
def test_another_protocol_is_found_after_text_that_looked_like_readings(name):
    watts, detector = np.full(50, 2.5, np.float32), AutodetectDecoder(Settings())
    encoder = PROTOCOLS[name].encoder(Recording("", watts, PROTOCOLS[name].rate_hz or 100, "W"))
    detector.feed(b"1\n2\n3\n")
    decoded = [detector.feed(encoder.encode(watts)) for _ in range(3)][-1]
    assert detector.protocol == name and samples(decoded) == pytest.approx(watts, abs=0.01)
