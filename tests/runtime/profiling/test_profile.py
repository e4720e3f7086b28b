import itertools
import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

from firmware_bridge.ports import open_ports
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from runtime.model import DEMO
from runtime.profiling import profile
from runtime.profiling.energy import find_sensor, measure_energy, port_sensor
from tests.support import baseline_of, refusal, run, saved, small_export, steady


def test_bench_reports_each_file_on_the_engine_that_ran(folder):
    portable = saved(small_export("cnn", target="cuda"), folder / "portable.onnx")
    done = run("powerrt", "bench", DEMO, portable, "--seconds", "0.02", "--json")
    first, second, *_ = map(json.loads, done.stdout.splitlines())
    assert (first["file_bytes"], first["precision"], first["simulated"]) == (DEMO.stat().st_size, "int8", True)
    assert 0 < first["latency"]["p50_us"] <= first["latency"]["p90_us"] <= first["latency"]["p99_us"]
    assert {each["batch"] for each in first["throughput"]} == {1, 8, 64, 1024}
    assert min(first["load_ms"], first["peak_memory_mb"], first["cpu_percent"]) > 0
    assert find_sensor(False) or first["energy"] == "not measured"
    assert (second["target"], "on the CPU" in second["engine"]) == ("cpu", True) and "on cuda" in done.stderr


def test_a_monitor_on_a_port_gives_energy_above_idle():
    """The monitor is virtual: it shows 5 W while the work runs and 2 W otherwise."""
    calls = []

    def work(windows):
        calls.append(time.monotonic())
        time.sleep(0.01)

    readings = (Recording("", np.full(25, 5 if calls else 2, np.float32), 500, "W") for _ in itertools.count())
    with VirtualPlug(readings) as plug, open_ports([plug.path], Settings()) as batches:
        energy = measure_energy(port_sensor(plug.path, batches), work, np.zeros((2, 1)), 0.5)
    assert energy.idle_watts == pytest.approx(2) and plug.path in energy.sensor
    assert energy.microjoules == pytest.approx(3 * np.diff(calls).mean() / 2 * 1e6, rel=0.25)


def test_sensors_are_found_in_the_layout_that_linux_documents(tmp_path):
    """Made-up files, which show only that the layout is read."""

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True)
        for name, value in files.items():
            (tmp_path / folder / name).write_text(f"{value}\n")

    assert find_sensor(False, tmp_path) is None
    write("powercap/intel-rapl:0", name="package-0", energy_uj=9_000_000)
    rapl = find_sensor(False, tmp_path)
    (tmp_path / "powercap/intel-rapl:0/energy_uj").write_text("5")
    assert (rapl.name, rapl.read_watts(), rapl.read_watts()) == ("RAPL, CPU package", None, 0)  # a wrap is no reading
    write("hwmon/hwmon1", name="ina3221", in1_label="VDD_IN", in1_input=5000, curr1_input=900, in2_label="VDD_SOC")
    jetson = find_sensor(True, tmp_path)
    assert (jetson.name, jetson.read_watts()) == ("hwmon rails VDD_IN", 4.5)


def test_the_share_of_a_core_counts_a_window_for_every_hop(monkeypatch):
    model = baseline_of(steady(2, 3600))[0].model
    clock = SimpleNamespace(process_time=iter([0, 4]).__next__, sleep=lambda _: None)  # a second for each call
    monkeypatch.setattr(profile, "time", clock)
    assert (model.window, model.card.default_hop) == (120, 10)
    assert profile._cpu_percent(model, profile.synthetic_windows(model.card)) == 10


def test_a_huge_file_to_compare_with_is_refused_for_its_size(folder):
    (folder / "other.json").write_bytes(bytes(10_000_001))
    assert "is over 10 MB" in refusal("powerrt", "bench", "--compare", "other.json")
