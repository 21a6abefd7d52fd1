"""Runs that Lockstep 0.1.0 started open whole, predict the same and continue as they would have."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    assert_same_but_for_rounding,
    evaluate,
    failure,
    lockstep,
    read_hdf5,
    sets,
    train,
    write_hdf5,
)
from reports import report

RELEASED = Path(__file__).resolve().parents[1] / "first_release"
each_run = pytest.mark.parametrize("name", ["shards", "series"])


def restore(name, checkpoint="stopped.h5"):
    shutil.copytree(RELEASED / name, ".", dirs_exist_ok=True)
    Path("run/checkpoints").mkdir(parents=True)
    with h5py.File(checkpoint) as file:
        assert file.attrs["format_version"] == 1
        shutil.copy(checkpoint, f"run/checkpoints/step-{file.attrs['step']:08}.h5")


def predicted(checkpoint):
    lockstep("predict", checkpoint, "--output", "out.h5")
    return read_hdf5("out.h5")


def assert_ends_as_released(run):
    for group in ("parameters", "optimizer"):
        assert_same_but_for_rounding(
            read_hdf5(f"{run}/latest.h5", group), read_hdf5("end.h5", group)
        )
    assert list(predicted(f"{run}/latest.h5")["index"]) == list(read_hdf5("predicted.h5")["index"])


@each_run
def test_it_predicts_the_same(name):
    restore(name)
    assert_same_but_for_rounding(predicted("stopped.h5"), read_hdf5("predicted.h5"))


@each_run
def test_it_gives_a_report(name, browser):
    restore(name)
    for link in ("latest", "best"):
        shutil.copy("stopped.h5", f"run/{link}.h5")
    Path("run/metrics.jsonl").write_text('{"split": "train", "step": 4, "epoch": 1, "loss": 1}\n')
    (run,) = report("run")
    assert run["gaps"] == []
    assert sorted(set(run["heads"][0]["indices"])) == sorted(read_hdf5("predicted.h5")["index"])
    assert "/proc" not in Path("page.html").read_text()
    assert any("single batch" in text for text in browser.open().each("p"))


@each_run
def test_it_continues_through_format_2(name):
    restore(name)
    train("run", "--stop-at-step", 6)
    with h5py.File("run/latest.h5") as file:
        assert file.attrs["format_version"] == 2
    train("run", ranks=2)
    assert_ends_as_released("run")


def test_a_layer_keeps_its_shape_when_a_block_takes_its_type_as_an_argument():
    restore("shards")
    job = yaml.safe_load(Path("job.yaml").read_text())
    job["blocks"] = {
        "inner": {"args": {"kind": "conv2d"}, "layers": [job["layers"][1] | {"type": "$kind"}]},
        "outer": {"args": {"way": "conv2d"}, "layers": [{"type": "inner", "kind": "$way"}]},
    }
    job["layers"][1] = {"type": "outer", "way": "conv_transpose2d"}
    job["data"]["train"] = {field: f"{Path.cwd()}/part*.h5:/{field}" for field in "xy"}
    with h5py.File("stopped.h5", "r+") as file:
        del file["job"], file.attrs["crc32"]
        file["job"] = yaml.safe_dump(job)
        for name in ("weight", "bias"):
            file.move(f"parameters/1.{name}", f"parameters/1.0.0.{name}")
    assert_same_but_for_rounding(predicted("stopped.h5"), read_hdf5("predicted.h5"))


def test_it_resumes_in_another_directory():
    restore("shards")
    train("other", "--resume", "stopped.h5", "--stop-at-step", 6)
    train("other", "--resume", "stopped.h5")
    assert_ends_as_released("other")


def test_it_continues_under_the_command_that_started_it():
    restore("series")
    assert "is not read" in train("run", "--init", "weights.h5").stderr
    assert_ends_as_released("run")


def test_its_best_checkpoint_is_scored_again_since_its_data_is_unknown():
    restore("shards", "end.h5")
    with h5py.File("run/checkpoints/step-00000009.h5", "r+") as file:
        file.attrs.modify("best_step", 9)
        file.attrs.modify("best_score", 1e9)
        del file.attrs["crc32"]
    train("run", *sets("train.epochs=4"), "--stop-at-step", 10)
    with h5py.File("run/latest.h5") as file:
        assert file.attrs["best_score"] == pytest.approx(evaluate("end.h5")["loss"], rel=1e-12)


def test_its_hold_out_stays_under_another_seed_and_after_rows_are_appended():
    restore("shards")
    held = list(read_hdf5("predicted.h5")["index"])
    last = read_hdf5("part2.h5")
    write_hdf5("part2.h5", {key: np.concatenate([rows, rows + 1]) for key, rows in last.items()})
    assert list(predicted("stopped.h5")["index"]) == held
    assert "now has" in failure("train", "job.yaml", "--out", "run")
    resume = ("train", "job.yaml", "--resume", "stopped.h5")
    assert "trained on" in failure(*resume, *sets("data.validation=0.5"))
    lockstep(*resume, *sets("train.seed=1"))
    assert list(predicted("runs/job/latest.h5")["index"]) == held


def test_its_last_windows_are_not_taken_from_a_longer_series():
    restore("series")
    write_hdf5("series.h5", {"u": np.random.default_rng(0).normal(size=(51, 2))})
    assert "has changed" in failure("eval", "stopped.h5")
    assert "has changed" in failure("train", "job.yaml", "--out", "run")


def test_init_names_the_key_that_restores_the_old_order_of_shards():
    restore("shards")
    words = ["train", "job.yaml", "--out", "new", "--init", "stopped.h5"]
    job = yaml.safe_load(Path("job.yaml").read_text())
    job["layers"][1]["output_padding"] = 0
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    assert "`order: bytewise`" in failure(*words)
    for field, source in job["data"]["train"].items():
        job["data"]["train"][field] = {"source": source, "order": "bytewise"}
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    lockstep(*words)


def test_init_names_the_key_that_restores_an_old_shape():
    restore("shards")
    with h5py.File("stopped.h5", "r+") as file:
        job = yaml.safe_load(file["job"][()])
        job["layers"].append({"type": "layer_norm", "name": "norm"})
        job["layers"][2:2] = ["flatten"]
        job["losses"], job["metrics"] = ["mean"], []
        del file["job"], file.attrs["crc32"]
        file["job"] = yaml.safe_dump(job)
        file["parameters/norm.weight"], file["parameters/norm.bias"] = np.ones(25), np.zeros(25)
    Path("job.yaml").write_text(yaml.safe_dump(job))
    words = ["train", "job.yaml", "--out=new", "--init=stopped.h5", *sets("data.validation=null")]
    assert "`output_padding: 0`" in failure(*words)
    lockstep(*words, *sets("layers.1.output_padding=0"))
