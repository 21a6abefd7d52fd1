"""eval and predict agree with numpy, and count each example once on any number of ranks."""

from pathlib import Path

import numpy as np
import pytest

from harness import (
    DTYPES,
    assert_same_but_for_rounding,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    sets,
    snapshot,
    train,
    write_hdf5,
    write_job,
)

CHECKPOINT = "run/latest.h5"
X, Y = ["--data", "x=new.h5:/x"], ["--data", "y=new.h5:/y"]
# (examples, ranks), in batches of 8: a short last batch, uneven shares, and ranks with no example.
SPLITS = [(1, None), (19, None), (19, 3), (2, 4)]


@pytest.fixture(autouse=True)
def _trained():
    write_job()
    train("run")
    write_hdf5("new.h5", examples(19, seed=2))


def forward(path):
    p, x = parameters("run"), read_hdf5(path)["x"]
    hidden = np.tanh(x @ p["hidden.weight"].T + p["hidden.bias"])
    return {"hidden": hidden, "output": hidden @ p["head.weight"].T + p["head.bias"]}


def scores(path):
    logits, y = forward(path)["output"], read_hdf5(path)["y"]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(len(y)), y]
    accuracy = np.mean(logits.argmax(axis=1) == y)
    return {"examples": len(y), "loss": losses.mean(), "accuracy": accuracy}


def predict(*words, checkpoint=CHECKPOINT, **options):
    lockstep("predict", checkpoint, "--output", "output.h5", *words, **options)
    return read_hdf5("output.h5")


def test_eval_reads_the_validation_set_as_training_did():
    got = evaluate(CHECKPOINT)
    assert got == pytest.approx(scores("validation.h5"), rel=1e-12)
    for key in ("loss", "accuracy"):
        assert got[key] == logged("run", key, "validation")[-1]


def test_eval_prints_a_table():
    rows = map(str.split, lockstep("eval", CHECKPOINT).stdout.splitlines())
    table = {name: float(value) for name, value in rows}
    assert table == pytest.approx(scores("validation.h5"), rel=1e-5)


@pytest.mark.parametrize(("count", "ranks"), SPLITS)
def test_eval_of_other_data(count, ranks):
    write_hdf5("new.h5", examples(count, seed=2))
    assert evaluate(CHECKPOINT, *X, *Y, ranks=ranks) == pytest.approx(scores("new.h5"), rel=1e-12)


@pytest.mark.parametrize(("count", "ranks"), SPLITS)
def test_predict_writes_layers_and_indices_in_file_order(count, ranks):
    write_hdf5("new.h5", {"x": examples(count, seed=2)["x"]})
    got = predict(*X, "--layer", "hidden", ranks=ranks)
    assert_same_but_for_rounding(got, forward("new.h5") | {"index": np.arange(count)})


def test_predict_puts_micro_batches_back_in_order():
    train("pieces", "--init", CHECKPOINT, *sets("train.micro_batch_size=3"), "--stop-at-step", 0)
    got = predict(*X, checkpoint="pieces/latest.h5", ranks=2)
    want = {"output": forward("new.h5")["output"], "index": np.arange(19)}
    assert_same_but_for_rounding(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_predict_replaces_its_output_in_the_type_of_the_job(dtype):
    stored = np.float64 if dtype == "f64" else np.float32
    train(dtype, *sets(f"train.dtype={dtype}"))
    predict("--layer", "hidden")
    got = predict(checkpoint=f"{dtype}/latest.h5")
    assert {name: got[name].dtype for name in got} == {"output": stored, "index": np.int64}


def test_checkpoint_alone_is_enough():
    want = scores("new.h5")
    Path(CHECKPOINT).rename("model.h5")
    for name in ("job.yaml", "train.h5", "validation.h5"):
        Path(name).unlink()
    assert evaluate("model.h5", *X, *Y) == pytest.approx(want, rel=1e-12)


def test_only_eval_needs_the_classes():
    write_hdf5("validation.h5", {"x": examples(5)["x"]})
    assert predict()["output"].shape == (5, 3)
    assert "no dataset /y" in failure("eval", CHECKPOINT)


@pytest.mark.parametrize(
    "output",
    [CHECKPOINT, "run/checkpoints/step-00000012.h5", "new.h5", "run/../train.h5", "link.h5"],
)
def test_predict_refuses_to_overwrite_its_inputs(output):
    Path("link.h5").symlink_to("new.h5")
    before = snapshot(".")
    assert output in failure("predict", CHECKPOINT, *X, "--output", output)
    assert snapshot(".") == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["eval", CHECKPOINT, *X], "'y' is needed"),
        (["eval", CHECKPOINT, *X, *X, *Y], "twice"),
        (["eval", CHECKPOINT, *X, *Y, "--data", "z=new.h5:/x"], "no field 'z'"),
        (["eval", CHECKPOINT, *Y, "--data", "x=new.h5:/y"], "the model takes [5]"),
        (["eval", CHECKPOINT, *X, "--data", "y=train.h5:/y"], "29 examples"),
        (["eval", CHECKPOINT, "--data", "new.h5:/x"], "FIELD=SOURCE"),
        (["eval", "new.h5"], "new.h5 is not a Lockstep checkpoint"),
        (["eval", "job.yaml"], "job.yaml"),
        (["eval", "run"], "run is a run directory; name a checkpoint in it, such as run/best.h5"),
        (["summary", "run/"], "such as run/best.h5"),
        (["summary", CHECKPOINT, "--set=train.epochs=9"], "--set changes a job"),
        (["eval", "absent.h5"], "absent.h5: No such file"),
        (["predict", CHECKPOINT, "--output", "o.h5", *Y], "'x' is needed"),
        (["predict", CHECKPOINT, "--output", "o.h5", "--layer", "hiden"], "'hidden'"),
        (["predict", CHECKPOINT, "--output", "absent/o.h5"], "absent/o.h5"),
        (["predict", CHECKPOINT, "--output", "run"], "not a plain file"),
    ],
)
def test_refusal_names_the_cause_and_writes_nothing(words, cause):
    before = snapshot(".")
    assert cause in failure(*words)
    assert snapshot(".") == before
