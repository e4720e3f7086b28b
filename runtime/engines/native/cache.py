"""Compiled programs, kept in a folder that only this user can write. Whatever is doubtful is simply compiled again.

For a graph that the engine cannot run, the name of the feature that it lacks is kept in place of a program.
"""

import hashlib
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import llvmlite
import msgspec
import numpy as np

from runtime.engines import Unsuitable
from runtime.engines.native.program import Program

CPU_INFO = Path("/proc/cpuinfo")
CPU_FIELDS = {"vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"}
MAX_ENTRIES = 256
DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Name the folder, by the XDG convention."""
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (root if root.is_absolute() else Path.home() / ".cache") / "powerrt" / "native"


def cached_program(content: bytes, device: object, compile_it: Callable[[], Program | str]) -> Program:
    """Return the program of a model file for `device`, from the cache or else from `compile_it`."""
    key = cache_key(content, device)
    if not (program := read_program(key)):
        write_program(key, program := compile_it())
    if isinstance(program, str):
        raise Unsuitable(f"the native engine does not support {program}")
    return program


def cache_key(content: bytes, device: object) -> str:
    """Digest all that the machine code depends on: the model file, the kernels, LLVM and the device's description."""
    kernels = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return hashlib.sha256(msgspec.msgpack.encode([content, kernels, llvmlite.__version__, device])).hexdigest()


def read_program(key: str) -> Program | str | None:
    """Return the program stored under `key`, unless it is missing, damaged or not this user's own."""
    try:
        with _private_folder() as folder, open(key, "rb", opener=partial(_open, folder)) as file:
            _check_private(file.fileno())
            checksum, payload = file.read(DIGEST_BYTES), file.read()
    except OSError:
        return None
    return msgspec.msgpack.decode(payload, type=Program | str) if checksum == _checksum(key, payload) else None


def write_program(key: str, program: Program | str) -> None:
    """Store `program` whole or not at all, and drop the oldest entries. If that fails, say so and go on."""
    payload, draft = msgspec.msgpack.encode(program), f"draft-{secrets.token_hex(8)}"
    try:
        with _private_folder() as folder:
            try:
                with open(draft, "xb", opener=partial(_open, folder)) as file:
                    file.write(_checksum(key, payload) + payload)
                os.replace(draft, key, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
            with suppress(FileNotFoundError), os.scandir(folder) as entries:  # Another process may tidy up too.
                for entry in sorted(entries, key=lambda each: each.stat().st_mtime_ns)[:-MAX_ENTRIES]:
                    os.unlink(entry.name, dir_fd=folder)
    except OSError as error:
        logging.warning("the machine code is not kept (%s); point XDG_CACHE_HOME at a folder of your own", error)


def describe_processor() -> list[object]:
    """NumPy asks the processor itself, and so sees through an emulator. Linux gives the model and all its features."""
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    described = {line for line in lines if line.partition(":")[0].strip() in CPU_FIELDS}
    return [np.show_config("dicts").get("SIMD Extensions"), sorted(described)]


@contextmanager
def _private_folder() -> Iterator[int]:
    """Entries are opened through this descriptor, so the folder cannot be swapped after it has been checked."""
    try:
        path = cache_folder()
    except RuntimeError as error:  # the user has no home
        raise FileNotFoundError from error
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        _check_private(folder)
        yield folder
    finally:
        os.close(folder)


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)


def _check_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError("the cache is not private")


def _checksum(key: str, payload: bytes) -> bytes:
    """It covers the key, so that an entry is not taken for another under a wrong name."""
    return hashlib.sha256(key.encode() + payload).digest()
