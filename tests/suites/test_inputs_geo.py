"""Positions from the drawn inputs and from a real GoPro recording."""

import pytest

import storefront
from storefront.geo.video_metadata import read_video_metadata
from tests.geo_data import to_meters


def run_case(directory, source_name, tmp_path):
    storefront.build_db(directory / "names.txt", tmp_path / "db")
    recognizer, geotagger = (
        storefront.Recognizer(tmp_path / "db"),
        storefront.Geotagger(directory / "track.gpx"),
    )
    return list(storefront.run(directory / source_name, recognizer, geotagger=geotagger))


@pytest.mark.parametrize("case", ["gpx_outlier", "gpx_prefix"])
def test_photo_is_located_on_track(data_directory, tmp_path, case):
    (step,) = run_case(data_directory / "inputs" / case, "photo.jpg", tmp_path)
    assert to_meters(step.record, (52, 0.1)) == pytest.approx([0, 107], abs=2)


def test_time_lapse_is_searched_and_located_by_capture_time(data_directory, tmp_path):
    steps = run_case(data_directory / "inputs/time_lapse", "video.mp4", tmp_path)
    first_record = next(step.record for step in steps if step.record and step.record.detections)
    assert to_meters(first_record, (52, 0.1)) == pytest.approx([0, 50], abs=6)


def test_real_gopro_video_has_route_and_fisheye_lens(data_directory):
    metadata = read_video_metadata(data_directory / "geo/gopro.mp4")
    assert (metadata.time_lapse, metadata.lens.projection) == (1, "fisheye")
    assert metadata.route.interpolate_fix(0).position == pytest.approx((33.12684, -117.32740), abs=1e-4)
