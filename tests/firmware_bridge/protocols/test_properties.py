"""What holds for every decoder, whatever the chunking and whatever the damage."""

import pickle

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.protocols import PROTOCOLS, choose_protocol
from firmware_bridge.protocols.autodetect import AutodetectDecoder
from firmware_bridge.protocols.base import Dropout
from firmware_bridge.protocols.framed import FramedDecoder, FramedEncoder
from firmware_bridge.protocols.mains.meter import PolledEncoder
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import decode, dropouts, flatten, samples

TEXTS = {
    "csv": ("volts,power_W\n", "5,{}\r\n"),
    "labelled": ("", "Bus: 5 V\nPower: {} W\n\n"),
    "json": ("", 'RSL: SENSOR = {{"ENERGY":{{"Power":{}}}}}\n'),
}
KINDS = [*PROTOCOLS, *TEXTS]
COUNT = 300


def stream(kind, random):
    """Return a function that makes a started decoder, some random watts, and their encoded bytes."""
    watts = random.uniform(1, 3, COUNT).round(1).astype(np.float32)
    if kind in TEXTS:
        header, line = TEXTS[kind]
        data = (header + "".join(map(line.format, watts.astype(str)))).encode()
        return lambda: PROTOCOLS["lines"].decoder(Settings(), False), watts, data
    protocol = PROTOCOLS[kind]
    encoder = protocol.encoder(Recording("", watts, protocol.rate_hz or 100, "W"))

    def make():
        decoder = protocol.decoder(Settings(), False)
        for now in (0, 0.25, 0.5) if kind == "ppk2" else ():
            decoder.feed(encoder.answer(b"".join(decoder.commands(now))))
        return decoder

    make()
    if kind == "ppk2":
        watts[: COUNT // 2 : 9] /= 30  # These fall into another range.
    if isinstance(encoder, PolledEncoder):
        return make, watts, b"".join(map(encoder.reply, watts.tolist()))
    return make, watts, b"".join(map(encoder.encode, np.split(watts, 30)))


def damaged(data, random):
    """Change, drop, insert or repeat some bytes in the second quarter of `data`."""
    data = bytearray(data)
    for _ in range(random.integers(1, 5)):
        at, size = random.integers(len(data) // 4, len(data) // 2), int(random.choice([1, 2, 3, 7, 40]))
        changes = [random.bytes(size), b"", data[at : at + size] + random.bytes(size), data[at : at + size] * 2]
        data[at : at + size] = changes[random.integers(4)]
    return bytes(data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoder_undoes_its_encoder(kind):
    make, watts, data = stream(kind, np.random.default_rng(0))
    decoded = make().feed(data)
    assert not dropouts(decoded) and len(samples(decoded)) == COUNT
    assert samples(decoded)[-100:] * (5 if kind == "ppk2" else 1) == pytest.approx(watts[-100:], abs=0.003)


@pytest.mark.parametrize("kind", KINDS)
def test_output_does_not_depend_on_chunking(kind):
    for seed in range(8):
        random = np.random.default_rng(seed)
        make, _, data = stream(kind, random)
        data = damaged(data, random) if seed else data
        cuts = range(len(data)) if seed < 2 else random.integers(len(data), size=4**seed % 301)
        assert flatten(decode(make(), data, cuts)) == flatten(make().feed(data))


@pytest.mark.parametrize("kind", KINDS)
def test_resynchronises_after_any_damage(kind):
    for seed in range(25):
        random = np.random.default_rng(seed)
        make, _, data = stream(kind, random)
        assert np.array_equal(samples(make().feed(damaged(data, random)))[-40:], samples(make().feed(data))[-40:])


@pytest.mark.parametrize("kind", ["framed", "smartpower3", "bl0942", "pzem"])
def test_checked_protocols_report_a_flipped_bit_and_pass_nothing_wrong(kind):
    for seed in range(25):
        random = np.random.default_rng(seed)
        make, _, data = stream(kind, random)
        flipped = bytearray(data)
        flipped[random.integers(len(data) // 4, len(data) // 2)] ^= 1 << random.integers(8)
        decoded = make().feed(bytes(flipped))
        assert len(samples(decoded)) + sum(dropout.lost for dropout in dropouts(decoded)) == COUNT
        assert set(samples(decoded)) <= set(samples(make().feed(data)))


@pytest.mark.parametrize("kind", [*KINDS, "autodetect"])
@pytest.mark.parametrize("junk", ["noise", "endless line"])
def test_memory_is_bounded_on_junk(kind, junk):
    random = np.random.default_rng(1)
    decoder = AutodetectDecoder(Settings()) if kind == "autodetect" else stream(kind, random)[0]()
    before = len(pickle.dumps(decoder))
    for _ in range(12):
        decoded = decoder.feed(random.bytes(5000) if junk == "noise" else b"7" * 5000)
        assert np.isfinite(samples(decoded)).sum() <= (1 if kind == "ppk2" else 0)  # A PPK2's first word is unchecked.
    assert len(pickle.dumps(decoder)) - before < 10_000


@pytest.mark.parametrize("kind", ["lines", "framed", "smartpower3", "cse7766", "json"])
def test_autodetection_recognises_the_monitor_from_any_byte_on(kind):
    for seed in range(5):
        random = np.random.default_rng(seed)
        make, _, data = stream(kind, random)
        detector = AutodetectDecoder(Settings(), midstream=True)
        received = samples(decode(detector, data[random.integers(100) :], random.integers(len(data), size=200)))
        assert detector.protocol == ("lines" if kind in TEXTS else kind)
        assert len(received) >= COUNT - 30 and np.array_equal(received, samples(make().feed(data))[-len(received) :])
        assert detector.commands(0) == []


def test_framed_counter_wraps_and_tells_a_dropout_from_restart():
    ones = np.ones(100, np.float32)
    stream_info = Recording("", ones, 5000, "W")
    encoder = FramedEncoder(stream_info)
    encoder.counter = 2**32 - 150
    data = encoder.encode(ones) + encoder.encode(ones) + encoder.skip(33) + encoder.encode(ones)
    decoded = FramedDecoder().feed(data + FramedEncoder(stream_info).encode(ones))
    assert dropouts(decoded) == [Dropout("frames were lost", 33), Dropout("the monitor restarted")]


def test_a_newer_framed_version_is_named(monkeypatch):
    ones = np.ones(3, np.float32)
    with monkeypatch.context() as patch:
        patch.setattr("firmware_bridge.protocols.framed.VERSION", 2)
        data = FramedEncoder(Recording("", ones, 5000, "W")).encode(ones)
    with pytest.raises(UserError, match="upgrade powerrt"):
        FramedDecoder().feed(data)


def test_a_known_usb_id_chooses_the_protocol_and_refuses_another():
    assert choose_protocol(None, "1915:c00a", "source", "ACM0") is PROTOCOLS["ppk2"]
    assert choose_protocol(None, "", None, "S0") is None
    with pytest.raises(UserError, match="leave --protocol out"):
        choose_protocol(PROTOCOLS["pzem"], "1915:c00a", None, "ACM0")
