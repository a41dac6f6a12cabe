"""The HTTP server's options and start-up, shared by `run` and `serve`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace, _ActionsContainer
from contextlib import ExitStack, closing

import storefront
from storefront.cli.console import Console
from storefront.cli.options import make_number_parser


def add_server_options(container: _ActionsContainer) -> None:
    """Add the address and access options to `container`, a parser or an argument group."""
    container.add_argument(
        "--host",
        nargs="?",
        const="0.0.0.0",
        metavar="ADDRESS",
        help="listen on the network, with TLS and a token: $STOREFRONT_TOKEN, or else a random one",
    )
    container.add_argument(
        "--port", type=make_number_parser(int, 0, 65535), help="default: 8000, or the next free port"
    )
    container.add_argument(
        "--no-tls",
        action="store_true",
        help="with --host: plain HTTP, for a reverse proxy; the token is still required",
    )
    container.add_argument("--read-only", action="store_true", help="refuse every change to the database")
    container.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="also accept this Host header, such as a proxy's public name; may be repeated",
    )
    container.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="also accept requests from the pages of this origin, as in https://app.example.org; "
        "may be repeated",
    )


def start_server(
    options: Namespace,
    console: Console,
    stack: ExitStack,
    recognizer: storefront.Recognizer,
    cameras: list[storefront.Camera],
    log_requests: bool = False,
) -> storefront.LivePage:
    """Start the server that `options` describe, print its URL, and return it. `stack` closes it."""
    import segno

    from storefront.web.credentials import TOKEN_VARIABLE

    recognizer.warm_up()
    page = storefront.LivePage(
        recognizer,
        cameras,
        options.host,
        options.port,
        tls=not options.no_tls,
        read_only=options.read_only,
        allowed_hosts=options.allow_host,
        allowed_origins=options.allow_origin,
        log_requests=log_requests,
    )
    stack.enter_context(closing(page))
    # A token that the user chose must not reach a service's log.
    hides_token = bool(os.environ.get(TOKEN_VARIABLE)) and not sys.stderr.isatty()
    console.print_status(f"Live page: {page.url.partition('?')[0] if hides_token else page.url}")
    if hides_token:
        console.print_status(f"Requests need the token in {TOKEN_VARIABLE}.")
    if options.host and not options.no_tls:
        if not hides_token:
            segno.make(page.url).terminal(sys.stderr, border=2, compact=True)
        console.print_status("The certificate is self-signed, so the browser will warn about it once.")
    return page
