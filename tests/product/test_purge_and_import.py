"""Purging a database, importing an uploaded list, and renaming a spelling with its brand."""

import zipfile

import storefront
from storefront.database.archive import read_database
from storefront.database.edit import find_own_spellings, find_removed_crops
from storefront.database.name_import import import_names
from storefront.database.undo import run_undoable_edit
from storefront.enrollment.name_lists import parse_name_list
from tests import scenes
from tests.scenes import make_shop


def import_table(db, content):
    """Import the CSV `content`. Return the message and the undo record."""
    results = []

    def run_import():
        results.append(import_names(db, parse_name_list(content.encode(), "shops.csv")))
        return results[0].changed_items

    _, undo_record = run_undoable_edit(db, run_import)
    return results[0].describe_changes(), undo_record


def build_from_names(tmp_path, content):
    (names := tmp_path / "names.txt").write_text(content)
    storefront.build_db(names, db := tmp_path / "db")
    return names, db


def test_purge_deletes_images_and_paths_but_keeps_edits(run_cli, tmp_path):
    logos = scenes.write_logos(tmp_path / "logos", map(make_shop, ["BRIXTON", "Velomar"]), 2)
    (names := tmp_path / "names.txt").write_text("Aldi\nLidl\n")
    storefront.build_db([logos, names], db := tmp_path / "db")
    storefront.add_crop(
        db, "Tandoor", scenes.save_image(tmp_path / "t.png", make_shop("Tandoor").render_crop())
    )
    storefront.rename_brand(db, "Velomar", "Bikes")
    removed_items = storefront.remove_brand(db, "Bikes")
    removed_items += storefront.remove_items(db, storefront.list_items(db, "BRIXTON")[1].id)
    assert "deleted 3 removed items (3 images)" in run_cli("db", "purge", db).out
    with zipfile.ZipFile(db) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert tmp_path.name.encode() not in content and not any(item.jpeg in content for item in removed_items)
    origins = [item.origin for item in storefront.list_items(db)]
    assert origins == ["names.txt", "logos/BRIXTON/0.png", "names.txt", "t.png"]
    names.write_text("Aldi\n")
    brands = storefront.build_db([logos, names], db).brands
    assert {name: len(brand.crops) for name, brand in brands.items()} == {
        "Aldi": 0,
        "BRIXTON": 1,
        "Tandoor": 1,
    }


def test_import_keeps_edits_and_describes_changes(tmp_path):
    _, db = build_from_names(tmp_path, "Aldi")
    table = "name,floor\nKappa,1\nSubwya,2\nVelomar,3\n"
    assert import_table(db, table)[0] == "Enrolled Kappa, Subwya, Velomar."
    storefront.rename_brand(db, "Subwya", "Subway")
    storefront.remove_brand(db, "Velomar")
    message, undo_record = import_table(db, table)
    assert message == "Already enrolled: Kappa, Subway. Still removed: Velomar." and not undo_record
    message, undo_record = import_table(db, "name,floor\nKappa,4\nLidl,1\n")
    assert message == "Enrolled Lidl. Updated Kappa." and read_database(db).info["Kappa"] == {"floor": 4}
    undo_record.apply(db)
    database = read_database(db)
    assert database.brands == ["Aldi", "Kappa", "Subway"] and database.info["Kappa"] == {"floor": 1}
    assert import_table(db, "name,floor\nKappa,4\nLidl,1\n")[0] == message
    import_table(db, table)
    assert read_database(db).info["Kappa"] == {"floor": 1}


def test_renamed_spelling_persists_and_can_be_undone(tmp_path):
    names, db = build_from_names(tmp_path, "Subwya")
    storefront.add_name(db, "Subwya", "Sandwiches")
    assert [item.text for item in find_own_spellings(read_database(db), "subwya")] == ["Subwya"]
    _, undo_record = run_undoable_edit(
        db, lambda: storefront.rename_brand(db, "Subwya", "Subway", rename_spelling=True)
    )
    storefront.build_db(names, db)
    import_table(db, "Subwya")
    assert read_database(db).spellings == {"Subway": ["Sandwiches", "Subway"]}
    undo_record.apply(db)
    storefront.build_db(names, db)
    assert read_database(db).spellings == {"Subwya": ["Subwya", "Sandwiches"]}


def test_renamed_spelling_can_change_only_the_case(tmp_path):
    names, db = build_from_names(tmp_path, "subway")
    storefront.rename_brand(db, "subway", "Subway", rename_spelling=True)
    assert list(storefront.build_db(names, db).brands) == ["Subway"]


def test_crops_of_the_latest_removal_are_offered_after_adding_the_brand_again(db_copy):
    first_crop, second_crop = storefront.list_items(db_copy, "Tandoor")
    storefront.remove_items(db_copy, first_crop.id)
    storefront.remove_brand(db_copy, "Tandoor")
    storefront.add_name(db_copy, "tandoor")
    assert [crop.id for crop in find_removed_crops(read_database(db_copy), "tandoor")] == [second_crop.id]
