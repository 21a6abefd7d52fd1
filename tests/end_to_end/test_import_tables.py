"""What in a table is no example, no value or no column, and how results lead back to its rows."""

import csv
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, train

NAN = np.nan


def imported(text, *flags, name="t"):
    Path(f"{name}.csv").write_text(text)
    Path(f"{name}.h5").unlink(missing_ok=True)
    lockstep("import", "csv", f"{name}.csv", f"--to={name}.h5:/t", *flags)
    with h5py.File(f"{name}.h5") as file:
        return file["t"][()], {key: list(value) for key, value in file["t"].attrs.items()}


def refused(text, *flags):
    Path("bad.csv").write_text(text)
    return failure("import", "csv", "bad.csv", "--to=bad.h5:/t", *flags)


@pytest.mark.parametrize("flag", ["--drop-missing", "--fill=previous"])
@pytest.mark.parametrize("word", ["None", "none", "Na"])
def test_none_is_a_class_among_words_and_missing_among_numbers(word, flag):
    values, attrs = imported(f"n,kind\n1,{word}\n{word},Low\n3,Low\n4,{word}\n", flag)
    want = [[1, 1], [1, 0], [3, 0], [4, 1]]
    assert values.tolist() == (want if "fill" in flag else want[:1] + want[2:])
    assert attrs["classes of kind"] == ["Low", word]


def test_a_column_of_nothing_but_none():
    text = "n,kind\n1,None\n2,None\n"
    assert imported(text)[1]["classes of kind"] == ["None"]
    assert imported(text, "--fill=kind=2.5")[0].tolist() == [[1, 2.5], [2, 2.5]]


def test_further_marks_of_missing_values():
    text = "n,kind\n1,None\n-999.0,a\n-,a\n4,b\n"
    values, _ = imported(text, "--missing=None", "--missing=-999", "--missing=-")
    np.testing.assert_array_equal(values, [[1, NAN], [NAN, 0], [NAN, 0], [4, 1]])


def test_na_among_codes_is_in_doubt():
    text = "n,country\n1,DE\n2,NA\n3,ZA\n"
    assert ":3: column 2 ('country') holds 'NA', which could be" in refused(text, "--drop-missing")
    assert imported(text, "--drop-missing", "--label=country")[0][:, 0].tolist() == [1, 2, 3]
    assert imported(text, "--drop-missing", "--missing=NA")[0][:, 0].tolist() == [1, 3]


@pytest.mark.parametrize("text", ['x\n1\n""\n3\n', "x\n1\n\n3\n", 'x\r\r\n1\r\r\n""\r\r\n3\r\r\n'])
def test_an_empty_line_in_one_column_is_a_missing_value(text):
    np.testing.assert_array_equal(imported(text)[0], [[1], [NAN], [3]])


HEAD, ROWS = "region,units,price\n", "north,10,1.5\nsouth,20,2.5\neast,31,2\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (HEAD + ROWS + "Total,61,6\n", []),
        (HEAD + ROWS + ",,\nGRAND TOTAL:,61,\n\n", []),
        (HEAD + ROWS + "Summe,61,2\n", ["--column=units"]),
        (HEAD + ROWS + "Total of regions,61,6\n", []),
        ("id,units\n1,10\n2,20\n3,31\nTotal,61\n", []),
    ],
)
def test_a_labeled_sum_at_the_end_is_no_example(text, flags):
    values, attrs = imported(text, *flags)
    assert values[:, attrs["columns"].index("units")].tolist() == [10, 20, 31]
    assert len(attrs.get("classes of region", "abc")) == 3


@pytest.mark.parametrize(
    ("rows", "line", "copies"),
    [
        (ROWS + ",61,6\n", 5, 1),
        (ROWS + "Yhteensä,61,2\n", 5, 1),
        (ROWS + "Average,20.3,2\n", 5, 1),
        (ROWS + "Total,61,6\nMax,31,2.5\n", 6, 1),
        ("World,61,6\n" + ROWS, 2, 1),
        (("Total,61,6\n" + ROWS) * 2, 2, 2),
        ((ROWS + "Coast total,61,6\n") * 2 + "Total,122,12\n", 5, 2),
    ],
)
def test_other_totals_are_in_doubt(rows, line, copies):
    assert f"bad.csv:{line}: this row could be an example, or the totals" in refused(HEAD + rows)
    assert imported(HEAD + rows, "--totals=skip")[0][:, 1].tolist() == [10, 20, 31] * copies
    assert len(imported(HEAD + rows, "--totals=keep")[0]) == rows.count("\n")


def test_total_can_be_a_class():
    rng = np.random.default_rng(0)
    kinds = [*rng.choice(["annular", "partial", "total"], 300), "total"]
    eclipses = "".join(f"{kind},{rng.integers(1, 8)}\n" for kind in kinds)
    assert len(imported("kind,minutes\n" + eclipses)[0]) == 301
    assert len(imported("firm,sales\nBP,5\nShell,7\nTotal,6\nEni,2\n")[0]) == 4
    assert len(imported("film,year\nUp,2009\nHeat,1995\nTotal Recall,1990\n")[0]) == 3


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ('"depth" "flow"\n"1" 7.5 0\n"2" 8.5 1\n', []),
        ('"depth"\t"flow"\n"lake a"\t7.5\t0\n"lake b"\t8.5\t1\n', []),
        ('"depth";"flow"\n"17";7,5;0\n"4";8,5;1\n', []),
        ("depth flow\n1 7.5 0\n2 8.5 1\n", ["--header=1"]),
        ("depth\tflow\nTP53\t7.5\t0\nEGFR\t8.5\t1\n", ["--header=1"]),
    ],
)
def test_the_row_names_of_r_are_no_column(text, flags):
    values, attrs = imported(text, *flags)
    assert "row_names=true" in attrs.pop("import options")
    assert (values.tolist(), attrs) == ([[7.5, 0], [8.5, 1]], {"columns": ["depth", "flow"]})
    if flags:
        assert "as in R, give --header 1" in refused(text)


def test_a_title_of_as_many_words_is_no_header_of_r():
    assert imported("My data\n0.5 1 2\n1.5 3 4\n")[0].tolist() == [[0.5, 1, 2], [1.5, 3, 4]]


RNG = np.random.default_rng(1)


def table(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ([900, 902, 905], RNG.random((1, 3))),
        (np.geomspace(4000, 400, 9).round(2), RNG.integers(0, 5000, (30, 9))),
        ([2019, 2020, 2021], RNG.integers(0, 5000, (30, 3))),
        ([0.25, 0.5, 0.75, 1], RNG.random((30, 4))),
        ([10384, 10147, 10865], RNG.integers(0, 30, (30, 3))),
        ([450.5, 632.8], np.sort(RNG.random((30, 2)))),
        (['"7"', '"3"'], RNG.integers(0, 9, (30, 2))),
    ],
)
def test_a_header_of_numbers_is_in_doubt(header, rows):
    text = table([header, *rows])
    assert "bad.csv:1: this line could be data, or a header" in refused(text)
    assert imported(text, "--header=1")[0].tolist() == rows.tolist()


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(1, 41).reshape(5, 8),
        np.sort(RNG.random((30, 12))),
        np.r_[[[0, 0, 0]], 5 + RNG.random((30, 3))],
        np.r_[[[1, 2, 4]], RNG.integers(0, 9, (30, 3))],
    ],
)
def test_a_first_row_like_the_others_is_data(rows):
    assert imported(table(rows))[0].tolist() == rows.tolist()


def test_every_number_is_rounded_as_by_python():
    cells = [[f"{x:.{n}f}" for n in range(4, 20)] for x in RNG.normal(0, 30, 300)]
    got, _ = imported(table(cells), "--header=none")
    assert got.tolist() == [list(map(float, row)) for row in cells]


def test_many_columns_of_one_name():
    """A search through the earlier names would take hours."""
    _, attrs = imported(table([["x"] * 50_000, [1] * 50_000]))
    assert attrs["columns"] == ["x"] + [f"x.{i}" for i in range(1, 50_000)]


def test_results_name_the_rows_that_they_are_for():
    """x is the number of its row, counted through both files."""
    imported("x,y\n0,\n1,1\n,\n3,1\n4,NA\n5,\n6,1\nTotal,3\n", "--drop-missing", name="a")
    imported("x,y\n8,1\n9,\n10,1\n", "--drop-missing", name="b")
    imported("x,y\n0,1\n1,1\n", name="whole")
    Path("job.yaml").write_text(
        "data: {train: {x: {source: [a.h5:/t, b.h5:/t], columns: [x]}}}\n"
        "layers: [{name: seen, type: identity}, scale]\n"
        "losses: [mean]\ntrain: {batch_size: 2, steps: 1, optimizer: sgd}\n"
    )
    train("run")
    predict = ["predict", "run/latest.h5", "--layer=seen", "--output"]
    lockstep(*predict, "o.csv", "--data=x=whole.h5:/t")
    assert Path("o.csv").read_text().startswith("index,output")
    part = "--data=x={source: [a.h5:/t, b.h5:/t], columns: [x], rows: '1:'}"
    lockstep(*predict, "o.csv", part)
    lockstep(*predict, "o.h5", part, ranks=2)
    lines = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert [(line["row"], line["seen"]) for line in lines] == [
        (x, x) for x in ["3", "6", "8", "10"]
    ]
    assert read_hdf5("o.h5")["row"].tolist() == [3, 6, 8, 10]


def test_windows_do_not_span_dropped_rows():
    imported("x,y\n0,\n1,1\n2,1\n3,1\n4,\n5,1\n6,1\n7,\n", "--drop-missing")
    Path("job.yaml").write_text(
        "data: {train: {x: {source: t.h5:/t, window: 2}}}\nlayers: [scale]\n"
        "losses: [mean]\ntrain: {batch_size: 2, steps: 1, optimizer: sgd}\n"
    )
    assert "left out rows before its row 3, so windows" in failure("train", "job.yaml")
    for i, setting in enumerate(["rows=':3'", "rows='3:'", "ignore=gaps"]):
        train(f"run{i}", f"--set=data.train.x.{setting}")
