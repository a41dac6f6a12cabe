"""The live page's options and start-up for `run`."""

from __future__ import annotations

import sys
import threading
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

import storefront
from storefront.cli.console import Console
from storefront.cli.server_startup import add_server_options, start_server


def add_live_page_options(parser: ArgumentParser) -> None:
    """Add the option group "live page" to `parser`."""
    group = parser.add_argument_group("live page")
    group.add_argument("--show", action="store_true", help="open the live page")
    add_server_options(group)
    group.add_argument("--no-open", action="store_true", help="do not start a browser")


def start_live_page(
    options: Namespace,
    console: Console,
    stack: ExitStack,
    recognizer: storefront.Recognizer,
    cameras: list[storefront.Camera],
) -> storefront.LivePage:
    """Start the server, open its page in a browser if it is local, and return it. `stack` closes it."""
    import webbrowser

    page = start_server(options, console, stack, recognizer, cameras)
    if not options.host and not options.no_open and sys.stderr.isatty():
        threading.Thread(target=webbrowser.open, args=(page.url,), daemon=True).start()
    return page
