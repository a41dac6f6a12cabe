"""Fault injection on synthetic data: SIGKILL during writes, and corrupted files."""

import hashlib
import logging
import os
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

import storefront
from storefront.database.archive import lock_database, read_database, write_database
from storefront.io.images import write_image
from storefront.retrieval import indexer
from storefront.retrieval.index_file import Index
from storefront.synthetic import streets
from tools.benchmarks.harness import TEMP_DIRECTORY

KILL_COUNT, CORRUPTION_COUNT = 200, 2000
RNG = np.random.default_rng(0)


def read_database_content(path: Path) -> object:
    database = read_database(path)
    return (
        database.config,
        database.items,
        database.derived.metadata_json,
        [array.tobytes() for array in database.derived.arrays.values()],
    )


def read_index_content(path: Path) -> dict[bytes, bytes]:
    index, content = Index.open(path), {}
    try:
        for file_id, file, features in list(index.iter_files()):
            thumbnails = b"".join(
                index.read_thumbnail(file_id, n, entry.checksum) for n, entry in enumerate(file.entries)
            )
            content[file.path] = hashlib.sha1(features + thumbnails + repr(file.entries).encode()).digest()
    finally:
        index.close()
    return content


def kill_during_write(write: Callable[[], object], max_delay: float) -> None:
    """Call `write` repeatedly in a child process, and kill it within `max_delay` seconds."""
    if not (child := os.fork()):
        try:
            while True:
                write()
        finally:
            os._exit(1)
    time.sleep(RNG.uniform(0.1, 1) * max_delay)
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the writer failed by itself"


def corrupt_bytes(data: bytes) -> bytes:
    offset = int(
        RNG.config(
            [
                RNG.integers(len(data)),
                RNG.integers(200),
                len(data) - 1 - RNG.integers(2000),
                4096 * RNG.integers(len(data) // 4096) + RNG.integers(20),
            ]
        )
    )
    replacement = [bytes([data[offset] ^ 1 << RNG.integers(8)]), RNG.bytes(16), bytes(4096), b""][
        RNG.integers(4)
    ]
    return data[:offset] + replacement + (data[offset + len(replacement) :] if replacement else b"")


def main() -> None:
    logging.disable(logging.WARNING)
    db, index, photos = TEMP_DIRECTORY / "db", TEMP_DIRECTORY / "index", TEMP_DIRECTORY / "photos"
    for n in range(8):
        shop = streets.Shop.create_random(RNG)
        write_image(TEMP_DIRECTORY / "logos" / f"{shop.name}.png", shop.render_crop())
        write_image(photos / f"{n}.jpg", streets.render_street(RNG, [shop], 240)[0])
    storefront.build_db(TEMP_DIRECTORY / "logos", db, threads=1)
    storefront.build_index(photos, index, threads=1)
    indexer.COMMIT_INTERVAL, database = 0, read_database(db)

    def rewrite_database() -> None:
        with lock_database(db):
            write_database(db, database)

    def rewrite_index() -> None:
        for photo in photos.iterdir():
            photo.touch()
        storefront.build_index(photos, index, threads=1)

    for path, write, read_content, max_delay in (
        (db, rewrite_database, read_database_content, 0.06),
        (index, rewrite_index, read_index_content, 0.2),
    ):
        expected, outcomes = read_content(path), Counter[str]()
        for _ in range(KILL_COUNT):
            kill_during_write(write, max_delay)
            outcomes["intact after a kill" if read_content(path) == expected else "LOST"] += 1
        data, corrupt_path = path.read_bytes(), Path(shutil.copy(path, TEMP_DIRECTORY / "corrupt"))
        for _ in range(CORRUPTION_COUNT):
            corrupt_path.write_bytes(corrupt_bytes(data))
            try:
                outcomes["harmless damage" if read_content(corrupt_path) == expected else "WRONG"] += 1
            except storefront.StorefrontError:
                outcomes["refused"] += 1
        print(path.name, dict(outcomes))


if __name__ == "__main__":
    main()
