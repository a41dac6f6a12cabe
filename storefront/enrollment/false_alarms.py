"""Binding false alarms: locating the misrecognized sign in the image, and the brands that it matches."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from storefront.arrays import Image, Quad
from storefront.enrollment.item_ids import assign_item_id
from storefront.geometry import overlaps, quads
from storefront.io.images import read_image
from storefront.items import MANUAL_SOURCE, Database, Item, QuadPoints
from storefront.recognition.candidates import Candidate
from storefront.recognition.false_alarms import (
    DESIGN_MATCH_LOGIT,
    SAME_SIGN_OVERLAP,
    SHARP_COSINE,
    get_cell_cosine,
    has_same_strokes_and_colors,
)
from storefront.recognition.patch_search import locate_region
from storefront.recognition.pipeline import Pipeline
from storefront.verification.extent import estimate_logo_quad

MIN_CANDIDATE_SCORE = 0.05  # far below `min_score`, because the same sign may score higher in another image
SUBJECT_AREA_FRACTION = 0.22  # a sign that covers more of the image is the image's subject
HIGH_CONFIDENCE_SCORE = 0.95
ANY_COLOR_SCORE = 0.99  # from this score the colors may differ; most look-alikes score lower
CROP_COPY_COSINE = 0.97  # above this mean cell cosine, a candidate is a copy of the crop's image
DUPLICATE_QUAD_IOU = 0.8
MAX_QUAD_COUNT = 6


def is_unbound_false_alarm(item: Item) -> bool:
    """Return True if `item` is an active false alarm whose sign has not been located yet."""
    return item.kind == "false_alarm" and item.quads is None and not item.removed


def bind_false_alarms(database: Database, pipeline: Pipeline) -> Database:
    """Return `database` with `quads` set on every unbound false alarm, by running `pipeline` on its image.

    A false alarm without a brand gets the first brand that it matches. A copy is appended for each further
    brand, so existing items keep their indices.
    """
    items, brands = list(database.items), pipeline.gallery.brands
    used_ids, min_score = {item.id for item in items}, pipeline.settings.min_score
    for index, false_alarm in enumerate(database.items):
        if not is_unbound_false_alarm(false_alarm):
            continue
        image = read_image(false_alarm.jpeg)
        eligible_brands = _get_eligible_brands(database, index)
        candidates = [
            candidate
            for candidate in pipeline(image).candidates
            if candidate.score > MIN_CANDIDATE_SCORE and brands[candidate.brand_index] in eligible_brands
        ]
        candidates.sort(key=lambda candidate: -candidate.score)
        genuine_signs = _select_genuine_signs(false_alarm, image, candidates, min_score)
        false_positives = [
            candidate
            for candidate in candidates
            if not any(_is_same_storefront(candidate, sign, min_score) for sign in genuine_signs)
        ]
        if false_alarm.brand is not None:
            if not false_positives:  # the user named the brand, so one of its signs must be false
                false_positives, genuine_signs = candidates, []
            sign_quads = [candidate.quad for candidate in false_positives] or [estimate_logo_quad(image)]
            items[index] = _bind_quads(false_alarm, image, sign_quads, bool(genuine_signs))
            continue
        brand_indices = dict.fromkeys(
            candidate.brand_index
            for candidate in false_positives
            if candidate.score >= min_score or _is_local_maximum(candidate, candidates)
        )
        bound_items = [
            _bind_quads(
                structs.replace(false_alarm, brand=brands[brand_index]),
                image,
                [candidate.quad for candidate in false_positives if candidate.brand_index == brand_index],
                any(sign.brand_index == brand_index for sign in genuine_signs),
            )
            for brand_index in brand_indices
        ]
        items[index] = bound_items[0] if bound_items else structs.replace(false_alarm, quads=[])
        items += [assign_item_id(item, used_ids) for item in bound_items[1:]]
    return replace(database, items=tuple(items), derived=None)


def _get_eligible_brands(database: Database, false_alarm_index: int) -> set[str | None]:
    """Return the false alarm's brand or, if it has none, all but the brands added manually after it."""
    if (brand := database.items[false_alarm_index].brand) is not None:
        return {brand}
    return {
        item.brand
        for index, item in enumerate(database.items)
        if index < false_alarm_index or MANUAL_SOURCE not in item.sources
    }


def _select_genuine_signs(
    false_alarm: Item, image: Image, candidates: list[Candidate], min_score: float
) -> list[Candidate]:
    """Return the `candidates` in the `image` of `false_alarm` that the user did not mean to mark."""
    accepted = [candidate for candidate in candidates if candidate.score >= min_score]
    design_matches = [candidate for candidate in accepted if _has_brand_design(candidate, image)]
    if false_alarm.brand is not None:
        return [sign for sign in design_matches if not _is_subject(sign, image)]

    def is_genuine(sign: Candidate) -> bool:
        if _is_subject(sign, image):
            # The user reported this sign. It is genuine only if several brands match it and this one best.
            competing_cosines = [
                get_cell_cosine(other)
                for other in accepted
                if other.brand_index != sign.brand_index and _is_same_sign(sign, other)
            ]
            return sign in design_matches and get_cell_cosine(sign) > max(competing_cosines, default=1.0)
        # A high score alone suffices only if a lower-scoring detection elsewhere explains the false alarm.
        return sign in design_matches or any(
            other.score < HIGH_CONFIDENCE_SCORE <= sign.score
            and _is_local_maximum(other, candidates)
            and not any(_is_same_sign(other, match) for match in (sign, *design_matches))
            for other in accepted
        )

    # In a directory, a false alarm may also have been enrolled as a crop of the correct brand.
    crop_copies = [candidate for candidate in candidates if get_cell_cosine(candidate) > CROP_COPY_COSINE]
    return [*filter(is_genuine, accepted), *([] if MANUAL_SOURCE in false_alarm.sources else crop_copies)]


def _is_subject(candidate: Candidate, image: Image) -> bool:
    box_area = quads.compute_area(quads.make_rectangle(*quads.compute_bounds(candidate.quad)))
    return box_area > SUBJECT_AREA_FRACTION * quads.compute_area(quads.get_image_quad(image))


def _is_same_storefront(candidate: Candidate, sign: Candidate, min_score: float) -> bool:
    """Return True if `candidate` has the brand of `sign`, and is adjacent to it or below `min_score`.

    It is then probably the sign's emblem, or a second sign of the same shop.
    """
    return candidate.brand_index == sign.brand_index and (
        overlaps.is_adjacent(sign.quad, candidate.quad) or candidate.score < min_score
    )


def _is_local_maximum(candidate: Candidate, candidates: list[Candidate]) -> bool:
    return not any(other.score > candidate.score and _is_same_sign(candidate, other) for other in candidates)


def _has_brand_design(candidate: Candidate, image: Image) -> bool:
    if candidate.comparison is None or candidate.comparison.logit < DESIGN_MATCH_LOGIT:
        return False
    return candidate.score >= ANY_COLOR_SCORE or has_same_strokes_and_colors(candidate.comparison, image)


def _is_same_sign(first: Candidate, second: Candidate) -> bool:
    return overlaps.compute_overlap(first.quad, second.quad) > SAME_SIGN_OVERLAP


def _bind_quads(false_alarm: Item, image: Image, sign_quads: list[Quad], has_genuine_sign: bool) -> Item:
    """Return `false_alarm` with up to `MAX_QUAD_COUNT` of `sign_quads`, without duplicates.

    Proposal sources give different quads for one sign. A later candidate may align with any of them. Unless
    the brand has a genuine sign in `image`, the whole image is a quad too, as the sign may have been missed.
    """
    selected: list[Quad] = []
    for quad in sign_quads:
        if all(overlaps.compute_iou(quad, other) < DUPLICATE_QUAD_IOU for other in selected):
            selected.append(quad)
    selected = selected[:MAX_QUAD_COUNT] + ([] if has_genuine_sign else [quads.get_image_quad(image)])
    return structs.replace(false_alarm, quads=[quad.round(2).tolist() for quad in selected])


def exclude_enrolled_signs(
    false_alarm: Item, crop_indices: list[int], pipeline: Pipeline
) -> list[QuadPoints]:
    """Return the quads of the bound `false_alarm`, without those whose sign is in one of the gallery's crops.

    `crop_indices` selects the crops to compare.
    """
    image, gallery = read_image(false_alarm.jpeg), pipeline.gallery
    enrolled_quads = [
        candidate.quad
        for candidate in pipeline(image).candidates
        if candidate.crop_index in crop_indices
        and candidate.comparison
        and get_cell_cosine(candidate) > SHARP_COSINE
        and has_same_strokes_and_colors(candidate.comparison, image)
    ]
    for crop_index in crop_indices:
        crop = read_image(gallery.database.crops[crop_index].jpeg)
        if (located_quad := locate_region(crop, gallery.get_logo_quad(crop_index), image)) is not None:
            enrolled_quads.append(located_quad)
    return [
        quad
        for quad in false_alarm.quads or ()
        if all(
            overlaps.compute_overlap(np.array(quad), other) <= SAME_SIGN_OVERLAP for other in enrolled_quads
        )
    ]
