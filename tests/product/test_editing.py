"""Persistence of a database's items and settings across edits and builds."""

import gc
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import cv2
import pytest

import storefront
from storefront import StorefrontError, UsageError
from storefront.database.archive import read_database
from storefront.database.edit import (
    add_false_alarm,
    add_name,
    list_items,
    remove_items,
    rename_brand,
    restore_brand,
    restore_items,
)
from storefront.database.export import export_db
from storefront.database.undo import run_undoable_edit
from storefront.io.images import encode_jpeg
from storefront.recognition.gallery import OCR_CACHE_KEY, SHAPE_CACHE_KEY
from tests import scenes
from tests.scenes import list_brands, make_lookalike_shop, make_shop, render_frame

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_logo_directory(path, *names, crop_count=1):
    return scenes.write_logos(path, list(map(make_shop, names)), crop_count)


def list_active_brands(db, kind="crop"):
    """Return the brand of each item of `kind` that is not removed."""
    return [item.brand for item in list_items(db) if item.kind == kind and not item.removed]


def recognize_brands(db, *shops, **view):
    return list_brands(storefront.Recognizer(db).recognize(render_frame(*shops, **view)[0]))


@pytest.fixture
def logos_and_db(tmp_path):
    """A logo directory with two brands, and its database."""
    logos = write_logo_directory(tmp_path / "logos", "BRIXTON", "Velomar")
    (logos / "Velomar" / "brand.yaml").write_text("floor: 2")
    storefront.build_db(logos, tmp_path / "db")
    return logos, tmp_path / "db"


def test_settings_persist_across_builds_unless_fresh(tmp_path):
    logos, db = write_logo_directory(tmp_path / "logos", "BRIXTON"), tmp_path / "db"
    (config := tmp_path / "config.yaml").write_text("min_score: 0.7")
    storefront.build_db(logos, db, "fast", config)
    for summary in (storefront.build_db(logos, db), storefront.build_db(logos, db, "fast")):
        assert (summary.preset, summary.settings.min_score) == ("fast", 0.7)
    assert storefront.build_db(logos, db, fresh=True).preset == "balanced"


def test_only_input_directories_are_replaced(run_cli, logos_and_db, tmp_path):
    _, db = logos_and_db
    new_logos = write_logo_directory(tmp_path / "new_logos", "Tandoor")
    scenes.save_image(
        new_logos / "brixton" / "night.png",
        scenes.restyle_shop(make_shop("BRIXTON"), board_color=(9, 9, 90)).render_crop(),
    )
    assert run_cli("build_db", new_logos, "-o", db).status == 0
    assert list_active_brands(db) == ["BRIXTON", "BRIXTON", "Tandoor", "Velomar"]
    assert "Velomar" in run_cli("build_db", new_logos, "-o", db, "--fresh").err
    assert list_active_brands(db) == ["brixton", "Tandoor"]


def test_rebuild_is_idempotent(logos_and_db):
    logos, db = logos_and_db
    before = db.read_bytes()
    storefront.build_db(logos, db)
    assert db.read_bytes() == before


def test_dropped_items_are_reported_and_restorable(run_cli, logos_and_db, tmp_path):
    logos, db = logos_and_db
    shutil.move(logos / "Velomar", tmp_path / "away")
    assert "Velomar: dropped the brand" in run_cli("build_db", logos, "-o", db).err
    assert list_active_brands(db) == ["BRIXTON"]
    assert run_cli("db", "restore", db, "Velomar").status == 0
    assert storefront.build_db(logos, db).brands["Velomar"].info == {"floor": 2}


def test_dropped_brand_is_restored_with_its_directory(logos_and_db, tmp_path):
    logos, db = logos_and_db
    before = [item.as_json() for item in list_items(db)]
    shutil.move(logos / "Velomar", tmp_path / "away")
    storefront.build_db(logos, db)
    shutil.move(tmp_path / "away", logos / "Velomar")
    storefront.build_db(logos, db)
    assert [item.as_json() for item in list_items(db)] == before


def test_items_of_unreadable_files_are_kept(run_cli, logos_and_db, tmp_path):
    logos, db = logos_and_db
    shutil.rmtree(logos / "Velomar")
    (logos / "Velomar").symlink_to(tmp_path / "unplugged")
    (logos / "BRIXTON" / "0.png").write_bytes(b"truncated file")
    scenes.save_image(logos / "Tandoor.png", make_shop("Tandoor").render_crop())
    err = run_cli("build_db", logos, "-o", db).err
    assert "Velomar: broken symbolic link" in err and "0.png" in err
    assert list_active_brands(db) == ["BRIXTON", "Tandoor", "Velomar"]


def test_unmounted_directory_drops_no_items(run_cli, logos_and_db, tmp_path):
    logos, db = logos_and_db
    shutil.rmtree(logos)
    other = write_logo_directory(tmp_path / "other", "Tandoor")
    assert run_cli("build_db", logos, other, "-o", db).status == 1
    logos.mkdir()
    assert "is empty" in run_cli("build_db", logos, other, "-o", db).err
    assert list_active_brands(db) == ["BRIXTON", "Tandoor", "Velomar"]


def test_fresh_build_with_missing_input_changes_nothing(run_cli, logos_and_db, tmp_path):
    logos, db = logos_and_db
    before = db.read_bytes()
    assert run_cli("build_db", logos / "BRIXTON", tmp_path / "typo", "-o", db, "--fresh").status == 1
    assert run_cli("build_db", tmp_path / "typo", "-o", tmp_path / "new" / "db").status == 1
    assert db.read_bytes() == before and not (tmp_path / "new").exists()


def test_moved_directory_replaces_only_its_brands(logos_and_db, tmp_path):
    logos, db = logos_and_db
    moved = logos.rename(tmp_path / "moved")
    shutil.rmtree(moved / "Velomar")
    scenes.save_image(
        moved / "BRIXTON" / "0.png",
        scenes.restyle_shop(make_shop("BRIXTON"), board_color=(9, 9, 90)).render_crop(),
    )
    storefront.build_db(moved, db)
    assert [(item.origin, item.removed) for item in list_items(db)] == [
        ("logos/BRIXTON/0.png", True),
        ("moved/BRIXTON/0.png", False),
        ("logos/Velomar/0.png", False),
    ]


def test_edited_info_replaces_previous_info(logos_and_db):
    logos, db = logos_and_db
    (logos / "Velomar" / "brand.yaml").write_text("hours: 9-5")
    storefront.build_db(logos, db)
    restore_brand(db, "Velomar")
    assert storefront.info(db).brands["Velomar"].info == {"hours": "9-5"}


def test_restore_brand_undoes_only_the_latest_removal(logos_and_db):
    logos, db = logos_and_db
    kept_id, removed_id = (
        storefront.add_crop(db, "velomar", scenes.make_emblem_shop(seed).render_crop()) for seed in (2, 3)
    )
    remove_items(db, removed_id)
    assert len(storefront.remove_brand(db, "Velomar")) == 2
    scenes.save_image(logos / "Velomar" / "new.png", scenes.make_emblem_shop(4).render_crop())
    assert "Velomar" not in storefront.build_db(logos, db).brands
    restored_brand = storefront.build_db(logos, db, restore=["Velomar"]).brands["Velomar"]
    ids = [crop.id for crop in restored_brand.crops]
    assert len(ids) == 3 and kept_id in ids and removed_id not in ids and restored_brand.info == {"floor": 2}


def test_removed_crop_stays_removed_after_reencoding(logos_and_db):
    logos, db = logos_and_db
    (crop,) = list_items(db, "BRIXTON")
    remove_items(db, crop.id)
    scenes.save_image(logos / "BRIXTON" / "0.bmp", make_shop("BRIXTON").render_crop())
    (logos / "BRIXTON" / "0.png").unlink()
    assert list(storefront.build_db(logos, db).brands) == ["Velomar"]
    restore_items(db, crop.id)
    assert recognize_brands(db, make_shop("BRIXTON")) == ["BRIXTON"]


def test_rename_persists_across_builds_and_merge_is_reversible(logos_and_db):
    logos, db = logos_and_db
    rename_brand(db, "Velomar", "first")
    rename_brand(db, "first", "Bike shop")
    scenes.save_image(logos / "Velomar" / "new.png", scenes.make_emblem_shop(4).render_crop())
    assert storefront.build_db(logos, db).brands["Bike shop"].info == {"floor": 2}
    assert recognize_brands(db, make_shop("Velomar")) == ["Bike shop"]
    rename_brand(db, "Bike shop", "brixton")
    storefront.build_db(logos, db)
    assert list_active_brands(db) == ["BRIXTON"] * 3
    rename_brand(db, "BRIXTON", "Bike shop")
    storefront.build_db(logos, db)
    assert list_active_brands(db) == ["Bike shop", "Bike shop", "BRIXTON"]


def test_duplicate_crops_and_brands_are_merged(tmp_path):
    crop = make_shop("BRIXTON").render_crop()
    for name in ("Samsung/a.png", "Samsung/copy of a.png", "samsung/b.bmp"):
        scenes.save_image(tmp_path / "logos" / name, crop)
    storefront.build_db(tmp_path / "logos", db := tmp_path / "db")
    (item,) = list_items(db)
    assert item.brand == "Samsung" and storefront.add_crop(db, "SAMSUNG", item.jpeg) == item.id
    assert len(list_items(db)) == 1


def test_edit_never_creates_a_database(run_cli, tmp_path):
    with pytest.raises(StorefrontError, match="no such database"):
        storefront.add_crop(tmp_path / "moved" / "db", "BRIXTON", make_shop("BRIXTON").render_crop())
    for edit in (["add", "A"], ["remove", "A"], ["restore", "A"], ["rename", "A", "B"], ["list"]):
        status, _, err = run_cli("db", edit[0], tmp_path / "moved" / "db", *edit[1:])
        assert status == 1 and "no such database" in err
    assert not list(tmp_path.iterdir())


def test_db_subcommands(run_cli, logos_and_db, tmp_path):
    _, db = logos_and_db
    image_path = scenes.save_image(tmp_path / "t.png", make_shop("Tandoor").render_crop())
    assert run_cli("db", "add", db, "Tandoor", image_path, tmp_path / "typo.png").status == 1
    assert run_cli("db", "add", db, "Tandoor", image_path).status == 0
    assert run_cli("db", "add", db, "Zephyra").status == 0
    assert "Did you mean 'Tandoor'" in run_cli("db", "remove", db, "Tandor").err
    assert run_cli("db", "remove", db, "--id", list_items(db, "BRIXTON")[0].id).status == 0
    assert run_cli("db", "rename", db, "Velomar", "Bikes").status == 0
    assert run_cli("db", "list", db, "--jsonl", tmp_path / "items.jsonl").status == 0
    assert [tuple(line.values())[1:5] for line in scenes.read_json_lines(tmp_path / "items.jsonl")] == [
        ("Bikes", "crop", "logos/Velomar/0.png", False),
        ("BRIXTON", "crop", "logos/BRIXTON/0.png", True),
        ("Tandoor", "crop", str(image_path), False),
        ("Zephyra", "name", "by hand", False),
    ]
    with pytest.raises(UsageError, match="1 to 200 characters"):
        rename_brand(db, "Bikes", " ")


def test_export_round_trips(logos_and_db, tmp_path):
    _, db = logos_and_db
    rename_brand(db, "BRIXTON", "../AC/DC: No.")
    add_name(db, "_con", "Gill, Sons")
    add_name(db, "007")
    add_false_alarm(db, "Velomar", render_frame(make_lookalike_shop("Velomar"), seed=1)[0])
    export_db(db, out := tmp_path / "out")
    with pytest.raises(StorefrontError, match="not empty"):
        export_db(db, out)

    def read_contents(db):
        items = sorted((item.brand, item.kind, item.text) for item in list_items(db))
        return items, {name: brand.info for name, brand in storefront.info(db).brands.items()}

    before = read_contents(db)
    for target in (tmp_path / "again.db", db):
        storefront.build_db(out, target)
        assert read_contents(target) == before


def test_empty_text_list_persists_across_edits_builds_and_exports(logos_and_db, tmp_path):
    logos, db = logos_and_db

    def assert_unnamed_brands(*expected):
        export_db(db, exported := tmp_path / "exported")
        storefront.build_db(exported, tmp_path / "exported.db", fresh=True)
        shutil.rmtree(exported)
        for path in (db, tmp_path / "exported.db"):
            assert read_database(path).unnamed_brands == set(expected)

    (logos / "Velomar" / "brand.yaml").write_text("Text: []")
    storefront.build_db(logos, db)
    add_name(db, "Velomar", "Cycles")
    rename_brand(db, "Velomar", "Bikes")
    run_undoable_edit(db, lambda: storefront.remove_brand(db, "Bikes"))[1].apply(db)
    storefront.build_db(logos, db)
    assert_unnamed_brands("Bikes")
    rename_brand(db, "Bikes", "BRIXTON")
    assert_unnamed_brands()
    rename_brand(db, "BRIXTON", "Bikes")
    assert read_database(db).unnamed_brands == {"Bikes"}
    (logos / "Velomar" / "brand.yaml").unlink()
    storefront.build_db(logos, db)
    assert not read_database(db).unnamed_brands


@pytest.mark.parametrize(
    "layout", ["logos/Food/{}/1.png", "logos/Food/{}.png", "logos/all/Food/{}/day/1.png"]
)
def test_nested_brand_directories_are_split(tmp_path, layout):
    for name in ("BRIXTON", "Tandoor"):
        scenes.save_image(tmp_path / layout.format(name), make_shop(name).render_crop())
    for _ in range(2):
        storefront.build_db(tmp_path / "logos", tmp_path / "db")
        assert [item.brand for item in list_items(tmp_path / "db")] == ["BRIXTON", "Tandoor"]


@pytest.mark.parametrize("preset", ["balanced", "fast"])
def test_subdirectories_warn_only_if_logos_are_unrelated(tmp_path, caplog, preset):
    for name, shop in {
        "Kappa/day": make_shop("BRIXTON"),
        "Kappa/night": scenes.restyle_shop(make_shop("BRIXTON"), board_color=(9, 9, 90)),
        "Food/a": scenes.make_emblem_shop(1),
        "Food/b": make_shop("Tandoor"),
    }.items():
        scenes.save_image(tmp_path / "logos" / name / "1.png", shop.render_crop())
    assert list(storefront.build_db(tmp_path / "logos", tmp_path / "db", preset).brands) == ["Food", "Kappa"]
    assert "logos/Food: enrolled as one brand" in caplog.text and "logos/Kappa:" not in caplog.text


def test_skipped_files_log_warnings(logos_and_db, caplog):
    logos, db = logos_and_db
    (logos / "Velomar" / "logo.pdf").write_bytes(b"%PDF-1.4")
    (logos / "Velomar" / "brnad.yaml").touch()
    (logos / "BRIXTON" / "brand.yaml").write_text("text: Walgreens, Duane Reade")
    assert {"Walgreens", "Duane Reade"} < set(storefront.build_db(logos, db).brands["BRIXTON"].spellings)
    assert all(
        fragment in caplog.text for fragment in ("logo.pdf: not read", "brnad.yaml: not read", "2 spellings")
    )


def test_false_alarm_for_one_brand_can_be_enrolled_as_another(logos_and_db):
    logos, db = logos_and_db
    lookalike = make_lookalike_shop("Velomar")
    false_alarm_id = storefront.add_crop(db, None, lookalike.render_crop())
    assert list_active_brands(db, "false_alarm") == ["Velomar"] and recognize_brands(db, lookalike) == []
    storefront.add_crop(db, "Station", lookalike.render_crop())
    storefront.build_db(logos, db)
    assert (recognize_brands(db, lookalike), recognize_brands(db, make_shop("Velomar"))) == (
        ["Station"],
        ["Velomar"],
    )
    storefront.remove_brand(db, "Station")
    remove_items(db, false_alarm_id)
    assert recognize_brands(db, lookalike) == ["Velomar"]


@pytest.mark.parametrize("directory", ["_not", "Velomar/_not"])
def test_whole_frame_false_alarm_suppresses_only_the_false_positive(run_cli, logos_and_db, directory):
    logos, db = logos_and_db
    scenes.save_image(
        logos / directory / "x.png",
        render_frame(make_lookalike_shop("Velomar"), make_shop("BRIXTON"), make_shop("Velomar"), seed=1)[0],
    )
    assert "x.png: suppresses Velomar for" in run_cli("build_db", logos, "-o", db).err
    assert (list_active_brands(db), list_active_brands(db, "false_alarm")) == (
        ["BRIXTON", "Velomar"],
        ["Velomar"],
    )
    assert recognize_brands(db, make_lookalike_shop("Velomar"), make_shop("BRIXTON"), seed=2) == ["BRIXTON"]
    assert recognize_brands(db, make_shop("Velomar"), seed=1) == ["Velomar"]


@pytest.mark.parametrize(
    ("sign", "expected_brand"), [(make_lookalike_shop("Velomar"), "Velomar"), (make_shop("Velomar"), None)]
)
def test_single_sign_is_suppressed_unless_it_has_the_brand_design(logos_and_db, sign, expected_brand):
    logos, db = logos_and_db
    scenes.save_image(logos / "_not" / "x.png", render_frame(sign, seed=1)[0])
    storefront.build_db(logos, db)
    assert list_active_brands(db, "false_alarm") == [expected_brand] and recognize_brands(
        db, make_shop("Velomar")
    ) == ["Velomar"]


@pytest.mark.parametrize("by_name", [False, True])
def test_false_alarm_suppresses_other_views_but_not_the_genuine_sign(tmp_path, by_name):
    (names := tmp_path / "names.txt").write_text("BRIXTON")
    storefront.build_db(
        names if by_name else write_logo_directory(tmp_path / "logos", "BRIXTON"), db := tmp_path / "db"
    )
    lookalike, genuine = make_lookalike_shop("BRIXTON"), make_shop("BRIXTON")
    tracker = storefront.Tracker(storefront.Recognizer(db))
    events = [
        event for index in range(4) for event in tracker.update(render_frame(lookalike)[0], index / 4).events
    ]
    add_false_alarm(db, "BRIXTON", events[0].snapshot)
    recognizer = storefront.Recognizer(db)
    for seed, (text_height, yaw, blur) in enumerate([(14, 0, 1), (40, 20, 1), (24, -45, 1), (26, 10, 6)], 1):
        views = (
            cv2.blur(render_frame(shop, seed=seed, text_height=text_height, yaw=yaw)[0], (blur, 1))
            for shop in (lookalike, genuine)
        )
        assert [list_brands(recognizer.recognize(view)) for view in views] == [[], ["BRIXTON"]]


def test_format_1_edits_persist_across_builds(tmp_path):
    db = shutil.copy(FIXTURES / "format-1.db", tmp_path / "db")
    ids = {item.id for item in list_items(db)}
    (names := tmp_path / "names.txt").write_text("Brixton\n")
    storefront.build_db([names, write_logo_directory(tmp_path / "a", "Tandoor", "Velomar")], db)
    assert list_active_brands(db) == ["BRIXTON", "Halcyon", "Velomar"]
    scenes.save_image(
        tmp_path / "b/BRIXTON/n.png",
        scenes.restyle_shop(make_shop("BRIXTON"), board_color=(9, 9, 90)).render_crop(),
    )
    summary = storefront.build_db(tmp_path / "b", db, restore=["Tandoor"])
    assert (
        list_active_brands(db) == ["BRIXTON", "Halcyon", "Tandoor", "Velomar"]
        and summary.settings.min_score == 0.6
    )
    assert [crop.name for crop in summary.brands["BRIXTON"].crops] == ["BRIXTON/n.png"]
    assert ids < {item.id for item in list_items(db)}


def test_reload_frees_the_previous_database_without_gc(logos_and_db):
    _, db = logos_and_db
    add_false_alarm(db, "Velomar", make_lookalike_shop("Velomar").render_crop())
    recognizer = storefront.Recognizer(db)
    recognizer.recognize(render_frame(make_lookalike_shop("Velomar"), make_shop("BRIXTON"))[0])
    previous_database = weakref.ref(recognizer.pipeline.gallery.database)
    gc.disable()
    try:
        storefront.remove_brand(db, "BRIXTON")
        recognizer.reload()
        assert previous_database() is None
    finally:
        gc.enable()


def test_cache_keys_cover_every_model_used_by_build_gallery(logos_and_db):
    script = """
import sys
from pathlib import Path
from storefront.runtime import models
from storefront.runtime.thread_pool import SINGLE_THREAD
from storefront.config.settings import ConfigOverrides
from storefront.enrollment.gallery_builder import build_gallery
from storefront.database.archive import read_database
for arguments in (("fast", {"enrolment": {"lettering": False}}), ("paper",), ("balanced",)):
    settings = ConfigOverrides(*arguments).resolve_settings()
    build_gallery(read_database(Path(sys.argv[1])), settings, SINGLE_THREAD)
    print(*models.loaded_models)
"""
    lines = subprocess.check_output([sys.executable, "-c", script, logos_and_db[1]], text=True).splitlines()
    assert set(lines[1].split()) == set(SHAPE_CACHE_KEY.models)
    assert set(lines[2].split()) == {*SHAPE_CACHE_KEY.models, *OCR_CACHE_KEY.models}


@pytest.mark.parametrize("quality", [60, 75, 86, 92])
def test_event_snapshot_suppresses_its_detection(db, tmp_path, quality):
    source_jpeg = encode_jpeg(render_frame(make_shop("Velomar"), make_shop("HALCYON"))[0], 95)
    image = storefront.read_image(encode_jpeg(storefront.read_image(source_jpeg), quality))
    recognizer = storefront.Recognizer(db_copy := shutil.copy(db, tmp_path))
    (event,) = storefront.Tracker(recognizer).update(image, 0).events
    storefront.add_false_alarm(db_copy, "Velomar", event.snapshot)
    recognizer.reload()
    assert recognizer.recognize(image) == []
