"""Lists the files under a data folder."""

import os
from pathlib import Path


def files_under(root: Path) -> list[Path]:
    """Return every file that is not hidden, sorted. Links to folders are followed, except back to a folder above."""
    files = []
    for folder, subfolders, names in os.walk(root, onerror=_fail, followlinks=True):
        above = {each.resolve() for each in (Path(folder), *Path(folder).parents)}
        subfolders[:] = [name for name in subfolders if _is_shown(name) and Path(folder, name).resolve() not in above]
        files += [Path(folder, name) for name in names if _is_shown(name)]
    return sorted(files)


def is_note(file: Path) -> bool:
    """Tell whether `file` is prose that describes the data, such as README.txt."""
    return file.stem.lower() in ("readme", "license", "licence", "notes") and file.suffix.lower() in ("", ".txt", ".md")


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "~$", "__MACOSX"))


def _fail(error: OSError) -> None:
    raise error
