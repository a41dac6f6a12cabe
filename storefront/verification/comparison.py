"""Comparison of a proposal with a template: alignment, measurement and match classification."""

import math
from dataclasses import dataclass, replace

import numpy as np

from storefront.arrays import Array, Image, Quad, Transform
from storefront.detection.embedding import embed_regions
from storefront.geometry import quads
from storefront.runtime import models
from storefront.verification import measures
from storefront.verification.alignment import CELL_COSINE, align_cells, compute_flow_basis
from storefront.verification.cells import CELL_SIZE, COSINE_LOGIT_SCALE, compute_cell_features
from storefront.verification.template import TEMPLATE_MARGIN, Template, rectify_proposal

REJECT_LOGIT = -5.5  # below it, the embedding cosine is not computed
MIN_REFINE_LOGIT, EARLY_STOP_LOGIT = -4.5, 1.5  # a comparison between these gets another alignment pass
CONVERGED_SHIFT = 0.04  # unless the last pass had a `corner_shift` below this


@dataclass(frozen=True)
class Comparison:
    template: Template
    transform: Transform
    """From logo coordinates to image coordinates."""
    quad: Quad
    measurements: Array
    """The match classifier's input: the columns of `measures`, then six about the quad's size and shape."""
    cell_states: Array
    """`(n, 2)`: for each template cell, the probabilities that it agrees and that it conflicts."""
    logit: float
    """The match classifier's logit that the proposal shows the template's logo."""
    corner_shift: float
    """The largest corner displacement in the last pass, as a fraction of the square root of the area."""
    embedding_cosine: float = 0.0
    """The cosine of the proposal's and the template's embeddings; 0 if `logit` is below `REJECT_LOGIT`."""

    @property
    def crop_to_image(self) -> Transform:
        return self.transform @ self.template.to_logo

    @property
    def foreground_points(self) -> Array:
        """`(n, 2)` image points on the logo's strokes; only on agreeing cells if `agreement` is over 0.7."""
        weights = self.template.weights
        if self.agreement > 0.7:
            weights = weights * self.cell_states[:, measures.AGREES]
        positions = self.template.cell_positions[weights >= 0.4 * weights.max()]
        return quads.project_points(self.transform, (positions + 0.5) * CELL_SIZE - TEMPLATE_MARGIN)

    @property
    def outside_fraction(self) -> float:
        """The weighted fraction of the template's cells that lie outside the image."""
        return float(self.measurements[measures.OUTSIDE_FRACTION])

    @property
    def hue_similarity(self) -> float:
        """The correlation of the chroma, from -1 to 1."""
        return float(self.measurements[measures.HUE_SIMILARITY])

    @property
    def agreement(self) -> float:
        """The weighted fraction of the template's cells that agree."""
        return float(self.measurements[measures.AGREEMENT + measures.DEFAULT_LEVEL])

    @property
    def visible_fraction(self) -> float:
        """The weighted fraction of the template's cells that agree or conflict, and so are not occluded."""
        return self.agreement + float(self.measurements[measures.CONFLICT + measures.DEFAULT_LEVEL])

    @property
    def max_conflict(self) -> float:
        """The largest conflict in any span about one character wide, at the strict agreement threshold."""
        return float(self.measurements[measures.MAX_CONFLICT + measures.STRICT_LEVEL])

    @property
    def mean_cell_cosine(self) -> float:
        """Unlike `logit`, it does not saturate, so it separates an exact copy from a near copy."""
        return float(self.measurements[measures.MEAN_COSINE])


def compare_template(
    image: Image, template: Template, transform: Transform, max_passes: int, exact: bool = False
) -> Comparison | None:
    """Return the result of `run_first_pass` after `refine_comparison`, or None if there is none."""
    initial = run_first_pass(image, template, transform)
    return initial and refine_comparison(image, initial, max_passes, exact)


def run_first_pass(image: Image, template: Template, transform: Transform) -> Comparison | None:
    """Return the comparison after one alignment pass, which is enough to rank proposals.

    `transform` maps logo coordinates to `image`. Return None if `template` has no cells, or if the quad is
    degenerate, is under 100 px², is strongly sheared, or has an aspect ratio outside 0.2 to 4 times the
    template's.
    """
    if not len(template.cell_positions):
        return None
    if not _is_plausible(quads.project_points(transform, template.outline), template):
        return None
    return _run_pass(image, template, transform)


def refine_comparison(image: Image, initial: Comparison, max_passes: int, exact: bool = False) -> Comparison:
    """Return `initial` realigned in up to `max_passes - 1` more passes, with its `embedding_cosine`.

    Refinement stops early on convergence or at `EARLY_STOP_LOGIT`, unless `exact` is set. Set it when
    `mean_cell_cosine` values will be compared.
    """
    best = initial
    for _ in range(max_passes - 1):
        can_stop = best.logit >= EARLY_STOP_LOGIT or best.corner_shift < CONVERGED_SHIFT
        if best.logit <= MIN_REFINE_LOGIT or (can_stop and not exact):
            break
        refined = _run_pass(image, best.template, best.transform)
        if refined is None:
            break
        if refined.measurements[measures.MEAN_LOGIT] < best.measurements[measures.MEAN_LOGIT]:
            break
        best = refined
    if best.logit < REJECT_LOGIT:
        return best
    quad = quads.project_points(best.transform, best.template.outline)  # may be mirrored, unlike `best.quad`
    return replace(best, embedding_cosine=float(embed_regions(image, [quad])[0] @ best.template.embedding))


def _is_plausible(quad: Quad, template: Template) -> bool:
    quad = quads.make_clockwise(quad)
    if quads.is_degenerate(quad) or not 100 < quads.compute_area(quad) < 1e10:
        return False
    width, height = quads.compute_size(quad)
    relative_aspect = width / height * template.size[1] / template.size[0]
    return 0.2 < relative_aspect < 4 and quads.compute_area(quad) > 0.45 * width * height


def _run_pass(image: Image, template: Template, transform: Transform) -> Comparison | None:
    """Align, measure and classify once. Return None if the aligned quad is implausible."""
    proposal_image = rectify_proposal(image, transform, template.size)
    proposal_cells = compute_cell_features(proposal_image)
    flow, cell_scores, matched_positions = align_cells(
        template.cell_positions, template.vectors, template.weights, proposal_cells.vectors
    )
    rows, columns = proposal_cells.foreground.shape
    corner_positions = ((template.outline + TEMPLATE_MARGIN) / CELL_SIZE).tolist()
    corner_basis = np.array([compute_flow_basis(x, y, columns, rows) for x, y in corner_positions])
    quad = quads.project_points(transform, template.outline + corner_basis @ flow * CELL_SIZE)
    if not _is_plausible(quad, template):
        return None
    points = quads.project_points(transform, (matched_positions + 0.5) * CELL_SIZE - TEMPLATE_MARGIN)
    is_inside = ((points >= 0) & (points <= image.shape[1::-1])).all(1)
    cell_logits = COSINE_LOGIT_SCALE * cell_scores[:, CELL_COSINE] - template.background_logits
    measurements, cell_states = measures.measure_cells(
        template.cell_positions,
        template.weights,
        template.background_logits,
        template.background_mask,
        cell_logits,
        cell_scores,
        matched_positions,
        is_inside,
        proposal_cells.foreground,
        template.image,
        proposal_image,
    )
    clockwise_quad = quads.make_clockwise(quad)
    measurements = np.concatenate([measurements, _measure_geometry(clockwise_quad, flow, template)])
    max_shift = np.abs(quad - quads.project_points(transform, template.outline)).max()
    return Comparison(
        template=template,
        transform=quads.compute_homography(template.outline, quad),
        quad=clockwise_quad,
        measurements=measurements,
        cell_states=cell_states,
        logit=float(models.predict_logits("match_classifier", measurements[None])[0]),
        corner_shift=max_shift / abs(quads.compute_area(quad)) ** 0.5,
    )


def _measure_geometry(quad: Quad, flow: Array, template: Template) -> tuple[float, ...]:
    """Return six measurements of the two images' resolution and of the deviation from a frontal view."""
    width, height = quads.compute_size(quad)
    area, aspect = quads.compute_area(quad), template.size[0] / template.size[1]
    return (
        math.log(min(area, 120**2)),
        math.log(min(template.area, 120**2)),
        abs(math.log(aspect)),
        abs(math.log(width / height / aspect)),  # foreshortening
        1 - area / (width * height),  # shear
        min(float(np.abs(flow[3:]).sum()), 6.0),  # curvature
    )
