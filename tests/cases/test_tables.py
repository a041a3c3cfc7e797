import datetime
import io
import zipfile

import openpyxl
import pytest

from cases import workbooks
from cases.errors import Refused
from cases.spreadsheets import csv_chunks
from cases.tables import read_table

CLEAN = 'case,site,diagnosis\n007,Zürich,"Glioma, NOS"\nNA,São Paulo,naevus\n'
ROWS = [
    {"case": "007", "site": "Zürich", "diagnosis": "Glioma, NOS"},
    {"case": "NA", "site": "São Paulo", "diagnosis": "naevus"},
]


def separated_by(separator):
    return "".join(separator.join(cells) + "\n" for cells in [ROWS[0], *(row.values() for row in ROWS)])


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *map(separated_by, [";", "\t", "|", " ; "]),
        "sep=;\n" + separated_by(";"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "Brain study, 2024\nExported:,Monday\n\n" + CLEAN,
        CLEAN.replace('"Glioma, NOS"', ' "Glioma,\n NOS" ').replace("007", '="007"').replace("São ", "São\xa0"),
        CLEAN.replace("NA,", "case,site,diagnosis\nNA,"),
    ],
)
def test_any_way_of_saving_gives_the_same_rows(text, encoding):
    assert read_table(text.encode(encoding), "t.csv").rows == ROWS


def test_rows_keep_the_numbers_that_a_spreadsheet_shows():
    table = read_table(b"Title\n\n,case,x,x\n0,a,1,2\n\n1,b\n", "t.csv")
    assert (table.header, table.row_numbers) == (["Column 1", "case", "x", "x (column 4)"], [4, 6])


def test_a_single_column():
    assert read_table(b"case\na\nb\n", "t.csv").rows == [{"case": "a"}, {"case": "b"}]


def test_our_own_exports_are_accepted_back():
    cells = ["=1+1", "'quoted", "-", "@a"]
    assert list(read_table(b"".join(csv_chunks("abcd", [cells])), "t.csv").rows[0].values()) == cells


def test_a_workbook_s_cells_read_as_they_are_shown():
    book = workbook(
        Notes=[["See the next sheet"]],
        Cases=[
            ["Title"],
            [],
            [None, "case", "x", "y"],
            [None, 7, 0.1 + 0.2, True],
            [None, 12345678901234, 2.0, datetime.date(2024, 2, 1)],
        ],
        More=[["a", "b"], [1, 2]],
    )
    book["Cases"]["B4"].number_format = "000"
    table = read_table(saved(book), "t.xlsx")
    assert (table.sheet, table.row_numbers) == ("Cases", [4, 5])
    assert [list(row.values()) for row in table.rows] == [["007", "0.3", "TRUE"], ["12345678901234", "2", "2024-02-01"]]
    assert read_table(saved(book), "t.xlsx", "more").rows == [{"a": "1", "b": "2"}]
    with pytest.raises(Refused, match="no sheet called 'x'"):
        read_table(saved(book), "t.xlsx", "x")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n,,\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\x81", "is not a table"),
        (b"PK\x03\x04 cut short", "is damaged"),
        (b'a,b\n1,"open\n2,x\n', "quotation mark out of place in row 2"),
        (b"a,b\n1,Glioma, NOS\n2,x\n3,y\n", "more cells in row 2"),
    ],
)
def test_bad_files_are_refused_with_their_cause(content, cause):
    with pytest.raises(Refused, match=f"^t.csv .*{cause}"):
        read_table(content, "t.csv")


def test_limits(monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 << 20))
    with pytest.raises(Refused, match="unpacks to more than 1 MB"):
        read_table(bomb.getvalue(), "t.xlsx")
    with pytest.raises(Refused, match="2,000 columns"):
        read_table(b"a," * 3000, "t.csv")


def test_a_stray_cell_in_a_sheet_s_far_corner_costs_nothing():
    book = workbook(Cases=[["case", "x"], ["a", 1]])
    book["Cases"]["XFD1048576"] = "stray"
    with pytest.raises(Refused, match="1,048,576 rows and 16,384 columns"):
        read_table(saved(book), "t.xlsx")


def test_a_cell_merged_over_rows_holds_for_each():
    book = workbook(Cases=[["case", "slide"], ["A", "a1"], [None, "a2"]])
    book["Cases"].merge_cells("A2:A3")
    assert [row["case"] for row in read_table(saved(book), "t.xlsx").rows] == ["A", "A"]


def test_an_opendocument_spreadsheet():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = [ROWS[0], *(row.values() for row in ROWS)]
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, line))}</table:table-row>" for line in lines)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="A">{rows}</table:table></office:body>')
    assert read_table(content.getvalue(), "t.ods").rows == ROWS


def test_full_width_digits_are_digits():
    assert read_table("case,mpp\nＡ１,０．２５".encode(), "t.csv").rows == [{"case": "A1", "mpp": "0.25"}]


@pytest.mark.parametrize("cell", ["≥2", "ÄÖÜ", "µm", "北京"])
def test_utf_8_is_never_taken_for_another_encoding(cell):
    assert read_table(f"case,x\na,{cell}".encode(), "t.csv").rows == [{"case": "a", "x": cell}]


@pytest.mark.parametrize(
    ("cell", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Αθήνα", "cp1253"),
        ("北京", "gbk"),
        *((cell, "cp1252") for cell in ("Conceição", "Jyväskylä", "Größe", "£5", "mm³", "µm", "Genève", "Tromsø")),
    ],
)
def test_a_windows_code_page_is_read_as_it_was_written(cell, encoding):
    assert read_table(f"case,x\na,{cell}".encode(encoding), "t.csv").rows == [{"case": "a", "x": cell}]


def test_a_misspelt_code_page_is_named(monkeypatch):
    monkeypatch.setenv("COVERSLIP_CODE_PAGE", "polish")
    with pytest.raises(Refused, match="COVERSLIP_CODE_PAGE is 'polish'"):
        read_table(b"case,x\na,b", "t.csv")


@pytest.mark.parametrize(
    ("cell", "code_page"), [("Poznań", "windows-1250"), ("Muğla", "cp1254"), ("北京", "gbk"), ("ÀÈÌ øø", "cp1252")]
)
def test_a_stated_code_page_is_read_exactly_and_unicode_still_is(cell, code_page, monkeypatch):
    monkeypatch.setenv("COVERSLIP_CODE_PAGE", code_page)
    for encoding in (code_page, "utf-8", "utf-16"):
        assert read_table(f"case,x\na,{cell}".encode(encoding), "t.csv").rows == [{"case": "a", "x": cell}]


def test_with_utf_8_as_the_code_page_nothing_else_is_read(monkeypatch):
    monkeypatch.setenv("COVERSLIP_CODE_PAGE", "UTF-8")
    with pytest.raises(Refused, match="CSV UTF-8"):
        read_table("case,x\na,Poznań".encode("cp1250"), "t.csv")
