"""Synchronizing a database with the directories and name lists of one `build_db` call.

An item that its source no longer contains is marked as dropped. Sources that are not inputs of this call are
unchanged, unless their path no longer exists. Such a source is assumed to have moved, so new crops of a brand
replace its crops of that brand.
"""

import os
from dataclasses import dataclass, field

from msgspec import structs

from storefront.database.mutable_database import MutableDatabase
from storefront.database.purge_digests import compute_item_digest, hash_source_path, is_hashed_path
from storefront.enrollment.brand_names import compute_brand_key
from storefront.enrollment.source_contents import SourceContents
from storefront.items import MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE, Item


@dataclass
class SyncResult:
    dropped_items: list[Item] = field(default_factory=list)
    """Items that were removed because no source contains them any more."""
    skipped_items: list[Item] = field(default_factory=list)
    """Items that a source contains, but that the user has removed."""


def sync_sources(database: MutableDatabase, sources: list[SourceContents]) -> SyncResult:
    """Update `database` in place to match `sources`, and return the dropped and skipped items."""
    stored_paths = {path for item in database.items for path in item.sources}
    stored_paths -= {MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE}
    sources_by_hash = {hash_source_path(source.path): source for source in sources}
    updated_sources = {
        path: source for path in stored_paths if (source := sources_by_hash.get(hash_source_path(path)))
    }
    missing_paths = {
        path
        for path in stored_paths - updated_sources.keys()
        if not is_hashed_path(path) and not os.path.exists(path)
    }
    missing_paths.add(UNKNOWN_DIRECTORY_SOURCE)
    brand_by_name = _resolve_brand_names(database, sources, set(updated_sources))
    paths_by_index = _merge_source_items(database, sources, brand_by_name)
    input_items = [database.items[index] for index in paths_by_index]
    brands_with_new_crops = {item.brand for item in input_items if item.kind == "crop"}
    brands_with_new_info = {item.brand for item in input_items if item.kind == "info"}

    def should_keep_source(path: str, index: int, item: Item) -> bool:
        """Return True if the stored source `path` remains a source of `item`, which is at `index`."""
        if path in updated_sources:
            return updated_sources[path].is_unreadable(item) and index not in paths_by_index
        if path in missing_paths:
            is_replaceable = item.kind == "crop" or (path.endswith("/") and item.kind != "false_alarm")
            return index not in paths_by_index and not (
                is_replaceable and item.brand in brands_with_new_crops
            )
        return not (is_hashed_path(path) and index in paths_by_index)  # it may have moved

    def is_superseded_info(item: Item) -> bool:
        return item.kind == "info" and item.dropped and item.brand in brands_with_new_info

    result = SyncResult()
    for index, item in enumerate(database.items):
        kept_paths = (path for path in item.sources if should_keep_source(path, index, item))
        source_paths = tuple(dict.fromkeys([*kept_paths, *paths_by_index.get(index, ())]))
        if item.sources and not source_paths and not item.removed:
            result.dropped_items.append(database.drop_item(index))
        elif source_paths != item.sources:
            database.update_item(index, sources=source_paths)
        if index in paths_by_index and item.removed:
            result.skipped_items.append(item)
    # Superseded info is deleted permanently, so that restoring the brand does not restore the old values.
    result.dropped_items = [item for item in result.dropped_items if not is_superseded_info(item)]
    database.items = [item for item in database.items if not is_superseded_info(item)]
    return result


def merge_items(database: MutableDatabase, items: list[Item]) -> list[int]:
    """Add `items` as a build would, so that removals and renames persist, but drop nothing.

    Return their indices. Items that no other source contains get `MANUAL_SOURCE`.
    """
    sources = [SourceContents(MANUAL_SOURCE, items)]
    indices = list(_merge_source_items(database, sources, _resolve_brand_names(database, sources, set())))
    for index in indices:
        if not database.items[index].sources:
            database.update_item(index, sources=(MANUAL_SOURCE,))
    return indices


def _resolve_brand_names(
    database: MutableDatabase, sources: list[SourceContents], updated_paths: set[str]
) -> dict[str, str]:
    """Return the canonical brand for each brand name in `sources`, and apply it to the stored items.

    In order of priority, the canonical brand is the target of a rename, the name on stored items that
    `updated_paths` do not replace, or the name in `sources`.
    """
    input_names = dict.fromkeys(item.brand for source in sources for item in source.items if item.brand)
    rename_target_by_key: dict[str, str] = {}
    name_by_key: dict[str, str] = {}
    for item in sorted(database.items, key=lambda item: MANUAL_SOURCE in item.sources):
        for name in item.source_brand_names:
            rename_target_by_key.setdefault(compute_brand_key(name), item.brand or name)
        if item.brand and (
            item.source_brand_names or item.brand in input_names or not updated_paths.issuperset(item.sources)
        ):
            name_by_key.setdefault(compute_brand_key(item.brand), item.brand)
    brand_by_name = {}
    for name in input_names:
        key = compute_brand_key(name)
        brand_by_name[name] = rename_target_by_key.get(key) or name_by_key.setdefault(key, name)
    brand_by_key = {compute_brand_key(brand): brand for brand in brand_by_name.values()}
    for index, item in enumerate(database.items):
        if (
            item.brand
            and (brand := brand_by_key.get(compute_brand_key(item.brand), item.brand)) != item.brand
        ):
            database.update_item(index, brand=brand)
    database.removed_brands = {
        brand_by_key.get(compute_brand_key(brand), brand): revision
        for brand, revision in database.removed_brands.items()
    }
    return brand_by_name


def _merge_source_items(
    database: MutableDatabase, sources: list[SourceContents], brand_by_name: dict[str, str]
) -> dict[int, list[str]]:
    """Append the new items of `sources`, and restore dropped items that they contain again.

    Return the paths of the sources that contain each item, by item index.
    """
    paths_by_index: dict[int, list[str]] = {}
    input_names_by_index: dict[int, list[str]] = {}
    for source in sources:
        for item in source.items:
            brand = brand_by_name[item.brand] if item.brand else None
            revision = database.removed_brands.get(brand or "", 0)
            is_purged = database.purged_digests and compute_item_digest(item) in database.purged_digests
            new_item = structs.replace(
                item, brand=brand, removal_revision=revision or (database.revision if is_purged else 0)
            )
            for index in database.find_or_append_item(new_item):
                stored = database.items[index]
                input_names_by_index.setdefault(index, []).append(item.brand or "")
                if stored.dropped:
                    database.update_item(index, removal_revision=revision, dropped=False)
                is_first_source = index not in paths_by_index and source.path != MANUAL_SOURCE
                if is_first_source and stored.origin != item.origin and MANUAL_SOURCE not in stored.sources:
                    database.update_item(index, origin=item.origin)
                paths_by_index.setdefault(index, []).append(source.path)
    renamed_names = {
        name
        for name, brand in brand_by_name.items()
        if name != brand and compute_brand_key(name) != compute_brand_key(brand)
    }
    for index, input_names in input_names_by_index.items():
        stored_names = database.items[index].source_brand_names
        if stored_names or not renamed_names.isdisjoint(input_names):
            names = tuple(dict.fromkeys(filter(None, [*stored_names, *input_names])))
            database.update_item(index, source_brand_names=names)
    return paths_by_index
