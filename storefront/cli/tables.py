"""Table formatting that several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from storefront.cli.console import Console, compute_column_width

if TYPE_CHECKING:
    from storefront.arrays import Box
    from storefront.records import Record

PAGE_SUFFIX_WIDTH = 10  # columns reserved for ", page N"
SCORE_WIDTH = 5
UNLISTED_NAME_WIDTH = 36  # columns reserved for the names of unlisted shops, which are not known in advance


def format_box(box: Box) -> str:
    """Return the coordinates of `box`, rounded to pixels."""
    return " ".join(f"{coordinate:.0f}" for coordinate in box)


def format_source(source: str, page: int | None) -> str:
    """Return `source`, followed by `page` if there is one."""
    return source if page is None else f"{source}, page {page}"


def format_name(brand: str | None, text: str | None, alternatives: Sequence[str] | None = None) -> str:
    """Return the table cell for a brand and its `alternatives`, an unlisted shop or an unknown logo."""
    if brand is None:
        return f"{text} (unlisted)" if text else "(unknown)"
    return f"{brand} (or {', '.join(alternatives)})" if alternatives else brand


def compute_name_width(brands: list[str], has_unlisted: bool) -> int:
    """Return the width of a column of `format_name` cells."""
    return max(compute_column_width([*brands, "(unknown)"]), UNLISTED_NAME_WIDTH if has_unlisted else 0)


class DetectionTable:
    """Prints detections as they arrive, so column widths are computed from `files` and `brands`."""

    def __init__(
        self,
        console: Console,
        files: list[Path],
        brands: list[str],
        has_pages: bool = False,
        has_unlisted: bool = False,
    ) -> None:
        self._console, self._has_header = console, False
        source_width = compute_column_width([*files, "source"])
        if has_pages:
            source_width += PAGE_SUFFIX_WIDTH
        self._widths = [source_width, compute_name_width(brands, has_unlisted), SCORE_WIDTH]

    def print_record(self, record: Record) -> None:
        """Print a row for each detection in `record`, or one row with `-` if it has none."""
        if not self._has_header:
            self._has_header = True
            self._console.print_row(("source", "brand", "score", "box"), self._widths)
        rows = [
            (
                format_name(detection.brand, detection.text, detection.alternatives),
                f"{detection.score:.3f}",
                format_box(detection.box),
            )
            for detection in record.detections
        ]
        for row in rows or [("-", "", "")]:
            self._console.print_row((format_source(record.source, record.page), *row), self._widths)
