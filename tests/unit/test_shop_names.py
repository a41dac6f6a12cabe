"""The parts of `storefront.unlisted` and of its tracking that need no network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Detection
from storefront.detection.text_lines import TextLine
from storefront.geometry import quads
from storefront.ocr.text_recognizer import TOP_K, OcrResult
from storefront.records import round_box_and_quad
from storefront.tracking.sightings import TrackSet
from storefront.unlisted.candidates import build_candidates
from storefront.unlisted.features import FrameContext
from storefront.unlisted.readings import Reading, clean_text
from storefront.unlisted.shop_names import select_names
from storefront.unlisted.vocabulary import profile_text

IMAGE = np.zeros((480, 640, 3), np.uint8)


def make_reading(text, left, top, height=30):
    quad = quads.make_rectangle(left, top, left + 0.7 * height * max(len(text), 1), top + height)
    symbols = np.zeros((2 * len(text) + 1, TOP_K), np.int32)
    symbols[1::2, 0] = [ord(character) for character in text]
    line = TextLine(quad, 0.9, max(len(text), 1))
    return Reading.from_fast_result(IMAGE, OcrResult(line, symbols, np.ones(symbols.shape), 0.1, text))


def make_detection(text=None, score=0.9, left=200, brand=None):
    quad = quads.make_rectangle(left, 100, left + 150, 130)
    return Detection(brand, score, *round_box_and_quad(quad, (640, 480)), text=text)


def collect_events(detections_by_frame):
    track_set, events = TrackSet("", 0.5, 1.5, lambda brand: {}), []
    for index, detections in enumerate(detections_by_frame):
        events += track_set.add_detections(detections, IMAGE, index / 5)
        events += track_set.expire_tracks(index / 5)
    events += track_set.expire_tracks(99, lambda track: True)
    return [(event.event, event.id, event.label) for event in events]


@pytest.mark.parametrize(
    "text",
    [
        *(
            "PHARMACY",
            "HARMACY",
            "PHARMAGY",
            "P H A R M A C Y",
            "Coffee Shop",
            "Café & Bar",
            "Аптека",
            "大药房",
        ),
        *(
            "OPEN 24 HOURS",
            "Mon-Fri 9am-5pm",
            "SALE 50% OFF",
            "alamy stock photo",
            "shutterstck",
            "gettyimages",
        ),
    ],
)
def test_generic_text_is_no_name(text):
    assert profile_text(text).is_generic


@pytest.mark.parametrize(
    "text",
    [
        "Masala Zone",
        "Lloydspharmacy",
        "Baker's",
        "Alamo",
        "CITY PHARMACY",
        "惠民大药店",
        "Barbara",
        "Rostock",
        "Gettysburg",
        "CVSpharmacy",
    ],
)
def test_name_is_not_generic(text):
    assert not profile_text(text).is_generic


@pytest.mark.parametrize(
    "text, expected",
    [
        ("+CATENA+", "CATENA"),
        ("Café Kitsuné Tel: 020 7946 0123", "Café Kitsuné"),
        ("十 DUNKIN'", "DUNKIN'"),
        ("www.example.com", ""),
        ("Studio 54", "Studio 54"),
    ],
)
def test_symbols_and_contact_details_are_removed(text, expected):
    assert clean_text(text) == expected


def test_candidates_follow_the_reading_order_of_one_sign():
    readings = [
        make_reading("PHARMACY", 100, 140),
        make_reading("Hill", 230, 100),
        make_reading("Maple", 100, 100),
        make_reading("Zorba", 400, 400),
        make_reading("alamy", 100, 180),
    ]
    candidates = build_candidates(readings)
    texts = {candidate.text for candidate in candidates}
    assert texts == {
        *("Maple", "Hill", "Maple Hill", "Maple PHARMACY", "Hill PHARMACY", "Maple Hill PHARMACY", "Zorba")
    }
    scores = np.array([len(candidate.text) / 100 for candidate in candidates])
    assert [name.text for name in select_names(candidates, scores)] == ["Maple Hill PHARMACY", "Zorba"]


READINGS = st.builds(
    make_reading, st.text(max_size=12), st.integers(-20, 600), st.integers(-20, 460), st.integers(6, 120)
)


@given(st.lists(READINGS, max_size=5))
def test_features_are_finite_for_any_text(readings):
    candidates = build_candidates(readings)
    assert np.isfinite(FrameContext(readings, [], (640, 480)).compute_features(candidates)).all()


def test_text_is_settled_from_the_best_frames():
    truncated = [[make_detection(text, 0.99, left=485)] for text in ("Masa", "Masala Z")]
    complete = [[make_detection(text, left=400)] for text in ("Masala Zone", "Masala Zome", "Masala Zone")]
    assert collect_events(truncated + complete) == [("enter", 1, "Masala Zone"), ("leave", 1, "Masala Zone")]


def test_neighboring_shops_are_separate_sightings():
    frames = [[make_detection("Zorba", left=60), make_detection("Kudzek", left=300)]] * 3
    assert collect_events(frames)[:2] == [("enter", 1, "Zorba"), ("enter", 2, "Kudzek")]


def test_sign_of_a_tracked_brand_is_never_unlisted():
    frames = [[make_detection(brand="Velomar", score=0.99)]] + [[make_detection("Velomer", 0.99)]] * 5
    assert collect_events(frames) == [("enter", 1, "Velomar"), ("leave", 1, "Velomar")]


def test_unlisted_track_ends_when_its_sign_is_confirmed_as_a_brand():
    frames = [[make_detection("Velomer", 0.99)]] * 2 + [[make_detection(brand="Velomar", score=0.99)]]
    assert collect_events(frames)[1:3] == [("enter", 2, "Velomar"), ("leave", 1, "Velomer")]
