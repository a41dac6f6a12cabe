"""The database file: one ZIP archive, with a checksum for every member.

    storefront.json   the format version, the config, the removed brands and the items (see `items.py`)
    pictures/ID.jpg   the items' images, from which the remaining members can be rebuilt
    derived.json      the gallery's metadata and its cache key
    derived/*.npy     the gallery's arrays: descriptors, embeddings and k-d trees

Only the first two rows define the format. A release with a different cache key rebuilds the gallery.
"""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from storefront.config.settings import PRESETS, ConfigOverrides
from storefront.database.format_1_migration import migrate_format_1
from storefront.errors import StorefrontError, describe_error
from storefront.io.atomic_write import replace_atomically
from storefront.io.locking import acquire_write_lock, has_content
from storefront.items import Database, DerivedData, Item

FORMAT_VERSION = 2
MANIFEST_NAME = "storefront.json"
ZIP_HEADER_SIZE = 30  # bytes before the name of the first member


class _VersionHeader(msgspec.Struct):
    format: int


class _Manifest(_VersionHeader, omit_defaults=True):
    config: ConfigOverrides = msgspec.field(name="choice")
    removed_brands: dict[str, int] = msgspec.field(name="removed")
    items: list[Item]
    purged_digests: list[str] = []


class _DerivedManifest(msgspec.Struct):
    key: str
    array_names: list[str] = msgspec.field(name="arrays")
    metadata: msgspec.Raw = msgspec.field(name="facts")


def read_database(path: Path) -> Database:
    """Return the database at `path`, migrated in memory if it has format 1.

    Raise `StorefrontError` if the file is missing, unreadable, corrupt or from a newer release.
    """
    try:
        with path.open("rb") as file:
            if file.read(ZIP_HEADER_SIZE + len(MANIFEST_NAME))[ZIP_HEADER_SIZE:] != MANIFEST_NAME.encode():
                raise StorefrontError(f"{path}: not a Storefront database, or its header is corrupt.")
            return _read_archive(path, zipfile.ZipFile(file))
    except (FileNotFoundError, NotADirectoryError):
        raise _create_not_found_error(path) from None
    except (PermissionError, IsADirectoryError) as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    except StorefrontError:
        raise
    except Exception as error:  # zipfile raises many exception types for a corrupt archive
        raise StorefrontError(
            f"{path}: the database is corrupt ({describe_error(error)}). "
            "Restore a backup, or delete it and run build_db."
        ) from None


def _create_not_found_error(path: Path) -> StorefrontError:
    return StorefrontError(f"{path}: no such database. Check the path, or create it with build_db.")


def _read_archive(path: Path, archive: zipfile.ZipFile) -> Database:
    manifest_json = archive.read(MANIFEST_NAME)
    version = msgspec.json.decode(manifest_json, type=_VersionHeader).format
    if version > FORMAT_VERSION:
        raise StorefrontError(
            f"{path}: written by a newer Storefront (format {version}; this release reads up to "
            f"{FORMAT_VERSION}). Upgrade to open it."
        )
    read_format = migrate_format_1 if version == 1 else _read_current_format
    database = read_format(manifest_json, archive)
    if database.config.preset not in PRESETS:
        raise StorefrontError(
            f"{path}: written by a newer Storefront, with the preset {database.config.preset!r}. "
            "Upgrade to open it."
        )
    return database


def _read_current_format(manifest_json: bytes, archive: zipfile.ZipFile) -> Database:
    manifest = msgspec.json.decode(manifest_json, type=_Manifest)
    items = tuple(
        structs.replace(item, jpeg=archive.read(f"pictures/{item.id}.jpg"))
        if item.kind in ("crop", "false_alarm")
        else item
        for item in manifest.items
    )
    derived_manifest = msgspec.json.decode(archive.read("derived.json"), type=_DerivedManifest)
    arrays = {
        name: np.load(io.BytesIO(archive.read(f"derived/{name}.npy")), allow_pickle=False)
        for name in derived_manifest.array_names
    }
    derived = DerivedData(derived_manifest.key, bytes(derived_manifest.metadata), arrays)
    return Database(
        manifest.config, items, manifest.removed_brands, derived, frozenset(manifest.purged_digests)
    )


@contextmanager
def lock_database(path: Path) -> Iterator[Database]:
    """Hold the write lock of `path` for the block, and yield the database as read under that lock."""
    if not path.exists():  # acquiring the lock would create the parent directory
        raise _create_not_found_error(path)
    with acquire_write_lock(path):
        yield read_database(path)


@contextmanager
def lock_or_create_database(path: Path) -> Iterator[Database | None]:
    """Like `lock_database`, but yield None if `path` is missing or empty, for the caller to create it."""
    with acquire_write_lock(path):
        yield read_database(path) if has_content(path) else None


def write_database(path: Path, database: Database) -> None:
    """Atomically replace `path` with `database`, which must have `derived` set. The output is deterministic.

    The caller must hold the write lock.
    """
    with replace_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        _write_members(archive, database)


def _write_members(archive: zipfile.ZipFile, database: Database) -> None:
    derived = database.derived
    assert derived is not None

    def write_json(name: str, content: object) -> None:
        # Only JSON members are compressed: the items of a long name list are highly repetitive.
        archive.writestr(zipfile.ZipInfo(name), msgspec.json.encode(content), zipfile.ZIP_DEFLATED, 1)

    manifest_items = [structs.replace(item, jpeg=b"") if item.jpeg else item for item in database.items]
    digests = sorted(database.purged_digests)
    manifest = _Manifest(FORMAT_VERSION, database.config, database.removed_brands, manifest_items, digests)
    write_json(MANIFEST_NAME, manifest)
    for item in database.items:
        if item.jpeg:
            archive.writestr(zipfile.ZipInfo(f"pictures/{item.id}.jpg"), item.jpeg)
    write_json(
        "derived.json",
        _DerivedManifest(derived.key, list(derived.arrays), msgspec.Raw(derived.metadata_json)),
    )
    for name, array in derived.arrays.items():
        member = zipfile.ZipInfo(f"derived/{name}.npy")
        with archive.open(member, "w", force_zip64=array.nbytes > 2**30) as file:
            np.save(file, array)
