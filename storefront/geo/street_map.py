"""The map that a survey produces, a GeoJSON file stores and `compare` reads."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from storefront.geo.geodesy import Position

SightingKey = tuple[object, ...]
# The OpenStreetMap tags that hold a name which may be on the sign, also with a language suffix.
_NAME_TAG_PATTERN = re.compile(r"(brand|(alt_|short_|official_|loc_)?name)(:[a-z]{2,3}([-_]\w+)?)?")


@dataclass(frozen=True, kw_only=True)
class Place:
    """A shop on a map."""

    brand: str | None
    """None for an unlisted shop."""
    text: str | None = None
    """The name of an unlisted shop."""
    lat: float
    lon: float
    accuracy_m: float | None = None
    """The expected error of the position, in meters."""
    at_camera: bool = False
    """True if the shop could not be triangulated, in which case the position is the camera's."""
    seen_from: Position | None = None
    """A camera position from which the sign was visible."""
    score: float | None = None
    sightings: int = 1
    source: str | None = None
    time: float | None = None
    time_of_day: datetime | None = None
    """`source`, `time` and `time_of_day` are those of the detection with the highest score."""
    info: dict[str, Any] | None = field(default=None, hash=False)
    """The brand's `info`. A shop from OpenStreetMap has its tags in `info["tags"]`."""
    alternatives: tuple[str, ...] | None = None
    """The other brands that fit the sign as well."""
    osm_id: str | None = None
    """For a shop from OpenStreetMap, its element, such as `node/123`."""
    outline: tuple[Position, ...] = field(default=(), repr=False)
    """For a shop that is mapped as an area, points along its boundary."""
    sighting_keys: tuple[SightingKey, ...] = field(default=(), repr=False, compare=False)
    """The result of `make_sighting_key` for each of the shop's sightings, the best one first."""

    @property
    def position(self) -> Position:
        return self.lat, self.lon

    @property
    def label(self) -> str:
        """The brand, or the text of an unlisted shop."""
        return self.brand or self.text or ""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The label, the alternatives, and the names in the tags."""
        values = (value for key, value in self.tags.items() if _NAME_TAG_PATTERN.fullmatch(key))
        tag_names = (name.strip() for value in values for name in value.split(";"))
        return tuple(dict.fromkeys(filter(None, (self.label, *(self.alternatives or ()), *tag_names))))

    @cached_property
    def wikidata_id(self) -> str | None:
        """The brand's Wikidata id, if known."""
        return self.tags.get("brand:wikidata") or (self.info or {}).get("wikidata")

    @cached_property
    def tags(self) -> dict[str, str]:
        """The OpenStreetMap tags in `info`."""
        tags = (self.info or {}).get("tags")
        if not isinstance(tags, dict):
            return {}
        # YAML reads the values yes and no as booleans.
        return {
            str(key): ("yes" if value else "no") if isinstance(value, bool) else str(value)
            for key, value in tags.items()
            if isinstance(value, str | int | float)
        }


@dataclass(frozen=True)
class StreetMap:
    """The shops of a run, where the camera was, and what was searched for."""

    places: list[Place]
    route: list[list[Position]]
    """Polylines, each with at least two different positions."""
    viewpoints: list[Position] = field(default_factory=list)
    """The camera positions that are on no polyline, such as that of a lone photo."""
    brands: list[str] | None = None
    """The brands that were searched for, or None if unknown."""
    unlisted: bool | None = None
    """Whether unlisted shops were searched for, or None if unknown."""

    @property
    def has_positions(self) -> bool:
        """Whether the map has a shop or a camera position."""
        return bool(self.places or self.route or self.viewpoints)


def make_sighting_key(source: str, sighting_id: int | None, box: object, label: str) -> SightingKey:
    """Return a key for a sighting: by `sighting_id` in a video, and by `box` and `label` in a photo."""
    return (source, box, label) if sighting_id is None else (source, sighting_id)
