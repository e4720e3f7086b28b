"""Publishes to MQTT, with Home Assistant's discovery and a last will. The client's own thread does the waiting."""

import re
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import msgspec
from paho.mqtt.client import Client

from firmware_bridge import UserError
from firmware_bridge.ports.mqtt_client import KEEPALIVE_SECONDS, PASSWORD_VARIABLE, Address, new_client, parse_address
from runtime.events import BLIND, GUARDED, LEARNING, Alarm, Clear, DeviceEvent, Event
from runtime.history.database import MAX_UNSENT
from runtime.history.keeper import Keeper
from runtime.history.outbox import Outbox
from runtime.watch import Watch
from runtime.watch.device import Device

CLOSE_SECONDS = 3
MEASUREMENT_SECONDS = 5  # The power and the evidence are published this often at most.
MAX_TEXT = 255  # Home Assistant takes no longer state.
ENTITIES: dict[str, tuple[str, dict[str, str]]] = {
    "alarm": ("binary_sensor", {"device_class": "problem"}),
    "verdict": ("sensor", {}),
    "state": ("sensor", {}),
    "power": ("sensor", {"device_class": "power", "unit_of_measurement": "W", "state_class": "measurement"}),
    "evidence": ("sensor", {"unit_of_measurement": "%", "state_class": "measurement"}),
    "explanation": ("sensor", {}),
}


@contextmanager
def publish_to(watch: Watch, url: str, keeper: Keeper | None = None) -> Iterator["Publisher"]:
    """Connect to the broker at `url` in the background, and give the output that publishes the watched devices.

    With a `keeper`, events are kept on the disk until the broker has them.
    """
    address = parse_address(url, "--mqtt")
    if address.password:
        raise UserError(f"other users can read a command line; move the password of --mqtt to {PASSWORD_VARIABLE}")
    with ExitStack() as stack:
        for device in watch.devices.values():
            _claim(stack, address, device.name)
        yield stack.enter_context(closing(Publisher(watch, address, Outbox(keeper))))


def _claim(stack: ExitStack, address: Address, name: str) -> None:
    """Refuse to overwrite what another powerrt on this host publishes. Linux frees the socket when a process dies."""
    if sys.platform == "linux":
        key = topic_level(f"{address.host} {address.port} {address.topic.strip('/')} {name}")
        try:
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0powerrt {key}")
        except OSError:
            raise UserError(
                f"another powerrt already publishes {name}; stop it, or give --mqtt another prefix"
            ) from None


def topic_level(name: str) -> str:
    """Turn any text into one plain level of a topic. A checksum keeps apart names that read alike."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[-40:]}-{zlib.crc32(name.encode()):08x}"


class Publisher:
    """An output. `tick` must also be called now and then."""

    def __init__(self, watch: Watch, address: Address, outbox: Outbox) -> None:
        self._watch, self._host, self._prefix = watch, socket.gethostname(), address.topic.strip("/") or "powerrt"
        names = [device.name for device in watch.devices.values()]
        self._status = f"{self._prefix}/{topic_level(' '.join([self._host, *names]))}/status"
        self._retained: dict[str, bytes] = {}  # Each connection sends these again, since a broker can lose them.
        self._topics: dict[str, str] = {}
        self._outbox, self._measurements_due, self._last_warning = outbox, 0.0, ""

        self._client = client = new_client(address, reconnect=True)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._warn("the broker is unreachable, or its certificate is not trusted")
        client.on_publish = lambda _client, _data, message_id, *_: outbox.acknowledged.append(message_id)
        client.max_queued_messages_set(MAX_UNSENT)
        client.reconnect_delay_set(1, 8)
        client.will_set(self._status, "offline", qos=1, retain=True)
        topics = {device.name: self._show_state(device) for device in watch.devices.values()}
        for key, name, payload in outbox.unsent(topics):
            outbox.expect(key, client.publish(f"{topics[name]}/event", payload, qos=1).mid)
        client.connect_async(address.host, address.port, KEEPALIVE_SECONDS)
        client.loop_start()

    def __call__(self, event: Event) -> None:
        """Publish what `event` changes, and the event itself if it is an alarm or a clear."""
        if isinstance(event, DeviceEvent):
            topic = self._show_state(self._watch.devices[event.source])
        if isinstance(event, Alarm | Clear):
            key = self._outbox.keep(event.device, payload := msgspec.json.encode(event))
            self._outbox.expect(key, self._client.publish(f"{topic}/event", payload, qos=1).mid)

    def tick(self) -> None:
        """Forget the events that have been delivered, and publish each device's power and evidence when it is time."""
        self._outbox.settle()
        if time.monotonic() < self._measurements_due:
            return
        for device in self._watch.devices.values():
            topic, block, verdict = self._show_state(device), device.block, device.verdict
            watts = block.level if block and block.unit == "W" and not device.down else None
            evidence = min(100 * verdict.evidence / verdict.threshold, 100) if verdict else None
            for name, value in ("power", watts), ("evidence", evidence):  # Home Assistant reads None as unknown.
                self._retain(f"{topic}/{name}", b"None" if value is None else b"%.4g" % value)
        self._measurements_due = time.monotonic() + MEASUREMENT_SECONDS

    def close(self) -> None:
        """Deliver what can be delivered in a few seconds, and say that we are offline."""
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._outbox.settle() and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(RuntimeError, ValueError):  # We are not connected, or the queue is full.
            self._client.publish(self._status, "offline", qos=1, retain=True).wait_for_publish(CLOSE_SECONDS)
        if self._outbox.settle():
            fate = "will be sent at the next start" if self._outbox.is_kept else "were not delivered"
            print(f"MQTT: the broker is still away; alarms since it left {fate}", file=sys.stderr)
        self._client.disconnect()
        self._client.loop_stop()

    def _show_state(self, device: Device) -> str:
        """Update a device's retained topics, and return their common start."""
        topic, state, verdict = self._topics.get(device.name) or self._announce(device), device.state, device.verdict
        self._retain(f"{topic}/state", state.encode())
        if state != LEARNING:  # Until then the broker keeps what it has, which may be an alarm from before a restart.
            self._retain(f"{topic}/alarm", b"ON" if device.open_alarms else b"OFF" if state == GUARDED else b"")
            explanation = "; ".join(alarm.explanation for alarm in device.open_alarms) or "no alarm"
            self._retain(f"{topic}/explanation", explanation[:MAX_TEXT].encode())
        if verdict or state != LEARNING:
            self._retain(f"{topic}/verdict", (verdict.label if verdict else BLIND).encode())
        return topic

    def _announce(self, device: Device) -> str:
        """Tell Home Assistant of a device. One with a name of its own keeps its topics on any host and port."""
        is_named = device.name != device.source
        plug = topic_level(f"{self._prefix if is_named else self._host} {device.name}")
        is_plain = re.fullmatch("[A-Za-z0-9_-]+", device.name)
        level = plug if not is_named else device.name if is_plain else topic_level(device.name)
        topic = self._topics[device.name] = f"{self._prefix}/{level}"
        described = {"identifiers": [f"powerrt-{plug}"], "name": device.name if is_named else f"powerrt {device.name}"}
        for name, (kind, extra) in ENTITIES.items():
            entity = {"name": name, "unique_id": f"powerrt-{plug}-{name}", "state_topic": f"{topic}/{name}"}
            config = entity | extra | {"availability_topic": self._status, "device": described}
            self._retain(f"homeassistant/{kind}/{plug}/{name}/config", msgspec.json.encode(config))
        return topic

    def _retain(self, topic: str, payload: bytes) -> None:
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._client.publish(topic, payload, retain=True)

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._warn(f"the broker refused us ({reason}); check the user name and {PASSWORD_VARIABLE}")
            return
        self._last_warning = ""
        client.publish(self._status, "online", retain=True)
        for topic in list(self._retained):
            client.publish(topic, self._retained[topic], retain=True)

    def _warn(self, cause: str) -> None:
        if cause != self._last_warning:
            self._last_warning = cause
            print(f"MQTT: {cause}; alarms will wait for it", file=sys.stderr)
