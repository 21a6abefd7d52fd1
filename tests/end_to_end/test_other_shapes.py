"""`eval` and `predict` on examples of other shapes than those of the training set."""

import numpy as np
import pytest

from harness import evaluate, failure, lockstep, read_hdf5, train, write_hdf5, write_job
from sources import save_variable

CHECKPOINT = "run/latest.h5"
OPERATOR = {
    "layers": [
        {"name": "truth", "type": "standardize", "input": "y"},
        {"type": "random_flip", "axis": 0, "input": "x"},
        {"type": "spectral_conv2d", "channels": 3, "modes": 2, "activation": "tanh"},
        {"name": "guess", "type": "conv2d", "channels": 1, "kernel": 3, "padding": "same"},
        {"name": "error", "type": "subtract", "inputs": ["guess", "y"]},
        {"type": "unstandardize", "of": "truth", "input": "guess"},
    ],
    "losses": [{"type": "mse", "input": "guess", "target": "truth"}],
    "metrics": ["mae"],
    "train": {"epochs": 1, "lint": False},
}


def grids(*sizes):
    rng = np.random.default_rng(0)
    return {"x": rng.normal(size=(5, *sizes, 2)), "y": rng.normal(size=(5, *sizes, 1))}


def given(data):
    write_hdf5("new.h5", data)
    return [word for name in data for word in ("--data", f"{name}=new.h5:/{name}")]


def predict(checkpoint, *words, **options):
    lockstep("predict", checkpoint, "--output", "output.h5", *words, **options)
    return read_hdf5("output.h5")["output"]


def train_and_remake(job, data, new):
    """Leaves in remade/ a model that has the weights of run/, but was made for the new shapes."""
    write_job(data, **job)
    train("run")
    write_job(new, **job)
    train("remade", "--init", CHECKPOINT, "--stop-at-step", 0)


def test_an_operator_runs_on_another_grid():
    new = grids(7, 10)
    train_and_remake(OPERATOR, grids(4, 4), new)
    want = predict("remade/latest.h5")
    np.testing.assert_array_equal(predict(CHECKPOINT, *given({"x": new["x"]})), want)
    np.testing.assert_allclose(predict(CHECKPOINT, *given({"x": new["x"]}), ranks=2), want, 1e-12)
    new["y"] = new["y"][..., 0]  # a file may lack an axis of size 1
    assert evaluate(CHECKPOINT, *given(new)) == evaluate("remade/latest.h5")


def test_a_finer_grid_is_not_read_upside_down():
    layers = [{"type": "conv1d", "channels": 1, "kernel": 2}]
    write_job({"x": np.ones((2, 3))}, layers=layers, losses=["mean"], metrics=[])
    coarse = save_variable("coarse.nc", np.ones((2, 3)), row=None, lat=[0, 2, 4])
    train("run", "--set", f"data={{train: {{x: '{coarse}'}}}}")
    x = np.arange(10.0).reshape(2, 5) ** 2
    upside_down = save_variable("fine.nc", x[:, ::-1], row=None, lat=[4, 3, 2, 1, 0])
    want = predict(CHECKPOINT, *given({"x": x}))
    np.testing.assert_array_equal(predict(CHECKPOINT, "--data", f"x={upside_down}"), want)


def test_metrics_follow_the_number_of_columns():
    def vectors(width):
        return {name: x.reshape(5, -1)[:, :width] for name, x in grids(8, 8).items()}

    job = {
        "layers": [{"type": "conv1d", "channels": 1, "kernel": 1}, "flatten"],
        "losses": [{"type": "mse", "target": "y"}],
        "metrics": ["r2", "mae"],
    }
    train_and_remake(job, vectors(3), vectors(60))
    scores = evaluate(CHECKPOINT, *given(vectors(60)))
    assert len(scores["r2_per_column"]) == 60
    assert scores == evaluate("remade/latest.h5")


def test_a_causal_model_takes_a_shorter_text_and_still_checks_it():
    text = np.random.default_rng(0).integers(0, 4, (3, 6))
    layers = [{"type": "embedding", "vocabulary": 4, "units": 4}, "position_embedding"]
    layers += [{"type": "attention", "causal": True, "rope": 100}]
    write_job({"x": text}, layers=layers, losses=["mean"], metrics=[])
    train("run")
    start = predict(CHECKPOINT, *given({"x": text[:, :4]}))
    np.testing.assert_allclose(start, predict(CHECKPOINT)[:, :4], rtol=1e-12)
    words = ["predict", CHECKPOINT, "--output", "output.h5"]
    assert "with at most 6 steps" in failure(*words, *given({"x": np.tile(text, 2)}))
    assert "holds the class 4" in failure(*words, *given({"x": np.full((1, 2), 4)}))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (grids(3, 8), "layer '2': 2 modes do not fit axis 0 of its input [3, 8, 2]"),
        (grids(4, 4) | {"x": np.ones((5, 4, 4, 3))}, "'weight' of shape [3, 3, 4, 2, 2], but it"),
        (grids(4, 4) | {"x": grids(8, 8)["x"]}, "[8, 8, 1]"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(new, words):
    write_job(grids(4, 4), **OPERATOR)
    train("run", "--stop-at-step", 0)
    message = failure("eval", CHECKPOINT, *given(new))
    assert "field 'x': " in message
    assert "but the model takes [4, 4, 2]" in message
    assert words in message
