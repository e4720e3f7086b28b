"""The documented steps for a Jetson, with the pip and setuptools that JetPack 6 has."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT


def old_system(prefix):
    """Make a Python installation of its own, whose site-packages has Ubuntu 22.04's tools."""
    standard = Path(sysconfig.get_path("stdlib"))
    library = prefix / "lib" / standard.name
    for each in (library, prefix / "bin"):
        each.mkdir(parents=True)
    for each in standard.iterdir():
        if each.name != "site-packages":
            (library / each.name).symlink_to(each)
    python = shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python3")
    tools = ["--no-compile", "pip==22.0.2", "setuptools==59.6.0", "wheel==0.37.1"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--target", library / "site-packages", *tools], check=True)
    return python


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="that pip needs Python 3.11 or earlier")
def test_the_steps_install_powerrt_and_leaving_out_the_upgrade_is_an_error(folder, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(ROOT / "runtime", "source/runtime")
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, "source")
    python = old_system(folder / "system")
    subprocess.run([python, "-m", "venv", "--system-site-packages", "--without-pip", "env"], check=True)

    def pip(*arguments):
        command = [folder / "env/bin/python", "-m", "pip", *arguments, "--no-deps", "--no-compile"]
        return subprocess.run(command, cwd="source", capture_output=True, text=True)

    steps = re.findall(r"~/powerrt/bin/pip (.*)", (ROOT / "docs/gpu.md").read_text())
    upgrade, install = map(shlex.split, steps)
    refused = pip(*install[:2])
    assert refused.returncode and "setuptools 59.6.0 is too old; first run" in refused.stderr
    for step in (upgrade, install[:2]):
        done = pip(*step)
        assert done.returncode == 0, done.stderr
    assert (folder / "env/bin/powerrt").exists()
