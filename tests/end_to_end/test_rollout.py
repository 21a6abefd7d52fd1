"""Rollouts, as scans and unrolled. The conformance cases compare their training with PyTorch's."""

import json
import shutil

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    failure,
    lockstep,
    logged,
    package,
    parameters,
    read_hdf5,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)
from onnx_models import assert_agrees

X = np.random.default_rng(0).normal(size=(6, 3))
DENSE = {"name": "dense", "type": "dense", "units": 3, "activation": "tanh"}


def rollout(steps, **keys):
    return {"name": "r", "type": "rollout", "block": "step", "steps": steps, **keys}


def write(block, layers, data=None, inputs=("input",), **sections):
    blocks = {"step": {"inputs": list(inputs), "layers": block}} | sections.pop("blocks", {})
    sections = {"losses": ["mean"], "metrics": []} | sections
    write_job(data or {"x": X}, blocks=blocks, layers=layers, **sections)


def predict(*words):
    lockstep("predict", "run/latest.h5", "--output", "output.h5", *words)
    return read_hdf5("output.h5")


def dense_states(x, steps, name):
    weights, states = parameters("run"), [x]
    for _ in range(steps):
        states.append(np.tanh(states[-1] @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]))
    return np.stack(states[1:], 1)


def test_a_long_rollout_shares_the_block_that_trains_and_stays_a_loop():
    """Unrolled, it would exceed the limit of layers."""
    layers = [{"name": "one", "type": "step"}, rollout(30_000, input="x", share="one")]
    write([DENSE], layers, losses=[{"type": "mean", "input": "one"}])
    train("run")
    got = predict("--layer", "r.dense")
    np.testing.assert_allclose(got["output"], dense_states(X, 30_000, "one.dense"), atol=1e-9)
    np.testing.assert_array_equal(got["r.dense"], got["output"][:, -1])
    assert "more than 20000 layers" in failure("train", "job.yaml", *sets("losses.0.input=r"))


@pytest.mark.parametrize("block", [DENSE, {"type": "gru", "units": 1}], ids=["dense", "gru"])
def test_the_exported_graph_does_not_grow_with_the_steps(block):
    sizes = []
    for steps in (5, 40):
        write([block], [rollout(steps)])
        shutil.rmtree("run", ignore_errors=True)
        train("run", "--stop-at-step", 0)
        lockstep("export", "run/latest.h5", "--output", "model.onnx")
        assert_agrees("model.onnx", {"x": X}, predict())
        sizes.append(len(package("onnx").load("model.onnx").graph.node))
    assert sizes[0] == sizes[1]


def test_a_block_gets_its_arguments_and_the_rollouts_keys():
    blocks = {"step": {"args": {"steps": 1}, "layers": [DENSE | {"units": "$steps"}]}}
    layers = [rollout(2, block={"type": "step", "steps": 3}, init="zeros")]
    write([], layers, blocks=blocks)
    train("run", "--stop-at-step", 0)
    np.testing.assert_array_equal(parameters("run")["r.dense.weight"], np.zeros((3, 3)))


def test_a_loss_inside_the_block_trains_the_layers_after_it():
    write(
        [DENSE, DENSE | {"name": "later"}],
        [rollout(2)],
        losses=[{"type": "mean", "input": "r.dense"}],
    )
    train("before", "--stop-at-step", 0)
    train("run")
    assert (parameters("run")["r.later.weight"] != parameters("before")["r.later.weight"]).all()


@pytest.mark.parametrize("block", ["step", "nested"])
def test_each_step_draws_anew(block):
    """The variance of a sum of independent draws is their number."""
    nested = {"layers": [rollout(4), "last_time_step"]}
    write(
        [{"type": "gaussian_noise", "std": 1}],
        [{"type": "scale", "bias": False}, rollout(4, block=block), "last_time_step"],
        {"x": np.zeros((8, 2000))},
        blocks={"nested": nested},
        losses=[{"type": "mse", "target": 0}],
    )
    train("run")
    assert logged("run", "loss")[0] == pytest.approx(4 if block == "step" else 16, rel=0.04)


def test_a_formula_draws_anew_at_each_step_of_a_loop_as_if_it_were_unrolled():
    draws = {}
    for steps in (3, 8):
        write([{"formula": "0 * input + normal([3])"}], [rollout(steps)])
        shutil.rmtree("run", ignore_errors=True)
        train("run", "--stop-at-step", 0)
        draws[steps] = predict()["output"]
    assert len(np.unique(draws[8])) == draws[8].size
    np.testing.assert_array_equal(draws[8][:, :3], draws[3])


def test_grad_passes_through_to_any_order():
    third = "first = grad(r[-1], x)\nsecond = grad(first, x)\ngrad(second, x)"
    x = 1 + X / 100
    write([{"formula": "input * input"}], [rollout(5), {"formula": third}], {"x": x})
    train("run", "--stop-at-step", 0)
    np.testing.assert_allclose(predict()["output"], 32 * 31 * 30 * x**29, rtol=1e-12)


def test_grad_in_the_block_by_an_outer_value_passes_through_the_earlier_steps():
    """The state after step t is t times z."""
    block = [{"formula": "z * grad(input + z, z)"}]
    write(block, [{"formula": "0 * z"}, rollout(5)], {"z": X})
    train("run", "--stop-at-step", 0)
    np.testing.assert_allclose(predict()["output"], np.arange(1, 6)[:, None] * X[:, None], 1e-15)


def test_a_graph_network_runs_on_a_larger_mesh():
    block = [{"formula": "take(input, edges)"}]
    write(block, [rollout(5)], {"x": X, "edges": np.tile([1, 2, 0], (6, 1))})
    train("run", "--stop-at-step", 0)
    x, words = np.arange(7.0)[None], ["--data", "x=new.h5:/x", "--data", "edges=new.h5:/edges"]
    write_hdf5("new.h5", {"x": x, "edges": np.roll(x, -1).astype(int)})
    want = [np.roll(x[0], -step) for step in range(1, 6)]
    np.testing.assert_array_equal(predict(*words)["output"][0], want)
    write_hdf5("new.h5", {"x": x, "edges": x.astype(int) + 1})
    assert "from 0 to 6" in failure("predict", "run/latest.h5", "--output", "o.h5", *words)


def test_ranks_change_no_bit():
    block = [DENSE, "batch_norm", {"type": "dropout", "rate": 0.3}]
    settings = {"bitwise": True, "micro_batch_size": 2, "dtype": "f32"}
    write(block, [rollout(5)], losses=[{"type": "mse", "target": 1}], train=settings)
    train("one")
    train("three", ranks=3)
    assert_same_bits(result("three"), result("one"))


def test_standardize_in_the_block_measures_the_first_step():
    write([{"name": "norm", "type": "standardize"}, DENSE], [rollout(5)])
    train("run", "--stop-at-step", 0)
    np.testing.assert_allclose(parameters("run")["r.norm.std"], X.std(axis=0), rtol=1e-12)


def test_the_state_keeps_its_mask():
    x, lengths = np.ones((3, 3, 1)), np.arange(1, 4)
    block = [{"name": "mean", "type": "global_pool"}]
    block += [
        {"type": "repeat_vector", "inputs": ["mean", "input"]},
        {"type": "rescale", "offset": 1},
    ]
    write(block, [{"type": "mask", "inputs": ["x", "n"]}, rollout(5)], {"x": x, "n": lengths})
    train("run", "--stop-at-step", 0)
    want = np.arange(2, 7)[:, None] * (np.arange(3) < lengths[:, None])[:, None]
    np.testing.assert_allclose(predict()["output"][..., 0], want, rtol=1e-15)


@pytest.mark.parametrize(("steps", "bad"), [(3, 1), (6, 0), (6, 3), (6, 5)])
def test_indices_are_checked_at_every_step(steps, bad):
    indices = np.zeros((6, steps), int)
    block = [{"name": "e", "type": "embedding", "vocabulary": 2, "units": 3, "input": "i"}]
    block += [{"type": "add", "inputs": ["state", "e"]}]
    write(block, [rollout(steps, per_step="t")], {"x": X, "t": indices}, ["state", "i"])
    train("run", "--stop-at-step", 0)
    indices[4, bad] = 2
    write_hdf5("validation.h5", {"x": X, "t": indices})
    message = failure("predict", "run/latest.h5", "--output", "output.h5")
    assert "row 4 holds the class 2, but layer 'r.e'" in message


def test_summary_counts_the_work_of_all_steps():
    write([DENSE], [rollout(10)])
    summary = json.loads(lockstep("summary", "job.yaml", "--json").stdout)
    rows = {row["name"]: row for row in summary["layers"]}
    assert list(rows) == ["r.dense", "r"]
    assert rows["r"]["shape"] == [10, 3]
    assert (rows["r.dense"]["flops"], rows["r"]["flops"]) == (18, 9 * 18)


@pytest.mark.parametrize(
    ("block", "layer", "words"),
    [
        ([DENSE | {"units": 2}], rollout(2), "turns the state [3] into [2]"),
        ([DENSE], rollout(2, block="stpe"), "did you mean 'step'"),
        ([DENSE], rollout(2, block={"type": "step", "units": 1}), "unknown key 'units'"),
        ([DENSE], rollout(2, per_step="x"), "takes 1 inputs, not 2"),
        ([DENSE], rollout(2, per_step="z"), "no field or earlier layer is called 'z'"),
        ([DENSE], rollout(2, block="forced", per_step="x"), "first axis of 2 steps, not [3]"),
        ([DENSE], rollout(4, block="forced", per_step="x"), "first axis of 4 steps, not [3]"),
        ([rollout(2)], rollout(2), "contains itself"),
        (["tanh"], rollout(2, lr_scale=2), "'lr_scale' has no effect"),
    ],
    ids=str,
)
def test_bad_rollouts_are_refused(block, layer, words):
    write(block, [layer], blocks={"forced": {"inputs": ["a", "b"], "layers": [DENSE]}})
    assert words in failure("train", "job.yaml")
