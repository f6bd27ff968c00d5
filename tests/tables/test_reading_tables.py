"""Tables as people save them give the clean table, or a message that names the cause."""

import datetime
import gzip
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qvrc.data.table import Kind, Table, read_table
from qvrc.errors import QvrcError

CLEAN = "g,x,ok\nZoë,1.5,TRUE\nb,NA,FALSE\nb,-20,TRUE\n"
SAME = {
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Experiment 2, first run\n\n" + CLEAN,
    "padded title": "Experiment 2,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\nb", "\n\n,,\nb"),
    "padded cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "T and F": CLEAN.replace("TRUE", "T").replace("FALSE", "F"),
    "empty cell": CLEAN.replace("NA", ""),
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "decomposed accent": CLEAN.replace("ë", "e\u0308"),
    "write.csv": '"","g","x","ok"\n"1","Zoë",1.5,TRUE\n"2","b",NA,FALSE\n"3","b",-20,TRUE\n',
    "write.table": '"g" "x" "ok"\n"1" "Zoë" 1.5 TRUE\n"2" "b" NA FALSE\n"3" "b" -20 TRUE\n',
}


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding=None):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, encoding)

    return save


def levels(table, name):
    codes, labels = table.column(name).levels()
    return codes.tolist(), labels


def assert_clean(table):
    assert table.names == ["g", "x", "ok"]
    assert levels(table, "g") == ([0, 1, 1], ["Zoë", "b"])
    np.testing.assert_array_equal(table.column("x").numbers(), [1.5, np.nan, -20])
    assert table.column("ok").kind is Kind.LOGICAL
    assert table.column("ok").numbers().tolist() == [1, 0, 1]


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_clean_table(saved, form):
    assert_clean(saved(SAME[form]))


def test_gzip(saved):
    assert_clean(saved(gzip.compress(CLEAN.encode())))
    with pytest.raises(QvrcError, match="cannot read"):
        saved(gzip.compress(CLEAN.encode())[:-12])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_never_guessed(saved, encoding):
    assert_clean(saved(CLEAN.encode(encoding), encoding))
    with pytest.raises(QvrcError, match="not UTF-8.*--encoding"):
        saved(CLEAN.encode(encoding))


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table, dict])
def test_frames_give_the_clean_table(make):
    columns = {"g": ["Zoë", "b", "b"], "x": [1.5, None, -20.0], "ok": [True, False, True]}
    assert_clean(read_table(make(columns)))


def test_a_float_after_many_integers(saved):
    assert saved("x,y\n" + "1,2\n" * 5000 + "0.5,2\n").column("x").numbers()[-1] == 0.5


def test_labels_that_are_the_same_number_stay_apart(saved, caplog):
    table = saved("g,y\n007,1\n7,1\n10,1\n1.10,1\n1.1,1\n")
    assert levels(table, "g") == ([2, 3, 4, 1, 0], ["1.1", "1.10", "007", "7", "10"])
    assert "'007' and '7' are the same number" in caplog.text


@pytest.mark.parametrize("other", ["LOW", "low."])
def test_labels_that_look_alike_are_pointed_out(saved, caplog, other):
    assert len(levels(saved(f"g,y\nlow,1\n{other},2\n"), "g")[1]) == 2
    assert caplog.records[-1].levelno == logging.WARNING and repr(other) in caplog.text


def test_quoted_cells_keep_their_text(saved):
    table = saved('g,y\n"a, ""b""\nc",1\n5" pipe,2\n')
    assert levels(table, "g")[1] == ['5" pipe', 'a, "b"\nc']
    assert "(line 4)" in table.place([1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3\n4,5\n", "line 3 .* ragged"),
        ("x,y\n1,2\n3,4,5\n4,5\n", "line 3 .* ragged"),
        ("x,x\n1,2\n", "2 columns are named 'x'"),
        ("x,y\n1,2\nx,y\n3,4\n", "line 3 .* repeats the header"),
        ("g,x\na,1\nb,2\nTotal,3\n", "line 4 .* like a summary"),
        ('x,y\n1,"a\n2,b\n3,c\n', "line 2 .* opens a quote"),
        ("x,y\n1,2\n2,2\nslow,2\n", r"'slow' in row 3 \(line 4\).* not a number"),
        ("x,y\n1,2\nInf,2\n", "'Inf' in row 2 .* infinite"),
        ("x,y\n2020-01-02,1\n2020-03-04,2\n", "a date"),
        ("x,y\n12%,1\n15%,2\n", "not a plain number"),
        ("x;y\n1.234;1\n2.500;2\n", "thousands separator or a decimal mark"),
        ("X,y\n1,2\n", "no column 'x'; did you mean 'X'"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_faults_are_named(saved, text, message):
    with pytest.raises(QvrcError, match=message):
        saved(text).column("x").numbers()


def test_faults_in_unused_columns_do_not_matter(saved):
    assert saved("x,z,z,day\n1,Inf,a,2020-01-02\n2,?,b,soon\n").column("x").numbers().sum() == 3


@pytest.mark.parametrize("ordered", [False, True])
def test_parquet_factors_keep_their_order(tmp_path, ordered):
    dose = pd.Categorical(["high", "low", None, "high"], ["low", "none", "high"], ordered)
    pd.DataFrame({"dose": dose}, index=[9, 3, 4, 1]).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.names == ["dose"]
    assert levels(table, "dose") == ([1, 0, -1, 1], ["low", "high"])
    assert table.column("dose").ordered == ordered


def test_a_polars_enum_has_an_order_and_a_categorical_has_none(tmp_path):
    words = pl.Series(["z", "a"])
    frame = pl.DataFrame({"e": words.cast(pl.Enum(["z", "a"])), "c": words.cast(pl.Categorical)})
    frame.write_parquet(tmp_path / "t.parquet")
    for table in read_table(frame), read_table(tmp_path / "t.parquet"):
        assert (levels(table, "e")[1], levels(table, "c")[1]) == (["z", "a"], ["a", "z"])


def test_parquet_reads_only_the_columns_that_are_used(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"broken": np.arange(500.0), "x": np.ones(500)}), path)
    content = bytearray(path.read_bytes())
    content[4:200] = bytes(196)
    path.write_bytes(content)
    assert read_table(path).column("x").numbers().sum() == 500
    with pytest.raises(QvrcError, match="as Parquet"):
        read_table(path).column("broken")


def test_typed_dates_label_groups_and_are_no_numbers():
    table = read_table({"day": [datetime.date(2020, 2, 1), datetime.date(2020, 1, 1)]})
    assert levels(table, "day") == ([1, 0], ["2020-01-01", "2020-02-01"])
    with pytest.raises(QvrcError, match="a date"):
        table.column("day").numbers()


def test_standard_input(cli, tmp_path):
    pl.DataFrame({"g": ["a", "b", "a"]}).write_parquet(tmp_path / "t.parquet")
    for content in b"g\na\nb\na\n", (tmp_path / "t.parquet").read_bytes():
        result = cli("schema", "-", "--object", "g=G", stdin=content)
        assert result.stdout == "object G : FinSet 2\n"


def test_taken_rows_keep_their_places(saved):
    table = saved("x,y\n1,1\n\n2,1\n3,1\n").take([2, 1]).take([1])
    assert table.column("x").numbers().tolist() == [2]
    assert table.place([0]).startswith("row 2 (line 4)")


def test_stored_columns_come_back_the_same(saved):
    table = saved(CLEAN)
    assert_clean(Table.from_arrays(table.to_arrays(table.names)))
    padded = Table.from_arrays(saved("g,y\n007,1\n8,1\n").to_arrays(["g"]))
    assert levels(padded, "g")[1] == ["007", "8"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*',,;\t\n\n\r" .-#|1a', "NA", "T", "2,5", "x,y\n"]), max_size=25))
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        table = read_table(path)
        for name in table.names:
            assert len(table.column(name).levels()[0]) == table.n_rows
            table.column(name).numbers()
    except QvrcError as error:
        assert error.message
