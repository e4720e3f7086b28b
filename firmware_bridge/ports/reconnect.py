"""One port from opening to closing, through any number of reconnections."""

import re
import threading

from serial.tools.list_ports import comports
from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge.errors import UserError
from firmware_bridge.ports.connection import Connection
from firmware_bridge.ports.discovery import find_again, usb_device, usb_id
from firmware_bridge.ports.serial_transport import DISCONNECTS, PSEUDO_TERMINALS, SerialTransport, Transport
from firmware_bridge.protocols import DEFAULT_PROTOCOL, PROTOCOLS, Protocol, choose_protocol, protocol_named
from firmware_bridge.settings import Settings
from firmware_bridge.stream import Batch, Gap

RETRY_SECONDS = (0.5, 5.0)  # the first pause and the longest


class ReconnectingPort:
    def __init__(self, port: str, settings: Settings) -> None:
        self.name = re.sub(r"(?<=://)[^/]*@", "", port)  # less any password
        self.connection: Connection | None = None
        self.error: UserError | None = None  # why it last failed to open
        self.fatal_error: UserError | None = None  # why it will not be tried again
        self._port, self._settings = port, settings
        self._stated_protocol = protocol_named(settings.protocol) if settings.protocol else None
        self._usb: ListPortInfo | None = None
        self._rate_hz: float | None = None
        self._retry_seconds = RETRY_SECONDS[0]
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def open(self) -> None:
        """One attempt, which may take seconds. It sets `connection` or `error`."""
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
        # The number of a closed pseudo-terminal goes to the next terminal window, which must be left alone.
        if not self._port.startswith(PSEUDO_TERMINALS):
            threading.Thread(target=self._keep_trying, daemon=True).start()

    def step(self, now: float, decode: bool) -> tuple[Batch, int]:
        """Read the port if that is due, and decode if asked to. Also gives the bytes read."""
        if not (connection := self.connection):
            return [], 0
        batch: Batch = []
        try:
            try:
                size = connection.drain(now) if decode or now >= connection.due else 0
                if decode:
                    batch = connection.decode(now)
                    connection.send_commands(now)
                return batch, size
            except DISCONNECTS:
                batch += connection.end(now, "disconnected")
                self.connection, self._rate_hz = None, connection.rate_tracker.rate_hz or self._rate_hz
                if connection.rate_tracker.started:  # one that closes as soon as it opens is no reason to hurry
                    self._retry_seconds = RETRY_SECONDS[0]
                self.reopen_later()
        except UserError as error:
            self.close()
            self.fatal_error = UserError(f"{self.name}: {error}")
            batch.append(Gap(self.name, str(error), down=True))
        return batch, 0

    @property
    def faster_than_real_time(self) -> bool:
        return connection.rate_tracker.faster_than_real_time if (connection := self.connection) else False

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            connection, self.connection = self.connection, None
        if connection:
            connection.close()

    def _keep_trying(self) -> None:
        while not self._closed.wait(self._retry_seconds):
            self._retry_seconds = min(2 * self._retry_seconds, RETRY_SECONDS[1])
            self.open()
            if not self.error:
                return

    def _open_transport(self) -> tuple[Transport, Protocol | None]:
        default = PROTOCOLS[DEFAULT_PROTOCOL]
        if self._port.startswith(("mqtt://", "mqtts://")):
            from firmware_bridge.ports.mqtt_transport import MqttTransport

            return MqttTransport(self._port, self.name), default
        # The old name of a USB port may now belong to another device.
        port = find_again(self._usb, comports()) if self._usb else self._port
        if port is None:
            raise UserError(f"{self.name} is unplugged")
        self._usb = usb_device(port) or self._usb
        protocol = choose_protocol(self._stated_protocol, usb_id(self._usb), self._settings.supply, self.name)
        usual = protocol or default
        return SerialTransport(port, self._settings.baud or usual.baud, usual.parity, self._settings.dtr), protocol
