"""`--snapshots`: the best image of each sighting."""

import itertools
import logging
import re
import time
from pathlib import Path

from storefront.config.settings import AnyPath
from storefront.escaping import sanitize_file_stem
from storefront.io import images
from storefront.output.saving import check_output_directory
from storefront.records import Event, Sighting

_FILE_NAME_PATTERN = re.compile(r"\d{8}-\d{6}-\d+-.*\.jpg")

log = logging.getLogger("storefront")


class SnapshotWriter:
    """Writes snapshots to `directory`, and deletes the oldest beyond `max_megabytes`, if that is given."""

    def __init__(self, directory: AnyPath, max_megabytes: float | None = None) -> None:
        check_output_directory(directory)
        self._directory, self._max_megabytes = Path(directory), max_megabytes
        self._active_paths: dict[int, Path] = {}  # by the id of each sighting that has not ended
        self._photo_numbers = itertools.count(1)
        self._has_logged_eviction = False
        existing_paths = [] if max_megabytes is None else self._directory.glob("*.jpg")
        paths = [path for path in existing_paths if _FILE_NAME_PATTERN.fullmatch(path.name)]
        self._file_sizes = {path: path.stat().st_size for path in sorted(paths)}  # oldest first

    def write(self, observation: Event | Sighting) -> Path:
        """Write the snapshot of `observation`, and return its path.

        A `leave` event, which has the sighting's best view, overwrites the file of its `enter` event.
        """
        assert observation.snapshot is not None
        path = self._active_paths.pop(observation.id or 0, None) or self._find_unused_path(observation)
        if isinstance(observation, Event) and observation.event == "enter":
            self._active_paths[observation.id] = path
        images.write_image(path, observation.snapshot)
        if self._max_megabytes is not None:
            self._file_sizes.pop(path, None)
            self._file_sizes[path] = path.stat().st_size
            self._delete_oldest(self._max_megabytes)
        return path

    def _find_unused_path(self, observation: Event | Sighting) -> Path:
        """Append a counter if the name exists: another run may use the same id in the same second."""
        number = observation.id or next(self._photo_numbers)
        description = observation.label
        if not observation.id:
            description += f"-{Path(observation.source).stem}"
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{number}-{sanitize_file_stem(description)}"
        names = (f"{stem}-{counter}.jpg" if counter > 1 else f"{stem}.jpg" for counter in itertools.count(1))
        return next(path for name in names if not (path := self._directory / name).exists())

    def _delete_oldest(self, max_megabytes: float) -> None:
        """Delete snapshots until the total size is within the limit. The newest is always kept."""
        total_size = sum(self._file_sizes.values())
        while total_size > max_megabytes * 1e6 and len(self._file_sizes) > 1:
            total_size -= self._file_sizes.pop(oldest_path := next(iter(self._file_sizes)))
            if images.is_storefront_output(oldest_path):
                oldest_path.unlink()
                if not self._has_logged_eviction:
                    log.info(
                        f"{self._directory}: reached its limit of {max_megabytes:g} MB. "
                        "The oldest snapshots are being deleted."
                    )
                self._has_logged_eviction = True
