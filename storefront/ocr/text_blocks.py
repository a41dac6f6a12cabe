"""Grouping of text lines into blocks, and concatenation of a block's OCR results."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storefront.arrays import Array, Quad
from storefront.detection.text_lines import TextLine
from storefront.geometry import quads
from storefront.geometry.overlaps import compute_overlap_matrix, stack_quads
from storefront.ocr.ctc import BLANK
from storefront.ocr.text_recognizer import SPACE, TOP_K, OcrResult
from storefront.runtime.kernels import kernel

TextBlock = list[TextLine]
"""Lines in reading order."""

MAX_ROW_OFFSET = 0.6  # the vertical distance between the centers of two lines of one row, in line heights
# The column that follows each line: a space with probability 1.
_SEPARATOR_SYMBOLS = np.array([[SPACE] + [BLANK] * (TOP_K - 1)], np.int32)
_SEPARATOR_PROBABILITIES = np.eye(1, TOP_K, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class BlockText:
    """The concatenated OCR results of a block's lines, with a space column after each."""

    ocr_results: list[OcrResult]

    @cached_property
    def symbols(self) -> Array:
        """`(columns, TOP_K)`, as in `OcrResult`."""
        pairs = ((result.symbols, _SEPARATOR_SYMBOLS) for result in self.ocr_results)
        return np.concatenate(list(itertools.chain.from_iterable(pairs)))

    @cached_property
    def probabilities(self) -> Array:
        """`(columns, TOP_K)`, as in `OcrResult`."""
        pairs = ((result.probabilities, _SEPARATOR_PROBABILITIES) for result in self.ocr_results)
        return np.concatenate(list(itertools.chain.from_iterable(pairs)))

    @cached_property
    def line_indices(self) -> Array:
        """For each column, its index into `ocr_results`."""
        column_counts = [len(result.symbols) + 1 for result in self.ocr_results]
        return np.repeat(np.arange(len(self.ocr_results)), column_counts)

    @cached_property
    def line_heights(self) -> Array:
        return np.array([result.line.height for result in self.ocr_results])

    @property
    def text(self) -> str:
        return " ".join(result.text for result in self.ocr_results if result.text)

    def get_lines(self, start: int, end: int) -> list[TextLine]:
        """Return the lines that the columns `start:end` span."""
        first, last = self.line_indices[[start, end - 1]].tolist()
        return [result.line for result in self.ocr_results[first : last + 1]]

    def compute_quad(self, start: int, end: int) -> Quad:
        """Return the image quad around the columns `start:end`, whose first and last hold characters."""
        first, last = self.line_indices[[start, end - 1]].tolist()
        segment_quads = []
        for index in range(first, last + 1):
            result, offset = self.ocr_results[index], int(np.searchsorted(self.line_indices, index))
            # Widths and positions are fractions of the line's length.
            character_width = 1 / max(result.line.character_count, 1.5)
            column_width = (1 + 2 * result.margin) / len(result.symbols)
            left = (start - offset + 0.5) * column_width - result.margin - 0.55 * character_width
            right = (end - offset - 0.5) * column_width - result.margin + 0.55 * character_width
            # Snap to the ends of the detected line, which are more accurate than CTC column positions.
            left = 0 if left < 0.7 * character_width else min(left, 0.95)
            right = 1 if right > 1 - 0.7 * character_width else right
            segment_quads.append(result.line.compute_span_quad(left, max(right, left + 0.05)))
        return quads.compute_enclosing_quad(segment_quads)


def group_lines(lines: list[TextLine], min_height_ratio: float) -> list[TextBlock]:
    """Return blocks of nearby, parallel `lines` whose height ratio is at least `min_height_ratio`.

    The lines of each `threshold_index` above 0 form additional blocks, together with the lines of index 0
    that they do not overlap.
    """
    primary_lines = [line for line in lines if not line.threshold_index]
    blocks = _build_blocks(primary_lines, min_height_ratio)
    primary_quads = stack_quads(line.quad for line in primary_lines)
    for threshold_index in sorted({line.threshold_index for line in lines} - {0}):
        alternatives = [line for line in lines if line.threshold_index == threshold_index]
        alternative_quads = stack_quads(line.quad for line in alternatives)
        is_replaced = (compute_overlap_matrix(primary_quads, alternative_quads) > 0.3).any(1)
        combined_lines = [*alternatives, *itertools.compress(primary_lines, ~is_replaced)]
        for block in _build_blocks(combined_lines, min_height_ratio):
            if any(line.threshold_index for line in block):
                blocks.append(block)
    return blocks


def _build_blocks(lines: list[TextLine], min_height_ratio: float) -> list[TextBlock]:
    lines = sorted(lines, key=lambda line: -line.height)
    line_quads, heights = stack_quads(line.quad for line in lines), np.array([line.height for line in lines])
    roots, offsets = _cluster_lines(line_quads, heights, min_height_ratio)
    indices_by_root: dict[int, list[int]] = {}
    for index, root in enumerate(roots.tolist()):
        indices_by_root.setdefault(root, []).append(index)
    return [
        [lines[index] for index in _sort_in_reading_order(indices, offsets[indices[0]])]
        for indices in indices_by_root.values()
    ]


def _sort_in_reading_order(indices: list[int], offsets: Array) -> list[int]:
    """Sort line `indices` by row, then from left to right, given each line's `(x, y)` in `offsets`."""
    rows: list[list[int]] = []
    for index in sorted(indices, key=lambda index: offsets[index, 1]):
        if not rows or offsets[index, 1] - offsets[rows[-1][0], 1] > MAX_ROW_OFFSET:
            rows.append([])
        rows[-1].append(index)
    return [index for row in rows for index in sorted(row, key=lambda index: offsets[index, 0])]


@kernel
def _cluster_lines(line_quads: Array, heights: Array, min_height_ratio: float) -> tuple[Array, Array]:
    """Find the connected components of `(n, 4, 2)` `line_quads`, which are sorted by descending height.

    Return `roots`, `(n,)`, the index of the tallest line in each line's block, and `offsets`, `(n, n, 2)`.
    `offsets[i, j]` is the center of line `j` in the frame of line `i`, in units of `heights[i]`.
    """
    count = len(line_quads)
    offsets, centers = np.empty((count, count, 2)), np.zeros((count, 2))
    x_axes, y_axes = np.zeros((count, 2)), np.zeros((count, 2))
    for i in range(count):
        for axis in range(2):
            a, b, c, d = line_quads[i, :, axis]
            centers[i, axis] = (a + b + c + d) / 4
            x_axes[i, axis] = (b + c - a - d) / 2
            y_axes[i, axis] = (c + d - a - b) / 2
    lengths = np.hypot(x_axes[:, 0], x_axes[:, 1])
    for i in range(count):
        area = x_axes[i, 0] * y_axes[i, 1] - x_axes[i, 1] * y_axes[i, 0]
        for j in range(count):
            dx, dy = centers[j, 0] - centers[i, 0], centers[j, 1] - centers[i, 1]
            offsets[i, j, 0] = (dx * y_axes[i, 1] - dy * y_axes[i, 0]) / area * lengths[i] / heights[i]
            offsets[i, j, 1] = (dy * x_axes[i, 0] - dx * x_axes[i, 1]) / area
    roots, stack = np.full(count, -1), np.empty(count, np.int64)
    for root in range(count):
        if roots[root] >= 0:
            continue
        roots[root], stack[0], stack_size = root, root, 1
        while stack_size:
            member, stack_size = stack[stack_size - 1], stack_size - 1
            for other in range(count):
                if roots[other] >= 0 or heights[other] < min_height_ratio * heights[root]:
                    continue
                i, j = (member, other) if lengths[member] > lengths[other] else (other, member)
                dot_product = x_axes[i, 0] * x_axes[j, 0] + x_axes[i, 1] * x_axes[j, 1]
                cosine = dot_product / (lengths[i] * lengths[j])
                horizontal_gap = abs(offsets[i, j, 0]) - (lengths[i] + lengths[j]) / 2 / heights[i]
                vertical_offset = abs(offsets[i, j, 1])
                is_same_row = vertical_offset < MAX_ROW_OFFSET and -0.8 < horizontal_gap < 3.0
                is_stacked = (
                    horizontal_gap < -0.5 * lengths[j] / heights[i]
                    and MAX_ROW_OFFSET <= vertical_offset < 1.35 + heights[j] / heights[i]
                )
                if cosine > math.cos(0.45) and (is_same_row or is_stacked):
                    roots[other], stack[stack_size], stack_size = root, other, stack_size + 1
    return roots, offsets
