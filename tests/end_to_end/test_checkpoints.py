"""What a run directory holds: the files' layout, which checkpoints stay, and which is best."""

import json
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    DTYPES,
    assert_same_bits,
    assert_same_but_for_rounding,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    sets,
    snapshot,
    step_of,
    train,
    write_job,
)


def saved_steps():
    files = sorted(Path("run/checkpoints").iterdir())
    assert [file.name for file in files] == [f"step-{step_of(file):08}.h5" for file in files]
    return [step_of(file) for file in files]


def write_job_that_gets_worse(**settings):
    """Its validation set has the wrong classes, so the first validation is the best."""
    data = examples(29)
    write_job(data, {"x": data["x"], "y": (data["y"] + 1) % 3}, train={"epochs": 6, **settings})


@pytest.mark.parametrize("dtype", DTYPES)
def test_layout(dtype):
    stored = np.float64 if dtype == "f64" else np.float32
    write_job(
        examples(9, shape=(6, 7, 2)),
        layers=[
            {"type": "conv2d", "channels": 4, "kernel": [3, 2], "bias": False},
            {"type": "batch_norm", "name": "norm"},
            "flatten",
            {"type": "dense", "units": 3},
        ],
    )
    train("run", *sets(f"train.dtype={dtype}"))
    with h5py.File("run/latest.h5") as file:
        header = {name: file.attrs[name] for name in ("format", "format_version", "step")}
        job = yaml.safe_load(file["job"].asstr()[()])
    assert header == {"format": "lockstep-checkpoint", "format_version": 2, "step": 6}
    assert job["data"]["train"]["x"] == f"{Path.cwd()}/train.h5:/x"
    assert job["train"]["dtype"] == dtype
    assert {array.dtype.type for array in parameters("run").values()} == {stored}
    assert {name: array.shape for name, array in parameters("run").items()} == {
        "0.weight": (4, 2, 3, 2),
        **{f"norm.{name}": (4,) for name in ("weight", "bias", "running_mean", "running_var")},
        "3.weight": (3, 96),
        "3.bias": (3,),
    }


def test_log_has_its_keys_and_always_the_last_step():
    write_job(train={"log_every": 5, "validate_every": 7})
    train("run")
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    common = ("split", "step", "epoch", "loss", "seconds")
    times = [f"{phase}_seconds" for phase in ("data", "compute", "communication", "update")]
    training = (*common, "loss_max", "lr", "examples_per_second", *times)
    assert set(map(tuple, lines)) == {training, (*common, "accuracy")}
    assert logged("run", "step") == [5, 10, 12]
    assert logged("run", "step", "validation") == [7, 12]


@pytest.mark.parametrize(("keep", "steps"), [("null", [8, 10, 12]), (1, [12])])
def test_only_the_newest_are_kept(keep, steps):
    write_job(checkpoint={"every_steps": 2})
    train("run", *sets("data.validation=null", f"checkpoint.keep={keep}"))
    assert saved_steps() == steps
    assert step_of("run/latest.h5") == 12
    assert not Path("run/best.h5").exists()


def test_best_outlives_keep_and_a_stop():
    write_job_that_gets_worse()
    train("run", *sets("checkpoint.keep=1"), "--stop-at-step", 10)
    train("run", *sets("checkpoint.keep=1"))
    assert saved_steps() == [4, 24]
    assert step_of("run/best.h5") == 4
    assert evaluate("run/best.h5")["loss"] == min(logged("run", "loss", "validation"))


def test_best_accuracy_is_the_first_highest():
    write_job(train={"validate_every": 1, "epochs": 20}, checkpoint={"best": "accuracy"})
    train("run")
    best = 1 + np.argmax(logged("run", "accuracy", "validation"))
    assert best not in (1, 1 + np.argmin(logged("run", "loss", "validation")))
    assert step_of("run/best.h5") == best


def test_early_stopping_counts_validations_across_a_stop_and_is_final():
    write_job_that_gets_worse(early_stopping={"patience": 2})
    assert "stopped early at step 12" in train("unbroken").stderr
    train("run", "--stop-at-step", 10)
    train("run")
    assert_same_bits(result("run"), result("unbroken"))
    assert logged("run", "step", "validation") == [4, 8, 12]
    before = snapshot("run")
    train("run")
    assert snapshot("run") == before


def test_failed_write_leaves_the_last_checkpoint_and_no_draft():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    write_job()
    train("run", "--stop-at-step", 2)
    message = failure("train", "job.yaml", "--out", "run", status=1, preexec_fn=limit_file_size)
    assert "step-00000004.h5" in message
    assert saved_steps() == [2]
    assert step_of("run/latest.h5") == 2


def test_a_checkpoint_of_the_first_release_continues():
    old = Path(__file__).resolve().parents[1] / "first_release"
    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy(old / "step-00000004.h5", "run/checkpoints")
    assert "from step 4 to 9" in lockstep("train", old / "job.yaml", "--out", "run").stderr
    for group in ("parameters", "optimizer"):
        assert_same_but_for_rounding(
            read_hdf5("run/latest.h5", group), read_hdf5(old / "end.h5", group)
        )


@pytest.mark.repeat
def test_two_thousand_layers_save_and_load():
    layers = [{"type": "dense", "units": 3, "name": f"{'long_' * 16}{i}"} for i in range(2000)]
    write_job(layers=layers, train={"steps": 2})
    assert Path("job.yaml").stat().st_size > 200_000
    train("whole")
    train("parts", "--stop-at-step", 1)
    train("parts")
    assert_same_bits(result("parts"), result("whole"))
