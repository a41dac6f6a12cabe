"""The index format: one SQLite file, updated in transactions so that it survives a kill at any time.

    header    one row: the format version, the preset, the features' cache key and the sum of all checksums
    files     per file: its path relative to the index, its size and mtime, its entries and their features
    pictures  per entry: a JPEG thumbnail, for verification, for reports and for recomputing features

A photo has one entry, and a TIFF has one for each page. A document has one for each logo on each page.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from storefront.config.settings import PRESETS, ConfigOverrides
from storefront.errors import StorefrontError, describe_error
from storefront.io.locking import acquire_write_lock, has_content

FORMAT_VERSION = 1
APPLICATION_ID = b"Stfr"  # at offset 68 of the SQLite file
_SCHEMA = (
    f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}",
    "CREATE TABLE header (json BLOB, checksum INTEGER)",
    "CREATE TABLE files (id INTEGER PRIMARY KEY, checksum INTEGER, json BLOB, features BLOB)",
    "CREATE TABLE pictures (id INTEGER PRIMARY KEY, jpeg BLOB)",
)
_MAX_ENTRIES_PER_FILE = 1 << 24
# Errors with these name prefixes come from the environment, and do not indicate a corrupt file.
_ENVIRONMENT_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_READONLY", "SQLITE_CANTOPEN")

AffineCoefficients = tuple[float, float, float, float, float, float]
"""The first two rows of a `(3, 3)` transform."""


class IndexHeader(msgspec.Struct, frozen=True):
    config_overrides: ConfigOverrides = msgspec.field(name="choice")
    is_document_index: bool = msgspec.field(name="documents")
    cache_key: str = msgspec.field(name="key")
    last_directory: bytes = msgspec.field(name="home", default=b"")
    """The directory that contained the index when it was last written."""
    checksum_total: int = msgspec.field(name="total", default=0)
    format_version: int = msgspec.field(name="format", default=FORMAT_VERSION)
    mount_points: tuple[bytes, ...] = msgspec.field(name="mounts", default=())
    """Those under which files have ever been indexed."""


class IndexEntry(msgspec.Struct, frozen=True, array_like=True):
    page: int | None
    size: tuple[int, int]
    """The `(width, height)` of the whole photo or page."""
    to_source_affine: AffineCoefficients
    """From the thumbnail to the photo or page."""
    keypoint_count: int
    checksum: int
    """The CRC-32 of the thumbnail."""


class IndexedFile(msgspec.Struct, frozen=True, array_like=True):
    path: bytes
    size: int
    mtime_ns: int
    entries: list[IndexEntry]


@dataclass(frozen=True)
class EntryData:
    """The fields of an `IndexEntry` with its features and thumbnail, as input to `Index.add_file`."""

    page: int | None
    size: tuple[int, int]
    to_source_affine: AffineCoefficients
    keypoint_count: int
    feature_bytes: bytes
    jpeg: bytes


class _HeaderVersion(msgspec.Struct):
    format: int


class _ChecksumError(Exception):
    pass


class Index:
    """An open index file. All failures raise `StorefrontError`."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        self.header = self._read_header()
        self._directory = path.resolve().parent

    @staticmethod
    def open(path: Path) -> "Index":
        """Open an existing index for reading."""
        if not has_content(path):
            raise StorefrontError(f"{path}: no such index. Create one with storefront index.")
        with ExitStack() as on_failure:
            index = Index(path, on_failure.enter_context(closing(_open_connection(path))))
            on_failure.pop_all()
        return index

    @staticmethod
    @contextmanager
    def open_for_writing(path: Path, initial_header: IndexHeader) -> Iterator["Index"]:
        """Lock and open the index, creating it with `initial_header` if needed. Changes need a commit."""
        with acquire_write_lock(path), closing(_open_connection(path)) as connection:
            try:
                connection.execute("PRAGMA secure_delete = ON")  # overwrite the thumbnails of removed files
                if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    connection.execute("BEGIN")
                    for statement in _SCHEMA:
                        connection.execute(statement)
                    _commit_header(connection, initial_header)
            except (sqlite3.Error, ValueError) as error:
                raise StorefrontError(
                    f"{path}: is damaged, or cannot be written ({describe_error(error)})."
                ) from None
            yield Index(path, connection)

    def close(self) -> None:
        self._connection.close()

    def iter_files(self) -> Iterator[tuple[int, IndexedFile, bytes]]:
        """Yield each file's id, metadata and feature bytes from one snapshot, verifying their checksums."""
        with self._translate_errors():
            checksum_total, decode = 0, msgspec.json.Decoder(IndexedFile).decode
            self._connection.execute("SAVEPOINT reading")
            self.header = self._read_header()
            for file_id, checksum, metadata_json, feature_bytes in self._connection.execute(
                "SELECT id, checksum, json, features FROM files"
            ):
                _verify_checksum(_compute_file_checksum(file_id, metadata_json, feature_bytes), checksum)
                checksum_total += checksum
                yield file_id, decode(metadata_json), feature_bytes
            self._connection.execute("RELEASE reading")
            _verify_checksum(checksum_total, self.header.checksum_total)

    def read_thumbnail(self, file_id: int, entry_index: int, checksum: int) -> bytes:
        """Return the JPEG thumbnail of a file's entry, verified against the entry's `checksum`."""
        with self._translate_errors():
            row = self._connection.execute(
                "SELECT jpeg FROM pictures WHERE id = ?", (_get_thumbnail_id(file_id, entry_index),)
            ).fetchone()
            (jpeg,) = row or (None,)
            if jpeg is not None and zlib.crc32(jpeg) == checksum:
                return jpeg
            if self._read_header() != self.header:
                raise StorefrontError(f"{self.path}: was changed after it was opened. Open it again.")
            raise _ChecksumError("a thumbnail is missing or has a checksum mismatch")

    def encode_path(self, path: Path) -> bytes:
        """Return `path` as stored: relative to the index if possible, so that both can be moved together."""
        absolute_path = path.parent.resolve() / path.name
        if absolute_path.anchor != self._directory.anchor:  # on another Windows drive
            return os.fsencode(absolute_path.as_posix())
        return os.fsencode(Path(os.path.relpath(absolute_path, self._directory)).as_posix())

    def resolve_path(self, file: IndexedFile) -> Path:
        """Resolve `file.path` against the index's directory, or its last one if only the index moved."""
        current_path, previous_path = (
            Path(os.path.normpath(Path(directory, os.fsdecode(file.path))))
            for directory in (self._directory, os.fsdecode(self.header.last_directory))
        )
        if current_path != previous_path and not current_path.exists() and previous_path.exists():
            return previous_path
        return current_path

    def add_file(self, stored_path: bytes, size: int, mtime_ns: int, entries: list[EntryData]) -> None:
        """Insert a file with its entries. `stored_path` is a result of `encode_path`."""
        stored_entries = [
            IndexEntry(
                entry.page, entry.size, entry.to_source_affine, entry.keypoint_count, zlib.crc32(entry.jpeg)
            )
            for entry in entries
        ]
        metadata_json = msgspec.json.encode(IndexedFile(stored_path, size, mtime_ns, stored_entries))
        feature_bytes = b"".join(entry.feature_bytes for entry in entries)
        with self._translate_errors():
            file_id = 1 + (self._connection.execute("SELECT max(id) FROM files").fetchone()[0] or 0)
            checksum = _compute_file_checksum(file_id, metadata_json, feature_bytes)
            self._connection.execute(
                "INSERT INTO files (id, checksum, json, features) VALUES (?, ?, ?, ?)",
                (file_id, checksum, metadata_json, feature_bytes),
            )
            self._connection.executemany(
                "INSERT INTO pictures (id, jpeg) VALUES (?, ?)",
                [(_get_thumbnail_id(file_id, index), entry.jpeg) for index, entry in enumerate(entries)],
            )
        self.header = replace(self.header, checksum_total=self.header.checksum_total + checksum)

    def remove_file(self, file_id: int) -> None:
        """Delete a file and its thumbnails."""
        with self._translate_errors():
            (checksum,) = self._connection.execute(
                "SELECT checksum FROM files WHERE id = ?", (file_id,)
            ).fetchone()
            self._connection.execute("DELETE FROM files WHERE id = ?", (file_id,))
            self._connection.execute(
                "DELETE FROM pictures WHERE id BETWEEN ? AND ?",
                (_get_thumbnail_id(file_id, 0), _get_thumbnail_id(file_id + 1, 0) - 1),
            )
        self.header = replace(self.header, checksum_total=self.header.checksum_total - checksum)

    def commit_changes(self, **header_fields: Any) -> None:
        """Commit the open transaction, replacing these fields of the header."""
        self.header = replace(self.header, last_directory=os.fsencode(self._directory), **header_fields)
        with self._translate_errors():
            _commit_header(self._connection, self.header)

    def _read_header(self) -> IndexHeader:
        with self._translate_errors():
            rows = self._connection.execute("SELECT json, checksum FROM header").fetchall()
            ((header_json, checksum),) = rows
            _verify_checksum(zlib.crc32(header_json), checksum)
            if msgspec.json.decode(header_json, type=_HeaderVersion).format <= FORMAT_VERSION:
                header = msgspec.json.decode(header_json, type=IndexHeader)
                if header.config_overrides.preset in PRESETS:
                    return header
        raise StorefrontError(f"{self.path}: written by a newer Storefront. Upgrade to open it.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert SQLite, checksum and decoding errors to `StorefrontError`."""
        try:
            yield
        except (sqlite3.Error, _ChecksumError, ValueError, TypeError, MemoryError) as error:
            reason = describe_error(error)
            if getattr(error, "sqlite_errorname", "").startswith(_ENVIRONMENT_ERRORS):
                raise StorefrontError(f"{self.path}: {reason}. Its content is unchanged.") from None
            raise StorefrontError(
                f"{self.path}: the index is damaged ({reason}). Delete it and run storefront index."
            ) from None


def _get_thumbnail_id(file_id: int, entry_index: int) -> int:
    return file_id * _MAX_ENTRIES_PER_FILE + entry_index


def _compute_file_checksum(file_id: int, metadata_json: bytes, feature_bytes: bytes) -> int:
    return zlib.crc32(feature_bytes, zlib.crc32(metadata_json, file_id))


def _verify_checksum(actual: int, expected: int) -> None:
    if actual != expected:
        raise _ChecksumError("checksum mismatch")


def _commit_header(connection: sqlite3.Connection, header: IndexHeader) -> None:
    header_json = msgspec.json.encode(header)
    connection.execute("DELETE FROM header")
    connection.execute(
        "INSERT INTO header (json, checksum) VALUES (?, ?)", (header_json, zlib.crc32(header_json))
    )
    connection.commit()


def _open_connection(path: Path) -> sqlite3.Connection:
    try:
        if has_content(path):
            with path.open("rb") as file:
                if file.read(72)[68:] != APPLICATION_ID:
                    raise StorefrontError(f"{path}: not a Storefront index, or its header is damaged.")
        return sqlite3.connect(path, timeout=60, check_same_thread=False, cached_statements=0)
    except (OSError, sqlite3.Error) as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
