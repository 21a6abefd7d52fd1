"""TensorBoard reads from the event files what metrics.jsonl holds, whatever befell the run."""

import json
import os
import resource
import shutil
import signal
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from harness import (
    ENDLESS,
    failure,
    finished,
    last_logged_step,
    package,
    sets,
    step_of,
    train,
    training,
    wait_until,
    write_job,
)


def watch(run, purge=False):
    """Unless told to, it shows every step as often as the files hold it."""
    events = package("tensorboard.backend.event_processing.event_accumulator")
    keep_all = events.STORE_EVERYTHING_SIZE_GUIDANCE
    return events.EventAccumulator(run, keep_all, purge_orphaned_data=purge).Reload()


def curves_in_log(run):
    curves = defaultdict(list)
    for line in map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()):
        split, step = line.pop("split"), line.pop("step")
        for key, value in line.items():
            if np.ndim(value) == 0:
                curves[f"{split}/{key}"].append((step, value))
            for i, entry in enumerate(value if np.ndim(value) == 1 else []):
                curves[f"{split}/{key}/{i}"].append((step, entry))
    return curves


def assert_shows_the_log(board, run="run"):
    want = curves_in_log(run)
    assert set(board.Tags()["scalars"]) == set(want)
    for tag, points in want.items():
        got = [(event.step, event.value) for event in board.Scalars(tag)]
        np.testing.assert_array_equal(np.float32(got), np.float32(points), err_msg=tag)


def event_files():
    return sorted(Path("run").glob("events.out.tfevents.*"))


@pytest.mark.parametrize("ranks", [None, 2])
def test_numbers_lists_and_tables(ranks):
    name = "train/größe <b>"
    write_job(metrics=[{"type": "accuracy", "name": name}, "roc_auc", "confusion"])
    train("run", ranks=ranks)
    board = watch("run", purge=True)
    assert_shows_the_log(board)
    tags = {"train/loss", f"validation/{name}", "validation/roc_auc_per_class/2"}
    assert tags < set(board.Tags()["scalars"])
    assert len(event_files()) == 1

    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    table = board.Tensors("validation/confusion")[-1]
    cells = package("tensorboard.util.tensor_util").make_ndarray(table.tensor_proto)
    assert (table.step, cells.astype(float).tolist()) == (12, last["confusion"])
    assert board.SummaryMetadata("validation/confusion").plugin_data.plugin_name == "text"


@pytest.mark.parametrize(("classes", "tables"), [(100, ["validation/confusion"]), (101, [])])
def test_large_tables_are_left_out(classes, tables):
    write_job(layers=[{"type": "dense", "units": classes}], metrics=["confusion"])
    train("run")
    board = watch("run")
    assert_shows_the_log(board)
    assert board.Tags()["tensors"] == tables


@pytest.mark.parametrize("purge", [False, True])
def test_stops_with_a_validation_left_out(purge):
    write_job()
    for step in (0, 3, 4, 8):
        train("run", "--stop-at-step", step)
    train("run")
    assert_shows_the_log(watch("run", purge))
    assert [event.step for event in watch("run", purge).Scalars("validation/loss")] == [4, 8, 12]


def test_a_kill_while_tensorboard_watches():
    write_job(train=ENDLESS | {"validate_every": 50, "log_every": 7})
    train("run", "--stop-at-step", 200)
    with training("run") as process:
        wait_until(lambda: last_logged_step("run") > step_of("run/latest.h5") + 120)
        os.kill(process.pid, signal.SIGKILL)
        finished(process, status=-9)
    board = watch("run", purge=True)
    train("run", *sets(f"train.steps={last_logged_step('run') + 10}"))
    assert_shows_the_log(watch("run"))
    assert_shows_the_log(board.Reload())


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole, sound: whole[: sound + 5],
        lambda whole, sound: whole[: sound + 40],
        lambda whole, sound: whole[:sound] + bytes(500),
        lambda whole, sound: whole[:sound] + b"\xff" * 500,
        lambda whole, sound: whole[: sound + 12] + bytes(500),
    ],
    ids=["in_the_length", "in_the_event", "zeros", "ones", "an_event_of_zeros"],
)
def test_a_torn_write_is_cut_off(damage):
    write_job()
    train("run", "--stop-at-step", 5)
    [file] = event_files()
    sound = file.read_bytes()
    train("longer", "--stop-at-step", 7)
    longer = Path("longer", file.name).read_bytes()
    file.write_bytes(damage(sound + longer[len(sound) :], len(sound)))
    train("run")
    assert file.read_bytes() == sound
    assert_shows_the_log(watch("run"))


def test_going_back_over_several_launches_spares_other_files():
    write_job(checkpoint={"keep": 100})
    for step in (2, 6, 9):
        train("run", "--stop-at-step", step)
    for checkpoint in Path("run/checkpoints").iterdir():
        if step_of(checkpoint) > 2:
            checkpoint.unlink()
    foreign = Path(shutil.copy(event_files()[-1], "run/events.out.tfevents.1700000000.host"))
    before = foreign.read_bytes()
    train("run", "--stop-at-step", 7)
    assert foreign.read_bytes() == before
    foreign.unlink()
    assert_shows_the_log(watch("run"))


def test_a_write_that_fails_ends_the_run_and_the_next_mends_it():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    # Each class has a tag of its own, so the events outgrow the log and the checkpoints.
    metrics = [{"type": "roc_auc", "name": "long" * 50}]
    write_job(train=ENDLESS | {"validate_every": 1}, metrics=metrics)
    message = failure("train", "job.yaml", "--out", "run", status=1, preexec_fn=limit)
    assert f"cannot write {event_files()[0]}: File too large" in message
    train("run", *sets("train.steps=120"))
    assert_shows_the_log(watch("run"))
