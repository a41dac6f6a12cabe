"""Labeled candidates from real photos.

A shop round enrolls real chains and the names of some labeled shops, and runs on shop photos. A mall round
does the same with the words of head-camera frames. A logo round
enrolls crops of real logo boxes, and runs on the other photos of those logos and on shop photos.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from storefront.arrays import Quad
from storefront.enrollment.crops import create_crop_item
from storefront.geometry import quads
from storefront.geometry.overlaps import compute_overlap
from storefront.io.images import read_image
from storefront.items import Item
from storefront.ocr.normalization import normalize_text, split_words
from storefront.ocr.word_frequency import compute_text_surprisal, get_word_surprisal
from storefront.recognition.candidates import Candidate
from storefront.recognition.pipeline import PipelineResult
from tools.training.assets import Photo
from tools.training.examples import (
    Label,
    RoundExamples,
    Source,
    TrainingPipelines,
    crop_to_bounds,
    mark_name_as_rare,
)
from tools.training.shop_labels import ShopLabel

LOGO_BRAND_COUNT, LOGO_PHOTO_COUNT, NEGATIVE_PHOTO_COUNT = 30, 110, 25  # in each logo round
MIN_CROP_AREA = 1500  # pixels
MAX_DESCRIPTOR_SURPRISAL = 9  # nats; a more frequent word, such as "pharmacy", only describes a shop


@dataclass(frozen=True)
class LogoBox:
    design: str
    quad: Quad

    @property
    def brand(self) -> str:
        return re.sub(r"-(text|symbol)\d*$", "", self.design)


def read_logo_boxes(labels_path: Path, image_directory: Path, design_key: str) -> dict[Path, list[LogoBox]]:
    """Return the boxes of each photo in the JSON Lines file `labels_path` that has any."""
    rows = map(json.loads, labels_path.read_text(encoding="utf-8").splitlines())
    return {
        image_directory / row["image"]: [
            LogoBox(logo[design_key], quads.make_rectangle(*logo["box"])) for logo in row["logos"]
        ]
        for row in rows
        if row["logos"]
    }


def generate_shop_round(
    pipelines: TrainingPipelines, names: list[Item], photos: dict[Path, ShopLabel]
) -> RoundExamples:
    """Enroll `names`, and return the labeled candidates of `photos`."""
    pipeline, examples = pipelines.create_pipeline(names), RoundExamples()
    for path, shop in photos.items():
        result = pipeline(read_image(path))
        for candidate in _iter_candidates(result):
            brand = result.gallery.brands[candidate.brand_index]
            label = label_shop_candidate(brand, candidate.spelling or "", shop)
            if label == Label.POSITIVE and not _is_on_best_sign(candidate, result):
                label = Label.IGNORED  # the labels have no boxes
            if label == Label.POSITIVE and _lacks_distinctive_word(candidate):
                label = (
                    Label.IGNORED
                )  # what was read does not identify the shop, although it is the correct one
            examples.add_candidate(candidate, label, Source.SHOP_PHOTO, path.name)
    return examples


def label_shop_candidate(brand: str, spelling: str, shop: ShopLabel) -> Label:
    """Return the label of a candidate of `brand`, matched by `spelling`, in a photo of `shop`."""
    if normalize_text(brand) in map(normalize_text, shop.names):
        return Label.POSITIVE
    brand_words, is_common = split_words(brand), compute_text_surprisal(brand)[1] == 1
    for name in shop.names:
        name_words = split_words(name)
        if _get_distinctive_words(brand_words) == _get_distinctive_words(name_words) != []:
            # "CVS" and "CVS Pharmacy" are one chain, but "Union Bank" and "Union Hotel" are not.
            is_nested = {*brand_words} <= {*name_words} or {*name_words} <= {*brand_words}
            return Label.IGNORED if is_common or not is_nested else Label.POSITIVE
        if spelling == "".join(name_words) or (not is_common and {*brand_words} <= {*name_words}):
            return Label.IGNORED
    return Label.IGNORED if shop.name is None and not is_common else Label.NEGATIVE


def _get_distinctive_words(words: list[str]) -> list[str]:
    return [word for word in words if (get_word_surprisal(word) or np.inf) > MAX_DESCRIPTOR_SURPRISAL]


def _iter_candidates(result: PipelineResult) -> Iterator[Candidate]:
    """Yield the final candidates, and the earlier versions of those that PP-OCR changed."""
    final_features = {candidate.features for candidate in result.candidates}
    yield from result.candidates
    yield from (
        candidate for candidate in result.initial_candidates if candidate.features not in final_features
    )


def _lacks_distinctive_word(candidate: Candidate) -> bool:
    features = candidate.features
    assert features is not None
    return features.missing_words > 0 and np.expm1(features.missing_surprisal) > MAX_DESCRIPTOR_SURPRISAL


def _is_on_best_sign(candidate: Candidate, result: PipelineResult) -> bool:
    same_brand = (other for other in _iter_candidates(result) if other.brand_index == candidate.brand_index)
    best = max(same_brand, key=lambda other: other.features.alignment_score if other.features else 0)
    return compute_overlap(best.quad, candidate.quad) > 0.5


def generate_mall_round(
    pipelines: TrainingPipelines, chains: list[Item], photos: list[Photo], rng: Generator
) -> RoundExamples:
    """Enroll `chains` and half of the words in `photos`, and return the labeled candidates of `photos`.

    These frames supply the small, blurred and peripheral signs that web photos of shops lack.
    """
    texts = {
        word.text.upper() for photo in photos for word in photo.words if word.text and word.text.isalpha()
    }
    words = {text for text in sorted(texts) if len(text) > 2 and rng.random() < 0.5}
    pipeline = pipelines.create_pipeline(
        chains + [Item("name", text, "", text=text) for text in sorted(words)]
    )
    examples = RoundExamples()
    for index, photo in enumerate(photos):
        result = pipeline(photo.pixels)
        for candidate in _iter_candidates(result):
            brand, features = result.gallery.brands[candidate.brand_index], candidate.features
            assert features is not None and candidate.spelling is not None
            covered_texts = [
                word.text for word in photo.words if compute_overlap(word.quad, candidate.quad) > 0.3
            ]
            spellings = [normalize_text(text or "") for text in covered_texts]
            if brand in words:
                is_running_text = (
                    features.line_context_characters + features.block_context_characters > np.log(60)
                )
                is_positive = candidate.spelling in spellings and not is_running_text
                label = Label.POSITIVE if is_positive else Label.IGNORED
                candidate = replace(candidate, features=mark_name_as_rare(features, brand))
            else:  # the frames show real chains too, some of them illegibly
                may_be_shown = None in covered_texts or str(candidate.spelling) in "".join(spellings)
                label = Label.IGNORED if may_be_shown else Label.NEGATIVE
            examples.add_candidate(candidate, label, Source.MALL_FRAME, f"mall-{index}")
    return examples


def generate_logo_round(
    pipelines: TrainingPipelines,
    photos: dict[Path, list[LogoBox]],
    shop_photos: dict[Path, ShopLabel],
    rng: Generator,
) -> RoundExamples:
    """Enroll up to `LOGO_BRAND_COUNT` brands of `photos`, and label the candidates in other photos."""
    items, brand_of, crop_paths = _sample_logo_items(photos, rng)
    if rng.random() < 0.3:
        items += pipelines.distractor_crops
    pipeline, examples = pipelines.create_pipeline(items), RoundExamples()
    shape_pipeline = pipelines.create_shape_pipeline(pipeline.gallery)
    enrolled_brands = set(brand_of.values())
    logo_paths = [
        path
        for path, boxes in photos.items()
        if path not in crop_paths and (rng.random() < 0.2 or {box.brand for box in boxes} & enrolled_brands)
    ]
    paths = [logo_paths[index] for index in rng.permutation(len(logo_paths))[:LOGO_PHOTO_COUNT]]
    paths += [list(shop_photos)[index] for index in rng.permutation(len(shop_photos))[:NEGATIVE_PHOTO_COUNT]]
    for path in paths:
        image = read_image(path)
        result = pipeline(image)
        shape_candidates = shape_pipeline(image).candidates if rng.random() < 0.2 else []
        for candidate in (*_iter_candidates(result), *shape_candidates):
            brand = result.gallery.brands[candidate.brand_index]
            brand = brand_of.get(brand, brand)
            if path in photos:
                label = _label_logo_candidate(brand, candidate.quad, photos[path])
            else:
                is_negative = label_shop_candidate(brand, "", shop_photos[path]) == Label.NEGATIVE
                label = Label.NEGATIVE if is_negative else Label.IGNORED
            examples.add_candidate(candidate, label, Source.LOGO_PHOTO, path.name)
    return examples


def _sample_logo_items(
    photos: dict[Path, list[LogoBox]], rng: Generator
) -> tuple[list[Item], dict[str, str], set[Path]]:
    """Return crop items, the true brand of each enrolled name, and the photos that the crops came from."""
    instances: defaultdict[str, defaultdict[str, list[tuple[Path, LogoBox]]]]
    instances = defaultdict(lambda: defaultdict(list))
    for path, boxes in photos.items():
        for box in boxes:
            if quads.compute_area(box.quad) > MIN_CROP_AREA:
                instances[box.brand][box.design].append((path, box))
    items, crop_paths = [], set()
    brand_of: dict[str, str] = {}
    for brand in rng.permutation(sorted(instances))[:LOGO_BRAND_COUNT].tolist():
        enrolled_name = brand if rng.random() < 0.75 else f"{len(brand_of):02d}"
        brand_of[enrolled_name] = brand
        for design_instances in instances[brand].values():
            for index in rng.permutation(len(design_instances))[: rng.integers(1, 4)]:
                path, box = design_instances[index]
                crop = crop_to_bounds(read_image(path), quads.expand_quad(box.quad, 0.05, 0.08))
                items.append(create_crop_item(crop, enrolled_name))
                crop_paths.add(path)
    return items, brand_of, crop_paths


def _label_logo_candidate(brand: str, quad: Quad, boxes: list[LogoBox]) -> Label:
    """Many real logos have no box, so a candidate of a brand that is in the photo is never negative."""
    key = normalize_text(brand)
    brand_boxes = [
        box for box in boxes if key in normalize_text(box.brand) or normalize_text(box.brand) in key
    ]
    is_localized = any(
        compute_overlap(box.quad, quad) > 0.55
        and 0.12 < quads.compute_area(quad) / quads.compute_area(box.quad) < 5
        for box in brand_boxes
        if box.brand == brand
    )
    return Label.POSITIVE if is_localized else Label.IGNORED if brand_boxes else Label.NEGATIVE
