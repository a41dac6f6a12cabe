"""The result of reading one input of `build_db`."""

from dataclasses import dataclass, field

from storefront.items import Item


@dataclass
class SourceContents:
    """The items that one directory or file currently contains."""

    path: str
    """The absolute path. A directory's path has a trailing slash."""
    items: list[Item] = field(default_factory=list)
    unreadable_origins: list[str] = field(default_factory=list)
    """The origins of the files and directories that could not be read. Their stored items are kept."""

    def is_unreadable(self, item: Item) -> bool:
        """Return True if the origin of `item` is, or is under, a path that could not be read."""
        return any(f"{item.origin}/".startswith(f"{origin}/") for origin in self.unreadable_origins)
