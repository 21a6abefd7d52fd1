"""A run's result depends on its job and its data: not on interruptions, ranks or threads."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import h5py
import pytest

from harness import (
    DTYPES,
    assert_same_bits,
    assert_same_but_for_rounding,
    command,
    examples,
    failure,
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

COSINE = sets("train.schedule={type: cosine, warmup_steps: 2}")
CONTINUE = ["train", "job.yaml", "--out", "run"]


@pytest.fixture(autouse=True)
def _job_with_every_kind_of_state():
    """Twelve steps, in shuffled epochs of four."""
    write_job(
        layers=[
            {"type": "dense", "units": 6, "bias": False},
            {"type": "batch_norm", "activation": "tanh"},
            {"type": "dropout", "rate": 0.3},
            {"type": "dense", "units": 3},
        ]
    )


def assert_like_unbroken(*words):
    train("unbroken", *words)
    assert_same_bits(result("run"), result("unbroken"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pieces", ["null", 3])
def test_stopping_at_every_step_changes_no_bit(dtype, pieces):
    words = COSINE + sets(f"train.dtype={dtype}", f"train.micro_batch_size={pieces}")
    for step in range(13):
        train("run", *words, "--stop-at-step", step)
        assert step_of("run/latest.h5") == step
    assert_like_unbroken(*words)


def test_stopping_mid_epoch_on_three_ranks_changes_no_bit():
    words = COSINE + sets("train.dtype=f32")
    train("run", *words, "--stop-at-step", 6, ranks=3)
    train("run", *words, ranks=3)
    train("unbroken", *words, ranks=3)
    assert_same_bits(result("run"), result("unbroken"))


@pytest.mark.parametrize("pieces", ["null", 3])
def test_continuing_on_other_ranks_changes_only_rounding(pieces):
    words = COSINE + sets(f"train.micro_batch_size={pieces}")
    train("run", *words, "--stop-at-step", 3, ranks=2)
    train("run", *words, "--stop-at-step", 9, ranks=6)  # more than the short batch has examples
    train("run", *words)
    train("unbroken", *words)
    assert_same_but_for_rounding(result("run"), result("unbroken"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_threads_change_no_bit(dtype):
    write_job(  # large enough for every kernel to be split
        examples(150, shape=(16, 16, 3)),
        layers=[
            {"type": "conv2d", "channels": 16, "kernel": 3, "padding": "same"},
            {"type": "batch_norm", "activation": "gelu"},
            {"type": "max_pool2d", "kernel": 2},
            "flatten",
            {"type": "dropout", "rate": 0.3},
            {"type": "dense", "units": 200, "activation": "relu"},
            {"type": "dense", "units": 3},
        ],
        train={"batch_size": 100, "epochs": 1, "dtype": dtype, "clip_norm": 0.1},
    )
    for threads in (1, 2, 5):
        train(f"run{threads}", "--threads", threads)
    assert_same_bits(result("run2"), result("run1"))
    assert_same_bits(result("run5"), result("run1"))


def test_stop_saves_without_validating():
    train("run", "--stop-at-step", 6)
    assert logged("run", "step", "validation") == [4]


def test_killed_run_continues_with_no_step_twice():
    log = Path("run/metrics.jsonl")
    endless = sets("train.steps=1e9", "checkpoint.every_steps=7")
    process = subprocess.Popen(command(*CONTINUE, "--quiet", *endless))
    try:
        while not log.exists() or log.read_text().count("\n") < 25:
            assert process.poll() is None
            time.sleep(0.005)
    finally:
        process.kill()
        process.wait()
    steps = log.read_text().count("\n") + 5
    assert "from step 0 " not in train("run", *sets(f"train.steps={steps}")).stderr
    assert logged("run", "step") == list(range(1, steps + 1))
    assert_like_unbroken(*sets(f"train.steps={steps}"))


def test_log_that_is_ahead_of_the_checkpoint_and_torn_is_cut_back():
    train("run", "--stop-at-step", 6)
    train("ahead", "--stop-at-step", 10)
    Path("run/metrics.jsonl").write_text(Path("ahead/metrics.jsonl").read_text()[:-30])
    train("run")
    assert_like_unbroken()


@pytest.mark.parametrize("torn", ['{"spl', '{"split": "train", "step": 1', "\0\0\0"])
def test_torn_last_line_is_dropped(torn):
    train("run", "--stop-at-step", 9)
    with Path("run/metrics.jsonl").open("a") as log:
        log.write(torn)
    train("run")
    assert_like_unbroken()


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def remove_optimizer(path):
    with h5py.File(path, "r+") as file:
        del file["optimizer"]


@pytest.mark.parametrize("damage", [truncate, empty, remove_optimizer])
def test_damaged_newest_checkpoint_is_passed_over(damage):
    train("run", "--stop-at-step", 5)
    train("run", "--stop-at-step", 7)
    damage(Path("run/checkpoints/step-00000007.h5"))
    said = train("run").stderr
    assert "step-00000007.h5" in said
    assert "from step 5 " in said
    assert_like_unbroken()


def test_run_with_no_sound_checkpoint_is_not_started_over():
    train("run", "--stop-at-step", 3)
    truncate(Path("run/checkpoints/step-00000003.h5"))
    before = snapshot("run")
    assert "no checkpoint in run is valid" in failure(*CONTINUE, status=1)
    assert snapshot("run") == before


def test_finished_run_is_left_untouched():
    train("run")
    before = snapshot("run")
    assert "finished" in train("run").stderr
    assert snapshot("run") == before


def test_finished_run_can_be_made_longer():
    train("run")
    train("run", *sets("train.epochs=5"))
    assert_like_unbroken(*sets("train.epochs=5"))


@pytest.mark.parametrize(
    "change",
    [
        "data.train.x=moved.h5:/x",
        "metrics=null",
        "train.log_every=5",
        "train.validate_every=5",
        "checkpoint.keep=1",
        "distributed.cache=0",
        "train.steps=12",
        "train.optimizer.lr=1e-2",  # another spelling
        "train.shuffle=true",  # the default, spelled out
        "train.optimizer.eps=1e-8",
    ],
)
def test_change_that_keeps_the_result_is_allowed(change):
    shutil.copy("train.h5", "moved.h5")
    train("run", *COSINE, "--stop-at-step", 6)
    train("run", *COSINE, *sets(change))
    train("unbroken", *COSINE)
    assert_same_bits(parameters("run"), parameters("unbroken"))


def test_micro_batches_may_change_without_batch_norm():
    write_job()
    train("run", "--stop-at-step", 6)
    train("run", *sets("train.micro_batch_size=3"))
    train("unbroken")
    assert_same_but_for_rounding(result("run"), result("unbroken"))


@pytest.mark.parametrize(
    "change",
    [
        "train.optimizer.lr=0.02",
        "train.batch_size=4",
        "train.seed=1",
        "train.shuffle=false",
        "train.dtype=f32",
        "train.clip_norm=1",
        "train.epochs=4",  # under a cosine schedule
        "train.micro_batch_size=4",  # with a batch_norm
        "layers.2.rate=0.1",
        "losses.0.weight=2",
    ],
)
def test_other_change_is_refused_by_name(change):
    train("run", *COSINE, "--stop-at-step", 6)
    before = snapshot("run")
    assert f"'{change.split('=')[0]}'" in failure(*CONTINUE, *COSINE, *sets(change))
    assert snapshot("run") == before


def test_data_of_another_length_is_refused():
    train("run", "--stop-at-step", 6)
    write_hdf5("train.h5", examples(30))
    assert "30 examples, but this run began with 29" in failure(*CONTINUE)


def test_data_of_another_shape_is_refused():
    train("run", "--stop-at-step", 6)
    for split in ("train", "validation"):
        write_hdf5(f"{split}.h5", examples(29, shape=(6,)))
    message = failure(*CONTINUE)
    assert all(word in message for word in ("field 'x'", "[5]", "[6]"))


def test_resume_carries_the_whole_state_to_a_new_folder():
    train("first", *COSINE, "--stop-at-step", 6)
    before = snapshot("first")
    train("second", *COSINE, "--resume", "first/latest.h5")
    train("unbroken", *COSINE)
    assert_same_bits(parameters("second"), parameters("unbroken"))
    assert logged("second", "loss") == logged("unbroken", "loss")[6:]
    assert snapshot("first") == before


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_resume_allows_changes(optimizer):
    train("first", "--stop-at-step", 6)
    changes = sets(f"train.optimizer={{type: {optimizer}, lr: 0.5}}", "train.batch_size=13")
    train("second", "--resume", "first/latest.h5", *changes)
    assert logged("second", "step") == [7, 8, 9, 10]  # the 13 examples left, then one more epoch
    assert set(logged("second", "lr")) == {0.5}
