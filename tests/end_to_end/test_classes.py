"""Each import numbers its classes anew, and a job goes by their names."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import evaluate, failure, lockstep, read_hdf5, sets, train, write_hdf5, write_job
from sources import assert_reads

ROWS = ["1.5,red,ant", "2.5,blue,bee", "3.5,red,cat", "4.5,green,cat", "0.5,red,cat"]
CHECKPOINT = "run/latest.h5"


def table(name, rows, *flags, header="size,hue,kind"):
    Path(f"{name}.csv").write_text("\n".join([header, *rows]))
    Path(f"{name}.h5").unlink(missing_ok=True)
    lockstep("import", "csv", f"{name}.csv", "--to", f"{name}.h5:/t", *flags)


def fields(name, **keys):
    source = {"source": f"{name}.h5:/t"} | keys
    x = {"columns": ["size", "hue"], "ordinal": True}
    return {"x": source | x, "y": source | {"columns": "kind"}}


def data(name):
    return [f"--data={field}={name}.h5:/t" for field in "xy"]


@pytest.fixture
def trained():
    table("all", ROWS)
    table("last", ROWS[2:])
    write_job(metrics=["accuracy", "confusion"])
    job = yaml.safe_load(Path("job.yaml").read_text())
    job["data"] = {"train": fields("all"), "validation": fields("last")}
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    train("run")
    return evaluate(CHECKPOINT, *(f"--data={f}={s}" for f, s in fields("all", rows="2:").items()))


@pytest.mark.parametrize("ranks", [None, 2])
def test_validation_and_new_data_take_the_numbers_of_training(trained, ranks):
    assert np.sum(trained["confusion"], axis=1).tolist() == [0, 0, 3]
    Path("all.h5").unlink()
    spelt_out = [f"--data={field}={source}" for field, source in fields("last").items()]
    for words in ([], data("last"), spelt_out):
        got = evaluate(CHECKPOINT, *words, ranks=ranks)
        assert got["loss"] == pytest.approx(trained["loss"], rel=1e-12)
        assert got["confusion"] == trained["confusion"]


def test_the_checkpoint_alone_names_the_classes(trained):
    Path("all.h5").unlink()
    stored = yaml.safe_load(read_hdf5(CHECKPOINT)["job"])["data"]["train"]
    assert stored["x"]["classes"] == {"hue": ["blue", "green", "red"]}
    assert stored["y"]["classes"] == ["ant", "bee", "cat"]
    for command in ("eval", "summary"):
        assert "\n2 cat " in lockstep(command, CHECKPOINT).stdout


@pytest.mark.parametrize("cache", [0, 10**6])
def test_a_class_that_the_job_does_not_know(trained, cache):
    table("last", ["1,red,cat", "2,pink,cat"])
    words = ["train", "job.yaml", *sets(f"distributed.cache={cache}")]
    assert "row 1 holds the class 'pink', but the job knows only blue, green, red" in failure(
        *words
    )
    lockstep(*words, "--out=fewer", *sets(f"data.validation={fields('last', rows=':1')}"))
    lockstep(*words, "--out=more", *sets("data.train.x.classes={hue: [red, pink, green, blue]}"))


def test_a_column_that_has_become_words(trained):
    table("last", ["big,red,cat", "big,red,cat"])
    assert "has classes in its column 'size', but" in failure("eval", CHECKPOINT)


def test_a_run_continues_only_with_its_numbers(trained):
    train("run", *sets("train.epochs=4"))
    table("all", [row.replace("ant", "dog") for row in ROWS])
    assert "'classes' differs from the run" in failure("train", "job.yaml", "--out=run")


def test_shards_share_one_numbering():
    table("a", ROWS[2:])
    table("b", ROWS[:2])
    both = {"source": ["a.h5:/t", "b.h5:/t"], "columns": "1:", "ordinal": True}
    given = both | {"columns": "kind", "classes": ["bee", "ant", "cat"], "subtract": 1}
    want = np.array([[1, 0], [0, 0], [1, 0], [1, 1], [2, 2]])
    assert_reads({"x": (both, want), "y": (given, np.c_[[1, 1, 1, 0, -1]])})


def test_numbers_outgrow_the_type_of_their_file():
    write_hdf5("labels.h5", {"y": np.uint8([1, 0, 255])})
    with h5py.File("labels.h5", "a") as file:
        file["y"].attrs["classes"] = [b"c299", b"c\xff"]
    names = [f"c{i}" for i in range(300)] + ["c\\xff"]
    source = {"source": "labels.h5:/y", "classes": names, "ordinal": True}
    assert_reads({"y": (source, np.array([300, 299, 255]))})


def test_classes_that_look_like_numbers(trained):
    rows = ["1.5,red,1", "2.5,red,2", "3.5,red,2"]
    table("all", rows, "--label=kind")
    table("last", rows)
    assert "import it with --label 'kind'" in failure("train", "job.yaml")


@pytest.mark.parametrize("classes", ["cat", "[]", "[[cat]]", "{kind: cat}"])
def test_bad_lists(trained, classes):
    message = failure("train", "job.yaml", *sets(f"data.train.y.classes={classes}"))
    assert "'classes' must be a list of names" in message


@pytest.mark.parametrize("flag", ["--init", "--resume"])
def test_weights_keep_their_numbers_on_other_data(trained, flag):
    table("all", [*ROWS[1:], "1.5,red,dog"])
    usual = [flag, CHECKPOINT, *sets("data.validation=null")]
    for step in (4, 5):  # the second launch continues the first
        train("moved", *usual, *sets("train.epochs=9"), "--stop-at-step", step)
        stored = yaml.safe_load(read_hdf5("moved/latest.h5")["job"])["data"]["train"]
        assert stored["y"]["classes"] == ["dog", "bee", "cat"]
    listed = sets("data.train.y.classes=[bee, cat, dog]")
    message = failure("train", "job.yaml", "--out=listed", *usual, *listed)
    assert "field 'y' gives the class 'bee' another number than run/latest.h5 did" in message


def test_a_class_may_look_like_a_source():
    write_job()
    names = ["http://a", "b.h5:/b", "c"]
    train("run", *sets(f"data.train.y={{source: 'train.h5:/y', classes: {names}}}"))
    job = yaml.safe_load(read_hdf5(CHECKPOINT)["job"])
    assert job["data"]["train"]["y"]["classes"] == names


def write_job_on(source, **keys):
    write_job(**keys)
    job = yaml.safe_load(Path("job.yaml").read_text())
    columns = {"x": "size", "y": "kind"}
    job["data"] = {"train": {f: {"source": source, "columns": c} for f, c in columns.items()}}
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))


def test_names_are_not_taken_for_plain_numbers():
    table("plain", ["1,red,0", "2,red,1", "3,red,2"])
    table("named", ["2,red,1", "3,red,2"], "--label=kind")
    write_job_on("plain.h5:/t")
    train("run")
    message = failure("eval", CHECKPOINT, *data("named"))
    assert "classes such as '1', but the training data has only numbers" in message
    listed = "--data=y={source: 'named.h5:/t', columns: kind, classes: [0, 1, 2]}"
    plain = [
        f"--data={f}={{source: 'plain.h5:/t', columns: {c}, rows: '1:'}}"
        for f, c in (("x", "size"), ("y", "kind"))
    ]
    assert evaluate(CHECKPOINT, data("named")[0], listed) == evaluate(CHECKPOINT, *plain)

    write_job_on(["named.h5:/t", "plain.h5:/t"])
    assert "some of its shards have only numbers" in failure("train", "job.yaml")


def test_true_as_a_number_is_not_taken_for_a_class():
    table("all", ["1,red,False", "2,red,Maybe", "3,red,True"], "--label=kind")
    table("flags", ["1,red,False", "3,red,True"])
    write_job_on("all.h5:/t")
    train("run")
    assert "such as 'True'; import it with --label" in failure("eval", CHECKPOINT, *data("flags"))


def test_other_data_cannot_have_a_list_of_its_own(trained):
    other = sets("data.validation.y.classes=[cat, bee, ant]")
    assert "other `classes` than it does for training" in failure("train", "job.yaml", *other)


def test_names_of_columns_leave_one_hot_rows_alone():
    x = np.eye(3)
    write_job({"x": x, "y": x}, losses=[{"type": "mse", "target": "y"}], metrics=[])
    train("unnamed")
    for name, classes in (("train", "abc"), ("validation", "cba")):
        with h5py.File(f"{name}.h5", "r+") as file:
            file["y"].attrs["classes"] = list(classes)
    train("run")
    assert evaluate(CHECKPOINT) == evaluate("unnamed/latest.h5")


def test_a_head_of_another_width_is_not_named():
    table("all", ROWS)
    write_job_on("all.h5:/t", layers=[{"type": "dense", "units": 4}])
    train("run")
    lockstep("predict", CHECKPOINT, data("all")[0], "--output", "out.h5")
    with h5py.File("out.h5") as file:
        assert "classes" not in file["output"].attrs


@pytest.mark.repeat
def test_more_names_than_a_checkpoint_could_hold_are_refused():
    rows = (",".join([f"n{i}"] * 17) for i in range(60_000))
    table("all", rows, header=",".join(f"{letter}_" for letter in "abcdefghijklmnopq"))
    write_job(losses=["mean"], metrics=[])
    words = sets("data={train: {x: 'all.h5:/t'}}")
    assert "with the names of its classes" in failure("train", "job.yaml", *words)


def test_a_head_on_an_autoencoder_is_the_classifier():
    layers = [{"type": "dense", "units": 4, "name": "copy"}, {"type": "dense", "units": 3}]
    losses = [
        {"type": "binary_cross_entropy", "input": "copy", "target": "x"},
        {"type": "cross_entropy", "target": "y"},
    ]
    write_job({"x": np.eye(4), "y": [0, 1, 2, 0]}, layers=layers, losses=losses, metrics=[])
    train("run", *sets("data.train.y={source: 'train.h5:/y', classes: [ant, bee, cat]}"))
    lockstep("predict", CHECKPOINT, "--output", "out.csv", "--data", "x=train.h5:/x")
    assert any(name in Path("out.csv").read_text() for name in ("ant", "bee", "cat"))
