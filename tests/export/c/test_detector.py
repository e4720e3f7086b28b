"""The detector in C against the runtime, on seeded streams of attacks, glitches and gaps."""

import numpy as np
import pytest

from export.to_onnx.build import build, with_settings
from firmware_bridge.stream import Block, Gap
from runtime import events
from runtime.watch import Watch
from tests.export.c.helpers import HERE, SANITIZED, on_host, write_model
from tests.support import baseline_of, learnt_run, needs, steady, tones

pytestmark = needs("gcc")
KINDS = {"calm": 6, "attack": 2, "far": 1, "flat": 1, "glitch": 2, "burst": 1, "gap": 2, "lossy": 1, "outage": 1}


def random_stream(random, calm, attack, window):
    """Return pairs of a sample and -1, or of 0 and the length of a gap."""
    pieces = []
    for kind in random.choice(list(KINDS), 40, p=np.array(list(KINDS.values())) / sum(KINDS.values())):
        source, size = attack if kind == "attack" else calm, int(random.uniform(0.3, 9) * window)
        first = random.integers(len(source) - size)
        piece = np.column_stack([source[first : first + size], np.full(size, -1)])
        if kind in ("far", "flat"):
            piece[:, 0] = piece[:, 0] * 40 if kind == "far" else calm[0]
        elif kind in ("glitch", "burst"):
            piece[size // 2 : size // 2 + (random.integers(1, 4) if kind == "glitch" else size // 2), 0] = np.nan
        elif kind in ("gap", "outage"):
            piece[size // 2, 1] = random.integers(3) * (1 if kind == "gap" else 2 * window)
        elif kind == "lossy":
            piece[:: int(1.7 * window), 1] = 1
        pieces.append(piece)
    return np.concatenate(pieces).astype(np.float32)


def in_python(model, stream):
    """Return what a detector reports: the end of each window, and each change of state."""
    watch, found, state = Watch(model, live=False), [], events.LEARNING
    device = watch.add("plug")
    for number, (sample, lost) in enumerate(stream):
        item = (
            Block("plug", np.array([sample]), model.rate_hz, model.unit, True)
            if lost < 0
            else Gap("plug", "lost", int(lost))
        )
        ended = [each for each in watch.feed([item]) if isinstance(each, events.Verdict | events.Gap) and lost < 0]
        if ended or device.state != state:
            label, state = getattr(ended[0], "label", "gap") if ended else "gap", device.state
            found.append((number, label, events.STATES.index(state), device._cusum.total))
    return found


def in_c(run, stream):
    rows = (line.split() for line in run(stream.tobytes()).decode().splitlines())
    return [(int(number), label, int(state), float(evidence)) for number, label, state, evidence in rows]


def fast_model():
    calm, attack = (tones().recordings[index].samples for index in (0, -1))
    return build(*learnt_run("edge"), "c"), calm, attack


def slow_plug():
    return baseline_of(steady(2, 6000), target="c")[0], steady(2, 5000, 1), steady(2.6, 5000, 2)


@pytest.mark.parametrize("make", [fast_model, slow_plug])
def test_verdicts_evidence_and_states_are_the_runtimes(make):
    exported, calm, attack = make()
    write_model(exported.content, exported.model.card)
    run, states = on_host(HERE / "stream.c", *SANITIZED), set()
    for seed in range(3):
        stream = random_stream(np.random.default_rng(seed), calm, attack, exported.model.window)
        ours, expected = in_c(run, stream), in_python(exported.model, stream)
        assert [each[:3] for each in ours] == [each[:3] for each in expected]
        assert [each[3] for each in ours] == pytest.approx([each[3] for each in expected], abs=0.05)
        states |= {each[2] for each in ours}
    assert len(states) == 4


@pytest.mark.parametrize("bits", [32, 16])
def test_a_glitch_raises_no_alarm_and_a_reading_far_out_of_range_does(bits):
    exported, calm, _ = fast_model()
    exported, stream = with_settings(exported, window_bits=bits), np.column_stack([calm, np.full(len(calm), -1)])
    write_model(exported.content, exported.model.card)
    run, stream = on_host(HERE / "stream.c", *SANITIZED), stream.astype(np.float32)
    stream[3000:3003, 0] = np.nan
    assert {each[1:3] for each in in_c(run, stream)[4:]} == {("low", 1), ("gap", 1)}
    stream[3000:3003, 0], stream[4499:4502, 0] = 2, 5
    assert [each[1:3] for each in in_c(run, stream)] == [each[1:3] for each in in_python(exported.model, stream)]
    for reading in (-1e15, 1e3, 1e15):
        stream[6000::100, 0] = reading
        assert in_c(run, stream)[-1][1:3] == ("unfamiliar", 2)
