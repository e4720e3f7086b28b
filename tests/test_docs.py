import math
import re
import shlex

import pytest

from firmware_bridge.simulation.devices import simulate_script
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readmes_commands_run_in_an_empty_folder(folder):
    blocks = re.findall(r"```console\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    verdicts = []
    with VirtualPlug(simulate_script("router", [("idle", math.inf)], 0), "framed", speed=500) as plug:
        for line in "".join(blocks).splitlines():
            command = shlex.split(
                line.removeprefix("python -m ").replace("/dev/ttyUSB0", plug.path).replace("8080", "0")
            )
            if command[:2] == ["powerrt", "--port"]:
                done = run(*command, "--count", "12")
                assert re.search(r"12 windows .*p50 .*p90 .*p99 .*throughput", done.stdout.splitlines()[-1])
                labels = re.findall(r"\d+  (\w+) \d+% +\d+ µs  \(simulated\)", done.stdout)
                verdicts.append(
                    (re.findall(r"/([\w.]+\.onnx)", done.stderr + done.stdout)[0], max(labels, key=labels.count))
                )
            else:
                run(*command)
    assert verdicts == [("cnn_rf.int8.onnx", "idle"), ("learnt.onnx", "normal")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
