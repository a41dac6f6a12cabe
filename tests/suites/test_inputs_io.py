"""File formats, on the inputs of `data/inputs`."""

from pathlib import Path

import pytest

import storefront


@pytest.fixture
def run_case(data_directory, tmp_path):
    """A function that enrolls a case's brands and returns the sightings in one of its files."""

    def run_case(case, source, brands="names.txt", **options):
        directory = data_directory / "inputs" / case
        storefront.build_db(directory / brands, tmp_path / "db")
        steps = storefront.run(directory / source, storefront.Recognizer(tmp_path / "db"), **options)
        return [sighting for step in steps for sighting in step.sightings]

    return run_case


@pytest.mark.parametrize("case", ["svg_display_p3", "svg_inline_xlink", "svg_variables"])
def test_svg_logo_is_recognized(run_case, case):
    assert [sighting.brand for sighting in run_case(case, "photo.jpg", "logos")] == ["Velomar"]


def test_nested_svg_among_photos_does_not_end_the_run(run_case):
    errors = []
    (sighting,) = run_case("svg_nested", "photos", on_error=errors.append)
    assert sighting.source.endswith("b.jpg") and all("a.jpg" in str(error) for error in errors)


def test_hif_and_mpo_are_read(run_case):
    names = {Path(sighting.source).name for sighting in run_case("other_extensions", "photos")}
    assert names >= {"a.HIF", "b.mpo"}


@pytest.mark.parametrize(("case", "source"), [("interlaced_video", "video.ts"), ("time_lapse", "video.mp4")])
def test_video_gives_one_sighting(run_case, case, source):
    assert [sighting.brand for sighting in run_case(case, source)] == ["Velomar"]
