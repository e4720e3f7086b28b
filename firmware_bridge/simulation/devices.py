"""Simulated power draw of three IoT devices in the paper's four states. Nothing here was fitted to a real device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from firmware_bridge import Recording, UserError
from firmware_bridge.recording import Doubles

RATE_HZ = 5000
STATES = ("service", "reboot", "idle", "botnet")
ATTACKS = ("scan", "flood")  # The state "botnet" is one of these, chosen at random.
EPISODE_SECONDS = 9  # A script draws a new drift and workload this often.

Random = np.random.Generator


@dataclass(frozen=True)
class Device:
    """A device's draw is its idle power, noise, a periodic workload and bursts of radio traffic.

    The workload (routing, video frames or audio buffers) adds `work_w` for the fraction `duty` of each cycle. The radio
    adds `radio_w` while it sends a packet.
    """

    idle_w: float
    noise_w: float
    work_w: float
    work_hz: float
    duty: float
    radio_w: float
    bursts_hz: float


DEVICES = {
    "router": Device(idle_w=2.05, noise_w=0.035, work_w=0.16, work_hz=50, duty=0.3, radio_w=0.34, bursts_hz=4),
    "camera": Device(idle_w=1.85, noise_w=0.045, work_w=0.55, work_hz=25, duty=0.45, radio_w=0.26, bursts_hz=2),
    "voice_assistant": Device(idle_w=1.6, noise_w=0.03, work_w=0.3, work_hz=16, duty=0.6, radio_w=0.42, bursts_hz=1),
}


def simulate(device: str, state: str, seconds: float, seed: int) -> Recording:
    """Return a recording of `device` in `state`, in watts at 5 kHz. The same arguments give the same samples."""
    if device not in DEVICES:
        raise UserError(f"no simulated device {device!r}; choose from {', '.join(DEVICES)}")
    if state not in STATES + ATTACKS:
        raise UserError(f"no simulated state {state!r}; choose from {', '.join(STATES + ATTACKS)}")
    random = np.random.default_rng([seed, list(DEVICES).index(device), (STATES + ATTACKS).index(state)])
    time = np.arange(max(1, round(seconds * RATE_HZ))) / RATE_HZ
    watts = _measured(DEVICES[device], _load(DEVICES[device], state, time, random), time, random)
    label = "botnet" if state in ATTACKS else state
    return Recording(f"{device}/{state}/{seed}", watts.astype(np.float32), RATE_HZ, "W", (), ((0, label),), True)


def simulate_script(device: str, script: Iterable[tuple[str, float]], seed: int) -> Iterator[Recording]:
    """Yield short recordings that follow `script`, a series of (state, seconds). Seconds may be infinite."""
    seeds = np.random.default_rng(seed)
    for state, seconds in script:
        while seconds > 0:
            yield simulate(device, state, min(seconds, EPISODE_SECONDS), int(seeds.integers(1 << 20, 1 << 60)))
            seconds -= EPISODE_SECONDS


def _load(device: Device, state: str, time: Doubles, random: Random) -> Doubles:
    """Return the watts that `state` adds to the idle power."""
    if state == "reboot":
        return _boot(device, time, random)
    if state == "botnet":
        state = ATTACKS[random.integers(len(ATTACKS))]
    load = _housekeeping(device, time, random)
    if state == "service" or (state in ATTACKS and random.random() < 0.6):
        load += _service(device, time, random)
    if state == "scan":  # A scan sends rounds of short probes, and keeps the processor awake.
        rounds = _square(time, random.uniform(1.5, 4), random.uniform(0.5, 0.9), random)
        load += device.radio_w * rounds * _pulses(time, random.uniform(60, 200), 0.0008, random)
        load += random.uniform(0.01, 0.06)
    if state == "flood":  # A flood sends packets back to back.
        load += device.radio_w * _square(time, random.uniform(250, 600), random.uniform(0.4, 0.7), random)
        load += random.uniform(0.08, 0.2)
    return load


def _housekeeping(device: Device, time: Doubles, random: Random) -> Doubles:
    beacons = device.radio_w * _square(time, 1 / 0.1024, 0.02, random)
    return beacons + 0.03 * _square(time, 100, 0.06, random) + 0.18 * _pulses(time, 0.8, 0.03, random)


def _service(device: Device, time: Doubles, random: Random) -> Doubles:
    cycle = _square(time, device.work_hz * random.uniform(0.97, 1.03), device.duty * random.uniform(0.8, 1.2), random)
    work = device.work_w * random.uniform(0.6, 1.1) * cycle * (1 + 0.2 * _wander(time, 0.4, random))
    traffic = _pulses(time, device.bursts_hz, 0.08, random) * _pulses(time, 300, 0.0012, random)
    return work + device.radio_w * traffic


def _boot(device: Device, time: Doubles, random: Random) -> Doubles:
    """Return the load of a boot loop: boot loader, unpacking, start-up scripts and joining the network."""
    phases = [
        -0.08 + 0.05 * _square(time, 180, 0.5, random),
        0.65 + 0.12 * _square(time, 70, 0.7, random),
        0.15 + 0.45 * _pulses(time, 14, 0.04, random),
        0.1 + device.radio_w * _square(time, 8, 0.35, random),
    ]
    ends = np.cumsum(random.uniform(0.6, 2.2, len(phases)))
    return np.choose(np.searchsorted(ends, (time + random.uniform(0, ends[-1])) % ends[-1]), phases)


def _measured(device: Device, load: Doubles, time: Doubles, random: Random) -> Doubles:
    """Return what a sensor reports: the power smoothed by capacitors, with drift, noise and 1 mW steps."""
    decay = 0.55 ** np.arange(8)
    smoothed = np.convolve(load, decay / decay.sum())[: len(time)]
    drifted = (device.idle_w + smoothed) * random.uniform(0.98, 1.02) + random.uniform(-0.04, 0.04)
    noise = device.noise_w * random.uniform(0.85, 1.15) * random.standard_normal(len(time))
    return np.round(drifted + 0.01 * _wander(time, 2, random) + noise, 3)


def _square(time: Doubles, hertz: float, duty: float, random: Random) -> Doubles:
    turns = time * hertz + random.random()
    return (turns - np.floor(turns) < duty).astype(float)


def _pulses(time: Doubles, per_second: float, mean_seconds: float, random: Random) -> Doubles:
    count = random.poisson(per_second * len(time) / RATE_HZ)
    starts = random.integers(len(time), size=count)
    stops = starts + 1 + (random.gamma(4, mean_seconds / 4, count) * RATE_HZ).astype(int)
    edges = np.bincount(starts, minlength=len(time)) - np.bincount(stops, minlength=len(time))[: len(time)]
    return (np.cumsum(edges) > 0).astype(float)


def _wander(time: Doubles, seconds: float, random: Random) -> Doubles:
    knots = np.arange(0, time[-1] + 2 * seconds, seconds)
    return np.interp(time, knots, random.uniform(-1, 1, len(knots)))
