"""Reading brands from a text file with one name on each line, a CSV or TSV table, or an `.xlsx` workbook."""

import codecs
import csv
import io
import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from storefront.config.yaml_loader import parse_number
from storefront.enrollment.brand_names import (
    FALSE_ALARM_DIRECTORY,
    MAX_NAME_LENGTH,
    compute_brand_key,
    is_valid_brand_name,
    normalize_brand_name,
)
from storefront.enrollment.workbooks import read_sheets
from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.items import Item

SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx")
MAX_BYTES = 100_000_000  # the name-suggestion-index is 14 MB
MAX_NAME_COUNT = 200_000
MAX_LINE_COUNT = 2_000_000  # Excel may export all of a sheet's 1,048,576 rows, although they are empty
MAX_CELL_COUNT = 5_000_000
MAX_COLUMN_COUNT = 1_000
NAME_COLUMNS = ("name", "brand", "brand name", "names", "brands")  # in order of priority
SINGLE_COLUMN_HEADERS = ("shop", "shops", "store", "stores", "chain", "chains", "company")
COMMENT_PREFIXES = ("# ", "sep=", "```")
MAX_HEADER_SEARCH_ROWS = 20
# The DOS end-of-file character. It is appended as a sentinel line, which an unclosed quote would absorb.
EOF_MARKER = "\x1a"
UNCLOSED_QUOTE = '"'  # the only cell of a row with an unclosed quote
BINARY_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx and .ods; of .xls

log = logging.getLogger("storefront")


class ListEncodingError(StorefrontError):
    """A list is not in the expected encoding. `reason` is the message without the command-line option."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} Or pass its encoding to build_db, such as --encoding cp1252 or gbk.")
        self.reason = reason


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


class _Table(NamedTuple):
    location: str
    """The prefix of a row's number in messages: `shops.csv, line`."""
    columns: list[str]
    name_column: str
    rows: list[_Row]


def read_list_bytes(path: Path) -> bytes:
    """Return the content of `path`. Raise `StorefrontError` if it is unreadable or exceeds `MAX_BYTES`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    if len(data) > MAX_BYTES:
        raise StorefrontError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB for a name list.")
    return data


def validate_encoding(encoding: str) -> None:
    """Raise `UsageError` if Python has no text encoding called `encoding`."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(
            f"There is no encoding {encoding!r}. Examples are cp1252 (Western Europe), cp1251 (Cyrillic), "
            "gbk (Chinese), cp932 (Japanese) and cp949 (Korean)."
        ) from None


def read_name_list(path: Path, origin: str, encoding: str | None = None) -> list[Item]:
    """Return the result of `parse_name_list` for the file at `path`, each item with `origin`."""
    return _create_items(_parse_tables(read_list_bytes(path), str(path), encoding), str(path), origin)


def parse_name_list(content: bytes, file_name: str, encoding: str | None = None) -> list[Item]:
    """Return the items of a list. The suffix of `file_name`, which is their origin, selects the format.

    A row gives a name item for its brand, another for its `text` cell, and an info item with all cells
    except the name. `encoding` applies to a text file without a byte order mark, and defaults to Unicode.
    Raise `StorefrontError` if the list is malformed, ambiguous or too large.
    """
    return _create_items(_parse_tables(content, file_name, encoding), file_name, file_name)


def _parse_tables(content: bytes, file_name: str, encoding: str | None) -> list[_Table]:
    if PurePath(file_name).suffix.lower() == ".xlsx":
        tables = _parse_workbook(content, file_name)
    else:
        tables = [_parse_delimited_text(content, file_name, encoding)]
    if sum(len(table.rows) for table in tables) > MAX_NAME_COUNT:
        raise _create_name_limit_error(file_name)
    return tables


def _create_name_limit_error(file_name: str) -> StorefrontError:
    return StorefrontError(f"{file_name}: more than the limit of {MAX_NAME_COUNT:,} names.")


def _create_items(tables: list[_Table], file_name: str, origin: str) -> list[Item]:
    items: list[Item] = []
    info_by_brand_key: dict[str, dict[str, Any]] = {}
    rows = ((table, row) for table in tables for row in table.rows)
    for table, (line_number, cells) in rows:
        location, columns = f"{table.location} {line_number}", table.columns
        cells_by_column = dict(zip(columns, cells, strict=False))
        brand = cells_by_column.pop(table.name_column, "")
        if any(cells[len(columns) :]):
            raise StorefrontError(
                f"{location}: more cells than the header has. Quote any cell that contains a comma."
            )
        if brand and not is_valid_brand_name(brand):
            raise StorefrontError(
                f"{location}: a name must have at most {MAX_NAME_LENGTH} characters, "
                f"and must not be {FALSE_ALARM_DIRECTORY}."
            )
        if not brand:
            log.warning(f"{location}: skipped, because the name is empty.")
            continue
        items.append(Item("name", brand, origin, text=brand))
        if text := cells_by_column.get("text"):
            items.append(Item("name", brand, origin, text=text))
        if info := {column: parse_number(cell) for column, cell in cells_by_column.items() if cell}:
            first_info = info_by_brand_key.setdefault(compute_brand_key(brand), info)
            if first_info is info:
                items.append(Item("info", brand, origin, info=info))
            elif first_info | {"text": ""} != info | {"text": ""}:
                log.warning(f"{location}: {brand} is listed again. The info of its first row is used.")
    has_columns = bool(items) and len(tables[-1].columns) > 1
    if has_columns and (last_brand := items[-1].brand or "").lower() in ("total", "grand total", "sum"):
        log.warning(
            f"{file_name}: the last row is read as the brand {last_brand}. If it is a totals row, delete it."
        )
    return items


def _parse_workbook(content: bytes, file_name: str) -> list[_Table]:
    """Return a table for each sheet that has a name column or, if none has, for the first sheet."""
    sheets = read_sheets(content, file_name, partial(_collect_rows, file_name), MAX_BYTES, MAX_CELL_COUNT)
    titles = [title for title, rows in sheets.items() if rows]
    selected_titles = [title for title in titles if _find_header_index(sheets[title]) is not None] or titles[
        :1
    ]
    for title in titles:
        if title not in selected_titles:
            log.warning(f"{file_name}: the sheet {title!r} is not read, as it has no column called name.")
    return [
        _create_table(file_name, f"{file_name}, sheet {title!r}, row", sheets[title], [sheets[title]])
        for title in selected_titles
    ]


def _parse_delimited_text(content: bytes, file_name: str, encoding: str | None) -> _Table:
    """Return the table for the delimiter that splits the header into the most columns."""
    if PurePath(file_name).suffix.lower() == ".txt":
        delimiters = ["\t"]
    else:
        delimiters = [",", *(delimiter for delimiter in ";\t|" if delimiter.encode() in content)]
    # Counting bytes is quick, and bounds the time and memory that parsing needs.
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINE_COUNT:
        raise _create_name_limit_error(file_name)
    if max(content.count(delimiter.encode()) for delimiter in delimiters) > MAX_CELL_COUNT:
        raise StorefrontError(f"{file_name}: more than the limit of {MAX_CELL_COUNT:,} cells.")
    encoding = _select_encoding(content, file_name, encoding)
    splits = [
        _collect_rows(file_name, _split_lines(content, file_name, encoding, delimiter))
        for delimiter in delimiters
    ]
    rows = max(splits, key=_count_header_cells)
    if rows and rows[-1].cells == [UNCLOSED_QUOTE]:
        raise StorefrontError(f"{file_name}, line {rows[-1].line_number}: a quotation mark is not closed.")
    return _create_table(file_name, f"{file_name}, line", rows, splits)


def _select_encoding(content: bytes, file_name: str, encoding: str | None) -> str:
    """Return `encoding`, or the Unicode encoding of `content`. Raise `StorefrontError` if decoding fails."""
    is_unicode = (
        not encoding
        or codecs.lookup(encoding).name in ("utf-16", "utf-32")  # these names do not give the byte order
        or content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    )
    if not encoding or is_unicode:
        encoding = json.detect_encoding(content)  # UTF-8, or UTF-16 ("Unicode" on Windows)
    try:
        is_binary = "\0" in content.decode(encoding)
    except UnicodeError as error:
        is_binary = content.startswith(BINARY_SIGNATURES)
        if not is_binary:
            line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            expected_encoding = "UTF-8" if is_unicode else encoding
            raise ListEncodingError(
                f"{file_name}, line {line_number}: the encoding is not {expected_encoding}. "
                'Save the file as UTF-8; in Excel, as "CSV UTF-8" or .xlsx.'
            ) from None
    if is_binary:
        raise StorefrontError(
            f"{file_name}: not a text file. Save it as plain text or CSV in UTF-8, or as .xlsx."
        )
    return encoding


def _split_lines(
    content: bytes, file_name: str, encoding: str, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its cells: `[UNCLOSED_QUOTE]` for a row that never ends."""
    lines = itertools.chain(io.TextIOWrapper(io.BytesIO(content), encoding), [EOF_MARKER])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            is_unclosed = reader.line_num > line_number and cells[-1].endswith(EOF_MARKER)
            yield line_number, [UNCLOSED_QUOTE] if is_unclosed else cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise StorefrontError(
            f"{file_name}, line {line_number}: {error}. Check for an unclosed quotation mark."
        ) from None


def _collect_rows(file_name: str, raw_rows: Iterable[tuple[int, list[str]]]) -> list[_Row]:
    """Return the normalized rows without empty rows, comments and trailing empty cells."""
    rows = []
    for line_number, raw_cells in raw_rows:
        if not any(raw_cells):
            continue
        cells = [cell and " ".join(normalize_brand_name(cell).split()) for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith(COMMENT_PREFIXES):
            rows.append(_Row(line_number, cells))
        if len(rows) > MAX_NAME_COUNT + MAX_HEADER_SEARCH_ROWS:
            raise _create_name_limit_error(file_name)
    return rows


def _count_header_cells(rows: list[_Row]) -> int:
    header_index = _find_header_index(rows)
    return 0 if header_index is None else len(rows[header_index].cells)


def _create_table(file_name: str, location: str, rows: list[_Row], splits: list[list[_Row]]) -> _Table:
    """Separate the header of `rows` from the data. `splits` has the rows for every possible delimiter."""
    header_index = _find_header_index(rows)
    data_rows = rows if header_index is None else rows[header_index + 1 :]
    if header_index is not None and len(rows[header_index].cells) > 1:
        return _Table(location, *_parse_header(location, rows[header_index]), data_rows)
    _validate_single_column(file_name, data_rows, splits)
    if header_index is None and data_rows and data_rows[0].cells[-1].lower() in SINGLE_COLUMN_HEADERS:
        data_rows = data_rows[1:]
    name_rows = [_Row(row.line_number, [", ".join(filter(None, row.cells))]) for row in data_rows]
    return _Table(location, ["name"], "name", name_rows)


def _find_header_index(rows: list[_Row]) -> int | None:
    """Return the index of the first row that has one of `NAME_COLUMNS`, or None. Earlier rows are titles.

    A single-cell row is a header only at index 0, because a chain may be named "Brand".
    """
    for index, row in enumerate(rows[:MAX_HEADER_SEARCH_ROWS]):
        has_name_column = any(_normalize_column_name(cell) in NAME_COLUMNS for cell in row.cells)
        if has_name_column and (len(row.cells) > 1 or index == 0):
            return index
    return None


def _normalize_column_name(cell: str) -> str:
    return cell.lower().replace("_", " ").rstrip(":*")


def _parse_header(location: str, header: _Row) -> tuple[list[str], str]:
    """Return the column names, and the column with the brand names."""
    if len(header.cells) > MAX_COLUMN_COUNT:
        raise StorefrontError(
            f"{location} {header.line_number}: more than the limit of {MAX_COLUMN_COUNT:,} columns."
        )
    columns = [
        "text" if _normalize_column_name(cell) == "text" else cell or f"column {index + 1}"
        for index, cell in enumerate(header.cells)
    ]
    if duplicates := [column for index, column in enumerate(columns) if column in columns[:index]]:
        raise StorefrontError(
            f"{location} {header.line_number}: two columns are called {duplicates[0]!r}. Rename one."
        )
    name_column = next(
        column
        for expected in NAME_COLUMNS
        for column in columns
        if _normalize_column_name(column) == expected
    )
    return columns, name_column


def _validate_single_column(file_name: str, rows: list[_Row], splits: list[list[_Row]]) -> None:
    """Raise `StorefrontError` if any delimiter splits most rows. A minority of names may contain one."""
    for split in splits:
        split_row_count = sum(sum(map(bool, row.cells)) > 1 for row in split)
        if rows and split_row_count > len(split) / 2:
            raise StorefrontError(
                f"{file_name}: has several columns, and none is called name or brand. "
                "Add one of these headers to the column with the names."
            )
    if len(rows) == 1 and "," in rows[0].cells[0]:
        log.warning(f"{file_name}: its only line is read as one name. Put each name on a separate line.")
