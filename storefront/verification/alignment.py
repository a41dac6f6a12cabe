"""Estimation of a smooth flow field from a template's cells to a proposal's.

Each iteration selects every cell's best offset, with a penalty for deviating from the current flow, and then
refits the flow to those offsets. The penalty rises with each iteration. The flow is quadratic, which models
perspective and curved surfaces such as cups.
"""

import numpy as np

from storefront.arrays import Array
from storefront.runtime.kernels import kernel
from storefront.runtime.simd import LANES, dot

SEARCH_RADIUS = 3  # cells
_SEARCH_SIZE = 2 * SEARCH_RADIUS + 1

CELL_COSINE, CELL_PROMINENCE = range(2)
"""The columns of a cell's scores: its cosine at the aligned offset, and that minus its mean over offsets."""


@kernel
def align_cells(
    cell_positions: Array, vectors: Array, weights: Array, proposal_vectors: Array
) -> tuple[Array, Array, Array]:
    """Align a `Template`'s `cell_positions`, `vectors` and `weights` with `proposal_vectors`.

    `proposal_vectors` is `(rows, columns, LANES)`. Return the `(6, 2)` flow coefficients in cells, the
    `(n, 2)` scores of the template's cells, and the `(n, 2)` positions of their matched proposal cells.
    """
    rows, columns = proposal_vectors.shape[:2]
    cell_count = len(cell_positions)
    cosines = np.zeros((cell_count, _SEARCH_SIZE, _SEARCH_SIZE), np.float32)
    basis, offset_scores = np.empty((cell_count, 6)), np.zeros((_SEARCH_SIZE, _SEARCH_SIZE), np.float32)
    for cell in range(cell_count):
        x, y = cell_positions[cell]
        for k, term in enumerate(compute_flow_basis(x + 0.5, y + 0.5, columns, rows)):
            basis[cell, k] = term
        for j in range(max(SEARCH_RADIUS - y, 0), min(rows + SEARCH_RADIUS - y, _SEARCH_SIZE)):
            for i in range(max(SEARCH_RADIUS - x, 0), min(columns + SEARCH_RADIUS - x, _SEARCH_SIZE)):
                proposal_cell = (y + j - SEARCH_RADIUS) * columns + x + i - SEARCH_RADIUS
                cosine = max(
                    dot(vectors, cell * LANES, proposal_vectors, proposal_cell * LANES), np.float32(0)
                )
                cosines[cell, j, i] = cosine
                offset_scores[j, i] += weights[cell] * cosine * cosine * cosine
    flow, best_offset = np.zeros((6, 2)), offset_scores.argmax()  # start with the best pure translation
    flow[0, 0] = best_offset % _SEARCH_SIZE - SEARCH_RADIUS
    flow[0, 1] = best_offset // _SEARCH_SIZE - SEARCH_RADIUS
    matched_positions = np.empty((cell_count, 2), np.int64)
    cell_scores = np.empty((cell_count, 2), np.float32)
    for penalty in (0.01, 0.03, 0.08, 0.15):
        system = np.zeros((6, 8))  # the normal equations, with right-hand sides for x and y
        for cell in range(cell_count):
            flow_x = flow_y = 0.0
            for k in range(6):
                flow_x, flow_y = flow_x + basis[cell, k] * flow[k, 0], flow_y + basis[cell, k] * flow[k, 1]
            dx, dy, cosine = _select_offset(cosines, cell, flow_x, flow_y, penalty)
            squared_residual = (dx - flow_x) ** 2 + (dy - flow_y) ** 2
            cell_scores[cell, CELL_COSINE] = cosine - penalty * max(squared_residual - 0.5, 0)
            matched_positions[cell, 0] = min(max(cell_positions[cell, 0] + round(flow_x), 0), columns - 1)
            matched_positions[cell, 1] = min(max(cell_positions[cell, 1] + round(flow_y), 0), rows - 1)
            weight = weights[cell] * max(cosine - 0.35, 0) ** 2 / (1 + 8 * penalty * squared_residual)
            for k in range(6):
                for other in range(6):
                    system[k, other] += weight * basis[cell, k] * basis[cell, other]
                system[k, 6] += weight * basis[cell, k] * dx
                system[k, 7] += weight * basis[cell, k] * dy
        for k in range(6):
            system[k, k] += 0.02 if k < 3 else 0.25  # ridge regularization, stronger on the quadratic terms
        solve_linear_system(system, flow)
    for cell in range(cell_count):
        mean_cosine = cosines[cell].sum() / _SEARCH_SIZE**2
        cell_scores[cell, CELL_PROMINENCE] = cell_scores[cell, CELL_COSINE] - mean_cosine
    return flow, cell_scores, matched_positions


@kernel
def compute_flow_basis(
    x: float, y: float, columns: int, rows: int
) -> tuple[float, float, float, float, float, float]:
    """Return the six quadratic monomials of `(x, y)`, with the grid of `columns` by `rows` scaled to ±1."""
    u, v = 2 * x / columns - 1, 2 * y / rows - 1
    return 1.0, u, v, u * u, u * v, v * v


@kernel
def _select_offset(
    cosines: Array, cell: int, flow_x: float, flow_y: float, penalty: float
) -> tuple[float, float, float]:
    """Return the best subcell offset `dx, dy` of `cell`, and its interpolated cosine.

    `cosines` is `(n, _SEARCH_SIZE, _SEARCH_SIZE)`. `penalty` weights the squared distance from the flow.
    """
    best_score, best_i, best_j = -9.0, SEARCH_RADIUS, SEARCH_RADIUS
    radius = 3 if penalty < 0.02 else 2 if penalty < 0.05 else 1
    center_i = min(max(round(flow_x) + SEARCH_RADIUS, 0), _SEARCH_SIZE - 1)
    center_j = min(max(round(flow_y) + SEARCH_RADIUS, 0), _SEARCH_SIZE - 1)
    for j in range(max(center_j - radius, 0), min(center_j + radius + 1, _SEARCH_SIZE)):
        for i in range(max(center_i - radius, 0), min(center_i + radius + 1, _SEARCH_SIZE)):
            squared_residual = (i - SEARCH_RADIUS - flow_x) ** 2 + (j - SEARCH_RADIUS - flow_y) ** 2
            score = cosines[cell, j, i] - penalty * squared_residual
            if score > best_score:
                best_score, best_i, best_j = score, i, j
    peak = cosines[cell, best_j, best_i]
    if 0 < best_i < _SEARCH_SIZE - 1:
        dx, gain_x = _fit_parabola(cosines[cell, best_j, best_i - 1], peak, cosines[cell, best_j, best_i + 1])
    else:
        dx, gain_x = 0.0, 0.0
    if 0 < best_j < _SEARCH_SIZE - 1:
        dy, gain_y = _fit_parabola(cosines[cell, best_j - 1, best_i], peak, cosines[cell, best_j + 1, best_i])
    else:
        dy, gain_y = 0.0, 0.0
    return best_i - SEARCH_RADIUS + dx, best_j - SEARCH_RADIUS + dy, min(peak + gain_x + gain_y, 1.0)


@kernel
def _fit_parabola(left: float, center: float, right: float) -> tuple[float, float]:
    """Return the offset, within ±0.5, of the maximum through three samples, and its gain over `center`."""
    slope, curvature = (right - left) / 2, min(left + right - 2 * center, -0.05)
    offset = min(max(-slope / curvature, -0.5), 0.5)
    return offset, slope * offset + curvature * offset * offset / 2


@kernel
def solve_linear_system(system: Array, solution: Array) -> None:
    """Write the `(n, m)` `solution` of the augmented `(n, n + m)` `system`, which is overwritten.

    It uses Gauss-Jordan elimination without pivoting, so the matrix must be positive definite. numba's
    `np.linalg.solve` would need SciPy.
    """
    size = len(system)
    for pivot in range(size):
        for row in range(size):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(system.shape[1]):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size):
        for column in range(solution.shape[1]):
            solution[row, column] = system[row, size + column] / system[row, row]
