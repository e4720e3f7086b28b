"""Serves metrics for Prometheus."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from math import nan

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from firmware_bridge import UserError
from runtime.card import ANOMALOUS, NORMAL
from runtime.events import (
    BLIND,
    GUARDED,
    SILENT,
    STATES,
    UNFAMILIAR,
    UNVALIDATED,
    Alarm,
    DeviceEvent,
    Event,
    Gap,
    Verdict,
)
from runtime.outputs import Send, listening_address
from runtime.watch import Watch
from runtime.watch.device import Device

LATENCY_BUCKETS = (25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 10e-3, 100e-3)


@contextmanager
def serve_metrics(watch: Watch, address: str) -> Iterator[Send]:
    """Serve on `address`, which is host:port, or a port alone for loopback only. Give the output that counts."""
    registry = CollectorRegistry()
    windows = Counter("powerrt_windows", "Verdicts", ["plug", "label"], registry=registry)
    latest = Gauge("powerrt_last_window_timestamp_seconds", "When the last verdict came", ["plug"], registry=registry)
    latency = Histogram("powerrt_latency_seconds", "Time of inference", buckets=LATENCY_BUCKETS, registry=registry)
    gaps = Counter("powerrt_gaps", "Breaks in the stream", ["plug"], registry=registry)
    lost = Counter("powerrt_lost_samples", "Samples lost, where countable", ["plug"], registry=registry)
    alarms = Counter("powerrt_alarms", "Alarms raised", ["plug", "reason"], registry=registry)
    active = Gauge("powerrt_alarm_active", "Alarms that have not cleared", ["plug"], registry=registry)
    states = Gauge("powerrt_state", "1 for the state that the device is in", ["plug", "state"], registry=registry)

    @cache
    def declare(device: Device) -> None:
        """Start each counter at 0. A series that first appears at 1 shows no increase."""
        card = device.model and device.model.card  # A device that is learning will get `baseline`.
        for label in (*(card.classes if card else (NORMAL, ANOMALOUS)), UNFAMILIAR, UNVALIDATED):
            windows.labels(device.name, label)
        for reason in (*(card.hostile if card else (ANOMALOUS,)), UNFAMILIAR, SILENT, BLIND):
            alarms.labels(device.name, reason)
        gaps.labels(device.name)
        lost.labels(device.name)
        # No open alarm is an all-clear only while the device is guarded.
        active.labels(device.name).set_function(
            lambda: len(device.open_alarms) or (0 if device.state == GUARDED else nan)
        )
        for state in STATES:
            states.labels(device.name, state).set_function(partial(lambda state: device.state == state, state))

    for device in watch.devices.values():
        declare(device)

    def send(event: Event) -> None:
        if isinstance(event, DeviceEvent):
            declare(watch.devices[event.source])
        if isinstance(event, Verdict):
            windows.labels(event.device, event.label).inc()
            latest.labels(event.device).set_to_current_time()
            latency.observe(event.latency_us / 1e6)
        elif isinstance(event, Gap):
            gaps.labels(event.device).inc()
            lost.labels(event.device).inc(event.lost or 0)
        elif isinstance(event, Alarm):
            alarms.labels(event.device, event.reason).inc()

    try:
        host, port = listening_address(address)
        server, thread = start_http_server(port, host, registry)
    except (ValueError, OSError) as error:
        raise UserError(f"cannot serve metrics on {address} ({error}); give a free port, or host:port") from None
    try:
        yield send
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
