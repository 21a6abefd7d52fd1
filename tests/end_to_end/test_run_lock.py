"""One run writes to a directory, whatever the file system's flock does."""

import fcntl
import os
import signal
from pathlib import Path

import pytest

from harness import (
    ENDLESS,
    contained,
    evaluate,
    failure,
    finished,
    last_logged_step,
    launched,
    logged,
    only_error,
    sets,
    snapshot,
    train,
    training,
    wait_until,
    write_job,
)

TRAIN = ["train", "job.yaml", "--out", "run"]
NO_FLOCK = {"LOCKSTEP_DEBUG": "no_flock"}


@pytest.fixture(autouse=True)
def _job():
    write_job(train=ENDLESS, checkpoint={"every_steps": 1, "keep": 1})


def on_another_node():
    """It has another kernel, and does not see this one's flocks, as under Lustre's localflock."""
    ids = "/proc/sys/kernel/random"
    each = contained(f"cat {ids}/uuid >boot_id; mount --bind boot_id {ids}/boot_id")
    return {"each": each, "env": NO_FLOCK}


@pytest.mark.parametrize("second", [dict, lambda: {"env": NO_FLOCK}, on_another_node])
def test_a_second_run_is_refused_and_a_killed_one_is_no_obstacle(second):
    with training("run"):
        assert "another run is writing" in failure(*TRAIN, **second())
        wait_until(Path("run/latest.h5").exists)
        assert evaluate("run/latest.h5")["examples"] == 11
    step = last_logged_step("run") + 5
    train("run", "--stop-at-step", step)
    assert logged("run", "step") == list(range(1, step + 1))
    assert not Path("run/lock").exists()


def test_a_suspended_run_keeps_its_lock_on_its_own_node():
    with training("run") as first:
        first.send_signal(signal.SIGSTOP)
        assert "another run is writing" in failure(*TRAIN)


@pytest.mark.repeat
def test_a_silent_node_loses_the_lock_and_writes_no_more():
    """Its flock remains, as a dead node's does until the server evicts it. Rank 0 takes longer than
    the timeout to make sure of that."""
    rarely = sets("checkpoint.every_steps=null", "train.log_every=1000")
    with launched(*TRAIN, *rarely, **on_another_node()) as first:
        wait_until(lambda: last_logged_step("run"))
        first.send_signal(signal.SIGSTOP)
        os.waitpid(first.pid, os.WUNTRACED)
        with Path("run/lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            train("run", "--stop-at-step", 5, *sets("distributed.timeout=1"), ranks=2)
        before = snapshot("run")
        first.send_signal(signal.SIGCONT)
        assert "has lost run/lock" in only_error(finished(first, status=1))
    assert snapshot("run") == before
    assert logged("run", "step") == [1, 2, 3, 4, 5]
