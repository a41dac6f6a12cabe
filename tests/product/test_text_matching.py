"""Which sign texts match which enrolled names."""

import cv2
import numpy as np
import pytest

import storefront
from storefront.synthetic import artwork
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop
from tests.scenes import (
    TYPEFACE,
    list_brands,
    make_emblem_shop,
    make_shop,
    render_frame,
    require_chinese_font,
    write_logos,
)

STYLE = SignStyle((250, 250, 250), board_color=(90, 30, 10))
NAMES = [
    *("Pharmaca", "Margaritas Mexican Restaurant", "Quillon's PlayPlace", "Shop 123", "Bakeri"),
    *("CU", "BP", "O2", "M&S", "Co-op", "Velomar Coffee"),
    *("Marlow & Finch", "Harlow and Sons", "Roßner", "Löwenbräu", "Kırmızı Fırın"),
]


def build_name_recognizer(directory, names):
    (directory / "names.txt").write_text("\n".join(names), encoding="utf-8")
    storefront.build_db(directory / "names.txt", directory / "db")
    return storefront.Recognizer(directory / "db")


def render_sign(text, typeface=TYPEFACE):
    return render_frame(Shop(text, artwork.render_logo(text, typeface), STYLE))[0]


@pytest.fixture(scope="module", params=[0, 3000], ids=["short list", "long list"])
def name_recognizer(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    other_names = [artwork.generate_word(rng, 4) for _ in range(request.param)]
    return build_name_recognizer(tmp_path_factory.mktemp("names"), NAMES + other_names)


@pytest.mark.parametrize("text", ["PHARMACY", "MEXICAN RESTAURANT", "Quillon's", "Shop 1234", "BAKERY"])
def test_generic_or_different_text_matches_no_name(name_recognizer, text):
    assert name_recognizer.recognize(render_sign(text)) == []


@pytest.mark.parametrize("name", ["CU", "BP", "O2", "M&S", "Co-op", "Shop 123"])
def test_short_name_is_detected_on_a_clean_sign(name_recognizer, name):
    assert list_brands(name_recognizer.recognize(render_sign(name))) == [name]


@pytest.mark.parametrize(
    ("text", "expected_brand"),
    [
        ("MARLOW AND FINCH", "Marlow & Finch"),
        ("HARLOW & SONS", "Harlow and Sons"),
        ("ROSSNER", "Roßner"),
        ("LOEWENBRAEU", "Löwenbräu"),
        ("KIRMIZI FIRIN", "Kırmızı Fırın"),
    ],
)
def test_spelling_variant_matches(name_recognizer, text, expected_brand):
    assert list_brands(name_recognizer.recognize(render_sign(text))) == [expected_brand]


def test_name_cropped_by_the_frame_matches(name_recognizer):
    shop = Shop("", artwork.render_logo("VELOMAR COFFEE", TYPEFACE), STYLE)
    image, ((x1, _, x2, _),) = render_frame(shop)
    assert list_brands(name_recognizer.recognize(image[:, : int(0.22 * x1 + 0.78 * x2)])) == [
        "Velomar Coffee"
    ]


@pytest.mark.parametrize(("degrees", "side"), [(120, 1), (180, 1), (150, -1)])
def test_name_on_an_arc_is_detected(name_recognizer, degrees, side):
    """`side` is 1 for the top of a circle, and -1 for its bottom."""
    text_mask = np.ascontiguousarray(artwork.render_text("VELOMAR COFFEE", TYPEFACE).pixels[..., 3])
    height, width = text_mask.shape
    radius = width / np.radians(degrees)
    y, x = np.indices((2 * int(radius + height),) * 2, np.float32) - int(radius + height)
    source = width / 2 + radius * np.arctan2(x, -side * y), height / 2 - side * (np.hypot(x, y) - radius)
    arc = artwork.from_mask(cv2.remap(text_mask, *np.float32(source), cv2.INTER_LINEAR))
    image, _ = render_frame(Shop("", arc, STYLE))
    assert list_brands(name_recognizer.recognize(image)) == ["Velomar Coffee"]


@pytest.mark.parametrize("name", ["すき家", "麥當勞", "ファミリーマート"])
def test_japanese_and_traditional_chinese_names_are_detected(tmp_path, name):
    image = render_sign(name, Typeface(require_chinese_font()))
    assert list_brands(build_name_recognizer(tmp_path, [name]).recognize(image)) == [name]


def test_brands_that_share_a_spelling_are_reported_as_alternatives(tmp_path):
    (tmp_path / "names.csv").write_text("name,text\nAardvark Fuel,Velomar\nVelomar,\n")
    storefront.build_db(tmp_path / "names.csv", tmp_path / "db")
    (detection,) = storefront.Recognizer(tmp_path / "db").recognize(render_sign("VELOMAR"))
    assert (detection.brand, detection.alternatives) == ("Velomar", ("Aardvark Fuel",))


@pytest.mark.parametrize(
    ("directory_name", "brand_yaml", "is_matched"),
    [("Velomar", "", True), ("Velomar", "text: []", False), ("logo1", "", False), ("IMG_2041", "", False)],
)
def test_directory_name_is_matched_as_text(tmp_path, directory_name, brand_yaml, is_matched):
    logos = write_logos(tmp_path / "logos", [make_emblem_shop(1)], 1)
    brand_directory = (logos / "mark1").rename(logos / directory_name)
    (brand_directory / "brand.yaml").write_text(brand_yaml)
    storefront.build_db(logos, tmp_path / "db")
    detections = storefront.Recognizer(tmp_path / "db").recognize(render_sign(directory_name))
    assert list_brands(detections) == ([directory_name] if is_matched else [])


def test_stored_settings_with_removed_keys_are_migrated(tmp_path):
    (config := tmp_path / "config.yaml").write_text("lettering: {read: 80, second_reading: true}")
    storefront.build_db(
        write_logos(tmp_path / "logos", [make_shop("Velomar")], 1), tmp_path / "db", config=config
    )
    assert storefront.Recognizer(tmp_path / "db").settings.ocr.ppocr_character_budget == 80
