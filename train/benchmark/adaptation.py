"""The two ways of adapting from normal data alone: a new baseline for a device, and a calibration for a sensor."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from firmware_bridge import Floats, Settings, UserError
from runtime.calibration import calibrate
from train.data import Dataset, Span, Split, make_windows
from train.data.splits import SHARES, assign_by_name, partition
from train.evaluation import Scorer, evaluate
from train.evaluation.metrics import overall
from train.evaluation.states import normal_states

SECONDS, MIN_WINDOWS = 80, 20  # The short stretch lasts this long, or for this many windows if that is longer.
SENSORS = 48
GAIN = 0.1
OFFSET_STEPS = 5.32  # In the converter's steps, which is 10 units on PMD, or else in typical standard deviations.


def short_stretch(device: Dataset, window: int, seed: int) -> Split:
    """Learn from a short stretch of one device's normal behaviour, as export would, and test on all the rest."""
    segments = [each for span in device.spans() for each in device.segments(span)]
    normal = [span for label, span in segments if label not in device.hostile]
    normal.sort(key=lambda span: span.start - span.stop)  # The longest pieces make the most natural stretch.
    longest = [span for span in normal if span.stop - span.start >= 0.9 * (normal[0].stop - normal[0].start)]
    left, taken = round(max(SECONDS * device.rate_hz, MIN_WINDOWS * window)), {}
    for index in np.random.default_rng(seed).permutation(len(longest)):
        if left > window:
            span = longest[index]
            taken[span.recording] = span._replace(stop=min(span.stop, span.start + left))
            left -= span.stop - span.start
    train, validation, _ = partition(replace(device, hostile=()), list(taken.values()), SHARES, window, assign_by_name)
    rest = [Span(index, taken[index].stop if index in taken else 0, stop) for index, _, stop in device.spans()]
    return Split(*(make_windows(device, spans, window) for spans in (train, validation, rest)))


def with_second_sensors(model: Scorer, parts: Split) -> dict[str, float]:
    """Return the accuracy on simulated sensors that are a little off, without calibration and with it.

    Each sensor is calibrated on one normal state of the validation part, which is not named unless it has to be.
    """
    assert model.card
    test, random, totals = parts.test, np.random.default_rng(0), defaultdict[str, float](float)
    step = test.data.converter_step
    unit = step or float(np.median(test.subsample(256).samples().std(axis=1)))
    known = {state.name for state in model.card.states}
    states = list(normal_states(parts.validation).items())
    count = round(max(SECONDS * test.data.rate_hz / test.tail, MIN_WINDOWS))
    for number in range(SENSORS):
        gain, offset = (random.uniform(-1, 1, 2) * (GAIN, OFFSET_STEPS * unit) + (1, 0)).tolist()

        def read(samples: Floats, gain: float = gain, offset: float = offset) -> Floats:
            moved = samples * gain + offset
            return np.asarray(np.round(moved / step) * step if step else moved, np.float32)

        name, state = states[number % len(states)]
        stretch, scale, shift = read(state[:count].samples()[:, -test.tail :]), 1.0, 0.0
        for names in ([], [name]) if name in known else ([],):
            try:
                scale, shift, _ = calibrate(model.card, [stretch], names)
                break
            except UserError:
                totals["refusals_per_sensor"] += 1
        raw = test.with_samples(read)
        corrected = raw.with_samples(Settings(scale=scale, offset=shift).corrected)
        for prefix, windows in ("uncalibrated_", raw), ("", corrected):
            for key, value in overall(evaluate(model, windows)).items():
                totals[prefix + key] += value
    return {name: total / SENSORS for name, total in totals.items()}
