"""Launchers that do not match the MPI, errors of MPI, and Slurm's variables and batch script."""

import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import (
    BINARY,
    IS_HYDRA,
    ROOT,
    UNDER_MPIRUN,
    command,
    failure,
    lockstep,
    preloading,
    write_job,
)

OTHER_MPIRUN = os.environ.get("LOCKSTEP_OTHER_MPIRUN")
PLUGIN = "pmi2" if IS_HYDRA else "pmix"
ADVICE = rf"cannot reach one another through \w.*; start them with srun --mpi={PLUGIN}, or /\S+$"
STEP = {"SLURM_STEP_NUM_TASKS": "4"}

# What a process sees of the other MPI's launcher.
FOREIGN = (
    [{"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0"}, STEP | {"PMIX_RANK": "0"}]
    if IS_HYDRA
    else [
        {"MPI_LOCALNRANKS": "1", "PMI_RANK": "0", "PMI_SIZE": "2"},
        {"MPI_LOCALNRANKS": "2", "PMI_PORT": "localhost:0"},
    ]
)


@pytest.mark.parametrize("env", [STEP, *FOREIGN])
def test_processes_that_would_each_train_alone_are_refused(env):
    write_job()
    assert re.search(ADVICE, failure("train", "job.yaml", "--out", "run", env=UNDER_MPIRUN | env))
    assert not Path("run").exists()


@pytest.mark.stacks
def test_the_real_launcher_of_another_mpi_is_refused():
    write_job()
    words = [OTHER_MPIRUN, "-n", "2", *command("train", "job.yaml", "--out", "run")]
    done = subprocess.run(words, env=os.environ | UNDER_MPIRUN, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.search(ADVICE, done.stderr, re.MULTILINE)
    assert not Path("run").exists()


def test_an_mpirun_within_a_step_counts_its_own_ranks():
    assert "Rank          0 on" in lockstep("doctor", ranks=1, env=STEP).stdout


def test_an_error_without_a_communicator_is_reported():
    """MPI's own handler would abort."""
    env = preloading(
        """int PMPI_Testany(int, void *, int *, int *, void *);
        int MPI_Testany(int count, void *requests, int *index, int *done, void *status) {
            return PMPI_Testany(count, requests, 0, done, status);
        }"""
    )
    said = lockstep("doctor", ranks=2, env=env, status=1).stderr
    assert re.search(r"^lockstep: error: MPI failed: [^\\]*(argument|pointer)", said, re.MULTILINE)


def test_the_version_needs_no_launcher():
    done = subprocess.run([BINARY, "--version"], env=STEP, capture_output=True, check=True)
    assert done.stdout.startswith(b"lockstep ")


@pytest.mark.parametrize(("options", "status"), [("-ic", 0), ("-c", 2)])
def test_a_command_in_an_interactive_shell_of_slurm_runs_alone(options, status):
    """Without -i the shell is a wrapper, and the command is the task."""
    script = f"{shlex.join(map(str, command('doctor')))} >said 2>&1; echo $? >status"
    env = [f"{name}={value}" for name, value in (STEP | {"SLURM_PTY_PORT": "1"}).items()]
    pty.spawn(["env", *env, "bash", "--norc", options, script], stdin_read=lambda _: b"")
    assert int(Path("status").read_text()) == status, Path("said").read_text()


def run_batch_script(status, **env):
    for name, body in {"srun": f'echo "$@"; exit {status}', "scontrol": 'echo "$@"'}.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    env |= {"PATH": f"{Path.cwd()}:{BINARY.parent}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    words = ["bash", ROOT / "examples/train.sbatch", "job.yaml"]
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


@pytest.mark.parametrize(
    ("status", "ends_with", "asks"), [(75, 0, ["requeue 7"]), (0, 0, []), (1, 1, [])]
)
def test_the_slurm_example_requeues_only_a_stopped_run(status, ends_with, asks):
    srun = f"--mpi={PLUGIN} --wait=30 --cpu-bind=none lockstep train job.yaml"
    assert run_batch_script(status) == (ends_with, [srun, *asks])


def test_the_slurm_example_takes_the_jobs_plugin_and_cores():
    _, [srun] = run_batch_script(0, SLURM_MPI_TYPE="cray_shasta", SLURM_CPUS_PER_TASK="16")
    assert srun.startswith("--mpi=cray_shasta --wait=30 --cpus-per-task=16 ")
