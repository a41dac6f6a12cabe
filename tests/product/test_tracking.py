"""`Tracker`: search scheduling, track ids and events."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Detection, Tracker
from storefront.geometry import quads
from storefront.records import round_box_and_quad
from storefront.tracking.motion import diagnose_image_quality
from storefront.tracking.sightings import TrackSet
from tests.scenes import compute_box_iou, list_brands, make_shop, render_frame, render_pan

BLANK_IMAGE = np.zeros((480, 640, 3), np.uint8)


def collect_events(recognizer, images):
    """Track `images` at 15 frames per second, and return `(event, id, brand)` for each event."""
    tracker = Tracker(recognizer)
    events = [
        event for index, image in enumerate(images) for event in tracker.update(image, index / 15).events
    ]
    return [(event.event, event.id, event.brand) for event in events + tracker.close()]


def make_detection(brand, score, left):
    quad = quads.make_rectangle(left, 100, left + 90, 130)
    return Detection(brand, score, *round_box_and_quad(quad, (640, 480)))


def test_sign_is_tracked_between_searches(recognizer):
    image, (box,) = render_frame(make_shop("BRIXTON"))
    tracker, search_count = Tracker(recognizer), 0
    for index in range(30):
        shift = 4 * index
        (detection,) = tracker.update(np.roll(image, shift, 1), index / 30).detections
        search_count += tracker.pipeline_result is not None
        assert compute_box_iou(detection.box, np.add(box, (shift, 0, shift, 0))) > 0.65
    assert search_count <= 5


def test_forward_motion_and_slow_pan_need_fewer_searches_than_fast_pan(recognizer):
    def count_searches(images):
        tracker, search_count = Tracker(recognizer), 0
        for index, image in enumerate(images):
            tracker.update(image, index / 15)
            search_count += tracker.pipeline_result is not None
        return search_count

    image, _ = render_frame()
    zooms = (cv2.getRotationMatrix2D((320, 240), 0, 1 + index / 200) for index in range(45))
    assert count_searches(cv2.warpAffine(image, zoom, (640, 480)) for zoom in zooms) == 8
    assert count_searches(np.roll(image, 8 * index, 1) for index in range(45)) == 8
    assert count_searches(np.roll(image, (17 * index, 40 * index), (0, 1)) for index in range(45)) == 15


def test_busy_flag_delays_searches_by_a_bounded_time(recognizer):
    image, _ = render_frame(make_shop("BRIXTON"))
    tracker, searched_indices = Tracker(recognizer), []
    for index in range(32):
        detections, _ = tracker.update(np.roll(image, 4 * index, 1), index / 15, busy=True)
        assert list_brands(detections) == ["BRIXTON"]
        if tracker.pipeline_result is not None:
            searched_indices.append(index)
    assert searched_indices == [0, 15, 30]


def test_camera_shake_and_occlusion_keep_one_track(recognizer):
    image, _ = render_frame(make_shop("Tandoor"))
    rng, images = np.random.default_rng(0), []
    for index in range(45):
        shaken = np.roll(image, rng.integers(-14, 14, 2), (0, 1))
        images.append(cv2.rectangle(shaken, (20 * index - 200, 0), (20 * index, 480), (60, 60, 60), -1))
    assert collect_events(recognizer, images) == [("enter", 1, "Tandoor"), ("leave", 1, "Tandoor")]


def test_scene_change_ends_one_track_and_starts_another(recognizer):
    first_image, _ = render_frame(make_shop("Tandoor"))
    second_image, _ = render_frame(make_shop("QUILLON"), seed=5)
    tracker = Tracker(recognizer)
    brands_by_frame = [
        list_brands(tracker.update(image, index / 15).detections)
        for index, image in enumerate([first_image] * 10 + [second_image] * 10)
    ]
    assert brands_by_frame[:10] == [["Tandoor"]] * 10
    assert not any("Tandoor" in brands for brands in brands_by_frame[10:])
    assert brands_by_frame[-1] == ["QUILLON"]


def test_two_signs_of_one_brand_get_two_ids(recognizer):
    image, _ = render_frame(make_shop("BRIXTON"), make_shop("BRIXTON"))
    events = collect_events(recognizer, [image] * 20)
    assert [event[:2] for event in events] == [("enter", 1), ("enter", 2), ("leave", 1), ("leave", 2)]


def test_static_scene_pauses_searches_and_keeps_its_track(recognizer):
    image, _ = render_frame(make_shop("BRIXTON"))
    rng, tracker = np.random.default_rng(0), Tracker(recognizer)
    search_count, events = 0, []
    for index in range(150):
        events += tracker.update(cv2.add(image, rng.integers(0, 6, image.shape, np.uint8)), index / 10).events
        search_count += tracker.pipeline_result is not None
    assert search_count <= 4 and [event.event for event in events] == ["enter"]


@pytest.mark.parametrize(
    "scores, expected_event_count",
    [([0.99], 1), ([0.55], 0), ([0.55] * 5, 1), ([0.55, 0, 0, 0] * 5, 0), ([0.3] * 50, 0)],
)
def test_track_is_confirmed_by_high_or_sustained_scores(scores, expected_event_count):
    track_set, events = TrackSet("", 0.5, 1.5, lambda brand: {}), []
    for index, score in enumerate(scores):
        detections = [make_detection("A", score, 0)] if score else []
        events += track_set.add_detections(detections, BLANK_IMAGE, index / 5)
    assert len(events) == expected_event_count


DETECTIONS = st.builds(make_detection, st.sampled_from("AB"), st.floats(0, 1), st.integers(0, 500))


@given(st.lists(st.lists(DETECTIONS, max_size=3), max_size=30))
def test_every_id_enters_once_and_then_leaves_once(detections_by_frame):
    track_set, events = TrackSet("", 0.5, 0.5, lambda brand: {}), []
    for index, detections in enumerate(detections_by_frame):
        events += track_set.add_detections(detections, BLANK_IMAGE, index / 5)
        events += track_set.expire_tracks(index / 5)
    events += track_set.expire_tracks(99, lambda track: True)
    assert not track_set.tracks
    for track_id in {event.id for event in events}:
        enter, leave = (event for event in events if event.id == track_id)
        assert (enter.event, leave.event, enter.brand) == ("enter", "leave", leave.brand)
        assert leave.since <= enter.time <= leave.until <= leave.time


def test_dark_and_blurred_images_are_diagnosed():
    image, _ = render_frame(make_shop("BRIXTON"))
    assert diagnose_image_quality(image) is None
    assert diagnose_image_quality(image // 8) == "dark"
    assert diagnose_image_quality(cv2.GaussianBlur(image, (0, 0), 4)) == "blurred"


@pytest.mark.parametrize("frame_step", [5, 8])
def test_low_frame_rate_gives_one_track_per_sign(recognizer, frame_step):
    names, tracker = ["BRIXTON", "Tandoor", "QUILLON", "ZEPHYRA"], Tracker(recognizer)
    timed_frames = list(render_pan(list(map(make_shop, names)), 6))[::frame_step]
    events = [event for image, time in timed_frames for event in tracker.update(image, time).events]
    assert [event.brand for event in events if event.event == "enter"] == names


def test_four_second_frame_interval_keeps_the_track(recognizer):
    tracker = Tracker(recognizer)
    images = [render_frame(make_shop("BRIXTON"), seed=seed)[0] for seed in range(4)] + [BLANK_IMAGE] * 2
    events = [
        event for index, image in enumerate(images) for event in tracker.update(image, 4 * index).events
    ]
    assert [(event.event, event.time) for event in events] == [("enter", 0), ("leave", 20)]


def test_frame_rotation_keeps_the_track(recognizer):
    image, _ = render_frame(make_shop("BRIXTON"))
    images = [image] * 10 + [np.ascontiguousarray(np.rot90(image))] * 30
    assert collect_events(recognizer, images) == [("enter", 1, "BRIXTON"), ("leave", 1, "BRIXTON")]


def test_detection_ends_when_its_sign_is_covered(recognizer):
    image, (box,) = render_frame(make_shop("BRIXTON"))
    x1, y1, x2, y2 = np.add(box, (-30, -30, 30, 30)).astype(int)
    covered_image = cv2.rectangle(image.copy(), (x1, y1), (x2, y2), (200, 60, 0), -1)
    tracker = Tracker(recognizer)
    detection_counts = [
        len(tracker.update(image if index < 8 else covered_image, index / 30).detections)
        for index in range(12)
    ]
    assert detection_counts == [1] * 8 + [0] * 4


def test_track_survives_three_seconds_of_glare(recognizer):
    image, _ = render_frame(make_shop("BRIXTON"))
    glare_images = [
        cv2.ellipse(image.copy(), (320 + index % 5, 240), (190, 70), 0, 0, 360, (255,) * 3, -1)
        for index in range(45)
    ]
    events = collect_events(recognizer, [image] * 10 + glare_images + [image] * 10)
    assert events == [("enter", 1, "BRIXTON"), ("leave", 1, "BRIXTON")]
