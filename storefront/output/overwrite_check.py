"""Overwrite protection: an output may replace only an unedited output of an earlier run."""

import csv
import json
import os
import re
import zlib
from pathlib import Path
from typing import Literal

from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, describe_error
from storefront.output import csv_format

# Every HTML report starts with this text. Changing it makes existing reports unreplaceable.
REPORT_SIGNATURE = '<!doctype html>\n<meta name="generator" content="Storefront">'
# The keys that identify each record type in JSON Lines.
_RECORD_SIGNATURES = (
    {"source", "ms", "detections"},
    {"event", "id", "source", "brand"},
    {"query", "source", "match"},
    {"change", "brand", "lat", "lon"},
    {"id", "kind", "origin", "removed"},
    {"group", "source", "box"},
)
_CHECKSUM_PATTERN = re.compile(rb'\{"generator": "Storefront ([0-9a-f]{8})",')
_XML_CHECKSUM_TEMPLATE = b"<!-- Storefront %08x -->\n"

OutputFormat = Literal["jsonl", "csv", "totals", "document"]
"""A document is written in one operation: an HTML report, OSM XML, or JSON such as COCO or GeoJSON."""


def add_checksum(json_object: bytes) -> bytes:
    """Return `json_object` with a first member, `generator`, whose CRC-32 reveals later edits."""
    return b'{"generator": "Storefront %08x",%s' % (zlib.crc32(json_object[1:]), json_object[1:])


def add_xml_checksum(xml_document: bytes) -> bytes:
    """Return `xml_document` followed by a comment whose CRC-32 reveals later edits."""
    return xml_document + _XML_CHECKSUM_TEMPLATE % zlib.crc32(xml_document)


def is_stream(output_path: AnyPath) -> bool:
    """Return True if `output_path` is `-`, a pipe, a device, or a descriptor's path such as `/dev/stdout`."""
    name = os.fspath(output_path)
    if name == "-" or name.startswith("/dev/fd/") or (name.startswith("/dev/") and os.path.islink(name)):
        return True
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))


def check_replaceable(output_path: AnyPath) -> OutputFormat | None:
    """Raise `StorefrontError` unless `output_path` can be written without data loss.

    Return the format of the existing output, or None if the path is absent, empty or a stream.
    """
    path = Path(output_path)
    try:
        if is_stream(output_path):
            return None
        if path.is_dir():
            raise StorefrontError(f"{path}: is a directory, but a file is required. Choose another name.")
        check_writable(path)
        if not path.is_file() or not path.stat().st_size:
            return None
        if output_format := _detect_output_format(path):
            return output_format
    except OSError as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    raise StorefrontError(
        f"{path}: exists, and Storefront did not write it, or it was edited since. Choose another name."
    )


def check_writable(path: Path) -> None:
    """Raise `StorefrontError` if `path`, or else its nearest existing ancestor, is not writable.

    Call it before processing starts, because some outputs are written only at the end of a run.
    """
    absolute_path = path.absolute()
    existing = next(candidate for candidate in (absolute_path, *absolute_path.parents) if candidate.exists())
    if existing != absolute_path and not existing.is_dir():
        raise StorefrontError(f"{path}: cannot be written, as {existing} is not a directory.")
    if not os.access(existing, os.W_OK):
        raise StorefrontError(f"{path}: cannot be written, as {existing} is read-only. Choose another path.")


def _detect_output_format(path: Path) -> OutputFormat | None:
    """Return the format of the file at `path`, or None if it is not an unedited Storefront output."""
    with path.open("rb") as file:
        first_line = file.readline(10_000_000)
        if match := _CHECKSUM_PATTERN.match(first_line):
            checksum = zlib.crc32(first_line[match.end() :] + file.read())
            return "document" if checksum == int(match[1], 16) else None
        if first_line.startswith(b"<?xml"):
            content = first_line + file.read()
            xml_document = content[: -len(_XML_CHECKSUM_TEMPLATE % 0)]
            return "document" if content == add_xml_checksum(xml_document) else None
        if (first_line + file.read(100)).startswith(REPORT_SIGNATURE.encode()):
            return "document"
    try:
        if first_line.startswith(b"{"):
            keys = json.loads(first_line).keys()
            return "jsonl" if any(signature <= keys for signature in _RECORD_SIGNATURES) else None
        return _detect_csv_format(path)
    except (ValueError, csv.Error, RecursionError):
        return None


def _detect_csv_format(path: Path) -> OutputFormat | None:
    """Return None unless the header is one that Storefront writes, and no row has an additional cell."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header_line = file.readline(10_000_000)
        columns = tuple(next(csv.reader([header_line]), ()))
        is_totals = csv_format.is_generated_header(header_line, csv_format.TOTALS_COLUMNS)
        is_sightings = columns in csv_format.RELEASED_SIGHTING_COLUMNS or csv_format.is_generated_header(
            header_line, csv_format.SIGHTING_COLUMNS
        )
        if not (is_totals or is_sightings) or any(len(row) > len(columns) for row in csv.reader(file)):
            return None
        return "totals" if is_totals else "csv"
