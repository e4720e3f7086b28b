"""What all reports share: tables, one HTML file with its pictures inside, and a folder that replaces no other's."""

import base64
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec

from firmware_bridge import UserError
from firmware_bridge.files import safe_name
from runtime.atomic import numbered, write_atomic
from train.runs import locked

REPORTS, RESULTS = Path("reports"), "results.json"


class Table(NamedTuple):
    """A title, a header and rows of text."""

    title: str
    header: list[str]
    rows: list[list[str]]


def render(template: str, **values: object) -> bytes:
    """Fill one of this folder's templates. All text is escaped."""
    loader = jinja2.PackageLoader(__name__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(values).encode()


def write_report(name: str, files: dict[str, bytes], folder: Path | None) -> Path:
    """Write `files` into `folder`, or else into one under reports/ that is new or holds these very results."""
    if folder and folder.is_file():
        raise UserError(f"{folder} is a file; name a folder with --out")
    with locked("reports"):
        places = (each / RESULTS for each in numbered(REPORTS / safe_name(name)))
        folder = (
            folder or next(each for each in places if not each.exists() or each.read_bytes() == files[RESULTS]).parent
        )
        if (folder / RESULTS).exists() and _keys((folder / RESULTS).read_bytes()) != _keys(files[RESULTS]):
            raise UserError(f"{folder} holds results of another kind; name another folder with --out")
        for file, content in files.items():
            write_atomic(folder / file, content)
    return folder


def _keys(document: bytes) -> set[str]:
    try:
        return set(msgspec.json.decode(document, type=dict[str, msgspec.Raw]))
    except msgspec.DecodeError:
        return set()
