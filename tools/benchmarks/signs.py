"""Accuracy, time by stage, and ratios to the baseline, on suites of `logos/`, `images/` and `truth.jsonl`."""

import argparse
import json
import logging
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import storefront
from tools.baselines import peer
from tools.benchmarks import metrics
from tools.benchmarks.harness import (
    TEMP_DIRECTORY,
    load_images,
    measure_median_ms,
    print_row,
    run_baseline,
    run_command,
    time_call,
)
from tools.benchmarks.suites import filter_by_score


def collect_records(suite: Path, recognizer: storefront.Recognizer) -> tuple[list[dict[str, Any]], str]:
    """Return all detections in every image, and the median time of each stage."""
    results, stages = [], defaultdict(list)
    for step in storefront.run(suite / "images", recognizer):
        results.append(step.record.as_json())
        for name, ms in step.pipeline_result.stage_ms.items():
            stages[name].append(ms)
    return results, ", ".join(f"{name} {statistics.median(times):.1f}" for name, times in stages.items())


def report_accuracy(
    name: str, suite: Path, db: Path, preset: str, baseline: float, truth: Path | None = None
) -> float:
    recognizer = storefront.Recognizer(db, 0, preset)
    results, stages = collect_records(suite, recognizer)
    at_any_score, at_threshold = (
        metrics.score_logos(truth or suite, part)
        for part in (results, filter_by_score(results, recognizer.settings.min_score))
    )
    print_row(
        suite.name,
        name,
        at_any_score["recall_at_98"],
        at_threshold["recall"],
        at_threshold["precision"],
        at_any_score["median_ms"],
        f"{baseline / at_any_score['median_ms']:.1f}×",
        stages,
    )
    return at_any_score["recall_at_98"]


def create_subset(suite: Path, brands: list[Path], crops: int | None = None) -> Path:
    """Copy the suite's logos and truth for `brands`, under numeric names. Return the directory."""
    directory = Path(tempfile.mkdtemp(dir=TEMP_DIRECTORY))
    names = {brand.name: f"{n:03d}" for n, brand in enumerate(brands)}
    for brand in brands:
        (brand_directory := directory / "logos" / names[brand.name]).mkdir(parents=True)
        for crop in sorted(brand.iterdir())[:crops]:
            shutil.copy(crop, brand_directory)
    truth = (
        {"image": image, "logos": [logo | {"brand": names.get(logo["brand"])} for logo in logos]}
        for image, logos in metrics.read_truth(suite).items()
    )
    (directory / "truth.jsonl").write_text("".join(json.dumps(line) + "\n" for line in truth))
    storefront.build_db(directory / "logos", directory / "db")
    return directory


def report_variations(suite: Path, gallery: Path | None, baseline: peer.Peer, ms: float) -> None:
    brands, rng = sorted((suite / "logos").iterdir()), np.random.default_rng(0)
    for name, directory in (
        ("numeric names", create_subset(suite, brands)),
        ("one crop", create_subset(suite, brands, 1)),
        ("3 brands", create_subset(suite, brands[::10])),
    ):
        report_accuracy(name, suite, directory / "db", "balanced", ms, directory)
    halves = (create_subset(suite, sorted(rng.permutation(brands)[: len(brands) // 2])) for _ in range(5))
    recalls = [
        report_accuracy("half the brands", suite, directory / "db", "balanced", ms, directory)
        for directory in halves
    ]
    print(f"halves: mean {np.mean(recalls):.3f}, worst {min(recalls)}")
    db, small = TEMP_DIRECTORY / f"{suite.name}-balanced.db", load_images(suite)
    large = [
        np.vstack([np.hstack(small[n + k : n + k + 3]) for k in (0, 3, 6)])[:1080, :1920].copy()
        for n in range(0, 108, 9)
    ]
    storefront_ms = measure_median_ms(storefront.Recognizer(db).recognize, large * 2)
    peer_ms = measure_median_ms(baseline.recognize, large)
    print(f"1080p: {storefront_ms:.0f} ms, baseline {peer_ms:.0f} ms, {peer_ms / storefront_ms:.1f}×")
    if gallery:
        print(
            "with the gallery: build_db",
            run_command("build_db", suite / "logos", gallery, "-o", db := TEMP_DIRECTORY / "large.db"),
            f"{db.stat().st_size / 1e6:.0f} MB file",
        )
        report_accuracy("with the gallery", suite, db, "balanced", ms)
        print(
            f"open {time_call(lambda: storefront.Recognizer(db).warm_up())[1]:.2f} s; run",
            run_command("run", suite / "images", "--db", db),
        )


def print_baseline_row(suite: Path, name: str, result: dict[str, float], baseline: float) -> None:
    ms = result["median_ms"]
    print_row(suite.name, name, result["recall_at_98"], "", "", ms, f"{baseline / ms:.1f}×")


def report_cpu_time(suite: Path, db: Path) -> None:
    """The single-thread run is last, because it limits the thread pools of the whole process."""
    images, cpu_ms = load_images(suite, 3), []
    for threads in (None, 1):
        recognizer = storefront.Recognizer(db, threads=threads)
        list(map(recognizer.recognize, images))
        start = time.process_time()
        wall = measure_median_ms(recognizer.recognize, images)
        cpu_ms.append((time.process_time() - start) / len(images) * 1e3)
        print(f"threads={threads}: median {wall:.1f} ms, mean CPU time {cpu_ms[-1]:.1f} ms")
    print(f"processor time, against one thread's: {cpu_ms[0] / cpu_ms[1]:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--presets", nargs="+", default=["fast", "balanced", "accurate"])
    parser.add_argument(
        "--variations", action="store_true", help="on the first suite: one crop, random halves, 1080p"
    )
    parser.add_argument("--gallery", type=Path, help="with --variations, also enrol this directory")
    parser.add_argument("--reader", action="store_true", help="also run the OCR baseline; it needs rapidfuzz")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print_row(
        "suite",
        "method",
        "recall at 98%",
        "recall at the threshold",
        "precision",
        "ms",
        "speed",
        "ms by stage",
    )
    for suite in options.suites:
        baseline, enrolment = time_call(peer.Peer, suite / "logos")
        paths = sorted((suite / "images").iterdir())
        timed_results = zip(
            paths, (time_call(baseline.recognize, image) for image in load_images(suite)), strict=True
        )
        results = [
            {"source": path, "detections": detections, "ms": 1e3 * seconds}
            for path, (detections, seconds) in timed_results
        ]
        baseline_result = metrics.score_logos(suite, results)
        print_baseline_row(
            suite, f"baseline, enrolled in {enrolment:.1f} s", baseline_result, baseline_result["median_ms"]
        )
        if options.reader:
            read = metrics.read_records(run_baseline("both", suite, script="ocr_reader.py")[0])
            print_baseline_row(
                suite, "baseline with OCR", metrics.score_logos(suite, read), baseline_result["median_ms"]
            )
        for preset in options.presets:
            db = TEMP_DIRECTORY / f"{suite.name}-{preset.replace('accurate', 'balanced')}.db"
            if not db.exists():
                usage = run_command("build_db", suite / "logos", "-o", db, "--preset", preset)
                print(
                    f"{preset}: build_db {usage} ({enrolment / usage.seconds:.1f}×); one image",
                    run_command("run", results[0]["source"], "--db", db),
                )
            report_accuracy(preset, suite, db, preset, baseline_result["median_ms"])
        if options.variations and suite is options.suites[0]:
            report_variations(suite, options.gallery, baseline, baseline_result["median_ms"])
    if "balanced" in options.presets:
        report_cpu_time(options.suites[0], TEMP_DIRECTORY / f"{options.suites[0].name}-balanced.db")


if __name__ == "__main__":
    main()
