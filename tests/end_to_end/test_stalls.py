"""Outside steps too, long work is progress, a silent rank ends the job, and a stop is prompt."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import h5py
import pytest

from harness import (
    assert_same_bits,
    failure,
    finished,
    launched,
    logged,
    only_error,
    result,
    sets,
    step_of,
    train,
    wait_until,
    write_job,
)

TRAIN = ["train", "job.yaml", "--out", "run"]
LAYERS = ["standardize", {"type": "dense", "units": 3}]


@pytest.fixture(autouse=True)
def _job():
    """Rank 0 has every batch's only micro-batch, so rank 1 waits for it. The endless data takes no
    room, and a pass over it many minutes."""
    write_job(
        layers=LAYERS,
        train={"batch_size": 10**5, "micro_batch_size": 10**5, "steps": 6, "validate_every": 3},
        distributed={"timeout": 1, "cache": 0, "scratch": "none"},
    )
    with h5py.File("endless.h5", "w") as file:
        file.create_dataset("x", (10**9, 5), "u1", fillvalue=0)
        file.create_dataset("y", (10**9,), "u1", fillvalue=0)


def endless(split):
    return sets(*(f"data.{split}.{field}=endless.h5:/{field}" for field in "xy"))


def seconds_worked(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def at_work(*words):
    """Two ranks, of which the first has worked alone for longer than the timeout."""
    with launched(*words, ranks=2, each="echo $$ >draft$rank; mv draft$rank pid$rank") as process:
        files = [Path("pid0"), Path("pid1")]
        wait_until(lambda: all(map(Path.exists, files)))
        process.pids = [int(file.read_text()) for file in files]
        wait_until(lambda: process.poll() is not None or seconds_worked(process.pids[0]) > 1.6)
        assert process.poll() is None, process.stderr.read()
        yield process


def blame(activity):
    return (
        f"no progress in {activity} for 1 seconds (distributed.timeout); "
        f"rank 0 on {os.uname().nodename} does not answer"
    )


@pytest.mark.parametrize(
    ("words", "activity"),
    [
        ([*TRAIN, *endless("train")], "scanning the data"),
        (
            ["eval", "made/latest.h5", "--data=x=endless.h5:/x", "--data=y=endless.h5:/y"],
            "evaluation",
        ),
        pytest.param(
            ["predict", "made/latest.h5", "--data=x=endless.h5:/x", "--output=out.h5"],
            "prediction",
            marks=pytest.mark.repeat,
        ),
    ],
)
def test_a_frozen_rank_is_named(words, activity):
    train("made")
    with at_work(*words) as process:
        os.kill(process.pids[0], signal.SIGSTOP)
        assert only_error(finished(process, status=1)) == f"lockstep: error: {blame(activity)}"


def test_a_rank_that_hangs_in_a_file_system_is_named():
    Path("run").mkdir()
    os.mkfifo("run/metrics.jsonl")
    assert blame("opening the log") in failure(*TRAIN, ranks=2, status=1)


@pytest.mark.parametrize(("every", "told"), [(3, 1), pytest.param(6, 0, marks=pytest.mark.repeat)])
def test_a_stop_cuts_a_validation_short_and_it_is_made_up(every, told):
    schedule = sets(f"train.validate_every={every}", "train.log_every=2")
    with at_work(*TRAIN, *schedule, *endless("validation")) as process:
        os.kill(process.pids[told], signal.SIGUSR1)
        assert f"saved and stopped at step {every};" in finished(process, status=75).stderr
    assert step_of("run/latest.h5") == every
    assert logged("run", "step", "validation") == []
    for run in ("run", "whole"):
        train(run, *schedule, ranks=2)
    assert_same_bits(result("run"), result("whole"))


def test_a_stop_for_all_ranks_leaves_no_message_behind():
    """MPICH aborts over one. Neither rank needs the other's stop, and heartbeats are under way."""
    with at_work(*TRAIN, *endless("validation")) as process:
        for pid in process.pids:
            os.kill(pid, signal.SIGUSR1)
        assert "saved and stopped at step 3;" in finished(process, status=75).stderr


def test_a_time_limit_cuts_a_validation_short():
    train(
        "run", "--time-limit=2s", *sets("train.validate_every=1"), *endless("validation"), status=75
    )
    assert step_of("run/latest.h5") == 1


def test_a_stop_cuts_a_long_start_short():
    with at_work(*TRAIN, *endless("train")) as process:
        os.kill(process.pids[1], signal.SIGTERM)
        said = finished(process, status=75).stderr
    assert said.count("stopped while starting") == 1
    for run in ("run", "whole"):
        train(run)
    assert_same_bits(result("run"), result("whole"))
