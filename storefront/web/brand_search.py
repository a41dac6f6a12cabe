"""The page's brand list and its search."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from storefront.database.edit import find_own_spellings
from storefront.items import Database, Item

# Letters that have no Unicode decomposition, and apostrophes, which do not separate words.
_LETTER_REPLACEMENTS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "'": "", "’": "", "ʼ": ""}
)


def list_brands(database: Database, query: str, limit: int) -> dict[str, Any]:
    """Return the first `limit` active and removed brands that match `query`, best match first.

    A brand matches by its name or by one of its spellings. False alarms without a brand are omitted.
    """
    items_by_brand: dict[str, list[Item]] = {}
    for item in database.items:
        if item.brand and item.kind != "info":
            items_by_brand.setdefault(item.brand, []).append(item)
    ranks = {
        brand: rank
        for brand in items_by_brand
        if (rank := _rank_brand(brand, database.spellings.get(brand, []), query)) is not None
    }
    active_brands = ranks.keys() & database.brands
    removed_brands = ranks.keys() - active_brands

    def serialize_brands(brands: set[str], is_removed: bool) -> list[dict[str, Any]]:
        def get_sort_key(brand: str) -> tuple[Any, ...]:
            revision = max(item.removal_revision for item in items_by_brand[brand]) if is_removed else 0
            return ranks[brand], -revision, split_words(brand), brand

        return [
            {
                "name": brand,
                "removed": is_removed,
                "is_exact_match": bool(query) and ranks[brand][0] <= 1,
                "has_own_spelling": bool(
                    find_own_spellings(Database(database.config, tuple(items_by_brand[brand])), brand)
                ),
                "items": [item.as_json() for item in items_by_brand[brand]],
            }
            for brand in sorted(brands, key=get_sort_key)[:limit]
        ]

    return {
        "total": len(active_brands),
        "brands": serialize_brands(active_brands, is_removed=False),
        "removed_total": len(removed_brands),
        "removed_brands": serialize_brands(removed_brands, is_removed=True),
        "purgeable_count": sum(item.removed and item.kind != "info" for item in database.items),
    }


@lru_cache(maxsize=2**16)
def split_words(text: str) -> tuple[str, ...]:
    """Return the words of `text` without case, accents or punctuation."""
    decomposed_text = unicodedata.normalize("NFKD", text).casefold().translate(_LETTER_REPLACEMENTS)
    base_text = "".join(character for character in decomposed_text if not unicodedata.combining(character))
    return tuple(re.findall(r"[^\W_]+", base_text))


def _rank_brand(brand: str, spellings: list[str], query: str) -> tuple[int, bool] | None:
    """Return the best rank of `brand` and `spellings`, and whether it is a spelling's; or None."""
    ranks = ((_rank_text(text, query), text != brand) for text in {brand, *spellings})
    return min(((rank, is_spelling) for rank, is_spelling in ranks if rank is not None), default=None)


def _rank_text(text: str, query: str) -> int | None:
    """Return 0 or 1 if `text` equals `query`, a higher rank for a weaker match, and None for no match."""
    if not query or text.casefold() == query.casefold():
        return 0
    words, query_words = split_words(text), split_words(query)
    if not query_words:  # only punctuation or symbols
        return 2 if query in text else None
    joined_text, joined_query = "".join(words), "".join(query_words)
    if joined_text == joined_query:
        return 1
    if joined_text.startswith(joined_query):
        return 2
    if all(any(word.startswith(query_word) for word in words) for query_word in query_words):
        return 3
    return 4 if joined_query in joined_text else None
