"""Migration from format 1, which stored neither item ids nor the paths of source directories."""

import zipfile
from typing import Any, Literal

import msgspec

from storefront.config.settings import ConfigOverrides
from storefront.items import MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE, Database, Item


class _Crop(msgspec.Struct):
    brand: str | None
    name: str
    origin: Literal["folder", "live"]


class _Manifest(msgspec.Struct):
    config: ConfigOverrides = msgspec.field(name="choice")
    crops: list[_Crop]
    info: dict[str, dict[str, Any]]
    removed_brands: list[str] = msgspec.field(name="removed")


def migrate_format_1(manifest_json: bytes, archive: zipfile.ZipFile) -> Database:
    """Return the database in the format 1 `archive`, whose manifest is `manifest_json`.

    Its false alarms have no brand. They are bound when the gallery is built.
    """
    manifest = msgspec.json.decode(manifest_json, type=_Manifest)
    items = [
        Item(
            "false_alarm" if crop.brand is None else "crop",
            crop.brand,
            crop.name,
            (UNKNOWN_DIRECTORY_SOURCE if crop.origin == "folder" else MANUAL_SOURCE,),
            jpeg=archive.read(f"crops/{index}.jpg"),
        )
        for index, crop in enumerate(manifest.crops)
    ]
    removed_brands = dict.fromkeys(manifest.removed_brands, 1)
    brands_with_crops = {crop.brand for crop in manifest.crops}
    for brand, info in manifest.info.items():
        # Format 1 had no brands without crops, so their items are marked as removed to keep the brand list.
        common_fields: dict[str, Any] = {
            "brand": brand,
            "origin": f"{brand}/brand.yaml",
            "sources": (UNKNOWN_DIRECTORY_SOURCE,),
            "removal_revision": int(brand not in brands_with_crops),
            "dropped": brand not in brands_with_crops and brand not in removed_brands,
        }
        items.append(Item("info", info=info, **common_fields))
        text = info.get("text")
        values = text if isinstance(text, list) else [text]
        items += [Item("name", text=str(value), **common_fields) for value in values if value is not None]
    items = [msgspec.structs.replace(item, id=f"{index + 1:06x}") for index, item in enumerate(items)]
    return Database(manifest.config, tuple(items), removed_brands)
