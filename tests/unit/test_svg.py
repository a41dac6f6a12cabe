"""SVG rasterization through `read_image`."""

import base64
import struct
import zlib

import numpy as np
import pytest

import storefront
from storefront import StorefrontError, read_image
from tests import scenes

CIRCLE = '<circle cx="50" cy="25" r="15" fill="none" stroke="{}" stroke-width="6"/>'


def make_svg(body, attributes='viewBox="0 0 100 50"'):
    namespaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f"<svg {namespaces} {attributes}>{body}</svg>".encode()


def has_red(image):
    return bool((image[..., 2].astype(int) - image[..., 0] > 100).any())


@pytest.mark.parametrize("color", ["white", "black", "currentColor", "#ffe"])
@pytest.mark.parametrize("size", ['viewBox="0 0 100 50"', 'width="210mm" height="297mm"', ""])
def test_content_of_any_color_is_visible_and_fills_the_image(color, size):
    image = read_image(make_svg(CIRCLE.format(color), size))
    assert np.ptp(image) > 200 and min(image.shape[:2]) > 100 and abs(image.shape[0] - image.shape[1]) < 4


def test_equivalent_serializations_render_identically():
    reference = make_svg(CIRCLE.format("black"))
    for variant in (
        b'\xef\xbb\xbf<?xml version="1.0"?>\n<!DOCTYPE svg [<!ENTITY color "black">]>'
        + make_svg(CIRCLE.format("&color;")),
        ('<?xml version="1.0" encoding="UTF-16"?>' + reference.decode()).encode("utf-16"),
        f'\n<svg viewBox="0 0 100 50">{CIRCLE.format("black")}</svg>'.encode(),
        make_svg(f"<style>svg > circle {{ stroke: black }}</style>{CIRCLE.format('red')}"),
    ):
        assert np.array_equal(read_image(variant), read_image(reference))


def test_text_with_missing_font_uses_the_fallback_font():
    assert np.ptp(read_image(make_svg('<text y="30" font-family="No Such Font">Kappa</text>'))) > 200


def test_external_files_are_not_loaded(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    red_path = scenes.save_image(tmp_path / "red.png", np.full((9, 9, 3), (0, 0, 255), np.uint8))

    def make_image_element(url, attribute="href"):
        return f'<image width="20" height="20" {attribute}="{url}"/>{CIRCLE.format("black")}'

    def make_data_uri(data, subtype):
        return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"

    assert has_red(read_image(make_svg(make_image_element(make_data_uri(red_path.read_bytes(), "png")))))
    for body in (
        make_image_element(red_path),
        make_image_element("red.png", "xlink:href"),
        make_image_element(make_data_uri(make_svg(make_image_element(red_path)), "svg+xml")),
        f'<filter id="f"><feImage href="{red_path}"/></filter><rect width="9" height="9" filter="url(#f)"/>'
        + CIRCLE.format("black"),
    ):
        assert not has_red(read_image(make_svg(body)))
    assert "no other file or URL is loaded" in caplog.text


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (make_svg(""), "no visible content"),
        (b"<html><body/></html>", "not SVG"),
        (make_svg("<g>"), "mismatched tag"),
    ],
)
def test_invalid_file_error_contains_path_and_cause(tmp_path, data, expected_message):
    (path := tmp_path / "logo.svg").write_bytes(data)
    with pytest.raises(StorefrontError, match=rf"logo.svg: .*{expected_message}"):
        read_image(path)


def test_white_svg_logo_works_for_enrollment_and_search(tmp_path):
    shop = scenes.make_emblem_shop(1)
    rows, columns = np.nonzero(shop.artwork.pixels[..., 3] > 127)
    path_data = "".join(f"M{x} {y}h1v1h-1z" for x, y in zip(columns, rows, strict=True))
    (logo := tmp_path / "logos" / "Mark.svg").parent.mkdir()
    view_box = 'viewBox="0 0 {} {}"'.format(*shop.artwork.size)
    logo.write_bytes(make_svg(f'<path fill="#fff" d="{path_data}"/>', view_box))
    photo = scenes.save_image(tmp_path / "photo.png", scenes.render_frame(shop, text_height=32)[0])
    storefront.build_db(logo.parent, tmp_path / "db")
    assert scenes.list_brands(storefront.Recognizer(tmp_path / "db").recognize(photo)) == ["Mark"]
    storefront.build_index(photo, tmp_path / "index")
    assert [hit.match for hit in storefront.Searcher(tmp_path / "index").search(logo)] == [True]


def make_square(attributes):
    return f'<rect width="100" height="50" {attributes}/>'


def read_center_color(body):
    image = read_image(make_svg(make_square('fill="#fff"') + body))
    return image[len(image) // 2, image.shape[1] // 2, ::-1].tolist()


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("color(display-p3 0.11 0.22 0.46)", (17, 57, 122)),
        ("oklch(62.8% 0.2577 29.23deg)", (255, 0, 0)),
        ("oklab(0.452 -0.032 -0.312)", (0, 0, 255)),
        ("LAB(50 0 0)", (119, 119, 119)),
        ("hwb(120 0% 50%)", (0, 128, 0)),
        ("hsl(0.5turn 100% 50%)", (0, 255, 255)),
        ("rgb(255 none 0 / 50%)", (255, 127, 127)),
        ("RebeccaPurple", (102, 51, 153)),
        ("light-dark(red, blue)", (255, 0, 0)),
        ("color-mix(in srgb, red 25%, blue)", (64, 0, 191)),
        ("var(--missing, var(--unset, #123a7a))", (18, 58, 122)),
        ("url(#missing) oklch(1 0 0)", (255, 255, 255)),
    ],
)
def test_css_colors(color, expected):
    for body in (
        make_square(f'fill="{color}"'),
        make_square(f'style="fill:#0f0;fill:{color}"'),
        f"<style>.a {{ fill: {color} }}</style>{make_square("class='a' fill='#0f0'")}",
    ):
        assert read_center_color(body) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    "body",
    [
        "<style>:root { --a: blue } g { --a: 255 0 0 }</style><g>"
        + make_square('fill="rgb(var(--a))"')
        + "</g>",
        '<defs><g id="m">'
        + make_square('fill="var(--a, blue)"')
        + '</g></defs><use href="#m" style="--a:red"/>',
        '<g fill="red">' + make_square('fill="blue" style="--a:var(--a);fill:var(--a)"') + "</g>",
        make_square('style="fill:red;fill:unknown(1)"'),
        "<style>rect { fill: red !important } @media print { rect { fill: blue !important } }</style>"
        + make_square('style="fill:blue"'),
        make_square('color="lch(54.3 106.8 40.9)" fill="currentcolor"'),
        '<linearGradient id="g"><stop style="stop-color:var(--a,red)"/></linearGradient>'
        + make_square('fill="url(#g)"'),
        "<g>" * 300 + make_square('fill="red"') + "</g>" * 300,
    ],
    ids=["inherited", "use", "cycle", "fallback", "important", "currentcolor", "gradient", "nested"],
)
def test_cascade_gives_red(body):
    assert read_center_color(body) == pytest.approx([255, 0, 0], abs=2)


def test_unreadable_color_is_reported(caplog):
    read_center_color(make_square('fill="unknown(1)"'))
    assert "unreadable color unknown(1)" in caplog.text


def test_undeclared_prefixes_are_accepted():
    body = f'<defs><g id="m" sketch:type="x">{CIRCLE.format("red")}</g></defs><use xlink:href="#m"/>'
    assert has_red(read_image(f'<svg viewBox="0 0 100 50">{body}</svg>'.encode()))


def make_embedded_image(data, subtype):
    return (
        f'<image width="9" height="9" href="data:image/{subtype};base64,{base64.b64encode(data).decode()}"/>'
    )


def make_png_header(side):
    def make_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + make_chunk(header) + make_chunk(b"IDAT")


LARGE_IMAGE = make_embedded_image(make_png_header(30_000), "png")
USE_BOMB = "".join(f'<g id="{level}">' + f'<use href="#{level + 1}"/>' * 10 + "</g>" for level in range(12))


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("<g>" * 50_000 + "</g>" * 50_000, "nested deeper than the limit"),
        (USE_BOMB + make_square('id="12"'), "limit"),
        (LARGE_IMAGE, "limit of 250 megapixels"),
        (make_embedded_image(make_svg(LARGE_IMAGE), "svg+xml"), "limit of 250 megapixels"),
    ],
    ids=["nesting", "use", "image", "nested image"],
)
def test_document_past_a_limit_is_refused(body, expected_message):
    with pytest.raises(StorefrontError, match=f"logo.svg: .*{expected_message}"):
        read_image(make_svg(body), "logo.svg")
    assert has_red(read_image(make_svg(CIRCLE.format("red"))))
