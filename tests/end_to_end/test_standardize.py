"""When standardize measures the training set, and what it finds."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    failure,
    lockstep,
    parameters,
    result,
    train,
    write_hdf5,
    write_job,
)

STANDARDIZE = {"type": "standardize", "name": "z"}
HEAD = {"type": "dense", "name": "head", "units": 1}


def write(x, layers=(STANDARDIZE, HEAD), **fields):
    loss = {"type": "mse", "target": 1}
    write_job({"x": x, **fields}, layers=list(layers), losses=[loss], metrics=[])


def channels(*shape):
    """A plain channel, one far from zero, and a constant one."""
    return np.random.default_rng(0).normal(size=(*shape, 3)) * [2, 1, 0] + [1, 1e8, 0.1]


def assert_measured(run, name, rows):
    std = (rows - rows[0]).std(axis=0)
    got = parameters(run)
    np.testing.assert_allclose(got[f"{name}.mean"], rows.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(got[f"{name}.std"], np.where(std > 0, std, 1), rtol=1e-12)


@pytest.mark.parametrize("ranks", [None, 3])
def test_only_real_steps_are_measured(ranks):
    x, lengths = channels(25, 4), np.arange(25) % 5
    real = np.arange(4) < lengths[:, None]
    x[~real] = np.nan
    write(x, [{"type": "mask", "inputs": ["x", "length"]}, STANDARDIZE, HEAD], length=lengths)
    train("run", ranks=ranks)
    assert_measured("run", "z", x[real])


def test_a_second_one_sees_what_the_first_makes():
    x = channels(20)[:, :1]
    write(x, [STANDARDIZE, "exp", {"type": "standardize", "name": "again"}, HEAD])
    train("run")
    assert_measured("run", "again", np.exp((x - x.mean()) / x.std()))


def test_a_run_that_continues_does_not_measure_what_it_has_trained():
    write(channels(20)[:, :1], [{"type": "dense", "units": 2}, STANDARDIZE, HEAD])
    train("whole")
    train("broken", "--stop-at-step", 4)
    train("resumed", "--resume", "broken/latest.h5")
    train("broken")
    assert_same_bits(result("broken"), result("whole"))
    assert_same_bits(parameters("resumed"), parameters("whole"))


def test_init_may_bring_the_statistics_or_lack_them():
    x = channels(20)
    write(x)
    head = {"parameters/head.weight": np.ones((1, 3)), "parameters/head.bias": np.ones(1)}
    write_hdf5("head.h5", head)
    write_hdf5("all.h5", head | {"parameters/z.mean": [1, 2, 3], "parameters/z.std": [4, 5, 6]})
    train("lacking", "--init", "head.h5", "--stop-at-step", 0)
    train("brought", "--init", "all.h5", "--stop-at-step", 0)
    assert_measured("lacking", "z", x)
    assert parameters("brought")["z.mean"].tolist() == [1, 2, 3]
    assert parameters("brought")["z.std"].tolist() == [4, 5, 6]


@pytest.mark.parametrize("ranks", [None, 2])
def test_nan_in_the_data_is_refused(ranks):
    x = channels(20)
    x[[13, 17], 2] = np.nan
    write(x)
    with h5py.File("train.h5", "a") as file:
        file["x"].attrs["columns"] = ["a", "b", "c"]
    message = failure("train", "job.yaml", "--out", "run", ranks=ranks)
    assert "layer 'z': channel 2" in message
    assert "train.h5:/x: row 13, column 'c' holds NaN" in message
    assert "--fill or --drop-missing" in message


def test_a_later_mask_counts_too():
    x, lengths = channels(25, 4), np.arange(25) % 5
    real = np.arange(4) < lengths[:, None]
    x[~real] = np.nan
    layers = [STANDARDIZE, {"type": "tanh", "name": "t"}, {"type": "mask", "inputs": ["t", "n"]}]
    write(x, [*layers, HEAD], n=lengths)
    train("run")
    assert_measured("run", "z", x[real])


def test_a_target_is_measured_where_its_loss_counts():
    y, lengths = channels(25, 4), np.arange(25) % 5
    real = np.arange(4) < lengths[:, None]
    y[~real] = -999
    write_job(
        {"x": y, "y": y, "n": lengths},
        layers=[STANDARDIZE | {"input": "y"}, {"type": "mask", "inputs": ["x", "n"]}],
        losses=[{"type": "mse", "target": "z"}],
        metrics=[],
    )
    train("run")
    assert_measured("run", "z", y[real])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_channel_that_varies_only_in_its_last_bit_is_constant(dtype):
    value = np.array(0.3, dtype)
    write(np.array([[value], [np.nextafter(value, 1, dtype=dtype)]] * 10))
    train("run", "--stop-at-step", 0)
    assert parameters("run")["z.std"].tolist() == [1]


def test_an_f32_job_exports_its_statistics_whole_and_aligned():
    x = channels(20)
    write(x, ["scale", {"type": "dense", "units": 1, "bias": False}, STANDARDIZE | {"input": "x"}])
    train("run", "--stop-at-step", 0, "--set", "train.dtype=f32")
    lockstep("export", "run/latest.h5", "--output", "w.safetensors")
    file = Path("w.safetensors").read_bytes()
    size = int.from_bytes(file[:8], "little")
    start = 8 + size + json.loads(file[8 : 8 + size])["z.mean"]["data_offsets"][0]
    assert start % 8 == 0
    np.testing.assert_allclose(np.frombuffer(file, "f8", 3, start), x.mean(axis=0), rtol=1e-12)
