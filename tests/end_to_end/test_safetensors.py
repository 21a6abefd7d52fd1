"""Parameters from safetensors files, and into them."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    lockstep,
    parameters,
    sets,
    snapshot,
    train,
    write_job,
)
from safetensors_files import as_bf16, join, lay_out, read_safetensors, write_safetensors

INIT = ["--init", "weights.bin"]  # the content decides, not the name
TIED = [
    {"type": "dense", "name": "first", "units": 5, "bias": False},
    {"type": "dense", "name": "tied", "units": 5, "share": "first.weight"},
    {"type": "dense", "name": "again", "units": 5, "share": "tied"},
]


def start(*words, out="run", **options):
    """Returns what it says."""
    return train(out, *INIT, "--stop-at-step", 0, *words, **options).stderr


def refusal(content):
    Path("weights.bin").write_bytes(content)
    message = failure("train", "job.yaml", *INIT)
    assert "weights.bin" in message
    return message


def draw(**shapes):
    rng = np.random.default_rng(0)
    return {name.replace("_", "."): rng.normal(size=shape) for name, shape in shapes.items()}


@pytest.fixture
def weights():
    write_job()
    return draw(hidden_weight=(6, 5), hidden_bias=6, head_weight=(3, 6), head_bias=3)


@pytest.mark.parametrize(("dtype", "ranks"), [("f64", None), ("f32", 2)])
def test_each_real_type_is_converted_at_any_alignment(dtype, ranks):
    write_job(examples(4, shape=(30000,)), train={"dtype": dtype})  # more than is converted at once
    drawn = draw(hidden_bias=6, hidden_weight=(6, 30000), head_weight=(3, 6), head_bias=3)
    stored = {name: drawn[name].astype(to) for name, to in zip(drawn, "dfff", strict=True)}
    stored["hidden.weight"] = stored["hidden.weight"].astype("f2")
    exact = stored | {"head.bias": np.array([1.5, -0.375, 2.0**100])}
    stored["head.bias"] = as_bf16(exact["head.bias"])
    write_safetensors("weights.bin", {"odd": np.array([True])} | stored)
    start(ranks=ranks)
    want = {name: array.astype("f8" if dtype == "f64" else "f4") for name, array in exact.items()}
    assert_same_bits(parameters("run"), want)


def test_counters_and_masks_may_be_left_over(weights):
    counters = {f"norm{i}.num_batches_tracked": np.array(7) for i in range(40)}
    untrained = {
        "cast.num_batches_tracked": np.array(7.0),
        "attn.bias": np.tri(4)[None, None],
        "attn.masked_bias": np.array(-1e4),
        "attn_mask": np.triu(np.full((4, 4), -np.inf), 1),
        "empty": np.ones((0, 3)),
    }
    write_safetensors("weights.bin", counters | weights | untrained)
    said = start()
    assert "40 tensors of weights.bin" in said
    assert "norm0.num_batches_tracked (I64)" in said
    assert "5 parameters of weights.bin are not used: attn.bias" in said
    assert_same_bits(parameters("run"), weights)


@pytest.mark.parametrize(
    "spare", [np.ones(4), np.zeros(4), np.tri(4) / 2, np.arange(3.0), np.ones((1,) * 9)]
)
def test_trained_tensor_that_is_left_over_is_refused(weights, spare):
    message = refusal(join(*lay_out(weights | {"spare.0.weight": spare})))
    assert "1 trained tensors that the model does not use: spare.0.weight." in message
    assert "--init-unused" in message


@pytest.mark.parametrize("names", [["rnn"], ["*_l1"], ["rnn.weight_l1", "rnn.bias_l1"]])
def test_left_over_tensors_may_be_named(weights, names):
    spare = {"rnn.weight_l1": np.arange(3.0), "rnn.bias_l1": np.arange(3.0)}
    write_safetensors("weights.bin", weights | spare)
    too_few = ["--init-partial", "--init-unused", "rn", "--init-unused", "rnn.bias_l1"]
    assert "does not use: rnn.weight_l1." in failure("train", "job.yaml", *INIT, *too_few)
    start(*(f"--init-unused={name}" for name in names))
    assert_same_bits(parameters("run"), weights)


@pytest.mark.parametrize("style", [{"indent": "\t"}, {"ensure_ascii": False}], ids=["tabs", "utf8"])
def test_any_json_serves_as_header(style):
    name = 'é "\\ \u20ac \U0001f600'
    write_job(layers=[{"type": "dense", "name": name, "units": 3, "bias": False}])
    weights = {f"{name}.weight": np.arange(15.0).reshape(3, 5)}
    header, data = lay_out(weights)
    header[f"{name}.weight"]["later"] = [{"a": None, "b": [True, False, -1.5e-30]}, []]
    header["__metadata__"] = {"k" * 2000: "\x7f\x85\0\n}"}
    Path("weights.bin").write_bytes(join(json.dumps(header, **style) + "   ", data))
    start()
    assert_same_bits(parameters("run"), weights)


def test_missing_parameters_are_refused_beside_the_names_that_are_there(weights):
    prefixed = {f"module.{name}": array for name, array in weights.items()}
    message = refusal(join(*lay_out(prefixed | {"head.bias": np.arange(3)})))
    assert "lacks 4 of the model's parameters: hidden.weight" in message
    assert "module.hidden.weight" in message


def test_wrong_shape_is_refused_unless_its_layer_says_reinit(weights):
    message = refusal(join(*lay_out(weights | {"head.weight": np.ones((6, 3))})))
    assert "head.weight has shape [6, 3], but the model needs [3, 6]" in message
    assert "reinit: true, layer 'head'" in message
    assert "not used: head.bias, head.weight" in start(*sets("layers.1.reinit=true"))


def test_values_beyond_the_models_type_are_refused(weights):
    write_job(train={"dtype": "f32"})
    message = refusal(join(*lay_out(weights | {"head.bias": np.array([0, 1e300, 0])})))
    assert "head.bias holds NaN, or values beyond f32" in message


@pytest.mark.parametrize(
    ("names", "unused"),
    [(["first"], 0), (["tied"], 0), (["again"], 0), (["first", "tied"], 0), (["first", "tied"], 1)],
)
def test_shared_weight_is_found_under_any_of_its_names(names, unused):
    write_job(layers=TIED)
    want = draw(first_weight=(5, 5), tied_bias=5)
    stored = {f"{name}.weight": want["first.weight"] + i * unused for i, name in enumerate(names)}
    write_safetensors("weights.bin", stored | {"tied.bias": want["tied.bias"]})
    if unused:
        assert "does not use: tied.weight" in failure("train", "job.yaml", *INIT)
    start(*["--init-unused", "tied.weight"] * unused)
    assert_same_bits(parameters("run"), want)


@pytest.mark.parametrize("kept", [3, 9, 100, -1])
def test_truncated_file_is_refused(weights, kept):
    assert "is truncated" in refusal(join(*lay_out(weights))[:kept])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data_offsets": [232, 280]}, "hidden.bias overlaps hidden.weight"),
        ({"data_offsets": [10**15, 10**15 + 48]}, "the tensors before it end at 240"),
        ({"data_offsets": [288, 240]}, "offsets 288 to 240 of hidden.bias"),
        ({"data_offsets": [-8, 40]}, "expected a whole number"),
        ({"data_offsets": [240, 2**64]}, "too big integer"),
        ({"data_offsets": [240]}, "hidden.bias needs a dtype, a shape and two data_offsets"),
        ({"shape": [7]}, "do not fit F64 [7]"),
        ({"shape": [2**32, 2**32, 6]}, "do not fit F64"),
        ({"dtype": 5}, "Expected string"),
    ],
)
def test_entry_that_does_not_fit_is_refused(weights, change, cause):
    header, data = lay_out(weights)
    header["hidden.bias"] |= change
    assert cause in refusal(join(header, data))


def test_other_damage_is_refused(weights):
    header, data = lay_out(weights)
    assert "3 bytes follow its last tensor" in refusal(join(header, data + b"end"))
    twice = json.dumps(header).replace("head.bias", "hidden.bias")
    assert 'duplicate object key near \'"hidden.bias"' in refusal(join(twice, data))
    assert "a needs a dtype, a shape" in refusal(join({"a": {"dtype": "F32"}}, b""))
    assert "maximum parsing depth" in refusal(join('{"__metadata__":' + "[" * 100000, b""))
    assert "more than 4000000 values" in refusal(join('{"a":[' + "{}," * 2000000 + "0]}", b""))
    assert "end of file expected" in refusal(join("{}\0{}", b""))
    assert "claims a header" in refusal(b"\xff\xff\xff\xff\0\0\0\0{}")


@pytest.mark.usefixtures("weights")
def test_refusal_says_what_the_file_is():
    assert "git lfs pull" in refusal(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "safetensors or HDF5" in refusal(b"Entry not found")
    assert "torch.save" in refusal(pickle.dumps({"weight": [1.0]}, protocol=2))
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    assert "torch.save" in refusal(Path("model.pt").read_bytes())


def test_safetensors_in_place_of_a_checkpoint_is_told_the_way(weights):
    write_safetensors("weights.bin", weights)
    assert "--init 'weights.bin' --stop-at-step 0" in failure("eval", "weights.bin")


def export(**options):
    """Returns what it says."""
    return lockstep("export", "run/latest.h5", "--output", "out.safetensors", **options).stderr


@pytest.mark.parametrize(("dtype", "ranks"), [("f64", None), ("bf16", 2)])
def test_export_has_a_tied_weight_twice_and_a_shared_layer_once(dtype, ranks):
    odd = {"type": "batch_norm", "name": 'é "\\\t'}
    write_job(layers=[*TIED, odd], train={"dtype": dtype, "epochs": 1})
    train("run")
    export(ranks=ranks)
    want = parameters("run")
    assert_same_bits(
        read_safetensors("out.safetensors"), want | {"tied.weight": want["first.weight"]}
    )
    assert b'"__metadata__":{"format":"pt"}' in Path("out.safetensors").read_bytes()
    said = train("again", "--init", "out.safetensors", "--stop-at-step", 0).stderr
    assert "not used" not in said
    assert_same_bits(parameters("again"), want)


def test_export_never_replaces_its_checkpoint():
    write_job()
    train("run", "--stop-at-step", 0)
    Path("run/latest.h5").rename("run/old.safetensors")
    before = snapshot("run")
    assert "replace" in failure("export", "run/old.safetensors", "--output", "run/old.safetensors")
    assert snapshot("run") == before


def test_an_export_of_the_first_release_keeps_its_channels_last():
    convolution = {"type": "conv2d", "name": "conv", "channels": 3, "kernel": 3, "bias": False}
    head = {"type": "dense", "name": "head", "units": 3, "bias": False}
    write_job(examples(4, shape=(4, 4, 2)), layers=[convolution, "flatten", head])
    weights = draw(conv_weight=(3, 2, 3, 3), head_weight=(3, 12))
    header, data = lay_out(weights)
    compact = json.dumps({"__metadata__": {"format": "pt"}} | header, separators=(",", ":"))
    released = compact.replace("[3,2,3,3]", "[3, 2, 3, 3]").replace("[3,12]", "[3, 12]")
    for out, text in {"released": released, "pytorch": compact}.items():
        Path("weights.bin").write_bytes(join(text, data))
        start(out=out)
        assert np.array_equal(parameters(out)["head.weight"], weights["head.weight"]) == (
            out == "released"
        )
