"""Time to build and to open a database of 20,000 random names."""

import numpy as np

import storefront
from tools.benchmarks.harness import TEMP_DIRECTORY, print_row, run_command, time_call

NAME_COUNT = 20_000


def generate_names() -> list[str]:
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    words = ("".join(rng.choice(letters, rng.integers(4, 9))).title() for _ in range(2 * NAME_COUNT))
    return [f"{first} {second}" for first, second in zip(words, words, strict=True)]


def main() -> None:
    names = generate_names()
    lists = {"names.txt": names, "names.csv": ["name,floor", *(f"{name},2" for name in names)]}
    print_row("list", "build_db", "again", "file, MB", "opening, s")
    for name, lines in lists.items():
        (source := TEMP_DIRECTORY / name).write_text("\n".join(lines))
        db = TEMP_DIRECTORY / f"{name}.db"
        first, repeated = (run_command("build_db", source, "-o", db) for _ in range(2))
        open_seconds = min(time_call(storefront.Recognizer, db)[1] for _ in range(2))
        print_row(name, first, repeated, db.stat().st_size / 1e6, open_seconds)


if __name__ == "__main__":
    main()
