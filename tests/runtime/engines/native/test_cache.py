"""Machine code is taken from the cache only if it is whole, and this user's own."""

import os
import stat

import pytest

from runtime import load
from runtime.engines.native import cache
from tests.support import saved, small_export


@pytest.fixture
def compiles(tmp_path, monkeypatch, capsys):
    """Loads a model, which checks its known answers, and tells whether that took compiling."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def attempt(model="cnn"):
        load(saved(small_export(model), tmp_path / "model.onnx"), engine="native")
        return f"Compiling {model!r}" in capsys.readouterr().err

    return attempt


def test_a_model_is_compiled_once_into_a_private_folder(compiles):
    assert [compiles(), compiles(), compiles("baseline"), compiles()] == [True, False, True, False]
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (cache.cache_folder(), *cache.cache_folder().iterdir())]
    assert modes == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("damage", ["flipped", "truncated", "empty", "writable by others", "a link", "another model's"])
def test_a_doubtful_entry_is_compiled_again_and_replaced(compiles, damage, tmp_path):
    compiles()
    (entry,) = cache.cache_folder().iterdir()
    content = entry.read_bytes()
    if damage == "writable by others":
        entry.chmod(0o666)
    elif damage == "a link":
        entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    elif damage == "another model's":
        compiles("baseline")
        next(each for each in cache.cache_folder().iterdir() if each != entry).replace(entry)
    else:
        flipped = content[:500] + bytes([content[500] ^ 1]) + content[501:]
        entry.write_bytes({"flipped": flipped, "truncated": content[:-1], "empty": b""}[damage])
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("fault", ["open to others", "another user's", "a link", "a file"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(compiles, fault, tmp_path):
    compiles()
    folder = cache.cache_folder()
    if fault == "open to others":
        folder.chmod(0o770)
    elif fault == "a link":
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    elif fault == "a file":
        folder.rename(tmp_path / "elsewhere")
        folder.touch()
    elif os.geteuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        pytest.skip("only root can give a folder away")
    assert [compiles(), compiles()] == [True, True]


def test_a_cache_from_another_processor_is_not_taken(compiles, tmp_path, monkeypatch):
    """The processor's description is a made-up file."""
    monkeypatch.setattr(cache, "CPU_INFO", tmp_path / "cpuinfo")
    compiled = []
    for text in ("flags\t: avx2\ncpu MHz\t: 1", "flags\t: avx2\ncpu MHz\t: 2", "flags\t: avx2 avx_vnni"):
        cache.CPU_INFO.write_text(text)
        compiled.append(compiles())
    assert compiled == [True, False, True]


def test_the_oldest_entries_make_room(compiles, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    assert [compiles(), compiles("baseline"), compiles("baseline"), compiles()] == [True, True, False, True]
