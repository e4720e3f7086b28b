"""Runs training in a child process, so that the guard stays light and goes on meanwhile."""

import atexit
import sys
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE, Popen

import msgspec
from msgspec import Struct

from firmware_bridge import UserError
from runtime.engines.onnxruntime_import import check_importable
from runtime.guard.folder import DeviceFolder
from runtime.history.database import ATTACK, NORMAL, UNREVIEWED, Database, open_history
from runtime.model_file import read_model_file


class Refit(Struct):
    """What `python -m export.refit` reads on stdin. Recordings are given by the id of their alarm."""

    model: str  # The original.
    current: str  # That, or its latest update.
    out: str
    normal: dict[int, str]
    attacks: dict[int, str]


def can_train() -> bool:
    """Tell whether the `fit` extra is installed."""
    return all(map(find_spec, ("sklearn", "skl2onnx", "onnxscript")))


def check_can_train() -> None:
    """Raise `UserError` unless models can be fitted here."""
    if not can_train():
        raise UserError('fitting a model needs more packages; in the powerrt folder, run: pip install ".[fit]"')
    check_importable()


def fit_baseline(folder: DeviceFolder, false_alarms: float) -> list[str]:
    """Fit `baseline` on a device's recordings, as its learnt model. Return what export says that a user must know."""
    options = "--model", "baseline", "--data", folder.recordings.name, "--false-alarms", str(false_alarms)
    report = _run(folder.path, "export", *options, "--out", folder.learnt.name)
    (folder.path / "learnt.txt").write_text(report, "utf-8")
    lines = (line.split(maxsplit=1) for line in report.splitlines() if line.startswith(("sees", "note", "warning")))
    return [text for _, text in lines if "was held out, so" not in text]


def update_model(home: Path, name: str, original: Path) -> str:
    """Fit a device's model again with its reviewed alarms, and return what came of it. A guard then swaps it in."""
    folder = DeviceFolder(home, name)
    with open_history(home) as database:
        reviewed = [row for row in database.alarms(name) if row.review != UNREVIEWED and row.lead_in_s is not None]
    kept = {row: path for row in reviewed if row.recording and (path := home.absolute() / row.recording).exists()}
    if lost := [row.id for row in reviewed if row.review == ATTACK and row not in kept]:
        raise UserError(
            f"the old model stays, as the samples of alarm {lost[0]} are gone, and so that attack cannot be checked; "
            f"to do without it, run: powerrt review {lost[0]} none"
        )
    digest = read_model_file(original).digest
    updates = folder.updates(digest)
    if not (kept or updates):
        raise UserError(f"no alarm of {name} with samples is reviewed; mark one with: powerrt review ID normal")
    check_can_train()
    normal, attacks = ({row.id or 0: str(kept[row]) for row in kept if row.review == each} for each in (NORMAL, ATTACK))
    files = original, [original, *updates][-1], folder.next_update(digest)
    model, current, out = (str(each.absolute()) for each in files)
    job = Refit(model, current, out, normal, attacks)
    # The runs that know a model's training data lie where it was exported.
    outcome = _run(folder.path if original == folder.learnt else home, "export.refit", stdin=msgspec.json.encode(job))
    unused = ", ".join(str(row.id) for row in reviewed if row not in kept)
    return outcome.strip() + (f"; the samples of alarm {unused} are gone, and played no part" if unused else "")


def original_model(home: Path, name: str) -> Path:
    """Return the model that a device was given or has learnt."""
    with open_history(home) as database:
        model = known_model(database, name)
    if not (model and model.exists()):
        raise UserError(
            f"{name} has no model{f', as {model} is gone' if model else ' yet'}; let powerrt guard it first"
        )
    return model


def known_model(database: Database, name: str) -> Path | None:
    """Return the model that the history has for a device, or raise `UserError` if it has no such device."""
    if name not in (models := database.models()):
        raise UserError(f"no guarded device is called {name!r}; choose from {', '.join(models) or 'none so far'}")
    return models[name]


def _run(folder: Path, module: str, *options: str, stdin: bytes = b"") -> str:
    """Return the child's stdout, or raise its last line of stderr."""
    command = [sys.executable, "-m", module, *options]
    with Popen(command, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE) as child:
        atexit.register(child.kill)
        stdout, stderr = (each.decode(errors="replace") for each in child.communicate(stdin))
        atexit.unregister(child.kill)
    if child.returncode:
        last = (stderr.strip().splitlines() or [f"training ended with status {child.returncode}"])[-1]
        raise UserError(last.removeprefix("error: "))
    return stdout
