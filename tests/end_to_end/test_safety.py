"""Mistakes and damage that must not pass in silence."""

import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    command,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    sets,
    step_of,
    train,
    write_hdf5,
    write_job,
)


def alter(checkpoint, what):
    with h5py.File(checkpoint, "r+") as file:
        if what in file.attrs:
            file.attrs.modify(what, file.attrs[what] + 1)
        else:
            file[what][0] += 1


@pytest.mark.parametrize(
    "what", ["parameters/head.bias", "optimizer/exp_avg/head.bias", "position"]
)
def test_an_altered_checkpoint_is_passed_over(what):
    write_job(checkpoint={"every_steps": 1})
    train("whole")
    train("run", "--stop-at-step", 6)
    alter("run/checkpoints/step-00000006.h5", what)
    said = train("run").stderr
    assert "step-00000006.h5 is damaged" in said
    assert "from step 5 " in said
    assert_same_bits(result("run"), result("whole"))


def test_an_edited_array_loads_once_its_checksum_is_gone():
    write_job()
    train("run")
    before = evaluate("run/latest.h5")
    alter("run/latest.h5", "parameters/head.bias")
    assert "head.bias does not match" in failure("eval", "run/latest.h5")
    resume = ["--resume", "run/latest.h5", *sets("train.dtype=f32")]
    assert "head.bias does not match" in failure("train", "job.yaml", *resume)
    with h5py.File("run/latest.h5", "r+") as file:
        del file["parameters/head.bias"].attrs["crc32"]
    assert evaluate("run/latest.h5")["loss"] != before["loss"]


def test_a_second_run_is_refused_while_the_first_is_alive():
    write_job()
    endless = sets("train.steps=1e9", "train.log_every=1e9", "train.validate_every=1e9")
    first = subprocess.Popen(command("train", "job.yaml", "--out", "run", "--quiet", *endless))
    try:
        while not Path("run/metrics.jsonl").exists():
            assert first.poll() is None
            time.sleep(0.005)
        assert "another run is writing" in failure("train", "job.yaml", "--out", "run")
    finally:
        first.kill()
        first.wait()
    train("run")


def test_predictions_replace_no_file_of_another_kind():
    write_job()
    train("run")
    log = Path("run/metrics.jsonl").read_text()
    assert "not an HDF5 file" in failure(
        "predict", "run/latest.h5", "--output", "run/metrics.jsonl"
    )
    assert Path("run/metrics.jsonl").read_text() == log


def test_a_field_called_output_is_not_the_models_output():
    data = examples(9)
    write_job(
        {"input": data["x"], "output": data["x"][:, :3]},
        losses=[{"type": "mse", "target": "output"}],
        metrics=[],
    )
    train("run")
    lockstep("predict", "run/latest.h5", "--output", "out.h5")
    error = np.mean((read_hdf5("out.h5")["output"] - data["x"][:, :3]) ** 2)
    assert error == pytest.approx(logged("run", "loss", "validation")[-1])
    assert error > 0.01


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_failed_validation_loses_no_training(ranks):
    write_job(distributed={"cache": 0})
    train("whole", ranks=ranks)
    write_hdf5("validation.h5", examples(11, seed=1) | {"y": np.arange(11)})
    assert "holds the class" in failure("train", "job.yaml", "--out", "run", ranks=ranks)
    assert step_of("run/latest.h5") == 4
    write_job(distributed={"cache": 0})
    train("run", ranks=ranks)
    assert_same_bits(result("run"), result("whole"))


def test_a_chunk_that_one_rank_cannot_read_ends_all():
    """Row 15 is the last of step 2."""
    files = {"cache": 0, "scratch": "none"}
    write_job(train={"shuffle": False}, checkpoint={"every_steps": 1}, distributed=files)
    with h5py.File("train.h5", "r+") as file:
        x = file.pop("x")[()]
        packed = file.create_dataset("x", data=x, chunks=(1, 5), compression="gzip")
        packed.id.write_direct_chunk((15, 0), b"not gzip")
    message = failure("train", "job.yaml", "--out", "run", ranks=3)
    assert "cannot read rows 15:16" in message
    assert "on rank 2" in message
    assert step_of("run/latest.h5") == 1


def test_masked_classes_are_checked_when_a_run_continues():
    data = examples(9) | {"m": np.ones(9)}
    write_job(data, losses=[{"type": "cross_entropy", "target": "y", "mask": "m"}])
    train("run", "--stop-at-step", 1)
    write_hdf5("validation.h5", data | {"y": data["y"] + 1})
    assert "holds the class 3" in failure("train", "job.yaml", "--out", "run")


def test_a_layer_that_is_unfrozen_takes_a_first_step_of_adams_size():
    write_job()
    train("frozen", *sets("layers.0.frozen=true"))
    said = train("run", "--resume", "frozen/latest.h5", *sets("train.steps=13")).stderr
    assert "optimizer is reset" in said
    moved = parameters("run")["hidden.weight"] - parameters("frozen")["hidden.weight"]
    np.testing.assert_allclose(abs(moved), 0.01, rtol=1e-3)


def test_a_frozen_batch_norm_stays_frozen_in_a_layer_that_shares_it():
    norms = [{"type": "batch_norm", "frozen": True}, {"type": "batch_norm", "share": "0"}]
    write_job(layers=[*norms, {"type": "dense", "units": 3}])
    train("run")
    for key, start in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
        assert (parameters("run")[f"0.{key}"] == start).all(), key


def test_early_stopping_keeps_its_validations():
    write_job(train={"early_stopping": {"patience": 2}})
    train("run", "--stop-at-step", 5)
    again = ["train", "job.yaml", "--out", "run"]
    assert "train.validate_every" in failure(*again, *sets("train.validate_every=1"))
    write_hdf5("validation.h5", examples(5))
    assert "data.validation now has 5 examples" in failure(*again)


def test_the_last_step_is_logged_when_a_run_ends_where_it_stopped():
    write_job(train={"log_every": 50})
    train("whole", *sets("train.steps=6"))
    train("run", "--stop-at-step", 6)
    train("run", *sets("train.steps=6"))
    assert_same_bits(result("run"), result("whole"))


@pytest.mark.parametrize("length", [-1, np.nan, 1.5])
def test_a_length_is_a_whole_number(length):
    data = examples(4, shape=(3, 2)) | {"n": np.array([3, 9, length, 0])}
    write_job(
        data,
        layers=[
            {"type": "mask", "inputs": ["x", "n"]},
            "global_pool",
            {"type": "dense", "units": 3},
        ],
    )
    assert "train.h5:/n: row 2" in failure("train", "job.yaml")


def test_cross_entropy_refuses_a_number_for_a_target():
    write_job(losses=[{"type": "cross_entropy", "target": 0}], metrics=[])
    assert "not a number" in failure("train", "job.yaml")


def test_a_metric_can_decline_the_losses_mask():
    losses = [{"type": "cross_entropy", "target": "y", "mask": "m"}]
    data = examples(40) | {"m": np.arange(40) < 1}
    write_job(data, losses=losses, metrics=[{"type": "accuracy", "mask": None}])
    train("run")
    lockstep("predict", "run/latest.h5", "--output", "out.h5")
    hits = read_hdf5("out.h5")["output"].argmax(axis=1) == data["y"]
    assert evaluate("run/latest.h5")["accuracy"] == pytest.approx(hits.mean())


def test_parameters_that_are_not_finite_are_neither_saved_nor_loaded():
    write_job(train={"dtype": "f32", "steps": 1, "optimizer": {"type": "sgd", "lr": 1e300}})
    assert "has overflowed" in failure("train", "job.yaml", "--out", "run", status=1)
    assert not Path("run/latest.h5").exists()
    write_hdf5("init.h5", {"parameters/head.bias": np.full(3, np.nan)})
    assert "head.bias holds NaN" in failure(
        "train", "job.yaml", "--init", "init.h5", "--init-partial"
    )
