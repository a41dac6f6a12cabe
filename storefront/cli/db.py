"""`storefront db` and its actions."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Handler, Subparsers, add_command
from storefront.errors import UsageError, raise_error


def add_parser(subparsers: Subparsers) -> None:
    db_parser = subparsers.add_parser(
        "db", help="list, add, remove, restore, rename, export or purge the contents of a database"
    )
    actions = db_parser.add_subparsers(required=True, metavar="ACTION")

    def add_action(name: str, handler: Handler, summary: str) -> ArgumentParser:
        action_parser = add_command(actions, name, handler, summary)
        action_parser.add_argument("db", metavar="DB")
        return action_parser

    parser = add_action("list", handle_list, "list every crop, name and false alarm, with its id")
    parser.add_argument("brand", nargs="?", metavar="BRAND", help="list only this brand's items")
    parser.add_argument("--jsonl", metavar="FILE", help="write a line for each item; - is standard output")

    parser = add_action("add", handle_add, "enrol a brand from images, or by its name if there are none")
    parser.add_argument("brand", metavar="BRAND")
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="files or directories")
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        help="the text on its signs, if it differs from BRAND; may be repeated",
    )
    parser.add_argument(
        "--not",
        dest="is_false_alarm",
        action="store_true",
        help="the images are false alarms: they are not BRAND",
    )

    for name, handler, summary in (
        ("remove", handle_remove, "remove a brand or an item; it can be restored"),
        ("restore", handle_restore, "restore a removed brand or item"),
    ):
        group = add_action(name, handler, summary).add_mutually_exclusive_group(required=True)
        group.add_argument("brand", nargs="?", metavar="BRAND")
        group.add_argument("--id", action="append", help="an item id from `db list`; may be repeated")

    parser = add_action("rename", handle_rename, "rename a brand, or merge it into another")
    parser.add_argument("old_name", metavar="OLD")
    parser.add_argument("new_name", metavar="NEW")
    parser.add_argument(
        "--spelling", action="store_true", help="also match NEW instead of the listed name OLD on signs"
    )

    parser = add_action("export", handle_export, "write a directory that build_db accepts")
    parser.add_argument("output_directory", metavar="DIR", help="a new or empty directory")

    add_action("purge", handle_purge, "permanently delete removed items and stored absolute paths")


def handle_list(options: Namespace, console: Console) -> None:
    from storefront.output.text_files import write_json_lines

    items = storefront.list_items(options.db, options.brand)
    if options.jsonl:
        console.is_quiet = options.jsonl == "-"
        write_json_lines(options.jsonl, (item.as_json() for item in items))
    _print_items(items, console)


def handle_add(options: Namespace, console: Console) -> None:
    from storefront.database.edit import add_items
    from storefront.enrollment.crops import create_crop_item, create_false_alarm_item
    from storefront.io import file_discovery, images
    from storefront.items import MANUAL_SOURCE, Item

    if options.is_false_alarm and (options.text or not options.images):
        raise UsageError("--not requires images of the misidentified sign, and does not accept --text.")
    create_item = create_false_alarm_item if options.is_false_alarm else create_crop_item
    paths = file_discovery.expand_paths(options.images, images.LOGO_SUFFIXES, raise_error)
    items = [
        create_item(images.read_image(path), options.brand, file_discovery.format_path(path))
        for path in paths
    ]
    texts = options.text or ([] if paths else [options.brand])
    items += [Item("name", options.brand, MANUAL_SOURCE, text=text) for text in texts]
    _print_items(add_items(options.db, items), console)


def handle_remove(options: Namespace, console: Console) -> None:
    if options.id:
        _print_items(storefront.remove_items(options.db, options.id), console)
        restore_arguments = [argument for item_id in options.id for argument in ("--id", item_id)]
    else:
        _print_items(storefront.remove_brand(options.db, options.brand), console)
        restore_arguments = [options.brand]
    console.print_line(f"To undo: storefront db restore {shlex.join([options.db, *restore_arguments])}")


def handle_restore(options: Namespace, console: Console) -> None:
    if options.id:
        _print_items(storefront.restore_items(options.db, options.id), console)
    elif items := storefront.restore_brand(options.db, options.brand):
        _print_items(items, console)
    else:
        console.print_line(
            f"{options.brand}: no item is left to restore. The next build_db imports its files."
        )


def handle_rename(options: Namespace, console: Console) -> None:
    items = storefront.rename_brand(
        options.db, options.old_name, options.new_name, rename_spelling=options.spelling
    )
    _print_items(items, console)
    texts = [item.text for item in items if item.kind == "name" and not item.removed]
    if texts and options.new_name not in texts:
        command = f"storefront db add {shlex.join([options.db, options.new_name])}"
        console.print_line(f"Its signs are still matched by the names above. To add the new name: {command}")


def handle_purge(options: Namespace, console: Console) -> None:
    items = storefront.purge_db(options.db)
    image_count = sum(bool(item.jpeg) for item in items)
    console.print_line(
        f"{options.db}: deleted {len(items):,} removed items ({image_count:,} images) and all absolute paths."
    )


def handle_export(options: Namespace, console: Console) -> None:
    brands = storefront.export_db(options.db, options.output_directory)
    console.print_line(f"{options.output_directory}: {len(brands)} brands")


def _print_items(items: list[storefront.Item], console: Console) -> None:
    rows = [
        (
            item.id,
            item.brand or "(none)",
            f"name: {item.text}" if item.text else item.kind.replace("_", " "),
            item.origin,
            "removed" if item.removed else "",
        )
        for item in items
    ]
    if rows:
        console.print_table([("id", "brand", "kind", "origin", ""), *rows])
