"""`storefront build_db`. The module's name differs because `storefront.cli.build_db` is an entry point."""

from argparse import Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_settings_options


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "build_db", handle_build_db, "enrol brands from directories of crops or lists of names"
    )
    parser.add_argument(
        "logos",
        nargs="+",
        metavar="LOGOS",
        help="a directory with a subdirectory of crops, or one image, for each brand; "
        "a .txt, .csv or .xlsx file of names; or nsi.json",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="DB",
        help="if it exists, only the items that came from LOGOS are replaced",
    )
    parser.add_argument("--fresh", action="store_true", help="discard the existing contents of DB")
    parser.add_argument(
        "--country", metavar="CC", help="the countries to import from nsi.json, such as gb or gb,ie"
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="the encoding of lists that are not Unicode, such as cp1252 or gbk"
    )
    parser.add_argument(
        "--restore", action="append", default=[], metavar="BRAND", help="restore a removed brand"
    )
    add_settings_options(parser, with_min_score=False)


def handle_build_db(options: Namespace, console: Console) -> None:
    summary = storefront.build_db(
        options.logos,
        options.output,
        options.preset,
        options.config,
        fresh=options.fresh,
        country=options.country,
        encoding=options.encoding,
        restore=options.restore,
        threads=options.threads,
        progress=console.report_progress,
        on_error=console.report_error,
    )
    crop_count = sum(len(brand.crops) for brand in summary.brands.values())
    if name_only_count := sum(not brand.crops for brand in summary.brands.values()):
        details = f", {name_only_count} of them by name alone; {crop_count} crops"
    else:
        details = f" from {crop_count} crops"
    console.print_line(f"{options.output}: {len(summary.brands)} brands{details}, preset {summary.preset}")
