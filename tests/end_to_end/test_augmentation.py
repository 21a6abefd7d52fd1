"""Targets, masks and weights move with the flips and crops of their image."""

import numpy as np
import pytest

from harness import assert_same_bits, failure, logged, result, sets, train, write_job

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(0, 3, (16, 5, 4))
RIGHT = np.log(np.e + 2) - 1  # the loss of a pixel whose logits are its class, one-hot
MOVES = [
    {"type": "random_flip", "name": "flip", "axis": 1},
    {"type": "random_crop", "name": "crop", "padding": 2},
]
TWINS = [
    {"type": "random_flip", "input": "y", "like": "flip"},
    {"type": "random_crop", "name": "truth", "like": "crop"},
    {"type": "identity", "input": "crop"},
]


def write(layers, y=CLASSES, loss=(), **fields):
    losses = [{"type": "cross_entropy", "target": "y", **dict(loss)}]
    write_job({"x": np.eye(3)[CLASSES], "y": y, **fields}, layers=layers, losses=losses)


@pytest.mark.parametrize(
    ("layers", "target", "y", "ranks"),
    [
        (MOVES, "y", CLASSES, 3),
        (MOVES, "y", np.eye(3)[CLASSES], None),
        (MOVES + TWINS, "truth", CLASSES, None),
    ],
)
def test_each_pixel_keeps_its_class_and_padding_does_not_count(layers, target, y, ranks):
    write(layers, y, {"target": target})
    train("run", ranks=ranks)
    assert logged("run", "loss") == pytest.approx([RIGHT] * 6, rel=1e-12)


@pytest.mark.parametrize(("layers", "target"), [(MOVES, "y"), (MOVES + TWINS, "truth")])
def test_the_mask_moves_too(layers, target):
    real = RNG.random(CLASSES.shape) < 0.6
    y = np.where(real, CLASSES, (CLASSES + 1) % 3)
    write(layers, y, {"target": target, "mask": "real"}, real=real)
    train("run")
    assert logged("run", "loss") == pytest.approx([RIGHT] * 6, rel=1e-12)


def test_weights_move_too():
    weight = np.where(CLASSES == 1, 0.0, 1.0)
    write(MOVES[:1], np.where(CLASSES == 1, 2, CLASSES), {"sample_weight": "w"}, w=weight)
    train("run", *sets("train.batch_size=16"))
    assert logged("run", "loss") == pytest.approx([RIGHT * weight.mean()] * 3, rel=1e-12)


def test_a_class_for_the_whole_image_stays():
    write([*MOVES, "flatten", {"type": "dense", "units": 3}], CLASSES[:, 0, 0])
    train("run")
    train("still", *sets("layers.flip.move_targets=false", "layers.crop.move_targets=false"))
    assert_same_bits(result("run"), result("still"))


@pytest.mark.parametrize(
    ("after", "y"),
    [
        (["upsample"], CLASSES.repeat(2, 1).repeat(2, 2)),
        (["flatten", {"type": "reshape", "shape": [5, 4, 3]}], CLASSES),
    ],
)
def test_where_positions_may_have_changed_the_job_must_say(after, y):
    write(MOVES[:1] + after, y)
    assert "`move_targets: true` or" in failure("train", "job.yaml", "--out", "run")
    train("run", *sets("layers.flip.move_targets=true"))
    assert logged("run", "loss") == pytest.approx([RIGHT] * 6, rel=1e-12)


@pytest.mark.parametrize(
    ("layers", "target", "y"),
    [
        ([MOVES[0], {"type": "reshape", "shape": [20, 3]}], "y", CLASSES.reshape(16, 20)),
        ([*MOVES, TWINS[1] | {"input": "y"}, TWINS[2]], "truth", CLASSES),
        ([MOVES[0] | {"input": "y"}, {"type": "identity", "input": "x"}], "flip", CLASSES),
    ],
    ids=["flattened", "one twin of two", "only the target"],
)
def test_a_target_that_cannot_follow_is_refused(layers, target, y):
    write(layers, y, {"target": target})
    assert "must move with it" in failure("train", "job.yaml", "--out", "run")


SQUARES = RNG.normal(size=(16, 4, 4, 1))
STEPS = np.stack([SQUARES + step for step in (1, 2, 3, 4)], 1)
BLOCKS = {"step": {"layers": [{"formula": "_ + 1"}]}}
ROLLOUT = {"type": "rollout", "block": "step", "steps": 4}


@pytest.mark.parametrize("asked", [{}, {"move_targets": True}])
@pytest.mark.parametrize(
    ("layer", "y"),
    [
        (ROLLOUT, STEPS),
        ({"type": "permute", "axes": [1, 0, 2]}, SQUARES),
        ({"type": "reshape", "shape": [1, 4, 4, 1]}, SQUARES[:, None]),
        ({"formula": "transpose(_, (1, 0, 2))"}, SQUARES),
        ({"formula": "einsum('ijc->jic', _)"}, SQUARES),
        ({"formula": "stack([_, _, _, _])"}, STEPS),
        ({"formula": "_ * ones([4, 1, 1, 1])"}, STEPS),
    ],
)
def test_a_target_is_never_flipped_along_an_axis_that_only_has_the_same_size(layer, y, asked):
    losses = [{"type": "mse", "target": "y"}]
    sections = {"blocks": BLOCKS} if layer is ROLLOUT else {}
    layers = [MOVES[0] | asked, layer]
    write_job({"x": SQUARES, "y": y}, layers=layers, losses=losses, metrics=[], **sections)
    assert "must move with it" in failure("train", "job.yaml", "--out", "run")


def test_a_rollouts_target_and_forcing_follow_with_their_steps_last():
    def follower(name, field):
        return [
            {"type": "permute", "axes": [1, 2, 3, 0], "input": field},
            {"type": "random_flip", "like": "flip"},
            {"name": name, "type": "permute", "axes": [3, 0, 1, 2]},
        ]

    write_job(
        {"x": SQUARES, "push": STEPS, "y": SQUARES[:, None] + STEPS.cumsum(1)},
        blocks={"step": {"inputs": ["state", "force"], "layers": [{"formula": "state + force"}]}},
        layers=[
            MOVES[0],
            *follower("truth", "y"),
            *follower("forcing", "push"),
            ROLLOUT | {"inputs": ["flip"], "per_step": ["forcing"]},
        ],
        losses=[{"type": "mse", "target": "truth"}],
        metrics=[],
    )
    train("run")
    assert logged("run", "loss") == pytest.approx([0] * 6, abs=1e-25)


COLUMNS = np.eye(3)[CLASSES].mean(1)  # [4, 3] for each image
BY_COLUMN = [MOVES[0], {"type": "avg_pool2d", "kernel": [5, 1]}]


@pytest.mark.parametrize("asked", [{}, {"move_targets": True}])
@pytest.mark.parametrize(
    ("after", "y"),
    [
        ([{"type": "reshape", "shape": [4, 3]}], COLUMNS),
        ([{"type": "reshape", "shape": [4, 3]}, {"type": "dense", "units": 1}], COLUMNS[..., 0]),
        (["flatten", "tanh"], COLUMNS.reshape(16, 12)),
    ],
)
def test_a_target_for_each_column_is_refused_once_its_axis_has_moved(after, y, asked):
    layers = [BY_COLUMN[0] | asked, BY_COLUMN[1], *after]
    write(layers, y, {"type": "mse"})
    assert "must move with it" in failure("train", "job.yaml", "--out", "run")


@pytest.mark.parametrize(
    "head",
    [
        ["flatten", {"type": "dense", "units": 4}],
        [{"type": "reshape", "shape": [4, 3]}, {"type": "dense", "units": 4}, "global_pool"],
        [{"type": "conv2d", "channels": 4, "kernel": [1, 4]}, "flatten"],
    ],
)
def test_a_vector_for_the_whole_image_stays(head):
    write(BY_COLUMN + head, COLUMNS[..., 0], {"type": "mse"})
    train("run")
    train("still", *sets("layers.flip.move_targets=false"))
    assert_same_bits(result("run"), result("still"))


@pytest.mark.parametrize(("kind", "other"), [("add", "x"), ("mask", "n")])
def test_an_input_that_is_left_behind_is_refused(kind, other):
    write([MOVES[0] | {"axis": 0}], n=np.full(16, 3))
    setting = f"layers.+={{type: {kind}, inputs: [flip, {other}]}}"
    assert "moves one of its inputs" in failure("train", "job.yaml", *sets(setting))
