"""The model-labelled names in the training shop photos, which `shop_labels.csv` holds."""

import csv
from dataclasses import dataclass
from pathlib import Path

LABELS_PATH = Path(__file__).with_suffix(".csv")


@dataclass(frozen=True)
class ShopLabel:
    name: str | None
    """The main shop's name as its sign spells it. Empty if none is shown, and None if it is unclear."""
    other_names: tuple[str, ...]
    """The other legible brands and businesses."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.other_names) if self.name else self.other_names


def read_shop_labels(photo_directory: Path) -> dict[Path, ShopLabel]:
    """Return the label of each shop photo, by its path in `photo_directory`."""
    with LABELS_PATH.open(encoding="utf-8", newline="") as file:
        return {
            photo_directory / row["image"]: ShopLabel(
                None if row["name"] == "?" else row["name"],
                tuple(filter(None, row["other_names"].split(";"))),
            )
            for row in csv.DictReader(file)
        }
