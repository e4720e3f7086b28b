"""Writes files so that they appear whole or not at all."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomic(path: Path, content: bytes | dict[str, bytes]) -> None:
    """Write a file, or a new folder of files, beside its place and then move it there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        files = {draft / n: data for n, data in content.items()} if isinstance(content, dict) else {draft: content}
        for file, data in files.items():
            file.parent.mkdir(exist_ok=True)
            with file.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)


def numbered(path: Path) -> Iterator[Path]:
    """Yield `path`, and then the same with -2, -3 and so on after its name, for an output that must replace nothing."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in count(2))
