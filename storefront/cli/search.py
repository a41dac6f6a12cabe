"""`storefront search`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import storefront
from storefront.cli.console import Console
from storefront.cli.options import (
    Subparsers,
    add_command,
    add_settings_options,
    check_output_paths,
    make_number_parser,
)
from storefront.cli.tables import format_box, format_source
from storefront.errors import StorefrontError
from storefront.output.standard_streams import stdout_closed

if TYPE_CHECKING:
    from storefront.config.settings import AnyPath
    from storefront.records import Hit


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "search", handle_search, "find the photos or pages that show a logo")
    parser.add_argument(
        "logos",
        nargs="+",
        metavar="LOGO",
        help="an image of a logo, a directory of them, or, for documents, a whole page",
    )
    parser.add_argument("--index", required=True)
    parser.add_argument("--jsonl", metavar="FILE", help="write the hits; - is standard output")
    parser.add_argument(
        "--top",
        type=make_number_parser(int, 0),
        metavar="N",
        help="list the N best hits, even below the threshold; 0 lists all",
    )
    parser.add_argument("--report", metavar="FILE.html", help="write an HTML page with the hits' images")
    add_settings_options(parser)


def handle_search(options: Namespace, console: Console) -> None:
    from storefront.io import file_discovery, images, pages
    from storefront.output.text_files import JsonLinesWriter

    check_output_paths(console, options.jsonl, options.report)
    suffixes = pages.SUFFIXES | images.LOGO_SUFFIXES
    queries = file_discovery.expand_paths(options.logos, suffixes, console.report_error)
    if not queries:
        return
    hits_by_query: dict[AnyPath, list[Hit]] = {}
    with ExitStack() as stack:
        searcher = stack.enter_context(
            storefront.Searcher(
                options.index, options.min_score, options.preset, options.threads, options.config
            )
        )
        hit_writer = stack.enter_context(closing(JsonLinesWriter(options.jsonl))) if options.jsonl else None

        def try_search(query: Path) -> list[Hit] | StorefrontError:
            try:
                return searcher.search(query, options.top)
            except StorefrontError as error:
                return error

        results = stack.enter_context(closing(searcher.thread_pool.map_lazily(try_search, queries)))  # type: ignore[type-var]
        for query, hits in zip(queries, results, strict=True):
            if isinstance(hits, StorefrontError):
                console.report_error(hits)
                continue
            hits_by_query[query] = hits
            _print_hits(query, hits, console)
            if hit_writer:
                hit_writer.open()
                for hit in hits:
                    hit_writer.write_record(hit.as_json())
            if stdout_closed.is_set() and options.jsonl in (None, "-") and not options.report:
                return
        if options.report and hits_by_query:
            storefront.write_report(options.report, hits_by_query, searcher)


def _print_hits(query: Path, hits: list[Hit], console: Console) -> None:
    console.print_line(f"{query}: {sum(hit.match for hit in hits)} found")
    rows = [
        (
            f"  {hit.score:.3f}",
            "yes" if hit.match else "no",
            format_box(hit.box),
            format_source(hit.source, hit.page),
        )
        for hit in hits
    ]
    if rows:
        console.print_table([("  score", "match", "box", "source"), *rows])
