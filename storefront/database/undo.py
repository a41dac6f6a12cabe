"""Undoing one edit of a database without affecting later edits."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from storefront.database.archive import lock_database, read_database
from storefront.database.transaction import Transaction
from storefront.items import Database, Item
from storefront.runtime.thread_pool import ThreadPool


@dataclass(frozen=True)
class UndoRecord:
    """The state needed to undo one edit. It is falsy if the edit changed nothing."""

    added_ids: list[str]
    previous_fields: dict[str, dict[str, Any]]
    """The previous values of each changed item's changed attributes, by item id."""
    previous_brand_removals: dict[str, int | None]
    """The previous entry in `Database.removed_brands`, or None, for each removed or restored brand."""

    def __bool__(self) -> bool:
        return bool(self.added_ids or self.previous_fields or self.previous_brand_removals)

    def apply(self, db: Path, threads: int | None = None) -> None:
        """Undo the edit in the database at `db`. Items that it added are dropped, not deleted."""
        with lock_database(db) as stored:
            transaction = Transaction(db, stored, ThreadPool(threads))
            database, added_ids = transaction.database, set(self.added_ids)
            for index, item in enumerate(database.items):
                if item.id in added_ids and not item.removed:
                    database.drop_item(index)
                elif item.id in self.previous_fields:
                    database.update_item(index, **self.previous_fields[item.id])
            removals = database.removed_brands | self.previous_brand_removals
            database.removed_brands = {
                brand: revision for brand, revision in removals.items() if revision is not None
            }
            transaction.commit()


def run_undoable_edit(db: Path, edit: Callable[[], list[Item]]) -> tuple[list[Item], UndoRecord]:
    """Call `edit`, which changes the database at `db`. Return the items that it returns, and an undo record.

    The record covers only the brands of those items, which excludes concurrent edits of other brands.
    """
    before = read_database(db)
    items = edit()
    return items, _create_undo_record(before, read_database(db), {item.brand for item in items})


def _create_undo_record(before: Database, after: Database, brands: set[str | None]) -> UndoRecord:
    previous_items = {item.id: item for item in before.items}
    changed_items = [
        item for item in after.items if item.brand in brands and item != previous_items.get(item.id)
    ]
    previous_fields = {
        item.id: _get_previous_fields(previous_items[item.id], item)
        for item in changed_items
        if item.id in previous_items
    }
    affected_brands = brands | {previous_items[item_id].brand for item_id in previous_fields}
    return UndoRecord(
        added_ids=[item.id for item in changed_items if item.id not in previous_items],
        previous_fields=previous_fields,
        previous_brand_removals={
            brand: before.removed_brands.get(brand)
            for brand in affected_brands
            if brand and before.removed_brands.get(brand) != after.removed_brands.get(brand)
        },
    )


def _get_previous_fields(before: Item, after: Item) -> dict[str, Any]:
    """Return the attributes of `before` whose values differ in `after`."""
    return {name: value for name, value in structs.asdict(before).items() if value != getattr(after, name)}
