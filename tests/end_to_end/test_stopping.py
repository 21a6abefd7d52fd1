"""A run that is told to stop, or loses a rank, ends on all ranks and loses nothing."""

import os
import random
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from harness import (
    ENDLESS,
    IS_HYDRA,
    KILLED_UNDER_MPIRUN,
    assert_same_bits,
    command,
    examples,
    failure,
    finished,
    last_logged_step,
    launched,
    logged,
    only_error,
    result,
    sets,
    step_of,
    train,
    training,
    wait_until,
    write_job,
)

LAYERS = [
    {"type": "dense", "units": 8, "bias": False},
    {"type": "batch_norm", "activation": "tanh"},
    {"type": "dropout", "rate": 0.2},
    {"type": "dense", "units": 3},
]
BITWISE = {"bitwise": True, "micro_batch_size": 2, "dtype": "f32", "clip_norm": 1}


def test_signals_to_any_process_save_and_stop_all_ranks():
    write_job(layers=LAYERS, train=BITWISE | ENDLESS)
    for ranks, target, number in (
        (None, 0, signal.SIGINT),
        (3, 2, signal.SIGTERM),
        (2, "mpirun", signal.SIGUSR1),
    ):
        with training("parts", ranks=ranks) as process:
            os.kill(process.pid if target == "mpirun" else process.pids[target], number)
            said = finished(process, status=75).stderr
        step = step_of("parts/latest.h5")
        assert said.count(f"saved and stopped at step {step};") == 1
        assert "error" not in said
    assert logged("parts", "step", "validation") == []
    train("whole", "--stop-at-step", step)
    assert_same_bits(result("parts"), result("whole"))


def test_a_time_limit_saves_and_stops():
    write_job(train=ENDLESS)
    train("run", "--time-limit", "0h0m1.2s", ranks=2, status=75)
    assert step_of("run/latest.h5") == logged("run", "step")[-1]
    train("short", "--time-limit", "1d", *sets("train.steps=5"))


@pytest.mark.parametrize(
    "limit", ["90", "1m1h", "0s", "-1s", "1e3s", "1:30", "1-2", "1:-2:3", "1:2:3:4", "h"]
)
def test_a_time_limit_needs_units(limit):
    assert "such as 90s" in failure("train", "job.yaml", f"--time-limit={limit}")


def error_beside_frozen_ranks(process):
    """Hydra may report that it killed them, in its status and in a banner."""
    process.wait(timeout=120)
    done = finished(process, status=9 if IS_HYDRA and process.returncode == 9 else 1)
    if IS_HYDRA:
        done.stdout = done.stdout.partition("\n=====")[0]
    return only_error(done)


@pytest.mark.parametrize(
    ("frozen", "env"),
    [(2, None), pytest.param(0, {"LOCKSTEP_DEBUG": "two_nodes"}, marks=pytest.mark.repeat)],
)
def test_a_frozen_rank_is_named(frozen, env):
    write_job(train=ENDLESS, distributed={"timeout": 1})
    with training("run", ranks=3, env=env) as process:
        os.kill(process.pids[frozen], signal.SIGSTOP)
        message = error_beside_frozen_ranks(process)
    culprit = f"rank {frozen} on {os.uname().nodename} does not answer"
    step = re.search(rf"step (\d+): no progress in [a-z ]+ for 1 seconds.*; {culprit}$", message)[1]
    # Two steps are under way. Rank 0 may also freeze with a line summed, but not yet written.
    assert 0 <= int(step) - last_logged_step("run") <= 2 + (frozen == 0)


@pytest.mark.repeat
@pytest.mark.parametrize("frozen", [[3, 5], [0, 1, 2, 4]], ids=["others", "every caller"])
def test_the_roll_call_counts_several_frozen_ranks(frozen):
    write_job(train=ENDLESS, distributed={"timeout": 2})
    with training("run", ranks=6) as process:
        for rank in frozen:
            os.kill(process.pids[rank], signal.SIGSTOP)
        message = error_beside_frozen_ranks(process)
    first = f"rank {frozen[0]} on {os.uname().nodename}"
    assert message.endswith(f"; {first} and {len(frozen) - 1} more do not answer")


@pytest.mark.repeat
def test_a_long_validation_and_a_suspended_job_are_no_stalls():
    """Rank 0 has every batch's only micro-batch, so rank 1 waits for all of the validation."""
    layers = [{"type": "dense", "units": 1000, "repeat": 2}, {"type": "dense", "units": 3}]
    keys = ENDLESS | {"batch_size": 1, "micro_batch_size": 1, "validate_every": 20}
    write_job(examples(8), examples(3000, 1), layers=layers, train=keys, distributed={"timeout": 1})
    with training("run", ranks=2) as process:
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for pid in process.pids:
                os.kill(pid, number)
            time.sleep(1.5 * (number == signal.SIGSTOP))
        wait_until(lambda: process.poll() is not None or last_logged_step("run") >= 20)
        os.kill(process.pids[1], signal.SIGUSR1)
        finished(process, status=75)


def test_a_full_disk_leaves_the_earlier_checkpoints_whole():
    write_job(train=ENDLESS, checkpoint={"every_steps": 3, "keep": 1000})
    script = 'mkdir small; mount -t tmpfs -o size=300k x small; trap "cp -a small/run ." 0; "$@"'
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a small file system needs the privilege to mount one")
    words = command("train", "job.yaml", "--out", "small/run")
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-ec", script, "sh", *words], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "No space left on device" in only_error(done)
    files = sorted(Path("run/checkpoints").iterdir())
    assert [step_of(file) for file in files] == [3 * (i + 1) for i in range(len(files))]
    train("run", *sets("train.steps=100"))
    train("whole", *sets("train.steps=100"))
    assert_same_bits(result("run"), result("whole"))


def test_kills_at_random_moments_change_no_bit():
    """LOCKSTEP_TEST_KILLS=200 makes it the whole campaign."""
    write_job(
        layers=LAYERS,
        train=BITWISE | ENDLESS | {"validate_every": 7},
        checkpoint={"every_steps": 1},
    )
    dice = random.Random(0)
    for _ in range(int(os.environ.get("LOCKSTEP_TEST_KILLS", 5))):
        if dice.random() < 0.25:  # while it finds its place, and cuts the log back
            with launched("train", "job.yaml", "--out", "killed"):
                time.sleep(dice.uniform(0, 0.05))
        ranks = dice.choice([None, 2, 3, 5])
        sharding = sets(
            f"distributed.shard_optimizer={dice.choice(['true', 'false'])}",
            f"distributed.shard_parameters={dice.choice(['true', 'false'])}",
        )
        with training("killed", *sharding, ranks=ranks) as process:
            time.sleep(dice.uniform(0, 0.05))
            for pid in dice.sample(process.pids, dice.randint(1, len(process.pids))):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            said = finished(process, status=KILLED_UNDER_MPIRUN if ranks else -9).stderr
        assert "skipping a checkpoint" not in said
    steps = last_logged_step("killed") + 3
    for run in ("killed", "whole"):
        train(run, *sets(f"train.steps={steps}", "checkpoint.every_steps=null"))
    assert logged("killed", "step") == list(range(1, steps + 1))
    assert_same_bits(result("killed"), result("whole"))
    assert not list(Path("killed").rglob("*.lockstep-draft"))
