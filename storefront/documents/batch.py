"""`storefront documents`: logo detection on every page of many files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from storefront.arrays import Image
from storefront.config.settings import AnyPath, ConfigOverrides
from storefront.documents.reader import DocumentReader
from storefront.errors import ErrorHandler, StorefrontError, raise_error
from storefront.io import file_discovery, pages
from storefront.io.file_types import detect_file_type
from storefront.records import ProgressCallback, ignore_progress
from storefront.runner.cluster import FileProcessor, Spread, process_file, process_on_cluster
from storefront.runner.steps import Step, create_record

_Page = tuple[str, int, Image]
"""The source name, the page number from 1, and the page's image."""


def read_documents(
    files: AnyPath | Iterable[AnyPath],
    reader: DocumentReader,
    *,
    spread: Spread | None = None,
    with_images: bool = False,
    progress: ProgressCallback = ignore_progress,
    on_error: ErrorHandler = raise_error,
) -> Iterator[Step]:
    """Run `reader` on `files` (files or directories), and yield a `Step` for each page, in order.

    Only a few pages are in memory at a time. `spread` distributes the files over worker processes, whose
    steps have an `image` only if `with_images` is true. `progress` receives the number of finished files and
    the total, and `on_error` the error of each unreadable file.
    """
    paths = file_discovery.expand_paths(files, pages.SUFFIXES, on_error)

    def iter_pages() -> Iterator[_Page | StorefrontError]:
        for done_count, path in enumerate(paths, 1):
            yield from process_file(_read_numbered_pages, path, file_discovery.format_path(path))
            progress(done_count, len(paths))

    def iter_worker_steps(spread: Spread) -> Iterator[Step | StorefrontError]:
        db = reader.recognizer.path if reader.recognizer else None
        create_processor = partial(_create_worker_processor, reader.config_overrides, reader.min_score)
        results = process_on_cluster(spread, create_processor, db, paths)
        for done_count, (steps, path) in enumerate(zip(results, paths, strict=True), 1):
            images = pages.read_pages(path) if with_images and isinstance(steps[0], Step) else None
            for step in steps:
                yield replace(step, image=next(images)) if images and isinstance(step, Step) else step
            progress(done_count, len(paths))

    def process_locally(page: _Page | StorefrontError) -> Step | StorefrontError:
        return page if isinstance(page, StorefrontError) else _process_page(reader, *page)

    if spread and paths:
        results = iter_worker_steps(spread)
    else:
        results = reader.thread_pool.map_lazily(process_locally, iter_pages())
    for result in results:
        if isinstance(result, StorefrontError):
            on_error(result)
        else:
            yield result


def _read_numbered_pages(path: Path, name: str) -> Iterator[_Page]:
    if detect_file_type(path) == "video":
        raise StorefrontError(f"{name}: is a video, not a document. Use storefront run.")
    return ((name, page_number, image) for page_number, image in enumerate(pages.read_pages(path, name), 1))


def _process_page(reader: DocumentReader, name: str, page_number: int, image: Image) -> Step:
    start_time = perf_counter()
    record = create_record(start_time, name, reader.find(image), image=image)
    return Step(replace(record, page=page_number), image=image)


def _create_worker_processor(
    config_overrides: ConfigOverrides, min_score: float | None, db: Path | None, thread_count: int
) -> FileProcessor[Step]:
    reader = DocumentReader(db, min_score, config_overrides, thread_count)
    return lambda path, name: (
        Step(_process_page(reader, *page).record) for page in _read_numbered_pages(path, name)
    )
