"""The files that predict and eval --per-example write, and those that they leave alone."""

import csv
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    examples,
    failure,
    finished,
    launched,
    lockstep,
    only_error,
    read_hdf5,
    sets,
    snapshot,
    train,
    wait_until,
    write_hdf5,
    write_job,
)

CHECKPOINT = "run/latest.h5"
NAMES = ["ant", 'a "b", c', "é"]
NAMED = f"data.train.y={{source: 'train.h5:/y', classes: {NAMES}}}"
WRITERS = [["predict", CHECKPOINT, "--output"], ["eval", CHECKPOINT, "--per-example"]]


def read_csv(path):
    with Path(path).open(newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def predictions(*words, **options):
    for name in ("o.h5", "o.csv"):
        done = lockstep("predict", CHECKPOINT, "--output", name, *words, **options)
    return read_hdf5("o.h5"), read_csv("o.csv"), done.stderr


def test_a_metric_that_runs_a_batch_twice_writes_it_once():
    write_job(losses=[{"type": "mse", "target": 0}], metrics=[{"type": "r2", "target": "head"}])
    train("run")
    lockstep("eval", CHECKPOINT, "--per-example=each.csv")
    assert read_csv("each.csv")["index"] == [str(i) for i in range(11)]


@pytest.mark.parametrize(("dtype", "ranks"), [("f32", None), ("f64", 3)])
@pytest.mark.parametrize("ending", ["identity", "softmax"])
def test_csv_has_the_class_its_probability_and_every_bit(dtype, ranks, ending):
    write_job(train={"dtype": dtype})
    train("run", *sets(NAMED, f"layers.+={ending}", "losses.0.input=head"))
    arrays, table, said = predictions("--layer=head", ranks=ranks)
    columns = [*NAMES, "head_0", "head_1", "head_2"]
    assert list(table) == ["index", "class", "probability", *columns]
    values = np.array([table[name] for name in columns], arrays["head"].dtype).T
    np.testing.assert_array_equal(values, np.c_[arrays["output"], arrays["head"]])
    assert table["index"] == [str(i) for i in range(11)]
    odds = np.exp(arrays["head"].astype(float))
    assert table["class"] == [NAMES[i] for i in odds.argmax(axis=1)]
    want = odds.max(axis=1) / odds.sum(axis=1)
    assert np.float64(table["probability"]) == pytest.approx(want, rel=1e-6)
    with h5py.File("o.h5") as file:
        assert list(file["output"].attrs["classes"]) == NAMES
    assert "NaN" not in said


def test_one_logit_decides_between_two_classes():
    x = examples(29)["x"]
    write_job({"x": x, "y": x[:, 0] > 0})
    train("run", *sets("layers.1.units=1", "losses.0.type=binary_cross_entropy"))
    arrays, table, _ = predictions()
    logit = arrays["output"][:, 0]
    assert table["class"] == [str(int(z > 0)) for z in logit]
    assert np.float64(table["probability"]) == pytest.approx(1 / (1 + np.exp(-abs(logit))))


@pytest.mark.parametrize(
    ("loss", "target"), [("mse", (3,)), ("binary_cross_entropy", (3,)), ("cross_entropy", (2,))]
)
def test_other_models_have_no_class(loss, target):
    x = examples(9, shape=(2, 5) if loss == "cross_entropy" else (5,))["x"]
    write_job({"x": x, "y": np.ones((9, *target))}, metrics=None)
    train("run", *sets(f"losses.0.type={loss}"))
    assert list(predictions()[1])[:2] == ["index", "y_0" if loss == "mse" else "output_0"]


def test_losses_as_csv():
    write_job()
    train("run")
    for name in ("o.h5", "o.CSV"):
        lockstep("eval", CHECKPOINT, "--per-example", name)
    got = {name: np.float64(cells).tolist() for name, cells in read_csv("o.CSV").items()}
    assert got == {name: array.tolist() for name, array in read_hdf5("o.h5").items()}


def test_incomplete_rows_are_pointed_out():
    write_job()
    train("run")
    x = examples(20)["x"]
    x[[13, 17], 1] = np.nan
    write_hdf5("new.h5", {"x": x})
    _, table, said = predictions("--data=x=new.h5:/x", ranks=2)
    assert said.count("2 of the 20 results are NaN, the first at index 13") == 1
    assert [i for i, name in enumerate(table["class"]) if not name] == [13, 17]


@pytest.mark.parametrize("words", WRITERS, ids=lambda words: words[0])
def test_only_earlier_results_are_replaced(words):
    write_job()
    train("run")
    write_hdf5("mine.h5", {"output": [1], "loss": [1], "index": [0]})
    Path("mine.csv").write_text("index,class,probability\n0,cat,1\n")
    Path("other.h5").write_bytes(Path(CHECKPOINT).read_bytes())
    before = snapshot(".")
    for name in ("mine.h5", "mine.csv", "other.h5"):
        assert f"{name} exists, and is not" in failure(*words, name)
    assert "write o.h5 without ':/pred'" in failure(*words, "o.h5:/pred")
    assert snapshot(".") == before
    for name in ("o.h5", "o.csv") * 2:
        lockstep(*words, name)


@pytest.mark.parametrize(
    ("words", "name", "number"),
    [(WRITERS[0], "o.csv", signal.SIGINT), (WRITERS[1], "o.h5", signal.SIGTERM)],
)
def test_a_signal_leaves_no_draft(words, name, number):
    write_job()
    train("run")
    with h5py.File("validation.h5", "w") as file:
        file.create_dataset("x", (10**10, 5), "f4", chunks=(4096, 5), fillvalue=0)
        file.create_dataset("y", (10**10,), "u1", chunks=(4096,), fillvalue=0)
    with launched(*words, name) as process:
        wait_until(lambda: process.poll() is not None or list(Path().glob("*draft")))
        process.send_signal(number)
        assert "nothing was written" in only_error(finished(process, 1))
    assert not list(Path().glob("o.*"))


def test_paths_are_relative_to_the_folder_of_rank_0():
    write_job()
    train("run")
    Path("elsewhere").mkdir()
    write_hdf5("elsewhere/train.h5", examples(29, seed=5))
    want = predictions("--data=x=train.h5:/x")[0]["output"]
    got = predictions("--data=x=train.h5:/x", ranks=2, each="[ $rank = 0 ] || cd elsewhere")
    np.testing.assert_allclose(got[0]["output"], want, rtol=1e-9)


def test_names_are_no_formulas():
    write_job(train={"epochs": 30})
    train("run", *sets("data.train.y={source: 'train.h5:/y', classes: ['=1+1', '+ve', '-1']}"))
    assert set(predictions("--data", "x=train.h5:/x")[1]["class"]) == {"'=1+1", "'+ve", "-1"}


def test_nothing_is_imported_into_results():
    write_job()
    train("run")
    predictions()
    np.save("mine.npy", np.arange(3))
    assert "holds results" in failure("import", "npy", "mine.npy", "--to", "o.h5:/mine")


@pytest.mark.parametrize("words", [[], ["--per-example", "each.h5"]])
def test_eval_names_the_row_that_spoils_a_score(words):
    write_job()
    train("run")
    data = examples(20)
    data["x"][13, 1] = np.nan
    write_hdf5("new.h5", data)
    said = failure("eval", CHECKPOINT, "--data=x=new.h5:/x", "--data=y=new.h5:/y", *words, ranks=2)
    assert "the loss is not finite, because new.h5:/x: row 13" in said.replace(f"{Path.cwd()}/", "")
    assert not Path("each.h5").exists()
