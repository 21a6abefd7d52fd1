"""`model: FILE`, a job's `init`, and the keys that tell how parameters are stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import lockstep as package
from harness import (
    assert_same_bits,
    evaluate,
    failure,
    lockstep,
    parameters,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)

RANDOM = np.random.default_rng(0)
START = {"body.0.weight": RANDOM.normal(size=(4, 5)), "head.weight": RANDOM.normal(size=(3, 4))}
MODEL = {
    "blocks": {"hidden": {"layers": [{"type": "dense", "units": 4, "bias": False}]}},
    "layers": [
        {"name": "body", "type": "hidden", "activation": "tanh"},
        {"name": "head", "type": "dense", "units": 3, "bias": False},
    ],
}


def write_weights(path, arrays):
    write_hdf5(path, {f"parameters/{name}": array for name, array in arrays.items()})


def write_model(**keys):
    Path("nets").mkdir(exist_ok=True)
    Path("nets/net.yaml").write_text(yaml.safe_dump(MODEL | {"init": "start.h5"} | keys))
    write_weights("nets/start.h5", START)
    write_job(layers=None, model="nets/net.yaml")


@pytest.mark.parametrize("ranks", [None, 2])
def test_it_trains_as_its_keys_do_in_the_job(ranks):
    write_model()
    Path("elsewhere").mkdir()
    lockstep("train", "../job.yaml", "--out", "../run", cwd="elsewhere", ranks=ranks)
    write_job(**MODEL)
    train("twin", "--init", "nets/start.h5", ranks=ranks)
    assert_same_bits(parameters("run"), parameters("twin"))


def test_a_run_needs_the_files_only_to_start():
    write_model()
    train("whole")
    train("run", "--stop-at-step", 5)
    shutil.rmtree("nets")
    train("run")
    assert_same_bits(result("run"), result("whole"))
    assert evaluate("run/latest.h5") == evaluate("whole/latest.h5")
    assert "nets/net.yaml" in failure("train", "job.yaml", "--out", "new")


def test_a_model_may_allow_only_one_shape():
    write_model(shapes={"x": [5]})
    train("run")
    write_hdf5("longer.h5", {"x": np.zeros((3, 2, 5))})
    predict = ["predict", "run/latest.h5", "--output=out.h5", "--data=x=longer.h5:/x"]
    assert "shape [2, 5], but the model's `shapes` allows only [5]" in failure(*predict)
    lockstep(*predict, "--set=shapes=null")
    write_model(shapes={"x": [1, 5]})
    assert "allows only [1, 5]" in failure("train", "job.yaml", "--out", "other")


def test_other_weights_do_not_continue_the_run():
    write_model()
    train("whole")
    train("run", "--stop-at-step", 5)
    write_weights("nets/start.h5", {name: 2 * array for name, array in START.items()})
    assert "started from other weights" in failure("train", "job.yaml", "--out", "run")
    train("run", "--set", "init=null")
    assert_same_bits(result("run"), result("whole"))


def test_a_changed_model_does_not_continue_the_run():
    write_model()
    train("run", "--stop-at-step", 5)
    write_model(layers=[MODEL["layers"][0] | {"activation": "relu"}, MODEL["layers"][1]])
    assert "differs from the run" in failure("train", "job.yaml", "--out", "run")


def test_settings_change_the_layers_of_the_file_that_they_name():
    write_model()
    write_job()
    train("run", *sets("layers.body.frozen=true", "model=nets/net.yaml"))
    assert np.array_equal(parameters("run")["body.0.weight"], START["body.0.weight"])
    assert not np.array_equal(parameters("run")["head.weight"], START["head.weight"])


def test_the_flag_overrides_the_models_weights():
    write_model()
    write_weights("head.h5", {"head.weight": np.ones((3, 4))})
    train("run", "--init", "head.h5", "--init-partial", "--stop-at-step", 0)
    assert_same_bits(parameters("run"), START | {"head.weight": np.ones((3, 4))})


def test_a_job_given_as_text_takes_a_model_and_its_weights():
    write_model()
    job = yaml.safe_load(Path("job.yaml").read_text())
    job["data"] = {"train": {"x": {"shape": [5]}, "y": {"shape": []}}}
    with package.Trainer(job) as trainer:
        assert_same_bits(trainer.parameters(), START)


@pytest.mark.parametrize(
    ("keys", "setting", "message"),
    [
        ({"losses": []}, None, "net.yaml:"),
        ({"layers": None}, None, "'layers'"),
        ({"layers": [{"type": "dens"}]}, None, "nets/net.yaml:"),
        ({"init": "none.h5"}, None, "nets/none.h5"),
        ({"layers": MODEL["layers"][:1]}, None, "remove `init`"),
        ({}, "model=nets/start.h5", "weights go under 'init'"),
        ({}, "model=[a]", "must be the path of a YAML file"),
        ({}, "model=null", "needs 'layers' or 'model'"),
    ],
)
def test_a_bad_model_is_refused(keys, setting, message):
    write_model(**keys)
    assert message in failure("train", "job.yaml", *sets(*filter(None, [setting])))


def test_a_model_beside_layers_is_refused():
    write_model()
    write_job(model="nets/net.yaml")
    assert "give 'model' or 'layers', not both" in failure("train", "job.yaml")


def exported_names():
    lockstep("export", "run/latest.h5", "--output", "out.safetensors")
    data = Path("out.safetensors").read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).keys() - {"__metadata__"}


def test_one_name_is_one_parameter():
    first = {"name": "a", "type": "dense", "units": 5, "bias": False}
    head = {"name": "head", "type": "dense", "units": 3, "parameter_names": {"bias": "offset"}}
    formula = {"formula": "_ @ w.T", "parameters": {"w": {"shape": [5, 5]}}}
    write_job(layers=[first, formula | {"parameter_names": {"w": ["a.weight", "tied"]}}, head])
    train("run")
    assert exported_names() == {"a.weight", "tied", "head.weight", "offset"}
    write_job(layers=[first, first | {"name": "b", "share": "a.weight"}, head])
    train("twin")
    for name, array in parameters("twin").items():
        np.testing.assert_allclose(parameters("run")[name], array, 1e-10)


def test_single_parameters_can_be_frozen_or_left_out_of_exports():
    table = {"shape": [5], "frozen": True, "persistent": False}
    layers = [
        {"name": "f", "formula": "x * table", "parameters": {"table": table}},
        {"name": "head", "type": "dense", "units": 3, "frozen_parameters": "weight"},
    ]
    start = {"f.table": np.arange(5.0), "head.weight": np.eye(3, 5), "head.bias": np.zeros(3)}
    write_weights("start.h5", start)
    write_job(layers=layers, init="start.h5")
    train("run")
    moved = {name for name, x in parameters("run").items() if not np.array_equal(x, start[name])}
    assert moved == {"head.bias"}
    assert exported_names() == {"head.weight", "head.bias"}
    train("again", "--init", "out.safetensors", "--stop-at-step", 0)
    assert_same_bits(parameters("again"), parameters("run"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameter_names": {"wait": "w"}}, "no parameter 'wait' for 'parameter_names'"),
        ({"frozen_parameters": ["wait"]}, "no parameter 'wait' for 'frozen_parameters'"),
        ({"parameter_names": {"weight": "a/b"}}, "needs a name without '/'"),
        ({"parameter_names": {"weight": []}}, "needs a name without '/'"),
        ({"parameter_names": {"weight": "w", "bias": "w"}}, "but 'w' has shape [3, 5]"),
        ({"type": "hidden", "units": None, "frozen_parameters": "w"}, "inside the block"),
        ({"type": "attention", "packed": True}, "'packed' needs `project: false`"),
        ({"type": "embedding", "vocabulary": 3, "padding_index": 3}, "must be below"),
        ({"type": "gru", "inputs": ["x", "x"]}, "must be [3]"),
    ],
)
def test_bad_keys_of_a_layer_are_refused(keys, message):
    layer = {key: x for key, x in ({"type": "dense", "units": 3} | keys).items() if x is not None}
    write_job(layers=[layer], blocks=MODEL["blocks"])
    assert message in failure("train", "job.yaml")


def test_eval_takes_settings_for_the_layers_of_the_file():
    write_model()
    train("run")
    changed = evaluate("run/latest.h5", *sets("layers.body.activation=relu"))
    assert changed["loss"] != evaluate("run/latest.h5")["loss"]
