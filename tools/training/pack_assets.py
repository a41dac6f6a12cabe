"""Pack the icons and flat logos, and copy the word list, so that the networks can train from `--work` alone.

The benchmarks' brands are left out.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from storefront.synthetic.artwork import Artwork
from tools.training import assets
from tools.training.artwork_archive import write_archive
from tools.training.exclusions import is_excluded
from tools.training.options import parse_options, require_output

MAX_LOGO_SIDE = 256  # pixels
MIN_MEAN_ALPHA = 8


def select_artworks(paths: Iterable[Path]) -> Iterator[tuple[str, Artwork]]:
    """Yield the name and image of each of `paths`, unless it is nearly transparent or an excluded brand."""
    for path in paths:
        artwork, brand = assets.load_artwork(path), path.stem
        for set_name in assets.BRAND_ICON_SETS:
            brand = brand.removeprefix(f"{set_name}-")
        if not is_excluded(brand) and artwork.pixels[..., 3].mean() > MIN_MEAN_ALPHA:
            yield path.stem, artwork


def main() -> None:
    options = parse_options(__doc__)
    icon_paths = sorted(require_output(options.work / assets.ICON_DIRECTORY, "download_assets").iterdir())
    logo_paths = assets.list_logo_files(options.data)
    shutil.copy(options.words, options.work / assets.ENGLISH_WORDS_FILE)
    write_archive(options.work / assets.ICONS_FILE, select_artworks(icon_paths), assets.ICON_SIZE)
    write_archive(options.work / assets.FLAT_LOGOS_FILE, select_artworks(logo_paths), MAX_LOGO_SIDE)


if __name__ == "__main__":
    main()
