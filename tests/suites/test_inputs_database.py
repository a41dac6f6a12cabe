"""Enrollment from the files in `inputs`."""

import storefront
from tests.scenes import list_brands


def test_workbook_is_enrolled(data_directory, tmp_path):
    directory = data_directory / "inputs/workbook"
    summary = storefront.build_db(directory / "shops.xlsx", tmp_path / "db")
    assert summary.brands["Velomar"].info == {"Floor": 2}
    assert list_brands(storefront.Recognizer(tmp_path / "db").recognize(directory / "photo.jpg")) == [
        "Velomar"
    ]
