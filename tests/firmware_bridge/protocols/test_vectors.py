"""Published captures and the specifications' examples, decoded to their known values."""

import math
import re

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.protocols import ppk2, smartpower3
from firmware_bridge.protocols.mains import bl0942, cse7766, pzem
from firmware_bridge.protocols.ppk2.samples import WordDecoder, amps_table, parse_metadata
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import decode, dropouts, samples

# A real PPK2's calibration, as published in the tests of hdoordt/ppk2-rs.
CALIBRATION = {
    "R": "1003.3506 101.5865 10.3027 0.9636 0.0564",
    "GS": "0.0000 112.7890 18.0115 2.4217 0.0729",
    "GI": "1.0000 0.9695 0.9609 0.9519 0.9582",
    "O": "112.9420 75.4627 64.6020 50.4983 87.2177",
    "S": "0.000000048 0.000000596 0.000005281 0.000062577 0.002940743",
    "I": "-0.000000104 -0.000001443 0.000036439 -0.000374119 -0.009388455",
    "UG": "1.00 1.00 1.00 1.00 1.00",
}
ROWS = "".join(
    f"{key}{index}: {value}\n" for key, row in CALIBRATION.items() for index, value in enumerate(row.split())
)
METADATA = f"Calibrated: 0\n{ROWS}VDD: 3741\nHW: 9173\nmode: 2\nIA: 56\nEND\n".encode()
TABLE = amps_table(parse_metadata(METADATA), 3.741)


def words(codes, ranges, first=0, pins=0):
    counters = (first + np.arange(len(codes))) % 64
    return (np.array(codes) | np.array(ranges) << 14 | counters << 18 | pins << 24).astype("<u4").tobytes()


def test_ppk2_words_across_a_counter_wrap():
    data = bytes.fromhex("1B00F800 0000FC00 F4810000 BCC204FF 58020900")
    decoded = WordDecoder(TABLE, filtered=False).feed(data)
    expected = [2.14548778e-8, -1.16110627e-6, 0.00211603711, 0.0320799347, 0.448091293]
    assert samples(decoded) == pytest.approx(expected, rel=1e-6)
    assert not dropouts(decoded)


def test_ppk2_range_filter():
    data = words([700] * 2 + [600] * 5 + [700] * 4, [3] * 2 + [4] * 5 + [3] * 4)
    milliamps = [32.0799] * 4 + [57.0406, 448.0913, 448.0913, 185.1215, 157.5740, 134.9851, 32.0799]
    assert samples(WordDecoder(TABLE).feed(data)) * 1000 == pytest.approx(milliamps, rel=1e-5)


@pytest.mark.parametrize("stay", [1, 2, 5, 200])
def test_ppk2_range_filter_equals_its_definition_sample_by_sample(stay):
    random = np.random.default_rng(stay)
    ranges = np.repeat(random.integers(5, size=3000), random.integers(1, 2 * stay + 1, size=3000))[:3000]
    data = words(random.integers(200, 1200, size=3000), ranges)
    raw = samples(WordDecoder(TABLE, filtered=False).feed(data)).tolist()
    fast, slow, since, expected = raw[0], raw[0], 3, []
    for index, amps in enumerate(raw):
        since = 0 if index and ranges[index] != ranges[index - 1] else since + 1
        if not (ranges[index] == 4 and since < 2):
            fast, slow = fast + 0.18 * (amps - fast), slow + 0.06 * (amps - slow)
        expected.append(amps if since > 2 else slow if ranges[index] == 4 else fast)
    assert samples(WordDecoder(TABLE).feed(data)) == pytest.approx(expected, rel=1e-4, abs=1e-8)


def test_ppk2_counts_lost_samples():
    decoded = WordDecoder(TABLE).feed(words([600] * 20, [4] * 20) + words([600] * 20, [4] * 20, first=25))
    assert [dropout.lost for dropout in dropouts(decoded)] == [5]
    assert len(samples(decoded)) == 40


def test_ppk2_shifted_by_a_byte_gives_no_sawtooth_of_amperes():
    idle = words([27] * 200, [0] * 200, pins=255)
    decoded = WordDecoder(TABLE).feed(idle[:400] + idle[401:])
    assert len(dropouts(decoded)) == 1
    assert len(samples(decoded)) >= 198 and samples(decoded).max() < 1e-6


def table_with(line):
    kept = [row for row in METADATA.splitlines() if not row.startswith(line.split()[0])]
    return amps_table(parse_metadata(b"\n".join([line, *kept])), 3.741)


@pytest.mark.parametrize("line", [b"R0: 3095044895830869060112875520.0000", b"O1: -2814926129201152.0", b"R4: 0.0\xff"])
def test_ppk2_refuses_corrupt_calibration(line):
    with pytest.raises(UserError, match="calibration"):
        table_with(line)


@pytest.mark.parametrize(
    ("key", "value", "default", "warns"),
    [
        (b"R1", b"0.0000", b"101.65", True),
        (b"R4", b"-nan", b"0.043", True),
        (b"GI2", b"0.0000", b"1", True),
        (b"GS4", b"-nan", b"0", True),
        (b"O3", b"nan", b"0", True),
        (b"S0", b"-nan", b"0", True),
        (b"I4", b"-nan", b"0", True),
        (b"UG4", b"0.00", b"1", False),
        (b"UG0", b"-nan", b"1", False),
    ],
)
def test_ppk2_fills_calibration_that_was_never_set(key, value, default, warns, caplog):
    expected = table_with(key + b": " + default)
    assert not caplog.text
    np.testing.assert_array_equal(table_with(key + b": " + value), expected)
    assert (f"no calibration for {key.decode()};" in caplog.text) == warns


def test_ppk2_with_no_calibration_at_all_reads_as_an_ideal_one():
    decoder = ppk2.Ppk2Decoder(Settings())
    assert [decoder.commands(now) for now in (0, 0.25)] == [[ppk2.STOP], [ppk2.METADATA]]
    decoder.feed(re.sub(rb": .*", b": -nan", METADATA))
    assert decoder.commands(0.5) == [ppk2.START]
    assert samples(decoder.feed(words([600], [4]))) == pytest.approx([4 * 600 * 1.8 / 163840 / 0.043])


@pytest.mark.parametrize(
    ("settings", "power_commands"),
    [
        (Settings(), ""),
        (Settings(volts=3.3), ""),
        (Settings(volts=3.3, supply="ampere"), "1101 0d0ce4 0c01"),
        (Settings(volts=5, supply="source"), "0c00 1102 0d1388 0c01"),
    ],
)
def test_ppk2_handshake_waits_out_stale_samples_and_powers_only_on_request(settings, power_commands):
    decoder = ppk2.Ppk2Decoder(settings)
    assert decoder.commands(0) == [b"\x07"]
    assert decoder.feed(words([600] * 4000, [4] * 4000)) == decoder.commands(0.25) == []
    assert decoder.commands(0.5) == [b"\x19"]
    assert decoder.feed(bytes(range(0x21, 0x7E, 4)) + METADATA[:300]) == decoder.commands(0.75) == []
    decoder.feed(METADATA[300:])
    assert [command.hex() for command in decoder.commands(1)] == [*power_commands.split(), "06"]
    assert samples(decoder.feed(words([600], [4]))) == pytest.approx([0.448], abs=0.005)


def test_ppk2_that_does_not_answer_is_given_up_on():
    decoder = ppk2.Ppk2Decoder(Settings())
    with pytest.raises(UserError, match="no PPK2 answers"):
        for now in np.arange(0, 10, 0.25):
            assert set(decoder.commands(now)) <= {b"\x07", b"\x19"}


@pytest.mark.parametrize(
    ("line", "stamp", "watts"),
    [
        (b"0000815169,15296,0036,00550,0,00000,0000,00000,0,00,00000,0000,00000,0,00,14,12", 815169, 0.550),
        (b"0343732187,15321,0072,01103,0,00000,0000,00000,0,00,00000,0000,00000,0,00,1c,12", 343732187, 1.103),
        (b"0343732197,15332,0084,01287,0,00000,0000,00000,0,00,00000,0000,00000,0,00,09,17", 343732197, 1.287),
        (b"0343732207,15328,0055,00843,0,00000,0000,00000,0,00,00000,0000,00000,0,00,11,19", 343732207, 0.843),
        (b"0001407763,19144,0046,00880,0,00000,0000,00000,0,00,00000,0000,00000,0,00", 1407763, 0.880),
    ],
)
def test_smartpower3(line, stamp, watts):
    assert smartpower3.parse_line(line + b"\r") == (stamp, {"input": watts, "output0": 0, "output1": 0})
    assert len(line) < 79 or smartpower3.parse_line(line.replace(b",15", b",16")) is None


@pytest.mark.parametrize(
    ("frame", "watts"),
    [
        ("555A02F7600003AB00401002605D51A65803E9EF710B7A36", [20.862]),
        ("555A02EC7000035D0040B5006C4E520FD000A421F26F14D8", [127.996]),
        ("555A02FCD800062F00413200D7F2537B18023E9F7171FEEC", [69.92 / 1.88]),
        ("F25A02F76000036100401005724051A65863101BE17F4D4E", [0]),
        ("555A02F76000035A004010048B9F51A65818727561ACA130", []),  # no new value
        ("555A02DB4007171D003D18038ECD4F0A602BEFEA6101022C", [math.nan]),  # 0.4 V
        ("555A02EC7000035E0040B5006CFE53D1FE555A02EC700003", []),  # a bad sum
        ("555A02EC7000035E0040B5006CFE53D1FE555A02EC7000035D0040B5006C4E520FD000A421F26F14D8", [127.996]),
        ("FA5A02EEC8FEFF01003F66000000512188FADB2901000054", [math.nan]),
    ],
)
def test_cse7766(frame, watts):
    decoded = samples(cse7766.Cse7766Decoder().feed(bytes.fromhex(frame)))
    assert decoded == pytest.approx(watts, abs=0.003, nan_ok=True)


def test_cse7766_repeats_its_last_value_until_a_new_one_is_complete():
    data = "555A02F7600003AB00401002605D51A65803E9EF710B7A36555A02F76000035A004010048B9F51A65818727561ACA130"
    assert samples(cse7766.Cse7766Decoder().feed(bytes.fromhex(data))) == pytest.approx([20.862] * 2, abs=0.001)


@pytest.mark.parametrize(
    ("decoder", "reply", "watts"),
    [
        (bl0942.Bl0942Decoder, "00E0005500000065BC34FB2901000000000000364E0022010031", 0),
        (bl0942.Bl0942Decoder, "0000005525000033BC344E2B01030000000000364E00220100E6", 0.005),
        (bl0942.Bl0942Decoder, "00F001E8005500000058BF345A2A01000000000000364E00220100DB00F0", 0),
        (bl0942.Bl0942Decoder, "55A3B9009E4C36934300F498FF990000164E0001010076", -44.262),
        (pzem.PzemDecoder, "01041408D1006C000000F400000026000001F4006400005134", 24.4),
        (pzem.PzemDecoder, "010414096B713A00000C9000011EE5000001F4006200004631", 6875.2),
        (pzem.PzemDecoder, "010414088F08ED0000132B00001CF9000201F600620000C618", 490.7),
        (pzem.PzemDecoder, "01041404D1619C000197EF00001E4000020257002300008D59", 3889.5),
    ],
)
def test_polled_meters(decoder, reply, watts):
    assert samples(decode(decoder(), bytes.fromhex(reply), [7])) == pytest.approx([watts], abs=0.001)


@pytest.mark.parametrize(
    ("decoder", "request_", "count"),
    [(bl0942.Bl0942Decoder(), "58aa", 25), (pzem.PzemDecoder(), "f8040000000a6464", 10)],
)
def test_polled_meters_are_asked_only_for_readings_and_no_faster_than_they_measure(decoder, request_, count):
    sent = [command.hex() for now in np.arange(0, 10, 0.25) for command in decoder.commands(now)]
    assert sent == [request_] * count
