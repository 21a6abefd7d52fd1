"""`lockstep export`: the model's interface, its types, its files, and what is refused."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from harness import (
    examples,
    failure,
    lockstep,
    package,
    read_hdf5,
    sets,
    snapshot,
    train,
    write_job,
)
from onnx_models import assert_agrees, load, run

EXPORT = ("export", "run/latest.h5", "--output", "model.onnx")


def exported(data, layers, *words, dtype="f32"):
    """A session that agrees with `predict`."""
    losses = [{"type": "mean"}]
    write_job(data, layers=layers, losses=losses, metrics=[], train={"dtype": dtype})
    train("run", "--stop-at-step", 0)
    lockstep("predict", "run/latest.h5", "--output", "output.h5", *words)
    lockstep(*EXPORT, *words)
    return assert_agrees("model.onnx", data, read_hdf5("output.h5"))


def interface(values):
    return [(value.name, value.type[7:-1], value.shape) for value in values]


def ops_in(path):
    return [node.op_type for node in package("onnx").load(path).graph.node]


def test_names_types_and_shapes():
    rng = np.random.default_rng(0)
    data = {
        "unused": np.zeros(4),
        "wörter": rng.integers(0, 9, (4, 6), "u1"),
        "length": np.array([6.0, 0, 3, 1]),
        "extra": rng.integers(0, 9, (4, 2), "i2"),
    }
    layers = [
        {"type": "mask", "inputs": ["wörter", "length"]},
        {"type": "embedding", "vocabulary": 9, "units": 3},
        {"type": "lstm", "name": "states", "units": 5},
        {"type": "last_time_step", "name": "last"},
        {"type": "merge", "inputs": ["last", "extra"]},
    ]
    session = exported(data, layers, "--layer", "states", "--layer", "states", "--layer", "output")
    assert interface(session.get_inputs()) == [
        ("wörter", "int64", ["batch", 6]),
        ("length", "int64", ["batch"]),
        ("extra", "float", ["batch", 2]),
    ]
    assert interface(session.get_outputs()) == [
        ("output", "float", ["batch", 7]),
        ("states", "float", ["batch", 6, 5]),
    ]


def test_an_output_that_has_the_name_of_an_input():
    x = examples(4)["x"]
    layers = [{"type": "add", "inputs": ["output", "x"]}, {"type": "dense", "units": 1}]
    write_job({"output": x, "x": 2 * x}, layers=layers, losses=[{"type": "mean"}], metrics=[])
    train("run")
    lockstep("predict", "run/latest.h5", "--output", "output.h5")
    lockstep(*EXPORT, "--layer", "x")
    got = run(load("model.onnx"), {"output": x, "x": 2 * x})
    assert got.keys() == {"/output", "/x"}
    np.testing.assert_allclose(got["/output"], read_hdf5("output.h5")["output"], atol=1e-12)
    np.testing.assert_array_equal(got["/x"], 2 * x)


def test_a_scan_stays_rolled():
    ops = []
    for steps in (3, 300):
        shutil.rmtree("run", ignore_errors=True)
        layers = [{"type": "gru", "units": 4, "bidirectional": True}]
        exported(examples(3, shape=(steps, 2)), layers)
        ops.append(ops_in("model.onnx"))
    assert ops[0] == ops[1]
    assert ops[0].count("Scan") == 2


def test_the_runtime_need_not_rearrange_between_convolutions():
    conv = {"type": "conv2d", "channels": 4, "kernel": 3, "activation": "relu"}
    exported(examples(3, shape=(9, 9, 2)), [conv, conv])
    runtime = package("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "optimised.onnx"
    runtime.InferenceSession("model.onnx", options)
    ops = ops_in("optimised.onnx")
    assert [ops.count(op) for op in ("Conv", "Transpose", "Reshape")] == [2, 2, 0]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((1, 1, 2), "conv_transpose2d, channels: 3, kernel: 1, stride: 3, output_padding: [2, 0]"),
        ((1, 4, 2), "conv_transpose2d, channels: 3, kernel: [1, 2], stride: 3, output_padding: 1"),
        ((5, 4, 2), "conv_transpose2d, channels: 3, kernel: 2, stride: 2, padding: 3"),
        ((1, 1, 2), "conv2d, channels: 3, kernel: 1, stride: 3, padding: 1"),
        ((1, 5, 6, 4), "conv3d, channels: 6, kernel: [1, 2, 3], dilation: 2, groups: 2"),
        ((3, 2), "conv1d, channels: 2, kernel: 4, dilation: 3, padding: causal, groups: 2"),
        ((3, 4, 5, 2), "avg_pool3d, kernel: 4, stride: 3, padding: same"),
        ((1, 2, 2), "max_pool2d, kernel: 3, stride: 1, padding: causal"),
    ],
)
def test_odd_windows(shape, layer, dtype):
    exported(examples(3, shape=shape), ["scale", yaml.safe_load(f"{{type: {layer}}}")], dtype=dtype)


@pytest.mark.parametrize("width", [1009, 1013, 2 * 1019])
def test_a_size_that_the_batch_is_tried_at(width):
    layers = [{"type": "permute", "axes": [1, 0]}, {"type": "gru", "units": 2}, "flatten"]
    exported(examples(3, shape=(2, width)), layers)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("function", ["expm1", "log1p"])
def test_functions_that_onnx_lacks_keep_their_digits(function, dtype):
    sizes = 10.0 ** np.arange(-30, 1.5, 0.25)
    x = np.concatenate([sizes, -sizes[sizes <= 1], [0, np.inf]]).astype("f4")[:, None]
    layers = [{"type": "dense", "units": 1}, {"type": function, "input": "x"}]
    got = run(exported({"x": x}, layers, dtype=dtype), {"x": x})["output"]
    with np.errstate(divide="ignore"):
        want = getattr(np, function)(x.astype("f8"))
    np.testing.assert_allclose(got, want, rtol=8 * np.finfo(got.dtype).eps)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_mixed_precision_exports_its_master_weights_in_f32(dtype):
    write_job(train={"dtype": dtype})
    train("run")
    lockstep(*EXPORT)
    train("wide", "--init", "run/latest.h5", "--stop-at-step", 0, *sets("train.dtype=f32"))
    lockstep("predict", "wide/latest.h5", "--output", "output.h5")
    assert_agrees("model.onnx", read_hdf5("validation.h5"), read_hdf5("output.h5"))


def test_ranks_write_the_same_file_without_the_data():
    write_job()
    train("run")
    lockstep(*EXPORT)
    for file in ("train.h5", "validation.h5", "job.yaml"):
        Path(file).unlink()
    lockstep("export", "run/latest.h5", "--output", "ranks.ONNX", ranks=2)
    assert Path("ranks.ONNX").read_bytes() == Path("model.onnx").read_bytes()


def test_a_large_model_keeps_its_parameters_beside_it():
    write_job()
    train("run")
    lockstep("predict", "run/latest.h5", "--output", "output.h5")
    Path("first").mkdir()
    words = ("export", "run/latest.h5", "--output", "first/m.onnx")
    lockstep(*words, env={"LOCKSTEP_DEBUG": "external_data"})
    moved = Path("first").rename("second")
    assert sorted(file.name for file in moved.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert_agrees("second/m.onnx", read_hdf5("validation.h5"), read_hdf5("output.h5"))


@pytest.mark.parametrize("debug", ["", "external_data"])
def test_a_write_that_fails_keeps_the_earlier_export(debug):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    write_job()
    train("run")
    lockstep(*EXPORT, env={"LOCKSTEP_DEBUG": debug})
    before = snapshot(".")
    message = failure(*EXPORT, env={"LOCKSTEP_DEBUG": debug}, status=1, preexec_fn=limit)
    assert "cannot write model.onnx" in message
    assert snapshot(".") == before


@pytest.mark.parametrize(
    ("words", "cause", "ranks"),
    [
        ("run/latest.h5 --output model.pt", "must end in .onnx or .safetensors", None),
        ("run/latest.h5 --output a.onnx/model", "must end in .onnx or .safetensors", 2),
        ("run/latest.h5 --output m.safetensors --layer hidden", "only for ONNX", None),
        ("run/latest.h5 --output m.onnx --layer hiden", "did you mean 'hidden'?", 2),
        ("run/latest.h5 --output nowhere/m.onnx", "cannot write nowhere/m.onnx", 2),
        ("job.yaml --output m.onnx", "job.yaml", None),
        ("c.onnx --output ./c.onnx", "would replace the checkpoint", None),
        ("d.onnx.data --output d.onnx", "would replace the checkpoint", None),
    ],
)
def test_refusals(words, cause, ranks):
    write_job()
    train("run")
    for name in ("c.onnx", "d.onnx.data"):
        shutil.copy("run/latest.h5", name)
    before = snapshot(".")
    assert cause in failure("export", *words.split(), ranks=ranks)
    assert snapshot(".") == before
