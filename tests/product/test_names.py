"""Brands without crops: lists, tables and the name-suggestion-index."""

import datetime
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import storefront
from storefront import StorefrontError
from storefront.database.edit import list_items
from storefront.enrollment.brand_names import allocate_directory_name, normalize_brand_name
from storefront.enrollment.countries import Country
from storefront.enrollment.name_lists import parse_name_list, read_name_list
from storefront.enrollment.nsi import read_chains
from storefront.escaping import escape_control_characters
from tests import scenes
from tests.scenes import list_brands, make_shop, render_frame

TABLE = 'name,floor,code\nCafé Nero,2,007\n"Gill, Sons",,x\n'
EXPECTED = {"Café Nero": {"floor": 2, "code": "007"}, "Gill, Sons": {"code": "x"}}


def write_and_parse_list(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    items = read_name_list(path, path.name)
    return {item.brand: {} for item in items} | {item.brand: item.info for item in items if item.info}


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r"),
        "Name\tfloor\tcode\nCafé Nero\t2\t007\nGill, Sons\t\tx\n".encode("utf-16"),
        "sep=;\nOur shops;;\n;;\nfloor; Brand ;code;\n2;Cafe\u0301\xa0Nero ;007;\n;;;\n;Gill, Sons;x;\n",
    ],
)
def test_spreadsheet_export_variants_are_parsed(tmp_path, content):
    assert write_and_parse_list(tmp_path / "shops.csv", content) == EXPECTED


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
@pytest.mark.parametrize("header", ["", "Name\n", "# comment\n", "Shop\n"])
def test_single_column_needs_no_header(tmp_path, suffix, header):
    content = header + "Café Nero\n\n Gill, Sons \n#1 Cochran\nBrand\n"
    assert list(write_and_parse_list(tmp_path / f"names{suffix}", content)) == [
        "Café Nero",
        "Gill, Sons",
        "#1 Cochran",
        "Brand",
    ]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (TABLE.encode("cp1252"), "line 2: the encoding is not UTF-8.*--encoding"),
        ("shop;floor\nKappa;2\n", "none is called name or brand"),
        ("name,floor\nGill, Sons,2\n", "line 2: more cells"),
        ('name,floor\n"Kappa,2\nBoots,3\n', "line 2: a quotation mark is not closed"),
        ("name,a,a\nKappa,1,2\n", "two columns are called 'a'"),
        (b"PK\x03\x04\x14\0\0\0", "not a text file"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_cause(tmp_path, content, expected_message):
    with pytest.raises(StorefrontError, match=expected_message):
        write_and_parse_list(tmp_path / "shops.csv", content)


def test_encoding_option_applies_to_lists_without_a_byte_order_mark(run_cli, tmp_path):
    (tmp_path / "a.csv").write_bytes("name\n绝味鸭脖\n".encode("gbk"))
    (tmp_path / "b.txt").write_bytes("Café Nero\n".encode("utf-8-sig"))
    arguments = "build_db", tmp_path / "a.csv", tmp_path / "b.txt", "-o", tmp_path / "db", "--encoding"
    assert "no encoding 'hex'" in run_cli(*arguments, "hex").err
    assert "line 2: the encoding is not ascii" in run_cli(*arguments, "ascii").err
    assert run_cli(*arguments, "GBK").status == 0
    assert list(storefront.info(tmp_path / "db").brands) == ["Café Nero", "绝味鸭脖"]


def encode_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_workbook_cells_and_sheets_are_read(tmp_path, caplog):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheets = {
        "Ground": [
            ["Our shops"],
            [],
            ["Name", "floor", "code"],
            ["Café Nero", 2.0, 7],
            ["Gill, Sons", "#N/A", "x"],
        ],
        "Upper": [[None, "opened", "Brand"], [None, datetime.date(2024, 2, 1), 76]],
        "Hidden": [["name"], ["Lookup value"]],
    }
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook["Ground"]["C4"].number_format = "000"
    workbook["Hidden"].sheet_state = "hidden"
    actual = write_and_parse_list(tmp_path / "shops.xlsx", encode_workbook(workbook))
    assert actual == EXPECTED | {"76": {"opened": "2024-02-01"}}
    assert "the sheet 'Sheet' is not read" in caplog.text


def test_invalid_workbooks_are_rejected():
    workbook = openpyxl.Workbook()
    content = encode_workbook(workbook)
    assert parse_name_list(content, "a.xlsx") == []
    for invalid_content in (content[:-30], b"name\nKappa\n", b""):
        with pytest.raises(StorefrontError, match=r"a\.xlsx: not an \.xlsx workbook"):
            parse_name_list(invalid_content, "a.xlsx")
    with zipfile.ZipFile(buffer := io.BytesIO(content), "a") as archive:
        archive.writestr("padding", "")
        archive.getinfo("padding").file_size = 10**9
    with pytest.raises(StorefrontError, match="100 MB when decompressed"):
        parse_name_list(buffer.getvalue(), "a.xlsx")


@pytest.mark.parametrize(
    ("unit", "repeat_count"), [(b"ab\n", 3_000_000), (b"ab\r", 3_000_000), (b"a,", 6_000_000)]
)
def test_oversized_list_is_rejected_without_parsing(unit, repeat_count):
    content = unit * repeat_count
    tracemalloc.start()
    try:
        with pytest.raises(StorefrontError, match="more than the limit"):
            parse_name_list(content, "names.csv")
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_name_limit_is_enforced_before_later_lines_are_parsed():
    with pytest.raises(StorefrontError, match="limit of 200,000 names"):
        parse_name_list(b"ab\n" * 201_000 + b"x" * 200_000, "names.txt")


def test_control_and_bidi_characters_are_removed_from_names(tmp_path):
    content = '\x1b[32mKap\x1bpa\u202e\n"Gill\r\nSons"\n\u200f\nدیجی\u200cکالا\n\x1a'
    assert list(write_and_parse_list(tmp_path / "names.txt", content)) == [
        "Kappa",
        "Gill Sons",
        "دیجی\u200cکالا",
    ]


@given(st.text(st.sampled_from("a é\u0301./\t\x00\x1b\x85\u200b\u202e\u2066\ud800\udcff")))
def test_brand_and_directory_names_need_no_escaping(text):
    name = normalize_brand_name(text)
    assert normalize_brand_name(name) == name == escape_control_characters(name)
    directory_name = allocate_directory_name(text, set())
    assert directory_name == escape_control_characters(directory_name) and "/" not in directory_name


def test_commands_accept_a_database_without_crops(run_cli, tmp_path):
    (names := tmp_path / "names.txt").write_text("Brixton\nZephyra\n")
    (brand_directory := tmp_path / "logos" / "Curry house").mkdir(parents=True)
    (brand_directory / "brand.yaml").write_text("text: Tandoor")
    storefront.build_db([names, brand_directory.parent], db := tmp_path / "db")
    photo = scenes.save_image(
        tmp_path / "photo.png", render_frame(make_shop("BRIXTON"), make_shop("Tandoor"))[0]
    )
    assert list_brands(storefront.Recognizer(db).recognize(photo)) == ["Brixton", "Curry house"]
    page = scenes.save_image(tmp_path / "page.png", scenes.render_letter(make_shop("Velomar"))[0])
    for arguments in (
        ["info", db],
        ["run", photo, "--db", db, "--explain", tmp_path / "explained"],
        ["run", photo, "--db", db, "--preset", "paper"],
        ["run", photo, "--db", db, "--preset", "fast"],
        ["documents", page, "--db", db],
    ):
        assert run_cli(*arguments).status == 0


def test_names_and_crops_merge_by_brand(run_cli, tmp_path):
    scenes.save_image(tmp_path / "logos/Zephyra/1.png", scenes.make_emblem_shop(1).render_crop())
    assert "no text" not in run_cli("build_db", tmp_path / "logos", "-o", tmp_path / "db").err
    (tmp_path / "logos/Zephyra/brand.yaml").write_text("text: []")
    err = run_cli("build_db", tmp_path / "logos", "-o", db := tmp_path / "db").err
    assert "Zephyra: no text on any crop" in err and f"storefront db add {db} Zephyra" in err
    photo = render_frame(make_shop("ZEPHYRA"), scenes.make_emblem_shop(1))[0]
    assert list_brands(storefront.Recognizer(db).recognize(render_frame(make_shop("ZEPHYRA"))[0])) == []
    (table := tmp_path / "shops.csv").write_text("name,floor\nZEPHYRA,2\nAldi,1\nZulu Bar,3\n")
    assert "no text" not in run_cli("build_db", table, "-o", db).err
    recognizer = storefront.Recognizer(db)
    assert list_brands(recognizer.recognize(photo)) == ["Zephyra"] * 2 and recognizer.get_brand_info(
        "Zephyra"
    ) == {"text": [], "floor": 2}


def test_name_warnings_follow_the_supported_characters(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "storefront.enrollment.warnings.supports_character", lambda character: character not in "鸭جري"
    )
    (table := tmp_path / "names.csv").write_text(
        "name,text\nすき家,\n绝味鸭脖,\nKappa,جرير\nM&S,\n", encoding="utf-8"
    )
    scenes.save_image(tmp_path / "logos/جري.png", scenes.make_emblem_shop(1).render_crop())
    err = run_cli("build_db", table, tmp_path / "logos", "-o", tmp_path / "db").err
    assert (
        "绝味鸭脖 (鸭): the characters" in err
        and "جرير: these spellings" in err
        and "جري: found only by crops" in err
    )
    assert not any(name in err for name in ("すき家", "Kappa", "M&S"))


def test_unsupported_names_are_reported(run_cli, tmp_path):
    (names := tmp_path / "names.txt").write_text("Brixton\nجرير\nQ\n", encoding="utf-8")
    err = run_cli("build_db", names, "-o", tmp_path / "db").err
    assert "Q, جرير: cannot be found by name" in err and "Brixton" not in err
    err = run_cli("build_db", names, "-o", tmp_path / "db", "--preset", "fast").err
    assert (
        "fast uses only the fast text recognizer" in err and "Brixton" in err and "--preset balanced" in err
    )


@pytest.mark.parametrize(
    ("country", "include", "exclude", "expected"),
    [
        ("gb", ["001"], ["us"], True),
        ("UK", ["001"], ["gb"], False),
        ("gb", ["150"], [], True),
        ("us", ["150"], [], False),
        ("us", ["001"], ["003"], False),
        ("gb", ["gb-sct"], [], True),
        ("gb", ["gb-lon.geojson"], [], True),
        ("ge", ["gb-lon.geojson", "de"], [], False),
        ("de", ["de"], ["aldi-sued.geojson"], True),
        ("es", ["es"], ["es-ib"], True),
        ("fr", ["fx"], [], True),
        ("gb", [[-3.53, 50.74]], [], True),
        ("gb", [[2.29, 47.87, 10]], [], False),
        ("hk", ["001"], ["mainland china"], True),
        ("cn", ["001"], ["mainland china"], False),
        ("cn", ["hk"], [], False),
        ("kh", ["khm"], [], True),
        ("ar", ["ra"], [], True),
        ("ra", ["001"], ["Argentina"], False),
        ("jm", ["ja"], [], True),
        ("jp", ["ja"], [], False),
        ("mm", ["Burma"], [], True),
        ("gb", ["Great Britain"], [], True),
        ("ie", ["Q46"], ["Q22"], True),
        ("us", ["009"], [], False),
        ("gb", ["sba"], [], False),
    ],
)
def test_location_set_matching(country, include, exclude, expected):
    assert Country.from_code(country).matches_location_set(include, exclude) == expected


def make_chain(name, include, wikidata, *match_names, **tags):
    tags = {"brand": name, "name": name, "brand:wikidata": wikidata} | tags
    location = {"include": [include]}
    return {"displayName": f"{name} (x)", "locationSet": location, "matchNames": match_names, "tags": tags}


def read_british_chains(tmp_path, chains_by_category):
    index = {f"brands/{category}": {"items": chains} for category, chains in chains_by_category.items()}
    (path := tmp_path / "nsi.json").write_text(json.dumps({"nsi": index}))
    return read_chains(path, [Country.from_code("gb")], path.name)


def test_nsi_chains_are_selected_by_country(run_cli, tmp_path):
    bank = make_chain("Kappa", "gb", "Q1", "police", amenity="bank", alt_name="Kappa Bank;Coles")
    index = {
        "brands/amenity/atm": {"items": [make_chain("Kappa", "gb", "Q1") | {"fromTemplate": True}]},
        "brands/amenity/bank": {"items": [bank]},
        "brands/shop/books": {
            "items": [make_chain("Quillon", "001", "Q2", short_name="QBS"), make_chain("Coles", "au", "Q3")]
        },
        "transit/route/bus": {"items": [make_chain("Red Bus", "gb", "Q4")]},
    }
    (nsi := tmp_path / "nsi.json").write_text(json.dumps({"_meta": {}, "nsi": index}))
    db = tmp_path / "db"
    assert "--country gb" in run_cli("build_db", nsi, "-o", db).err
    assert "no country 'england'" in run_cli("build_db", nsi, "-o", db, "--country", "england").err
    assert run_cli("build_db", nsi, "-o", db, "--country", "GB").status == 0
    assert [item.text for item in list_items(db)] == ["Kappa", "Kappa Bank", "Quillon", "QBS"]
    expected_info = {"category": "amenity/bank", "wikidata": "Q1", "tags": bank["tags"]}
    assert storefront.info(db).brands["Kappa"].info == expected_info
    nsi.write_text(nsi.read_text()[:-9])
    assert "truncated" in run_cli("build_db", nsi, "-o", db, "--country", "gb").err
    assert len(storefront.info(db).brands) == 2


def test_nsi_info_comes_from_the_main_entry(tmp_path):
    chains_by_category = {
        "amenity/car_wash": [make_chain("Petrolia", "001", "Q1")],
        "amenity/fuel": [
            make_chain("Petrolia", "001", "Q2"),
            make_chain("Nine-Five", "001", "Q3"),
            make_chain("Megamart", "001", "Q4"),
            make_chain("Bulk Club", "gb", "Q5"),
        ],
        "shop/convenience": [
            make_chain("Petrolia", "001", "Q6", "petrolia shop"),
            make_chain("Nine-Five", "001", "Q7", "9-5"),
        ],
        "shop/department_store": [make_chain("Megamart", "us", "Q8")],
        "shop/wholesale": [make_chain("Bulk Club", "gb", "Q9")],
    }
    for entries in (chains_by_category.items(), reversed(chains_by_category.items())):
        items = read_british_chains(tmp_path, dict(entries))
        assert {
            item.brand: (item.info["category"], item.info["wikidata"]) for item in items if item.info
        } == {
            "Petrolia": ("amenity/fuel", "Q2"),
            "Nine-Five": ("shop/convenience", "Q7"),
            "Megamart": ("shop/department_store", "Q8"),
            "Bulk Club": ("shop/wholesale", "Q9"),
        }


def test_nsi_alias_is_shared_by_equal_brands_but_not_with_sub_brands(tmp_path):
    aliases = {"Gill & Sons": "G&S", "G&S Food": "G&S", "First Bank": "FB", "Fair Books": "FB"}
    chains = [make_chain(name, "gb", "Q1", short_name=alias) for name, alias in aliases.items()]
    items = read_british_chains(tmp_path, {"shop/books": chains})
    del aliases["G&S Food"]
    assert {item.brand: item.text for item in items if item.text not in ("", item.brand)} == aliases


@pytest.mark.parametrize(("chain_count", "unit"), [(200_001, "chains"), (3_000_002, "JSON values")])
def test_oversized_nsi_is_rejected_before_its_chains_are_decoded(tmp_path, chain_count, unit):
    (path := tmp_path / "nsi.json").write_text('{"nsi":{"brands/a":{"items":[0' + ",0" * chain_count + "]}}}")
    with pytest.raises(StorefrontError, match=f"limit of .* {unit}"):
        read_chains(path, [], path.name)


def test_shared_spelling_is_reported_with_its_effect(run_cli, tmp_path):
    (table := tmp_path / "shops.csv").write_text("name,text\nFirst Bank,FB\nFair Books,FB\n")
    err = run_cli("build_db", table, "-o", tmp_path / "db").err
    assert "Fair Books / First Bank" in err and "alternatives" in err and "distinguished" not in err
