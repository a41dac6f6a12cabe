"""`storefront evaluate`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_settings_options

if TYPE_CHECKING:
    from storefront.evaluation.evaluator import BrandResult


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "evaluate", handle_evaluate, "measure recall and false alarms on your own images"
    )
    parser.add_argument(
        "ground_truth",
        metavar="TRUTH",
        help="a directory with a subdirectory for each brand and none/, or a COCO file",
    )
    parser.add_argument(
        "--images", metavar="DIR", help="the directory of a COCO file's images (default: beside the file)"
    )
    parser.add_argument("--db", required=True)
    add_settings_options(parser)


def handle_evaluate(options: Namespace, console: Console) -> None:
    recognizer = storefront.Recognizer(
        options.db, options.min_score, options.preset, options.threads, options.config
    )
    results = storefront.evaluate(
        options.ground_truth,
        recognizer,
        images=options.images,
        progress=console.report_progress,
        on_error=console.report_error,
    )
    overall = _aggregate_results(results.values())
    header = ["brand", "images", "found", "recall", "false alarms"]
    if with_precision := overall.average_precision is not None:
        header.append("average precision")
    rows = [
        _format_row(brand, result, with_precision) for brand, result in [*results.items(), ("all", overall)]
    ]
    console.print_table([header, *rows])
    failures = [("missed", brand, source) for brand, result in results.items() for source in result.missed]
    failures += [
        ("false alarm", brand, source) for brand, result in results.items() for source in result.false_alarms
    ]
    if failures:
        console.print_line()
        console.print_table(failures)


def _aggregate_results(results: Collection[BrandResult]) -> BrandResult:
    """Return the totals over all brands, with the mean of the average precisions that are defined."""
    from statistics import mean

    from storefront.evaluation.evaluator import BrandResult

    precisions = [result.average_precision for result in results if result.average_precision is not None]
    return BrandResult(
        sum(result.image_count for result in results),
        [source for result in results for source in result.missed],
        [source for result in results for source in result.false_alarms],
        mean(precisions) if precisions else None,
    )


def _format_row(brand: str, result: BrandResult, with_precision: bool) -> list[object]:
    recall = "-" if result.recall is None else f"{result.recall:.2f}"
    detected_count = result.image_count - len(result.missed)
    row = [brand, result.image_count, detected_count, recall, len(result.false_alarms)]
    if with_precision:
        row.append("-" if result.average_precision is None else f"{result.average_precision:.3f}")
    return row
