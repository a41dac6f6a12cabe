"""Suppresses candidates that match a stored false alarm: an image of a sign, and a brand that it is not."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.geometry import overlaps, quads, warps
from storefront.io.images import read_image
from storefront.items import Database
from storefront.recognition.candidates import Candidate, apply_nms
from storefront.recognition.patch_search import locate_region
from storefront.verification.comparison import Comparison, compare_template
from storefront.verification.template import TEMPLATE_MARGIN, Template, rectify_proposal

MIN_SCORE = 0.02  # candidates with lower scores are not compared
MIN_AGREEMENT = 0.75
ALIGNMENT_PASSES = 5
# A false alarm prevails even if its mean cell cosine is lower than the crop's by up to this tolerance.
SHARP_COSINE_TOLERANCE = 0.01
BLURRED_COSINE_TOLERANCE = 0.08
SHARP_COSINE = 0.92  # two sharp images of one sign reach this mean cell cosine; two typefaces do not
MIN_PIXEL_CORRELATION = 0.55  # a blurred image of the same sign still reaches this
MAX_HUE_CHANGE = 0.5
BLACK_LEVEL = 12  # gray levels added to each channel, so that noise in a black background has no hue
SAME_SIGN_OVERLAP = 0.5
DESIGN_MATCH_LOGIT = 1.5  # from this match logit, a candidate with the crop's colors has the brand's design
SUPPRESSION_FACTOR = 0.01  # multiplies the score

_Key = tuple[int, bytes]
"""A candidate's brand index and quad, which non-maximum suppression does not change."""


class FalseAlarmFilter:
    """The false alarms of a database, by brand. Their images and templates are computed on demand."""

    def __init__(self, database: Database) -> None:
        alarms = database.false_alarms
        self._alarms = alarms
        self._alarm_indices_by_brand: dict[int, list[int]] = {}
        brand_indices = {brand: index for index, brand in enumerate(database.brands)} if alarms else {}
        for alarm_index, alarm in enumerate(alarms):
            if alarm.quads and alarm.brand is not None and alarm.brand in brand_indices:
                self._alarm_indices_by_brand.setdefault(brand_indices[alarm.brand], []).append(alarm_index)

        @lru_cache(32)
        def get_image(alarm_index: int) -> Image:
            return read_image(alarms[alarm_index].jpeg)

        @lru_cache(256)
        def get_templates(alarm_index: int) -> list[Template]:
            image = get_image(alarm_index)
            return [Template.from_crop(image, np.array(quad)) for quad in alarms[alarm_index].quads or ()]

        self._get_image, self._get_templates = get_image, get_templates

    def suppress_candidates(self, candidates: list[Candidate], image: Image) -> list[Candidate]:
        """Return `candidates`, with near-zero scores where `image` matches a false alarm of their brand.

        Call it before non-maximum suppression. The candidates that a false alarm outscored are suppressed
        with it, except one whose brand has a crop of that sign.
        """
        eligible = [
            candidate
            for candidate in candidates
            if candidate.brand_index in self._alarm_indices_by_brand and candidate.score > MIN_SCORE
        ]
        if not eligible:
            return candidates
        detection_keys = set(map(_get_key, apply_nms(candidates)))
        rejected: list[Candidate] = []
        for candidate in eligible:
            if any(_is_same_sign(candidate, other) for other in rejected):
                continue
            if self._matches_template(candidate, _get_crop_cosine(candidate, eligible), image) or (
                _get_key(candidate) in detection_keys and self._matches_pixels(candidate, image)
            ):
                rejected.append(candidate)
        if not rejected:
            return candidates
        suppressed = [
            candidate
            for candidate in candidates
            if any(_is_same_sign(candidate, other) for other in rejected)
        ]
        keys = _add_runners_up(suppressed, candidates, detection_keys, image)
        return [
            _suppress_candidate(candidate) if _get_key(candidate) in keys else candidate
            for candidate in candidates
        ]

    def _matches_template(self, candidate: Candidate, crop_cosine: float, image: Image) -> bool:
        """Return whether a false alarm of its brand matches `candidate` as well as the brand's crops do."""
        # Blur or distance lowers both cosines and makes their order random, so the tolerance is larger.
        tolerance = SHARP_COSINE_TOLERANCE if crop_cosine > SHARP_COSINE else BLURRED_COSINE_TOLERANCE
        for alarm_index in self._alarm_indices_by_brand[candidate.brand_index]:
            for template in self._get_templates(alarm_index):
                transform = quads.compute_homography(template.outline, candidate.quad)
                comparison = compare_template(image, template, transform, ALIGNMENT_PASSES, exact=True)
                if (
                    comparison
                    and comparison.mean_cell_cosine > crop_cosine - tolerance
                    and has_same_strokes_and_colors(comparison, image)
                ):
                    return True
        return False

    def _matches_pixels(self, candidate: Candidate, image: Image) -> bool:
        """Return whether a false alarm of its brand was taken from `image`, at `candidate`.

        Unlike a template, this also works for a sign that was not detected again in the false alarm's image.
        """
        for alarm_index in self._alarm_indices_by_brand[candidate.brand_index]:
            located_quad = locate_region(image, candidate.quad, self._get_image(alarm_index))
            if located_quad is not None and any(
                overlaps.compute_overlap(located_quad, np.array(quad)) > SAME_SIGN_OVERLAP
                for quad in self._alarms[alarm_index].quads or ()
            ):
                return True
        return False


def _add_runners_up(
    suppressed: list[Candidate], candidates: list[Candidate], detection_keys: set[_Key], image: Image
) -> set[_Key]:
    """Return the keys of `suppressed`, and of the `candidates` that would be detected in their place."""
    keys = set(map(_get_key, suppressed))

    def has_better_crop(candidate: Candidate) -> bool:
        return (
            candidate.comparison is not None
            and candidate.comparison.logit >= DESIGN_MATCH_LOGIT
            and has_same_strokes_and_colors(candidate.comparison, image)
            and all(
                other.brand_index != candidate.brand_index
                and get_cell_cosine(candidate) > get_cell_cosine(other) - SHARP_COSINE_TOLERANCE
                for other in suppressed
                if overlaps.is_adjacent(candidate.quad, other.quad)
            )
        )

    while True:
        remaining = [candidate for candidate in candidates if _get_key(candidate) not in keys]
        new_keys = {
            _get_key(detection)
            for detection in apply_nms([candidate for candidate in remaining if candidate.score > MIN_SCORE])
            if _get_key(detection) not in detection_keys and not has_better_crop(detection)
        }
        if not new_keys - keys:
            return keys
        keys |= new_keys


def _get_key(candidate: Candidate) -> _Key:
    return candidate.brand_index, candidate.quad.tobytes()


def get_cell_cosine(candidate: Candidate) -> float:
    """Return the mean cell cosine of `candidate` and its crop, or 0 if it was matched only by name."""
    return candidate.comparison.mean_cell_cosine if candidate.comparison else 0.0


def _get_crop_cosine(candidate: Candidate, candidates: list[Candidate]) -> float:
    return max(
        (get_cell_cosine(other) for other in candidates if _is_same_sign(candidate, other)), default=0.0
    )


def has_same_strokes_and_colors(comparison: Comparison, image: Image) -> bool:
    """Return whether `image` has the strokes and colors of the template at the location of `comparison`.

    Verification alone accepts the same word in other colors or a similar typeface, as a real sign may be.
    """
    if comparison.agreement < MIN_AGREEMENT:
        return False
    template, interior = comparison.template, (slice(TEMPLATE_MARGIN, -TEMPLATE_MARGIN),) * 2
    reference = template.image[interior]
    observed = rectify_proposal(image, comparison.transform, template.size)[interior]
    correlation = cv2.matchTemplate(warps.to_gray(observed), warps.to_gray(reference), cv2.TM_CCOEFF_NORMED)
    min_correlation = 0 if comparison.mean_cell_cosine > SHARP_COSINE else MIN_PIXEL_CORRELATION
    has_same_strokes = float(correlation[0, 0]) > min_correlation
    return has_same_strokes and _measure_hue_change(reference, observed) < MAX_HUE_CHANGE


def _measure_hue_change(reference: Image, observed: Image) -> float:
    """Return the log of a channel ratio between two aligned images. Exposure and white balance cancel."""
    if any(image.ndim == 2 or not np.ptp(image, axis=2).any() for image in (reference, observed)):
        return 0.0  # grayscale, as from a night-vision camera
    gray = warps.to_gray(reference)
    is_light = gray > cv2.threshold(gray, 0, 255, cv2.THRESH_OTSU)[0]
    if is_light.all() or not is_light.any():
        return 0.0
    light_gains, dark_gains = (
        np.log((observed[mask].mean(0) + BLACK_LEVEL) / (reference[mask].mean(0) + BLACK_LEVEL))
        for mask in (is_light, ~is_light)
    )
    return float(min(max(np.ptp(light_gains), np.ptp(dark_gains)), 2 * np.ptp(light_gains - dark_gains)))


def _is_same_sign(first: Candidate, second: Candidate) -> bool:
    return (
        first.brand_index == second.brand_index
        and overlaps.compute_overlap(first.quad, second.quad) > SAME_SIGN_OVERLAP
    )


def _suppress_candidate(candidate: Candidate) -> Candidate:
    reasons = (*candidate.reasons, ("matches a false alarm", "yes"))
    return replace(candidate, score=candidate.score * SUPPRESSION_FACTOR, features=None, reasons=reasons)
