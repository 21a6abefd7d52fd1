"""16-bit products over f32 parameters, and the loss scale of f16."""

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    sets,
    train,
    write_job,
)


def attribute(run, name):
    with h5py.File(f"{run}/latest.h5") as file:
        return file.attrs[name]


def write_steep_job(dtype, weight, **train_keys):
    """The loss's weight makes the gradient of the output about that large."""
    losses = [{"type": "cross_entropy", "target": "y", "weight": weight}]
    optimizer = {"type": "sgd", "lr": 0.1 / weight, "momentum": 0.9}
    write_job(losses=losses, train={"dtype": dtype, "optimizer": optimizer, **train_keys})


@pytest.mark.parametrize(("dtype", "spare_bits"), [("bf16", 16), ("f16", 13)])
def test_products_are_narrow_and_parameters_are_not(dtype, spare_bits):
    write_job(train={"dtype": dtype})
    train("run")
    lockstep("predict", "run/latest.h5", "--output", "out.h5")
    spare = (1 << spare_bits) - 1
    assert not (read_hdf5("out.h5")["output"].view("u4") & spare).any()
    weight = parameters("run")["head.weight"]
    assert weight.dtype == "f4"
    assert (weight.view("u4") & spare).all()


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("weight", [1e6, 1e-6])
def test_scaled_gradients_follow_f32(weight, ranks):
    """Unscaled, the one would overflow in f16 and the other vanish."""
    for dtype in ("f32", "f16"):
        write_steep_job(dtype, weight)
        train(dtype, ranks=ranks)
    assert logged("f16", "step") == list(range(1, 13))
    assert attribute("f16", "updates") == 12
    assert (attribute("f16", "loss_scale") < 1) == (weight > 1)
    np.testing.assert_allclose(logged("f16", "loss"), logged("f32", "loss"), rtol=0.01)


def test_the_scale_grows_back():
    write_steep_job("f16", 1e-3, steps=4001, log_every=4001, validate_every=4001)
    train("run")
    assert attribute("run", "loss_scale") == 2**18


def test_continuing_keeps_the_scale():
    write_steep_job("f16", 1e4)
    train("whole")
    for stop in (["--stop-at-step", 1], ["--stop-at-step", 6], []):
        train("parts", *stop)
    assert_same_bits(result("parts"), result("whole"))
    assert attribute("parts", "loss_scale") == attribute("whole", "loss_scale") < 2**16


def test_a_gradient_that_no_scale_mends_stops_or_is_skipped():
    layers = [{"type": "dense", "units": 3, "init": "zeros", "activation": "sqrt"}]
    write_job(examples(8), layers=layers, train={"dtype": "f16"})
    assert "step 1: a gradient is not finite" in failure("train", "job.yaml", status=1)
    train("run", *sets("train.non_finite=skip"), status=1)  # it has skipped every step
    assert logged("run", "skipped") == [1, 1, 1]
    assert attribute("run", "loss_scale") == 2**16
