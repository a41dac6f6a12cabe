"""The one-way digests that replace purged paths and items, so that later builds still recognize them."""

import hashlib
import os

from storefront.enrollment.brand_names import compute_brand_key
from storefront.enrollment.item_ids import get_item_content
from storefront.items import Item

HASH_PREFIX = "sha256:"
DIGEST_LENGTH = 24  # hexadecimal digits


def is_hashed_path(source_path: str) -> bool:
    """Return True if `source_path` is a result of `hash_source_path`."""
    return source_path.startswith(HASH_PREFIX)


def hash_source_path(source_path: str) -> str:
    """Return a hash of the real path of `source_path`. A hash is returned unchanged."""
    if is_hashed_path(source_path):
        return source_path
    return HASH_PREFIX + _compute_digest(os.fsencode(os.path.realpath(source_path)))


def compute_item_digest(item: Item) -> str:
    """Return a digest of the kind, brand and content of `item`."""
    # A false alarm's brand is omitted, because its source may give none.
    brand_key = "" if item.kind == "false_alarm" else compute_brand_key(item.brand or "")
    content = get_item_content(item)
    data = content if isinstance(content, bytes) else content.encode()
    return _compute_digest(f"{item.kind} {brand_key}\n".encode() + data)


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]
