"""Matching a `locationSet` of the name-suggestion-index against a country.

A set includes and excludes locations: a country, a UN M49 region (`001` is the world), a subdivision
(`gb-sct`, `us-ca.geojson`) or a circle `[longitude, latitude, km]`. The data in `countries.csv` comes from
the country-coder library (ISC license), which the index uses to resolve its sets. `tools/update_countries.py`
updates it.
"""

import csv
import logging
import re
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files

from storefront.errors import UsageError

WORLD_CODES = ("001", "q2", "world", "earth", "planet")

Location = str | list[float]

log = logging.getLogger("storefront")


@lru_cache(4096)
def normalize_location(name: str) -> str:
    """Return `name` without the case, punctuation and articles that country-coder ignores."""
    name = name.strip().lower()
    if " " in name:  # `de`, `el` and `la` alone are country codes
        name = re.sub(r"\b(and|the|of|el|la|de)\b", "", name)
    return re.sub(r"[-_ .,'()&[\]/]", "", name)


@dataclass(frozen=True)
class Country:
    """All names are normalized by `normalize_location`."""

    names: frozenset[str]
    """The ISO codes, the Wikidata id, the English name and the aliases."""
    parent_regions: frozenset[str]
    """The regions that contain the country and, for a territory, its sovereign state."""
    subdivisions: frozenset[str]
    """The regions that cover a part of the country."""
    bounds: tuple[float, ...]
    """West, south, east and north limits of the mainland, in degrees."""

    @staticmethod
    def from_code(code: str) -> "Country":
        """Return the country with the ISO code, name or alias `code`. Raise `UsageError` if there is none."""
        table = files("storefront.enrollment").joinpath("countries.csv").read_text(encoding="utf-8")
        key = normalize_location(code)
        for row in csv.DictReader(table.splitlines()):
            names = frozenset([row["code"], *row["aliases"].split("|")])
            if key in names:
                if len(key) == 2 and key != row["code"]:  # `ja` is Jamaica, not Japan
                    log.warning(f"--country {code}: read as {row['name']}, whose ISO code is {row['code']}.")
                return Country(
                    names,
                    parent_regions=frozenset(filter(None, row["within"].split("|"))).union(WORLD_CODES),
                    subdivisions=frozenset(filter(None, row["parts"].split("|"))),
                    bounds=tuple(float(row[side]) for side in ("west", "south", "east", "north")),
                )
        raise UsageError(f"There is no country {code!r}. Use a two-letter ISO code, such as gb, us or de.")

    def matches_location_set(self, include: list[Location], exclude: list[Location]) -> bool:
        """Return True if `include` is empty or overlaps the country, and no `exclude` entry covers it all."""
        is_included = not include or any(
            self._is_within(location) or self._contains_location(location) for location in include
        )
        return is_included and not any(map(self._is_within, exclude))

    def _is_within(self, location: Location) -> bool:
        return isinstance(location, str) and (
            (key := normalize_location(location)) in self.names or key in self.parent_regions
        )

    def _contains_location(self, location: Location) -> bool:
        if isinstance(location, str):
            prefix = location.lower().partition("-")[0]
            return prefix in self.names or not self.subdivisions.isdisjoint(
                [prefix, normalize_location(location)]
            )
        west, south, east, north = self.bounds
        return len(location) >= 2 and west <= location[0] <= east and south <= location[1] <= north
