"""Recognition under street conditions: arbitrary angles, common words, large databases and large photos."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import storefront
from storefront.geometry import quads
from storefront.synthetic import artwork, signs
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop
from tests.scenes import (
    BRAND_NAMES,
    HOOK_OUTLINE,
    TYPEFACE,
    compute_box_iou,
    list_brands,
    make_emblem_shop,
    make_shop,
    render_frame,
    restyle_shop,
    write_logos,
)

ROAD_SIGN_STYLE = SignStyle((250, 250, 250), board_color=(40, 110, 20))
BRAND_STYLE = SignStyle((30, 220, 250), board_color=(90, 30, 10))
BRAND_TYPEFACE = Typeface(weight=3, spacing=0.1, stretch=1.25, italic=0.22)


def build_recognizer(directory, shops, preset=None):
    storefront.build_db(write_logos(directory / "logos", shops, 1), directory / "db", preset)
    return storefront.Recognizer(directory / "db")


def detect_brands(recognizer, shop, **frame_options):
    """Return the brands that `recognizer` detects in a frame with the sign of `shop`."""
    image, _ = render_frame(shop, **frame_options)
    return list_brands(recognizer.recognize(image))


def make_branded_shop(text):
    return Shop(text, artwork.render_logo(text, BRAND_TYPEFACE), BRAND_STYLE)


def make_road_sign(text):
    return Shop(text, artwork.render_logo(text, Typeface(weight=1)), ROAD_SIGN_STYLE)


def make_hook_shop(mirrored=False):
    mask = cv2.fillPoly(np.zeros((140, 160), np.uint8), [HOOK_OUTLINE + 70], (255,), cv2.LINE_AA)
    return Shop("Hook", artwork.from_mask(cv2.flip(mask, 1) if mirrored else mask), ROAD_SIGN_STYLE)


@pytest.fixture(scope="module")
def common_word_recognizer(tmp_path_factory):
    shops = list(map(make_branded_shop, ["CHASE", "GAP", "Mobil", "Velomar"]))
    return build_recognizer(tmp_path_factory.mktemp("common_words"), shops)


@pytest.mark.parametrize("text", ["PURCHASE", "T-Mobile", "CHASE AVENUE", "MIND THE GAP"])
def test_common_words_in_context_yield_no_detections(common_word_recognizer, text):
    for seed in range(3):
        assert detect_brands(common_word_recognizer, make_road_sign(text), seed=seed) == []


def test_rare_name_or_brand_design_is_detected_among_other_words(common_word_recognizer):
    assert detect_brands(common_word_recognizer, make_road_sign("Velomar Service")) == ["Velomar"]
    assert detect_brands(common_word_recognizer, make_branded_shop("CHASE BANK")) == ["CHASE"]


def test_ring_emblem_does_not_match_the_character_o(tmp_path):
    ring_mask = cv2.circle(np.zeros((140, 140), np.uint8), (70, 70), 56, (255,), 20)
    ring_shop = Shop("Ring", artwork.from_mask(ring_mask), ROAD_SIGN_STYLE)
    recognizer = build_recognizer(tmp_path, [ring_shop])
    for text in ("BOOKS", "OPEN", "STUDIO"):
        assert (
            detect_brands(recognizer, replace(make_shop(text), style=ROAD_SIGN_STYLE), text_height=50) == []
        )
    assert detect_brands(recognizer, ring_shop) == ["Ring"]


@pytest.mark.parametrize("roll", [0, 50, 140, -110])
def test_thin_emblem_is_detected_at_any_rotation(tmp_path, roll):
    recognizer = build_recognizer(tmp_path, [make_hook_shop()])
    assert detect_brands(recognizer, make_hook_shop(), roll=roll) == ["Hook"]


def test_mirrored_emblem_is_detected(tmp_path):
    image, (box,) = render_frame(make_hook_shop(mirrored=True))
    (detection,) = build_recognizer(tmp_path, [make_hook_shop()]).recognize(image)
    assert detection.brand == "Hook" and compute_box_iou(detection.box, box) > 0.6
    assert not quads.is_degenerate(np.array(detection.quad))


@pytest.mark.parametrize("roll", [0, 8])
def test_brand_name_adjacent_to_its_emblem_is_not_penalized(tmp_path, roll):
    shop = replace(make_emblem_shop(3), name="Chase")
    (write_logos(tmp_path / "logos", [shop], 1) / "Chase" / "brand.yaml").write_text("text: Chase")
    storefront.build_db(tmp_path / "logos", tmp_path / "db")
    word = artwork.render_logo("CHASE", TYPEFACE)
    emblem = shop.artwork.scale_by(1.2 * word.size[1] / shop.artwork.size[1])
    logo = artwork.concatenate_artwork([word, emblem], False, 4)
    image, _ = render_frame(replace(shop, artwork=logo), text_height=40, roll=roll)
    recognizer = storefront.Recognizer(tmp_path / "db")
    assert list_brands(recognizer.recognize(image)) == ["Chase"]
    compared = [candidate for candidate in recognizer.examine(image).candidates if candidate.comparison]
    best_candidate = max(compared, key=lambda candidate: candidate.features.match_logit)
    assert best_candidate.features.line_overhang < 0.2


def test_row_of_rings_is_not_enrolled_as_a_name(tmp_path):
    shops = [replace(make_road_sign("OOOOOOO"), name="logo1"), make_road_sign("Velomar")]
    gallery = build_recognizer(tmp_path, shops).pipeline.gallery
    assert [name.text.lower() for name in gallery.metadata.names] == ["velomar"]


def test_only_photos_are_upscaled_for_emblems(tmp_path, recognizer):
    image, _ = render_frame()
    emblem_recognizer = build_recognizer(tmp_path, [make_hook_shop()])
    assert emblem_recognizer.examine(image).frame.scale > 1.5
    assert emblem_recognizer.examine(image, high_resolution=False).frame.scale == 1
    assert recognizer.examine(image).frame.scale == 1


@pytest.mark.parametrize("preset", ["fast", "balanced"])
@pytest.mark.parametrize("angles", [{"roll": 90}, {"roll": -90}, {"roll": 45}, {"yaw": 64, "pitch": 30}])
def test_signs_are_detected_at_any_angle(db, preset, angles):
    recognizer = storefront.Recognizer(db, preset=preset)
    correct_count = sum(
        detect_brands(recognizer, make_shop(name), **angles) == [name] for name in BRAND_NAMES
    )
    assert correct_count >= (3 if preset == "fast" else 5)


def test_outline_excludes_an_absent_emblem(recognizer):
    text_only_shop = replace(make_shop("Velomar"), artwork=artwork.render_logo("Velomar", TYPEFACE))
    image, (box,) = render_frame(text_only_shop)
    (detection,) = recognizer.recognize(image)
    assert detection.brand == "Velomar" and abs(detection.box[0] - box[0]) < 12


def test_wide_spacing_and_horizontal_compression_are_tolerated(recognizer):
    shop = make_shop("BRIXTON")
    spaced_shop = replace(shop, artwork=artwork.render_logo("BRIXTON", Typeface(weight=2, spacing=0.7)))
    assert detect_brands(recognizer, spaced_shop) == ["BRIXTON"]
    compressed_image = cv2.resize(render_frame(shop)[0], None, fx=0.55, fy=1)
    assert list_brands(recognizer.recognize(compressed_image)) == ["BRIXTON"]


def test_emblems_that_differ_only_in_color_are_distinguished(tmp_path):
    colors = {"red": (30, 30, 220), "green": (40, 150, 30)}
    shops = [
        replace(restyle_shop(make_emblem_shop(3), foreground_color=color), name=name)
        for name, color in colors.items()
    ]
    recognizer = build_recognizer(tmp_path, shops)
    assert [detect_brands(recognizer, shop, seed=3) for shop in shops] == [["red"], ["green"]]


def test_unrelated_brands_do_not_change_scores(logos, recognizer, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "names.txt").write_text("\n".join(artwork.generate_word(rng, 4) for _ in range(3000)))
    storefront.build_db([logos, tmp_path / "names.txt"], tmp_path / "db")
    large_recognizer = storefront.Recognizer(tmp_path / "db")
    for name in BRAND_NAMES:
        image = signs.apply_motion_blur(render_frame(make_shop(name), text_height=14)[0], 3)
        (expected,), (actual,) = recognizer.recognize(image), large_recognizer.recognize(image)
        assert actual.brand == name and actual.score == pytest.approx(expected.score, abs=0.01)


@pytest.mark.parametrize("preset, text_height", [("balanced", 24), ("accurate", 12)])
def test_small_text_is_detected_in_a_large_photo(db, preset, text_height):
    image, (box,) = render_frame(make_shop("BRIXTON"), text_height=text_height, size=(1200, 900))
    photo = cv2.copyMakeBorder(image, 1500, 1600, 2900, 1900, cv2.BORDER_CONSTANT, value=(150, 160, 170))
    (detection,) = storefront.Recognizer(db, preset=preset).recognize(photo)
    assert detection.brand == "BRIXTON"
    assert compute_box_iou(detection.box, np.add(box, (2900, 1500) * 2)) > 0.5


def test_search_regions_exclude_other_signs(db):
    image, (_, box) = render_frame(make_shop("BRIXTON"), make_shop("Tandoor"))
    (detection,) = storefront.Recognizer(db, regions=[(0.1, 0.5, 1, 1)]).recognize(image)
    assert detection.brand == "Tandoor" and compute_box_iou(detection.box, box) > 0.6
    with pytest.raises(storefront.UsageError, match="fractions from 0 to 1"):
        storefront.Recognizer(db, regions=[(0, 0, 640, 480)])


def test_directory_name_generates_proposals_if_its_crop_was_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("storefront.enrollment.gallery_builder.recognize_crop_text", lambda *arguments: [])
    recognizer = build_recognizer(tmp_path, [make_branded_shop("Velomar")])
    for shop in (make_branded_shop("Velomar"), make_road_sign("Velomar")):
        result = recognizer.examine(render_frame(shop)[0])
        assert "text" in {proposal.source for proposal in result.proposals}
        assert result.detections[0].score > 0.5
