import csv
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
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
