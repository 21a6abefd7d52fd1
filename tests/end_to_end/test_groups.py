"""Hold-outs with a seed of their own, and by groups."""

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    lockstep,
    read_hdf5,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)
from sources import refusal, save, see, write_numbering_job

PATIENTS = np.random.default_rng(0).integers(100, 120, 150)


def held_out(run, **options):
    lockstep("predict", f"{run}/latest.h5", "--output=out.h5", **options)
    return read_hdf5("out.h5")["index"]


def by_patient(source="patients.h5:/id", seed=0):
    hold_out = f"data.validation={{fraction: 0.25, seed: {seed}, group: patient}}"
    return sets(f"data.train.patient={source}", hold_out)


def test_the_hold_out_has_its_own_seed():
    write_job(examples(100))
    for run, (seed, own) in {"a": (1, 7), "b": (2, 7), "c": (1, 8)}.items():
        train(run, *sets(f"train.seed={seed}", f"data.validation={{fraction: 0.2, seed: {own}}}"))
    assert list(held_out("a")) == list(held_out("b")) != list(held_out("c"))
    changed = sets("train.seed=1", "data.validation={fraction: 0.2, seed: 8}")
    assert "'data.validation' differs" in failure("train", "job.yaml", "--out=a", *changed)


@pytest.mark.parametrize(
    "form", [lambda p: p, lambda p: p / 8, lambda p: np.char.add(b"P", p.astype("S"))]
)
def test_each_group_is_on_one_side(form):
    write_numbering_job(150, epochs=1, optimizer={"type": "sgd", "lr": 0})
    write_hdf5("patients.h5", {"id": form(PATIENTS)})
    assert "nothing reads" not in train("run", *by_patient()).stderr
    held = held_out("run", ranks=3)
    assert len(set(PATIENTS[held])) == 5
    rest = np.flatnonzero(~np.isin(PATIENTS, PATIENTS[held]))
    assert sorted([*held, *rest]) == list(range(150))
    assert sorted(result("run")["train loss"]) == list(rest)


def test_runs_continue_and_keep_their_groups_when_data_grows():
    write_job(examples(150), train={"bitwise": True, "micro_batch_size": 2})
    write_hdf5("patients.h5", {"id": PATIENTS})
    train("whole", *by_patient())
    train("parts", *by_patient(), "--stop-at-step=9", ranks=3)
    train("parts", *by_patient())
    assert_same_bits(result("parts"), result("whole"))

    held = set(PATIENTS[held_out("whole")])
    more = np.concatenate([PATIENTS, np.arange(90, 130)])
    write_hdf5("train.h5", examples(190))
    write_hdf5("patients.h5", {"id": more})
    assert "keeping the" in train("tuned", *by_patient(seed=1), "--init=whole/latest.h5").stderr
    assert list(held_out("tuned")) == [i for i, patient in enumerate(more) if patient in held]
    ungrouped = sets("data.validation=0.25")
    message = failure("train", "job.yaml", "--out=leaks", "--init=whole/latest.h5", *ungrouped)
    assert "weights were trained on" in message


@pytest.mark.parametrize("over_shards", [False, True])
def test_trajectories_go_with_their_group(over_shards):
    series = 10 * np.arange(6)[:, None] + np.arange(4)
    for number, values in enumerate(series):
        save(f"run{number}.h5", values)
        save(f"run{number}.h5", f"site {number % 3}", "site")
    windows = {} if over_shards else {"example_axis": "none", "window_axis": 0}
    fields = {
        "site": {"source": "run*.h5:/site", "example_axis": "none"},
        "x": {"source": "run*.h5:/x", "window": 2} | windows,
    }
    hold_out = {"fraction": 0.3, "group": "site"}
    assert "which the model cannot read" in refusal(fields, f"data.validation={hold_out}")
    site = f"data.train.site={fields.pop('site')}"
    seen = see(fields, site, validation=hold_out)["x"]
    first = int(seen[0, 0] // 10)
    np.testing.assert_array_equal(seen, series[[first, first + 3]].reshape(4, 2))


def test_a_test_set_shares_no_group():
    write_job(examples(150))
    write_hdf5("patients.h5", {"id": PATIENTS})
    test = "data.test={x: 'test.h5:/x', y: 'test.h5:/y', patient: 'test.h5:/id'}"
    train("run", *by_patient(), *sets(test))
    write_hdf5("test.h5", examples(3, seed=1) | {"id": np.array([1, 2, 3])})
    lockstep("eval", "run/latest.h5", "--split=test")
    write_hdf5("test.h5", examples(3, seed=1) | {"id": np.array([1, PATIENTS[0], 3])})
    message = failure("eval", "run/latest.h5", "--split=test", ranks=2)
    assert "test.h5:/id: row 1 is in the training data too" in message


def test_mistakes():
    write_job(examples(150))
    write_hdf5("patients.h5", {"one": np.ones(150), "nan": np.where(PATIENTS == 117, np.nan, 1)})
    for words, settings in {
        "all examples are of one group": by_patient("patients.h5:/one"),
        "/nan: row 0 holds NaN": by_patient("patients.h5:/nan"),
        "must hold one value for each example": by_patient("train.h5:/x"),
        "has no field 'yy'": sets("data.validation={fraction: 0.2, group: yy}"),
        "fraction": sets("data.validation={group: y}"),
    }.items():
        assert words in failure("train", "job.yaml", *settings)
