"""`storefront serve`."""

import time
from argparse import Namespace
from contextlib import ExitStack, suppress

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_settings_options
from storefront.cli.server_startup import add_server_options, start_server
from storefront.errors import UsageError


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "serve", handle_serve, "recognise images that are posted over HTTP")
    parser.add_argument("--db", help="the database of brands; optional with --unlisted")
    parser.add_argument(
        "--unlisted", action="store_true", help="also report the names of shops that match no enrolled brand"
    )
    add_settings_options(parser)
    group = parser.add_argument_group("server")
    add_server_options(group)
    group.add_argument("--no-request-log", action="store_true", help="do not log requests to standard error")


def handle_serve(options: Namespace, console: Console) -> None:
    if options.db is None and not options.unlisted:
        raise UsageError("Pass a database of brands with --db, or --unlisted to read shop names without one.")
    recognizer = storefront.Recognizer(
        options.db,
        options.min_score,
        options.preset,
        options.threads,
        options.config,
        unlisted=options.unlisted,
    )
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        start_server(options, console, stack, recognizer, [], log_requests=not options.no_request_log)
        console.print_status("Post images to /api/recognize. Press Ctrl-C to stop.")
        while True:
            time.sleep(1)
