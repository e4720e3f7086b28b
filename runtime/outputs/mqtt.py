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
from paho.mqtt.client import Client, MQTTMessageInfo

from firmware_bridge import UserError
from firmware_bridge.ports.mqtt_client import KEEPALIVE_SECONDS, PASSWORD_VARIABLE, Address, new_client, parse_address
from runtime.events import BLIND, GUARDED, LEARNING, Alarm, Clear, DeviceEvent, Event
from runtime.outputs import Send
from runtime.watch import Watch

MAX_QUEUED = 10_000  # This many alarms and clears can wait out an outage.
CLOSE_SECONDS = 3
ENTITIES = {"alarm": ("binary_sensor", {"device_class": "problem"}), "verdict": ("sensor", {}), "state": ("sensor", {})}


@contextmanager
def publish_to(watch: Watch, url: str) -> Iterator[Send]:
    """Connect to the broker at `url` in the background, and give the output that publishes the watched devices."""
    address = parse_address(url, "--mqtt")
    if address.password:
        raise UserError(f"other users can read a command line; move the password of --mqtt to {PASSWORD_VARIABLE}")
    with ExitStack() as stack:
        for source in watch.devices:
            _claim(stack, address, source)
        yield stack.enter_context(closing(_Publisher(watch, address))).send


def _claim(stack: ExitStack, address: Address, source: str) -> None:
    """Refuse to overwrite what another powerrt on this host publishes. Linux frees the socket when a process dies."""
    if sys.platform == "linux":
        name = topic_level(f"{address.host} {address.port} {address.topic.strip('/')} {source}")
        try:
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0powerrt {name}")
        except OSError:
            raise UserError(
                f"another powerrt already publishes {source}; stop it, or give --mqtt another prefix"
            ) from None


def topic_level(name: str) -> str:
    """Turn any text into one plain level of a topic. A checksum keeps apart names that read alike."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[-40:]}-{zlib.crc32(name.encode()):08x}"


class _Publisher:
    def __init__(self, watch: Watch, address: Address) -> None:
        self._watch, self._host, self._prefix = watch, socket.gethostname(), address.topic.strip("/") or "powerrt"
        self._status = f"{self._prefix}/{topic_level(' '.join([self._host, *watch.devices]))}/status"
        self._retained: dict[str, bytes] = {}  # Each connection sends these again, since a broker can lose them.
        self._topics: dict[str, str] = {}
        self._last_event: MQTTMessageInfo | None = None
        self._last_warning = ""

        self._client = client = new_client(address, reconnect=True)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._warn("the broker is unreachable, or its certificate is not trusted")
        client.max_queued_messages_set(MAX_QUEUED)
        client.reconnect_delay_set(1, 8)
        client.will_set(self._status, "offline", qos=1, retain=True)
        for source in watch.devices:
            self._show_state(source)
        client.connect_async(address.host, address.port, KEEPALIVE_SECONDS)
        client.loop_start()

    def send(self, event: Event) -> None:
        if isinstance(event, DeviceEvent):
            topic = self._show_state(event.source)
        if isinstance(event, Alarm | Clear):
            stamped = msgspec.to_builtins(event) | {"time": time.time()}  # It may arrive much later.
            self._last_event = self._client.publish(f"{topic}/event", msgspec.json.encode(stamped), qos=1)

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._last_event and not self._client.is_connected() and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(RuntimeError, ValueError):  # We are not connected, or the queue is full.
            # Messages go in order, so once this one is acknowledged the others have been too.
            offline = self._client.publish(self._status, "offline", qos=1, retain=True)
            offline.wait_for_publish(CLOSE_SECONDS)
        if self._last_event and not self._client.is_connected():
            print("MQTT: the broker is still away; alarms since it left were not delivered", file=sys.stderr)
        self._client.disconnect()
        self._client.loop_stop()

    def _show_state(self, source: str) -> str:
        """Update a device's retained topics, and return their common start."""
        device, topic = self._watch.devices[source], self._topics.get(source) or self._announce(source)
        state, verdict = device.state, device.verdict
        self._retain(f"{topic}/state", state.encode())
        if state != LEARNING:  # Until then the broker keeps what it has, which may be an alarm from before a restart.
            self._retain(f"{topic}/alarm", b"ON" if device.open_alarms else b"OFF" if state == GUARDED else b"")
        if verdict or state != LEARNING:
            self._retain(f"{topic}/verdict", (verdict.label if verdict else BLIND).encode())
        return topic

    def _announce(self, source: str) -> str:
        plug = topic_level(f"{self._host} {source}")
        topic = self._topics[source] = f"{self._prefix}/{plug}"
        device = {"identifiers": [f"powerrt-{plug}"], "name": f"powerrt {source}"}
        for name, (kind, extra) in ENTITIES.items():
            entity = {"name": name, "unique_id": f"powerrt-{plug}-{name}", "state_topic": f"{topic}/{name}"}
            config = entity | extra | {"availability_topic": self._status, "device": device}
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
