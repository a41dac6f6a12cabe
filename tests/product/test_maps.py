"""Maps and their comparison from a synthetic video, and recognition in panoramas."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

import storefront
from storefront.geo import geodesy
from storefront.geo.geojson import read_geojson
from storefront.geo.panoramas import is_equirectangular
from tests import geo_data, scenes
from tests.geo_data import ORIGIN, START_TIME, to_meters
from tests.scenes import list_brands, make_shop, read_json_lines

SHOPS = [("BRIXTON", -4, 16), ("Tandoor", 4, 26), ("BRIXTON", 4, 36)]  # brand, meters east, meters north


@pytest.fixture(scope="module")
def ride_arguments(tmp_path_factory):
    """The command-line arguments for a video and a GPX track of 8 s northward at 4 m/s."""
    directory = tmp_path_factory.mktemp("ride")
    signs = [(make_shop(name).render_crop(), east, north) for name, east, north in SHOPS]
    frames = [(geo_data.render_view(signs, (0, 0.4 * i), size=(800, 448)), i / 10) for i in range(80)]
    scenes.write_video(directory / "ride.mp4", frames, creation_time="2026-05-04T12:00:00Z")
    return [directory / "ride.mp4", "--gpx", geo_data.write_northbound_gpx(directory / "ride.gpx", speed=4)]


def test_run_writes_map_and_compare_reports_replacement(run_cli, db, ride_arguments, tmp_path):
    outputs = [f"--{name}={tmp_path / name}" for name in ("geojson", "jsonl", "events", "csv")]
    assert run_cli("run", *ride_arguments, "--db", db, *outputs).status == 0
    old_path, new_path, changes_path = tmp_path / "geojson", tmp_path / "new.geojson", tmp_path / "changes"
    shops = sorted(read_geojson(old_path).places, key=lambda shop: shop.lat)
    assert [shop.brand for shop in shops] == [name for name, *_ in SHOPS]
    expected_offsets = np.array([offset for _, *offset in SHOPS])
    assert np.array(list(map(to_meters, shops))) == pytest.approx(expected_offsets, abs=2)
    record, event = read_json_lines(tmp_path / "jsonl")[50], read_json_lines(tmp_path / "events")[0]
    assert to_meters(record) == pytest.approx([0, 20], abs=0.1)
    assert to_meters(event) == pytest.approx([0, 4 * event["until"]], abs=0.1)
    assert datetime.fromisoformat(event["time_of_day"]) == START_TIME + timedelta(seconds=event["time"])
    assert ",2026-05-04T12:00:0" in (tmp_path / "csv").read_text("utf-8")

    content = json.loads(old_path.read_bytes())
    feature = next(feature for feature in content["features"] if "Tandoor" in str(feature))
    feature["properties"]["brand"] = "Kappa"
    new_path.write_text(json.dumps(content))
    status, out, _ = run_cli("compare", old_path, new_path, "--jsonl", changes_path)
    expected = {
        "change": "replaced",
        "brand": "Kappa",
        "was": "Tandoor",
        "lat": shops[1].lat,
        "lon": shops[1].lon,
    }
    assert status == 0
    assert "was Tandoor" in out
    assert read_json_lines(changes_path) == [expected]
    assert run_cli("compare", old_path, new_path, "--jsonl", old_path).status == 2
    assert run_cli("compare", old_path, tmp_path / "absent", "--jsonl", changes_path).status == 1
    assert read_json_lines(changes_path) == [expected]


def test_smaller_database_gives_no_change_and_osm_file_has_shops(run_cli, db, db_copy, tmp_path):
    image, _ = scenes.render_frame(make_shop("BRIXTON"))
    photo = geo_data.write_photo(tmp_path / "a.jpg", image, ORIGIN)
    blank_photo = geo_data.write_photo(tmp_path / "b.jpg", position=ORIGIN)
    storefront.remove_brand(db_copy, "BRIXTON")
    assert (
        run_cli("run", photo, "--db", db, "--geojson", tmp_path / "old", "--osm", tmp_path / "osm").status
        == 0
    )
    assert '<tag k="name" v="BRIXTON" />' in (tmp_path / "osm").read_text("utf-8")
    for source, database, expected in ((photo, db_copy, "Nothing changed"), (blank_photo, db, "not_seen")):
        assert run_cli("run", source, "--db", database, "--geojson", tmp_path / "new").status == 0
        status, out, _ = run_cli("compare", tmp_path / "old", tmp_path / "new")
        assert status == 0 and expected in out


def test_non_overlapping_track_yields_detections_without_positions(run_cli, db, ride_arguments):
    options = ["--gpx-offset", 3600, "--end", 3, "--db", db, "--jsonl", "-"]
    status, out, err = run_cli("run", *ride_arguments, *options)
    assert status == 1
    assert "try --gpx-offset 0." in err
    assert "BRIXTON" in out
    assert '"lat"' not in out


@pytest.fixture(scope="module")
def panorama():
    yaws = {"BRIXTON": 178, "Tandoor": -67.5}
    return geo_data.render_panorama([(make_shop(name).render_crop(), yaw) for name, yaw in yaws.items()])


def test_panorama_is_searched_across_seam_and_yields_azimuths(recognizer, panorama, tmp_path):
    xmp = geo_data.make_panorama_xmp(PoseHeadingDegrees=30)
    (step,) = storefront.run(geo_data.write_photo(tmp_path / "a.jpg", panorama, ORIGIN, xmp=xmp), recognizer)
    assert list_brands(step.record.detections) == ["BRIXTON", "Tandoor"]
    assert step.record.fov == 360
    on_seam, other = sorted(step.record.detections, key=lambda detection: detection.brand)
    assert [on_seam.compass, other.compass] == pytest.approx([208, 322.5], abs=2)
    _, top, right, _ = on_seam.box
    assert right == 3000 < max(x for x, _ in on_seam.quad)
    assert 500 < top < 650
    for sighting in step.sightings:
        assert list_brands(recognizer.recognize(sighting.snapshot)) == [sighting.brand]


def test_cropped_panorama_yields_correct_azimuth(recognizer, panorama, tmp_path):
    area = {"LeftPixels": 600, "TopPixels": 400, "ImageWidthPixels": 1000, "ImageHeightPixels": 500}
    crop_tags = {f"CroppedArea{name}": value for name, value in area.items()}
    xmp = geo_data.make_panorama_xmp(PoseHeadingDegrees=0, FullPanoWidthPixels=3000, **crop_tags)
    path = geo_data.write_photo(tmp_path / "a.jpg", panorama[400:900, 600:1600], ORIGIN, xmp=xmp)
    ((detection,),) = [step.record.detections for step in storefront.run(path, recognizer)]
    assert detection.brand == "Tandoor"
    assert geodesy.wrap_angle(detection.compass) == pytest.approx(-67.5, abs=2)


def test_360_video_is_searched_in_views_and_yields_azimuths(recognizer, panorama, tmp_path):
    frames = [(np.roll(panorama, 2 * index, axis=1), index / 10) for index in range(4)]
    path = scenes.write_video(tmp_path / "v.mp4", frames, creation_time="2026-05-04T12:00:00Z")
    geotagger = storefront.Geotagger(geo_data.write_northbound_gpx(tmp_path / "t.gpx"))
    steps = list(storefront.run(geo_data.tag_as_spherical(path), recognizer, geotagger=geotagger))
    assert sorted(sighting.brand for step in steps for sighting in step.sightings) == ["BRIXTON", "Tandoor"]
    assert steps[0].record.fov == 360
    azimuths = {detection.brand: detection.compass for detection in steps[0].record.detections}
    assert azimuths == pytest.approx({"BRIXTON": 178, "Tandoor": 292.5}, abs=2)


def test_untagged_panorama_is_distinguished_from_wide_photo(panorama):
    wide_photo, _ = scenes.render_frame(make_shop("BRIXTON"), size=(1600, 800))
    bordered_photo = np.pad(wide_photo[100:-100, 100:-100], ((100, 100), (100, 100), (0, 0)))
    assert is_equirectangular(panorama)
    assert not any(map(is_equirectangular, (wide_photo, bordered_photo, panorama[:, :-400])))
