"""lockstep.load, predict and Trainer, on one rank."""

import copy
import gc
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np
import pytest

import harness
import lockstep
from harness import assert_same_bits, examples, read_hdf5, write_hdf5
from python_jobs import Trainer, job_on_arrays, load, train
from safetensors_files import read_safetensors

X, Y = examples(11, seed=1).values()


def forward(p, x):
    hidden = np.tanh(x @ p["hidden.weight"].T + p["hidden.bias"])
    return hidden @ p["head.weight"].T + p["head.bias"], hidden


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


def trained(fields, layers, **settings):
    """A regression of `y`."""
    job = {
        "data": {"train": fields},
        "layers": layers,
        "losses": [{"type": "mse", "target": "y"}],
        "train": {"batch_size": 4, "steps": 2, "optimizer": "adam", "dtype": "f64"} | settings,
    }
    return load(train(job, "run").best)


@pytest.fixture
def net():
    return load(train(job_on_arrays(metrics=["accuracy", "confusion"]), "run").latest)


def test_predictions_from_arrays_sources_and_splits(net):
    output, hidden = forward(harness.parameters("run"), X)
    for got in (
        net.predict(x=X),
        net.predict({"x": X.tolist()}),
        net.predict(x=np.asfortranarray(X)),
        net.predict(x="validation.h5:/x"),
        net.predict(x={"source": X}),
        net.predict(),
        lockstep.predict("run/latest.h5", x=X),
    ):
        assert_close(got, output)
    assert_close(net.predict(x=X, layer="hidden"), hidden)
    assert_close(net.predict(layer="hidden"), hidden)
    assert len(net.predict(split="train")) == 29
    assert net.predict(x=X[:0]).shape == (0, 3)
    net.predict_to("out.h5", x=X, layers=["hidden"])
    assert_close(read_hdf5("out.h5")["hidden"], hidden)


def test_results_outlive_the_network(net):
    results = [net.predict(x=X), net.predict(), *net.parameters().values()]
    copies = copy.deepcopy(results)
    net.predict(x=X + 1)
    net.close()
    net.close()
    gc.collect()
    for array, copied in zip(results, copies, strict=True):
        assert type(array) is np.ndarray
        assert array.flags.owndata
        np.testing.assert_array_equal(array, copied)
    with pytest.raises(lockstep.InvalidError, match="closed"):
        net.predict(x=X)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(net)


def test_forked_process_is_refused_instead_of_hanging(net):
    if (child := os.fork()) == 0:
        try:
            net.predict(x=X)
        except lockstep.InvalidError as error:
            net.close()
            Path("said").write_text(str(error))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert "fork" in Path("said").read_text()


def test_threads_may_share_a_network(net):
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda i: net.predict(x=X[: 1 + i % 11] + i), range(200)))
    for i, output in enumerate(outputs):
        assert_close(output, forward(net.parameters(), X[: 1 + i % 11] + i)[0])


def test_scores_are_the_commands(net):
    want = harness.evaluate("run/latest.h5")
    for scores in (net.evaluate(), net.evaluate(x=X, y=Y), net.evaluate(x=X, y="validation.h5:/y")):
        assert scores | {"confusion": scores["confusion"].tolist()} == want


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"z": X}, "no field 'z'"),
        ({"y": Y}, "'x' is needed"),
        ({"x": X[:, :4]}, r"examples of shape \[4\], but the model takes \[5\]"),
        ({"x": X, "layer": "hiden"}, "did you mean 'hidden'"),
        ({"x": [[1, 2], [3]]}, "'x' cannot be read as an array"),
        ({"x": None}, "'x' needs real numbers"),
    ],
)
def test_bad_prediction_is_refused_and_harms_no_later_one(net, fields, error):
    with pytest.raises(lockstep.InvalidError, match=error):
        net.predict(**fields)
    assert_close(net.predict(x=X), forward(net.parameters(), X)[0])


def test_array_without_a_name_is_refused(net):
    for method in net.predict, net.evaluate:
        with pytest.raises(lockstep.InvalidError, match=r"by its name.* not a bare ndarray"):
            method(X)


def test_arrays_are_read_with_the_jobs_keys():
    wide = examples(11, shape=(7,))["x"]
    source = {"source": wide, "columns": "2:7", "subtract": 3}
    net = trained({"x": source, "y": Y}, [{"type": "dense", "name": "d", "units": 1}])
    p = net.parameters()
    want = (wide[:, 2:] - 3) @ p["d.weight"].T + p["d.bias"]
    for x in (wide, wide[:, 2:]):
        assert_close(net.predict(x=x), want)
        assert_close(net.evaluate(x=x, y=Y)["loss"], np.mean((want[:, 0] - Y) ** 2))


def test_static_field_is_the_jobs_unless_given():
    fields = {"x": X, "grid": {"source": np.arange(5.0), "static": True}, "y": X}
    net = trained(
        fields, [{"name": "f", "formula": "x * a + grid", "parameters": {"a": {"shape": [1]}}}]
    )
    scaled = X * net.parameters()["f.a"]
    assert_close(net.predict(x=X), scaled + np.arange(5))
    assert_close(net.predict(x=X, grid=np.ones(5)), scaled + 1)


def test_other_shapes_tiles_and_settings():
    x = examples(4, shape=(6, 1))["x"]
    layers = [
        {"type": "conv1d", "name": "c", "channels": 1, "kernel": 1},
        {"type": "rescale", "scale": 1},
    ]
    net = trained({"x": x, "y": x}, layers)
    longer, p = examples(2, shape=(16, 1))["x"], net.parameters()
    want = longer * p["c.weight"].item() + p["c.bias"]
    assert_close(net.predict(x=longer), want)
    assert_close(net.predict(x=longer, tile=8), want)
    doubled = load("run/latest.h5", settings={"layers.1.scale": 2})
    assert_close(doubled.predict(x=x), 2 * net.predict(x=x))


def test_padded_field():
    rows, lengths = X[:, :2], np.array([3, 1, 4, 3])
    x = {"source": rows, "lengths": lengths, "max_length": 4}
    layers = [
        {"formula": "sum(x, axis=0)", "mask": "drop"},
        {"type": "dense", "name": "d", "units": 1},
    ]
    net = trained({"x": x, "y": np.arange(4.0)}, layers)
    p = net.parameters()
    want = np.add.reduceat(rows, [0, 3, 4, 8]) @ p["d.weight"].T + p["d.bias"]
    assert_close(net.predict(x=x), want)


def test_state_dict_is_what_the_command_exports(monkeypatch):
    images = examples(8, shape=(4, 4, 2))["x"]
    layers = [
        {"type": "conv2d", "channels": 3, "kernel": 2},
        "flatten",
        {"type": "dense", "units": 1},
    ]
    net = trained({"x": images, "y": np.arange(8.0)}, layers, ema=0.5)
    harness.lockstep("export", "run/latest.h5", "--output", "command.safetensors")
    want = read_safetensors("command.safetensors")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_same_bits(net.state_dict(), want)
    assert not np.array_equal(want["2.weight"], net.parameters()["2.weight"])

    torch = types.SimpleNamespace(__spec__=ModuleSpec("torch", None), from_numpy=np.ndarray.tolist)
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert net.state_dict() == {name: array.tolist() for name, array in want.items()}


def test_export(net):
    for name in ("model.onnx", "model.safetensors"):
        net.export(name)
        harness.lockstep("export", "run/latest.h5", "--output", f"command-{name}")
        assert Path(name).read_bytes() == Path(f"command-{name}").read_bytes()
    with pytest.raises(lockstep.InvalidError, match=r"must end in \.onnx"):
        net.export("model.pt")


def test_classes():
    job = job_on_arrays()
    job["data"]["train"]["y"] = {"source": examples(29)["y"], "classes": ["a", "b", "c"]}
    job["data"]["validation"] = 0.2
    assert load(train(job, "run").best).classes == ["a", "b", "c"]


def test_trainer_takes_the_steps_of_a_run():
    job = job_on_arrays(train={"shuffle": False, "epochs": 1})
    del job["data"]["validation"]
    harness.train("run")
    x, y = job["data"]["train"].values()
    batches = [{"x": x[at : at + 8], "y": y[at : at + 8]} for at in range(0, 29, 8)]
    first = Trainer(job)
    losses = [first.step(**batch) for batch in batches[:2]]
    first.save("half.h5")
    job["data"]["train"] = {"x": {"shape": [5]}, "y": {"shape": []}}
    with Trainer(job) as second:
        second.resume("half.h5")
        losses += [second.step(batch) for batch in batches[2:]]
        assert second.steps_done == 4
        assert_close(losses, harness.logged("run", "loss"))
        assert_same_bits(second.parameters(), harness.parameters("run"))
        assert_close(second.evaluate(x=X, y=Y)["loss"], harness.evaluate("run/latest.h5")["loss"])


def test_trainer_sets_and_loads_parameters_and_survives_bad_steps():
    job = job_on_arrays()
    del job["data"]["validation"]
    trainer = Trainer(job)
    trainer.set_parameters({"head.weight": 0, "head.bias": [1, 2, 3]})
    write_hdf5("part.h5", {"parameters/hidden.bias": np.arange(6.0)})
    with pytest.warns(UserWarning, match="part.h5"):
        trainer.load_parameters("part.h5", partial=True)
    before = trainer.parameters()
    assert before["hidden.bias"].tolist() == [*range(6)]
    assert trainer.predict(x=X[:1]).tolist() == [[1, 2, 3]]
    with pytest.raises(lockstep.Error, match="not finite"):
        trainer.step(x=X * np.nan, y=Y)
    with pytest.raises(lockstep.InvalidError, match="'y' needs real numbers"):
        trainer.step(x=X, y=Y.astype(str))
    with pytest.raises(lockstep.InvalidError, match="by its name"):
        trainer.step(X)
    assert np.isnan(trainer.step())
    assert_same_bits(trainer.parameters(), before)
