"""A NaN or an infinity stops or skips the step on every rank, and never reaches the state."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    logged,
    read_hdf5,
    sets,
    step_of,
    train,
    write_hdf5,
    write_job,
)


def write_job_with(value):
    """The value lies in the last row of step 2, which falls to the last rank."""
    data = examples(29)
    data["x"][15, 0] = value
    write_job(
        data,
        examples(11),
        layers=[{"type": "dense", "units": 3}, "batch_norm"],
        train={"shuffle": False, "epochs": 1},
        checkpoint={"every_steps": 1, "keep": 4},
    )


def state_at(step):
    arrays = read_hdf5(f"run/checkpoints/step-{step:08}.h5")
    del arrays["job"]
    return arrays


@pytest.mark.parametrize(("value", "ranks"), [(np.nan, None), (np.inf, None), (np.nan, 3)])
def test_stop(value, ranks):
    write_job_with(value)
    message = failure("train", "job.yaml", "--out", "run", status=1, ranks=ranks)
    assert "step 2: the loss is not finite, first in the data of field 'x';" in message
    assert step_of("run/latest.h5") == 1


@pytest.mark.parametrize(("value", "ranks"), [(np.nan, None), (np.inf, None), (np.nan, 3)])
def test_skip(value, ranks):
    write_job_with(value)
    train("run", *sets("train.non_finite=skip"), ranks=ranks)
    assert logged("run", "skipped") == [None, 1, None, None]
    assert_same_bits(state_at(2), state_at(1))
    assert all(np.isfinite(array).all() for array in state_at(4).values())
    assert (state_at(4)["parameters/0.weight"] != state_at(2)["parameters/0.weight"]).all()


def test_gradient_is_checked_when_the_loss_is_finite():
    write_job(layers=[{"type": "dense", "units": 3, "init": "zeros", "activation": "sqrt"}])
    message = failure("train", "job.yaml", status=1)
    assert "step 1: a gradient is not finite, first in the gradient of layer '0'" in message


def test_infinite_data_is_named_though_the_loss_is_finite():
    data = examples(8)
    data["x"][3, 0] = np.inf
    layers = [{"type": "dense", "units": 3, "activation": "tanh"}]
    write_job(data, layers=layers)
    message = failure("train", "job.yaml", status=1)
    assert "a gradient is not finite, first in the data of field 'x';" in message


def test_a_moment_that_overflows_is_not_saved_and_clipping_prevents_it():
    data = examples(8)
    data["x"][3] = 1e25
    settings = {"dtype": "f32", "steps": 1, "optimizer": {"type": "adam"}}
    write_job(data, layers=[{"type": "dense", "units": 3}], train=settings)
    assert "exp_avg_sq/0.weight, which is not saved" in failure("train", "job.yaml", status=1)
    train("clipped", *sets("train.clip_norm=1"))
    moved = read_hdf5("clipped/latest.h5")["optimizer/exp_avg_sq/0.weight"]
    assert np.isfinite(moved).all()
    assert moved.any()


def test_the_first_layer_is_named_and_masked_padding_is_not():
    data = examples(8, shape=(4, 2)) | {"length": np.full(8, 3)}
    data["x"][:, 3] = np.nan
    layers = [
        {"type": "mask", "inputs": ["x", "length"]},
        {"type": "dense", "units": 20},
        {"type": "log", "name": "culprit"},
        "global_pool",
        {"type": "dense", "units": 3},
    ]
    write_job(data, layers=layers, train={"micro_batch_size": 3})
    assert "first in the output of layer 'culprit' (log);" in failure("train", "job.yaml", status=1)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_batch_norm_that_nothing_uses_leaves_out_what_is_not_finite(ranks):
    data = examples(16) | {"z": np.full((16, 1), 5.0)}
    data["z"][15] = np.nan
    layers = [
        {"type": "batch_norm", "name": "idle", "input": "z"},
        {"type": "dense", "units": 3, "input": "x"},
    ]
    write_job(data, layers=layers, train={"shuffle": False, "epochs": 1})
    train("run", ranks=ranks)
    assert logged("run", "skipped") == [None, None]
    assert state_at(2)["parameters/idle.running_mean"] == pytest.approx([0.5])
    assert state_at(2)["parameters/idle.running_var"] == pytest.approx([0.9])


def test_a_run_that_skipped_every_step_fails_each_time():
    write_job()
    train("first", "--stop-at-step", 4)
    write_hdf5("gaps.h5", {"x": np.full((29, 5), np.nan)})
    words = ("train", "job.yaml", "--resume", "first/latest.h5")
    words += (*sets("train.non_finite=skip", "data.train.x=gaps.h5:/x"),)
    for _ in range(2):
        assert "every step was skipped" in failure(*words, status=1)


@pytest.mark.parametrize(
    ("field", "value", "score", "ranks"),
    [("x", np.nan, "loss", None), ("x", np.inf, "loss", 2), ("z", np.nan, "mae", None)],
)
def test_validation_data_that_spoils_a_score_is_refused_but_padding_is_not(
    field, value, score, ranks
):
    def padded(seed):
        data = examples(9, seed, shape=(4, 2)) | {"length": np.full(9, 3), "z": np.ones((9, 3))}
        data["x"][:, 3] = np.nan
        return data

    layers = [
        {"type": "mask", "inputs": ["x", "length"]},
        "global_pool",
        {"type": "dense", "units": 3},
    ]
    write_job(
        padded(0), padded(1), layers=layers, metrics=[{"type": "mae", "input": "2", "target": "z"}]
    )
    train("clean")
    with h5py.File("validation.h5", "r+") as file:
        file[field][6, 0] = value
    message = failure("train", "job.yaml", "--out", "run", ranks=ranks)
    assert f"validation {score} is not finite" in message
    assert f"validation.h5:/{field}: row 6 holds" in message
    assert not Path("run").exists()
