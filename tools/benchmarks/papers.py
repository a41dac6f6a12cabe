"""The three papers' experiments with `--preset paper`: papers.py DATA [storefronts|photos|documents]."""

import json
import logging
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import storefront
from tools.benchmarks import metrics
from tools.benchmarks.harness import TEMP_DIRECTORY, load_images, measure_median_ms, print_row


def write_config(**changes: Any) -> Path:
    (path := TEMP_DIRECTORY / "config.yaml").write_text(json.dumps(changes))
    return path


def benchmark_storefronts(data: Path) -> None:
    storefront.build_db(data / "flickr27/logos", TEMP_DIRECTORY / "large.db", "paper")
    storefront.build_db(data / "street/logos", TEMP_DIRECTORY / "paper.db", "paper")
    ms = measure_median_ms(
        storefront.Recognizer(TEMP_DIRECTORY / "large.db", threads=1).recognize,
        load_images(data / "street", 30),
    )
    print(f"270 crops on one core: {ms:.0f} ms a frame")
    counts: Counter[tuple[str, ...]] = Counter()
    columns = [(suite, method) for suite in ("signs", "street") for method in ("sliding", "whole_frame")]
    for suite, method in columns:
        recognizer = storefront.Recognizer(
            TEMP_DIRECTORY / "paper.db", config=write_config(windows={"method": method})
        )
        truth = metrics.read_truth(data / suite)
        for name, results in zip(
            sorted(truth),
            recognizer.thread_pool.map_lazily(recognizer.recognize, load_images(data / suite)),
            strict=True,
        ):
            present, detected = (
                {logo["brand"] for logo in truth[name]} - {None},
                {detection.brand for detection in results},
            )
            for kind, brands in (
                ("total", present),
                ("right", present & detected),
                ("false", detected - present),
            ):
                counts[suite, method, kind] += len(brands)
    for column in columns:
        correct, total, false_count = (counts[*column, kind] for kind in ("right", "total", "false"))
        print_row(*column, f"{correct} of {total} found", f"{false_count} false alarms")


def benchmark_photos(suite: Path) -> None:
    storefront.build_index(suite / "images", TEMP_DIRECTORY / "photos", preset="paper")
    for name, alpha in (("words and patterns", 0.35), ("words alone", 1.0), ("patterns alone", 0.0)):
        searcher = storefront.Searcher(
            TEMP_DIRECTORY / "photos", config=write_config(search={"patterns": {"alpha": alpha}})
        )
        print(
            name,
            metrics.score_search(
                suite,
                [
                    hit.as_json()
                    for query in sorted(suite.glob("logos/*/*"))
                    for hit in searcher.search(query, 0)
                ],
            ),
        )
    for is_correct, counts in count_matched_patterns(suite).items():
        print(
            "right" if is_correct else "wrong",
            "photos: quartiles of matched patterns",
            np.quantile(counts, [0.25, 0.5, 0.75]),
        )
        print(f"  {np.mean(np.array(counts) >= 3):.0%} of {len(counts)} have the 3 that pass")


def count_matched_patterns(suite: Path) -> dict[bool, list[int]]:
    """Return equation 8's m for each photo's best region. With alpha 0, the score is m / (m + 1)."""
    searcher = storefront.Searcher(
        TEMP_DIRECTORY / "photos", config=write_config(search={"patterns": {"alpha": 0}})
    )
    truth, counts = metrics.read_truth(suite), {True: [], False: []}
    for query in sorted(suite.glob("logos/*/*")):
        for hit in searcher.search(query, 0):
            is_correct = any(logo["brand"] == query.parent.name for logo in truth[Path(hit.source).name])
            counts[is_correct].append(round(hit.score / (1 - hit.score)))
    return counts


def benchmark_documents(suite: Path) -> None:
    results = [
        step.record.as_json()
        for step in storefront.read_documents(suite / "images", storefront.DocumentReader(preset="paper"))
    ]
    truth = metrics.read_truth(suite)
    pairs = [
        (logo["box"], record["detections"])
        for record in results
        for logo in truth[Path(record["source"]).name]
    ]
    covered = np.mean(
        [
            max(
                (
                    metrics.compute_intersection(box, detection["box"]) / metrics.compute_area(box)
                    for detection in detected
                ),
                default=0,
            )
            for box, detected in pairs
        ]
    )
    print("detection", metrics.score_boxes(suite, results), f"mean share of a true box covered {covered:.3f}")
    named = [(name, logos[0]) for name, logos in truth.items() if logos and logos[0]["brand"]]
    order, tops = np.random.default_rng(0).permutation(len(named)), (5, 10, 20)
    print_row("indexed", "PCA", *(f"top {top}: any right, share right" for top in tops))
    for fraction in (0.5,):
        indexed_pages, query_pages = (
            [named[n] for n in part] for part in np.split(order, [int(fraction * len(named))])
        )
        storefront.build_index(
            [suite / "images" / name for name, _ in indexed_pages],
            index := TEMP_DIRECTORY / f"pages{fraction}",
            True,
            "paper",
        )
        crops = [
            storefront.read_image(suite / "images" / name)[
                logo["box"][1] : logo["box"][3], logo["box"][0] : logo["box"][2]
            ].copy()
            for name, logo in query_pages
        ]
        for dimensions in (10, 50):
            searcher = storefront.Searcher(
                index, config=write_config(benchmark_documents={"dimensions": dimensions})
            )
            correct = np.zeros((len(query_pages), max(tops)))
            for n, (crop, (_, logo)) in enumerate(zip(crops, query_pages, strict=True)):
                hits = [
                    truth[Path(hit.source).name][0]["brand"] == logo["brand"]
                    for hit in searcher.search(crop, max(tops))
                ]
                correct[n, : len(hits)] = hits
            print_row(
                f"{fraction:.0%}",
                dimensions,
                *(f"{correct[:, :top].any(1).mean():.2f}, {correct[:, :top].mean():.2f}" for top in tops),
            )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    data, parts = Path(sys.argv[1]), sys.argv[2:] or ["storefronts", "photos", "documents"]
    for part in parts:
        globals()[f"benchmark_{part}"](data if part == "storefronts" else data / part)
