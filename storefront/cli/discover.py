"""`storefront discover`."""

import shlex
from argparse import Namespace
from collections import Counter
from pathlib import Path

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_threads_option, check_output_paths

MAX_LISTED_GROUPS = 20


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "discover", handle_discover, "find recurring signs, and crop them for enrolment"
    )
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="images, directories or videos")
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="a new directory, which build_db accepts"
    )
    parser.add_argument("--db", help="exclude the brands in this database")
    parser.add_argument(
        "--jsonl", metavar="FILE", help="write a line for each member of a group; - is standard output"
    )
    add_threads_option(parser)


def handle_discover(options: Namespace, console: Console) -> None:
    from storefront.discovery.export import CONTACT_SHEET_NAME
    from storefront.output.text_files import write_json_lines

    check_output_paths(console, options.jsonl, reserved_paths=(options.output, options.db))
    members = storefront.discover(
        options.sources,
        options.output,
        options.db,
        threads=options.threads,
        progress=console.report_progress,
        on_error=console.report_error,
    )
    if options.jsonl:
        write_json_lines(options.jsonl, (member.as_json() for member in members))
    group_sizes = Counter(member.group for member in members)
    if not group_sizes:
        console.print_line("No sign was seen twice.")
        return
    console.print_table([("group", "signs"), *group_sizes.most_common(MAX_LISTED_GROUPS)])
    console.print_line()
    sheet_path = Path(options.output, CONTACT_SHEET_NAME)
    console.print_line(f"{len(group_sizes)} groups. Review {sheet_path}, then enrol them:")
    console.print_line("  " + shlex.join(["build_db", options.output, "-o", options.db or "brands.db"]))
