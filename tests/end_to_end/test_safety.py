"""Mistakes and damage that must not pass in silence."""

import subprocess
import time
from pathlib import Path

import h5py
import pytest

from harness import (
    assert_same_bits,
    command,
    evaluate,
    failure,
    result,
    sets,
    train,
    write_job,
)


def alter(checkpoint, what):
    with h5py.File(checkpoint, "r+") as file:
        if what in file.attrs:
            file.attrs.modify(what, file.attrs[what] + 1)
        else:
            file[what][0] += 1


@pytest.mark.parametrize(
    "what", ["parameters/head.bias", "optimizer/exp_avg/head.bias", "position"]
)
def test_an_altered_checkpoint_is_passed_over(what):
    write_job(checkpoint={"every_steps": 1})
    train("whole")
    train("run", "--stop-at-step", 6)
    alter("run/checkpoints/step-00000006.h5", what)
    said = train("run").stderr
    assert "step-00000006.h5 is damaged" in said
    assert "from step 5 " in said
    assert_same_bits(result("run"), result("whole"))


def test_an_edited_array_loads_once_its_checksum_is_gone():
    write_job()
    train("run")
    before = evaluate("run/latest.h5")
    alter("run/latest.h5", "parameters/head.bias")
    assert "head.bias does not match" in failure("eval", "run/latest.h5")
    resume = ["--resume", "run/latest.h5", *sets("train.dtype=f32")]
    assert "head.bias does not match" in failure("train", "job.yaml", *resume)
    with h5py.File("run/latest.h5", "r+") as file:
        del file["parameters/head.bias"].attrs["crc32"]
    assert evaluate("run/latest.h5")["loss"] != before["loss"]


def test_a_second_run_is_refused_while_the_first_is_alive():
    write_job()
    endless = sets("train.steps=1e9", "train.log_every=1e9", "train.validate_every=1e9")
    first = subprocess.Popen(command("train", "job.yaml", "--out", "run", "--quiet", *endless))
    try:
        while not Path("run/metrics.jsonl").exists():
            assert first.poll() is None
            time.sleep(0.005)
        assert "another run is writing" in failure("train", "job.yaml", "--out", "run")
    finally:
        first.kill()
        first.wait()
    train("run")


def test_predictions_replace_no_file_of_another_kind():
    write_job()
    train("run")
    log = Path("run/metrics.jsonl").read_text()
    assert "not an HDF5 file" in failure(
        "predict", "run/latest.h5", "--output", "run/metrics.jsonl"
    )
    assert Path("run/metrics.jsonl").read_text() == log


def test_packed_data_is_not_taken_for_its_values():
    write_job()
    with h5py.File("train.h5", "r+") as file:
        file["x"].attrs["scale_factor"] = 0.5
    assert "scale_factor" in failure("train", "job.yaml")
