"""End-to-end tests of the live page in Chromium and Firefox."""

import os
import signal

import pytest
from playwright.sync_api import expect

import storefront
from storefront.database.edit import add_name, list_items, rename_brand
from storefront.io.images import encode_jpeg
from tests import scenes
from tests.scenes import list_brands, make_shop, render_frame
from tests.servers.browser import (
    PHONE_VIEWPORT,
    assert_spoken,
    click_button,
    drag_mouse,
    get_spoken_texts,
    is_within_viewport,
    launch_browser,
    open_page,
    set_camera_image,
    to_viewport_box,
)
from tests.servers.server_process import run_live_page, run_server

# Velomar is enrolled and HALCYON is not.
STREET_IMAGE, STREET_BOXES = render_frame(make_shop("Velomar"), make_shop("HALCYON"))
TANDOOR_IMAGE = render_frame(make_shop("Tandoor"))[0]
PLAYBACK_TIMEOUT_MS = 300_000  # playback skips no frame, so it is many times slower on a loaded machine


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    camera_file = tmp_path_factory.mktemp("camera") / "street.mjpeg"
    camera_file.write_bytes(encode_jpeg(STREET_IMAGE) * 5)
    with launch_browser(request.param, camera_file) as launched_browser:
        yield launched_browser


# Firefox runs only the tests of browser-dependent behavior: cameras, timeouts, dialogs and keyboard input.
chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def expect_labels(container):
    return expect(container.locator(".labels span"))


def get_focused_name(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.id")


def pad_box(box):
    return [edge + margin for edge, margin in zip(box, (-10, -10, 10, 10), strict=True)]


# Phones


def test_native_browser_camera_feeds_a_source(browser, db):
    with (
        run_live_page("browser", "--db", db) as server,
        open_page(browser, server.url, PHONE_VIEWPORT) as page,
    ):
        expect(page.get_by_role("article", name="This device (browser)")).to_contain_text("Live")
        if browser.browser_type.name == "chromium":
            expect_labels(page).to_have_text(["Velomar"])
        click_button(page, "Stop filming")
        expect(page.locator("#no-sources")).to_contain_text("No device is filming")


def test_outlines_stay_aligned_after_device_rotation(browser, db):
    with (
        run_live_page("browser", "--db", db, "--rotate", 90) as server,
        open_page(browser, server.url, PHONE_VIEWPORT, camera_image=TANDOOR_IMAGE) as page,
    ):
        for name, size, viewport in (
            ("Velomar", (480, 640), (360, 640)),
            ("BRIXTON", (640, 480), (640, 360)),
        ):
            image, [box] = render_frame(make_shop(name), size=size)
            page.set_viewport_size(dict(zip(("width", "height"), viewport, strict=True)))
            set_camera_image(page, image)
            expect_labels(page).to_have_text([name])
            canvas_bounds = page.locator(".tile canvas").bounding_box()
            outline = page.evaluate("document.querySelector('polygon').getBoundingClientRect().toJSON()")
            outline_box = [outline[edge] for edge in ("left", "top", "right", "bottom")]
            assert canvas_bounds["width"] / canvas_bounds["height"] == pytest.approx(
                size[0] / size[1], rel=0.02
            )
            assert scenes.compute_box_iou(outline_box, to_viewport_box(canvas_bounds, box, size)) > 0.5
            assert page.evaluate("document.documentElement.scrollWidth") <= viewport[0]


def test_two_devices_get_separate_sources_that_persist_across_reloads_and_restarts(browser, db):
    with (
        run_live_page("browser", "--db", db) as server,
        open_page(browser, server.url, camera_image=STREET_IMAGE) as first_page,
    ):
        expect_labels(first_page).to_have_text(["Velomar"])
        with open_page(browser, server.url, camera_image=TANDOOR_IMAGE) as second_page:
            expect_labels(second_page.get_by_role("article", name="browser", exact=True)).to_have_text(
                ["Velomar"]
            )
            first_page.reload()  # the second page is a viewer and must not take over the source
            expect_labels(first_page.get_by_role("article", name="This device (browser)")).to_have_text(
                ["Velomar"]
            )
            assert len(server.get_state()["sources"]) == 1

            first_page.get_by_label("Speak sightings").check()
            click_button(second_page, "Use this device's camera")
            expect_labels(second_page.get_by_role("article", name="This device (browser 2)")).to_have_text(
                ["Tandoor"]
            )
            expect_labels(first_page.get_by_role("article", name="browser 2")).to_have_text(["Tandoor"])
            expect(first_page.locator(".sighting", has_text="Tandoor")).to_contain_text("browser 2")
            assert not any("Tandoor" in text for text in get_spoken_texts(first_page))  # a different source

            second_page.reload()
            expect_labels(second_page.get_by_role("article", name="This device (browser 2)")).to_have_text(
                ["Tandoor"]
            )
            expect_labels(second_page.get_by_role("article", name="browser", exact=True)).to_have_text(
                ["Velomar"]
            )

            first_page.evaluate("muteCamera = true")  # so that the second device reconnects first
            server.stop(signal.SIGKILL)
            server.start()
            expect_labels(first_page.get_by_role("article", name="browser 2", exact=True)).to_have_text(
                ["Tandoor"]
            )
            first_page.evaluate("muteCamera = false")
            expect_labels(first_page.get_by_role("article", name="This device (browser)")).to_have_text(
                ["Velomar"]
            )
            assert not any("Tandoor" in text for text in get_spoken_texts(first_page))
            click_button(second_page, "Stop filming")
            expect(first_page.get_by_role("article")).to_have_count(1)


@chromium_only
def test_denied_muted_and_dark_cameras_are_reported_until_they_recover(browser, db):
    with (
        run_live_page("browser", "--db", db) as server,
        open_page(browser, server.url, PHONE_VIEWPORT, camera_image=STREET_IMAGE, deny_camera=True) as page,
    ):
        expect(page.locator("#alerts")).to_contain_text("The camera is blocked")
        assert is_within_viewport(page, page.locator(".alert"))
        page.get_by_label("Speak sightings").check()
        assert_spoken(page, "The camera is blocked")
        page.evaluate("denyCamera = false")
        click_button(page, "Use this device's camera")
        expect_labels(page).to_have_text(["Velomar"])
        expect(page.locator("#alerts")).to_be_empty()
        assert_spoken(page, "The camera is back")
        page.evaluate("muteCamera = true")
        assert_spoken(page, "The camera is muted")
        page.evaluate("muteCamera = false")
        assert_spoken(page, "The camera is back")
        set_camera_image(page, STREET_IMAGE // 10)
        expect(page.locator(".status-message")).to_contain_text("too dark")


@chromium_only
def test_speech_selects_a_language_persists_across_reloads_and_can_be_disabled(browser, db_copy):
    rename_brand(db_copy, "Tandoor", "麦当劳")
    with (
        run_live_page("browser", "--db", db_copy) as server,
        open_page(browser, server.url, camera_image=STREET_IMAGE) as page,
    ):
        page.get_by_label("Speak sightings").check()
        page.reload()
        expect(page.get_by_label("Speak sightings")).to_be_checked()
        expect(page.locator("#alerts")).to_contain_text("Tap the page")
        page.keyboard.press("Shift")
        expect(page.locator("#alerts")).to_be_empty()
        assert_spoken(page, "Velomar, ahead")
        set_camera_image(page, TANDOOR_IMAGE)
        scenes.wait_until(lambda: "麦当劳" in get_spoken_texts(page))
        utterances = [
            (utterance["text"], utterance["lang"][:2]) for utterance in page.evaluate("spokenUtterances")
        ]
        assert utterances[utterances.index(("麦当劳", "zh")) + 1] == ("ahead", "en")
        page.evaluate("holdUtterances = true")
        for is_checked in (False, True, False):  # enabling speech starts an utterance
            page.get_by_label("Speak sightings").set_checked(is_checked)
        assert page.evaluate("pendingUtterances") == []


@chromium_only
def test_missing_token_shows_the_login_form(browser, db, tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    with (
        run_server("serve", "--db", db, "--host", "127.0.0.1", env=environment) as server,
        open_page(browser, server.url.partition("?")[0], PHONE_VIEWPORT, ignore_https_errors=True) as page,
    ):
        page.get_by_label("Address or token").fill(server.url)
        click_button(page, "Open")
        expect(page.get_by_role("tab", name="Brands")).to_contain_text("7")
        assert "token" not in page.evaluate("location.href")


# Outages


def test_server_hang_and_restart_are_announced_and_clear_stale_state(browser, db):
    with (
        run_live_page("browser", "--db", db) as server,
        open_page(browser, server.url, PHONE_VIEWPORT, camera_image=STREET_IMAGE) as page,
    ):
        page.get_by_label("Speak sightings").check()
        expect_labels(page).to_have_text(["Velomar"])

        server.process.send_signal(signal.SIGSTOP)
        assert_spoken(page, "does not answer")
        expect_labels(page).to_have_count(0)
        expect(page.locator("#in-view")).to_have_text("Nothing is being watched")
        assert is_within_viewport(page, page.locator(".alert"))
        server.process.send_signal(signal.SIGCONT)
        assert_spoken(page, "is back", "Velomar, ahead")

        server.stop(signal.SIGKILL)
        assert_spoken(page, "does not answer")
        click_button(page.locator(".sighting").first, "False alarm")
        expect(page.locator("#toast")).to_contain_text("does not answer")
        set_camera_image(page, TANDOOR_IMAGE)
        server.start()
        assert_spoken(page, "is back", "Tandoor, ahead")
        expect_labels(page).to_have_text(["Tandoor"])
        expect(page.locator(".sighting b")).to_have_text(["Tandoor"])
        expect(page.locator("#alerts")).to_be_empty()
        expect(page.locator("#toast")).to_be_hidden()


@chromium_only
def test_stalled_camera_clears_its_outlines_and_is_announced(browser, db):
    with run_live_page("browser", "--db", db) as server:
        server.post_api("frame?device_id=remote", encode_jpeg(STREET_IMAGE))
        with open_page(browser, server.url, camera_image=TANDOOR_IMAGE, deny_camera=True) as page:
            click_button(page, "Use this device's camera")
            click_button(page, "Dismiss")  # a viewer now, even if the remote device timed out during the load
            page.get_by_label("Speak sightings").check()
            scenes.wait_until(
                lambda: (
                    server.post_api("frame?device_id=remote", encode_jpeg(STREET_IMAGE))
                    or page.locator("polygon").count()
                )
            )
            page.evaluate("spokenUtterances.length = 0")
            assert_spoken(page, "gives no picture")
            expect_labels(page).to_have_count(0)


# Files


@chromium_only
def test_files_play_concurrently_and_support_pause_seek_and_replay(browser, db, video, photos):
    with (
        run_live_page(video, *sorted(photos.iterdir())[:3], "--db", db) as server,
        open_page(browser, server.url) as page,
    ):
        video_tile, slideshow_tile = (
            page.get_by_role("article", name=name) for name in ("walk.mp4", "Pictures")
        )
        expect(page.locator(".tile .badge")).to_have_text(["Ended", "Ended"], timeout=PLAYBACK_TIMEOUT_MS)
        expect_labels(slideshow_tile).to_have_text([scenes.BRAND_NAMES[2]])
        click_button(slideshow_tile, "Previous picture")
        expect_labels(slideshow_tile).to_have_text([scenes.BRAND_NAMES[1]])

        rows = page.locator(".sighting", has_text="walk.mp4").locator("b")
        expect(rows).to_have_text(["Velomar", "BRIXTON", "Velomar"])
        click_button(page, "Show: BRIXTON, walk.mp4")
        expect_labels(video_tile).to_have_text(["BRIXTON"])
        page.reload()
        expect_labels(video_tile).to_have_text(["BRIXTON"])
        expect(video_tile.locator(".badge")).to_have_text("Paused")

        video_tile.get_by_role("slider").press("Home")
        expect(video_tile.locator(".time")).to_contain_text("0:00 /")
        expect_labels(video_tile).to_have_text(["Velomar"])
        click_button(video_tile, "Play")
        video_tile.get_by_role("button", name="Replay").click(timeout=PLAYBACK_TIMEOUT_MS)
        click_button(video_tile, "Pause")
        expect(video_tile.locator(".badge")).to_have_text("Paused")
        expect(page.locator(".sighting")).to_have_count(6)


def test_enrollment_pauses_the_video_and_labels_the_new_sign(browser, db_copy, tmp_path):
    name = "<img src=x onerror=alert(1)> & co"
    video = scenes.write_video(tmp_path / "long.mp4", ((STREET_IMAGE, index / 2) for index in range(600)))
    with run_live_page(video, "--db", db_copy) as server, open_page(browser, server.url) as page:
        expect_labels(page).to_have_text(["Velomar"])
        x1, y1, x2, y2 = to_viewport_box(
            page.locator(".tile canvas").bounding_box(), pad_box(STREET_BOXES[1]), (640, 480)
        )
        drag_mouse(page, x1, y1, x1 + 1, y1 + 1)
        drag_mouse(page, x1, y1, x2, y2)  # would be blocked if the 1 px drag had opened the dialog
        expect(page.get_by_label("Brand", exact=True)).to_be_focused()
        expect(page.locator(".tile .badge")).to_have_text("Paused")
        position = server.get_state()["sources"][0]["position"]
        page.keyboard.type(name)
        page.get_by_role("button", name="Enrol", exact=True).dblclick()
        expect(page.locator(".labels span", has_text=name)).to_be_visible()
        expect(page.locator("#toast")).to_contain_text(f"Enrolled {name}.")
        source = server.get_state()["sources"][0]  # it may since have returned to the frame of the drag
        assert source["status"] == "paused" and source["position"] <= position
        assert page.locator("img[src=x]").count() == 0 and get_focused_name(page).startswith("Enrol a sign")
    assert [item.kind for item in list_items(db_copy) if item.brand == name] == ["crop"]


def test_keyboard_enrollment_from_an_uploaded_image(browser, db_copy, tmp_path):
    photo = scenes.save_image(tmp_path / "shop.png", render_frame(make_shop("HALCYON"))[0])
    with (
        run_server("serve", "--db", db_copy) as server,
        open_page(browser, server.url, PHONE_VIEWPORT) as page,
    ):
        page.locator("#image-file").set_input_files(photo)
        expect(page.get_by_role("img", name="Picture with no known sign")).to_be_visible()
        enroll_button = page.get_by_role("button", name="Enrol a sign")
        expect(enroll_button).to_be_enabled()  # the frame arrives after the state
        enroll_button.press("Enter")
        expect(page.get_by_role("application")).to_be_focused()
        for key in ("ArrowLeft", "ArrowLeft", *["Shift+ArrowRight"] * 5, "Enter"):
            page.keyboard.press(key)
        page.keyboard.type("_not\n")
        expect(page.locator("#form-error")).to_contain_text("A brand's name")
        assert is_within_viewport(page, page.locator("#form-error"))
        page.get_by_label("Brand", exact=True).fill("Halcyon")
        page.keyboard.press("Enter")
        expect(page.get_by_role("img", name="Picture with Halcyon")).to_be_visible()
        click_button(page, "Close this picture")
        expect(page.locator("#in-view")).to_have_text("Nothing is being watched")
    assert list_brands(storefront.Recognizer(db_copy).recognize(photo)) == ["Halcyon"]


# Corrections


@chromium_only
def test_false_alarm_and_brand_corrections_can_be_undone(browser, db_copy):
    with (
        run_live_page("browser", "--db", db_copy) as server,
        open_page(browser, server.url, camera_image=STREET_IMAGE) as page,
    ):
        row = page.locator(".sighting").last
        page.get_by_role("button", name="False alarm: Velomar").dblclick()
        expect(page.locator("#in-view")).to_have_text("No known sign in view")
        assert get_focused_name(page).startswith("Undo: Velomar")
        assert storefront.Recognizer(db_copy).recognize(STREET_IMAGE) == []
        page.reload()
        click_button(row, "Undo")
        expect_labels(page).to_have_text(["Velomar"])

        click_button(row, "Other brand")
        page.keyboard.type("Velo Bar\n")
        expect_labels(page).to_have_text(["Velo Bar"])
        expect(row).to_contain_text("Was Velomar")
        expect(page.locator(".sighting b")).to_have_text(["Velo Bar"])
        click_button(page, "Undo the last change")
        expect_labels(page).to_have_text(["Velomar"])
        expect(page.locator(".sighting b")).to_have_text(["Velomar"])
    assert "Velo Bar" not in storefront.Recognizer(db_copy).brands


@chromium_only
def test_sighting_list_is_frozen_while_hovered(browser, db):
    with (
        run_live_page("browser", "--db", db) as server,
        open_page(browser, server.url, camera_image=STREET_IMAGE) as page,
    ):
        page.get_by_role("button", name="False alarm: Velomar").hover()
        row_bounds = page.locator(".sighting").bounding_box()
        set_camera_image(page, TANDOOR_IMAGE)
        expect(page.get_by_role("button", name="1 new")).to_be_visible()
        expect(page.locator(".sighting .badge")).to_be_hidden()
        assert page.locator(".sighting").bounding_box() == row_bounds
        page.mouse.move(5, 5)
        expect(page.locator(".sighting b")).to_have_text(["Tandoor", "Velomar"])


@chromium_only
def test_brands_are_added_renamed_removed_and_restored(browser, db_copy, tmp_path):
    def locate_brand(name):
        return page.locator(".brand", has=page.locator("summary b", has_text=name))

    def read_stored_brands():
        return storefront.Recognizer(db_copy).brands

    crop = scenes.save_image(tmp_path / "halcyon.png", make_shop("HALCYON").render_crop(None))
    with (
        run_server("serve", "--db", db_copy) as server,
        open_page(browser, server.url, PHONE_VIEWPORT) as page,
    ):
        page.get_by_role("tab", name="Brands").click()
        click_button(page, "Add brand")
        page.keyboard.type("Halcyon\n")
        expect(locate_brand("Halcyon")).to_contain_text("1 name")
        locate_brand("Halcyon").locator("summary").click()
        click_button(page, "Add picture: Halcyon")
        page.locator("#form-files input").set_input_files(crop)
        page.get_by_role("button", name="Add", exact=True).click()
        expect(locate_brand("Halcyon")).to_contain_text("1 crop, 1 name")
        expect(page.get_by_role("img", name="crop 2 of Halcyon")).to_have_js_property("complete", True)

        click_button(page, "Delete: crop 2 of Halcyon")
        expect(locate_brand("Halcyon").locator("summary small")).to_have_text("1 name")
        click_button(page, "Restore: crop 2 of Halcyon")
        expect(locate_brand("Halcyon").locator("summary small")).to_have_text("1 crop, 1 name")
        click_button(page, "Remove: Halcyon")
        expect(page.locator("#brands")).to_be_focused()
        assert "Halcyon" not in read_stored_brands() and is_within_viewport(page, page.locator("#toast"))
        page.locator("#removed > summary").click()
        locate_brand("Halcyon").locator("summary").click()
        click_button(page, "Restore: Halcyon")

        page.locator("#brands summary", has_text="Halcyon").click()
        click_button(page, "Rename: Halcyon")
        page.keyboard.type("Tandoor\n")  # merges the two brands
        expect(locate_brand("Tandoor")).to_contain_text("3 crops, 1 name")
        assert page.evaluate("document.activeElement !== document.body")
        click_button(page.locator("#toast"), "Undo")
        expect(locate_brand("Tandoor")).to_contain_text("2 crops")
        assert {"Halcyon", "Tandoor"} <= set(read_stored_brands())

        add_name(db_copy, "Kappa")  # an external edit
        expect(locate_brand("Kappa")).to_be_visible()
        page.get_by_label("Find a brand").fill("kap")
        expect(page.locator("summary b")).to_have_text(["Kappa"])
