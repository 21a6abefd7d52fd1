"""What the command inherits from whatever starts it: cores, streams and hangups."""

import os
import re
import subprocess
from pathlib import Path
from signal import SIG_DFL, SIGHUP, signal

import pytest

from harness import (
    ENDLESS,
    MPIRUN,
    UNDER_MPIRUN,
    assert_same_bits,
    command,
    finished,
    result,
    sets,
    step_of,
    train,
    training,
    write_job,
)


@pytest.fixture(autouse=True)
def _job():
    write_job()


def threads_under(*launcher, env=()):
    """Of a single rank, started by mpirun with no more words than these."""
    if len(os.sched_getaffinity(0)) < 2 or not MPIRUN:
        pytest.skip("mpirun or a second core is missing")
    words = [*launcher, *command("train", "job.yaml", "--stop-at-step", 0, device="cpu")]
    env = os.environ | UNDER_MPIRUN | dict(env)
    said = subprocess.run(words, env=env, capture_output=True, text=True, check=True).stderr
    return int(re.search(r"with (\d+) CPU thread", said)[1])


def test_plain_mpirun_uses_all_cores():
    assert threads_under(MPIRUN, "-n", "1") == threads_under()


def test_binding_by_a_wrapper_or_a_file_of_parameters_stays():
    core = str(min(os.sched_getaffinity(0)))
    assert threads_under(MPIRUN, "-n", "1", "taskset", "-c", core) == 1
    Path(".openmpi").mkdir()
    Path(".openmpi/mca-params.conf").write_text("hwloc_base_binding_policy = hwthread\n")
    assert threads_under(MPIRUN, "-n", "1", env={"HOME": str(Path.cwd())}) == 1


@pytest.mark.parametrize("closed", ["pipe", "descriptors"])
def test_run_ends_well_without_a_reader(closed):
    train("want")
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run(
        command("train", "job.yaml", "--out", "run"),
        stdout=writer,
        stderr=writer,
        preexec_fn=(lambda: os.closerange(0, 3)) if closed == "descriptors" else None,
        check=True,
    )
    os.close(writer)
    assert_same_bits(result("run"), result("want"))


def test_hangup_saves_and_stops():
    endless = sets("train.epochs=null", *(f"train.{key}={n}" for key, n in ENDLESS.items()))
    with training("run", *endless, preexec_fn=lambda: signal(SIGHUP, SIG_DFL)) as process:
        process.send_signal(SIGHUP)
        finished(process, 75)
    assert step_of("run/latest.h5") > 0
