"""safetensors files order flattened features as PyTorch does, with the channels first."""

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    lockstep,
    parameters,
    read_hdf5,
    train,
    write_job,
)
from safetensors_files import read_safetensors, write_safetensors


def layer(kind, name, **options):
    return {"type": kind, "name": name, **options}


CONV = layer("conv2d", "conv", channels=3, kernel=2, activation="tanh")  # gives [3, 2, 3]
FLAT = layer("flatten", "flat")
HEAD = layer("dense", "head", units=3)
IMAGE = layer("reshape", "image", shape=[3, 2, 3])
DECODE = [layer("conv2d", "decode", channels=3, kernel=[3, 2]), layer("global_pool", "pool")]
MODELS = {
    "plain": [CONV, FLAT, HEAD],
    "pooled": [CONV, layer("batch_norm", "n"), layer("max_pool2d", "p", kernel=[1, 2]), FLAT, HEAD],
    "reshaped": [CONV, layer("reshape", "flat", shape=[-1]), HEAD | {"transpose": True}],
    "element_wise": [
        *(CONV, FLAT),
        *(layer(kind, kind) for kind in ("batch_norm", "prelu", "layer_norm", "standardize")),
        layer("dropout", "dropout", rate=0.5),
        HEAD,
    ],
    "formula": [
        *(CONV, FLAT),
        {"name": "f", "formula": "_ * sigmoid(w * _)", "parameters": {"w": {"shape": [18]}}},
        HEAD,
    ],
    "merged": [
        *(CONV, FLAT, layer("dense", "side", units=2)),
        layer("flatten", "raw", input="x"),
        layer("merge", "all", inputs=["side", "flat", "raw"]),
        HEAD,
    ],
    "residual": [
        *(CONV, FLAT, layer("dense", "side", units=18)),
        *(layer("add", "sum", inputs=["side", "flat"]), HEAD),
    ],
    "recurrent": [
        *(CONV, FLAT, layer("repeat_vector", "steps", times=2)),
        *(layer("gru", "gru", units=3), layer("last_time_step", "last")),
    ],
    "decoder": [
        *(CONV, FLAT, layer("dense", "code", units=2), layer("dense", "grow", units=18)),
        *(layer("batch_norm", "norm"), IMAGE, layer("relu", "relu"), *DECODE),
    ],
    "tied": [
        *(CONV, FLAT, layer("dense", "code", units=2)),
        *(layer("dense", "grow", units=18, transpose=True, share="code.weight"), IMAGE, *DECODE),
    ],
}


def as_in_pytorch(layers):
    """The model with each change of order spelled out, so that its weights need none."""
    for item in layers:
        if item is IMAGE:
            yield layer("reshape", "planes", shape=[3, 3, 2])
            yield layer("permute", "image", axes=[1, 2, 0])
        elif item["name"] in ("flat", "raw"):
            yield layer("permute", f"{item['name']}_first", axes=[2, 0, 1], input=item.get("input"))
            yield layer("flatten", item["name"])
        else:
            yield item


def write_model(layers):
    layers = [{key: value for key, value in item.items() if value is not None} for item in layers]
    write_job(examples(4, shape=(4, 3, 2)), layers=layers)


def start(out, *words):
    train(out, "--stop-at-step", 0, *words)


def export(run):
    return lockstep("export", f"{run}/latest.h5", "--output", f"{run}.safetensors").stderr


def predictions(run):
    lockstep("predict", f"{run}/latest.h5", "--output", "output.h5")
    return read_hdf5("output.h5")["output"]


@pytest.mark.parametrize("name", MODELS)
def test_weights_are_converted_in_both_directions(name):
    write_model(as_in_pytorch(MODELS[name]))
    train("theirs")
    export("theirs")
    weights = read_safetensors("theirs.safetensors")
    assert_same_bits({key: weights[key] for key in parameters("theirs")}, parameters("theirs"))

    write_model(MODELS[name])
    start("ours", "--init", "theirs.safetensors")
    np.testing.assert_allclose(predictions("ours"), predictions("theirs"), rtol=1e-10)
    assert export("ours") == ""
    assert_same_bits(read_safetensors("ours.safetensors"), weights)


@pytest.mark.parametrize(
    "between",
    [
        [FLAT | {"channels_first": True}],
        [FLAT | {"channels_first": False}],
        [layer("dense", "mix", units=2), FLAT],
        [layer("reshape", "tokens", shape=[6, 3]), FLAT],
        [layer("global_pool", "pool"), layer("repeat_vector", "steps", times=2), FLAT],
    ],
)
def test_an_order_that_is_the_same_in_pytorch_stays(between):
    write_model([CONV, *between, HEAD])
    start("first")
    assert export("first") == ""
    assert_same_bits(read_safetensors("first.safetensors"), parameters("first"))


@pytest.mark.parametrize(
    ("layers", "remedy"),
    [
        ([FLAT], "channels_first"),
        ([CONV, FLAT, layer("subset", "some", stop=5)], "channels_first"),
        ([CONV, layer("reshape", "flat", shape=[3, 6]), layer("global_pool", "pool")], "permute"),
    ],
)
def test_an_ambiguous_order_is_refused_unless_the_file_states_it(layers, remedy):
    write_model([*layers, HEAD])
    train("first")
    write_safetensors("plain.safetensors", parameters("first"))
    message = failure("train", "job.yaml", "--init", "plain.safetensors")
    assert "layer 'flat'" in message
    assert remedy in message

    assert "keeps the channels last" in export("first")
    assert_same_bits(read_safetensors("first.safetensors"), parameters("first"))
    start("again", "--init", "first.safetensors")
    assert_same_bits(parameters("again"), parameters("first"))


def test_an_ambiguous_order_before_a_new_head_does_not_matter():
    write_model([CONV, FLAT, layer("subset", "some", stop=5), HEAD | {"reinit": True}])
    start("first")
    write_safetensors("plain.safetensors", parameters("first"))
    start("again", "--init", "plain.safetensors")
