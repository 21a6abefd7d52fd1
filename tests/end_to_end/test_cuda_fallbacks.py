"""No slower way is taken on a GPU in silence, and each part has a switch."""

import numpy as np
import pytest

from harness import (
    examples,
    failure,
    gpu,
    logged,
    need_fused_attention,
    parameters,
    reports,
    sets,
    train,
    write_job,
)

LAYERS = [
    {"type": "conv1d", "channels": 16, "kernel": 3},
    {"type": "attention", "heads": 2, "causal": True},
    "global_pool",
    {"type": "dense", "units": 3},
]
PARTS = ("products", "convolutions", "attentions", "graph_launches", "overtakings")


@pytest.fixture
def job():
    keys = {"dtype": "bf16", "optimizer": "sgd", "epochs": 4, "validate_every": 100}
    write_job(examples(8, shape=(8, 8)), layers=LAYERS, train=keys)
    train("cpu", device="cpu")


def assert_follows_cpu(run):
    np.testing.assert_allclose(logged(run, "loss"), logged("cpu", "loss"), rtol=2**-7)


@pytest.mark.usefixtures("job")
def test_each_kind_of_refusal_is_told_once():
    said = train("plain", "--quiet", **gpu(declines=1)).stderr
    for warning in ("cuBLASLt declines", "cuDNN declines", "is not fused", "launched one by one"):
        assert said.count(warning) == 1, said
    assert not any(reports()[0][part] for part in PARTS)
    assert_follows_cpu("plain")


@pytest.mark.usefixtures("job")
def test_another_ranks_refusal_is_told():
    each = "[ $rank = 0 ] || export MOCK_DECLINES=1"
    said = train("run", "--quiet", ranks=2, each=each, **gpu(gpus=2)).stderr
    for warning in ("cuBLASLt declines", "launched one by one"):
        (line,) = (line for line in said.splitlines() if warning in line)
        assert "on rank 1" in line


@pytest.mark.usefixtures("job")
def test_strict_makes_a_refusal_an_error():
    message = failure("train", "job.yaml", status=1, **gpu("no_self_test,strict", declines=1))
    assert "cuDNN declines" in message


@pytest.mark.usefixtures("job")
def test_known_limits_are_told_and_pass_under_strict():
    said = train("f64", *sets("train.dtype=f64"), **gpu("no_self_test,strict")).stderr
    assert "cuDNN has none in f64" in said
    assert "cuDNN needs train.dtype bf16 or f16" in said


@pytest.mark.usefixtures("job")
@pytest.mark.parametrize(
    ("switch", "unused"),
    [
        ("strict", set()),
        ("no_ptx", set()),
        ("no_cublas", {"products"}),
        ("no_cudnn", {"convolutions", "attentions"}),
        ("no_flash", {"attentions"}),
        ("no_graphs", {"graph_launches", "overtakings"}),
        ("in_order", {"overtakings"}),
    ],
)
def test_a_switch_turns_off_its_part_alone(switch, unused):
    need_fused_attention()
    said = train("run", **gpu(f"no_self_test,{switch}")).stderr
    assert f"[{switch}]" in said
    assert "slow" not in said
    assert {part for part in PARTS if not reports()[0][part]} == unused
    assert_follows_cpu("run")


def test_attention_stays_fused_where_a_loop_misaligns_its_operands():
    """Each step keeps 3 x 5 x 4 bytes for the gradient, and cuDNN needs multiples of 16."""
    need_fused_attention()
    write_job(
        examples(3, shape=(5, 8)),
        blocks={"step": {"layers": [{"type": "attention", "heads": 1, "activation": "tanh"}]}},
        layers=[{"type": "rollout", "block": "step", "steps": 3}, "flatten", LAYERS[-1]],
        train={"dtype": "bf16", "optimizer": {"type": "sgd", "lr": 0.5}, "epochs": 1},
    )
    train("start", *sets("train.optimizer.lr=0"), device="cpu")
    train("cpu", device="cpu")
    train("run", **gpu("strict,no_self_test"))
    assert reports()[0]["attentions"] >= 6
    start, want, got = (parameters(run)["0.0.v_proj.weight"] for run in ("start", "cpu", "run"))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want - start)


def test_auto_takes_a_gpu_if_there_is_one():
    write_job(train={"steps": 1})
    assert "Mock" in train("with", **gpu() | {"device": "auto"}).stderr
    assert "CPU thread" in train("without", **gpu(gpus=0) | {"device": "auto"}).stderr
    assert "sees no GPU" in failure("train", "job.yaml", **gpu(gpus=0))


def test_auto_refuses_a_gpu_that_cannot_be_used():
    write_job()
    message = failure("train", "job.yaml", **gpu(driver=11080) | {"device": "auto"})
    assert "driver runs CUDA 11" in message
    assert "--device cpu" in message
    each = "[ $rank = 0 ] || export MOCK_GPUS=0"
    message = failure("train", "job.yaml", ranks=2, each=each, **gpu() | {"device": "auto"})
    assert "on rank 1" in message
    assert "--device cpu" in message
