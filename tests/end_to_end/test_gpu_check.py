"""scripts/gpu-check, on the mock."""

import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

from harness import BINARY, MOCK, ROOT, gpu, wait_until


def start(*words, **settings):
    options = ["--build", BINARY.parent, "--mock", MOCK, "--logs", "logs.tar.gz"]
    return subprocess.Popen(
        [sys.executable, ROOT / "scripts/gpu-check", *words, *options],
        env=os.environ | gpu(**settings)["env"] | {"MOCK_REPORT": "/dev/null"},
        stdout=subprocess.DEVNULL,
    )


def logs():
    with tarfile.open("logs.tar.gz") as archive:
        files = (member for member in archive if member.isfile())
        return {Path(file.name).name: archive.extractfile(file).read().decode() for file in files}


def verdicts():
    return {row[:42].strip(): row[43:55].strip() for row in logs()["table.txt"].splitlines()}


def test_chosen_checks_run_and_the_large_ones_are_skipped_by_name():
    assert start("units", "pytorch", "--only", "scatter|gpt").wait() == 0
    assert verdicts() == {
        "units: scatter": "passed",
        "units: memcheck: scatter": "skipped",
        "pytorch: gpt-gpu, for 1.1x": "skipped",
    }
    assert "PASSED" in logs()["units-scatter.log"]


def test_checking_nothing_is_no_success():
    assert start("pytorch").wait() == 77
    assert start("--only", "(").wait() == 2


def test_nothing_follows_a_failed_doctor():
    assert start(gpus=0).wait() == 1
    assert verdicts() == {"smoke: doctor": "FAILED"}
    assert "sees no GPU" in logs()["smoke-doctor.log"]


def test_the_logs_are_kept_when_time_runs_out():
    assert start("units", "--only", "units: ops", "--minutes", "0.01").wait() == 1
    assert verdicts() == {"units: ops": "OUT OF TIME"}
    assert "units-ops.log" in logs()


def test_the_logs_are_kept_when_the_scheduler_ends_it():
    process = start("smoke", "units", "--only", "gpt-gpu|units: ops")
    wait_until(Path("logs.tar.gz").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    assert "INTERRUPTED" in verdicts().values()
