"""Outputs on the inputs of `data/inputs`."""

import csv

import pytest

import storefront


def test_scene_cuts_count_only_the_time_in_view(data_directory, run_cli, tmp_path):
    directory, totals_path = data_directory / "inputs" / "scene_cuts", tmp_path / "totals.csv"
    storefront.build_db(directory / "names.txt", db := tmp_path / "brands.db")
    status, out, _ = run_cli("run", directory / "video.mp4", "--db", db, "--totals", totals_path)
    (row,) = csv.DictReader(totals_path.read_text("utf-8-sig").splitlines())
    assert status == 0 and row["brand"] == "Velomar" and 0 < float(row["screen_share"]) < 1
    assert [float(row["seconds"]), float(out.split()[-1])] == pytest.approx([5, 5], abs=0.5)
