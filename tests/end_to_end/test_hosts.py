"""Launches across hosts, which are network namespaces with TCP between them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import (
    MPIRUN,
    UNDER_MPIRUN,
    assert_same_bits,
    assert_same_but_for_rounding,
    command,
    examples,
    result,
    sets,
    train,
    write_job,
)

HOSTS = Path(__file__).resolve().parents[2] / "scripts" / "hosts"
LAYERS = [
    {"type": "dense", "units": 700, "bias": False},
    {"type": "batch_norm", "activation": "tanh"},
    {"type": "dense", "units": 700, "activation": "tanh"},
    {"type": "dense", "units": 3},
]


def train_across(out, *words, **settings):
    """On five ranks, of which three hosts have two, two and one."""
    if not MPIRUN or subprocess.run([HOSTS, "1", "true"], capture_output=True).returncode:
        pytest.skip("hosts need mpirun, iproute2 and the privilege to make network namespaces")
    launcher = [HOSTS, "3", MPIRUN, "--bind-to", "none", "--host", "node1:2,node2:2,node3:1"]
    usual = UNDER_MPIRUN | {"OMPI_MCA_btl": "self,vader,tcp", "TMPDIR": str(Path.cwd())}
    done = subprocess.run(
        launcher + command("train", "job.yaml", "--out", out, *words, device="cpu"),
        env=os.environ | usual | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_buckets_cross_the_network_while_backward_runs():
    write_job(examples(24), layers=LAYERS, train={"batch_size": 12, "steps": 3})
    train("alone", device="cpu")
    said = train_across("across", "--trace", "trace.json", HOSTS_RATE="1gbit")
    assert "not through shared memory" not in said
    assert_same_but_for_rounding(result("across"), result("alone"))

    events = json.loads(Path("trace.json").read_text())
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == [f"rank {rank} on node{rank // 2 + 1}" for rank in range(5)]
    sums, computes = ([e for e in events if e["name"] == name] for name in ("sum", "compute"))
    assert any(
        s["pid"] == c["pid"] and c["ts"] < s["ts"] + s["dur"] and s["ts"] < c["ts"] + c["dur"]
        for s in sums
        for c in computes
    )


def test_a_small_shared_memory_changes_no_bit():
    keys = {"batch_size": 12, "micro_batch_size": 2, "bitwise": True, "steps": 3}
    write_job(examples(24), layers=LAYERS, train=keys)
    train("alone", device="cpu")
    said = train_across("across", *sets("distributed.shard_optimizer=true"), HOSTS_SHM="16m")
    assert said.count("not through shared memory: /dev/shm has") == 1
    assert_same_bits(result("across"), result("alone"))
