"""Building a gallery from the crops of a database.

crop ─ logo extent ─┬─ affine views ─ descriptors ─ k-d forest
                    ├─ silhouettes
                    └─ regions ─┬─ embeddings
                                └─ OCR ─ names
"""

import logging
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from storefront.config.settings import Settings
from storefront.detection.detector import EmbeddedRegions, Regions
from storefront.enrollment import crop_regions
from storefront.enrollment.crop_text import LINE_CONFIDENCE_THRESHOLD, recognize_crop_text
from storefront.enrollment.false_alarms import bind_false_alarms, is_unbound_false_alarm
from storefront.enrollment.name_selection import select_names
from storefront.features.views import ViewFeatures, extract_view_features, make_view_transforms
from storefront.geometry import overlaps, quads
from storefront.io.images import read_image
from storefront.items import Database
from storefront.matching.forest import Forest
from storefront.recognition.gallery import (
    BrandName,
    CropMetadata,
    Gallery,
    GalleryEmbeddings,
    GalleryMetadata,
    compute_gallery_key,
    create_extractor,
)
from storefront.recognition.pipeline import Pipeline
from storefront.records import ProgressCallback, ignore_progress
from storefront.runtime.thread_pool import ThreadPool
from storefront.verification.extent import estimate_logo_extent
from storefront.verification.template import compute_logo_size, compute_logo_transform

log = logging.getLogger("storefront")

MAX_SILHOUETTE_TEXT_FRACTION = 0.65  # no silhouettes are extracted if text covers more of the logo's area


@dataclass(frozen=True)
class CropFeatures:
    """The gallery data of one crop."""

    metadata: CropMetadata
    view_features: ViewFeatures
    region_embeddings: EmbeddedRegions
    silhouette_embeddings: EmbeddedRegions


def load_stored_gallery(database: Database | None, settings: Settings) -> Gallery | None:
    """Return the gallery stored in `database`, or None if it has none with the cache key of `settings`."""
    if database and database.derived and database.derived.key == compute_gallery_key(settings):
        return Gallery.from_database(database)
    return None


def load_or_build_gallery(
    database: Database,
    settings: Settings,
    pool: ThreadPool,
    database_name: str,
    previous_gallery: Gallery | None = None,
) -> Gallery:
    """Return the stored gallery if it is valid for `settings`, or else the result of `build_gallery`.

    `database_name` is used in the log message.
    """
    # A gallery built with OCR is a superset of one built without it.
    ocr_settings = structs.replace(
        settings, enrollment=structs.replace(settings.enrollment, ocr_enabled=True)
    )
    if gallery := load_stored_gallery(database, settings) or load_stored_gallery(database, ocr_settings):
        return gallery
    log.info(
        f"{database_name}: its index was built with other settings or by another release. "
        "Deriving an index from the stored crops for this run. Run build_db to store it."
    )
    return build_gallery(database, settings, pool, previous_gallery)


def build_gallery(
    database: Database,
    settings: Settings,
    pool: ThreadPool,
    previous_gallery: Gallery | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Gallery:
    """Extract features from the crops of `database`, and return their gallery.

    Features of crops in `previous_gallery` are reused, so it must have been built with the same `settings`.
    `progress` is called after each crop. The result's `database` has its new false alarms bound.
    """
    enrollment = settings.enrollment
    cached_features = _get_features_by_jpeg(previous_gallery) if previous_gallery else {}
    crops = []
    for features in pool.map_lazily(
        lambda crop: cached_features.get(crop.jpeg) or extract_crop_features(crop.jpeg, settings),
        database.crops,
    ):
        crops.append(features)
        progress(len(crops), len(database.crops))
    # The empty entry sets the shape and dtype if there are no crops.
    view_features = [_create_empty_features(settings), *(crop.view_features for crop in crops)]
    descriptors = np.concatenate([features.descriptors for features in view_features])
    anchors = np.concatenate([features.anchors for features in view_features])
    region_embeddings = GalleryEmbeddings.from_crops([crop.region_embeddings for crop in crops])
    silhouette_embeddings = GalleryEmbeddings.from_crops([crop.silhouette_embeddings for crop in crops])
    descriptor_groups = (
        [crop.view_features.descriptors for crop in crops] if enrollment.tree_per_crop else [descriptors]
    )
    forests = [Forest.build(group, enrollment.tree_count, pool) for group in descriptor_groups]
    crop_metadata = [crop.metadata for crop in crops]
    names = _collect_names(database, crop_metadata) if enrollment.ocr_enabled else []
    metadata = GalleryMetadata(crop_metadata, names)
    gallery_data = metadata, descriptors, anchors, forests, region_embeddings, silhouette_embeddings
    gallery = Gallery(database, *gallery_data)
    # Binding runs `Pipeline`, which requires a single forest over all crops.
    if not enrollment.tree_per_crop and any(map(is_unbound_false_alarm, database.items)):
        return Gallery(bind_false_alarms(database, Pipeline(gallery, settings, pool)), *gallery_data)
    return gallery


def extract_crop_features(jpeg: bytes, settings: Settings) -> CropFeatures:
    """Decode the crop `jpeg`, and return the features that `settings.enrollment` enables."""
    image, enrollment, views = read_image(jpeg), settings.enrollment, settings.enrollment.views
    if enrollment.trim_to_logo:
        logo_quad, foreground_points = estimate_logo_extent(image)
    else:
        logo_quad, foreground_points = quads.get_image_quad(image), np.zeros((0, 2))
    logo_quad = logo_quad.round(2)
    view_features = extract_view_features(
        image,
        compute_logo_transform(logo_quad),
        compute_logo_size(logo_quad),
        make_view_transforms(views.stretches, views.shears, views.roll_angles),
        create_extractor(settings.features),
        views.size,
        views.max_keypoints,
    )
    needs_regions = enrollment.embed_regions or enrollment.ocr_enabled
    regions = crop_regions.detect_logo_regions(image, logo_quad) if needs_regions else Regions()
    texts = recognize_crop_text(image, logo_quad, regions.lines) if enrollment.ocr_enabled else []
    region_quads = [quad.round(2).tolist() for quad in crop_regions.select_main_quads(regions, logo_quad)]
    text_area = sum(
        overlaps.compute_intersection_area(line.quad, logo_quad)
        for line in regions.lines
        if line.confidence > LINE_CONFIDENCE_THRESHOLD
    )
    metadata = CropMetadata(
        quad=logo_quad.tolist(),
        keypoint_count=len(view_features.anchors),
        texts=texts,
        region_quads=[text.quad for text in texts] + region_quads,
        text_fraction=round(min(text_area / quads.compute_area(logo_quad), 1), 3),
    )
    region_embeddings = silhouette_embeddings = EmbeddedRegions.concatenate([])
    if enrollment.embed_regions:
        region_embeddings = crop_regions.embed_logo_regions(image, logo_quad, regions, foreground_points)
        if metadata.text_fraction <= MAX_SILHOUETTE_TEXT_FRACTION:
            silhouette_embeddings = crop_regions.extract_main_silhouettes(
                image, logo_quad, regions, include_mirrored=metadata.is_emblem_only
            )
    return CropFeatures(metadata, view_features, region_embeddings, silhouette_embeddings)


def _create_empty_features(settings: Settings) -> ViewFeatures:
    return ViewFeatures(np.zeros((0, settings.features.dimensions), np.int8), np.zeros((0, 6), np.float16))


def _get_features_by_jpeg(gallery: Gallery) -> dict[bytes, CropFeatures]:
    features = {}
    for index, (crop, metadata) in enumerate(
        zip(gallery.database.crops, gallery.metadata.crops, strict=True)
    ):
        rows = slice(*gallery.keypoint_offsets[index : index + 2])
        features[crop.jpeg] = CropFeatures(
            metadata,
            ViewFeatures(gallery.descriptors[rows], gallery.anchors[rows]),
            gallery.region_embeddings.select_crop(index),
            gallery.silhouette_embeddings.select_crop(index),
        )
    return features


def _collect_names(database: Database, crop_metadata: list[CropMetadata]) -> list[BrandName]:
    """Return the names of all brands, in the order of `database.brands`."""
    crop_indices_by_brand: dict[str | None, list[int]] = {}
    for index, crop in enumerate(database.crops):
        crop_indices_by_brand.setdefault(crop.brand, []).append(index)
    names = []
    for brand_index, brand in enumerate(database.brands):
        crops = {index: crop_metadata[index] for index in crop_indices_by_brand.get(brand, [])}
        brand_name = None if brand in database.unnamed_brands else brand
        names += select_names(brand_index, brand_name, crops, database.spellings.get(brand, []))
    return names
