"""`storefront run`."""

from __future__ import annotations

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack, closing, suppress
from functools import partial

import storefront
from storefront.cli.console import Console
from storefront.cli.live_page import add_live_page_options, start_live_page
from storefront.cli.options import (
    Subparsers,
    add_command,
    add_settings_options,
    add_worker_options,
    check_output_paths,
    make_number_parser,
)
from storefront.cli.signals import set_event_on_signal
from storefront.errors import UsageError
from storefront.output.standard_streams import stdout_closed

_LOG_OPTIONS = ("jsonl", "events", "csv")  # written line by line; a run with a camera appends to them
_DOCUMENT_OPTIONS = ("coco", "totals", "geojson", "osm", "report")  # written at the end of the run


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "run", handle_run, "recognise signs in images, videos and cameras")
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, directory, video, webcam number, picamera, stream URL, or browser; "
        "NAME=SOURCE names a camera",
    )
    parser.add_argument("--db", help="the database of brands; optional with --unlisted")
    parser.add_argument(
        "--unlisted", action="store_true", help="also report the names of shops that match no enrolled brand"
    )
    parser.add_argument(
        "--region",
        type=_parse_region,
        action="append",
        metavar="X1,Y1,X2,Y2",
        help="search only this region, in fractions of the image from 0 to 1; may be repeated",
    )
    add_settings_options(parser)
    add_worker_options(parser)
    _add_output_options(parser)
    group = parser.add_argument_group("videos and cameras")
    group.add_argument(
        "--start", type=_parse_time, default=0.0, metavar="TIME", help="seconds, or minutes:seconds"
    )
    group.add_argument("--end", type=_parse_time, default=math.inf, metavar="TIME")
    group.add_argument(
        "--time-lapse",
        type=float,
        metavar="FACTOR",
        help="seconds of capture for each second of playback (default: from the file's metadata, or 1)",
    )
    _add_map_options(parser)
    _add_camera_options(parser)
    add_live_page_options(parser)


def handle_run(options: Namespace, console: Console) -> None:
    from storefront.cli.run_outputs import RunOutputs, RunTable
    from storefront.io.cameras import is_browser, is_live
    from storefront.output.saving import exclude_outputs
    from storefront.records import ignore_progress
    from storefront.runner.run import list_source_files

    if options.db is None and not options.unlisted:
        raise UsageError("Pass a database of brands with --db, or --unlisted to read shop names without one.")
    live_sources = [source for source in options.sources if is_live(source)]
    text_outputs, media_outputs = _prepare_output_paths(options, console, has_camera=bool(live_sources))
    paths = [source for source in options.sources if source not in live_sources]
    show_page = options.show or options.host or any(map(is_browser, live_sources))
    spread = storefront.Spread(options.workers, options.scheduler, options.threads)
    if spread and (show_page or options.explain or live_sources):
        raise UsageError("--workers and --scheduler cannot be combined with cameras, --show or --explain.")
    if options.gpx and not paths:
        raise UsageError("--gpx applies to photos and videos, not to cameras.")
    if options.tiles and not options.report:
        raise UsageError("--tiles applies to the map of --report.")
    geotagger = storefront.Geotagger(
        options.gpx, options.gpx_offset, options.facing, options.fov, options.time_lapse
    )
    files = exclude_outputs(list_source_files(paths, console.report_error), paths, media_outputs)
    recognizer = storefront.Recognizer(
        options.db,
        options.min_score,
        options.preset,
        options.threads,
        options.config,
        options.region,
        unlisted=options.unlisted,
    )
    if not files and not live_sources:
        return
    # If standard output closes, a run with other outputs continues, unless cameras would make it endless.
    has_other_outputs = any(path not in (None, "-") for path in [*text_outputs, *media_outputs, options.mqtt])
    requires_stdout = bool(live_sources) or not has_other_outputs
    with ExitStack() as page_stack:
        with ExitStack() as stack:
            outputs = RunOutputs(options, stack, recognizer, files, len(live_sources))
            cameras = _open_cameras(live_sources, options, stack)
            stop_event = page_stack.enter_context(set_event_on_signal())
            run_function = partial(
                storefront.run,
                recognizer=recognizer,
                geotagger=geotagger,
                spread=spread,
                with_images=bool(options.save or options.snapshots or options.report),
            )
            run_arguments = {
                "start": options.start,
                "end": options.end,
                "stop": stop_event,
                "on_error": console.report_error,
            }
            if show_page:
                page = start_live_page(options, console, page_stack, recognizer, cameras)
                steps = page.play(files, job=run_function, **run_arguments)
            else:
                table_shows_progress = sys.stdout.isatty() and not console.is_quiet
                progress = ignore_progress if table_shows_progress else console.report_progress
                steps = run_function([*files, *cameras], progress=progress, **run_arguments)
            table = RunTable(console, files, recognizer.brands, options.unlisted)
            for step in map(outputs.shift_ids, stack.enter_context(closing(steps))):
                outputs.write_step(step)
                table.print_step(step)
                if requires_stdout and stdout_closed.is_set():
                    stop_event.set()
            table.print_totals(outputs.totals)
            outputs.write_documents(console)
        console.output_locks.close()
        if show_page and not cameras and not stop_event.is_set():
            console.print_status("Done. The page stays open until Ctrl-C.")
            while not stop_event.wait(0.1):  # on Windows, Ctrl-C cannot interrupt a wait without a timeout
                pass
        elif stop_event.is_set():
            is_normal_stop = cameras or show_page or (requires_stdout and stdout_closed.is_set())
            if not is_normal_stop:
                raise KeyboardInterrupt


def _prepare_output_paths(
    options: Namespace, console: Console, has_camera: bool
) -> tuple[list[str | None], list[str | None]]:
    """Validate and lock the outputs in `options`. Return the paths of the text and of the media outputs.

    A camera's results cannot be reproduced. With `has_camera`, logs are therefore appended to, and any other
    file that exists gets an unused name in `options`.
    """
    from storefront.output.camera_outputs import find_unused_path

    for name in (*_DOCUMENT_OPTIONS, "save") if has_camera else ():
        if (path := getattr(options, name)) and (unused_path := find_unused_path(path)) != path:
            check_output_paths(console, media_paths=[path])  # refuses a concurrent run with the same options
            console.print_status(f"{path}: exists, so this run writes {unused_path}.")
            setattr(options, name, unused_path)
    log_paths = [getattr(options, name) for name in _LOG_OPTIONS]
    text_paths = [*log_paths, *(getattr(options, name) for name in _DOCUMENT_OPTIONS)]
    media_paths = [options.save, options.explain, options.snapshots]
    check_output_paths(
        console, *text_paths, media_paths=media_paths, appended_paths=log_paths if has_camera else ()
    )
    return text_paths, media_paths


def _open_cameras(sources: list[str], options: Namespace, stack: ExitStack) -> list[storefront.Camera]:
    from storefront.io.cameras import deduplicate_names

    camera_options = storefront.CameraOptions(
        options.size,
        options.rotate,
        options.max_fps,
        options.focus,
        options.max_exposure,
        (*options.trust,),
        password_file=options.password_file,
    )
    cameras = [stack.enter_context(storefront.Camera(source, camera_options)) for source in sources]
    deduplicate_names(cameras)
    return cameras


def _add_output_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("results", "A FILE may be -, for standard output.")
    group.add_argument("--jsonl", metavar="FILE", help="a record for each image or frame")
    group.add_argument(
        "--events", metavar="FILE", help="an enter and a leave event for each sign in a video or camera"
    )
    group.add_argument("--csv", metavar="FILE", help="a row for each sighting")
    group.add_argument(
        "--totals",
        metavar="FILE.csv",
        help="sightings, seconds in view and screen share, by source and brand",
    )
    group.add_argument("--coco", metavar="FILE", help="all detections as a COCO data set")
    group.add_argument("--report", metavar="FILE.html", help="an HTML page: map, brands, timeline and images")
    group.add_argument("--save", metavar="PATH", help="annotated images or video: one file, or a directory")
    group.add_argument(
        "--explain", metavar="DIR", help="sheets that show why a sign was or was not recognised"
    )
    group.add_argument("--snapshots", metavar="DIR", help="the best image of each sighting")
    group.add_argument(
        "--snapshots-limit",
        type=make_number_parser(float, 0),
        metavar="MB",
        help="delete the oldest snapshots beyond this total size (default: delete none)",
    )
    group.add_argument("--mqtt", metavar="URL", help="publish events: mqtt://user:password@host:1883/prefix")


def _add_map_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("maps", "Positions come from photos, from a GoPro, or from --gpx.")
    group.add_argument("--geojson", metavar="FILE", help="a point for each shop, and the route")
    group.add_argument(
        "--osm", metavar="FILE.osm", help="a new node for each shop, to review in JOSM; nothing is uploaded"
    )
    group.add_argument(
        "--tiles", metavar="URL", help="map tiles for --report, as in https://example.org/{z}/{x}/{y}.png"
    )
    group.add_argument("--gpx", metavar="FILE", help="a GPS track, which is matched by time")
    group.add_argument(
        "--gpx-offset", type=float, metavar="SECONDS", help="added to the camera's time to give the track's"
    )
    group.add_argument(
        "--facing",
        type=make_number_parser(float, -360, 360),
        default=0.0,
        metavar="DEGREES",
        help="the camera's direction, clockwise from the direction of travel (default: 0)",
    )
    group.add_argument(
        "--fov",
        type=make_number_parser(float, 1, 360),
        metavar="DEGREES",
        help="the horizontal field of view; 360 for panoramas (default: from the file's metadata, or 70)",
    )


def _add_camera_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("cameras", "To name a camera, write NAME=SOURCE, as in door=0.")
    group.add_argument(
        "--size",
        type=_parse_size,
        default=(640, 480),
        metavar="WxH",
        help="the resolution of a webcam or Pi camera (default: 640x480)",
    )
    group.add_argument(
        "--rotate", type=int, choices=(0, 90, 180, 270), default=0, help="rotate camera frames clockwise"
    )
    group.add_argument("--max-fps", type=float, metavar="N", help="the maximum frame rate of a camera")
    group.add_argument(
        "--focus", type=float, metavar="METRES", help="fix a Pi camera's focus distance; inf is infinity"
    )
    group.add_argument(
        "--max-exposure",
        type=float,
        metavar="MS",
        help="limit a Pi camera's exposure time, to reduce motion blur",
    )
    group.add_argument(
        "--password-file",
        metavar="PATH",
        help="the password for camera URLs that have only a user name: a file, or a directory with a file "
        "for each camera's name (default: $STOREFRONT_CAMERA_PASSWORD)",
    )
    group.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="CERTIFICATE",
        help="trust a camera's or broker's TLS certificate: its file, or a camera's SHA-256 fingerprint",
    )
    group.add_argument(
        "--discovery",
        default="homeassistant",
        metavar="PREFIX",
        help="the Home Assistant discovery prefix for --mqtt (default: homeassistant)",
    )
    group.add_argument(
        "--no-discovery",
        dest="discovery",
        action="store_const",
        const=None,
        help="disable Home Assistant discovery",
    )


def _parse_time(text: str) -> float:
    """Convert `90`, `1:30` or `0:01:30.5` to seconds."""
    parse_field = make_number_parser(float, 0)
    return sum(parse_field(field) * 60**power for power, field in enumerate(reversed(text.split(":"))))


def _parse_region(text: str) -> tuple[float, float, float, float]:
    with suppress(ValueError):
        x1, y1, x2, y2 = map(float, text.split(","))
        if 0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1:
            return x1, y1, x2, y2
    raise ArgumentTypeError(
        f"{text} is not left,top,right,bottom in fractions of the image from 0 to 1, as in 0,0,1,0.8"
    )


def _parse_size(text: str) -> tuple[int, int]:
    with suppress(ValueError):
        width, height = map(int, text.lower().split("x"))
        return width, height
    raise ArgumentTypeError(f"{text} is not WIDTHxHEIGHT in pixels, as in 640x480")
