"""Blocks of simulated samples, and the events that they give."""

from functools import cache

import msgspec
import numpy as np

from export.to_onnx.build import build
from firmware_bridge import Recording
from firmware_bridge.simulation.devices import simulate_script
from firmware_bridge.stream import Block
from runtime import Model, events, load
from runtime.model import DEMO
from runtime.watch import Watch
from tests.support import dataset
from train.models.fit import fit, prepare

demo = cache(lambda: load(DEMO))


@cache
def guard():
    """`baseline`, learnt from two minutes of the simulated router, and marked as a model of a real device."""
    recording = Recording("router", story(("service", 120), seed=0), 5000.0, "W", labels=((0, "normal"),))
    split = prepare(dataset(recording, hostile=()), 7500, normal_only=True)
    return build(fit("baseline", split, 42), split)


def with_card(**changes):
    return Model(msgspec.structs.replace(demo().card, **changes), demo().engine, "changed")


def story(*script, seed=3):
    return np.concatenate([each.samples for each in simulate_script("router", script, seed)])


def block(samples, source="plug", rate_hz=5000.0, unit="W", simulated=True):
    return Block(source, np.asarray(samples, np.float32), rate_hz, unit, simulated)


def watched(*items, model=None, kind=events.Event, **options):
    watch = Watch(model or demo(), **options)
    return [event for item in items for event in watch.feed([item]) if isinstance(event, kind)]


def labels(found):
    return [event.label for event in found if isinstance(event, events.Verdict)]
