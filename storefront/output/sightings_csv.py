"""`--csv`: a row for each sighting."""

import csv
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from storefront.config.settings import AnyPath
from storefront.escaping import format_csv_cell
from storefront.io.atomic_write import replace_atomically
from storefront.output.csv_format import (
    BYTE_ORDER_MARK,
    SIGHTING_COLUMNS,
    format_header,
    format_info_cells,
    format_row,
)
from storefront.output.overwrite_check import is_stream
from storefront.output.text_files import LogWriter, wrap_write_errors
from storefront.records import Sighting, serialize_fields

log = logging.getLogger("storefront")


class SightingsCsvWriter(LogWriter):
    """Writes a row for each sighting. A row with a value for which the file has no column adds that column.

    That happens if an appended file has an older header, or the database changes during the run.
    """

    output_format = "csv"
    id_pattern = rb"\n(\d+),"

    def __init__(
        self, path: AnyPath, append: bool = False, brand_infos: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        """A new file has a column for each key in `brand_infos`, the `info` of the enrolled brands."""
        super().__init__(path, append)
        info_columns = [
            column for info in brand_infos for column in format_info_cells(info, SIGHTING_COLUMNS)
        ]
        self._columns = list(dict.fromkeys([*SIGHTING_COLUMNS, *info_columns]))
        self._has_header = self._is_resuming
        self._omitted_columns: set[str] = set()
        if self._is_resuming:
            with _open_csv(Path(path), "r") as file:
                self._columns = next(csv.reader(file))

    def open(self) -> None:
        """Open the file and write the header, unless it has one."""
        super().open()
        if not self._has_header:
            self._has_header = True
            prefix = "" if str(self._path) == "-" else BYTE_ORDER_MARK
            self.write(prefix + format_header(self._columns, SIGHTING_COLUMNS))

    def write_sighting(self, sighting: Sighting, snapshot_path: Path | None = None) -> None:
        """Write the row of `sighting`, with `snapshot_path` in the column `snapshot`."""
        values = serialize_fields(sighting) | {"snapshot": str(snapshot_path or "")}
        if sighting.start is not None and sighting.end is not None:
            values["duration"] = round(sighting.end - sighting.start, 4)
        cells = {column: format_csv_cell(values.get(column)) for column in SIGHTING_COLUMNS}
        cells |= format_info_cells(sighting.info, SIGHTING_COLUMNS)
        self.open()
        if new_columns := [column for column, cell in cells.items() if cell and column not in self._columns]:
            self._add_columns(new_columns)
        self.write(format_row(cells.get(column, "") for column in self._columns))

    def _complete_line(self, partial_line: bytes) -> bytes | None:
        if b"\0" in partial_line:
            return None
        return b'"\r\n' if partial_line.count(b'"') % 2 else b"\r\n"  # an open quote would absorb later rows

    def _add_columns(self, new_columns: list[str]) -> None:
        """Replace the file atomically by one that has `new_columns` too, empty in the existing rows."""
        if is_stream(self._path):
            for column in sorted(set(new_columns) - self._omitted_columns):
                log.warning(f"{self._path}: is a stream whose header is written, so {column} is omitted.")
            self._omitted_columns.update(new_columns)
            return
        path, columns = (
            Path(self._path),
            list(dict.fromkeys([*SIGHTING_COLUMNS, *self._columns, *new_columns])),
        )
        self.close()
        with (
            wrap_write_errors(path),
            replace_atomically(path) as temporary_path,
            _open_csv(path, "r") as old_file,
            _open_csv(temporary_path, "w") as new_file,
        ):
            new_file.write(format_header(columns, SIGHTING_COLUMNS))
            csv.DictWriter(new_file, columns).writerows(csv.DictReader(old_file))
        self._columns = columns


def _open_csv(path: Path, mode: str) -> TextIO:
    return path.open(mode, encoding="utf-8-sig", errors="surrogateescape", newline="")  # type: ignore[return-value]
