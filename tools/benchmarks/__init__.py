"""The measurements behind docs/benchmarks.md. Run each alone on the machine."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the CLI sets it
