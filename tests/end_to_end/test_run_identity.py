"""A run knows its data, the file that it started from, its optimizer and its best checkpoint."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    result,
    sets,
    snapshot,
    step_of,
    train,
    write_hdf5,
    write_job,
)

TRAIN = ("train", "job.yaml", "--out", "run")


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("stop", [6, 12])
def test_one_changed_value_is_refused(split, stop):
    write_job()
    train("run", "--stop-at-step", stop)
    with h5py.File(f"{split}.h5", "r+") as file:
        file["x"][7, 3] = np.nextafter(file["x"][7, 3], 9)
    before = snapshot("run")
    assert f"{split}.h5:/x differs from the data" in failure(*TRAIN)
    assert snapshot("run") == before


def test_the_same_values_in_other_files_and_types_are_the_same_data():
    write_job()
    train("whole")
    train("run", "--stop-at-step", 6)
    data = examples(29)
    for name, part in (("part1.h5", slice(10)), ("part2.h5", slice(10, None))):
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=data["x"][part], chunks=(3, 2), compression="gzip")
            file["y"] = data["y"][part].astype(">u2")
    train("run", *sets("data.train.x=part*.h5:/x", "data.train.y=part*.h5:/y"))
    assert_same_bits(result("run"), result("whole"))


def test_large_data_is_known_by_a_sample_that_reaches_its_end():
    x = np.zeros((4200, 4096), np.uint8)
    write_job({"x": x, "y": np.arange(4200) % 3}, examples(3, shape=(4096,)), train={"steps": 2})
    train("run", "--stop-at-step", 1)
    with h5py.File("train.h5", "r+") as file:
        file["x"][-1, -1] = 1
    assert "differs from the data" in failure(*TRAIN)


def test_each_shard_of_large_data_is_known():
    write_job(examples(3, shape=(4096,)), train={"steps": 2})
    x = np.random.default_rng(0).integers(255, size=(260, 16, 4096), dtype=np.uint8)
    write_hdf5("train.h5", {f"x/{i}": shard for i, shard in enumerate(x)} | {"y": np.zeros(4160)})
    words = (*TRAIN, *sets("data.train.x=train.h5:/x/*"))
    lockstep(*words, "--stop-at-step", 1)
    with h5py.File("train.h5", "r+") as file:
        file["x/1"][:] = x[0]
    assert "train.h5:/x/1 differs from the data" in failure(*words)


@pytest.mark.parametrize("flag", ["--init", "--resume"])
def test_a_run_continues_only_with_the_file_that_it_started_from(flag):
    write_job()
    for name, step in (("start", 1), ("other", 2)):
        train(name, "--stop-at-step", step)
        shutil.copy(f"{name}/latest.h5", f"{name}.h5")
    train("run", flag, "start.h5", "--stop-at-step", 3)
    train("run", flag, "start/latest.h5", "--stop-at-step", 4)
    for wrong in ("other.h5", "absent.h5"):
        assert f"did not start from {wrong}" in failure(*TRAIN, flag, wrong)
    shutil.copy("other.h5", "start.h5")
    assert "as it is now" in failure(*TRAIN, flag, "start.h5")
    Path("start.h5").unlink()
    train("run", flag, "start.h5")
    assert step_of("run/latest.h5") == 12


def test_a_run_from_scratch_takes_no_init_but_may_resume_itself():
    write_job()
    train("run", "--stop-at-step", 3)
    assert "leave out --init" in failure(*TRAIN, "--init", "run/latest.h5")
    train("run", "--resume", "run/latest.h5")


@pytest.mark.parametrize(
    ("old", "new"),
    [("{type: rmsprop, momentum: 0.9}", "{type: sgd, momentum: 0.9}"), ("lamb", "adam")],
)
def test_another_optimizer_is_reset(old, new):
    write_job(train={"batch_size": 29, "shuffle": False})
    train("old", *sets(f"train.optimizer={old}"))
    words = sets(f"train.optimizer={new}")
    said = train("run", *words, "--resume", "old/latest.h5", *sets("train.steps=4")).stderr
    assert "is reset" in said
    train("fresh", *words, "--init", "old/latest.h5", *sets("train.steps=1"))
    assert_same_bits(parameters("run"), parameters("fresh"))


def write_job_that_gets_worse():
    data = examples(29)
    write_job(data, data | {"y": (data["y"] + 1) % 3}, checkpoint={"keep": 1})


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_best_checkpoint_is_scored_again_by_a_new_metric(ranks):
    write_job_that_gets_worse()
    train("whole", ranks=ranks)
    train("run", "--stop-at-step", 9, ranks=ranks)
    train("run", *sets("metrics=[perplexity]", "checkpoint.best=perplexity"), ranks=ranks)
    assert step_of("run/best.h5") == 4
    with h5py.File("run/latest.h5") as file:
        assert file.attrs["best_score"] == pytest.approx(np.exp(evaluate("run/best.h5")["loss"]))
    assert_same_bits(parameters("run"), parameters("whole"))


def test_the_best_checkpoint_outlasts_a_launch_without_validation():
    write_job_that_gets_worse()
    train("run", "--stop-at-step", 5)
    train("run", *sets("data.validation=null"), "--stop-at-step", 9)
    assert "chose the best" in failure(*TRAIN, *sets("data.validation.y=train.h5:/y"))
    train("run")
    assert step_of("run/best.h5") == step_of("run/checkpoints/step-00000004.h5") == 4


@pytest.mark.parametrize(
    ("job", "setting", "steps"),
    [
        ({"steps": 5}, "epochs=2", 8),
        ({"steps": 5, "epochs": None}, "epochs=1", 4),
        ({}, "steps=2", 2),
    ],
)
def test_setting_one_length_replaces_the_other(job, setting, steps):
    write_job(train=job)
    train("run", *sets(f"train.{setting}"))
    assert step_of("run/latest.h5") == steps


def test_a_log_line_has_the_mean_and_maximum_of_its_steps_across_a_stop():
    write_job()
    train("each")
    train("run", *sets("train.log_every=5"), "--stop-at-step", 7)
    train("run", *sets("train.log_every=5"))
    parts = np.split(logged("each", "loss"), [5, 10])
    assert logged("run", "loss") == pytest.approx([part.mean() for part in parts], rel=1e-14)
    assert logged("run", "loss_max") == [part.max() for part in parts]
