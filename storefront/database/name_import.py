"""Importing a name list that has no path, such as an upload. Removals and renames persist, as in a build."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from storefront.config.settings import AnyPath
from storefront.database.archive import lock_database
from storefront.database.mutable_database import MutableDatabase
from storefront.database.sync import merge_items
from storefront.database.transaction import Transaction
from storefront.enrollment.warnings import collect_name_warnings
from storefront.items import MANUAL_SOURCE, Item
from storefront.runtime.thread_pool import ThreadPool

MAX_NAMED_BRANDS = 3  # a message gives only the count of more brands than this

log = logging.getLogger("storefront")


@dataclass(frozen=True)
class ImportResult:
    """The brands of an imported list, by their current names, grouped by what happened to them."""

    added_brands: list[str]
    updated_brands: list[str]
    """Existing brands that got a spelling or other info."""
    unchanged_brands: list[str]
    skipped_brands: list[str]
    """Brands that remain removed."""
    changed_items: list[Item]

    def describe_changes(self) -> str:
        """Return a sentence for each group of brands that is not empty."""
        groups = (
            ("Enrolled {}.", self.added_brands),
            ("Updated {}.", self.updated_brands),
            ("Already enrolled: {}.", self.unchanged_brands),
            ("Still removed: {}.", self.skipped_brands),
        )
        return " ".join(
            template.format(
                f"{len(brands):,} brands" if len(brands) > MAX_NAMED_BRANDS else ", ".join(brands)
            )
            for template, brands in groups
            if brands
        )


def import_names(db: AnyPath, items: Iterable[Item], threads: int | None = None) -> ImportResult:
    """Add `items`, from `parse_name_list`, to the database `db`. No brand or spelling is dropped."""
    with lock_database(Path(db)) as stored:
        transaction = Transaction(Path(db), stored, ThreadPool(threads))
        result = apply_import(transaction.database, list(items))
        gallery = transaction.build_gallery()
        transaction.commit(gallery)
    for warning in collect_name_warnings(gallery, result.added_brands, str(db)):
        log.warning(warning)
    return result


def apply_import(database: MutableDatabase, items: list[Item]) -> ImportResult:
    """Add `items` to `database`, and return what changed."""
    before = database.to_database()
    indices = merge_items(database, items)
    _drop_superseded_info(database, indices)
    after = database.to_database()
    old_brands, new_brands = set(before.brands), set(after.brands)
    changed_items = [
        item
        for index, item in enumerate(after.items)
        if index >= len(before.items) or item.removed != before.items[index].removed
    ]
    changed_brands = {item.brand for item in changed_items if not item.removed or item.dropped}
    brands = list(dict.fromkeys(after.items[index].brand or "" for index in indices))
    kept_brands = [brand for brand in brands if brand in new_brands and brand in old_brands]
    return ImportResult(
        added_brands=[brand for brand in brands if brand in new_brands and brand not in old_brands],
        updated_brands=[brand for brand in kept_brands if brand in changed_brands],
        unchanged_brands=[brand for brand in kept_brands if brand not in changed_brands],
        skipped_brands=[brand for brand in brands if brand not in new_brands],
        changed_items=[item for item in changed_items if item.brand in new_brands],
    )


def _drop_superseded_info(database: MutableDatabase, imported_indices: list[int]) -> None:
    """Drop earlier imports' info if it is from a file of the same name, or would override the new info."""
    index_by_brand = {
        database.items[index].brand: index for index in imported_indices if database.items[index].info
    }
    for index, item in enumerate(database.items):
        new_index = index_by_brand.get(item.brand, index)
        if new_index != index and item.info and item.sources == (MANUAL_SOURCE,) and not item.removed:
            new_item = database.items[new_index]
            is_overriding = index > new_index and not item.info.keys().isdisjoint(new_item.info or ())
            if is_overriding or item.origin == new_item.origin:
                database.drop_item(index)
