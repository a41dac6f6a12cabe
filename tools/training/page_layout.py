"""The network of `page_layout.onnx`, which is trained on synthetic business letters.

At a quarter of the input's resolution it outputs the logit of lying inside a logo's box, followed by four
logits for the local text orientation: 0 to 3 counterclockwise quarter turns.
"""

import re
from pydoc_data.topics import topics

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array, Box
from storefront.documents.layout import STRIDE
from storefront.geometry import quads, warps
from storefront.synthetic import artwork, pages
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.pages import PAGE_HEIGHT, PAGE_WIDTH, InkMask, TextGenerators
from tools.training.assets import TrainingAssets
from tools.training.detector import compute_segmentation_loss
from tools.training.layers import ResidualBlock, create_conv_block
from tools.training.logos import LogoGenerator
from tools.training.real_photos import RealPhotos
from tools.training.task import Losses, Sample, Task, Tensors

CROP_SIZE = 224  # pixels, on a page that is 768 pixels high
LOGO_TARGET, INK_TARGET, ORIENTATION_TARGET = range(3)  # the channels of a sample's targets
SCRIPT_FONT_PATTERN = re.compile("dancing|kaushan|lobster|leckerli|pinyon|yellowtail|great-vibes|pacifico")
BODY_FONT_PATTERN = re.compile(
    "/(arimo|tinos|cousine|inter|lora|domine|cardo|eb-garamond|pt-serif|roboto|courier|cutive)-"
)


class PageLayoutNetwork(nn.Module):
    """A U-Net with a skip connection at stride 8, and a pixel shuffle to the output stride of 4."""

    def __init__(self) -> None:
        super().__init__()
        self.stride8 = nn.Sequential(
            create_conv_block(1, 16, 4, 2),
            create_conv_block(16, 32, 3, 2),
            create_conv_block(32, 48, 3, 2),
            create_conv_block(48, 48),
        )
        self.stride16 = nn.Sequential(
            create_conv_block(48, 64, 3, 2),
            *(ResidualBlock(64, dilation=dilation) for dilation in (1, 2, 4)),
            create_conv_block(64, 48, 1),
        )
        self.head = nn.Sequential(create_conv_block(48, 48), nn.Conv2d(48, 4 * 5, 1), nn.PixelShuffle(2))

    def forward(self, ink: Tensor) -> Tensor:
        features = self.stride8(ink)
        return self.head(features + functional.interpolate(self.stride16(features), scale_factor=2.0))


class PageGenerator:
    """Pre-renders text and letterhead logos, and composes them into pages and training crops."""

    def __init__(self, logo_generator: LogoGenerator) -> None:
        assets = logo_generator.assets
        self.assets, self.logo_generator, self.rng = assets, logo_generator, assets.rng
        rng, choose_item = assets.rng, assets.choose_item
        fonts = [font for category_fonts in assets.latin_fonts.values() for font in category_fonts]
        self._script_fonts = list(filter(SCRIPT_FONT_PATTERN.search, fonts))
        self._body_fonts = list(filter(BODY_FONT_PATTERN.search, fonts))
        # Python's documentation serves as an English corpus, so that text lines look realistic.
        self._corpus_words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values()))
        body_styles = [(Typeface(choose_item(self._body_fonts)), rng.uniform(17, 25)) for _ in range(60)]
        self._body_line_sets = [
            [pages.render_text_line(self._sample_text(24), typeface, font_size) for _ in range(25)]
            for typeface, font_size in body_styles
        ]
        heading_fonts = self._body_fonts * 3 + self._script_fonts * 4
        self._headings = [
            self._render_phrase(self._sample_text(rng.integers(1, 5)), choose_item(heading_fonts))
            for _ in range(1500)
        ]
        handwriting_fonts = assets.latin_fonts["handwriting"]
        self._notes = [
            self._render_phrase(self._sample_text(rng.integers(1, 3)), choose_item(handwriting_fonts))
            for _ in range(500)
        ]
        self._logos = [self._generate_logo() for _ in range(6000)]
        self._pending_samples: list[tuple[Array, Array]] = []

    def generate_sample(self) -> tuple[Array, Array]:
        """Return a `(CROP_SIZE, CROP_SIZE)` uint8 crop of a page, and its `(3, rows, columns)` targets."""
        if not self._pending_samples:
            page, logo_box = self._generate_page()
            self._pending_samples = [self._sample_crop(page, logo_box, index) for index in range(4)]
        return self._pending_samples.pop()

    def _sample_text(self, word_count: int) -> str:
        start = self.rng.integers(len(self._corpus_words) - word_count)
        return " ".join(self._corpus_words[start : start + word_count])

    def _render_phrase(self, text: str, font: str) -> InkMask:
        """Return `text` in upper or title case, or sometimes a random number instead."""
        text = text.upper() if self.rng.random() < 0.6 and BODY_FONT_PATTERN.search(font) else text.title()
        if self.rng.random() < 0.08:
            text = str(self.rng.integers(10**8))
        return _trim_mask(pages.render_text_line(text, Typeface(font), 48))

    def _choose_heading(self, height: float) -> InkMask:
        return _resize_to_height(self.assets.choose_item(self._headings), height)

    def _choose_caption(self, width: float) -> InkMask:
        heading = self.assets.choose_item(self._headings)[:, :330]
        return warps.resize_image(heading, min(width / heading.shape[1], 1.2))

    def _generate_logo(self) -> InkMask:
        """Return a wordmark, a monogram, or an emblem, which may be part of a crest, a seal or a block."""
        rng, selector = self.rng, self.rng.random()
        if selector < 0.14:
            return self._generate_wordmark()
        if selector < 0.28:
            return self._generate_monogram()
        mask = self._generate_engraving() if rng.random() < 0.2 else self._generate_printed_emblem()
        if rng.random() < 0.08:
            mask = self._generate_framed_letter()
        if selector < 0.4:
            mask = self._create_crest(mask)
        elif selector < 0.52:
            mask = self._create_seal(mask)
        elif selector < 0.64:
            mask = self._create_block(mask)
        elif selector < 0.72:
            caption = self._choose_heading(50)[:, : mask.shape[1]]
            mask = _concatenate_masks([mask, caption], vertical=True, gap=3)
        return warps.resize_image(mask, np.exp(rng.uniform(np.log(52), np.log(210))) / np.sqrt(mask.size))

    def _generate_wordmark(self) -> InkMask:
        rng = self.rng
        font = self.assets.choose_item(self._script_fonts if rng.random() < 0.6 else self._body_fonts)
        is_script = font in self._script_fonts
        weight, stretch = int(rng.integers(0, 2 if is_script else 4)), rng.uniform(0.9, 1.4)
        shear = rng.choice([0, 0.3])
        typeface = Typeface(font, weight, spacing=0, stretch=stretch, italic=shear if is_script else 0)
        name = artwork.generate_word(rng, int(rng.integers(2, 4))).title()
        mask = artwork.render_text(name, typeface).pixels[..., 3]
        return warps.resize_image(mask, min(rng.uniform(62, 135) / len(mask), 480 / mask.shape[1]))

    def _generate_monogram(self) -> InkMask:
        rng, assets = self.rng, self.assets
        typeface = Typeface(
            assets.choose_latin_font() if rng.random() < 0.6 else assets.choose_item(self._body_fonts),
            weight=int(rng.integers(1, 5)),
            spacing=rng.uniform(-0.12, 0.05),
            stretch=rng.uniform(0.9, 1.5),
        )
        initials = "".join(rng.choice([*"ABCDEFGHJKLMNPRSTUVW&"], rng.integers(2, 5)))
        mask = warps.resize_image(np.pad(artwork.render_text(initials, typeface).pixels[..., 3], 3), 2)
        is_outlined = rng.random() < 0.75
        if is_outlined:
            mask = _compute_outline(mask, rng.integers(3, 10))
        if rng.random() < 0.3:  # centered on an emblem
            emblem = _resize_to_height(self._generate_printed_emblem(), len(mask) * rng.uniform(1.5, 2.6))
            canvas = np.zeros(np.maximum(emblem.shape, mask.shape), np.uint8)
            for layer in (emblem, mask):
                pages.paste_mask(canvas, layer, *np.subtract(canvas.shape, layer.shape)[::-1] / 2)
            return warps.resize_image(canvas, rng.uniform(65, 130) / len(canvas))
        return warps.resize_image(mask, rng.uniform(36 if is_outlined else 52, 85) / len(mask))

    def _generate_printed_emblem(self) -> InkMask:
        """Return an emblem in one ink: outlined, solid or hatched."""
        rng, pixels = self.rng, self.logo_generator.generate_emblem().artwork.pixels
        alpha, gray = np.pad(pixels[..., 3], 3), np.pad(warps.to_gray(pixels[..., :3]), 3)
        selector, opaque_values = rng.random(), gray[alpha > 128]
        if selector < 0.45 or not opaque_values.size:
            flattened = np.where(alpha > 128, gray // 2 + 100, 0).astype(np.uint8)
            is_edge = _compute_outline(flattened, rng.integers(2, 5)) > 14
            return _trim_mask((is_edge * 255).astype(np.uint8))
        mask = alpha
        if np.ptp(opaque_values) >= 60:  # print only the darker colors
            mask = alpha * (gray <= np.quantile(opaque_values, rng.uniform(0.5, 0.9)))
        if selector > 0.85:
            mask = mask * (np.indices(mask.shape).T @ rng.normal(0, 0.15, 2) % 1 < 0.6).T
        return _trim_mask(mask)

    def _generate_engraving(self) -> InkMask:
        """Return a binarized photo crop inside a convex shape, which resembles a detailed engraving."""
        rng, size = self.rng, (150, 150)
        gray = warps.to_gray(self.assets.sample_photo_crop(size)[0])
        block_size, threshold_offset = int(rng.choice([7, 15, 41])), rng.uniform(0, 6)
        texture = cv2.adaptiveThreshold(
            gray, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, block_size, threshold_offset
        )
        shape = cv2.resize(artwork.generate_emblem(rng, 1).pixels[..., 3], size)
        cv2.fillConvexPoly(shape, cv2.convexHull(cv2.findNonZero(shape)), (255,))
        mask, overlay = texture & shape, cv2.resize(self._generate_printed_emblem(), size)
        if rng.random() < 0.5:
            mask = np.maximum(mask, overlay)
        return _trim_mask(mask) if mask.mean() > 20 else self._generate_printed_emblem()

    def _generate_framed_letter(self) -> InkMask:
        shape = np.pad(cv2.resize(artwork.generate_emblem(self.rng, 1).pixels[..., 3], (130, 130)), 3)
        mask = _compute_outline(np.maximum(shape, shape[:, ::-1]), self.rng.integers(3, 6))
        pages.paste_mask(mask, self._choose_heading(45)[:, :40], 48, 45)
        return mask

    def _create_crest(self, emblem: InkMask) -> InkMask:
        """Return `emblem` between two mirrored supporters, above a caption."""
        supporter = self._generate_printed_emblem() if self.rng.random() < 0.5 else self._generate_engraving()
        supporter = _resize_to_height(supporter, len(emblem) * self.rng.uniform(0.6, 1))
        supporter = warps.resize_image(supporter, 0.55, 1)
        crest = _concatenate_masks([supporter, emblem, supporter[:, ::-1]], vertical=False, gap=0)
        return _concatenate_masks([crest, self._choose_caption(emblem.shape[1] * 1.3)], vertical=True, gap=2)

    def _create_seal(self, emblem: InkMask) -> InkMask:
        """Return `emblem` inside a ring of text."""
        rng, polar = self.rng, np.zeros((100, 620), np.uint8)  # rows are radii, and columns are angles
        text = np.hstack([self._choose_heading(30) for _ in range(5)])
        text = _resize_to_height(text, rng.uniform(13, 20))[:, :600]
        pages.paste_mask(polar, text[::-1], 0, 74)
        for radius in (68, 97):
            polar[radius : radius + rng.integers(0, 4)] = 255
        flags = cv2.WARP_INVERSE_MAP | cv2.WARP_FILL_OUTLIERS | cv2.INTER_LINEAR
        mask = cv2.warpPolar(np.ascontiguousarray(polar.T), (200, 200), (100, 100), 100, flags)
        emblem = warps.resize_image(emblem, 108 / max(emblem.shape))
        pages.paste_mask(mask, emblem, 100 - emblem.shape[1] / 2, 100 - len(emblem) / 2)
        if rng.random() < 0.2:
            mask = cv2.circle(np.zeros_like(mask), (100, 100), 99, (255,), cv2.FILLED) & ~mask
        return warps.resize_image(mask, rng.choice([1, 1, 0.75, 1.35]), 1)

    def _create_block(self, emblem: InkMask) -> InkMask:
        """Return `emblem`, or sometimes two captions, white on a black rectangle or inside a frame."""
        rng, content = self.rng, emblem
        if rng.random() >= 0.75:
            captions = [self._choose_caption(130), self._choose_caption(130)]
            content = _concatenate_masks(captions, vertical=True, gap=8)
        mask = np.pad(content, rng.integers(4, 25))
        if rng.random() < 0.65:
            return 255 - mask
        return cv2.rectangle(mask, (1, 1), (mask.shape[1] - 2, len(mask) - 2), (255,), 3)

    def _generate_page(self) -> tuple[InkMask, Box | None]:
        """Return a page with copier artifacts and distractors, and its logo's box if it has a logo."""
        rng, choose_item = self.rng, self.assets.choose_item
        body_lines = choose_item(self._body_line_sets)

        def render_note(height: float) -> InkMask:
            if rng.random() < 0.6:
                return pages.generate_handwriting(rng, height)
            return _resize_to_height(choose_item(self._notes), 0.8 * height)

        text_generators = TextGenerators(lambda: choose_item(body_lines), self._choose_heading, render_note)
        logo = choose_item(self._logos) if rng.random() < 0.85 else None
        page, logo_box = pages.generate_page(rng, logo, text_generators)
        for _ in range(rng.integers(0, 5)):
            self._draw_copier_artifact(page)
        for _ in range(rng.integers(2, 7)):
            distractor = self._generate_distractor(text_generators)
            x, y = self._sample_position(page)
            pages.paste_distractor(page, distractor, x, y, logo_box)
        return page, logo_box

    def _sample_position(self, page: InkMask) -> Array:
        """Return a random `(x, y)` on `page`, biased toward the top, where logos are."""
        return self.rng.uniform(0, 1, 2) ** (1, 2) * page.shape[::-1]

    def _draw_copier_artifact(self, page: InkMask) -> None:
        rng, choose_item = self.rng, self.assets.choose_item
        selector, position = rng.random(), self._sample_position(page)
        point = position.astype(int).tolist()
        if selector < 0.25:  # black borders
            top_left, bottom_right = rng.integers(-25, 12, 2), page.shape[::-1] + rng.integers(-12, 25, 2)
            cv2.rectangle(page, top_left.tolist(), bottom_right.tolist(), (255,), int(rng.integers(2, 50)))
        elif selector < 0.33:  # a folded corner
            triangle = np.array([[0, 0], [rng.integers(20, 130), 0], [0, rng.integers(20, 130)]])
            cv2.fillConvexPoly(page, triangle, (255,))
        elif selector < 0.55:  # a streak
            direction = quads.make_rotation(choose_item([0, 90, rng.uniform(0, 180)]))[:2, 0]
            end = position + direction * np.exp(rng.uniform(3, 7))
            cv2.line(page, point, end.astype(int).tolist(), (255,), choose_item([1, 2, 2, 3, 6, 14]))
        elif selector < 0.65:  # an open ellipse
            radii = rng.integers(20, 90), rng.integers(15, 45)
            cv2.ellipse(page, point, radii, rng.normal(0, 15), 0, 345, (255,), 2)
        else:  # speckle
            point_count = int(np.exp(rng.uniform(4, 8.5)))
            points = position + rng.normal(0, 1, (point_count, 2)) * np.exp(rng.uniform(2.5, 5.5, 2))
            x, y = np.clip(points, 0, np.subtract(page.shape[::-1], 2)).astype(int).T
            page[y, x] = page[y + 1, x] = page[y, x + 1] = 255

    def _generate_distractor(self, text_generators: TextGenerators) -> InkMask:
        """Return a hard negative with the size and ink density of a logo."""
        rng = self.rng
        selector, shape = rng.random(), np.exp(rng.uniform(3.2, 5.6, 2)).astype(int)
        if selector < 0.2:  # a solid bar
            return np.full(shape // rng.permutation([1, rng.integers(1, 4)]), 255, np.uint8)
        if selector < 0.45:  # a smudge
            coarse_noise = cv2.resize(rng.normal(0, 1, (rng.integers(2, 20), 3)), shape[::-1].tolist())
            noise = coarse_noise * 0.4 + rng.normal(0, 1, shape)
            envelope = np.outer(*(np.hanning(side) ** 0.3 for side in shape))
            return (noise * envelope > rng.uniform(-0.3, 1.2)).astype(np.uint8) * 255
        if selector < 0.65:  # a block of small print
            lines = []
            for _ in range(rng.integers(4, 16)):
                line = text_generators.render_body_line()[:, : rng.integers(120, 300)]
                lines.append(np.pad(line, ((0, 0), (0, 300 - line.shape[1]))))
            block = warps.resize_image(np.vstack(lines), rng.uniform(0.35, 0.7))
            return cv2.dilate(block, np.ones((rng.integers(1, 3),) * 2))
        if selector < 0.8:  # a large heading
            return text_generators.render_heading(rng.uniform(28, 52))[:, : rng.integers(200, 600)]
        notes = [text_generators.render_note(rng.uniform(30, 90)) for _ in range(rng.integers(1, 4))]
        return pages.rotate_mask(_concatenate_masks(notes, vertical=True, gap=0), rng.normal(-8, 15))

    def _sample_crop(self, page: InkMask, logo_box: Box | None, crop_index: int) -> tuple[Array, Array]:
        """Return a sample like `generate_sample`. A `crop_index` of 0 or 1 is centered near `logo_box`."""
        rng = self.rng
        if logo_box is not None and crop_index < 2:
            center = np.add(logo_box[:2], logo_box[2:]) / 2 + rng.normal(0, 70, 2)
        else:  # an even `crop_index` is biased toward the top of the page
            center = rng.uniform(0.1, 0.9, 2) ** (1, 2 - crop_index % 2) * (PAGE_WIDTH, PAGE_HEIGHT)
        quarter_turns = int(rng.integers(1, 4)) if rng.random() < 0.3 else 0
        rotation = quads.make_rotation(rng.normal(0, 1.5) - 90 * quarter_turns)
        similarity = rotation @ quads.make_scaling(np.exp(rng.normal(0, 0.1)))
        to_crop = quads.make_translation(CROP_SIZE, CROP_SIZE) @ similarity @ quads.make_translation(*-center)
        # The page has twice the resolution of the network's input.
        ink = warps.warp_image(page, to_crop, (2 * CROP_SIZE, 2 * CROP_SIZE), cv2.BORDER_CONSTANT)
        if rng.random() < 0.8:
            scan = pages.simulate_scan(ink, rng)
        else:
            scan = 255 - (ink * rng.uniform(0.5, 1)).astype(np.uint8)
        logo_mask = np.zeros((CROP_SIZE, CROP_SIZE), np.float32)
        if logo_box:
            logo_quad = quads.project_points(to_crop, quads.make_rectangle(*logo_box)) / 2
            cv2.fillConvexPoly(logo_mask, logo_quad.astype(np.int32), (1.0,))
            if cv2.mean(255 - scan[::2, ::2], logo_mask.astype(np.uint8))[0] <= 10:
                logo_mask[:] = 0  # the scan has almost erased the logo
        grid_size = (CROP_SIZE // STRIDE,) * 2
        targets = np.zeros((3, *grid_size), np.float32)
        targets[LOGO_TARGET] = cv2.resize(logo_mask, grid_size, interpolation=cv2.INTER_AREA)
        targets[INK_TARGET] = cv2.resize(ink, grid_size, interpolation=cv2.INTER_AREA) > 15
        targets[ORIENTATION_TARGET] = quarter_turns
        return cv2.resize(scan, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA), targets


def _trim_mask(mask: InkMask) -> InkMask:
    return np.ascontiguousarray(artwork.from_mask(mask).pixels[..., 3])


def _resize_to_height(mask: InkMask, height: float) -> InkMask:
    """Return `mask` scaled to `height` pixels. Its width grows by a factor of at most 4."""
    return warps.resize_image(mask, min(height / len(mask), 4), height / len(mask))


def _compute_outline(mask: InkMask, kernel_size: int) -> InkMask:
    return cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((kernel_size, kernel_size)))


def _concatenate_masks(masks: list[InkMask], vertical: bool, gap: int) -> InkMask:
    concatenated = artwork.concatenate_artwork([artwork.from_mask(mask) for mask in masks], vertical, gap)
    return np.ascontiguousarray(concatenated.pixels[..., 3])


class PageLayoutTask(Task):
    name = "page_layout"
    learning_rate = 4e-3
    cpu_batch_size = 8
    buffer_capacity = 6000
    dynamic_axes = (0, 2, 3)
    worker_share = 1
    time_fraction = 0.3

    def __init__(self, assets: TrainingAssets, photos: RealPhotos) -> None:
        super().__init__(assets, photos)
        self._page_generator = PageGenerator(self.logo_generator)

    def create_model(self, size: str) -> nn.Module:
        return PageLayoutNetwork()

    def generate_sample(self) -> Sample:
        return self._page_generator.generate_sample()

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        crops, *targets = batch
        return (1 - crops[:, None].float() / 255).contiguous(memory_format=torch.channels_last), targets

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        (maps,) = targets
        logo_logits, orientation_logits, has_ink = output[:, 0], output[:, 1:], maps[:, INK_TARGET]
        orientation_losses = functional.cross_entropy(
            orientation_logits,
            maps[:, ORIENTATION_TARGET].long(),
            weight=output.new_tensor([0.3, 2, 2, 2]),
            reduction="none",
        )
        return {
            "logo": compute_segmentation_loss(
                logo_logits, maps[:, LOGO_TARGET], torch.ones_like(logo_logits)
            ),
            "orientation": 0.3 * (orientation_losses * has_ink).sum() / has_ink.sum(),
        }

    def extract_inputs(self, sample: Sample) -> Array:
        return (1 - sample[0][None, None] / 255).astype(np.float32)
