"""Reads a model file and its card, with no engine and without the `onnx` package."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from firmware_bridge import UserError
from runtime.card import METADATA_KEY, Card, read_card

GRAPH_FIELD, METADATA_FIELD = 7, 14  # The field numbers in ONNX's ModelProto.


class NoCard(UserError):
    """The file is ONNX, but powerrt did not write it."""


class ModelFile(NamedTuple):
    """The bytes of an ONNX file, and the card in its metadata."""

    path: Path
    content: bytes
    card: Card

    @property
    def digest(self) -> str:
        """A short hash of the file."""
        return hashlib.sha256(self.content).hexdigest()[:16]


def read_model_file(path: Path) -> ModelFile:
    """Read the file at `path`, or raise `UserError` if it is not a powerrt model."""
    if not path.is_file():
        raise UserError(f"no model file {path}; make one with: python -m export --int8")
    content = path.read_bytes()
    try:
        metadata = dict(map(_fields, _fields(content, METADATA_FIELD)))
        (_graph,) = _fields(content, GRAPH_FIELD)
    except (DecodeError, TypeError, ValueError):
        raise UserError(f"{path} is truncated, damaged or not an ONNX file; copy or export it again") from None
    if METADATA_KEY.encode() not in metadata:
        adopt = "python -m export --model FILE.onnx --data SOURCE"
        raise NoCard(f"{path} is not a powerrt model: it has no card; adopt it with: {adopt}")
    card = read_card(metadata[METADATA_KEY.encode()], path)
    if not card.known_answers:
        raise UserError(f"the card of {path} has no known answers to check it by; export it again")
    return ModelFile(path, content, card)


def _fields(message: bytes, number: int | None = None) -> list[Any]:
    """Return the raw fields of a protobuf message: those with this number, or all."""
    return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if number in (None, field.field_number)]
