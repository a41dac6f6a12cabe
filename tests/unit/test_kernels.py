"""Selection of the kernel cache directory.

To make a cache directory unwritable even for root, the tests create a regular file at its path.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="assumes the Linux directory layout")

PROGRAM = """
from storefront.runtime.kernels import kernel

@kernel
def double_value(x):
    return 2 * x

print(double_value(21), len(double_value.stats.cache_hits))
"""


class CacheEnvironment:
    """Separate install, home and temporary directories under `root`, with a program that uses a kernel."""

    def __init__(self, root):
        self.root, self.install, self.home, self.tmp = root, root / "install", root / "home", root / "tmp"
        for directory in (self.install, self.home, self.tmp):
            directory.mkdir(0o755)
        self.tmp.chmod(0o1777)
        (self.install / "program.py").write_text(PROGRAM)

    def make_read_only(self, include_home):
        (self.install / "__pycache__").touch()
        if include_home:
            (self.home / ".cache").touch()

    def run_program(self):
        """Return True if the kernel was loaded from a cache."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
        variables = inherited | {"HOME": str(self.home), "TMPDIR": str(self.tmp)}
        command = [sys.executable, self.install / "program.py"]
        result, hit_count = subprocess.check_output(command, env=variables, umask=0o022).split()
        assert result == b"42"
        return hit_count == b"1"

    def find_cache_locations(self):
        """Return the names of the top-level directories that contain cached machine code."""
        return {Path(path).relative_to(self.root).parts[0] for path in self.root.rglob("*.nbc")}


@pytest.fixture
def environment(tmp_path):
    return CacheEnvironment(tmp_path)


def test_read_only_install_caches_in_home_directory(environment):
    environment.make_read_only(include_home=False)
    assert not environment.run_program()
    assert environment.find_cache_locations() == {"home"}


def test_read_only_install_and_home_cache_in_private_temporary_directory(environment):
    environment.make_read_only(include_home=True)
    assert [environment.run_program(), environment.run_program()] == [False, True]
    assert environment.find_cache_locations() == {"tmp"}
    assert [directory.stat().st_mode & 0o777 for directory in environment.tmp.iterdir()] == [0o700]


def test_world_writable_home_is_not_used(environment):
    environment.make_read_only(include_home=False)
    environment.home.chmod(0o777)
    assert not environment.run_program()
    assert environment.find_cache_locations() == {"tmp"}


@pytest.mark.parametrize("flaw", ["world_writable", "symlink", "other_owner", "parent_not_sticky"])
def test_unsafe_temporary_directory_disables_caching(environment, flaw):
    environment.make_read_only(include_home=True)
    directory = environment.tmp / f"storefront-kernels-{os.geteuid()}"
    if flaw == "symlink":
        directory.symlink_to(environment.home)
    else:
        directory.mkdir(0o700)
    if flaw == "other_owner":
        if os.geteuid():
            pytest.skip("only root can change a directory's owner")
        os.chown(directory, 54321, -1)
    elif flaw == "world_writable":
        directory.chmod(0o777)
    elif flaw == "parent_not_sticky":
        environment.tmp.chmod(0o777)
    assert not environment.run_program()
    assert environment.find_cache_locations() == set()
