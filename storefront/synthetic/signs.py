"""Render artwork as a physical sign in a photo: board, extruded letters, glow, perspective, camera noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from storefront.arrays import Array, Image, Transform
from storefront.geometry import quads, warps
from storefront.synthetic.artwork import Artwork

Color = tuple[float, ...]
"""Blue, green and red, each from 0 to 255."""
_LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299], np.float32)


@dataclass(frozen=True)
class SignStyle:
    """The colors and construction of a sign. Lengths are fractions of the artwork's shorter side."""

    foreground_color: Color = (245, 245, 245)
    """The color that white in the artwork maps to."""
    shade_color: Color = (0, 0, 0)
    """The color that black in the artwork maps to."""
    board_color: Color | None = (60, 40, 30)
    """None draws the artwork directly on the scene."""
    board_margins: tuple[float, float] = (0.5, 0.35)
    """The horizontal and the vertical margin between the artwork and the board's edge."""
    glow_radius: float = 0.0
    glow_color: Color = (255, 255, 255)
    extrusion: tuple[float, float] = (0.0, 0.0)
    """The x and y offset from the front of extruded letters to their base."""
    outline_width: float = 0.0
    side_color: Color = (20, 20, 20)
    """The color of the outline, and of the sides of extruded letters."""

    @staticmethod
    def create_random(rng: Generator, min_contrast: float = 70) -> "SignStyle":
        """Return a style whose foreground differs from its board and shade by `min_contrast` in luma."""
        board_color = sample_color(rng)
        foreground_color = sample_contrasting_color(rng, board_color, min_contrast)
        strength = rng.uniform(0.3, 1.0)
        shade_color = sample_contrasting_color(rng, foreground_color, min_contrast)
        board_margins = rng.uniform(0.1, 2.5), rng.uniform(0.08, 0.9)
        glow_radius = 0.2 * strength if rng.random() < 0.25 else 0.0
        glow_color = foreground_color if rng.random() < 0.7 else sample_color(rng)
        offset = rng.uniform(-0.1, 0.1, 2) * strength
        extrusion = tuple(offset) if rng.random() < 0.4 else (0.0, 0.0)
        outline_width = 0.05 * strength if rng.random() < 0.15 else 0.0
        if rng.random() < 0.7:
            side_color = tuple(np.multiply(foreground_color if rng.random() < 0.5 else board_color, 0.4))
        else:
            side_color = sample_color(rng)
        return SignStyle(
            foreground_color,
            shade_color,
            board_color,
            board_margins,
            glow_radius,
            glow_color,
            extrusion,
            outline_width,
            side_color,
        )


def sample_color(rng: Generator) -> Color:
    """Return a color of random brightness and low, medium or high saturation."""
    brightness = np.clip(rng.uniform(-30, 290), 5, 250)
    return tuple(np.clip(brightness + rng.normal(0, rng.choice([6, 30, 90]), 3), 0, 255))


def sample_contrasting_color(rng: Generator, reference_color: Color, min_contrast: float) -> Color:
    """Return a random color whose luma differs from that of `reference_color` by at least `min_contrast`."""
    while True:
        color = sample_color(rng)
        if abs(_LUMA_WEIGHTS @ np.subtract(color, reference_color)) >= min_contrast:
            return color


def compute_sign_homography(
    artwork: Artwork, center: Array, scale: float, yaw: float = 0, pitch: float = 0, roll: float = 0
) -> Transform:
    """Return the homography from `artwork` to a scene in which it lies at `center`, scaled by `scale`.

    Angles are in degrees: `yaw` rotates the sign about its vertical axis, `pitch` is the camera's
    upward viewing angle, and `roll` is the camera's rotation about its optical axis.
    """
    width, height = artwork.size
    cos_yaw, sin_yaw = np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
    depth_gradient = sin_yaw / (3 * max(width, height))
    perspective = np.array(
        [[cos_yaw, 0, 0], [sin_yaw * np.tan(np.radians(pitch)), 1, 0], [depth_gradient, 0, 1]]
    )
    return (
        quads.make_translation(*center)
        @ quads.make_rotation(roll)
        @ quads.make_scaling(scale)
        @ perspective
        @ quads.make_translation(-width / 2, -height / 2)
    )


def draw_sign(scene: Image, artwork: Artwork, homography: Transform, style: SignStyle) -> None:
    """Draw `artwork` on `scene` in place, as a sign in `style`. `homography` maps it to the scene."""
    corners = quads.project_points(homography, quads.get_image_quad(artwork.pixels))
    short_side = min(quads.compute_size(corners))
    if style.board_color is not None:
        width, height = artwork.size
        margin_x, margin_y = np.multiply(style.board_margins, min(width, height))
        board = quads.make_rectangle(-margin_x, -margin_y, width + margin_x, height + margin_y)
        board = quads.project_points(homography, board)
        cv2.fillConvexPoly(scene, (board * 16).astype(np.int32), style.board_color, cv2.LINE_AA, shift=4)
    padding = 3 + short_side * (0.12 + 2 * style.glow_radius)
    bounds = quads.compute_bounds(corners) + np.array([-1, -1, 1, 1]) * padding
    x1, y1, x2, y2 = np.clip(bounds, 0, scene.shape[1::-1] * 2).astype(int)
    region = scene[y1:y2, x1:x2]
    if not region.size:
        return
    size = region.shape[1], region.shape[0]
    to_region = quads.make_translation(-x1, -y1) @ homography
    layer = warps.warp_image(artwork.pixels, to_region, size, cv2.BORDER_CONSTANT)
    alpha = layer[..., 3].astype(np.float32) / 255
    if style.glow_radius:
        blurred = cv2.GaussianBlur(alpha, (0, 0), 0.5 + style.glow_radius * short_side * 0.6)
        _blend_layer(region, _fill_like(region, style.glow_color), np.minimum(1.3 * blurred, 0.85))
    if style.outline_width or any(style.extrusion):
        side_alpha = _compute_side_alpha(alpha, style, short_side)
        _blend_layer(region, _fill_like(region, style.side_color), side_alpha)
    gains = np.diag(np.subtract(style.foreground_color, style.shade_color) / 255)
    color_matrix = np.column_stack([gains, np.zeros(3), style.shade_color])
    _blend_layer(region, cv2.transform(layer, color_matrix), alpha)


def _compute_side_alpha(alpha: Array, style: SignStyle, short_side: float) -> Array:
    """Return the coverage of the outline and the extruded sides, given `alpha` of the letters' front."""
    side_alpha = alpha
    if style.outline_width:
        blurred = cv2.GaussianBlur(alpha, (0, 0), 0.3 + style.outline_width * short_side * 0.6)
        side_alpha = np.minimum(5 * blurred, 1)
    if any(style.extrusion):
        for depth in (0.35, 0.7, 1.0):
            translation = quads.make_translation(*np.multiply(style.extrusion, short_side * depth))
            side_alpha = np.maximum(side_alpha, cv2.warpAffine(alpha, translation[:2], alpha.shape[::-1]))
    return side_alpha


def _fill_like(image: Image, color: Color) -> Image:
    return cv2.rectangle(np.empty_like(image), (0, 0), image.shape[1::-1], color, cv2.FILLED)


def _blend_layer(region: Image, layer: Image, alpha: Array) -> None:
    region[:] = cv2.blendLinear(layer, np.ascontiguousarray(region), alpha, 1 - alpha)


def apply_motion_blur(image: Image, length: float, degrees: float = 0) -> Image:
    """Return `image` blurred along a line of `length` pixels, at `degrees` from the horizontal."""
    size = int(length) // 2 * 2 + 3
    kernel = np.zeros((size, size), np.float32)
    direction = quads.make_rotation(degrees)[:2, 0]
    path = size // 2 + np.linspace(-0.5, 0.5, 4 * size)[:, None] * length * direction
    np.add.at(kernel, tuple(path.round().astype(int).T[::-1]), 1)
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def apply_camera_noise(image: Image, rng: Generator, severity: float = 1.0) -> Image:
    """Return `image` with uneven lighting, glare, blur, noise and JPEG artifacts, scaled by `severity`."""
    size = image.shape[1], image.shape[0]
    gain_grid = np.exp(
        rng.normal(0, 0.15 * severity) + rng.normal(0, 0.17 * severity, (3, 4, 1)) + rng.normal(0, 0.05, 3)
    )
    glare_grid = np.maximum(rng.normal(0, 22 * severity, (4, 4, 1)), 0).repeat(3, 2)
    gain, glare = (
        cv2.resize(np.clip(grid, 0, 255).astype(np.uint8), size) for grid in (gain_grid * 128, glare_grid)
    )
    image = cv2.add(cv2.multiply(image, gain, scale=1 / 128), glare)
    if rng.random() < 0.15 * severity:
        image = apply_motion_blur(image, rng.uniform(2, 5), rng.normal(0, 25))
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.5 + 0.45 * severity))
    noise = rng.integers(0, 256, image.shape[:2], np.uint8)
    noise_gain = rng.uniform(0, 0.06 * severity)
    image = cv2.addWeighted(image, 1, warps.to_bgr(noise), noise_gain, -128 * noise_gain)
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])
    decoded = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert decoded is not None
    return decoded
