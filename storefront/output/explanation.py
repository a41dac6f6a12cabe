"""`--explain`: visualize each pipeline stage, and why each candidate was accepted or rejected."""

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.features.scale_space import SCALE, X, Y
from storefront.geometry import quads, warps
from storefront.output.annotation import draw_quad, get_brand_color
from storefront.output.labels import Color, render_label
from storefront.recognition.candidates import Candidate
from storefront.recognition.pipeline import PipelineResult
from storefront.recognition.scorer import compute_attributions
from storefront.verification.cells import CELL_SIZE
from storefront.verification.template import TEMPLATE_MARGIN, rectify_proposal

PANEL_SIZE = 640  # pixels on the longer side
SHEET_WIDTH = 2 * PANEL_SIZE
ROW_HEIGHT = 130  # pixels
LABEL_HEIGHT = 24  # pixels
MAX_CANDIDATES = 8
MAX_EMBLEMS = 8
MAX_MATCHES = 400
MAX_ATTRIBUTIONS = 4
MIN_ATTRIBUTION = 0.3  # absolute logit
WHITE, GRAY = (255, 255, 255), (110, 110, 110)
GREEN, RED, YELLOW = (90, 230, 90), (90, 90, 255), (80, 230, 255)


def explain(result: PipelineResult, min_score: float) -> Image:
    """Return the BGR explanation sheet for `result`, which `Recognizer.examine` returns.

    The sheet has a panel for each of four stages, then a row for each of the best candidates.
    Detections that score below `min_score` are drawn in red.
    """
    scale = PANEL_SIZE / max(result.frame.size)
    background = warps.resize_image(result.frame.image, scale) // 2 + 20
    keypoint_panel, match_panel, region_panel, proposal_panel = (background.copy() for _ in range(4))
    _draw_keypoints(keypoint_panel, match_panel, result, scale)
    _draw_regions(region_panel, result, scale)
    _draw_proposals(proposal_panel, result, scale, min_score)
    panels = [
        _stack_vertically([render_label(title, LABEL_HEIGHT, WHITE), panel], PANEL_SIZE)
        for title, panel in (
            ("keypoints", keypoint_panel),
            ("matches, coloured by brand", match_panel),
            ("text lines and emblems", region_panel),
            ("proposals", proposal_panel),
        )
    ]
    suppressed = sorted(
        (candidate for candidate in result.candidates if not _is_detection(result, candidate)),
        key=lambda candidate: -candidate.score,
    )
    candidates = [*result.detections, *suppressed][:MAX_CANDIDATES]
    rows = [_render_candidate_row(result, candidate, min_score) for candidate in candidates]
    legend_text = "crop | sign, rectified | cells: green agree, red conflict, grey are occluded"
    legend = render_label(legend_text if rows else "no proposals", LABEL_HEIGHT, WHITE)
    return _stack_vertically([np.hstack(panels[:2]), np.hstack(panels[2:]), legend, *rows], SHEET_WIDTH)


def _is_detection(result: PipelineResult, candidate: Candidate) -> bool:
    """Return True if `candidate` passed non-maximum suppression."""
    return any(candidate is detection for detection in result.detections)


def _draw_keypoints(keypoint_panel: Image, match_panel: Image, result: PipelineResult, scale: float) -> None:
    """Draw all keypoints on `keypoint_panel`, and the matches with the highest weights on `match_panel`."""
    if result.keypoint_features is None:
        return
    circles = (result.keypoint_features.keypoints[:, [X, Y, SCALE]] * scale).round().astype(int).tolist()
    for x, y, radius in circles:
        cv2.circle(keypoint_panel, (x, y), radius + 1, YELLOW, 1, cv2.LINE_AA)
    matches, gallery = result.keypoint_matches, result.gallery
    if matches is None:
        return
    for match_index in np.argsort(matches.weights)[-MAX_MATCHES:]:
        crop_index = gallery.keypoint_to_crop[matches.gallery_indices[match_index]]
        color = get_brand_color(gallery.brands[gallery.crop_to_brand[crop_index]])
        x, y, _ = circles[matches.frame_indices[match_index]]
        radius = 1 + int(5 * matches.weights[match_index])
        cv2.circle(match_panel, (x, y), radius, color, cv2.FILLED, cv2.LINE_AA)


def _draw_regions(panel: Image, result: PipelineResult, scale: float) -> None:
    for emblem in result.regions.emblems[:MAX_EMBLEMS]:
        draw_quad(panel, emblem.quad * scale, "", GREEN)
    for text_line in result.regions.lines:
        if ocr_result := result.ocr_results.get(text_line):
            draw_quad(panel, text_line.quad * scale, ocr_result.text, YELLOW)
        else:
            draw_quad(panel, text_line.quad * scale, "", WHITE)


def _draw_proposals(panel: Image, result: PipelineResult, scale: float, min_score: float) -> None:
    for proposal in result.proposals:
        draw_quad(panel, proposal.quad * scale, "", WHITE)
    for detection in reversed(result.detections):
        text = f"{result.gallery.brands[detection.brand_index]} {detection.score:.2f}"
        draw_quad(panel, detection.quad * scale, text, GREEN if detection.score >= min_score else RED)


def _render_candidate_row(result: PipelineResult, candidate: Candidate, min_score: float) -> Image:
    color: Color
    if not _is_detection(result, candidate):
        status, color = "suppressed by an overlapping candidate", WHITE
    elif candidate.score >= min_score:
        status, color = "recognised", GREEN
    else:
        status, color = "below the threshold", RED
    title = f"{result.gallery.brands[candidate.brand_index]} {candidate.score:.3f}: {status}"
    reasons = _format_reasons(candidate)
    header = np.hstack([render_label(title, LABEL_HEIGHT, color), render_label(reasons, LABEL_HEIGHT, WHITE)])
    images, margin = _render_candidate_images(result, candidate), TEMPLATE_MARGIN
    total_width = sum(image.shape[1] for image in images)
    scale = min(ROW_HEIGHT / len(images[0]), (SHEET_WIDTH - 3 * margin) / total_width)
    padded_images = [
        cv2.copyMakeBorder(
            warps.resize_image(image, scale), 2, margin, 0, margin, cv2.BORDER_CONSTANT, value=WHITE
        )
        for image in images
    ]
    return _stack_vertically([header, np.hstack(padded_images)], SHEET_WIDTH)


def _format_reasons(candidate: Candidate) -> str:
    """List the feature groups that contribute most to the logit, followed by `candidate.reasons`."""
    attributions = {} if candidate.features is None else compute_attributions(candidate.features)
    significant = sorted(
        ((group, logit) for group, logit in attributions.items() if abs(logit) > MIN_ATTRIBUTION),
        key=lambda attribution: -abs(attribution[1]),
    )
    return ", ".join(
        f"{name} {value}" if isinstance(value, str) else f"{name} {value:+.1f}"
        for name, value in (*significant[:MAX_ATTRIBUTIONS], *candidate.reasons)
    )


def _render_candidate_images(result: PipelineResult, candidate: Candidate) -> list[Image]:
    """Return the template, the rectified sign and the cell states, omitting what `candidate` lacks."""
    image, comparison = result.frame.image, candidate.comparison
    if candidate.crop_index is None:
        width, height = quads.compute_size(candidate.quad)
        size = int(np.clip(60 * width / max(height, 1), 8, 900)), 60
        return [warps.rectify_quad(image, candidate.quad, size)]
    template = comparison.template if comparison else result.gallery.get_template(candidate.crop_index)
    homography = quads.compute_homography(template.outline, (comparison or candidate).quad)
    rectified = rectify_proposal(image, homography, template.size)
    images = [template.image, rectified]
    if comparison:
        cells = np.zeros((len(rectified) // CELL_SIZE, rectified.shape[1] // CELL_SIZE, 3), np.uint8)
        agreement, conflict = comparison.cell_states.T[:, :, None]
        columns, rows = template.cell_positions[:, 0], template.cell_positions[:, 1]
        cells[rows, columns] = agreement * GREEN + conflict * RED + (1 - agreement - conflict) * GRAY
        images.append(cv2.resize(cells, rectified.shape[1::-1], interpolation=cv2.INTER_NEAREST))
    return images


def _stack_vertically(images: list[Image], width: int) -> Image:
    """Crop or pad each of `images` to `width` pixels, and concatenate them from top to bottom."""
    cropped_images = (image[:, :width] for image in images)
    return np.vstack(
        [
            cv2.copyMakeBorder(image, 0, 0, 0, width - image.shape[1], cv2.BORDER_CONSTANT, value=WHITE)
            for image in cropped_images
        ]
    )
