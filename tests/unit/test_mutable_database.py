"""Invariants of any sequence of builds and edits."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from storefront import UsageError
from storefront.config.settings import ConfigOverrides
from storefront.database.mutable_database import MutableDatabase
from storefront.database.name_import import apply_import
from storefront.database.purge import delete_paths, delete_removed_items
from storefront.database.sync import sync_sources
from storefront.enrollment.source_contents import SourceContents
from storefront.items import Database, Item

BRANDS = st.sampled_from(["Kappa", "kappa", "Velomar", "Quillon"])
# A build is the path of an existing file, and the (brand, text) pairs that it is taken to contain.
BUILDS = st.tuples(
    st.sampled_from([__file__, st.__file__]), st.lists(st.tuples(BRANDS, st.sampled_from("xy")))
)
STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("build"), BUILDS),
        st.tuples(st.sampled_from(["remove_brand", "restore_brand"]), st.tuples(BRANDS)),
        st.tuples(st.just("rename_brand"), st.tuples(BRANDS, BRANDS | st.just("New"))),
    ),
    max_size=8,
)


def apply_step(database, action, arguments):
    mutable_database = MutableDatabase(database)
    if action == "build":
        path, names = arguments
        items = [Item("name", brand, "list", text=text) for brand, text in names]
        sync_sources(mutable_database, [SourceContents(path, items)])
    elif action == "import":
        apply_import(mutable_database, [Item("name", brand, "list", text=text) for brand, text in arguments])
    elif action == "purge":
        delete_removed_items(mutable_database)
        delete_paths(mutable_database)
    else:
        with suppress(UsageError):
            getattr(mutable_database, action)(*arguments)
    return mutable_database.to_database()


def get_texts_by_brand(database):
    return {brand: set(texts) for brand, texts in database.spellings.items()}


def replay_steps(steps):
    """Return the empty database, followed by the database after each of `steps`."""
    databases = [Database(ConfigOverrides())]
    for step in steps:
        databases.append(apply_step(databases[-1], *step))
    return databases


@settings(max_examples=100)
@given(STEPS)
def test_items_are_never_deleted(steps):
    *previous_databases, final = replay_steps(steps)
    ids = [item.id for item in final.items]
    assert len(set(ids)) == len(ids)
    assert all(item.id in ids for database in previous_databases for item in database.items)
    assert len({brand.lower() for brand in final.brands}) == len(final.brands)
    assert not final.removed_brands.keys() & final.brands


@settings(max_examples=100)
@given(STEPS, BUILDS)
def test_build_is_idempotent(steps, build):
    database = apply_step(replay_steps(steps)[-1], "build", build)
    assert apply_step(database, "build", build) == database


@settings(max_examples=100)
@given(STEPS, BUILDS, st.lists(st.tuples(BRANDS, st.just("New")), max_size=1))
def test_edits_persist_across_builds_and_can_be_undone(steps, build, renames):
    database = replay_steps([*steps, ("build", build), *(("rename_brand", pair) for pair in renames)])[-1]
    expected = get_texts_by_brand(database)
    assert get_texts_by_brand(apply_step(database, "build", build)) == expected
    for brand in database.brands:
        after_removal = apply_step(apply_step(database, "remove_brand", [brand]), "build", build)
        assert brand not in after_removal.brands
        assert get_texts_by_brand(apply_step(after_removal, "restore_brand", [brand])) == expected


@settings(max_examples=100)
@given(STEPS, BUILDS, BRANDS, st.sampled_from(["New", "Velomar"]), BRANDS)
def test_edits_persist_across_imports_and_purges(steps, build, old_name, new_name, removed_name):
    edits = [("rename_brand", [old_name, new_name]), ("remove_brand", [removed_name])]
    database = replay_steps([*steps, ("build", build), *edits, ("build", build)])[-1]
    expected = get_texts_by_brand(database)
    assert get_texts_by_brand(apply_step(database, "import", build[1])) == expected
    purged = apply_step(database, "purge", None)
    assert not any(item.removed or build[0] in item.sources for item in purged.items)
    assert get_texts_by_brand(apply_step(purged, "build", build)) == expected
