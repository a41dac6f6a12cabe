"""One update of a database file: edit the items, rebuild the gallery and write both atomically."""

import logging
from dataclasses import replace
from pathlib import Path

from storefront.config.settings import ConfigOverrides, Settings
from storefront.database.archive import write_database
from storefront.database.mutable_database import MutableDatabase
from storefront.enrollment.false_alarms import exclude_enrolled_signs, is_unbound_false_alarm
from storefront.enrollment.gallery_builder import build_gallery, load_stored_gallery
from storefront.items import Database
from storefront.recognition.gallery import Gallery, compute_gallery_key
from storefront.recognition.pipeline import Pipeline
from storefront.records import ProgressCallback, ignore_progress
from storefront.runtime.thread_pool import ThreadPool

log = logging.getLogger("storefront")


class Transaction:
    """Edit `database`, a working copy of `stored`, then call `commit`. The caller must lock `path`."""

    def __init__(self, path: Path, stored: Database, pool: ThreadPool) -> None:
        self._path, self._pool = path, pool
        settings = stored.config.resolve_settings()
        self._cached_gallery = load_stored_gallery(stored, settings)
        if not self._cached_gallery and any(map(is_unbound_false_alarm, stored.items)):
            # Bind migrated false alarms first: they apply only to the brands that predate this transaction.
            self._cached_gallery = build_gallery(stored, settings, pool)
            stored = self._cached_gallery.database
        self._stored = stored
        self.database = MutableDatabase(stored, str(path))

    def discard_changes(self) -> None:
        """Replace `database` with a new working copy. The config from `set_config` is kept."""
        self.database = MutableDatabase(self._stored, str(self._path))

    def set_config(self, config: ConfigOverrides) -> None:
        """Replace the database's config with `config`, and discard all changes to its items."""
        stored_key = compute_gallery_key(self._stored.config.resolve_settings())
        if compute_gallery_key(config.resolve_settings()) != stored_key:
            self._cached_gallery = None
        self._stored = replace(self._stored, config=config)
        self.discard_changes()

    def build_gallery(self, progress: ProgressCallback = ignore_progress) -> Gallery:
        """Return the gallery of the working copy. Features are extracted only from new crops.

        A new crop undoes earlier false alarms of its brand that show the same sign.
        """
        settings = self.database.config.resolve_settings()
        gallery = build_gallery(
            self.database.to_database(), settings, self._pool, self._cached_gallery, progress
        )
        if not settings.enrollment.tree_per_crop and self._revoke_false_alarms(gallery, settings):
            gallery = build_gallery(self.database.to_database(), settings, self._pool, gallery)
        self._cached_gallery = gallery
        return gallery

    def _revoke_false_alarms(self, gallery: Gallery, settings: Settings) -> bool:
        """Remove the false alarms whose sign is in a new crop of their brand. Return True if any was."""
        stored_ids = {item.id for item in self._stored.items if not item.removed}
        new_crop_indices: dict[str | None, list[int]] = {}
        for crop_index, crop in enumerate(gallery.database.crops):
            if crop.id not in stored_ids:
                new_crop_indices.setdefault(crop.brand, []).append(crop_index)
        has_changes = False
        for index, item in enumerate(self.database.items):
            if item.quads and not item.removed and item.id in stored_ids and item.brand in new_crop_indices:
                pipeline = Pipeline(gallery, settings, self._pool)
                remaining_quads = exclude_enrolled_signs(item, new_crop_indices[item.brand], pipeline)
                if remaining_quads == item.quads:
                    continue
                log.info(
                    f"{item.brand}: a new crop shows the sign of the false alarm {item.id}, and undoes it."
                )
                if remaining_quads:
                    self.database.update_item(index, quads=remaining_quads)
                else:
                    self.database.remove_item(index)
                has_changes = True
        return has_changes

    def commit(self, gallery: Gallery | None = None) -> Database:
        """Write the file, and return the database with its false alarms bound.

        `gallery` is the result of `build_gallery` for the current working copy. If None, it is built here.
        """
        gallery = gallery or self.build_gallery()
        derived = gallery.serialize(compute_gallery_key(self.database.config.resolve_settings()))
        write_database(self._path, replace(gallery.database, derived=derived))
        return gallery.database
