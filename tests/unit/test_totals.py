"""`Totals`: time in view and screen share, from synthetic steps."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Detection, Event, Record, Step, Totals


def make_detection(brand="A", sighting_id=1, width=10, text=None):
    """Return a detection that covers `width` percent of the image."""
    quad = ((0, 0), (width, 0), (width, 100), (0, 100))
    return Detection(brand, 0.9, (0, 0, width, 100), quad, id=sighting_id, text=text)


def make_frame(time, *detections, source="a.mp4"):
    return Step(Record(source=source, time=time, size=(100, 100), ms=0, detections=list(detections)))


def make_leave_step(brand="A", sighting_id=1, source="a.mp4", text=None, info=None):
    fields = {"time": 0, "score": 0.9, "box": (0, 0, 1, 1), "bearing": "left", "since": 0, "until": 0}
    event = Event(
        event="leave", id=sighting_id, source=source, brand=brand, text=text, info=info or {}, **fields
    )
    return Step(None, [event])


def compute_totals(*steps):
    totals = Totals()
    for step in steps:
        totals.add(step)
    return totals


@given(st.lists(st.integers(0, 2), min_size=2))
def test_only_frames_that_show_a_brand_count_and_each_counts_once(sign_counts):
    frames = [make_frame(index / 10, *[make_detection()] * count) for index, count in enumerate(sign_counts)]
    [(_, total)] = compute_totals(*frames, make_leave_step()).rank_brands()
    visible_counts = list(filter(None, sign_counts))
    assert total.screen_time == pytest.approx(len(visible_counts) / 10)
    assert total.mean_area_fraction == pytest.approx(0.1 * sum(visible_counts) / max(len(visible_counts), 1))


def test_screen_share_is_weighted_by_frame_duration():
    frames = [make_frame(0, make_detection(width=10)), make_frame(3, make_detection(width=50)), make_frame(4)]
    [(_, total)] = compute_totals(*frames, make_leave_step()).rank_brands()
    assert (total.screen_time, total.mean_area_fraction) == pytest.approx((4, 0.2))


def test_camera_outage_is_not_time_in_view():
    totals = compute_totals(
        make_frame(0, make_detection()),
        make_frame(0.5, make_detection()),
        make_leave_step(),
        make_frame(600, make_detection(sighting_id=None)),
        make_frame(1200),
    )
    assert totals.rank_brands()[0][1].screen_time == 2


def test_file_has_a_row_for_each_source_and_name(tmp_path):
    totals = compute_totals(
        make_frame(0, make_detection(), make_detection(None, 2, 20, "Masa1a")),
        make_frame(1, make_detection(None, 2, 20, "Masala")),
        make_leave_step(info={"floor": 2}),
        make_leave_step(None, 2, text="Masala"),
        make_frame(None, make_detection(sighting_id=None, width=30), source="b.jpg"),
    )
    totals.write(path := tmp_path / "totals.csv")
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines())) == [
        ["source", "brand", "sightings", "seconds", "screen_share", "text", "floor"],
        ["a.mp4", "A", "1", "1.0", "0.1", "", "2"],
        ["a.mp4", "", "1", "2.0", "0.2", "Masala", ""],
        ["b.jpg", "A", "1", "", "0.3", "", ""],
    ]
    Totals().write(path)
