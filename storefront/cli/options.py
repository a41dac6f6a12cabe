"""Parser building blocks and option checks that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from storefront.cli.console import Console
from storefront.errors import UsageError

Subparsers = Any
"""The result of `add_subparsers`, for which argparse has no public type."""
Handler = Callable[[Namespace, Console], None]


def add_command(subparsers: Subparsers, name: str, handler: Handler, summary: str) -> ArgumentParser:
    """Add the command `name`, which runs `handler` and has the help text `summary`. Return its parser."""
    parser = subparsers.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(handler=handler)
    return parser


def make_number_parser(
    number_type: type[int] | type[float], minimum: float, maximum: float = math.inf
) -> Callable[[str], float]:
    """Return an argparse `type` that accepts a `number_type` from `minimum` to `maximum`, inclusive."""

    def parse_number(text: str) -> float:
        try:
            value = number_type(text)
        except ValueError:
            expected = "an integer" if number_type is int else "a number"
            raise ArgumentTypeError(f"{text!r} is not {expected}") from None
        if not minimum <= value <= maximum:
            expected = f"{minimum} or more" if maximum == math.inf else f"between {minimum} and {maximum}"
            raise ArgumentTypeError(f"{text} is not {expected}")
        return value

    return parse_number


def add_settings_options(parser: ArgumentParser, with_min_score: bool = True) -> None:
    """Add `--preset`, `--config` and `--threads` to `parser`, and `--min-score` if `with_min_score`."""
    parser.add_argument(
        "--preset",
        choices=("paper", "fast", "balanced", "accurate"),
        help="default: the stored preset, or balanced",
    )
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings to override")
    if with_min_score:
        parser.add_argument(
            "--min-score",
            type=make_number_parser(float, 0, 1),
            metavar="X",
            help="the score threshold (default: the preset's); 0 reports every candidate",
        )
    add_threads_option(parser)


def add_threads_option(parser: ArgumentParser) -> None:
    """Add `--threads` to `parser`."""
    parser.add_argument(
        "--threads",
        type=make_number_parser(int, 1),
        metavar="N",
        help="the maximum number of CPU cores to use (default: all)",
    )


def add_worker_options(parser: ArgumentParser) -> None:
    """Add the mutually exclusive `--workers` and `--scheduler` to `parser`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--workers",
        type=make_number_parser(int, 1, 512),
        metavar="N",
        help="distribute files over N local processes",
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="distribute files over a Dask cluster")


def check_output_paths(
    console: Console,
    *output_paths: str | None,
    media_paths: Iterable[str | None] = (),
    reserved_paths: Iterable[str | None] = (),
    appended_paths: Collection[str | None] = (),
) -> None:
    """Validate the text outputs `output_paths`, and lock all outputs. Call it before processing starts.

    Raise if a path is repeated, is being written by another run, or must not be overwritten. If an output is
    `-`, `console` stops printing to standard output.

    Args:
        console: Holds the locks.
        output_paths: The text files to write. None is ignored.
        media_paths: The images, videos and directories to write. Their writers validate them.
        reserved_paths: Other paths, such as inputs, that `output_paths` must not name.
        appended_paths: The members of `output_paths` whose content is kept, so that it may be a camera's.
    """
    from storefront.output.output_lock import lock_output
    from storefront.output.overwrite_check import check_replaceable

    paths_to_lock = {Path(path).resolve(): path for path in media_paths if path}
    resolved_reserved_paths = {Path(path).resolve() for path in reserved_paths if path}
    for path in output_paths:
        if path and path != "-":
            if (resolved_path := Path(path).resolve()) in {*paths_to_lock, *resolved_reserved_paths}:
                raise UsageError(f"{path}: is named twice. Use a separate file for each output.")
            paths_to_lock[resolved_path] = path
    for path in paths_to_lock.values():
        console.output_locks.enter_context(lock_output(path))
    for path in filter(None, output_paths):
        if (existing_format := check_replaceable(path)) and path not in appended_paths:
            from storefront.output.camera_outputs import check_not_camera_output

            check_not_camera_output(path, existing_format)
    console.is_quiet = "-" in output_paths
