"""Whole jobs at their real size on a GPU, where kernels overlap in time and a race can show. The
mock takes only the demo's model, on small batches."""

import os
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest

from harness import (
    DEVICE,
    ROOT,
    assert_same_bits,
    gpu,
    logged,
    parameters,
    sets,
    train,
    write_hdf5,
)

IS_REAL = DEVICE == "cuda" and "LOCKSTEP_NVIDIA_LIBRARY" not in os.environ
STEPS = 20 if IS_REAL else 4


def write_demo():
    rng = np.random.default_rng(0)
    arrays = {"images": rng.integers(0, 256, (256, 28, 28, 1), "u1"), "labels": np.arange(256) % 10}
    Path("data").mkdir()
    tests = {f"test/{name}": array[-8:][::-1] for name, array in arrays.items()}
    write_hdf5("data/fashion.h5", {f"train/{name}": arrays[name] for name in arrays} | tests)
    shutil.copy(ROOT / "examples/fashion-mnist.yaml", "job.yaml")


@pytest.fixture(params=["demo", "resnet-gpu", "gpt-gpu"])
def job(request):
    if request.param == "demo":
        write_demo()
    elif IS_REAL:
        for file in request.getfixturevalue("benchmark_data").glob("*.h5"):
            Path(file.name).symlink_to(file)
        shutil.copy(ROOT / f"bench/{request.param}.yaml", "job.yaml")
    else:
        pytest.skip(f"{request.param} is too large for the mock")
    yield request.param
    for checkpoint in Path().glob("*/**/*.h5"):  # gigabytes, which pytest would keep
        checkpoint.unlink()


def run(out, debug, *words, device="cuda"):
    settings = [f"train.steps={STEPS}", "train.log_every=1"] + ["train.batch_size=8"] * (
        not IS_REAL
    )
    options = {"env": {"LOCKSTEP_DEBUG": debug}} if IS_REAL else gpu(f"no_self_test,{debug}")
    return train(out, *sets(*settings), *words, **options | {"device": device})


def test_overtaking_changes_no_bit(job):
    for out in ("strict", "in_order"):
        run(out, f"strict,{out}")
        speed = statistics.median(logged(out, "examples_per_second")[2:])
        print(f"{job}, {out}: {speed:.0f} examples/s" + " on the mock" * (not IS_REAL))
    assert_same_bits(parameters("strict"), parameters("in_order"))


@pytest.mark.skipif(not IS_REAL, reason="measuring the peak is too large for the mock")
def test_profile(job):
    profile = run("run", "strict", "--profile").stdout
    print(profile)
    assert "matmul" in profile


def test_plainer_kernels_give_the_same_losses(job):
    run("fast", "strict")
    run("plain", "no_graphs,no_flash,no_ptx", device="cpu" if job == "demo" else "cuda")
    tolerance = 1e-3 if job == "demo" else 2**-5  # the others are in bf16
    np.testing.assert_allclose(logged("fast", "loss"), logged("plain", "loss"), rtol=tolerance)
