"""Dropout's masks, read from how far plain SGD moves a scale layer in front of it."""

import numpy as np
import pytest

from harness import logged, parameters, sets, train, write_job

WIDTH = 20_000
STEP = 2**-6  # by which a factor of 1 moves a weight


def dropout(rate, **options):
    return {"type": "dropout", "rate": rate, **options}


def factors(*layers, batch_size=1, steps=1, seed=0):
    """What the layers multiply each value by: the mean over a batch, summed over the steps."""
    write_job(
        {"x": np.ones((batch_size, WIDTH))},
        layers=[{"type": "scale", "bias": False}, *layers],
        losses=[{"type": "mae", "target": -1}],
        metrics=[],
        train={"batch_size": batch_size, "optimizer": {"type": "sgd", "lr": WIDTH * STEP}},
    )
    train(f"run{seed}", *sets(f"train.steps={steps}", f"train.seed={seed}"))
    return ((1 - parameters(f"run{seed}")["0.weight"]) / STEP).round(9)


def assert_shares(values, shares):
    """Each value is as frequent as it should be, within five standard deviations."""
    assert set(values) == set(shares)
    for value, share in shares.items():
        assert abs(np.mean(values == value) - share) <= 5 * (share * (1 - share) / WIDTH) ** 0.5


@pytest.mark.parametrize(
    ("layer", "shares"),
    [
        (dropout(0.2), {0: 0.2, 1.25: 0.8}),
        (dropout(0.9), {0: 0.9, 10: 0.1}),
        (dropout(0.2, rescale=False), {0: 0.2, 1: 0.8}),
        (dropout(0.2, frozen=True), {1: 1}),
        (dropout(0), {1: 1}),
        (dropout(1), {0: 1}),
    ],
    ids=str,
)
def test_share_and_scale(layer, shares):
    assert_shares(factors(layer), shares)


def test_forward_and_backward_share_a_mask_and_validation_has_none():
    mask = factors(dropout(0.5))
    assert logged("run0", "loss") == pytest.approx([1 + mask.mean()], rel=1e-12)
    weight = parameters("run0")["0.weight"]
    assert logged("run0", "loss", "validation") == pytest.approx([1 + weight.mean()], rel=1e-12)


def test_neighbours_are_independent():
    mask = factors(dropout(0.5))
    assert_shares(abs(mask - np.roll(mask, 1)), {0: 0.5, 2: 0.5})


def test_examples_are_independent():
    assert_shares(factors(dropout(0.5), batch_size=2), {0: 0.25, 1: 0.5, 2: 0.25})


def test_steps_are_independent():
    assert_shares(factors(dropout(0.5), steps=2), {0: 0.25, 2: 0.5, 4: 0.25})


def test_seeds_are_independent():
    both = factors(dropout(0.5)) + factors(dropout(0.5), seed=1)
    assert_shares(both, {0: 0.25, 2: 0.5, 4: 0.25})


def test_layers_are_independent():
    assert_shares(factors(dropout(0.5, repeat=2)), {0: 0.75, 4: 0.25})
