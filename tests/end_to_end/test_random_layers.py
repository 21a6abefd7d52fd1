"""What random layers draw, read from how one step of SGD moves a weight for each value."""

import numpy as np
import pytest

from harness import logged, parameters, sets, train, write_job

COUNT = 2000


def run_through(layers, x, steps=1, ranks=None):
    """The layers' output in training, summed over the steps. Each example multiplies its own row
    of an embedding, so that row's gradient is the example's output."""
    size = x[0].size
    write_job(
        {"x": x, "place": np.arange(len(x))},
        layers=[
            *layers,
            {"type": "reshape", "name": "seen", "shape": [size]},
            {"type": "embedding", "name": "probe", "input": "place", "init": "zeros"}
            | {"vocabulary": len(x), "units": size},
            {"type": "multiply", "inputs": ["seen", "probe"]},
        ],
        losses=[{"type": "mean", "weight": -x.size}],
        metrics=[],
        train={"batch_size": len(x), "shuffle": False, "optimizer": {"type": "sgd", "lr": 1}},
    )
    out = f"run-{steps}-{ranks}"
    train(out, *sets(f"train.steps={steps}"), ranks=ranks)
    return parameters(out)["probe.weight"].reshape(x.shape).round(9)


def images(*shape):
    """Equal examples, whose values tell their places apart."""
    return np.broadcast_to(1.0 + np.arange(np.prod(shape)).reshape(shape), (COUNT, *shape)).copy()


def assert_share(happened, share):
    assert abs(happened.mean() - share) <= 5 * (share * (1 - share) / happened.size) ** 0.5


def assert_normal(x, std):
    x = x.ravel() / std
    assert abs(x.mean()) <= 5 / x.size**0.5
    assert abs(x.var() - 1) <= 5 * (2 / x.size) ** 0.5
    assert_share(abs(x) < 1, 0.682689)


def test_gaussian_noise_is_normal_and_independent():
    noise = [{"type": "gaussian_noise", "std": 0.5}]
    once = run_through(noise, np.zeros((COUNT, 8)))
    assert_normal(once, 0.5)
    assert_normal(once[::2] - once[1::2], 0.5 * 2**0.5)
    assert_normal(once[:, ::2] - once[:, 1::2], 0.5 * 2**0.5)
    assert_normal(run_through(noise, np.zeros((COUNT, 8)), steps=2), 0.5 * 2**0.5)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_half_the_examples_are_flipped_and_others_in_the_next_step(axis):
    x, flip = images(3, 4, 2), [{"type": "random_flip", "axis": axis}]
    mirrored, once = np.flip(x[0], axis), run_through(flip, x)
    flipped = (once == mirrored).all(axis=(1, 2, 3))
    assert (once[~flipped] == x[0]).all()
    assert_share(flipped, 0.5)
    assert_share((run_through(flip, x, steps=2) == x[0] + mirrored).all(axis=(1, 2, 3)), 0.5)


def test_every_crop_is_equally_likely():
    x = images(3, 4, 2)
    cropped = run_through([{"type": "random_crop", "padding": 1}], x)
    padded = np.pad(x[0], [(1, 1), (1, 1), (0, 0)])
    crops = [padded[i : i + 3, j : j + 4] for i in range(3) for j in range(3)]
    chosen = np.array([(cropped == crop).all(axis=(1, 2, 3)) for crop in crops])
    assert (chosen.sum(axis=0) == 1).all()
    for crop in chosen:
        assert_share(crop, 1 / 9)


def test_copies_in_a_stack_draw_apart():
    layers = [
        {"type": "stack", "inputs": ["x", "x"]},
        {"type": "gaussian_noise", "name": "both", "std": 1},
        {"type": "unstack", "name": "first", "index": 0, "count": 2},
        {"type": "unstack", "name": "second", "input": "both", "index": 1, "count": 2},
        {"type": "subtract", "inputs": ["first", "second"]},
    ]
    assert_normal(run_through(layers, np.zeros((COUNT, 4))), 2**0.5)


def test_draws_are_the_same_on_three_ranks():
    layers = [
        {"type": "stack", "inputs": ["x", "x"]},
        {"type": "random_flip", "axis": 1},
        {"type": "random_crop", "padding": 2},
        {"type": "unstack", "index": 1, "count": 2},
        {"type": "gaussian_noise", "std": 1},
        {"type": "dropout", "rate": 0.3},
    ]
    x = images(4, 4, 1)[:20]
    np.testing.assert_array_equal(run_through(layers, x, 2, ranks=3), run_through(layers, x, 2))


def test_a_target_of_classes_moves_like_its_image():
    """Each pixel's logits name its class, and the padding's class 0 is ignored."""
    y = np.random.default_rng(0).integers(1, 3, (16, 5, 4))
    write_job(
        {"x": np.eye(3)[y], "y": y},
        layers=[
            {"type": "random_flip", "name": "flip", "axis": -2},
            {"type": "random_crop", "name": "crop", "padding": 2},
            {"type": "random_flip", "input": "y", "like": "flip"},
            {"type": "random_crop", "name": "truth", "like": "crop"},
            {"type": "identity", "input": "crop"},
        ],
        losses=[{"type": "cross_entropy", "target": "truth", "ignore_index": 0}],
    )
    train("run")
    assert logged("run", "loss") == pytest.approx([np.log(np.e + 2) - 1] * 6, rel=1e-12)


def test_weight_noise_is_drawn_once_a_step():
    def gains(noise, **options):
        layer = {"type": "scale", "bias": False, "lr_scale": 0, "weight_noise": noise}
        y = run_through([layer], np.ones((3, COUNT)), **options)
        assert (y == y[0]).all()
        return y[0]

    kept = gains({"type": "drop_connect", "rate": 0.2}, ranks=3)
    assert set(kept) == {0, 1.25}
    assert_share(kept == 0, 0.2)
    assert_normal(gains({"type": "gaussian", "std": 0.1}) - 1, 0.1)
    assert_normal(gains({"type": "gaussian", "std": 0.1}, steps=2) - 2, 0.1 * 2**0.5)
