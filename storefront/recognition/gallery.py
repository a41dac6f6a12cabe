"""The gallery: the descriptors, embeddings, templates and names derived from a database's items."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import msgspec
import numpy as np

from storefront.arrays import Array, Quad
from storefront.config.settings import FeatureSettings, Settings
from storefront.detection.detector import EmbeddedRegions
from storefront.features.descriptors import make_learned_describer, make_pca_sift_describer
from storefront.features.extractor import Extractor
from storefront.geometry import quads
from storefront.io.images import read_image
from storefront.items import Database, DerivedData, QuadPoints
from storefront.matching.forest import Forest
from storefront.ocr.lexicon import Lexicon
from storefront.recognition.candidates import Proposal
from storefront.recognition.false_alarms import FalseAlarmFilter
from storefront.runtime import models
from storefront.verification.template import Template, compute_logo_size, compute_logo_transform

SHAPE_CACHE_KEY = models.CacheKey(
    7, ("descriptor.onnx", "cells.onnx", "detector.onnx", "embedder.onnx", "pca_sift.npz")
)
OCR_CACHE_KEY = models.CacheKey(7, ("text_recognizer.onnx", "text_recognizer.npz", "ppocr_recognizer"))


class CropText(msgspec.Struct, frozen=True):
    """Text that was recognized on a crop."""

    text: str
    confidence: float
    quad: QuadPoints
    lines: list[tuple[QuadPoints, float]] = []
    """The quad and the character count of each line that contains it."""


class CropMetadata(msgspec.Struct, frozen=True):
    """The geometry and text of one crop. The `name` of a field is its key in stored databases."""

    quad: QuadPoints
    """The logo's outline within the crop."""
    keypoint_count: int = msgspec.field(default=0, name="keypoints")
    texts: list[CropText] = msgspec.field(default_factory=list, name="readings")
    region_quads: list[QuadPoints] = msgspec.field(default_factory=list, name="parts")
    """The outlines of its names, text lines and emblems."""
    text_fraction: float = msgspec.field(default=0.0, name="lettered")
    """The fraction of the logo that text lines cover."""

    @property
    def is_emblem_only(self) -> bool:
        """Whether the logo is an emblem without text."""
        return self.text_fraction < 0.3 and not self.texts


class BrandName(msgspec.Struct, frozen=True, array_like=True):
    """One spelling of a brand's name."""

    brand_index: int
    text: str
    confidence: float
    """1 for a given name; lower for one that was read with low confidence, or on few of the crops."""
    occurrences: list[tuple[int, QuadPoints]]
    """The index of each crop that shows it, with its quad on that crop."""


class GalleryMetadata(msgspec.Struct, frozen=True):
    """The data of a gallery that is stored as JSON."""

    crops: list[CropMetadata]
    names: list[BrandName]


@dataclass(frozen=True)
class GalleryEmbeddings(EmbeddedRegions):
    """The embedded regions of all crops, sorted by crop."""

    crop_indices: Array
    """`(n,)`."""

    @staticmethod
    def from_crops(crop_embeddings: list[EmbeddedRegions]) -> "GalleryEmbeddings":
        """Concatenate `crop_embeddings`, rounding the vectors to float16 as storing them does."""
        concatenated = EmbeddedRegions.concatenate(crop_embeddings)
        region_counts = [len(embeddings.quads) for embeddings in crop_embeddings]
        crop_indices = np.repeat(np.arange(len(crop_embeddings)), region_counts)
        rounded_vectors = concatenated.vectors.astype(np.float16).astype(np.float32)
        return GalleryEmbeddings(rounded_vectors, concatenated.quads, crop_indices)

    @staticmethod
    def from_arrays(arrays: dict[str, Array], prefix: str) -> "GalleryEmbeddings":
        """Load the embeddings that `to_arrays(prefix)` stored in `arrays`."""
        vectors = arrays[f"{prefix}_vectors"].astype(np.float32)
        return GalleryEmbeddings(vectors, arrays[f"{prefix}_quads"], arrays[f"{prefix}_crops"])

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        """Return the arrays to store, under keys that begin with `prefix`."""
        return {
            f"{prefix}_vectors": self.vectors.astype(np.float16),
            f"{prefix}_quads": self.quads,
            f"{prefix}_crops": self.crop_indices,
        }

    def select_crop(self, crop_index: int) -> EmbeddedRegions:
        """Return the embedded regions of the crop at `crop_index`."""
        return self[slice(*self.crop_indices.searchsorted([crop_index, crop_index + 1]))]


def compute_gallery_key(settings: Settings) -> str:
    """Return the cache key for `settings`. Galleries of the same crops with equal keys are identical."""
    key = SHAPE_CACHE_KEY.compute_digest(settings.features, settings.enrollment)
    return f"{key} {OCR_CACHE_KEY.compute_digest()}" if settings.enrollment.ocr_enabled else key


def create_extractor(settings: FeatureSettings) -> Extractor:
    """Return the keypoint extractor that `settings` select: the learned descriptor, or PCA-SIFT."""
    if settings.descriptor == "network":
        describer = make_learned_describer(lambda patches: models.load_network("descriptor")(patches))
    else:
        arrays = models.load_arrays("pca_sift")
        basis = np.ascontiguousarray(arrays["basis"][:, : settings.dimensions])
        describer = make_pca_sift_describer(arrays["mean"], basis)
    return Extractor(describer, settings.oriented, settings.contrast_threshold)


class Gallery:
    """Everything that the pipeline matches a frame against.

    A crop index refers to `database.crops`, and a brand index to `brands`. `descriptors` and `anchors` have
    one row for each keypoint, sorted by crop; `keypoint_offsets` gives the first row of each crop.
    """

    def __init__(
        self,
        database: Database,
        metadata: GalleryMetadata,
        descriptors: Array,
        anchors: Array,
        forests: list[Forest],
        region_embeddings: GalleryEmbeddings,
        silhouette_embeddings: GalleryEmbeddings,
    ) -> None:
        self.database = database
        self.metadata = metadata
        self.descriptors = descriptors
        self.anchors = anchors
        self.forests = forests
        self.region_embeddings = region_embeddings
        self.silhouette_embeddings = silhouette_embeddings
        self.brands = database.brands
        brand_indices = {brand: index for index, brand in enumerate(self.brands)}
        self.crop_to_brand = np.array([brand_indices[crop.brand or ""] for crop in database.crops], np.int32)
        keypoint_counts = np.array([crop.keypoint_count for crop in metadata.crops], np.int64)
        self.keypoint_offsets = np.concatenate([[0], np.cumsum(keypoint_counts)])
        self.keypoint_to_crop = np.repeat(np.arange(len(keypoint_counts), dtype=np.int32), keypoint_counts)
        self.false_alarm_filter = FalseAlarmFilter(database)

        # These caches hold no reference to `self`, so a gallery is freed as soon as an edit replaces it.
        crops, logo_quads = database.crops, [np.array(crop.quad) for crop in metadata.crops]

        @lru_cache(512)
        def get_template(crop_index: int, region_index: int | None = None) -> Template:
            """Return the template of a crop's entire logo, or of one of its `region_quads`."""
            if region_index is None:
                quad = logo_quads[crop_index]
            else:
                quad = np.array(metadata.crops[crop_index].region_quads[region_index])
            return Template.from_crop(read_image(crops[crop_index].jpeg), quad)

        @cache
        def get_logo_size(crop_index: int) -> tuple[int, int]:
            """Return `(width, height)` of a crop's rectified logo."""
            return compute_logo_size(logo_quads[crop_index])

        self.get_template = get_template
        self.get_logo_size = get_logo_size

    @staticmethod
    def from_database(database: Database) -> "Gallery":
        """Load the gallery stored in `database.derived`, which must not be None."""
        assert database.derived is not None
        arrays = database.derived.arrays
        metadata = msgspec.json.decode(database.derived.metadata_json, type=GalleryMetadata)
        descriptors, forests, offset = arrays["points"], [], 0
        for index, point_count in enumerate(arrays["forest_sizes"].tolist()):
            tree_arrays = (arrays[f"{key}{index}"] for key in ("members", "axes", "cuts"))
            forests.append(Forest(descriptors[offset : offset + point_count], *tree_arrays))
            offset += point_count
        regions = GalleryEmbeddings.from_arrays(arrays, "part")
        silhouettes = GalleryEmbeddings.from_arrays(arrays, "silhouette")
        return Gallery(database, metadata, descriptors, arrays["anchors"], forests, regions, silhouettes)

    def serialize(self, key: str) -> DerivedData:
        """Return the gallery as a database stores it, labeled with the cache `key`."""
        arrays = {
            "points": self.descriptors,
            "anchors": self.anchors,
            "forest_sizes": np.array([len(forest.points) for forest in self.forests], np.int64),
            **self.region_embeddings.to_arrays("part"),
            **self.silhouette_embeddings.to_arrays("silhouette"),
        }
        for index, forest in enumerate(self.forests):
            arrays[f"members{index}"] = forest.leaf_indices
            arrays[f"axes{index}"] = forest.axes
            arrays[f"cuts{index}"] = forest.split_thresholds
        return DerivedData(key, msgspec.json.encode(self.metadata), arrays)

    @cached_property
    def lexicon(self) -> Lexicon:
        """The lexicon of `metadata.names`."""
        return Lexicon([name.text for name in self.metadata.names])

    @cached_property
    def has_name_only_brands(self) -> bool:
        """Whether some brand has no crop."""
        return len(np.unique(self.crop_to_brand)) < len(self.brands)

    @cached_property
    def has_emblem_only_brands(self) -> bool:
        """Whether most crops of some brand have a silhouette and no text."""
        is_emblem_only = np.array([crop.is_emblem_only for crop in self.metadata.crops], bool)
        is_emblem_only &= np.isin(np.arange(len(is_emblem_only)), self.silhouette_embeddings.crop_indices)
        emblem_counts = np.bincount(self.crop_to_brand, is_emblem_only)
        return bool((emblem_counts > np.bincount(self.crop_to_brand) / 2).any())

    @cached_property
    def _name_to_brand(self) -> Array:
        return np.array([name.brand_index for name in self.metadata.names], np.int64)

    def get_name_indices(self, brand_index: int) -> list[int]:
        """Return the indices of the brand's names in `metadata.names`, which is sorted by brand."""
        return list(range(*self._name_to_brand.searchsorted([brand_index, brand_index + 1])))

    def get_logo_quad(self, crop_index: int) -> Quad:
        """Return the outline of the logo within the crop at `crop_index`."""
        return np.array(self.metadata.crops[crop_index].quad)

    def compute_template_fraction(self, crop_index: int, template: Template) -> float:
        """Return the fraction of the crop's logo that `template` covers: 1, or less for a single region."""
        return min(template.area / quads.compute_area(self.get_logo_quad(crop_index)), 1)

    def create_proposal(self, crop_index: int, crop_quad: Quad, frame_quad: Quad) -> Proposal:
        """Return the proposal for the crop's entire logo that maps `crop_quad` onto `frame_quad`."""
        to_logo_transform = compute_logo_transform(self.get_logo_quad(crop_index))
        transform = quads.fit_affine(quads.project_points(to_logo_transform, crop_quad), frame_quad)
        quad = quads.project_points(transform, quads.make_rectangle(0, 0, *self.get_logo_size(crop_index)))
        return Proposal(crop_index, transform, quads.make_clockwise(quad))
