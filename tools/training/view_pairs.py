"""Render views of one logo in different materials and imaging conditions, with known homographies."""

from dataclasses import dataclass

import cv2
import numpy as np

from storefront.arrays import Image, Transform
from storefront.geometry import quads, warps
from storefront.synthetic.artwork import Artwork
from storefront.synthetic.signs import SignStyle
from tools.training import compositing
from tools.training.assets import TrainingAssets
from tools.training.logos import LogoGenerator


@dataclass(frozen=True)
class View:
    """One rendering of a logo, with its labels. The masks are `(height, width)` uint8."""

    pixels: Image
    edge_mask: Image
    """The logo's edges that are not occluded."""
    ignore_mask: Image
    """The regions in which the background may contain a real logo."""
    homography: Transform
    """From the artwork to `pixels`."""


def sample_logo_artwork(logo_generator: LogoGenerator) -> Artwork:
    """Return the artwork of a generated logo, a generated emblem or a real flat logo."""
    selector = logo_generator.rng.random()
    if selector < 0.55:
        return logo_generator.generate_logo().artwork
    if selector < 0.85:
        return logo_generator.generate_emblem().artwork
    return logo_generator.choose_flat_logo().artwork


def sample_photo_artwork(assets: TrainingAssets) -> Artwork:
    """Return an opaque photo crop, preferably with text. It supplies textures that rendering lacks."""
    for _ in range(8):
        pixels, text_mask = assets.sample_photo_crop((160, 128))
        if text_mask.mean() > 15:
            break
    return Artwork(np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)]))


def sample_jitter(assets: TrainingAssets, size: tuple[int, int], strength: float) -> Transform:
    """Return a small affine transform about the center of an image of `size`, scaled by `strength`.

    It models the misalignment that remains after matching the nearest tilted view, or after a coarse fit.
    """
    rng, center = assets.rng, np.array(size) / 2
    linear = np.eye(3)
    linear[:2, :2] += rng.normal(0, 0.075 * strength, (2, 2))
    shifted_center = center + rng.uniform(-4, 4, 2)
    return quads.make_translation(*shifted_center) @ linear @ quads.make_translation(*-center)


def render_view(
    assets: TrainingAssets,
    artwork: Artwork,
    homography: Transform,
    size: tuple[int, int],
    resolution_scale: float,
    occlusion_probability: float,
    is_photo: bool,
) -> View:
    """Return a view of `size` (width, height) with `artwork` drawn through `homography`.

    The scene is rendered at `resolution_scale` times `size` and then resized to `size`.
    `is_photo` means that `artwork` is from `sample_photo_artwork`, so its colors are kept.
    """
    rng, render_size = assets.rng, (round(size[0] * resolution_scale), round(size[1] * resolution_scale))
    to_render_size = quads.make_scaling(render_size[0] / size[0], render_size[1] / size[1])
    scene, text_mask = assets.sample_photo_crop(render_size)
    if assets.sample_bool(0.2):
        scene, text_mask = assets.generate_texture(render_size), np.zeros_like(text_mask)
    style = SignStyle(compositing.WHITE) if is_photo else compositing.sample_sign_style(assets, artwork)
    clean_layer = warps.warp_image(artwork.pixels, homography, size, cv2.BORDER_CONSTANT)
    if not is_photo and assets.sample_bool(0.45):
        artwork = compositing.perturb_artwork(assets, artwork)
    assets.draw_clutter(scene, assets.choose_item([0, 0, 1]))
    effect_probability = 0 if is_photo else 0.22
    compositing.composite_sign(assets, scene, artwork, to_render_size @ homography, style, effect_probability)
    occlusion_mask = np.zeros(render_size[::-1], np.uint8)
    if assets.sample_bool(occlusion_probability):
        occlusion_mask = compositing.draw_occluder(assets, scene)
    scene = compositing.degrade_image(assets, scene, rng.uniform(0.2, 1.3) * min(1.4 * resolution_scale, 1))

    clean_layer[clean_layer[..., 3] < 128] = 0
    gradients = cv2.split(cv2.morphologyEx(clean_layer, cv2.MORPH_GRADIENT, np.ones((3, 3))))
    is_visible_edge = (np.maximum.reduce(gradients) > 40) & (cv2.resize(occlusion_mask, size) < 128)
    edge_mask = is_visible_edge.astype(np.uint8) * 255
    if is_photo:
        ignore_mask = np.full_like(edge_mask, 255)
    else:
        ignore_mask = cv2.dilate(cv2.resize(text_mask, size), np.ones((9, 9)))
    return View(cv2.resize(scene, size), edge_mask, ignore_mask, homography)
