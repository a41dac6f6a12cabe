"""Positions and times from EXIF, XMP, GPX files and video metadata."""

import re
import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Detection, Record, StorefrontError, UsageError
from storefront.errors import raise_error
from storefront.geo import geodesy, gopro, gpx_reader
from storefront.geo.geotagger import Geotagger
from storefront.geo.gopro_chapters import compute_timecode_offset
from storefront.geo.photo_metadata import PanoramaExtent, read_photo_metadata
from storefront.geo.routes import Route
from storefront.geo.video_metadata import read_video_metadata
from tests import geo_data, scenes
from tests.geo_data import ORIGIN, START_TIME, to_position, write_northbound_gpx, write_photo


def get_camera_offset(state):
    return state.position and geodesy.compute_offset(ORIGIN, state.position).tolist()


def write_blank_video(path, duration=20, **tags):
    frames = [(np.zeros((16, 16, 3), np.uint8), second) for second in range(duration + 1)]
    return scenes.write_video(path, frames, **tags)


def get_photo_states(geotagger, paths, on_error=raise_error):
    get_state = geotagger.create_photo_lookup([(path, path.name) for path in paths], on_error)
    return [get_state(index) for index in range(len(paths))]


def create_timeline(geotagger, path, on_error=raise_error):
    return geotagger.create_video_timeline(path, "v", on_error)


def tag_point(state, size, point=(0, 0)):
    """Return the geotagged record of an image of `size` with a detection at the pixel `point`."""
    detection = Detection("A", 0.9, (*point, *point), (point,) * 4)
    return state.tag_record(Record(source="a", size=size, ms=0, detections=[detection]))


def create_northbound_route(times, speed=5, east_errors=0):
    offsets = np.stack([np.zeros(len(times)) + east_errors, speed * times], 1)
    return Route(times, np.array([to_position(*offset) for offset in offsets]))


def make_fixless_packets(count):
    return [geo_data.make_gopro_packet(second, has_fix=False, uses_gps9=False) for second in range(count)]


def parse_suggested_offset(exception_info):
    return float(re.search(r"try --gpx-offset (-?\d+)\.$", str(exception_info.value))[1])


@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(-500, 500), st.floats(-500, 500))
def test_compute_offset_inverts_apply_offset(lat, lon, east, north):
    target = geodesy.apply_offset((lat, lon), np.array([east, north]))
    assert abs(target[1]) <= 180
    assert geodesy.compute_offset((lat, lon), target) == pytest.approx([east, north], abs=1e-3)


def test_distance_across_antimeridian():
    assert geodesy.compute_distance((60, 179.9995), (60, -179.9995)) == pytest.approx(55.6, abs=0.1)


@pytest.mark.parametrize("position", [(55.69817, 13.19539), (-33.85678, -70.64827)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "a.webp"])
def test_position_is_read_from_exif(tmp_path, position, name):
    path = write_photo(tmp_path / name, position=position)
    for source in (path, path.read_bytes()):
        assert read_photo_metadata(source).position == pytest.approx(position, abs=1e-6)


@pytest.mark.parametrize(
    "position, gps_tags",
    [((0, 0), {}), (ORIGIN, {"GPSStatus": "V"}), (ORIGIN, {"GPSLatitudeRef": ""}), ((95, 0), {}), (None, {})],
)
def test_photo_without_fix_has_capture_time_but_no_position(tmp_path, position, gps_tags):
    camera_tags = {"DateTimeOriginal": "2026:05:04 12:00:00", "FocalLengthIn35mmFilm": 0}
    metadata = read_photo_metadata(write_photo(tmp_path / "a.jpg", None, position, gps_tags, camera_tags))
    assert (metadata.position, metadata.capture_time, metadata.lens) == (None, datetime(2026, 5, 4, 12), None)


def test_time_zone_comes_from_offset_tag_or_gps_time(tmp_path):
    camera_tags = {"DateTimeOriginal": "2026:05:04 17:30:00"}
    offset_photo = write_photo(tmp_path / "a.jpg", camera=camera_tags | {"OffsetTimeOriginal": "+05:30"})
    gps_tags = {"GPSDateStamp": "2026:05:04", "GPSTimeStamp": (11, 59, 52)}
    gps_photo = write_photo(tmp_path / "b.jpg", None, ORIGIN, gps_tags, camera_tags)
    assert read_photo_metadata(offset_photo).capture_time == START_TIME
    assert read_photo_metadata(gps_photo).capture_time == START_TIME


def test_exif_heading_overrides_facing_and_fov_option_overrides_exif(tmp_path):
    tags = {"GPSImgDirection": 200}, {"FocalLengthIn35mmFilm": 26}
    path = write_photo(tmp_path / "a.jpg", np.zeros((40, 60, 3), np.uint8), ORIGIN, *tags)
    (facing_state,) = get_photo_states(Geotagger(facing=90), [path])
    (fov_state,) = get_photo_states(Geotagger(fov=50), [path])
    assert facing_state.heading == 200
    assert [tag_point(state, (60, 40)).fov for state in (facing_state, fov_state)] == [69.4, 50]


def test_heading_is_estimated_only_for_moving_photo_series(tmp_path):
    offsets = [(0, 0), (6, 0), (12, 0), (500, 0), (900, 0), (900, 0.3)]
    paths = [
        write_photo(tmp_path / f"{index}.jpg", position=to_position(*offset))
        for index, offset in enumerate(offsets)
    ]
    headings = [state.heading for state in get_photo_states(Geotagger(facing=-90), paths)]
    assert headings == [pytest.approx(0, abs=1)] * 3 + [None] * 3


def test_photos_without_time_zone_require_suggested_offset(tmp_path):
    gpx = write_northbound_gpx(tmp_path / "t.gpx")
    paths = [
        write_photo(tmp_path / f"{index}.jpg", camera={"DateTimeOriginal": f"2026:05:04 14:00:{second}"})
        for index, second in enumerate((10, 20))
    ]
    with pytest.raises(StorefrontError, match=r"0\.jpg and 1 more: the time has no zone") as exception_info:
        get_photo_states(Geotagger(gpx), paths)
    states = get_photo_states(Geotagger(gpx), paths, lambda error: None)
    assert list(map(get_camera_offset, states)) == [None, None]
    first, second = get_photo_states(Geotagger(gpx, parse_suggested_offset(exception_info)), paths)
    assert get_camera_offset(first) + get_camera_offset(second) == pytest.approx([0, 50, 0, 100], abs=0.1)
    assert first.time_of_day == START_TIME + timedelta(seconds=10)
    assert geodesy.wrap_angle(first.heading) == pytest.approx(0)


def test_photo_outside_track_is_logged_and_others_are_geotagged(tmp_path, caplog):
    camera_tags = [
        {"DateTimeOriginal": f"2026:05:04 {time}", "OffsetTimeOriginal": "+01:00"}
        for time in ("13:00:10", "13:09:00")
    ]
    paths = [write_photo(tmp_path / f"{index}.jpg", camera=tags) for index, tags in enumerate(camera_tags)]
    inside, outside = get_photo_states(Geotagger(write_northbound_gpx(tmp_path / "t.gpx")), paths)
    assert get_camera_offset(inside) == pytest.approx([0, 50], abs=0.1)
    assert get_camera_offset(outside) is None
    assert "1.jpg" in caplog.text


@pytest.mark.parametrize(
    "creation_time, zone, last_second",
    [
        ("2026-05-04T14:00:00Z", "Z", 40),  # local time, labeled as UTC
        ("2026-05-04T06:30:00Z", "Z", 40),
        ("2026-05-04T12:00:20Z", "Z", 22),  # the end of the recording
        ("2026-05-04T12:00:00Z", "", 40),  # a track without a zone
        (None, "Z", 40),
    ],
)
def test_ambiguous_video_time_raises_error_with_suggested_offset(tmp_path, creation_time, zone, last_second):
    path = write_blank_video(
        tmp_path / "v.mp4", **({"creation_time": creation_time} if creation_time else {})
    )
    gpx = write_northbound_gpx(tmp_path / "t.gpx", 0, last_second, zone=zone)
    with pytest.raises(StorefrontError, match=r"^v: ") as exception_info:
        create_timeline(Geotagger(gpx), path)
    assert get_camera_offset(create_timeline(Geotagger(gpx), path, lambda error: None)(1)) is None
    timeline = create_timeline(Geotagger(gpx, parse_suggested_offset(exception_info)), path)
    assert get_camera_offset(timeline(10)) == pytest.approx([0, 50], abs=1)


@pytest.mark.parametrize(
    "tags",
    [
        {"creation_time": "2026-05-04T12:00:20Z", "com.android.version": "14"},
        {
            "creation_time": "2026-06-01T08:00:00Z",
            "com.apple.quicktime.creationdate": "2026-05-04T14:00:00+0200",
        },
    ],
)
def test_start_time_is_read_from_android_and_apple_tags(tmp_path, tags):
    geotagger = Geotagger(write_northbound_gpx(tmp_path / "t.gpx"))
    timeline = create_timeline(geotagger, write_blank_video(tmp_path / "v.mov", **tags))
    assert get_camera_offset(timeline(10)) == pytest.approx([0, 50], abs=1)


def test_partial_track_geotags_only_covered_interval(tmp_path, caplog):
    path = write_blank_video(tmp_path / "v.mp4", creation_time="2026-05-04T12:00:00Z")
    timeline = create_timeline(Geotagger(write_northbound_gpx(tmp_path / "t.gpx", -5, 9)), path)
    assert get_camera_offset(timeline(5)) == pytest.approx([0, 25], abs=0.1)
    assert get_camera_offset(timeline(15)) is None
    assert "covers 50%" in caplog.text


@pytest.mark.parametrize(
    "text", ["", "<html></html>", "<gpx><trk>", '<gpx><rte><rtept lat="1" lon="2"/></rte></gpx>']
)
def test_invalid_gpx_raises_error_with_path(tmp_path, text):
    (tmp_path / "t.gpx").write_text(text)
    with pytest.raises(StorefrontError, match=r"t\.gpx: "):
        Geotagger(tmp_path / "t.gpx")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_gpx_is_decoded_with_declared_encoding(tmp_path, encoding):
    path = write_northbound_gpx(tmp_path / "t.gpx")
    text = path.read_text(encoding="utf-8").replace("UTF-8", encoding.removesuffix("-sig"))
    path.write_text(text, encoding, newline="\r\n")
    assert Geotagger(path).track.route.start_time == START_TIME.timestamp() - 20


def test_route_has_no_course_while_stationary_and_no_fix_in_gaps():
    times = np.array([*range(80), *range(200, 220)])
    east_offsets = 5 * (np.minimum(times, 20) + np.maximum(times - 50, 0))  # stationary from 20 s to 50 s
    noise = np.random.default_rng(0).normal(0, 0.7, (len(times), 2))
    positions = np.array([to_position(x + dx, dy) for x, (dx, dy) in zip(east_offsets, noise, strict=True)])
    route, eastward = Route(times[::-1], positions[::-1]), pytest.approx(90, abs=3)
    assert [route.interpolate_fix(time).course for time in (0, 10, 35, 70)] == [
        eastward,
        eastward,
        None,
        eastward,
    ]
    assert [route.interpolate_fix(time) for time in (140, -5, 230)] == [None] * 3


def test_course_follows_right_angle_turn():
    positions = np.array([to_position(5 * max(time - 20, 0), 5 * min(time, 20)) for time in range(41)])
    route = Route(np.arange(41), positions)
    courses = [geodesy.wrap_angle(route.interpolate_fix(time).course) for time in (15, 25)]
    assert courses == pytest.approx([0, 90], abs=5)


@pytest.mark.parametrize("uses_gps9", [False, True])
def test_gopro_telemetry_gives_position_and_time(tmp_path, uses_gps9):
    packets = [geo_data.make_gopro_packet(second, second > 2, uses_gps9) for second in range(12)]
    packets[8] = packets[8][:-30]
    timeline = create_timeline(Geotagger(), geo_data.write_gopro_video(tmp_path / "GH01.mp4", packets))
    assert get_camera_offset(timeline(0)) is None
    assert get_camera_offset(timeline(6.5)) == pytest.approx([0, 32.5], abs=0.3)
    assert abs(timeline(0).time_of_day - START_TIME) < timedelta(seconds=0.01)


def test_wrong_gps_timestamp_does_not_affect_clock(tmp_path):
    packets = [geo_data.make_gopro_packet(second, has_fix=True, uses_gps9=False) for second in range(20)]
    packets[0] = packets[0].replace(b"260504", b"150101")
    metadata = read_video_metadata(geo_data.write_gopro_video(tmp_path / "v.mp4", packets))
    assert (metadata.time_lapse, metadata.get_time_of_day(5)) == (1, START_TIME + timedelta(seconds=5))


def test_gopro_without_fix_has_no_time_zone(tmp_path):
    path = geo_data.write_gopro_video(tmp_path / "GH01.mp4", make_fixless_packets(5))
    with pytest.raises(StorefrontError, match=r"no zone.*--gpx-offset -3600"):
        create_timeline(Geotagger(write_northbound_gpx(tmp_path / "t.gpx")), path)


@pytest.mark.parametrize(
    "lens_mode, diagonal_fov, expected_fov", [(b"W", None, 118), (b"L", 90.0, 77.3), (b"W", 150.0, 120)]
)
def test_gopro_fov_is_read_from_settings_box(tmp_path, lens_mode, diagonal_fov, expected_fov):
    settings = {b"VFOV": lens_mode} | ({b"ZFOV": struct.pack(">f", diagonal_fov)} if diagonal_fov else {})
    path = geo_data.write_gopro_video(tmp_path / "v.mp4", make_fixless_packets(1), settings=settings)
    lens = read_video_metadata(path).lens
    assert lens.compute_horizontal_fov((400, 300)) == pytest.approx(expected_fov, abs=0.1)


@pytest.mark.parametrize("fov_option", [None, 107])
def test_gopro_wide_lens_is_fisheye_below_pinhole_limit(tmp_path, fov_option):
    packets = [geo_data.make_gopro_packet(second, True, True) for second in range(6)]
    settings = {b"VFOV": b"W", b"ZFOV": struct.pack(">f", 107 * np.hypot(16, 9) / 16)}
    path = geo_data.write_gopro_video(tmp_path / "v.mp4", packets, settings=settings)
    record = tag_point(create_timeline(Geotagger(fov=fov_option), path)(3), (1600, 900), (1200, 450))
    assert record.fov == 107
    assert record.detections[0].compass == pytest.approx(107 / 4, abs=0.2)  # a pinhole gives 34


def test_gopro_photo_has_fisheye_lens(tmp_path):
    segment = b"GoPro\0" + geo_data.pack_gopro_settings({b"ZFOV": struct.pack(">f", 150), b"PRES": b"12MP_W"})
    extra = b"\xff\xe6" + (len(segment) + 2).to_bytes(2) + segment
    path = write_photo(tmp_path / "a.jpg", camera={"FocalLengthIn35mmFilm": 15}, extra=extra)
    assert read_photo_metadata(path).lens.compute_horizontal_fov((400, 300)) == pytest.approx(120)


@pytest.mark.parametrize(
    "settings, expected_fov",
    [(None, 43.0), ({b"VFOV": b"W"}, 66.4), ({b"VFOV": b"W", b"ZFOV": struct.pack(">f", 122.8)}, 60.2)],
)
def test_portrait_frame_has_narrower_horizontal_fov(tmp_path, settings, expected_fov):
    packets = [geo_data.make_gopro_packet(second, True, True) for second in range(3)]
    timeline = create_timeline(
        Geotagger(), geo_data.write_gopro_video(tmp_path / "v.mp4", packets, settings=settings)
    )
    assert tag_point(timeline(1), (900, 1600)).fov == expected_fov


@given(
    interval=st.sampled_from([1 / 18, 1, 5]),
    speed=st.floats(0, 30),
    first=st.integers(0, 59),
    count=st.integers(1, 4),
    error=st.floats(1000, 1e6),
)
def test_outliers_do_not_move_positions(interval, speed, first, count, error):
    times, errors = np.arange(60) * interval, np.zeros(60)
    errors[first : first + count] = error
    route = create_northbound_route(times, speed, errors)
    for time in times:
        fix = route.interpolate_fix(time)
        if fix or 0 < first < 60 - count:
            assert abs(geodesy.compute_offset(ORIGIN, fix.position)[0]) < 0.01


@pytest.mark.parametrize("interval, error", [(1, 60), (60, 3000)])
def test_outlier_is_rejected_relative_to_typical_speed(interval, error):
    times = np.arange(20.0) * interval
    route = create_northbound_route(times, 1.4, np.where(times == times[9], error, 0))
    assert geodesy.compute_offset(ORIGIN, route.interpolate_fix(times[9]).position) == pytest.approx(
        [0, 1.4 * times[9]], abs=0.1
    )


def test_noise_and_hard_acceleration_are_not_outliers():
    times = np.arange(200.0)
    norths = np.cumsum(np.clip(5 * np.abs((times % 40) - 20) - 40, 0, 45))  # 5 m/s² up to 45 m/s
    noise = np.random.default_rng(0).normal(0, 2, 200)
    route = Route(times, np.array([to_position(*offset) for offset in zip(noise, norths, strict=True)]))
    assert route.contains_times(times + 0.5).all()
    estimates = [geodesy.compute_offset(ORIGIN, route.interpolate_fix(time).position)[1] for time in times]
    assert estimates == pytest.approx(norths, abs=5)


def test_persistent_jump_is_not_interpolated():
    times = np.arange(600.0)
    route = create_northbound_route(times, 1, np.where(times < 300, 0, 3000))
    easts = [geodesy.compute_offset(ORIGIN, route.interpolate_fix(time).position)[0] for time in (299, 300)]
    assert easts == pytest.approx([0, 3000], abs=0.1)


def test_long_route_is_continuous_across_smoothing_windows():
    route = create_northbound_route(np.arange(1300.0))
    for time in (599.9, 600, 1200.1, 1299):
        fix = route.interpolate_fix(time)
        assert geodesy.compute_offset(ORIGIN, fix.position) == pytest.approx([0, 5 * time], abs=0.01)


def test_track_with_one_fix_per_minute_is_interpolated(tmp_path):
    gpx = geo_data.write_gpx(tmp_path / "t.gpx", [(second, 0, 5 * second) for second in range(-90, 200, 60)])
    path = write_blank_video(tmp_path / "v.mp4", creation_time="2026-05-04T12:00:00Z")
    assert get_camera_offset(create_timeline(Geotagger(gpx), path)(10)) == pytest.approx([0, 50], abs=0.1)


@pytest.mark.parametrize(
    "seconds, message",
    [(range(-900, 1000, 600), "a fix only every 600 s"), ([*range(-99, -80), *range(80, 99)], "in a gap of")],
)
def test_gap_in_track_is_not_blamed_on_clock(tmp_path, seconds, message):
    gpx = geo_data.write_gpx(tmp_path / "t.gpx", [(second, 0, 5 * second) for second in seconds])
    path = write_blank_video(tmp_path / "v.mp4", creation_time="2026-05-04T12:00:00Z")
    with pytest.raises(StorefrontError, match=message) as exception_info:
        create_timeline(Geotagger(gpx), path)
    assert "--gpx-offset" not in str(exception_info.value)


def test_gpx_with_prefixes_extensions_and_unpadded_times_is_read(tmp_path):
    (path := tmp_path / "t.gpx").write_text(
        '<g:gpx xmlns:g="http://www.topografix.com/GPX/1/1"><g:metadata><g:time>2020-01-01T00:00:00Z</g:time>'
        '</g:metadata><g:trk><g:trkseg><g:trkpt lat="52.2" lon="0.12">'
        "<g:time>\n 2026-5-4T12:0:0.5Z\n</g:time>"
        "<g:extensions><x:time>1</x:time></g:extensions></g:trkpt>"
        '<g:trkpt lat="1" lon="1"><g:time>2026-05-04T12:00:01Z</g:time><g:fix>none</g:fix></g:trkpt>'
        "</g:trkseg></g:trk></g:gpx>"
    )
    points = gpx_reader.read_track_points(path)
    assert (points.times.tolist(), points.positions.tolist()) == ([START_TIME.timestamp() + 0.5], [[*ORIGIN]])


@pytest.mark.parametrize(
    "limit_name, content, message",
    [
        ("MAX_POINT_COUNT", "<trkpt/>" * 30, "more than 20 track points"),
        ("MAX_UNTIMED_ELEMENTS", "<a/>" * 30, "more than 20 consecutive elements"),
        ("MAX_DEPTH", "<a>" * 30, "nested more than 20 deep"),
        ("MAX_FILE_SIZE", " " * 30, "more than 0 MB"),
    ],
)
def test_gpx_limit_is_checked_before_rest_is_parsed(tmp_path, monkeypatch, limit_name, content, message):
    monkeypatch.setattr(gpx_reader, limit_name, 20)
    (tmp_path / "t.gpx").write_text(f"<gpx>{content}<<< not XML")
    with pytest.raises(StorefrontError, match=message):
        Geotagger(tmp_path / "t.gpx")


def test_gpx_with_entity_declaration_is_refused(tmp_path):
    (tmp_path / "t.gpx").write_text('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx>&a;</gpx>')
    with pytest.raises(StorefrontError, match="declares the XML entity a"):
        Geotagger(tmp_path / "t.gpx")


@pytest.mark.parametrize(
    "description",
    [
        'xmlns:exif="{exif}" exif:GPSLatitude="33,51.0S" exif:GPSLongitude="70,39.0W" '
        'exif:GPSImgDirection="181/2">',
        'xmlns:e="{exif}"><e:GPSLatitude>33,51,0S</e:GPSLatitude><e:GPSLongitude>70,39,0W</e:GPSLongitude>'
        "<e:GPSImgDirection>90.5</e:GPSImgDirection>",
        'drone-dji:GpsLatitude="-33.85" drone-dji:GpsLongtitude="-70.65" exif:GPSImgDirection="90.5">',
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_position_is_read_from_xmp(tmp_path, description, name):
    description = description.format(exif="http://ns.adobe.com/exif/1.0/")
    xmp = (
        f"<x:xmpmeta><rdf:RDF><rdf:Description {description}</rdf:Description></rdf:RDF></x:xmpmeta>".encode()
    )
    metadata = read_photo_metadata(write_photo(tmp_path / name, xmp=xmp))
    assert (metadata.position, metadata.heading) == (pytest.approx((-33.85, -70.65)), 90.5)
    assert read_photo_metadata(
        write_photo(tmp_path / name, position=ORIGIN, xmp=xmp)
    ).position == pytest.approx(ORIGIN)


@pytest.mark.parametrize("tag_name", ["com.apple.quicktime.location.ISO6709", "location"])
def test_phone_video_location_applies_only_to_start(tmp_path, caplog, tag_name):
    path = write_blank_video(tmp_path / "v.mov", 50, **{tag_name: "+52.2000+000.1200+012.500/"})
    timeline = create_timeline(Geotagger(), path)
    assert (timeline(5).position, timeline(5).heading, timeline(45).position) == (ORIGIN, None, None)
    assert "first 30 s" in caplog.text


def test_inaccurate_iphone_location_is_ignored(tmp_path):
    tags = {"ISO6709": "+52.2000+000.1200/", "accuracy.horizontal": "1414.0"}
    tags = {f"com.apple.quicktime.location.{name}": value for name, value in tags.items()}
    assert read_video_metadata(write_blank_video(tmp_path / "v.mov", 2, **tags)).location is None


@pytest.mark.parametrize(
    "tags, option",
    [
        ({"com.android.version": "14", "com.android.capture.fps": "1.0"}, None),
        ({"com.android.version": "14", "com.android.capture.fps": "5.0"}, 30),
        ({"creation_time": "2026-05-04T12:00:00Z"}, 30),
    ],
)
def test_time_lapse_is_located_by_capture_time(tmp_path, tags, option):
    frames = [(np.zeros((16, 16, 3), np.uint8), index / 30) for index in range(30)]
    path = scenes.write_video(
        tmp_path / "v.mov", frames, **({"creation_time": "2026-05-04T12:00:30Z"} | tags)
    )
    state = create_timeline(Geotagger(write_northbound_gpx(tmp_path / "t.gpx"), time_lapse=option), path)(0.5)
    assert get_camera_offset(state) == pytest.approx([0, 75], abs=6)  # one frame is 5 m
    assert abs(state.time_of_day - START_TIME - timedelta(seconds=15)) < timedelta(seconds=1.2)


@pytest.mark.parametrize(
    "capture_rate, expected", [("30.0", 1), ("60", 1), ("240", 1 / 8), ("0", 1), ("x", 1)]
)
def test_nominal_or_invalid_capture_rate_is_real_time(tmp_path, capture_rate, expected):
    frames = [(np.zeros((16, 16, 3), np.uint8), index / 30) for index in range(30)]
    path = scenes.write_video(tmp_path / "v.mov", frames, **{"com.android.capture.fps": capture_rate})
    assert read_video_metadata(path).time_lapse == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("factor", [0, -1, float("nan"), float("inf")])
def test_invalid_time_lapse_raises_usage_error(factor):
    with pytest.raises(UsageError, match="time_lapse"):
        Geotagger(time_lapse=factor)


@pytest.mark.parametrize(
    "media_type, rate, expected",
    [(0, b"2_1SEC", 1), (1, b"0_5SEC", 15), (1, b"2_1SEC", 15), (1, b"10X\0", 10)],
)
def test_gopro_rate_applies_only_to_time_lapse(media_type, rate, expected):
    assert gopro.parse_time_lapse({b"MTYP": bytes([media_type]), b"RATE": rate}, 30) == expected


@pytest.mark.parametrize("header_time", ["2026-05-04T12:00:00Z", "2026-05-04T04:00:00Z"])
def test_gopro_time_zone_is_read_from_settings(tmp_path, header_time):
    local_timestamp = int(START_TIME.timestamp()) - 8 * 3600
    settings = {b"TZON": struct.pack(">h", -480), b"CDAT": local_timestamp.to_bytes(8)}
    path = geo_data.write_gopro_video(
        tmp_path / "GX010042.MP4", make_fixless_packets(5), header_time, settings
    )
    state = create_timeline(Geotagger(write_northbound_gpx(tmp_path / "t.gpx")), path)(2)
    assert get_camera_offset(state) == pytest.approx([0, 10], abs=0.1)
    assert state.time_of_day.isoformat() == "2026-05-04T04:00:02-08:00"


@pytest.mark.parametrize(
    "names",
    [("GX010042.MP4", "GX020042.MP4", "GX030042.MP4"), ("GOPR0042.MP4", "GP010042.MP4", "GP020042.MP4")],
)
@pytest.mark.parametrize("shares_creation_time", [True, False])
def test_gopro_chapter_starts_after_earlier_chapters(tmp_path, names, shares_creation_time):
    for index, name in enumerate(names):
        creation_time = f"2026-05-04T13:00:{0 if shares_creation_time else 6 * index:02}Z"
        geo_data.write_gopro_video(tmp_path / name, make_fixless_packets(6), creation_time)
    geotagger = Geotagger(write_northbound_gpx(tmp_path / "t.gpx"), -3600)
    norths = [get_camera_offset(create_timeline(geotagger, tmp_path / name)(1))[1] for name in names]
    assert norths == pytest.approx([5, 35, 65], abs=0.1)


@pytest.mark.parametrize("name, settings", [("GX020042.MP4", None), ("renamed.mp4", {b"CPIN": b"\2"})])
def test_gopro_chapter_without_earlier_chapters_gets_no_position(tmp_path, name, settings):
    path = geo_data.write_gopro_video(tmp_path / name, make_fixless_packets(3), settings=settings)
    with pytest.raises(StorefrontError, match="later chapter of a GoPro recording"):
        create_timeline(Geotagger(write_northbound_gpx(tmp_path / "t.gpx"), -3600), path)


@pytest.mark.parametrize(
    "timecode, expected",
    [("11:12:47:22", 0), ("11:22:47:22", 600), ("11:23:28;00", 600), ("00:00:00:00", None)],
)
def test_chapter_offset_is_computed_from_timecode(timecode, expected):
    """The first timecode and the creation time are those of a HERO7 recording."""
    offset = compute_timecode_offset(timecode, 30000 / 1001, datetime(2019, 5, 6, 11, 13, 28))
    assert offset == (expected and pytest.approx(expected, abs=1))


@pytest.mark.parametrize("time_lapse", [1, 10])
@pytest.mark.parametrize("epoch_offset", [None, 0, 315_964_782])
def test_camm_track_gives_position_and_time(tmp_path, epoch_offset, time_lapse):
    packets = []
    for second in range(0, 12 * time_lapse, time_lapse):
        position = to_position(0, 5 * second)
        if epoch_offset is None:
            packets.append(struct.pack("<2H3d", 0, 5, *position, 0))
        else:
            timestamp = START_TIME.timestamp() + second - epoch_offset
            packets.append(struct.pack("<2Hdi2d7f", 0, 6, timestamp, 3, *position, *[0] * 7))
    packets[3:6] = [struct.pack("<2H3f", 0, 2, 0, 0, 0), packets[4][:9], struct.pack("<2H3d", 0, 5, 0, 0, 0)]
    path = geo_data.write_telemetry_video(tmp_path / "v.mp4", packets, b"camm", "", "2026-05-04T12:00:00Z")
    state = create_timeline(Geotagger(time_lapse=time_lapse if epoch_offset is None else None), path)(7)
    assert get_camera_offset(state) == pytest.approx([0, 35 * time_lapse], abs=0.1)
    assert state.time_of_day == START_TIME + timedelta(seconds=7 * time_lapse)
    assert geodesy.wrap_angle(state.heading) == pytest.approx(0, abs=0.1)


def test_spherical_video_tag_gives_panorama_extent(tmp_path):
    path = write_blank_video(tmp_path / "v.mp4", 2)
    assert read_video_metadata(path).panorama is None
    assert read_video_metadata(geo_data.tag_as_spherical(path)).panorama == PanoramaExtent()
