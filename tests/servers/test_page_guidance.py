"""Browser tests of speech, guidance and unlisted shops, on scripted steps and an in-process server."""

import itertools
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

import storefront
from storefront.database.edit import list_items
from tests.page_steps import CENTER_BOX, LEFT_BOX, RIGHT_BOX, StepScript
from tests.scenes import make_shop, render_frame, wait_until
from tests.servers.browser import assert_spoken, click_button, get_spoken_texts, launch_browser, open_page


@pytest.fixture(scope="module")
def browser():
    with launch_browser("chromium") as launched_browser:
        yield launched_browser


@contextmanager
def open_scripted_page(browser, recognizer, **script_options):
    """Yield a page, and a function that shows the next frame with the given signs."""
    script, times = StepScript(**script_options), itertools.count(step=0.2)
    with closing(storefront.LivePage(recognizer, port=0)) as server, open_page(browser, server.url) as page:
        yield page, lambda signs, **fields: server.show(script.create_step(next(times), signs, **fields))


def test_backlog_is_shortened_and_drops_only_signs_that_left(browser, recognizer):
    with open_scripted_page(browser, recognizer) as (page, show_signs):
        page.evaluate("holdUtterances = true")
        page.get_by_label("Speak sightings").check()
        signs = dict.fromkeys(["Velomar", "Tandoor", "QUILLON"], LEFT_BOX) | {"BRIXTON": RIGHT_BOX}
        show_signs(signs | {"ZEPHYRA": LEFT_BOX})
        expect(page.locator(".sighting .badge:visible")).to_have_count(5)
        show_signs(signs)
        expect(page.locator(".sighting .badge:visible")).to_have_count(4)
        page.evaluate("holdUtterances = false")
        page.wait_for_function("() => spokenUtterances.length === 3")
        assert get_spoken_texts(page)[1:] == ["Velomar, Tandoor, QUILLON, left", "BRIXTON, on your right"]


def test_guidance_speaks_only_of_its_brand_and_follows_a_rename(browser, db_copy):
    with open_scripted_page(browser, storefront.Recognizer(db_copy)) as (page, show_signs):
        click_button(page, "Guide me to a shop")
        page.keyboard.type("Nobody\n")
        expect(page.locator("#form-error")).to_contain_text("No brand has that name")
        page.get_by_label("Brand", exact=True).fill("velomar")
        page.keyboard.press("Enter")
        assert_spoken(page, "Looking for Velomar")
        for box, expected_text in (
            (LEFT_BOX, "Velomar, on your left"),
            (CENTER_BOX, "Velomar, ahead"),
            ((120, 100, 520, 200), "Velomar, close, ahead"),
            (None, "Velomar, lost, last seen ahead"),
        ):
            show_signs({"Tandoor": RIGHT_BOX} | ({"Velomar": box} if box else {}))
            expect(page.locator("#guidance-status p")).to_have_text(expected_text)
            wait_until(lambda expected_text=expected_text: expected_text in get_spoken_texts(page))
        assert not any("Tandoor" in text for text in get_spoken_texts(page))

        page.reload()
        storefront.rename_brand(db_copy, "Velomar", "Velo Bar")
        expect(page.locator("#guidance-status p")).to_have_text("Looking for Velo Bar")
        click_button(page, "Stop guidance")
        assert_spoken(page, "Tandoor, on your right")
        expect(page.get_by_role("button", name="Guide me to a shop")).to_be_focused()


def test_alternatives_are_listed_and_outlined(browser, recognizer):
    with open_scripted_page(browser, recognizer) as (page, show_signs):
        show_signs({"Velomar": LEFT_BOX}, alternatives=("Tandoor",))
        expect(page.locator(".labels span")).to_have_text("Velomar or Tandoor")
        expect(page.locator(".sighting .note")).to_have_text("or Tandoor")


def test_unlisted_shops_are_spoken_and_enrolled_into_a_new_database(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "brands.db").write_text("an unrelated file")
    image, boxes = render_frame(make_shop("HALCYON"), make_shop("STRANGER"))
    first_box, second_box = (tuple(map(float, box)) for box in boxes)
    recognizer = storefront.Recognizer(unlisted=True)
    with open_scripted_page(browser, recognizer, image=image) as (page, show_signs):
        page.get_by_label("Speak sightings").check()
        show_signs({"?HALCYON": first_box, "?STRANGFR": second_box})
        assert_spoken(page, "HALCYON, ahead")
        expect(page.locator(".sighting .note")).to_have_text(["Unlisted", "Unlisted"])

        click_button(page, "Correct text: STRANGFR")
        expect(page.get_by_label("Name", exact=True)).to_have_value("STRANGFR")
        page.keyboard.type("_not\n")
        expect(page.locator("#form-error")).to_contain_text("A brand's name")
        assert [path.name for path in tmp_path.glob("*.db")] == ["brands.db"]
        page.get_by_label("Name", exact=True).fill("Stranger")
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_contain_text("brands-2.db")
        click_button(page, "Enrol: HALCYON")
        expect(page.locator(".sighting .note")).to_have_text(["Was STRANGFR", "Enrolled"])

        show_signs({"HALCYON": first_box, "Stranger": second_box})
        page.mouse.move(5, 5)
        assert_spoken(page, "Stranger, ahead")
        expect(page.locator(".sighting b")).to_have_text(["Stranger", "HALCYON"])
    assert recognizer.brands == ["HALCYON", "Stranger"]
    assert [item.kind for item in list_items(tmp_path / "brands-2.db", "HALCYON")] == ["name", "crop"]
    assert (tmp_path / "brands.db").read_text() == "an unrelated file"
