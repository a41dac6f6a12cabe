"""Item ids. They are content hashes, so that the same input produces the same database file."""

import hashlib

import msgspec

from storefront.enrollment.brand_names import compute_brand_key
from storefront.items import Item

ID_LENGTH = 6  # hexadecimal digits
COLLISION_SALT = b"again"  # changing it changes the ids


def get_item_content(item: Item) -> str | bytes:
    """Return the value by which items of one kind and brand are compared: JPEG, name key or info as JSON."""
    if item.jpeg:
        return item.jpeg
    return compute_brand_key(item.text) if item.kind == "name" else msgspec.json.encode(item.info)


def assign_item_id(item: Item, used_ids: set[str]) -> Item:
    """Return a copy of `item` with an id that is not in `used_ids`, and add the id to `used_ids`."""
    digest = hashlib.sha256(f"{item.kind} {item.brand} ".encode())
    content = get_item_content(item)
    digest.update(content if isinstance(content, bytes) else content.encode())
    while (item_id := digest.hexdigest()[:ID_LENGTH]) in used_ids:
        digest.update(COLLISION_SALT)
    used_ids.add(item_id)
    return msgspec.structs.replace(item, id=item_id)
