"""The network of `detector.onnx`, which detects text lines at any angle, and emblems.

`storefront/detection/output_maps.py` defines its output channels.
"""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array, Image, Quad, Transform
from storefront.detection import output_maps
from storefront.detection.output_maps import (
    AXIS,
    BAND,
    BAND_STRIDE,
    BOX,
    CHANNEL_COUNT,
    DIRECTION,
    EMBLEM,
    LOGO,
    PITCH,
    SLANT,
    STRIDE,
    THICKNESS,
)
from storefront.geometry import quads, warps
from storefront.runtime.models import PACKED_CHANNEL_COUNT, pack_pixels
from storefront.synthetic import signs
from tools.training import compositing, logos, validation
from tools.training.assets import Photo, TrainingAssets, remove_label_margins
from tools.training.augmentation import augment_colors, augment_strokes
from tools.training.layers import ResidualBlock, create_conv_block, normalize_pixels
from tools.training.logos import Logo, LogoGenerator
from tools.training.real_photos import RealPhotos
from tools.training.task import Losses, Sample, Task, Tensors

SCENE_SIZE = 256  # pixels
GRID_SIZE = SCENE_SIZE // STRIDE  # cells
WIDE_VIEW_SOURCES = ("mall", "facade", "street")  # the other sources' photos are close-ups
BAND_WEIGHT_SCALE = 100  # the band's loss weights are stored as uint8, multiplied by this
# A target cell holds the network's output channels, followed by one weight for each loss term.
TARGET_CHANNEL_COUNT = CHANNEL_COUNT + 6
GEOMETRY_WEIGHT, DIRECTION_WEIGHT, PITCH_WEIGHT, EMBLEM_WEIGHT, BOX_WEIGHT, LOGO_WEIGHT = range(
    CHANNEL_COUNT, TARGET_CHANNEL_COUNT
)
ARCHITECTURES = {  # the arguments of `Detector`
    "large": ((48, 80, 128, 192), (3, 2, 3)),
    "small": ((32, 48, 80, 96), (2, 1, 2)),
    "tiny": ((16, 32, 64, 96), (1, 2, 2)),
}


class Detector(nn.Module):
    """A U-Net with an output stride of 8. Its input is packed by `pack_pixels`."""

    def __init__(self, channel_counts: tuple[int, ...], block_counts: tuple[int, ...]) -> None:
        """`channel_counts` are for the strides 4, 8, 16 and 32, and `block_counts` for 8, 16 and 32."""
        super().__init__()
        channels4, channels8, channels16, channels32 = channel_counts
        self.stride8 = nn.Sequential(
            nn.Conv2d(PACKED_CHANNEL_COUNT, channels4, (4, 1), (4, 1), bias=False),
            nn.BatchNorm2d(channels4),
            nn.ReLU(),
            create_conv_block(channels4, channels8, 4, 2),
            *(ResidualBlock(channels8) for _ in range(block_counts[0])),
        )
        self.stride16 = nn.Sequential(
            create_conv_block(channels8, channels16, 3, 2),
            *(ResidualBlock(channels16) for _ in range(block_counts[1])),
        )
        self.stride32 = nn.Sequential(
            create_conv_block(channels16, channels32, 3, 2),
            *(ResidualBlock(channels32, dilation=1 + index % 2) for index in range(block_counts[2])),
            create_conv_block(channels32, channels16, 1),
        )
        self.decoder = create_conv_block(channels16, channels8)
        self.head = nn.Sequential(
            create_conv_block(channels8, channels8), nn.Conv2d(channels8, CHANNEL_COUNT, 1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        features8 = self.stride8(normalize_pixels(pixels))
        features16 = self.stride16(features8)
        features16 = features16 + functional.interpolate(self.stride32(features16), scale_factor=2.0)
        features8 = features8 + functional.interpolate(self.decoder(features16), scale_factor=2.0)
        return self.head(features8).permute(0, 2, 3, 1)


class DetectorTargets:
    """The expected outputs and the loss weights for one scene."""

    def __init__(self) -> None:
        self.bands = np.zeros((SCENE_SIZE, SCENE_SIZE, 2), np.uint8)
        """For each pixel: 255 on a text line's center band, and the loss weight × `BAND_WEIGHT_SCALE`."""
        self.bands[..., 1] = BAND_WEIGHT_SCALE
        self.cells = np.zeros((GRID_SIZE, GRID_SIZE, TARGET_CHANNEL_COUNT), np.float32)
        self.cells[..., [EMBLEM_WEIGHT, LOGO_WEIGHT]] = 1

    def compute_cell_mask(self, quad: Quad) -> Array:
        """Return the `(GRID_SIZE, GRID_SIZE)` boolean mask of the cells that `quad` covers."""
        mask = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
        cv2.fillConvexPoly(mask, ((quad / STRIDE - 0.5) * 16).astype(np.int32), (1,), shift=4)
        return mask > 0

    def draw_band(self, quad: Quad, value: int, weight: float) -> None:
        """Set the band target inside `quad` to `value` (0 or 255), with the loss weight `weight`."""
        color = value, int(BAND_WEIGHT_SCALE * weight)
        cv2.fillConvexPoly(self.bands, ((quad - 0.5) * 16).astype(np.int32), color, shift=4)

    def ignore_occluded_bands(self, is_occluded: Array) -> None:
        """Set the loss weight to 0 on the band pixels for which the mask `is_occluded` is True."""
        self.bands[is_occluded & (self.bands[..., 0] > 0), 1] = 0

    def clear_region(self, quad: Quad) -> None:
        """Label everything inside `quad` as background."""
        self.draw_band(quad, 0, 1)
        background = np.zeros(TARGET_CHANNEL_COUNT, np.float32)
        background[[EMBLEM_WEIGHT, LOGO_WEIGHT]] = 1
        self.cells[self.compute_cell_mask(quad)] = background

    def add_unlabeled_region(self, quad: Quad, is_logo: bool) -> None:
        """Exclude `quad` from the band and emblem losses, and from the logo loss unless `is_logo`."""
        self.draw_band(quad, 0, 0)
        mask = self.compute_cell_mask(quad)
        self.cells[mask, EMBLEM_WEIGHT] = 0
        self.cells[mask, LOGO] = self.cells[mask, LOGO_WEIGHT] = is_logo

    def add_text_line(self, quad: Quad, letter_count: float | None, label_weight: float = 1.0) -> None:
        """Label a text line. `quad` starts at the top left in reading order; `letter_count` may be unknown.

        A line whose thickness is outside 6 to 100 pixels becomes an unlabeled region.
        """
        along, up = (quad[1] + quad[2] - quad[0] - quad[3]) / 2, (quad[0] + quad[1] - quad[2] - quad[3]) / 2
        length, height = np.hypot(*along), np.hypot(*up)
        thickness = quads.compute_area(quad) / length
        if not 6 < thickness < 100:
            self.add_unlabeled_region(quad, is_logo=thickness > 6)
            return
        self.cells[self.compute_cell_mask(quad), LOGO] = 1
        angle, weight = np.arctan2(along[1], along[0]), np.clip(24 / thickness, 0.5, 1.8) * label_weight
        values = np.zeros(TARGET_CHANNEL_COUNT, np.float32)
        values[DIRECTION : DIRECTION + 2] = np.cos(angle), np.sin(angle)
        values[AXIS : AXIS + 2] = np.cos(2 * angle), np.sin(2 * angle)
        values[SLANT] = np.arcsin(along @ up / length / height)
        values[PITCH] = np.log(length / (letter_count or 1) / thickness)
        values[[GEOMETRY_WEIGHT, DIRECTION_WEIGHT]] = weight
        values[PITCH_WEIGHT] = weight if letter_count else 0
        values[[LOGO, LOGO_WEIGHT]] = 1
        values[EMBLEM_WEIGHT] = 0 if letter_count and letter_count <= 2.5 else 0.3  # it may be a monogram
        # Perspective changes the thickness along a long line, so such a line is labeled in segments.
        inset, segment_count = min(output_maps.BAND_INSET * thickness / length, 0.3), 3 if length > 60 else 1
        to_quad = quads.compute_homography(quads.UNIT_SQUARE, quad)
        for start, end in itertools.pairwise(np.linspace(inset, 1 - inset, segment_count + 1)):
            band = quads.project_points(to_quad, quads.make_rectangle(start, 0.27, end, 0.73))
            self.draw_band(band, 255, weight)
            segment_thickness = quads.compute_area(band) / quads.compute_size(band)[0] / 0.46
            values[THICKNESS] = np.log(segment_thickness / output_maps.REFERENCE_LINE_HEIGHT)
            self.cells[self.compute_cell_mask(band)] = values

    def add_emblem(self, box: Array) -> None:
        """Label the emblem in `box` (x1, y1, x2, y2). Outside 14 to 130 pixels it is an unlabeled region."""
        quad, center, size = quads.make_rectangle(*box), (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        self.add_unlabeled_region(quad, is_logo=True)
        mean_side = np.sqrt(size.prod())
        if not 14 < mean_side < 130:
            return
        self.draw_band(quad, 0, 0.02)
        cell_centers = (np.indices((GRID_SIZE, GRID_SIZE))[::-1].transpose(1, 2, 0) + 0.5) * STRIDE
        distances = np.linalg.norm((cell_centers - center) / np.maximum(size, 22), axis=2)
        is_central = distances < 0.27
        central_count = max(is_central.sum(), 1)
        self.cells[self.compute_cell_mask(quad), EMBLEM_WEIGHT] = 0.3
        self.cells[is_central, EMBLEM] = np.exp(-((distances[is_central] / 0.3) ** 2))
        self.cells[is_central, EMBLEM_WEIGHT] = np.clip(12 / central_count, 0.7, 3)
        self.cells[is_central, BOX_WEIGHT] = 4 / central_count
        self.cells[is_central, BOX : BOX + 2] = (center - cell_centers[is_central]) / mean_side * 2
        self.cells[is_central, BOX + 2 : BOX + 4] = np.log(size / output_maps.REFERENCE_EMBLEM_SIZE)

    def to_arrays(self) -> tuple[Array, Array]:
        """Return `bands` downsampled by `BAND_STRIDE`, and `cells` as float16."""
        bands = cv2.resize(self.bands, (SCENE_SIZE // BAND_STRIDE,) * 2, interpolation=cv2.INTER_AREA)
        return bands, self.cells.astype(np.float16)


def sample_scene_transform(assets: TrainingAssets, photo: Photo) -> Transform:
    """Return an affine transform from `photo` to a scene, which usually shows one of its logos or words."""
    rng, photo_size, is_wide_view = assets.rng, photo.pixels.shape[1::-1], photo.source in WIDE_VIEW_SOURCES
    center = rng.uniform(0.1, 0.9, 2) * photo_size
    scale = assets.sample_log_uniform(*(0.6, 1.9) if is_wide_view else (0.35, 1.4))
    if photo.logos and assets.sample_bool(0.7):
        quad = assets.choose_item(photo.logos).quad
        scale = np.clip(assets.sample_log_uniform(18, 110) / np.sqrt(quads.compute_area(quad)), 0.15, 1.7)
        center = quad.mean(0) + rng.normal(0, 45, 2) / scale
    elif photo.words and assets.sample_bool(0.7):
        quad = assets.choose_item(photo.words).quad
        if photo.source != "mall":
            scale = np.clip(assets.sample_log_uniform(9, 80) / quads.compute_size(quad)[1], 0.15, 1.7)
        center = quad.mean(0) + rng.normal(0, 45, 2) / scale
    if is_wide_view and assets.sample_bool(0.15):  # as in the coarser levels, where windows resemble text
        center, scale = rng.uniform(0.35, 0.65, 2) * photo_size, assets.sample_log_uniform(0.1, 0.5)
    angle = assets.choose_item([0] * 12 + [90, -90] * 2 + [rng.uniform(-180, 180)]) + rng.normal(0, 5)
    if assets.sample_bool(0.35):
        foreshortening = quads.make_shear(rng.normal(0, 0.35)) @ quads.make_scaling(rng.uniform(0.5, 1.1), 1)
    else:
        foreshortening = quads.make_shear(rng.normal(0, 0.08))
    linear = quads.make_rotation(angle) @ foreshortening @ quads.make_scaling(scale)
    return quads.make_translation(SCENE_SIZE / 2, SCENE_SIZE / 2) @ linear @ quads.make_translation(*-center)


def render_photo_crop(assets: TrainingAssets, photo: Photo, targets: DetectorTargets) -> Image:
    """Return a scene from `photo`, and add its labels to `targets`."""
    rng, transform = assets.rng, sample_scene_transform(assets, photo)
    add_photo_labels(photo, transform, targets)
    scale = 1.5 * np.sqrt(np.linalg.det(transform))  # downscale first, to avoid aliasing
    source = warps.resize_image(photo.pixels, scale) if scale < 0.8 else photo.pixels
    transform = transform @ warps.compute_resize_transform(source, photo.pixels)
    scene = cv2.warpAffine(source, transform[:2], (SCENE_SIZE,) * 2, borderValue=signs.sample_color(rng))
    if photo.source != "mall" and assets.sample_bool(0.4):
        return compositing.degrade_image(assets, scene, rng.uniform(0.1, 0.8))
    return scene


def _project_visible_quads(transform: Transform, photo_quads: list[Quad]) -> Iterator[tuple[int, Quad]]:
    """Yield the index and the projection of each of `photo_quads` whose bounds intersect the scene."""
    projected = quads.project_points(transform, np.reshape(photo_quads, (-1, 2))).reshape(-1, 4, 2)
    is_visible = (projected.max(1) > 0).all(1) & (projected.min(1) < SCENE_SIZE).all(1)
    return zip(np.flatnonzero(is_visible).tolist(), projected[is_visible], strict=True)


def add_photo_labels(photo: Photo, transform: Transform, targets: DetectorTargets) -> None:
    """Add the labels of `photo` to `targets`. `transform` maps the photo to the scene."""
    word_quads = dict(_project_visible_quads(transform, [word.quad for word in photo.words]))
    if photo.source != "logo":  # the other photos' emblems are unlabeled, and are usually near text
        targets.cells[..., EMBLEM_WEIGHT] = 0.8 if photo.source in WIDE_VIEW_SOURCES else 0.35
        for quad in itertools.islice(word_quads.values(), 12):
            neighborhood = quad.mean(0) + (quad - quad.mean(0)) * (2, 3)
            targets.cells[targets.compute_cell_mask(neighborhood), EMBLEM_WEIGHT] = 0.1
    for _, quad in _project_visible_quads(transform, photo.ignored_emblems):
        mask = targets.compute_cell_mask(quad)
        targets.cells[mask, EMBLEM_WEIGHT] = targets.cells[mask, LOGO_WEIGHT] = 0
    for _, quad in _project_visible_quads(transform, photo.ignored_text):
        targets.add_unlabeled_region(quad, is_logo=False)
    for index, quad in _project_visible_quads(transform, [logo.quad for logo in photo.logos]):
        design, (width, height) = photo.logos[index].design, quads.compute_size(photo.logos[index].quad)
        if not design.endswith("-text") and width < (3 if design.endswith("-symbol") else 1.7) * height:
            half_size = np.hypot(quad[1] - quad[0], quad[3] - quad[0]) / 2  # of the inscribed ellipse
            targets.add_emblem(np.r_[quad.mean(0) - half_size, quad.mean(0) + half_size])
        else:
            targets.add_unlabeled_region(quad, is_logo=True)
    if photo.source in ("mall", "total_text") and len(word_quads) > 1:
        _join_adjacent_words(np.array(list(word_quads.values())), targets)
    for index, quad in word_quads.items():
        word = photo.words[index]
        targets.add_text_line(remove_label_margins(quad), word.letter_count, word.weight)


def _join_adjacent_words(word_quads: Array, targets: DetectorTargets) -> None:
    """Draw the band across the gaps between the `(n, 4, 2)` `word_quads`, because the targets are lines."""
    heights = np.linalg.norm(word_quads[:, 3] - word_quads[:, 0], axis=1)
    distances = np.abs(word_quads[:, None, [1, 2]] - word_quads[None, :, [0, 3]]).max((2, 3))
    is_adjacent = (distances < 0.9 * heights[:, None]) & ~np.eye(len(word_quads), dtype=bool)
    for left_index, right_index in np.argwhere(is_adjacent):
        left, right = word_quads[left_index], word_quads[right_index]
        overlap = (left[1] - left[0]) / quads.compute_size(left)[0] * 0.3 * heights[left_index]
        gap = np.array([left[1], right[0], right[3], left[2]]) + np.outer([-1, 1, 1, -1], overlap)
        targets.draw_band(gap, 0, 0)
        targets.draw_band(0.7 * gap + 0.3 * gap[::-1], 255, 0.5)


def sample_sign_homography(assets: TrainingAssets, logo: Logo, center: Array, scale: float) -> Transform:
    """Return a homography that maps `logo` to `center` at `scale`, with up to 74° of yaw and any roll."""
    rng, artwork = assets.rng, logo.artwork
    yaw, pitch = np.clip(rng.normal(0, 40), -74, 74), rng.uniform(0, 42)
    roll = assets.choose_item([0] * 14 + [90, -90] * 2 + [rng.uniform(-180, 180)] * 2)
    if roll in (90, -90):  # the sign is rotated in the plane of its wall, which is then viewed obliquely
        width, height = artwork.size
        rotation = (
            quads.make_translation(width / 2, height / 2)
            @ quads.make_rotation(roll)
            @ quads.make_translation(-width / 2, -height / 2)
        )
        view = signs.compute_sign_homography(artwork, center, scale, 0.8 * yaw, pitch, rng.normal(0, 6))
        return view @ rotation
    roll += rng.normal(0, assets.choose_item([2, 12]))
    return signs.compute_sign_homography(artwork, center, scale, yaw, pitch, roll)


def _draw_random_sign(
    logo_generator: LogoGenerator, scene: Image, targets: DetectorTargets, is_texture: bool
) -> None:
    """Draw one sign on `scene` and add it to `targets`. On a texture, the sign has no board."""
    assets, rng = logo_generator.assets, logo_generator.rng
    selector = rng.random()
    if selector < 0.6:
        logo = logo_generator.generate_logo()
        scale, effect_probability = assets.sample_log_uniform(8, 85) / 34, 0.15
    else:
        logo = logo_generator.generate_emblem() if selector < 0.9 else logo_generator.choose_flat_logo()
        scale = assets.sample_log_uniform(18, 125) / np.sqrt(np.prod(logo.artwork.size))
        effect_probability = 0.3
    homography = sample_sign_homography(assets, logo, rng.uniform(0.1, 0.9, 2) * SCENE_SIZE, scale)
    style = compositing.sample_sign_style(assets, logo.artwork)
    if is_texture or assets.sample_bool(0.2):
        foreground_color = signs.sample_contrasting_color(rng, cv2.mean(scene)[:3], 60)
        style = signs.SignStyle(foreground_color, style.shade_color, board_color=None)
    margins = np.array(style.board_margins if style.board_color else (0, 0)) * min(logo.artwork.size)
    board = quads.project_points(homography, quads.make_rectangle(*-margins, *logo.artwork.size + margins))
    if quads.is_degenerate(board) or np.abs(board).max() > 1500:
        return
    previous_scene = scene.copy()
    compositing.composite_sign(assets, scene, logo.artwork, homography, style, effect_probability)
    board_mask = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    cv2.fillConvexPoly(board_mask, board.astype(np.int32), (1,))
    targets.ignore_occluded_bands(board_mask > 0)
    changed_count = (previous_scene != scene)[..., 1][board_mask > 0].sum()
    if style.board_color and changed_count > 0.9 * board_mask.sum():
        targets.clear_region(board)
    _add_logo_regions(logo, homography, targets)


def _add_logo_regions(logo: Logo, homography: Transform, targets: DetectorTargets) -> None:
    for region_quad, letter_count in zip(logo.artwork.lines, logo.letter_counts, strict=True):
        quad = quads.project_points(homography, region_quad)
        if letter_count == logos.UNLABELED:
            targets.add_unlabeled_region(quad, is_logo=True)
        elif letter_count == logos.EMBLEM:  # the box of its opaque pixels is tighter than that of `quad`
            x1, y1, x2, y2 = np.rint(quads.compute_bounds(region_quad)).astype(int)
            is_opaque = logo.artwork.pixels[y1:y2:3, x1:x2:3, 3] > 60
            opaque_points = np.argwhere(is_opaque)[:, ::-1] * 3 + (x1 + 1, y1 + 1)
            points = quads.project_points(homography, opaque_points) if len(opaque_points) > 3 else quad
            targets.add_emblem(np.concatenate([points.min(0) - 0.5, points.max(0) + 0.5]))
        else:
            targets.add_text_line(quad, letter_count)


def generate_scene(logo_generator: LogoGenerator) -> tuple[Array, Array, Array]:
    """Return a `(SCENE_SIZE, SCENE_SIZE, 3)` scene, and the two arrays of `DetectorTargets.to_arrays`."""
    assets, rng, targets = logo_generator.assets, logo_generator.rng, DetectorTargets()
    is_texture, photo = assets.sample_bool(0.13), assets.choose_item(assets.photos)
    if is_texture:
        scene = assets.generate_texture((SCENE_SIZE, SCENE_SIZE))
    else:
        scene = render_photo_crop(assets, photo, targets)
    if assets.sample_bool(0.3):
        targets.ignore_occluded_bands(assets.draw_clutter(scene, rng.integers(1, 3)) > 0)
    sign_count = assets.choose_item([0, 0, 1, 1, 2, 3])
    if is_texture:
        sign_count += 1
    for _ in range(sign_count):
        _draw_random_sign(logo_generator, scene, targets, is_texture)
    if sign_count or assets.sample_bool(0.4):
        scene = compositing.degrade_image(assets, scene, rng.uniform(0.2, 1.2))
    if assets.sample_bool(0.15):  # in shadow, or behind tinted glass
        scene = cv2.convertScaleAbs(scene, alpha=rng.uniform(0.2, 0.6))
    if not np.isfinite(targets.cells).all():
        return generate_scene(logo_generator)
    return scene, *targets.to_arrays()


def compute_segmentation_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return 4 × the binary cross-entropy plus the Dice loss. All arguments have the same shape."""
    probabilities = logits.sigmoid()
    intersection = (probabilities * targets * weights).sum()
    total = ((probabilities * probabilities + targets * targets) * weights).sum().clamp(min=1)
    dice_loss = 1 - 2 * intersection / total
    return 4 * functional.binary_cross_entropy_with_logits(logits, targets, weights) + dice_loss


def compute_label_losses(output: Tensor, bands: Tensor, cells: Tensor) -> Losses:
    """Return the weighted loss terms of `output`, for a batch of arrays from `DetectorTargets.to_arrays`."""
    cells = cells.float()
    expected = cells[..., :CHANNEL_COUNT]
    band_channels = output[..., BAND:DIRECTION].permute(0, 3, 1, 2)
    band_logits = functional.pixel_shuffle(band_channels, STRIDE // BAND_STRIDE)[:, 0]
    band_targets, band_weights = bands[..., 0] / 255, bands[..., 1] / BAND_WEIGHT_SCALE
    errors = functional.smooth_l1_loss(output, expected, reduction="none", beta=0.05)
    # With a squared error, the direction vector shrinks where the network cannot tell up from down.
    direction_errors = (output - expected)[..., DIRECTION:AXIS].square()

    def average_errors(channel_errors: Tensor, weight_channel: int) -> Tensor:
        weights = cells[..., weight_channel]
        return (channel_errors.sum(-1) * weights).sum() / weights.sum().clamp(min=1)

    def compute_channel_loss(channel: int, weight_channel: int) -> Tensor:
        weights = cells[..., weight_channel]
        return compute_segmentation_loss(output[..., channel], expected[..., channel], weights)

    return {
        "band": 1.5 * compute_segmentation_loss(band_logits, band_targets, band_weights),
        "direction": 0.2 * average_errors(direction_errors, DIRECTION_WEIGHT),
        "axis": 0.3 * average_errors(errors[..., AXIS:THICKNESS], GEOMETRY_WEIGHT),
        "shape": average_errors(errors[..., THICKNESS:PITCH], GEOMETRY_WEIGHT),
        "pitch": 0.4 * average_errors(errors[..., PITCH, None], PITCH_WEIGHT),
        "emblem": 0.6 * compute_channel_loss(EMBLEM, EMBLEM_WEIGHT),
        "box": 0.5 * average_errors(errors[..., BOX:LOGO], BOX_WEIGHT),
        "logo": 0.2 * compute_channel_loss(LOGO, LOGO_WEIGHT),
    }


class DetectorTask(Task):
    name = "detector"
    sizes = tuple(ARCHITECTURES)
    learning_rate = 2.5e-3
    cpu_batch_size = 12
    buffer_capacity = 30_000
    dynamic_axes = (1, 2)
    worker_share = 7

    def create_model(self, size: str) -> nn.Module:
        return Detector(*ARCHITECTURES[size])

    def generate_sample(self) -> Sample:
        return generate_scene(self.logo_generator)

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        scenes, *targets = batch
        return pack_pixels(augment_colors(augment_strokes(scenes), 0.15)), targets

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        return compute_label_losses(output, *targets)

    def compute_distillation_loss(self, output: Tensor, teacher_output: Tensor, targets: Tensors) -> Tensor:
        errors = functional.binary_cross_entropy_with_logits(
            output, teacher_output.sigmoid(), reduction="none"
        )
        return 4 * errors[..., BAND:DIRECTION].mean() + 2 * errors[..., EMBLEM].mean()

    def extract_inputs(self, sample: Sample) -> Array:
        return pack_pixels(sample[0][None])

    def validate_model(self, predict: validation.Predictor, photos: RealPhotos) -> validation.Figures:
        return validation.measure_word_coverage(predict, photos)
