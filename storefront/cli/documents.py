"""`storefront documents`."""

from argparse import Namespace
from contextlib import ExitStack, closing

import storefront
from storefront.cli.console import Console
from storefront.cli.options import (
    Subparsers,
    add_command,
    add_settings_options,
    add_worker_options,
    check_output_paths,
)
from storefront.cli.signals import set_event_on_signal
from storefront.cli.tables import DetectionTable
from storefront.output.standard_streams import stdout_closed


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "documents", handle_documents, "detect and identify the logos on scanned pages"
    )
    parser.add_argument("files", nargs="+", metavar="FILES", help="PDFs, TIFFs, images or directories")
    parser.add_argument("--db", help="identify the logos that are in this database")
    parser.add_argument("--jsonl", metavar="FILE", help="write a record for each page; - is standard output")
    parser.add_argument("--save", metavar="PATH", help="write annotated pages, and logo crops to PATH/logos")
    add_settings_options(parser)
    add_worker_options(parser)


def handle_documents(options: Namespace, console: Console) -> None:
    from storefront.documents.crop_export import save_logo_crops
    from storefront.io import file_discovery, pages
    from storefront.output.saving import AnnotatedMediaWriter, exclude_outputs
    from storefront.output.text_files import JsonLinesWriter

    check_output_paths(console, options.jsonl, media_paths=[options.save])
    files = file_discovery.expand_paths(options.files, pages.SUFFIXES, console.report_error)
    files = exclude_outputs(files, options.files, [options.save])
    reader = storefront.DocumentReader(
        options.db, options.min_score, options.preset, options.threads, options.config
    )
    brands = reader.recognizer.brands if reader.recognizer else []
    table = DetectionTable(console, files, brands, has_pages=True)
    spread = storefront.Spread(options.workers, options.scheduler, options.threads)
    with ExitStack() as stack:
        media_writer, record_writer = None, None
        if options.save:
            media_writer = stack.enter_context(closing(AnnotatedMediaWriter(options.save, files)))
        if options.jsonl:
            record_writer = stack.enter_context(closing(JsonLinesWriter(options.jsonl)))
        stop_event = stack.enter_context(set_event_on_signal())
        for step in storefront.read_documents(
            files,
            reader,
            spread=spread,
            with_images=bool(media_writer),
            progress=console.report_progress,
            on_error=console.report_error,
        ):
            assert step.record is not None
            table.print_record(step.record)
            if record_writer:
                record_writer.write_record(step.record.as_json())
            if media_writer and step.image is not None:
                media_writer.write(step.record, storefront.annotate(step.image, step.record.detections))
                if media_writer.directory:
                    save_logo_crops(media_writer.directory, step.record, step.image)
            if stop_event.is_set():
                raise KeyboardInterrupt
            if stdout_closed.is_set() and options.jsonl in (None, "-") and not media_writer:
                return
