"""Accuracy floors on synthetic signs. CI fails when accuracy falls below them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import storefront
from storefront.synthetic import artwork, pages, signs
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop
from tests.scenes import (
    BRAND_NAMES,
    TYPEFACE,
    list_brands,
    make_emblem_shop,
    make_lookalike_shop,
    make_shop,
    render_frame,
    require_chinese_font,
    save_image,
    write_logos,
)

SIMILAR_NAMES = ["PIONEER COFFEE", "AURORA BOOKS", "AURORA\nBOOKS", "COFFEE", "BRIXMOOR", "ZEPHYRINE CLUB"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A directory of 20 logos, and 80 `(brand, image)` samples. Each image also shows an unenrolled sign."""
    rng = np.random.default_rng(5)
    shops = [Shop.create_random(rng) for _ in range(40)]
    logo_directory = write_logos(tmp_path_factory.mktemp("accuracy") / "logos", shops[:20])
    samples = []
    for index in range(80):
        enrolled_shop, unenrolled_shop = shops[index % 20], shops[20 + index % 20]
        image, _ = render_frame(
            replace(enrolled_shop, style=SignStyle.create_random(rng)),
            replace(unenrolled_shop, style=SignStyle.create_random(rng)),
            seed=index,
            text_height=rng.uniform(12, 30),
            yaw=rng.uniform(-55, 55),
            pitch=rng.uniform(0, 25),
            roll=rng.normal(0, 5),
        )
        samples.append((enrolled_shop.name, image))
    return logo_directory, samples


@pytest.mark.parametrize("preset, min_recall", [("fast", 0.85), ("balanced", 0.95), ("accurate", 0.96)])
def test_recall_and_false_positive_count(dataset, preset, min_recall, tmp_path):
    logo_directory, samples = dataset
    storefront.build_db(logo_directory, tmp_path / "db", preset)
    recognizer = storefront.Recognizer(tmp_path / "db")
    results = [(expected, list_brands(recognizer.recognize(image))) for expected, image in samples]
    assert np.mean([expected in detected for expected, detected in results]) >= min_recall
    assert sum(len(detected) - (expected in detected) for expected, detected in results) <= 1


@pytest.mark.parametrize("name", SIMILAR_NAMES)
def test_similar_unenrolled_names_are_rejected(recognizer, name):
    shop = replace(make_shop(name), style=make_shop("AURORA COFFEE").style)
    for index in range(4):
        image, _ = render_frame(shop, seed=index, text_height=18 + 4 * index, yaw=10 * index)
        assert list_brands(recognizer.recognize(image)) == []


def test_similar_enrolled_names_are_distinguished(tmp_path):
    shops = list(map(make_shop, ["AURORA COFFEE", "PIONEER COFFEE", "AURORA BOOKS"]))
    storefront.build_db(write_logos(tmp_path / "logos", shops, 1), tmp_path / "db")
    recognizer = storefront.Recognizer(tmp_path / "db")
    for shop in shops:
        assert list_brands(recognizer.recognize(render_frame(shop)[0])) == [shop.name]


@pytest.mark.parametrize("start", [0, 1 / 3, 2 / 3])
@pytest.mark.parametrize("at_border", [False, True])
def test_sign_is_detected_with_one_third_occluded(recognizer, start, at_border):
    correct_count = 0
    for name in BRAND_NAMES:
        image, ((x1, _, x2, _),) = render_frame(make_shop(name))
        left, right = int(x1 + start * (x2 - x1)), int(x1 + (start + 1 / 3) * (x2 - x1))
        if at_border and start != 1 / 3:
            image = image[:, :left] if start > 0.5 else image[:, right:]
        else:
            image = cv2.rectangle(image, (left, 0), (right, 480), (70, 75, 80), -1)
        detections = recognizer.recognize(image)
        # The range is wide because an emblem holds a large fraction of its logo's cells.
        correct_count += list_brands(detections) == [name] and 0.35 < detections[0].visible < 0.88
    assert correct_count >= 5


def test_tagline_phone_number_and_paragraph_yield_no_detections(tmp_path):
    shop = make_shop("BRIXTON")
    small_lines = [
        artwork.render_text(text, TYPEFACE).scale_by(0.4) for text in ("FRESH EVERY MORNING", "020 7946 0123")
    ]
    tagline_shop = replace(shop, artwork=artwork.concatenate_artwork([shop.artwork, *small_lines], True, 12))
    storefront.build_db(write_logos(tmp_path / "logos", [tagline_shop]), tmp_path / "db")
    recognizer = storefront.Recognizer(tmp_path / "db")
    assert list_brands(recognizer.recognize(render_frame(shop)[0])) == ["BRIXTON"]

    other_logo = artwork.concatenate_artwork([make_shop("HALCYON").artwork, *small_lines], True, 12)
    for negative_artwork in (*small_lines, other_logo):
        image, _ = render_frame(replace(tagline_shop, artwork=negative_artwork), text_height=45)
        assert recognizer.recognize(image) == []

    paragraph = [
        "The council met on Monday to talk about",
        "the plans that BRIXTON has made for a",
        "second shop near the old railway bridge,",
        "and will vote on them later in the year.",
    ]
    page = np.zeros((480, 640), np.uint8)
    for index, line in enumerate(paragraph):
        pages.paste_mask(page, pages.render_text_line(line, Typeface(), 28), 40, 100 + 36 * index)
    assert recognizer.recognize(255 - page) == []


def test_same_word_in_another_design_scores_lower_and_can_be_suppressed(tmp_path):
    shops = genuine_shop, lookalike_shop = make_shop("Velomar"), make_lookalike_shop("Velomar")
    logos, db = write_logos(tmp_path / "logos", [genuine_shop]), tmp_path / "db"
    storefront.build_db(logos, db)
    (genuine,), (lookalike,) = (storefront.Recognizer(db).recognize(render_frame(shop)[0]) for shop in shops)
    assert genuine.score > lookalike.score

    save_image(logos / "_not" / "station.png", render_frame(lookalike_shop, seed=1)[0])
    storefront.build_db(logos, db)
    images = [render_frame(shop, seed=2, yaw=20)[0] for shop in shops]
    assert [list_brands(storefront.Recognizer(db).recognize(image)) for image in images] == [["Velomar"], []]


def test_emblems_with_few_corners_are_detected(tmp_path):
    shops = [make_emblem_shop(seed, 2) for seed in range(10)]
    storefront.build_db(write_logos(tmp_path / "logos", shops, 1), tmp_path / "db")
    recognizer = storefront.Recognizer(tmp_path / "db")
    correct_count = sum(
        list_brands(recognizer.recognize(render_frame(shop, yaw=25, text_height=32)[0])) == [shop.name]
        for shop in shops
    )
    assert correct_count >= 8


@pytest.mark.parametrize("text", ["GALAXO", "绝味麦当劳"])
@pytest.mark.parametrize("layout", ["line", "two lines", "stacked"])
def test_configured_text_is_recognized_in_any_layout(tmp_path, text, layout):
    typeface = TYPEFACE if text.isascii() else Typeface(require_chinese_font())
    logos = write_logos(tmp_path / "logos", [make_emblem_shop(1)], 1)
    (logos / "mark1" / "brand.yaml").write_text(f"text: {text}", encoding="utf-8")
    storefront.build_db(logos, tmp_path / "db")
    if layout == "stacked":
        logo = artwork.render_text(text, typeface, stacked=True)
    else:
        logo = artwork.render_logo(text if layout == "line" else f"{text[:3]}\n{text[3:]}", typeface)
    image, _ = render_frame(Shop("", logo, SignStyle()))
    assert list_brands(storefront.Recognizer(tmp_path / "db").recognize(image)) == ["mark1"]


def test_motion_blurred_and_small_signs_are_detected(recognizer):
    for name in BRAND_NAMES:
        blurred_image = signs.apply_motion_blur(render_frame(make_shop(name))[0], 7)
        large_image, _ = render_frame(make_shop(name), text_height=20, size=(1920, 1080))
        assert list_brands(recognizer.recognize(blurred_image)) == [name]
        assert list_brands(recognizer.recognize(large_image)) == [name]
