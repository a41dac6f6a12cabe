"""Atomic creation of output directories."""

import subprocess
import sys
from pathlib import Path

import pytest

from storefront import StorefrontError
from storefront.io.file_discovery import stage_directory
from tests.scenes import wait_until

# Kills itself within the block (argument 0), or just before or after the first rename (1 or 2).
_KILLED_WRITER_SCRIPT = """
import os, pathlib, signal, sys
from storefront.io.file_discovery import stage_directory
def kill_at(step):
    if step == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
rename = os.rename
os.rename = lambda *paths: (kill_at(1), rename(*paths), kill_at(2))
with stage_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "a").touch()
    kill_at(0)
    (directory / "b").touch()
"""


def list_tree(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@pytest.mark.skipif(sys.platform == "win32", reason="requires SIGKILL")
@pytest.mark.parametrize(("step", "exists"), [(0, False), (1, True), (2, False), (2, True)])
def test_kill_leaves_everything_or_nothing(tmp_path, step, exists):
    if exists:
        (tmp_path / "out").mkdir()
    expected = ["out", "out/a", "out/b"] if step == 2 else list_tree(tmp_path)
    command = [sys.executable, "-c", _KILLED_WRITER_SCRIPT, tmp_path / "out", str(step)]
    assert subprocess.run(command).returncode == -9
    wait_until(lambda: list_tree(tmp_path) == expected)


def test_exception_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_directory(tmp_path / "out") as directory:
        (directory / "a").touch()
        raise KeyboardInterrupt
    assert list_tree(tmp_path) == []


def test_second_writer_is_refused_and_stale_directory_is_deleted(tmp_path):
    with stage_directory(tmp_path / "out") as directory:
        with pytest.raises(StorefrontError, match="another process"), stage_directory(tmp_path / "out"):
            pass
        assert directory.is_dir()
    directory.mkdir(parents=True)  # as after a power failure
    with stage_directory(tmp_path / "out"):
        pass
    assert list_tree(tmp_path) == ["out"]


def test_working_directory_hidden_files_and_symlinks_are_preserved(tmp_path, monkeypatch):
    for name in ("current", "repository/.git", "target"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to("target")
    monkeypatch.chdir(tmp_path / "current")
    for output_directory in (Path(), tmp_path / "repository", tmp_path / "link"):
        with stage_directory(output_directory) as directory:
            (directory / "a").touch()
    assert list_tree(Path()) == list_tree(tmp_path / "target") == ["a"] and (tmp_path / "link").is_symlink()
    assert list_tree(tmp_path / "repository") == [".git", "a"]
