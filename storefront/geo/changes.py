"""`storefront compare`: the differences between two maps of a street."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from storefront.config.settings import AnyPath
from storefront.geo.coverage import MapCoverage
from storefront.geo.geojson import read_geojson
from storefront.geo.shop_names import is_similar_name, normalize_name
from storefront.geo.spatial_index import SpatialIndex
from storefront.geo.street_map import Place, StreetMap
from storefront.records import serialize_fields

# All in meters.
MIN_MATCH_RADIUS, MAX_MATCH_RADIUS = 30.0, 60.0  # for two shops of one name; it grows with `accuracy_m`
REPLACEMENT_RADIUS = 8.0  # between a missing shop and its replacement; about one shop front

ChangeType = Literal["new", "replaced", "not_seen"]

log = logging.getLogger("storefront")


@dataclass(frozen=True, kw_only=True)
class Change:
    """A shop that differs between two maps."""

    change: ChangeType
    brand: str | None
    text: str | None = None
    """The name of an unlisted shop, whose `brand` is None."""
    was: str | None = None
    """The brand or the name of the shop that was replaced."""
    lat: float
    lon: float
    passed_before: bool | None = None
    """For a new shop: whether the old route passed it. None if the old map has no route."""
    searched_before: bool | None = None
    """For a new shop: False if the old run could not have named it, and otherwise None."""
    osm_id: str | None = None
    """The OpenStreetMap element of the old shop, such as `node/123`."""

    @property
    def label(self) -> str:
        """The brand, or the text of an unlisted shop."""
        return self.brand or self.text or ""

    def as_json(self) -> dict[str, Any]:
        """Return `brand` and the other fields that are not None."""
        return {"change": self.change, "brand": self.brand} | serialize_fields(self)


def compare(old: StreetMap | AnyPath, new: StreetMap | AnyPath) -> list[Change]:
    """Return the shops that are new, replaced and not seen, in that order.

    `old` and `new` are maps or GeoJSON paths. A shop is `not_seen` only if the new run searched for it and
    passed it.
    """
    old_map = old if isinstance(old, StreetMap) else read_geojson(old)
    new_map = new if isinstance(new, StreetMap) else read_geojson(new)
    old_coverage, new_coverage = MapCoverage(old_map), MapCoverage(new_map)

    def is_replacement(old_shop: Place, new_shop: Place, distance: float) -> bool:
        """If neither run searched for the other's shop, the two may be neighbors."""
        is_old_shop_absent = new_coverage.includes_name(old_shop, may_be_unlisted=True)
        return is_old_shop_absent or old_coverage.includes_name(new_shop, may_be_unlisted=True)

    missing, added = old_map.places, new_map.places
    # Equal labels take precedence. They also leave few shops whose names must be compared in pairs.
    _, missing, added = _match_shops(missing, added, MAX_MATCH_RADIUS, _is_same_shop, by_label=True)
    _, missing, added = _match_shops(missing, added, MAX_MATCH_RADIUS, _is_same_shop)
    replacements, missing, added = _match_shops(missing, added, REPLACEMENT_RADIUS, is_replacement)
    searched = list(filter(new_coverage.includes_name, missing))
    not_seen = list(filter(new_coverage.includes_position, searched))
    if unsearched_count := len(missing) - len(searched):
        log.info(f"The new run did not search for {unsearched_count:,} of the old shops.")
    if unvisited_count := len(searched) - len(not_seen):
        log.info(f"The new route does not pass {unvisited_count:,} of the old shops.")
    return [
        *(
            _create_change(
                "new",
                shop,
                passed_before=old_coverage.includes_position(shop) if old_coverage.has_route else None,
                searched_before=None if old_coverage.includes_name(shop, may_be_unlisted=True) else False,
            )
            for shop in added
        ),
        *(
            _create_change("replaced", new_shop, was=old_shop.label, osm_id=old_shop.osm_id)
            for old_shop, new_shop in replacements
        ),
        *(_create_change("not_seen", shop, osm_id=shop.osm_id) for shop in not_seen),
    ]


def _create_change(change: ChangeType, shop: Place, **fields: Any) -> Change:
    return Change(change=change, brand=shop.brand, text=shop.text, lat=shop.lat, lon=shop.lon, **fields)


def _is_same_shop(old_shop: Place, new_shop: Place, distance: float) -> bool:
    combined_error = math.hypot(old_shop.accuracy_m or 0, new_shop.accuracy_m or 0)
    if distance > max(2 * combined_error, MIN_MATCH_RADIUS):
        return False
    if old_shop.wikidata_id and old_shop.wikidata_id == new_shop.wikidata_id:
        return True
    if old_shop.brand and new_shop.brand and not old_shop.osm_id:  # both are spelled as in a database
        return not set(map(normalize_name, old_shop.names)).isdisjoint(map(normalize_name, new_shop.names))
    return any(is_similar_name(old, new) for old in old_shop.names for new in new_shop.names)


def _match_shops(
    old_shops: list[Place],
    new_shops: list[Place],
    radius: float,
    is_match: Callable[[Place, Place, float], bool],
    by_label: bool = False,
) -> tuple[list[tuple[Place, Place]], list[Place], list[Place]]:
    """Greedily pair shops within `radius` meters for which `is_match(old_shop, new_shop, distance)` holds.

    The nearest are paired first. With `by_label`, only shops with equal labels are. Return the pairs, the
    unmatched old shops and the unmatched new shops.
    """
    indices: dict[str, SpatialIndex] = defaultdict(lambda: SpatialIndex(radius))

    def get_index(shop: Place) -> SpatialIndex:
        return indices[normalize_name(shop.label) if by_label else ""]

    for old_index, shop in enumerate(old_shops):
        for position in (shop.position, *shop.outline):
            get_index(shop).add(old_index, position)
    candidates = [
        (distance, old_index, new_index)
        for new_index, shop in enumerate(new_shops)
        for old_index, distance in get_index(shop).find_neighbors(shop.position).items()
        if is_match(old_shops[old_index], shop, distance)
    ]
    pairs, unmatched_old, unmatched_new = [], dict(enumerate(old_shops)), dict(enumerate(new_shops))
    for _, old_index, new_index in sorted(candidates):
        if old_index in unmatched_old and new_index in unmatched_new:
            pairs.append((unmatched_old.pop(old_index), unmatched_new.pop(new_index)))
    return pairs, list(unmatched_old.values()), list(unmatched_new.values())
