"""The in-memory working copy of a database during one edit. This module does no I/O."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from msgspec import structs

from storefront.database.duplicates import DuplicateIndex
from storefront.enrollment.brand_names import compute_brand_key
from storefront.enrollment.item_ids import assign_item_id
from storefront.errors import UsageError
from storefront.items import Database, Item


class MutableDatabase:
    """A mutable copy of `database`. Items keep their indices, and new items are appended.

    `name` identifies the database in error messages.
    """

    def __init__(self, database: Database, name: str = "") -> None:
        self.name, self.config = name, database.config
        self.items, self.removed_brands = list(database.items), dict(database.removed_brands)
        self.purged_digests = set(database.purged_digests)
        item_revisions = (item.removal_revision for item in self.items)
        self.revision = 1 + max([0, *self.removed_brands.values(), *item_revisions])
        """The revision that is recorded for the removals of this edit."""
        self._used_ids = {item.id for item in self.items}

    def to_database(self) -> Database:
        """Return an immutable snapshot, without derived data."""
        return Database(
            self.config,
            tuple(self.items),
            dict(self.removed_brands),
            purged_digests=frozenset(self.purged_digests),
        )

    @cached_property
    def _duplicate_index(self) -> DuplicateIndex:
        return DuplicateIndex(self.items)

    def find_or_append_item(self, item: Item) -> list[int]:
        """Return the indices of the duplicates of `item`. If there are none, append it first."""
        if duplicate_indices := self._duplicate_index.find_duplicates(item):
            return duplicate_indices
        index = len(self.items)
        self._duplicate_index.add_item(index, item)
        self.items.append(assign_item_id(item, self._used_ids))
        return [index]

    def update_item(self, index: int, **fields: Any) -> Item:
        """Set `fields` on the item at `index`, and return the updated item."""
        self.items[index] = structs.replace(self.items[index], **fields)
        return self.items[index]

    def find_brand(self, name: str) -> str | None:
        """Return the stored brand, active or removed, that has the brand key of `name`; or None."""
        brands, key = self._list_brands(), compute_brand_key(name)
        if name in brands:
            return name
        return next((brand for brand in brands if compute_brand_key(brand) == key), None)

    def require_brand(self, name: str) -> str:
        """Like `find_brand`, but raise `UsageError` if there is no such brand."""
        if (brand := self.find_brand(name)) is None:
            matches = get_close_matches(name, self._list_brands(), 1)
            hint = f"Did you mean {matches[0]!r}?" if matches else "`storefront db list` shows the brands."
            raise UsageError(f"{self.name}: contains no brand {name!r}. {hint}")
        return brand

    def get_item_index(self, item_id: str) -> int:
        """Return the index of the item with `item_id`. Raise `UsageError` if there is none."""
        for index, item in enumerate(self.items):
            if item.id == item_id.strip().lower():
                return index
        raise UsageError(f"{self.name}: contains no item {item_id!r}. `storefront db list` shows the ids.")

    def remove_brand(self, name: str) -> list[Item]:
        """Mark the brand `name` and its active items as removed, and return those items."""
        brand = self.require_brand(name)
        active_indices = self._find_indices(lambda item: item.brand == brand and not item.removed)
        if active_indices or brand not in self.removed_brands:
            self.removed_brands[brand] = self.revision
        # Clear `dropped`, so that a build does not restore these items when their files reappear.
        for index in self._find_indices(lambda item: item.brand == brand and item.dropped):
            self.update_item(index, dropped=False)
        return [self.remove_item(index) for index in active_indices]

    def remove_item(self, index: int) -> Item:
        """Mark the item at `index` as removed, and return it. An earlier removal keeps its revision."""
        revision = self.items[index].removal_revision or self.revision
        return self.update_item(index, removal_revision=revision, dropped=False)

    def drop_item(self, index: int) -> Item:
        """Mark the item at `index` as removed until a build or an import contains it again, and return it."""
        return self.update_item(index, sources=(), removal_revision=self.revision, dropped=True)

    def restore_brand(self, name: str) -> list[Item]:
        """Undo the latest removal of the brand `name`, and return the restored items.

        Items that were removed at an earlier revision remain removed.
        """
        brand = self.require_brand(name)
        revisions = {item.removal_revision for item in self.items if item.brand == brand and item.removed}
        brand_revision = self.removed_brands.pop(brand, None)
        revision = brand_revision if brand_revision in revisions else max(revisions, default=None)
        indices = self._find_indices(lambda item: item.brand == brand and item.removal_revision == revision)
        return [self.update_item(index, removal_revision=0, dropped=False) for index in indices]

    def restore_item(self, index: int) -> Item:
        """Restore the item at `index`, and return it.

        Restoring a crop or name of a removed brand also restores the brand, its info and its false alarms.
        """
        item = self.items[index]
        if item.kind != "false_alarm" and (revision := self.removed_brands.pop(item.brand or "", None)):
            for other_index in self._find_indices(
                lambda other: other.brand == item.brand and other.removal_revision == revision
            ):
                if self.items[other_index].kind in ("info", "false_alarm"):
                    self.update_item(other_index, removal_revision=0)
        return self.update_item(index, removal_revision=0, dropped=False)

    def rename_brand(self, old_name: str, new_name: str) -> list[Item]:
        """Rename a brand, and return the changed items.

        If `new_name` is another brand, the two are merged. If it is a brand that was merged into `old_name`,
        only the items that came from it are renamed, which reverses the merge.
        """
        old_brand = self.require_brand(old_name)
        brand_indices = self._find_indices(lambda item: item.brand == old_brand)
        new_key = compute_brand_key(new_name)
        split_indices = [
            index for index in brand_indices if compute_brand_key(self.items[index].merged_from) == new_key
        ]
        indices = split_indices or brand_indices
        existing_brand = self.find_brand(new_name)
        is_merge = existing_brand not in (None, old_brand)
        new_brand = existing_brand if existing_brand and is_merge else new_name
        if not split_indices:
            revision = self.removed_brands.pop(old_brand, None)
            if revision and not is_merge:
                self.removed_brands[new_brand] = revision
        if any(not self.items[index].removed for index in indices):
            self.removed_brands.pop(new_brand, None)
        for index in indices:
            item = self.items[index]
            merged_from = item.merged_from
            if split_indices:
                merged_from = ""
            elif is_merge:
                merged_from = old_brand
            self.update_item(
                index,
                brand=new_brand,
                source_brand_names=item.source_brand_names or (old_brand,),
                merged_from=merged_from,
            )
        return [self.items[index] for index in indices]

    def _list_brands(self) -> list[str]:
        return list(dict.fromkeys([*(item.brand for item in self.items if item.brand), *self.removed_brands]))

    def _find_indices(self, predicate: Callable[[Item], bool]) -> list[int]:
        return [index for index, item in enumerate(self.items) if predicate(item)]
