"""Labeled examples for the match classifier and the scorer, and the pipelines that produce them."""

import shutil
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from storefront.arrays import Array, Image, Quad
from storefront.config.settings import ConfigOverrides
from storefront.database.archive import read_database
from storefront.database.build import build_db
from storefront.enrollment.gallery_builder import build_gallery
from storefront.geometry import quads
from storefront.items import Database, Item
from storefront.recognition.candidate_features import (
    FEATURE_NAMES,
    MAX_NAME_SURPRISAL,
    MAX_WORD_SURPRISAL,
    CandidateFeatures,
)
from storefront.recognition.candidates import Candidate
from storefront.recognition.gallery import Gallery, compute_gallery_key
from storefront.recognition.pipeline import Pipeline
from storefront.runtime.models import CacheKey, load_arrays
from storefront.runtime.thread_pool import SINGLE_THREAD
from tools.training.assets import is_in_sign_split

# These dictionaries use the keys of the YAML configuration.
_SHARED_OVERRIDES: dict[str, Any] = {
    "windows": {"candidates": 8, "min_cosine": 0.58, "min_votes": 0.9},  # between the presets' values
    "frame": {"emblem_megapixels": 0},
}
# PP-OCR runs on more candidates than in the presets, so that the scorer sees its output for all kinds.
OCR_CONFIG = ConfigOverrides(
    "balanced", _SHARED_OVERRIDES | {"lettering": {"doubt": 0.01, "read": 40, "read_for_names": 0}}
)
SHAPE_ONLY_CONFIG = ConfigOverrides("balanced", _SHARED_OVERRIDES | {"enrolment": {"lettering": False}})
# Raise the version when code changes what a feature measures, or how examples are generated.
EXAMPLES_CACHE_KEY = CacheKey(1, ("match_classifier.npz", "background.npz", "word_frequencies.npz"))


def compute_examples_key() -> str:
    """Return a key that changes with the installed models and features, and so identifies stale examples."""
    settings = OCR_CONFIG.resolve_settings()
    return EXAMPLES_CACHE_KEY.compute_digest(settings, FEATURE_NAMES, compute_gallery_key(settings))


class Label(IntEnum):
    """Whether a candidate is correct. Those labeled `IGNORED` are not trained on."""

    POSITIVE = 1
    NEGATIVE = 0
    IGNORED = -1


class Source(IntEnum):
    """What lies under a candidate."""

    SYNTHETIC_SIGN = 0
    """A synthetic sign of the candidate's brand."""
    HARD_NEGATIVE = 1
    """A synthetic sign that was made to resemble the brand."""
    REAL_WORD = 2
    """The real word that is enrolled as the brand."""
    INCIDENTAL = 3
    """Anything else in a frame with synthetic signs."""
    SHOP_PHOTO = 4
    LOGO_PHOTO = 5
    MALL_FRAME = 6


@dataclass(frozen=True)
class CandidateExample:
    """A training example for the scorer."""

    features: CandidateFeatures
    label: Label
    source: Source
    photo_name: str
    """Of a real photo; otherwise empty."""


@dataclass(frozen=True)
class ComparisonExample:
    """A training example for the match classifier. It is positive if the proposal has the crop's design."""

    measurements: Array
    label: Label


@dataclass
class RoundExamples:
    """The examples of one round."""

    candidates: list[CandidateExample] = field(default_factory=list)
    comparisons: list[ComparisonExample] = field(default_factory=list)

    def add_candidate(self, candidate: Candidate, label: Label, source: Source, photo_name: str = "") -> None:
        """Add `candidate`, unless its `label` is `IGNORED`."""
        if label != Label.IGNORED and candidate.features:
            self.candidates.append(CandidateExample(candidate.features, label, source, photo_name))


class TrainingPipelines:
    """Enrolls each round's items. The logos of `logo_directory` are enrolled once, in `work_directory`."""

    def __init__(self, logo_directory: Path, work_directory: Path) -> None:
        # Signs are rendered from one half of the flat logos, so a match with the other half is negative.
        distractor_directory = work_directory / "distractor-logos"
        distractor_directory.mkdir(exist_ok=True)
        for path in logo_directory.iterdir():
            if not is_in_sign_split(path.stem):
                shutil.copyfile(path, distractor_directory / path.name)
        database_path = work_directory / "distractors.db"  # it also caches the features for later runs
        build_db(distractor_directory, database_path)
        self._cached_gallery = Gallery.from_database(read_database(database_path))
        # The period keeps these brands apart from any other of the same name.
        crops = self._cached_gallery.database.crops
        self.distractor_crops = [structs.replace(crop, brand=f"{crop.brand}.") for crop in crops]

    def create_pipeline(self, items: list[Item]) -> Pipeline:
        """Return a single-threaded pipeline with `items` enrolled."""
        database, settings = Database(OCR_CONFIG, tuple(items)), OCR_CONFIG.resolve_settings()
        gallery = build_gallery(database, settings, SINGLE_THREAD, self._cached_gallery)
        return Pipeline(gallery, settings, SINGLE_THREAD)

    def create_shape_pipeline(self, gallery: Gallery) -> Pipeline:
        """Return a single-threaded pipeline for `gallery` that runs no OCR."""
        return Pipeline(gallery, SHAPE_ONLY_CONFIG.resolve_settings(), SINGLE_THREAD)


def mark_name_as_rare(features: CandidateFeatures, name: str) -> CandidateFeatures:
    """Return `features` as if `name` were an unknown word.

    Real words that are enrolled as brands are examples of OCR errors, not of how common words are used.
    """
    unknown_word_surprisal, latin_surprisal, _ = load_arrays("word_frequencies")["unknown"]
    surprisal = (unknown_word_surprisal + latin_surprisal * len(name)) * features.matched_fraction
    name_surprisal = float(np.log1p(min(surprisal, MAX_NAME_SURPRISAL)))
    rarest = min(surprisal, MAX_WORD_SURPRISAL) / 10
    return replace(
        features, common_word_fraction=0, name_surprisal=name_surprisal, rarest_word_surprisal=rarest
    )


def crop_to_bounds(image: Image, quad: Quad) -> Image:
    """Return a view of `image` within the bounding box of `quad`, clipped to the image."""
    x1, y1, x2, y2 = np.clip(quads.compute_bounds(quad), 0, np.array(image.shape[1::-1] * 2) - 1).astype(int)
    return image[y1 : y2 + 1, x1 : x2 + 1]
