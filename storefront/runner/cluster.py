"""Distribution of files to Dask workers, with results in input order.

A task for a remote worker contains the bytes of its files, so no shared file system is needed. The database
is sent in a worker plugin, which Dask delivers once to each worker, including replacements of dead workers.

The scheduler unpickles every task and may not have Storefront installed. A task therefore contains only bytes
and a function that is pickled by value.
"""

import logging
import pickle
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.io.file_discovery import format_path
from storefront.runtime.thread_pool import get_cpu_count

type FileProcessor[R] = Callable[[Path, str], Iterable[R]]
"""Takes a file's path and its name for records and messages, and returns the file's results."""
type _Payload = Path | bytes | StorefrontError
"""A file in a task: its path for a local worker, its bytes for a remote one, or the error of reading it."""

MAX_BATCH_SIZE = 8  # files per task, which amortizes Dask's overhead
MAX_BATCH_BYTES = 2_000_000
MAX_FILE_BYTES = 2_000_000_000
POLL_INTERVAL = 0.5  # seconds; on Windows, Ctrl-C does not interrupt a blocking wait

log = logging.getLogger("storefront")


@dataclass(frozen=True)
class Spread:
    """Selects distributed execution: in `workers` local processes, or on the Dask cluster at `scheduler`."""

    workers: int | None = None
    scheduler: str | None = None
    threads: int | None = None
    """The maximum thread count: the total for local workers, or per worker on a cluster."""

    def __post_init__(self) -> None:
        if self.workers is not None and (self.workers < 1 or self.scheduler):
            raise UsageError(
                "Specify either `workers` (1 or more) or `scheduler`; "
                f"got workers={self.workers}, scheduler={self.scheduler!r}."
            )

    def __bool__(self) -> bool:
        return bool(self.workers or self.scheduler)


def process_file[R](processor: FileProcessor[R], path: Path, name: str) -> Iterator[R | StorefrontError]:
    """Yield the results of `processor(path, name)`, followed by its `StorefrontError` if it raises one."""
    try:
        yield from processor(path, name)
    except StorefrontError as error:
        yield error


def process_on_cluster[R](
    spread: Spread,
    create_processor: Callable[[Path | None, int], FileProcessor[R]],
    db: Path | None,
    paths: list[Path],
) -> Iterator[list[R | StorefrontError]]:
    """Process `paths` on the workers of `spread`, and yield a list of results for each path, in order.

    `create_processor` runs once per worker, with the path of a temporary copy of `db` and the thread count.
    """
    try:
        import distributed
    except ImportError:
        raise StorefrontError("Workers need Dask. Install Storefront with its extra [cluster].") from None

    class ProcessorPlugin(distributed.WorkerPlugin):
        def __init__(self, database_bytes: bytes | None, thread_count: int | None) -> None:
            self.database_bytes, self.thread_count = database_bytes, thread_count

        def setup(self, worker: Any) -> None:
            with tempfile.TemporaryDirectory() as directory:
                database_path = Path(directory, "brands.db")
                database_path.write_bytes(self.database_bytes or b"")
                self.processor = create_processor(
                    database_path if self.database_bytes else None,
                    self.thread_count or max(1, get_cpu_count() // max(2, worker.state.nthreads)),
                )

        def process_batch(self, pickled_files: bytes) -> bytes:
            process_files = partial(_process_batch, self.processor, pickle.loads(pickled_files))
            return pickle.dumps(_call_with_captured_warnings(process_files))

    def run_task(plugin_name: str, pickled_files: bytes) -> bytes:
        from distributed import get_worker

        return get_worker().plugins[plugin_name].process_batch(pickled_files)  # type: ignore[attr-defined]

    with ExitStack() as stack:
        try:
            address = spread.scheduler or stack.enter_context(
                _create_local_cluster(distributed, spread.workers)
            )
            client = stack.enter_context(distributed.Client(address, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise StorefrontError(
                f"{spread.scheduler}: cannot connect to a Dask scheduler: {describe_error(error)}."
            ) from None
        plugin_name = f"storefront-{uuid.uuid4().hex}"
        thread_count = spread.threads
        if spread.workers:
            thread_count = max(1, (spread.threads or get_cpu_count()) // spread.workers)
        if spread.scheduler:
            stack.callback(_unregister_plugin, client, plugin_name)
        try:
            client.register_plugin(
                ProcessorPlugin(db.read_bytes() if db else None, thread_count), name=plugin_name
            )
        except Exception as error:  # Dask re-raises a worker's exception, which can have any type.
            raise StorefrontError(
                f"{spread.scheduler or '--workers'}: a worker cannot run Storefront: "
                f"{describe_error(error)}. Each worker needs the same Storefront version."
            ) from None
        if not (slot_count := sum(client.nthreads().values())):
            log.warning(f"{spread.scheduler}: the scheduler has no workers. Waiting for one.")
        pending_tasks: deque[tuple[Any, list[Path]]] = deque()
        max_pending_count = 4 * max(2, slot_count)
        for batch in _split_into_batches(paths):
            files = [(format_path(path), _create_payload(path, not spread.scheduler)) for path in batch]
            future = client.submit(run_task, plugin_name, pickle.dumps(files), pure=False)
            pending_tasks.append((future, batch))
            while len(pending_tasks) > max_pending_count:
                yield from _collect_results(*pending_tasks.popleft())
        while pending_tasks:
            yield from _collect_results(*pending_tasks.popleft())


def _unregister_plugin(client: Any, plugin_name: str) -> None:
    with suppress(KeyError, OSError):  # A worker never received the plugin, or the scheduler is unreachable.
        client.unregister_worker_plugin(plugin_name)


def _create_local_cluster(distributed: Any, worker_count: int | None) -> Any:
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=None,
        silence_logs=logging.CRITICAL,
    )


def _split_into_batches(paths: list[Path]) -> Iterator[list[Path]]:
    batch, byte_count = list[Path](), 0
    for path in paths:
        batch.append(path)
        if path.is_file():
            byte_count += path.stat().st_size
        if len(batch) == MAX_BATCH_SIZE or byte_count > MAX_BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def _create_payload(path: Path, is_local: bool) -> _Payload:
    try:
        if is_local:
            return path.absolute()
        if path.stat().st_size > MAX_FILE_BYTES:
            return StorefrontError(
                f"{path}: larger than the limit of {MAX_FILE_BYTES // 10**9} GB for a file sent to a "
                "cluster. Run it locally."
            )
        return path.read_bytes()
    except OSError as error:
        return StorefrontError(f"{path}: {describe_error(error)}.")


def _process_batch(processor: FileProcessor[Any], files: list[tuple[str, _Payload]]) -> list[list[Any]]:
    results: list[list[Any]] = []
    with tempfile.TemporaryDirectory() as directory:
        for name, payload in files:
            if isinstance(payload, StorefrontError):
                results.append([payload])
                continue
            if isinstance(payload, bytes):
                path = Path(directory, "file" + Path(name).suffix)
                path.write_bytes(payload)
            else:
                path = payload
            results.append(list(process_file(processor, path, name)))
    return results


def _call_with_captured_warnings[R](function: Callable[[], R]) -> tuple[R, list[str]]:
    """Return the result of `function` and the warnings that it logs, which a worker would show to nobody."""
    messages: list[str] = []
    thread_id = threading.get_ident()

    def capture_warning(record: logging.LogRecord) -> bool:
        is_captured = record.thread == thread_id and record.levelno >= logging.WARNING
        if is_captured:
            messages.append(record.getMessage())
        return not is_captured

    log.addFilter(capture_warning)
    try:
        return function(), messages
    finally:
        log.removeFilter(capture_warning)


def _collect_results(future: Any, batch: list[Path]) -> list[list[Any]]:
    try:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=POLL_INTERVAL)
        results, warnings = pickle.loads(future.result())
    except Exception as error:  # Dask has already retried the task on other workers.
        reason = f"the workers failed on this file or on another in its batch: {describe_error(error)}"
        return [[StorefrontError(f"{path}: {reason}")] for path in batch]
    for warning in warnings:
        log.warning(warning)
    return results
