"""The data model of a database: items, each with an id and an origin. Removal is a soft delete."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec

from storefront.arrays import Array
from storefront.config.settings import ConfigOverrides

MANUAL_SOURCE = "by hand"
"""The source of an item that was added on the live page, with `db add` or from Python."""
UNKNOWN_DIRECTORY_SOURCE = "unknown/"
"""The source of an item that format 1 read from a directory. Every other source is an absolute path or,
after a purge, its hash."""

ItemKind = Literal["crop", "name", "false_alarm", "info"]
QuadPoints = list[list[float]]
"""The `(4, 2)` corners of a quad as nested lists, for JSON."""


class Item(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One entry of a database: a crop, a name, a false alarm or a brand's info."""

    kind: ItemKind
    brand: str | None
    """None for a false alarm that is not bound to a brand."""
    origin: str
    """For display: the file that the item was read from, or how it was added."""
    sources: tuple[str, ...] = ()
    """The directories (with a trailing slash) and files that contained the item at their latest build, and
    `MANUAL_SOURCE` if it was added manually."""
    id: str = ""
    jpeg: bytes = b""
    """The encoded image of a crop or false alarm."""
    text: str = ""
    """The sign text of a name."""
    info: dict[str, Any] | None = None
    quads: list[QuadPoints] | None = msgspec.field(default=None, name="places")
    """The quads of the misrecognized sign in a false alarm's image. None until the false alarm is bound."""
    removal_revision: int = msgspec.field(default=0, name="removal")
    """The revision that removed the item, or 0. Items with the same revision are restored together."""
    dropped: bool = False
    """True if a build removed the item because its file was missing. It is restored if the file reappears."""
    source_brand_names: tuple[str, ...] = msgspec.field(default=(), name="given_as")
    """After a rename, the brand names that sources have used for the item. Builds map them to `brand`."""
    merged_from: str = ""
    """The item's brand before a rename merged that brand into another."""

    @property
    def removed(self) -> bool:
        return self.removal_revision > 0

    def as_json(self) -> dict[str, Any]:
        """Return the fields of one line of `storefront db list --jsonl`."""
        fields = {name: getattr(self, name) for name in ("id", "brand", "kind", "origin", "removed")}
        return fields | ({"text": self.text} if self.text else {})

    def __repr__(self) -> str:
        return f"Item({', '.join(f'{name}={value!r}' for name, value in self.as_json().items())})"


@dataclass(frozen=True)
class DerivedData:
    """A serialized gallery, cached in the database file."""

    key: str
    """The cache key of the settings and models that produced it."""
    metadata_json: bytes
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Database:
    """An immutable snapshot of a database. Its properties exclude removed items."""

    config: ConfigOverrides
    items: tuple[Item, ...] = ()
    removed_brands: dict[str, int] = field(default_factory=dict)
    """The revision at which each brand was removed as a whole. Builds also exclude its new crops."""
    derived: DerivedData | None = None
    purged_digests: frozenset[str] = frozenset()
    """Digests of manually removed items that were purged. Builds keep such items removed."""

    @cached_property
    def crops(self) -> list[Item]:
        """The crops, without the duplicates that merging two brands can create."""
        return list({(crop.brand, crop.jpeg): crop for crop in self._get_active_items("crop")}.values())

    @cached_property
    def false_alarms(self) -> list[Item]:
        return self._get_active_items("false_alarm")

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The distinct texts of the name items, for each brand that has any."""
        texts_by_brand: dict[str, list[str]] = {}
        for name in self._get_active_items("name"):
            texts = texts_by_brand.setdefault(name.brand or "", [])
            if name.text not in texts:
                texts.append(name.text)
        return texts_by_brand

    @cached_property
    def brands(self) -> list[str]:
        """The sorted brands that have a crop or a name."""
        return sorted({crop.brand or "" for crop in self.crops} | self.spellings.keys())

    @cached_property
    def info(self) -> dict[str, dict[str, Any]]:
        """Each brand's `brand.yaml` keys and extra table columns. A later item overrides an earlier one."""
        info: dict[str, dict[str, Any]] = {}
        for item in self._get_active_items("info"):
            info.setdefault(item.brand or "", {}).update(item.info or {})
        return info

    @cached_property
    def unnamed_brands(self) -> frozenset[str]:
        """The brands with `text: []` in `brand.yaml`: their own name is not matched as sign text.

        A brand that is merged into another does not pass this setting on to it.
        """
        opt_outs = [item for item in self._get_active_items("info") if (item.info or {}).get("text") == []]
        if not opt_outs:
            return frozenset()
        merge_targets = {item.brand for item in self.items if not item.removed and not item.merged_from}
        return frozenset(
            item.brand or "" for item in opt_outs if not item.merged_from or item.brand not in merge_targets
        )

    def _get_active_items(self, kind: ItemKind) -> list[Item]:
        return [item for item in self.items if item.kind == kind and not item.removal_revision]
