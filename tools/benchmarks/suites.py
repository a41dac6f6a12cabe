"""Accuracy on every suite, with no timing: suites.py DATA [PLOT]. `tests/suites` sets its floors."""

import json
import logging
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import storefront
from storefront.config.settings import ConfigOverrides
from storefront.io.atomic_write import write_bytes_atomically
from storefront.ocr.text_recognizer import recognize_line
from storefront.recognition.frame import Frame
from storefront.recognition.frame_features import extract_frame_features
from storefront.runtime.thread_pool import SINGLE_THREAD, ThreadPool
from tools.benchmarks import metrics
from tools.benchmarks.harness import TEMP_DIRECTORY, print_row

Metrics = dict[str, Any]
Records = list[dict[str, Any]]
Run = tuple[str, tuple[str, ...]]
"""A suite, and the enrollment sources that replace its logos."""
THRESHOLD = 0.5
NSI_PACKAGE = "name-suggestion-index@9.0.20261121"
FULLY_LABELED_SUITES = (
    "headcam",
    "street",
    "signs",
    "streetview",
    "flickr27",
)  # their ground truth is nearly complete
WITH_GALLERY, WITH_CHAINS = ("headcam/logos", "gallery"), ("headcam/names.txt", "other-chains.txt")
CALIBRATION_RUNS: dict[str, list[Run]] = {
    "8 to 33 brands": [(suite, ()) for suite in FULLY_LABELED_SUITES],
    "1,000 to 2,900 brands": [("headcam", WITH_GALLERY), ("headcam", WITH_CHAINS)],
}


@cache
def build_database(data: Path, *sources: str, preset: str | None = None) -> Path:
    path = TEMP_DIRECTORY / f"{'+'.join(sources).replace('/', '-')}-{preset}.db"
    storefront.build_db([data / source for source in sources], path, preset)
    return path


def collect_records(suite: Path, recognize: Callable[[Path], list[storefront.Detection]]) -> Records:
    paths = sorted((suite / "images").iterdir())
    return [
        {"source": str(path), "ms": 0, "detections": [detection.as_json() for detection in detections]}
        for path, detections in zip(paths, ThreadPool().map_lazily(recognize, paths), strict=True)
    ]


@cache
def recognize_suite(
    data: Path, suite: str, sources: tuple[str, ...] = (), preset: str = "balanced"
) -> Records:
    """Return all detections at any score. With no `sources`, the suite's logos are enrolled."""
    db = build_database(data, *sources or [f"{suite}/logos"], preset="fast" if preset == "fast" else None)
    return collect_records(data / suite, storefront.Recognizer(db, 0, preset).recognize)


def filter_by_score(records: Records, threshold: float) -> Records:
    return [
        record | {"detections": [entry for entry in record["detections"] if entry["score"] >= threshold]}
        for record in records
    ]


def score_records(suite: Path, records: Records) -> Metrics:
    at_threshold = metrics.score_logos(suite, filter_by_score(records, THRESHOLD))
    best = metrics.score_logos(suite, records)["recall_at_98"]
    return {"recall_at_98": best, "recall": at_threshold["recall"], "precision": at_threshold["precision"]}


def measure_signs(suite: str, sources: tuple[str, ...], preset: str, data: Path) -> Metrics:
    return score_records(data / suite, recognize_suite(data, suite, sources, preset))


def measure_wild(data: Path) -> Metrics:
    records = recognize_suite(data, "wild")
    return score_records(data / "wild", records) | metrics.score_detection(data / "wild", records)


@cache
def download_chains() -> Path:
    """Return the path of the pinned `nsi.json`, which `npm` downloads once into `build/`."""
    path = Path(__file__).parents[2] / "build" / f"{NSI_PACKAGE}.json"
    if not path.exists():
        archive_name = subprocess.check_output(
            ["npm", "pack", "-s", NSI_PACKAGE], cwd=TEMP_DIRECTORY, text=True
        )
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(TEMP_DIRECTORY / archive_name.strip()) as archive:
            write_bytes_atomically(path, archive.extractfile("package/dist/json/nsi.json").read())
    return path


@cache
def recognize_shops(data: Path, unlisted: bool = False) -> Records:
    """Return the detections in `shops` at any score, with the British and American chains enrolled."""
    storefront.build_db(download_chains(), db := TEMP_DIRECTORY / "chains.db", country="us,gb")
    return collect_records(data / "shops", storefront.Recognizer(db, 0, unlisted=unlisted).recognize)


def measure_chains(data: Path) -> Metrics:
    return metrics.score_chains(data / "shops", filter_by_score(recognize_shops(data), THRESHOLD))


def measure_unlisted(data: Path) -> Metrics:
    return metrics.score_unlisted(data / "shops", filter_by_score(recognize_shops(data, True), THRESHOLD))


def measure_apparel(data: Path) -> Metrics:
    return metrics.score_detection(data / "apparel", recognize_suite(data, "apparel"))


def measure_video(suite: str, data: Path) -> Metrics:
    recognizer = storefront.Recognizer(build_database(data, "street/logos", preset=None))
    survey = storefront.Survey()
    events = []
    track = next(data.glob(f"{suite}/*.gpx"), None)
    for step in storefront.run(
        data / suite / f"{suite}.mp4", recognizer, geotagger=storefront.Geotagger(gpx=track)
    ):
        events += [event.as_json() for event in step.events]
        if step.record:
            survey.add(step.record)
    results = metrics.score_events(data / suite, events)
    if track:
        storefront.write_geojson(geojson_path := TEMP_DIRECTORY / "places.geojson", survey.map())
        mapped = metrics.score_locations(data / suite, json.loads(geojson_path.read_bytes())["features"])
        results |= {"mapped": mapped.pop("recall"), **mapped}
    return results


def measure_photo_search(data: Path) -> Metrics:
    storefront.build_index(data / "photos/images", index := TEMP_DIRECTORY / "photos.index")
    with storefront.Searcher(index) as searcher:
        hits = searcher.thread_pool.map_lazily(
            partial(searcher.search, top=0), sorted(data.glob("photos/logos/*/*"))
        )
        return metrics.score_search(
            data / "photos", [hit.as_json() for query_hits in hits for hit in query_hits]
        )


def measure_documents(data: Path) -> Metrics:
    reader = storefront.DocumentReader(build_database(data, "documents/logos"), 0)
    return score_records(data / "documents", collect_records(data / "documents", reader.find))


def measure_discovery(data: Path) -> Metrics:
    members = storefront.discover(data / "street/images", TEMP_DIRECTORY / "discovered")
    return metrics.score_groups(data / "street", [member.as_json() for member in members])


def measure_words(suite: str, data: Path) -> Metrics:
    """Return the fractions of a suite's words that are detected, and that the fast text recognizer reads."""
    settings = ConfigOverrides().resolve_settings().frame

    def read_lines(path: Path) -> dict[str, Any]:
        frame = Frame.from_image(storefront.read_image(path), settings)
        regions = extract_frame_features(frame, None, settings, SINGLE_THREAD, use_tiles=True).regions
        lines = [
            oriented for line in regions.lines if not line.threshold_index for oriented in line.orientations
        ]
        results = [{"text": recognize_line(frame.image, line).text, "quad": line.quad} for line in lines]
        return {"source": path, "lines": results}

    return metrics.score_words(
        data / suite, ThreadPool().map(read_lines, sorted((data / suite / "images").iterdir()))
    )


def collect_claims(data: Path, runs: list[Run]) -> np.ndarray:
    """Return `(n, 2)`: the score of each brand detected in an image, and whether it is correct."""
    pairs = []
    for suite, sources in runs:
        truth = {line["image"]: line for line in metrics.read_records(data / suite / "truth.jsonl")}
        for record in recognize_suite(data, suite, sources, "balanced"):
            labels, best = truth[Path(record["source"]).name], {}
            for detection in reversed(record["detections"]):
                boxes = [logo["box"] for logo in labels["logos"] if logo["brand"] == detection["brand"]]
                is_match = any(not box or metrics.contains_center(box, detection["box"]) for box in boxes)
                if is_match or not any(
                    metrics.contains_center(box, detection["box"]) for box in labels.get("unsure", ())
                ):
                    best[detection["brand"]] = detection["score"], is_match
            pairs += best.values()
    return np.array(pairs)


def measure_calibration(runs: list[Run], data: Path) -> Metrics:
    """Return the precision and the count of the detections with scores near 0.5, 0.7 and 0.9."""
    scores, is_correct = collect_claims(data, runs).T
    masks = {
        center: np.abs(scores - center) < radius for center, radius in ((0.5, 0.1), (0.7, 0.1), (0.9, 0.05))
    }
    return {
        f"near {center}": (round(float(is_correct[mask].mean()), 2), int(mask.sum()))
        for center, mask in masks.items()
    }


def plot_calibration(data: Path, path: str) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(4.6, 4.2), layout="constrained")
    axes.plot([0, 1], [0, 1], "--", color="grey")
    for label, runs in CALIBRATION_RUNS.items():
        scores, is_correct = collect_claims(data, runs).T
        bins = np.digitize(scores, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95])
        rows = [
            (scores[bins == n].mean(), is_correct[bins == n].mean(), (bins == n).sum())
            for n in np.unique(bins)
        ]
        means, precisions, counts = np.array(rows).T
        axes.errorbar(
            means,
            precisions,
            np.sqrt(precisions * (1 - precisions) / counts),
            marker="o",
            capsize=3,
            label=label,
        )
    axes.set(xlabel="score", ylabel="precision, and its standard error")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


BENCHMARKS: dict[str, Callable[[Path], Metrics]] = {
    **{
        f"{suite} {preset}": partial(measure_signs, suite, (), preset)
        for suite in FULLY_LABELED_SUITES
        for preset in ("fast", "balanced", "accurate")
    },
    "headcam with the gallery": partial(measure_signs, "headcam", WITH_GALLERY, "balanced"),
    "headcam by name": partial(measure_signs, "headcam", ("headcam/names.txt",), "balanced"),
    "headcam among other chains": partial(measure_signs, "headcam", WITH_CHAINS, "balanced"),
    "wild": measure_wild,
    "shops chains": measure_chains,
    "shops unlisted": measure_unlisted,
    "headcam words": partial(measure_words, "headcam"),
    "words": partial(measure_words, "words"),
    "apparel": measure_apparel,
    "walk": partial(measure_video, "walk"),
    "ride": partial(measure_video, "ride"),
    "photos": measure_photo_search,
    "documents": measure_documents,
    "discovery": measure_discovery,
    **{
        f"reliability, {label}": partial(measure_calibration, runs)
        for label, runs in CALIBRATION_RUNS.items()
    },
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name, benchmark in BENCHMARKS.items():
        print_row(name, benchmark(Path(sys.argv[1])))
    if len(sys.argv) > 2:
        plot_calibration(Path(sys.argv[1]), sys.argv[2])
