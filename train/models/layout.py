"""Chooses the window, its tail and the hop that suit a model and the rate of the data."""

from dataclasses import replace

from firmware_bridge import UserError
from train.data import Dataset
from train.data.splits import split
from train.features.plug import TAIL_SECONDS, WINDOW_SECONDS, samples_per_second
from train.models import ModelSpec
from train.models.fit import check_enough, for_model

HOPS_PER_TAIL = 3


def lay_out(data: Dataset, spec: ModelSpec | None, window: int | None) -> Dataset:
    """Return `data` with the layout for a model, around the user's `window` if there is one.

    On a slow plug, windows overlap, since an attack may last only two of them. A model that can use them also gets
    the minutes before each tail, if the recordings are long enough for that.
    """
    is_table = data.window and not data.tail
    usual = replace(data, window=window or data.default_window)
    if is_table or not data.is_slow:
        return usual
    if not (spec and spec.on_slow_plugs):
        return _with_tail(usual, data.tail or usual.default_window)
    tail = TAIL_SECONDS * samples_per_second(data.rate_hz)
    wanted = [window] if window else [tail * WINDOW_SECONDS // TAIL_SECONDS, tail]
    layouts = (_with_tail(replace(data, window=length), tail) for length in wanted)
    return next((each for each in layouts if _has_room(each, spec.normal_only)), _with_tail(usual, tail))


def _with_tail(data: Dataset, tail: int) -> Dataset:
    tail = min(tail, data.default_window)
    return replace(data, tail=tail, hop=data.hop or tail // HOPS_PER_TAIL)


def _has_room(data: Dataset, normal_only: bool) -> bool:
    """Tell whether the split is enough to fit on, and leaves out no class and few samples."""
    try:
        check_enough(parts := for_model(split(data, data.default_window), normal_only), normal_only)
    except UserError:
        return False
    used = {index for part in parts for index in part.recordings.tolist()}
    sizes = [len(each.samples) for each in data.recordings]
    has_each_class = normal_only or len(set(parts.validation.labels)) == len(data.classes)
    return has_each_class and sum(sizes[index] for index in used) >= 0.9 * sum(sizes)
