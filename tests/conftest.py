"""Fixtures shared by all tests."""

import shutil
from collections import namedtuple

import pytest
from hypothesis import settings

import storefront
from storefront.cli import main
from tests.scenes import (
    BRAND_NAMES,
    make_emblem_shop,
    make_shop,
    render_frame,
    render_pan,
    save_image,
    write_logos,
    write_video,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

CliResult = namedtuple("CliResult", "status out err")


@pytest.fixture(scope="session")
def logos(tmp_path_factory):
    """A logo directory with the brands of `BRAND_NAMES`, and the emblem-only brand "mark1"."""
    shops = [*map(make_shop, BRAND_NAMES), make_emblem_shop(1)]
    directory = write_logos(tmp_path_factory.mktemp("logos"), shops)
    (directory / "Velomar" / "brand.yaml").write_text("floor: 2\n")
    return directory


@pytest.fixture(scope="session")
def db(logos, tmp_path_factory):
    """The path of the database built from `logos`. Tests must not modify it."""
    path = tmp_path_factory.mktemp("db") / "brands.db"
    storefront.build_db(logos, path)
    return path


@pytest.fixture
def db_copy(db, tmp_path):
    """The path of a copy of `db` that the test may modify."""
    return shutil.copy(db, tmp_path / "own.db")


@pytest.fixture(scope="session")
def recognizer(db):
    return storefront.Recognizer(db)


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """The path of an 8-second pan past five shops, two of which are not enrolled."""
    shops = list(map(make_shop, ("Velomar", "PIONEER COFFEE", "BRIXTON", "STRANGER", "Velomar")))
    return write_video(tmp_path_factory.mktemp("video") / "walk.mp4", render_pan(shops, 8))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A directory of 18 photos. The photo at `index` shows `BRAND_NAMES[index % 6]`."""
    directory = tmp_path_factory.mktemp("photos")
    for index in range(18):
        image, _ = render_frame(make_shop(BRAND_NAMES[index % 6]), seed=index, roll=(0, 15, 100)[index // 6])
        save_image(directory / f"{index:02d}.jpg", image)
    return directory


@pytest.fixture
def run_cli(capsys):
    """A function that runs the command line in this process, and returns a `CliResult`."""

    def run_main(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as system_exit:
            status = system_exit.code
        return CliResult(status, *capsys.readouterr())

    return run_main
