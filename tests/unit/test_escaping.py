"""Escaping of control and bidi characters."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.escaping import escape_control_characters, format_csv_cell, sanitize_file_stem, serialize_json

BIDI_CONTROLS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
texts = st.text(st.characters() | st.sampled_from(BIDI_CONTROLS + "\n\x1b\x7f\x85\u2028\udcff=./"))


@pytest.mark.parametrize(
    "escape", [escape_control_characters, format_csv_cell, sanitize_file_stem, serialize_json]
)
@given(texts)
def test_no_control_or_bidi_character_remains(escape, text):
    for character in escape(text):
        assert character not in BIDI_CONTROLS
        assert unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp")


@given(texts)
def test_json_is_lossless(text):
    assert json.loads(serialize_json({text: [text]})) == {text: [text]}


@pytest.mark.parametrize("name", ["Café Noël", "绝味", "کتاب\u200cفروشی", "סופר-פארם"])
def test_ordinary_names_are_unchanged(name):
    assert escape_control_characters(name) == format_csv_cell(name) == sanitize_file_stem(name) == name


@pytest.mark.parametrize(
    "value, expected", [(" =1+2", "' =1+2"), ("\t@A", r"\t@A"), (-1.5, "-1.5"), (None, ""), (["é"], '["é"]')]
)
def test_csv_cells(value, expected):
    assert format_csv_cell(value) == expected


@pytest.mark.parametrize("text, expected", [("../a", "_a"), ("..", "_"), ("Aux", "_Aux"), ("Conad", "Conad")])
def test_file_stems(text, expected):
    assert sanitize_file_stem(text) == expected
