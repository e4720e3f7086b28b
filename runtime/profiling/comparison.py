"""Pairs this machine's profiles with those that `powerrt bench --json` wrote on another."""

from pathlib import Path, PureWindowsPath

import charset_normalizer
import msgspec

from firmware_bridge import UserError
from runtime.profiling.profile import Profile

MAX_BYTES = 10_000_000


def read_profiles(path: Path) -> list[Profile]:
    """Read objects one after another, or a list of them."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES / 1e6:g} MB; give --compare the output of: powerrt bench --json")
    try:
        text = charset_normalizer.from_path(path).best()
        documents = msgspec.json.Decoder(Profile | list[Profile]).decode_lines(str(text))
        if profiles := [each for found in documents for each in (found if isinstance(found, list) else [found])]:
            return profiles
        cause = "it is empty"
    except msgspec.DecodeError as error:
        cause = str(error)
    raise UserError(f"{path} holds no results ({cause}); make it on the other machine with: powerrt bench --json")


def counterpart(profile: Profile, others: list[Profile]) -> Profile | None:
    """Return the other machine's row for the same bytes, or else for the same name. The same target is preferred."""
    same = [each for each in others if each.digest == profile.digest]
    same = same or [each for each in others if PureWindowsPath(each.file).name == Path(profile.file).name]
    return min(same, key=lambda each: each.target != profile.target, default=None)
