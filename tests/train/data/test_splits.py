from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.errors import UserError
from tests.support import dataset, noise
from train.benchmark.protocols import arrange, fold_of
from train.data.augmentation import dense_windows
from train.data.leakage import check_leakage, seen_in
from train.data.splits import split
from train.data.windows import make_windows
from train.models.fit import prepare


def samples_of(windows):
    return {(r, s + i) for r, s in zip(windows.recordings, windows.starts, strict=True) for i in range(windows.length)}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(10, 900), st.lists(st.integers(1, 899), max_size=4)), min_size=1, max_size=12),
    st.integers(16, 60),
    st.sampled_from(["by recording", "by time", "last fifth"]),
)
def test_no_sample_is_in_two_parts_or_two_sides_of_a_fold(shapes, window, how):
    recordings = []
    for index, (size, changes) in enumerate(shapes):
        firsts = sorted({0, *(change for change in changes if change < size)})
        labels = tuple((first, ("good", "bad")[(index + turn) % 2]) for turn, first in enumerate(firsts))
        recordings.append(replace(noise(str(index), "", size), labels=labels))
    parts = split(dataset(*recordings, split=how, hop=7, tail=16), window)
    for each in (parts, fold_of(parts, 2, 5)):
        train, validation, test = (samples_of(part.overlapping(200)) for part in each)
        assert not (train & validation or train & test or validation & test)
        check_leakage(*each)


def test_classes_with_many_recordings_split_by_recording_and_others_by_time():
    data = dataset(*(noise(f"good{n}", "good") for n in range(20)), noise("lone", "bad"))
    parts = split(data, 50)
    by_part = [set(part.recordings[part.labels == 1]) for part in parts]
    assert sum(map(len, by_part)) == len(set.union(*by_part)) == 20 and len(by_part[0]) > 10 and all(by_part)
    train, validation, test = (part.starts[part.labels == 0] for part in parts)
    assert train.max() + 2 * 50 <= validation.min() and validation.max() + 2 * 50 <= test.min()


def test_a_label_that_comes_late_in_one_recording_reaches_every_part():
    data = dataset(replace(noise("one", "", 6000), labels=((0, "good"), (4000, "bad"))))
    assert all(set(part.labels) == {0, 1} for part in split(data, 50))


def test_windows_avoid_gaps_and_values_that_are_not_finite():
    recording = noise("holed", "good", 400, gaps=(130,))
    recording.samples[[260, 399]] = np.nan, 1e30
    data = dataset(recording)
    assert make_windows(data, data.spans(), 50).starts.tolist() == [0, 50, 130, 180, 280, 330]


def test_a_window_takes_the_label_of_its_tail_and_a_tie_is_hostile():
    data = dataset(replace(noise("one", "", 160), labels=((0, "good"), (115, "bad"))), tail=30, hop=10)
    assert [data.classes[label] for label in make_windows(data, data.spans(), 120).labels] == [
        "good",
        "bad",
        "bad",
        "bad",
        "bad",
    ]


@pytest.mark.parametrize("trimmed", [0, 1, 37])
def test_a_planted_copy_fails_the_leakage_check_however_it_is_trimmed(trimmed):
    good = [noise(f"good{n}", "good", 70_000) for n in range(6)]
    data = dataset(*good, *(noise(f"bad{n}", "bad", level=2) for n in range(6)))
    parts = prepare(data, 50)
    original, copy = (part.recordings[part.labels == 1][0] for part in (parts.train, parts.test))
    good[copy] = replace(good[copy], samples=good[original].samples[trimmed:])
    with pytest.raises(
        UserError, match=f"leakage: {len(good[copy].samples) // 50} .*good{copy}, repeats good{original}"
    ):
        prepare(replace(data, recordings=(*good, *data.recordings[6:])), 50)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("hostile", [("bad",), ()])
def test_adding_recordings_never_holds_out_what_was_trained_on(seed, hostile):
    names = np.random.default_rng(seed).permutation(1000)[:30].tolist()
    recordings = [noise(f"{name}.csv", ("good", "bad")[index % 2], 200) for index, name in enumerate(names)]
    trained = set()
    for count in range(16, 31):
        data = dataset(*sorted(recordings[:count], key=lambda each: each.name), hostile=hostile)
        train, *held_out = ({(data.recordings[r].name, i) for r, i in samples_of(part)} for part in split(data, 16))
        trained |= train
        assert all(part and not part & trained for part in held_out)


def test_a_limit_on_windows_binds_the_models_that_cut_more():
    parts = prepare(dataset(noise("a", "good", 30_000), noise("b", "bad", 30_000, level=2)), 50)
    limited = type(parts)(*(part.subsample(100) for part in parts))
    assert len(dense_windows(parts.train)) > 10_000 and len(dense_windows(limited.train)) == 100


def test_a_rare_class_survives_a_limit_on_windows():
    data = dataset(noise("a", "good", 500_000), noise("b", "bad", 500))
    few = make_windows(data, data.spans(), 50).subsample(500)
    assert np.bincount(few.labels)[0] == 10 and len(few) <= 500


def test_overlap_in_time_is_leakage_and_equal_flat_windows_are_not():
    data = dataset(replace(noise("flat", "good"), samples=np.ones(3000, np.float32)))
    windows = make_windows(data, data.spans(), 50, hop=1)
    assert (seen_in(windows[100:101], windows[np.array([50, 51, 149, 150])]) >= 0).tolist() == [
        False,
        True,
        True,
        False,
    ]


def test_a_device_that_is_left_out_is_never_trained_on():
    names = [(device, label, n) for device in "abc" for label in ("good", "bad") for n in range(3)]
    data = dataset(*(noise(str(each), each[1]) for each in names), devices=tuple((each[0],) for each in names))
    train, validation, test = ({data.devices[r][0] for r in part.recordings} for part in arrange(data, "lodo", "b", 50))
    assert (train | validation, test) == ({"a", "c"}, {"b"})


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([noise("only.csv", "good")], "one class, 'good'.*baseline"),
        ([noise("a.csv", "good", 20), noise("b.csv", "bad", 20)], "a.csv is shorter than a window"),
        ([noise("a.csv", "good"), noise("b.csv", "bad", 40)], "class 'bad' gives 0 .*b.csv"),
        ([noise("a.csv", "good"), noise("b.csv", "bad", level=np.nan)], "class 'bad' gives 0 whole, finite.*b.csv"),
    ],
)
def test_data_that_cannot_be_trained_on_is_named(recordings, message):
    with pytest.raises(UserError, match=message):
        prepare(dataset(*recordings), 50)


def test_baseline_says_when_it_has_seen_too_little():
    with pytest.raises(UserError, match="too little normal behaviour to learn from"):
        prepare(dataset(noise("brief", "good", 600), hostile=()), 50, normal_only=True)


@pytest.mark.parametrize("place", range(5))
def test_one_long_recording_among_short_ones_is_mostly_trained_on(place):
    data = dataset(*(noise(str(n), "good", 7200 if n == place else 60) for n in range(5)), hostile=())
    assert len(prepare(data, 30, normal_only=True).train) > 120


def test_data_with_nothing_normal_or_a_device_with_one_class_is_refused():
    recordings = noise("a", "good"), noise("b", "bad")
    with pytest.raises(UserError, match="every class"):
        prepare(dataset(*recordings, hostile=("bad", "good")), 50)
    with pytest.raises(UserError, match="one class, 'good'"):
        prepare(dataset(*recordings, devices=(("lamp",), ("tv",))).only("lamp"), 50)


def test_adding_one_long_recording_moves_no_other():
    short = [noise(f"{label}{number}", label, 400) for label in ("good", "bad") for number in range(7)]
    before, after = (split(dataset(*short, *more), 16) for more in ([], [noise("long", "good", 3000)]))
    for old, new in zip(before, after, strict=True):
        assert old.spans == tuple(span for span in new.spans if span.recording < len(short))


def test_labels_that_take_turns_are_cut_at_the_same_times():
    labels = tuple(
        (start + 174 * attack, ("good", "bad")[attack]) for start in range(0, 4640, 232) for attack in (0, 1)
    )
    parts = split(dataset(replace(noise("turns", "", 4640), labels=labels), tail=30, hop=10), 120)
    assert all(len(part.spans) == 1 and set(part.labels) == {0, 1} for part in parts)
