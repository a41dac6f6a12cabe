"""Detection, identification and retrieval of logos on scanned pages."""

import re
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

import storefront
from storefront.geometry import quads
from storefront.synthetic import pages
from storefront.synthetic.artwork import Typeface
from tests.scenes import compute_box_iou, make_emblem_shop, read_json_lines, render_letter


@pytest.fixture(scope="module")
def reader(db):
    return storefront.DocumentReader(db)


def write_pages(path, images, **options):
    first, *rest = (PIL.Image.fromarray(image).convert("1", dither=PIL.Image.Dither.NONE) for image in images)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


def test_logo_detection_has_high_recall_and_few_false_positives():
    reader, true_positive_count, false_positive_count = storefront.DocumentReader(), 0, 0
    for seed in range(20):
        page, box = render_letter(make_emblem_shop(seed) if seed < 16 else None, seed)
        outcomes = [box is not None and compute_box_iou(logo.box, box) >= 0.5 for logo in reader.find(page)]
        true_positive_count += any(outcomes)
        false_positive_count += outcomes.count(False)
    assert true_positive_count >= 15
    assert false_positive_count <= 3


def test_paper_preset_separates_solid_logo_from_text_lines():
    """The paper claims no more: its method also detects signatures, stamps and bold headings as logos."""
    reader = storefront.DocumentReader(preset="paper")
    text_line = pages.render_text_line("We thank you for your letter of the fourth.", Typeface(), 22)
    for seed in range(8):
        page = np.zeros((1540, 1190), np.uint8)
        logo = 255 - np.pad(make_emblem_shop(seed).artwork.pixels[..., 3], 12)
        left, top = 100 + 90 * seed, 80
        pages.paste_mask(page, logo, left, top)
        for row in range(20):
            pages.paste_mask(page, text_line, 120, 500 + 40 * row)
        (detection,) = reader.find(255 - page)
        assert compute_box_iou(detection.box, (left, top, left + logo.shape[1], top + logo.shape[0])) > 0.8


@pytest.mark.parametrize(
    "quarter_turns, scale, skew",
    [(0, 1, 0), (1, 1, 0), (2, 1, 0), (3, 1, 0), (0, 75 / 140, 0), (0, 600 / 140, 0), (0, 1, 4)],
)
def test_logo_is_identified_at_any_orientation_resolution_and_skew(reader, quarter_turns, scale, skew):
    page, box = render_letter(make_emblem_shop(1), 3)
    # The logo's mask is a second channel, so that it undergoes the same transforms.
    stacked = np.dstack([page, cv2.rectangle(np.zeros_like(page), box[:2], box[2:], 255, -1)])
    stacked = cv2.warpAffine(stacked, quads.make_rotation(skew)[:2], page.shape[::-1], borderValue=(255, 0))
    stacked = cv2.resize(stacked, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    page, mask = cv2.split(np.ascontiguousarray(np.rot90(stacked, quarter_turns)))
    x, y, width, height = cv2.boundingRect(mask)
    detection = reader.find(page)[0]
    assert detection.brand == "mark1"
    assert compute_box_iou(detection.box, (x, y, x + width, y + height)) > 0.6


def test_fax_is_resampled_to_square_pixels(reader, tmp_path):
    page, box = render_letter(make_emblem_shop(1), 3)
    path = write_pages(tmp_path / "fax.tif", [page[::2]], compression="group4", dpi=(204, 102))
    (step,) = storefront.read_documents(path, reader)
    assert step.record.size == page.shape[::-1]
    assert step.record.detections[0].brand == "mark1"
    assert compute_box_iou(step.record.detections[0].box, box) > 0.6


@pytest.mark.parametrize("name", ["letters.pdf", "letters.tif"])
def test_documents_command_writes_records_and_logo_crops(run_cli, db, tmp_path, name):
    letters = [render_letter(shop, 3)[0] for shop in (make_emblem_shop(1), None, make_emblem_shop(2))]
    path = write_pages(tmp_path / name, letters, resolution=140)
    outputs = ["--jsonl", tmp_path / "out.jsonl", "--save", tmp_path / "out"]
    assert run_cli("documents", path, "--db", db, *outputs).status == 0
    brands_by_page = [
        (record["page"], [detection["brand"] for detection in record["detections"]])
        for record in read_json_lines(tmp_path / "out.jsonl")
    ]
    assert brands_by_page == [(1, ["mark1"]), (2, []), (3, [None])]
    assert len(list((tmp_path / "out").glob("letters-p?.jpg"))) == 3
    storefront.build_db(tmp_path / "out/logos", tmp_path / "crops.db")
    page, _ = render_letter(make_emblem_shop(2), 8)
    assert storefront.DocumentReader(tmp_path / "crops.db").find(page)[0].brand == "letters-p3-1"


def test_corrupt_and_encrypted_files_are_reported_and_others_processed(run_cli, tmp_path):
    data = write_pages(tmp_path / "good.pdf", [render_letter(None)[0]]).read_bytes()
    (tmp_path / "truncated.pdf").write_bytes(data[:300])
    encrypted_trailer = (
        b"trailer\n<< /ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>"
        % (b"11" * 32, b"22" * 32)
    )
    (tmp_path / "encrypted.pdf").write_bytes(re.sub(rb"trailer\s*<<", encrypted_trailer, data))
    status, out, err = run_cli("documents", tmp_path, "--jsonl", "-")
    assert status == 1
    assert "truncated.pdf: is damaged" in err
    assert "encrypted.pdf: is encrypted" in err
    assert out.count("\n") == out.count("good.pdf") == 1


@pytest.mark.parametrize("preset", ["balanced", "paper"])
def test_document_index_is_searchable_by_logo_and_by_page(run_cli, tmp_path, preset):
    letters = [render_letter(make_emblem_shop(1 + seed % 3), seed)[0] for seed in range(9)]
    path = write_pages(tmp_path / "letters.pdf", letters, resolution=140)
    assert run_cli("index", path, "--documents", "-o", tmp_path / "index", "--preset", preset).status == 0
    searcher = storefront.Searcher(tmp_path / "index")
    query_page = write_pages(tmp_path / "query.tif", [render_letter(make_emblem_shop(2), 3)[0]])
    expected = {("letters.pdf", page_number) for page_number in (2, 5, 8)}
    for query in (make_emblem_shop(2).render_crop(), query_page):
        hits = searcher.search(query, None if preset == "balanced" else 1)
        results = [(Path(hit.source).name, hit.page) for hit in hits]
        if preset == "balanced":
            assert set(results) == expected
        else:
            assert results[0] in expected
    assert run_cli("index", query_page, "-o", tmp_path / "index").status == 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (1100, 850)])
@pytest.mark.parametrize("gray_level", [0, 255])
def test_degenerate_pages_yield_no_detections(reader, shape, gray_level):
    assert reader.find(np.full(shape, gray_level, np.uint8)) == []
