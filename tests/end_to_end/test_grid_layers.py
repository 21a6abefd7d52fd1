"""Layers over grids, at the sizes that the conformance cases do not reach."""

import numpy as np
import pytest

from harness import failure, lockstep, parameters, read_hdf5, sets, train, write_job
from safetensors_files import read_safetensors
from test_layers import predict

NUMPY_PADDING = {"zeros": "constant", "circular": "wrap", "reflect": "reflect", "replicate": "edge"}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def spectral_conv(x, weight):
    *full, half = weight.shape[2:-1]
    axes = range(1, x.ndim - 1)
    kept = (slice(None), *np.ix_(*(np.r_[: m // 2, -m // 2 : 0] for m in full), range(half)))
    spectrum = np.fft.rfftn(x, axes=axes)
    mixed = np.zeros((*spectrum.shape[:-1], weight.shape[1]), complex)
    mixed[kept] = np.einsum("b...i,io...->b...o", spectrum[kept], weight @ [1, 1j])
    return np.fft.irfftn(mixed, x.shape[1:-1], axes)


@pytest.mark.parametrize(
    ("sizes", "modes"),
    [
        ([8], [5]),
        ([7], [4]),
        ([1], [1]),
        ([6, 4], [3, 3]),
        ([5, 9], [2, 2]),
        ([2, 5, 6], [1, 2, 4]),
    ],
    ids=str,
)
def test_spectral_convolution_is_numpys_up_to_the_nyquist_frequency(sizes, modes):
    x = normal(3, *sizes, 2)
    got = predict(x, [{"type": f"spectral_conv{len(sizes)}d", "channels": 3, "modes": modes}])
    np.testing.assert_allclose(got, spectral_conv(x, parameters("run")["0.weight"]), atol=1e-14)


def test_spectral_weights_start_uniform_and_pass_through_safetensors():
    layer = {"type": "spectral_conv2d", "channels": 5, "modes": 4}
    predict(normal(2, 8, 8, 4), [layer, "flatten", {"type": "dense", "units": 1}])
    before = parameters("run")
    quartiles = np.percentile(before["0.weight"] * 4 * 5, [0, 25, 50, 75, 100])
    assert quartiles == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.04)
    lockstep("export", "run/latest.h5", "--output", "w.safetensors")
    exported = read_safetensors("w.safetensors")
    np.testing.assert_array_equal(exported["0.weight"], before["0.weight"])
    channels_first = before["2.weight"].reshape(64, 5).T.reshape(1, -1)
    np.testing.assert_array_equal(exported["2.weight"], channels_first)
    train("again", "--init", "w.safetensors", "--stop-at-step", 0, *sets("train.seed=1"))
    np.testing.assert_equal(parameters("again"), before)


def test_a_huge_transform_is_refused():
    layers = [{"type": "spectral_conv1d", "channels": 1, "modes": 2**14}]
    write_job({"x": normal(1, 2**15)}, layers=layers, losses=["mean"], metrics=[])
    assert "the limit is 2^26" in failure("train", "job.yaml")


def test_a_spectral_convolution_does_not_overflow_in_f16():
    x = np.full((1, 128, 1), 1000.0)
    got = predict(x, [{"type": "spectral_conv1d", "channels": 1, "modes": 2}], dtype="f16")
    np.testing.assert_allclose(got, spectral_conv(x, parameters("run")["0.weight"]), rtol=1e-5)


@pytest.mark.parametrize("mode", NUMPY_PADDING)
@pytest.mark.parametrize(("padding", "widths"), [("same", (1, 2)), ("causal", (3, 0)), (3, (3, 3))])
def test_padding_of_a_dilated_convolution_is_numpys(mode, padding, widths):
    x = normal(2, 4, 1)
    layer = {"type": "conv1d", "channels": 1, "kernel": 2, "dilation": 3, "bias": False}
    got = predict(x, [layer | {"padding": padding, "padding_mode": mode}])
    padded = np.pad(x, [(0, 0), widths, (0, 0)], NUMPY_PADDING[mode])
    first, second = parameters("run")["0.weight"].ravel()
    np.testing.assert_allclose(got, first * padded[:, :-3] + second * padded[:, 3:], atol=1e-15)


@pytest.mark.parametrize(("size", "factor"), [(1, 2), (5, 1), (4, 3), (3, 4)])
def test_linear_upsampling_interpolates_between_centers(size, factor):
    x = normal(size)
    got = predict(x.reshape(1, -1, 1), [{"type": "upsample", "mode": "linear", "factor": factor}])
    at = (np.arange(size * factor) + 0.5) / factor - 0.5
    np.testing.assert_allclose(got.ravel(), np.interp(at, range(size), x), atol=1e-15)


@pytest.mark.parametrize("fill", [None, 0, -2.5])
@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_standardize_ignores_nan(fill, dtype):
    x = 3 + 2 * normal(20, 3, 2)
    x[x < 2] = np.nan
    layers = [{"type": "standardize", "ignore_nan": True, "fill": fill}]
    losses = [{"type": "mean", "input": "ones"}]  # without `fill`, the output holds NaN
    data = {"x": x, "ones": np.ones((20, 1))}
    write_job(data, layers=layers, losses=losses, metrics=[], train={"dtype": dtype})
    train("run", "--stop-at-step", 0)
    lockstep("predict", "run/latest.h5", "--output", "output.h5")
    want = (x - np.nanmean(x, (0, 1))) / np.nanstd(x, (0, 1))
    want = want if fill is None else np.nan_to_num(want, nan=fill)
    np.testing.assert_allclose(read_hdf5("output.h5")["output"], want, rtol=1e-6)


def test_standardize_that_ignores_nan_names_an_infinity():
    x = np.array([[np.nan], [1], [np.inf]])
    layers = [{"type": "standardize", "ignore_nan": True, "fill": 0}, {"type": "dense", "units": 1}]
    write_job({"x": x}, layers=layers, losses=["mean"], metrics=[])
    assert "row 2 holds an infinity" in failure("train", "job.yaml")


CONV = {"type": "conv1d", "channels": 1, "kernel": 3}
SPECTRAL = {"type": "spectral_conv1d", "channels": 1}
ATTENTION = {"type": "attention", "heads": 4, "units": 12}


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (SPECTRAL | {"modes": 4}, "4 modes do not fit axis 0 of its input [5, 4], which has at"),
        (SPECTRAL | {"type": "spectral_conv2d", "modes": 3}, "axis 0 of its input [5, 4, 1]"),
        (SPECTRAL | {"modes": [1, 1]}, "'modes' has 2 values"),
        (CONV | {"padding": 5, "padding_mode": "reflect"}, "by at most 4"),
        (CONV | {"padding": 6, "padding_mode": "circular"}, "by at most 5"),
        (CONV | {"padding": 1, "padding_mode": ["circle"]}, "cannot be 'circle'"),
        (CONV | {"padding_mode": "circular"}, "no effect without 'padding'"),
        (CONV | {"type": "conv_transpose1d", "output_padding": 1}, "smaller than 'stride'"),
        (ATTENTION | {"kv_heads": 3}, "'kv_heads' must divide its 4 heads"),
        (ATTENTION | {"kv_heads": 2, "units": 10}, "4 heads do not divide the width 10"),
        (ATTENTION | {"rope": 100}, "heads of an even width, not 3"),
        ("final_state", "its input 'x' is not a recurrent layer"),
    ],
    ids=str,
)
def test_what_does_not_fit_is_refused(layer, words):
    write_job({"x": normal(2, 5, 4)}, layers=[layer], losses=["mean"], metrics=[])
    assert words in failure("train", "job.yaml")
