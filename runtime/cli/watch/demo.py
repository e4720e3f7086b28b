"""Simulated devices, played through real pseudo-terminals."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from firmware_bridge import Settings, stream
from firmware_bridge.ports import open_ports
from runtime.guard.config import DeviceConfig
from runtime.guard.training import can_train
from runtime.model import DEMO

DEMO_SCRIPT = (("service", 7.5), ("flood", 9), ("service", 10.5))
DEMO_SPEED = 2
LEARN_SECONDS = 60
# What each device does at first, and then over and over. The camera learns only its idle state, so its work alarms.
STORIES = {
    "router": ([("service", 15)], [("flood", 12), ("service", 240)]),
    "camera": ([("idle", 90)], [("service", 24), ("idle", 60), ("flood", 12), ("idle", 90)]),
    "voice_assistant": ([], [("idle", 45), ("service", 18)]),
}


@contextmanager
def open_demo() -> Iterator[tuple[str, Iterator[stream.Batch]]]:
    """Play the simulator through a real pseudo-terminal, and give its name and its batches."""
    from firmware_bridge.simulation.devices import simulate_script
    from firmware_bridge.simulation.virtual_plug import VirtualPlug

    def until_played(batches: Iterator[stream.Batch]) -> Iterator[stream.Batch]:
        for batch in batches:
            if plug.finished.is_set() and not any(isinstance(item, stream.Block) for item in batch):
                return
            yield batch

    with (
        VirtualPlug(simulate_script("router", DEMO_SCRIPT, seed=0), speed=DEMO_SPEED) as plug,
        open_ports([plug.path], Settings()) as batches,
    ):
        yield plug.path, until_played(batches)


@contextmanager
def open_demo_home() -> Iterator[tuple[list[DeviceConfig], Path]]:
    """Play three devices without end, and give them with a temporary folder for their history."""
    from firmware_bridge.simulation.devices import simulate_script
    from firmware_bridge.simulation.virtual_plug import VirtualPlug

    with ExitStack() as stack:
        devices = []
        for name, (start, repeated) in STORIES.items():
            recordings = simulate_script(name, chain(start, cycle(repeated)), seed=0)
            plug = stack.enter_context(VirtualPlug(recordings, "framed", DEMO_SPEED))
            device = DeviceConfig(name, plug.path, Settings())
            learns = name == "camera" and can_train()
            devices.append(device._replace(learn_seconds=LEARN_SECONDS) if learns else device._replace(model=DEMO))
        yield devices, Path(stack.enter_context(TemporaryDirectory(prefix="powerrt-demo-")))
