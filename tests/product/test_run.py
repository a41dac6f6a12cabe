"""`run`, `evaluate` and `demo`, through the command line and the Python API."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import PIL.Image
import pytest

import storefront
from storefront.output.labels import render_label
from storefront.output.snapshots import SnapshotWriter
from tests import geo_data, scenes
from tests.scenes import list_brands, make_shop, read_json_lines, render_frame, save_image


@pytest.fixture
def photo(tmp_path):
    return save_image(tmp_path / "in" / "shop.png", render_frame(make_shop("BRIXTON"))[0])


def test_run_writes_records_and_reports_unreadable_files(run_cli, db, photo, tmp_path):
    save_image(photo.with_name("wall.jpg"), render_frame()[0])
    photo.with_name("truncated.png").write_bytes(photo.read_bytes()[:900])
    status, out, err = run_cli(
        "run", photo.parent, tmp_path / "absent.jpg", "--db", db, "--jsonl", tmp_path / "out.jsonl"
    )
    shop_record, wall_record = read_json_lines(tmp_path / "out.jsonl")
    assert status == 1 and "BRIXTON" in out
    assert "truncated.png: cannot be read" in err and "absent.jpg: no such file" in err
    assert shop_record["source"] == str(photo) and list_brands(shop_record["detections"]) == ["BRIXTON"]
    assert wall_record["detections"] == []
    assert shop_record.keys() == {"source", "size", "ms", "detections"}
    assert shop_record["detections"][0].keys() == {"brand", "score", "box", "quad", "visible"}


def test_stdout_contains_only_records(run_cli, db, photo):
    (config := photo.with_name("custom.yaml")).write_text("enrolment: {trees: 3}")
    status, out, err = run_cli("run", photo, "--db", db, "--jsonl", "-", "--config", config)
    assert status == 0 and list_brands(json.loads(out)["detections"]) == ["BRIXTON"] and "Deriving" in err


@pytest.mark.parametrize(
    "arguments",
    [
        ["--min-score", "2"],
        ["--threads", "0"],
        ["--threads", "1.5"],
        ["--size", "640"],
        ["--region", "10,20,300,200"],
        ["--preset", "quick"],
        ["--start", "9", "--end", "3"],
        ["--jsonl", "a", "--csv", "a"],
    ],
)
def test_usage_errors_exit_with_status_2(run_cli, db, photo, arguments):
    assert run_cli("run", photo, "--db", db, *arguments).status == 2


def test_outputs_never_overwrite_user_files(run_cli, db, logos, photo, tmp_path):
    user_file, original_bytes = shutil.copy(photo, tmp_path / "holiday.png"), photo.read_bytes()
    run_commands = [
        ("run", photo, "--db", db, option, target)
        for option in ("--save", "--jsonl", "--csv", "--explain")
        for target in (photo, user_file, photo.parent)
    ]
    for arguments in [
        *run_commands,
        ("build_db", logos, "-o", user_file),
        ("index", photo, "-o", user_file),
        ("documents", photo, "--save", user_file),
    ]:
        status, _, err = run_cli(*arguments)
        assert status == 1 and str(arguments[-1]) in err
    assert photo.read_bytes() == user_file.read_bytes() == original_bytes


def test_repeated_save_keeps_sources_with_equal_names_separate(run_cli, db, photo, tmp_path):
    wall_photo = save_image(tmp_path / "other" / photo.name, render_frame()[0])
    save_directory, explain_directory = tmp_path / "out", tmp_path / "explain"
    outputs = ["--save", save_directory, "--explain", explain_directory, "--jsonl", tmp_path / "records"]
    for _ in range(2):
        assert run_cli("run", photo, wall_photo, "--db", db, *outputs).status == 0
    assert (storefront.read_image(save_directory / "shop.png") != storefront.read_image(photo)).any()
    assert (storefront.read_image(save_directory / "shop-2.png") == storefront.read_image(wall_photo)).all()
    # Candidate rows add to a sheet's height.
    assert len(storefront.read_image(explain_directory / "shop.jpg")) > 1100
    assert len(storefront.read_image(explain_directory / "shop-2.jpg")) > 1000


@pytest.mark.parametrize(
    "regions, extra_options, expected",
    [
        (["0,0,1,0.5"], [], ["BRIXTON"]),
        (["0,0,1,0.5", "0,0.5,1,1"], [], ["BRIXTON", "Tandoor"]),
        (["0,0.5,1,1"], ["--workers", 1], ["Tandoor"]),
    ],
)
def test_only_the_given_regions_are_searched(run_cli, db, tmp_path, regions, extra_options, expected):
    path = save_image(tmp_path / "a.png", render_frame(make_shop("BRIXTON"), make_shop("Tandoor"))[0])
    region_options = [f"--region={region}" for region in regions]
    out = run_cli("run", path, "--db", db, "--jsonl", "-", *extra_options, *region_options).out
    assert list_brands(json.loads(out)["detections"]) == expected


def test_chinese_labels_render_distinct_glyphs():
    scenes.require_chinese_font()
    white = (255, 255, 255)
    assert not np.array_equal(render_label("绝味", 30, white), render_label("麦当", 30, white))


def test_video_yields_one_sighting_for_each_sign(run_cli, db, video, tmp_path):
    paths = {name: tmp_path / name for name in ("jsonl", "events", "csv", "snapshots")}
    output_options = [f"--{name}={path}" for name, path in paths.items()]
    status, out, _ = run_cli("run", video, "--db", db, "--save", tmp_path / "out.mp4", *output_options)
    events = read_json_lines(paths["events"])
    rows = list(csv.DictReader(paths["csv"].read_text(encoding="utf-8-sig").splitlines()))
    for event_type in ("enter", "leave"):
        sightings = [(event["id"], event["brand"]) for event in events if event["event"] == event_type]
        assert sightings == [(1, "Velomar"), (2, "BRIXTON"), (3, "Velomar")]
    assert status == 0 and events[0]["info"] == {"floor": 2}
    assert [row["brand"] for row in rows] == ["Velomar", "BRIXTON", "Velomar"]
    assert out.splitlines()[-2].split()[:2] == ["Velomar", "2"]
    assert storefront.read_image(events[0]["snapshot"]).shape[1] > 200
    assert [record["frame"] for record in read_json_lines(paths["jsonl"])] == list(range(120))
    with av.open(str(tmp_path / "out.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert stream.frames == 120


def test_video_events_do_not_depend_on_thread_count(db, video):
    def collect_events(thread_count):
        steps = storefront.run(video, storefront.Recognizer(db, threads=thread_count), start=2, end=6)
        return [event for step in steps for event in step.events]

    events = collect_events(1)
    assert events == collect_events(4) and [event.brand for event in events] == ["BRIXTON"] * 2


def test_in_memory_images_keep_their_order_and_metadata(recognizer, photo, tmp_path):
    image = render_frame(make_shop("Tandoor"))[0]
    geotagged_path = geo_data.write_photo(tmp_path / "a.jpg", image, geo_data.ORIGIN)
    sources = [image, photo, geotagged_path.read_bytes(), PIL.Image.open(geotagged_path), image[..., 1]]
    records = [step.record for step in storefront.run(sources, recognizer)]
    assert [(record.source, list_brands(record.detections), record.lat) for record in records] == [
        ("image 0", ["Tandoor"], None),
        (str(photo), ["BRIXTON"], None),
        ("image 2", ["Tandoor"], geo_data.ORIGIN[0]),
        ("image 3", ["Tandoor"], geo_data.ORIGIN[0]),
        ("image 4", ["Tandoor"], None),
    ]
    assert {record.size for record in records} == {(640, 480)}
    assert len(list(storefront.run(image, recognizer))) == 1
    assert len(list(storefront.run(np.stack([image] * 2), recognizer))) == 2


@pytest.mark.parametrize("source", [None, 1.5, [[1, 2]], [{"a": 1}], -1, np.zeros((9, 9, 3))])
def test_invalid_sources_raise_usage_error(recognizer, source):
    with pytest.raises(storefront.UsageError):
        list(storefront.run(source, recognizer))


@pytest.mark.parametrize("file_name", ["a.gif", "a.webp", "a.png", "a.tif"])
def test_every_frame_and_page_is_searched(run_cli, db, tmp_path, file_name):
    images = [render_frame(seed=1)[0], render_frame(make_shop("BRIXTON"))[0], render_frame(seed=2)[0]]
    first_frame, *other_frames = (PIL.Image.fromarray(image[..., ::-1]) for image in images)
    first_frame.save(path := tmp_path / file_name, save_all=True, append_images=other_frames, duration=40)
    status, out, _ = run_cli("run", path, "--db", db, "--jsonl", "-", "--save", tmp_path / "out")
    records = list(map(json.loads, out.splitlines()))
    assert status == 0 and [list_brands(record["detections"]) for record in records[:2]] == [[], ["BRIXTON"]]
    key, expected = ("page", [1, 2, 3]) if file_name == "a.tif" else ("time", [0, 0.04, 0.08])
    assert [record[key] for record in records] == expected
    assert len(list((tmp_path / "out").iterdir())) == (3 if file_name == "a.tif" else 1)


def test_jpeg_with_depth_map_is_a_single_image(recognizer, tmp_path):
    image = PIL.Image.fromarray(render_frame()[0])
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.resize((64, 48))])
    (step,) = storefront.run(tmp_path / "a.jpg", recognizer)
    assert step.record.time is step.record.page is None


def test_unsupported_file_type_error_suggests_the_right_command(run_cli, db, video, photo, tmp_path):
    PIL.Image.open(photo).save(pdf := tmp_path / "a.pdf")
    for arguments, expected_hint in [
        (("run", pdf, "--db", db), "storefront documents"),
        (("index", video, "-o", tmp_path / "index"), "storefront run"),
        (("index", pdf, "-o", tmp_path / "index"), "--documents"),
        (("documents", video), "storefront run"),
    ]:
        status, _, err = run_cli(*arguments)
        assert status == 1 and expected_hint in err


def test_video_detections_have_their_sighting_id(recognizer, video):
    steps = list(storefront.run([video, video], recognizer, end=1.5))
    event_ids = {event.id for step in steps for event in step.events}
    detection_ids = {detection.id for step in steps if step.record for detection in step.record.detections}
    assert detection_ids - {None} == event_ids == {1, 2}


def test_names_are_escaped_in_csv_terminal_and_file_names(run_cli, db_copy, video, tmp_path):
    storefront.remove_brand(db_copy, "BRIXTON")
    storefront.add_crop(db_copy, "=1+2/../\x1b[2J\u202e", make_shop("BRIXTON").render_crop())
    outputs = ["--csv", tmp_path / "s.csv", "--snapshots", tmp_path / "snapshots"]
    source = shutil.copy(video, tmp_path / "walk\x1b[2J\u202e.mp4")
    out = run_cli("run", source, "--db", db_copy, "--start", 3, "--end", 5, *outputs).out
    csv_text, (snapshot_path,) = (
        (tmp_path / "s.csv").read_text("utf-8-sig"),
        (tmp_path / "snapshots").iterdir(),
    )
    assert ",'=1+2/../" in csv_text and r"walk\x1b[2J\u202e.mp4" in csv_text
    assert not set("\x1b\u202e") & set(out + csv_text + snapshot_path.name)


def test_snapshots_stay_within_the_size_limit(recognizer, video, tmp_path):
    event = next(event for step in storefront.run(video, recognizer) for event in step.events)
    user_file = save_image(tmp_path / "user.jpg", render_frame()[0])
    for run_index in range(2):
        writer = SnapshotWriter(tmp_path, 0.05)
        paths = [writer.write(replace(event, id=20 * run_index + index)) for index in range(20)]
    assert user_file.exists() and paths[-1].exists()
    assert sum(path.stat().st_size for path in tmp_path.iterdir() if path != user_file) <= 50_000


def test_snapshots_are_never_deleted_by_default(run_cli, db, photo, tmp_path):
    options = ["run", photo, "--db", db, "--snapshots", tmp_path / "snapshots"]
    assert run_cli(*options).status == 0
    (first_snapshot,) = (tmp_path / "snapshots").iterdir()
    os.truncate(first_snapshot, 300_000_000)  # a sparse file
    assert run_cli(*options).status == 0 and first_snapshot.exists()
    assert run_cli(*options, "--snapshots-limit", 200).status == 0 and not first_snapshot.exists()


def test_run_requires_a_database_or_unlisted(run_cli, photo):
    status, _, err = run_cli("run", photo)
    assert status == 2 and "--db" in err and "--unlisted" in err


def test_evaluate_reports_recall_and_failures(run_cli, db, tmp_path):
    for stem, brand in {
        "brixton/hit": "BRIXTON",
        "brixton/miss": "HALCYON",
        "none/negative": "HALCYON",
        "none/alarm": "Tandoor",
    }.items():
        save_image(tmp_path / f"{stem}.png", render_frame(make_shop(brand))[0])
    status, out, _ = run_cli("evaluate", tmp_path, "--db", db)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["BRIXTON", "2", "1", "0.50", "0"] in rows and ["Tandoor", "0", "0", "-", "1"] in rows
    assert "miss.png" in out and "alarm.png" in out and "hit.png" not in out


def test_coco_export_and_evaluation_match_pycocotools(run_cli, db, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    # Image 2 has a displaced box, 3 a crowd annotation, 4 no annotation, and 7 another brand's category.
    brands = ["BRIXTON", "BRIXTON", "BRIXTON", "BRIXTON", "Tandoor", "Tandoor", "HALCYON", "BRIXTON"]
    dataset = {"info": {}, "images": [], "annotations": []}
    dataset["categories"] = [{"id": 1, "name": "brixton"}, {"id": 2, "name": "Tandoor"}]
    for image_id, brand in enumerate(brands, 1):
        image, [box] = render_frame(make_shop(brand), seed=image_id, text_height=14 + 2 * image_id)
        save_image(tmp_path / "images" / f"{image_id}.png", image)
        dataset["images"].append(
            {"id": image_id, "file_name": f"{image_id}.png", "width": 640, "height": 480}
        )
        x1, y1, x2, y2 = box
        y_offset = 99 if image_id == 2 else 0
        annotation = {
            "id": image_id,
            "image_id": image_id,
            "category_id": 1 if brand == "BRIXTON" else 2,
            "bbox": [float(x1), float(y1 + y_offset), float(x2 - x1), float(y2 - y1)],
            "area": 999,
            "iscrowd": int(image_id == 3),
        }
        if image_id != 4:
            dataset["annotations"].append(annotation)
    truth_path, detections_path = tmp_path / "truth.json", tmp_path / "detections.json"
    truth_path.write_text(json.dumps(dataset), "utf-8")
    run_cli("run", tmp_path / "images", "--db", db, "--min-score", 0, "--coco", detections_path)
    exported, ground_truth = COCO(detections_path), COCO(truth_path)
    category_ids = {"BRIXTON": 1, "Tandoor": 2}
    predictions = [
        annotation | {"category_id": category_ids.get(exported.cats[annotation["category_id"]]["name"], 9)}
        for annotation in exported.anns.values()
    ]
    oracle = COCOeval(ground_truth, ground_truth.loadRes(predictions), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    expected = oracle.eval["precision"][0, :, :, 0, -1].mean(0)
    results = storefront.evaluate(truth_path, storefront.Recognizer(db))
    assert [results[brand].average_precision for brand in category_ids] == pytest.approx(expected)
    assert min(expected) > 0.2 and max(expected) < 0.9 and exported.imgs[1]["width"] == 640
    totals_row = run_cli("evaluate", truth_path, "--db", db).out.split("all ")[-1]
    assert totals_row.split()[4] == f"{expected.mean():.3f}"
    round_trip_results = storefront.evaluate(detections_path, storefront.Recognizer(db))
    assert round_trip_results["BRIXTON"].average_precision == 1


def test_evaluate_reports_invalid_coco_inputs(run_cli, db, photo, tmp_path):
    dataset = {
        "images": [{"id": 1, "file_name": photo.name, "width": 320, "height": 240}],
        "annotations": [],
        "categories": [{"id": 1, "name": "BRIXTON"}],
    }
    (path := tmp_path / "truth.json").write_text(json.dumps(dataset))
    assert "--images" in run_cli("evaluate", path, "--db", db).err
    assert "scaled or turned" in run_cli("evaluate", path, "--db", db, "--images", photo.parent).err
    assert "not a COCO file" in run_cli("evaluate", photo, "--db", db).err


def test_demo_detects_exactly_the_enrolled_brands(tmp_path):
    result = storefront.demo(tmp_path)
    assert list_brands(result.detections) == result.enrolled_brands and result.annotated_path.exists()


def list_imported_packages(*python_arguments):
    """Run Python with `python_arguments`, and return the top-level packages that it imports."""
    command = [sys.executable, "-X", "importtime", *python_arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in import_log.splitlines()}


@pytest.mark.parametrize("command", [[], ["run"], ["db", "add"]])
def test_help_imports_no_heavy_packages(command):
    packages = list_imported_packages("-m", "storefront", *command, "--help")
    assert "storefront" in packages
    assert not packages & {"numpy", "cv2", "numba", "onnxruntime", "msgspec", "jinja2"}


def test_run_outputs_do_not_import_jinja_before_a_report_is_written():
    packages = list_imported_packages("-c", "import storefront.cli.run_outputs")
    assert "numpy" in packages and "jinja2" not in packages


def test_every_public_name_exists():
    assert all(getattr(storefront, name).__name__ == name for name in storefront.__all__)
