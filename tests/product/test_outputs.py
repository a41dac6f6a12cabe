"""Output integrity: files are complete after a failure, and existing files are not lost."""

import csv
import json
import os
import shutil
import signal
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import av
import pytest

import storefront
from storefront.cli.run_outputs import RunOutputs
from storefront.output.output_lock import lock_output
from tests import geo_data, scenes
from tests.scenes import make_shop, read_json_lines, render_frame, save_image, start_cli

TEXT_OUTPUTS = ("jsonl", "events", "csv", "coco", "totals", "geojson", "osm", "report")


@pytest.fixture
def photo(tmp_path):
    image = render_frame(make_shop("BRIXTON"))[0]
    return geo_data.write_photo(tmp_path / "mon" / "IMG_1.jpg", image, geo_data.ORIGIN)


def make_output_options(directory, *names):
    """Return `--NAME=directory/NAME` for each of `names`."""
    return [f"--{name}={directory / name}" for name in names]


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_run_without_readable_input_leaves_outputs_unchanged(run_cli, db, photo, video, tmp_path):
    directory = tmp_path / "out"
    outputs = make_output_options(directory, *TEXT_OUTPUTS, "snapshots", "save")
    assert run_cli("run", photo, video, "--end", 1, "--db", db, *outputs).status == 0
    expected = read_all_files(directory)
    for name in ("corrupt.jpg", "corrupt.mp4"):
        (tmp_path / name).write_bytes(b"junk")
    for arguments in (
        [tmp_path / "corrupt.jpg", tmp_path / "corrupt.mp4", tmp_path / "absent"],
        [video, "--start", 99],
        [photo, "--gpx", tmp_path / "absent.gpx"],
        [photo, "--db", tmp_path / "absent.db"],
        [photo, "--explain", photo / "below-a-file"],
    ):
        assert run_cli("run", "--db", db, *outputs, *arguments).status == 1
        assert read_all_files(directory) == expected
        assert all(expected[directory / name] for name in TEXT_OUTPUTS)


def test_run_without_detections_replaces_every_output(run_cli, db, photo, tmp_path):
    wall_photo = geo_data.write_photo(tmp_path / "wall.jpg", render_frame()[0], geo_data.ORIGIN)
    for source in (photo, wall_photo):
        assert run_cli("run", source, "--db", db, *make_output_options(tmp_path, *TEXT_OUTPUTS)).status == 0
    assert not any(b"BRIXTON" in (tmp_path / name).read_bytes() for name in ("jsonl", "totals", "osm"))
    assert storefront.read_geojson(tmp_path / "geojson").places == []
    assert read_csv_rows(tmp_path / "csv") == []
    assert "No enrolled sign" in (tmp_path / "report").read_text("utf-8")


def test_run_without_positions_keeps_the_existing_geojson(run_cli, db, photo, tmp_path):
    outputs = make_output_options(tmp_path, "geojson")
    run_cli("run", photo, "--db", db, *outputs)
    expected = (tmp_path / "geojson").read_bytes()
    untagged_photo = save_image(tmp_path / "a.png", render_frame()[0])
    status, _, err = run_cli("run", untagged_photo, "--db", db, *outputs)
    assert status == 1 and "--gpx" in err and (tmp_path / "geojson").read_bytes() == expected


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("csv", b"snapshot", b"snapshot,note"),
        ("csv", b",,\r\n", b",,,good\r\n"),
        ("csv", b'"floor"', b'"floor",note'),
        ("totals", b"text", b"text,note"),
        ("osm", b"BRIX", b"Brix"),
        ("geojson", b"BRIX", b"Brix"),
    ],
)
def test_edited_output_is_not_overwritten(run_cli, db, photo, tmp_path, name, old, new):
    outputs = make_output_options(tmp_path, name)
    run_cli("run", photo, "--db", db, *outputs)
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes().replace(old, new))
    status, _, err = run_cli("run", photo, "--db", db, *outputs)
    assert status == 1 and "edited" in err and (tmp_path / name).read_bytes() == edited


@pytest.mark.parametrize(
    "name, content, expected_status",
    [
        ("jsonl", '{"source": "interview", "text": "notes"}\n', 1),
        ("csv", "\ufeffid,source,brand,start,end,duration,score\n1,a.mp4,A,0,1,1,0.9\n", 0),
        ("report", '<!doctype html>\n<html lang="en"></html>\n', 1),
        ("report", '<!doctype html>\n<meta name="generator" content="Storefront">\n<html lang="en">', 0),
    ],
    ids=["foreign-jsonl", "released-csv", "foreign-html", "released-report"],
)
def test_released_formats_are_replaced_but_foreign_files_are_not(
    run_cli, db, photo, tmp_path, name, content, expected_status
):
    (tmp_path / name).write_bytes(content.encode())
    assert run_cli("run", photo, "--db", db, *make_output_options(tmp_path, name)).status == expected_status


def test_sources_with_equal_names_in_separate_runs_are_both_saved(run_cli, db, photo, video, tmp_path):
    other_photo = save_image(tmp_path / "tue" / photo.name, render_frame()[0])
    for input_directory in (photo.parent, other_photo.parent):
        shutil.copy(video, input_directory)
    output_directory = tmp_path / "out"
    for input_directory in (photo.parent, other_photo.parent, photo.parent):
        assert (
            run_cli("run", input_directory, "--end", 0.2, "--db", db, "--save", output_directory).status == 0
        )
    assert sorted(os.listdir(output_directory)) == ["IMG_1-2.jpg", "IMG_1.jpg", "walk-2.mp4", "walk.mp4"]
    saved_image = storefront.read_image(output_directory / "IMG_1-2.jpg").astype(float)
    assert abs(saved_image - storefront.read_image(other_photo)).mean() < 3


def test_logo_crops_from_separate_runs_are_both_saved(run_cli, tmp_path):
    output_directory = tmp_path / "mon" / "out"
    for day in ("mon", "tue", "mon"):
        scan = save_image(tmp_path / day / "scan.png", scenes.render_letter(scenes.make_emblem_shop(1), 3)[0])
        assert run_cli("documents", scan.parent, "--save", output_directory).status == 0
    assert sorted(os.listdir(output_directory / "logos")) == ["scan-2-p1-1.png", "scan-p1-1.png"]


def test_outputs_inside_the_input_directory_are_not_read_as_inputs(run_cli, db, photo):
    outputs = make_output_options(photo.parent, "save", "explain", "snapshots", "jsonl")
    for _ in range(2):
        assert run_cli("run", photo.parent, "--db", db, *outputs).status == 0
        assert len(read_json_lines(photo.parent / "jsonl")) == 1
    assert len(os.listdir(photo.parent / "snapshots")) == 2


@pytest.mark.parametrize("option", ["--save", "--explain", "--snapshots"])
def test_directory_options_reject_file_extensions(run_cli, db, photo, tmp_path, option):
    status, _, err = run_cli("run", photo, "--db", db, option, tmp_path / "x.geojson")
    assert status == 2 and "use --geojson" in err and not (tmp_path / "x.geojson").exists()
    assert run_cli("run", photo, "--db", db, option, tmp_path / "2026.05.04").status == 0


def test_each_sign_in_a_photo_has_a_csv_row_and_a_snapshot(run_cli, db, tmp_path):
    image = render_frame(make_shop("BRIXTON"), make_shop("Tandoor"))[0]
    path = geo_data.write_photo(tmp_path / "a.jpg", image, geo_data.ORIGIN)
    run_cli("run", path, "--db", db, *make_output_options(tmp_path, "csv", "snapshots"))
    rows, recognizer = read_csv_rows(tmp_path / "csv"), storefront.Recognizer(db)
    assert sorted(row["brand"] for row in rows) == ["BRIXTON", "Tandoor"]
    for row in rows:
        assert (row["source"], row["start"], float(row["lat"])) == (str(path), "", geo_data.ORIGIN[0])
        assert scenes.list_brands(recognizer.recognize(row["snapshot"])) == [row["brand"]]


def test_info_reaches_every_output_of_photos_and_videos(run_cli, db, video, tmp_path):
    photo = save_image(tmp_path / "a.png", render_frame(make_shop("Velomar"))[0])
    outputs = make_output_options(tmp_path, "jsonl", "csv", "totals", "coco")
    assert run_cli("run", photo, video, "--end", 1, "--db", db, *outputs).status == 0
    for name in ("csv", "totals"):
        rows = read_csv_rows(tmp_path / name)
        assert [(row["source"], row["floor"]) for row in rows] == [(str(photo), "2"), (str(video), "2")]
    detections = [item for record in read_json_lines(tmp_path / "jsonl") for item in record["detections"]]
    annotations = json.loads((tmp_path / "coco").read_bytes())["annotations"]
    assert len(detections) > 1 and all(item["info"] == {"floor": 2} for item in [*detections, *annotations])


def test_unlisted_shop_and_alternatives_reach_every_output(run_cli, db, photo, tmp_path, monkeypatch):
    def run_with_fixed_detections(sources, **arguments):
        (step,) = run(sources, **arguments)
        (detection,) = step.record.detections
        detections = [
            replace(detection, alternatives=("Brixton Ltd",)),
            replace(detection, brand=None, text="Café Zoë"),
        ]
        yield replace(step, record=replace(step.record, detections=detections))

    run = storefront.run
    monkeypatch.setattr(storefront, "run", run_with_fixed_detections)
    outputs = make_output_options(tmp_path, *TEXT_OUTPUTS, "snapshots", "save")
    status, out, _ = run_cli("run", photo, "--db", db, *outputs)
    assert status == 0 and "Café Zoë (unlisted)" in out and "BRIXTON (or Brixton Ltd)" in out
    for name in ("csv", "totals"):
        names = [(row["brand"], row["text"]) for row in read_csv_rows(tmp_path / name)]
        assert names == [("BRIXTON", ""), ("", "Café Zoë")]
    brand_row, unlisted_row = read_csv_rows(tmp_path / "csv")
    assert json.loads(brand_row["alternatives"]) == ["Brixton Ltd"] and "Café Zoë" in unlisted_row["snapshot"]
    assert all(
        "Café Zoë" in (tmp_path / name).read_text("utf-8") for name in ("jsonl", "geojson", "osm", "report")
    )
    dataset = json.loads((tmp_path / "coco").read_bytes())
    annotation, category = dataset["annotations"][-1], dataset["categories"][-1]
    assert (annotation["text"], annotation["category_id"]) == ("Café Zoë", category["id"])
    assert category["name"] == "unlisted shop"


def test_files_are_completed_after_stdout_closes(db, photo, tmp_path):
    process = start_cli("run", *[photo] * 6, "--db", db, *make_output_options(tmp_path, "jsonl"))
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0 and len(read_json_lines(tmp_path / "jsonl")) == 6


def test_run_without_file_outputs_stops_when_stdout_closes(db, video):
    process = start_cli("run", *[video] * 2000, "--db", db, "--jsonl", "-")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 0 and "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGHUP"])
def test_outputs_are_complete_after_a_signal(db, video, tmp_path, signal_name):
    outputs = make_output_options(tmp_path, "events", "save", "coco", "report")
    process = start_cli("run", *[video] * 30, "--db", db, *outputs, "--jsonl", "-")
    for _ in range(10):
        process.stdout.readline()
    process.send_signal(getattr(signal, signal_name))
    _, err = process.communicate()
    event_types = [event["event"] for event in read_json_lines(tmp_path / "events")]
    assert process.returncode == 130 and "Traceback" not in err
    assert event_types.count("enter") == event_types.count("leave") > 0
    assert len(json.loads((tmp_path / "coco").read_bytes())["images"]) >= 10
    assert (tmp_path / "report").read_text("utf-8").endswith("</html>\n")
    with av.open(str(tmp_path / "save" / "walk.mp4")) as container:
        assert len(list(container.decode(video=0))) > 0
    assert not list(tmp_path.rglob(".*"))


@pytest.fixture
def fake_camera(monkeypatch):
    """Make every camera show a BRIXTON sign, and end after its first `enter` event."""
    has_entered, write_step = threading.Event(), RunOutputs.write_step

    def observe_step(outputs, step):
        write_step(outputs, step)
        if step.events:
            has_entered.set()

    def create_fake_driver(*_):
        image = render_frame(make_shop("BRIXTON"))[0]
        has_entered.clear()

        def read_frames():
            for frame_index in range(10_000):
                yield image, frame_index / 10
                if has_entered.wait(0.02):
                    return

        return SimpleNamespace(read_frames=read_frames, timeout=60)

    monkeypatch.setattr(RunOutputs, "write_step", observe_step)
    monkeypatch.setattr("storefront.io.cameras._create_driver", create_fake_driver)


def test_camera_logs_and_recordings_are_kept_across_restarts(run_cli, db, tmp_path, fake_camera):
    outputs = make_output_options(tmp_path, "events", "jsonl", "csv", "save")
    assert run_cli("run", "0", "--db", db, *outputs).status == 0
    with (tmp_path / "events").open("a") as file:
        file.write('{"event": "enter", "id')  # a partial write, as after a power failure
    assert run_cli("run", "0", "--db", db, *outputs).status == 0
    events = read_json_lines(tmp_path / "events")
    expected_events = [("enter", 1), ("leave", 1), ("enter", 2), ("leave", 2)]
    assert [(event["event"], event["id"]) for event in events] == expected_events
    assert [row["id"] for row in read_csv_rows(tmp_path / "csv")] == ["1", "2"]
    assert len(os.listdir(tmp_path / "save")) == 2
    assert [record["frame"] for record in read_json_lines(tmp_path / "jsonl")].count(0) == 2
    for event in events:
        assert abs(datetime.fromisoformat(event["time_of_day"]) - datetime.now(UTC)) < timedelta(minutes=10)


def test_camera_documents_get_a_new_name_at_a_restart(run_cli, db, tmp_path, fake_camera):
    names = {"report": "a.html", "geojson": "a.geojson", "coco": "a.json", "totals": "a.csv", "save": "a.mp4"}
    outputs = [f"--{option}={tmp_path / name}" for option, name in names.items()]
    assert run_cli("run", "0", "--db", db, *outputs).status == 0
    first_files = read_all_files(tmp_path)
    status, _, err = run_cli("run", "0", "--db", db, *outputs)
    assert status == 0 and "a-2.html" in err and read_all_files(tmp_path).items() > first_files.items()
    assert set(os.listdir(tmp_path)) == {*names.values(), *(f"a-2{name[1:]}" for name in names.values())}


@pytest.mark.parametrize("camera", ["0", "front door=0"])
def test_run_on_files_does_not_replace_camera_outputs(run_cli, db, photo, tmp_path, fake_camera, camera):
    directory = tmp_path / "out"
    outputs = make_output_options(directory, "jsonl", "events", "csv", "coco", "totals", "report")
    outputs.append(f"--save={directory / 'a.mp4'}")
    assert run_cli("run", photo, "--db", db, *outputs[:3]).status == 0  # the camera appends to these lines
    assert run_cli("run", camera, "--db", db, *outputs).status == 0
    expected = read_all_files(directory)
    commands = [("run", photo, "--db", db, output) for output in outputs]
    for command in [*commands, ("documents", photo, "--jsonl", directory / "events")]:
        status, _, err = run_cli(*command)
        assert status == 1 and "a camera's results" in err
    assert read_all_files(directory) == expected


def test_outputs_of_a_video_without_an_extension_are_replaced(run_cli, db, video, tmp_path):
    source, outputs = shutil.copy(video, tmp_path / "clip"), make_output_options(tmp_path, "jsonl")
    for _ in range(2):
        assert run_cli("run", source, "--end", 0.1, "--db", db, *outputs).status == 0


def test_second_run_on_an_output_is_refused_until_the_first_is_killed(run_cli, db, photo, video, tmp_path):
    directory = tmp_path / "out"
    outputs = make_output_options(directory, *TEXT_OUTPUTS, "save", "snapshots", "explain")
    process = start_cli("run", *[video] * 100, "--db", db, "--threads", 1, *outputs)
    try:
        process.stdout.readline()
        (tmp_path / "link").symlink_to(directory / "jsonl")
        commands = [("run", photo, "--db", db, output) for output in outputs]
        for command in [*commands, ("documents", photo, "--jsonl", tmp_path / "link")]:
            status, _, err = run_cli(*command)
            assert status == 1 and "is being written by another run" in err
    finally:
        process.kill()
        process.communicate()
    assert {record["source"] for record in read_json_lines(directory / "jsonl")} == {str(video)}
    assert run_cli("run", photo, "--db", db, *outputs).status == 0
    assert not list(directory.glob(".*"))


def test_output_is_locked_if_no_lock_file_fits_beside_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    path = str(tmp_path / ("a" * 250))
    with lock_output(path), pytest.raises(storefront.StorefrontError, match="another run"), lock_output(path):
        pass
    assert not os.listdir(tmp_path)


def test_full_disk_leaves_complete_lines_and_the_previous_report(run_cli, db, photo, tmp_path):
    resource = pytest.importorskip("resource")
    assert run_cli("run", photo, "--db", db, *make_output_options(tmp_path, "report")).status == 0
    previous_report = (tmp_path / "report").read_bytes()
    for name in ("report", "jsonl"):
        process = start_cli(
            "run",
            *[photo] * 5,
            "--db",
            db,
            *make_output_options(tmp_path, name),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
        assert f"{name}: cannot be written" in process.communicate()[1] and process.returncode == 1
    assert (tmp_path / "report").read_bytes() == previous_report
    assert 0 < len(read_json_lines(tmp_path / "jsonl")) < 5
    assert not list(tmp_path.glob(".*"))
