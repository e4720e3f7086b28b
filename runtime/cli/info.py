"""`powerrt info`."""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument

from firmware_bridge.cli import Json
from firmware_bridge.text import printable, valid_unicode
from runtime.card import Card
from runtime.model_file import read_model_file


def info_command(file: Annotated[Path, Argument(metavar="FILE", help="A model file.")], json: Json = False) -> None:
    """Show what a model file takes and gives, where it comes from, and how it alarms."""
    model = read_model_file(file)
    if json:
        about = {"file": valid_unicode(file), "bytes": len(model.content), "digest": model.digest}
        print(msgspec.json.encode(about | msgspec.to_builtins(model.card)).decode())
        return
    lines = [("file", f"{file}, {len(model.content) / 1e3:,.1f} kB, digest {model.digest}"), *_lines(model.card)]
    print("\n".join(printable(f"{name:<11}{text}") for name, text in lines))


def _lines(card: Card) -> list[tuple[str, str]]:
    origin, alarm, seen, unit = card.trained_on, card.alarm, card.training_range, f" {card.unit}" if card.unit else ""
    assert alarm
    training = "unknown: it was made elsewhere" if origin.adopted else f"{origin.windows:,} windows, seed {origin.seed}"
    timing = f"{card.window / card.rate_hz:.3g} s, with a verdict every {card.default_hop / card.rate_hz:.3g} s"
    budget = (
        f"{alarm.false_alarms_per_day:g} false per day, from {alarm.normal_seconds / 60:.1f} minutes of normal data"
    )
    lines = [
        ("model", "; ".join(filter(None, [card.describe(), card.compression]))),
        (
            "target",
            f"{card.target}, in format {card.format}" + (", with a 16-bit window" if card.window_bits == 16 else ""),
        ),
        ("input", f"{card.window} samples in {card.unit or 'no stated unit'}: {timing}"),
        ("classes", ", ".join(f"{name} (hostile)" if name in card.hostile else name for name in card.classes)),
        ("training", training + (f", {origin.epochs} epochs" if origin.epochs else "")),
        ("accuracy", ", ".join(f"{share:.1%} on the {part} part" for part, share in card.accuracy.items())),
        (
            "familiar",
            "levels of {:.4g} to {:.4g}{unit}, deviations of {:.3g} to {:.3g}{unit}".format(
                *seen.level, *seen.std, unit=unit
            ),
        ),
        ("normal", ", ".join(state.name for state in card.states)),
        ("alarms", f"threshold {alarm.threshold:.1f}, set for {budget}"),
        *(("layers", text) for text in card.layers_by_precision()),
        *(("note", note) for note in card.notes),
    ]
    return [(name, text) for name, text in lines if text]
