import gzip
from dataclasses import replace

import hdf5storage
import numpy as np
import pytest
import scipy.io

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_recording
from tests.support import noise
from train.benchmark.grid import plan, run_grid
from train.benchmark.protocols import arrange, arrange_as_published
from train.benchmark.report import publish
from train.data.leakage import check_leakage, seen_in
from train.data.sources import Source, chase, load_source
from train.data.splits import split
from train.data.windows import make_windows
from train.models.fit import for_model, prepare

COLUMNS = 24


def write_chase(path, version):
    """The documented layout, with made-up numbers and few columns."""
    random = np.random.default_rng(0)
    labels = {name: label for name, (label, _, _) in chase.RECIPE.items()} | dict.fromkeys(
        chase.UNSEEN_FAMILY, "botnet"
    )
    variables = {
        name: random.normal(2000 + 200 * chase.CLASSES.index(label), 50, (7500, COLUMNS))
        for name, label in labels.items()
    }
    if version == "5":
        scipy.io.savemat(path, variables)
    else:
        hdf5storage.savemat(str(path), variables, format="7.3", compress=False)
    return variables


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_chase_has_a_window_in_each_column(tmp_path, version):
    variables = write_chase(tmp_path / "Botnet_Detection.mat", version)
    data = load_source(Source(str(tmp_path)))
    assert (data.classes, data.hostile, data.rate_hz, data.unit) == (chase.CLASSES, ("botnet",), 5000, "W")
    windows = make_windows(data.only("router"), data.only("router").spans(), 7500)
    assert np.bincount(windows.labels).tolist() == [2 * COLUMNS, COLUMNS, COLUMNS, 3 * COLUMNS]
    assert windows[:COLUMNS].samples() == pytest.approx(variables["router"].T / 1000)


def test_chases_shared_windows_leak_only_as_published(folder):
    write_chase(folder / "set.mat", "5")
    data = load_source(Source("set.mat"))
    for regime, device in ("single", "camera"), ("cross", None), ("lodo", "camera"), ("family", None):
        check_leakage(*arrange(data, regime, device, 7500))
    family = arrange(data, "family", None, 7500)
    names = [{data.recordings[r].name.partition(":")[2][:5] for r in part.recordings[part.hostile]} for part in family]
    assert names == [{"mirai"}, {"mirai"}, {"masut"}]
    train, _, test = arrange_as_published(data, "cross", None, 7500, classical=True)
    assert len(test) == round(0.2 * (len(train) + len(test)))
    assert np.mean(seen_in(train, test) >= 0) > 0.3

    for as_published in (False, True):
        experiments = plan(data, ["svm"], seeds=[42], folds=2, devices=["router"], as_published=as_published)
        results = run_grid(data, experiments, jobs=1)
        publish(data, results, folder)
        report = (folder / "report.html").read_text()
        assert "27.05" in report and "How this differs from the paper" in report and "Own windows" in report
        assert ("Also trained on" in report) == as_published


def test_a_mat_file_that_is_not_chase_is_named(tmp_path):
    scipy.io.savemat(tmp_path / "other.mat", {"router": np.zeros((7500, 2))})
    (tmp_path / "cut.mat").write_bytes((tmp_path / "other.mat").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"other\.mat lacks the variables router_ftp"):
        load_source(Source(str(tmp_path / "other.mat")))
    with pytest.raises(UserError, match=r"cut\.mat is not a whole MATLAB file"):
        load_source(Source(str(tmp_path / "cut.mat")))


@pytest.mark.parametrize("form", ["npz", "csv", "european csv"])
def test_a_table_of_windows_is_deduplicated_and_balanced_except_for_baseline(tmp_path, form):
    rows = np.random.default_rng(0).normal(2, 0.1, (50, 40)).round(4)
    labels = np.array(["idle"] * 30 + ["infected"] * 20)
    rows[40:45], rows[45, 3] = rows[30], np.nan
    path = tmp_path / f"windows.{form[-3:]}"
    if form == "npz":
        np.savez(path, X=rows, y=labels)
    else:
        text = "\n".join(",".join(map(str, row)) for row in [[*range(40), "Label"], *np.column_stack([rows, labels])])
        european = "Export\r\n\r\n" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        path.write_text(text if form == "csv" else european, "utf-8-sig")
    data = load_source(Source(str(path), hostile=("infected",), rate_hz=10))
    windows = make_windows(data, data.spans(), data.default_window)
    assert (data.classes, np.bincount(windows.labels).tolist()) == (("idle", "infected"), [30, 14])
    assert np.bincount(prepare(data, 40).train.labels).tolist() == [8, 8]
    assert np.bincount(for_model(split(data, 40), normal_only=True).train.labels).tolist() == [19, 8]
    assert windows[windows.hostile].samples() == pytest.approx(rows[[*range(30, 40), *range(46, 50)]])
    with pytest.raises(UserError, match="--rate"):
        load_source(Source(str(path), hostile=("infected",)))


def test_folders_name_devices_and_labels(tmp_path):
    for device in ("lamp", "tv"):
        for label in ("normal", "attack"):
            write_recording(replace(noise(device + label, label), labels=()), tmp_path / device / label, "1")
    (tmp_path / "README.txt").write_text("Notes on the recordings")
    (tmp_path / "tv" / "normal" / "._1.csv").write_bytes(b"\0\5\26\7")
    data = load_source(Source(str(tmp_path), hostile=("attack",)))
    assert (data.device_names, data.classes, data.hostile) == (["lamp", "tv"], ("attack", "normal"), ("attack",))
    with pytest.raises(UserError, match=r"which classes are hostile.*attack, normal"):
        load_source(Source(str(tmp_path)))
    with pytest.raises(UserError, match="'mirai' is not a class"):
        load_source(Source(str(tmp_path), hostile=("mirai",)))


def test_a_label_column_labels_each_row_and_blank_rows_are_left_out(tmp_path):
    labels = ["ok"] * 60 + [""] * 30 + ["bad"] * 30
    rows = "".join(f"{row},{1000 + row},{label}\n" for row, label in enumerate(labels))
    (tmp_path / "plug.csv").write_text("time (s),power (mW),label\n" + rows)
    data = load_source(Source(str(tmp_path / "plug.csv"), hostile=("bad",)))
    windows = make_windows(data, data.spans(), 30)
    assert (data.rate_hz, data.unit, data.classes) == (1, "W", ("bad", "ok"))
    assert (windows.starts.tolist(), windows.labels.tolist()) == ([0, 30, 90], [1, 1, 0])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (noise("b", "bad", rate_hz=50.0), r"b\.pwr is at 50 Hz but .*a\.pwr is at 100 Hz"),
        (noise("b", "bad", unit="A"), r"b\.pwr is in A but .*a\.pwr is in W"),
        (noise("b", "bad", rate_hz=None), r"b\.pwr does not state its rate"),
        (replace(noise("b", ""), labels=()), r"b\.pwr has no label"),
        (noise("b", "bad", simulated=True), r"b\.pwr is from the simulator"),
        (noise("b", "unfamiliar"), "means something else"),
        (noise("b", "Good"), "both 'Good' and 'good'"),
    ],
)
def test_a_recording_that_does_not_belong_is_named(tmp_path, odd, message):
    write_recording(noise("a", "good"), tmp_path, "a")
    write_recording(odd, tmp_path, "b")
    with pytest.raises(UserError, match=message):
        load_source(Source(str(tmp_path), hostile=("none",)))


def test_powerids_gives_its_authors_figure(real_data, folder):
    data = load_source(Source(str(real_data("powerids"))))
    assert (len(data.recordings), len(data.device_names), data.unit) == (254, 25, "W")
    assert all(
        0.5 < np.median(each.samples) < 5 for each in data.only("nestmini2").recordings
    )  # headed power_W in error
    results = run_grid(data, plan(data, ["powerids_rf"], ["single"], seeds=[42], folds=0), jobs=1)
    assert np.mean([result.metrics["macro_f1"] for result in results]) == pytest.approx(0.775, abs=0.02)
    short, long = (arrange(data, "single", "bose", window).test for window in (30, 120))
    assert np.array_equal(short.starts + 30, long.starts + 120) and np.array_equal(short.labels, long.labels)


@pytest.mark.parametrize("header", ["trial,{},label", ",{},label", "trial,{},Class"])
@pytest.mark.parametrize("column", ["{}", "p{} (mW)"])
def test_only_the_numbered_columns_of_a_table_are_samples(tmp_path, header, column):
    rows = np.random.default_rng(0).normal(2, 0.1, (30, 40)).round(4)
    lines = [f"{index},{','.join(map(str, row))},{index % 2}" for index, row in enumerate(rows)]
    (tmp_path / "t.csv").write_text("\n".join([header.format(",".join(map(column.format, range(40)))), *lines]))
    data = load_source(Source(str(tmp_path / "t.csv"), hostile=("1",), rate_hz=10))
    assert (data.window, data.unit) == (40, "W" if "mW" in column else None)
    assert data.recordings[1].samples == pytest.approx(rows[1::2].ravel() * (1e-3 if data.unit else 1))


def test_a_wide_recording_is_not_a_table_of_windows(tmp_path):
    header = ",".join(["time (s)", "power (W)", *map("aux{}".format, range(20)), "label"])
    (tmp_path / "wide.csv").write_text(
        "\n".join([header, *(f"{row},{row + 5}{',0' * 20},normal" for row in range(50))])
    )
    assert load_source(Source(str(tmp_path / "wide.csv"))).recordings[0].samples.tolist() == list(range(5, 55))


def test_labels_above_sessions_are_not_taken_for_devices(tmp_path):
    for label in ("normal", "mirai"):
        write_recording(replace(noise(label, ""), labels=()), tmp_path / label / "day1", "1")
    with pytest.raises(UserError, match="DEVICE/LABEL/file"):
        load_source(Source(str(tmp_path)))


def recorded(root, folder, label, name="1"):
    return write_recording(noise(folder + name, label), root / folder, name)


def labels_by_file(root, **options):
    data = load_source(Source(str(root), **options))
    return {
        each.name.removeprefix(f"{root}/"): (each.labels[0][1], *devices)
        for each, devices in zip(data.recordings, data.devices, strict=True)
    }


@pytest.mark.parametrize("device", ["", "lamp/"])
def test_a_recording_that_was_moved_takes_its_folders_label_and_that_is_said(tmp_path, capsys, device):
    recorded(tmp_path, f"{device}normal", "normal"), recorded(tmp_path, f"{device}attack", "normal")
    name = device.strip("/") or tmp_path.name
    assert labels_by_file(tmp_path, hostile=("attack",)) == {
        f"{device}attack/1.pwr": ("attack", name),
        f"{device}normal/1.pwr": ("normal", name),
    }
    assert "attack/1.pwr is taken as 'attack', not 'normal'" in capsys.readouterr().err


@pytest.mark.parametrize("folders", [["attack"], ["idle", "mirai"], ["attack/monday"]])
def test_folders_that_could_be_labels_or_devices_are_refused(tmp_path, folders):
    for folder in folders:
        recorded(tmp_path, folder, "normal")
    with pytest.raises(UserError, match="could be a label or a device"):
        load_source(Source(str(tmp_path)))


def test_a_folder_with_several_labels_is_a_device_and_a_label_keeps_its_spelling(tmp_path):
    recorded(tmp_path, "lamp", "ok"), recorded(tmp_path, "lamp", "bad", "2")
    assert labels_by_file(tmp_path, hostile=("bad",)) == {"lamp/1.pwr": ("ok", "lamp"), "lamp/2.pwr": ("bad", "lamp")}
    other = tmp_path / ".other"
    recorded(other, "port_scan", "port scan"), recorded(other, "port_scan", "ok", "2"), recorded(other, "ok", "ok")
    assert labels_by_file(other, hostile=("port scan",))["port_scan/2.pwr"][0] == "port scan"


def test_linked_folders_are_read_and_every_other_file_is_named(tmp_path, capsys):
    root = tmp_path / "data"
    recorded(root, "normal", "normal"), recorded(tmp_path / "elsewhere", "attack", "attack")
    (root / "attack").symlink_to(tmp_path / "elsewhere/attack")
    (root / "normal/loop").symlink_to(root)
    (root / "normal/gone.csv").symlink_to(tmp_path / "nothing")
    for name in ("a.zip", "b.wav", "c.xlsx"):
        (root / "normal" / name).write_text("1\n")
    assert list(labels_by_file(root, hostile=("attack",))) == ["attack/1.pwr", "normal/1.pwr"]
    said = capsys.readouterr().err
    assert all(name in said for name in ("a.zip", "b.wav", "c.xlsx", "gone.csv"))


def test_an_option_that_a_data_set_does_not_use_is_named(capsys, monkeypatch):
    monkeypatch.setattr("train.data.sources.simulated.SECONDS", 0.01)
    load_source(Source(unit="mW"))
    assert "Not used, since simulated has its own format: --unit" in capsys.readouterr().err


def test_a_folder_inside_a_label_is_never_learnt_as_a_harmless_class(tmp_path):
    for place in ("normal", "attack", "attack/day2"):
        write_recording(replace(noise(place, ""), labels=()), tmp_path / place, "1")
    with pytest.raises(UserError, match="inside 'attack', which is a label, but would be taken as 'day2'"):
        load_source(Source(str(tmp_path), hostile=("attack",)))


def test_a_folder_may_hold_gzip_and_dat_files_with_a_stated_column_of_numeric_labels(tmp_path):
    text = "".join(f"{1_709_632_800 + row} {row % 7}.5 {row // 50}\n" for row in range(100))
    (tmp_path / "a.dat").write_text(text)
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(text.encode()))
    data = load_source(Source(str(tmp_path), hostile=("1",), label_column="3"))
    assert [(each.rate_hz, each.labels) for each in data.recordings] == [(1, ((0, "0"), (50, "1")))] * 2


def test_a_table_of_windows_takes_a_label_column_and_a_condition(tmp_path):
    lines = [",".join(map(str, [*range(row, row + 40), row % 2, "ab"[row // 10]])) for row in range(20)]
    (tmp_path / "t.csv").write_text("\n".join([",".join([*map("p{}".format, range(40)), "y", "room"]), *lines]))
    data = load_source(Source(str(tmp_path / "t.csv"), None, ("1",), 10, label_column="y", where=("room=b",)))
    assert [each.samples[::40].tolist() for each in data.recordings] == [[10, 12, 14, 16, 18], [11, 13, 15, 17, 19]]
