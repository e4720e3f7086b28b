"""Keeps the pieces of a recording in a temporary file, to be gone through once."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile, gettempdir

from firmware_bridge import Recording, UserError

MEMORY_BYTES = 1 << 16  # Small files need no disk, and no file descriptor.


class Spool:
    """The file has no name, so nothing is left behind and nobody else can write what is unpickled."""

    def __init__(self) -> None:
        self._file, self._count = SpooledTemporaryFile(MEMORY_BYTES), 0  # noqa: SIM115

    def add(self, piece: Recording) -> None:
        """Append a piece."""
        try:
            pickle.dump(piece, self._file)
            self._file.flush()
        except OSError as error:
            with suppress(OSError):
                self._file.close()
            raise UserError(
                f"the samples of {piece.name} cannot wait in {gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with room for 4 bytes per sample"
            ) from None
        self._count += 1

    def __iter__(self) -> Iterator[Recording]:
        with self._file:
            self._file.seek(0)
            yield from (pickle.load(self._file) for _ in range(self._count))
