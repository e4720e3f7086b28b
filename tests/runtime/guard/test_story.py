"""Living with powerrt, from learning through a false alarm to an update, on real pseudo-terminals."""

import json
import resource
from contextlib import ExitStack
from functools import partial
from itertools import count, cycle

import numpy as np
import pytest

from firmware_bridge.files import read_recording
from runtime.guard.folder import DeviceFolder
from tests.runtime.broker import until
from tests.runtime.guard.processes import Monitor, Powerrt
from tests.runtime.history.helpers import CALM, FLOOD
from tests.runtime.watch.helpers import guard
from tests.support import needs, refusal, run, saved, steady

SEEDS = count()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def made_up(level, size):
    return steady(level, size, next(SEEDS))


def configure(folder, **devices):
    tables = (
        f"[devices.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for name, keys in devices.items()
    )
    (folder / "powerrt.toml").write_text("\n".join(tables))


def incident(powerrt, monitor, samples):
    """Play `samples` on the camera, and return its alarms once they have cleared."""
    since = len(powerrt.events)
    monitor.play(samples), monitor.finish()
    seen = len(powerrt.found("window", "camera"))
    until(lambda: len(found := powerrt.found("window", "camera")) > seen + 40 and found[-1]["state"] == "guarded")
    return powerrt.found("alarm", "camera", since)


def live_with(stack, folder, monitors, learn, workloads, attacks):
    """Two devices learn. A new workload alarms, is marked normal and is then quiet, and an attack still alarms."""
    camera, _ = monitors.values()
    configure(folder, **{name: {"port": each.terminal.path, "learn": learn} for name, each in monitors.items()})
    powerrt = Powerrt(stack)
    for name, monitor in monitors.items():
        assert "must be clean" in powerrt.gives("notice", name)["message"]
        monitor.start()
    for name in monitors:
        powerrt.gives("window", name, state="guarded")
        assert len(powerrt.found("progress", name)) > 2

    (false_alarm,), (attack,) = incident(powerrt, camera, workloads[0]), incident(powerrt, camera, attacks[0])
    run("powerrt", "review", false_alarm["id"], "normal"), run("powerrt", "review", attack["id"], "attack")
    assert "still catches the attack of alarm 2" in run("powerrt", "update", "camera").stdout
    powerrt.gives("notice", "camera", message="updates/")
    assert not incident(powerrt, camera, workloads[1])
    (second_attack,) = incident(powerrt, camera, attacks[1])

    # No window went unjudged for the swap, and the other device noticed nothing.
    starts = [each["start"] for each in powerrt.found("window", "camera")]
    assert len(set(np.diff(starts))) == 1 and not powerrt.found("alarm", "router")
    return powerrt, second_attack


@pytest.mark.parametrize(("rate_hz", "learn", "window"), [(200, "3m", 300), (1, "1h", 30)])
def test_the_whole_story_with_made_up_devices(stack, folder, rate_hz, learn, window):
    levels = {"camera": 2, "router": 5}
    monitors = {
        name: Monitor(stack, rate_hz, partial(made_up, level, 2 * window), 2 * window) for name, level in levels.items()
    }
    workloads, attacks = ([made_up(level, 30 * window) for _ in range(3)] for level in (3.5, 2.6))
    powerrt, second_attack = live_with(stack, folder, monitors, learn, workloads, attacks)

    if rate_hz > 1:
        assert "nothing new to learn" in run("powerrt", "update", "camera").stdout
    run("powerrt", "review", second_attack["id"], "normal")
    assert "the old model stays" in refusal("powerrt", "update", "camera")
    assert incident(powerrt, monitors["camera"], attacks[2])
    since = len(powerrt.events)
    run("powerrt", "update", "camera", "--undo")
    powerrt.gives("notice", "camera", since, message="learnt.onnx")
    assert incident(powerrt, monitors["camera"], workloads[2])


def test_the_whole_story_on_pmds_workloads(stack, folder, real_data):
    def files(pattern):
        return [
            read_recording(path, rate_hz=2000).samples for path in sorted(real_data("pmd").glob(f"data/{pattern}*"))
        ]

    def usual(workload):
        return cycle(np.concatenate(files(f"{workload}_b")).reshape(-1, 4000)).__next__

    monitors = {"camera": Monitor(stack, 2000, usual("s1"), 4000), "router": Monitor(stack, 2000, usual("s3"), 4000)}
    live_with(stack, folder, monitors, "5m", files("s4_b"), files("s1_cc"))


def test_learning_survives_a_restart_and_is_never_repeated(stack, folder):
    monitor = Monitor(stack, 200, lambda: made_up(2, 300), 300)
    port, options = monitor.terminal.path, ("--port", monitor.terminal.path, "--learn", "4m")
    first = Powerrt(stack, *options)
    first.gives("notice", port), monitor.start()
    until(lambda: first.found("progress", port)[-1:] and first.found("progress", port)[-1]["recorded_s"] > 60)
    first.kill()
    second = Powerrt(stack, *options)
    assert second.gives("progress", port)["recorded_s"] > 60
    second.gives("window", port, state="guarded"), second.kill()
    recordings = sorted(folder.glob("devices/*/recordings/normal/*"))
    assert sum(len(read_recording(path).samples) for path in recordings) == pytest.approx(48_000, abs=2)
    for later in (Powerrt(stack, *again) for again in (options, options[:2])):
        later.gives("window", port, state="guarded"), later.kill()
        assert not later.found("progress", port) and sorted(folder.glob("devices/*/recordings/normal/*")) == recordings


def test_a_second_powerrt_leaves_a_recording_that_has_just_begun(stack, folder):
    port = Monitor(stack, 200, None, 300).terminal.path
    Powerrt(stack, "--port", port, "--learn", "4m").gives("notice", port)
    (recordings := DeviceFolder(folder, port).recordings / "normal").mkdir(parents=True)
    (recordings / "new.pwr").touch()
    assert "in use" in refusal("powerrt", "--port", port, "--learn", "4m")
    assert (recordings / "new.pwr").exists()


def test_too_short_a_time_is_lengthened_and_a_new_name_keeps_what_was_learnt(stack, folder):
    monitor = Monitor(stack, 200, lambda: made_up(2, 300), 300)
    port = monitor.terminal.path
    powerrt = Powerrt(stack, "--port", port, "--learn", "5s")
    powerrt.gives("notice", port), monitor.start()
    powerrt.gives("notice", port, message="will learn for 29 s"), powerrt.gives("window", port, state="guarded")
    monitor.play(made_up(6, 30_000))
    alarm = powerrt.gives("alarm", port)
    powerrt.kill(), configure(folder, camera={"port": port, "learn": "5s", "false-alarms": 0.1})
    renamed = Powerrt(stack)
    assert renamed.gives("clear", "camera")["id"] == alarm["id"] and not renamed.found("progress", "camera")
    assert [path.name for path in folder.glob("devices/*")] == ["camera"]
    renamed.gives("notice", "camera", message="its budget stays at 1")
    run("powerrt", "review", alarm["id"], "normal")
    assert "the model is updated" in run("powerrt", "update", "camera").stdout
    renamed.gives("notice", "camera", message="devices/camera/updates/")


def test_devices_whose_ports_are_all_missing_raise_alarms(stack, folder):
    configure(folder, lamp={"port": "/dev/absent", "learn": "1h"})
    assert "there is no port" in Powerrt(stack).gives("alarm", "lamp", state="blind")["explanation"]
    until(lambda: "silent" in run("powerrt", "alarms", "--device", "lamp").stdout)
    assert "no model yet" in refusal("powerrt", "update", "lamp")


def guarded_camera(stack, folder, **others):
    monitor = Monitor(stack, 5000, cycle(CALM).__next__, 7500)
    saved(guard(), folder / "guard.onnx")
    configure(folder, camera={"port": monitor.terminal.path, "model": "guard.onnx"}, **others)
    monitor.start()
    return monitor


def test_devices_that_fail_leave_the_rest_guarded_and_quiet_writes_only_changes(stack, folder):
    spare = Monitor(stack, 5000, cycle(CALM).__next__, 7500).terminal.path
    failing = {
        "absent": {"port": "/dev/absent", "model": "guard.onnx"},
        "broken": {"port": spare, "model": "gone.onnx"},
    }
    monitor, powerrt = guarded_camera(stack, folder, **failing), Powerrt(stack, "--quiet")
    powerrt.gives("window", "camera", state="guarded")
    assert powerrt.gives("alarm", "absent")["reason"] == "silent"
    assert "gone.onnx" in powerrt.gives("alarm", "broken", state="blind")["explanation"]
    monitor.play(FLOOD[:20].ravel())
    powerrt.gives("clear", "camera")
    assert [each["state"] for each in powerrt.found("window", "camera")] == ["learning", "guarded", "alarm", "guarded"]


@needs("mosquitto")
def test_an_open_alarm_and_unsent_events_survive_kill_9(stack, folder, broker):
    broker.start(), broker.stop()
    monitor, options = guarded_camera(stack, folder), ("--mqtt", f"mqtt://127.0.0.1:{broker.port}")
    first = Powerrt(stack, *options)
    first.gives("window", "camera", state="guarded"), monitor.play(FLOOD[:10].ravel())
    alarm = first.gives("alarm", "camera")
    first.kill(), broker.start()
    second = Powerrt(stack, *options)
    clear = second.gives("clear", "camera")
    assert second.events[0]["state"] == "alarm" and clear["id"] == alarm["id"] and not second.found("alarm", "camera")
    assert [json.loads(each) for each in broker.hears("powerrt/camera/event", 2)] == [alarm, clear]

    entities = {name: json.loads(broker.hears(f"/{name}/config")[0]) for name in ("power", "evidence", "explanation")}
    assert {each["device"]["name"] for each in entities.values()} == {"camera"}
    until(lambda: any(each.startswith("2.") for each in broker.hears(entities["power"]["state_topic"])))
    until(lambda: broker.hears(entities["explanation"]["state_topic"])[-1] == "no alarm")
    second.process.terminate(), second.process.wait()
    Powerrt(stack, *options).gives("window", "camera", state="guarded")
    assert len(broker.hears("powerrt/camera/event")) == 2


def test_a_disk_that_takes_nothing_swallows_no_alarm(stack, folder):
    monitor = guarded_camera(stack, folder)
    powerrt = Powerrt(stack, "--quiet")
    powerrt.gives("window", "camera", state="guarded")
    resource.prlimit(powerrt.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    monitor.play(FLOOD[:10].ravel())
    assert "could not be saved" in powerrt.gives("alarm", "camera")["explanation"]
    powerrt.gives("clear", "camera")
    resource.prlimit(powerrt.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    powerrt.process.terminate(), powerrt.process.wait()
    assert "anomalous" in run("powerrt", "alarms").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[devices.lamp]\nport = 'a'\nmodle = 'b'", "device 'lamp': there is no key 'modle'; use model"),
        ("[devices.lamp]\nport = 'a'\nlearn = '1h'\nrate = 'fast'", "device 'lamp': 'rate' has a wrong value"),
        ("[devices.lamp]\nport = 'a'\nlearn = '1h'\nunit = 'volt'", "device 'lamp': unknown unit"),
        ("[devices.lamp]\nport = 'a'\nlearn = '60'", "device 'lamp': '60' is no time"),
        ("[devices.lamp]\nport = 'a'", "device 'lamp': give it either a model"),
        ("[devices.lamp]\nlearn = '1h'", "device 'lamp': it needs a name and a port"),
        ("[devices.lamp]\nport = 'a'\nmodel = 'gone.onnx'", "device 'lamp': no model file"),
        (
            "[devices.a]\nport = 'a'\nlearn = '1h'\n[devices.b]\nport = 'a'\nlearn = '1h'",
            "device 'b': the port a is given",
        ),
        ("[devices.lamp]\nport = 'a'\nlearn = '1h'\nengine = 'foo'", "device 'lamp': no engine 'foo'"),
        ("[devices.lamp]\nport = 'a'\nlearn = '1h'\ntarget = 'cuda'", "device 'lamp': a learnt model runs on"),
        ("[device.lamp]\nport = 'a'", "no key 'device'; use devices"),
        ("\ufeffquiet = true", "names no devices"),
        ("[devices.lamp\n", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line(folder, text, message):
    (folder / "powerrt.toml").write_text(text)
    assert message in refusal("powerrt")
