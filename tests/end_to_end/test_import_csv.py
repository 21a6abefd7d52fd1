"""CSV as people save it reads like a clean file, or is refused with its line and column."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, snapshot
from sources import assert_reads

CLEAN = 'größe,n,kind,wild\n5.5,3,cat,True\n-1E-3,1200,"a ""b"", c",False\n7,0,cat,true\n'
VALUES = [[5.5, 3, 1, 1], [-0.001, 1200, 0, 0], [7, 0, 1, 1]]
GERMAN = 'größe;n;kind;wild\n5,5;3;cat;TRUE\n-0,001;1200;"a ""b"", c";FALSE\n7,0;0;cat;TRUE\n'


def words_for(*contents):
    for i, content in enumerate(contents):
        Path(f"{i}.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return ["import", "csv", *(f"{i}.csv" for i in range(len(contents)))]


def imported(*words, path="/t"):
    lockstep(*words, f"--to=out.h5:{path}")
    with h5py.File("out.h5") as file:
        attrs = {name: list(value) for name, value in file[path].attrs.items()}
        del attrs["import options"]  # test_tables.py checks what they do
        return file[path][()], attrs


SAVED = {
    "clean": [CLEAN],
    "excel": [("sep=,\n" + CLEAN).replace("\n", "\r\n").encode("utf-8-sig")],
    "unicode text": [GERMAN.replace(";", "\t").encode("utf-16"), "--encoding=UTF-16"],
    "old mac": [CLEAN.replace("\n", "\r")[:-1]],
    "gzip": [gzip.compress(CLEAN.encode())],
    "title and empty rows": [
        "Pets, all;;;\nYear;2024;;\n\n" + GERMAN.replace("\n7", "\n;;;\n \n7")
    ],
    "trailing delimiter": [GERMAN.replace("\n", ";\n")],
    "spaces": [CLEAN.replace(",3,cat,", " , 3,\u00a0cat , ").replace("-1E", "\u22121D")],
    "quoted comma": [CLEAN.replace("5.5", '"5,5"').replace("1200", "1 200")],
    "thousands": [GERMAN.replace("1200", "1.200"), "--decimal=,"],
    "windows-1252": [GERMAN.encode("cp1252"), "--encoding=windows-1252"],
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_to_save_a_table(way):
    content, *flags = SAVED[way]
    values, attrs = imported(*words_for(content), *flags)
    assert values.tolist() == VALUES
    assert attrs == {
        "columns": ["größe", "n", "kind", "wild"],
        "classes of kind": ['a "b", c', "cat"],
    }


@pytest.mark.parametrize(
    ("content", "values", "dtype", "names"),
    [
        ("1,2\n3,255\n", [[1, 2], [3, 255]], "u1", None),
        ("# a b\n1.5  2e0\n 3\t4 \n", [[1.5, 2], [3, 4]], "f8", ["a", "b"]),
        ("# \n1 2\n3 4\n", [[1, 2], [3, 4]], "u1", None),
        ("My title\nc 0\tc 1\n1\t2\n3\t4\n", [[1, 2], [3, 4]], "u1", ["c 0", "c 1"]),
        ("id\n9007199254740993\n-1\n", [[2**53 + 1], [-1]], "i8", ["id"]),
        (",a,a\n0,,NA\n1,2,inf\n", [[0, np.nan, np.nan], [1, 2, np.inf]], "f8", ["0", "a", "a.1"]),
        ("a;b\n1.234,5;1.000\n1,250;2\n", [[1234.5, 1000], [1.25, 2]], "f8", ["a", "b"]),
        ("1.5,cat\n2.125,dog\n3,cat\n", [[1.5, 0], [2.125, 1], [3, 0]], "f8", None),
    ],
)
def test_other_tables(content, values, dtype, names):
    got, attrs = imported(*words_for(content))
    np.testing.assert_array_equal(got, np.array(values, dtype), strict=True)
    assert attrs.get("columns") == names


def test_chosen_columns_of_several_files_reach_a_job_by_name():
    files = words_for("day,x,y\n2024-01-01,1.5,7\n2024-01-02,2,3\n", "y;x\n5;2,5\n7;3\n")
    _, attrs = imported(*files, "--column=y", "--column=x", "--label=y")
    assert attrs["classes of y"] == ["3", "5", "7"]
    x, y = ({"source": "out.h5:/t", "columns": [name], "ordinal": True} for name in "xy")
    assert_reads({"x": (x, np.c_[[1.5, 2, 2.5, 3]]), "y": (y, np.c_[[2, 0, 1, 2]])})
    later, _ = imported(*words_for("x,y\n1,7\n"), "--label=y", path="/test")
    assert later.tolist() == [[1, 2]]


def test_a_large_table():
    """Characters straddle the decoder's blocks, and the names exceed an old attribute's 64 KiB."""
    values = np.random.default_rng(0).integers(-999, 999, (25, 5000))
    rows = [[f"列{i}" for i in range(5000)], *values]
    text = "\r\n".join(",".join(map(str, row)) for row in rows)
    got, attrs = imported(*words_for(text.encode("utf-16")), "--encoding=UTF-16")
    np.testing.assert_array_equal(got, values)
    assert attrs["columns"] == rows[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3,x\n4,5\n", ":3: column 2 ('b') holds 'x', which is not a number"),
        ("a,b\n1,2%\n3,4%\n", ":2: column 2 ('b') holds '2%', which is not a plain number"),
        ("a,b\n1,cat\n3,Cat\n", ":3: column 2 ('b') holds 'Cat', which an earlier row has"),
        ("a;b\n1;2\n3;1,234\n", ":3: column 2 ('b') holds '1,234', whose ',' could mark"),
        ("a;b\n1;2\n3;1.234\n", ":3: column 2 ('b') holds '1.234', whose '.' could mark"),
        ("a,b\n0.5,9007199254740993\n", ":2: column 2 ('b') holds '9007199254740993', which a"),
        ('a,b\n1,"x\ny"\n2\n3,z\n', ":4: this row has 1 cell, but the others have 2"),
        ('a,b\n1,"x\n2,y\n', ":2: the quote that opens column 2 is never closed"),
        ("a,b\n1,x\n2,é\n".encode("cp1252"), ":3: column 2 is not text in UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), ":1: column 1 is not text in UTF-8; name the file's"),
        ("a,b\n1,2\n".encode("utf-16-le"), ":1: column 1 is not text in UTF-8; name the file's"),
        ("0,1,2\n0.5,3,4\n", ":1: this line could be data, or a header that numbers"),
        ("1,oops,3\n4,5,6\n7,8,9\n", ":1: this line could be a header with numbers"),
        ("name,2019\ncat,1\ndog,2\n", ":1: this line could be data, or a header with numbers"),
        (
            "a,b\n1,2,3\n4,5,6\n",
            ":1: this line could be a title, or a header that does not fit the rows; "
            "skip it with --header none, or give it their 3 cells",
        ),
        ("x\n1,5\n2,25\n", ":1: this line could be a title above two columns"),
        ("1,2\n3,4,5\n6,7,8\n", ":1: this line could be a title"),
        ("1\n3;4;5\n6;7;8\n", ":1: this row has 1 cell"),
        ("a,b\n", " has no rows of data"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_named(content, cause):
    words = words_for(content)
    before = snapshot(".")
    assert f"0.csv{cause}" in failure(*words, "--to=out.h5:/t")
    assert snapshot(".") == before


@pytest.mark.parametrize(
    ("content", "flag", "values"),
    [
        ("0,1,2\n0.5,3,4\n", "--header=1", [[0.5, 3, 4]]),
        ("0,1,2\n0.5,3,4\n", "--header=none", [[0, 1, 2], [0.5, 3, 4]]),
        ("a,b\n1,2,3\n4,5,6\n", "--header=none", [[1, 2, 3], [4, 5, 6]]),
        ("x\n1,5\n2,25\n", "--delimiter=;", [[1.5], [2.25]]),
        ("a;b\n3;1,234\n", "--decimal=.", [[3, 1234]]),
    ],
)
def test_a_flag_settles_a_doubt(content, flag, values):
    assert imported(*words_for(content), flag)[0].tolist() == values


GAPS = "n,kind\nNA,owl\n1,cat\n,dog\n3,NA\n4,\n5,cat\n"
NAN = np.nan


@pytest.mark.parametrize(
    ("flags", "n", "kind", "classes"),
    [
        ("", [NAN, 1, NAN, 3, 4, 5], [2, 0, 1, NAN, NAN, 0], "cat dog owl"),
        ("--label=kind", [NAN, 1, NAN, 3, 4, 5], [3, 1, 2, 0, NAN, 1], "NA cat dog owl"),
        ("--drop-missing", [1, 5], [0, 0], "cat"),
        ("--fill=kind=eel --drop-missing", [1, 3, 4, 5], [0, 1, 1, 0], "cat eel"),
        (
            "--fill=kind=cat --fill=-300",
            [-300, 1, -300, 3, 4, 5],
            [2, 0, 1, 0, 0, 0],
            "cat dog owl",
        ),
        ("--fill=previous", [NAN, 1, 1, 3, 4, 5], [2, 0, 1, 1, 1, 0], "cat dog owl"),
    ],
)
def test_missing_values(flags, n, kind, classes):
    values, attrs = imported(*words_for(GAPS), *flags.split())
    np.testing.assert_array_equal(values, np.c_[n, kind])
    assert (values.dtype == float) == (NAN in n)
    assert attrs["classes of kind"] == classes.split()


@pytest.mark.parametrize(
    ("content", "flag", "cause"),
    [
        (GAPS, "--fill=knid=eel", "did you mean 'kind'"),
        (GAPS, "--fill=n=NA", "counts as missing"),
        (GAPS, "--fill=n=mean", "holds 'mean', which is not a number"),
        ("a,b\n1,\n,2\n", "--drop-missing", "every row lacks a value"),
    ],
)
def test_what_cannot_be_completed(content, flag, cause):
    assert cause in failure(*words_for(content), flag, "--to=out.h5:/t")


def filled(text, *flags):
    Path("f.csv").write_text(text)
    Path("f.h5").unlink(missing_ok=True)
    lockstep("import", "csv", "f.csv", "--to", "f.h5:/t", *flags)
    return read_hdf5("f.h5")["t"].tolist()


def test_a_fill_has_a_decimal_point_whatever_the_file_has():
    text = "price;mass\n1.234;2\n12.500;\n"
    assert filled(text, "--decimal=,", "--fill=mass=2.125") == [[1234, 2], [12500, 2.125]]
    words = ["import", "csv", "f.csv", "--to", "g.h5:/t", "--fill=mass=2.5"]
    assert "could mark decimals or thousands" in failure(*words)


def test_a_series_that_is_filled_keeps_its_empty_rows():
    assert filled('level\n1\n""\n\n4\n\n', "--fill=previous") == [[1], [1], [1], [4]]
    assert filled("a,b\n\n1,2\n,\n5,6\n\n7,8\n,\n", "--fill=0") == [[1, 2], [0, 0], [5, 6], [7, 8]]
