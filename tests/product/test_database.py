import json
import resource
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import storefront
from storefront import StorefrontError
from storefront.database.archive import read_database
from storefront.database.edit import list_items
from tests import scenes
from tests.scenes import list_brands, make_shop, render_frame

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_build_is_deterministic(logos, db, tmp_path):
    storefront.build_db(logos, tmp_path / "again.db", threads=1)
    assert (tmp_path / "again.db").read_bytes() == db.read_bytes()


def test_directories_are_merged_and_problems_are_reported(run_cli, tmp_path):
    scenes.write_logos(
        tmp_path / "a", [scenes.restyle_shop(make_shop("BRIXTON"), board_color=(90, 20, 20))], 1
    )
    for name in ("b/BRIXTON/deep/x.png", "b/No.png", "b/7/1.png"):
        scenes.save_image(
            tmp_path / name, make_shop("BRIXTON" if "deep" in name else "Tandoor").render_crop()
        )
    scenes.save_image(tmp_path / "b/plain/blank.png", np.full((90, 90), 200, np.uint8))
    scenes.save_image(tmp_path / "b/plain/tiny.png", make_shop("QUILLON").render_crop()[::9, ::20])
    (tmp_path / "b/BRIXTON/broken.jpg").write_bytes(b"\xff\xd8\xff junk")
    status, _, err = run_cli("build_db", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "db")
    assert (
        status == 1
        and "broken.jpg" in err
        and "blank.png: only 0 keypoints" in err
        and "tiny.png: a logo of only" in err
    )
    assert "7 and No cannot be distinguished" in err and "BRIXTON and" not in err
    assert {name: len(brand.crops) for name, brand in storefront.info(tmp_path / "db").brands.items()} == {
        "7": 1,
        "BRIXTON": 2,
        "No": 1,
        "plain": 2,
    }


def test_duplicate_logos_log_a_warning(tmp_path, caplog):
    for name in ("one", "two"):
        scenes.save_image(tmp_path / "logos" / f"{name}.png", scenes.make_emblem_shop(1).render_crop())
    storefront.build_db(tmp_path / "logos", tmp_path / "db", "fast")
    assert "one and two cannot be distinguished" in caplog.text


def test_info_shows_recognized_text(run_cli, db):
    status, out, _ = run_cli("info", db)
    assert status == 0 and "preset balanced" in out and "min_score" in out
    assert any(
        line.split()[0] == "BRIXTON/0.png" and line.endswith("BRIXTON")
        for line in out.splitlines()
        if line.strip()
    )


def test_manual_edits_persist_across_builds(logos, db_copy, caplog):
    storefront.add_crop(db_copy, "Halcyon", make_shop("HALCYON").render_crop())
    storefront.remove_brand(db_copy, "Tandoor")
    rebuilt = storefront.build_db(logos, db_copy).brands
    assert "Halcyon" in rebuilt and "Tandoor" not in rebuilt and "Tandoor: skipped" in caplog.text
    assert "Tandoor" in storefront.build_db(logos, db_copy, restore=["Tandoor"]).brands


def test_concurrent_writers_lose_no_edits(db_copy):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda index: storefront.add_crop(
                    db_copy, f"new{index}", scenes.make_emblem_shop(index + 2).render_crop()
                ),
                range(4),
            )
        )
    assert {f"new{index}" for index in range(4)} <= storefront.info(db_copy).brands.keys()


def test_failed_write_preserves_the_existing_file(logos, db, db_copy):
    process = scenes.start_cli(
        "build_db",
        logos,
        "-o",
        db_copy,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    err = process.communicate()[1]
    assert process.returncode == 1 and "cannot be written" in err and "Traceback" not in err
    assert db_copy.read_bytes() == db.read_bytes() and not list(db_copy.parent.glob(".draft-*"))


def test_empty_directory_initializes_but_never_clears_a_database(db_copy, tmp_path):
    (tmp_path / "empty").mkdir()
    storefront.build_db(tmp_path / "empty", tmp_path / "new.db")
    assert storefront.Recognizer(tmp_path / "new.db").recognize(render_frame(make_shop("BRIXTON"))[0]) == []
    with pytest.raises(StorefrontError, match="is empty"):
        storefront.build_db(tmp_path / "empty", db_copy)


def test_corruption_is_rejected_or_harmless(db, tmp_path):
    rng, data, expected = np.random.default_rng(0), db.read_bytes(), read_database(db)
    path = tmp_path / "corrupt.db"
    for trial in range(150):
        # Flip one bit. Every third trial targets the ZIP directory, and every tenth also truncates the file.
        offset = int(rng.integers(len(data)) if trial % 3 else len(data) - 1 - rng.integers(2000))
        tail = data[offset + 1 :] if trial % 10 else b""
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << trial % 8]) + tail)
        try:
            actual = read_database(path)
        except StorefrontError as error:
            assert str(error).startswith(str(path))
        else:
            assert actual.items == expected.items
            for name, array in expected.derived.arrays.items():
                assert np.array_equal(actual.derived.arrays[name], array)


def test_newer_format_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "future.db", "w") as archive:
        archive.writestr("storefront.json", json.dumps({"format": 99}))
    with pytest.raises(StorefrontError, match=r"future.db: written by a newer Storefront"):
        storefront.Recognizer(tmp_path / "future.db")


def test_format_1_opens_without_loss():
    summary = storefront.info(FIXTURES / "format-1.db")
    assert {name: [crop.origin for crop in brand.crops] for name, brand in summary.brands.items()} == {
        "BRIXTON": ["folder"],
        "Halcyon": ["live"],
    }
    assert summary.brands["BRIXTON"].info == {"floor": 2}
    assert summary.removed == ("Tandoor",)
    assert summary.false_alarm_image_count == 1
    assert summary.settings.min_score == 0.6
    assert list_brands(
        storefront.Recognizer(FIXTURES / "format-1.db").recognize(
            render_frame(make_shop("BRIXTON"), make_shop("HALCYON"))[0]
        )
    ) == [
        "BRIXTON",
        "Halcyon",
    ]


def test_format_1_false_alarm_is_bound_to_its_original_brand():
    """In the fixture, a sign was marked as a false alarm and then enrolled as Station."""
    db = FIXTURES / "format-1-false-alarm.db"
    assert [item.brand for item in list_items(db) if item.kind == "false_alarm"] == ["Velomar"]
    assert list_brands(
        storefront.Recognizer(db).recognize(render_frame(scenes.make_lookalike_shop("Velomar"))[0])
    ) == ["Station"]


def test_format_2_opens_without_loss(tmp_path):
    db = shutil.copy(FIXTURES / "format-2.db", tmp_path / "db")
    assert [(item.brand, item.kind, item.origin, item.removed) for item in list_items(db)] == [
        ("Bikes", "crop", "logos/Velomar/0.png", False),
        ("Bikes", "false_alarm", "by hand", False),
        ("Halcyon", "crop", "by hand", False),
        ("QUILLON", "crop", "logos/QUILLON/0.png", True),
        ("Tandoor", "crop", "logos/Tandoor/0.png", True),
        ("Zephyra", "name", "names.csv", False),
    ]
    recognizer = storefront.Recognizer(db)
    assert (recognizer.get_brand_info("Bikes"), recognizer.get_brand_info("Zephyra")) == (
        {"floor": 2},
        {"floor": 1},
    )
    assert recognizer.min_score == 0.6
    photo = render_frame(make_shop("HALCYON"), make_shop("ZEPHYRA"), scenes.make_lookalike_shop("Velomar"))[0]
    assert list_brands(recognizer.recognize(photo)) == ["Halcyon", "Zephyra"]
    logos = scenes.write_logos(tmp_path / "logos", map(make_shop, ("Velomar", "Tandoor", "QUILLON")), 1)
    assert list(storefront.build_db(logos, db).brands) == ["Bikes", "Halcyon", "QUILLON", "Zephyra"]
