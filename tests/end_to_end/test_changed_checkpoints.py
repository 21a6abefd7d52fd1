"""`--set` and `--split` on `eval` and `predict`."""

import numpy as np
import pytest

from harness import (
    evaluate,
    examples,
    failure,
    lockstep,
    read_hdf5,
    sets,
    train,
    write_hdf5,
    write_job,
)
from sources import save

CHECKPOINT = "run/latest.h5"


def predicted(*words, **options):
    lockstep("predict", CHECKPOINT, "--output=out.h5", *words, **options)
    return read_hdf5("out.h5")


def test_layers_and_metrics_without_parameters():
    write_job(train={"ema": 0.5})
    train("run")
    logits = predicted()["output"]
    got = predicted(*sets("layers.+={formula: 2 * head}"), ranks=2)["output"]
    np.testing.assert_allclose(got, 2 * logits, rtol=1e-12)
    plain, changed = (
        evaluate(CHECKPOINT),
        evaluate(CHECKPOINT, *sets("metrics.+=f1", "losses.0.weight=3")),
    )
    assert changed["loss"] == pytest.approx(3 * plain["loss"], rel=1e-12)
    assert changed["accuracy"] == plain["accuracy"]
    assert "f1" in changed


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("layers.head.units=4", "needs a 'weight' of shape [4, 6], but it has one of [3, 6]"),
        ("layers.head.bias=false", "the parameter 'head.bias' would go unused"),
        ("layers.hidden=null", "layer 'hidden' (dense) would lose its own"),
        ("layers.+=layer_norm", "was not there when the model was made"),
        ("layers.head.unit=4", "did you mean 'units'"),
        ("data.validation=0.5", "cannot change what training held out"),
    ],
)
def test_parameters_and_the_hold_out_stay(setting, words):
    write_job()
    train("run")
    assert words in failure("eval", CHECKPOINT, "--set", setting)


def train_rollout(source, **keys):
    """Its series count up, so each value tells where it lies."""
    now = {"source": source, "window": 1, "stride": 1} | keys
    data = {"train": {"x": now, "y": now | {"window": 2, "shift": 1}}, "validation": 0.3}
    write_job(
        blocks={"step": {"layers": [{"type": "dense", "units": 1}]}},
        layers=[{"name": "roll", "type": "rollout", "block": "step", "steps": 2}],
        losses=[{"type": "mse", "target": "y"}],
        metrics=[],
    )
    train("run", *sets(f"data={data}"))


def longer(steps):
    return sets(f"layers.roll.steps={steps}", f"data.train.y.window={steps}")


def test_longer_windows_keep_the_end_that_was_held_out():
    for number in range(4):
        save(f"part{number}.h5", 100.0 * number + np.arange(20))
    train_rollout("part*.h5:/x")
    assert list(predicted("--layer=x")["x"][:, 0]) == [*range(214, 218), *range(300, 318)]
    got = predicted("--layer=x", *longer(5))
    assert list(got["x"][:, 0]) == [214, *range(300, 315)]
    np.testing.assert_allclose(got["output"][0, :2], predicted()["output"][0], rtol=1e-12)
    errors = got["output"][..., 0] - (got["x"] + np.arange(1, 6))
    assert evaluate(CHECKPOINT, *longer(5), ranks=2)["loss"] == pytest.approx(np.mean(errors**2))
    assert "its target 'y' has shape [2]" in failure(
        "eval", CHECKPOINT, "--set=layers.roll.steps=5"
    )


@pytest.mark.parametrize("steps", [1, 5])
def test_other_windows_keep_the_trajectories_that_were_held_out(steps):
    train_rollout(save("runs.h5", 100.0 * np.arange(10)[:, None] + np.arange(8)), window_axis=0)
    held = set(predicted("--layer=x")["x"][:, 0] // 100)
    starts = predicted("--layer=x", *longer(steps))["x"][:, 0]
    assert list(starts) == [100 * run + i for run in sorted(held) for i in range(8 - steps)]


def test_the_three_splits():
    write_job(examples(40))
    test = "data.test={x: 'test.h5:/x', y: 'test.h5:/y'}"
    train("run", *sets("data.validation=0.25", test))
    write_hdf5("test.h5", examples(7, seed=5))
    named = evaluate(CHECKPOINT, "--data=x=test.h5:/x", "--data=y=test.h5:/y")
    assert evaluate(CHECKPOINT, "--split=test") == named
    assert len(predicted("--split=test", ranks=2)["output"]) == 7
    indices = [predicted(f"--split={split}")["index"] for split in ("train", "validation")]
    assert sorted(np.concatenate(indices)) == list(range(40))

    leak = sets("data.test={x: 'train.h5:/x', y: 'train.h5:/y'}")
    message = failure("eval", CHECKPOINT, "--split=test", *leak, ranks=2)
    assert "data.test, field 'x'" in message
    assert "weights were trained on" in message
    assert "has no test set" in failure("eval", CHECKPOINT, "--split=test", "--set=data.test=null")
    assert "exclude each other" in failure("eval", CHECKPOINT, "--split=test", "--data=x=a.h5:/x")
    assert "has no field 'z'" in failure("train", "job.yaml", "--set=data.test.z=test.h5:/x")
