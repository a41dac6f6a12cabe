"""Labeled candidates and comparisons from frames with synthetic signs.

A round enrolls synthetic brands, and real words of the mall frames as if they were brands. Some rounds add
hundreds of flat logos or thousands of names as distractors. The round's frames are held-out mall frames
and facades, with synthetic signs composited onto them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.documents.identification import identify_logos
from storefront.documents.layout import detect_layout
from storefront.enrollment.crops import create_crop_item
from storefront.geometry import quads, warps
from storefront.geometry.overlaps import compute_intersection_area, compute_iou, compute_overlap
from storefront.items import Item
from storefront.ocr.normalization import normalize_text
from storefront.ocr.word_frequency import compute_text_surprisal
from storefront.recognition.candidates import Candidate
from storefront.recognition.gallery import Gallery
from storefront.synthetic import pages
from storefront.synthetic.signs import compute_sign_homography
from storefront.verification.comparison import Comparison
from tools.training import compositing
from tools.training.assets import Photo, Word
from tools.training.brands import BrandGenerator, SignDesign
from tools.training.detector import sample_sign_homography
from tools.training.examples import (
    ComparisonExample,
    Label,
    RoundExamples,
    Source,
    TrainingPipelines,
    crop_to_bounds,
    mark_name_as_rare,
)

SYNTHETIC_BRAND_COUNT, REAL_BRAND_COUNT, FRAME_COUNT, PAGE_COUNT = 28, 50, 60, 6  # in each round
FRAME_SIZE = (640, 480)
# The centers of signs, as fractions of the frame's width and height.
SIGN_POSITIONS = [(x, y) for x in (0.24, 0.76) for y in (0.12, 0.37, 0.63, 0.88)]
DISTRACTOR_NAME_PREFIX = "other "


@dataclass(frozen=True)
class Sign:
    """The ground truth of one sign in a frame."""

    brand: str
    quad: Quad
    label: Label
    """The label of a candidate of `brand` at `quad`."""
    source: Source
    has_enrolled_design: bool = False


@dataclass(frozen=True)
class GroundTruth:
    """A frame's signs, and all the words that are known to be in it."""

    signs: list[Sign]
    words: list[Word]


class SyntheticExampleGenerator:
    def __init__(self, brand_generator: BrandGenerator, pipelines: TrainingPipelines) -> None:
        self.brand_generator, self.pipelines = brand_generator, pipelines
        self.assets, self.rng = brand_generator.assets, brand_generator.rng

    def generate_round(self) -> RoundExamples:
        """Enroll new brands, run the pipeline on frames and pages, and return the labeled examples."""
        examples = RoundExamples()
        self._add_street_examples(examples)
        self._add_page_examples(examples)
        return examples

    def _add_street_examples(self, examples: RoundExamples) -> None:
        assets, designs = self.assets, self._generate_designs()
        photos = [assets.choose_item(assets.held_out_photos) for _ in range(FRAME_COUNT // 3)]
        real_brands = self._create_real_brand_items(photos)
        items = [item for brand, design in designs.items() for item in self._create_items(brand, design)]
        items += real_brands.values()
        items += self._create_distractor_names([*real_brands, *(design.name for design in designs.values())])
        if assets.sample_bool(0.5):
            items += self.pipelines.distractor_crops
        ocr_pipeline = self.pipelines.create_pipeline(items)
        gallery = ocr_pipeline.gallery
        shape_only_pipeline = self.pipelines.create_shape_pipeline(gallery)
        for frame_index in range(FRAME_COUNT):
            photo = photos[frame_index // 3] if frame_index % 3 == 0 else None
            image, truth = self._render_frame(designs, photo, set(real_brands))
            result = ocr_pipeline(image)
            distinct_candidates = dict.fromkeys([*result.initial_candidates, *result.candidates])
            _add_candidates(examples, distinct_candidates, truth, gallery)
            for proposal, comparison in result.verified_proposals:
                if gallery.compute_template_fraction(proposal.crop_index, comparison.template) == 1:
                    brand = gallery.brands[gallery.crop_to_brand[proposal.crop_index]]
                    _add_comparison(examples, comparison, brand, truth)
            if assets.sample_bool(0.25):
                _add_candidates(examples, shape_only_pipeline(image).candidates, truth, gallery)

    def _add_page_examples(self, examples: RoundExamples) -> None:
        """Add the candidates on scanned letters, half of which have an enrolled logo."""
        logos = [
            self.brand_generator.generate_design().render_logo().artwork.pixels for _ in range(PAGE_COUNT)
        ]
        items = []
        for index in range(PAGE_COUNT):  # two crops of each logo in the first half of `logos`
            page, quad = self._render_page(logos[index // 2])
            crop = crop_to_bounds(page, quads.expand_quad(quad, 0.05, 0.05))
            items.append(create_crop_item(crop, str(index // 2)))
        items += self.pipelines.distractor_crops[int(self.rng.integers(40)) :: 40]
        pipeline = self.pipelines.create_pipeline(items)
        for index, logo in enumerate(logos):
            page, quad = self._render_page(logo)
            truth = GroundTruth([Sign(str(index), quad, Label.POSITIVE, Source.SYNTHETIC_SIGN)], [])
            _add_candidates(
                examples, identify_logos(page, detect_layout(page), pipeline), truth, pipeline.gallery
            )

    def _generate_designs(self) -> dict[str, SignDesign]:
        """Return designs by brand. Some brands are numbers, so that their text must come from their crops."""
        designs = {}
        for index in range(SYNTHETIC_BRAND_COUNT):
            design = self.brand_generator.generate_design()
            is_numbered = self.assets.sample_bool(0.3) or not design.name
            designs[f"{index:02d}" if is_numbered else design.name] = design
        return designs

    def _create_items(self, brand: str, design: SignDesign) -> list[Item]:
        """Return the items that enroll `design` as `brand`: a name, an emblem and a name, or 1 to 4 crops."""
        assets = self.assets
        if design.words and assets.sample_bool(0.22):
            return [_create_name_item(brand, design.name)]
        if design.words and design.emblem and assets.sample_bool(0.4):  # as from an icon set
            emblem_crop = self._render_crop(replace(design, words=(), distortion_seed=0))
            return [create_crop_item(emblem_crop, brand), _create_name_item(brand, design.name)]
        crop_count = assets.choose_item([1, 1, 1, 1, 2, 4])
        return [create_crop_item(self._render_crop(design), brand) for _ in range(crop_count)]

    def _create_distractor_names(self, enrolled_names: list[str]) -> list[Item]:
        """Return up to 3,000 name items that differ from `enrolled_names`, and often none."""
        name_count = self.assets.choose_item([0, 0, 300, 3000, 3000])
        names = dict.fromkeys(" ".join(self.brand_generator.sample_name()) for _ in range(name_count))
        used_texts = set(map(normalize_text, enrolled_names))
        return [
            _create_name_item(DISTRACTOR_NAME_PREFIX + name, name)
            for name in names
            if normalize_text(name) not in used_texts
        ]

    def _create_real_brand_items(self, photos: list[Photo]) -> dict[str, Item]:
        """Return items by brand for words of `photos`: a crop from a frame not in `photos`, or the name."""
        assets, rng = self.assets, self.rng
        distinct_texts = {
            normalize_text(word.text)
            for photo in photos
            for word in photo.words
            if word.text and word.text.isalpha()
        }
        texts = [text for text in rng.permutation(sorted(distinct_texts)).tolist() if len(text) > 2]
        photo_ids = set(map(id, photos))
        mall_frames = assets.mall_photos + assets.held_out_photos
        other_photos = [photo for photo in mall_frames if id(photo) not in photo_ids]
        occurrences: dict[str, tuple[Photo, Word]] = {}
        for index in rng.permutation(len(other_photos)):
            for word in other_photos[index].words:
                if word.text and word.is_horizontal and quads.compute_size(word.quad)[1] > 18:
                    occurrences[normalize_text(word.text)] = other_photos[index], word
        # Prefer the words for which there is a crop.
        texts.sort(key=lambda text: text not in occurrences or assets.sample_bool(0.3))
        items = {}
        for text in texts[:REAL_BRAND_COUNT]:
            if text in occurrences and assets.sample_bool(0.75):
                photo, word = occurrences[text]
                crop = crop_to_bounds(photo.pixels, quads.expand_quad(word.quad, 0.04, 0.12))
                items[text] = create_crop_item(crop, text)
            else:
                items[text] = _create_name_item(text, text)
        return items

    def _render_crop(self, design: SignDesign) -> Image:
        """Return an enrollment crop of a variant of `design`, with a tight or a loose margin."""
        assets, rng, variant = self.assets, self.rng, self.brand_generator.generate_variant(design)
        scene, artwork = compositing.sample_background(assets, (480, 320)), variant.render_logo().artwork
        scale = assets.sample_log_uniform(45, 170) / np.sqrt(np.prod(artwork.size))
        scale = min(scale, 440 / max(artwork.size))
        yaw, pitch, roll = np.clip(rng.normal(0, 22), -50, 50), rng.uniform(0, 25), rng.normal(0, 4)
        homography = compute_sign_homography(artwork, np.array([240, 160]), scale, yaw, pitch, roll)
        compositing.composite_sign(assets, scene, artwork, homography, variant.sign_style, 0.08)
        quad = quads.project_points(homography, quads.get_image_quad(artwork.pixels))
        quad = quads.expand_quad(quad, *assets.choose_item([(0.03, 0.1), (0.15, 0.4)]))
        return crop_to_bounds(compositing.degrade_image(assets, scene, rng.uniform(0.1, 0.8)), quad)

    def _render_page(self, logo_pixels: Array) -> tuple[Image, Quad]:
        """Return a scanned letter with the BGRA logo `logo_pixels`, and the logo's quad."""
        density = warps.to_gray(logo_pixels[..., :3]) // 2 + 128
        mask = cv2.multiply(logo_pixels[..., 3], density, scale=1 / 255)
        mask = warps.resize_image(mask, self.assets.sample_log_uniform(70, 260) / max(mask.shape))
        page, logo_box = pages.generate_page(self.rng, mask)
        assert logo_box is not None
        return warps.to_bgr(pages.simulate_scan(page, self.rng)), quads.make_rectangle(*logo_box)

    def _render_background(self, photo: Photo | None) -> tuple[Image, list[Word]]:
        """Return the warped `photo` and its words, or for None a cluttered facade or texture and no words."""
        assets, rng = self.assets, self.rng
        if photo:
            size = photo.pixels.shape[1::-1]
            center, rotation = np.array(size) / 2, quads.make_rotation(rng.normal(0, 5))
            similarity = rotation @ quads.make_scaling(assets.sample_log_uniform(0.85, 1.3))
            transform = quads.make_translation(*center) @ similarity @ quads.make_translation(*-center)
            words = [Word(quads.project_points(transform, word.quad), word.text) for word in photo.words]
            return warps.warp_image(photo.pixels, transform, size, cv2.BORDER_CONSTANT), words
        facade = assets.choose_item(assets.facade_photos)
        transform = assets.sample_crop_transform(facade, FRAME_SIZE)
        if assets.sample_bool(0.12):
            scene = assets.generate_texture(FRAME_SIZE)
        else:
            scene = warps.warp_image(facade.pixels, transform, FRAME_SIZE, cv2.BORDER_REFLECT)
        assets.draw_clutter(scene, rng.integers(0, 4))
        return scene, []

    def _render_frame(
        self, designs: dict[str, SignDesign], photo: Photo | None, real_brands: set[str]
    ) -> tuple[Image, GroundTruth]:
        """Return a frame with 4 signs on the mall frame `photo`, or 8 on a facade, and its ground truth."""
        assets, rng = self.assets, self.rng
        scene, words = self._render_background(photo)
        signs = [
            Sign(normalize_text(word.text), word.quad, Label.POSITIVE, Source.REAL_WORD)
            for word in words
            if word.text and normalize_text(word.text) in real_brands
        ]
        positions = rng.permutation(SIGN_POSITIONS)[: 4 if photo else len(SIGN_POSITIONS)]
        for position in positions + rng.normal(0, (0.05, 0.015), positions.shape):
            brand = assets.choose_item(list(designs))
            design, label, source, has_enrolled_design = self._sample_sign_design(designs[brand])
            quad = self._draw_sign(scene, design, np.multiply(position, scene.shape[1::-1]), source)
            covered_quad = quads.expand_quad(quad, 0.05, 0.2)
            for index, sign in enumerate(signs):
                if compute_overlap(sign.quad, covered_quad) > 0.15:
                    signs[index] = replace(sign, label=Label.IGNORED)
            visible_area = compute_intersection_area(quad, quads.get_image_quad(scene))
            if label == Label.POSITIVE and visible_area < 0.6 * quads.compute_area(quad):
                label = Label.IGNORED
            signs.append(Sign(brand, quad, label, source, has_enrolled_design))
            words.append(Word(quad, design.name))
        severity = rng.uniform(0.1, 0.5) if photo else rng.uniform(0.2, 1.0)
        return compositing.degrade_image(assets, scene, severity), GroundTruth(signs, words)

    def _sample_sign_design(self, design: SignDesign) -> tuple[SignDesign, Label, Source, bool]:
        """Return a positive or negative sign for `design`, with the last three fields of its `Sign`."""
        generator, selector = self.brand_generator, self.rng.random()
        if selector < 0.5:
            positive, has_enrolled_design = generator.generate_positive(design)
            return positive, Label.POSITIVE, Source.SYNTHETIC_SIGN, has_enrolled_design
        if design.is_common_word and selector < 0.85:
            return generator.generate_generic_usage(design), Label.NEGATIVE, Source.HARD_NEGATIVE, False
        if design.words and selector < 0.55:
            return generator.generate_paragraph(design), Label.NEGATIVE, Source.HARD_NEGATIVE, False
        if design.words and selector < 0.8:
            lookalike = generator.generate_lookalike(design)
            if normalize_text(lookalike.name) != normalize_text(design.name):
                return lookalike, Label.NEGATIVE, Source.HARD_NEGATIVE, False
        return generator.generate_design(), Label.NEGATIVE, Source.INCIDENTAL, False

    def _draw_sign(self, scene: Image, design: SignDesign, center: Array, source: Source) -> Quad:
        """Draw `design` on `scene` at `center`, sometimes partly occluded. Return its quad."""
        assets, rng, logo = self.assets, self.rng, design.render_logo()
        artwork = logo.artwork
        if design.words:
            scale = assets.sample_log_uniform(9, 44) / 32
        else:
            scale = assets.sample_log_uniform(22, 130) / np.sqrt(np.prod(artwork.size))
        scale = min(scale, 290 / max(artwork.size), 115 / min(artwork.size))
        yaw, pitch, roll = np.clip(rng.normal(0, 30), -60, 60), rng.uniform(0, 25), rng.normal(0, 5)
        homography = compute_sign_homography(artwork, center, scale, yaw, pitch, roll)
        if assets.sample_bool(0.25):
            homography = sample_sign_homography(assets, logo, center, min(scale, 170 / max(artwork.size)))
        board_margins = tuple(np.minimum(design.sign_style.board_margins, (0.6, 0.3)))
        style = replace(design.sign_style, board_margins=board_margins)
        compositing.composite_sign(assets, scene, artwork, homography, style, 0.1 if design.words else 0.25)
        quad = quads.project_points(homography, quads.get_image_quad(artwork.pixels))
        if assets.sample_bool(0.14 if source == Source.SYNTHETIC_SIGN else 0.03):
            region = crop_to_bounds(scene, quad)
            if min(region.shape[:2]) > 4:
                compositing.draw_occluder(assets, region)
        return quad


def _add_candidates(
    examples: RoundExamples, candidates: Iterable[Candidate], truth: GroundTruth, gallery: Gallery
) -> None:
    """Label the `candidates` of `gallery` against `truth`, and add those that are not ignored."""
    for candidate in candidates:
        brand, features = gallery.brands[candidate.brand_index], candidate.features
        assert features is not None  # None only for the papers' methods, which have no scorer
        label, source = label_candidate(brand, candidate.quad, truth)
        if source == Source.REAL_WORD and label == Label.POSITIVE and features.has_text_match:
            features = mark_name_as_rare(features, brand)
            if features.block_context_characters + features.line_context_characters > np.log(60):
                label = Label.IGNORED  # the word is part of running text
        examples.add_candidate(replace(candidate, features=features), label, source)


def _add_comparison(examples: RoundExamples, comparison: Comparison, brand: str, truth: GroundTruth) -> None:
    """Label `comparison`, made with a crop of `brand`, against `truth`. Add it unless it is ambiguous."""
    quad = comparison.quad
    signs = [sign for sign in truth.signs if sign.brand == brand and compute_overlap(sign.quad, quad) > 0.1]
    if any(
        sign.has_enrolled_design and sign.label == Label.POSITIVE and compute_iou(sign.quad, quad) > 0.4
        for sign in signs
    ):
        examples.comparisons.append(ComparisonExample(comparison.measurements, Label.POSITIVE))
        return
    label, _ = label_candidate(brand, quad, truth)
    if label == Label.NEGATIVE and all(sign.source != Source.REAL_WORD for sign in signs):
        examples.comparisons.append(ComparisonExample(comparison.measurements, Label.NEGATIVE))


def label_candidate(brand: str, quad: Quad, truth: GroundTruth) -> tuple[Label, Source]:
    """Return the label of a candidate of `brand` at `quad`, and what lies under it, according to `truth`."""
    brand_signs = [sign for sign in truth.signs if sign.brand == brand]
    best_sign = max(brand_signs, key=lambda sign: compute_overlap(sign.quad, quad), default=None)
    if best_sign and (overlap := compute_overlap(best_sign.quad, quad)) > 0.1:
        is_localized = (
            overlap > 0.55 and 0.12 < quads.compute_area(quad) / quads.compute_area(best_sign.quad) < 4
        )
        if best_sign.label == Label.POSITIVE and not is_localized:
            return Label.IGNORED, best_sign.source
        return best_sign.label, best_sign.source
    texts = [word.text or "" for word in truth.words if compute_overlap(word.quad, quad) > 0.3]
    name = brand.removeprefix(DISTRACTOR_NAME_PREFIX)
    is_on_synthetic_sign = any(
        sign.source != Source.REAL_WORD and compute_overlap(sign.quad, quad) > 0.3 for sign in truth.signs
    )
    if is_on_synthetic_sign and normalize_text(name) in map(normalize_text, texts):
        is_ambiguous = True  # two synthetic shops have the same name by coincidence
    elif name != brand:  # a distractor name that does occur here is a negative only if it is a common word
        occurs_here = normalize_text(name) in normalize_text("".join(texts))
        is_ambiguous = occurs_here and compute_text_surprisal(name)[1] < 1
    else:  # a real word that is enrolled as a brand may recur in untranscribed or in synthetic text
        is_real_word = brand.isalpha() and brand == normalize_text(brand)
        is_ambiguous = is_real_word and any(not text or brand in normalize_text(text) for text in texts)
    return Label.IGNORED if is_ambiguous else Label.NEGATIVE, Source.INCIDENTAL


def _create_name_item(brand: str, text: str) -> Item:
    return Item("name", brand, "", text=text)
