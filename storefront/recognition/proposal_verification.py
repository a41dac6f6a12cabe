"""Compares proposals with a crop's entire logo, or with the region of the logo that is present."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.geometry import quads
from storefront.items import QuadPoints
from storefront.recognition.candidates import Candidate, Proposal
from storefront.recognition.gallery import Gallery
from storefront.verification.cells import CELL_SIZE
from storefront.verification.comparison import (
    REJECT_LOGIT,
    Comparison,
    compare_template,
    refine_comparison,
    run_first_pass,
)
from storefront.verification.template import TEMPLATE_MARGIN

MAX_ATTEMPTS = 3  # proposals compared in each group
EARLY_STOP_LOGIT = 0.5  # above this, no further proposal of the group is compared
WHOLE_LOGO_LOGIT = 1.0  # above this, no region is compared separately
PARTIAL_AGREEMENT_RANGE = (0.08, 0.85)  # within this range of cell agreement, a region may be absent
MIN_REGION_AGREEMENT = 0.45  # the cell agreement above which a region is present
MAX_REMAINDER_RATIO = 0.45  # the other cells are absent up to this ratio of their agreement to the region's
MIN_REGION_CELLS = 12
MAX_REGION_FRACTION = 0.85  # of the logo's cells; a larger region is not treated separately
REGION_HALF_EXTENT = 0.55  # a region includes the cells within this fraction of its size from its center


class VerifiedProposal(NamedTuple):
    proposal: Proposal
    comparison: Comparison


class _PresentRegion(NamedTuple):
    region_index: int
    quad: Quad
    cell_mask: Array


def verify_proposals(
    image: Image, group: list[Proposal], gallery: Gallery, max_passes: int
) -> list[VerifiedProposal]:
    """Verify a `group` of overlapping proposals of one brand, aligning in up to `max_passes` passes.

    Return the best comparison of an entire logo, followed by that of a single region if it matches better.
    Return an empty list if no proposal has a plausible quad.
    """
    attempts = _run_first_passes(image, group, gallery)
    if not attempts:
        return []
    proposal, comparison = max(attempts, key=lambda attempt: attempt.comparison.logit)
    comparison = refine_comparison(image, comparison, max_passes)
    proposal = replace(
        proposal,
        votes=max(member.votes for member in group),
        region_match=max((member.region_match for member in group if member.region_match), default=None),
        silhouette_match=max(
            (member.silhouette_match for member in group if member.silhouette_match), default=None
        ),
    )
    verified = [VerifiedProposal(proposal, comparison)]
    if comparison.logit > WHOLE_LOGO_LOGIT:
        return verified
    region_quads = gallery.metadata.crops[proposal.crop_index].region_quads
    if present_regions := _find_present_regions(comparison, region_quads):
        template = gallery.get_template(proposal.crop_index, present_regions[0].region_index)
        transform = comparison.crop_to_image @ quads.invert_transform(template.to_logo)
        region_comparison = compare_template(image, template, transform, max_passes)
        if region_comparison and region_comparison.logit > comparison.logit:
            verified.append(VerifiedProposal(proposal, region_comparison))
    return verified


def trim_outline(detection: Candidate, gallery: Gallery) -> Candidate:
    """Return `detection` with its quad limited to the regions present, or its box to the foreground."""
    comparison, crop_index = detection.comparison, detection.crop_index
    if comparison is None or crop_index is None or detection.quad is not comparison.quad:
        return detection
    is_whole_logo = gallery.compute_template_fraction(crop_index, comparison.template) == 1
    region_quads = gallery.metadata.crops[crop_index].region_quads
    if is_whole_logo and (present_regions := _find_present_regions(comparison, region_quads)):
        enclosing_quad = quads.compute_enclosing_quad([region.quad for region in present_regions])
        outline = quads.project_points(comparison.transform, enclosing_quad)
        return replace(detection, quad=quads.make_clockwise(outline))
    return replace(detection, box=quads.compute_bounds(comparison.foreground_points))


def _run_first_passes(image: Image, group: list[Proposal], gallery: Gallery) -> list[VerifiedProposal]:
    """Run one alignment pass on each proposal in turn. Skip a source once one of its proposals fails."""
    attempts, rejected_sources = [], set()
    for proposal in group:
        if proposal.source in rejected_sources:
            continue
        comparison = run_first_pass(image, gallery.get_template(proposal.crop_index), proposal.transform)
        if comparison is None:
            continue
        attempts.append(VerifiedProposal(proposal, comparison))
        if len(attempts) == MAX_ATTEMPTS or comparison.logit > EARLY_STOP_LOGIT:
            break
        if comparison.logit < REJECT_LOGIT:
            rejected_sources.add(proposal.source)
    return attempts


def _find_present_regions(comparison: Comparison, region_quads: list[QuadPoints]) -> list[_PresentRegion]:
    """Return the regions whose cells agree, the largest first, with quads in logo coordinates.

    Return an empty list unless the remainder of the logo is absent.
    """
    min_agreement, max_agreement = PARTIAL_AGREEMENT_RANGE
    if not min_agreement <= comparison.agreement <= max_agreement:
        return []
    cell_agreement, _ = comparison.cell_states.T
    cell_centers = (comparison.template.cell_positions + 0.5) * CELL_SIZE - TEMPLATE_MARGIN
    regions = []
    for region_index, points in enumerate(region_quads):
        quad = quads.project_points(comparison.template.to_logo, np.array(points))
        unit_centers = quads.project_points(quads.compute_homography(quad, quads.UNIT_SQUARE), cell_centers)
        cell_mask = (np.abs(unit_centers - 0.5) < REGION_HALF_EXTENT).all(1)
        if (
            MIN_REGION_CELLS <= cell_mask.sum() < MAX_REGION_FRACTION * len(cell_mask)
            and cell_agreement[cell_mask].mean() > MIN_REGION_AGREEMENT
        ):
            regions.append(_PresentRegion(region_index, quad, cell_mask))
    if not regions:
        return []
    remainder = cell_agreement[~np.any([region.cell_mask for region in regions], 0)]
    best_agreement = max(cell_agreement[region.cell_mask].mean() for region in regions)
    if len(remainder) < MIN_REGION_CELLS or np.mean(remainder) > MAX_REMAINDER_RATIO * best_agreement:
        return []
    return sorted(regions, key=lambda region: -region.cell_mask.sum())
