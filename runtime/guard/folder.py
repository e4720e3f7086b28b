"""A device's own folder: what it has learnt, and the updates of its model."""

import re
import zlib
from pathlib import Path

from firmware_bridge import UserError
from firmware_bridge.files import safe_name
from runtime.model_file import read_model_file

DEVICES = "devices"


class DeviceFolder:
    """An update belongs to the very file that it began from, so a newly exported model is never shadowed by one."""

    def __init__(self, home: Path, name: str) -> None:
        plain = safe_name(name)
        self.path = home / DEVICES / (plain if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}")
        self.recordings, self.learnt = self.path / "recordings", self.path / "learnt.onnx"

    def updates(self, digest: str) -> list[Path]:
        """Return the updates of the model with this digest, oldest first."""
        found = (re.fullmatch(rf"{digest}-(\d+)\.onnx", path.name) for path in self.path.glob("updates/*"))
        return [self.path / "updates" / match[0] for match in sorted(filter(None, found), key=lambda m: int(m[1]))]

    def next_update(self, digest: str) -> Path:
        """Name the file for one more update. Undone ones keep their numbers."""
        return self.path / "updates" / f"{digest}-{len(list(self.path.glob(f'updates/{digest}-*'))) + 1}.onnx"

    def undo(self, original: Path) -> Path:
        """Set the latest update aside, and return the model that is then in use."""
        if not (updates := self.updates(read_model_file(original).digest)):
            raise UserError("there is no update to undo")
        updates[-1].rename(updates[-1].with_suffix(".undone"))
        return [original, *updates][-2]
