"""The CUDA back end and NCCL, on the mock GPU of tests/mock. Tests with any_gpu in
their names run on a real one if LOCKSTEP_TEST_DEVICE is cuda."""

import re

import pytest

from harness import (
    DEVICE,
    assert_same_bits,
    assert_same_but_for_rounding,
    examples,
    failure,
    gpu,
    lockstep,
    logged,
    reports,
    result,
    sets,
    train,
    write_job,
)

CONVOLUTIONAL = [
    {"type": "conv2d", "channels": 4, "kernel": 3, "padding": "same", "bias": False},
    {"type": "batch_norm", "activation": "relu"},
    {"type": "max_pool2d", "kernel": 2},
    {"type": "dropout", "rate": 0.25},
    "flatten",
    {"type": "dense", "units": 3},
]


def any_gpu():
    return {"device": "cuda"} if DEVICE == "cuda" else gpu(gpus=3)


def write_convolutional_job(**train_keys):
    write_job(examples(26, shape=(6, 6, 2)), layers=CONVOLUTIONAL, train=train_keys)


def test_a_run_moves_between_cpu_and_any_gpu():
    write_convolutional_job()
    train("whole", device="cpu")
    train("parts", "--stop-at-step", 2, **any_gpu())
    train("parts", "--stop-at-step", 5, device="cpu")
    train("parts", ranks=3, **any_gpu())
    assert_same_but_for_rounding(result("parts"), result("whole"))


def test_continuing_on_any_gpu_gives_the_same_bits():
    write_convolutional_job(dtype="f32")
    train("whole", **any_gpu())
    train("parts", "--stop-at-step", 5, **any_gpu())
    train("parts", **any_gpu())
    assert_same_bits(result("parts"), result("whole"))


def test_further_steps_only_replay_graphs():
    write_convolutional_job(dtype="f32", validate_every=1000)
    counts = []
    for steps in (12, 24):
        train(f"run{steps}", *sets(f"train.steps={steps}"), **gpu())
        counts += reports()
    short, long = counts
    for name in ("allocations", "launches", "products", "convolutions", "idle_waits"):
        assert long[name] == short[name] > 0, name
    assert long["graph_launches"] >= short["graph_launches"] + 2 * 12
    assert long["copy_stream_uploads"] >= short["copy_stream_uploads"] + 9
    assert long["overtakings"] > 0
    assert long["bytes_in_use"] == 0


def test_f32_means_f32_unless_tf32_is_set():
    write_convolutional_job(dtype="f32", steps=1)
    train("cpu", device="cpu")
    train("f32", **gpu())
    train("tf32", *sets("train.tf32=true"), **gpu())
    exact, f32, tf32 = (logged(run, "loss")[0] for run in ("cpu", "f32", "tf32"))
    assert abs(f32 - exact) < 1e-6 < 1e-5 < abs(tf32 - exact) < 1e-2


@pytest.mark.parametrize("gpus", [3, "own"])
def test_three_ranks_sum_through_nccl(gpus):
    """The last batch has two examples, so a rank has none."""
    write_convolutional_job()
    train("cpu", device="cpu")
    train("nccl", ranks=3, **gpu(gpus=gpus))
    assert_same_but_for_rounding(result("nccl"), result("cpu"))
    assert sorted(report["gpu"] for report in reports()) == ([0, 1, 2] if gpus == 3 else [0, 0, 0])
    assert all(report["sums"] >= 4 * 12 for report in reports())


def test_buckets_are_summed_while_backward_runs():
    layers = [{"type": "dense", "units": units} for units in (1100, 1100, 3)]
    write_job(
        examples(3), layers=layers, train={"optimizer": "sgd", "steps": 3, "micro_batch_size": 1}
    )
    train("cpu", device="cpu")
    train("nccl", ranks=2, **gpu(gpus=2))
    assert_same_but_for_rounding(result("nccl"), result("cpu"))
    # In each step the loss, and the first of two buckets.
    assert [report["overlapped_sums"] for report in reports()] == [6, 6]


def test_ranks_that_share_a_gpu_go_through_the_host():
    write_convolutional_job()
    train("cpu", device="cpu")
    said = train("shared", ranks=3, **gpu(gpus=2)).stderr
    assert said.count("through MPI by way of the host") == 1
    assert "2 ranks share one GPU" in said
    assert not any(report["sums"] for report in reports())
    assert_same_but_for_rounding(result("shared"), result("cpu"))


def test_a_broken_network_ends_the_job():
    write_job()
    message = failure("train", "job.yaml", status=1, ranks=2, **gpu(gpus=2, nccl_fails=5))
    assert "NCCL failed" in message
    assert "rank 1" in message


def test_a_rank_that_freezes_in_a_sum_is_named():
    write_job()
    stuck = {"status": 1, "ranks": 2, **gpu(gpus=2, nccl_freezes=5)}
    message = failure("train", "job.yaml", *sets("distributed.timeout=2"), **stuck)
    assert re.search(r"step \d+: no progress in .*; rank 1 on \S+ does not answer$", message)


@pytest.mark.parametrize("call", [1, 2], ids=["initialising", "connecting"])
def test_a_rank_that_freezes_while_nccl_starts_is_named(call):
    write_job()
    stuck = {"status": 1, "ranks": 2, **gpu(gpus=2, nccl_hangs=call)}
    message = failure("train", "job.yaml", *sets("distributed.timeout=2"), **stuck)
    assert re.search(r"no progress in .*; rank 1 on \S+ does not answer$", message)


def test_no_nccl_goes_through_the_host():
    write_job()
    train("cpu", device="cpu")
    train("host", ranks=2, **gpu("no_self_test,no_nccl", gpus=2))
    assert [report["sums"] for report in reports()] == [0, 0]
    assert_same_but_for_rounding(result("host"), result("cpu"))


def test_one_rank_without_memory_ends_all():
    write_job(layers=[{"type": "dense", "units": 4000, "repeat": 2}, {"type": "dense", "units": 3}])
    small = "[ $rank = 0 ] || export MOCK_BYTES=200000000"
    message = failure("train", "job.yaml", status=1, ranks=2, each=small, **gpu(gpus=2))
    assert "out of memory" in message
    assert "on rank 1" in message


def test_out_of_memory_names_a_size_that_fits():
    layers = [{"type": "dense", "units": 4000, "activation": "tanh"}, {"type": "dense", "units": 3}]
    write_job(examples(512), examples(2), layers=layers, train={"batch_size": 512, "steps": 1})
    small = gpu(bytes=80 << 20)
    message = failure("train", "job.yaml", status=1, **small)
    found = re.search(
        r"(\d+) bytes are free, but (\d+) are needed.*micro_batch_size: (\d+)", message
    )
    free, needed, size = map(int, found.groups())
    assert needed > free
    assert size > 512 * free / needed / 2
    train("run", *sets(f"train.micro_batch_size={size}"), **small)


def test_doctor_sums_through_nccl():
    said = lockstep("doctor", ranks=2, **gpu(gpus=2)).stdout
    assert re.search(r"Rank +1 on .*Mock 1", said)
    assert re.search(r"All-reduce +correct; .* through NCCL", said)
