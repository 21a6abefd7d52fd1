"""Jobs as dictionaries, and Python programs that use the package."""

import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import yaml

import lockstep
from harness import DEVICE, MPIRUN, UNDER_MPIRUN, examples, finished, write_job

train = partial(lockstep.train, device=DEVICE, quiet=True)
load = partial(lockstep.load, device=DEVICE)
Trainer = partial(lockstep.Trainer, device=DEVICE)

PREAMBLE = f"""
import pickle
from functools import partial
import numpy as np
import lockstep
with open("job.pickle", "rb") as file:
    job = pickle.load(file)
train = partial(lockstep.train, device={DEVICE!r})
"""


def job_on_arrays(**options):
    """Writes job.yaml, and returns the same job with arrays. It is also `job` in programs."""
    write_job(**options)
    job = yaml.safe_load(Path("job.yaml").read_text())
    job["data"] = {"train": examples(29), "validation": examples(11, seed=1)}
    Path("job.pickle").write_bytes(pickle.dumps(job))
    return job


@contextmanager
def program(code, ranks=None, python=sys.executable, preamble=PREAMBLE):
    """In a session of its own, so that a signal to its group is what a terminal sends."""
    if ranks and not MPIRUN:
        pytest.skip("mpirun is missing")
    launcher = [MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks else []
    Path("program.py").write_text(preamble + textwrap.dedent(code))
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [*launcher, python, "program.py"],
            env=os.environ | UNDER_MPIRUN | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def run_program(code, **options):
    with program(code, **options) as process:
        return finished(process)
