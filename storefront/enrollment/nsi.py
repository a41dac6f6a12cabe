"""Reading a country's chains from OpenStreetMap's name-suggestion-index (`nsi.json`)."""

import codecs
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from storefront.enrollment.brand_names import compute_brand_key, is_valid_brand_name, normalize_brand_name
from storefront.enrollment.countries import Country, Location
from storefront.enrollment.name_lists import MAX_NAME_COUNT, read_list_bytes
from storefront.errors import StorefrontError
from storefront.items import Item
from storefront.ocr.normalization import is_chinese, normalize_text

MAX_JSON_VALUE_COUNT = 3_000_000  # the index has about 400,000
_LANGUAGE = r":[a-z]{2,3}([-_].+)?"
# The tags that contain aliases, from the most to the least likely to appear on a sign.
ALIAS_TAGS = (f"name{_LANGUAGE}", f"(short|alt|official)_name({_LANGUAGE})?", f"brand(:short)?({_LANGUAGE})?")
_ALIAS_TAG_PATTERN = re.compile("|".join(f"(?P<rank{rank}>{tag})" for rank, tag in enumerate(ALIAS_TAGS)))
# The index does not mark a brand's main entry, so entries are ranked by the first pattern that matches their
# category: a department store has a fuel station, which has a car wash, but not the reverse.
SUPERMARKET_RANK = 1
CATEGORY_RANKS = (
    (0, r"shop/(department_store|wholesale)"),
    (SUPERMARKET_RANK, r"shop/supermarket"),
    (2, r"amenity/(bank|car_rental|fast_food|pub|restaurant)|shop/(car|clothes)"),
    (4, r"amenity/fuel|shop/(convenience|kiosk)"),
    (6, r"amenity/(atm|car_wash|charging_station|parcel_locker|payment_terminal|photo_booth|post_depot)"),
    (6, r"amenity/(recycling|vending_machine)|shop/.+_repair|(advertising|highway|landuse|man_made)/.+"),
    (3, r"shop/.+|amenity/pharmacy"),
    (5, r".*"),
)


class _LocationSet(msgspec.Struct):
    include: list[Location] = []
    exclude: list[Location] = []

    def matches_country(self, country: Country) -> bool:
        return country.matches_location_set(self.include, self.exclude)


class _Chain(msgspec.Struct, rename="camel"):
    display_name: str = ""
    location_set: _LocationSet = msgspec.field(default_factory=_LocationSet)
    tags: dict[str, str] = {}
    match_names: list[str] = []
    """Search aliases for what mappers type, such as "police". They are not sign text."""
    match_tags: list[str] = []
    """Other categories in which mappers put this chain."""
    from_template: bool = False
    """True for a copy of a chain in another category, such as a bank's ATM."""

    @property
    def name(self) -> str:
        """The name on the chain's signs. `display_name` is the last choice, as it may include a note."""
        return normalize_brand_name(self.tags.get("name") or self.tags.get("brand") or self.display_name)

    @property
    def wikidata(self) -> str:
        return self.tags.get("brand:wikidata", "")

    def iter_aliases(self) -> Iterator[tuple[int, str]]:
        """Yield `(rank, alias)` pairs. The rank is the index in `ALIAS_TAGS`."""
        for tag, value in self.tags.items():
            if match := _ALIAS_TAG_PATTERN.fullmatch(tag):
                yield from ((int(str(match.lastgroup)[-1]), alias) for alias in value.split(";"))


_Entry = tuple[str, _Chain]
"""A category, such as `shop/bakery`, and a chain in it."""


class _Category(msgspec.Struct):
    items: list[msgspec.Raw] = []


class _Index(msgspec.Struct):
    nsi: dict[str, msgspec.Raw]


def read_chains(path: Path, countries: list[Country], origin: str) -> list[Item]:
    """Return name and info items, each with `origin`, for the chains in `path` that match any of `countries`.

    A name that several categories list becomes one brand. Its info has the `category`, `wikidata` id and OSM
    `tags` of its main entry.
    """
    all_entries = _read_brand_entries(path)
    local_entries = [
        (category, chain)
        for category, chain in all_entries
        if is_valid_brand_name(chain.name) and any(map(chain.location_set.matches_country, countries))
    ]
    main_entries = _select_main_entries(local_entries, all_entries)
    items = []
    for category, chain in main_entries.values():
        wikidata = {"wikidata": chain.wikidata} if chain.wikidata else {}
        items += [
            Item("name", chain.name, origin, text=chain.name),
            Item("info", chain.name, origin, info={"category": category, **wikidata, "tags": chain.tags}),
        ]
    aliases = _select_aliases([chain for _, chain in local_entries], [chain for _, chain in all_entries])
    for brand_key, alias in aliases:
        _, chain = main_entries[brand_key]
        items.append(Item("name", chain.name, origin, text=alias))
    return items


def _read_brand_entries(path: Path) -> list[_Entry]:
    """Return the brand entries of the index. Its flags, operators and transit entries are skipped."""
    data = read_list_bytes(path).removeprefix(codecs.BOM_UTF8)
    if data.count(b",") > MAX_JSON_VALUE_COUNT:  # checked first, as decoded values need far more memory
        raise StorefrontError(f"{path}: more than the limit of {MAX_JSON_VALUE_COUNT:,} JSON values.")
    try:
        entries: list[_Entry] = []
        for name, category in msgspec.json.decode(data, type=_Index).nsi.items():
            if not name.startswith("brands/"):
                continue
            chains = msgspec.json.decode(category, type=_Category).items
            if len(entries) + len(chains) > MAX_NAME_COUNT:
                raise StorefrontError(f"{path}: more than the limit of {MAX_NAME_COUNT:,} chains.")
            category_name = name.removeprefix("brands/")
            entries += [(category_name, msgspec.json.decode(chain, type=_Chain)) for chain in chains]
        return entries
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorefrontError(
            f"{path}: not the name-suggestion-index, or truncated ({error}). "
            "Use dist/json/nsi.json from that package."
        ) from None


def _select_main_entries(local_entries: list[_Entry], all_entries: list[_Entry]) -> dict[str, _Entry]:
    """Return the main entry of each brand in `local_entries`, by brand key.

    A supermarket's fuel station is often listed worldwide, and its stores only in their countries. A foreign
    store therefore replaces a worldwide fuel station of the same name.
    """
    main_entries: dict[str, _Entry] = {}
    for entry in sorted(local_entries, key=_rank_entry):
        main_entries.setdefault(compute_brand_key(entry[1].name), entry)
    for category, chain in all_entries:
        if _rank_category(category) <= SUPERMARKET_RANK and (
            main_entry := main_entries.get(key := compute_brand_key(chain.name))
        ):
            main_category, main_chain = main_entry
            if main_category == "amenity/fuel" and main_chain.location_set.include == ["001"]:
                main_entries[key] = category, chain
    return main_entries


@cache
def _rank_category(category: str) -> int:
    return next(rank for rank, pattern in CATEGORY_RANKS if re.fullmatch(pattern, category, re.DOTALL))


def _rank_entry(entry: _Entry) -> tuple[int, ...]:
    """Return a sort key that puts a brand's main entry first.

    Within one category rank, it is the entry for which the index has collected the most mapping variants.
    This separates a convenience store that sells fuel (7-Eleven) from a fuel station with a shop (Shell).
    """
    category, chain = entry
    variant_count = sum(chain.name.lower() not in alias for alias in chain.match_names)
    return (
        chain.from_template,
        _rank_category(category),
        -variant_count - len(chain.match_tags),
        not category.startswith("amenity/"),
    )


def _select_aliases(local_chains: list[_Chain], all_chains: list[_Chain]) -> Iterator[tuple[str, str]]:
    """Yield `(brand key, alias)` pairs for `local_chains`.

    An alias is omitted if it is another chain's name, or if another brand ranks it higher. At equal rank,
    a main brand precedes its sub-brands ("M&S" is Marks & Spencer, not M&S Food), and the rest share it.
    """
    local_names = {normalize_text(chain.name) for chain in local_chains}
    wikidata_by_name: dict[str, set[str]] = {}
    for chain in all_chains:
        wikidata_by_name.setdefault(normalize_text(chain.name), set()).add(chain.wikidata)
    candidates_by_alias: dict[str, list[tuple[tuple[int, bool], str, str]]] = {}
    for chain in local_chains:
        for rank, alias in chain.iter_aliases():
            normalized = normalize_text(alias)
            if len(set(map(is_chinese, normalized))) > 1:  # each script would become a separate name
                continue
            if (
                normalized
                and normalized not in local_names
                and chain.wikidata in wikidata_by_name.get(normalized, {chain.wikidata})
            ):
                is_sub_brand = chain.name.startswith(alias) or chain.name != chain.tags.get("brand")
                candidate = (rank, is_sub_brand), compute_brand_key(chain.name), normalize_brand_name(alias)
                candidates_by_alias.setdefault(normalized, []).append(candidate)
    for candidates in candidates_by_alias.values():
        best_rank = min(candidates)[0]
        alias_by_key = {key: alias for rank, key, alias in candidates if rank == best_rank}
        yield from alias_by_key.items()
