"""Resolves brand names across the database edits that occur while the server runs."""

from typing import NamedTuple

from storefront.items import Database


class BrandKey(NamedTuple):
    """Identifies a brand across renames, merges and their undo."""

    name: str
    """The name under which the brand was detected."""
    item_id: str | None
    """The ID of one of its items; None if it was detected before `BrandHistory.apply_database` listed it."""


class BrandHistory:
    """Follows each brand by the ID of its oldest item, which no edit changes."""

    def __init__(self, database: Database) -> None:
        self.active_brands: set[str] = set()
        self.enrolled_brands: set[str] = set()
        """The brands with an active crop or name that was not active when the server started."""
        self.renamed_brands: dict[str, str] = {}
        """The current name for each former name."""
        self._initial_item_ids = {item.id for item in database.items if not item.removed}
        self._item_id_by_brand: dict[str, str] = {}
        self._brand_by_item_id: dict[str | None, str] = {}
        self.apply_database(database)

    def apply_database(self, database: Database) -> None:
        """Update the names from the reloaded `database`."""
        items = [item for item in database.items if item.kind in ("crop", "name")]
        # The last assignment wins. Items from a merge rank lowest, because its undo moves them again.
        items.sort(key=lambda item: bool(item.merged_from))
        previous_item_ids = dict(self._item_id_by_brand)
        for item in reversed(items):
            self._item_id_by_brand[item.brand or ""] = item.id
            self._brand_by_item_id[item.id] = item.brand or ""
        # A purged item follows the remaining items of its brand.
        for item_id in self._brand_by_item_id.keys() - {item.id for item in items}:
            successor_id = previous_item_ids[self._brand_by_item_id[item_id]]
            self._brand_by_item_id[item_id] = self._brand_by_item_id[successor_id]
        self.active_brands = set(database.brands)
        self.enrolled_brands = {
            item.brand or "" for item in items if not item.removed and item.id not in self._initial_item_ids
        }
        self.renamed_brands = {
            name: current_name
            for name, item_id in self._item_id_by_brand.items()
            if (current_name := self._brand_by_item_id[item_id]) != name
        }

    def get_key(self, name: str) -> BrandKey:
        """Return the key of the brand that is, or most recently was, called `name`."""
        return BrandKey(name, self._item_id_by_brand.get(name))

    def get_name(self, key: BrandKey) -> str:
        """Return the current name of the brand `key`."""
        return self._brand_by_item_id.get(key.item_id or self._item_id_by_brand.get(key.name), key.name)
