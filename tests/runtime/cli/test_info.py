import json
from importlib import metadata

from runtime import load
from runtime.model import DEMO
from tests.support import refusal, run


def test_info_shows_the_card_and_version_the_release(folder):
    model, text = load(DEMO), run("powerrt", "info", DEMO).stdout
    assert all(each in text for each in (model.digest, "simulated data", "botnet (hostile)", "7500 samples in W"))
    card = json.loads(run("powerrt", "info", DEMO, "--json").stdout)
    assert (card["classes"], card["window"], card["bytes"]) == (model.classes, 7500, DEMO.stat().st_size)
    (folder / "cut.onnx").write_bytes(DEMO.read_bytes()[:5000])
    assert "truncated" in refusal("powerrt", "info", "cut.onnx")
    assert run("powerrt", "--version").stdout == f"powerrt {metadata.version('powerrt')}\n"
