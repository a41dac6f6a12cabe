"""`build_db`: creating or updating a database from directories and name lists."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from storefront.config.settings import AnyPath, ConfigOverrides
from storefront.database import build_report
from storefront.database.archive import lock_or_create_database
from storefront.database.mutable_database import MutableDatabase
from storefront.database.purge_digests import hash_source_path
from storefront.database.summary import DatabaseSummary, summarize_gallery
from storefront.database.sync import SyncResult, sync_sources
from storefront.database.transaction import Transaction
from storefront.enrollment import name_lists
from storefront.enrollment.brand_directories import BrandDirectoryReader
from storefront.enrollment.brand_names import normalize_brand_name
from storefront.enrollment.countries import Country
from storefront.enrollment.nested_directories import NestedBrandResolver
from storefront.enrollment.nsi import read_chains
from storefront.enrollment.source_contents import SourceContents
from storefront.enrollment.warnings import collect_warnings
from storefront.errors import ErrorHandler, StorefrontError, UsageError, raise_error
from storefront.io import images
from storefront.io.file_discovery import as_paths, format_path
from storefront.items import MANUAL_SOURCE, Database, Item
from storefront.records import ProgressCallback, ignore_progress
from storefront.runtime.thread_pool import ThreadPool, limit_library_threads

log = logging.getLogger("storefront")


def build_db(
    logos: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    preset: str | None = None,
    config: AnyPath | None = None,
    *,
    fresh: bool = False,
    country: str | None = None,
    encoding: str | None = None,
    restore: Iterable[str] = (),
    threads: int | None = None,
    progress: ProgressCallback = ignore_progress,
    on_error: ErrorHandler = raise_error,
) -> DatabaseSummary:
    """Enroll `logos` (directories, name lists or `nsi.json`) in the database `output`, and summarize it.

    If `output` exists, only the items from these inputs are replaced. Its other items, its settings and all
    edits are kept, unless `fresh` is set. `preset` and the YAML file `config` change the stored settings.
    `country` holds comma-separated ISO codes that select chains from `nsi.json`. `encoding` is that of
    name lists that are not Unicode. `restore` lists removed brands to restore. `progress` is called after
    each crop, and `on_error` for each unreadable input.
    """
    limit_library_threads(threads)
    ConfigOverrides().with_overrides(preset, config)  # validate before reading any input
    pool, path, input_paths = ThreadPool(threads), Path(output), as_paths(logos)
    sources = _read_sources(input_paths, country, encoding, pool, on_error)
    is_incomplete = len(sources) < len(input_paths) or any(source.unreadable_origins for source in sources)
    if not sources or (fresh and is_incomplete and path.exists()):  # --fresh deletes items irreversibly
        raise StorefrontError(f"{path}: not written, because some input could not be read.")
    with lock_or_create_database(path) as stored:
        transaction = Transaction(path, stored if stored and not fresh else Database(ConfigOverrides()), pool)
        _reject_empty_input(
            input_paths, sources, transaction.database, overwrites=fresh and stored is not None
        )
        _apply_config(transaction, preset, config)
        brands_to_restore = list(
            map(normalize_brand_name, [restore] if isinstance(restore, str) else restore)
        )
        sync_result = _sync_and_restore(transaction.database, sources, brands_to_restore)
        gallery = transaction.build_gallery(progress)
        reassigned_sources = list(map(NestedBrandResolver(gallery).reassign_brands, sources))
        if reassigned_sources != sources:
            transaction.discard_changes()
            sync_result = _sync_and_restore(transaction.database, reassigned_sources, brands_to_restore)
            gallery = transaction.build_gallery()
        for name in brands_to_restore:
            if not transaction.database.find_brand(name):
                log.warning(f"{name}: not restored, because {path} has never contained that brand.")
        transaction.commit(gallery)
    if fresh and stored:
        build_report.log_discarded_brands(stored, gallery.database)
    build_report.log_sync_result(sync_result, gallery.database, sources, str(path))
    for warning in collect_warnings(gallery, str(path), pool):
        log.warning(warning)
    return summarize_gallery(gallery)


def _apply_config(transaction: Transaction, preset: str | None, config_path: AnyPath | None) -> None:
    """Apply `preset` and `config_path` to the stored config, and warn of overrides that this discards."""
    stored_config = transaction.database.config
    if preset == stored_config.preset and not config_path:
        preset = None  # repeating the stored preset keeps the stored overrides
    new_config = stored_config.with_overrides(preset, config_path)
    transaction.set_config(new_config)
    if discarded_keys := sorted(stored_config.overrides.keys() - new_config.overrides.keys()):
        log.warning(
            f"{transaction.database.name}: selecting a preset discards the stored overrides of "
            f"{', '.join(discarded_keys)}."
        )


def _read_sources(
    input_paths: list[Path],
    country: str | None,
    encoding: str | None,
    pool: ThreadPool,
    on_error: ErrorHandler,
) -> list[SourceContents]:
    nsi_paths = [path for path in input_paths if path.suffix.lower() == ".json" and not path.is_dir()]
    if nsi_paths and country is None:
        raise UsageError(f"{nsi_paths[0]}: a country is required to select chains, for example --country gb.")
    if country is not None and not nsi_paths:
        raise UsageError("--country selects chains from nsi.json, but no such file was given.")
    if encoding is not None:
        name_lists.validate_encoding(encoding)
    sources = []
    for path in input_paths:
        if not os.path.exists(path):
            on_error(StorefrontError(f"{path}: no such file or directory."))
        elif path.is_dir() or path.suffix.lower() in images.LOGO_SUFFIXES:
            sources.append(BrandDirectoryReader(path, on_error).read(pool))
        else:
            try:
                items = _read_list(path, country, encoding)
                sources.append(SourceContents(format_path(os.path.abspath(path)), items))
            except UsageError:
                raise
            except StorefrontError as error:
                on_error(error)
    return sources


def _read_list(path: Path, country: str | None, encoding: str | None) -> list[Item]:
    if path.suffix.lower() in name_lists.SUFFIXES:
        return name_lists.read_name_list(path, format_path(path.name), encoding)
    if path.suffix.lower() == ".json" and country is not None:
        return read_chains(path, list(map(Country.from_code, country.split(","))), format_path(path.name))
    raise StorefrontError(
        f"{path}: not a directory, an image, a .txt, .csv or .xlsx name list, or nsi.json. "
        "Save a spreadsheet as .xlsx or CSV, and a drawing as SVG or PNG."
    )


def _reject_empty_input(
    input_paths: list[Path], sources: list[SourceContents], database: MutableDatabase, overwrites: bool
) -> None:
    """Raise `StorefrontError` if a source has become empty, or if there is nothing to enroll.

    An empty directory may initialize a database but must not clear one: it may be an unmounted drive's mount
    point. `overwrites` is True if `--fresh` replaces an existing database.
    """
    for source in sources:
        paths = {source.path, hash_source_path(source.path)}
        has_stored_items = any(
            paths.intersection(item.sources) and not item.removed for item in database.items
        )
        if not source.items and not source.unreadable_origins and has_stored_items:
            raise StorefrontError(
                f"{source.path}: is empty, so its items would be dropped from {database.name}. "
                "Check that its drive is mounted. To remove brands, use `storefront db remove`."
            )
    kinds = {item.kind for source in sources for item in source.items}
    is_empty_directory = (
        len(input_paths) == 1 and input_paths[0].is_dir() and not any(input_paths[0].iterdir())
    )
    is_initialization = (
        is_empty_directory
        and not overwrites
        and all(MANUAL_SOURCE in item.sources for item in database.items)
    )
    if not (kinds & {"crop", "name"} or (kinds and database.items) or is_initialization):
        reason = "is empty" if is_empty_directory else "no crops or names found"
        raise StorefrontError(
            f"{', '.join(map(str, input_paths))}: {reason}. "
            "Each brand needs a directory with images of its logo, or a line in a .txt file."
        )


def _sync_and_restore(
    database: MutableDatabase, sources: list[SourceContents], brands_to_restore: list[str]
) -> SyncResult:
    """Synchronize `database` with `sources`, and restore `brands_to_restore`.

    A restored brand gets the current contents of its directory or, if that is missing, its stored items.
    """
    for name in brands_to_restore:
        if database.find_brand(name) in database.removed_brands:
            database.restore_brand(name)
    result = sync_sources(database, sources)
    active_brands = database.to_database().brands if brands_to_restore else []
    for brand in map(database.find_brand, brands_to_restore):
        if brand and brand not in active_brands:
            database.restore_brand(brand)
            result.dropped_items = [item for item in result.dropped_items if item.brand != brand]
    return result
