"""Browser tests of the page's editing, seeking and layout, on an in-process server."""

import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

import storefront
from storefront.io.images import encode_jpeg
from tests.page_steps import BLANK_IMAGE, LEFT_BOX, StepScript
from tests.scenes import wait_until
from tests.servers.browser import click_button, launch_browser, open_page


@pytest.fixture(scope="module")
def browser():
    with launch_browser("chromium") as launched_browser:
        yield launched_browser


@contextmanager
def open_live_page(browser, recognizer, **server_options):
    with (
        closing(storefront.LivePage(recognizer, port=0, **server_options)) as server,
        open_page(browser, server.url) as page,
    ):
        yield page, server


@pytest.fixture
def brands_page(browser, db_copy):
    """The Brands tab of a page that edits `db_copy`."""
    with open_live_page(browser, storefront.Recognizer(db_copy)) as (page, _):
        page.get_by_role("tab", name="Brands").click()
        yield page


def expand_brand(page, name):
    page.locator(".brand summary b").get_by_text(name, exact=True).click()


def add_brand(page, name):
    click_button(page, "Add brand")
    page.keyboard.type(f"{name}\n")


def upload_list(page, *names):
    click_button(page, "Add brand")
    file = {"name": "shops.txt", "mimeType": "text/plain", "buffer": "\n".join(names).encode()}
    page.locator("#form-files input").set_input_files(file)
    page.get_by_role("button", name="Add", exact=True).click()


def test_edits_persist_across_uploads_and_removed_brands_are_collapsed_and_purged(brands_page, db_copy):
    page, names = brands_page, ("Subwya", "Kappa", "M&S Café")
    upload_list(page, *names)
    expand_brand(page, "Subwya")
    click_button(page, "Rename: Subwya")
    page.keyboard.type("Subway")
    expect(page.get_by_label("Change the spelling too")).to_be_checked()
    page.keyboard.press("Enter")
    expand_brand(page, "Kappa")
    click_button(page, "Remove: Kappa")
    expect(page.locator("#removed > summary")).to_have_text("1 removed brand")
    upload_list(page, *names, "Omega")
    expect(page.locator("#toast p")).to_have_text(
        "Enrolled Omega. Already enrolled: Subway, M&S Café. Still removed: Kappa."
    )
    assert storefront.Recognizer(db_copy).pipeline.gallery.database.spellings["Subway"] == ["Subway"]

    click_button(page.locator("#toast"), "Undo")
    expect(page.locator("#removed > summary")).to_have_text("2 removed brands")
    expect(page.locator(".brand.removed")).to_have_count(0)
    page.locator("#removed > summary").click()
    expect(page.locator(".brand.removed summary b")).to_have_text(["Omega", "Kappa"])
    click_button(page, "Purge for good")
    page.get_by_role("button", name="Purge", exact=True).click()
    expect(page.locator("#removed")).to_be_hidden()
    expect(page.locator("#last-change")).to_be_hidden()
    assert not any(item.removed for item in storefront.list_items(db_copy))

    page.get_by_label("Find a brand").fill("M&S Cafe")
    expect(page.locator(".brand summary b")).to_have_text(["M&S Café"])


def test_removed_crops_are_offered_and_alerts_cover_nothing_and_name_no_command(brands_page):
    page = brands_page
    expand_brand(page, "Tandoor")
    click_button(page, "Remove: Tandoor")
    expect(page.locator("#removed")).to_be_visible()
    add_brand(page, "Tandoor")
    click_button(page.locator("#alerts"), "Restore crops")
    expect(page.locator(".brand", has_text="Tandoor")).to_contain_text("2 crops, 1 name")
    expect(page.locator("#alerts")).to_be_empty()

    add_brand(page, "كارفور")
    expect(page.locator("#alerts")).to_contain_text("Add a picture under Brands.")
    assert "storefront db" not in page.locator("#alerts").inner_text()
    alerts, panel = (page.locator(selector).bounding_box() for selector in ("#alerts", "#panel"))
    assert alerts["y"] + alerts["height"] <= panel["y"]
    assert panel["y"] + panel["height"] <= page.viewport_size["height"]


def test_rename_keeps_one_row_for_a_sign_in_view(browser, db_copy):
    script = StepScript()
    with open_live_page(browser, storefront.Recognizer(db_copy)) as (page, server):
        server.show(script.create_step(0, {"Velomar": LEFT_BOX}))
        for time, (old_name, new_name) in enumerate((("Velomar", "Velo Bar"), ("Velo Bar", "Velomar")), 1):
            storefront.rename_brand(db_copy, old_name, new_name)
            expect(page.locator(".sighting b")).to_have_text([new_name])
            server.show(script.create_step(time, {new_name: LEFT_BOX}))
            expect(page.locator(".labels span")).to_have_text([new_name])
            expect(page.locator(".sighting b")).to_have_text([new_name])


def test_read_only_page_has_no_edit_controls(browser, recognizer):
    with open_live_page(browser, recognizer, read_only=True) as (page, server):
        server.show(StepScript().create_step(0, {"Velomar": LEFT_BOX}))
        expect(page.locator(".sighting")).to_be_visible()
        page.get_by_role("tab", name="Brands").click()
        expand_brand(page, "Tandoor")
        expect(page.locator("button:visible:not([role=tab])")).to_have_text(
            ["Try a picture", "Guide me to a shop", "Guide me"]
        )


def test_rows_equal_the_output_after_seeking_during_the_first_playback(browser, recognizer, video):
    sightings = []
    with open_live_page(browser, recognizer) as (page, server):
        steps = server.play([video])
        thread = threading.Thread(
            target=lambda: sightings.extend(row for step in steps for row in step.sightings)
        )
        thread.start()
        for position in ("5", "1", "7"):
            page.get_by_role("slider").fill(position)
        thread.join()
        expect(page.locator(".tile .badge")).to_have_text("Ended")
        expected_rows = [
            f"{row.brand} · 0:{int(row.start):02d} · {row.end - row.start:.1f} s"
            for row in sorted(sightings, key=lambda row: -row.start)
        ]
        script = (
            "(rows) => rows.map((row) => [...row.querySelectorAll('b, .timing')].map((x) => x.textContent))"
        )
        wait_until(
            lambda: list(map("".join, page.locator(".sighting").evaluate_all(script))) == expected_rows
        )
    assert len(sightings) > 1


@pytest.mark.parametrize("is_frame_cached", [True, False])
def test_enrollment_uses_the_dragged_frame_while_another_window_is_open(browser, recognizer, is_frame_cached):
    def show_gray_frame(level, viewing_page):
        image = np.full((960, 2560, 3), level, np.uint8)
        server.show(StepScript(image=image).create_step(level, {}))
        viewing_page.wait_for_function(f"() => Math.abs(({read_level})('.tile canvas')[0] - {level}) < 3")

    read_level = """(selector, canvas = document.querySelector(selector)) =>
        canvas ? [canvas.getContext('2d').getImageData(5, 5, 1, 1).data[0], canvas.width] : []"""
    with open_live_page(browser, recognizer) as (page, server), open_page(browser, server.url) as other_page:
        if not is_frame_cached:
            page.route("**/frame.jpg?*", lambda route: route.fulfill(status=404, json={"error": "Evicted."}))
        show_gray_frame(60, page)
        bounds = page.locator(".tile canvas").bounding_box()
        page.mouse.move(bounds["x"] + 20, bounds["y"] + 20)
        page.mouse.down()
        for level in range(100, 240, 20):
            show_gray_frame(level, other_page)
        page.mouse.move(bounds["x"] + 200, bounds["y"] + 100)
        page.mouse.up()
        expect(page.get_by_role("dialog")).to_be_visible()
        level, width = page.evaluate(read_level, "#crop-selector canvas")
        assert level == pytest.approx(60, abs=3) and (width == 2560) == is_frame_cached


def test_pending_image_long_names_and_landscape_layout(browser, recognizer):
    with open_live_page(browser, recognizer) as (page, server):
        for side in ("north", "south"):
            script = StepScript(f"2026-05-01_shopping_street_{side}_side_front_camera.mp4")
            server.show(script.create_step(0, {"Velomar": LEFT_BOX}))
        page.set_viewport_size({"width": 360, "height": 640})
        source_names = page.locator(".source-name")
        expect(source_names).to_contain_text(["sout", "nort"])
        for locator in (source_names, page.locator(".tile h3")):
            assert locator.evaluate_all("(all) => all.every((text) => text.scrollWidth <= text.clientWidth)")

        for width, height in ((640, 360), (844, 340), (932, 430)):
            page.set_viewport_size({"width": width, "height": height})
            bounds = page.locator(".tile canvas").first.bounding_box()
            assert bounds["width"] > width / 2 and bounds["y"] + bounds["height"] <= height + 1

        routes = []
        page.route("**/api/image?*", lambda route: routes.append(route))
        file = {"name": "shop.jpg", "mimeType": "image/jpeg", "buffer": encode_jpeg(BLANK_IMAGE)}
        page.locator("#image-file").set_input_files(file)
        expect(page.locator("#open-image")).to_have_text("Recognising…")
        wait_until(lambda: page.evaluate("1") and routes)[0].fulfill(json={})
        expect(page.locator("#open-image")).to_have_text("Try a picture")
