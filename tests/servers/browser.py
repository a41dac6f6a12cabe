"""Drives Debian's Chromium and Firefox, with mocks for the camera and speech synthesis."""

import base64
import json
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from storefront.io.images import encode_jpeg
from tests import scenes

TIMEOUT_MS = 60_000
PHONE_VIEWPORT = {"width": 360, "height": 640}
LAPTOP_VIEWPORT = {"width": 1280, "height": 720}
MOCKS_SCRIPT = Path(__file__).with_name("browser_mocks.js").read_text()
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,  # the tests use IP addresses only
    "network.captive-portal-service.enabled": False,
    "network.trr.mode": 5,
    "dom.push.connection.enabled": False,
}

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_browser(name, camera_file=None):
    """Yield the browser `name`, "chromium" or "firefox".

    Chromium's fake camera plays the Motion JPEG `camera_file`. Firefox's shows a solid color.
    """
    with sync_playwright() as playwright:
        if name == "firefox":  # the moz-firefox channel drives an unpatched Firefox over WebDriver BiDi
            fake_camera = {"media.navigator.streams.fake": True, "media.navigator.permission.disabled": True}
            browser = playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=scenes.require_program("firefox-esr", "firefox"),
                firefox_user_prefs=FIREFOX_PREFERENCES | fake_camera,
            )
        else:
            camera_flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
            if camera_file:
                camera_flags.append(f"--use-file-for-fake-video-capture={camera_file}")
            browser = playwright.chromium.launch(
                executable_path=scenes.require_program("chromium", "chromium-browser", "google-chrome"),
                args=CHROMIUM_FLAGS + camera_flags,
            )
        try:
            yield browser
        finally:
            browser.close()


def encode_data_url(image):
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image, 95)).decode()


@contextmanager
def open_page(browser, url, viewport=LAPTOP_VIEWPORT, camera_image=None, deny_camera=False, **options):
    """Yield a page at `url` in a new context, and assert that no script error or external request occurs.

    The mock camera streams `camera_image`. If that is None, the browser's fake camera is used.
    """
    context, errors = browser.new_context(viewport=viewport, **options), []
    context.set_default_timeout(TIMEOUT_MS)
    image_url = encode_data_url(camera_image) if camera_image is not None else None
    mock_options = json.dumps({"cameraImageUrl": image_url, "denyCamera": deny_camera})
    context.add_init_script(f"Object.assign(window, {mock_options}); {MOCKS_SCRIPT}")
    page, allowed_prefixes = context.new_page(), (url.partition("/?")[0], "data:", "blob:")

    def check_request(request):
        if not request.url.startswith(allowed_prefixes):
            errors.append(request.url)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", check_request)
    try:
        page.goto(url)
        yield page
    finally:
        context.close()
    assert not errors, errors


def click_button(container, name):
    container.get_by_role("button", name=name).click()


def set_camera_image(page, image):
    page.evaluate("(url) => { window.cameraImageUrl = url; }", encode_data_url(image))


def get_spoken_texts(page):
    return page.evaluate("spokenUtterances.map((utterance) => utterance.text)")


def assert_spoken(page, *phrases):
    """Wait until `phrases` are spoken in order, and discard the utterances up to the last match."""
    for phrase in phrases:
        scenes.wait_until(
            lambda phrase=phrase: any(phrase in text for text in get_spoken_texts(page)), TIMEOUT_MS / 1000
        )
        page.evaluate(
            """(phrase) => {
                const index = spokenUtterances.findIndex(({ text }) => text.includes(phrase));
                spokenUtterances.splice(0, index + 1);
            }""",
            phrase,
        )


def to_viewport_box(bounds, box, image_size):
    """Return `box` in viewport pixels, for an image of `image_size` (width, height) that fills `bounds`."""
    scale_x, scale_y = bounds["width"] / image_size[0], bounds["height"] / image_size[1]
    x1, y1, x2, y2 = box
    left, top = bounds["x"], bounds["y"]
    return [left + x1 * scale_x, top + y1 * scale_y, left + x2 * scale_x, top + y2 * scale_y]


def drag_mouse(page, x1, y1, x2, y2):
    page.mouse.move(x1, y1)
    page.mouse.down()
    page.mouse.move(x2, y2, steps=3)
    page.mouse.up()


def is_within_viewport(page, locator):
    """Return True if `locator` is vertically inside the viewport and the page has no horizontal overflow."""
    bounds, viewport = locator.bounding_box(), page.viewport_size
    return (
        page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        and 0 <= bounds["y"] <= viewport["height"] - bounds["height"]
    )
