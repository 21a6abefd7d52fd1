"""Metrics against the values stored from scikit-learn, and each example's loss."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import (
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    read_hdf5,
    sets,
    step_of,
    train,
    write_job,
)

CASES = json.loads((Path(__file__).parents[1] / "metrics/expected.json").read_text())["cases"]
SPELT_OUT = {
    "top_k_accuracy": {"type": "top_k_accuracy", "k": 2},
    "binned_auc": {"type": "roc_auc", "name": "binned_auc", "thresholds": 7},
}
CHECKPOINT = "run/latest.h5"


def arrays(case):
    return {field: np.array(values) for field, values in CASES[case]["data"].items()}


def judge(data, loss, want, layers=("identity",), ranks=None):
    """Evaluates a model that passes its input on."""
    metrics = [SPELT_OUT.get(name, name) for name in want if "_per_" not in name]
    write_job(data, layers=list(layers), losses=[{"target": "y"} | loss], metrics=metrics)
    train("run", "--stop-at-step", 0)
    got = evaluate(CHECKPOINT, ranks=ranks)
    assert got.keys() == want.keys() | {"examples", "loss"}
    for name, value in want.items():
        ours, theirs = np.array(got[name], float), np.array(value, float)  # null is NaN
        assert ours.shape == theirs.shape, name
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("case", CASES)
def test_plain(case, ranks):
    judge(arrays(case), {"type": CASES[case]["loss"]}, CASES[case]["plain"], ranks=ranks)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("case", CASES)
def test_mask_and_weights_come_from_the_loss(case, ranks):
    data = arrays(case)
    for field in ("x", "y", "weight"):
        data[field] = data[field].astype(float)
        data[field][~data["real"]] = np.nan
    loss = {"type": CASES[case]["loss"], "mask": "real", "sample_weight": "weight"}
    judge(data, loss, CASES[case]["weighted"], ranks=ranks)


@pytest.mark.parametrize("case", CASES)
def test_real_steps_of_sequences_count_as_rows(case):
    data = {
        field: np.concatenate([x, 0 * x[:1]]).astype(x.dtype).reshape(7, 6, *x.shape[1:])
        for field, x in arrays(case).items()
    }
    loss = {"type": CASES[case]["loss"], "sample_weight": "weight"}
    judge(data, loss, CASES[case]["weighted"], [{"type": "mask", "inputs": ["x", "real"]}])


def test_one_hot_targets_count_as_their_class():
    data = arrays("classes")
    data["y"] = np.eye(5)[data["y"]]
    judge(data, {"type": "cross_entropy"}, CASES["classes"]["plain"])


def test_the_ignored_class_does_not_count():
    data = arrays("classes")
    data["y"][~data["real"]] = -1
    loss = {"type": "cross_entropy", "ignore_index": -1, "sample_weight": "weight"}
    judge(data, loss, CASES["classes"]["weighted"])


def roc_corners(scores, is_own):
    thresholds = np.r_[np.inf, np.unique(scores)[::-1]]
    return [[np.mean(scores[side] >= at) for at in thresholds] for side in (~is_own, is_own)]


@pytest.mark.parametrize(("ranks", "bins"), [(None, None), (3, None), (None, 6)])
def test_roc_curve_has_its_points_at_equal_steps(ranks, bins):
    data = examples(50, shape=(4,))  # the last class never occurs
    data["x"] += np.random.default_rng(1).normal(size=(50, 4))
    data["x"][10:20] = data["x"][:10]  # ties
    metric = {"type": "roc_curve", "points": 21, "thresholds": bins}
    write_job(data, layers=["identity"], metrics=[metric])
    train("run", "--stop-at-step", 0)
    *curves, undefined = evaluate(CHECKPOINT, ranks=ranks)["roc_curve"]
    assert undefined == [[None, None]] * 21
    chances = np.exp(data["x"]) / np.exp(data["x"]).sum(axis=1, keepdims=True)
    for label, curve in enumerate(curves):
        scores = np.floor(chances[:, label] * bins) if bins else chances[:, label]
        x, y = roc_corners(scores, data["y"] == label)
        want = [np.interp(np.linspace(0, 2, 21), np.add(x, y), rate) for rate in (x, y)]
        np.testing.assert_allclose(np.transpose(curve), want, atol=1e-12)


def test_threshold_moves_the_decision():
    data = arrays("binary")
    metric = {"type": "accuracy", "threshold": 0.5}
    loss = {"type": "binary_cross_entropy", "target": "y"}
    write_job(data, layers=["identity"], losses=[loss], metrics=[metric])
    train("run", "--stop-at-step", 0)
    want = np.mean((data["x"][:, 0] > 0.5) == data["y"])
    assert evaluate(CHECKPOINT)["accuracy"] == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize(("best", "choose"), [("roc_auc", np.argmax), ("perplexity", np.argmin)])
def test_log_holds_arrays_and_best_follows_the_metric(best, choose):
    write_job(metrics=["confusion", "roc_auc", "perplexity"], checkpoint={"best": best})
    train("run", ranks=3)
    last = evaluate(CHECKPOINT)
    assert logged("run", "confusion", "validation")[-1] == last["confusion"]
    assert logged("run", "roc_auc_per_class", "validation")[-1] == last["roc_auc_per_class"]
    steps, scores = logged("run", "step", "validation"), logged("run", best, "validation")
    assert step_of("run/best.h5") == steps[choose(scores)]
    table = lockstep("eval", CHECKPOINT).stdout.split("confusion\n")[1].splitlines()[1:4]
    assert [list(map(int, line.split()[1:4])) for line in table] == last["confusion"]


@pytest.mark.parametrize("ranks", [None, 3])
def test_each_example_has_the_loss_of_a_batch_of_its_own(ranks):
    rng = np.random.default_rng(0)
    x, y, lengths = rng.normal(size=(11, 4, 2)), rng.normal(size=(11, 4, 2)), np.arange(11) % 5
    write_job(
        {"x": x, "y": y, "length": lengths},
        layers=[{"type": "mask", "inputs": ["x", "length"]}],
        losses=[{"type": "mse", "target": "y"}, {"type": "l1", "target": 0, "weight": 0.5}],
        metrics=[],
    )
    train("run", "--stop-at-step", 0, *sets("train.micro_batch_size=2"))
    assert evaluate(CHECKPOINT, "--per-example", "each.h5", ranks=ranks) == pytest.approx(
        evaluate(CHECKPOINT), rel=1e-12
    )
    want = [
        ((a - b)[:n] ** 2).mean() + 0.5 * abs(a[:n]).sum() / n if n else 0
        for a, b, n in zip(x, y, lengths, strict=True)
    ]
    each = read_hdf5("each.h5")
    np.testing.assert_allclose(each["loss"], want, rtol=1e-12)
    assert each["index"].tolist() == list(range(11))


def test_per_example_refuses_to_overwrite_the_data():
    write_job(examples(5))
    train("run", "--stop-at-step", 0)
    assert "would replace" in failure("eval", CHECKPOINT, "--per-example", "train.h5")


@pytest.mark.parametrize("metric", ["roc_auc", {"type": "roc_auc", "thresholds": 30}])
def test_merging_two_classes_leaves_the_area_of_the_third(metric):
    random = np.random.default_rng(5)
    y = random.integers(3, size=200)
    x = random.normal(size=(200, 3)) + np.eye(3)[y]
    merged = {"x": np.stack([x[:, 0], np.logaddexp(x[:, 1], x[:, 2])], 1), "y": y.clip(max=1)}
    areas = []
    for out, data in {"three": {"x": x, "y": y}, "two": merged}.items():
        losses = [{"type": "cross_entropy", "target": "y"}]
        write_job(data, layers=["identity"], losses=losses, metrics=[metric])
        train(out, "--stop-at-step", 0)
        areas.append(evaluate(f"{out}/latest.h5")["roc_auc_per_class"][0])
    assert 0.6 < areas[0] < 0.95
    assert areas[1] == pytest.approx(areas[0], rel=1e-12)


@pytest.mark.parametrize(("loss", "width"), [("cross_entropy", 3), ("binary_cross_entropy", 1)])
def test_an_output_of_nan_is_no_decision_unless_it_is_masked(loss, width):
    names = ["accuracy", "precision", "recall", "f1", "roc_auc"]
    x = np.exp(np.eye(3)[[0, 1, 0, 0], :width] - 0.5)
    x[2, -1] = -1  # whose logarithm is NaN
    y = [0, 1, 0, 0] if width > 1 else [1, 0, 0, 1]
    losses = [{"type": loss, "target": "y", "mask": "real"}]
    write_job(
        {"x": x, "y": y, "real": [1, 1, 0, 1]},
        layers=["log"],
        losses=losses,
        metrics=[*names, "confusion"],
    )
    train("run", "--stop-at-step", 0)
    scores = evaluate(CHECKPOINT)
    assert [scores[name] for name in names] == [1] * 5
    write_job({"x": x, "y": y, "real": [1, 1, 1, 1]})
    scores = evaluate(CHECKPOINT)
    assert [scores[name] for name in names] == [None] * 5
    assert any(None in row for row in scores["confusion"])


def test_hinge_reads_a_label_of_zero_as_minus_one():
    losses = [{"type": "hinge", "target": "y"}]
    write_job({"x": [2.0, -3.0, 0.5], "y": [0, 0, 1]}, layers=["identity"], losses=losses)
    train("run", "--stop-at-step", 0)
    assert evaluate(CHECKPOINT)["loss"] == pytest.approx((3 + 0 + 0.5) / 3, rel=1e-12)
