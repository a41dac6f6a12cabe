"""Terminal output: results on standard output; progress, warnings and errors on standard error."""

import io
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, TextIO

from storefront.errors import StorefrontError
from storefront.escaping import escape_control_characters
from storefront.output.standard_streams import ignore_broken_pipe

PROGRESS_INTERVAL = 5.0  # seconds between progress lines when standard error is not a terminal
MAX_COLUMN_WIDTH = 60  # longer cells overflow their column


def compute_column_width(cells: Sequence[object]) -> int:
    """Return the display width of the widest of `cells`, at most `MAX_COLUMN_WIDTH`."""
    widths = (_measure_display_width(escape_control_characters(cell)) for cell in cells)
    return min(MAX_COLUMN_WIDTH, max(widths, default=0))


def _measure_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies. A Chinese character occupies two."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


class Console(logging.Handler):
    """Prints a command's output. As a context manager, it also prints the `storefront` logger's records."""

    def __init__(self) -> None:
        super().__init__()
        self.has_errors = False
        self.is_quiet = False
        """True if standard output is reserved for machine-readable records."""
        self.output_locks = ExitStack()
        """The locks on the command's outputs, which are released on exit at the latest."""
        self._progress_bar: Any = None
        self._last_progress_time = time.monotonic()

    def __enter__(self) -> "Console":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        logging.getLogger("storefront").addHandler(self)
        logging.getLogger("storefront").setLevel(logging.INFO)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("storefront").removeHandler(self)
        self.output_locks.close()
        self._close_progress_bar()

    def emit(self, record: logging.LogRecord) -> None:
        self.print_status(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def print_status(self, text: str) -> None:
        """Print `text` to standard error."""
        self._write_line(text, sys.stderr)

    def report_error(self, error: StorefrontError) -> None:
        """Print `error` to standard error, and set `has_errors`."""
        self.has_errors = True
        self.print_status(f"error: {error}")

    def print_line(self, text: str = "") -> None:
        """Print `text` to standard output, unless `is_quiet`."""
        if not self.is_quiet:
            self._write_line(text, sys.stdout)

    def print_row(self, cells: Sequence[object], widths: Sequence[int]) -> None:
        """Print `cells` padded to `widths`. The last cell needs no width."""
        columns = zip(map(escape_control_characters, cells), [*widths, 0], strict=False)
        padded_cells = (text + " " * (width - _measure_display_width(text)) for text, width in columns)
        self.print_line("  ".join(padded_cells).rstrip())

    def print_table(self, rows: Sequence[Sequence[object]]) -> None:
        """Print `rows` with aligned columns."""
        widths = [compute_column_width(column) for column in zip(*rows, strict=True)]
        for row in rows:
            self.print_row(row, widths)

    def report_progress(self, done_count: int, total_count: int) -> None:
        """Show `done_count` of `total_count`: as a bar on a terminal, and as periodic lines otherwise."""
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._progress_bar = self._progress_bar or tqdm(
                total=total_count, leave=False, unit="", delay=0.3
            )
            self._progress_bar.update(done_count - self._progress_bar.n)
        elif time.monotonic() - self._last_progress_time > PROGRESS_INTERVAL or done_count == total_count > 1:
            self._last_progress_time = time.monotonic()
            self.print_status(f"{done_count}/{total_count}")
        if done_count == total_count:
            self._close_progress_bar()

    def _close_progress_bar(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
        self._progress_bar = None

    def _write_line(self, text: str, stream: TextIO) -> None:
        if self._progress_bar is not None:
            self._progress_bar.clear()
        with ignore_broken_pipe(stream):
            print(escape_control_characters(text), file=stream, flush=True)
