"""Name candidates: single text lines, and chains of lines that follow each other on one sign."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from storefront.arrays import Quad
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps, quads
from storefront.ocr.normalization import is_chinese
from storefront.ocr.text_blocks import MAX_ROW_OFFSET
from storefront.unlisted.readings import Reading
from storefront.unlisted.vocabulary import TextProfile, profile_text

MAX_LINE_COUNT = 4  # of one name
MAX_NAME_LENGTH = 48  # characters
MAX_ANGLE = 0.45  # radians between consecutive lines
MIN_HEIGHT_RATIO = 0.25  # between consecutive lines
MAX_LINE_OVERLAP = 0.4  # lines that overlap more are alternatives
# In heights of the taller line.
MAX_WORD_GAP = 3.0
MAX_ROW_GAP = 1.3


class Link(NamedTuple):
    """The position of a line relative to the line that it follows, in heights of the taller one."""

    is_same_row: bool
    gap: float
    misalignment: float
    """In a row, the offset between the centers. Across rows, the least of the left, center and right ones."""


@dataclass(frozen=True, eq=False)
class NameCandidate:
    """Lines in reading order that may be a shop's name."""

    readings: tuple[Reading, ...]
    links: tuple[Link, ...] = ()
    """One for each reading after the first."""

    @cached_property
    def text(self) -> str:
        text = self.readings[0].text
        for reading in self.readings[1:]:
            is_unspaced = is_chinese(text[-1]) and is_chinese(reading.text[0])
            text += reading.text if is_unspaced else f" {reading.text}"
        return text

    @cached_property
    def profile(self) -> TextProfile:
        return profile_text(self.text)

    @cached_property
    def quad(self) -> Quad:
        return quads.compute_enclosing_quad([reading.line.quad for reading in self.readings])


def link_lines(first: TextLine, second: TextLine) -> Link | None:
    """Return the link if `second` continues the row of `first` or is the next row, and otherwise None."""
    height = max(first.height, second.height)
    first_axis, second_axis = (_compute_direction(line) for line in (first, second))
    if (
        min(first.height, second.height) < MIN_HEIGHT_RATIO * height
        or first_axis @ second_axis < math.cos(MAX_ANGLE)
        or overlaps.compute_overlap(first.quad, second.quad) > MAX_LINE_OVERLAP
    ):
        return None
    axis_x, axis_y = first_axis if first.length > second.length else second_axis
    shift_x, shift_y = (second.quad - first.quad).mean(0) / height
    offset_x, offset_y = shift_x * axis_x + shift_y * axis_y, shift_y * axis_x - shift_x * axis_y
    word_gap = offset_x - (first.length + second.length) / 2 / height
    if abs(offset_y) < MAX_ROW_OFFSET and -1 < word_gap < MAX_WORD_GAP and offset_x > 0:
        return Link(True, word_gap, abs(offset_y))
    row_gap = offset_y - (first.height + second.height) / 2 / height
    if offset_y > 0.4 and row_gap < MAX_ROW_GAP and abs(offset_x) < offset_x - word_gap:
        edge_offset = abs(first.length - second.length) / 2 / height
        return Link(False, row_gap, min(abs(offset_x), abs(abs(offset_x) - edge_offset)))
    return None


def build_candidates(readings: Sequence[Reading]) -> list[NameCandidate]:
    """Return every chain of linked `readings` whose text is not generic."""
    readings = [reading for reading in readings if reading.text and not reading.profile.is_watermark]
    successors = {
        first: [(second, link) for second in readings if (link := link_lines(first.line, second.line))]
        for first in readings
    }

    def extend_chain(chain: NameCandidate) -> Iterator[NameCandidate]:
        if len(chain.text) > MAX_NAME_LENGTH:
            return
        if not chain.profile.is_generic:
            yield chain
        if len(chain.readings) < MAX_LINE_COUNT:
            for successor, link in successors[chain.readings[-1]]:
                if all(
                    overlaps.compute_overlap(successor.line.quad, reading.line.quad) <= MAX_LINE_OVERLAP
                    for reading in chain.readings
                ):
                    yield from extend_chain(NameCandidate((*chain.readings, successor), (*chain.links, link)))

    return [candidate for reading in readings for candidate in extend_chain(NameCandidate((reading,)))]


def _compute_direction(line: TextLine) -> Quad:
    """Return the `(2,)` unit vector of the reading direction of `line`."""
    direction = line.quad[1] + line.quad[2] - line.quad[0] - line.quad[3]
    return direction / np.hypot(*direction)
