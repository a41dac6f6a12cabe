"""Validation figures, measured on photos that no network is trained on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import nn

from storefront.arrays import Array, Image, Quad
from storefront.detection.detector import MIN_LEVEL_SIDE, PYRAMID_FACTOR, PyramidLevel, detect_regions
from storefront.detection.embedding import INPUT_MARGIN, INPUT_SIZE
from storefront.detection.output_maps import MAX_STRIDE
from storefront.detection.text_lines import TextLine
from storefront.features.descriptors import normalize_rows
from storefront.geometry import overlaps, quads, warps
from storefront.runtime.models import pack_pixels
from tools.training.assets import remove_label_margins
from tools.training.real_photos import RealPhotos

MIN_COVERED_FRACTION = 0.7  # of a word's area
MAX_HEIGHT_RATIO = 2  # of a line to a word that it covers

type Predictor = Callable[[Array], Array]
"""Runs a float network or an exported model on an input of the exported model."""


@dataclass
class Figures:
    """The outcome of each validation case, by the name of its figure."""

    results: dict[str, list[bool]] = field(default_factory=dict)

    def add_result(self, name: str, is_correct: bool) -> None:
        self.results.setdefault(name, []).append(bool(is_correct))

    def __str__(self) -> str:
        figures = (
            f"{name} {np.mean(results):.3f} of {len(results)}" for name, results in self.results.items()
        )
        return ", ".join(figures) or "no validation figures"


def create_predictor(model: nn.Module) -> Predictor:
    """Return a predictor that runs `model` in float32. The caller puts `model` in evaluation mode."""
    device = next(model.parameters()).device

    def run_model(inputs: Array) -> Array:
        # cuDNN would benchmark its algorithms anew for every photo size.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=False):
            return model(torch.from_numpy(inputs).to(device)).cpu().contiguous().numpy()

    return run_model


def measure_word_coverage(predict: Predictor, photos: RealPhotos) -> Figures:
    """Return by source how many straight, legible words are covered by a line from the detector `predict`."""
    figures = Figures()
    for photo in photos.photos:
        if word_quads := [remove_label_margins(word.quad) for word in photo.words if word.text]:
            lines = _detect_lines(predict, photo.pixels)
            for quad in word_quads:
                is_covered = any(covers_word(line.quad, quad) for line in lines)
                figures.add_result(f"words covered ({photo.source})", is_covered)
    return figures


def covers_word(line_quad: Quad, word_quad: Quad) -> bool:
    """Return whether the line contains most of the word, and is not much higher."""
    covered_area = overlaps.compute_intersection_area(line_quad, word_quad)
    return (
        covered_area >= MIN_COVERED_FRACTION * quads.compute_area(word_quad)
        and quads.compute_size(line_quad)[1] <= MAX_HEIGHT_RATIO * quads.compute_size(word_quad)[1]
    )


def _detect_lines(predict: Predictor, image: Image) -> list[TextLine]:
    levels: list[PyramidLevel] = []
    scaled = image
    while not levels or min(scaled.shape[:2]) >= MIN_LEVEL_SIDE:
        pad_bottom, pad_right = (-side % MAX_STRIDE for side in scaled.shape[:2])
        padded = cv2.copyMakeBorder(scaled, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
        output_maps = predict(pack_pixels(padded[None]))[0]
        levels.append(PyramidLevel(output_maps, warps.compute_resize_transform(scaled, image)))
        scaled = warps.resize_image(scaled, 1 / PYRAMID_FACTOR)
    return detect_regions(levels).suppress_duplicates().lines


def measure_logo_retrieval(predict: Predictor, photos: RealPhotos) -> Figures:
    """Return how many logo boxes have their design as the nearest box in another photo, by the embedder.

    A box is a query only if another photo has its design.
    """
    figures, designs = Figures(), photos.group_logos_by_design()
    instances = [instance for design_instances in designs for instance in design_instances]
    if not instances:
        return figures
    crops = (
        warps.rectify_quad(photo.pixels, quads.expand_quad(quad, INPUT_MARGIN, INPUT_MARGIN), INPUT_SIZE)
        for photo, quad in instances
    )
    embeddings = normalize_rows(predict(np.array([warps.standardize_image(crop) for crop in crops])))
    design_indices = np.repeat(np.arange(len(designs)), list(map(len, designs)))
    photo_names = np.array([photo.path.name for photo, _ in instances])
    is_other_photo = photo_names[:, None] != photo_names
    is_positive = (design_indices[:, None] == design_indices) & is_other_photo
    nearest_indices = np.where(is_other_photo, embeddings @ embeddings.T, -np.inf).argmax(1)
    for index in np.flatnonzero(is_positive.any(1)):
        figures.add_result("logos retrieved", is_positive[index, nearest_indices[index]])
    return figures
