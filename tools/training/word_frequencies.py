"""Write `word_frequencies.npz`: the hashes of common words, and the surprisal of each.

The frequencies are from wordfreq, which also counts brand names. A word is therefore common only if a
spelling dictionary lists it in lower case, or if it is short or very frequent. Some dictionaries list brands
too; those are excluded because they are about as frequent in English as in the dictionary's language.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path

import numpy as np
import wordfreq

from storefront.ocr.normalization import is_chinese, normalize_text, split_words
from storefront.ocr.word_frequency import hash_word
from tools.training.options import parse_options
from tools.training.shop_labels import read_shop_labels

# For each language: its expected fraction of street text, and the file name of its Debian word list.
LANGUAGES = {
    "en": (0.6, "american-english"),
    "de": (0.05, "ngerman"),
    "es": (0.05, "spanish"),
    "fr": (0.05, "french"),
    "it": (0.04, "italian"),
    "nl": (0.03, "dutch"),
    "pt": (0.03, "portuguese"),
    "ru": (0.05, None),
    "zh": (0.1, None),
}
ALWAYS_COMMON_FREQUENCY = 10**-4.4  # admits words such as "London", which dictionaries capitalize
MAX_ACRONYM_LENGTH, MIN_ACRONYM_FREQUENCY = 3, 3e-6  # admit words such as "ATM"
MIN_NATIVE_RATIO = 5  # a non-English word's frequency in its language, divided by that in English
MIN_FREQUENCY = 1e-7
SIGN_WEIGHT = 0.2  # of the words that describe shops in their names, against those of running text
MIN_SIGN_COUNT = 4


def select_common_words(language: str, dictionary_path: Path | None) -> dict[str, float]:
    """Return the common words of `language` with their frequencies.

    Without a `dictionary_path`, every word that wordfreq lists counts as a dictionary word.
    """
    frequencies = wordfreq.get_frequency_dict(language)
    english_frequencies = wordfreq.get_frequency_dict("en")
    entries = dictionary_path.read_text(encoding="utf-8").split() if dictionary_path else frequencies
    capitalizes_nouns = language == "de"
    dictionary_words = {word.lower() for word in entries if capitalizes_nouns or not word[0].isupper()}
    if language == "zh":  # common Chinese words have up to two characters, and most brands have more
        dictionary_words = {word for word in dictionary_words if len(word) <= 2}

    def is_common(word: str, frequency: float) -> bool:
        if language in ("ru", "zh") and word.isascii():
            return False
        if language != "en" and frequency <= MIN_NATIVE_RATIO * english_frequencies.get(word, 0):
            return False
        is_acronym = len(word) <= MAX_ACRONYM_LENGTH and word.isascii() and frequency > MIN_ACRONYM_FREQUENCY
        return word in dictionary_words or frequency > ALWAYS_COMMON_FREQUENCY or is_acronym

    return {word: frequency for word, frequency in frequencies.items() if is_common(word, frequency)}


def read_chain_names(nsi_path: Path) -> list[str]:
    """Return the names of all brands in the name-suggestion-index."""
    return [
        entry["tags"].get("name", "")
        for category, entries in json.loads(nsi_path.read_bytes())["nsi"].items()
        if category.startswith("brands/")
        for entry in entries["items"]
    ]


def count_descriptors(names: list[str], common_words: Container[str]) -> Counter[str]:
    """Count the different first words of `names` that each word follows.

    A word outside `common_words` counts only if it is not a whole name, as "Hilton" is.
    """
    word_lists = [words for words in map(split_words, names) if words]
    brand_words = {words[0] for words in word_lists if len(words) == 1 and words[0] not in common_words}
    pairs = {(words[0], word) for words in word_lists for word in words[1:] if word not in brand_words}
    return Counter(word for _, word in pairs)


def compute_character_entropy(word_frequencies: dict[str, float]) -> float:
    """Return the entropy in nats of one character of the words in `word_frequencies`."""
    character_frequencies: dict[str, float] = defaultdict(float)
    for word, frequency in word_frequencies.items():
        for character in word:
            character_frequencies[character] += frequency
    probabilities = np.array(list(character_frequencies.values())) / sum(character_frequencies.values())
    return float(-probabilities @ np.log(probabilities))


def main() -> None:
    options = parse_options(__doc__)
    frequencies: dict[str, float] = defaultdict(float)
    for language, (language_weight, file_name) in LANGUAGES.items():
        dictionary_path = options.words.with_name(file_name) if file_name else None
        for word, frequency in select_common_words(language, dictionary_path).items():
            if normalized := normalize_text(word):
                frequencies[normalized] += language_weight * frequency
    frequencies = {word: frequency for word, frequency in frequencies.items() if frequency > MIN_FREQUENCY}
    shop_names = [shop.name for shop in read_shop_labels(options.work / "photos").values() if shop.name]
    chain_names = read_chain_names(options.work / "nsi.json")
    sign_corpora = [count_descriptors(names, frequencies) for names in (shop_names, chain_names)]
    frequencies = {word: (1 - SIGN_WEIGHT) * frequency for word, frequency in frequencies.items()}
    for counts in sign_corpora:
        weight = SIGN_WEIGHT / len(sign_corpora) / counts.total()
        for word, count in counts.items():
            if count >= MIN_SIGN_COUNT:
                frequencies[word] = frequencies.get(word, 0) + weight * count
    rows = sorted((hash_word(word), -math.log(frequency)) for word, frequency in frequencies.items())
    # An unknown word's surprisal is that of being unknown, plus the entropy of each of its characters.
    latin_words = {word: frequency for word, frequency in frequencies.items() if word.isascii()}
    chinese_words = {word: frequency for word, frequency in frequencies.items() if is_chinese(word[0])}
    unknown_surprisals = (
        -math.log(1 - sum(frequencies.values())),
        compute_character_entropy(latin_words),
        compute_character_entropy(chinese_words),
    )
    print(
        f"{len(rows)} words; surprisal of an unknown word, Latin and Chinese character: {unknown_surprisals}"
    )
    hashes, surprisals = zip(*rows, strict=True)
    np.savez(
        options.output / "word_frequencies.npz",
        unknown=np.array(unknown_surprisals),
        keys=np.array(hashes, np.uint32),
        surprises=np.array(surprisals, np.float16),
    )


if __name__ == "__main__":
    main()
