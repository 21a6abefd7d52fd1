"""L-BFGS and the plateau schedule against PyTorch's stored results, and train.ema."""

import json
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    evaluate,
    failure,
    finished,
    gpu,
    last_logged_step,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    sets,
    step_of,
    train,
    training,
    wait_until,
    write_hdf5,
    write_job,
)
from safetensors_files import read_safetensors

TORCH = json.loads((Path(__file__).parents[1] / "optimizers/expected.json").read_text())
DATA, HELD, START = (
    {name: np.array(values) for name, values in TORCH[key].items()}
    for key in ("train", "validation", "start")
)
HIDDEN = {"type": "dense", "name": "0", "units": 5, "activation": "tanh"}
HEAD = {"type": "dense", "name": "2", "units": 1}
INIT = ("--init", "init.h5")
SGD = {"type": "sgd", "lr": 0.5}


def job(optimizer, layers=(HIDDEN, HEAD), data=DATA, held=HELD, loss="mse", **settings):
    settings = {"batch_size": 23, "steps": 20, "optimizer": optimizer} | settings
    losses, metrics = [{"type": loss, "target": "y"}], ["r2"] if loss == "mse" else []
    write_job(data, held, settings, layers=list(layers), losses=losses, metrics=metrics)
    write_hdf5("init.h5", {f"parameters/{name}": values for name, values in START.items()})


def lbfgs_job(options=(), **settings):
    job({"type": "lbfgs", **dict(options)}, **{"validate_every": 10**6} | settings)


def endless_job(optimizer, **settings):
    """It fits noise, so L-BFGS does not converge while a test waits."""
    random = np.random.default_rng(0)
    data = {"x": random.normal(size=(200, 2)), "y": random.normal(size=(200, 1))}
    settings = {"batch_size": 200, "steps": 10**6, "validate_every": 10**6} | settings
    job(optimizer, [HIDDEN | {"units": 30}, HEAD], data, **settings)


def assert_close(got, want, rtol=1e-9):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol, atol=rtol, err_msg=name)


def check_lbfgs(case, settings=(), **options):
    want = TORCH["lbfgs"][case]
    lbfgs_job(want["options"], **dict(settings))
    train("run", *INIT, **options)
    np.testing.assert_allclose(logged("run", "loss"), want["losses"], rtol=1e-8)
    assert_close(parameters("run"), want["parameters"], 1e-7)


@pytest.mark.parametrize("case", TORCH["lbfgs"])
def test_lbfgs_takes_the_steps_of_pytorch(case):
    check_lbfgs(case, env={"LOCKSTEP_DEBUG": "poison"})


def test_lbfgs_on_three_ranks_with_micro_batches():
    check_lbfgs("too_long", {"micro_batch_size": 5}, ranks=3)


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_lbfgs_on_the_mock(ranks):
    check_lbfgs("short_history", ranks=ranks, **gpu(gpus=2))


def line_job(**options):
    data = DATA | {"y": DATA["x"] @ [[2], [-1]] + 3 + 0.1 * DATA["y"]}
    job({"type": "lbfgs"} | options, [HEAD], data, steps=500, validate_every=500)
    return np.linalg.lstsq(np.c_[data["x"], np.ones(23)], data["y"][:, 0], rcond=None)[0]


@pytest.mark.parametrize(
    ("options", "dtype", "reason", "error"),
    [
        ({"tolerance_change": 0}, "f64", "the gradient is within tolerance_grad", 1e-6),
        ({"tolerance_grad": 0}, "f64", "the change is within tolerance_change", 1e-4),
        ({"tolerance_grad": 0, "tolerance_change": 0}, "f32", "finds no lower loss", 1e-4),
    ],
)
def test_lbfgs_ends_the_run_when_it_has_converged(options, dtype, reason, error):
    want, words = line_job(**options), sets(f"train.dtype={dtype}")
    assert reason in train("run", *words).stderr
    got, step = parameters("run"), step_of("run/latest.h5")
    np.testing.assert_allclose([*got["2.weight"][0], *got["2.bias"]], want, atol=error)
    assert logged("run", "step", "validation") == [step]
    assert step < 50
    assert f"is finished, at step {step}" in train("run", *words).stderr


def test_the_line_search_backs_away_from_an_overflow():
    data = DATA | {"y": np.exp(DATA["x"] @ [[0.5], [-0.2]])}
    job({"type": "lbfgs", "lr": 1e4}, [HEAD], data, data, "poisson", steps=100)
    train("run")
    np.testing.assert_allclose(parameters("run")["2.weight"], [[0.5, -0.2]], atol=1e-4)
    unsearched = sets("train.optimizer.line_search_fn=none")
    error = failure("train", "job.yaml", "--out", "wild", *unsearched, status=1)
    assert "step 2: the loss is not finite" in error


@pytest.mark.parametrize(
    "layer", [{"type": "dropout", "rate": 0.2}, {"formula": "_ + 0.1 * normal([5])"}, "batch_norm"]
)
def test_lbfgs_reuses_no_gradient_that_the_next_step_would_not_have(layer):
    lbfgs_job(layers=[HIDDEN, layer, HEAD], steps=6)
    train("whole")
    train("parts", "--stop-at-step", 3)
    train("parts")
    assert_same_bits(result("parts"), result("whole"))


def test_a_signal_to_one_rank_stops_lbfgs():
    endless_job({"type": "lbfgs", "tolerance_change": 0}, micro_batch_size=200)
    with training("run", ranks=2) as process:
        os.kill(process.pids[1], signal.SIGUSR1)
        finished(process, 75)
    assert step_of("run/latest.h5") == last_logged_step("run")


def test_a_fork_keeps_the_history_if_it_fits():
    want = TORCH["lbfgs"]["short_history"]
    lbfgs_job(want["options"])
    train("first", *INIT, "--stop-at-step", 7)
    assert read_hdf5("first/latest.h5")["optimizer/history/0.weight"].shape == (3, 2, 10)
    resume = ("--resume", "first/latest.h5")
    train("same", *resume)
    assert_close(parameters("same"), want["parameters"], 1e-7)
    other = train("other", *resume, *sets("train.optimizer.history_size=5"))
    assert "another history_size, so lbfgs is reset" in other.stderr


def test_lbfgs_after_part_of_an_epoch_sees_all_examples():
    job("adam", batch_size=5, steps=2)
    train("adam")
    lbfgs_job(steps=3)
    train("resumed", "--resume", "adam/latest.h5")
    train("anew", "--init", "adam/latest.h5", *sets("train.steps=1"))
    assert_same_bits(parameters("resumed"), parameters("anew"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.batch_size=22", "lbfgs needs all 23 training examples in one batch"),
        ("train.dtype=bf16", "lbfgs cannot be used with this 'dtype'"),
        ("train.tf32=true", "'tf32'"),
        ("train.clip_norm=1", "'clip_norm'"),
        ("train.ema=0.99", "'ema'"),
        ("train.non_finite=skip", "'non_finite'"),
        ("train.optimizer.max_iter=20", "set train.steps instead"),
        ("train.optimizer.weight_decay=0.1", "unknown key 'weight_decay'"),
        ("train.optimizer={type: lbfgs, line_search_fn: none, max_eval: 5}", "'max_eval'"),
        ("layers.0.lr_scale=0.1", "'lr_scale'"),
        ("layers.0.constraint=non_negative", "'constraint'"),
        ("distributed.shard_optimizer=true", "every rank keeps the whole history"),
    ],
)
def test_lbfgs_refuses_what_it_cannot_honour(setting, message):
    lbfgs_job()
    assert message in failure("train", "job.yaml", *sets(setting))


def plateau_job(case, **settings):
    job(SGD, schedule={"type": "plateau"} | TORCH["plateau"][case]["options"], **settings)


@pytest.mark.parametrize("case", TORCH["plateau"])
def test_plateau_has_the_rates_of_pytorch(case):
    plateau_job(case)
    train("run", *INIT)
    want = TORCH["plateau"][case]
    assert len(set(want["rates"])) > 2
    np.testing.assert_allclose(logged("run", "lr"), want["rates"], rtol=1e-14)
    assert_close(parameters("run"), want["parameters"])


def test_the_validation_at_the_end_of_a_shorter_run_lowers_no_rate():
    job(SGD, schedule={"type": "plateau", "patience": 0, "threshold": 0.9}, validate_every=4)
    train("run", *sets("train.steps=6"))
    train("run", *sets("train.steps=10"))
    assert logged("run", "lr") == pytest.approx([0.5] * 8 + [0.05] * 2)


def test_plateau_keeps_watching_the_same_validations():
    plateau_job("r2")
    words = ("train", "job.yaml", "--out", "run")
    assert "plateau needs data.validation" in failure(*words, *sets("data.validation=null"))
    assert "did you mean 'r2'" in failure(*words, *sets("train.schedule.metric=r3"))
    train("run", "--stop-at-step", 2)
    assert "when the rate drops" in failure(*words, *sets("train.validate_every=2"))
    changed = sets("metrics=[{type: mae, name: r2}]")
    assert "since the schedule began to watch it" in failure(*words, *changed)


def predictions(weights):
    hidden = np.tanh(HELD["x"] @ weights["0.weight"].T + weights["0.bias"])
    return hidden @ weights["2.weight"].T + weights["2.bias"]


def test_the_average_follows_applied_steps_and_is_what_gets_used():
    data = {name: values.copy() for name, values in DATA.items()}
    data["y"][9] = np.nan  # so the second of three steps is skipped
    settings = {"batch_size": 8, "steps": 3, "shuffle": False, "non_finite": "skip", "ema": 0.6}
    job(SGD, [HIDDEN | {"frozen": True}, HEAD], data, **settings)
    train("run", *INIT, *sets("checkpoint.every_steps=1"))
    want = dict(START)
    for step in (1, 3):
        trained = read_hdf5(f"run/checkpoints/step-{step:08}.h5", "parameters")
        want = {name: 0.6 * want[name] + 0.4 * trained[name] for name in want}
    assert_close(read_hdf5("run/latest.h5", "ema"), {k: want[k] for k in ("2.weight", "2.bias")})

    loss = np.mean((predictions(want) - HELD["y"]) ** 2)
    assert logged("run", "loss", "validation") == pytest.approx([loss], rel=1e-12)
    assert evaluate("run/best.h5")["loss"] == pytest.approx(loss, rel=1e-12)
    lockstep("export", "run/latest.h5", "--output", "w.safetensors")
    assert_close(read_safetensors("w.safetensors"), want)

    train("anew", "--init", "run/latest.h5", "--stop-at-step", 0)
    assert_close(
        read_hdf5("anew/latest.h5", "ema"), {k: trained[k] for k in ("2.weight", "2.bias")}
    )
    train("fork", "--resume", "run/latest.h5", *sets("layers.0.frozen=false"))
    assert_close(read_hdf5("fork/latest.h5", "ema"), want)


def test_the_best_checkpoint_is_scored_again_by_its_average():
    job({"type": "adam", "lr": 0.1}, ema=0.5, steps=6, validate_every=4)
    train("run", "--stop-at-step", 5)
    train("run", *sets("checkpoint.best=r2"), "--stop-at-step", 5)
    train("run", *sets("checkpoint.best=r2"))
    train("whole", *sets("checkpoint.best=r2"))
    assert_same_bits(result("run"), result("whole"))
    with h5py.File("run/latest.h5") as file:
        assert file.attrs["best_score"] == evaluate("run/best.h5")["r2"]


@pytest.mark.parametrize(
    "optimizer",
    [{"type": "lbfgs", "history_size": 4, "tolerance_change": 0}, {"type": "adam", "lr": 0.1}],
    ids=["lbfgs", "adam"],
)
def test_a_kill_and_other_ranks_change_no_bit(optimizer):
    schedule = {"type": "plateau", "patience": 1, "factor": 0.9, "cooldown": 1, "min_lr": 0.01}
    settings = {"bitwise": True, "micro_batch_size": 48, "validate_every": 3}
    average = {} if optimizer["type"] == "lbfgs" else {"ema": 0.9}
    endless_job(optimizer, schedule=schedule, **settings, **average)
    sharded = [] if optimizer["type"] == "lbfgs" else sets("distributed.shard_optimizer=true")
    with training("run", *sets("checkpoint.every_steps=7")) as process:
        wait_until(lambda: Path("run/latest.h5").exists() and last_logged_step("run") > 30)
        os.kill(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    end = last_logged_step("run") + 30
    train("run", *sharded, "--stop-at-step", end - 20, ranks=3)
    train("run", *sharded, "--stop-at-step", end, ranks=2)
    train("whole", "--stop-at-step", end)
    assert_same_bits(result("run"), result("whole"))
    assert logged("run", "lr") == logged("whole", "lr")
    assert len(set(logged("run", "lr"))) > 2
