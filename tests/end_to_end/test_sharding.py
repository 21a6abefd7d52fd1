"""`distributed.shard_parameters` divides the state among the ranks, and changes no result."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import (
    DEVICE,
    assert_same_bits,
    assert_same_but_for_rounding,
    evaluate,
    examples,
    failure,
    gpu,
    lockstep,
    read_hdf5,
    result,
    sample,
    sets,
    train,
    write_job,
)
from test_conformance import CASES, check

SHARD = "distributed.shard_parameters=true"
POISON = {"LOCKSTEP_DEBUG": "poison"} if DEVICE == "cpu" else None
BITWISE = {"bitwise": True, "micro_batch_size": 2}

SAMPLE = [
    ("basic/batch_norm_one_row", "f32"),
    ("basic/fewer_examples_than_ranks", "f64"),
    ("basic/resnet", "f32"),
    ("derivatives/burgers", "f64"),
    ("grids/rollout_recurrent", "f32"),
    ("sequence/gpt", "bf16"),
    ("sequence/lstm_masked", "f32"),
]


@pytest.mark.parametrize(
    ("case", "dtype"),
    sample([(case, dtype) for dtype in ("f64", "f32", "bf16") for case in CASES], SAMPLE),
)
def test_a_conformance_case(case, dtype):
    ranks, env = (3, POISON) if DEVICE == "cpu" else (2, {"MOCK_GPUS": "2"})
    check(case, dtype, ranks=ranks, env=env, settings=[SHARD], predicts_on_ranks=True)


BLOCK = [
    {"type": "dense", "units": 70, "activation": "gelu"},
    {"type": "dropout", "rate": 0.2},
    {"type": "dense", "name": "branch", "units": 9},
    {"type": "add", "inputs": ["input", "branch"]},
]
LAYERS = [
    "standardize",
    {"type": "dense", "units": 40, "frozen": True},
    {"type": "dense", "units": 9, "constraint": {"type": "max_norm", "max": 0.5}},
    {"type": "dense", "name": "tied", "units": 9},
    {"type": "residual", "repeat": 2},
    {"type": "residual", "recompute": True},
    "layer_norm",
    {"type": "dense", "units": 9, "share": "tied"},
    {"type": "dense", "units": 3},
]


def write_rich_job(**settings):
    """Its last batch leaves some ranks without examples."""
    settings = {"ema": 0.9, "clip_norm": 0.5, "epochs": 2} | settings
    write_job(examples(27), layers=LAYERS, blocks={"residual": {"layers": BLOCK}}, train=settings)


@pytest.mark.parametrize(
    "settings", [{}, {"micro_batch_size": 2, "optimizer": "lamb"}], ids=["adam", "lamb"]
)
def test_it_trains_as_one_rank_does(settings):
    write_rich_job(**settings)
    train("alone")
    train("sharded", *sets(SHARD), ranks=3, env=POISON)
    assert_same_but_for_rounding(result("sharded"), result("alone"))


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_bitwise_run_switches_it_and_its_ranks_and_keeps_its_bits(dtype):
    write_rich_job(dtype=dtype, **BITWISE)
    train("whole")
    for step, ranks, shards in [(1, 3, True), (3, 2, False), (5, 5, True), (8, 2, True)]:
        words = ["--stop-at-step", step, *sets(f"distributed.shard_parameters={shards}")]
        train("parts", *words, ranks=ranks, env=POISON)
    assert_same_bits(result("parts"), result("whole"))


def test_a_sharded_checkpoint_evaluates_predicts_exports_and_initializes_on_any_ranks():
    write_rich_job(**BITWISE)
    train("run", *sets(SHARD))
    for ranks in (None, 3):
        Path(f"scores{ranks}").write_text(json.dumps(evaluate("run/latest.h5", ranks=ranks)))
        lockstep("predict", "run/latest.h5", "--output", f"{ranks}.h5", ranks=ranks)
        for kind in ("safetensors", "onnx"):
            lockstep("export", "run/latest.h5", "--output", f"{ranks}.{kind}", ranks=ranks)
        train(f"from{ranks}", "--init", "None.safetensors", *sets(SHARD), ranks=ranks)
    for name in ("scores{}", "{}.safetensors", "{}.onnx"):
        assert Path(name.format(3)).read_bytes() == Path(name.format(None)).read_bytes()
    assert_same_bits(read_hdf5("3.h5"), read_hdf5("None.h5"))
    assert_same_bits(result("from3"), result("fromNone"))


def test_an_example_that_fails_on_one_rank_ends_all():
    data = examples(29)
    data["x"][5, 1] = np.inf
    write_job(data, examples(11), train={"micro_batch_size": 2, "shuffle": False})
    assert "field 'x'" in failure("train", "job.yaml", *sets(SHARD), ranks=3, status=1)
    data["y"][7] = 3
    write_job(examples(29), data)
    assert "validation.h5" in failure("train", "job.yaml", *sets(SHARD), ranks=3)


def test_lbfgs_is_refused():
    write_job(train={"optimizer": "lbfgs", "batch_size": 29})
    assert "shard_parameters" in failure("train", "job.yaml", *sets(SHARD))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_rank_holds_only_a_few_layers_at_a_time(dtype):
    layers = [{"type": "dense", "units": 2048, "repeat": 25}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"dtype": dtype})
    said = lockstep("summary", "job.yaml", "--json", "--ranks", 4, *sets(SHARD)).stdout
    memory = json.loads(said)["memory"]
    assert memory["node"] < 24 * 24 * 2048**2


@pytest.mark.parametrize("debug", ["no_self_test", "no_self_test,no_nccl"])
def test_on_the_mock_gpu(debug):
    write_job(train={"micro_batch_size": 3, "epochs": 1})
    train("alone", device="cpu")
    train("sharded", *sets(SHARD), ranks=2, **gpu(debug, gpus=2))
    assert_same_but_for_rounding(result("sharded"), result("alone"))
