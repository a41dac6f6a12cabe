"""The layout of CSV outputs: fixed columns, followed by a column for each key of the brands' `info`."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from storefront.escaping import format_csv_cell

BYTE_ORDER_MARK = "\ufeff"  # Excel decodes a file as UTF-8 only if it starts with this
SIGHTING_COLUMNS = (
    *("id", "source", "brand", "start", "end", "duration", "score"),
    *("time_of_day", "lat", "lon", "page", "snapshot", "text", "alternatives"),
)
RELEASED_SIGHTING_COLUMNS = (SIGHTING_COLUMNS[:7], SIGHTING_COLUMNS[:12])  # the headers of earlier releases
TOTALS_COLUMNS = ("source", "brand", "sightings", "seconds", "screen_share", "text")


def format_info_cells(info: Mapping[str, Any], fixed_columns: Sequence[str]) -> dict[str, str]:
    """Return a cell for each key of `info`, by column name. A name that is in use gets the prefix `info.`."""
    cells: dict[str, str] = {}
    for key, value in info.items():
        column = format_csv_cell(str(key))
        while not column or column in fixed_columns or column in cells:
            column = f"info.{column}"
        cells[column] = format_csv_cell(value)
    return cells


def format_header(columns: Sequence[str], fixed_columns: Sequence[str]) -> str:
    """Return the header line of `columns`, which start with `fixed_columns`.

    If there are info columns, their names and that of the last fixed column are quoted. Spreadsheets drop
    these optional quotes, which lets `is_generated_header` tell info columns from those that a user added.
    """
    if len(columns) <= len(fixed_columns):
        return format_row(columns)
    *unquoted_columns, _ = fixed_columns
    quoted_names = ('"{}"'.format(column.replace('"', '""')) for column in columns[len(unquoted_columns) :])
    return ",".join([*unquoted_columns, *quoted_names]) + "\r\n"


def is_generated_header(line: str, fixed_columns: tuple[str, ...]) -> bool:
    """Return True if `line` has only `fixed_columns`, or is exactly as `format_header` writes it."""
    columns = tuple(next(csv.reader([line]), ()))
    if columns[: len(fixed_columns)] != fixed_columns:
        return False
    return columns == fixed_columns or line.rstrip() == format_header(columns, fixed_columns).rstrip()


def format_row(cells: Iterable[str]) -> str:
    """Return `cells` as one CSV line, with its terminator."""
    csv.writer(buffer := io.StringIO()).writerow(cells)
    return buffer.getvalue()
