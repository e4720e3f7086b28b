import os
import tarfile

import pytest

from tests.support import SHARED

os.environ.setdefault("OMP_NUM_THREADS", "1")  # two test processes share the cores


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Compiled models stay out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty current folder, so that no test meets another's runs or history."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    def unpack(name):
        archive, place = SHARED / "data" / f"{name}.tar.bz2", tmp_path_factory.getbasetemp() / "data"
        if not archive.exists():
            pytest.skip(f"needs the real recordings in ../shared/data/{archive.name}")
        if not (place / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(place, filter="data")
        return place / name

    return unpack
