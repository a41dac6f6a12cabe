"""`Recognizer(unlisted=True)`, on photos and on video."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest

import storefront
from storefront.errors import UsageError
from storefront.recognition.pipeline import PipelineResult
from tests.scenes import compute_box_iou, make_shop, render_frame, render_pan


@pytest.fixture(scope="module")
def name_recognizer():
    return storefront.Recognizer(unlisted=True)


@pytest.fixture(scope="module")
def combined_recognizer(db):
    return storefront.Recognizer(db, unlisted=True)


def render_shop_front(*sign_rows, notices=()):
    """Return a shop front with `sign_rows` on its fascia, and the smaller `notices` in its window."""
    image = PIL.Image.new("RGB", (640, 480), (150, 140, 130))
    draw = PIL.ImageDraw.Draw(image)
    draw.rectangle((60, 50, 580, 210), (20, 70, 50))
    draw.rectangle((60, 230, 580, 470), (40, 45, 55))
    for rows, top, size in ((sign_rows, 100, 54), (notices, 290, 22)):
        font = PIL.ImageFont.load_default(size)
        for index, row in enumerate(rows):
            draw.text((320, top + index * (size + 8)), row, "white", font, "mm", stroke_width=size // 50)
    return image


def test_name_is_reported_without_a_database(name_recognizer):
    image = render_shop_front("Masala Zone", notices=("OPEN 9am - 5pm", "", "SALE 50% OFF"))
    (detection,) = name_recognizer.recognize(image)
    assert (detection.brand, detection.text, name_recognizer.brands) == (None, "Masala Zone", [])
    assert compute_box_iou(detection.box, (165, 75, 475, 125)) > 0.6


def test_name_on_two_rows_is_one_name(name_recognizer):
    detections = name_recognizer.recognize(render_shop_front("McCormack's", "Pharmacy"))
    assert [detection.text for detection in detections] == ["McCormack's Pharmacy"]


@pytest.mark.parametrize("text", ["PHARMACY", "OPEN 24 HOURS", "shutterstock", ""])
def test_generic_text_is_not_reported(name_recognizer, text):
    assert not name_recognizer.recognize(render_shop_front(text))


def test_name_outside_the_search_regions_is_not_reported():
    recognizer = storefront.Recognizer(unlisted=True, regions=[(0, 0.5, 1, 1)])
    assert not recognizer.recognize(render_shop_front("Masala Zone"))


def test_missing_database_and_disabled_ocr_are_refused():
    with pytest.raises(UsageError, match="unlisted=True"):
        storefront.Recognizer()
    with pytest.raises(UsageError, match="need OCR"):
        storefront.Recognizer(unlisted=True, preset="paper")


def test_brand_detections_are_unchanged_and_never_also_unlisted(recognizer, combined_recognizer):
    image, _ = render_frame(make_shop("Velomar"))
    (detection,) = recognizer.recognize(image)
    assert (detection.brand, detection.info) == ("Velomar", {"floor": 2})
    assert combined_recognizer.recognize(image) == [detection]
    assert type(recognizer.examine(image)) is PipelineResult


def test_each_shop_on_video_is_one_sighting(combined_recognizer):
    tracker, events = storefront.Tracker(combined_recognizer), []
    for image, time in render_pan(list(map(make_shop, ("MARZANO", "BRIXTON", "KUDZEK"))), 6):
        events += tracker.update(image, time).events
    leave_events = [event for event in events + tracker.close() if event.event == "leave"]
    assert [(event.brand, event.text and event.text.upper()) for event in leave_events] == [
        (None, "MARZANO"),
        ("BRIXTON", None),
        (None, "KUDZEK"),
    ]
    # The signs left the image before their events, which have the last box that was in view.
    assert all(np.subtract(event.box[2:], event.box[:2]).min() > 5 for event in leave_events)
