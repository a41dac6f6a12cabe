"""Reading the cells of an Excel `.xlsx` workbook as text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from storefront.errors import StorefrontError, describe_error

MAX_SHEET_ROW_COUNT = 2**20  # Excel's own limit


def read_sheets[Sheet](
    content: bytes,
    file_name: str,
    parse_rows: Callable[[Iterable[tuple[int, list[str]]]], Sheet],
    max_bytes: int,
    max_cell_count: int,
) -> dict[str, Sheet]:
    """Return the result of `parse_rows` for each visible sheet of the workbook `content`, by title.

    `parse_rows` gets a stream of `(row number, cells)`. Raise `StorefrontError` if the workbook is corrupt,
    exceeds `max_bytes` when decompressed, or has more than `max_cell_count` cells.
    """
    import openpyxl

    cell_count = 0

    def iter_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
        nonlocal cell_count
        sheet.reset_dimensions()  # some programs store a range that is smaller than the data
        for row_number, cells in enumerate(sheet.iter_rows(), 1):
            cell_count += len(cells)
            if cell_count > max_cell_count or row_number > MAX_SHEET_ROW_COUNT:
                raise StorefrontError(
                    f"{file_name}: more than the limit of {max_cell_count:,} cells or "
                    f"{MAX_SHEET_ROW_COUNT:,} rows."
                )
            yield row_number, list(map(_format_cell, cells))

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > max_bytes:
            raise StorefrontError(
                f"{file_name}: larger than the limit of {max_bytes // 10**6} MB when decompressed."
            )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl drops
            workbook = openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            return {
                sheet.title: parse_rows(iter_rows(sheet))
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible"
            }
    except StorefrontError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl raise many exception types
        raise StorefrontError(
            f"{file_name}: not an .xlsx workbook, or corrupt or encrypted ({describe_error(error)}). "
            "Save it as .xlsx or CSV, without a password."
        ) from None


def _format_cell(cell: Any) -> str:
    """Return the text of an openpyxl `cell`. Dates are in ISO 8601, and errors such as `#N/A` are empty."""
    match value := cell.value:
        case None:
            return ""
        case str():
            # Control characters are stored as `_x000D_`.
            return "" if cell.data_type == "e" else re.sub(r"_x00[01][0-9A-F]_", " ", value)
        case bool():
            return str(value).upper()
        case int() if re.fullmatch("0+", cell.number_format):  # a code with leading zeros
            return str(value).zfill(len(cell.number_format))
        case float():
            return f"{value:.15g}"  # Excel's precision
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case datetime.time() if not value.second:
            return value.isoformat("minutes")
    return str(value)
