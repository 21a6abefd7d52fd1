"""From a CSV file to predictions: the columns that an import keeps, and CSV files as --data."""

import csv
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    evaluate,
    failure,
    finished,
    launched,
    lockstep,
    only_error,
    parameters,
    read_hdf5,
    sets,
    snapshot,
    train,
    wait_until,
)

CHECKPOINT = "run/latest.h5"
IDS = ["007", 'a "b", c', "=1+1", "-x", "", "é", "1.50", "NA"]
HEADER = ["id", "day", "größe", "zone", "heating", "price"]
FLAGS = ["--id=id", "--skip=day", "--label=zone", "--fill=heating=unknown", "--missing=-1"]


def write_csv(path, header, rows, encoding="utf-8", **options):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **options).writerows([header, *rows] if header else rows)


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def import_csv(*words, to="flats.h5:/table"):
    return lockstep("import", "csv", *words, "--to", to).stderr


def flats(count=40):
    """Row 3 of every ten lacks its size."""
    return [
        [
            IDS[i] if i < len(IDS) else f"{i:04}",
            f"2024-01-{i % 28 + 1:02}",
            "-1" if i % 10 == 3 else f"{30 + i * 7 % 50},5",
            [10, 20, 30][i % 3],
            ["gas", "oil", "NA", "wood"][i % 4],
            1000 + i * 13 % 70,
        ]
        for i in range(count)
    ]


def write_job(fields, layers, loss, source="flats.h5:/table", **keys):
    data = {name: {"source": source, "columns": columns} | keys for name, columns in fields.items()}
    job = {
        "data": {"train": data, "validation": 0.3},
        "layers": layers,
        "losses": [loss],
        "train": {"batch_size": 8, "epochs": 1, "dtype": "f64", "optimizer": "adam"},
    }
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))


def write_prices(**keys):
    layers = [
        {"name": "zones", "type": "embedding", "input": "zone", "units": 2, "activation": "tanh"},
        {"name": "a", "type": "flatten"},
        {"type": "one_hot", "input": "heating"},
        {"name": "b", "type": "flatten"},
        {"type": "merge", "inputs": ["size", "a", "b"]},
        {"name": "head", "type": "dense", "units": 1},
    ]
    fields = {"size": "0:1", "zone": "zone", "heating": ["heating"], "y": "price"}
    write_job(fields, layers, {"type": "mse", "target": "y"}, **keys)


def train_on_flats():
    write_csv("flats.csv", HEADER, flats(), "latin-1", delimiter=";")
    import_csv("flats.csv", *FLAGS, "--encoding=latin1", "--drop-missing")
    write_prices()
    train("run")


def prices(rows):
    """What the model gives for rows of `flats`, from its parameters."""
    p = parameters("run")
    size = [[float(row[2].replace(",", "."))] for row in rows]
    zones = np.tanh(p["zones.weight"][[row[3] // 10 - 1 for row in rows]])
    heating = np.eye(4)[[["gas", "oil", "NA", "wood"].index(row[4]) for row in rows]]
    return np.c_[size, zones, heating] @ p["head.weight"][0] + p["head.bias"]


def predict(*words, **options):
    Path("o.csv").unlink(missing_ok=True)
    lockstep("predict", CHECKPOINT, "--output=o.csv", *words, **options)
    return read_csv("o.csv")


def test_columns_are_left_out_or_kept_as_ids():
    write_csv("a.csv", ["id", "day", "x"], [[name, "2024-01-31", 1.5] for name in IDS])
    write_csv("b.csv", ["x", "id"], [[2, "08"]])
    said = failure("import", "csv", "a.csv", "--skip=id", "--to=t.h5:/t")
    assert "--skip 'day'" in said
    assert "--id 'day'" in said
    import_csv("a.csv", "b.csv", "--id=0", "--skip=day", to="t.h5:/t")
    with h5py.File("t.h5") as file:
        assert file["t"][()].tolist() == [[1.5]] * 8 + [[2]]
        assert list(file["t"].attrs["ids"]) == [*IDS, "08"]
    assert "did you mean 'day'" in failure("import", "csv", "a.csv", "--skip=dya", "--to=t.h5:/u")
    assert "leave no column" in failure(
        "import", "csv", "b.csv", "--skip=x", "--id=id", "--to=u:/u"
    )


def test_ids_are_not_listed_as_classes():
    write_csv("a.csv", ["id", "day", "x"], [[f"f{i}", "2024-01-31", i % 7] for i in range(70000)])
    done = lockstep("import", "csv", "a.csv", "--to=t.h5:/t", status=2)
    assert done.stderr.splitlines() == [only_error(done)]
    import_csv("a.csv", "--skip=day", "--id=id", to="t.h5:/t")
    with h5py.File("t.h5") as file:
        assert file["t"].attrs["ids"][-1] == "f69999"
    write_csv("b.csv", ["id", "x"], [[f"f{i}", i % 7] for i in range(69)])
    said = import_csv("b.csv", to="t.h5:/u")
    assert "--id 'id'" in said
    assert "f0, f1, f10, ...\n" in said


def test_the_words_that_mean_missing():
    write_csv("a.csv", ["x", "unit"], [[1, "m"], ["None", "NA"], ["", "?"], [-9, "kg"], [5, "m"]])
    said = import_csv("a.csv", "--missing=-9", "--not-missing=NA")
    assert "'x' lacks 3 of its values ('None', empty cells, '-9')" in said
    assert "'unit' lacks 1 of its values ('?')" in said
    with h5py.File("flats.h5") as file:
        assert list(file["table"].attrs["classes of unit"]) == ["NA", "kg", "m"]
        np.testing.assert_array_equal(file["table"][:, 1], [2, 0, np.nan, 1, 2])
    said = import_csv("a.csv", "--drop-missing", "--fill=unit=g", "--replace")
    assert "2 of 5 rows, which lack a value ('None', empty cells)" in said


def test_an_import_is_replaced_whole_or_not_at_all():
    write_csv("a.csv", ["id", "kind", "x"], [["a", "old", 1], ["b", "older", 2]])
    write_csv("b.csv", ["kind", "x"], [["new", 3]])
    write_csv("bad.csv", ["kind", "x"], [["new", 3], ["new", "4%"], ["new", 5]])
    np.save("a.npy", [7, 8])
    import_csv("a.csv", "--id=id", to="t.h5:/group/t")
    with h5py.File("t.h5", "a") as file, h5py.File("other.h5", "w") as other:
        file["group/mine"] = other["t"] = [9]
        file["link"] = h5py.ExternalLink("other.h5", "/")
    before = snapshot(".")
    for words, message in [
        (["b.csv", "--to=t.h5:/group/t"], "has /group/t already; pass --replace"),
        (["bad.csv", "--to=t.h5:/group/t", "--replace"], "holds '4%'"),
        (["b.csv", "--to=t.h5:/group", "--replace"], "is not a dataset"),
        (["b.csv", "--to=t.h5:/link/t", "--replace"], "lies in another file"),
    ]:
        assert message in failure("import", "csv", *words)
    assert {f: v[0] for f, v in snapshot(".").items()} == {f: v[0] for f, v in before.items()}
    import_csv("b.csv", "--replace", to="t.h5:/group/t")
    with h5py.File("t.h5") as file:
        assert file["group/t"][()].tolist() == [[0, 3]]
        assert "ids" not in file["group/t"].attrs
    lockstep("import", "npy", "a.npy", "--to=t.h5:/group/t", "--replace")
    assert {k: v.tolist() for k, v in read_hdf5("t.h5", "group").items()} == {
        "t": [7, 8],
        "mine": [9],
    }


def test_replaced_images_keep_no_old_labels():
    image = pytest.importorskip("PIL.Image")
    for name in ("pets/cat/a.png", "pets/dog/b.png"):
        Path(name).parent.mkdir(parents=True)
        image.new("L", (2, 2)).save(name)
    lockstep("import", "images", "pets", "--to=t.h5:/pets")
    lockstep("import", "images", "pets/dog", "--to=t.h5:/pets", "--replace")
    assert {k: len(v) for k, v in read_hdf5("t.h5", "pets").items()} == {"images": 1, "files": 1}


def test_ids_follow_their_rows_through_shards_rows_and_hold_outs():
    rows = flats(60)
    for name, part in enumerate([rows[:25], rows[25:]]):
        write_csv("part.csv", HEADER, part, delimiter=";")
        import_csv("part.csv", *FLAGS, "--drop-missing", to=f"flats.h5:/{name}")
    write_prices(source="flats.h5:/*", rows="2:")
    train("run")
    table = predict(ranks=3)
    assert list(table) == ["index", "row", "id", "price"]
    chosen = [rows[int(row)] for row in table["row"]]
    assert table["id"] == [row[0] for row in chosen]
    assert np.float64(table["price"]) == pytest.approx(prices(chosen), rel=1e-12)
    lockstep("eval", CHECKPOINT, "--per-example=o.h5", ranks=2)
    assert [name.decode() for name in read_hdf5("o.h5")["id"]] == table["id"]
    assert predict("--data=flats.h5:/0")["id"] == [row[0] for row in rows[:25] if row[2] != "-1"]


def test_a_csv_file_is_read_as_the_training_data_was():
    train_on_flats()
    Path("flats.h5").unlink()
    Path("tmp").mkdir()
    Path("elsewhere").mkdir()
    env = {"TMPDIR": str(Path("tmp").resolve())}
    rows = flats(9)[1:]
    kept = [row for row in rows if row[2] != "-1"]
    new = [[row[4], "?", row[3], row[0], row[2]] for row in rows]
    write_csv("new.csv", ["heating", "note", "zone", "id", "größe"], new, "latin-1", delimiter=";")
    on_two_nodes = env | {"LOCKSTEP_DEBUG": "two_nodes"}
    for ranks, each in [(None, ""), (3, "[ $rank = 0 ] || cd elsewhere")]:
        table = predict("--data=new.csv", ranks=ranks, each=each, env=on_two_nodes)
        assert table["id"] == [row[0] for row in kept]
        assert table["row"] == list("0134567")
        assert np.float64(table["price"]) == pytest.approx(prices(kept), rel=1e-12)
    assert "new.csv has no column 'price'" in failure("eval", CHECKPOINT, "--data=new.csv", env=env)
    assert not list(Path("tmp").glob("lockstep*"))

    kept = [row for row in flats() if row[2] != "-1"]
    errors = prices(kept) - [row[5] for row in kept]
    assert evaluate(CHECKPOINT, "--data=flats.csv")["loss"] == pytest.approx(np.mean(errors**2))

    # Another delimiter, no ID, and a target that is missing, which must not drop the row.
    write_csv("one.csv", HEADER[2:], [[1.234, 30, "", ""]], "latin-1")
    want = prices([["", "", "1,234", 30, "NA"]])
    assert np.float64(predict("--data=one.csv")["price"]) == pytest.approx(want, rel=1e-12)
    write_csv("one.csv", HEADER[2:], [["1.234", 30, "", ""]], "latin-1", delimiter=";")
    want = prices([["", "", "1234", 30, "NA"]])
    assert np.float64(predict("--data=one.csv")["price"]) == pytest.approx(want, rel=1e-12)


def test_csv_files_that_do_not_fit():
    train_on_flats()
    Path("tmp").mkdir()
    env = {"TMPDIR": str(Path("tmp").resolve())}
    for text, message in [
        ("größe,zone,heating\n1,10,gas\n1,10,coal", "new.csv: row 1 holds the class 'coal', but"),
        ("größe,zone,heating\n1,10,1", "holds the class '1', but"),
        ("größe,zone,heating\n1,1,gas", "holds the class '1', but the job knows only 10, 20, 30"),
        ("größe,zone,heating\nbig,10,gas", "new.csv:2: column 1 ('größe') holds 'big', but"),
        ("größe,zone,heatng\n1,10,gas", "has no column 'heating'; did you mean 'heatng'?"),
        ("größe,zone,heating\n1,5,10,gas", "the header has a cell fewer than the rows"),
        ("1,10,gas", "has no header with the columns that the model takes"),
    ]:
        Path("new.csv").write_text(text, encoding="latin-1")
        assert message in failure(
            "predict", CHECKPOINT, "--data=new.csv", "--output=o.csv", env=env
        )
    predicts = ["predict", CHECKPOINT, "--output=flats.csv"]
    assert "cannot open gone.csv" in failure(*predicts, "--data=gone.csv", ranks=2, env=env)
    assert "would replace its data" in failure(*predicts, "--data=flats.csv", env=env)
    assert "only one --data may" in failure(*predicts, "--data=flats.csv", "--data=new.csv")
    assert not list(Path("tmp").glob("lockstep*"))


def test_a_signal_leaves_no_temporary_file():
    train_on_flats()
    Path("new.csv").write_text("größe;zone;heating;price\n" + "1;10;gas;1\n" * 10**6, "latin-1")
    with launched("eval", CHECKPOINT, "--data=new.csv", env={"TMPDIR": "."}) as process:
        wait_until(lambda: process.poll() is not None or list(Path().glob("lockstep-*")))
        process.send_signal(signal.SIGTERM)
        assert "nothing was written" in only_error(finished(process, 1))
    assert not list(Path().glob("lockstep-*"))


def test_a_table_without_a_header_goes_by_position():
    rows = [[f"n{i}", i % 2, i / 4, i % 5] for i in range(20)]
    write_csv("a.csv", None, rows)
    import_csv("a.csv", "--id=0", "--header=none")
    layers = [{"name": "head", "type": "dense", "units": 1}]
    write_job({"x": "1:", "y": 0}, layers, {"type": "mse", "target": "y"})
    train("run")
    write_csv("new.csv", None, [["z", "", 2.5, 3]])
    p = parameters("run")
    table = predict("--data=new.csv")
    assert table["0"] == ["z"]
    assert np.float64(table["y"]) == pytest.approx(p["head.weight"] @ [2.5, 3] + p["head.bias"])
    write_csv("new.csv", None, [["z", 2.5, 3]])
    assert "needs the 4" in failure("predict", CHECKPOINT, "--data=new.csv", "--output=p.csv")


def test_a_table_that_no_import_describes():
    x = np.random.default_rng(0).normal(size=(20, 4))
    with h5py.File("flats.h5", "w") as file:
        file["table"] = x
        file["table"].attrs["columns"] = ["a", "b", "index", "d"]
    layers = [{"name": "head", "type": "dense", "units": 2}]
    write_job({"x": "0:2", "y": "2:"}, layers, {"type": "mse", "target": "y"})
    train("run")
    write_csv("new.csv", ["b", "a"], [[1, 2]])
    p = parameters("run")
    table = predict("--data=x=new.csv")
    assert list(table) == ["index", "index.1", "d"]
    want = p["head.weight"] @ [2, 1] + p["head.bias"]
    assert np.float64(table["index.1"] + table["d"]) == pytest.approx(want)


def test_an_output_in_other_units_is_not_named_after_the_target():
    train_on_flats()
    train("scaled", *sets("losses.0.input=head", "layers.+={type: rescale, scale: 2}"))
    lockstep("predict", "scaled/latest.h5", "--output=o.csv")
    assert list(read_csv("o.csv"))[-1] == "output"


def test_the_size_of_a_category_must_be_known():
    train_on_flats()
    assert parameters("run")["zones.weight"].shape == (3, 2)
    summary = ["summary", "job.yaml"]
    assert "it needs 'vocabulary'" in failure(*summary, *sets("layers.0.input=size"))
    both = "data.train.zone.columns=[zone, heating]"
    assert "which would share its rows" in failure(*summary, *sets(both))
    said = lockstep(*summary, *sets("data.train.heating.columns=[zone, heating]")).stdout
    assert "one_hot [2, 4]" in " ".join(said.split())
