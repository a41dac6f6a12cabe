"""`SightingsCsvWriter`: info columns, and appending to a file with another header."""

import csv
import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront import Sighting, StorefrontError
from storefront.output.csv_format import SIGHTING_COLUMNS
from storefront.output.sightings_csv import SightingsCsvWriter


def write_sightings(path, *infos, append=False, brand_infos=()):
    with closing(SightingsCsvWriter(path, append, brand_infos)) as writer:
        for info in infos:
            writer.write_sighting(Sighting(id=7, source="door", brand="A", info=info, score=0.9, box=()))


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_info_key_is_a_column(tmp_path):
    info = {
        "floor": -1,
        "tags": {"shop": "bakery", "name": 'Café "1"'},
        "id": "Q1",
        "info.id": "x",
        "=A1": "=B1",
    }
    write_sightings(path := tmp_path / "a.csv", info, {}, brand_infos=[info, {"phone": "1"}])
    row, row_without_info = read_rows(path)
    assert list(row) == [*SIGHTING_COLUMNS, "floor", "tags", "info.id", "info.info.id", "'=A1", "phone"]
    assert (row["id"], row["info.id"], row["floor"], row["'=A1"]) == ("7", "Q1", "-1", "'=B1")
    assert json.loads(row["tags"]) == info["tags"] and row_without_info["tags"] == ""


@given(
    st.lists(
        st.dictionaries(st.text(max_size=4) | st.just("id"), st.integers(), max_size=3),
        min_size=1,
        max_size=3,
    )
)
def test_restarts_with_other_info_keys_lose_no_value(tmp_path_factory, infos):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    for info in infos:
        write_sightings(path, info, append=True)
    for row, info in zip(read_rows(path), infos, strict=True):
        info_cells = list(row.values())[len(SIGHTING_COLUMNS) :]
        assert row["id"] == "7" and sorted(int(cell) for cell in info_cells if cell != "") == sorted(
            info.values()
        )


@pytest.mark.parametrize("column_count", [7, 12])
def test_released_header_is_extended_only_when_a_value_requires_it(tmp_path, column_count):
    original = f"\ufeff{','.join(SIGHTING_COLUMNS[:column_count])}\r\n1,door,B,0,1,1,0.8\r\n".encode()
    (path := tmp_path / "a.csv").write_bytes(original)
    write_sightings(path, {}, append=True)
    assert path.read_bytes().startswith(original)
    write_sightings(path, {"floor": 2}, {}, append=True)
    assert [(row["brand"], row["floor"]) for row in read_rows(path)] == [
        ("B", ""),
        ("A", ""),
        ("A", "2"),
        ("A", ""),
    ]


def test_row_truncated_inside_quotes_does_not_absorb_later_rows(tmp_path):
    write_sightings(path := tmp_path / "a.csv", {"tags": {"shop": "bakery"}})
    path.write_bytes(path.read_bytes()[:-9])
    write_sightings(path, {}, append=True)
    assert [row["id"] for row in read_rows(path)] == ["7", "7"]


@pytest.mark.parametrize("column", ["note", "note, if any"])
@pytest.mark.parametrize("info", [{}, {"floor": 2}])
def test_column_added_in_a_spreadsheet_is_not_taken_for_info(tmp_path, info, column):
    write_sightings(path := tmp_path / "a.csv", info)
    (row,) = read_rows(path)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([[*row, column], [*row.values(), "checked"]])
    with pytest.raises(StorefrontError, match="edited"):
        SightingsCsvWriter(path)


def test_stream_has_the_info_columns_of_the_database(capsys):
    write_sightings("-", {}, {"floor": 2}, brand_infos=[{"floor": 2}])
    assert [row["floor"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["", "2"]
