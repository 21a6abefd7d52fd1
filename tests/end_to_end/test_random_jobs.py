"""What must hold for any job, on jobs made at random. LOCKSTEP_TEST_SEEDS=100:400 tries others."""

import numpy as np
import pytest

from harness import (
    assert_same_but_for_rounding,
    logged,
    parameters,
    result,
    train,
    write_hdf5,
    write_job,
)
from random_jobs import SEEDS, random_job

NUDGE = 1e-6


def loss_at(name, values):
    write_hdf5(f"{name}.h5", {f"parameters/{key}": array for key, array in values.items()})
    train(name, "--init", f"{name}.h5")
    return logged(name, "loss")[0]


def check_gradient(rng):
    """One step of SGD at a rate of 1 takes the gradient off the parameters."""
    train("drawn", "--stop-at-step", 0)
    # Away from 0 and 1, where biases and gains start, and where kinks are.
    start = {key: x + rng.uniform(0.01, 0.1, x.shape) for key, x in parameters("drawn").items()}
    loss_at("start", start)
    gradient = {key: start[key] - x for key, x in parameters("start").items()}
    way = {key: rng.normal(size=x.shape) * ("running" not in key) for key, x in start.items()}
    above, below = (
        loss_at(name, {key: start[key] + nudge * way[key] for key in start})
        for name, nudge in (("above", NUDGE), ("below", -NUDGE))
    )
    slope = sum(np.vdot(gradient[key], way[key]) for key in start)
    assert slope == pytest.approx((above - below) / (2 * NUDGE), rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradient_fusion_and_ranks(seed):
    job, data = random_job(seed)
    job["train"] |= {"steps": 1, "optimizer": {"type": "sgd", "lr": 1}}
    write_job(data, metrics=[], **job)
    check_gradient(np.random.default_rng(seed))

    job["train"] |= {"steps": 3, "batch_size": 3, "clip_norm": 0.1}
    write_job(data, metrics=[], **job)  # the second batch leaves a rank without examples
    train("fused")
    train("unfused", env={"LOCKSTEP_DEBUG": "unfused"})
    train("three", ranks=3)
    assert_same_but_for_rounding(result("unfused"), result("fused"))
    assert_same_but_for_rounding(result("three"), result("fused"))
