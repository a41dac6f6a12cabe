"""The run report and the search report, in a browser with a phone's viewport."""

import re

import pytest

import storefront
from storefront import Detection, Record, Step, UsageError
from storefront.output.run_report import Report
from tests import geo_data, scenes
from tests.scenes import make_shop, render_frame

BRAND_WITH_MARKUP = "<img src=x onerror=alert(1)>\"'"

REPORT_URL = "http://127.0.0.1/report.html"  # the fixture answers it, so no request leaves the browser


@pytest.fixture(scope="module")
def browser():
    from tests.servers.browser import launch_browser

    with launch_browser("chromium") as browser:
        yield browser


@pytest.fixture
def open_report(browser):
    """A function that opens an HTML file, and returns the page and its (aborted) requests."""
    context = browser.new_context(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    page, requests, errors = context.new_page(), [], []
    page.route("http*://**", lambda route: (requests.append(route.request), route.abort()))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog), dialog.dismiss()))

    def open_file(path, is_served=False):
        page.route(REPORT_URL, lambda route: route.fulfill(path=path))
        page.goto(REPORT_URL if is_served else path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
        assert page.evaluate(
            """[...document.querySelectorAll('a[href^="#"]')].every((a) => document.querySelector(a.hash))"""
        )
        return page, requests

    yield open_file
    context.close()
    assert not errors


def make_photo_step(index, offset, *labels, capture_time=None):
    """Return the step of a photo at `offset` meters from the origin. Lowercase labels are unlisted shops."""
    lat, lon = geo_data.to_position(*offset) if offset else (None, None)
    quad = ((0, 0), (9, 0), (9, 9), (0, 9))
    detections = [
        Detection(
            None if label.islower() else label,
            0.9,
            (0, 0, 9, 9),
            quad,
            text=label if label.islower() else None,
        )
        for label in labels
    ]
    record = Record(source=f"{index}.jpg", size=(64, 48), lat=lat, lon=lon, ms=0, detections=detections)
    return Step(record, capture_time=capture_time)


def write_report(path, steps, **options):
    report = Report(**options)
    for step in steps:
        report.add(step)
    report.write(path)
    return path


@pytest.fixture
def street_report(tmp_path):
    """A report whose 27 dots are about 5 pixels apart, so that they overlap."""
    steps = [make_photo_step(index, (8 * index, 5 * (index % 2)), f"Shop {index}") for index in range(26)]
    return write_report(tmp_path / "report.html", [*steps, make_photo_step(26, (420, 0), "Shop 3")])


def get_dot_centers(page):
    return page.evaluate(
        """[...document.querySelectorAll(".markers i")].map((dot) => {
            const { x, y, width, height } = dot.getBoundingClientRect();
            return [x + width / 2, y + height / 2];
        })"""
    )


def get_dialog_title(page):
    return page.locator("dialog[open] b").inner_text()


def test_run_report_shows_totals_timeline_and_map(open_report, db_copy, video, tmp_path):
    storefront.add_crop(db_copy, BRAND_WITH_MARKUP, make_shop("HALCYON").render_crop())
    photos = []
    for index, brand in enumerate(("HALCYON", "Tandoor")):
        image, position = render_frame(make_shop(brand))[0], geo_data.to_position(30 * index, 0)
        photos.append(geo_data.write_photo(tmp_path / f"{index}<b>.jpg", image, position))
    report = Report()
    for step in storefront.run([*photos, video], storefront.Recognizer(db_copy), end=1.5):
        report.add(step)
    report.write(tmp_path / "report.html")
    page, requests = open_report(tmp_path / "report.html")
    headings = page.locator("#brands th").all_inner_texts()
    rows = [
        dict(zip(headings, text.split("\t"), strict=True))
        for text in page.locator("#brands tbody tr").all_inner_texts()
    ]
    assert {row["Brand"] for row in rows} == {BRAND_WITH_MARKUP, "Tandoor", "Velomar"}
    assert 0.5 < float(rows[0]["Seconds on screen"]) <= 1.5
    assert 1 < float(rows[0]["Mean share"].rstrip("%")) < 30
    assert page.locator(".timeline a").count() == page.locator(".cards img").count() == 3

    west, east = (marker.bounding_box() for marker in page.locator(".markers a").all())
    scale_bar = page.locator(".scale")
    pixels_per_meter = scale_bar.bounding_box()["width"] / float(scale_bar.inner_text().split()[0])
    assert (east["x"] - west["x"]) / pixels_per_meter == pytest.approx(30, abs=1) and east["y"] == west["y"]
    page.locator(".markers i").last.click()
    dialog_text = page.locator("dialog").inner_text()
    assert "Tandoor" in dialog_text and "at the camera" in dialog_text
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Zoom in").click()
    assert requests == []


def test_tap_opens_nearest_dot(open_report, street_report):
    page, _ = open_report(street_report)
    for index, (x, y) in enumerate(get_dot_centers(page)[:26]):
        page.touchscreen.tap(x, y)
        assert get_dialog_title(page) == f"Shop {index}"
        page.keyboard.press("Escape")
    page.locator(".markers a").nth(7).press("Enter")
    assert get_dialog_title(page) == "Shop 7"


def test_wheel_zooms_around_pointer_and_drag_pans(open_report, street_report):
    page, _ = open_report(street_report)
    before = get_dot_centers(page)
    page.mouse.move(*before[4])
    page.mouse.wheel(0, -250)
    page.wait_for_selector(".map.zoomed")
    after = get_dot_centers(page)
    assert after[4] == pytest.approx(before[4], abs=1.5)
    assert after[9][0] - after[4][0] == pytest.approx(2 * (before[9][0] - before[4][0]), abs=1)
    page.mouse.down()
    page.mouse.move(after[4][0] + 40, after[4][1], steps=2)
    page.mouse.up()
    assert get_dot_centers(page)[4][0] == pytest.approx(after[4][0] + 40, abs=1.5)
    assert page.locator("dialog[open]").count() == 0


@pytest.mark.parametrize("direction", [(1, 0), (0, 1)])
def test_pinch_zooms_map_and_not_page(open_report, street_report, direction):
    page, _ = open_report(street_report)
    before, session = get_dot_centers(page), page.context.new_cdp_session(page)
    (x, y), (dx, dy) = before[20], direction
    for event_type, radius in [("touchStart", 30), *(("touchMove", radius) for radius in range(40, 91, 10))]:
        points = [
            {"x": x + sign * radius * dx, "y": y + sign * radius * dy, "id": sign + 1} for sign in (-1, 1)
        ]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    after = get_dot_centers(page)
    assert after[20] == pytest.approx(before[20], abs=3)
    assert after[22][0] - after[20][0] == pytest.approx(3 * (before[22][0] - before[20][0]), rel=0.05)
    assert page.evaluate("visualViewport.scale") == 1


def test_brand_table_leads_to_its_shops_on_map(open_report, street_report):
    page, _ = open_report(street_report)
    for label, indices in (("Shop 3", [3, 26]), ("Shop 20", [20])):
        page.locator("#brands").get_by_role("link", name=label, exact=True).click()
        assert page.locator(".markers .selected b:visible").all_inner_texts() == [label] * len(indices)
        assert all(0 < x < 360 and 0 < y < 740 for x, y in map(get_dot_centers(page).__getitem__, indices))
    page.get_by_role("button", name="Show all shops").click()
    assert page.locator(".selected, .zoomed").count() == 0


def test_lone_photo_shows_camera_and_each_of_its_shops(open_report, tmp_path):
    page, _ = open_report(
        write_report(tmp_path / "r.html", [make_photo_step(0, (0, 0), "Kappa", "<i>masala")])
    )
    assert page.locator(".markers b:visible").all_inner_texts() == ["Kappa", "<i>masala"]
    assert "route" not in page.locator(".legend").inner_text()
    assert "<i>masala unlisted" in page.locator("#brands").inner_text()
    assert "mlat=52.2&mlon=0.12" in page.get_by_role("link", name="52.2, 0.12").get_attribute("href")
    page.touchscreen.tap(*get_dot_centers(page)[0])
    page.locator("dialog").get_by_role("button", name="<i>masala").click()
    assert get_dialog_title(page) == "<i>masala"


def test_osm_tiles_are_offered_only_with_referer(open_report, tmp_path):
    path = write_report(tmp_path / "r.html", [make_photo_step(0, (0, 0), "Kappa")])
    page, requests = open_report(path)
    assert page.get_by_label("Show map tiles").count() == 0
    open_report(path, is_served=True)
    assert requests == []
    with page.expect_request("https://tile.openstreetmap.org/17/65579/43176.png") as request:
        page.get_by_label("Show map tiles").check()
    assert request.value.headers["referer"] == "http://127.0.0.1/"
    assert page.get_by_text("© OpenStreetMap contributors").is_visible()


def test_custom_tiles_are_offered_in_local_file(open_report, tmp_path):
    steps, tile_url = [make_photo_step(0, (0, 0), "Kappa")], "http://127.0.0.1/{z}/{y}/{x}?a=1&b=2"
    page, requests = open_report(write_report(tmp_path / "r.html", steps, tile_url=tile_url))
    assert requests == []
    with page.expect_request("http://127.0.0.1/17/43176/65579?a=1&b=2"):
        page.get_by_label("Show map tiles").check()


@pytest.mark.parametrize("url", ["", "javascript:{z}{x}{y}", "https://example.org/{z}/{x}.png"])
def test_invalid_tile_url_raises_usage_error(url):
    with pytest.raises(UsageError, match="tile URL"):
        Report(tile_url=url)


@pytest.mark.parametrize(
    "step, gpx, reason",
    [
        (make_photo_step(0, None, "Kappa"), None, "no photo or video has a GPS position"),
        (make_photo_step(0, None, "Kappa"), "tracks/ride.gpx", "the track ride.gpx gave no position"),
        (make_photo_step(0, None, capture_time=1.0), None, "a live camera has no GPS position"),
        (make_photo_step(0, (0, 0)), None, "no shop was seen"),
    ],
)
def test_report_without_map_states_reason(tmp_path, step, gpx, reason):
    html = write_report(tmp_path / "r.html", [step], gpx=gpx).read_text("utf-8")
    assert re.search("There is no map: (.*)", html)[1].startswith(reason)
    assert 'id="map"' not in html


def test_search_report_links_queries_and_enlarges_hits(open_report, photos, tmp_path):
    storefront.build_index(sorted(photos.iterdir())[:4], tmp_path / "index")
    queries = [
        scenes.save_image(tmp_path / f"{brand}.png", make_shop(brand).render_crop())
        for brand in ("ZEPHYRA", "BRIXTON")
    ]
    with storefront.Searcher(tmp_path / "index") as searcher:
        hits_by_query = {query: searcher.search(query) for query in queries}
        storefront.write_report(tmp_path / "report.html", hits_by_query, searcher)
    page, requests = open_report(tmp_path / "report.html")
    page.get_by_role("link", name="BRIXTON.png").click()
    (thumbnail := page.locator(":target .enlarge")).click()
    assert page.locator("dialog img").bounding_box()["width"] > 1.8 * thumbnail.bounding_box()["width"]
    assert "03.jpg" in page.locator("dialog").inner_text() and requests == []
