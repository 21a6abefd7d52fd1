"""A run that would run out of memory is refused before its first step."""

import os
import re
import resource
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, examples, failure, lockstep, sets, step_of, train, write_job

pytestmark = pytest.mark.skipif(
    re.search(b"__[at]san_init", BINARY.read_bytes()) is not None,
    reason="a sanitizer cannot start with a limit on memory",
)
TRAIN = ("train", "job.yaml", "--threads", 1)


def limited(megabytes, which=resource.RLIMIT_AS):
    limit = int(megabytes * 1e6)
    return {"device": "cpu", "preexec_fn": lambda: resource.setrlimit(which, (limit, limit))}


def write_long_job(steps, batch_size):
    """Each step of an example takes about 512 bytes of activations."""
    layers = [
        {"type": "repeat_vector", "times": steps},
        {"type": "dense", "units": 128, "activation": "gelu"},
        "global_pool",
        {"type": "dense", "units": 3},
    ]
    settings = {"steps": 1, "batch_size": batch_size, "dtype": "f32"}
    write_job(examples(batch_size), examples(2), layers=layers, train=settings)


def advice(message):
    return int(re.search(r"train.micro_batch_size: (\d+) would fit", message)[1])


def test_ranks_that_fit_only_one_by_one_are_refused():
    """The limit keeps a failure of this test from exhausting the machine."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    write_long_job(memory // 22000, batch_size=64)
    message = failure(*TRAIN, status=1, ranks=2, **limited(2000))
    needed = float(re.search(r"takes (\S+) GB on 2 ranks", message)[1])
    assert memory < needed * 1e9 < 2 * memory


@pytest.mark.parametrize("which", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_the_advised_micro_batch_fits(which):
    write_long_job(20000, batch_size=48)
    size = advice(failure(*TRAIN, status=1, **limited(400, which)))
    assert size > 4
    train("run", "--threads", 1, *sets(f"train.micro_batch_size={size}"), **limited(400, which))


def test_room_to_train_but_not_to_save_is_refused():
    """The state takes 96 MB, with gradients 128 MB, and saving another 96 MB."""
    layers = [{"type": "dense", "units": 2000, "repeat": 2}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"steps": 1})
    message = failure(*TRAIN, status=1, **limited(300))
    assert "no train.micro_batch_size would fit" in message
    assert not Path("runs").exists()

    needed, free = map(float, re.search(r"takes (\S+) GB.* leaves (\S+) GB", message).groups())
    train("run", "--threads", 1, **limited(300 + 1000 * (needed - free) + 2))
    assert step_of("run/latest.h5") == 1


def follow_advice(message):
    settings = re.findall(r"([\w.]+\.\w+): (\w+)", message.rsplit(";", 1)[1])
    return sets(*map("=".join, settings), *re.findall(r"--set '(.*?)'", message))


def test_recomputation_is_advised_where_one_example_is_too_much():
    block = [{"type": "dense", "units": 256, "activation": "gelu"}, {"type": "dense", "units": 4}]
    layers = [{"type": "repeat_vector", "times": 20000}, {"type": "block", "repeat": 20}]
    layers += ["global_pool", {"type": "dense", "units": 3}]
    keys = {"steps": 1, "dtype": "f32"}
    write_job(examples(2), blocks={"block": {"layers": block}}, layers=layers, train=keys)
    message = failure(*TRAIN, status=1, **limited(450))
    assert "recompute: true" in message
    train("run", "--threads", 1, *follow_advice(message), **limited(450))


def test_a_batch_norm_is_advised_what_lets_its_run_continue():
    block = ["batch_norm", {"type": "dense", "units": 256, "activation": "gelu"}]
    block += [{"type": "dense", "units": 4}]
    layers = [{"type": "repeat_vector", "times": 5000}, {"type": "block", "repeat": 20}]
    layers += ["global_pool", {"type": "dense", "units": 3}]
    keys = {"steps": 2, "dtype": "f32"}
    write_job(examples(4), blocks={"block": {"layers": block}}, layers=layers, train=keys)
    train("run", "--stop-at-step", 1)
    message = failure(*TRAIN, "--out", "run", status=1, **limited(450))
    train("run", "--threads", 1, *follow_advice(message), **limited(450))
    assert step_of("run/latest.h5") == 2


def test_a_bitwise_run_is_advised_a_larger_micro_batch():
    layers = [{"type": "dense", "units": 1500, "repeat": 2}, {"type": "dense", "units": 3}]
    keys = {"steps": 1, "batch_size": 256, "bitwise": True, "micro_batch_size": 1}
    write_job(examples(256), layers=layers, train=keys)
    limit = limited(330, resource.RLIMIT_DATA)
    message = failure(*TRAIN, status=1, **limit)
    assert message.endswith("in a new run, as that size changes the bits")
    train("run", "--threads", 1, *follow_advice(message), **limit)


def test_evaluation_is_advised_what_fits():
    write_long_job(20000, batch_size=48)
    train("run", "--stop-at-step", 1)
    words = ("eval", "run/latest.h5", "--split", "train", "--threads", 1)
    limit = limited(150, resource.RLIMIT_DATA)
    lockstep(*words, *follow_advice(failure(*words, status=1, **limit)), **limit)


def test_sharding_trains_a_model_whose_state_exceeds_the_limit_of_a_rank():
    """The state takes 400 MB. It is then exported by one process with less than its parameters."""
    layers = [{"type": "dense", "units": 600, "repeat": 36}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"steps": 2})
    limit = {"device": "cpu", "ranks": 4, "each": "ulimit -d 350000"}
    message = failure(*TRAIN, status=1, **limit)
    assert message.endswith("; distributed.shard_parameters: true would fit")
    for step in (1, 2):
        train("run", "--threads", 1, "--stop-at-step", step, *follow_advice(message), **limit)
    assert step_of("run/latest.h5") == 2
    scoring = ("eval", "run/latest.h5", "--threads", 1)
    limit["each"] = "ulimit -d 130000"
    whole = sets("distributed.shard_parameters=false")
    assert "shard_parameters: true would" in failure(*scoring, *whole, status=1, **limit)
    lockstep(*scoring, **limit)
    export = [BINARY, "export", "run/latest.h5", "--output", "model.safetensors"]
    peak = subprocess.run(["time", "-f", "%M", *export], capture_output=True, check=True).stderr
    assert 1024 * int(peak) < Path("model.safetensors").stat().st_size / 2


def test_the_plans_of_a_deep_model_fit_in_what_the_check_asks_for():
    """They take about 100 MB, which the estimate does not count."""
    layers = [{"type": "layer_norm", "repeat": 700}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"steps": 1, "micro_batch_size": 3})
    message = failure(*TRAIN, status=1, **limited(280))
    needed, free = map(float, re.search(r"takes (\S+) GB.* leaves (\S+) GB", message).groups())
    train("run", "--threads", 1, **limited(280 + 1000 * (needed - free) + 2))
    assert step_of("run/latest.h5") == 1
