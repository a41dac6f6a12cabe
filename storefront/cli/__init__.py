"""The command line: one module for each command, with its parser and its handler."""

import atexit
import gc
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from storefront import __version__

# `--help` imports all of these modules. To keep it fast, they import the library only inside functions or
# through the lazy `storefront` namespace. That also lets `main` set thread counts before NumPy is loaded.
from storefront.cli import (
    build_database,
    compare,
    db,
    demo,
    discover,
    documents,
    evaluate,
    index,
    info,
    run,
    search,
    serve,
)
from storefront.cli.console import Console
from storefront.cli.signals import interrupt_on_signal
from storefront.errors import StorefrontError, UsageError, describe_error

# In the order in which `--help` lists them.
_COMMANDS = (
    build_database,
    db,
    discover,
    info,
    demo,
    run,
    compare,
    evaluate,
    serve,
    index,
    search,
    documents,
)


def build_parser() -> ArgumentParser:
    """Return the parser of all commands. The parsed options hold the command's function in `handler`."""
    parser = ArgumentParser(
        "storefront",
        description="Name the brands on shop signs, search photos for a logo, "
        "and find logos on scanned pages.",
    )
    parser.add_argument("--version", action="version", version=f"storefront {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to `sys.argv[1:]`, and return the exit status."""
    options = build_parser().parse_args(argv)
    # Storefront calls BLAS and OpenCV on small inputs from its own threads. Their pools would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "FATAL")  # OpenCV would log a missing webcam on every retry
    # Importing numba allocates so many objects that garbage collection would take 10% of the start-up time,
    # and as long again at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with Console() as console:
        try:
            with interrupt_on_signal():
                options.handler(options, console)
        except UsageError as error:
            console.report_error(error)
            return 2
        except StorefrontError as error:
            console.report_error(error)
        except (OSError, MemoryError) as error:
            file_name = getattr(error, "filename", None) or "storefront"
            console.report_error(StorefrontError(f"{file_name}: {describe_error(error)}."))
        except KeyboardInterrupt:
            return 130
        return int(console.has_errors)


def build_db() -> int:
    """Run `storefront build_db` with the process's arguments, and return the exit status."""
    return main(["build_db", *sys.argv[1:]])
