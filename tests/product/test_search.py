"""`storefront index` and `storefront search` on photos."""

import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import storefront
from storefront import StorefrontError
from storefront.retrieval.feature_extraction import DOCUMENT_CACHE_KEY, PHOTO_CACHE_KEY
from tests import scenes
from tests.scenes import (
    compute_box_iou,
    make_emblem_shop,
    make_shop,
    read_json_lines,
    render_frame,
    save_image,
)


@pytest.fixture(scope="module")
def index(photos, tmp_path_factory):
    storefront.build_index(photos, path := tmp_path_factory.mktemp("index") / "photos.index")
    return path


def list_file_names(hits):
    return sorted(Path(hit.source).name for hit in hits)


def render_query(brand="BRIXTON"):
    return make_shop(brand).render_crop()


def search_brixton(index_path):
    """Return the names of the files that match BRIXTON."""
    with storefront.Searcher(index_path) as searcher:
        return list_file_names(searcher.search(render_query()))


@pytest.mark.parametrize("brand_index", range(6))
def test_search_finds_logo_at_any_rotation_without_false_positives(index, brand_index):
    shop = make_shop(scenes.BRAND_NAMES[brand_index])
    hits = storefront.Searcher(index).search(shop.render_crop())
    assert list_file_names(hits) == [f"{brand_index + offset:02d}.jpg" for offset in (0, 6, 12)]
    _, (expected_box,) = render_frame(shop, seed=brand_index)
    assert compute_box_iou(min(hits, key=lambda hit: hit.source).box, expected_box) > 0.6


def test_search_finds_multiple_occurrences_in_large_photo(tmp_path):
    image, boxes = render_frame(
        make_shop("Velomar"), make_shop("Velomar"), size=(3000, 2000), text_height=130
    )
    storefront.build_index(save_image(tmp_path / "large.jpg", image), tmp_path / "index")
    (hit,) = storefront.Searcher(tmp_path / "index").search(render_query("Velomar"))
    detections = sorted(hit.places, key=lambda detection: detection.box[1])
    for detection, expected_box in zip(detections, boxes, strict=True):
        assert compute_box_iou(detection.box, expected_box) > 0.6


def test_search_command_writes_hits_and_escaped_report(run_cli, index, tmp_path):
    query = save_image(tmp_path / "<b>&.png", render_query())
    outputs = ["--jsonl", tmp_path / "hits", "--report", tmp_path / "r.html"]
    status, out, _ = run_cli("search", query, "--index", index, "--top", 4, *outputs)
    hits, html = read_json_lines(tmp_path / "hits"), (tmp_path / "r.html").read_text(encoding="utf-8")
    assert status == 0
    assert "3 found" in out
    assert [hit["match"] for hit in hits] == [True, True, True, False]
    assert hits[0]["query"] == str(query)
    assert html.count('src="data:image/jpeg') == html.count("src=") == 5
    assert "&lt;b&gt;&amp;.png" in html
    assert "<b>&" not in html


def test_update_is_incremental_and_index_is_relocatable(photos, tmp_path):
    directory, errors = shutil.copytree(photos, tmp_path / "original" / "photos"), []
    storefront.build_index(directory, tmp_path / "original/index")
    (directory / "03.jpg").unlink()
    shutil.copy(directory / "09.jpg", directory / "00.jpg")
    shutil.copy(directory / "09.jpg", directory / "new.jpg")
    (directory / "corrupt.jpg").write_bytes(b"junk")
    changes = storefront.build_index(directory, tmp_path / "original/index", on_error=errors.append)
    assert vars(changes) == {"added": 1, "changed": 1, "removed": 1, "unchanged": 16}
    (error,) = errors
    assert "corrupt.jpg" in str(error)

    moved = (tmp_path / "original").rename(tmp_path / "moved")
    hits = storefront.Searcher(moved / "index").search(render_query())
    assert list_file_names(hits) == ["00.jpg", "09.jpg", "15.jpg", "new.jpg"]
    assert all(os.path.exists(hit.source) for hit in hits)
    assert storefront.build_index(moved / "photos", moved / "index", on_error=errors.append).unchanged == 18

    moved_index = (moved / "index").rename(tmp_path / "index")
    assert storefront.build_index(moved / "photos", moved_index, on_error=errors.append).unchanged == 18
    assert storefront.Searcher(moved_index).search(render_query()) == hits


@pytest.fixture
def indexed_root(photos, tmp_path):
    """A directory indexed in `tmp_path / "index"`. Its `drive/` contains the only photo of BRIXTON."""
    root = tmp_path / "home"
    for name in ("00.jpg", "trip/01.jpg", "drive/2026/03.jpg"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / Path(name).name, root / name)
    storefront.build_index(root, tmp_path / "index")
    return root


@pytest.mark.parametrize("subdirectory", ["", "trip", "drive"])
def test_files_under_empty_mount_point_are_kept_until_forgotten(
    run_cli, indexed_root, tmp_path, subdirectory
):
    index_path, drive = tmp_path / "index", indexed_root / "drive"
    unmounted = (drive / "2026").rename(tmp_path / "unmounted")
    _, out, err = run_cli("index", indexed_root / subdirectory, "-o", index_path)
    assert "0 removed" in out
    assert f"{drive}: is absent or empty" in err
    assert search_brixton(index_path) == ["03.jpg"]
    unmounted.rename(drive / "2026")
    assert storefront.build_index(indexed_root, index_path).unchanged == 3
    shutil.rmtree(drive)
    assert "1 removed" in run_cli("index", "--forget", drive, "-o", index_path).out
    assert not search_brixton(index_path)
    assert run_cli("index", "--forget", drive, "-o", index_path).status == 1


def test_files_under_removed_mount_point_are_kept(indexed_root, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "os.path.ismount", lambda path: os.fsdecode(path).endswith("drive") and os.path.isdir(path)
    )
    storefront.build_index(indexed_root, index_path := tmp_path / "index")
    shutil.rmtree(indexed_root / "drive")
    shutil.rmtree(indexed_root / "trip")
    assert storefront.build_index(indexed_root, index_path).removed == 1
    assert search_brixton(index_path) == ["03.jpg"]


def test_files_under_dangling_symlink_are_kept(indexed_root, tmp_path):
    (indexed_root / "drive").rename(drive := tmp_path / "usb")
    (indexed_root / "drive").symlink_to(drive)
    storefront.build_index(indexed_root, index_path := tmp_path / "index")
    shutil.rmtree(drive)
    assert storefront.build_index(indexed_root, index_path).removed == 0
    assert search_brixton(index_path) == ["03.jpg"]


def test_moved_file_is_not_duplicated(indexed_root, tmp_path):
    (indexed_root / "drive/2026/03.jpg").rename(indexed_root / "trip/03.jpg")
    assert storefront.build_index(indexed_root, tmp_path / "index").removed == 1
    assert search_brixton(tmp_path / "index") == ["03.jpg"]


def test_file_that_became_unreadable_is_kept(indexed_root, tmp_path):
    (indexed_root / "drive/2026/03.jpg").write_bytes(b"junk")
    for _ in range(2):
        errors = []
        storefront.build_index(indexed_root, tmp_path / "index", on_error=errors.append)
        assert len(errors) == 1
        assert search_brixton(tmp_path / "index") == ["03.jpg"]


def test_all_tiff_pages_are_indexed_and_skipped_videos_are_reported(run_cli, video, tmp_path):
    first, second = (
        PIL.Image.fromarray(render_frame(*shops)[0][..., ::-1]) for shops in ([], [make_shop("BRIXTON")])
    )
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second])
    shutil.copy(video, tmp_path)
    status, _, err = run_cli("index", tmp_path, "-o", tmp_path / "index")
    (hit,) = storefront.Searcher(tmp_path / "index").search(render_query())
    assert (status, hit.page) == (0, 2)
    assert "no videos" in err


def test_invalid_query_preserves_existing_outputs(run_cli, index, tmp_path):
    options = ["--index", index, "--jsonl", tmp_path / "hits", "--report", tmp_path / "r.html"]
    run_cli("search", save_image(tmp_path / "q.png", render_query()), *options)
    expected = [(tmp_path / name).read_bytes() for name in ("hits", "r.html")]
    assert all(expected)
    for query in (tmp_path / "typo.png", index):
        assert run_cli("search", query, *options).status == 1
        assert [(tmp_path / name).read_bytes() for name in ("hits", "r.html")] == expected


def test_close_releases_features_immediately(index):
    crop = render_query()
    with storefront.Searcher(index) as searcher:
        assert searcher.search(PIL.Image.fromarray(crop[..., ::-1])) == searcher.search(crop)
        collection_reference = weakref.ref(searcher._collection)
    assert collection_reference() is None
    with pytest.raises(storefront.UsageError, match="closed"):
        searcher.search(crop)


_LIST_LOADED_MODELS_SCRIPT = """
import sys, storefront
from storefront.runtime import models
for preset in ("balanced", "paper"):
    storefront.build_index(sys.argv[1], f"{sys.argv[1]}.{preset}", sys.argv[2] == "True", preset)
print(*models.loaded_models)
"""


@pytest.mark.parametrize("is_document_index", [False, True])
def test_cache_key_covers_all_models_loaded_by_indexing(tmp_path, is_document_index):
    page = save_image(tmp_path / "a.png", scenes.render_letter(make_emblem_shop(1), 3)[0])
    command = [sys.executable, "-c", _LIST_LOADED_MODELS_SCRIPT, page, str(is_document_index)]
    loaded_models = set(subprocess.check_output(command, text=True).split())
    cache_key = DOCUMENT_CACHE_KEY if is_document_index else PHOTO_CACHE_KEY
    assert set() < loaded_models <= set(cache_key.models)


@pytest.mark.parametrize(
    "setting, expected_count", [("min_score: 0.31", 1), ("moment_share: 0.31", 1), ("dimensions: 9", 0)]
)
def test_cache_key_covers_document_thresholds(tmp_path, setting, expected_count):
    page = save_image(tmp_path / "a.png", scenes.render_letter(make_emblem_shop(1), 3)[0])
    storefront.build_index(page, tmp_path / "index", documents=True)
    (config := tmp_path / "c.yaml").write_text(f"documents: {{{setting}}}")
    changes = storefront.build_index(page, tmp_path / "index", documents=True, config=config)
    assert changes.changed == expected_count


def test_interrupted_indexing_resumes(photos, tmp_path, monkeypatch):
    def interrupt_indexing(done_count, total_count):
        if done_count == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr("storefront.retrieval.indexer.COMMIT_INTERVAL", -1)
    with pytest.raises(KeyboardInterrupt):
        storefront.build_index(photos, tmp_path / "index", progress=interrupt_indexing)
    changes = storefront.build_index(photos, tmp_path / "index")
    assert vars(changes) == {"added": 13, "changed": 0, "removed": 0, "unchanged": 5}


@pytest.mark.parametrize("reindex", [False, True])
def test_paper_preset_finds_rotated_copy(tmp_path, reindex):
    """The method is inaccurate for other viewpoints; see docs/papers.md."""
    boxes, queries = {}, {}
    for seed in range(4):
        name, image = f"{seed}.png", np.full((375, 500, 3), 240, np.uint8)
        boxes[name] = make_emblem_shop(seed, 6).draw_sign(image, (230 + 10 * seed, 180), 55, roll=20)
        save_image(tmp_path / "photos" / name, image)
        x1, y1, x2, y2 = map(int, boxes[name])
        queries[name] = np.ascontiguousarray(np.rot90(image[y1 - 8 : y2 + 8, x1 - 8 : x2 + 8]))
    storefront.build_index(tmp_path / "photos", index_path := tmp_path / "index")
    if reindex:
        assert storefront.build_index(tmp_path / "photos", index_path, preset="paper").changed == 4
    for name, box in boxes.items():
        (hit,) = storefront.Searcher(index_path, preset="paper").search(queries[name], top=1)
        assert Path(hit.source).name == name
        assert compute_box_iou(hit.box, box) > 0.1


def test_corruption_raises_error_or_leaves_content_intact(index, tmp_path):
    def read_content(path):
        collection = storefront.Searcher(path)._collection
        thumbnails = [
            collection.load_thumbnail(image_index).tobytes() for image_index in range(len(collection))
        ]
        return collection.features.tobytes(), thumbnails

    rng, data, expected = np.random.default_rng(0), index.read_bytes(), read_content(index)
    path = tmp_path / "corrupt.index"
    for trial in range(100):
        # Flip one bit: anywhere in odd trials, and in the header of an SQLite page in even ones.
        offset = int(rng.integers(len(data)) if trial % 2 else 4096 * rng.integers(6) + rng.integers(30))
        corrupted = bytearray(data)
        corrupted[offset] ^= 1 << trial % 8
        if trial % 10 == 0:
            del corrupted[offset + 1 :]
        path.write_bytes(corrupted)
        try:
            assert read_content(path) == expected
        except StorefrontError as error:
            assert str(error).startswith(str(path))


def test_format_1_indexes_are_searchable():
    fixtures = Path(__file__).parents[1] / "fixtures"
    (hit,) = storefront.Searcher(fixtures / "format-1.index").search(render_query())
    _, (expected_box,) = render_frame(make_shop("BRIXTON"), size=(320, 240))
    assert Path(hit.source).name == "brixton.jpg"
    assert compute_box_iou(hit.box, expected_box) > 0.6
    (hit,) = storefront.Searcher(fixtures / "format-1-documents.index").search(
        make_emblem_shop(1).render_crop()
    )
    assert (Path(hit.source).name, hit.page) == ("letters.tif", 2)
