"""`storefront db`: single edits of a database. Each persists across later builds, and can be undone.

In every function, `db` is the path of the database, and `threads` is the thread count for updating its
gallery (None for all cores).
"""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import structs

from storefront.config.settings import AnyPath
from storefront.database.archive import lock_database, read_database
from storefront.database.build_report import log_false_alarms
from storefront.database.mutable_database import MutableDatabase
from storefront.database.transaction import Transaction
from storefront.enrollment.brand_names import compute_brand_key, normalize_brand_name, validate_brand_name
from storefront.enrollment.crops import create_crop_item, create_false_alarm_item
from storefront.enrollment.false_alarms import is_unbound_false_alarm
from storefront.enrollment.gallery_builder import load_or_build_gallery
from storefront.enrollment.warnings import collect_name_warnings, find_crop_problem
from storefront.errors import UsageError
from storefront.io.file_discovery import format_path
from storefront.io.images import AnyImage, as_image
from storefront.items import MANUAL_SOURCE, Database, Item
from storefront.runtime.thread_pool import ThreadPool

log = logging.getLogger("storefront")


def list_items(db: AnyPath, brand: str | None = None) -> list[Item]:
    """Return the crops, names and false alarms of `brand` or of all brands, including removed ones.

    The items are sorted by brand. Raise `UsageError` if `brand` is not in the database.
    """
    database = read_bound_database(db)
    if brand is not None:
        brand = MutableDatabase(database, str(db)).require_brand(normalize_brand_name(brand))
    items = _exclude_info_items(item for item in database.items if brand in (None, item.brand))
    return sorted(items, key=lambda item: (item.brand is None, (item.brand or "").casefold()))


def read_bound_database(db: AnyPath) -> Database:
    """Return the database, with any false alarms migrated from format 1 bound to their brands."""
    database = read_database(Path(db))
    if any(map(is_unbound_false_alarm, database.items)):
        return load_or_build_gallery(
            database, database.config.resolve_settings(), ThreadPool(), str(db)
        ).database
    return database


def add_crop(
    db: AnyPath, brand: str | None, image: AnyImage, threads: int | None = None, *, origin: str | None = None
) -> str:
    """Enroll `image` as a crop of `brand`, or as a false alarm if `brand` is None. Return the item's id.

    `origin` defaults to the path of `image`, if it is a path.
    """
    if brand is None:
        return add_false_alarm(db, None, image, threads, origin=origin)
    item = create_crop_item(as_image(image), brand, origin or _get_origin(image))
    return add_items(db, [item], threads)[0].id


def add_false_alarm(
    db: AnyPath, brand: str | None, image: AnyImage, threads: int | None = None, *, origin: str | None = None
) -> str:
    """Record that the sign in `image` is not `brand`, and return the item's id.

    If `brand` is None, the false alarm applies to the brands that the sign currently matches.
    """
    item = create_false_alarm_item(as_image(image), brand, origin or _get_origin(image))
    return add_items(db, [item], threads)[0].id


def add_name(
    db: AnyPath,
    brand: str,
    text: str | None = None,
    threads: int | None = None,
    *,
    origin: str = MANUAL_SOURCE,
) -> str:
    """Enroll `text` (by default `brand`) as the text on the signs of `brand`. Return the item's id."""
    return add_items(db, [Item("name", brand, origin, text=text or brand)], threads)[0].id


def add_items(db: AnyPath, items: Iterable[Item], threads: int | None = None) -> list[Item]:
    """Add `items` in one transaction, and return them as stored. An existing duplicate is restored instead.

    Raise `UsageError`, and add nothing, if a crop is too small or has too few keypoints.
    """
    with lock_database(Path(db)) as stored:
        transaction = Transaction(Path(db), stored, ThreadPool(threads))
        indices = [index for item in items for index in _add_item(transaction.database, item)]
        gallery = transaction.build_gallery()
        # Binding appends a copy of a false alarm for each further brand that it matches.
        indices += range(len(transaction.database.items), len(gallery.database.items))
        added_items = [gallery.database.items[index] for index in dict.fromkeys(indices)]
        for crop_index, crop in enumerate(gallery.database.crops):
            if crop in added_items and (problem := find_crop_problem(gallery, crop_index)):
                raise UsageError(f"{crop.origin if '.' in crop.origin else 'That crop'} has {problem}")
        transaction.commit(gallery)
    log_false_alarms(item for item in added_items if item.kind == "false_alarm")
    enrolled_brands = {item.brand for item in added_items if item.brand and item.kind != "false_alarm"}
    for warning in collect_name_warnings(gallery, sorted(enrolled_brands), str(db)):
        log.warning(warning)
    return added_items


def remove_brand(db: AnyPath, brand: str, threads: int | None = None) -> list[Item]:
    """Mark all items of `brand` as removed, and return them. Builds skip the brand until it is restored."""
    return _apply_edit(db, threads, lambda database: database.remove_brand(normalize_brand_name(brand)))


def restore_brand(db: AnyPath, brand: str, threads: int | None = None) -> list[Item]:
    """Undo the latest removal of items of `brand`, by an edit or by `build_db`. Return the restored items."""
    return _apply_edit(db, threads, lambda database: database.restore_brand(normalize_brand_name(brand)))


def remove_items(db: AnyPath, ids: str | Iterable[str], threads: int | None = None) -> list[Item]:
    """Mark the items with `ids` as removed, and return them. Raise `UsageError` for an unknown id."""
    return _apply_edit(
        db, threads, lambda database: [database.remove_item(index) for index in _get_indices(database, ids)]
    )


def restore_items(db: AnyPath, ids: str | Iterable[str], threads: int | None = None) -> list[Item]:
    """Restore the items with `ids`, and return them. Raise `UsageError` for an unknown id."""
    return _apply_edit(
        db, threads, lambda database: [database.restore_item(index) for index in _get_indices(database, ids)]
    )


def rename_brand(
    db: AnyPath, old: str, new: str, threads: int | None = None, *, rename_spelling: bool = False
) -> list[Item]:
    """Rename the brand `old` to `new`, and return its items. If `new` exists, the two are merged.

    Its name items keep their texts unless `rename_spelling` is set. Then `new` replaces the text `old`.
    """

    def apply_rename(database: MutableDatabase) -> list[Item]:
        old_name, new_name = normalize_brand_name(old), validate_brand_name(new)
        old_spellings = find_own_spellings(database.to_database(), old_name) if rename_spelling else []
        ids = [item.id for item in database.rename_brand(old_name, new_name)]
        if old_spellings:
            # They are removed, not changed, so that a build does not enroll them from their list again.
            for index in _get_indices(database, [item.id for item in old_spellings]):
                database.remove_item(index)
            new_indices = _add_item(database, Item("name", new_name, MANUAL_SOURCE, text=new_name))
            ids += [database.items[index].id for index in new_indices]
        return [item for item in database.items if item.id in ids]

    return _apply_edit(db, threads, apply_rename)


def find_own_spellings(database: Database, brand: str) -> list[Item]:
    """Return the active name items of `brand` whose text is the brand's own name."""
    key = compute_brand_key(brand)
    return [
        item
        for item in database.items
        if item.kind == "name"
        and not item.removed
        and compute_brand_key(item.brand or "") == key == compute_brand_key(item.text)
    ]


def find_removed_crops(database: Database, brand: str) -> list[Item]:
    """Return the crops of `brand` that were removed last, in one edit. `restore_items` restores them."""
    key = compute_brand_key(brand)
    crops = [
        item
        for item in database.items
        if item.kind == "crop" and item.removed and compute_brand_key(item.brand or "") == key
    ]
    latest_revision = max((crop.removal_revision for crop in crops), default=0)
    return [crop for crop in crops if crop.removal_revision == latest_revision]


def _apply_edit(
    db: AnyPath, threads: int | None, edit: Callable[[MutableDatabase], list[Item]]
) -> list[Item]:
    """Run `edit` in a transaction, and return the items that it changed."""
    with lock_database(Path(db)) as stored:
        transaction = Transaction(Path(db), stored, ThreadPool(threads))
        changed_items = edit(transaction.database)
        transaction.commit()
    return _exclude_info_items(changed_items)


def _get_indices(database: MutableDatabase, ids: str | Iterable[str]) -> list[int]:
    return [database.get_item_index(item_id) for item_id in ([ids] if isinstance(ids, str) else ids)]


def _add_item(database: MutableDatabase, item: Item) -> list[int]:
    """Add `item` or restore its duplicates, with `MANUAL_SOURCE` as a source. Return their indices."""
    brand = item.brand
    if brand is not None:
        name = validate_brand_name(brand)
        brand = (
            database.require_brand(name) if item.kind == "false_alarm" else database.find_brand(name) or name
        )
    indices = database.find_or_append_item(
        structs.replace(item, brand=brand, text=item.text and validate_brand_name(item.text))
    )
    for index in indices:
        stored = database.restore_item(index)
        sources = tuple(dict.fromkeys([*stored.sources, MANUAL_SOURCE]))
        database.update_item(index, sources=sources, quads=None)  # a false alarm is bound again
    return indices


def _get_origin(image: AnyImage) -> str:
    return format_path(image) if isinstance(image, str | os.PathLike) else MANUAL_SOURCE


def _exclude_info_items(items: Iterable[Item]) -> list[Item]:
    """Info items are internal: they are removed, restored and renamed with their brand."""
    return [item for item in items if item.kind != "info"]
