"""The summary of a database that `info` and `build_db` return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from storefront.config.settings import AnyPath, Settings
from storefront.database.archive import read_database
from storefront.enrollment.gallery_builder import load_or_build_gallery
from storefront.items import MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE, Item
from storefront.recognition.gallery import Gallery
from storefront.runtime.thread_pool import ThreadPool


@dataclass(frozen=True)
class CropSummary:
    name: str
    """The crop's path relative to its source directory, or its origin if it has no such directory."""
    origin: str
    """`live` for a crop that was added manually, or else `folder`."""
    keypoint_count: int
    recognized_texts: list[str]
    id: str


@dataclass(frozen=True)
class BrandSummary:
    crops: list[CropSummary]
    spellings: list[str]
    """The brand's lexicon entries: texts from the user and texts recognized on its crops."""
    info: dict[str, Any]


@dataclass(frozen=True)
class DatabaseSummary:
    preset: str
    settings: Settings
    brands: dict[str, BrandSummary]
    false_alarm_image_count: int
    removed: tuple[str, ...]
    """The brands that are removed and can be restored."""


def info(db: AnyPath) -> DatabaseSummary:
    """Return the brands, crops and settings of the database at the path `db`."""
    database = read_database(Path(db))
    gallery = load_or_build_gallery(database, database.config.resolve_settings(), ThreadPool(), str(db))
    return summarize_gallery(gallery)


def summarize_gallery(gallery: Gallery) -> DatabaseSummary:
    """Return the summary of `gallery` and its database."""
    database = gallery.database
    brands = {brand: BrandSummary([], [], database.info.get(brand, {})) for brand in gallery.brands}
    for crop, metadata in zip(database.crops, gallery.metadata.crops, strict=True):
        origin = "live" if MANUAL_SOURCE in crop.sources else "folder"
        texts = [crop_text.text for crop_text in metadata.texts]
        brands[crop.brand or ""].crops.append(
            CropSummary(_get_crop_name(crop), origin, metadata.keypoint_count, texts, crop.id)
        )
    for name in gallery.metadata.names:
        brands[gallery.brands[name.brand_index]].spellings.append(name.text)
    removed_brands = {item.brand for item in database.items if item.brand and item.removed}
    removed_brands |= database.removed_brands.keys()
    return DatabaseSummary(
        preset=database.config.preset,
        settings=database.config.resolve_settings(),
        brands=brands,
        false_alarm_image_count=len({item.jpeg for item in database.false_alarms}),
        removed=tuple(sorted(removed_brands - brands.keys())),
    )


def _get_crop_name(crop: Item) -> str:
    has_directory_prefix = not {MANUAL_SOURCE, UNKNOWN_DIRECTORY_SOURCE} & set(crop.sources)
    return crop.origin.split("/", 1)[-1] if has_directory_prefix else crop.origin
