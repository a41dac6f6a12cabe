"""File playback: pausing, seeking and replaying must not change the outputs of a run."""

import shutil
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storefront.errors import StorefrontError, raise_error
from storefront.io.video import read_video
from storefront.playback import multiplexer
from storefront.playback.player import Player
from storefront.records import Event, Record
from storefront.runner.steps import Step
from tests import scenes
from tests.servers.server_process import run_live_page

FRAME_COUNT, FRAME_PERIOD = 40, 0.002
ALL_FRAMES = list(range(FRAME_COUNT))
SIGN_INTERVAL, SIGN_DURATION = 10, 6  # frames


@dataclass
class FakeVideoSource:
    """A fake video. Its duration extends past its last frame, and each read pass restarts the sighting IDs.

    A record's `ms` holds the number of the pass that produced it.
    """

    name: str
    start: float = 0.0
    pass_count: int = 0

    def get_last_position(self):
        return FRAME_COUNT * FRAME_PERIOD

    def iter_steps(self, position, stop, on_error):
        self.pass_count += 1
        pass_number, in_view, sighting_ids = self.pass_count, None, iter(range(1, FRAME_COUNT))
        frames = [frame for frame in range(FRAME_COUNT) if frame * FRAME_PERIOD >= position]
        if not frames:
            return on_error(StorefrontError("`position` is past the last frame."))
        for frame in frames:
            events = []
            if frame % SIGN_INTERVAL < SIGN_DURATION and not in_view:
                events = [self.create_event("enter", in_view := next(sighting_ids))]
            elif frame % SIGN_INTERVAL >= SIGN_DURATION and in_view:
                events, in_view = [self.create_event("leave", in_view)], None
            yield (
                frame * FRAME_PERIOD,
                Step(Record(source=self.name, frame=frame, time=0, ms=pass_number, detections=[]), events),
            )
            if stop.is_set():
                break
        yield frame * FRAME_PERIOD, Step(None, [self.create_event("leave", in_view)] if in_view else [])

    def create_event(self, kind, sighting_id):
        default_fields = {"time": 0, "score": 1, "box": (0, 0, 1, 1), "info": {}, "since": 0, "until": 0}
        return Event(
            event=kind, id=sighting_id, source=self.name, brand="A", bearing="ahead", **default_fields
        )


@contextmanager
def start_players(count, on_step=lambda player, step: None):
    """Yield `count` players, their displayed steps by player, the output steps, and the stop event."""
    displayed_steps, stop_event = {}, threading.Event()

    def on_display(player, step):
        displayed_steps.setdefault(player, []).append(step)
        on_step(player, step)

    players = [Player(FakeVideoSource(str(index)), on_display) for index in range(count)]
    steps = multiplexer.multiplex_sources(players, [], None, None, stop_event, raise_error)
    yield players, displayed_steps, steps, stop_event
    for player in players:
        player.close()


def list_frame_indices(steps, source="0"):
    return [step.record.frame for step in steps if step.record and step.record.source == source]


def assert_each_sighting_ends(steps):
    in_view = set()
    for event in (event for step in steps for event in step.events):
        assert (event.id in in_view) == (event.event == "leave")
        in_view ^= {event.id}
    assert not in_view


@settings(max_examples=25)
@given(st.lists(st.none() | st.just("refresh") | st.floats(0, 2 * FRAME_COUNT * FRAME_PERIOD), max_size=60))
def test_no_frame_is_duplicated_or_lost(actions):
    def apply_action(player, step):
        """Apply the next generated action, once per displayed frame."""
        action = actions.pop() if actions else None
        if action == "refresh":
            player.pause()
            player.refresh()
            player.play()
        elif action is not None:
            player.seek(action)
            player.play()

    with start_players(2, apply_action) as (players, _, steps, _):
        output_steps = list(steps)
        scenes.wait_until(lambda: all(player.status == "ended" for player in players))
    assert list_frame_indices(output_steps, "0") == list_frame_indices(output_steps, "1") == ALL_FRAMES
    assert_each_sighting_ends(output_steps)
    sighting_ids = {event.id for step in output_steps for event in step.events}
    assert len(sighting_ids) == 2 * FRAME_COUNT // SIGN_INTERVAL
    assert [player.error_message for player in players] == [None, None]


def test_playback_reads_a_file_once_and_replay_outputs_nothing():
    with start_players(1) as ([player], displayed_steps, steps, _):
        output_steps = list(steps)
        assert (player.status, player.source.pass_count) == ("ended", 1)
        player.play()
        scenes.wait_until(lambda: player.status == "ended")
    assert (
        list_frame_indices(displayed_steps[player]) == 2 * list_frame_indices(output_steps) == 2 * ALL_FRAMES
    )
    assert_each_sighting_ends(displayed_steps[player])


def test_backward_seek_rejoins_the_first_read_pass():
    def seek_once(player, step):
        if step.record and step.record.frame == 17 and player.source.pass_count == 1:
            player.seek(0)

    with start_players(1, seek_once) as ([player], displayed_steps, steps, _):
        list(steps)
    pass_numbers = [step.record.ms for step in displayed_steps[player] if step.record]
    assert list_frame_indices(displayed_steps[player]) == [*range(18), *range(FRAME_COUNT)]
    assert pass_numbers[18] == 2 and pass_numbers[-1] == 1


def test_autoplay_is_limited_and_stop_ends_open_sightings():
    def pause_player(player, step):
        player.pause()

    player_count = multiplexer.MAX_AUTOPLAY_COUNT + 1
    with start_players(player_count, pause_player) as (players, displayed_steps, steps, stop_event):
        output_steps = [next(steps) for _ in range(multiplexer.MAX_AUTOPLAY_COUNT)]
        scenes.wait_until(lambda: len(displayed_steps) == multiplexer.MAX_AUTOPLAY_COUNT)
        assert players[-1].status == "waiting"
        stop_event.set()
        output_steps += steps
    assert_each_sighting_ends(output_steps)
    assert players[-1].source.pass_count == 0


def test_all_queued_files_are_played():
    with start_players(multiplexer.MAX_AUTOPLAY_COUNT + 2) as (players, _, steps, _):
        output_steps = list(steps)
    assert all(list_frame_indices(output_steps, player.source.name) == ALL_FRAMES for player in players)


def test_callback_exception_propagates_to_the_caller():
    with start_players(1, lambda player, step: 1 / 0) as (_, _, steps, _), pytest.raises(ZeroDivisionError):
        list(steps)


def test_seeking_changes_no_output(db, video, tmp_path, run_cli):
    second_video = shutil.copy(video, tmp_path / "second.mp4")

    def build_arguments(directory):
        (tmp_path / directory).mkdir()
        names = {"--jsonl": "r.jsonl", "--events": "e.jsonl", "--csv": "s.csv", "--save": "annotated"}
        outputs = [value for option, name in names.items() for value in (option, tmp_path / directory / name)]
        return video, second_video, "--db", db, "--start", 0.5, "--end", 5, *outputs

    def read_outputs(directory):
        def read_lines(name, ignored_fields):
            return [
                {**line, **dict.fromkeys(ignored_fields)}
                for line in scenes.read_json_lines(tmp_path / directory / name)
            ]

        records = read_lines("r.jsonl", ["ms"])
        for detection in (detection for record in records for detection in record["detections"]):
            detection["id"] = "id" in detection
        by_source = [
            [line for line in (*records, *read_lines("e.jsonl", ["id"])) if line["source"] == str(source)]
            for source in (video, second_video)
        ]
        frame_counts = {
            path.name: len(list(read_video(path)))
            for path in (tmp_path / directory / "annotated").glob("*.mp4")
        }
        return by_source, frame_counts, len((tmp_path / directory / "s.csv").read_text().splitlines())

    assert run_cli("run", *build_arguments("batch")).status == 0
    with run_live_page(*build_arguments("live")) as server:
        source_id = scenes.wait_until(lambda: server.get_state()["sources"])[0]["id"]
        for position in (4, 1, 3):
            server.post_api(f"sources/{source_id}/pause?position={position}")
            scenes.wait_until(lambda: abs(server.get_state()["sources"][0]["position"] - position) < 0.1)  # noqa: B023
        server.post_api(f"sources/{source_id}/play")
        server.wait_for_stderr("The page stays open")
        assert read_outputs("live") == read_outputs("batch")  # complete before shutdown
        server.post_api(f"sources/{source_id}/play?position=0")
        scenes.wait_until(lambda: server.get_state()["sources"][0]["status"] == "ended")
        listed_brands = [
            row["brand"] for row in server.get_state()["sightings"] if row["source_id"] == source_id
        ]
    assert read_outputs("live") == read_outputs("batch")
    events = scenes.read_json_lines(tmp_path / "live/e.jsonl")
    assert sorted(listed_brands) == sorted(
        event["brand"] for event in events if event["event"] == "enter" and event["source"] == str(video)
    )
    sighting_ids = {(event["source"], event["id"]) for event in events}
    detection_ids = {
        (record["source"], detection["id"])
        for record in scenes.read_json_lines(tmp_path / "live/r.jsonl")
        for detection in record["detections"]
        if "id" in detection
    }
    assert detection_ids == sighting_ids
    assert len({sighting_id for _, sighting_id in sighting_ids}) == len(sighting_ids)


def test_corrupt_file_reports_an_error_and_other_files_play(db, video, tmp_path):
    (corrupt := tmp_path / "corrupt.mp4").write_bytes(b"not a video")
    with run_live_page(corrupt, video, "--db", db, "--end", 1, expected_status=1) as server:
        server.wait_for_stderr("The page stays open")
        sources = server.get_state()["sources"]
    assert "corrupt.mp4: cannot be read" in sources[0]["error"]
    assert [(source["status"], source["has_current_frame"]) for source in sources] == [
        ("ended", False),
        ("ended", True),
    ]
