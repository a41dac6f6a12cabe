"""Download the fonts, icons and word lists from which signs are rendered, and the list of chains, `nsi.json`.

All but the word lists are npm packages, so `npm` is required. A step that has finished is not repeated.
"""

import io
import json
import re
import string
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import IO, NamedTuple
from urllib.error import HTTPError
from urllib.request import urlopen

import resvg_py
import wordfreq
from fontTools import subset
from fontTools.ttLib import TTFont

from storefront.io.atomic_write import write_bytes_atomically
from tools.training import assets
from tools.training.assets import CYRILLIC, HANZI, ICON_SIZE, SIMPLIFIED_CHINESE
from tools.training.options import parse_options

SCRIPT_CHARACTERS = {
    "latin": string.ascii_letters + string.digits + " &'.,-%é",
    "cyrillic": CYRILLIC + CYRILLIC.upper(),
    SIMPLIFIED_CHINESE: HANZI,
}
# The fraction of a script's characters that a font may lack: a few Chinese characters, but no letter.
MAX_MISSING_FRACTION = 0.012
FONT_WEIGHTS = {"sans-serif": (300, 400, 700, 900), "serif": (400, 800)}  # other categories use only 400
# Substrings of the names of families whose glyphs are bars, blobs or symbols.
ILLEGIBLE_FAMILIES = (
    "barcode",
    "flow-",
    "redacted",
    "wavefont",
    "linefont",
    "yarndings",
    "guides",
    "charted",
    "jsmath",
)
ICON_SETS = ("game-icons", "fluent-emoji-flat", "fluent-emoji-high-contrast", *assets.BRAND_ICON_SETS)
# The weights of each family. These fonts are stored whole, so each may lack some characters of its script.
CJK_FONTS = {
    "japanese": {
        "noto-sans-jp": (400, 700, 900),
        "noto-serif-jp": (700,),
        "m-plus-rounded-1c": (800,),
        **dict.fromkeys(("kosugi-maru", "dela-gothic-one", "yuji-syuku", "rocknroll-one"), (400,)),
        **dict.fromkeys(("potta-one", "mochiy-pop-one", "yusei-magic"), (400,)),
    },
    "korean": {
        "noto-sans-kr": (400, 700, 900),
        "noto-serif-kr": (700,),
        "nanum-gothic": (800,),
        "sunflower": (700,),
        "gothic-a1": (600,),
        **dict.fromkeys(("black-han-sans", "do-hyeon", "jua", "nanum-brush-script", "gugi"), (400,)),
        **dict.fromkeys(("yeon-sung", "song-myung", "bagel-fat-one"), (400,)),
    },
    "chinese-traditional": {"noto-sans-tc": (400, 700, 900), "noto-serif-tc": (700,)},
}
LATIN_LANGUAGES = ("de", "es", "fr", "it", "nl", "pt", "pl", "tr", "id", "sv", "cs", "vi")
CJK_LANGUAGES = {SIMPLIFIED_CHINESE: "zh", "japanese": "ja", "korean": "ko"}


class FontFamily(NamedTuple):
    """A Google Fonts family, and the scripts to extract from it."""

    name: str
    category: str
    scripts: list[str]


@cache
def get_registry_url() -> str:
    """Return the URL of the npm registry that `npm` is configured to use, without a trailing slash."""
    return subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip().rstrip("/")


def download_package(name: str) -> tarfile.TarFile:
    """Return the tarball of the latest release of the npm package `name`.

    `npm pack` would take almost a second for each of about a thousand packages.
    """
    metadata = json.load(urlopen(f"{get_registry_url()}/{name}"))
    tarball_url = metadata["versions"][metadata["dist-tags"]["latest"]]["dist"]["tarball"]
    return tarfile.open(fileobj=io.BytesIO(urlopen(tarball_url).read()))


def _open_member(package: tarfile.TarFile, member_name: str) -> IO[bytes]:
    file = package.extractfile(member_name)
    if file is None:
        raise ValueError(f"The package member {member_name!r} is not a regular file.")
    return file


def list_font_families() -> Iterator[FontFamily]:
    """Yield the Google Fonts families to download.

    Of Latin families with the same category and first word, only the one with the shortest name is used.
    """
    package = download_package("google-font-metadata")
    entries = json.load(_open_member(package, "package/data/api-response.json"))
    used_groups = set()
    for entry in sorted(entries, key=lambda entry: (len(entry["family"]), entry["family"])):
        name, category, scripts = (
            entry["family"].lower().replace(" ", "-"),
            entry["category"],
            entry["subsets"],
        )
        group = name.split("-")[0], category
        is_cjk = any(script.startswith(("chinese", "japanese", "korean")) for script in scripts)
        is_illegible = any(substring in name for substring in ILLEGIBLE_FAMILIES)
        if SIMPLIFIED_CHINESE in scripts:
            yield FontFamily(name, category, [SIMPLIFIED_CHINESE])
        elif not (is_cjk or is_illegible or group in used_groups):
            used_groups.add(group)
            yield FontFamily(name, category, ["latin", "cyrillic"])


def download_font_family(work_directory: Path, family: FontFamily) -> None:
    """Write `family` to `fonts/SCRIPT/CATEGORY/NAME-WEIGHT.ttf`, subset to `SCRIPT_CHARACTERS`."""
    try:
        package = download_package(f"@fontsource/{family.name}")
    except HTTPError as error:
        print(f"Skipped @fontsource/{family.name}: the npm registry returned HTTP {error.code}")
        return
    for script in family.scripts:
        characters, output_directory = (
            SCRIPT_CHARACTERS[script],
            work_directory / assets.FONT_DIRECTORY / script / family.category,
        )
        for weight in FONT_WEIGHTS.get(family.category, (400,)):
            member_name = f"package/files/{family.name}-{script}-{weight}-normal.woff"
            if member_name not in package.getnames():
                continue
            font = TTFont(_open_member(package, member_name))
            is_color_font = "SVG " in font or "COLR" in font
            missing_code_points = set(map(ord, characters)) - font.getBestCmap().keys()
            if is_color_font or len(missing_code_points) >= MAX_MISSING_FRACTION * len(characters):
                continue
            subsetter = subset.Subsetter(subset.Options(hinting=False, layout_features=[]))
            subsetter.populate(text=characters)
            subsetter.subset(font)
            output_directory.mkdir(parents=True, exist_ok=True)
            font.flavor = None
            font.save(output_directory / f"{family.name}-{weight}.ttf")


def download_icons(work_directory: Path, set_name: str) -> None:
    """Render the Iconify set `set_name` to `icons/SET-ICON.png` in `work_directory`."""
    icon_set = json.load(_open_member(download_package(f"@iconify-json/{set_name}"), "package/icons.json"))
    output_directory = work_directory / assets.ICON_DIRECTORY
    output_directory.mkdir(parents=True, exist_ok=True)
    for icon_name, icon in icon_set["icons"].items():
        if icon_name.endswith(("-light", "-medium", "-dark")):  # skin tone variants of an emoji
            continue
        view_box = "0 0 {width} {height}".format_map({"width": 16, "height": 16} | icon_set | icon)
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{view_box}" color="white">{icon["body"]}</svg>'
        )
        png = resvg_py.svg_to_bytes(svg, width=ICON_SIZE, height=ICON_SIZE, skip_system_fonts=True)
        (output_directory / f"{set_name}-{icon_name}.png").write_bytes(png)


def _decode_table_rows(encoding: str, first_bytes: range, second_bytes: Sequence[int]) -> str:
    """Return the characters of the two-byte `encoding` that have these first and second bytes."""
    return "".join(
        bytes([row, cell]).decode(encoding, "ignore") for row in first_bytes for cell in second_bytes
    )


def list_cjk_characters() -> dict[str, str]:
    """Return the common characters of each script: level 1 of GB 2312, Big5 and JIS X 0208, and KS X 1001."""
    high_bytes = range(0xA1, 0xFF)
    big5 = _decode_table_rows("big5", range(0xA4, 0xC7), [*range(0x40, 0x7F), *high_bytes])[:5401]
    return {
        SIMPLIFIED_CHINESE: HANZI,
        "chinese-traditional": "".join(character for character in big5 if ord(character) >= 0x4E00),
        "japanese": assets.KANA + _decode_table_rows("euc_jp", range(0xB0, 0xD0), high_bytes),
        "korean": _decode_table_rows("euc_kr", range(0xB0, 0xC9), high_bytes),
    }


def download_cjk_fonts(work_directory: Path, script: str, characters: str) -> dict[str, str]:
    """Write the `CJK_FONTS` of `script`. Return those of `characters` that each lacks, by file name."""
    output_directory, missing_characters = work_directory / assets.CJK_FONT_DIRECTORY / script, {}
    output_directory.mkdir(parents=True, exist_ok=True)
    for family, weights in CJK_FONTS[script].items():
        package = download_package(f"@fontsource/{family}")
        for weight in weights:
            path = output_directory / f"{family}-{script}-{weight}-normal.woff"
            path.write_bytes(_open_member(package, f"package/files/{path.name}").read())
            code_points = TTFont(path).getBestCmap()
            missing_characters[path.name] = "".join(
                character for character in characters if ord(character) not in code_points
            )
    return missing_characters


def list_frequent_words(cjk_characters: dict[str, str]) -> dict[str, list[str]]:
    """Return wordfreq's most frequent words by script. CJK words consist of `cjk_characters`."""
    latin_words = (word for language in LATIN_LANGUAGES for word in wordfreq.top_n_list(language, 4000))
    words = {
        "latin": [word for word in latin_words if word.isalpha()],
        "cyrillic": [word for word in wordfreq.top_n_list("ru", 20_000) if re.fullmatch("[а-я]+", word)],
    }
    for script, language in CJK_LANGUAGES.items():
        characters = set(cjk_characters[script])
        words[script] = [word for word in wordfreq.top_n_list(language, 30_000) if set(word) <= characters]
    return words


def download_text_assets(work_directory: Path) -> None:
    """Write the CJK fonts, and then `TEXT_ASSETS_FILE` with the characters and words of each script."""
    characters = list_cjk_characters()
    missing_characters: dict[str, str] = {}
    for script in CJK_FONTS:
        missing_characters |= download_cjk_fonts(work_directory, script, characters[script])
    words = list_frequent_words(characters)
    text_assets = {"characters": characters, "missing_characters": missing_characters, "words": words}
    data = json.dumps(text_assets, ensure_ascii=False).encode()
    write_bytes_atomically(work_directory / assets.TEXT_ASSETS_FILE, data)


def download_chains(path: Path) -> None:
    """Write OpenStreetMap's name-suggestion-index to `path`."""
    package = download_package("name-suggestion-index")
    write_bytes_atomically(path, _open_member(package, "package/dist/json/nsi.json").read())


def main() -> None:
    options = parse_options(__doc__)
    options.work.mkdir(parents=True, exist_ok=True)
    if not (chains_path := options.work / "nsi.json").exists():
        download_chains(chains_path)
    if not (options.work / assets.TEXT_ASSETS_FILE).exists():
        with ProcessPoolExecutor(4 * options.workers) as pool:  # the workers mostly wait for the network
            list(pool.map(partial(download_icons, options.work), ICON_SETS))
            list(pool.map(partial(download_font_family, options.work), list_font_families()))
        download_text_assets(options.work)


if __name__ == "__main__":
    main()
