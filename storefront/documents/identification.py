"""Identification of the logos on one page.

page ─ layout ─┬─ region crops ──┬─ recognition without OCR ─ candidates
               └─ upright page ──┘
"""

from dataclasses import replace

import numpy as np

from storefront.arrays import Image
from storefront.documents.layout import CROP_SIDE, LogoRegion, PageLayout
from storefront.geometry import overlaps, quads
from storefront.recognition.candidates import Candidate
from storefront.recognition.pipeline import Pipeline
from storefront.recognition.scorer import compute_scores

MAX_PAGE_SIDE = 900  # pixels; the whole page is searched at an area of at most this value squared


def identify_logos(page: Image, layout: PageLayout, pipeline: Pipeline) -> list[Candidate]:
    """Run `pipeline` on the regions of `layout` and on the whole page. Return candidates in `page` pixels.

    OCR is not used, because the text of a letter mentions many brands other than its sender.
    """

    def search_region(region: LogoRegion, margin: float, side: float) -> list[Candidate]:
        crop, to_page = region.extract_crop(page, margin, side)
        return [
            replace(candidate, quad=quads.project_points(to_page, candidate.quad))
            for candidate in pipeline.find_candidates_without_ocr(crop)
        ]

    candidates = [
        candidate for region in layout.regions for candidate in search_region(region, 0.4, CROP_SIDE)
    ]
    if layout.upright_quad is not None:
        page_side = min(MAX_PAGE_SIDE, 2 * np.sqrt(quads.compute_area(layout.upright_quad)))
        candidates += search_region(LogoRegion(layout.upright_quad, 1), 0, page_side)
    return [_add_layout_support(candidate, layout.regions) for candidate in candidates]


def _add_layout_support(candidate: Candidate, regions: list[LogoRegion]) -> Candidate:
    """Rescore `candidate` with `layout_support`: the maximum over `regions` of score times IoU."""
    if candidate.features is None:  # it matches a stored false alarm, or comes from the paper's pipeline
        return candidate
    support = max(
        (region.score * overlaps.compute_iou(region.quad, candidate.quad) for region in regions), default=0
    )
    features = replace(candidate.features, is_on_page=1, layout_support=support)
    return replace(candidate, features=features, score=compute_scores([features])[0])
