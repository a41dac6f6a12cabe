"""The page's server-side state: sighting rows, the brand search, retained frames and device identity."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.config.settings import ConfigOverrides
from storefront.io.cameras import Camera
from storefront.items import Database, Item
from storefront.web import browser_cameras
from storefront.web.brand_search import list_brands
from storefront.web.editor import replace_command_hint
from storefront.web.sent_frames import SentFrameCache
from storefront.web.sighting_row import Correction
from storefront.web.sources import DisplayFrame, Source
from storefront.web.state import PageState
from tests.page_steps import BLANK_IMAGE, CENTER_BOX, LEFT_BOX, RIGHT_BOX, StepScript


def create_database(*brands):
    """Return a database with a name item for each of `brands`, whose ID is its index."""
    items = (Item("name", brand, "", id=str(index), text=brand) for index, brand in enumerate(brands))
    return Database(ConfigOverrides(), tuple(items))


def list_labels(state):
    return [row["label"] for row in state.sightings.as_json()]


@pytest.fixture
def state():
    return PageState([], create_database("Kappa", "Sigma"))


@pytest.fixture
def show_signs(state):
    """A function that applies the next frame of a camera to `state`."""
    script = StepScript()
    return lambda time, signs: state.apply_step_by_name(script.create_step(time, signs))


def add_video(state):
    """Add a video source to `state`, and return its stub player."""
    player = SimpleNamespace(status="paused", source=SimpleNamespace(name="video"))
    state.add_players([player])
    return player


def play_frames(state, player, frames, is_recorded=False):
    """Display `frames`, which maps positions to signs, in a new pass that then ends its sightings."""
    script = StepScript()
    for position, signs in [*frames.items(), (max(frames), {})]:
        step = script.create_step(position, signs)
        if is_recorded:
            state.apply_recorded_step(player, step, position)
        state.apply_player_step(player, step, position)


# Two branches of one brand, 0.4 s apart.
VIDEO_FRAMES = {index / 5: {} if index == 10 else {"Kappa": CENTER_BOX} for index in range(20)}


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(1, 20)), max_size=4), st.booleans())
def test_seeking_changes_no_row(ranges, is_brand_enrolled):
    state = PageState([], create_database(*([] if is_brand_enrolled else ["Kappa"])))
    state.apply_database(create_database("Kappa"))
    player = add_video(state)
    passes = [dict(list(VIDEO_FRAMES.items())[start : start + length]) for start, length in ranges]
    for frames in [*passes, VIDEO_FRAMES, *passes]:
        play_frames(state, player, frames, is_recorded=frames is VIDEO_FRAMES)
    intervals = [(row["position"], round(row["duration"], 1)) for row in state.sightings.as_json()]
    assert intervals == [(0, 1.8), (2.2, 1.6)]


def test_replay_lists_a_newly_enrolled_brand_once_until_it_is_undone(state):
    player, signs = add_video(state), {"Kappa": LEFT_BOX, "?MASALA": CENTER_BOX}
    play_frames(state, player, dict.fromkeys(range(5), signs), is_recorded=True)
    state.apply_database(create_database("Kappa", "Sigma", "Masala", "Omega"))
    signs = {"Kappa": LEFT_BOX, "Masala": CENTER_BOX, "Omega": RIGHT_BOX}
    for start in (3, 0, 1):
        play_frames(state, player, dict.fromkeys(range(start, 5), signs))
    assert list_labels(state) == ["Kappa", "Masala", "Omega"]
    state.apply_database(create_database("Kappa", "Sigma"))
    assert list_labels(state) == ["Kappa", "MASALA"]


@pytest.mark.parametrize("is_tracker_first", [False, True])
def test_rename_and_its_undo_keep_one_row(state, show_signs, is_tracker_first):
    show_signs(0, {"Kappa": LEFT_BOX})
    for time, name in ((1, "Delta"), (2, "Kappa")):
        if is_tracker_first:
            show_signs(time, {name: LEFT_BOX})
        state.apply_database(create_database(name, "Sigma"))
        show_signs(time, {name: LEFT_BOX})
        assert [(row["label"], row["in_view"]) for row in state.sightings.as_json()] == [(name, True)]


def test_merging_brands_keeps_separate_signs_and_its_undo_restores_their_names(state, show_signs):
    show_signs(0, {"Kappa": LEFT_BOX, "Sigma": RIGHT_BOX})
    merged_item = Item("name", "Sigma", "", id="0", text="Kappa", merged_from="Kappa")
    state.apply_database(Database(ConfigOverrides(), (merged_item, create_database("", "Sigma").items[1])))
    assert list_labels(state) == ["Sigma", "Sigma"]
    assert state.as_json()["renamed_brands"] == {"Kappa": "Sigma"}
    state.apply_database(create_database("Kappa", "Sigma"))
    assert list_labels(state) == ["Kappa", "Sigma"]


def test_rename_applies_after_the_oldest_item_is_purged(state, show_signs):
    show_signs(0, {"Kappa": LEFT_BOX})
    for name in ("Kappa", "Delta"):
        state.apply_database(Database(ConfigOverrides(), (Item("name", name, "", id="7", text=name),)))
    assert list_labels(state) == ["Delta"]


def test_undone_correction_relabels_later_rows(state, show_signs):
    show_signs(0, {"Kappa": LEFT_BOX})
    state.apply_database(create_database("Kappa", "Sigma", "Delta"))
    show_signs(1, {"Delta": LEFT_BOX})
    state.sightings.rows[1].correction = Correction(1, state.sightings.history.get_key("Delta"))
    state.sightings.merge_duplicate_rows()
    assert list_labels(state) == ["Delta"]
    show_signs(2, {})
    show_signs(20, {"Delta": LEFT_BOX})
    state.apply_database(create_database("Kappa", "Sigma"))
    state.sightings.undo_correction(1)
    show_signs(21, {"Kappa": LEFT_BOX})
    assert list_labels(state) == ["Kappa", "Kappa"]


def test_undone_false_alarm_continues_its_row(state, show_signs):
    show_signs(0, {"Kappa": LEFT_BOX})
    state.sightings.rows[1].correction = Correction(1, None)
    show_signs(60, {})
    state.sightings.undo_correction(1)
    show_signs(61, {"Kappa": LEFT_BOX})
    assert [(row["id"], row["in_view"]) for row in state.sightings.as_json()] == [(1, True)]


def test_correcting_an_earlier_row_relabels_the_sign_in_view(state, show_signs):
    for time, signs in ((0, {"Kappa": LEFT_BOX}), (1, {}), (20, {"Kappa": LEFT_BOX})):
        show_signs(time, signs)
    state.apply_database(create_database("Kappa", "Sigma", "Delta"))
    state.sightings.rows[1].correction = Correction(1, state.sightings.history.get_key("Delta"))
    show_signs(21, {"Delta": LEFT_BOX})
    assert list_labels(state) == ["Delta", "Delta"]


def test_enrolled_brand_replaces_only_an_unlisted_shop_at_its_location(state, show_signs):
    show_signs(0, {"Kappa": LEFT_BOX, "?MASALA": RIGHT_BOX})
    state.apply_database(create_database("Kappa", "Sigma", "Masala", "Omega"))
    show_signs(0.2, {"Omega": LEFT_BOX, "Masala": RIGHT_BOX})
    assert list_labels(state) == ["Kappa", "Masala", "Omega"]


@pytest.mark.parametrize(
    "query, expected_brands",
    [
        ("TA", ["TA", "T.A.", "Taco Bell", "Big Tasty", "Al's Italian Beef", "Costa"]),
        ("M&S Cafe", ["M&S Café"]),
        ("Als Beef", ["Al’s Beef", "Al's Italian Beef"]),
        ("soster", ["Søster"]),
        ("&", ["M&S Café"]),
        ("麦当", ["麦当劳"]),
    ],
)
def test_search_ranks_exact_matches_first_and_ignores_accents_and_punctuation(query, expected_brands):
    names = "Big Tasty|Costa|Taco Bell|T.A.|TA|M&S Café|Al's Italian Beef|Al’s Beef|Søster|麦当劳"
    result = list_brands(create_database(*names.split("|")), query, 100)
    assert [brand["name"] for brand in result["brands"]] == expected_brands


def test_displayed_frame_is_retained_while_another_client_receives_frames():
    cache, source = SentFrameCache(), Source(1, "video")
    for frame_id in range(1, 50):
        source.set_frame(DisplayFrame(frame_id, None, BLANK_IMAGE, None))
        for client_id in ("frozen", "playing"):
            cache.register_poll(client_id)
            if client_id == "playing" or frame_id <= 2:
                cache.add_frame(client_id, source, source.frame, frame_id - 1)
    assert [frame_id for frame_id in range(50) if cache.find_frame(source, frame_id)] == [1, 2, 48, 49]


@pytest.fixture
def devices(state):
    with Camera("browser") as camera:
        yield browser_cameras.BrowserCameras(state, [camera])


def test_devices_keep_their_names_in_any_order_of_reconnection(devices):
    names = {"third": "browser 3", "second": "browser 2", "first": "browser"}
    for device_id, name in names.items():
        devices.push_frame(device_id, BLANK_IMAGE, None, name)
    devices.push_frame("duplicate", BLANK_IMAGE, None, "browser 2")
    assert {device_id: devices.get_source(device_id).name for device_id in names} == names
    assert devices.get_source("duplicate").name == "browser 4"


def test_late_frame_from_before_a_reload_adds_no_source(devices, monkeypatch):
    devices.push_frame("old", BLANK_IMAGE, None, None)
    devices.push_frame("new", BLANK_IMAGE, "old", None)
    later_time = browser_cameras.monotonic() + 10
    monkeypatch.setattr(browser_cameras, "monotonic", lambda: later_time)
    devices.disconnect_idle_devices()
    devices.push_frame("old", BLANK_IMAGE, None, None)
    assert devices.get_source("old") is None


@pytest.mark.parametrize(
    "hint",
    [
        "",
        " Add a crop: storefront db add 'my. brands.db' BRAND IMAGE",
        " Check the path, or create it with build_db.",
        " `storefront db list` shows the ids.",
    ],
)
def test_command_hints_are_removed(hint):
    message = "St. Kappa: cannot be found by name. A name needs 2 characters."
    assert replace_command_hint(message + hint) == message
