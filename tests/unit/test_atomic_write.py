"""Atomic file replacement."""

import os
import stat
import sys

import pytest

from storefront.io.atomic_write import replace_atomically, write_bytes_atomically

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX file semantics")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "output.bin").write_bytes(b"old")
    return path


def test_new_content_is_synced_before_the_rename(path, monkeypatch):
    sync_states = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: sync_states.append((os.fstat(descriptor).st_size, path.read_bytes()))
    )
    write_bytes_atomically(path, b"new content")
    assert sync_states == [(len(b"new content"), b"old")]
    assert path.read_bytes() == b"new content" and list(path.parent.iterdir()) == [path]


def test_exception_preserves_the_old_file_and_removes_the_temporary_file(path):
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"incomplete")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@posix_only
def test_symlink_and_permissions_are_preserved(path):
    path.chmod(0o440)
    (link := path.with_name("link")).symlink_to(path)
    write_bytes_atomically(link, b"new")
    assert link.is_symlink() and path.read_bytes() == b"new" and get_mode(path) == 0o440


@posix_only
def test_mode_applies_before_writing_despite_a_stale_temporary_file(path):
    path.chmod(0o644)
    (stale_path := path.with_name(f".draft-{path.name}")).write_bytes(b"stale")
    stale_path.chmod(0o644)
    with replace_atomically(path, mode=0o600) as temporary_path:
        assert temporary_path == stale_path.resolve()
        assert get_mode(temporary_path) == 0o600 and temporary_path.read_bytes() == b""
    assert get_mode(path) == 0o600


@posix_only
def test_pipe_is_written_directly(tmp_path):
    os.mkfifo(pipe_path := tmp_path / "pipe")
    with open(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_bytes_atomically(pipe_path, b"new")
        assert pipe.read() == b"new" and pipe_path.is_fifo()
