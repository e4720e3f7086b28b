"""Files appear whole or not at all."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomic(path: Path, content: bytes | dict[str, bytes]) -> None:
    """Write a file, or a new folder of files, beside its place and then move it there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        files = (
            {draft: content} if isinstance(content, bytes) else {draft / name: each for name, each in content.items()}
        )
        for file, data in files.items():
            file.parent.mkdir(exist_ok=True)
            with file.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)
