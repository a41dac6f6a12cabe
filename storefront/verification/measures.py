"""Summary measurements of an aligned proposal and template: the input of the match classifier.

Each template cell agrees, is occluded or conflicts. It is occluded if it lies outside the image, or if the
proposal has no logo foreground there, as behind a pole or a tree. It conflicts if the proposal has different
foreground there, as a look-alike logo does.
"""

import numpy as np

from storefront.arrays import Array, Image
from storefront.runtime.kernels import kernel
from storefront.verification.alignment import CELL_COSINE, CELL_PROMINENCE
from storefront.verification.cells import CELL_SIZE

AGREEMENT_THRESHOLDS = (2.0, 4.0, 5.5, 7.0)  # cell logits, one for each level from lenient to strict
LEVEL_COUNT = len(AGREEMENT_THRESHOLDS)
DEFAULT_LEVEL, STRICT_LEVEL = 1, 2
SPAN_LENGTH = 5  # cells: about the width of one character

AGREES, CONFLICTS = range(2)
"""The columns of the cell states."""

# The columns of the measurements. Fractions and means are weighted by the template's cell weights.
AGREEMENT = 0  # one column per level: the fraction of cells that agree
CONFLICT = 4  # one column per level: the fraction of cells that conflict
MAX_CONFLICT = 8  # one column per level: the largest conflicting fraction of `SPAN_LENGTH` cells
OUTSIDE_FRACTION = 12  # of cells outside the image
MEAN_FOREGROUND = 13  # the proposal's foreground probability at the matched cells
MEAN_LOGIT = 14  # with negative cell logits counted as 0
MEAN_COSINE = 15
MEAN_PROMINENCE = 16  # with cells that do not agree counted as 0
MEAN_BACKGROUND_LOGIT = 17
LOG_TOTAL_WEIGHT = 18
EXTRA_FOREGROUND = 19  # the proposal's foreground where the template has background
BORDER_FOREGROUND = 20  # the proposal's foreground in its outermost cells
SPREAD_X, SPREAD_Y = 21, 22  # the position variance of the agreeing cells over that of all cells
EDGE_SIMILARITY = 23  # the correlation of the gradients, ignoring their sign
POLARITY = 24  # the correlation of the signed gradients
HUE_SIMILARITY = 25  # the correlation of the chroma
CHROMA_DIFFERENCE = 26  # the absolute log ratio of the chroma energies
MEASUREMENT_COUNT = 27

# Whether the match logit must rise (1) or fall (-1) with each measurement, or is unconstrained (0).
MONOTONIC_SIGNS = (
    *(1, 1, 1, 1),  # AGREEMENT
    *(-1, -1, -1, -1),  # CONFLICT
    *(-1, -1, -1, -1),  # MAX_CONFLICT
    *(0, 0, 1, 1, 1, -1, 1, -1),  # OUTSIDE_FRACTION to EXTRA_FOREGROUND
    *(-1, 1, 1, 1, 0, 1, -1),  # BORDER_FOREGROUND to CHROMA_DIFFERENCE
    *(0, 0, 0, -1, -1, -1),  # appended by `comparison._measure_geometry`
)

_PROFILE_WEIGHT = LEVEL_COUNT  # the column of the conflict profile that follows those of the levels
_EDGE_AXIS, _GRADIENT, _CHROMA = range(3)  # the rows of the inner products in `_compare_pixels`
_CROSS, _TEMPLATE, _PROPOSAL = range(3)  # their columns: template with proposal, and each with itself


@kernel
def measure_cells(
    cell_positions: Array,
    weights: Array,
    background_logits: Array,
    background_mask: Array,
    cell_logits: Array,
    cell_scores: Array,
    matched_positions: Array,
    is_inside: Array,
    foreground: Array,
    template_image: Image,
    proposal_image: Image,
) -> tuple[Array, Array]:
    """Return the `(MEASUREMENT_COUNT,)` measurements and the `(n, 2)` states of the template's cells.

    The first four arguments are a `Template`'s. `cell_scores` and `matched_positions` are from `align_cells`.
    `cell_logits` and `is_inside` (the image) are `(n,)`. `foreground` is the proposal's, `(rows, columns)`.
    Both images are `(height, width, 3)`.
    """
    values, cell_states = np.zeros(MEASUREMENT_COUNT), np.zeros((len(cell_positions), 2), np.float32)
    # The conflict at each level and the total weight, by position along the logo's longer axis.
    profile = np.zeros((max(foreground.shape) + SPAN_LENGTH, LEVEL_COUNT + 1))
    moments = np.zeros((2, 5))  # sums of 1, x, x², y and y², over all cells and over the agreeing cells
    total_weight, axis = weights.sum() + 1e-6, 0 if foreground.shape[1] >= foreground.shape[0] else 1
    for cell in range(len(cell_positions)):
        weight = weights[cell] / total_weight
        cell_foreground = foreground[matched_positions[cell, 1], matched_positions[cell, 0]]
        values[MEAN_BACKGROUND_LOGIT] += weight * background_logits[cell]
        profile[cell_positions[cell, axis], _PROFILE_WEIGHT] += weight
        if not is_inside[cell]:
            values[OUTSIDE_FRACTION] += weight
            continue
        for level in range(LEVEL_COUNT):
            agreement = 1 / (1 + np.exp(1.5 * (AGREEMENT_THRESHOLDS[level] - cell_logits[cell])))
            values[AGREEMENT + level] += weight * agreement
            values[CONFLICT + level] += weight * (1 - agreement) * cell_foreground
            profile[cell_positions[cell, axis], level] += weight * (1 - agreement) * cell_foreground
            if level == DEFAULT_LEVEL:
                cell_states[cell, AGREES] = agreement
                cell_states[cell, CONFLICTS] = (1 - agreement) * cell_foreground
        values[MEAN_FOREGROUND] += weight * cell_foreground
        values[MEAN_LOGIT] += weight * max(cell_logits[cell], 0)
        values[MEAN_COSINE] += weight * cell_scores[cell, CELL_COSINE]
        values[MEAN_PROMINENCE] += weight * cell_scores[cell, CELL_PROMINENCE] * cell_states[cell, AGREES]
        x, y = cell_positions[cell, 0], cell_positions[cell, 1]
        for row, moment_weight in enumerate((weight, weight * cell_states[cell, AGREES])):
            for k, term in enumerate((1, x, x**2, y, y**2)):
                moments[row, k] += moment_weight * term
    for start in range(len(profile) - SPAN_LENGTH):
        for level in range(LEVEL_COUNT):
            conflict, weight = 0.0, 0.04
            for k in range(start, start + SPAN_LENGTH):
                conflict, weight = conflict + profile[k, level], weight + profile[k, _PROFILE_WEIGHT]
            values[MAX_CONFLICT + level] = max(values[MAX_CONFLICT + level], conflict / weight)
    for k in range(2):
        agreeing_variance, variance = _compute_variance(moments[1], k), _compute_variance(moments[0], k)
        values[SPREAD_X + k] = min((agreeing_variance + 0.1) / (variance + 0.1), 1.5)
    rows, columns = foreground.shape
    for y in range(rows):
        for x in range(columns):
            values[EXTRA_FOREGROUND] += foreground[y, x] * background_mask[y, x] / total_weight
            is_border = min(x, y, columns - 1 - x, rows - 1 - y) == 0
            values[BORDER_FOREGROUND] += foreground[y, x] * is_border / (2 * (rows + columns))
    values[LOG_TOTAL_WEIGHT] = np.log(total_weight)
    values[EXTRA_FOREGROUND] = min(values[EXTRA_FOREGROUND], 1)
    _compare_pixels(cell_positions, weights, matched_positions, template_image, proposal_image, values)
    return values, cell_states


@kernel
def _compute_variance(moments: Array, axis: int) -> float:
    """Return the variance along `axis` from `moments`, the weighted sums of 1, x, x², y and y²."""
    return moments[2 + 2 * axis] / (moments[0] + 1e-9) - (moments[1 + 2 * axis] / (moments[0] + 1e-9)) ** 2


@kernel
def _compare_pixels(
    cell_positions: Array,
    weights: Array,
    matched_positions: Array,
    template_image: Image,
    proposal_image: Image,
    values: Array,
) -> None:
    """Fill `values` from `EDGE_SIMILARITY` to `CHROMA_DIFFERENCE`.

    `cell_positions` and `matched_positions` are `(n, 2)` cells of `template_image` and `proposal_image`.
    """
    products = np.zeros((3, 3))
    for cell in range(len(cell_positions)):
        # The gradient (x, y) and chroma (u, v) of the template (a) and the proposal (b).
        ax, ay, au, av = _measure_cell(template_image, cell_positions[cell, 0], cell_positions[cell, 1])
        bx, by, bu, bv = _measure_cell(proposal_image, matched_positions[cell, 0], matched_positions[cell, 1])
        a, b = np.hypot(ax, ay) + 1e-3, np.hypot(bx, by) + 1e-3
        gradient_dot = ax * bx + ay * by
        for row, terms in enumerate(
            (
                (2 * gradient_dot**2 / (a * b) - a * b, a * a, b * b),
                (gradient_dot, a * a, b * b),
                (au * bu + av * bv, au * au + av * av, bu * bu + bv * bv),
            )
        ):
            for k in range(3):
                products[row, k] += weights[cell] * terms[k]
    for column, row in ((EDGE_SIMILARITY, _EDGE_AXIS), (POLARITY, _GRADIENT)):
        norm = np.sqrt(products[row, _TEMPLATE] * products[row, _PROPOSAL] + 1)
        values[column] = products[row, _CROSS] / norm
    noise_floor = 100.0 * (len(cell_positions) + 1)  # of the chroma energy
    template_energy = products[_CHROMA, _TEMPLATE] + noise_floor
    proposal_energy = products[_CHROMA, _PROPOSAL] + noise_floor
    values[HUE_SIMILARITY] = products[_CHROMA, _CROSS] / np.sqrt(template_energy * proposal_energy)
    values[CHROMA_DIFFERENCE] = abs(np.log(template_energy / proposal_energy))


@kernel
def _measure_cell(image: Image, column: int, row: int) -> tuple[float, float, float, float]:
    """Return a cell's luma gradient `dx, dy`, and its mean red minus green and blue minus green."""
    dx = dy = red = blue = 0.0
    for y in range(CELL_SIZE):
        for x in range(CELL_SIZE):
            pixel = image[row * CELL_SIZE + y, column * CELL_SIZE + x]
            b, g, r = float(pixel[0]), float(pixel[1]), float(pixel[2])
            dx = dx + (x - 1.5) * (b + 2 * g + r)
            dy = dy + (y - 1.5) * (b + 2 * g + r)
            red = red + r - g
            blue = blue + b - g
    return dx, dy, red / CELL_SIZE**2, blue / CELL_SIZE**2
