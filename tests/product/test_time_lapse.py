"""A time lapse is searched and tracked by capture time, and reported in playback time."""

from datetime import UTC, datetime

import pytest

import storefront
from tests import scenes


def test_time_lapse_gives_the_sightings_of_the_real_time_video(recognizer, tmp_path):
    frames = list(
        scenes.render_pan(list(map(scenes.make_shop, ("Velomar", "STRANGER", "BRIXTON"))), 8, fps=1)
    )
    results = []
    for factor in (1, 25):
        timed_frames = [(image, time / factor) for image, time in frames]
        path = scenes.write_video(tmp_path / "a.mp4", timed_frames, creation_time="2026-05-04T12:00:00Z")
        steps = list(storefront.run(path, recognizer, geotagger=storefront.Geotagger(time_lapse=factor)))
        assert [step.record.time * factor for step in steps[:-1]] == pytest.approx(range(8))
        sightings = [sighting for step in steps for sighting in step.sightings]
        for sighting in sightings:
            capture_time = sighting.time_of_day - datetime(2026, 5, 4, 12, tzinfo=UTC)
            assert capture_time.total_seconds() == pytest.approx(sighting.start * factor)
        search_count = sum(step.pipeline_result is not None for step in steps)
        results.append((search_count, [sighting.brand for sighting in sightings]))
    assert results[0] == results[1] == (8, ["Velomar", "BRIXTON"])
