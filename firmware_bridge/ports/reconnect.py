"""Keeps one port open, reconnecting whenever it is lost."""

import re
import threading

from serial.tools.list_ports import comports
from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge import Settings, UserError
from firmware_bridge.ports.connection import Connection
from firmware_bridge.ports.discovery import find_again, usb_device, usb_id
from firmware_bridge.ports.serial_transport import DISCONNECTS, PSEUDO_TERMINALS, SerialTransport, Transport
from firmware_bridge.protocols import DEFAULT_PROTOCOL, PROTOCOLS, Protocol, choose_protocol, protocol_named
from firmware_bridge.protocols.lines import MessageDecoder
from firmware_bridge.stream import Batch, Block

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 5.0
# A password may hold any character, and the scheme may be mistyped or missing. A path may hold "@" and ":" too.
LOGIN = re.compile(r"^(?![/.\\])(?=.*:.*@)(\w+(?::?//|:/))?.*@", re.DOTALL)
NO_PORT_NUMBER = re.compile(r"^(mqtts?://[^/:\[]*:)(?!\d*(?:/|$)).*", re.DOTALL | re.IGNORECASE)


def public_name(port: str) -> str:
    """Return `port` without any login. This is the `source` of its blocks and gaps, and is safe to show."""
    return NO_PORT_NUMBER.sub(r"\1...", LOGIN.sub(r"\1", port))  # A password whose "@" is missing is hidden too.


class ReconnectingPort:
    """This port replaces its connection whenever that is lost, retrying in a background thread."""

    def __init__(self, port: str, settings: Settings) -> None:
        self.name = public_name(port)
        self.connection: Connection | None = None
        self.error: UserError | None = None  # Why the last attempt to open it failed.
        self.mistake: UserError | None = None  # Why its output cannot be used, if it has never given a sample.
        self._delivered = False
        self._port, self._settings = port, settings
        self._stated_protocol = protocol_named(settings.protocol) if settings.protocol else None
        self._usb: ListPortInfo | None = None
        self._rate_hz: float | None = None
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def open(self) -> None:
        """Try once to open the port, which may take seconds, and set `connection` or `error`."""
        transport = None
        try:
            transport, protocol = self._open_transport()
            connection = Connection(transport, self.name, self._settings, protocol, self._rate_hz)
            with self._lock:
                if not self._closed.is_set():
                    self.connection, self.error, transport = connection, None, None
        except UserError as error:
            self.error = error
        except DISCONNECTS as error:
            self.error = UserError(f"{self.name} closed as soon as it was opened ({error}); check the connection")
        if transport:
            transport.close()

    def reopen_later(self) -> None:
        """Keep trying to open the port in the background, with growing pauses.

        A pseudo-terminal is not reopened, because its number passes to the next terminal window.
        """
        if not self._port.startswith(PSEUDO_TERMINALS):
            threading.Thread(target=self._keep_trying, daemon=True).start()

    def step(self, now: float, decode: bool) -> tuple[Batch, int]:
        """Read the port if a read is due, and decode if asked to. Return the batch and the number of bytes read."""
        if not (connection := self.connection):
            return [], 0
        batch: Batch = []
        size = 0
        try:
            if decode or now >= connection.due:
                size = connection.drain(now)
            if decode:
                batch += connection.decode(now)
                batch += connection.send_commands(now)
        except DISCONNECTS:
            batch += connection.end(now, "disconnected")
            self.connection, self._rate_hz = None, connection.rate_tracker.rate_hz or self._rate_hz
            if connection.rate_tracker.started:  # A port that closes as soon as it opens keeps its long pauses.
                self._retry_seconds = FIRST_RETRY_SECONDS
            self.reopen_later()
        self._delivered = self._delivered or any(isinstance(item, Block) for item in batch)
        self.mistake = None if self._delivered else connection.error
        return batch, size

    @property
    def faster_than_real_time(self) -> bool:
        """Tell whether the source is a fast replay, which loses nothing if it is left unread."""
        return connection.rate_tracker.faster_than_real_time if (connection := self.connection) else False

    def close(self) -> None:
        """Close the port for good."""
        with self._lock:
            self._closed.set()
            connection, self.connection = self.connection, None
        if connection:
            connection.close()

    def _keep_trying(self) -> None:
        while not self._closed.wait(self._retry_seconds):
            self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)
            self.open()
            if not self.error:
                return

    def _open_transport(self) -> tuple[Transport, Protocol | None]:
        """Open the transport, and return it with its protocol, or with None if that has to be detected.

        A USB port is looked up again, because its old name may now belong to another device.
        """
        default = PROTOCOLS[DEFAULT_PROTOCOL]
        if self._port.lower().startswith(("mqtt://", "mqtts://")):
            from firmware_bridge.ports.plugs.mqtt_transport import MqttTransport

            return MqttTransport(self._port, self.name), default._replace(decoder=MessageDecoder)
        port = find_again(self._usb, comports()) if self._usb else self.name  # pyserial has no use for a login.
        if port is None:
            raise UserError(f"{self.name} is unplugged")
        self._usb = usb_device(port) or self._usb
        protocol = choose_protocol(self._stated_protocol, usb_id(self._usb), self._settings.supply, self.name)
        usual = protocol or default
        return SerialTransport(port, self._settings.baud or usual.baud, usual.parity, self._settings.dtr), protocol
