"""Jobs that are ambiguous, or have keys without effect, are refused before the first step."""

import numpy as np
import pytest
import yaml

from harness import examples, failure, sets, train, write_job

HEAD = "{type: dense, units: 3}"
TWIN = "{name: a, type: dense, units: 5%s}, {type: dense, units: 5, share: a%s}"
BLOCKS = {"pair": {"layers": ["tanh", "layer_norm"]}, "bare": {"layers": ["tanh"]}}


def check(words, *settings):
    """Without `words`, the job must start."""
    if words:
        assert words in failure("train", "job.yaml", "--out", "run", *sets(*settings))
    else:
        train("run", "--stop-at-step", 0, *sets(*settings))


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("{type: scale, init: he_normal}", "'init' has no effect"),
        ("{type: scale, init: zeros}", None),
        ("{type: scale, constraint: non_negative}", "'constraint' has no effect"),
        ("{type: scale, weight_decay: 0.1}", "decay_vectors"),
        ("{type: scale, weight_decay: 0}", None),
        ("{type: standardize, lr_scale: 2}", "'lr_scale' has no effect"),
        ("{type: relu, frozen: true}", "'frozen' has no effect"),
        ("{type: relu, reinit: true}", "'reinit' has no effect"),
        ("{type: relu, weight_noise: {type: gaussian, std: 1}}", "'weight_noise' has no effect"),
        ("{type: dropout, rate: 0.5, frozen: true}", None),
        ("{name: a, type: tanh}, {type: tanh, share: a}", "'share' has no effect"),
        ("{name: a, type: bare}, {type: bare, share: a}", None),
        ("{type: reshape, shape: [5, 1]}, {type: global_pool, p: 3}", "'mode: pnorm'"),
        ("{type: pair, lr_scale: 2}", None),
        ("{type: bare, lr_scale: 2}", "layer '0' (bare): 'lr_scale'"),
        (TWIN % ("", ", lr_scale: 2"), "'lr_scale' has no effect"),
        (TWIN % (", lr_scale: 2", ", lr_scale: 2"), None),
        (TWIN % (", frozen: true", ", frozen: false"), "frozen layer 'a'"),
    ],
)
def test_keys_of_layers(layers, words):
    write_job(layers=yaml.safe_load(f"[{layers}, {HEAD}]"), blocks=BLOCKS)
    check(words, "train.optimizer.decay_vectors=false")


REGRESSION = ["layers.head.units=1", "losses.0.type=mse"]
BINARY = ["layers.head.units=1", "losses.0={type: binary_cross_entropy, input: head, target: y}"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["metrics.0.threshold=1"], "'threshold' has no effect"),
        (["metrics.0.threshold=1", "train.lint=false"], None),
        (REGRESSION, "that of a regression"),
        ([*REGRESSION, "metrics.0.threshold=0.5"], None),
        ([*REGRESSION, "metrics=[perplexity]"], "logits or probabilities"),
        ([*BINARY, "metrics=[mae]"], "would compare the logits"),
        (
            [
                *BINARY,
                "layers.+={name: p, type: sigmoid}",
                "metrics=[{type: f1, input: p, threshold: 0}]",
            ],
            "between 0 and 1",
        ),
        (["layers.+=softmax", "layers.+=flatten"], "remove the softmax"),
        (["layers.head.units=5", "losses.0.target=x", "losses.0.ignore_index=0"], "ignore_index"),
    ],
    ids=str,
)
def test_keys_of_metrics_and_losses(settings, words):
    data = examples(8)
    write_job(data | {"y": data["y"] % 2})
    check(words, *settings)


ONE = "{type: dense, units: 1}"


@pytest.mark.parametrize(
    ("fields", "layers", "loss", "words"),
    [
        ("yx", ONE, "target: y", "give it `input: x`"),
        ("yx", f"{ONE}, {{type: add, inputs: ['0', x]}}", "target: y", "give it `input: x`"),
        ("wxy", ONE, "target: y, sample_weight: w", "would read 'w'"),
        ("xy", f"{{name: t, type: standardize, input: y}}, {ONE}", "target: t", "would read 't'"),
        (
            "yx",
            "{name: t, type: standardize}, {type: dense, units: 1, input: x}",
            "target: t",
            None,
        ),
        ("yx", "{type: dense, units: 1, input: y}", "target: y", None),
        ("xw", ONE, "target: x, sample_weight: w", None),
    ],
)
def test_the_target_is_no_input_by_accident(fields, layers, loss, words):
    sections = yaml.safe_load(f"{{layers: [{layers}], losses: [{{type: mse, {loss}}}]}}")
    write_job({field: np.arange(4.0)[:, None] for field in fields}, metrics=[], **sections)
    check(words)


@pytest.mark.parametrize(
    ("count", "shape", "setting", "refused"),
    [
        (8, (5,), "train.batch_size=1", True),
        (8, (5,), "train.micro_batch_size=1", True),
        (1, (5,), "train.batch_size=8", True),
        (8, (2, 5), "train.batch_size=1", False),
        (8, (5,), "train.batch_size=7", False),
    ],
)
def test_batch_norm_of_one_value(count, shape, setting, refused):
    layers = ["batch_norm", "flatten", yaml.safe_load(HEAD)]
    write_job(examples(count, shape=shape), layers=layers)
    check(refused and "one value at a time", setting)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("loss", "value", "refused"),
    [
        ("binary_cross_entropy", 37.5, True),
        ("binary_cross_entropy", 0.375, False),
        ("hinge", -1.5, True),
        ("hinge", -0.5, False),
        ("poisson", -0.5, True),
        ("kl_divergence", 37.5, True),
        ("cross_entropy", -0.5, True),
    ],
)
def test_targets_that_would_leave_a_loss_without_a_bound(loss, value, refused, masked):
    y = np.full((4, 2), 0.5)
    y[2, 1] = value
    losses = [{"type": loss, "target": "y", "mask": "real" if masked else None}]
    write_job({"x": y, "y": y, "real": [1] * 4}, layers=["scale"], losses=losses, metrics=[])
    check(refused and str(value))


@pytest.mark.parametrize(("target", "words"), [("z", "has no bounds"), (2, "is 2, but")])
def test_labels_from_a_layer_or_a_number(target, words):
    layers = [{"type": "standardize", "name": "z"}, {"type": "scale", "input": "x"}]
    losses = [{"type": "binary_cross_entropy", "target": target}]
    write_job({"x": np.eye(2)}, layers=layers, losses=losses, metrics=[])
    check(words)


def test_large_indices_that_a_layer_would_round():
    table = {"type": "embedding", "vocabulary": 2**24 + 2, "units": 1}
    layers = [{"type": "rescale", "offset": -1}, table]
    write_job({"x": [1, 2]}, layers=layers, losses=["mean"], metrics=[])
    check("rounds those above 2^24", "train.dtype=f32")
