"""Rules of single layers that the conformance cases do not reach."""

import numpy as np
import pytest

from harness import lockstep, parameters, read_hdf5, sets, train, write_hdf5, write_job


def predict(x, layers, *words, dtype="f64"):
    write_job({"x": x}, layers=layers, losses=["mean"], metrics=[], train={"dtype": dtype})
    train("run", "--stop-at-step", 0, *words)
    lockstep("predict", "run/latest.h5", "--output", "output.h5")
    return read_hdf5("output.h5")["output"]


@pytest.mark.parametrize(
    ("kernel", "stride", "keys", "start", "size"),
    [
        (3, 2, {"padding": "same"}, 0, 8),
        (4, 2, {"padding": "same"}, 1, 8),
        (5, 2, {"padding": "same"}, 1, 8),
        (2, 3, {"padding": "same"}, 0, 12),
        (4, 1, {"padding": "same"}, 1, 4),
        (4, 2, {"padding": "causal"}, 0, 8),
        (4, 2, {"padding": "same", "output_padding": 0}, 1, 7),
    ],
)
def test_padding_of_a_transposed_convolution(kernel, stride, keys, start, size):
    x, weight = np.arange(1.0, 5), 10.0 ** np.arange(kernel)
    write_hdf5("init.h5", {"parameters/0.weight": weight.reshape(1, 1, kernel, 1)})
    layer = {"type": "conv_transpose2d", "channels": 1, "bias": False, **keys}
    layer |= {"kernel": [kernel, 1], "stride": [stride, 1]}
    got = predict(x.reshape(1, 4, 1, 1), [layer], "--init", "init.h5")
    whole = np.convolve(np.kron(x, np.eye(stride)[0]), weight)
    assert got.ravel().tolist() == whole[start : start + size].tolist()


def test_a_frozen_use_of_shared_parameters_does_not_train_them():
    """The critic learns from its own loss alone, as if the frozen use were not there."""
    rng = np.random.default_rng(0)
    critic = {"type": "dense", "units": 3}
    write_job(
        {"x": rng.normal(size=(8, 3))},
        layers=[
            critic | {"name": "critic"},
            {"type": "dense", "name": "maker", "units": 3, "input": "x"},
            critic | {"share": "critic", "frozen": True},
        ],
        losses=[{"type": "mse", "input": "critic", "target": 0}, {"type": "mse", "target": 1}],
        metrics=[],
    )
    train("both")
    train("alone", *sets("losses.1.weight=0"))
    both, alone = parameters("both"), parameters("alone")
    np.testing.assert_array_equal(both["critic.weight"], alone["critic.weight"])
    assert (both["maker.weight"] != alone["maker.weight"]).all()


PASSING = [
    ["identity"],
    [{"type": "clamp", "min": 0}],
    [{"type": "dropout", "rate": 0.1}, {"type": "gaussian_noise", "std": 1}],
    [{"type": "repeat_vector", "times": 2}, "upsample", "last_time_step"],
    [{"type": "max_pool1d", "kernel": 1}, {"type": "global_pool", "mode": "max"}],
    [{"type": "maximum", "inputs": ["x", "x"]}],
]


@pytest.mark.parametrize(
    ("layers", "first"),
    [*((layers, 1_700_000_000) for layers in PASSING), (PASSING[0], 1.7e9), (PASSING[1], 2**60)],
    ids=str,
)
def test_small_differences_on_a_large_offset_reach_standardize(layers, first):
    offsets = np.arange(-4, 5)[:, None]
    got = predict(first + offsets, [*layers, "standardize"], dtype="f32")
    np.testing.assert_allclose(got, offsets / offsets.std(), rtol=1e-6)
