"""Serial ports and pyserial URLs as sources of bytes: opening, finding again, and saying why not."""

import errno
import os
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import serial

from firmware_bridge.errors import UserError

if sys.platform == "win32":
    DISCONNECTS: tuple[type[Exception], ...] = (OSError,)
else:
    import fcntl
    import grp
    import termios

    DISCONNECTS = (OSError, termios.error)  # SerialException is an OSError

PSEUDO_TERMINALS = ("/dev/pts/", "/dev/ttys")  # on Linux and on macOS
MAX_DRAIN = 1 << 18  # bytes, so that a flood on one port cannot starve the rest
TTY_BUFFER = 4095  # what one read of a Linux terminal gives at most
MODEM_MANAGER_SECONDS = 15  # how long it may hold a new ttyACM port


class Transport(ABC):
    first_sample_timeout: float  # seconds to wait for a first sample
    opens_midstream = True

    @abstractmethod
    def read(self) -> bytes:
        """What has arrived, without waiting. An error in DISCONNECTS means that the link is gone."""

    def write(self, data: bytes) -> None:  # noqa: B027
        """Send `data` to the monitor. A transport that only receives ignores it."""

    def set_speed(self, baud: int, parity: str) -> None:  # noqa: B027
        """Set the baud rate and the parity ("N" or "E"). A transport that has neither ignores them."""

    @abstractmethod
    def close(self) -> None: ...


class SerialTransport(Transport):
    first_sample_timeout = 5.0  # opening the port reboots many boards

    def __init__(self, port: str, baud: int, parity: str, dtr: bool | None) -> None:
        self._is_device = "://" not in port and not is_pseudo_terminal(port)
        self._is_url = "://" in port
        try:
            self._serial = serial.serial_for_url(port, baud, timeout=0, exclusive=True, do_not_open=True)
            self._serial.write_timeout = None if port.startswith("rfc2217") else 0.1
            self._serial.dtr = self._serial.rts = dtr is not False
            self.set_speed(baud, parity)
            self._open(port)
        except (*DISCONNECTS, ValueError, OverflowError, TypeError) as error:
            raise UserError(_explain(port, error)) from None
        if sys.platform == "win32":
            with suppress(AttributeError):
                self._serial.set_buffer_size(rx_size=MAX_DRAIN)
        elif self._is_device:  # pyserial's lock is only advisory; on a pseudo-terminal, this one would outlive us
            fcntl.ioctl(self._serial.fileno(), termios.TIOCEXCL)

    def _open(self, port: str) -> None:
        deadline = time.monotonic() + (MODEM_MANAGER_SECONDS if "ttyACM" in os.path.realpath(port) else 0)
        while not self._serial.is_open:
            try:
                self._serial.open()
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def read(self) -> bytes:
        data = b""
        try:
            while len(data) < MAX_DRAIN:
                data += (chunk := self._serial.read(1 << 14))
                if len(chunk) < (1 if self._is_url else TTY_BUFFER // 2):
                    break
        except DISCONNECTS:
            if not data:  # otherwise the next read reports it
                raise
        return data

    def write(self, data: bytes) -> None:
        self._serial.write(data)

    def set_speed(self, baud: int, parity: str) -> None:
        # Linux refuses a parity setting on a pseudo-terminal.
        self._serial.apply_settings({"baudrate": baud, "parity": parity if self._is_device or self._is_url else "N"})

    def close(self) -> None:
        with suppress(*DISCONNECTS):
            self._serial.close()


def is_pseudo_terminal(port: str) -> bool:
    return os.path.realpath(port).startswith(PSEUDO_TERMINALS)


def _explain(port: str, error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.ENOENT:
        return f"there is no port {port}; plug the monitor in, and see `powerrt ports` for its name"
    if code in (errno.EBUSY, errno.EAGAIN):
        return f"{port} is in use by another program; close that one (`fuser -v {port}` names it)"
    if code in (errno.EACCES, errno.EPERM) and sys.platform != "win32":
        group = "dialout"
        with suppress(OSError, KeyError):
            group = grp.getgrgid(Path(port).stat().st_gid).gr_name
        return f"permission denied for {port}; join its group with `sudo usermod -aG {group} $USER`, and log in again"
    if "://" not in port and (Path(port).is_file() or Path(port).is_dir()):
        return f"{port} is not a serial port; to play a recording, use --replay"
    return f"cannot open {port} ({error}); check its name and the baud rate"
