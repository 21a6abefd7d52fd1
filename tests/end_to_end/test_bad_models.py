"""A model that cannot work is refused before step 1, by the layer's name and with its shapes."""

from pathlib import Path

import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, sets, train, write_hdf5, write_job

TRAIN = ["train", "job.yaml", "--out", "run"]
MASK = "{type: mask, inputs: [x, length]}"
DENSE = "{type: dense, name: a, units: 4}"

# Layers over x [6, 4], image [5, 5, 3] and length [], and what the message must say.
BAD_LAYERS = {
    "{type: attention, name: a, heads: 3}": ["layer 'a'", "3 heads", "4"],
    "{type: group_norm, name: a, groups: 3}": ["layer 'a'", "3 groups", "[6, 4]"],
    "{type: conv1d, name: a, channels: 2, kernel: 7}": ["layer 'a'", "spans 7", "[6, 4]"],
    "{type: locally_connected1d, channels: 2, kernel: 7}": ["layer '0'", "spans 7", "[6, 4]"],
    "{type: conv_transpose2d, input: image, channels: 2, kernel: 1, padding: 3}": ["[5, 5, 3]"],
    "{type: conv_transpose2d, channels: 2, kernel: 1, output_padding: 1}": ["'output_padding'"],
    "{type: add, name: a, inputs: [x, image]}": ["layer 'a'", "[6, 4]", "[5, 5, 3]"],
    "{type: merge, name: a, inputs: [x, image]}": ["layer 'a'", "[6, 4]", "[5, 5, 3]"],
    "{type: stack, name: a, inputs: [x, image]}": ["layer 'a'", "[6, 4]", "[5, 5, 3]"],
    "{type: unstack, index: 0, count: 2}": ["layer '0'", "stack of 1"],
    "{type: stack, name: a, inputs: [x, x]}, {type: add, inputs: [a, x]}": ["unstack first"],
    "{type: mask, inputs: [x, image]}": ["layer '0'", "[5, 5, 3]", "[6, 4]"],
    "{type: position_embedding, length: 5}": ["layer '0'", "[6, 4]", "at most 5"],
    "{type: prelu, shared_axes: [time]}": ["layer '0'", "axis time", "[6, 4]"],
    "last_time_step, repeat_vector": ["layer '1'", "'times'"],
    "{type: loop, name: a}": ["layer 'a.0'", "'loop' contains itself"],
    f"{DENSE}, {DENSE}": ["layer 'a'", "already"],
    f"{DENSE}, {{type: dense, units: 3, share: a}}": ["layer '1'", "[3, 4]", "[4, 4]"],
    f"{DENSE}, {{type: dense, units: 4, share: b}}": ["layer '1'", "'b'"],
    f"{DENSE}, {{type: dense, units: 4, share: a.wieght}}": ["layer '1'", "'wieght'"],
    "{type: relu, name: a}, {type: dense, units: 4, share: a}": ["layer '1'", "no 'weight'"],
    "{type: dense, units: 4, share: x}": ["layer '0'", "single layer"],
    f"{DENSE}, {{type: unstandardize, of: a}}": ["layer '1'", "standardize", "dense"],
    "standardize, {type: standardize, share: 0.mean}": ["layer '1'", "share all of '0'"],
    "{type: merge, inputs: [x, length]}": ["[6, 4]", "`flatten`"],
    "Linear": ["did you mean 'dense'?"],
    "normalize": ["did you mean 'standardize'?"],
    "{type: dense, units: 4, activation: linear}": ["did you mean 'identity'?"],
    "{type: conv1d, filters: 2, kernel: 1}": ["did you mean 'channels'?"],
    "random_flip": ["layer '0'", "'axis' or 'like'"],
    "{type: random_crop, name: a, padding: 1}, {type: random_flip, like: a}": ["random_crop"],
    "{type: random_flip, name: a, axis: 0}, {type: random_flip, input: image, like: a}": ["[6, 4]"],
    "{type: dense, units: 4, weight_noise: uniform}": ["'uniform'", "drop_connect"],
}

# Settings, for a model that passes x on.
BAD_MEASURES = {
    ("losses=[{type: mse}]",): ["loss 'mse'", "'target'"],
    ("losses=[{type: mean, target: x}]",): ["loss 'mean'", "no 'target'"],
    ("losses=[{type: l1, target: image}]",): ["'image'", "[5, 5, 3]", "[6, 4]"],
    ("losses=[{type: mse, target: 0, mask: image}]",): ["mask 'image'", "[5, 5, 3]", "[6, 4]"],
    ("losses=[{type: mse, target: 0, mask: length}]",): ["train.h5:/length: row 2", "0 to 1"],
    ("losses=[{type: mse, target: 0, output_weights: [1, 2]}]",): ["'output_weights'", "[6, 4]"],
    ("losses=[{type: cross_entropy, target: x, mask: x}]",): ["mask", "each output"],
    ("losses=[{type: cosine_proximity, target: x, mask: x}]",): ["mask", "each output"],
    ("losses=[{type: kl_divergence, target: x, mask: x}]",): ["mask", "each output"],
    ("losses=[{type: kl_divergence, target: x}]", "layers=[softmax]"): ["logits", "softmax"],
    ("losses=[{type: cross_entropy, target: x}]", "layers=[softmax]"): ["logits", "layer '0'"],
    ("losses=[{type: mse, target: x}]", "layers=[{type: stack, inputs: [x, x]}]"): ["unstack"],
    ("losses=[cross_entropy]",): ["needs a 'target'"],
    ("metrics=[auc]",): ["did you mean 'roc_auc'?"],
    ("metrics=[roc_auc, {type: f1, name: roc_auc_per_class}]",): ["'roc_auc_per_class' is taken"],
    ("metrics=[{type: f1, name: r2_per_column}, r2]",): ["'r2_per_column' is taken"],
    ("metrics=[mse]",): ["metric 'mse'", "'target'"],
    ("metrics=[{type: confusion, target: x}]", "checkpoint.best=confusion"): ["a table"],
}


def assert_refused(settings, words):
    write_job(
        {"x": np.ones((7, 6, 4)), "image": np.ones((7, 5, 5, 3)), "length": np.arange(7)},
        blocks={"loop": {"layers": ["loop"]}},
        layers=["identity"],
        losses=[{"type": "mean"}],
        metrics=[],
    )
    message = failure(*TRAIN, *sets(*settings))
    assert [word for word in words if word not in message] == [], message
    assert not Path("run").exists()


@pytest.mark.parametrize("layers", BAD_LAYERS)
def test_layers(layers):
    assert_refused([f"layers=[{layers}]"], BAD_LAYERS[layers])


@pytest.mark.parametrize("settings", BAD_MEASURES, ids=" ".join)
def test_losses_and_metrics(settings):
    assert_refused(settings, BAD_MEASURES[settings])


def write_tagger(masked=True, **spoilt):
    """Row 10 has two real steps. Padding holds what would be refused anywhere else."""
    lengths = np.arange(11) % 4 if masked else np.full(11, 3)
    real = np.arange(3) < lengths[:, None]
    data = {"x": np.where(real, 4.0, np.nan), "y": np.where(real, 1, 77), "length": lengths}
    for field, value in spoilt.items():
        data[field][10, 1] = value
    embedding = {"type": "embedding", "name": "words", "vocabulary": 5, "units": 2}
    write_job(data, layers=[{"type": "mask", "inputs": ["x", "length"]}] * masked + [embedding])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("field", "value"), [("x", 5), ("x", -1), ("x", 0.5), ("y", 2)])
def test_an_index_out_of_range_is_named_by_file_and_row(field, value, masked):
    write_tagger(masked, **{field: value})
    assert f"train.h5:/{field}: row 10 holds the class {value}," in failure(*TRAIN)


def test_masked_indices_are_checked_by_every_command_and_rank():
    write_tagger()
    train("good")
    write_tagger(x=np.nan)
    assert "layer 'words'" in failure(*TRAIN, ranks=3)
    assert "row 10" in failure("eval", "good/latest.h5")
    assert "row 10" in failure("predict", "good/latest.h5", "--output", "output.h5")
    assert not Path("output.h5").exists()


def test_an_index_is_not_rounded_on_its_way_through_layers():
    """2^24 + 1 would round to the vocabulary's last index in f32."""
    index = 2**24 + 1
    layers = f"[{MASK}, {{type: subset, stop: 1}}, {{type: one_hot, classes: {index}}}]"
    write_job({"x": np.full((1, 2), index, "i4"), "length": [2]}, metrics=[])
    settings = sets(f"layers={layers}", "losses=[mean]", "train.dtype=f32")
    assert f"holds the class {index}," in failure(*TRAIN, *settings)


def test_a_column_of_indices_may_stand_beside_other_values():
    write_hdf5("init.h5", {"parameters/1.weight": [[10], [20]]})
    write_job({"x": np.array([[1, 0.5], [0, -7]])}, losses=["mean"], metrics=[])
    layers = "layers=[{type: subset, stop: 1}, {type: embedding, vocabulary: 2, units: 1}]"
    train("run", "--init", "init.h5", "--stop-at-step", 0, *sets(layers))
    lockstep("predict", "run/latest.h5", "--output", "output.h5")
    assert read_hdf5("output.h5")["output"].ravel().tolist() == [20, 10]


@pytest.mark.parametrize("route", [{}, {"mask": "real"}, {"target": "passed"}], ids=str)
@pytest.mark.parametrize("loss", ["binary_cross_entropy", "hinge", "squared_hinge"])
def test_a_label_is_yes_no_or_a_fraction(loss, route):
    def write(label):
        write_job(
            {"x": np.ones((4, 2)), "y": [0, 1, label, 0.25], "real": np.ones(4)},
            layers=[
                {"type": "identity", "name": "passed", "input": "y"},
                {"type": "dense", "input": "x", "units": 1},
            ],
            losses=[{"type": loss, "target": "y"} | route],
        )

    for label in (2, 255, -2 if "hinge" in loss else -1):
        write(label)
        assert f"train.h5:/y: row 2 holds the class {label}," in failure(*TRAIN)
    write(-1 if "hinge" in loss else 0)
    train("run")
