"""Add country-coder's identifiers to `storefront/enrollment/countries.csv`.

    npm pack @rapideditor/country-coder && tar xzf rapideditor-country-coder-*.tgz
    python tools/update_countries.py package/src/data/borders.json

The table's rows, bounds and existing identifiers are kept. They encode choices that country-coder does not
make: `conus` stands for all of `us`, and Hawaii does not put `us` in Oceania.
"""

import argparse
import csv
import json
from pathlib import Path
from typing import Any

from storefront.enrollment.countries import normalize_location

TABLE_PATH = Path(__file__).parents[1] / "storefront/enrollment/countries.csv"
IDENTIFIER_KEYS = ("iso1A2", "iso1A3", "iso1N3", "m49", "wikidata", "nameEn")
COLUMNS = ("code", "name", "aliases", "within", "parts", "west", "south", "east", "north")
# The Sovereign Base Areas and Crimea, by Wikidata id. country-coder assigns them to `gb` and `ru`.
OWNER_OVERRIDES = {"Q9143535": "cy", "Q9206745": "cy", "Q7835": "ua"}

Region = dict[str, Any]


def list_identifiers(region: Region) -> set[str]:
    names = [*(region[key] for key in IDENTIFIER_KEYS if key in region), *region.get("aliases", [])]
    return set(map(normalize_location, names))


def find_owner(region: Region, country_codes: set[str]) -> str | None:
    """Return the code of the smallest of `country_codes` that contains `region`."""
    if region["wikidata"] in OWNER_OVERRIDES:
        return OWNER_OVERRIDES[region["wikidata"]]
    codes = [region.get("iso1A2", ""), *region.get("groups", []), region.get("country", "")]
    return next((code.lower() for code in codes if code.lower() in country_codes), None)


def update_rows(rows: list[dict[str, str]], borders: dict[str, Any]) -> None:
    regions = [feature["properties"] for feature in borders["features"]]
    region_by_identifier = {name: region for region in regions for name in list_identifiers(region)}
    parts_by_code: dict[str, list[Region]] = {row["code"]: [] for row in rows}
    for feature in borders["features"]:
        if feature["geometry"] and (code := find_owner(feature["properties"], set(parts_by_code))):
            parts_by_code[code].append(feature["properties"])

    def expand_identifiers(names: list[str]) -> set[str]:
        keys = {normalize_location(name) for name in names if name}
        return keys.union(*(list_identifiers(region_by_identifier.get(key, {})) for key in keys))

    for row in rows:
        parts = parts_by_code[row["code"]]
        # Groups with a Wikidata id are landforms and subdivisions, such as Great Britain.
        groups = [
            {group for group in part.get("groups", []) if group.startswith("Q")}
            for part in parts
            if part["wikidata"] not in OWNER_OVERRIDES
        ]
        common_groups = set.intersection(*groups) if groups else set()
        aliases = expand_identifiers([row["code"], *row["aliases"].split("|")])
        within = expand_identifiers([*row["within"].split("|"), *common_groups]) - aliases
        part_names = [*row["parts"].split("|"), *(part["wikidata"] for part in parts), *set().union(*groups)]
        row["name"] = region_by_identifier[row["code"]]["nameEn"]
        row["aliases"] = "|".join(sorted(aliases - {row["code"]}))
        row["within"] = "|".join(sorted(within))
        row["parts"] = "|".join(sorted(expand_identifiers(part_names) - aliases - within))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("borders", type=Path, help="country-coder's src/data/borders.json")
    borders = json.loads(parser.parse_args().borders.read_bytes())
    rows = list(csv.DictReader(TABLE_PATH.read_text(encoding="utf-8").splitlines()))
    update_rows(rows, borders)
    with TABLE_PATH.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
