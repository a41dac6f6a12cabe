"""Triangulation of shops from records, GeoJSON and OSM files, and the comparison of maps."""

import json
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Detection, Record, StorefrontError
from storefront.geo import geodesy
from storefront.geo.changes import compare
from storefront.geo.geojson import read_geojson
from storefront.geo.geotagger import CameraState
from storefront.geo.shop_names import is_similar_name
from storefront.geo.spatial_index import SpatialIndex
from storefront.geo.street_map import Place, StreetMap
from storefront.geo.survey import Survey
from storefront.output.exports import write_geojson
from storefront.output.osm import write_osm
from tests import scenes
from tests.geo_data import ORIGIN, to_meters, to_position

FOCAL_LENGTH = 500 / np.tan(np.radians(35))  # pixels, for a width of 1000 and a field of view of 70°
SHOPS = [("A", -6, 30), ("B", 6, 45), ("C", -6, 60), ("D", 6, 75), ("E", -6, 90)]  # brand, east, north


def simulate_record(
    shops,
    camera_offset,
    heading,
    source="a.jpg",
    time=None,
    gps_error=(0, 0),
    heading_error=0.0,
    origin=ORIGIN,
):
    """Return the record of a camera that detects signs within 22 m. `gps_error` is in meters."""
    detections = []
    for number, (brand, *shop_offset) in enumerate(shops, 1):
        ray = np.subtract(shop_offset, camera_offset)
        angle = geodesy.wrap_angle(geodesy.compute_azimuth(ray) - (heading or 0) - heading_error)
        if abs(angle) < 35 and np.hypot(*ray) < 22:
            center_x, height = 500 + FOCAL_LENGTH * np.tan(np.radians(angle)), 300 / np.hypot(*ray)
            left, right = center_x - height, center_x + height
            quad = ((left, 0), (right, 0), (right, height), (left, height))
            sighting_id = None if time is None else number
            detections.append(Detection(brand, 0.9, (left, 0, right, height), quad, id=sighting_id))
    record = Record(source=source, time=time, size=(1000, 600), ms=0, detections=detections)
    position = to_position(*np.add(camera_offset, gps_error), origin)
    return CameraState(None, position, heading, heading).tag_record(record)


def simulate_ride(shops, source="v.mp4", north_range=(0, 120), sway_amplitude=0, **options):
    """Return the records of a video along `north_range`, in meters, at 10 fps and 5 m/s."""
    start, end = north_range
    heading = 0 if start < end else 180
    return [
        simulate_record(
            shops,
            (0, north),
            heading,
            source,
            index / 10,
            heading_error=sway_amplitude * np.sin(index),
            **options,
        )
        for index, north in enumerate(np.linspace(start, end, 2 * abs(end - start)))
    ]


def to_unlisted(record):
    detections = [replace(detection, brand=None, text=detection.brand) for detection in record.detections]
    return replace(record, detections=detections)


def make_map_shop(east, north, brand=None, **fields):
    lat, lon = to_position(east, north)
    return Place(brand=brand, lat=lat, lon=lon, **fields)


def make_street(shops, brands=None, unlisted=None):
    """Return a map whose route runs north from ORIGIN for 200 m."""
    return StreetMap(shops, [[to_position(0, 0), to_position(0, 200)]], [], brands, unlisted)


def build_map(*runs):
    survey = Survey()
    for records in runs:
        for record in records:
            survey.add(record)
    return survey.map()


def get_shop_offsets(street_map, origin=ORIGIN):
    return np.array([to_meters(shop, origin) for shop in street_map.places])


def list_changes(old_map, new_map):
    return sorted((change.change, change.label, change.was) for change in compare(old_map, new_map))


@given(east=st.floats(3, 9), side=st.sampled_from([-1, 1]), lat=st.floats(-70, 70))
def test_triangulation_is_accurate_on_either_side_at_any_latitude(east, side, lat):
    origin = (lat, 179.99995)
    street_map = build_map(simulate_ride([("A", side * east, 30)], north_range=(0, 40), origin=origin))
    (shop,) = street_map.places
    error = np.linalg.norm(to_meters(shop, origin) - (side * east, 30))
    assert error < 1.5 < shop.accuracy_m
    assert not shop.at_camera
    assert abs(shop.lon) <= 180


def test_sightings_of_one_shop_merge_and_branches_stay_separate():
    shops = [("A", 6, 30), ("A", 6, 34), ("B", -6, 60), ("B", 6, 62), ("C", 6, 80), ("C", 6, 95)]
    northbound = simulate_ride(shops)
    southbound = simulate_ride(shops, "southbound.mp4", (120, 0), gps_error=(2, -2))
    counts = sorted((shop.brand, shop.sightings) for shop in build_map(northbound, southbound).places)
    assert counts == [("A", 4), ("B", 2), ("B", 2), ("C", 2), ("C", 2)]


@pytest.mark.parametrize("duplicate_name", ["v.mp4", "copy.mp4"])
def test_duplicate_video_does_not_change_map(duplicate_name):
    expected = build_map(simulate_ride(SHOPS))
    actual = build_map(simulate_ride(SHOPS), simulate_ride(SHOPS, duplicate_name))
    assert get_shop_offsets(actual) == pytest.approx(get_shop_offsets(expected), abs=0.05)
    assert actual.route == expected.route


def test_heading_noise_increases_reported_error():
    steady, noisy = build_map(simulate_ride(SHOPS)), build_map(simulate_ride(SHOPS, sway_amplitude=5))
    errors = np.linalg.norm(get_shop_offsets(noisy) - [offset for _, *offset in SHOPS], axis=1)
    for steady_shop, noisy_shop, error in zip(steady.places, noisy.places, errors, strict=True):
        assert steady_shop.accuracy_m < noisy_shop.accuracy_m
        assert error < 2 * noisy_shop.accuracy_m


def test_recessed_shop_is_not_snapped_to_building_line():
    shops = [*((f"near {north}", 3, north) for north in (25, 35, 45, 75, 85)), ("recessed", 8, 60)]
    (recessed,) = [shop for shop in build_map(simulate_ride(shops)).places if shop.brand == "recessed"]
    assert to_meters(recessed)[0] > 5
    assert np.linalg.norm(to_meters(recessed) - (8, 60)) < recessed.accuracy_m


def test_two_photos_triangulate_shop():
    shops = [("A", 0, 15)]
    photos = [simulate_record(shops, (-8, 0), 20, "a.jpg"), simulate_record(shops, (10, 2), -30, "b.jpg")]
    (shop,) = build_map(photos).places
    assert not shop.at_camera
    assert shop.sightings == 2
    assert np.linalg.norm(to_meters(shop) - (0, 15)) < 3


@pytest.mark.parametrize("heading", [None, 0])
@pytest.mark.parametrize("count", [1, 5])
def test_stationary_camera_yields_at_camera_position(heading, count):
    shops, errors = [("A", 2, 15)], np.random.default_rng(0).normal(0, 0.5, (count, 2))
    photos = [simulate_record(shops, (0, 0), heading, f"{i}.jpg", gps_error=errors[i]) for i in range(count)]
    frames = [simulate_record(shops, (0, 0), heading, "v.mp4", i, gps_error=errors[i]) for i in range(count)]
    for records in (photos, frames):
        (shop,) = build_map(records).places
        assert shop.at_camera
        assert shop.accuracy_m >= 15
        assert np.linalg.norm(to_meters(shop)) < 2


def test_photos_without_heading_cluster_by_camera_distance():
    photos = [simulate_record([("A", 0, y + 15)], (0, y), None, f"{y}.jpg") for y in (0, 10, 90)]
    assert [shop.sightings for shop in build_map(photos).places] == [2, 1]


def test_geojson_round_trips_and_is_readable_by_gdal(tmp_path):
    photo = simulate_record([("A", 900, 15)], (900, 0), None)
    street_map = build_map(simulate_ride([*SHOPS, ('绝味 "x"', 6, 100)]), [photo])
    write_geojson(path := tmp_path / "map.geojson", street_map)
    loaded_map = read_geojson(path)
    assert (loaded_map.route, loaded_map.viewpoints) == (street_map.route, street_map.viewpoints)
    assert get_shop_offsets(loaded_map) == pytest.approx(get_shop_offsets(street_map))
    listing = subprocess.check_output(
        [scenes.require_program("ogrinfo"), "-ro", "-al", path], encoding="utf-8"
    )
    assert (listing.count("POINT (0.1"), listing.count("LINESTRING (0.1")) == (7, 1)
    assert '绝味 "x"' in listing


def test_compare_reports_new_not_seen_and_replaced_shops():
    new_shops = [("A", -6, 30), ("X", 6, 46), ("D", 6, 75), ("E", -6, 90), ("A", 6, 110)]
    old_map, new_map = build_map(simulate_ride(SHOPS)), build_map(simulate_ride(new_shops, gps_error=(2, 2)))
    assert list_changes(old_map, new_map) == [
        ("new", "A", None),
        ("not_seen", "C", None),
        ("replaced", "X", "B"),
    ]


@pytest.mark.parametrize("north_range", [(0, 35), (0, 50), (40, 120), (56, 120), (120, 50)])
def test_shop_not_visible_from_new_route_gives_no_change(north_range):
    old_map, new_map = (
        build_map(simulate_ride(SHOPS)),
        build_map(simulate_ride(SHOPS, north_range=north_range)),
    )
    assert list_changes(old_map, new_map) == []


@pytest.mark.parametrize("route_east, expected", [(0, [("not_seen", "A", None)]), (60, [])])
def test_shop_is_not_seen_only_if_route_is_in_same_street(route_east, expected):
    lat, lon = to_position(6, 50)
    old_map = StreetMap([Place(brand="A", lat=lat, lon=lon)], [])
    new_map = StreetMap([], [[to_position(route_east, 0), to_position(route_east, 99)]])
    assert list_changes(old_map, new_map) == expected


@pytest.mark.parametrize(
    "content",
    [
        "",
        [],
        {"type": "Point"},
        {"features": [{"geometry": {"type": "LineString", "coordinates": [[4e5, 5e6]] * 2}}]},
    ],
)
def test_invalid_geojson_raises_error_with_path(tmp_path, content):
    (tmp_path / "x.geojson").write_text(json.dumps(content))
    with pytest.raises(StorefrontError, match=r"x\.geojson: not a GeoJSON"):
        read_geojson(tmp_path / "x.geojson")


@given(st.floats(-90, 90), st.sampled_from([0, 12.3, 179.9999, -180]), st.integers(0, 99))
def test_spatial_index_matches_exhaustive_search(lat, lon, seed):
    origin = (np.clip(lat, -85, 85), lon)
    offsets = np.random.default_rng(seed).uniform(-90, 90, (60, 2))
    index = SpatialIndex(50)
    for key, offset in enumerate(offsets):
        index.add(key, to_position(*offset, origin))
    neighbors = index.find_neighbors(origin)
    for key, distance in enumerate(np.linalg.norm(offsets, axis=1)):
        assert min(distance, 50) == pytest.approx(neighbors.get(key, 50), abs=0.05)


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("Masala Zone", "MASALA Z0NE", True),
        ("Masala Zone", "Masala Zome", True),
        ("Masala Zone", "MasalaZome", True),
        ("Masala Zone", "asala Zone", True),
        ("Masala Zone", "Masala Zone Restaurant", True),
        ("Café Rouge", "Cafe Rouge", True),
        ("Ali Supermarket", "Ace Supermarket", False),
        ("Camden Pharmacy", "Camden Bakery", False),
        ("Studio 5", "Studio 6", False),
        ("Kitchen", "Thai Kitchen", False),
        ("KFC", "KFG", False),
        ("++", "--", False),
    ],
)
def test_name_similarity_tolerates_only_misreadings(first, second, expected):
    assert is_similar_name(first, second) == is_similar_name(second, first) == expected


def test_spellings_of_unlisted_shop_merge_under_most_frequent(tmp_path):
    spellings = {-8: "Masala Zome", 0: "Masala Zone", 8: "Masala Zone"}
    photos = [
        to_unlisted(
            simulate_record([(text, 0, 15), ("Rose Nails", 3, 15)], (east, 0), -3 * east, f"{east}.jpg")
        )
        for east, text in spellings.items()
    ]
    write_geojson(path := tmp_path / "map.geojson", street_map := build_map(photos))
    shops = [(shop.brand, shop.text, shop.sightings) for shop in street_map.places]
    assert shops == [(None, "Masala Zone", 3), (None, "Rose Nails", 3)]
    assert json.loads(path.read_bytes())["features"][0]["properties"]["brand"] is None
    assert [shop.text for shop in read_geojson(path).places] == ["Masala Zone", "Rose Nails"]


def test_track_whose_text_settles_is_one_shop():
    early, late = (map(to_unlisted, simulate_ride([(text, 6, 30)])) for text in ("Mxsxlx", "Masala Zone"))
    (shop,) = build_map([*list(early)[:30], *list(late)[30:]]).places
    assert (shop.text, shop.sightings, shop.at_camera) == ("Masala Zone", 1, False)


def test_unlisted_reading_merges_into_nearby_brand():
    photos = [to_unlisted(simulate_record([("VELOMAP", 0, 15)], (0, 0), None, "a.jpg"))]
    photos.append(simulate_record([("Velomar", 0, 15)], (0, 3), None, "b.jpg"))
    assert [(shop.brand, shop.text) for shop in build_map(photos).places] == [("Velomar", None)]


@given(st.integers(0, 999))
def test_photos_of_one_shop_merge_despite_compass_and_gps_errors(seed):
    generator, photos = np.random.default_rng(seed), []
    for index in range(3):
        azimuth = generator.uniform(-90, 90)
        camera = -generator.uniform(8, 20) * np.array(
            [np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))]
        )
        compass_error, gps_error = generator.uniform(-40, 40), generator.uniform(-7, 7, 2)
        heading = azimuth + compass_error
        photos.append(
            simulate_record([("A", 0, 0)], camera, heading, f"{index}.jpg", None, gps_error, -compass_error)
        )
    assert [shop.sightings for shop in build_map(photos).places] == [3]


def test_two_signs_in_one_photo_are_one_shop():
    assert len(build_map([simulate_record([("A", -8, 14), ("A", 8, 14)], (0, 0), 0)]).places) == 1


def test_lone_photo_has_viewpoint_and_no_route(tmp_path):
    old_map, new_map = (build_map([simulate_record(shops, (0, 0), None)]) for shops in ([("A", 0, 9)], []))
    assert (old_map.route, old_map.viewpoints) == ([], [ORIGIN])
    write_geojson(path := tmp_path / "new.geojson", new_map)
    assert json.loads(path.read_bytes())["features"] == []
    assert list_changes(old_map, path) == [("not_seen", "A", None)]


def test_route_connects_distant_frames_of_time_lapse():
    street_map = build_map([simulate_record([], (0, 70 * i), 0, "v.mp4", i / 30) for i in range(5)])
    assert list(map(len, street_map.route)) == [5]


def test_geojson_has_info_and_search_scope(tmp_path):
    record, survey = simulate_record([("A", 0, 9)], (0, 0), None), Survey(["A", "B"], unlisted=False)
    info = {"category": "shop/books", "tags": {"shop": "books"}}
    survey.add(replace(record, detections=[replace(record.detections[0], info=info)]))
    write_geojson(path := tmp_path / "map.geojson", survey.map())
    assert json.loads(path.read_bytes())["features"][0]["properties"]["info"] == info
    street_map = read_geojson(path)
    assert (street_map.places[0].info, street_map.brands, street_map.unlisted) == (info, ["A", "B"], False)


@pytest.mark.parametrize(
    "new_shop, brands, unlisted, expected",
    [
        (None, ["Velomar"], False, [("not_seen", "Velomar", None)]),
        (None, ["Kappa"], False, []),
        (None, [], True, []),
        ({"text": "VELOMAP"}, [], True, []),
        ({"text": "Masala Zone"}, ["Velomar"], True, [("replaced", "Masala Zone", "Velomar")]),
        ({"text": "Masala Zone"}, [], True, [("replaced", "Masala Zone", "Velomar")]),
        ({"brand": "Kappa"}, ["Kappa"], False, [("replaced", "Kappa", "Velomar")]),
        ({"brand": "Other"}, ["Other"], False, [("new", "Other", None)]),  # it may be a neighbor
    ],
)
def test_compare_considers_what_new_run_searched_for(new_shop, brands, unlisted, expected):
    old_map = make_street([make_map_shop(6, 50, "Velomar")], ["Velomar", "Kappa"], False)
    new_map = make_street([make_map_shop(6, 52, **new_shop)] if new_shop else [], brands, unlisted)
    assert list_changes(old_map, new_map) == expected


@pytest.mark.parametrize(
    "texts, unlisted, expected",
    [([], False, []), ([], True, [("not_seen", "Masala Zone", None)]), (["Masala Zome"], True, [])],
)
def test_compare_matches_unlisted_shops_by_similar_text(texts, unlisted, expected):
    old_map = make_street([make_map_shop(6, 50, text="Masala Zone")], [], True)
    new_map = make_street([make_map_shop(6, 60, text=text) for text in texts], [], unlisted)
    assert list_changes(old_map, new_map) == expected


def test_new_shop_is_flagged_if_old_run_did_not_search_for_it():
    new_map = make_street([make_map_shop(6, 50, "A"), make_map_shop(6, 90, "B")])
    changes = compare(make_street([], ["A"], False), new_map)
    assert [(change.brand, change.searched_before) for change in changes] == [("A", None), ("B", False)]


def test_compare_examines_only_nearby_shops(monkeypatch):
    shops = [make_map_shop(100 * (i % 40), 100 * (i // 40), "A") for i in range(1600)]
    distances = []
    monkeypatch.setattr(
        "math.dist", lambda *points: distances.append(1) or np.linalg.norm(np.subtract(*points))
    )
    assert compare(make_street(shops), make_street(shops)) == []
    assert len(shops) <= len(distances) < 20 * len(shops)


@pytest.mark.parametrize("has_nested_tags", [False, True])
def test_compare_accepts_overpass_export(tmp_path, has_nested_tags):
    def make_feature(osm_id, offsets, **tags):
        points = [to_position(*offset)[::-1] for offset in offsets]
        geometry = {"type": "Point", "coordinates": points[0]}
        if len(points) > 1:
            geometry = {"type": "Polygon", "coordinates": [[*points, points[0]]]}
        properties = {"tags": tags} if has_nested_tags else {"@id": osm_id} | tags
        return {"type": "Feature", "id": osm_id, "geometry": geometry, "properties": properties}

    features = [
        make_feature(
            "way/1", [(9, 0), (9, 40), (190, 40), (190, 0)], shop="supermarket", name="Velomar Extra"
        ),
        make_feature("node/2", [(8, 60)], shop="books", name="書店", **{"brand:wikidata": "Q1"}),
        make_feature("node/3", [(8, 80)], amenity="cafe", name="Old Café"),
        make_feature("node/4", [(8, 100)], shop="shoes", name="Kappa Outlet", brand="Kappa"),
        make_feature("node/5", [(8, 120)], shop="shoes", brand="Not enrolled"),
        make_feature("node/6", [(8, 140)], shop="vacant"),
        make_feature("node/7", [(8, 160)], highway="bus_stop", name="High Street"),
        make_feature("node/8", [(300, 100)], shop="shoes", brand="Kappa"),
    ]
    (path := tmp_path / "osm.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    shops = [make_map_shop(6, 20, "Velomar"), make_map_shop(6, 60, "Books", info={"wikidata": "Q1"})]
    shops += [make_map_shop(6, 80, text="Masala Zone"), make_map_shop(6, 140, text="Rose Nails")]
    changes = compare(path, make_street(shops, ["Velomar", "Books", "Kappa"], True))
    rows = [change.as_json() for change in changes]
    assert [{key: row[key] for key in row if key not in ("lat", "lon")} for row in rows] == [
        {"change": "new", "brand": None, "text": "Rose Nails"},
        {"change": "replaced", "brand": None, "text": "Masala Zone", "was": "Old Café", "osm_id": "node/3"},
        {"change": "not_seen", "brand": "Kappa", "osm_id": "node/4"},
    ]


def test_osm_file_has_new_nodes_with_tags_or_name(tmp_path):
    tags = {"brand": "M&S", "name": "M&S Food", "shop": "convenience", "takeaway": True}
    shops = [
        make_map_shop(0, 0, "Marks", info={"tags": tags, "note": "private"}),
        make_map_shop(0, 9, "Kappa"),
    ]
    shops.append(make_map_shop(0, 20, text='<b>"Café"\x00\uffff\n' + "x" * 300))
    for _ in range(2):  # an unedited file is replaced
        write_osm(path := tmp_path / "shops.osm", make_street(shops))
    root = ElementTree.parse(path).getroot()
    assert (root.get("version"), root.get("upload")) == ("0.6", "false")
    assert [node.get("id") for node in root] == ["-1", "-2", "-3"]
    assert (root[0].get("lat"), root[0].get("lon")) == ("52.2000000", "0.1200000")
    first, second, third = ({tag.get("k"): tag.get("v") for tag in node} for node in root)
    assert (first, second) == (tags | {"takeaway": "yes"}, {"name": "Kappa"})
    assert third == {"name": ('<b>"Café"\\x00 ' + "x" * 300)[:255]}
    path.write_bytes(path.read_bytes().replace(b"Kappa", b"Edited"))
    with pytest.raises(StorefrontError, match="edited"):
        write_osm(path, make_street(shops))
