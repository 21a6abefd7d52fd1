"""Metrics know logits from probabilities, classes from quantities, and the output's units."""

import numpy as np
import pytest

from harness import evaluate, failure, lockstep, read_hdf5, train, write_job

RNG = np.random.default_rng(0)
LOGITS = {"type": "identity", "name": "logits"}


def score(x, y, loss, metrics, after=(), dtype="f64"):
    losses = [{"type": loss, "input": "logits", "target": "y"}]
    layers = [LOGITS, *after]
    write_job(
        {"x": x, "y": y}, None, {"dtype": dtype}, layers=layers, losses=losses, metrics=metrics
    )
    train("run", "--stop-at-step", 0)
    return evaluate("run/latest.h5")


@pytest.mark.parametrize("between", [[], ["flatten"]], ids=str)
@pytest.mark.parametrize("link", ["sigmoid", "softmax"])
def test_probabilities_score_as_their_logits(link, between):
    x = RNG.normal(size=(30, 3))
    loss, y = "cross_entropy", RNG.integers(0, 3, 30)
    if link == "sigmoid":
        loss, y = "binary_cross_entropy", RNG.integers(0, 2, (30, 3))
    names = ["accuracy", "f1", "roc_auc", "perplexity"]
    metrics = [{"type": name, "name": f"p_{name}", "input": "output"} for name in names]
    got = score(x, y, loss, names + metrics, [link, *between])
    assert [got[f"p_{name}"] for name in names] == pytest.approx([got[name] for name in names])


def test_a_threshold_on_probabilities_is_a_probability():
    metrics = [{"type": "accuracy", "input": "output", "threshold": 0.8}]
    got = score([1.3, 1.5], [0, 1], "binary_cross_entropy", metrics, ["sigmoid"])
    assert got["accuracy"] == 1


@pytest.mark.parametrize("lead", [50, 5000])
def test_large_logits_keep_their_order(lead):
    x = np.c_[np.zeros(4), lead + np.arange(4.0)]
    metrics = [{"type": "roc_auc", "input": "output"}]
    got = score(x, [0, 0, 1, 1], "cross_entropy", metrics, ["softmax"], "f32")
    assert got["roc_auc_per_class"] == [1, 1]


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_perplexity_of_distributions(loss):
    got = score(RNG.normal(size=(9, 4)), RNG.dirichlet(np.ones(4), 9), loss, ["perplexity"])
    assert got["perplexity"] == pytest.approx(np.exp(got["loss"]), rel=1e-12)


@pytest.mark.parametrize(
    ("x", "y", "loss", "metric"),
    [
        ([-1.0, -1.0], [0, 1], "binary_cross_entropy", "precision"),
        ([0.1, 0.9], [0.2, 0.7], "mse", "roc_auc"),
        ([[1.0, 2.0]], [[3.0, 4.0]], "mse", "accuracy"),
    ],
    ids=["no yes", "quantities", "several quantities"],
)
def test_a_score_that_is_not_defined_is_null(x, y, loss, metric):
    assert score(x, y, loss, [metric])[metric] is None


@pytest.mark.parametrize(
    ("x", "y", "metric"),
    [([[1, 1], [0, -1]], [[1, 1], [0, 0]], "roc_auc"), ([1, 0], [1, -1], "accuracy")],
    ids=["output", "label"],
)
def test_a_nan_that_a_layer_makes_gives_a_null_score(x, y, metric):
    layers = [{"type": "sqrt", "name": f"root_{field}", "input": field} for field in "yx"]
    losses = [{"type": "binary_cross_entropy", "input": "root_x", "target": "root_y"}]
    data = {"x": np.float64(x), "y": np.float64(y)}
    write_job(data, layers=layers, losses=losses, metrics=[metric], train={"lint": False})
    train("run", "--stop-at-step", 0)
    assert evaluate("run/latest.h5")[metric] is None


def write_regression(*after, metrics=("mae",)):
    layers = [
        {"type": "log1p", "input": "y"},
        {"type": "standardize", "name": "truth"},
        {"type": "dense", "name": "guess", "units": 1, "input": "x"},
    ]
    data = {"x": RNG.normal(size=(9, 1)), "y": RNG.uniform(100, 900, (9, 1))}
    losses = [{"type": "mse", "input": "guess", "target": "truth"}]
    write_job(data, layers=[*layers, *after], losses=losses, metrics=list(metrics))
    return data["y"]


def test_a_regression_is_scored_in_the_units_of_the_output():
    keys = [{}, {"input": "output"}, {"target": "y"}, {"input": "guess"}]
    metrics = [{"type": "mae", "name": f"m{i}", **key} for i, key in enumerate(keys)]
    y = write_regression({"type": "unstandardize", "of": "truth"}, "expm1", metrics=metrics)
    train("run", "--stop-at-step", 0)
    lockstep("predict", "run/latest.h5", "--output", "p.h5", "--layer", "guess", "--layer", "truth")
    got, p = evaluate("run/latest.h5"), read_hdf5("p.h5")
    want = [abs(p["output"] - y).mean()] * 3 + [abs(p["guess"] - p["truth"]).mean()]
    assert [got[metric["name"]] for metric in metrics] == pytest.approx(want, rel=1e-12)


def test_units_that_do_not_match_are_refused():
    write_regression(metrics=[{"type": "mae", "target": "y"}])
    assert "has the units of 'truth'" in failure("train", "job.yaml")
    write_regression({"type": "rescale", "scale": 2})
    assert "other units than the loss" in failure("train", "job.yaml")


def test_squared_error_of_a_classifier_is_that_of_its_probabilities():
    got = score([0.0, 0.0], [0, 1], "binary_cross_entropy", ["mse"], ["sigmoid"])
    assert got["mse"] == 0.25
