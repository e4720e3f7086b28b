import math
from contextlib import suppress

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.protocols.base import Dropout
from firmware_bridge.protocols.lines import LinesDecoder, LinesEncoder
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import dropouts, samples

BANNER = (
    b"\x8e\xff\x02r\x00\nload 0x4010f000, len 1392, room 16\ntail 0\nchksum 0xd0\ntail 8\ntail 4\n"
    b"rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\n"
    + b"load:0x3fff0030,len:1184\n" * 3
    + b"115200\nPower mode: 1\nMeasuring voltage and current with INA219 ...\n"
)
ADAFRUIT = (
    "Bus Voltage:   5.02 V\r\nShunt Voltage: 40.1 mV\r\nLoad Voltage:  5.06 V\r\n"
    "Current:       401.00 mA\r\nPower:         2014.00 mW\r\n\r"
)
SENSOR = (
    '02:01:29 RSL: tele/DVES_EA9716/SENSOR = {"Time":"2018-05-22T02:01:29","ENERGY":{"Total":0.052,"Period":0,'
    '"Power":%s,"ApparentPower":7,"ReactivePower":1,"Factor":0.00,"Voltage":198,"Current":0.000}}'
)
STATUS = 'stat/pow1/STATUS8 = {"StatusSNS":{"Time":"2018-11-15T08:54:18","ENERGY":{"Power":2629,"Current":11.677}}}'
RELAY = 'RSL: RESULT = {"POWER":"ON"}\nRSL: STATUS = {"Status":{"Power":1}}\n02:01:41 APP: Serial logging disabled\n'


def read(text, midstream=False, **settings):
    return LinesDecoder(Settings(**settings), midstream).feed(text if isinstance(text, bytes) else text.encode())


LINE_FORMS = [
    ("", "2.5", {}, 2.5, None),
    ("", " -2.5e1\r", {"unit": "mW"}, -0.025, "W"),
    ("", "2.5 mW", {}, 0.0025, "W"),
    ("", "Power Register : 10.118   W", {}, 10.118, "W"),
    ("", "bus power:     4468.9951 mW", {}, 4.4689951, "W"),
    ("", "Current:       -0.40 mA", {"column": "current"}, -0.0004, "A"),
    ("", ADAFRUIT, {}, 2.014, "W"),
    ("", ADAFRUIT, {"column": "Current"}, 0.401, "A"),
    ("", "V=5.0 I=0.4 P=2.0W", {}, 2, "W"),
    ("", "volts:5.0,power_mW:2000", {}, 2, "W"),
    ("", '{"power": 2.5, "volts": 5}', {}, 2.5, None),
    ("", '{"id":0,"apower":8.9,"voltage":237.5,"aenergy":{"by_minute":[1,2]}}', {}, 8.9, "W"),
    (RELAY, SENSOR % 0, {}, 0, "W"),
    (RELAY, STATUS, {}, 2629, "W"),
    ("", SENSOR % "[23.63,67.17]", {"column": "Power.2"}, 67.17, "W"),
    ("volts,Power (mW)\n", "5.0,2000", {}, 2, "W"),
    ("\tBUS\t\tPOWER\t\tOVF\n", "\t4.44\t\t9.16\t\t0", {"unit": "mW"}, 0.00916, "W"),
    ("", "5.0;0.4;2.0", {"column": "3"}, 2, None),
    ("", "[10:00:00][D][hlw8012:067]: Got power=6.5W, voltage=229.0V", {}, 6.5, "W"),
    ("", "\x1b[0;36m[D][sensor:094]: 'Load': Sending state 6.5 W with 1 decimals of accuracy\x1b[0m", {}, 6.5, "W"),
    ("", "RAM 9/78MB CPU [2%@345] VDD_IN 5052mW/5200mW VDD_SOC 12mW/12mW", {"column": "VDD_IN"}, 5.052, "W"),
    ("", """z2m: topic 'zigbee2mqtt/tv', payload '{"linkquality":80,"power":12}'""", {}, 12, "W"),
    ("", '{"act_power":4.5,"aprt_power":15}', {}, 4.5, "W"),
    ("", '{"id":0,"apower":9}\n{"id":1,"apower":2}', {"where": ("id=1",)}, 2, "W"),
    ("plug,power_W\n", "tv,2\nkettle,900", {"where": ("plug=tv",)}, 2, "W"),
]


@pytest.mark.parametrize(("header", "line", "settings", "value", "unit"), LINE_FORMS)
def test_every_form_of_line_after_a_boot_banner(header, line, settings, value, unit):
    decoded = read(BANNER + (header + (line + "\n") * 4).encode(), **settings)
    assert samples(decoded) == pytest.approx([value] * 4)
    assert {(chunk.unit, chunk.simulated) for chunk in decoded} == {(unit, False)}


@pytest.mark.parametrize(
    ("line", "settings", "listed"),
    [
        ("Current: 4 mA\nBus: 5 V", {}, "'Current', 'Bus'"),
        ("1,2,3", {}, "'1', '2', '3'"),
        (SENSOR % "[23.63,67.17]", {}, "'ENERGY.Power.1', 'ENERGY.Power.2'"),
        (ADAFRUIT, {"column": "watts"}, "'Bus Voltage'"),
        ("power_in: 4 W\npower_out: 3 W", {}, "'power_in', 'power_out'"),
    ],
)
def test_asks_which_field(line, settings, listed):
    decoder = LinesDecoder(Settings(**settings))
    with suppress(UserError):  # Lines that cannot be boot messages raise the question at once.
        assert not decoder.feed((line + "\n").encode() * 4)
    assert f"--column from {listed}" in str(decoder.question)


@pytest.mark.parametrize(
    ("line", "column"), [("current: 4 mA", "current"), ("current: 4", "current"), ("power: 4 mW", None)]
)
def test_a_stated_unit_may_not_contradict_the_stream(line, column):
    with pytest.raises(UserError, match="--unit says W"):
        read((line + "\n") * 2, column=column, unit="W")


def test_unreadable_values_keep_their_place():
    bare = samples(read(b"1\n2\nnan\n\n# note\novf\n3.\xff4\n" + b"0" * 5000 + b"\n5\n6"))
    assert bare == pytest.approx([1, 2, math.nan, math.nan, math.nan, math.nan, 5], nan_ok=True)
    for text in "v,power\n5,1\n5,2\n5\n5,3\n", 'x {"power":1}\n{"power":2}\n{"pow\n{"power":3}\n':
        assert samples(read(text)) == pytest.approx([1, 2, math.nan, 3], nan_ok=True)


def test_a_line_that_may_be_cut_is_dropped():
    assert samples(read(".34\n1\n2\n", midstream=True)).tolist() == [1, 2]
    decoder = LinesDecoder(Settings())
    decoder.feed(b"1\n2\n1")
    decoder.interrupt()
    assert samples(decoder.feed(b"2.5\n3\n")).tolist() == [3]


def test_float32_survives_exactly_and_the_stream_announces_itself():
    values = np.random.default_rng(0).integers(1 << 32, size=20_000, dtype=np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    decoded = read(LinesEncoder(Recording("", values, 0.5, "A", simulated=True)).encode(values), midstream=True)
    assert np.array_equal(samples(decoded), values)
    assert {(chunk.unit, chunk.rate_hz, chunk.simulated) for chunk in decoded} == {("A", 0.5, True)}


def clocked(stamps):
    return read("micros,power\n" + "".join(f"{stamp},{index}\n" for index, stamp in enumerate(stamps)))


@pytest.mark.parametrize("signed", [False, True])
def test_a_clock_column_gives_the_rate_and_may_wrap(signed):
    stamps = (np.arange(60) * 200 + (2**31 if signed else 2**32) - 6000).astype(np.uint32)
    decoded = clocked(stamps.view(np.int32) if signed else stamps)
    assert samples(decoded).tolist() == list(range(60))
    assert {chunk.rate_hz for chunk in decoded} == {5000}


def test_a_clock_column_shows_skips_and_restarts():
    decoded = clocked([*range(9000, 15000, 200), *range(16000, 17000, 200), *range(0, 1000, 200)])
    assert dropouts(decoded) == [Dropout("the monitor's clock skipped", 5), Dropout("the monitor restarted")]


def test_uneven_samples_are_put_on_the_monitors_own_grid():
    stamps = np.cumsum(np.tile([1000, 1000, 1000, 1400, 900], 20))
    assert samples(clocked(stamps)) == pytest.approx(
        np.interp(np.arange(1000, stamps[-1] + 1, 1000), stamps, range(100))
    )


def rates(decoded):
    return list(dict.fromkeys(chunk.rate_hz for chunk in decoded if not isinstance(chunk, Dropout)))


@pytest.mark.parametrize("odd", [[0], [1_800_000], [10, 10, 10], [7_000_000], [55_000_000]])
def test_odd_first_steps_of_a_clock_give_no_rate(odd):
    assert rates(clocked(np.cumsum([0, *odd, *[10_000_000] * 3]))) == [0.1]


@pytest.mark.parametrize(("before", "after"), [(1000, 10_000_000), (10_000_000, 10_000), (200, 250), (10**6, 800_000)])
def test_a_clock_follows_a_change_of_rate(before, after):
    steps = [before] * 20 + [after] * max(6, 2_500_000 // after)
    assert rates(clocked(np.cumsum(steps))) == [1e6 / before, 1e6 / after]


def test_a_jittery_clock_keeps_its_rate():
    stamps = np.arange(1, 2000) * 10**6 + np.random.default_rng(0).integers(-40_000, 40_000, 1999)
    assert len(rates(clocked(stamps))) == 1


@pytest.mark.parametrize("line", ["2000", "power: 2000"])
def test_the_rate_and_the_unit_may_be_announced_apart(line):
    last = read(f"{line}\n{line}\n# powerrt unit=mW\n# powerrt rate_hz=5\n{line}\n")[-1]
    assert (last.samples.tolist(), last.unit, last.rate_hz) == ([2], "W", 5)
