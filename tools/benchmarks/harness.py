"""Timing, subprocess and table functions that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from storefront.arrays import Image
from tools.baselines import peer

_TEMP_DIRECTORY = tempfile.TemporaryDirectory()
TEMP_DIRECTORY = Path(_TEMP_DIRECTORY.name)
# A child's peak memory starts from its parent's, so a small launcher process starts the command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
sys.exit(status)
"""


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def run_command(*arguments: object) -> ResourceUsage:
    """Run one `storefront` command. Return its wall time and peak memory, start-up included."""
    process = subprocess.run(
        [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, "-m", "storefront", *map(str, arguments)],
        capture_output=True,
        text=True,
    )
    assert not process.returncode, process.stderr
    return ResourceUsage(*map(float, process.stdout.split()))


def time_call[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure_median_ms[T](function: Callable[[T], object], items: Iterable[T]) -> float:
    return statistics.median(time_call(function, item)[1] for item in items) * 1e3


def load_images(suite: Path, stride: int = 1) -> list[Image]:
    return [cv2.imread(str(path)) for path in sorted((suite / "images").iterdir())[::stride]]


def measure_baseline_ms(suite: Path, stride: int = 8) -> float:
    """Return the baseline's median time on every `stride`-th image of `suite`."""
    return measure_median_ms(peer.Peer(suite / "logos").recognize, load_images(suite, stride))


def run_baseline(*arguments: object, script: str = "peer.py") -> tuple[Path, float]:
    """Run a baseline script with default thread counts. Return its JSON Lines path and wall time."""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    output, seconds = time_call(
        lambda: subprocess.check_output(
            [sys.executable, Path(peer.__file__).with_name(script), *map(str, arguments)],
            env=environment,
            stderr=subprocess.DEVNULL,
        )
    )
    (records := TEMP_DIRECTORY / "baseline.jsonl").write_bytes(output)
    return records, seconds


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )
