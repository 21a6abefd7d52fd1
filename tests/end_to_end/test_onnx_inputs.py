"""An ONNX model takes what `predict` takes, carries its names, and hides no bad input."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, sets, train, write_hdf5, write_job
from onnx_models import assert_agrees, load, run

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(6, 2))
DENSE = {"type": "dense", "units": 2}
EMBEDDING = {"type": "embedding", "vocabulary": 4, "units": 2}


def export(data, layers, subtract=0):
    write_job(data, layers=layers, losses=[{"type": "mean"}], metrics=[], train={"dtype": "f32"})
    source = f"{{source: 'train.h5:/x', subtract: {subtract}}}"
    train("run", "--stop-at-step", 0, *sets(f"data.train.x={source}", "data.validation=null"))
    lockstep("export", "run/latest.h5", "--output", "model.onnx")


def predict_words(data):
    write_hdf5("new.h5", data)
    fields = (f"--data={name}=new.h5:/{name}" for name in data)
    return ("predict", "run/latest.h5", "--output", "output.h5", *fields)


def agreeing_session(data):
    lockstep(*predict_words(data))
    return assert_agrees("model.onnx", data, read_hdf5("output.h5"))


@pytest.mark.parametrize(
    ("x", "subtract", "layers", "takes"),
    [
        ((1e6 + NOISE).astype("f4"), 1e6 + 0.03, [DENSE], "float"),
        (1.7e9 + NOISE, 1.7e9, [DENSE], "double"),
        (np.arange(12).reshape(6, 2) + 2**40, 2**40, [DENSE], "double"),
        (np.arange(6) % 4 + 2**40, 2**40, [EMBEDDING], "int64"),
        (np.arange(6) % 4 + 0.5, 0.5, [EMBEDDING], "double"),
        (1.7e9 + NOISE, 0, ["standardize", DENSE], "double"),
        (10 + NOISE, 0, ["standardize", DENSE], "float"),
        ((1e5 + NOISE).astype("f4"), 0, ["standardize", DENSE], "float"),
    ],
)
def test_offsets_are_taken_off_in_the_model(x, subtract, layers, takes):
    export({"x": x}, layers, subtract)
    assert agreeing_session({"x": x}).get_inputs()[0].type == f"tensor({takes})"


@pytest.mark.parametrize(
    ("field", "bad", "layers"),
    [
        ("x", 4, [EMBEDDING, DENSE]),
        ("x", -1, [{"type": "one_hot", "classes": 4}, DENSE, "relu", "softmax"]),
        ("x", 4, [{"type": "mask", "inputs": ["x", "n"]}, EMBEDDING, "global_pool"]),
        ("n", -1, [{"type": "mask", "inputs": ["x", "n"]}, EMBEDDING, "global_pool"]),
        ("x", 1.5, [EMBEDDING, "flatten", {"type": "merge", "inputs": ["1", "x"]}, DENSE]),
    ],
)
def test_an_example_that_predict_refuses_gives_nan(field, bad, layers):
    data = {"x": np.arange(12.0).reshape(4, 3) % 4}
    if "'mask'" in str(layers):
        data["n"] = np.full(4, 2.0)
        data["x"][:, 2] = 99  # padding may hold anything
    export(data, layers)
    session = agreeing_session(data)
    before = run(session, data)["output"]
    data[field].reshape(4, -1)[1, 0] = bad
    failure(*predict_words(data))
    before[1] = np.nan
    np.testing.assert_array_equal(run(session, data)["output"], before)


@pytest.mark.parametrize(
    "layers",
    [
        [{"type": "conv1d", "channels": 8, "kernel": 1, "activation": "relu"}],
        ["scale", {"type": "max_pool1d", "kernel": 2}],
        ["scale", {"type": "global_pool", "mode": "max"}],
        [DENSE, "relu", "leaky_relu", {"type": "clamp", "min": 0, "max": 1}],
        [DENSE, {"type": "maximum", "inputs": ["0", "x"]}],
    ],
)
def test_nan_goes_where_it_does_in_predict(layers):
    x = RNG.normal(size=(5, 4, 2)).astype("f4")
    export({"x": x}, layers)
    x[range(4), range(4), 0] = np.nan
    assert np.isnan(run(agreeing_session({"x": x}), {"x": x})["output"]).any()


@pytest.mark.parametrize(
    ("target", "loss", "key", "want"),
    [
        ("kind", "cross_entropy", "classes", ["adélie", 'gen"too']),
        ("[mass, depth]", "mse", "columns", ["mass", "depth"]),
    ],
)
def test_the_metadata_has_the_names(target, loss, key, want):
    rows = ["Biscoe,2,adélie,3,4", 'Dream,5,"gen""too",6,7']
    Path("t.csv").write_text("\n".join(["island,bill,kind,depth,mass", *rows * 2]))
    lockstep("import", "csv", "t.csv", "--to", "t.h5:/t")
    Path("job.yaml").write_text(f"""
        data:
          train:
            island: {{source: "t.h5:/t", columns: island}}
            x: {{source: "t.h5:/t", columns: [depth, bill]}}
            y: {{source: "t.h5:/t", columns: {target}}}
        layers:
          - {{type: one_hot, classes: 2, input: island}}
          - {{type: flatten, name: flat}}
          - {{type: merge, inputs: [flat, x]}}
          - {{type: dense, units: 2}}
        losses: [{{type: {loss}, target: y}}]
        train: {{batch_size: 4, steps: 1, optimizer: sgd}}""")
    train("run")
    Path("t.h5").unlink()
    lockstep("export", "run/latest.h5", "--output", "model.onnx")
    metadata = load("model.onnx").get_modelmeta().custom_metadata_map
    names = {key: json.loads(value) for key, value in metadata.items()}
    assert names["island.classes"] == ["Biscoe", "Dream"]
    assert names["x.columns"] == ["depth", "bill"]
    assert {key: names[key] for key in names if "output" in key} == {f"output.{key}": want}
