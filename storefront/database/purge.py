"""`storefront db purge`: permanently deleting removed items and stored absolute paths."""

from functools import cache
from pathlib import Path, PureWindowsPath

from msgspec import structs

from storefront.config.settings import AnyPath
from storefront.database.archive import lock_database
from storefront.database.mutable_database import MutableDatabase
from storefront.database.purge_digests import compute_item_digest, hash_source_path
from storefront.database.transaction import Transaction
from storefront.enrollment.brand_names import compute_brand_key
from storefront.items import MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE, Item
from storefront.runtime.thread_pool import ThreadPool


def purge_db(db: AnyPath, threads: int | None = None, *, keep_paths: bool = False) -> list[Item]:
    """Permanently delete the removed items of the database `db`, and return them, without info items.

    Its absolute paths are deleted too, unless `keep_paths` is set. Removals persist across later builds.
    """
    with lock_database(Path(db)) as stored:
        transaction = Transaction(Path(db), stored, ThreadPool(threads))
        deleted_items = delete_removed_items(transaction.database)
        if not keep_paths:
            delete_paths(transaction.database)
        transaction.commit()
    return [item for item in deleted_items if item.kind != "info"]


def delete_removed_items(database: MutableDatabase) -> list[Item]:
    """Delete the removed items of `database`, and return them. Record what builds must keep removed."""
    deleted_items = [item for item in database.items if item.removed]
    database.items = [item for item in database.items if not item.removed]
    used_keys = {
        compute_brand_key(name)
        for item in database.items
        for name in (item.brand or "", *item.source_brand_names)
    }
    used_keys.update(map(compute_brand_key, database.removed_brands))
    for item in deleted_items:
        brand_revision = database.removed_brands.get(item.brand or "")
        for name in item.source_brand_names:
            # The rename is deleted with the item, so the name that its source uses must be removed as well.
            if brand_revision and (key := compute_brand_key(name)) not in used_keys:
                database.removed_brands[name] = brand_revision
                used_keys.add(key)
        if not item.dropped and item.removal_revision != brand_revision:
            database.purged_digests.update(
                compute_item_digest(structs.replace(item, brand=name))
                for name in (item.brand, *item.source_brand_names)
            )
    return deleted_items


def delete_paths(database: MutableDatabase) -> None:
    """Replace each source path of `database` by its hash, and each absolute origin by its file name."""
    hash_path = cache(hash_source_path)
    for index, item in enumerate(database.items):
        sources = (
            path if path in (MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE) else hash_path(path)
            for path in item.sources
        )
        origin_path = PureWindowsPath(item.origin)  # parses both separators, as the file may be from any OS
        is_absolute = origin_path.anchor or ".." in origin_path.parts
        database.update_item(
            index, sources=tuple(sources), origin=origin_path.name if is_absolute else item.origin
        )
