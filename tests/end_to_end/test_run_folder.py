"""What a launch makes of the files that it finds in its folder."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    ALONE,
    assert_same_bits,
    command,
    evaluate,
    failure,
    lockstep,
    logged,
    read_hdf5,
    result,
    sets,
    snapshot,
    step_of,
    train,
    write_job,
)

TRAIN = ("train", "job.yaml", "--out", "run")


def test_a_flipped_bit_is_either_noticed_or_harmless():
    """LOCKSTEP_TEST_FLIPS=all flips one in each byte."""
    write_job(train={"steps": 2, "batch_size": 4})
    train("whole")
    train("half", "--stop-at-step", 1)
    sound = Path("half/latest.h5").read_bytes()
    heap = sound.index(b"GCOL")  # which has no checksum
    dice = np.random.default_rng(0)
    places = [heap + 9, heap + 25, *dice.integers(len(sound), size=60)]
    Path("leaks").write_text("leak:libhdf5\n")  # of a header whose checksum fails
    env = os.environ | ALONE | {"LSAN_OPTIONS": "suppressions=leaks"}
    statuses = set()
    for place in range(len(sound)) if os.environ.get("LOCKSTEP_TEST_FLIPS") == "all" else places:
        shutil.rmtree("run", ignore_errors=True)
        Path("run/checkpoints").mkdir(parents=True)
        damaged = bytearray(sound)
        damaged[place] ^= 8 if place in places[:2] else 1 << dice.integers(8)
        Path("run/checkpoints/step-00000001.h5").write_bytes(damaged)
        done = subprocess.run(
            command(*TRAIN), env=env, capture_output=True, timeout=60, check=False
        )
        statuses.add(done.returncode)
        if done.returncode:
            assert b"no checkpoint in run is valid" in done.stderr, place
        else:
            got, want = (read_hdf5(f"{run}/latest.h5", "parameters") for run in ("run", "whole"))
            assert_same_bits(got, want)
    assert statuses == {0, 1}


def test_summary_does_not_read_the_heap():
    write_job()
    train("run")
    checkpoint = Path("run/latest.h5")
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"GCOL", b"XXXX"))
    assert json.loads(lockstep("summary", checkpoint, "--json").stdout)["step"] == 12


def edit_job(checkpoint, **sections):
    with h5py.File(checkpoint, "r+") as file:
        file["job"] = yaml.safe_dump(yaml.safe_load(file.pop("job")[()]) | sections)
        del file.attrs["crc32"]


def test_a_job_that_was_edited_with_h5py_is_read():
    write_job()
    train("run")
    edit_job("run/latest.h5", metrics=["f1"])
    assert "f1" in evaluate("run/latest.h5")


@pytest.mark.parametrize("novelty", ["format version 3", "later_key"])
def test_what_a_newer_lockstep_wrote_is_not_passed_over(novelty):
    write_job(checkpoint={"every_steps": 4})
    train("run")
    if novelty == "later_key":
        edit_job("run/latest.h5", later_key=1)
    else:
        with h5py.File("run/latest.h5", "r+") as file:
            file.attrs.modify("format_version", 3)
    before = snapshot("run")
    assert novelty in failure(*TRAIN)
    assert snapshot("run") == before


@pytest.mark.parametrize(("kept", "lost"), [("best.h5", "latest.h5"), ("latest.h5", "best.h5")])
def test_the_remains_of_a_run_are_not_written_over(kept, lost):
    write_job()
    train("run")
    shutil.rmtree("run/checkpoints")
    Path("run", lost).unlink()
    before = snapshot("run")
    assert f"run/{kept} is there" in failure(*TRAIN)
    assert snapshot("run") == before


def test_only_our_own_log_is_restarted():
    write_job()
    Path("run").mkdir()
    log = Path("run/metrics.jsonl")
    log.write_text('{"step": 1, "bleu": 30}\n')
    assert "metrics.jsonl is not Lockstep's" in failure(*TRAIN)
    assert "bleu" in log.read_text()
    log.write_text('{"spl')
    train("run")
    assert logged("run", "step") == list(range(1, 13))


def test_a_line_that_is_made_up_has_no_times():
    write_job(train={"log_every": 100, "steps": 9})
    train("run", "--stop-at-step", 3)
    train("run", *sets("train.steps=3"))
    line = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    assert list(line) == ["split", "step", "epoch", "loss", "seconds", "loss_max", "lr"]


def test_early_stopping_keeps_its_metric():
    stopping = {"early_stopping": {"patience": 2, "metric": "m"}}
    write_job(metrics=[{"type": "top_k_accuracy", "k": 2, "name": "m"}], train=stopping)
    train("run", "--stop-at-step", 5)
    assert "metric 'm' has changed" in failure(*TRAIN, *sets("metrics.0.k=1"))


def test_resume_carries_early_stopping_on_unless_it_has_struck():
    optimizer = {"type": "adam", "lr": 0.3}
    write_job(train={"epochs": 60, "early_stopping": {"patience": 3}, "optimizer": optimizer})
    train("whole")
    end = step_of("whole/latest.h5")
    train("part", "--stop-at-step", end - 3)
    train("run", "--resume", "part/latest.h5")
    assert step_of("run/latest.h5") == end < 200
    assert_same_bits(*({"w": result(run)["parameters/head.weight"]} for run in ("run", "whole")))
    train("further", "--resume", "whole/latest.h5")
    assert step_of("further/latest.h5") > end
