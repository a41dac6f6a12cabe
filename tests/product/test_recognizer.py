"""`Recognizer`: its inputs, its outputs, thread safety and the scorer's model file."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import storefront
from storefront.recognition import scorer
from storefront.recognition.candidate_features import FEATURE_NAMES, CandidateFeatures
from storefront.runtime import models
from storefront.synthetic import pages
from tests.scenes import (
    BRAND_NAMES,
    compute_box_iou,
    list_brands,
    make_shop,
    render_frame,
    restyle_shop,
    save_image,
)


def test_detects_multiple_brands_including_a_color_inverted_duplicate(recognizer):
    shop = make_shop("BRIXTON")
    inverted_shop = restyle_shop(
        shop, foreground_color=shop.style.board_color, board_color=shop.style.foreground_color
    )
    image, boxes = render_frame(make_shop("Velomar"), shop, inverted_shop)
    detections = sorted(recognizer.recognize(image), key=lambda detection: detection.box[1])
    assert [detection.brand for detection in detections] == ["Velomar", "BRIXTON", "BRIXTON"]
    assert all(
        compute_box_iou(detection.box, box) > 0.6 and detection.visible > 0.9
        for detection, box in zip(detections, boxes, strict=True)
    )


def test_large_photo_yields_full_size_coordinates(recognizer):
    image, (box,) = render_frame(make_shop("Tandoor"), size=(4032, 3024), text_height=110)
    (detection,) = recognizer.recognize(image)
    assert compute_box_iou(detection.box, box) > 0.6
    assert np.allclose(detection.quad[0], box[:2], atol=50)
    assert np.allclose(detection.quad[2], box[2:], atol=50)


def test_accepts_grayscale_arrays_strided_views_and_paths(recognizer, tmp_path):
    image, _ = render_frame(make_shop("QUILLON"))
    for source in (
        cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
        image[::1, 20:, ::-1],
        str(save_image(tmp_path / "é.png", image)),
    ):
        assert list_brands(recognizer.recognize(source)) == ["QUILLON"]


@pytest.mark.parametrize(
    "invalid_image", [None, np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), np.zeros(9, np.uint8)]
)
def test_invalid_image_raises_usage_error(recognizer, invalid_image):
    with pytest.raises(storefront.UsageError, match="Expected"):
        recognizer.recognize(invalid_image)


def test_concurrent_calls_match_single_threaded_results(db, recognizer):
    images = [render_frame(make_shop(name), seed=seed)[0] for seed, name in enumerate(BRAND_NAMES * 2)]
    single_threaded = storefront.Recognizer(db, threads=1)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(recognizer.recognize, images)) == list(map(single_threaded.recognize, images))


@pytest.mark.parametrize("preset", ["paper", "fast", "balanced", "accurate"])
def test_degenerate_images_yield_no_detections(db, preset):
    rng, recognizer = np.random.default_rng(0), storefront.Recognizer(db, preset=preset)
    rows, columns = np.indices((480, 640))
    bricks = np.where((rows % 14 < 2) | ((columns + rows // 14 * 16) % 32 < 2), 210, 90).astype(np.uint8)
    images = [bricks, np.zeros((480, 640), np.uint8)]
    for shape in ((480, 640), (1, 1), (1, 900), (900, 2), (60, 40000)):
        images.append(rng.integers(0, 256, shape, np.uint8))
    if preset != "paper":
        images.append(255 - pages.generate_page(rng, None)[0])
    assert [recognizer.recognize(image) for image in images] == [[]] * len(images)


def test_paper_preset_recognizes_each_brand(logos, tmp_path):
    storefront.build_db(logos, tmp_path / "paper.db", preset="paper")
    recognizer = storefront.Recognizer(tmp_path / "paper.db")
    assert len(recognizer.pipeline.gallery.forests) == 14
    assert recognizer.pipeline.gallery.descriptors.shape[1] == 16
    for name in BRAND_NAMES:
        image, (box,) = render_frame(make_shop(name), text_height=36)
        best_detection = recognizer.recognize(image)[0]
        assert best_detection.brand == name and compute_box_iou(best_detection.box, box) > 0.25


def test_score_model_stores_the_candidate_feature_names():
    assert models.load_arrays(scorer.MODEL_NAME)["feature_names"].tolist() == FEATURE_NAMES


@pytest.mark.parametrize(
    "stored_names, expected_message",
    [
        (FEATURE_NAMES[::-1], f"feature 0 is '{FEATURE_NAMES[-1]}' in the file and '{FEATURE_NAMES[0]}'"),
        (FEATURE_NAMES[:-1], f"is None in the file and '{FEATURE_NAMES[-1]}'"),
        ([*FEATURE_NAMES, "extra"], "is 'extra' in the file and None"),
        (None, "feature 0 is None in the file"),
    ],
    ids=["reordered", "missing_feature", "extra_feature", "no_names"],
)
def test_score_model_with_other_feature_names_is_rejected(monkeypatch, stored_names, expected_message):
    arrays = dict(models.load_arrays(scorer.MODEL_NAME))
    del arrays["feature_names"]
    if stored_names is not None:
        arrays["feature_names"] = np.array(stored_names)
    monkeypatch.setattr(models, "load_arrays", lambda name: arrays)
    scorer.check_feature_names.cache_clear()
    with pytest.raises(storefront.StorefrontError, match=rf"score\.npz.*{expected_message}"):
        scorer.compute_scores([CandidateFeatures()])
