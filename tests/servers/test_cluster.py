"""Distributed execution, tested against a real Dask scheduler and worker processes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import distributed
import pytest

import storefront
from tests import scenes
from tests.scenes import read_json_lines


def remove_timings(records):
    return [{key: value for key, value in record.items() if key != "ms"} for record in records]


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


def test_local_workers_produce_identical_records_events_and_errors(run_cli, db, photos, video, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"junk")
    results = []
    for worker_options in ([], ["--workers", 2]):
        output_directory = tmp_path / f"saved{len(worker_options)}"
        outputs = [
            "--jsonl",
            tmp_path / "frames",
            "--events",
            tmp_path / "events",
            "--save",
            output_directory,
        ]
        status, _, err = run_cli(
            "run", photos, video, tmp_path / "broken.jpg", video, "--db", db, *outputs, *worker_options
        )
        assert status == 1 and "broken.jpg: not a JPEG" in err
        results.append(
            (
                remove_timings(read_json_lines(tmp_path / "frames")),
                read_json_lines(tmp_path / "events"),
                (output_directory / "03.jpg").read_bytes(),
            )
        )
    assert results[0] == results[1]


def test_workers_run_without_a_database_and_forward_warnings(cluster, tmp_path, caplog):
    image = scenes.render_frame(scenes.make_shop("BRIXTON"))[0]
    photo = scenes.save_image(tmp_path / "shop.png", image)
    (drawing := tmp_path / "drawing.svg").write_text(
        '<svg viewBox="0 0 9 9"><rect width="5" height="5"/><image href="missing.png"/></svg>'
    )
    recognizer, results = storefront.Recognizer(unlisted=True, min_score=0.01), []
    for spread in (None, storefront.Spread(scheduler=cluster.scheduler_address)):
        caplog.clear()
        steps = storefront.run([photo, drawing], recognizer, spread=spread)
        results.append([(sighting.brand, sighting.text) for step in steps for sighting in step.sightings])
        assert "rendered without missing.png" in caplog.text
    assert results[0] == results[1] and (None, "BRIXTON") in results[0]


def test_killed_worker_causes_no_missing_or_duplicate_records(cluster, recognizer, photos):
    expected = remove_timings(step.record.as_json() for step in storefront.run(photos, recognizer)) * 8
    records = []
    with distributed.Client(cluster) as client:
        worker_pid = min(client.run(os.getpid).values())
        for step in storefront.run(
            [photos] * 8, recognizer, spread=storefront.Spread(scheduler=cluster.scheduler_address)
        ):
            records.append(step.record.as_json())
            if len(records) == 10:
                os.kill(worker_pid, signal.SIGKILL)
    assert remove_timings(records) == expected


def test_index_and_documents_results_on_cluster_equal_local_results(cluster, run_cli, db, photos, tmp_path):
    page = scenes.save_image(tmp_path / "letter.png", scenes.render_letter(scenes.make_emblem_shop(1), 3)[0])
    results = []
    for options in ([], ["--scheduler", cluster.scheduler_address]):
        index_path = tmp_path / f"index{len(options)}"
        assert run_cli("index", photos, "-o", index_path, *options).status == 0
        assert run_cli("documents", page, "--db", db, "--jsonl", tmp_path / "pages", *options).status == 0
        hits = storefront.Searcher(index_path).search(scenes.make_shop("BRIXTON").render_crop(), 0)
        results.append((hits, remove_timings(read_json_lines(tmp_path / "pages"))))
    assert results[0] == results[1]
    _, page_records = results[0]
    assert page_records[0]["detections"][0]["brand"] == "mark1"


@pytest.fixture
def start_dask():
    """A function that starts a Dask process, which cannot import Storefront unless `has_package` is set."""

    def start_process(role, *arguments, has_package=False):
        program = "" if has_package else "import sys; sys.modules['storefront'] = None; "
        program += f"from distributed.cli.dask_{role} import main; main()"
        command = [sys.executable, "-c", program, "--host", "127.0.0.1", "--no-dashboard", *arguments]
        command += ["--dashboard-address", "127.0.0.1:0"]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        ready_pattern = re.compile(r"(?:Scheduler at|Registered to): +(\S+)")
        return next(match[1] for line in process.stderr if (match := ready_pattern.search(line)))

    with ExitStack() as stack:
        yield start_process


def test_only_workers_require_the_package(start_dask, run_cli, db, photos, tmp_path):
    address = start_dask("scheduler", "--port", "0")
    start_dask("worker", address, "--no-nanny", has_package=True)
    (tmp_path / "broken.jpg").write_bytes(b"junk")
    arguments = ["run", photos / "00.jpg", tmp_path / "broken.jpg", "--db", db, "--scheduler", address]
    status, out, err = run_cli(*arguments)
    assert status == 1 and scenes.BRAND_NAMES[0] in out and "broken.jpg: not a JPEG" in err
    start_dask("worker", address, "--no-nanny")
    status, _, err = run_cli(*arguments)
    assert status == 1 and "a worker cannot run Storefront" in err
