"""Edits the database of a running server, with an undo history, and reloads it after external changes."""

import asyncio
import itertools
import logging
import re
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from aiohttp import web

from storefront.database.archive import lock_or_create_database
from storefront.database.purge import purge_db
from storefront.database.transaction import Transaction
from storefront.database.undo import UndoRecord, run_undoable_edit
from storefront.errors import StorefrontError, UsageError
from storefront.items import Database, Item
from storefront.output.camera_outputs import find_unused_path
from storefront.recognizer import Recognizer

MAX_UNDO_HISTORY = 100
MAX_WARNING_COUNT = 2  # shown on the page per edit; all of them are logged
NEW_DATABASE_NAME = "brands.db"  # in the working directory, for a run that has no database
# The trailing sentences of a message, from the first that names a command.
_COMMAND_HINT_PATTERN = re.compile(r"(?<=\.) [A-Z`](?:(?!\. ).)*?(?:build_db|storefront db ).*")

log = logging.getLogger("storefront")


class EditOutcome(NamedTuple):
    """The return value of an edit operation."""

    items: list[Item]
    """The changed items."""
    message: str
    unchanged_message: str = "The database had it that way already."
    """Replaces `message` if the database did not change."""


class EditResult(TypedDict):
    """The JSON response to an edit or an undo."""

    message: str
    change_id: int | None
    """The argument for `DatabaseEditor.undo_change`, or None if there is nothing to undo."""
    warning: NotRequired[str]
    restorable_crops: NotRequired[dict[str, Any]]
    """The `brand` that was added again after its removal, and the `count` of its deleted crops."""


@dataclass(frozen=True)
class _HistoryEntry:
    message: str
    undo_record: UndoRecord


class _WarningCollector(logging.Handler):
    """Collects the warnings of one call, such as an unsupported script, for clients without a terminal."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.warnings: list[str] = []

    def capture_warnings[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments)`, collecting the warnings that the calling thread logs meanwhile."""
        thread_id = threading.get_ident()
        self.addFilter(lambda record: record.thread == thread_id)
        log.addHandler(self)
        try:
            return function(*arguments)
        finally:
            log.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.warnings) < MAX_WARNING_COUNT:
            self.warnings.append(replace_command_hint(record.getMessage(), " Add a picture under Brands."))


class DatabaseEditor:
    """Serializes the edits of `recognizer`'s database. Not thread-safe: use it only on the event loop.

    `on_reload` is awaited after each reload. With `read_only`, every edit raises HTTPForbidden. If the
    recognizer has no database, the first edit creates one in the working directory.
    """

    def __init__(
        self, recognizer: Recognizer, on_reload: Callable[[], Awaitable[None]], read_only: bool = False
    ) -> None:
        self.thread_count = recognizer.thread_pool.thread_count
        self._is_read_only = read_only
        self._has_initial_database = recognizer.path is not None
        self._recognizer = recognizer
        self._on_reload = on_reload
        self._history: dict[int, _HistoryEntry] = {}
        self._change_ids = itertools.count(1)
        self._lock = asyncio.Lock()
        self._version = 0
        self._file_signature = self._read_file_signature()
        self.reload_error: str | None = None

    @property
    def database(self) -> Database:
        return self._recognizer.pipeline.gallery.database

    def as_json(self) -> dict[str, Any]:
        last_id, path = max(self._history, default=None), self._recognizer.path
        return {
            "database": {
                "version": self._version,
                "brand_count": len(self._recognizer.brands),
                "error": self.reload_error,
                "read_only": self._is_read_only,
                "exists": path is not None,
                "created_path": None if self._has_initial_database or path is None else str(path),
                "finds_unlisted_shops": self._recognizer.unlisted,
            },
            "last_change": last_id and {"change_id": last_id, "message": self._history[last_id].message},
            "undoable_change_ids": list(self._history),
        }

    async def apply_edit(self, operation: Callable[[Path], EditOutcome]) -> EditResult:
        """Call `operation(db)` in a worker thread, reload the recognizer and add the edit to the history."""
        self._check_writable()
        collector = _WarningCollector()
        async with self._lock:
            is_new_database = self._recognizer.path is None
            run_edit = self._run_first_edit if is_new_database else self._run_edit
            outcome, undo_record = await asyncio.to_thread(collector.capture_warnings, run_edit, operation)
            await self._reload_recognizer()
        if not undo_record:
            return EditResult(message=outcome.unchanged_message, change_id=None)
        change_id, message = next(self._change_ids), outcome.message
        self._history[change_id] = _HistoryEntry(message, undo_record)
        self._history.pop(change_id - MAX_UNDO_HISTORY, None)
        if is_new_database:
            message += f" It is saved in a new database, {self._get_path()}."
        return EditResult(message=message, change_id=change_id, warning=" ".join(collector.warnings))

    async def purge_removed_items(self) -> EditResult:
        """Permanently delete the removed items, and clear the undo history, which refers to them."""
        self._check_writable()
        async with self._lock:
            items = await asyncio.to_thread(purge_db, self._get_path(), self.thread_count, keep_paths=True)
            self._history.clear()
            await self._reload_recognizer()
        return EditResult(message=f"Purged {len(items):,} item{'s' * (len(items) != 1)}.", change_id=None)

    async def undo_change(self, change_id: int) -> EditResult:
        """Revert the edit `change_id`. Raise UsageError if it is not in the undo history."""
        self._check_writable()
        async with self._lock:
            if change_id not in self._history:
                raise UsageError("That was undone already, or is too long ago. Each item is under Brands.")
            undo_record = self._history[change_id].undo_record
            await asyncio.to_thread(undo_record.apply, self._get_path(), self.thread_count)
            entry = self._history.pop(change_id)
            await self._reload_recognizer()
        return EditResult(message=f"Undone: {entry.message}", change_id=None)

    async def reload_if_modified(self) -> None:
        """Reload the recognizer if the database file has changed since the last load."""
        async with self._lock:
            if self._read_file_signature() != self._file_signature:
                await self._reload_recognizer()

    def _check_writable(self) -> None:
        if self._is_read_only:
            raise web.HTTPForbidden(text="The server is read-only, so the database cannot be changed.")

    def _get_path(self) -> Path:
        if self._recognizer.path is None:
            raise UsageError("There is no database yet. Enrol a sign to create one.")
        return self._recognizer.path

    def _run_edit(
        self, operation: Callable[[Path], EditOutcome], path: Path | None = None
    ) -> tuple[EditOutcome, UndoRecord]:
        """Call `operation` on the database at `path`, by default the recognizer's."""
        db, outcomes = path or self._get_path(), []

        def run_operation() -> list[Item]:
            outcomes.append(operation(db))
            return outcomes[0].items

        _, undo_record = run_undoable_edit(db, run_operation)
        return outcomes[0], undo_record

    def _run_first_edit(self, operation: Callable[[Path], EditOutcome]) -> tuple[EditOutcome, UndoRecord]:
        """Create a database under an unused name, and edit it. If `operation` fails, no file remains."""
        path = Path(find_unused_path(NEW_DATABASE_NAME)).absolute()
        with lock_or_create_database(path) as stored:
            if stored is not None:
                raise StorefrontError(f"{path}: created by another process meanwhile. Try again.")
            Transaction(
                path, Database(self._recognizer.config_overrides), self._recognizer.thread_pool
            ).commit()
        try:
            result = self._run_edit(operation, path)
        except BaseException:
            path.unlink()
            raise
        self._recognizer.path = path
        log.info(f"Created {path} for the brands that the page enrols. To use it again, pass it to --db.")
        return result

    async def _reload_recognizer(self) -> None:
        # Read the signature first, so that a write during the reload triggers another reload.
        self._file_signature = self._read_file_signature()
        try:
            await asyncio.to_thread(self._recognizer.reload)
            self.reload_error = None
        except StorefrontError as error:
            message = replace_command_hint(str(error))
            self.reload_error = f"{message} The brands that were loaded are still recognised."
        self._version += 1
        await self._on_reload()

    def _read_file_signature(self) -> tuple[int, ...] | None:
        """Return the database file's inode, timestamps and size, or None if there is no such file."""
        try:
            file_stat = self._get_path().stat()
        except (OSError, UsageError):
            return None
        return file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_size


def replace_command_hint(message: str, replacement: str = "") -> str:
    """Return `message` with `replacement` instead of a trailing command hint, as a page has no terminal."""
    return _COMMAND_HINT_PATTERN.sub(replacement, message)
