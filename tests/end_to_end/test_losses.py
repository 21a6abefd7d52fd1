"""Losses of whole examples, missing targets and named losses, against NumPy."""

import numpy as np
import pytest

from harness import (
    evaluate,
    failure,
    logged,
    parameters,
    sets,
    train,
    write_hdf5,
    write_job,
)

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(7, 5, 2)), RANDOM.normal(size=(7, 5, 3))
WEIGHT, SCALE = RANDOM.normal(size=(3, 2)), RANDOM.random(7)
CLASSES = RANDOM.integers(0, 3, (7, 5))
CLASSES[0], CLASSES[1, :2] = -100, -100
GAPS = np.where(RANDOM.random(Y.shape) < 0.3, np.nan, Y)
GAPS[0], GAPS[3, 1] = np.nan, np.nan
DENSE = {"type": "dense", "name": "fc", "units": 3, "bias": False}
ONE_STEP = {"steps": 1, "micro_batch_size": 2, "optimizer": {"type": "sgd", "lr": 1}}


def relative_errors(y):
    """Of the examples that have a target."""
    return np.sqrt(np.nansum((y - GAPS)[1:] ** 2, (1, 2)) / np.nansum(GAPS[1:] ** 2, (1, 2)))


def dice(y):
    counts = (CLASSES >= 0)[..., None]
    p, t = np.exp(y) / np.exp(y).sum(-1, keepdims=True) * counts, CLASSES[..., None] == range(3)
    each = 1 - (2 * (p * t).sum(1) + 1e-5) / ((p + t).sum(1) + 1e-5)
    return np.mean((each.mean(1) * SCALE)[1:])


LOSSES = {
    "mse": ({"ignore_nan": True}, lambda y: np.nanmean((y - GAPS) ** 2 * SCALE[:, None, None])),
    "l1": (
        {"ignore_nan": True},
        lambda y: np.nansum(abs(y - GAPS) * SCALE[:, None, None]) / (GAPS == GAPS).any(-1).sum(),
    ),
    "relative_l2": ({"ignore_nan": True}, lambda y: np.mean(relative_errors(y) * SCALE[1:])),
    "dice": ({"target": "classes"}, dice),
}


def job(losses, y=GAPS, x=X, **sections):
    data = {"x": x, "y": y, "classes": CLASSES, "scale": SCALE}
    sections = {"layers": [DENSE], "metrics": [], "train": ONE_STEP} | sections
    write_job(data, losses=losses, **sections)
    write_hdf5("init.h5", {"parameters/fc.weight": WEIGHT})


@pytest.mark.parametrize("ranks", [None, 3])
def test_values_and_gradients(ranks):
    common = {"target": "y", "sample_weight": "scale", "weight": 0.5}
    job([common | {"type": name} | options for name, (options, _) in LOSSES.items()])
    train("run", "--init", "init.h5", ranks=ranks)

    def total(weight):
        return sum(0.5 * formula(X @ weight.T) for _, formula in LOSSES.values())

    nudges = np.eye(6).reshape(6, 3, 2) * 1e-6
    gradient = np.reshape([total(WEIGHT + h) - total(WEIGHT - h) for h in nudges], (3, 2)) / 2e-6
    trained = parameters("run")["fc.weight"]
    np.testing.assert_allclose(WEIGHT - trained, gradient, rtol=1e-6)
    assert logged("run", "loss") == pytest.approx([total(WEIGHT)], rel=1e-12)
    for name, (_, formula) in LOSSES.items():
        for split, weight in ("train", WEIGHT), ("validation", trained):
            want = [formula(X @ weight.T)]
            assert logged("run", f"loss/{name}", split) == pytest.approx(want, rel=1e-12)


def test_metrics_leave_out_what_the_loss_does():
    strict = {"type": "mae", "name": "strict", "ignore_nan": False}
    metrics = ["mse", "relative_l2", {"type": "mean", "input": "x"}]
    job([{"type": "mse", "target": "y", "ignore_nan": True}], metrics=metrics)
    train("run", "--init", "init.h5", "--stop-at-step", 0)
    got, y = evaluate("run/latest.h5"), X @ WEIGHT.T
    assert got["mse_per_column"] == pytest.approx(np.nanmean((y - GAPS) ** 2, (0, 1)), rel=1e-12)
    assert got["relative_l2"] == pytest.approx(relative_errors(y).mean(), rel=1e-12)
    assert got["mean"] == pytest.approx(X.mean(), rel=1e-12)
    assert "loss/mse" not in got
    job([{"type": "mse", "target": "y", "ignore_nan": True}], metrics=[strict])
    assert "the validation strict is not finite" in failure("train", "job.yaml", "--out", "other")


def test_a_standardized_target_has_the_statistics_of_its_numbers():
    layers = [
        {"type": "standardize", "name": "target", "input": "y"},
        DENSE | {"input": "x"},
        {"type": "unstandardize", "of": "target"},
    ]
    loss = {"type": "mse", "input": "fc", "target": "target", "ignore_nan": True}
    job([loss], layers=layers, metrics=["mae"])
    train("run")
    got = parameters("run")
    np.testing.assert_allclose(got["target.std"], np.nanstd(GAPS, (0, 1)), rtol=1e-12)
    y = X @ got["fc.weight"].T * got["target.std"] + got["target.mean"]
    want = np.nanmean(abs(y - GAPS), (0, 1)).mean()
    assert logged("run", "mae", "validation") == pytest.approx([want], rel=1e-12)


def test_nan_in_an_input_is_blamed_and_not_the_ignored_ones():
    x = X.copy()
    x[3, 2, 1] = np.nan
    data = {"y": GAPS, "x": x}
    loss = {"type": "mse", "target": "y", "ignore_nan": True}
    write_job(data, layers=[DENSE | {"input": "x"}], losses=[loss], metrics=[])
    assert "validation.h5:/x: row 3" in failure("train", "job.yaml")
    assert "field 'x'" in failure("train", "job.yaml", *sets("data.validation=null"), status=1)


def test_an_infinity_among_ignored_nan_is_blamed():
    y = GAPS.copy()
    y[3, 4, 2] = np.inf
    job([{"type": "mse", "target": "y", "ignore_nan": True}], y=y)
    assert "holds an infinity" in failure("train", "job.yaml")


def test_a_line_has_the_mean_of_each_loss_across_a_stop():
    losses = [{"type": "mse", "target": 0}, {"type": "mse", "target": "y", "weight": 2}]
    job(losses, y=Y, train={"steps": 4, "batch_size": 3}, checkpoint={"best": "loss/mse_1"})
    train("each")
    train("mean", *sets("train.log_every=4"), "--stop-at-step", 2)
    train("mean", *sets("train.log_every=4"))
    for key in ("loss/mse", "loss/mse_1"):
        assert logged("mean", key) == pytest.approx([np.mean(logged("each", key))], rel=1e-12)


@pytest.mark.parametrize(
    ("losses", "metrics", "message"),
    [
        ([{"name": "a"}, {"name": "a"}], [], "the name 'a' is taken; give this loss another"),
        ([{}, {}], [{"type": "mae", "name": "loss/mse"}], "the name 'loss/mse' is taken"),
        ([{"target": 0, "ignore_nan": True}], [], "'ignore_nan' has no effect"),
        ([{"type": "relative_l2", "target": 0}], [], "norm of its target, which cannot be 0"),
        ([{"type": "relative_l2", "sample_weight": "classes"}], [], "scores whole examples"),
        ([{}], [{"type": "mean", "target": "y"}], "metric 'mean': it takes no 'target'"),
    ],
)
def test_refusals(losses, metrics, message):
    job([{"type": "mse", "target": "y"} | loss for loss in losses], y=Y, metrics=metrics)
    assert message in failure("train", "job.yaml")
