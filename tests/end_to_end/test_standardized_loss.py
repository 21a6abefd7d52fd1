"""A loss with `standardize: true`, against the same model with the layers written out."""

import numpy as np
import pytest

import onnx_models
from harness import (
    assert_same_bits,
    evaluate,
    failure,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)

CHECKPOINT = "run/latest.h5"
LOSS = {"type": "mse", "target": "y", "standardize": True}


def table():
    x = np.random.default_rng(0).normal(size=(29, 5))
    return {"x": x, "y": x[:, :2] * [300, 0.01] + [5000, -2]}


def head(units):
    return {"name": "head", "type": "dense", "units": units}


def predict(*words):
    lockstep("predict", CHECKPOINT, "--output=o.h5", *words)
    return read_hdf5("o.h5")


@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_it_trains_as_the_layers_would(loss):
    data = table()
    write_job(data, layers=[head(2)], losses=[LOSS | {"type": loss}], metrics=["mae"])
    train("run")
    layers = [head(2), {"name": "z", "type": "standardize", "input": "y"}]
    layers += [{"type": "unstandardize", "input": "head", "of": "z"}]
    losses = [{"type": loss, "input": "head", "target": "z"}]
    write_job(data, layers=layers, losses=losses, metrics=["mae"])
    train("manual")
    assert logged("run", "loss") == logged("manual", "loss")

    p, y = parameters("run"), data["y"]
    want = (data["x"] @ p["head.weight"].T + p["head.bias"]) * y.std(axis=0) + y.mean(axis=0)
    got = predict("--layer=head")
    np.testing.assert_allclose(got["output"], want, rtol=1e-11)
    np.testing.assert_array_equal(got["head"], got["output"])
    assert evaluate(CHECKPOINT)["mae"] == pytest.approx(np.abs(want - y).mean(), rel=1e-9)


def test_onnx_has_the_targets_units():
    data = table()
    write_job(data, layers=[head(2)], losses=[LOSS], metrics=[])
    train("run")
    lockstep("export", CHECKPOINT, "--output=model.onnx")
    want = predict()
    assert want["output"][:, 0].mean() == pytest.approx(5000, abs=300)
    session = onnx_models.assert_agrees("model.onnx", data, want)
    assert [x.name for x in session.get_inputs()] == ["x"]


@pytest.mark.parametrize("shape", [(4, 3), (4, 3, 1), (4, 3, 2)], ids=str)
def test_a_grid_with_holes(shape):
    rng, channels = np.random.default_rng(0), shape[2] if shape[2:] else 1
    x, y = rng.normal(size=(13, 4, 3, 2)), rng.normal(280, 9, size=(13, *shape))
    y[rng.random(y.shape) < 0.3] = np.nan
    losses = [LOSS | {"ignore_nan": True}]
    write_job({"x": x, "y": y}, layers=[head(channels)], losses=losses, metrics=["mae"])
    train("run")
    p, y = parameters("run"), y.reshape(13, 4, 3, channels)
    mean, std = np.nanmean(y, axis=(0, 1, 2)), np.nanstd(y, axis=(0, 1, 2))

    def model(x):
        return (x @ p["head.weight"].T + p["head.bias"]) * std + mean

    scores = evaluate(CHECKPOINT)
    assert scores["loss"] == pytest.approx(np.nanmean(((model(x) - y) / std) ** 2), rel=1e-9)
    assert scores["mae"] == pytest.approx(
        np.nanmean(np.abs(model(x) - y), axis=(0, 1, 2)).mean(), rel=1e-9
    )
    finer = rng.normal(size=(2, 8, 6, 2))
    write_hdf5("finer.h5", {"x": finer})
    np.testing.assert_allclose(predict("--data=finer.h5:/x")["output"], model(finer), rtol=1e-11)


def test_later_layers_and_other_losses_see_the_targets_units():
    data = table() | {"w": np.linspace(-9, 0, 29)}
    layers = [head(2), {"name": "side", "type": "dense", "units": 1, "input": "x"}]
    layers += [{"type": "merge", "inputs": ["head", "side"]}]
    losses = [LOSS | {"input": "head"}, LOSS | {"input": "side", "target": "w", "name": "w"}]
    losses += [LOSS | {"input": "head", "type": "mae"}]
    losses += [{"type": "l1", "input": "head", "target": "y"}]
    write_job(data, layers=layers, losses=losses, metrics=[])
    train("run")
    y = np.c_[data["y"], data["w"]]
    errors, scores = predict()["output"] - y, evaluate(CHECKPOINT)
    assert scores["loss/w"] == pytest.approx(np.mean(errors[:, 2] ** 2) / y[:, 2].var())
    assert scores["loss/mae"] == pytest.approx(np.abs(errors / y.std(axis=0))[:, :2].mean())
    assert scores["loss/l1"] == pytest.approx(np.abs(errors[:, :2]).sum(axis=1).mean())


def test_it_resumes_bitwise_on_other_ranks():
    options = {"bitwise": True, "micro_batch_size": 2, "dtype": "f32"}
    write_job(table(), train=options, layers=[head(2)], losses=[LOSS], metrics=[])
    train("whole")
    train("run", "--stop-at-step=5", ranks=3)
    train("run", ranks=2)
    assert_same_bits(result("run"), result("whole"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["losses.0.target=1"], "must be a field or a layer before 'head'"),
        (["losses.0.type=poisson"], "'standardize'"),
        (["layers.0.activation=relu"], "ends in relu, so it cannot give every standardized value"),
        (["layers.0.repeat=2", "losses.0.input=head.0"], "must be the output of an entry"),
        (["losses.+={type: mae, target: x, standardize: true}"], "cannot standardize another"),
        (["layers.0.units=3"], "shape"),
    ],
)
def test_refusals(settings, message):
    write_job(table(), layers=[head(2)], losses=[LOSS], metrics=[])
    assert message in failure("summary", "job.yaml", *sets(*settings))
