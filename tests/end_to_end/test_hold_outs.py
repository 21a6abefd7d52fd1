"""No row that the weights were trained on gets into validation."""

import os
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
    parameters,
    read_hdf5,
    sets,
    train,
    write_hdf5,
    write_job,
)

TRAIN = ("train", "job.yaml", "--out", "run")
ALL = examples(120)
FRACTION = sets("data.validation=0.2")
each_flag = pytest.mark.parametrize("flag", ["--init", "--resume"])


def rows(part):
    return {field: values[part] for field, values in ALL.items()}


def fields(split, source="train.h5", **keys):
    return sets(*(f"data.{split}.{f}={ {'source': f'{source}:/{f}', **keys} }" for f in "xy"))


def held_out(run):
    lockstep("predict", f"{run}/latest.h5", "--output", "out.h5")
    return list(read_hdf5("out.h5")["index"])


@pytest.fixture(autouse=True)
def _job():
    write_job(rows(slice(100)), rows(slice(100, None)), train={"epochs": 1, "batch_size": 50})


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_ranges_that_overlap_are_refused_under_any_name(link):
    if link:
        link("train.h5", "alias.h5")
    source = "alias.h5" if link else "train.h5"
    split = fields("train", rows=":80")
    assert f"{source}:/x: row 79 " in failure(
        *TRAIN, *split, *fields("validation", source, rows="79:")
    )
    train("run", *split, *fields("validation", source, rows="80:"))


def test_a_wildcard_that_matches_the_validation_file_is_refused():
    assert "validation.h5:/x: row 0 " in failure(*TRAIN, *fields("train", "*.h5"), ranks=2)
    train("run", *fields("train", "*.h5"), *fields("validation", "*.h5"))


def test_a_fraction_of_rows_that_are_listed_twice_is_refused():
    twice = sets(*(f"data.train.{f}=[train.h5:/{f}, ./train.h5:/{f}]" for f in "xy"))
    assert "Name each dataset once" in failure(*TRAIN, *twice, *FRACTION)


def write_series_job():
    write_job(
        {"x": ALL["x"], "y": ALL["x"]},
        layers=[{"type": "dense", "units": 1}],
        losses=[{"type": "mse", "target": "y"}],
        metrics=[],
    )


def windows(split, shift=0, **keys):
    keys = {"source": "train.h5:/x", "columns": [0], "window": 2, "stride": 1, **keys}
    return sets(
        f"data.{split}.x={keys | {'shift': shift}}", f"data.{split}.y={keys | {'shift': shift + 2}}"
    )


@pytest.mark.parametrize(
    ("training", "validation", "row"),
    [
        ({"rows": ":80"}, {"rows": "78:"}, 78),  # an input that was a target
        ({"rows": ":80"}, {"shift": 80}, None),
        ({}, {"shift": 80}, 80),
        ({"stride": 8}, {"stride": 8, "shift": 4}, None),
        ({"stride": 8}, {"stride": 8, "shift": 5}, 8),
        ({}, {"columns": [1], "shift": 1}, None),
        ({}, {"stride": 4}, None),  # the training sources, on purpose
    ],
)
def test_windows_may_not_share_a_row(training, validation, row):
    write_series_job()
    words = windows("train", **training) + windows("validation", **validation)
    if row is None:
        train("run", *words)
    else:
        assert f"row {row} is read for training too" in failure(*TRAIN, *words)


def test_the_gap_before_held_out_windows_allows_for_rows():
    """Of 109 windows, 22 are held out. The first of those reads row 87, as target 76 does."""
    write_series_job()
    lagged = sets("data.train.x.rows=':-10'", "data.train.y.rows='10:'", "data.train.y.shift=0")
    train("run", *windows("train"), *lagged, *FRACTION)
    assert held_out("run") == list(range(87, 109))
    assert '"examples": 76,' in lockstep("summary", "run/latest.h5", "--json").stdout


@each_flag
def test_another_seed_and_appended_rows_keep_the_hold_out_through_generations(flag):
    train("a", *FRACTION)
    held = held_out("a")
    write_hdf5("longer.h5", rows(slice(110)))
    later = [*FRACTION, *fields("train", "longer.h5"), *sets("train.epochs=2")]
    train("b", *later, flag, "a/latest.h5", *sets("train.seed=1"), "--stop-at-step", 0, ranks=2)
    assert '"examples": 90,' in lockstep("summary", "b/latest.h5", "--json").stdout
    train("c", *later, flag, "b/latest.h5", *sets("train.seed=2"))
    assert held_out("b") == held_out("c") == held


def test_a_kept_hold_out_survives_a_stop():
    train("a", *FRACTION)
    words = [*FRACTION, "--init", "a/latest.h5", *sets("train.seed=1")]
    train("whole", *words)
    train("parts", *words, "--stop-at-step", 1)
    train("parts", *words)
    assert_same_bits(parameters("parts"), parameters("whole"))


@each_flag
@pytest.mark.parametrize(
    "change",
    [
        sets("data.validation=0.3"),
        fields("train", "*.h5") + FRACTION,  # a shard that sorts first
        fields("train", "validation.h5") + fields("validation", "copy/train.h5"),
    ],
)
def test_a_validation_set_that_the_weights_have_seen_is_refused(flag, change):
    train("first", *FRACTION)
    write_hdf5("added.h5", examples(7, seed=3))
    Path("copy").mkdir()
    shutil.copy("train.h5", "copy")
    assert "weights were trained on" in failure(*TRAIN, flag, "first/latest.h5", *change)


def test_held_out_trajectories_are_kept_when_the_windows_change():
    write_series_job()
    write_hdf5("train.h5", {"x": np.random.default_rng(0).normal(size=(10, 12, 1))})
    train("first", *windows("train", window_axis=0), *FRACTION)
    words = [*windows("train", window_axis=0, stride=3), *FRACTION, *sets("train.seed=1")]
    train("run", *words, "--init", "first/latest.h5")
    assert {i // 3 for i in held_out("run")} == {i // 9 for i in held_out("first")}


def test_what_an_ancestor_was_trained_on_is_not_forgotten():
    write_hdf5("other.h5", examples(30, seed=3))
    train("a")
    train("b", "--init", "a/latest.h5", *fields("train", "other.h5"))
    assert "trained on" in failure(*TRAIN, "--init", "b/latest.h5", *FRACTION)


@pytest.mark.parametrize("order", [np.arange(100)[::-1], np.arange(1, 100), np.arange(40)])
def test_rows_that_have_moved_within_their_file_are_refused(order):
    train("first", *FRACTION)
    write_hdf5("train.h5", rows(order))
    assert "has been edited" in failure(*TRAIN, *FRACTION, "--resume", "first/latest.h5")


def test_new_data_and_untrained_weights_may_have_any_hold_out():
    train("untrained", *FRACTION, "--stop-at-step", 0)
    train("a", "--init", "untrained/latest.h5", *sets("data.validation=0.5"))
    write_hdf5("train.h5", examples(100, seed=3) | {"y": ALL["y"][:100]})
    train("b", "--init", "a/latest.h5", *sets("data.validation=0.3"))
    assert len(held_out("b")) == 30


def test_eval_finds_its_hold_out_among_appended_rows_and_refuses_changed_ones():
    train("run", *FRACTION)
    scores = evaluate("run/latest.h5")
    write_hdf5("train.h5", ALL)
    assert evaluate("run/latest.h5") == scores
    assert evaluate("run/latest.h5", ranks=2)["loss"] == pytest.approx(scores["loss"], rel=1e-12)
    write_hdf5("train.h5", rows(slice(1, None)))
    assert "--data" in failure("eval", "run/latest.h5")
    evaluate("run/latest.h5", "--data", "x=train.h5:/x", "--data", "y=train.h5:/y")


def test_eval_refuses_a_range_that_now_reaches_into_training():
    train("run", *fields("train", rows=":-20"), *fields("validation", rows="-20:"))
    write_hdf5("train.h5", ALL)
    assert evaluate("run/latest.h5")["examples"] == 20
    write_hdf5("train.h5", rows(slice(90)))
    assert "row 70 " in failure("eval", "run/latest.h5")


def test_a_validation_set_that_is_added_later_is_checked():
    train("run", *sets("data.validation=null"), "--stop-at-step", 1)
    assert "read for training too" in failure(*TRAIN, *fields("validation", rows="90:"))


def test_training_rows_in_a_copy_or_a_virtual_dataset_are_refused():
    shutil.copy("train.h5", "copy.h5")
    with h5py.File("virtual.h5", "w") as file:
        for field, values in rows(slice(100)).items():
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[...] = h5py.VirtualSource("train.h5", field, values.shape)
            file.create_virtual_dataset(field, layout)
    held = fields("validation", rows="80:")
    for source in ("copy.h5", "virtual.h5"):
        assert "train.h5:/x: row 80 " in failure(*TRAIN, *fields("train", source), *held)
        train(f"{source}.run", *fields("train", source, rows=":80"), *held)
    write_hdf5("more.h5", examples(30, seed=3))
    shards = sets(*(f"data.train.{f}=[more.h5:/{f}, copy.h5:/{f}]" for f in "xy"))
    assert "train.h5:/x: row 0 " in failure(*TRAIN, *shards, *fields("validation"))


def test_the_same_inputs_with_other_targets_are_other_examples():
    write_hdf5("validation.h5", {"x": ALL["x"][:100], "y": ALL["y"][20:]})
    train("run", *fields("validation", "validation.h5", rows="80:"))


@pytest.mark.parametrize("x", [ALL["x"] * [1, 2.54, 1, 1, 1], ALL["x"].astype("f4")])
def test_a_file_that_was_rewritten_keeps_its_hold_out_or_gets_a_warning(x):
    train("first", *FRACTION)
    held = held_out("first")
    write_hdf5("train.h5", {"x": x[:100], "y": ALL["y"][:100]})
    init = ["--init", "first/latest.h5", *sets("train.seed=3")]
    train("same", *init, *FRACTION)
    assert held_out("same") == held
    said = lockstep(*TRAIN, *init, *sets("data.validation=0.3")).stderr
    assert "train.h5:/x has changed since the weights" in said


def test_held_out_trajectories_are_kept_when_they_grow_longer():
    write_series_job()
    x = np.random.default_rng(0).normal(size=(10, 17, 1))
    words = [*windows("train", window_axis=0), *FRACTION]
    write_hdf5("train.h5", {"x": x[:, :12]})
    train("first", *words)
    held = {i // 9 for i in held_out("first")}
    write_hdf5("train.h5", {"x": x})
    train("run", *words, *sets("train.seed=3"), "--init", "first/latest.h5")
    assert {i // 14 for i in held_out("run")} == held
