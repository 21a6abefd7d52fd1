"""More ranks change the speed of a run and nothing else: however they exchange gradients, and
whether or not they share out the optimizer."""

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    assert_same_but_for_rounding,
    examples,
    failure,
    gpu,
    logged,
    parameters,
    result,
    sample,
    sets,
    train,
    write_job,
)

SHARDED = sets("distributed.shard_optimizer=true")
WHOLE = sets("distributed.shard_optimizer=false")
TWO_NODES = {"LOCKSTEP_DEBUG": "two_nodes"}  # the even ranks and the odd ones

OPTIMIZERS = {
    "lamb": {"type": "lamb", "lr": 0.01, "weight_decay": 0.1},
    "adamw": {"type": "adamw", "lr": 0.01, "amsgrad": True, "decay_vectors": False},
    "adam": {"type": "adam", "lr": 0.01, "weight_decay": 0.01},
    "sgd": {"type": "sgd", "lr": 0.1, "momentum": 0.9, "nesterov": True},
    "rmsprop": {"type": "rmsprop", "momentum": 0.5, "centered": True},
    "adagrad": {"type": "adagrad", "lr_decay": 0.1, "initial_accumulator_value": 0.1},
    "lars": {"type": "lars", "lr": 1, "trust": 0.02, "weight_decay": 0.01},
}


def write_demanding_job(optimizer="lamb", width=24, **train_keys):
    """All that could depend on the ranks. An epoch has batches of 14, 14 and 3, and the class
    weights make the loss's divisor a sum of fractions."""
    layers = [
        "standardize",
        {"type": "dense", "units": width, "bias": False, "lr_scale": 2},
        {"type": "batch_norm", "activation": "tanh"},
        {"type": "dropout", "rate": 0.2},
        {"type": "dense", "units": width, "constraint": {"type": "max_norm", "max": 0.5}},
        {"type": "dense", "units": 7, "frozen": True, "activation": "tanh"},
        {"type": "dense", "units": 3, "constraint": {"type": "unit_norm", "axes": [0]}},
    ]
    losses = [{"type": "cross_entropy", "target": "y", "class_weights": [0.3, 1.1, 0.7]}]
    keys = {"batch_size": 14, "epochs": 2, "clip_value": 0.1, "clip_norm": 0.3}
    keys |= {"optimizer": OPTIMIZERS[optimizer]} | train_keys
    write_job(examples(31), examples(23, seed=1), layers=layers, losses=losses, train=keys)


def write_bitwise_job(**keys):
    write_demanding_job(**{"bitwise": True, "micro_batch_size": 2, "dtype": "f32"} | keys)


def beyond(usual, cases):
    return [c if c in usual else pytest.param(c, marks=pytest.mark.repeat) for c in cases]


@pytest.mark.parametrize("optimizer", beyond(["lamb", "adamw"], OPTIMIZERS))
def test_a_sharded_optimizer_continues_on_any_number_of_ranks(optimizer):
    write_demanding_job(optimizer)
    train("alone")
    train("sharded", *SHARDED, "--stop-at-step", 2, ranks=3)
    train("sharded", *SHARDED, ranks=2)
    assert_same_but_for_rounding(result("sharded"), result("alone"))


@pytest.mark.parametrize("sharding", [SHARDED, WHOLE], ids=["sharded", "whole"])
def test_unequal_nodes_exchange_several_buckets(sharding):
    write_demanding_job(width=750, epochs=1)
    train("alone")
    train("nodes", *sharding, ranks=5, env=TWO_NODES)
    assert_same_but_for_rounding(result("nodes"), result("alone"))


def test_what_cannot_be_had_is_done_without_and_said_once():
    write_demanding_job(width=750, epochs=1)
    train("alone")
    env = {"LOCKSTEP_DEBUG": "two_nodes,no_threads", "OMPI_MCA_osc_sm_backing_directory": "/proc"}
    said = train("poor", *SHARDED, ranks=3, env=env).stderr
    assert said.count("not through shared memory: /proc has 0 MB free") == 1
    assert said.count("after the backward pass, not during it: MPI grants no threads") == 1
    assert_same_but_for_rounding(result("poor"), result("alone"))


def test_a_rank_whose_shard_is_empty_still_joins_the_norms():
    write_job(layers=[{"type": "dense", "units": 3}], train={"optimizer": "lamb", "clip_norm": 0.1})
    train("alone")
    train("sharded", *SHARDED, ranks=3)
    assert_same_but_for_rounding(result("sharded"), result("alone"))


@pytest.mark.repeat
def test_thirty_two_ranks():
    write_demanding_job(width=100, batch_size=31)
    train("alone")
    train("many", *SHARDED, ranks=32)
    assert_same_but_for_rounding(result("many"), result("alone"))


def test_a_step_that_is_not_finite_in_one_shard_is_skipped_in_all():
    data = examples(8, shape=(200,))
    data["x"][5, 199] = 1e30  # times 0 in the forward pass, and beyond f32 in one gradient
    layers = [{"type": "dense", "units": 3, "init": "zeros"}, {"type": "rescale", "scale": 1e12}]
    write_job(data, layers=layers, train={"dtype": "f32", "steps": 1, "non_finite": "skip"})
    train("run", *SHARDED, ranks=3, status=1)  # it was the only step
    assert logged("run", "skipped") == [1]
    assert np.isfinite(logged("run", "loss")[0])
    assert not parameters("run")["0.weight"].any()


def test_compression_rounds_gradients_between_nodes_only():
    """With a rate of 1 from weights of 0, a step leaves minus the gradient."""
    layers = [{"type": "dense", "units": 3, "init": "zeros", "bias": False}]
    keys = {"dtype": "f32", "steps": 1, "optimizer": {"type": "sgd", "lr": 1}}
    write_job(examples(8, shape=(100,)), layers=layers, train=keys)
    compressed = sets("distributed.compression=bf16")
    train("exact", ranks=3)
    train("near", *compressed, ranks=3)
    train("far", *compressed, ranks=3, env=TWO_NODES)
    assert_same_bits(result("near"), result("exact"))
    exact, far = (parameters(run)["0.weight"] for run in ("exact", "far"))
    assert not (far.view(np.uint32) & 0xFFFF).any()
    assert 0 < np.linalg.norm(far - exact) < 2**-8 * np.linalg.norm(exact)
    assert logged("far", "loss") == pytest.approx(logged("exact", "loss"), rel=1e-6)


def test_bitwise_on_1_2_3_5_and_8_ranks():
    """A batch has seven micro-batches, or two."""
    write_bitwise_job(width=600)
    train("1", "--threads", 1)
    for ranks, words in ((2, SHARDED), (3, [*WHOLE, "--threads", 2]), (5, SHARDED), (8, SHARDED)):
        done = train(f"{ranks}", *words, ranks=ranks, env=TWO_NODES if ranks == 5 else None)
        assert (f"only 7 of the {ranks} ranks get examples" in done.stderr) == (ranks == 8)
        assert_same_bits(result(f"{ranks}"), result("1"))

    train("ordinary", *sets("train.bitwise=false"), ranks=3)
    assert logged("ordinary", "loss") != logged("1", "loss")


@pytest.mark.parametrize("optimizer", beyond(["adamw"], OPTIMIZERS))
def test_bitwise_continues_on_other_ranks(optimizer):
    write_bitwise_job(optimizer=optimizer, dtype="f64", micro_batch_size=2)
    train("whole")
    train("parts", *SHARDED, "--stop-at-step", 2, ranks=3)
    train("parts", "--threads", 3)
    assert_same_bits(result("parts"), result("whole"))


def test_bitwise_changes_only_the_rounding():
    write_bitwise_job(dtype="f64")
    train("bitwise")
    train("ordinary", *sets("train.bitwise=false"))
    assert_same_but_for_rounding(result("bitwise"), result("ordinary"))


def test_what_bitwise_cannot_promise_is_refused():
    write_job(train={"bitwise": True, "micro_batch_size": 2, "dtype": "f32"})
    train("run", "--stop-at-step", 1)
    for setting, words in (
        ("train.micro_batch_size=null", "needs train.micro_batch_size"),
        ("distributed.compression=bf16", "defeats train.bitwise"),
        ("train.micro_batch_size=4", "would change the bits"),
    ):
        assert words in failure("train", "job.yaml", "--out", "run", *sets(setting))


@pytest.mark.repeat
@pytest.mark.parametrize("gpus", sample([3, 2], [3]), ids=["nccl", "through the host"])
def test_gpus_shard_and_keep_their_bits(gpus):
    write_bitwise_job(dtype="f64", epochs=1)
    train("one", **gpu())
    train("three", *SHARDED, ranks=3, **gpu(gpus=gpus))
    assert_same_bits(result("three"), result("one"))
    train("ordinary", *SHARDED, *sets("train.bitwise=false"), ranks=3, **gpu(gpus=gpus))
    assert_same_but_for_rounding(result("ordinary"), result("one"))
