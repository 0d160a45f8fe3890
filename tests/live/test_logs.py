import csv
import io
import zipfile
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppts.live import read_contexts, read_log, sheets, write_csv
from ppts.model import Column


def describing(**columns):
    """As much of an agent as reading a file needs."""
    return SimpleNamespace(model=SimpleNamespace(columns=columns))


def column(role, labels=None, shape=()):
    return Column("", role, shape, 0, False, labels=labels)


SHOP = describing(
    price=column("action"),
    banner=column("action", ("Café crème", "Plain")),
    visitors=column("exposure"),
    sold=column("outcome"),
)
CLEAN = """\
id,price,banner,visitors,sold,note
1,4.5,Café crème,1200,3,wet
2,7.25,Plain,80,0,
3,10,Plain,,,
"""
EXPECTED = {
    "id": ["1", "2"],
    "price": [4.5, 7.25],
    "banner": ["Café crème", "Plain"],
    "visitors": [1200, 80],
    "sold": [3, 0],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, agent=SHOP, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name, agent, **options)

    return read


def assert_clean(log):
    assert log.finished.to_dict("list") == EXPECTED
    assert log.pending["price"].tolist() == [10]
    assert log.pending["sold"].isna().all()


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,,,,\n2") + "\n\n",
    "title": 'Price, banner and "sold" by day\n\n' + SEMICOLONS,
    "title of two lines": '"Spring trial\nweek 2"\n' + CLEAN,
    "title with every separator": '"a;b\n|c",\t"d"\r\n\r\n' + SEMICOLONS,
    "name of two lines": CLEAN.replace("note", '"note\n(optional)"'),
    "another separator in a name": CLEAN.replace("note", "note; if any | or not"),
    "note of several lines": CLEAN.replace(
        "wet", '"wet, cold\nFlat 3, 12, Main St, a, b, c\n1, 2"'
    ),
    "inches": CLEAN.replace("wet", '15" of rain').replace("80,0,", '80,0,3"'),
    "ids as floats": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2e+00,"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "header respelled": CLEAN.replace("\n3", "\n\ufeffID,Price,banner,visi_tors,sold,note\n3"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "appended header": CLEAN.replace("\n3", "\nid,price,banner,visitors,sold,note\n3"),
    "short row": CLEAN.replace("Plain,,,", "Plain"),
    "written as missing": CLEAN.replace("Plain,,,", "Plain,NA,n/a,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_as_people_save_it_reads_as_the_clean_one(read, form):
    assert_clean(read(SAVED[form]))


def test_excel_with_a_title_and_another_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"about": ["A trial"]}).to_excel(book, sheet_name="Notes")
        table = pd.read_csv(io.StringIO(CLEAN))
        table.to_excel(book, sheet_name="Log", startrow=2, startcol=1, index=False)
        book.sheets["Log"]["A1"] = "Spring trial"
    log = read_log(tmp_path / "log.XLSX", SHOP)
    assert_clean(log)
    assert log.finished.index.tolist() == [4, 5]


def test_parquet(tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).astype({"banner": "category"}).to_parquet(
        tmp_path / "a.parquet"
    )
    assert_clean(read_log(tmp_path / "a.parquet", SHOP))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("7.25", "7 euros"), r"log.csv: Row 3, column 'price': '7 euros' is not a"),
        ("Title\n\n" + CLEAN.replace("\n2,7.25", "\n\n2,x"), "Row 6, column 'price'"),
        (CLEAN.replace("7.25", ""), "Row 3, column 'price': no value"),
        (CLEAN.replace("80", ""), "Row 3, column 'visitors': no value"),
        (CLEAN.replace("Plain", "Bold"), "Row 3, column 'banner'.*'Café crème', 'Plain'"),
        (CLEAN.replace("sold", "sales"), "No column is called 'sold'.*'sales'"),
        (CLEAN.replace("note", "sold"), "Columns 5 and 6 are each called 'sold'"),
        (CLEAN.replace("7.25", "7,25"), "do not fit the header.*line 3"),
        (CLEAN + CLEAN, "Row 6, column 'id': the id 1 is also on row 2"),
        (CLEAN + "Total,21.75,Plain,1280,3,\n", "Row 5.*totals"),
        ("price;banner;sold\n1.200;Plain;1\n", "Row 2, column 'price'.*--decimal"),
        ('price,banner,sold\n"1,200",Plain,1\n', "Row 2, column 'price'.*--decimal"),
        ("", "empty"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name=name)


def test_options_settle_what_the_file_cannot(read):
    text = "price;banner;sold\n1.200;Plain;1\n"
    assert read(text, decimal=",").finished["price"].tolist() == [1200]
    assert read(text, decimal=".").finished["price"].tolist() == [1.2]
    cities = describing(city=column("action", ("Москва",)), sold=column("outcome"))
    russian = "city,sold\nМосква,1\n".encode("cp1251")  # noqa: RUF001
    with pytest.raises(ValueError, match="--encoding"):
        read(russian, cities)
    assert read(russian, cities, encoding="cp1251").finished["city"].tolist() == ["Москва"]


def test_a_header_alone_is_an_empty_log(read):
    log = read("price,banner,sold\n")
    assert len(log.finished) == len(log.pending) == 0


def test_a_row_with_one_of_two_outcomes_is_kept(read):
    funnel = describing(arm=column("action"), click=column("outcome"), spend=column("outcome"))
    log = read("arm,click,spend\n0,TRUE,\n1,,\n", funnel)
    assert log.finished["click"].tolist() == [1]
    assert log.pending["arm"].tolist() == [1]


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 100)
    with pytest.raises(ValueError, match="past the limit of 100"):
        read("price,banner,sold\n" + "1,Plain,0\n" * 200)


def written(table, **options):
    file = io.StringIO()
    write_csv(table, file, **options)
    return file.getvalue()


def test_labels_that_a_spreadsheet_would_change_stay_text():
    labels = ["=1+1", "+5%", "-10%", "@home", "\t=A1", "007", "1/2", "TRUE", "Mar-1", "Market 1"]
    cells = [row[0] for row in csv.reader(io.StringIO(written(pd.DataFrame({"arm": labels}))))]
    assert cells[1:] == ["'" + label for label in labels[:-1]] + ["Market 1"]


TRICKY = st.sampled_from(["NA", "None", "", " a", "a ", "a", "A", "'a", "=a", "'=a", "1", "1.0"])


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    labels=st.lists(TRICKY | st.text("aé,;\"' \t\n=1", max_size=4), min_size=1, unique=True),
    number=st.floats(allow_nan=False, allow_infinity=False),
    marks=st.sampled_from([",.", ";,", "\t."]),
)
def test_what_is_written_reads_back_unchanged(tmp_path_factory, labels, number, marks):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    table = pd.DataFrame({"arm": labels, "y": number})
    path.write_bytes(written(table, separator=marks[0], decimal=marks[1]).encode())
    agent = describing(arm=column("action", tuple(labels)), y=column("outcome"))
    assert read_log(path, agent, decimal=marks[1]).finished.to_dict("list") == table.to_dict("list")


def test_vectors_take_one_column_an_entry(read, tmp_path):
    agent = describing(x=column("action", shape=(2,)), y=column("outcome"))
    table = pd.DataFrame({"x": [np.array([1.0, 2.0]), np.array([3.0, 4.0])], "y": [0, 1]})
    assert written(table).startswith("x[0],x[1],y\n")
    table.to_parquet(tmp_path / "a.parquet")
    for log in read(written(table), agent), read_log(tmp_path / "a.parquet", agent):
        assert np.stack(log.finished["x"]).tolist() == [[1, 2], [3, 4]]


def test_contexts_keep_the_columns_that_identify_them(tmp_path):
    agent = describing(arm=column("action"), age=column("context"), y=column("outcome"))
    (tmp_path / "people.csv").write_text("Customer;AGE;y\n007;31,5;\n=A1;40;\n-3;50;\n")
    table = read_contexts(tmp_path / "people.csv", agent)
    assert written(table, copied=["Customer"]) == "Customer,age\n007,31.5\n'=A1,40.0\n-3,50.0\n"


def test_one_column_of_decimal_commas(tmp_path):
    (tmp_path / "ages.csv").write_text("age\n31,5\n40\n")
    table = read_contexts(tmp_path / "ages.csv", describing(age=column("context")))
    assert table["age"].tolist() == [31.5, 40]


ARMS = describing(arm=column("action", ("A", "B")), y=column("outcome"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('arm,y,note\nA,1,"big\nB,2,x\nA,3,15"\nA,5,\n', "Row 2, column 'note': a quote opens"),
        ('arm;y;note\r\nA;1;\r\nA;1;"\r\nB;2;"\r\n', "Row 3, column 'note': a quote opens"),
        ('note,arm,y\n"big,A,1\n15",B,2\n', "Row 2, column 'note': a quote opens"),
        ('arm,y,note\nA,1,"big\nB,#REF!,15"\n', "Row 2, column 'note': a quote opens"),
        ('arm,y,note,by\nA,1,"big\nB,2,15"\n', "Row 2, column 'note': a quote opens"),
        ('arm,y,"note\nA,1,15"\nB,2,\n', "Row 1, column 'note': a quote opens"),
        ('Trial\n\narm,y,note\nA,1,"big\nB,2,\n', "Row 4: a quote opens and never closes"),
        ('"Trial\narm,y\nA,1\n', "close every quote"),
        ('"Trial\nweek 2"\narm,y\nA,1\nB,1,250\n', "do not fit the header.*line 4"),
        ('"Trial\nweek 2"\narm,y\nA,1\nB,x\n', "Row 4, column 'y'"),
        ("arm,y,propensity\nA,1,250\nB,980,0.5\n", "Row 2, column 'propensity': 250 is not"),
        ("arm,y,propensity\nB,980,0.00\nA,1,000\n", "Row 3, column 'propensity': 000 is not"),
        ("arm;y;propensity\nA;1.250;0.4975\n", "Row 2, column 'y'.*--decimal"),
        ("arm\ty\tpropensity\nA\t1,250\t0.4975\n", "Row 2, column 'y'.*--decimal"),
        ("id,arm,y\n1.23457E+18,A,1\n", "Row 2, column 'id'.*lost digits"),
        ("id;arm;y\n7;A;1\n1,23457E+11;A;1\n", "Row 3, column 'id'.*lost digits"),
        ("id,arm,y\n9007199254740992.0,A,1\n", "Row 2, column 'id'.*lost digits"),
        ("id,arm,y\n-a,A,1\n'-a,A,1\n", "the id -a is also on row 2"),
    ],
)
def test_a_slip_that_would_change_the_rows_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, ARMS)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    order=st.permutations(["arm", "y", "note"]),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    notes=st.lists(st.sampled_from(["", "x", '"big', '15"', '"']), min_size=2, max_size=5),
)
def test_stray_quotes_never_drop_a_row(tmp_path_factory, order, separator, newline, notes):
    rows = [{"arm": "AB"[y % 2], "y": str(y), "note": note} for y, note in enumerate(notes)]
    lines = [order, *([row[name] for name in order] for row in rows)]
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    path.write_bytes("".join(separator.join(line) + newline for line in lines).encode())
    try:
        assert read_log(path, ARMS).finished["y"].tolist() == list(range(len(notes)))
    except ValueError as error:
        assert "quote" in str(error)
        assert any(note.startswith('"') for note in notes)


def test_a_quote_that_is_open_only_under_another_separator(read):
    log = read('arm,y,note\nA,1,"x;"\n' + "B,2,\n" * 30_000, ARMS)
    assert len(log.finished) == 30_001


@pytest.mark.parametrize(
    ("rows", "sold"),
    [
        ("4,5;Plain;1.250;0,5", 1250),
        ("4;Plain;1,250;0,5", 1.25),
        ("4;Plain;1.250;0.5\n4;Plain;2,5;", None),
        ("4.5;Plain;1.250;", None),  # The price may be as ppts wrote it.
        ("4.5;Plain;1.250;0.5\n4;Plain;2.5;", 1.25),
        ("4.5\tPlain\t1.250\t", 1.25),
    ],
)
def test_which_cells_settle_the_decimal_mark(read, rows, sold):
    header = ("\t" if "\t" in rows else ";").join(["price", "banner", "sold", "propensity"])
    if sold is None:
        with pytest.raises(ValueError, match=r"Row 2, column 'sold'.*--decimal"):
            read(f"{header}\n{rows}\n")
    else:
        assert read(f"{header}\n{rows}\n").finished["sold"].iloc[0] == sold


def test_labels_that_are_numbers_take_either_mark(read):
    doses = describing(dose=column("action", (2.5, 1.25, 1250)), y=column("outcome"))
    log = read("dose;y\n2,5;1\n2.50;1\n1,25;1\n1 250;1\n", doses)
    assert log.finished["dose"].tolist() == [2.5, 2.5, 1.25, 1250]
    with pytest.raises(ValueError, match="could be any of"):
        read("dose;y\n1.250;1\n", doses)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!"])
def test_a_broken_formula_is_refused_in_every_format(tmp_path, error):
    rows = ["arm", "y"], ["A", "1"], ["B", error]
    (tmp_path / "log.csv").write_text("\n".join(map(",".join, rows)))
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{(cell * 2).format(*row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "log.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="Log">{body}</table:table>')
    for path in workbook(tmp_path / "log.xlsx", *rows), tmp_path / "log.csv", tmp_path / "log.ods":
        with pytest.raises(ValueError, match=r"Row 3, column 'y'.*Mend the formula"):
            read_log(path, ARMS)


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize("decimal", [None, ",", "."])
def test_typed_numbers_have_no_decimal_mark(tmp_path, decimal):
    numbers = [Decimal("1.200"), Decimal("12.500")]
    agent = describing(
        dose=column("action", (1.2, 12.5, 1200)),
        x=column("context", shape=(2,)),
        y=column("outcome"),
    )
    path = parquet(tmp_path / "a.parquet", dose=numbers, x=[numbers] * 2, y=[numbers[0], None])
    log = read_log(path, agent, decimal=decimal)
    assert log.finished[["dose", "y"]].to_numpy().tolist() == [[1.2, 1.2]]
    assert log.pending["x"].item().tolist() == [1.2, 12.5]


def test_large_ids_keep_every_digit_or_are_refused(tmp_path):
    ids, rows = [2**62 + 1, 2**62 + 2, None], {"arm": ["A"] * 3, "y": [1, 2, 3]}
    found = read_log(parquet(tmp_path / "a.parquet", id=ids, **rows), ARMS).finished["id"]
    assert found.dropna().tolist() == ["4611686018427387905", "4611686018427387906"]
    book = workbook(tmp_path / "a.xlsx", ["id", "arm", "y"], [10**15 - 1, "A", 1], [None, "A", 2])
    assert read_log(book, ARMS).finished["id"].dropna().tolist() == ["9" * 15]
    for path in (
        parquet(tmp_path / "b.parquet", id=[1.0, 2.0**62, None], **rows),
        parquet(tmp_path / "c.parquet", id=pa.array([1, 2.0**25, None], pa.float32()), **rows),
        workbook(tmp_path / "b.xlsx", ["id", "arm", "y"], [1234567890123456, "A", 1]),
    ):
        with pytest.raises(ValueError, match=r"Row 2, column 'id'.*lost digits"):
            read_log(path, ARMS)


AGES = describing(age=column("context"))


def test_typed_columns_are_copied_as_they_were(tmp_path):
    columns = {
        "number": [2**62 + 1, None],
        "day": [date(2024, 3, 1), None],
        "paid": [Decimal("1.200"), Decimal("-3.500")],
        "age": [31.5, 1.125],
    }
    table = read_contexts(parquet(tmp_path / "a.parquet", **columns), AGES)
    assert written(table, copied=list(columns)[:3], separator=";", decimal=",").split() == [
        "number;day;paid;age",
        "4611686018427387905;2024-03-01;1,200;31,5",
        ";;-3,500;1,1250",
    ]
    rows = ["code", "day", "age"], [7, date(2024, 3, 1), 1], [2.5, None, 1]
    table = read_contexts(workbook(tmp_path / "a.xlsx", *rows), AGES).drop(columns="age")
    assert written(table, copied=list(table)) == "code,day\n7,2024-03-01\n2.5,\n"


def test_copied_text_in_a_presumed_encoding_is_shown(tmp_path):
    (path := tmp_path / "people.csv").write_bytes("name,age\nDvořák,30\n".encode("cp1250"))
    with pytest.warns(UserWarning, match="read as Windows-1252, which gives 'Dvoøák'.*--encoding"):
        read_contexts(path, AGES)
    assert read_contexts(path, AGES, encoding="cp1250")["name"].tolist() == ["Dvořák"]


def test_contexts_lose_no_column_and_no_row(tmp_path):
    (path := tmp_path / "people.csv").write_text("note,age,note\na,30,b\n")
    with pytest.raises(ValueError, match="Columns 1 and 3 are each called 'note'"):
        read_contexts(path, AGES)
    path.write_text('name,town\nAnn,"Ayr\nBo,Ely"\n')
    with pytest.raises(ValueError, match="Row 2, column 'town': a quote opens"):
        read_contexts(path, ARMS)
