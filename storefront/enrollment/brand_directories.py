"""Reading items from a directory of brands."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from storefront.config.yaml_loader import read_mapping
from storefront.enrollment.brand_names import FALSE_ALARM_DIRECTORY, normalize_brand_name, validate_brand_name
from storefront.enrollment.crops import MAX_FALSE_ALARM_PIXELS, create_crop_item, create_false_alarm_item
from storefront.enrollment.source_contents import SourceContents
from storefront.errors import ErrorHandler, StorefrontError
from storefront.io import images
from storefront.io.file_discovery import format_path, list_directory
from storefront.items import Item
from storefront.runtime.thread_pool import ThreadPool

MAX_CROP_COUNT = 50_000
MAX_LISTED_PATHS = 5  # in the warning about skipped files
BRAND_FILE_NAMES = ("brand.yaml", "brand.yml", "brand.yaml.txt")  # Notepad appends .txt
# These two keys of brand.yaml are not brand info. An export writes them so that a brand round-trips.
NAME_KEY = "storefront_name"  # the brand name, if it is not a valid directory name
TEXT_KEY = "storefront_text"  # the sign texts; overrides the key `text`

log = logging.getLogger("storefront")


@dataclass(frozen=True)
class _InputFile:
    path: Path
    brand: str | None
    is_false_alarm: bool = False


class BrandDirectoryReader:
    """Reads `root`: a directory with one subdirectory or image for each brand, or a single image.

    `on_error` is called for each file or directory that cannot be read.
    """

    def __init__(self, root: Path, on_error: ErrorHandler) -> None:
        self._root, self._on_error = root, on_error
        self._absolute_root = Path(os.path.abspath(root))
        self._source = SourceContents(format_path(self._absolute_root) + ("/" if root.is_dir() else ""))
        self._skipped_paths: list[Path] = []

    def read(self, pool: ThreadPool) -> SourceContents:
        """Decode the files on `pool` and return their items. Log a warning for unsupported files."""
        if self._root.is_dir():
            files = list(self._walk_root())
        else:
            files = [_InputFile(self._root, normalize_brand_name(self._root.stem))]
        if len(files) > MAX_CROP_COUNT:
            raise StorefrontError(
                f"{self._root}: {len(files):,} images exceed the limit of {MAX_CROP_COUNT:,} crops. "
                "Check that this is the logo directory."
            )
        for file, result in zip(files, pool.map_lazily(self._read_items, files), strict=True):
            if isinstance(result, StorefrontError):
                self._report_error(file.path, result)
            else:
                self._source.items += result
        self._apply_name_overrides()
        if self._skipped_paths:
            unlisted_count = len(self._skipped_paths) - MAX_LISTED_PATHS
            suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
            log.warning(
                f"{', '.join(map(str, self._skipped_paths[:MAX_LISTED_PATHS]))}{suffix}: not read. "
                f"Crops must be {images.FORMAT_NAMES}. "
                "Put brand info in brand.yaml, and pass a name list to build_db as a separate argument."
            )
        return self._source

    def _apply_name_overrides(self) -> None:
        """Rename each brand whose brand.yaml has `NAME_KEY`, and remove that key from its info."""
        items = self._source.items
        names = {item.brand: item.info.pop(NAME_KEY) for item in items if item.info and NAME_KEY in item.info}
        self._source.items = [
            structs.replace(item, brand=names[item.brand]) if item.brand in names else item for item in items
        ]

    def _walk_root(self) -> Iterator[_InputFile]:
        for path in self._list_entries(self._root):
            if path.is_dir():
                is_false_alarm = path.name.lower() == FALSE_ALARM_DIRECTORY
                brand = None if is_false_alarm else normalize_brand_name(path.name)
                ancestors = {os.path.realpath(self._root)}
                files = list(self._walk_brand_directory(path, brand, is_false_alarm, ancestors))
                if brand and not files:
                    log.warning(f"{path}: contains no image and no brand.yaml, so it defines no brand.")
                yield from files
            elif path.suffix.lower() in images.LOGO_SUFFIXES:
                yield _InputFile(path, normalize_brand_name(path.stem))
            elif path.suffix.lower() not in (".db", ".html"):  # a database, or the report of `discover`
                self._skip_file(path)

    def _walk_brand_directory(
        self, directory: Path, brand: str | None, is_false_alarm: bool, ancestors: set[str]
    ) -> Iterator[_InputFile]:
        if (real_path := os.path.realpath(directory)) in ancestors:  # a symlink cycle
            return
        for path in self._list_entries(directory):
            if path.is_dir():
                has_false_alarms = is_false_alarm or path.name.lower() == FALSE_ALARM_DIRECTORY
                yield from self._walk_brand_directory(path, brand, has_false_alarms, ancestors | {real_path})
            elif path.suffix.lower() in images.LOGO_SUFFIXES or (
                path.name.lower() in BRAND_FILE_NAMES and not is_false_alarm
            ):
                yield _InputFile(path, brand, is_false_alarm)
            else:
                self._skip_file(path)

    def _list_entries(self, directory: Path) -> Iterator[Path]:
        for path in list_directory(directory, lambda error: self._report_error(directory, error)):
            if os.path.exists(path):
                yield path
            else:
                self._source.unreadable_origins.append(self._get_origin(path))
                log.warning(
                    f"{path}: broken symbolic link; check that its drive is mounted. "
                    "Its stored items are kept."
                )

    def _skip_file(self, path: Path) -> None:
        if path.suffix.lower() in (".pdf", ".eps", ".ai", ".psd"):
            log.warning(f"{path}: not read. Export the logo as SVG or PNG.")
        else:
            self._skipped_paths.append(path)

    def _report_error(self, path: Path, error: StorefrontError) -> None:
        self._source.unreadable_origins.append(self._get_origin(path))
        self._on_error(error)

    def _get_origin(self, path: Path) -> str:
        return format_path((self._absolute_root.name / path.relative_to(self._root)).as_posix())

    def _read_items(self, file: _InputFile) -> list[Item] | StorefrontError:
        """Return the items of `file`. An error is returned, not raised, because this runs on a worker."""
        origin = self._get_origin(file.path)
        try:
            if file.brand == "":
                raise StorefrontError(
                    f"{file.path}: the brand name is blank. Rename the file or its directory."
                )
            if file.brand and file.path.name.lower() in BRAND_FILE_NAMES:
                return _read_brand_file(file.path, file.brand, origin)
            image = images.read_downscaled(file.path, MAX_FALSE_ALARM_PIXELS)[0]
        except StorefrontError as error:
            return error
        if file.brand is None or file.is_false_alarm:
            return [create_false_alarm_item(image, file.brand, origin)]
        return [create_crop_item(image, file.brand, origin)]


def _read_brand_file(path: Path, brand: str, origin: str) -> list[Item]:
    """Return an info item with the content of a brand.yaml, and a name item for each value of `text`."""
    info = {
        "text" if key.strip().lower() == "text" else key: value for key, value in read_mapping(path).items()
    }
    try:
        msgspec.json.encode(info)
    except UnicodeError:
        raise StorefrontError(f"{path}: contains an escaped surrogate. Write the character itself.") from None
    if NAME_KEY in info:
        info[NAME_KEY] = validate_brand_name(str(info[NAME_KEY] or ""), f"{path}: ")
    texts = _parse_sign_texts(path, info.pop(TEXT_KEY, info.get("text")))
    names = [Item("name", brand, origin, text=text) for text in texts]
    return [Item("info", brand, origin, info=info), *names]


def _parse_sign_texts(path: Path, yaml_value: Any) -> list[str]:
    """Return the normalized texts in the value of `text`: a scalar, a list or a comma-separated string."""
    values = yaml_value if isinstance(yaml_value, list) else [yaml_value]
    if any(isinstance(value, dict | list | bool) for value in values):
        raise StorefrontError(f"{path}: text: expected a string or a list of strings. Put each in quotes.")
    if isinstance(yaml_value, str):
        values = yaml_value.replace("，", ",").split(",")
        if len(values) > 1:
            log.warning(
                f"{path}: text: split at commas into {len(values)} spellings. "
                f'For a single one, write text: ["{yaml_value}"]'
            )
    return [text for value in values if value is not None and (text := normalize_brand_name(str(value)))]
