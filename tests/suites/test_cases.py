"""Regression tests on real inputs."""

import pytest

import storefront
from storefront.io.video import read_video
from tools.benchmarks import metrics
from tools.benchmarks.suites import build_database


@pytest.mark.parametrize("name", ["CHASE-AVENUE", "PEDESTRIAN-SUBWAY", "PURCHASE", "T-Mobile"])
@pytest.mark.parametrize("preset", ["fast", "balanced", "accurate"])
def test_common_words_are_not_detected(data_directory, name, preset):
    recognizer = storefront.Recognizer(
        build_database(data_directory, "streetview/logos", preset=None), preset=preset
    )
    assert recognizer.recognize(data_directory / "cases" / f"{name}.jpg") == []


def test_two_frames_a_second_give_one_sighting_for_each_sign(data_directory):
    tracker = storefront.Tracker(
        storefront.Recognizer(build_database(data_directory, "street/logos", preset=None))
    )
    frames = (frame for frame in read_video(data_directory / "walk/walk.mp4") if frame.index % 15 == 0)
    events = [event.as_json() for frame in frames for event in tracker.update(frame.image, frame.time).events]
    results = metrics.score_events(data_directory / "walk", events)
    assert results["recall"] >= 0.95 and results["false_events"] == results["repeated_events"] == 0


@pytest.mark.parametrize(
    "brand, start, end", [("subway", 0, 6.3), ("starbucks", 12.5, 15), ("nfl", 11.8, 15)]
)
def test_sighting_is_tracked_only_while_visible(data_directory, brand, start, end):
    recognizer = storefront.Recognizer(build_database(data_directory, "clips/logos", preset=None))
    records = (step.record for step in storefront.run(data_directory / "clips" / f"{brand}.avi", recognizer))
    tracked = [
        (detection.brand, record.time)
        for record in filter(None, records)
        for detection in record.detections
        if detection.id
    ]
    assert {name for name, _ in tracked} == {brand}
    assert start - 0.5 <= tracked[0][1] and tracked[-1][1] <= end + 0.5
