"""Cores, NUMA nodes and kinds of processor. hwloc is told that CPUs 0 and 1 form other machines."""

import os
import platform
from pathlib import Path

import pytest

from harness import ENDLESS, assert_same_bits, failure, result, sets, train, training, write_job

TWO_NUMA_NODES = {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1"}
ONE_CORE = {"HWLOC_SYNTHETIC": "core:1 pu:2"}
ON_TWO_CPUS = {"device": "cpu", "preexec_fn": lambda: os.sched_setaffinity(0, {0, 1})}


@pytest.fixture(autouse=True)
def _job():
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("a second core is missing")
    write_job()


def masks_while_training(*words, **options):
    """Of the threads of the first rank, starting with its main thread."""
    endless = sets(*(f"train.{key}={value}" for key, value in ENDLESS.items()))
    with training("endless", *words, *endless, **ON_TWO_CPUS, **options) as process:
        pid = process.pids[0]
        others = {int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()} - {pid}
        return [os.sched_getaffinity(thread) for thread in [pid, *others]]


def test_siblings_are_one_core():
    assert " 1 CPU thread " in train("one", env=ONE_CORE, **ON_TWO_CPUS).stderr
    assert " 2 CPU threads " in train("two", env=TWO_NUMA_NODES, **ON_TWO_CPUS).stderr


def test_workers_are_bound_to_numa_nodes_and_the_caller_is_not():
    caller, *others = masks_while_training(env=TWO_NUMA_NODES)
    assert caller == {0, 1}
    assert [mask for mask in others if mask != caller] == [{1}]


def test_ranks_that_share_cores_bind_nothing():
    masks = masks_while_training("--threads", 2, ranks=2, env=TWO_NUMA_NODES)
    assert [mask for mask in masks if len(mask) == 1] == []


def test_memory_that_is_spread_over_numa_nodes_gives_the_same_bits():
    wide = sets("layers.0.units=100001", "train.steps=2")
    train("spread", *wide, env=TWO_NUMA_NODES, **ON_TWO_CPUS)
    train("plain", *wide, env=ONE_CORE, **ON_TWO_CPUS)
    assert_same_bits(result("spread"), result("plain"))


def test_openblas_starts_no_threads():
    alone = masks_while_training("--threads", 1, env={"OPENBLAS_NUM_THREADS": "1"})
    asked = masks_while_training("--threads", 1, env={"OPENBLAS_NUM_THREADS": "2"})
    assert len(asked) == len(alone)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are those of x86-64")
def test_bitwise_refuses_ranks_whose_openblas_kernels_differ():
    words = ["train", "job.yaml", *sets("train.bitwise=true", "train.micro_batch_size=2")]
    each = "export OPENBLAS_CORETYPE=Nehalem; [ $rank = 0 ] || OPENBLAS_CORETYPE=Core2"
    said = failure(*words, ranks=2, each=each, device="cpu", env={"LOCKSTEP_ISA": "portable"})
    assert "kind of processor" in said
    assert "Nehalem" in said
