"""Reads bytes from serial ports and pyserial URLs, and explains why one cannot be opened."""

import errno
import os
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import serial

from firmware_bridge import UserError

if sys.platform == "win32":
    DISCONNECTS: tuple[type[Exception], ...] = (OSError,)
else:
    import fcntl
    import grp
    import termios

    DISCONNECTS = (OSError, termios.error)  # SerialException is an OSError.

PSEUDO_TERMINALS = ("/dev/pts/", "/dev/ttys")  # on Linux and on macOS
MAX_READ_BYTES = 1 << 18  # The limit keeps a flood on one port from starving the others.
TTY_BUFFER_BYTES = 4095  # One read of a Linux terminal gives at most this.
MODEM_MANAGER_SECONDS = 15  # ModemManager may hold a new ttyACM port this long.

IN_USE = (errno.EBUSY, errno.EAGAIN)


class PortInUse(UserError):
    """Another program has the port."""


class Transport(ABC):
    """A transport carries bytes to and from a monitor.

    `first_sample_timeout` is the time to wait for a first sample, in seconds. `opens_midstream` says that the first
    bytes may come from the middle of a line or frame. `on_change` says whether readings come only when they change, and
    is None if that remains to be seen.
    """

    first_sample_timeout: float
    opens_midstream = True
    on_change: bool | None = False

    @abstractmethod
    def read(self) -> bytes:
        """Return what has arrived, without waiting. An error in DISCONNECTS means that the connection is lost."""

    def read_timed(self, now: float) -> list[tuple[float, bytes]]:
        """Do as `read` does, but give each part with the time of its arrival, as far as that is known."""
        return [(now, data)] if (data := self.read()) else []

    def write(self, data: bytes) -> None:  # noqa: B027
        """Send `data` to the monitor. A transport that only receives ignores it."""

    def set_speed(self, baud: int, parity: str) -> None:  # noqa: B027
        """Set the baud rate and the parity ("N" or "E"). A transport that has neither ignores them."""

    @abstractmethod
    def close(self) -> None:
        """Release the port."""


class SerialTransport(Transport):
    """This transport has exclusive use of a serial port, a pseudo-terminal or a pyserial URL."""

    first_sample_timeout = 5.0  # Opening the port reboots many boards.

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
            kind = PortInUse if getattr(error, "errno", None) in IN_USE else UserError
            raise kind(_explain(port, error)) from None
        if sys.platform == "win32":
            with suppress(AttributeError):
                self._serial.set_buffer_size(rx_size=MAX_READ_BYTES)
        elif self._is_device:  # pyserial's lock is only advisory. This one would outlive us on a pseudo-terminal.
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
            while len(data) < MAX_READ_BYTES:
                data += (chunk := self._serial.read(1 << 14))
                if len(chunk) < (1 if self._is_url else TTY_BUFFER_BYTES // 2):
                    break
        except DISCONNECTS:
            if not data:  # Otherwise the next read reports the error.
                raise
        return data

    def write(self, data: bytes) -> None:
        self._serial.write(data)

    def set_speed(self, baud: int, parity: str) -> None:
        """Set the baud rate and the parity. Linux refuses a parity on a pseudo-terminal, so it is left out there."""
        self._serial.apply_settings({"baudrate": baud, "parity": parity if self._is_device or self._is_url else "N"})

    def close(self) -> None:
        with suppress(*DISCONNECTS):
            self._serial.close()


def is_pseudo_terminal(port: str) -> bool:
    """Tell whether `port` is a pseudo-terminal, or a symbolic link to one."""
    return os.path.realpath(port).startswith(PSEUDO_TERMINALS)


def _explain(port: str, error: Exception) -> str:
    """Return the cause and the fix for a port that failed to open."""
    code = getattr(error, "errno", None)
    if code == errno.ENOENT:
        return f"there is no port {port}; plug the monitor in, and see `powerrt ports` for its name"
    if code in IN_USE:
        return f"{port} is in use by another program; close that one (`fuser -v {port}` names it)"
    if code in (errno.EACCES, errno.EPERM) and sys.platform != "win32":
        group = "dialout"
        with suppress(OSError, KeyError):
            group = grp.getgrgid(Path(port).stat().st_gid).gr_name
        return f"permission denied for {port}; join its group with `sudo usermod -aG {group} $USER`, and log in again"
    if "://" not in port and (Path(port).is_file() or Path(port).is_dir()):
        return f"{port} is not a serial port; to play a recording, use --replay"
    return f"cannot open {port} ({error}); check its name and the baud rate"
