"""Composite artwork into scenes as signs of various materials, and degrade them like a head-worn camera."""

from dataclasses import replace

import cv2
import numpy as np

from storefront.arrays import Image, Quad, Transform
from storefront.geometry import quads, warps
from storefront.synthetic import signs
from storefront.synthetic.artwork import Artwork
from storefront.synthetic.signs import Color, SignStyle
from tools.training.assets import TrainingAssets

WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def sample_sign_style(assets: TrainingAssets, artwork: Artwork) -> SignStyle:
    """Return a random style for `artwork`.

    Colored artwork keeps its colors with probability 0.5, and gets a board that contrasts with it.
    """
    rng = assets.rng
    style = SignStyle.create_random(rng, assets.choose_item([25, 50, 90]))
    if assets.sample_bool(0.25):  # illuminated white letters, the most common sign in a mall
        board_color = tuple(np.multiply(signs.sample_color(rng), rng.uniform(0.1, 0.7)))
        style = replace(style, foreground_color=WHITE, glow_color=WHITE, board_color=board_color)
    mean_color = np.array(cv2.mean(artwork.pixels, artwork.pixels[..., 3])[:3]) / 255
    if mean_color.min() > 0.75:
        assert style.board_color is not None
        return replace(style, shade_color=style.board_color)
    if assets.sample_bool(0.5):
        style = replace(style, foreground_color=WHITE, shade_color=BLACK)
    rendered_color = style.shade_color + mean_color * np.subtract(style.foreground_color, style.shade_color)
    return replace(
        style,
        board_color=signs.sample_contrasting_color(rng, tuple(rendered_color), 50),
        glow_radius=style.glow_radius / 2,
        extrusion=tuple(np.multiply(style.extrusion, 0.5)),
    )


def perturb_artwork(assets: TrainingAssets, artwork: Artwork, distortion: float = 0.0) -> Artwork:
    """Return `artwork` with another stroke weight, and sometimes a plain, outlined or patterned fill.

    `distortion` is the standard deviation of an elastic warp, as a fraction of the shorter side.
    """
    rng, size = assets.rng, artwork.size
    pixels, short_side, selector = artwork.pixels.copy(), min(size), rng.random()
    if distortion:
        grid = np.indices(size[::-1], np.float32)[::-1].transpose(1, 2, 0)
        offsets = rng.standard_normal((4, 4, 2), np.float32) * distortion * short_side
        offsets = cv2.resize(offsets, size, interpolation=cv2.INTER_CUBIC)
        pixels = cv2.remap(pixels, grid + offsets, None, cv2.INTER_LINEAR)
    blurred = cv2.GaussianBlur(pixels[..., 3], (0, 0), max(1.4, short_side / 60))
    pixels[..., 3] = alpha = cv2.addWeighted(blurred, 4, blurred, 0, 128 - 4 * rng.uniform(40, 150))
    if selector < 0.2 and alpha.mean() < 130:  # a plain fill would erase the design of a more solid shape
        pixels[..., :3] = 255
    elif selector < 0.45:
        is_interior = cv2.erode(alpha, np.ones((3 + short_side // 25,) * 2), borderValue=0) > 128
        pixels[..., :3] = np.where(is_interior[..., None], pixels[..., :3] * rng.uniform(0.3, 0.7), 255)
    elif selector < 0.6:
        pattern = rng.uniform(0.35, 1.3, (int(rng.integers(6, 20)),) * 2).clip(0, 1)
        pixels[..., :3] = pixels[..., :3] * cv2.resize(pattern, size)[..., None]
    return Artwork(pixels, artwork.lines) if alpha.mean() > 0.5 * artwork.pixels[..., 3].mean() else artwork


def composite_sign(
    assets: TrainingAssets,
    scene: Image,
    artwork: Artwork,
    homography: Transform,
    style: SignStyle,
    effect_probability: float,
) -> None:
    """Draw `artwork` on `scene` in place. `homography` maps it to the scene.

    With probability `effect_probability` it is embossed, metallic, stitched or a neon outline.
    """
    rng, board_color = assets.rng, style.board_color
    if assets.sample_bool(0.2):  # no board: the background stays visible
        style = replace(style, board_color=None)
        if board_color is not None:
            surround = quads.expand_quad(quads.get_image_quad(artwork.pixels), 0.3, 0.6)
            _tint_region(scene, quads.project_points(homography, surround), board_color)
    if assets.sample_bool(effect_probability):
        selector, pixels = rng.random(), cv2.copyMakeBorder(artwork.pixels, 3, 3, 3, 3, cv2.BORDER_CONSTANT)
        homography, (width, height) = homography @ quads.make_translation(-3, -3), pixels.shape[1::-1]
        alpha = np.ascontiguousarray(pixels[..., 3])
        relief = alpha * (0.4 + warps.to_gray(pixels[..., :3]).astype(np.float32) / 425) / 255
        relief = cv2.GaussianBlur(relief, (0, 0), rng.uniform(0.8, 2))
        light_angle = rng.uniform(0, 2 * np.pi)
        slope_x, slope_y = cv2.Sobel(relief, -1, 1, 0), cv2.Sobel(relief, -1, 0, 1)
        shading = np.cos(light_angle) * slope_x + np.sin(light_angle) * slope_y
        if selector < 0.3 and board_color is not None:  # embossed
            gray, contrast = 128 + 90 * shading + relief * rng.normal(0, 25), rng.uniform(40, 110)
            alpha = cv2.dilate(alpha, np.ones((4, 4)))
            highlight, shadow = np.add(board_color, contrast), np.subtract(board_color, contrast)
            style = SignStyle(tuple(highlight), tuple(shadow), style.board_color)
        elif selector < 0.85:  # coarse noise for reflections in metal, or fine noise for thread and gems
            noise_shape = assets.choose_item([(3, 5), (6, 9), (height // 3 + 1, width // 3 + 1)])
            reflections = cv2.resize(rng.standard_normal(noise_shape, np.float32), (width, height))
            gray = (
                215 * relief / (relief.max() + 1e-3)
                + reflections * rng.uniform(25, 75)
                + shading * rng.uniform(0, 90)
            )
        else:  # a neon outline
            alpha = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((assets.choose_item([2, 3]),) * 2))
            gray = np.full(alpha.shape, 255)
        artwork = Artwork(cv2.merge([gray.clip(0, 255).astype(np.uint8)] * 3 + [alpha]))
    signs.draw_sign(scene, artwork, homography, style)


def _tint_region(scene: Image, quad: Quad, color: Color) -> None:
    """Blend the bounding box of `quad` with `color` in place, so that the artwork contrasts with it."""
    x1, y1, x2, y2 = np.clip(quads.compute_bounds(quad), 0, scene.shape[1::-1] * 2).astype(int)
    if (region := scene[y1:y2, x1:x2]).size:
        region[:] = cv2.transform(region, np.column_stack([np.eye(3) * 0.45, np.multiply(color, 0.55)]))


def degrade_image(assets: TrainingAssets, image: Image, severity: float) -> Image:
    """Return `image` after random bloom, camera shake, camera noise and sharpening. `severity` is 0 to 2."""
    rng = assets.rng
    # Bloom: blur precedes the sensor's saturation, so bright strokes in a dark scene become thicker.
    if assets.sample_bool(0.45) and sum(cv2.mean(image)) < 3 * 125:
        blurred = cv2.GaussianBlur(image, (0, 0), 0.4 + rng.uniform(0, 0.8) * severity)
        gain = rng.uniform(1.1, 2.0)
        image = cv2.max(image, cv2.addWeighted(blurred, gain, blurred, 0, 90 * (1 - gain)))
    if assets.sample_bool(0.25):
        image = signs.apply_motion_blur(image, 1.5 + rng.uniform(0, 4) * severity, rng.normal(0, 50))
    if assets.sample_bool(0.15):  # low contrast
        image = cv2.addWeighted(image, rng.uniform(0.25, 0.7), image, 0, rng.uniform(0, 60))
    image = signs.apply_camera_noise(image, rng, severity)
    if assets.sample_bool(0.25):  # in-camera sharpening
        image = cv2.addWeighted(image, 1.8, cv2.GaussianBlur(image, (0, 0), 1.3), -0.8, 0)
    if assets.sample_bool(0.05):  # grayscale, from the green channel
        image[:] = image[..., 1:2]
    return image


def sample_background(assets: TrainingAssets, size: tuple[int, int]) -> Image:
    """Return a texture or a photo crop of `size` (width, height)."""
    return assets.generate_texture(size) if assets.sample_bool(0.3) else assets.sample_photo_crop(size)[0]


def draw_occluder(assets: TrainingAssets, scene: Image) -> Image:
    """Draw a pole or an irregular patch over `scene` in place. Return its uint8 mask."""
    rng, size = assets.rng, scene.shape[1::-1]
    width, height = size
    mask = np.zeros((height, width), np.uint8)
    if assets.sample_bool(0.6):
        x, tilt_offset = rng.uniform(0, width), rng.normal(0, 0.1) * height
        thickness = int(rng.uniform(0.04, 0.35) * width) + 1
        cv2.line(mask, (int(x - tilt_offset), -40), (int(x + tilt_offset), height + 40), (255,), thickness)
    else:
        coarse_noise = cv2.resize(rng.normal(0, 1, (3, 3)), size)
        fine_noise = cv2.resize(rng.normal(0, 1, (14, 14)), size)
        mask[coarse_noise + 0.4 * fine_noise > 0.5] = 255
    if assets.sample_bool(0.5):
        occluder, _ = assets.sample_photo_crop(size)
    else:
        occluder = np.full_like(scene, signs.sample_color(rng))
    scene[mask > 0] = occluder[mask > 0]
    return mask
