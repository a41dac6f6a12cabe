"""`storefront index`."""

from argparse import Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_settings_options, add_worker_options


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "index", handle_index, "index photos or documents for search")
    parser.add_argument("photos", nargs="*", metavar="PHOTOS", help="files or directories")
    parser.add_argument("-o", "--output", required=True, metavar="INDEX")
    parser.add_argument("--documents", action="store_true", help="the inputs are scanned pages or PDFs")
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="PATH",
        help="remove this directory or file from the index, even if it no longer exists",
    )
    add_settings_options(parser, with_min_score=False)
    add_worker_options(parser)


def handle_index(options: Namespace, console: Console) -> None:
    changes = storefront.build_index(
        options.photos,
        options.output,
        options.documents,
        options.preset,
        options.config,
        forget=options.forget,
        threads=options.threads,
        spread=storefront.Spread(options.workers, options.scheduler, options.threads),
        progress=console.report_progress,
        on_error=console.report_error,
    )
    counts = ", ".join(f"{count} {change_type}" for change_type, count in vars(changes).items())
    console.print_line(f"{options.output}: {counts}")
