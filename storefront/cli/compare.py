"""`storefront compare`."""

from __future__ import annotations

from argparse import Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, check_output_paths


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "compare", handle_compare, "list the shops that are new, replaced or not seen"
    )
    parser.add_argument(
        "old_path",
        metavar="OLD.geojson",
        help="a map from run --geojson, or an Overpass export of OpenStreetMap's shops",
    )
    parser.add_argument("new_path", metavar="NEW.geojson", help="a map from run --geojson")
    parser.add_argument("--jsonl", metavar="FILE", help="write a line for each change; - is standard output")


def handle_compare(options: Namespace, console: Console) -> None:
    from storefront.output.text_files import write_json_lines

    check_output_paths(console, options.jsonl, reserved_paths=[options.old_path, options.new_path])
    changes = storefront.compare(options.old_path, options.new_path)
    if options.jsonl:
        write_json_lines(options.jsonl, (change.as_json() for change in changes))
    rows = [
        (change.change, change.label, f"{change.lat:.6f}", f"{change.lon:.6f}", _format_note(change))
        for change in changes
    ]
    if rows:
        console.print_table([("change", "shop", "lat", "lon", ""), *rows])
    else:
        console.print_line("Nothing changed.")


def _format_note(change: storefront.Change) -> str:
    notes = [
        change.was and f"was {change.was}",
        change.osm_id,
        change.passed_before is False and "the old route did not pass here",
        change.searched_before is False and "the old run did not search for it",
    ]
    return ", ".join(note for note in notes if note)
