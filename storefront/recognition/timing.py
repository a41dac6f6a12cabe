"""Wall-clock timing of pipeline stages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class StageTimer:
    """Accumulates milliseconds by stage name. Each concurrent task has its own timer."""

    def __init__(self) -> None:
        self.stage_ms: dict[str, float] = {}

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to `stage_ms[name]`."""
        start_time = time.perf_counter()
        yield
        self.stage_ms[name] = self.stage_ms.get(name, 0) + (time.perf_counter() - start_time) * 1e3
