"""Log messages about the items that a build dropped or skipped, and the effect of its false alarms."""

import logging
import shlex
from collections.abc import Iterable

from storefront.database.sync import SyncResult
from storefront.enrollment.source_contents import SourceContents
from storefront.enrollment.warnings import format_name_list
from storefront.items import Database, Item

MAX_BRAND_WARNINGS = 20  # more brands than this are reported in a single warning

log = logging.getLogger("storefront")


def log_sync_result(
    result: SyncResult, database: Database, sources: list[SourceContents], database_name: str
) -> None:
    """Log the dropped and skipped items of `result`, and the false alarms that came from `sources`.

    `database` is the state after the build. `database_name` appears in the suggested commands.
    """
    _log_dropped_items(result.dropped_items, set(database.brands), shlex.quote(database_name))
    skipped_brands = _group_by_brand(result.skipped_items)
    if removed_brands := [brand for brand in skipped_brands if brand in database.removed_brands]:
        log.warning(
            f"{', '.join(removed_brands)}: skipped, because of a manual removal. "
            "To restore a brand, add --restore BRAND."
        )
    for item in result.skipped_items:
        if item.brand not in database.removed_brands and item.kind != "info":
            log.info(f"{_describe_item(item)}: skipped, because of a manual removal (id {item.id}).")
    source_paths = {source.path for source in sources}
    log_false_alarms(item for item in database.false_alarms if source_paths.intersection(item.sources))


def log_discarded_brands(old_database: Database, new_database: Database) -> None:
    """Warn of the brands in `old_database` that `new_database`, built with `--fresh`, lacks."""
    if discarded_brands := sorted(set(old_database.brands) - set(new_database.brands)):
        log.warning(f"--fresh discarded {format_name_list(discarded_brands)}.")


def log_false_alarms(false_alarms: Iterable[Item]) -> None:
    """Log the brands that each image among `false_alarms` suppresses, or warn that it has no effect."""
    items_by_origin: dict[str, list[Item]] = {}
    for item in false_alarms:
        items_by_origin.setdefault(item.origin, []).append(item)
    for origin, items in items_by_origin.items():
        if items[0].quads is None:
            log.warning(f"{origin}: has no effect, because this preset ignores false alarms.")
        elif brands := [item.brand for item in items if item.brand]:
            log.info(f"{origin}: suppresses {', '.join(brands)} for signs that match the one in this image.")
        else:
            log.warning(
                f"{origin}: has no effect, because it matches no brand or shows only genuine signs. "
                "To suppress a brand anyway, crop the sign and put it in BRAND/_not."
            )


def _log_dropped_items(dropped_items: list[Item], active_brands: set[str], quoted_name: str) -> None:
    items_by_brand = _group_by_brand(dropped_items)
    if len(items_by_brand) > MAX_BRAND_WARNINGS:
        log.warning(
            f"Dropped items of {len(items_by_brand):,} brands, which the sources no longer contain: "
            f"{', '.join(items_by_brand)}. To restore a brand: storefront db restore {quoted_name} BRAND"
        )
        return
    for brand, items in items_by_brand.items():
        description = ", ".join(map(_describe_item, items))
        if brand not in active_brands:
            description = f"the brand, with {description}"
        log.warning(
            f"{brand}: dropped {description}, which its source no longer contains. "
            f"To undo: storefront db restore {quoted_name} {shlex.quote(brand)}"
        )
    for item in dropped_items:
        if item.brand is None:
            log.warning(f"Dropped {item.origin}. To undo: storefront db restore {quoted_name} --id {item.id}")


def _describe_item(item: Item) -> str:
    if item.kind == "name":
        return f"the name {item.text!r}"
    return f"the info from {item.origin}" if item.kind == "info" else item.origin


def _group_by_brand(items: list[Item]) -> dict[str, list[Item]]:
    items_by_brand: dict[str, list[Item]] = {}
    for item in items:
        if item.brand:
            items_by_brand.setdefault(item.brand, []).append(item)
    return items_by_brand
