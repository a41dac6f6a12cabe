"""The training photos, their labels and the sample generators."""

import shutil

import cv2
import numpy as np
import pytest

from storefront.geometry import overlaps, quads
from storefront.synthetic.artwork import Artwork
from tests.training.workspace import PHOTO_SIZE, PHOTO_TEXT, WORD_BOX, write_rows
from tools.training import compositing
from tools.training.assets import SIMPLIFIED_CHINESE, TrainingAssets, list_logo_files, read_rows
from tools.training.brands import BrandGenerator
from tools.training.logos import EMBLEM, LogoGenerator
from tools.training.real_photos import CurvedOutline, load_real_photos
from tools.training.splits import is_held_out


@pytest.fixture
def assets(workspace):
    options = workspace.parse_options()
    photos = load_real_photos(options, is_validation=False)
    return TrainingAssets(options, np.random.default_rng(0), photos.repeat_by_source())


def list_photo_names(real_photos):
    return {photo.path.name for photo in [*real_photos.photos, *(word.photo for word in real_photos.words)]}


def test_held_out_photos_are_only_in_the_validation_split(workspace):
    options = workspace.parse_options()
    training, validation = (list_photo_names(load_real_photos(options, flag)) for flag in (False, True))
    manifest_names = {row["image"] for row in read_rows(options.manifest)}
    assert training == {name for name in manifest_names if not is_held_out(name)}
    assert validation == (manifest_names - training) | {"held_out_mall-0000.webp", "held_out_mall-0001.webp"}


def test_unlabeled_photo_is_scaled_and_gets_pseudo_labels(workspace):
    photos = load_real_photos(workspace.parse_options(), is_validation=False)
    (word,) = (word for word in photos.words if word.photo.source == "shop" and word.text == PHOTO_TEXT)
    assert word.photo.pixels.shape[1::-1] == PHOTO_SIZE
    assert overlaps.compute_iou(word.quad, quads.make_rectangle(*WORD_BOX)) > 0.6


def test_pseudo_labels_continue_after_an_interruption(workspace, tmp_path):
    work_directory = shutil.copytree(workspace.directory / "work", tmp_path / "work")
    labels_path = work_directory / "pseudo-labels.jsonl"
    expected = labels_path.read_bytes()
    labels_path.write_bytes(expected[: expected.rindex(b'"lines"')])
    workspace.call_stage("pseudo_labels", "--work", work_directory)
    assert labels_path.read_bytes() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"origin": [None, None, "mall-lettering/3.png"]}, "is a held-out frame"),
        ({"origin": ["owner/other", "HEAD", "0.png"]}, "has no clone of"),
        ({"origin": ["owner/photos", "HEAD", "missing.png"]}, "Cannot read missing.png"),
        ({"image": "../outside.webp"}, "must be a file name"),
    ],
)
def test_invalid_manifest_row_is_refused(workspace, tmp_path, changes, message):
    manifest_path = tmp_path / "manifest.jsonl"
    write_rows(manifest_path, [read_rows(workspace.directory / "manifest.jsonl")[0] | changes])
    with pytest.raises(SystemExit, match=message):
        workspace.call_stage("extract_photos", "--manifest", manifest_path, "--work", tmp_path)
    assert not (tmp_path / "photos" / "labels.jsonl").exists()


def test_curved_word_is_straightened_into_its_quad():
    image, angles = np.zeros((300, 300), np.uint8), np.radians(np.linspace(200, 340, 9))
    cv2.ellipse(image, (150, 200), (100, 100), 0, 200, 340, 255, 20)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = CurvedOutline(110 * directions + (150, 200), 90 * directions + (150, 200))
    strip = outline.straighten_image(image)
    x1, y1, x2, y2 = np.rint(quads.compute_bounds(outline.compute_straightened_quad())).astype(int)
    assert strip[y1 + 2 : y2 - 2, x1:x2].min() > 200
    assert not strip[: y1 - 3, x1:x2].any() and not strip[y2 + 3 :, x1:x2].any()


def test_round_sign_labels_cover_its_text(assets):
    generator = LogoGenerator(assets)
    for _ in range(20):
        sign = generator.generate_round_sign()
        for quad, letter_count in zip(sign.artwork.lines, sign.letter_counts, strict=True):
            assert not quads.is_degenerate(quad)
            assert letter_count >= EMBLEM
        mask = np.zeros(sign.artwork.pixels.shape[:2], np.uint8)
        for quad in sign.artwork.lines:
            cv2.fillConvexPoly(mask, np.rint(quad).astype(np.int32), 1)
        assert sign.artwork.pixels[mask > 0, 3].mean() > 20


def test_cjk_text_has_only_characters_of_its_font(assets):
    generator, (font,) = LogoGenerator(assets), assets.cjk_fonts["korean"]
    assert set("".join(generator.sample_cjk_text(font) for _ in range(50))) == set("가나다")


def test_pictograms_exclude_brand_icons(assets):
    assert (len(assets.icons), len(assets.pictograms)) == (3, 2)


def test_perturbation_never_erases_thin_strokes(assets):
    pixels = np.zeros((64, 64, 4), np.uint8)
    pixels[8::16] = 255
    artwork = Artwork(pixels.copy())
    results = [compositing.perturb_artwork(assets, artwork) for _ in range(40)]
    assert all(result.pixels[..., 3].mean() > 0.5 * pixels[..., 3].mean() for result in results)
    assert {result is artwork for result in results} == {False, True}
    assert np.array_equal(artwork.pixels, pixels)


def test_scorer_assets_do_not_need_the_manifest_photos(workspace, tmp_path):
    ignored = shutil.ignore_patterns("photos", "pseudo-labels.jsonl")
    work_directory = shutil.copytree(workspace.directory / "work", tmp_path / "work", ignore=ignored)
    options = workspace.parse_options("--work", work_directory)
    assets = TrainingAssets(options, np.random.default_rng(0))
    assert list(map(len, (assets.facade_photos, assets.mall_photos, assets.held_out_photos))) == [5, 3, 2]
    assert len(assets.flat_logos) == len(list_logo_files(options.data))
    generator = BrandGenerator(LogoGenerator(assets))
    # A brand's CJK name is in simplified Chinese, so its font must be too.
    assert {generator.generate_design().text_style.cjk_font.script for _ in range(20)} == {SIMPLIFIED_CHINESE}
