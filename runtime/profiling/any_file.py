"""Reads any ONNX classifier of windows for timing. One with no card gets a stand-in, which never guards."""

import math
from pathlib import Path

from msgspec.structs import replace

from firmware_bridge import UserError
from firmware_bridge.text import first_line, valid_unicode
from runtime.card import Card, KnownAnswer, Origin, TrainingRange
from runtime.model_file import ModelFile, NoCard, read_model_file

UNKNOWN = "unknown"
TOLERANCE = 0.05  # Of the largest score.


def read_any_file(path: Path) -> ModelFile:
    """Read a powerrt model, or any ONNX file from float32 [batch, window] to [batch, classes]."""
    try:
        return read_model_file(path)
    except NoCard:
        return ModelFile(path, content := path.read_bytes(), _stand_in(path, content))


def _stand_in(path: Path, content: bytes) -> Card:
    """ONNX Runtime gives the known answers, so another engine is timed only if it computes the same."""
    from runtime.engines.onnxruntime_cpu import answers_output, open_session

    known = KnownAnswer(seed=0, level=1.0, std=0.1)
    try:
        session = open_session(content)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = first_line(error)
        raise UserError(f"ONNX Runtime cannot open {path} ({cause}); save it as one file, with its weights") from None
    inputs = session.get_inputs()
    batch, *lengths = (length if isinstance(length, int) else 0 for length in (inputs and inputs[0].shape) or [0, 0])
    described, window = " and ".join(f"{each.type} {each.shape}" for each in inputs), math.prod(lengths)
    if len(inputs) > 1 or window != max(lengths, default=0) or window == 1:
        raise UserError(f"{path} takes {described}; it must map float [batch, window] to [batch, classes]")
    is_wrapped = any(each.type.startswith("seq") for each in session.get_outputs())
    obstacles = {
        f"a fixed batch of {batch}": batch > 1,
        "no fixed window": not window,
        "its scores in dictionaries": is_wrapped,
    }
    if any(obstacles.values()):
        adopt = "adopt it first, with: python -m export --model FILE.onnx --data SOURCE"
        raise UserError(
            f"{path} has {max(obstacles, key=obstacles.__getitem__)}, so one window cannot be timed; {adopt}"
        )
    try:
        (scores,) = session.run([answers_output(session)], {inputs[0].name: known.window(window).reshape(1, *lengths)})
        answer = scores.reshape(1, scores.shape[1])[0].tolist()
    except Exception as error:
        raise UserError(f"{path} does not map float [1, {window}] to [1, classes] ({first_line(error)})") from None
    return Card(
        model=valid_unicode(path.name),
        classes=tuple(map(str, range(len(answer)))),
        hostile=(),
        window=window,
        tail=window,
        rate_hz=math.nan,
        unit=None,
        trained_on=Origin(UNKNOWN, "", False, 0, 0, adopted=True),
        training_range=TrainingRange((0, 0), (0, 0), 0),
        precision=UNKNOWN,
        known_answers=(replace(known, probabilities=tuple(answer)),),
        tolerance=TOLERANCE * max(1, *map(abs, answer)),
        is_foreign=True,
    )
